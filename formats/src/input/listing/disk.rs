//! The tree of names on a disk, or the part of it that a client may see.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use upfuse_storage::Result;

use super::tree::{Entry, Node, Tree};
use super::{ListedFile, Origin};
use crate::input::read_error;

/// Decides where a listing may go. `pattern` is what the user gave, for messages.
pub trait Confinement {
    /// Refuses a pattern before anything is looked at.
    fn check(&self, pattern: &str) -> Result<()>;

    /// Where `path` leads from the real folder `from`, or else from the working folder: an absolute
    /// path with no links, which need not exist.
    fn follow(&self, pattern: &str, from: Option<&Path>, path: &Path) -> Result<PathBuf>;

    /// Whether globs and folders leave out this real path or URL.
    fn hides(&self, path: &Path) -> bool;
}

/// Allows whatever the process may read.
pub struct Unconfined;

impl Confinement for Unconfined {
    fn check(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn follow(&self, pattern: &str, from: Option<&Path>, path: &Path) -> Result<PathBuf> {
        let path = from.unwrap_or(Path::new(".")).join(path);
        // `/dev/stdin` may lead to a pipe or a deleted file, which have no path.
        let real = fs::canonicalize(&path).or_else(|_| std::path::absolute(&path));
        real.map_err(|error| read_error(pattern, &error))
    }

    fn hides(&self, _: &Path) -> bool {
        false
    }
}

pub(super) struct Disk<'a> {
    pub confinement: &'a dyn Confinement,
    pub pattern: &'a str,
}

impl Disk<'_> {
    fn node(&self, path: PathBuf) -> Result<Option<Node<PathBuf>>> {
        let metadata = match fs::metadata(&path) {
            Ok(metadata) => metadata,
            Err(error) if is_missing(&error) => return Ok(None),
            Err(error) => return Err(read_error(&path.display().to_string(), &error)),
        };
        if metadata.is_dir() {
            return Ok(Some(Node::Folder(path)));
        }
        Ok(Some(Node::File(ListedFile {
            name: String::new(),
            identity: path.display().to_string(),
            bytes: metadata.len(),
            modified: metadata.modified().ok(),
            etag: None,
            partitions: Vec::new(),
            origin: match metadata.is_file() {
                true => Origin::File(path),
                false => Origin::Pipe(path),
            },
        })))
    }
}

impl Tree for Disk<'_> {
    type Folder = PathBuf;

    fn find(&mut self, from: Option<&PathBuf>, path: &str) -> Result<Option<Node<PathBuf>>> {
        let from = from.map(PathBuf::as_path);
        let real = self.confinement.follow(self.pattern, from, Path::new(path));
        self.node(real?)
    }

    fn entries(&mut self, folder: &PathBuf, _: &str, _: bool) -> Result<Vec<Entry<PathBuf>>> {
        let unreadable = |error| read_error(&folder.display().to_string(), &error);
        let listing = match fs::read_dir(folder) {
            // Writers remove their working folders at any time.
            Err(error) if is_missing(&error) => return Ok(Vec::new()),
            listing => listing.map_err(unreadable)?,
        };
        let mut entries = Vec::new();
        for entry in listing {
            let entry = entry.map_err(unreadable)?;
            let (name, path) = (entry.file_name(), entry.path());
            if self.confinement.hides(&path) {
                continue;
            }
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let real = match is_link {
                true => self
                    .confinement
                    .follow(self.pattern, Some(folder), Path::new(&name)),
                false => Ok(path),
            };
            if let Some(node) = real.and_then(|real| self.node(real)).transpose() {
                entries.push(Entry {
                    name: name.to_string_lossy().into_owned(),
                    is_link,
                    node,
                });
            }
        }
        Ok(entries)
    }

    fn parent(&self, folder: &PathBuf) -> Option<(PathBuf, String)> {
        let name = folder.file_name()?.to_string_lossy().into_owned();
        let parent = self
            .confinement
            .follow(self.pattern, Some(folder), Path::new(".."));
        Some((parent.ok()?, name))
    }
}

fn is_missing(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename)
}
