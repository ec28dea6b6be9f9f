//! Stores that last only as long as the process, for temporary tables.
//!
//! All their files are extents of one file that has no name. So nobody else can find them, and a
//! crash leaves nothing behind.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::local::failed;
use super::{Backend, Listed, MIN_MEMORY_LIMIT, Store};
use crate::pool::Pool;
use crate::util::lock;
use crate::{Error, ErrorKind, Options, Result};

/// File systems free space in units of this.
const PAGE_BYTES: u64 = 4096;

/// A sparse file, cut into slots whose sizes are powers of two.
pub(super) struct SharedFile {
    file: File,
    slots: Mutex<Slots>,
}

#[derive(Default)]
struct Slots {
    end: u64,
    /// The offsets of the free slots of each size.
    free: HashMap<u64, Vec<u64>>,
}

/// The bytes of one file. Its slot is free again once no reader holds it.
struct Extent {
    shared: Arc<SharedFile>,
    offset: u64,
    bytes: u64,
}

/// The files of one scratch store.
pub(crate) struct ScratchFiles {
    shared: Arc<SharedFile>,
    extents: Mutex<BTreeMap<String, Arc<Extent>>>,
}

impl Store {
    /// An empty store that shares this one's cache and memory limit.
    pub fn scratch(&self) -> Result<(Self, Arc<ScratchFiles>)> {
        let files = Arc::new(ScratchFiles {
            shared: self.shared_file()?,
            extents: Mutex::default(),
        });
        let mut options = Options::default().with_memory_limit(MIN_MEMORY_LIMIT);
        (options.compiler, options.inline_upkeep) = (self.compiler.clone(), true);
        let mut store = Self::new(files.clone(), self.location.clone(), options)?;
        (store.cache, store.is_scratch) = (self.cache.clone(), true);
        (store.memory_limit, store.sync_pool) = (self.memory_limit, Pool::Inline);
        Ok((store, files))
    }

    /// A file with no name, where the store spills, or else in the system's temporary folder.
    pub fn unnamed_file(&self) -> Result<File> {
        let folder = self.spill_folder();
        let file = tempfile::tempfile_in(&folder);
        file.or_else(|error| tempfile::tempfile().map_err(|_| error))
            .map_err(|error| failed("make a temporary file in", &folder, &error))
    }

    fn shared_file(&self) -> Result<Arc<SharedFile>> {
        let mut known = lock(&self.scratch_file);
        if let Some(shared) = known.upgrade() {
            return Ok(shared);
        }
        let shared = Arc::new(SharedFile {
            file: self.unnamed_file()?,
            slots: Mutex::default(),
        });
        *known = Arc::downgrade(&shared);
        Ok(shared)
    }
}

impl ScratchFiles {
    /// The space that they take.
    pub fn bytes(&self) -> u64 {
        let pages = |extent: &Arc<Extent>| extent.bytes.next_multiple_of(PAGE_BYTES);
        lock(&self.extents).values().map(pages).sum()
    }
}

impl Backend for ScratchFiles {
    fn is_remote(&self) -> bool {
        false
    }

    fn read(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let Some(extent) = lock(&self.extents).get(path).cloned() else {
            return Ok(None);
        };
        let range = range.unwrap_or(0..extent.bytes);
        let mut bytes = vec![0; range.end.min(extent.bytes).saturating_sub(range.start) as usize];
        let read = (self.shared.file).read_exact_at(&mut bytes, extent.offset + range.start);
        read.map_err(|error| cannot("read", &error))?;
        Ok(Some(bytes.into()))
    }

    fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        let extent = Extent::new(&self.shared, bytes.len() as u64);
        let written = self.shared.file.write_all_at(&bytes, extent.offset);
        written.map_err(|error| cannot("write", &error))?;
        lock(&self.extents).insert(path.to_owned(), Arc::new(extent));
        Ok(())
    }

    fn sync_file(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn sync_folder(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn create(&self, path: &str, staged: &str, _: Bytes) -> Result<bool> {
        let mut extents = lock(&self.extents);
        let extent = extents.get(staged).cloned();
        let extent = extent.ok_or_else(|| Error::internal("a staged file is missing"))?;
        let is_free = !extents.contains_key(path);
        extents.entry(path.to_owned()).or_insert(extent);
        Ok(is_free)
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let prefix = match folder {
            "" => String::new(),
            folder => format!("{folder}/"),
        };
        let extents = lock(&self.extents);
        let entries = extents.range(prefix.clone()..).map_while(|(path, extent)| {
            let rest = path.strip_prefix(&prefix)?;
            let folder = rest.split_once('/').map(|(folder, _)| (folder, 0));
            Some(folder.unwrap_or((rest, extent.bytes)))
        });
        let listed = |(name, bytes): (&str, _)| Listed {
            name: name.to_owned(),
            bytes,
        };
        let listed = BTreeSet::from_iter(entries).into_iter().map(listed);
        Ok(listed.collect())
    }

    fn delete(&self, path: &str) -> Result<()> {
        lock(&self.extents).remove(path);
        Ok(())
    }
}

impl Extent {
    fn new(shared: &Arc<SharedFile>, bytes: u64) -> Self {
        let (size, slots) = (slot_size(bytes), &mut *lock(&shared.slots));
        let offset = slots.free.get_mut(&size).and_then(Vec::pop);
        let offset = offset.unwrap_or_else(|| {
            slots.end += size;
            slots.end - size
        });
        Self {
            shared: shared.clone(),
            offset,
            bytes,
        }
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let size = slot_size(self.bytes);
        punch_hole(&self.shared.file, self.offset, size);
        let mut slots = lock(&self.shared.slots);
        slots.free.entry(size).or_default().push(self.offset);
    }
}

fn slot_size(bytes: u64) -> u64 {
    bytes.next_power_of_two().max(PAGE_BYTES)
}

/// Gives space back to the file system. Where that fails, the slot is still used again.
#[cfg(target_os = "linux")]
fn punch_hole(file: &File, offset: u64, bytes: u64) {
    use std::os::fd::AsRawFd;
    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: the descriptor is open, and the call touches no memory of ours.
    unsafe { libc::fallocate(file.as_raw_fd(), mode, offset as _, bytes as _) };
}

#[cfg(not(target_os = "linux"))]
fn punch_hole(_file: &File, _offset: u64, _bytes: u64) {}

fn cannot(action: &str, error: &io::Error) -> Error {
    let message = format!("cannot {action} a temporary table: {error}");
    Error::new(ErrorKind::Io, message)
}
