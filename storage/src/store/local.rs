//! A database in a folder.
//!
//! This calls the operating system directly. A commit needs hard links and folder syncs, which
//! OpenDAL's `fs` service lacks, and a small upsert cannot afford its thread switch per call.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::{Backend, Listed};
use crate::{Error, ErrorKind, Result};

/// A damaged length must not make us reserve more than this before the file ends.
const MAX_RESERVED_BYTES: u64 = 256 << 20;

pub(super) struct Local {
    root: PathBuf,
}

impl Local {
    pub fn open(folder: &str) -> Result<Self> {
        let root = std::path::absolute(folder)
            .map_err(|_| Error::invalid("the database's folder has an empty name"))?;
        let root: PathBuf = root.components().collect();
        // One look, since another process may create the folder between two.
        match fs::metadata(&root) {
            Ok(found) if found.is_dir() => {}
            Ok(_) => {
                let message = format!("{folder} is a file; a database is a folder");
                return Err(Error::invalid(message));
            }
            Err(_) => {
                create_durably(&root).map_err(|error| failed("create the folder", &root, &error))?
            }
        }
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    fn attempt<T>(
        &self,
        action: &str,
        path: &str,
        call: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T> {
        let path = self.root.join(path);
        call(&path).map_err(|error| failed(action, &path, &error))
    }
}

impl Backend for Local {
    fn is_remote(&self) -> bool {
        false
    }

    fn read(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        self.attempt("read", path, |path| {
            let Some(mut file) = unless_missing(File::open(path))? else {
                return Ok(None);
            };
            let mut bytes = Vec::new();
            match range {
                None => file.read_to_end(&mut bytes)?,
                Some(range) => {
                    let length = range.end.saturating_sub(range.start);
                    bytes.reserve_exact(length.min(MAX_RESERVED_BYTES) as usize);
                    file.seek(SeekFrom::Start(range.start))?;
                    file.take(length).read_to_end(&mut bytes)?
                }
            };
            Ok(Some(bytes.into()))
        })
    }

    fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.attempt("write", path, |path| {
            // Without truncating, the hint is never seen empty.
            let open = || {
                File::options()
                    .write(true)
                    .create(true)
                    .truncate(false)
                    .open(path)
            };
            let mut file = match (unless_missing(open())?, path.parent()) {
                (Some(file), _) => file,
                (None, folder) => {
                    folder.map(fs::create_dir_all).transpose()?;
                    open()?
                }
            };
            file.write_all(&bytes)?;
            start_writeback(&file, bytes.len());
            Ok(())
        })
    }

    fn sync_file(&self, path: &str) -> Result<()> {
        self.attempt("sync", path, |path| {
            File::options().write(true).open(path)?.sync_data()
        })
    }

    fn sync_folder(&self, folder: &str) -> Result<()> {
        self.attempt("sync", folder, sync_folder)
    }

    fn create(&self, path: &str, staged: &str, _bytes: Bytes) -> Result<bool> {
        self.attempt("create the hard link", path, |path| {
            match fs::hard_link(self.root.join(staged), path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
                linked => linked.map(|()| true),
            }
        })
    }

    fn replace(&self, path: &str, staged: &str, _bytes: Bytes) -> Result<()> {
        self.attempt("replace", path, |path| {
            fs::rename(self.root.join(staged), path)
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        self.attempt("list", folder, |folder| {
            let mut listed = Vec::new();
            for entry in unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
                let entry = entry?;
                let metadata = unless_missing(entry.metadata())?;
                listed.push(Listed {
                    name: entry.file_name().to_string_lossy().into_owned(),
                    bytes: metadata
                        .filter(fs::Metadata::is_file)
                        .map_or(0, |file| file.len()),
                });
            }
            Ok(listed)
        })
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.attempt("delete", path, |path| {
            unless_missing(fs::remove_file(path)).map(drop)
        })
    }

    fn delete_empty_folder(&self, folder: &str) {
        let _ = fs::remove_dir(self.root.join(folder));
    }
}

fn create_durably(folder: &Path) -> io::Result<()> {
    let missing: Vec<_> = folder
        .ancestors()
        .take_while(|folder| !folder.exists())
        .collect();
    folder.parent().map(fs::create_dir_all).transpose()?;
    let mut builder = fs::DirBuilder::new();
    // Whoever can enter the folder can read every table, and their history.
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    missing
        .iter()
        .filter_map(|folder| folder.parent())
        .try_for_each(sync_folder)
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Lets the disk take a large file while we go on, so that the commit's sync has less to wait for.
#[cfg(target_os = "linux")]
fn start_writeback(file: &File, bytes: usize) {
    use std::os::fd::AsRawFd;
    if bytes >= 64 * 1024 {
        // SAFETY: the descriptor is open, and the call touches no memory of ours. Any error
        // shows again at the sync.
        unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn start_writeback(_file: &File, _bytes: usize) {}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn failed(action: &str, path: &Path, error: &io::Error) -> Error {
    let advice = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "; the disk is full",
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            "; check that the folder is not read-only"
        }
        _ => "",
    };
    let message = format!("cannot {action} {}: {error}{advice}", path.display());
    Error::new(ErrorKind::Io, message)
}
