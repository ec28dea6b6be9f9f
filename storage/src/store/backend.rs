//! What upfuse needs of a disk or an object store.

use std::ops::Range;

use bytes::Bytes;

use crate::Result;

/// A file or folder found by [`Backend::list`].
#[derive(Clone, Debug)]
pub struct Listed {
    /// Its name within the folder.
    pub name: String,
    /// Its size; 0 for a folder.
    pub bytes: u64,
}

/// A tree of files. Paths are relative, with `/`; the root folder is `""`.
pub trait Backend: Send + Sync {
    /// Whether this is an object store: each call is slow, and durable once it returns, so
    /// nothing is synced or staged.
    fn is_remote(&self) -> bool;

    /// The file or a range of it, cut short at the file's end; `None` if there is no such file.
    fn read(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>>;

    /// Writes a file, making its folder if needed. Only the hint is ever written twice.
    fn write(&self, path: &str, bytes: Bytes) -> Result<()>;

    /// Makes a file's bytes durable.
    fn sync_file(&self, path: &str) -> Result<()>;

    /// Makes the names in a folder durable.
    fn sync_folder(&self, folder: &str) -> Result<()>;

    /// Fails if [`Self::create`] is sure to fail, or could not be trusted.
    fn check_writable(&self) -> Result<()> {
        Ok(())
    }

    /// Atomically makes `path` hold `bytes`, unless it exists; says whether it did. On a disk,
    /// `staged` already holds the bytes. After an error, the file may or may not exist.
    fn create(&self, path: &str, staged: &str, bytes: Bytes) -> Result<bool>;

    /// Atomically makes `path` hold `bytes`, whatever it held. On a disk, `staged` already holds
    /// them, and may lose its name.
    fn replace(&self, path: &str, _staged: &str, bytes: Bytes) -> Result<()> {
        self.write(path, bytes)
    }

    /// What lies directly in a folder, in any order; nothing if there is no such folder.
    fn list(&self, folder: &str) -> Result<Vec<Listed>>;

    /// As [`Self::list`], but it may leave out the files up to the path `after`, by name.
    fn list_after(&self, folder: &str, _after: &str) -> Result<Vec<Listed>> {
        self.list(folder)
    }

    /// Removes a file, if it exists.
    fn delete(&self, path: &str) -> Result<()>;

    /// Removes a folder if it is empty, and if that is possible.
    fn delete_empty_folder(&self, _folder: &str) {}
}
