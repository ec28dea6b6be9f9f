//! A table's snapshots, segments and blocks, and the log of its writes.

use arrow::array::RecordBatch;
use serde_json::json;
use upfuse_storage::transaction::TableState;
use upfuse_storage::{TableName, WriteReport};
use upfuse_syntax as parse;

use super::objects::Object;
use super::{Describer, Listing, milliseconds};
use crate::context::Context;
use crate::error::{Result, invalid};

/// Its rows may be many, so it is scanned as a table is.
pub(crate) const TOMBSTONES: &str = "fuse_tombstones";

pub(crate) const FUNCTIONS: &[&str] = &[
    "clustering_information",
    "fuse_block",
    "fuse_segment",
    "fuse_snapshot",
    TOMBSTONES,
];

/// The rows of one of [`FUNCTIONS`], other than [`TOMBSTONES`].
pub(crate) fn function(context: &Context, name: &str, table: &TableName) -> Result<RecordBatch> {
    let state = context.transaction.table(table)?;
    match name {
        "fuse_snapshot" => snapshots(&context.transaction.history(table)?),
        "fuse_segment" => Listing::of(&state.segments()?)
            .text("file_location", |segment| &segment.location)
            .count("block_count", |segment| segment.blocks)
            .count("row_count", |segment| segment.rows)
            .count("bytes_compressed", |segment| segment.bytes)
            .finish(),
        "fuse_block" => blocks(&state),
        _ => clustering(context, &state),
    }
}

fn snapshots(history: &[TableState]) -> Result<RecordBatch> {
    let mut snapshots: Vec<_> = history.iter().map(TableState::info).collect();
    // As in Databend, a table's history starts with its first change, not with its creation.
    let created = snapshots
        .pop_if(|info| info.previous_id.is_none() && info.writes.is_empty() && info.rows == 0);
    if let Some(first) = snapshots.last_mut().filter(|_| created.is_some()) {
        first.previous_id = None;
    }
    Listing::of(&snapshots)
        .text("snapshot_id", |info| &info.id)
        .text("snapshot_location", |info| &info.location)
        .optional_text("previous_snapshot_id", |info| info.previous_id.as_ref())
        .count("commit_number", |info| info.commit)
        .count("segment_count", |info| info.segments)
        .count("block_count", |info| info.blocks)
        .count("row_count", |info| info.rows)
        .count("masked_row_count", |info| info.masked_rows)
        .count("bytes_compressed", |info| info.bytes)
        .time("timestamp", |info| Some(info.time_us))
        .finish()
}

fn blocks(state: &TableState) -> Result<RecordBatch> {
    let snapshot = state.info();
    Listing::of(&state.blocks()?)
        .text("snapshot_id", |_| &snapshot.id)
        .time("timestamp", |_| Some(snapshot.time_us))
        .text("block_location", |block| &block.name)
        .count("row_count", |block| block.rows)
        .count("masked_row_count", |block| block.masked_rows)
        .count("file_size", |block| block.bytes)
        .count("index_size", |block| block.index_bytes)
        .finish()
}

fn clustering(context: &Context, state: &TableState) -> Result<RecordBatch> {
    let definition = state.definition();
    let key = match &definition.cluster_by[..] {
        [] => definition.primary_key.clone(),
        terms => {
            // With even spacing, however the expression was written.
            let spaced =
                |text: String| parse::expression(&text).map_or(text, |expr| expr.to_string());
            terms.iter().map(ToString::to_string).map(spaced).collect()
        }
    };
    if key.is_empty() {
        return Err(invalid(format!(
            "table {} has no cluster key or primary key",
            state.name()
        )));
    }
    let found = state.clustering()?;
    let rounded = |average: f64| (average * 10_000.0).round() / 10_000.0;
    let percentile = |percent: u64| {
        let mut seen = 0;
        let reached = found.depth_histogram.iter().find(|(_, blocks)| {
            seen += *blocks;
            seen * 100 >= found.blocks * percent
        });
        reached.map_or(0, |(depth, _)| *depth)
    };
    let depths = found
        .depth_histogram
        .iter()
        .map(|(depth, blocks)| (format!("{depth:05}"), json!(blocks)));
    let info = json!({
        "average_depth": rounded(found.average_depth),
        "average_overlaps": rounded(found.average_overlaps),
        "block_depth_histogram": depths.collect::<serde_json::Map<_, _>>(),
        "constant_block_count": found.constant_blocks,
        "p95_depth": percentile(95),
        "p99_depth": percentile(99),
        "total_block_count": found.blocks,
    });
    Listing::of(&[info])
        .text("cluster_key", |_| format!("({})", key.join(", ")))
        .text("type", |_| "linear")
        .time("timestamp", |_| Some(context.started_us))
        .text("info", ToString::to_string)
        .finish()
}

struct LoggedWrite {
    table: TableName,
    commit: u64,
    time_us: i64,
    statement: String,
    report: WriteReport,
}

/// Every retained write, oldest first.
pub(super) fn replace_log(
    context: &Context,
    _: &dyn Describer,
    objects: &[Object],
) -> Result<RecordBatch> {
    let mut writes = Vec::new();
    for object in objects.iter().filter(|object| object.table.is_some()) {
        if !context.settings.rights.may_read(&object.name) {
            continue;
        }
        for snapshot in context.transaction.history(&object.name)? {
            let info = snapshot.info();
            let (commit, time_us) = (info.commit, info.time_us);
            writes.extend(
                info.writes
                    .into_iter()
                    .map(|(statement, report)| LoggedWrite {
                        table: object.name.clone(),
                        commit,
                        time_us,
                        statement,
                        report,
                    }),
            );
        }
    }
    writes.sort_by_key(|write| write.commit);
    let mut listing = Listing::of(&writes)
        .text("database", |write| &write.table.database)
        .text("table", |write| &write.table.table)
        .count("commit_number", |write| write.commit)
        .time("timestamp", |write| Some(write.time_us))
        .text("statement", |write| &write.statement)
        .count("rows_added", |write| write.report.rows_added)
        .count("rows_replaced", |write| write.report.rows_replaced)
        .count("rows_deleted", |write| write.report.rows_deleted)
        .count("rows_ignored", |write| write.report.rows_ignored)
        .count("table_blocks", |write| write.report.table_blocks)
        .count("table_rows", |write| write.report.table_rows);
    let blank = WriteReport::default();
    for (position, (name, _)) in blank.counters().into_iter().enumerate() {
        listing = listing.count(name, |write| write.report.counters()[position].1);
    }
    listing = listing
        .count("blocks_appended", |write| write.report.blocks_appended)
        .count("bytes_read", |write| write.report.bytes_read)
        .count("bytes_written", |write| write.report.bytes_written);
    // A commit cannot hold the time that it, or the upkeep after it, will take.
    let stages = blank.times.stages().into_iter().enumerate();
    for (position, (stage, _)) in stages.take_while(|(_, (stage, _))| *stage != "commit") {
        listing = listing.float(&format!("{stage}_ms"), |write| {
            Some(milliseconds(write.report.times.stages()[position].1))
        });
    }
    listing.finish()
}
