//! A disk that several processes share, on which a test can act between any two calls.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use upfuse_storage::testing::{Backend, Listed};
use upfuse_storage::{Database, Error, ErrorKind, Options, Result};

use crate::simulation::disk::Disk;
use crate::support::ManualClock;

#[derive(Clone)]
pub struct Machine {
    disk: Arc<Mutex<Disk>>,
    pub clock: Arc<ManualClock>,
    seeds: Arc<Mutex<fastrand::Rng>>,
    listed: Arc<Mutex<Vec<String>>>,
}

struct Process {
    machine: Machine,
    /// Is given the path of each call, and says whether the call works.
    allows: Box<dyn Fn(&str) -> bool + Send + Sync>,
}

impl Machine {
    pub fn new() -> Self {
        Self {
            disk: Arc::default(),
            clock: ManualClock::new(),
            seeds: Arc::new(Mutex::new(fastrand::Rng::with_seed(0))),
            listed: Arc::default(),
        }
    }

    pub fn disk(&self) -> MutexGuard<'_, Disk> {
        self.disk.lock().unwrap()
    }

    /// The folders that have been listed since the last call.
    pub fn listed(&self) -> Vec<String> {
        std::mem::take(&mut self.listed.lock().unwrap())
    }

    /// A machine with an empty disk, whose ids differ from this one's.
    pub fn another(&self) -> Self {
        Self {
            disk: Arc::default(),
            ..self.clone()
        }
    }

    /// The same machine with a copy of the disk.
    pub fn fork(&self) -> Self {
        Self {
            disk: Arc::new(Mutex::new(self.disk().clone())),
            ..self.clone()
        }
    }

    pub fn open(&self) -> Database {
        self.open_with(|_| true)
    }

    pub fn open_with(&self, allows: impl Fn(&str) -> bool + Send + Sync + 'static) -> Database {
        self.start(Some(self.seeds.lock().unwrap().u64(..)), allows)
    }

    /// A process with background upkeep.
    pub fn open_with_threads(
        &self,
        allows: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Database {
        self.start(None, allows)
    }

    fn start(
        &self,
        seed: Option<u64>,
        allows: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Database {
        let mut options = Options::default().with_memory_limit(64 << 20);
        options.seed = seed;
        options.clock = Some(self.clock.clone());
        let (machine, allows) = (self.clone(), Box::new(allows));
        Database::open_on(Arc::new(Process { machine, allows }), options).unwrap()
    }
}

impl Process {
    fn call<T>(&self, path: &str, effect: impl FnOnce(&mut Disk) -> Option<T>) -> Result<T> {
        let done = (self.allows)(path).then(|| effect(&mut self.machine.disk()));
        let failed = || Error::new(ErrorKind::Io, format!("a call on {path} failed"));
        done.flatten().ok_or_else(failed)
    }
}

impl Backend for Process {
    fn is_remote(&self) -> bool {
        false
    }

    fn read(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let Range { start, end } = range.unwrap_or(0..u64::MAX);
        let whole = self.call(path, |disk| Some(disk.read(path)))?;
        Ok(whole.map(|bytes| bytes.slice(start as usize..bytes.len().min(end as usize))))
    }

    fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.call(path, |disk| {
            disk.write(path, bytes);
            Some(())
        })
    }

    fn sync_file(&self, path: &str) -> Result<()> {
        self.call(path, |disk| disk.sync_file(path))
    }

    fn sync_folder(&self, folder: &str) -> Result<()> {
        self.call(folder, |disk| disk.sync_folder(folder))
    }

    fn create(&self, path: &str, staged: &str, _: Bytes) -> Result<bool> {
        self.call(path, |disk| match disk.exists(path) {
            true => Some(false),
            false => disk.link(staged, path).map(|()| true),
        })
    }

    fn replace(&self, path: &str, staged: &str, _: Bytes) -> Result<()> {
        self.call(path, |disk| disk.link(staged, path))
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        self.machine.listed.lock().unwrap().push(folder.into());
        self.call(folder, |disk| Some(disk.list(folder)))
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.call(path, |disk| {
            disk.delete(path);
            Some(())
        })
    }

    fn delete_empty_folder(&self, folder: &str) {
        let _ = self.delete(folder);
    }
}
