//! `system.query_log`: the statements that a server's clients have run.

use arrow::array::RecordBatch;

use super::{Listing, milliseconds};
use crate::context::Context;
use crate::error::Result;

/// Outside a server there are none.
pub(super) fn query_log(context: &Context) -> Result<RecordBatch> {
    // The statement's own transaction may be from before an erasure.
    let newest = context.database.storage.begin()?;
    let log = context.database.logged_queries(&newest);
    let queries = context.settings.rights.within_log(log);
    Listing::of(&queries)
        .text("query_id", |(query, _)| &query.id)
        .time("start_time", |(query, _)| Some(query.started_us))
        .count("connection_id", |(query, _)| query.connection.into())
        .text("user", |(query, _)| &query.user)
        .text("database", |(query, _)| &query.database)
        .text("status", |(query, _)| query.ending.name())
        .float("elapsed_ms", |(query, _)| Some(milliseconds(query.elapsed)))
        .float("queued_ms", |(_, it)| Some(milliseconds(it.queued)))
        .optional_count("rows_returned", |(query, _)| query.rows_returned)
        .optional_count("rows_written", |(query, _)| query.rows_written)
        .optional_count("table_blocks", |(_, it)| Some(it.blocks?.all))
        .optional_count("blocks_read", |(_, it)| Some(it.blocks?.read))
        .optional_count("blocks_skipped", |(_, it)| Some(it.blocks?.skipped))
        .optional_count("error_code", |(query, _)| {
            Some(query.error.as_ref()?.0.into())
        })
        .optional_text("error", |(query, _)| Some(&query.error.as_ref()?.1))
        .text("query", |(query, _)| &query.sql)
        .optional_text("plan", |(_, it)| it.plan.as_ref())
        .finish()
}
