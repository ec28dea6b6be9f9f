//! Opens the files of an input one after another, with those in buckets fetched a little ahead.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use upfuse_storage::{Cancel, Result};

use super::handle::{Copies, Handle};
use super::remote::{Preview, Remote};
use super::{Location, PASS_BYTES, Source};
use crate::input::listing::{ListedFile, Origin};
use crate::input::options::FileFormat;
use crate::input::read_error;

/// Small files are read once and kept in memory, up to this much for all of them together.
const KEPT_BYTES: u64 = 16 << 20;
const FILES_AT_ONCE: usize = 16;

/// Each of `files` in turn, decompressed if it is gzip or zstd.
pub(in crate::input) fn open_all<'a>(
    files: &'a [ListedFile],
    cancel: &'a Cancel,
) -> impl Iterator<Item = Result<Source>> + 'a {
    let copies = Arc::new(Copies::new(KEPT_BYTES / files.len().max(1) as u64));
    files.chunks(FILES_AT_ONCE).flat_map(move |round| {
        let (previews, copies) = (previews(round, &copies, cancel), copies.clone());
        round.iter().zip(previews).map(move |(file, preview)| {
            cancel.check()?;
            open(file, preview?, &copies, cancel)?.decompressed()
        })
    })
}

impl ListedFile {
    /// Its bytes, decompressed, for a file that holds something other than rows.
    pub fn contents(&self) -> Result<impl Read + use<>> {
        let (copies, cancel) = (Arc::new(Copies::new(KEPT_BYTES)), Cancel::current());
        let source = open(self, Preview::Nothing, &copies, &cancel)?;
        source.decompressed()?.stream(0)
    }
}

fn remote(file: &ListedFile, cancel: &Cancel) -> Option<Remote> {
    let Origin::Object(bucket, object) = &file.origin else {
        return None;
    };
    Some(Remote {
        name: file.name.clone(),
        bucket: bucket.clone(),
        object: object.clone(),
        cancel: cancel.clone(),
    })
}

fn previews(files: &[ListedFile], copies: &Copies, cancel: &Cancel) -> Vec<Result<Preview>> {
    let preview = &|file: &ListedFile| {
        let format = FileFormat::of_name(&file.name);
        let may_be_parquet = matches!(format, None | Some(FileFormat::Parquet));
        remote(file, cancel).map_or(Ok(Preview::Nothing), |remote| {
            remote.preview(may_be_parquet, copies)
        })
    };
    std::thread::scope(|scope| {
        let start = |number: usize| {
            let file = &files[number];
            let thread = std::thread::Builder::new().name("upfuse-input".into());
            let is_slow = files.len() > 1 && matches!(file.origin, Origin::Object(..));
            is_slow.then(|| thread.spawn_scoped(scope, move || preview(file)).ok())?
        };
        let threads: Vec<_> = (0..files.len()).map(start).collect();
        let previews = files.iter().zip(threads).map(|(file, thread)| {
            let ahead = thread.and_then(|thread| thread.join().ok());
            ahead.unwrap_or_else(|| preview(file))
        });
        previews.collect()
    })
}

fn open(
    file: &ListedFile,
    preview: Preview,
    copies: &Arc<Copies>,
    cancel: &Cancel,
) -> Result<Source> {
    let name = &file.name;
    let source = |len, location| Source {
        name: name.clone(),
        len,
        copies: copies.clone(),
        location,
    };
    let handle = match (&file.origin, remote(file, cancel), preview) {
        (_, _, Preview::Whole(handle)) => handle,
        (_, Some(remote), Preview::Footer(footer)) => {
            return Ok(source(
                file.bytes,
                Location::Remote(Box::new(remote), Some(footer)),
            ));
        }
        (_, Some(remote), Preview::Nothing) => remote.download(copies)?,
        (Origin::File(path), ..) => {
            let source = source(file.bytes, Location::Path(path.clone(), file.modified));
            // A larger file is better read in pieces, by the threads that decode them.
            if file.bytes > copies.keep_bytes.min(PASS_BYTES) {
                return Ok(source);
            }
            let bytes = source.read(0..file.bytes);
            // A writer may have come between the check and the read.
            source.handle()?;
            Handle::Memory(bytes?)
        }
        (Origin::Pipe(path), ..) => {
            let mut pipe = File::open(path).map_err(|error| read_error(name, &error))?;
            copies.of_stream(name, &mut pipe)?
        }
        _ => copies.of_stream(name, &mut io::stdin().lock())?,
    };
    Ok(source(handle.size(), Location::Open(handle)))
}
