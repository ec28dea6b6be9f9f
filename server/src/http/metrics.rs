//! `/metrics`: the database's registry, and the gauges computed at each scrape.
//!
//! The names of databases, tables and streams are the only text of users in it.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use upfuse_sql::frontend::DatabaseExt;
use upfuse_storage::mirrors::MirrorStatus;
use upfuse_storage::transaction::{StreamInfo, StreamLag, Transaction};

use super::tables::{Table, TableStats};
use super::{HttpState, error_response};

const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const PHASES: [&str; 5] = [
    "checking",
    "copying",
    "following",
    "reconnecting",
    "stopped",
];

/// A metric's name, its help text, and how to get its value.
type Definition<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const OF_TABLES: [Definition<TableStats>; 7] = [
    ("fuse_table_rows", "Live rows", |table| {
        Some(table.rows as f64)
    }),
    ("fuse_table_blocks", "Blocks", |table| {
        Some(table.blocks as f64)
    }),
    ("fuse_table_bytes", "Size of the blocks", |table| {
        Some(table.bytes as f64)
    }),
    (
        "fuse_table_masked_rows",
        "Stored rows that masks hide",
        |table| Some(table.masked_rows as f64),
    ),
    (
        "fuse_table_masked_ratio",
        "Share of the stored rows that masks hide",
        |table| Some(table.masked_share()),
    ),
    (
        "fuse_table_average_overlaps",
        "Other blocks that a block overlaps along the cluster key, on average",
        |table| table.average_overlaps,
    ),
    (
        "fuse_table_max_depth",
        "Most blocks that cover one cluster value",
        |table| table.max_depth.map(|depth| depth as f64),
    ),
];

const OF_STREAMS: [Definition<StreamLag>; 3] = [
    (
        "fuse_stream_lag_seconds",
        "The age of the first write that the stream has not given",
        |lag| Some(lag.time.as_secs_f64()),
    ),
    (
        "fuse_stream_lag_commits",
        "Commits of all tables since that write, which cannot expire",
        |lag| Some(lag.commits as f64),
    ),
    (
        "fuse_stream_held_bytes",
        "Size of the blocks that have left the table, and stay for the stream",
        |lag| Some(lag.held_bytes as f64),
    ),
];

const OF_MIRRORS: [Definition<MirrorStatus>; 13] = [
    (
        "fuse_mirror_lag_seconds",
        "The source's present time minus the mirror's safe time",
        |mirror| mirror.lag_seconds,
    ),
    (
        "fuse_mirror_rows_per_second",
        "Rows copied or changes applied, over the last few seconds",
        |mirror| Some(mirror.rows_per_second),
    ),
    (
        "fuse_mirror_retained_log_bytes",
        "Log that the source keeps only for this mirror",
        |mirror| mirror.retained_log_bytes.map(|bytes| bytes as f64),
    ),
    (
        "fuse_mirror_tables_waiting",
        "Tables that are being copied again, or are blocked",
        |mirror| Some(mirror.tables_waiting as f64),
    ),
    (
        "fuse_mirror_rows_checked_total",
        "Rows that the mirror compared with its source",
        |mirror| Some(mirror.rows_checked as f64),
    ),
    (
        "fuse_mirror_differences_total",
        "Times that a table was found to differ from the source, and was copied again",
        |mirror| Some(mirror.differences as f64),
    ),
    (
        "fuse_mirror_rows_copied_total",
        "Rows copied from the source's tables",
        |mirror| Some(mirror.rows_copied as f64),
    ),
    (
        "fuse_mirror_changes_read_total",
        "Row changes read from the source's log",
        |mirror| Some(mirror.changes_read as f64),
    ),
    (
        "fuse_mirror_changes_written_total",
        "Row changes left to write after coalescing",
        |mirror| Some(mirror.changes_written as f64),
    ),
    (
        "fuse_mirror_batches_total",
        "Batches of changes committed",
        |mirror| Some(mirror.batches as f64),
    ),
    (
        "fuse_mirror_reconnects_total",
        "Times that the mirror connected to its source again",
        |mirror| Some(mirror.reconnects as f64),
    ),
    (
        "fuse_mirror_position_requests_total",
        "Times that the source was asked for its position",
        |mirror| Some(mirror.position_requests as f64),
    ),
    (
        "fuse_mirror_position_requests_shared_total",
        "Fresh reads served by a request that was sent for another",
        |mirror| Some(mirror.position_requests_shared as f64),
    ),
];

pub(super) async fn scrape(State(http): State<Arc<HttpState>>) -> Response {
    let scraped = http.clone();
    let encode = move || match TextEncoder::new().encode_to_string(&gather(&scraped)) {
        Ok(text) => ([(CONTENT_TYPE, MEDIA_TYPE)], text).into_response(),
        Err(error) => error_response(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    };
    http.scrapes.run(encode).await
}

fn gather(http: &HttpState) -> Vec<MetricFamily> {
    let database = &http.shared.database;
    let newest = database.snapshot();
    let tables = (newest.clone()).and_then(|newest| http.tables.load_all(&newest));
    let mut families = Families(database.registry().gather());
    let help = "1 if the newest commit could be read at this scrape";
    families.one("fuse_storage_up", help, u64::from(tables.is_ok()));
    add_process(&mut families, http);
    add_tables(&mut families, &tables.unwrap_or_default());
    if let Ok(newest) = &newest {
        add_streams(&mut families, newest);
    }
    add_mirrors(&mut families, http);
    families.0
}

fn add_process(families: &mut Families, http: &HttpState) {
    let shared = &http.shared;
    let version = vec![("version", env!("CARGO_PKG_VERSION"))];
    families.add("fuse_build_info", "The version of upfuse", [(version, 1.0)]);
    let (cached, capacity) = shared.database.cache_bytes();
    let connections = shared.processes.counts();
    let (running, queued) = shared.admission.counts();
    let values = [
        (
            "fuse_start_time_seconds",
            "When the server started, since 1970",
            http.activity.started_ms() as u64 / 1000,
        ),
        (
            "fuse_memory_limit_bytes",
            "The memory limit",
            shared.database.memory_limit(),
        ),
        ("fuse_storage_cache_bytes", "Bytes in the cache", cached),
        (
            "fuse_storage_cache_limit_bytes",
            "The most that the cache may hold",
            capacity,
        ),
        (
            "fuse_connections_limit",
            "The most MySQL connections that may be open",
            shared.limits.max_connections as u64,
        ),
        (
            "fuse_queries_running",
            "Queries that are computing",
            running as u64,
        ),
        (
            "fuse_queries_queued",
            "Queries that wait for admission",
            queued as u64,
        ),
        (
            "fuse_connections_open",
            "Open MySQL connections",
            connections.open,
        ),
        (
            "fuse_connections_accepted_total",
            "MySQL connections accepted",
            connections.accepted,
        ),
        (
            "fuse_connections_refused_total",
            "MySQL connections refused at the limit",
            connections.refused,
        ),
        (
            "fuse_connections_failed_logins_total",
            "MySQL logins that failed",
            connections.failed_logins,
        ),
    ];
    for (name, help, value) in values {
        families.one(name, help, value);
    }
}

fn add_tables(families: &mut Families, tables: &[Table]) {
    fn labels(table: &Table) -> Labels<'_> {
        vec![
            ("database", &table.name.database),
            ("table", &table.name.table),
        ]
    }
    let up = tables
        .iter()
        .map(|table| (labels(table), u8::from(table.found.is_ok()).into()));
    families.add(
        "fuse_table_up",
        "1 if the table's metadata could be read",
        up,
    );
    for (name, help, read) in OF_TABLES {
        let samples = tables.iter().filter_map(|table| {
            let (_, stats) = table.found.as_ref().ok()?;
            Some((labels(table), read(stats)?))
        });
        families.add(name, help, samples);
    }
}

fn add_streams(families: &mut Families, newest: &Transaction) {
    fn labels(stream: &StreamInfo) -> Labels<'_> {
        vec![
            ("database", &stream.name.database),
            ("stream", &stream.name.table),
        ]
    }
    let streams = newest.streams().into_iter();
    let streams: Vec<_> = streams
        .map(|it| (newest.stream_lag(&it.name).ok(), it))
        .collect();
    let up = streams.iter().map(|(lag, stream)| {
        let is_up = lag.as_ref().is_some_and(|lag| lag.fault.is_none());
        (labels(stream), u8::from(is_up).into())
    });
    families.add("fuse_stream_up", "1 if the stream can be read", up);
    for (name, help, read) in OF_STREAMS {
        let samples = streams
            .iter()
            .filter_map(|(lag, stream)| Some((labels(stream), read(lag.as_ref()?)?)));
        families.add(name, help, samples);
    }
}

fn add_mirrors(families: &mut Families, http: &HttpState) {
    let live = http.shared.database.live_mirrors().all();
    let mirrors: Vec<_> = live
        .iter()
        .map(|mirror| (mirror.database(), mirror.status()))
        .collect();
    let phases = mirrors.iter().flat_map(|(database, status)| {
        PHASES.map(|phase| {
            let labels = vec![("database", *database), ("phase", phase)];
            (labels, u8::from(phase == status.phase).into())
        })
    });
    families.add(
        "fuse_mirror_phase",
        "1 for the phase that the mirror is in",
        phases,
    );
    for (name, help, read) in OF_MIRRORS {
        let samples = mirrors
            .iter()
            .filter_map(|(database, status)| Some((vec![("database", *database)], read(status)?)));
        families.add(name, help, samples);
    }
    let skipped = mirrors.iter().map(|&(database, _)| {
        let reads = http.shared.database.live_mirrors().skipped(database);
        (vec![("database", database)], reads as f64)
    });
    let help = "Stale reads that did not have to ask the source";
    families.add("fuse_mirror_position_requests_skipped_total", help, skipped);
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

struct Families(Vec<MetricFamily>);

impl Families {
    fn one(&mut self, name: &str, help: &str, value: u64) {
        self.add(name, help, [(Vec::new(), value as f64)]);
    }

    /// A name that ends in `_total` makes a counter, and any other a gauge.
    fn add<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a>, f64)>,
    ) {
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(match name.ends_with("_total") {
            true => MetricType::COUNTER,
            false => MetricType::GAUGE,
        });
        for (labels, value) in samples {
            let pairs = labels.into_iter().map(|(name, value)| {
                let mut pair = LabelPair::default();
                pair.set_name(name.into());
                pair.set_value(value.into());
                pair
            });
            let mut metric = Metric::from_label(pairs.collect());
            if family.get_field_type() == MetricType::COUNTER {
                let mut counter = Counter::default();
                counter.set_value(value);
                metric.set_counter(counter);
            } else {
                let mut gauge = Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
            }
            family.mut_metric().push(metric);
        }
        if !family.get_metric().is_empty() {
            self.0.push(family);
        }
    }
}
