//! The funnel of a write as rows: what each stage kept, and what it cost.

use std::time::Duration;

use arrow::array::RecordBatch;
use upfuse_storage::WriteReport;

use crate::error::Result;
use crate::system::{Listing, milliseconds};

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
    fn with_time(self, time: Duration) -> Self {
        Self {
            time: Some(time),
            ..self
        }
    }

    fn with_bytes(self, bytes: u64) -> Self {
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
        stage("input", input, None, "rows read").with_time(times.input),
        stage(
            "sort",
            input,
            None,
            format!(
                "{} lost to a later row or a higher version",
                report.rows_ignored
            ),
        )
        .with_time(times.sort),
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
        .with_time(times.prune),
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
        .with_bytes(report.bytes_read)
        .with_time(times.probe),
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
            .with_time(times.apply),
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
            .with_time(times.append),
            stage("commit", None, None, result)
                .with_bytes(report.bytes_written)
                .with_time(times.commit),
            stage("upkeep", None, None, "after the commit").with_time(times.upkeep),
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
