//! What simulated processes share: the disk, the model, the time and the schedule.
//!
//! Each process is a thread, and only one runs at a time. At every call to the store the seed
//! picks who goes on, and what goes wrong: a call fails before or after its effect, a request
//! arrives late, a process stalls or is killed, hours pass, or the machine loses power.

use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;

use super::PlantedBug;
use super::disk::Disk;
use super::model::{Model, Verdict};
use crate::support::HOUR_US;

pub const PROCESSES: usize = 4;
pub const START_US: i64 = 1_800_000_000_000_000;
/// How far a process's clock is off, at most.
pub const SKEW_US: i64 = 2_000;
pub const DEFAULT_RETENTION_US: i64 = 24 * HOUR_US;
pub const CALL_US: i64 = 1_000;
/// In calls.
pub const MAX_LATENESS: usize = 40;
const MAX_CALLS: usize = 100_000;

/// The chance of each fault at a call. Each seed has its own, and lacks some altogether.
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
    pub stalled_until: usize,
    pub skew_us: i64,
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
    pub plant: Option<PlantedBug>,
    pub disk: Disk,
    pub model: Model,
    pub now_us: i64,
    pub last_redefined_us: i64,
    pub processes: [Process; PROCESSES],
    pub trace: Vec<String>,
    pub violation: Option<String>,
    /// How often each notable thing happened.
    pub events: BTreeMap<&'static str, u64>,
    pub running: usize,
    pub calls: usize,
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

    /// Lets time pass before a call. The moments around a commit's creation draw more faults.
    pub fn inject_faults(&mut self, process: usize, call: &str) {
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

    pub fn pick_next(&mut self, last: usize) {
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

    /// Has a conditional PUT take effect some calls from now.
    pub fn create_late(&mut self, statement: usize, path: &str, bytes: Bytes) {
        self.late.push(LateRequest {
            arrival: self.calls + self.random.usize(..MAX_LATENESS),
            statement,
            path: path.into(),
            bytes,
        });
    }

    pub fn create(
        &mut self,
        statement: usize,
        path: &str,
        staged: &str,
        bytes: Bytes,
    ) -> Option<bool> {
        if self.disk.exists(path) && self.plant != Some(PlantedBug::OverwriteCommits) {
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
