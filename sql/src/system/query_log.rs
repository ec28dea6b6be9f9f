//! `system.query_log`: the statements that a server's clients have run.

use arrow::array::RecordBatch;

use super::{Listing, milliseconds};
use crate::context::Context;
use crate::error::Result;

/// Outside a server there are none.
pub(super) fn query_log(context: &Context) -> Result<RecordBatch> {
    // The statement's own transaction may be from before an erasure.
    let newest = context.database.storage.begin()?;
    let queries = context.database.logged_queries(&newest).into_iter();
    let rights = &context.settings.rights;
    let queries = queries.filter(|query| rights.sees_work_of(&query.user));
    let queries: Vec<_> = queries.map(|it| (it.profile.measured(), it)).collect();
    Listing::of(&queries)
        .text("query_id", |(_, query)| &query.id)
        .time("start_time", |(_, query)| Some(query.started_us))
        .count("connection_id", |(_, query)| query.connection.into())
        .text("user", |(_, query)| &query.user)
        .text("database", |(_, query)| &query.database)
        .text("status", |(_, query)| query.ending.name())
        .float("elapsed_ms", |(_, query)| Some(milliseconds(query.elapsed)))
        .float("queued_ms", |(it, _)| Some(milliseconds(it.queued)))
        .optional_count("rows_returned", |(_, query)| query.rows_returned)
        .optional_count("rows_written", |(_, query)| query.rows_written)
        .optional_count("table_blocks", |(it, _)| Some(it.blocks?.all))
        .optional_count("blocks_read", |(it, _)| Some(it.blocks?.read))
        .optional_count("blocks_skipped", |(it, _)| Some(it.blocks?.skipped))
        .optional_count("error_code", |(_, query)| {
            Some(query.error.as_ref()?.0.into())
        })
        .optional_text("error", |(_, query)| Some(&query.error.as_ref()?.1))
        .text("query", |(_, query)| &query.sql)
        // It shows the tables under a view.
        .optional_text("plan", |(it, _)| {
            it.plan.as_ref().filter(|_| rights.sees_server())
        })
        .finish()
}
