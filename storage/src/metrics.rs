//! The counters of one database, in a Prometheus registry.
//!
//! A family appears, zeros included, once its kind of work has run.

use std::sync::OnceLock;

use prometheus::core::Collector;
use prometheus::{CounterVec, IntCounter, IntCounterVec, Opts, Registry};

use crate::WriteReport;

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
    races_lost: "Times that a writer redid its work on a newer commit",
    conflicts: "Commits refused because what they read had changed",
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

struct ReplaceCounters {
    stages: Vec<IntCounter>,
    bytes_read: IntCounter,
    bytes_written: IntCounter,
    seconds: CounterVec,
}

#[derive(Default)]
pub(crate) struct Metrics {
    pub registry: Registry,
    requests: OnceLock<[IntCounter; REQUESTS.len()]>,
    storage: OnceLock<StorageCounters>,
    commit: OnceLock<CommitCounters>,
    scan: OnceLock<ScanCounters>,
    upkeep: OnceLock<UpkeepCounters>,
    replace: OnceLock<ReplaceCounters>,
}

impl Metrics {
    pub fn count_request(&self, request: Request) {
        let requests = self.requests.get_or_init(|| {
            let name = "fuse_storage_requests_total";
            let options = Opts::new(name, "Calls to the disk or object store");
            let family = register(&self.registry, IntCounterVec::new(options, &["operation"]));
            REQUESTS.map(|operation| family.with_label_values(&[operation]))
        });
        requests[request as usize].inc();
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

    pub fn upkeep(&self) -> &UpkeepCounters {
        self.upkeep
            .get_or_init(|| UpkeepCounters::new(&self.registry))
    }

    /// Adds a committed write that went through REPLACE's stages.
    pub fn record_replace(&self, report: &WriteReport) {
        let counts = report.counters();
        let family = self.replace.get_or_init(|| {
            let named = |name: &str| {
                let help = format!("REPLACE's stage counter: {}", name.replace('_', " "));
                counter(&self.registry, &format!("fuse_replace_into_{name}"), &help)
            };
            let seconds = Opts::new(
                "fuse_replace_into_stage_seconds_total",
                "Time in each stage",
            );
            ReplaceCounters {
                stages: counts.iter().map(|(name, _)| named(name)).collect(),
                bytes_read: named("bytes_read"),
                bytes_written: named("bytes_written"),
                seconds: register(&self.registry, CounterVec::new(seconds, &["stage"])),
            }
        });
        for (counter, (_, count)) in family.stages.iter().zip(&counts) {
            counter.inc_by(*count);
        }
        family.bytes_read.inc_by(report.bytes_read);
        family.bytes_written.inc_by(report.bytes_written);
        for (stage, time) in report.times.stages() {
            family
                .seconds
                .with_label_values(&[stage])
                .inc_by(time.as_secs_f64());
        }
    }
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
