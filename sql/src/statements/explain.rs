//! EXPLAIN: a query's plan, or the funnel of a write.

use std::time::Duration;

use arrow::array::RecordBatch;
use upfuse_storage::WriteReport;
use upfuse_syntax::Statement;

use super::{Effect, Run, write};
use crate::context::Context;
use crate::dml;
use crate::error::{Result, unsupported};
use crate::plan::Planner;
use crate::system::{Listing, milliseconds};

pub(super) fn run(context: &Context, statement: &Statement, analyze: bool) -> Result<Effect> {
    match statement {
        Statement::Query(query) => {
            let text = Planner::new(context)
                .query(query)?
                .explain(context, analyze)?;
            Ok(Listing::of(&text.lines().collect::<Vec<_>>())
                .text("plan", |line| line)
                .finish()?
                .into())
        }
        Statement::Write(write) if analyze => {
            Ok(Effect::Analyzed(write::run(context, write, Run::Apply)?))
        }
        Statement::Write(write) => {
            Ok(funnel(&write::run(context, write, Run::Explain)?, false)?.into())
        }
        Statement::Mutation(mutation) if analyze => {
            Ok(Effect::Analyzed(dml::run(context, mutation, Run::Apply)?))
        }
        Statement::Mutation(mutation) => {
            Ok(funnel(&dml::run(context, mutation, Run::Explain)?, false)?.into())
        }
        _ => Err(unsupported(
            "EXPLAIN takes a query or a statement that writes rows",
        )),
    }
}

#[derive(Default)]
struct Stage {
    name: &'static str,
    rows: Option<u64>,
    blocks: Option<u64>,
    bytes: Option<u64>,
    time: Option<Duration>,
    meaning: String,
}

fn stage(
    name: &'static str,
    rows: Option<u64>,
    blocks: Option<u64>,
    meaning: impl Into<String>,
) -> Stage {
    Stage {
        name,
        rows,
        blocks,
        meaning: meaning.into(),
        ..Stage::default()
    }
}

impl Stage {
    fn took(self, time: Duration) -> Self {
        Self {
            time: Some(time),
            ..self
        }
    }

    fn moved(self, bytes: u64) -> Self {
        Self {
            bytes: Some(bytes),
            ..self
        }
    }
}

/// One row per stage. Unless the write was `applied`, the stages end at the probe.
pub(super) fn funnel(report: &WriteReport, applied: bool) -> Result<RecordBatch> {
    let times = &report.times;
    let probed = report
        .block_number_after_pruning
        .saturating_sub(report.block_number_bloom_pruned);
    let matched = probed.saturating_sub(report.block_of_zero_row_deleted);
    let input = Some(report.original_row_number);
    let conflicting = Some(report.row_number_after_table_level_pruning);
    let mut stages = vec![
        stage(
            "table",
            Some(report.table_rows),
            Some(report.table_blocks),
            "stored before the write",
        ),
        stage("input", input, None, "rows read").took(times.input),
        stage(
            "sort",
            input,
            None,
            format!(
                "{} lost to a later row or a higher version",
                report.rows_ignored
            ),
        )
        .took(times.sort),
        stage(
            "table pruning",
            conflicting,
            None,
            "input rows inside the table's key bounds",
        ),
        stage(
            "partition",
            conflicting,
            None,
            format!("{} sets of key bounds", report.partition_number),
        ),
        stage(
            "range pruning",
            Some(report.row_number_after_pruning),
            Some(report.block_number_after_pruning),
            "stored, with bounds that overlap",
        )
        .took(times.prune),
        stage(
            "key filter",
            None,
            Some(probed),
            format!("left after ruling out {}", report.block_number_bloom_pruned),
        ),
        stage(
            "probe",
            Some(report.rows_replaced + report.rows_deleted),
            Some(matched),
            format!(
                "matched; {} blocks had no match",
                report.block_of_zero_row_deleted
            ),
        )
        .moved(report.bytes_read)
        .took(times.probe),
    ];
    if applied {
        let result = format!(
            "{} added, {} replaced, {} deleted",
            report.rows_added, report.rows_replaced, report.rows_deleted
        );
        let rewritten = format!("kept of {} rows loaded", report.row_number_totally_loaded);
        stages.extend([
            stage(
                "drop",
                None,
                Some(report.whole_block_deletion),
                "every live row matched",
            ),
            stage(
                "rewrite",
                Some(report.row_number_write),
                Some(report.block_number_totally_loaded),
                rewritten,
            )
            .took(times.apply),
            stage(
                "mask",
                Some(report.row_number_masked),
                Some(report.block_number_masked),
                "marked as deleted",
            ),
            stage(
                "append",
                Some(report.rows_added + report.rows_replaced),
                Some(report.blocks_appended),
                "written beside the stages above",
            )
            .took(times.append),
            stage("commit", None, None, result)
                .moved(report.bytes_written)
                .took(times.commit),
            stage("upkeep", None, None, "after the commit").took(times.upkeep),
        ]);
    }
    let mut listing = Listing::of(&stages)
        .text("stage", |stage| stage.name)
        .optional_count("rows", |stage| stage.rows)
        .optional_count("blocks", |stage| stage.blocks);
    if applied {
        listing = listing
            .optional_count("bytes", |stage| stage.bytes)
            .float("time_ms", |stage| stage.time.map(milliseconds));
    }
    listing.text("meaning", |stage| &stage.meaning).finish()
}
