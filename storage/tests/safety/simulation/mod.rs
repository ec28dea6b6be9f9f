//! A seeded simulation: processes write, read, compact and vacuum one database on a faulty store,
//! and every outcome is checked against a model.
//!
//! `UPFUSE_TEST_SEED` chooses the seeds; `scripts/simulate` sets it.

pub mod disk;
mod host;
mod model;
mod oracle;
mod reading;
mod workload;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};

use fastrand::Rng;
use upfuse_storage::testing::seeds;
use upfuse_storage::{Database, Options, WriteSettings};

use self::disk::Disk;
use self::host::Host;
use self::model::{Model, State};
use self::oracle::Circumstances;
use self::workload::{BLOCK_ROWS, KEYS, Kind, NUMBERS, Statement, TABLES};
use self::world::{Chances, World};
use crate::support::{self, Rows};

const STATEMENTS_PER_PROCESS: usize = 7;
const TRACE_LINES_SHOWN: usize = 60;

/// A bug, planted around the engine so that the engine needs no switch for it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum PlantedBug {
    /// Of the files whose names end so.
    SkipFileSync(&'static str),
    /// Of the folders whose paths start so.
    SkipFolderSync(&'static str),
    /// A statement does not say what it has read.
    SkipConflictCheck,
    /// Only the rows that a scan found count as read, not those that it looked for.
    IgnorePhantoms,
    /// Only scans by key count as reads.
    IgnoreRanges,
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

fn open(host: &Host, random: &mut Rng) -> Database {
    host.world().processes[host.process].is_killed = false;
    let mut options = Options::default().with_memory_limit(64 << 20);
    options.clock = Some(Arc::new(host.clone()));
    options.seed = Some(random.u64(..));
    Database::open_on(Arc::new(host.clone()), options).unwrap()
}

fn begin_statement(host: &Host) -> usize {
    let mut world = host.world();
    let (number, now_us) = (world.model.begin(), world.now_us);
    let chance = world.chances.fault;
    let cannot_create = world.happens(chance);
    let process = &mut world.processes[host.process];
    process.cannot_create = cannot_create;
    (process.statement, process.met_fault, process.started_us) = (number, false, now_us);
    number
}

/// A database of one commit, with enough blocks for a segment and for upkeep to have work.
static LOADED: LazyLock<(Disk, State)> = LazyLock::new(|| {
    let mut random = Rng::with_seed(0);
    let model = Model::new(vec![State::default()]);
    let [host, ..] = Host::all(World::new(random.fork(), Disk::default(), model));
    begin_statement(&host);
    let transaction = open(&host, &mut random).begin().unwrap();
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
    let mut disk = host.world().disk.clone();
    disk.sync_all();
    (disk, state)
});

fn run_process(host: &Host, mut random: Rng, kinds: &[Kind]) {
    let mut database = open(host, &mut random);
    for _ in 0..STATEMENTS_PER_PROCESS {
        if host.world().processes[host.process].is_killed || random.u8(..8) == 0 {
            database = open(host, &mut random);
        }
        let number = begin_statement(host);
        let mut world = host.world();
        let lacks_table = world.model.states[world.model.head()].tables.len() < TABLES.len();
        let circumstances = Circumstances {
            kind: match random.u8(..6) {
                0 | 1 if lacks_table => Kind::Create,
                2 if lacks_table => Kind::Undrop,
                _ => kinds[random.usize(..kinds.len())],
            },
            process: host.process,
            statement: number,
            started_us: world.now_us,
        };
        let (process, kind) = (host.process, circumstances.kind);
        world.processes[process].redefines = matches!(
            kind,
            Kind::Create | Kind::Drop | Kind::Undrop | Kind::Flashback | Kind::Truncate
        );
        world.trace.push(format!("{process} BEGIN {kind:?}"));
        drop(world);
        let mut statement = Statement {
            host,
            database: &database,
            random: &mut random,
            number,
        };
        let result = statement.run(kind);
        let mut world = host.world();
        world.trace.push(format!("{process} END {result:?}"));
        circumstances.conclude(&mut world, &result);
        if result.is_ok() && world.model.commits_of(number) > 1 && kind != Kind::ReadAcrossVacuum {
            world.note("upkeep committed");
        }
    }
}

fn judge_panics(host: &Host, work: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(work)).is_err() {
        host.world().judge(Err("a process panicked".into()));
    }
}

fn simulate(seed: u64, plant: Option<PlantedBug>) -> Run {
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
    let hosts = Host::all(world);
    std::thread::scope(|scope| {
        for host in &hosts {
            let (random, kinds) = (random.fork(), &kinds);
            scope.spawn(move || {
                drop(host.wait_for_turn(host.world()));
                judge_panics(host, || run_process(host, random, kinds));
                host.finish();
            });
        }
    });

    let host = &hosts[0];
    host.run_alone_without_faults();
    host.world().lose_power();
    judge_panics(host, || {
        let audited = oracle::audit(&mut Statement {
            host,
            database: &open(host, &mut random),
            random: &mut random,
            number: begin_statement(host),
        });
        let verdict = audited.map_err(|error| format!("at the end: {error}"));
        host.world().judge(verdict);
    });
    let mut world = host.world();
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
    simulate_all(seeds(0..12));
}

#[test]
#[ignore = "takes about a minute"]
fn many_histories_match_the_model() {
    const DEFAULT_SEEDS: std::ops::Range<u64> = 0..300;
    let events = simulate_all(seeds(DEFAULT_SEEDS));
    // Other seeds may be too few to meet every event.
    if seeds(DEFAULT_SEEDS) != DEFAULT_SEEDS {
        return;
    }
    for event in [
        "answer lost",
        "commit amended",
        "committed over changes to other rows",
        "conflict",
        "difference redone",
        "history vacuumed",
        "outcome unclear",
        "process killed",
        "race lost",
        "request arrived late",
        "retry met its own success",
        "snapshot expired",
        "turn asked",
        "upkeep committed",
        "vacuumed number created again",
    ] {
        assert!(events.contains_key(event), "never happened: {event}");
    }
}

#[test]
fn a_seed_replays_call_by_call() {
    for seed in seeds(0..2) {
        assert_eq!(
            simulate(seed, None).trace,
            simulate(seed, None).trace,
            "seed {seed}"
        );
    }
    assert_ne!(simulate(2, None).trace, simulate(3, None).trace);
}

#[test]
#[ignore = "takes some seconds for each bug"]
fn every_planted_bug_is_found() {
    for plant in [
        PlantedBug::SkipFileSync(".parquet"),
        PlantedBug::SkipFileSync(".bin"),
        PlantedBug::SkipFileSync(".tmp"),
        PlantedBug::SkipFolderSync("commits"),
        PlantedBug::SkipFolderSync("tables/"),
        PlantedBug::SkipConflictCheck,
        PlantedBug::IgnorePhantoms,
        PlantedBug::IgnoreRanges,
        PlantedBug::OverwriteCommits,
        PlantedBug::IgnoreFloor,
    ] {
        let found = (0..300).find_map(|seed| Some((seed, simulate(seed, Some(plant)).violation?)));
        let (seed, violation) = found.unwrap_or_else(|| panic!("{plant:?} went unnoticed"));
        assert_eq!(simulate(seed, None).violation, None);
        eprintln!("{plant:?}: seed {seed}: {violation:.100}");
    }
}
