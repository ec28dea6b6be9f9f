//! The process list: the connections of a server.

use arrow::array::RecordBatch;

use super::Listing;
use crate::context::Context;
use crate::error::Result;

const SHORT_INFO_CHARS: usize = 100;

/// Outside a server there are none.
pub(crate) fn processes(context: &Context, full: bool) -> Result<RecordBatch> {
    let client = context.settings.client.as_ref();
    let mut processes = client.map_or_else(Vec::new, |client| client.peer.connections.list());
    processes.retain(|process| context.settings.rights.sees_work_of(&process.user));
    Listing::of(&processes)
        .count("Id", |process| process.id.into())
        .text("User", |process| &process.user)
        .text("Host", |process| &process.host)
        .text("db", |process| &process.database)
        .text("Command", |process| match process.statement {
            Some(_) => "Query",
            None => "Sleep",
        })
        .count("Time", |process| process.elapsed.as_secs())
        .text("State", |process| process.state)
        .optional_text("Info", |process| {
            let most = if full { usize::MAX } else { SHORT_INFO_CHARS };
            let text = process.statement.as_ref()?;
            Some(text.chars().take(most).collect::<String>())
        })
        .optional_text("Query_id", |process| process.query_id.as_ref())
        .finish()
}
