//! From the files, globs, folders and URLs that a user names to a list of files. No file is read.
//!
//! `walk` matches a pattern against the tree of names on a `disk` or in a `bucket`. `rules` says
//! which names are data and how they are ordered, `tables` which folders are not loose files, and
//! `partitions` what a path says of a file's rows.

mod bucket;
mod disk;
mod partitions;
mod rules;
mod state;
mod tables;
mod tree;
mod walk;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use upfuse_storage::error::Detail;
use upfuse_storage::objects::{Object, ObjectUrl, Objects};
use upfuse_storage::{Error, ErrorKind, Result};

use self::bucket::Bucket;
use self::disk::Disk;
pub use self::disk::{Confinement, Unconfined};
pub use self::partitions::PartitionValue;
pub use self::rules::natural_order;
use self::walk::Walk;
use super::frame::{Frame, Frames};
use super::{InputOptions, invalid};

/// A file as a listing found it.
#[derive(Clone, Debug)]
pub struct ListedFile {
    /// Its path or URL, spelled as the pattern spells it.
    pub name: String,
    /// Its absolute path with no links, or its URL: the same however it was reached.
    pub identity: String,
    /// Its size as stored; 0 for a pipe.
    pub bytes: u64,
    /// When it was last written, if that is known.
    pub modified: Option<SystemTime>,
    /// The object store's tag for this version of it, without quotes.
    pub etag: Option<String>,
    /// What the `name=value` folders of its path say, outermost first.
    pub partitions: Vec<PartitionValue>,
    pub(super) origin: Origin,
}

/// Where the bytes of a [`ListedFile`] are.
#[derive(Clone, Debug)]
pub(super) enum Origin {
    StandardInput,
    /// A pipe or a device.
    Pipe(PathBuf),
    File(PathBuf),
    Object(Arc<dyn Objects>, Object),
    Frame(Arc<Frame>),
}

impl Frames {
    /// What to open with [`Input::open_listed`](super::Input::open_listed), any number of times.
    pub fn into_files(self) -> Vec<ListedFile> {
        let file =
            |frame: Frame| ListedFile::unlisted(frame.name.clone(), Origin::Frame(frame.into()));
        self.into_frames().into_iter().map(file).collect()
    }
}

impl ListedFile {
    /// Whether it is standard input or a pipe, which can be read once and has no lasting identity.
    pub fn is_stream(&self) -> bool {
        matches!(self.origin, Origin::StandardInput | Origin::Pipe(_))
    }

    pub(super) fn frame(&self) -> Option<&Arc<Frame>> {
        match &self.origin {
            Origin::Frame(frame) => Some(frame),
            _ => None,
        }
    }

    /// Something to read that has no path.
    fn unlisted(name: String, origin: Origin) -> Self {
        Self {
            name,
            identity: "-".into(),
            bytes: 0,
            modified: None,
            etag: None,
            partitions: Vec::new(),
            origin,
        }
    }
}

/// Lists the files that `patterns` name: pattern by pattern, and within each in [`natural_order`].
///
/// A glob or a folder may give no file, and never gives an empty or a hidden one. A path that is
/// no glob must exist; a URL need not, since a bucket has no empty folders. `-` is standard input.
pub fn list_files(patterns: &[String], options: &InputOptions) -> Result<Vec<ListedFile>> {
    let mut files = Vec::new();
    for pattern in without_markers(patterns)? {
        files.append(&mut list_pattern(pattern, options, &Unconfined)?.files);
    }
    Ok(files)
}

/// As [`list_files`], for a statement that reads them: each pattern has to match.
pub fn find_files(
    patterns: &[String],
    options: &InputOptions,
    confinement: &dyn Confinement,
) -> Result<Vec<ListedFile>> {
    let (mut files, mut empty) = (Vec::new(), None);
    for pattern in without_markers(patterns)? {
        let mut found = list_pattern(pattern, options, confinement)?;
        if found.files.is_empty() && found.first_empty.is_none() {
            return Err(no_file(match found.is_folder {
                true => format!("the folder {pattern} has no files to read"),
                false if has_wildcard(pattern) => format!("no file matches {pattern}"),
                false => format!("there is no file or folder {pattern}"),
            }));
        }
        files.append(&mut found.files);
        empty = empty.or(found.first_empty);
    }
    // Its format decides whether an empty file is an input without rows, or an error.
    files.extend(empty.filter(|_| files.is_empty()));
    Ok(files)
}

/// A shell expands `out/*` itself, and so names `_SUCCESS` among the parts.
fn without_markers(patterns: &[String]) -> Result<impl Iterator<Item = &String>> {
    if patterns.iter().filter(|pattern| *pattern == "-").count() > 1 {
        return Err(invalid("standard input (-) can be read only once"));
    }
    let is_marker = |pattern: &String| pattern.rsplit('/').next().is_some_and(rules::is_marker);
    let has_data = !patterns.iter().all(is_marker);
    Ok(patterns
        .iter()
        .filter(move |pattern| !(has_data && is_marker(pattern))))
}

/// What one pattern gives.
#[derive(Default)]
struct Found {
    files: Vec<ListedFile>,
    /// The first of the empty files that were passed over.
    first_empty: Option<ListedFile>,
    is_folder: bool,
}

fn list_pattern(
    pattern: &str,
    options: &InputOptions,
    confinement: &dyn Confinement,
) -> Result<Found> {
    confinement.check(pattern)?;
    if pattern == "-" {
        return Ok(Found {
            files: vec![ListedFile::unlisted(
                "standard input".into(),
                Origin::StandardInput,
            )],
            ..Found::default()
        });
    }
    let reword = options.reword.unwrap_or(std::convert::identity);
    if let Some(url) = ObjectUrl::parse(pattern)? {
        let bucket = Bucket::open(&url, confinement, &options.cancel)?;
        let found = Walk::new(bucket, options).list(&url.root(), url.key());
        return Ok(found.map_err(reword)?.unwrap_or_default());
    }
    let disk = Disk {
        confinement,
        pattern,
    };
    let found = Walk::new(disk, options).list("", pattern);
    let found = found.map_err(reword)?;
    found.ok_or_else(|| no_file(format!("there is no file {pattern}")))
}

fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

fn no_file(message: String) -> Error {
    Error::new(ErrorKind::NotFound, message).with_detail(Detail::InputFile)
}
