//! The counters of one database, in a Prometheus registry.
//!
//! A family appears, zeros included, once its kind of work has run, or once a server watches.

mod durations;
mod trace;

use std::sync::OnceLock;

use prometheus::core::Collector;
use prometheus::{
    Counter, CounterVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts,
    Registry,
};

pub use self::durations::Durations;
pub use self::trace::{CommitTimes, Trace};
use crate::{StageTimes, TableName, WriteReport};

/// The bucket limits of every histogram of time.
pub const SECONDS_BUCKETS: [f64; 20] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 25.0, 60.0, 150.0, 600.0,
];

/// What scans have done with the blocks of their tables.
#[derive(Clone, Copy, Debug)]
pub struct BlockCounts {
    /// All blocks. A scan that ends early neither reads nor skips the rest.
    pub all: u64,
    /// Those in which some rows had to be looked at.
    pub read: u64,
    /// Those that bounds or the key index ruled out.
    pub skipped: u64,
}

impl BlockCounts {
    /// The counts of both.
    pub fn plus(self, other: Self) -> Self {
        Self {
            all: self.all + other.all,
            read: self.read + other.read,
            skipped: self.skipped + other.skipped,
        }
    }
}

/// A call to the disk or object store.
#[derive(Clone, Copy)]
pub(crate) enum Request {
    Read,
    Write,
    Sync,
    List,
    Delete,
}

const REQUESTS: [&str; 5] = ["read", "write", "sync", "list", "delete"];

macro_rules! counter_family {
    ($name:ident, $prefix:literal, $($field:ident: $help:literal),* $(,)?) => {
        pub(crate) struct $name { $(pub $field: IntCounter),* }

        impl $name {
            fn new(registry: &Registry) -> Self {
                Self { $($field: counter(registry, concat!($prefix, stringify!($field)), $help)),* }
            }
        }
    };
}

counter_family!(StorageCounters, "fuse_storage_",
    bytes_read: "Bytes read from the disk or object store",
    bytes_written: "Bytes written to the disk or object store",
    bytes_spilled: "Bytes written to spill files",
    cache_hits: "Metadata, masks, key indexes and keys found in the cache",
    cache_misses: "Metadata, masks, key indexes and keys not found in the cache",
);
counter_family!(CommitCounters, "fuse_commit_",
    published: "Commits published",
    shared_writes: "Small writes that shared a commit with others",
    races_lost: "Times that a writer redid its work on a newer commit",
    conflicts: "Commits refused because what they read had changed",
    retries: "Times that a statement was run again after a conflict",
    differences_redone: "Times that a large statement was run on just the rows that others had changed",
    turns: "Times that a writer which kept losing asked other processes to wait",
);
counter_family!(ScanCounters, "fuse_scan_",
    blocks_pruned: "Blocks that scans did not read",
    blocks_read: "Blocks that scans read",
    rows_decoded: "Rows in the pages that scans read",
);
counter_family!(UpkeepCounters, "fuse_upkeep_",
    merges: "Steps that merged small blocks",
    folds: "Steps that folded in heavy masks",
    reclusters: "Steps that sorted overlapping blocks together",
    reindexes: "Steps that gave blocks a key index",
    segment_merges: "Steps that merged segments",
    vacuums: "Steps that removed expired history",
    abandoned: "Steps given up, to a racing writer or an error",
    blocks_read: "Blocks that upkeep rewrote",
    blocks_written: "Blocks that upkeep wrote",
    rows_written: "Rows that upkeep wrote",
);
counter_family!(ViewCounters, "fuse_view_",
    rows_folded: "Changed rows that were folded into materialized views",
    rows_joined: "Rows that were looked up for the joins of materialized views",
    groups_rescanned: "Groups that were computed anew because their least or greatest values had left",
    recomputed: "Times that the whole query of a materialized view was run",
    catch_ups: "Times that upkeep brought a materialized view up to date",
    abandoned: "Catch-ups given up, to a racing one or an error",
);
counter_family!(DeltaCounters, "fuse_delta_",
    versions: "Entries added to Delta logs",
    checkpoints: "Checkpoints added to Delta logs",
    failures: "Times that a Delta log could not be written or trimmed",
);

struct ReplaceCounters {
    stages: Vec<IntCounter>,
    bytes_read: IntCounter,
    bytes_written: IntCounter,
    seconds: Vec<Counter>,
}

/// Of all writes, plain appends included.
struct WriteMetrics {
    /// Added, replaced, deleted and ignored.
    rows: [IntCounter; 4],
    blocks_appended: IntCounter,
    table_blocks: IntCounter,
    seconds: Histogram,
    stage_seconds: Vec<Histogram>,
}

#[derive(Default)]
pub(crate) struct Metrics {
    pub registry: Registry,
    requests: OnceLock<[IntCounter; REQUESTS.len()]>,
    storage: OnceLock<StorageCounters>,
    commit: OnceLock<CommitCounters>,
    scan: OnceLock<ScanCounters>,
    upkeep: OnceLock<UpkeepCounters>,
    delta: OnceLock<DeltaCounters>,
    view: OnceLock<ViewCounters>,
    replace: OnceLock<ReplaceCounters>,
    write: OnceLock<WriteMetrics>,
    trace: OnceLock<Trace>,
}

impl Metrics {
    /// Makes every family appear, so that a rate sees its first step, and starts the trace.
    pub fn watch(&self) -> &Trace {
        self.trace.get_or_init(|| {
            self.requests();
            self.storage();
            self.commit();
            self.scan();
            self.upkeep();
            self.delta();
            self.view();
            self.replace();
            self.write();
            Trace::default()
        })
    }

    pub fn count_request(&self, request: Request) {
        self.requests()[request as usize].inc();
    }

    fn requests(&self) -> &[IntCounter; REQUESTS.len()] {
        self.requests.get_or_init(|| {
            let name = "fuse_storage_requests_total";
            let options = Opts::new(name, "Calls to the disk or object store");
            let family = register(&self.registry, IntCounterVec::new(options, &["operation"]));
            REQUESTS.map(|operation| family.with_label_values(&[operation]))
        })
    }

    pub fn storage(&self) -> &StorageCounters {
        self.storage
            .get_or_init(|| StorageCounters::new(&self.registry))
    }

    pub fn commit(&self) -> &CommitCounters {
        self.commit
            .get_or_init(|| CommitCounters::new(&self.registry))
    }

    pub fn scan(&self) -> &ScanCounters {
        self.scan.get_or_init(|| ScanCounters::new(&self.registry))
    }

    pub fn delta(&self) -> &DeltaCounters {
        self.delta
            .get_or_init(|| DeltaCounters::new(&self.registry))
    }

    pub fn view(&self) -> &ViewCounters {
        self.view.get_or_init(|| ViewCounters::new(&self.registry))
    }

    pub fn upkeep(&self) -> &UpkeepCounters {
        self.upkeep
            .get_or_init(|| UpkeepCounters::new(&self.registry))
    }

    fn replace(&self) -> &ReplaceCounters {
        self.replace.get_or_init(|| {
            let named = |name: &str| {
                let help = format!("REPLACE's stage counter: {}", name.replace('_', " "));
                counter(&self.registry, &format!("fuse_replace_into_{name}"), &help)
            };
            let seconds = Opts::new(
                "fuse_replace_into_stage_seconds_total",
                "Time in each stage",
            );
            let seconds = register(&self.registry, CounterVec::new(seconds, &["stage"]));
            let counts = WriteReport::default().counters();
            ReplaceCounters {
                stages: counts.iter().map(|(name, _)| named(name)).collect(),
                bytes_read: named("bytes_read"),
                bytes_written: named("bytes_written"),
                seconds: per_stage(|stage| seconds.with_label_values(&[stage])),
            }
        })
    }

    fn write(&self) -> &WriteMetrics {
        self.write.get_or_init(|| {
            let registry = &self.registry;
            let timing = |name: &str, help: &str| {
                HistogramOpts::new(name, help).buckets(SECONDS_BUCKETS.into())
            };
            let rows = Opts::new(
                "fuse_write_rows_total",
                "Rows of writes, by what became of them",
            );
            let rows = register(registry, IntCounterVec::new(rows, &["outcome"]));
            let seconds = timing(
                "fuse_write_duration_seconds",
                "Time of a write, with its commit and the upkeep after it",
            );
            let stages = timing(
                "fuse_write_stage_duration_seconds",
                "Time of a write in each stage that it went through",
            );
            let stages = register(registry, HistogramVec::new(stages, &["stage"]));
            WriteMetrics {
                rows: ["added", "replaced", "deleted", "ignored"]
                    .map(|outcome| rows.with_label_values(&[outcome])),
                blocks_appended: counter(
                    registry,
                    "fuse_write_blocks_appended",
                    "Blocks made of the input of writes",
                ),
                table_blocks: counter(
                    registry,
                    "fuse_write_table_blocks",
                    "Blocks in the table before each write that went through REPLACE's stages",
                ),
                seconds: register(registry, Histogram::with_opts(seconds)),
                stage_seconds: per_stage(|stage| stages.with_label_values(&[stage])),
            }
        })
    }

    /// Adds a committed write that went through REPLACE's stages.
    pub fn record_replace(&self, report: &WriteReport) {
        let family = self.replace();
        for (counter, (_, count)) in family.stages.iter().zip(report.counters()) {
            counter.inc_by(count);
        }
        family.bytes_read.inc_by(report.bytes_read);
        family.bytes_written.inc_by(report.bytes_written);
        for (counter, (_, time)) in family.seconds.iter().zip(report.times.stages()) {
            counter.inc_by(time.as_secs_f64());
        }
        self.write().table_blocks.inc_by(report.table_blocks);
    }

    /// Adds all writes of a transaction, the last of which holds the time of commit and upkeep.
    /// There is no `commit` if they changed nothing.
    pub fn record_writes<'a>(
        &self,
        commit: Option<u64>,
        writes: impl DoubleEndedIterator<Item = (&'a TableName, &'a WriteReport)>,
    ) {
        let mut shared = None;
        for (table, report) in writes.rev() {
            let (family, times) = (self.write(), &report.times);
            let shared = *shared.get_or_insert(CommitTimes {
                commit: times.commit,
                upkeep: times.upkeep,
            });
            let rows = [
                report.rows_added,
                report.rows_replaced,
                report.rows_deleted,
                report.rows_ignored,
            ];
            for (counter, rows) in family.rows.iter().zip(rows) {
                counter.inc_by(rows);
            }
            family.blocks_appended.inc_by(report.blocks_appended);
            let elapsed = times.before_commit + shared.commit + shared.upkeep;
            family.seconds.observe(elapsed.as_secs_f64());
            for (histogram, (_, time)) in family.stage_seconds.iter().zip(times.stages()) {
                if !time.is_zero() {
                    histogram.observe(time.as_secs_f64());
                }
            }
            if let Some(trace) = self.trace.get() {
                trace.observe_write(elapsed);
                if let Some(commit) = commit {
                    trace.record(commit, table, elapsed, shared);
                }
            }
        }
    }
}

fn per_stage<T>(child: impl Fn(&str) -> T) -> Vec<T> {
    let stages = StageTimes::default().stages();
    stages.into_iter().map(|(stage, _)| child(stage)).collect()
}

fn counter(registry: &Registry, name: &str, help: &str) -> IntCounter {
    register(registry, IntCounter::new(format!("{name}_total"), help))
}

fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> M {
    let metric = metric.expect("metric names are valid constants");
    // Only an embedder that took the name first makes this fail, and then theirs stands.
    let _ = registry.register(Box::new(metric.clone()));
    metric
}
