//! `system.mirror` and `system.last_read`.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use upfuse_storage::mirrors::{MirrorRecord, MirrorStatus};

use super::Listing;
use crate::context::Context;
use crate::error::Result;

#[derive(Default)]
struct Row {
    record: MirrorRecord,
    /// Absent if the mirror does not run in this process.
    status: Option<MirrorStatus>,
    safe_us: Option<i64>,
}

impl Row {
    fn count(&self, count: impl Fn(&MirrorStatus) -> u64) -> Option<u64> {
        self.status.as_ref().map(count)
    }

    fn position(&self) -> Option<&str> {
        let live = self.status.as_ref().map(|status| &status.position);
        let mut known = live.into_iter().chain([&self.record.position]);
        known
            .find(|position| !position.is_empty())
            .map(String::as_str)
    }

    /// The tables that are being copied, with their progress or the reason.
    fn copying(&self) -> Option<String> {
        let mut tables = BTreeMap::new();
        for (table, reason) in &self.record.copying {
            tables.insert(table, format!("{table} ({reason})"));
        }
        for (table, rows, all) in self.status.iter().flat_map(|status| &status.copies) {
            tables.insert(table, format!("{table} ({rows} of about {all} rows)"));
        }
        (!tables.is_empty()).then(|| tables.into_values().collect::<Vec<_>>().join(", "))
    }
}

pub(super) fn mirrors(context: &Context) -> Result<RecordBatch> {
    let mut rows = BTreeMap::<String, Row>::new();
    // A mirror's state is always the newest, even inside an old transaction.
    for record in MirrorRecord::all(&context.database.storage.begin_at_known_commit()?)? {
        let row = rows.entry(record.database.to_lowercase()).or_default();
        row.safe_us = (!record.position.is_empty()).then_some(record.safe_us);
        row.record = record;
    }
    for mirror in context.database.storage.live_mirrors().all().iter() {
        let row = rows.entry(mirror.database().to_lowercase()).or_default();
        mirror.database().clone_into(&mut row.record.database);
        row.record.clock_offset_us = mirror.clock_offset_us();
        row.safe_us = row.safe_us.max(mirror.safe_us());
        row.status = Some(mirror.status());
    }
    let rights = &context.settings.rights;
    rows.retain(|database, _| rights.sees_server() || rights.may_read_database(database));
    let rows: Vec<Row> = rows.into_values().collect();
    let seconds = |time_us: i64| time_us as f64 / 1e6;
    Listing::of(&rows)
        .text("database", |row| &row.record.database)
        .text("source", |row| &row.record.source)
        .text("phase", |row| {
            row.status.as_ref().map_or("stored", |status| status.phase)
        })
        .optional_text("position", Row::position)
        .time("safe_time", |row| row.safe_us)
        .float("lag_seconds", |row| {
            let now_us = context
                .started_us
                .saturating_add(row.record.clock_offset_us);
            Some(seconds(now_us.saturating_sub(row.safe_us?).max(0)))
        })
        .float("clock_offset_seconds", |row| {
            Some(seconds(row.record.clock_offset_us))
        })
        .float("rows_per_second", |row| {
            Some(row.status.as_ref()?.rows_per_second)
        })
        .optional_count("rows_copied", |row| row.count(|status| status.rows_copied))
        .optional_count("changes_read", |row| {
            row.count(|status| status.changes_read)
        })
        .optional_count("changes_written", |row| {
            row.count(|status| status.changes_written)
        })
        .float("coalescing_ratio", |row| {
            let status = row
                .status
                .as_ref()
                .filter(|status| status.changes_written > 0)?;
            Some(status.changes_read as f64 / status.changes_written as f64)
        })
        .optional_count("batches", |row| row.count(|status| status.batches))
        .optional_count("reconnects", |row| row.count(|status| status.reconnects))
        .optional_count("position_requests", |row| {
            row.count(|status| status.position_requests)
        })
        .optional_count("position_requests_shared", |row| {
            row.count(|status| status.position_requests_shared)
        })
        .optional_count("position_requests_skipped", |row| {
            let skipped = context
                .database
                .storage
                .live_mirrors()
                .skipped(&row.record.database);
            row.status.as_ref().map(|_| skipped)
        })
        .optional_count("retained_log_bytes", |row| {
            row.status.as_ref()?.retained_log_bytes
        })
        .optional_text("copying", Row::copying)
        .optional_text("error", |row| {
            let live = row.status.as_ref().and_then(|status| status.error.as_ref());
            live.or(row.record.stopped.as_ref())
        })
        .optional_count("rows_checked", |row| {
            row.count(|status| status.rows_checked)
        })
        .count("differences", |row| row.record.differences)
        .optional_text("other_databases", |row| {
            Some(row.record.others.join(", ")).filter(|list| !list.is_empty())
        })
        .finish()
}

pub(super) fn last_read(context: &Context) -> Result<RecordBatch> {
    // A view may have read other databases.
    let mut reads = context.reads.last().to_vec();
    reads.retain(|used| context.settings.rights.sees_database(&used.database));
    Listing::of(&reads)
        .text("database", |used| &used.database)
        .text("form", |used| used.form)
        .time("requested_time", |used| used.requested_us)
        .time("read_time", |used| Some(used.complete_us))
        .count("commit_number", |used| used.commit)
        .finish()
}
