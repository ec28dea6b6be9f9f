//! `system.streams` and SHOW STREAMS.

use arrow::array::RecordBatch;

use super::Listing;
use crate::context::Context;
use crate::error::Result;

/// Those of one database, as it was spelt at creation, or all.
pub(crate) fn streams(context: &Context, database: Option<&str>) -> Result<RecordBatch> {
    let (transaction, mut rows) = (&context.transaction, Vec::new());
    for stream in transaction.streams() {
        if database.is_none_or(|database| stream.name.database == database)
            && [&stream.name, &stream.table]
                .into_iter()
                .all(|it| context.settings.rights.sees_table(it))
        {
            let lag = transaction.stream_lag(&stream.name)?;
            rows.push((stream, lag));
        }
    }
    Listing::of(&rows)
        .text("name", |(stream, _)| &stream.name.table)
        .text("database", |(stream, _)| &stream.name.database)
        .text("table_database", |(stream, _)| &stream.table.database)
        .text("table_name", |(stream, _)| &stream.table.table)
        .float("lag_seconds", |(_, lag)| Some(lag.time.as_secs_f64()))
        .count("lag_commits", |(_, lag)| lag.commits)
        .count("held_bytes", |(_, lag)| lag.held_bytes)
        .optional_text("snapshot_id", |(stream, _)| stream.snapshot.as_ref())
        .time("created_on", |(stream, _)| Some(stream.created_us))
        .time("advanced_on", |(stream, _)| stream.advanced_us)
        .optional_text("invalid_reason", |(_, lag)| lag.fault.as_ref())
        .optional_text("comment", |(stream, _)| stream.comment.as_ref())
        .finish()
}
