//! What a write did or advises, in words.

use std::time::Duration;

use upfuse_formats::output::grouped;
use upfuse_sql::frontend::{FileCounts, ReplacedFiles};
use upfuse_storage::WriteReport;
use upfuse_storage::error::Mention;

/// "1 row", "2,000 rows".
pub fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(count),
        if count == 1 { "" } else { "s" }
    )
}

/// "4.1 ms", "2.50 s".
pub fn duration(elapsed: Duration) -> String {
    match elapsed.as_secs_f64() {
        seconds @ ..0.009_95 => format!("{:.1} ms", seconds * 1e3),
        seconds @ ..0.999_5 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{seconds:.2} s"),
    }
}

/// "490 KB".
pub fn size(bytes: u64) -> String {
    match bytes {
        ..1024 => counted(bytes, "byte"),
        1024..1_048_576 => format!("{} KB", bytes >> 10),
        1_048_576..1_073_741_824 => format!("{:.1} MB", bytes as f64 / f64::from(1 << 20)),
        _ => format!("{:.1} GB", bytes as f64 / f64::from(1 << 30)),
    }
}

/// "3 rows added, 2 replaced", and the rarer counts if there are any.
pub fn changes(report: &WriteReport) -> String {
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
pub fn funnel(report: &WriteReport, dry_run: bool) -> Vec<String> {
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

/// All that an upsert did, ending with its funnel.
pub fn summary(table: &str, replaced: &ReplacedFiles, dry_run: bool, elapsed: Duration) -> String {
    let mut lines = Vec::from_iter(replaced.files.as_ref().map(file_counts));
    if replaced.files.as_ref().is_some_and(|files| files.new == 0) {
        return lines.concat();
    }
    if let Some(definition) = &replaced.created {
        lines.push(format!(
            "{} the table:\n{definition}",
            if dry_run { "Would create" } else { "Created" }
        ));
    }
    if !replaced.added_columns.is_empty() {
        lines.push(format!(
            "{} the columns: {}",
            if dry_run { "Would add" } else { "Added" },
            replaced.added_columns.join(", ")
        ));
    }
    let (changes, elapsed) = (changes(&replaced.report), duration(elapsed));
    lines.push(if dry_run {
        format!("Dry run, nothing written. {table} would have {changes} ({elapsed})")
    } else {
        format!("{table}: {changes} ({elapsed})")
    });
    lines.extend(funnel(&replaced.report, dry_run));
    lines.join("\n")
}

/// "2 new files, 5 applied before".
pub fn file_counts(files: &FileCounts) -> String {
    let new = counted(files.new, "new file");
    let mut text = format!("{new}, {} applied before", grouped(files.known));
    if let [first, rest @ ..] = &files.waiting[..] {
        text += &format!("; {first} is still being written");
        if !rest.is_empty() {
            text += &format!(", and {} wait", counted(rest.len() as u64, "more file"));
        }
    }
    text
}

/// The option of an upsert that does the same as the setting of SQL that an error mentions.
pub fn option_for_setting(mention: &Mention) -> Option<&'static str> {
    let Mention::Option { name, values } = mention else {
        return None;
    };
    match (*name, values.first().map(String::as_str)) {
        ("input_allow_late", _) => Some("allow_late"),
        ("replace_duplicate_keys", _) => Some("last_wins"),
        ("replace_missing_values", Some("keep")) => Some("update_only_given"),
        ("replace_missing_values", _) => Some("reset_missing"),
        _ => None,
    }
}
