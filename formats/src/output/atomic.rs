//! Files that are complete and durable, or else absent.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use upfuse_storage::{Error, ErrorKind, Result};

/// Lets `fill` write a temporary file, which then takes the place of `path`.
pub fn write_atomically<T>(path: &str, fill: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let failed = |error| write_failure(path, error);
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

/// The error for a failed write to `path`.
pub fn write_failure(path: &str, error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot write {path}: {error}"))
}
