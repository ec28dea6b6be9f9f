//! Hands the rows of a write to storage.

use upfuse_formats::input::Input;
use upfuse_storage::error::Mention;
use upfuse_storage::replace::{Change, WriteRequest};
use upfuse_storage::{Error, TableDefinition, TableName, WriteReport};

use super::input_rows::InputRows;
use super::row_builder::RowBuilder;
use crate::context::Context;
use crate::error::{Result, invalid};
use crate::{scan, system};

/// Whether a write changes the table, or stops after finding its matches.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RunMode {
    Apply,
    Explain,
}

/// The definition of a table that can take rows.
pub(crate) fn writable(context: &Context, name: &TableName) -> Result<TableDefinition> {
    system::refuse_change(&name.database)?;
    let definition = context.transaction.table(name)?.definition();
    if scan::is_random(&definition) {
        return Err(invalid(format!(
            "table {name} has ENGINE = RANDOM, which stores no rows"
        )));
    }
    Ok(definition)
}

/// VALUES are one batch, and often so small that they gain from group commit.
pub(crate) fn store_literals(
    context: &Context,
    name: &TableName,
    request: WriteRequest,
    mut rows: InputRows,
    builder: &RowBuilder,
) -> Result<WriteReport> {
    let change = match rows.batches.next() {
        Some(batch) => builder.apply(&batch?)?,
        None => Change::default(),
    };
    let (transaction, request) = (
        &context.transaction,
        builder.auto_increment.attach_to(request),
    );
    Ok(transaction.write_in_group(name, &request, change, context.commits_next)?)
}

pub(crate) fn store(
    context: &Context,
    name: &TableName,
    request: WriteRequest,
    rows: InputRows,
    builder: &RowBuilder,
    run: RunMode,
) -> Result<WriteReport> {
    let request = &builder.auto_increment.attach_to(request);
    feed(rows, builder, |changes| match run {
        RunMode::Apply => context.transaction.write(name, request, changes),
        RunMode::Explain => context.transaction.explain_write(name, request, changes),
    })
}

/// Hands `rows` to storage as rows of the table.
pub(crate) fn feed<T>(
    rows: InputRows,
    builder: &RowBuilder,
    storage: impl FnOnce(
        &mut dyn Iterator<Item = upfuse_storage::Result<Change>>,
    ) -> upfuse_storage::Result<T>,
) -> Result<T> {
    let mut changes = rows.batches.map(|batch| Ok(builder.apply(&batch?)?));
    storage(&mut changes).map_err(|error| match rows.files {
        Some(files) => with_file_lines(error, &files, |row| row).into(),
        None => error.into(),
    })
}

/// Storage counts input rows, but with a header or a second file those are not the lines that people
/// look for. `in_files` gives the place among the files' rows of one that storage got.
pub(super) fn with_file_lines(error: Error, files: &Input, in_files: impl Fn(u64) -> u64) -> Error {
    let locate = |row| files.locate(in_files(row));
    let place = match (error.duplicate_rows(), error.input_row()) {
        (Some((first, second)), _) => {
            format!("{} and {}", locate(first), locate(second))
        }
        (None, Some(row)) => locate(row),
        (None, None) => return error,
    };
    error.without(&Mention::InputRows).at(place)
}
