//! An object store in memory that counts what is asked of it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use upfuse_storage::testing::{Backend, Listed};
use upfuse_storage::{Database, Options, Result};

use crate::support::ManualClock;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub requests: usize,
    pub listed_names: usize,
    pub files_written: usize,
    pub bytes_written: usize,
    pub hints_written: usize,
}

pub struct Bucket {
    pub clock: Arc<ManualClock>,
    files: Mutex<BTreeMap<String, Bytes>>,
    cost: Mutex<Cost>,
}

impl Bucket {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            clock: ManualClock::new(),
            files: Mutex::default(),
            cost: Mutex::default(),
        })
    }

    /// As a new process would. Upkeep is done by the time that a write returns.
    pub fn open(self: &Arc<Self>) -> Database {
        let options = Options::default().with_memory_limit(256 << 20);
        let mut options = options.with_inline_upkeep();
        options.clock = Some(self.clock.clone());
        Database::open_on(self.clone(), options).unwrap()
    }

    pub fn cost_of(&self, work: impl FnOnce()) -> Cost {
        *self.cost.lock().unwrap() = Cost::default();
        work();
        *self.cost.lock().unwrap()
    }

    pub fn files(&self) -> MutexGuard<'_, BTreeMap<String, Bytes>> {
        self.files.lock().unwrap()
    }

    pub fn paths(&self, part: &str) -> Vec<String> {
        let files = self.files();
        let paths = files.keys().filter(|path| path.contains(part));
        paths.cloned().collect()
    }

    fn request(&self) -> MutexGuard<'_, Cost> {
        let mut cost = self.cost.lock().unwrap();
        cost.requests += 1;
        cost
    }

    fn count_write(&self, path: &str, bytes: &Bytes) {
        let mut cost = self.request();
        cost.files_written += 1;
        cost.bytes_written += bytes.len();
        cost.hints_written += usize::from(path == "latest");
    }
}

impl Backend for Bucket {
    fn is_remote(&self) -> bool {
        true
    }

    fn read(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        drop(self.request());
        let Range { start, end } = range.unwrap_or(0..u64::MAX);
        let part =
            |all: &Bytes| all.slice(all.len().min(start as usize)..all.len().min(end as usize));
        Ok(self.files().get(path).map(part))
    }

    fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.count_write(path, &bytes);
        self.files().insert(path.into(), bytes);
        Ok(())
    }

    fn sync_file(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn sync_folder(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn create(&self, path: &str, _: &str, bytes: Bytes) -> Result<bool> {
        self.count_write(path, &bytes);
        let mut files = self.files();
        let is_free = !files.contains_key(path);
        files.entry(path.into()).or_insert(bytes);
        Ok(is_free)
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        self.list_after(folder, &format!("{folder}/"))
    }

    fn list_after(&self, folder: &str, after: &str) -> Result<Vec<Listed>> {
        let (prefix, files) = (format!("{folder}/"), self.files());
        let inside = files
            .range(format!("{after}\0")..)
            .map_while(|(path, bytes)| {
                let name = path.strip_prefix(&prefix)?.split('/').next()?.into();
                let bytes = bytes.len() as u64;
                Some(Listed { name, bytes })
            });
        let mut listed: Vec<_> = inside.collect();
        drop(files);
        listed.dedup_by(|next, kept| next.name == kept.name);
        self.request().listed_names += listed.len();
        Ok(listed)
    }

    fn delete(&self, path: &str) -> Result<()> {
        drop(self.request());
        self.files().remove(path);
        Ok(())
    }
}
