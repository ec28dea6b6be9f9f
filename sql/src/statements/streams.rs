//! CREATE STREAM, DROP STREAM and SHOW CREATE STREAM.

use arrow::array::RecordBatch;
use upfuse_storage::TableName;
use upfuse_storage::transaction::StreamStart;
use upfuse_syntax::{self as parse, CreateStream, Name, OnExists};

use crate::context::Context;
use crate::error::{Result, invalid};
use crate::plan::history_point;
use crate::scan::{definition_of_changes, is_random};
use crate::system::{self, DdlFormatter, Listing};

pub(super) fn create(context: &Context, stream: &CreateStream) -> Result<()> {
    let (transaction, name) = (&context.transaction, context.resolve(&stream.name));
    system::refuse_change(&name.database)?;
    let is_there = transaction.has_stream(&name);
    if is_there && stream.on_exists == OnExists::Keep {
        return Ok(());
    }
    let table = context.resolve(&stream.table);
    if system::is_system(&table.database) || is_random(&transaction.table(&table)?.definition()) {
        return Err(invalid(format!(
            "a stream needs a table that stores its rows, and {table} does not"
        )));
    }
    let start = match &stream.start {
        parse::StreamStart::Now => StreamStart::Now,
        parse::StreamStart::Empty => StreamStart::Empty,
        parse::StreamStart::At(point) => StreamStart::At(history_point(context, point)?),
        parse::StreamStart::Stream(other) => StreamStart::Stream(context.resolve(other)),
    };
    if is_there && stream.on_exists == OnExists::Replace {
        transaction.drop_stream(&name)?;
    }
    transaction.create_stream(&name, &table, &start, stream.comment.as_deref())?;
    // A stream that could not be read is refused now.
    definition_of_changes(&transaction.stream_changes(&name)?).map(drop)
}

pub(super) fn drop_all(context: &Context, names: &[Name], if_exists: bool) -> Result<()> {
    for name in names {
        let name = context.resolve(name);
        if !if_exists || context.transaction.has_stream(&name) {
            context.transaction.drop_stream(&name)?;
        }
    }
    Ok(())
}

pub(super) fn creation(context: &Context, name: &TableName) -> Result<RecordBatch> {
    let (formatter, stream) = (DdlFormatter(context), context.transaction.stream(name)?);
    context.settings.rights.require_read(&stream.table)?;
    let mut text = format!(
        "CREATE STREAM {} ON TABLE {}.{}",
        formatter.name(&stream.name.table),
        formatter.name(&stream.table.database),
        formatter.name(&stream.table.table)
    );
    text.extend(
        stream
            .snapshot
            .is_none()
            .then_some(" SHOW_INITIAL_ROWS = TRUE"),
    );
    if let Some(comment) = &stream.comment {
        text += &format!(" COMMENT = {}", formatter.string(comment));
    }
    Listing::of(&[()])
        .text("Stream", |()| &stream.name.table)
        .text("Create Stream", |()| &text)
        .finish()
}
