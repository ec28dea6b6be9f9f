//! Upserts files by column name, with no SQL statement, and creates the table if it is missing.

mod new_only;
mod request;
mod table;
mod upsert;

use std::sync::Arc;

use arrow::datatypes::Schema;
use upfuse_formats::input::Input;

pub use self::request::{FileCounts, NewOnly, Progress, ReplaceFiles, ReplacedFiles, Watch};

use crate::context::Context;
use crate::error::Result;
use crate::plan;

pub(crate) fn replace_files(context: &Context, request: &ReplaceFiles) -> Result<ReplacedFiles> {
    // A dry run creates and alters the table, in a transaction that may go on to commit.
    let before = request.dry_run.then(|| context.transaction.savepoint());
    let replaced = run(context, request);
    if let Some(before) = before {
        context.transaction.restore(before);
    }
    replaced
}

fn run(context: &Context, request: &ReplaceFiles) -> Result<ReplacedFiles> {
    let mut request = table::with_key(context, request)?;
    request.to_mut().input.skips_unused_partitions = true;
    if let Some(text) = &request.delete_when {
        let names = plan::column_names(&upsert::condition(text)?);
        request.to_mut().input.extra_columns = names;
    }
    let request = &*request;
    if let Some(rules) = &request.new_only {
        let name = table::name(context, &request.table)?;
        return new_only::replace_new_files(context, &name, request, rules);
    }
    let open = |target: Option<&Schema>| match &request.frames[..] {
        [] => context.open_files(&request.files, &request.input, &[], target),
        frames => {
            let options = context.input_options(&request.input, &[])?;
            Ok(Arc::new(Input::open_listed(frames, &options, target)?))
        }
    };
    Ok(upsert::upsert(context, request, &open)?.0)
}
