//! Files that other programs read, which appear whole or not at all, even after a loss of power.

use bytes::Bytes;

use super::Store;
use super::log::parent;
use crate::Result;
use crate::metrics::Request;

/// Durable bytes that have no name yet.
pub(crate) struct Staged<'a> {
    store: &'a Store,
    path: String,
    bytes: Bytes,
}

impl Store {
    pub fn is_remote(&self) -> bool {
        self.backend.is_remote()
    }

    pub fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.read(path, Some(0..1))?.is_some())
    }

    /// A small file that has no checksum; `None` if there is none.
    pub fn read_unchecked(&self, path: &str) -> Result<Option<Bytes>> {
        self.read(path, None)
    }

    /// On a disk, writes `bytes` to `path`, and syncs them and the names beside them.
    pub fn stage_file(&self, path: String, bytes: Bytes) -> Result<Staged<'_>> {
        let staged = Staged {
            store: self,
            path,
            bytes,
        };
        if self.backend.is_remote() {
            self.backend.check_writable()?;
        } else {
            let (path, folder) = (staged.path.as_str(), parent(&staged.path));
            self.write(path, staged.bytes.clone())?;
            self.sync([path].into_iter(), [folder].into(), folder)?;
        }
        Ok(staged)
    }

    /// Makes the names in a folder durable.
    pub fn sync_names(&self, folder: &str) -> Result<()> {
        if self.backend.is_remote() {
            return Ok(());
        }
        self.sync(std::iter::empty(), [folder].into(), folder)
    }

    /// Runs `main` on this thread, and `other`, which mostly waits for the store, meanwhile.
    pub fn beside<A, B: Send>(
        &self,
        main: impl FnOnce() -> A,
        other: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        if self.backend.is_remote() {
            self.pool.beside(main, other)
        } else {
            self.sync_pool.beside(main, other)
        }
    }
}

impl Staged<'_> {
    /// Gives the bytes this name unless it is taken, and says whether it did.
    pub fn name(self, path: &str) -> Result<bool> {
        self.store.metrics.count_request(Request::Write);
        let backend = &self.store.backend;
        backend.create(path, &self.path, self.bytes.clone())
    }

    /// Gives the bytes this name, in place of what had it.
    pub fn replace(self, path: &str) -> Result<()> {
        self.store.metrics.count_request(Request::Write);
        let backend = &self.store.backend;
        backend.replace(path, &self.path, self.bytes.clone())
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        if !self.store.backend.is_remote() {
            // What cannot be deleted now is left to VACUUM.
            let _ = self.store.delete(&self.path);
        }
    }
}
