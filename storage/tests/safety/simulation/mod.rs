//! A seeded simulation: processes write, read, tidy and vacuum one database on a faulty store,
//! and every outcome is checked against a model.
//!
//! `UPFUSE_SIMULATION_SEEDS=A..B` chooses the seeds of the long test; `scripts/simulate` sets it.

pub mod disk;
mod judge;
mod model;
mod seat;
mod workload;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};

use fastrand::Rng;
use upfuse_storage::{Database, Options, WriteSettings};

use self::disk::Disk;
use self::judge::Circumstances;
use self::model::{Model, State};
use self::seat::Seat;
use self::workload::{BLOCK_ROWS, KEYS, Kind, NUMBERS, Statement, TABLES};
use self::world::{Chances, World};
use crate::support::{self, Rows};

const STATEMENTS_PER_PROCESS: usize = 7;
const TRACE_LINES_SHOWN: usize = 60;

/// A bug, planted around the engine so that the engine needs no switch for it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Plant {
    /// Of the files whose names end so.
    SkipFileSync(&'static str),
    /// Of the folders whose paths start so.
    SkipFolderSync(&'static str),
    /// A statement does not say what it has read.
    SkipConflictCheck,
    /// A commit is created although its number is taken.
    OverwriteCommits,
    /// Nobody sees which numbers VACUUM has freed.
    IgnoreFloor,
}

struct Run {
    violation: Option<String>,
    trace: Vec<String>,
    events: BTreeMap<&'static str, u64>,
}

fn open(seat: &Seat, random: &mut Rng) -> Database {
    seat.world().processes[seat.process].is_killed = false;
    let mut options = Options::default().with_memory_limit(64 << 20);
    options.clock = Some(Arc::new(seat.clone()));
    options.seed = Some(random.u64(..));
    Database::open_on(Arc::new(seat.clone()), options).unwrap()
}

fn begin_statement(seat: &Seat) -> usize {
    let mut world = seat.world();
    let (number, now_us) = (world.model.begin(), world.now_us);
    let chance = world.chances.fault;
    let cannot_create = world.happens(chance);
    let process = &mut world.processes[seat.process];
    process.cannot_create = cannot_create;
    (process.statement, process.met_fault, process.started_us) = (number, false, now_us);
    number
}

/// A database of one commit, with enough blocks for a segment and for upkeep to have work.
static LOADED: LazyLock<(Disk, State)> = LazyLock::new(|| {
    let mut random = Rng::with_seed(0);
    let model = Model::new(vec![State::default()]);
    let [seat, ..] = Seat::all(World::new(random.fork(), Disk::default(), model));
    begin_statement(&seat);
    let transaction = open(&seat, &mut random).begin().unwrap();
    let mut state = State::default();
    for table in TABLES {
        let keys = if table == NUMBERS { KEYS * 4 / 5 } else { 6 };
        let rows: Rows = (0..keys).map(|key| (key, 0)).collect();
        let definition = support::definition(table, BLOCK_ROWS);
        transaction
            .create_table(&table.into(), &definition)
            .unwrap();
        support::replace(&transaction, table, &WriteSettings::default(), &rows).unwrap();
        state.tables.insert(table, rows);
    }
    transaction.commit().unwrap();
    let mut disk = seat.world().disk.clone();
    disk.sync_all();
    (disk, state)
});

fn run_process(seat: &Seat, mut random: Rng, kinds: &[Kind]) {
    let mut database = open(seat, &mut random);
    for _ in 0..STATEMENTS_PER_PROCESS {
        if seat.world().processes[seat.process].is_killed || random.u8(..8) == 0 {
            database = open(seat, &mut random);
        }
        let number = begin_statement(seat);
        let mut world = seat.world();
        let lacks_table = world.model.states[world.model.head()].tables.len() < TABLES.len();
        let circumstances = Circumstances {
            kind: match random.u8(..6) {
                0 | 1 if lacks_table => Kind::Create,
                2 if lacks_table => Kind::Undrop,
                _ => kinds[random.usize(..kinds.len())],
            },
            process: seat.process,
            statement: number,
            started_us: world.now_us,
        };
        let (process, kind) = (seat.process, circumstances.kind);
        world.processes[process].redefines = matches!(
            kind,
            Kind::Create | Kind::Drop | Kind::Undrop | Kind::Flashback | Kind::Truncate
        );
        world.trace.push(format!("{process} BEGIN {kind:?}"));
        drop(world);
        let mut statement = Statement {
            seat,
            database: &database,
            random: &mut random,
            number,
        };
        let result = statement.run(kind);
        let mut world = seat.world();
        world.trace.push(format!("{process} END {result:?}"));
        circumstances.conclude(&mut world, &result);
        if result.is_ok() && world.model.commits_of(number) > 1 && kind != Kind::ReadAcrossVacuum {
            world.note("upkeep committed");
        }
    }
}

fn judge_panics(seat: &Seat, work: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(work)).is_err() {
        seat.world().judge(Err("a process panicked".into()));
    }
}

fn simulate(seed: u64, plant: Option<Plant>) -> Run {
    let mut random = Rng::with_seed(seed);
    let (disk, states) = match random.u8(..5) {
        0 => (Disk::default(), vec![State::default()]),
        _ => (LOADED.0.clone(), vec![State::default(), LOADED.1.clone()]),
    };
    let mut world = World::new(random.fork(), disk, Model::new(states));
    world.now_us += 1_000_000;
    (world.is_remote, world.plant) = (random.u8(..3) == 0, plant);
    world.chances = Chances::new(&mut random);
    // Leaving kinds out makes the others meet more often.
    let mut kinds = vec![Kind::Replace];
    for (kind, weight) in Kind::WEIGHTS {
        kinds.extend(vec![kind; weight * random.usize(..3)]);
    }
    let seats = Seat::all(world);
    std::thread::scope(|scope| {
        for seat in &seats {
            let (random, kinds) = (random.fork(), &kinds);
            scope.spawn(move || {
                drop(seat.wait_for_turn(seat.world()));
                judge_panics(seat, || run_process(seat, random, kinds));
                seat.finish();
            });
        }
    });

    let seat = &seats[0];
    seat.carry_on_alone();
    seat.world().lose_power();
    judge_panics(seat, || {
        let audited = judge::audit(&mut Statement {
            seat,
            database: &open(seat, &mut random),
            random: &mut random,
            number: begin_statement(seat),
        });
        let verdict = audited.map_err(|error| format!("at the end: {error}"));
        seat.world().judge(verdict);
    });
    let mut world = seat.world();
    Run {
        violation: world.violation.take(),
        trace: std::mem::take(&mut world.trace),
        events: std::mem::take(&mut world.events),
    }
}

/// Runs the seeds on all cores, and gives how often each notable thing happened.
fn simulate_all(seeds: Range<u64>) -> BTreeMap<&'static str, u64> {
    let next = AtomicU64::new(seeds.start);
    let (events, failures) = (Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let work = || {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for seed in taken.take_while(|seed| seeds.contains(seed)) {
            let run = simulate(seed, None);
            for (event, count) in run.events {
                *events.lock().unwrap().entry(event).or_default() += count;
            }
            if let Some(violation) = run.violation {
                let end = run.trace.iter().position(|line| line.starts_with("  !"));
                let trace = &run.trace[..end.unwrap_or(0)];
                let shown = match seeds.end - seeds.start {
                    1 => trace,
                    _ => &trace[trace.len().saturating_sub(TRACE_LINES_SHOWN)..],
                };
                eprintln!("{}\nseed {seed}: {violation}", shown.join("\n"));
                failures.lock().unwrap().push(seed);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let (events, failures) = (events.into_inner().unwrap(), failures.into_inner().unwrap());
    eprintln!("seeds {seeds:?}: {events:#?}");
    assert!(
        failures.is_empty(),
        "seeds {failures:?} failed; replay one with `scripts/simulate --seed N`"
    );
    events
}

#[test]
fn a_few_histories_match_the_model() {
    simulate_all(0..12);
}

#[test]
#[ignore = "takes about a minute"]
fn many_histories_match_the_model() {
    if let Ok(seeds) = std::env::var("UPFUSE_SIMULATION_SEEDS") {
        let (start, end) = seeds.split_once("..").expect("seeds are given as A..B");
        simulate_all(start.parse().unwrap()..end.parse().unwrap());
        return;
    }
    let events = simulate_all(0..300);
    for event in [
        "answer lost",
        "conflict",
        "history vacuumed",
        "outcome unclear",
        "process killed",
        "race lost",
        "request arrived late",
        "retry met its own success",
        "snapshot expired",
        "upkeep committed",
        "vacuumed number created again",
    ] {
        assert!(events.contains_key(event), "never happened: {event}");
    }
}

#[test]
fn a_seed_replays_call_by_call() {
    for seed in 0..2 {
        assert_eq!(simulate(seed, None).trace, simulate(seed, None).trace);
    }
    assert_ne!(simulate(2, None).trace, simulate(3, None).trace);
}

#[test]
#[ignore = "takes some seconds for each bug"]
fn every_planted_bug_is_found() {
    for plant in [
        Plant::SkipFileSync(".parquet"),
        Plant::SkipFileSync(".bin"),
        Plant::SkipFileSync(".tmp"),
        Plant::SkipFolderSync("commits"),
        Plant::SkipFolderSync("tables/"),
        Plant::SkipConflictCheck,
        Plant::OverwriteCommits,
        Plant::IgnoreFloor,
    ] {
        let found = (0..300).find_map(|seed| Some((seed, simulate(seed, Some(plant)).violation?)));
        let (seed, violation) = found.unwrap_or_else(|| panic!("{plant:?} went unnoticed"));
        assert_eq!(simulate(seed, None).violation, None);
        eprintln!("{plant:?}: seed {seed}: {violation:.100}");
    }
}
