//! Writes as the snapshots keep them, so that those of other processes and earlier runs show too.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value};
use upfuse_storage::ClusterTerm::{Column, Sql, YearMonth, YearMonthDay};
use upfuse_storage::WriteReport;
use upfuse_storage::metrics::Trace;
use upfuse_storage::transaction::{TableState, Transaction};

const MAX_WRITES: usize = 50;
/// Upkeep leaves snapshots with no write in them, and each is a file to read.
const MAX_SNAPSHOTS: usize = 4 * MAX_WRITES;

#[derive(Serialize)]
pub(super) struct Write {
    database: String,
    table: String,
    /// A table that is made again has another. It is text, as JavaScript would round the number.
    table_id: String,
    commit: u64,
    /// Among the table's writes in that commit.
    position: usize,
    writes_in_commit: usize,
    time_ms: i64,
    statement: String,
    conflict_key: Vec<String>,
    cluster_key: Vec<String>,
    /// The columns that the leftmost cluster expression reads.
    leading_columns: Vec<String>,
    /// With commit and upkeep, if this process made the commit and still knows their times.
    elapsed_ms: f64,
    /// Null for commit and upkeep otherwise.
    stage_ms: Map<String, Value>,
    counts: Map<String, Value>,
}

/// The newest writes to these tables, newest first.
pub(super) fn recent(
    transaction: &Transaction,
    trace: &Trace,
    tables: &[&TableState],
) -> Vec<Write> {
    let commits = tables.iter().map(|table| table.info().commit);
    let mut next: BinaryHeap<_> = commits.zip((0..).map(Reverse)).collect();
    let mut writes = Vec::new();
    for _ in 0..MAX_SNAPSHOTS {
        let Some((commit, Reverse(table))) = next.pop().filter(|_| writes.len() < MAX_WRITES)
        else {
            break;
        };
        // History that cannot be read ends that table's part of the list, and no other's.
        if let Ok(Some(state)) = transaction.table_changed_by(tables[table].name(), commit) {
            let room = MAX_WRITES - writes.len();
            writes.extend(of_snapshot(&state, trace).rev().take(room));
            next.extend(
                state
                    .previous_commit()
                    .map(|commit| (commit, Reverse(table))),
            );
        }
    }
    writes
}

/// The slowest write of each of this process's slowest commits to these tables, slowest first.
pub(super) fn slowest(
    transaction: &Transaction,
    trace: &Trace,
    tables: &[&TableState],
) -> Vec<Write> {
    let by_time = |left: &Write, right: &Write| left.elapsed_ms.total_cmp(&right.elapsed_ms);
    let found = trace.slowest().into_iter().filter_map(|(commit, name)| {
        let name = transaction.table(&name).ok()?.name().clone();
        tables.iter().find(|table| *table.name() == name)?;
        let state = transaction.table_changed_by(&name, commit).ok()??;
        of_snapshot(&state, trace).max_by(by_time)
    });
    let mut found: Vec<_> = found.collect();
    found.sort_by(|left, right| by_time(right, left));
    found
}

/// The writes that made a snapshot, in order.
pub(super) fn of_snapshot(
    state: &TableState,
    trace: &Trace,
) -> impl DoubleEndedIterator<Item = Write> + use<> {
    let (info, name) = (state.info(), state.name().clone());
    let (cluster_key, leading_columns) = cluster_key(state);
    let (shared, conflict_key) = (trace.times(info.commit), state.conflict_key());
    let (table_id, writes_in_commit) = (state.id(), info.writes.len());
    let writes = info.writes.into_iter().enumerate();
    writes.map(move |(position, (statement, report))| {
        let stages = report.times.stages().into_iter().map(|(stage, time)| {
            let time = match stage {
                "commit" => shared.map(|shared| shared.commit),
                "upkeep" => shared.map(|shared| shared.upkeep),
                _ => Some(time),
            };
            (stage.to_owned(), time.map(milliseconds).into())
        });
        let after = shared.map_or(Duration::ZERO, |shared| shared.commit + shared.upkeep);
        Write {
            database: name.database.clone(),
            table: name.table.clone(),
            table_id: table_id.to_string(),
            commit: info.commit,
            position,
            writes_in_commit,
            time_ms: info.time_us / 1000,
            statement,
            conflict_key: conflict_key.clone(),
            cluster_key: cluster_key.clone(),
            leading_columns: leading_columns.clone(),
            elapsed_ms: milliseconds(report.times.before_commit) + milliseconds(after),
            stage_ms: stages.collect(),
            counts: counts(&report),
        }
    })
}

/// The expressions that blocks are sorted by, and the columns that the leftmost reads.
pub(super) fn cluster_key(state: &TableState) -> (Vec<String>, Vec<String>) {
    let definition = state.definition();
    let mut terms = definition.cluster_by;
    if terms.is_empty() {
        terms.extend(definition.primary_key.into_iter().map(Column));
    }
    let leading = match terms.first() {
        Some(Column(name) | YearMonth(name) | YearMonthDay(name)) => vec![name.clone()],
        Some(Sql { columns, .. }) => columns.clone(),
        _ => Vec::new(),
    };
    (terms.iter().map(ToString::to_string).collect(), leading)
}

/// Named as the columns of `system.replace_log`.
fn counts(report: &WriteReport) -> Map<String, Value> {
    let others = [
        ("rows_added", report.rows_added),
        ("rows_replaced", report.rows_replaced),
        ("rows_deleted", report.rows_deleted),
        ("rows_ignored", report.rows_ignored),
        ("table_blocks", report.table_blocks),
        ("table_rows", report.table_rows),
        ("blocks_appended", report.blocks_appended),
        ("bytes_read", report.bytes_read),
        ("bytes_written", report.bytes_written),
    ];
    let all = report.counters().into_iter().chain(others);
    all.map(|(name, count)| (name.into(), count.into()))
        .collect()
}

pub(super) fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
