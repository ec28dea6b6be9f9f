//! Computes materialized views for storage's upkeep, which has no SQL of its own.

use upfuse_storage::TableName;

use crate::context::Context;
use crate::database_state::DatabaseState;
use crate::error::Result;
use crate::plan::materialized::{View, catch_up};
use crate::runtime::on_own_thread;

/// The keeper holds no handle of the database, which could then never close.
pub(crate) fn install(database: &DatabaseState) {
    let resources = database.resources.clone();
    database.storage.keep_views_with(move |storage, name| {
        let mut database = DatabaseState::new(storage);
        database.resources = resources.clone();
        // The writer that calls it may have a small stack, or be an async task.
        Ok(on_own_thread(|| keep(&database, name))?)
    });
}

fn keep(database: &DatabaseState, name: &TableName) -> Result<()> {
    let transaction = database.storage.begin()?;
    if let Some(view) = View::named(&transaction, name) {
        Context::without_session(database, transaction.clone(), |it| catch_up(it, &view))?;
        transaction.commit()?;
    }
    Ok(())
}
