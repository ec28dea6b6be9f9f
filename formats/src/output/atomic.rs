//! Files that are complete and durable, or else absent.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use upfuse_storage::objects::{self, ObjectUrl};
use upfuse_storage::{Cancel, Error, ErrorKind, Result};

/// Lets `fill` write a temporary file, which then takes the place of `path`, which may be a URL.
pub fn write_atomically<T>(path: &str, fill: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let failed = |error| write_failure(path, error);
    if let Some(url) = ObjectUrl::parse(path)? {
        return upload(&url, fill);
    }
    // Through a link to its target; a pipe or a device is written to, never replaced.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let existing = fs::metadata(&target).ok();
    if existing
        .as_ref()
        .is_some_and(|metadata| !metadata.is_file())
    {
        return fill(&mut File::options().write(true).open(path).map_err(failed)?);
    }
    let folder = target
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let create = |temporary: &Path| File::create_new(temporary);
    let mut temporary = tempfile::Builder::new()
        .prefix(".upfuse-")
        .make_in(folder, create)
        .map_err(failed)?;
    if let Some(metadata) = existing {
        let permissions = metadata.permissions();
        temporary
            .as_file()
            .set_permissions(permissions)
            .map_err(failed)?;
    }
    let filled = fill(temporary.as_file_mut())?;
    let publish = || {
        temporary.as_file().sync_all()?;
        temporary.persist(&target)?;
        if cfg!(unix) {
            File::open(folder)?.sync_all()
        } else {
            Ok(())
        }
    };
    publish().map_err(failed)?;
    Ok(filled)
}

/// Nothing is sent before the file is complete, so a query that fails leaves no parts behind.
fn upload<T>(url: &ObjectUrl, fill: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    if url.key().is_empty() || url.key().ends_with('/') {
        let message = format!("cannot write {url}: it is a folder; name a file in it");
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    let bucket = objects::open(url)?;
    let mut file = tempfile::tempfile().map_err(|error| {
        let folder = std::env::temp_dir();
        write_failure(&format!("a copy of {url} in {}", folder.display()), error)
    })?;
    let filled = fill(&mut file)?;
    let cancel = Cancel::current();
    cancel.check()?;
    bucket.write(url.key(), file, &cancel)?;
    Ok(filled)
}

/// The error for a failed write to `path`.
pub fn write_failure(path: &str, error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot write {path}: {error}"))
}
