//! The scheduler, clock and faulty store that simulated processes run on.
//!
//! Each process is a thread, and only one runs at a time. At every call to the store the seed
//! picks who goes on, and what goes wrong: a call fails before or after its effect, a request
//! arrives late, a process stalls or is killed, hours pass, or the machine loses power.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use upfuse_storage::engine::{Backend, Clock, Listed};
use upfuse_storage::{Error, ErrorKind, Result};

use super::Plant;
use super::disk::Disk;
use super::model::{Model, Verdict};
use crate::support::HOUR_US;

pub const PROCESSES: usize = 4;
pub const START_US: i64 = 1_800_000_000_000_000;
/// How far a process's clock is off, at most.
pub const SKEW_US: i64 = 2_000;
pub const DEFAULT_RETENTION_US: i64 = 24 * HOUR_US;
const CALL_US: i64 = 1_000;
/// In calls.
const MAX_LATENESS: usize = 40;
const MAX_CALLS: usize = 100_000;

/// The chance of each mishap at a call. Each seed has its own, and lacks some altogether.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chances {
    switch: f64,
    pub fault: f64,
    stall: f64,
    kill: f64,
    power_loss: f64,
    hours_pass: f64,
}

impl Chances {
    pub fn new(random: &mut Rng) -> Self {
        let mut one_of = |chances: [f64; 3]| chances[random.usize(..3)];
        Self {
            switch: one_of([0.03, 0.15, 0.5]),
            fault: one_of([0.0, 0.003, 0.02]),
            stall: one_of([0.0, 0.003, 0.01]),
            kill: one_of([0.0, 0.001, 0.003]),
            power_loss: one_of([0.0, 0.001, 0.002]),
            hours_pass: one_of([0.0, 0.001, 0.004]),
        }
    }
}

#[derive(Clone, Default)]
pub struct Process {
    pub is_finished: bool,
    /// Its calls fail without effect, until it has noticed and started anew.
    pub is_killed: bool,
    /// Whether a call of its present statement has been made to fail.
    pub met_fault: bool,
    /// Whether all creates of its present statement fail, as on a full disk.
    pub cannot_create: bool,
    pub statement: usize,
    pub started_us: i64,
    /// Whether its present statement changes what a table is, which others must then see anew.
    pub redefines: bool,
    /// What its VACUUM retains at present.
    pub retention_us: i64,
    /// The latest time up to which it may have given up history.
    pub expired_until_us: i64,
    stalled_until: usize,
    skew_us: i64,
}

/// A conditional PUT that its sender has given up on.
struct LateRequest {
    arrival: usize,
    statement: usize,
    path: String,
    bytes: Bytes,
}

pub struct World {
    pub random: Rng,
    pub chances: Chances,
    pub is_remote: bool,
    pub plant: Option<Plant>,
    pub disk: Disk,
    pub model: Model,
    pub now_us: i64,
    pub last_redefined_us: i64,
    pub processes: [Process; PROCESSES],
    pub trace: Vec<String>,
    pub violation: Option<String>,
    /// How often each notable thing happened.
    pub events: BTreeMap<&'static str, u64>,
    running: usize,
    calls: usize,
    late: Vec<LateRequest>,
}

impl World {
    pub fn new(mut random: Rng, disk: Disk, model: Model) -> Self {
        Self {
            processes: std::array::from_fn(|_| Process {
                skew_us: random.i64(-SKEW_US..SKEW_US),
                retention_us: DEFAULT_RETENTION_US,
                ..Process::default()
            }),
            random,
            chances: Chances::default(),
            is_remote: false,
            plant: None,
            disk,
            model,
            now_us: START_US,
            last_redefined_us: 0,
            trace: Vec::new(),
            violation: None,
            events: BTreeMap::new(),
            running: 0,
            calls: 0,
            late: Vec::new(),
        }
    }

    pub fn note(&mut self, event: &'static str) {
        *self.events.entry(event).or_default() += 1;
        self.trace.push(format!("  * {event}"));
    }

    pub fn judge(&mut self, verdict: Verdict) {
        if let (Err(violation), None) = (verdict, &self.violation) {
            self.trace.push(format!("  ! {violation}"));
            self.violation = Some(violation);
        }
    }

    pub fn happens(&mut self, chance: f64) -> bool {
        self.random.f64() < chance
    }

    pub fn lose_power(&mut self) {
        self.note("power lost");
        for process in &mut self.processes {
            process.is_killed = true;
        }
        self.late.clear();
        if self.is_remote {
            return;
        }
        self.disk.lose_power(&mut self.random);
        let survives = |number| self.disk.exists(&format!("commits/{number:020}"));
        let verdict = self.model.lose_power(survives);
        self.judge(verdict);
    }

    /// Lets time pass before a call. The moments around a commit's creation draw more mishaps.
    fn befall(&mut self, process: usize, call: &str) {
        let is_delicate = call.starts_with("create") || call == "sync_folder commits";
        let (chances, weight) = (self.chances, if is_delicate { 12.0 } else { 1.0 });
        self.calls += 1;
        self.now_us += CALL_US;
        if self.calls > MAX_CALLS {
            self.judge(Err("the processes make no progress".into()));
        }
        if self.happens(chances.hours_pass) {
            self.now_us += self.random.i64(1..=30) * HOUR_US;
            self.note("hours passed");
        }
        if self.happens(chances.stall * weight) {
            self.processes[process].stalled_until = self.calls + self.random.usize(20..600);
            self.note("process stalled");
        }
        if self.happens(chances.kill * weight) {
            self.processes[process].is_killed = true;
            self.note("process killed");
        }
        if self.happens(chances.power_loss * weight) {
            self.lose_power();
        }
        if let Some(due) = self.late.iter().position(|late| late.arrival <= self.calls) {
            let late = self.late.remove(due);
            self.note("request arrived late");
            self.create(late.statement, &late.path, "", late.bytes);
        }
    }

    fn pick_next(&mut self, last: usize) {
        let waiting = (0..PROCESSES).filter(|&process| !self.processes[process].is_finished);
        let (ready, stalled): (Vec<_>, Vec<_>) =
            waiting.partition(|&process| self.processes[process].stalled_until <= self.calls);
        if ready.contains(&last) && !self.happens(self.chances.switch) {
            return;
        }
        let first_awake = || {
            stalled
                .iter()
                .min_by_key(|&&other| self.processes[other].stalled_until)
        };
        let first_awake = first_awake().copied();
        self.running = self.random.choice(ready).or(first_awake).unwrap_or(last);
    }

    fn create(&mut self, statement: usize, path: &str, staged: &str, bytes: Bytes) -> Option<bool> {
        if self.disk.exists(path) && self.plant != Some(Plant::OverwriteCommits) {
            self.note("race lost");
            return Some(false);
        }
        match self.is_remote {
            true => self.disk.write(path, bytes),
            false => self.disk.link(staged, path)?,
        }
        let number = path.trim_start_matches("commits/").parse().unwrap();
        if number <= self.model.head() {
            self.note("vacuumed number created again");
        }
        let verdict = self.model.created(statement, number);
        self.judge(verdict);
        Some(true)
    }
}

/// One process's view of the world.
#[derive(Clone)]
pub struct Seat {
    pub process: usize,
    shared: Arc<(Mutex<World>, [Condvar; PROCESSES])>,
}

impl Seat {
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

    fn hand_over(&self, world: &mut World) {
        world.pick_next(self.process);
        if world.running != self.process {
            self.shared.1[world.running].notify_one();
        }
    }

    pub fn finish(&self) {
        let mut world = self.world();
        world.processes[self.process].is_finished = true;
        self.hand_over(&mut world);
    }

    /// Makes this the only process, with nothing going wrong any more.
    pub fn carry_on_alone(&self) {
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
            world.befall(self.process, &call);
            self.hand_over(&mut world);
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

impl Backend for Seat {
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
            world.disk.write(path, bytes);
            Some(())
        })
    }

    fn sync_file(&self, path: &str) -> Result<()> {
        self.call(format!("sync_file {path}"), |world| match world.plant {
            Some(Plant::SkipFileSync(kind)) if path.ends_with(kind) => Some(()),
            _ => world.disk.sync_file(path),
        })
    }

    fn sync_folder(&self, folder: &str) -> Result<()> {
        self.call(format!("sync_folder {folder}"), |world| match world.plant {
            Some(Plant::SkipFolderSync(kind)) if folder.starts_with(kind) => Some(()),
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
            let late = LateRequest {
                arrival: world.calls + world.random.usize(..MAX_LATENESS),
                statement,
                path: path.into(),
                bytes,
            };
            world.late.push(late);
            None
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        self.call(format!("list {folder}"), |world| {
            let mut listed = world.disk.list(folder);
            world.random.shuffle(&mut listed);
            listed.retain(|_| folder != "floors" || world.plant != Some(Plant::IgnoreFloor));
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

impl Clock for Seat {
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
