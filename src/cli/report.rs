//! What a write did, in words.

use std::time::Duration;

use upfuse_formats::output::grouped;

use upfuse::WriteReport;

/// "1 row", "2,000 rows".
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(count),
        if count == 1 { "" } else { "s" }
    )
}

pub(super) fn duration(elapsed: Duration) -> String {
    match elapsed.as_secs_f64() {
        seconds @ ..0.009_95 => format!("{:.1} ms", seconds * 1e3),
        seconds @ ..0.999_5 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{seconds:.2} s"),
    }
}

pub(super) fn size(bytes: u64) -> String {
    match bytes {
        ..1024 => counted(bytes, "byte"),
        1024..1_048_576 => format!("{} KB", bytes >> 10),
        1_048_576..1_073_741_824 => format!("{:.1} MB", bytes as f64 / f64::from(1 << 20)),
        _ => format!("{:.1} GB", bytes as f64 / f64::from(1 << 30)),
    }
}

/// "3 rows added, 2 replaced", and the rarer counts if there are any.
pub(super) fn changes(report: &WriteReport) -> String {
    let mut text = format!(
        "{} added, {} replaced",
        counted(report.rows_added, "row"),
        grouped(report.rows_replaced)
    );
    for (count, what) in [
        (report.rows_deleted, "deleted"),
        (report.rows_ignored, "superseded"),
    ] {
        if count > 0 {
            text += &format!(", {} {what}", grouped(count));
        }
    }
    text
}

/// How the work narrowed from the whole table to the blocks that held the keys.
pub(super) fn funnel(report: &WriteReport, dry_run: bool) -> Vec<String> {
    let mut lines = Vec::new();
    if report.table_blocks > 0 {
        let searched = report
            .block_number_after_pruning
            .saturating_sub(report.block_number_bloom_pruned);
        lines.push(format!(
            "  input    {}, {} within the table's key bounds",
            counted(report.original_row_number, "row"),
            grouped(report.row_number_after_table_level_pruning)
        ));
        lines.push(format!(
            "  blocks   {} stored: {} skipped by bounds, {} by key filter, {} searched",
            grouped(report.table_blocks),
            grouped(
                report
                    .table_blocks
                    .saturating_sub(report.block_number_after_pruning)
            ),
            grouped(report.block_number_bloom_pruned),
            grouped(searched)
        ));
        lines.push(format!(
            "  matches  {} masked, {} rewritten, {} dropped, {} without a match",
            counted(report.block_number_masked, "block"),
            grouped(report.block_number_totally_loaded),
            grouped(report.whole_block_deletion),
            grouped(report.block_of_zero_row_deleted)
        ));
    }
    if !dry_run {
        lines.push(format!(
            "  storage  read {}, wrote {} with {}",
            size(report.bytes_read),
            size(report.bytes_written),
            counted(
                report.blocks_appended + report.block_number_write,
                "new block"
            )
        ));
    }
    lines
}
