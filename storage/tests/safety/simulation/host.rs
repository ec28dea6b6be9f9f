//! The store and the clock that one simulated process is given.

use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use upfuse_storage::testing::{Backend, Clock, Listed};
use upfuse_storage::{Error, ErrorKind, Result};

use super::PlantedBug;
use super::world::{CALL_US, Chances, MAX_LATENESS, PROCESSES, World};

/// One process's view of the world.
#[derive(Clone)]
pub struct Host {
    pub process: usize,
    shared: Arc<(Mutex<World>, [Condvar; PROCESSES])>,
}

impl Host {
    pub fn all(world: World) -> [Self; PROCESSES] {
        let shared = Arc::new((Mutex::new(world), Default::default()));
        std::array::from_fn(|process| Self {
            process,
            shared: Arc::clone(&shared),
        })
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        let world = self.shared.0.lock();
        world.unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub fn wait_for_turn<'a>(&self, world: MutexGuard<'a, World>) -> MutexGuard<'a, World> {
        let turn = &self.shared.1[self.process];
        let world = turn.wait_while(world, |world| world.running != self.process);
        world.unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    fn yield_turn(&self, world: &mut World) {
        world.pick_next(self.process);
        if world.running != self.process {
            self.shared.1[world.running].notify_one();
        }
    }

    pub fn finish(&self) {
        let mut world = self.world();
        world.processes[self.process].is_finished = true;
        self.yield_turn(&mut world);
    }

    /// Makes this the only process, with nothing going wrong any more.
    pub fn run_alone_without_faults(&self) {
        let mut world = self.world();
        world.processes[self.process].is_finished = false;
        world.running = self.process;
        world.chances = Chances::default();
    }

    /// `effect` gives `None` where the operating system would say that a file does not exist.
    fn call<T>(&self, call: String, effect: impl FnOnce(&mut World) -> Option<T>) -> Result<T> {
        let failure = |cause: &str| Error::new(ErrorKind::Io, format!("{call}: {cause}"));
        let is_over =
            |world: &World| world.processes[self.process].is_killed || world.violation.is_some();
        let mut world = self.world();
        if !is_over(&world) {
            world.inject_faults(self.process, &call);
            self.yield_turn(&mut world);
            world = self.wait_for_turn(world);
        }
        if is_over(&world) {
            return Err(failure("killed"));
        }
        world.trace.push(format!("{} {call}", self.process));
        let weight = if call.starts_with("create") { 8.0 } else { 1.0 };
        let chance = world.chances.fault * weight;
        if !world.happens(chance) {
            return effect(&mut world).ok_or_else(|| failure("no such file"));
        }
        world.processes[self.process].met_fault = true;
        if world.random.bool() {
            effect(&mut world);
            world.note("answer lost");
        } else {
            world.note("call failed");
        }
        Err(failure("injected fault"))
    }
}

impl Backend for Host {
    fn is_remote(&self) -> bool {
        self.world().is_remote
    }

    fn read(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let whole = self.call(format!("read {path}"), |world| Some(world.disk.read(path)))?;
        Ok(whole.map(|bytes| {
            let Range { start, end } = range.unwrap_or(0..u64::MAX);
            bytes.slice(bytes.len().min(start as usize)..bytes.len().min(end as usize))
        }))
    }

    fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.call(format!("write {path}"), |world| {
            if path.starts_with("floors/turn.") {
                world.note("turn asked");
            }
            world.disk.write(path, bytes);
            Some(())
        })
    }

    fn sync_file(&self, path: &str) -> Result<()> {
        self.call(format!("sync_file {path}"), |world| match world.plant {
            Some(PlantedBug::SkipFileSync(kind)) if path.ends_with(kind) => Some(()),
            _ => world.disk.sync_file(path),
        })
    }

    fn sync_folder(&self, folder: &str) -> Result<()> {
        self.call(format!("sync_folder {folder}"), |world| match world.plant {
            Some(PlantedBug::SkipFolderSync(kind)) if folder.starts_with(kind) => Some(()),
            _ => world.disk.sync_folder(folder),
        })
    }

    fn create(&self, path: &str, staged: &str, bytes: Bytes) -> Result<bool> {
        self.call(format!("create {path}"), |world| {
            if world.processes[self.process].cannot_create {
                world.processes[self.process].met_fault = true;
                return None;
            }
            let statement = world.processes[self.process].statement;
            if world.processes[self.process].redefines {
                world.last_redefined_us = world.now_us + MAX_LATENESS as i64 * CALL_US;
            }
            if !world.is_remote || !world.happens(world.chances.fault * 8.0) {
                return world.create(statement, path, staged, bytes);
            }
            world.processes[self.process].met_fault = true;
            if world.random.bool() {
                world.note("retry met its own success");
                return world.create(statement, path, staged, bytes).map(|_| false);
            }
            world.create_late(statement, path, bytes);
            None
        })
    }

    fn replace(&self, path: &str, staged: &str, bytes: Bytes) -> Result<()> {
        self.call(format!("replace {path}"), |world| {
            world.note("commit amended");
            match world.is_remote {
                true => world.disk.write(path, bytes),
                false => world.disk.link(staged, path)?,
            }
            Some(())
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        self.call(format!("list {folder}"), |world| {
            let mut listed = world.disk.list(folder);
            world.random.shuffle(&mut listed);
            listed.retain(|_| folder != "floors" || world.plant != Some(PlantedBug::IgnoreFloor));
            Some(listed)
        })
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.call(format!("delete {path}"), |world| {
            world.disk.delete(path);
            Some(())
        })
    }

    fn delete_empty_folder(&self, folder: &str) {
        let _ = self.delete(folder);
    }
}

impl Clock for Host {
    fn now_us(&self) -> i64 {
        let mut world = self.world();
        let now_us = world.now_us;
        let process = &mut world.processes[self.process];
        process.expired_until_us = process.expired_until_us.max(now_us - process.retention_us);
        now_us + process.skew_us
    }

    fn sleep(&self, duration: Duration) {
        let mut world = self.world();
        let calls = duration.as_micros() as usize / CALL_US as usize;
        world.processes[self.process].stalled_until = world.calls + calls;
    }
}
