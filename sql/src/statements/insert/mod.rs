//! INSERT and REPLACE: find the input, match its columns with the table's, and hand it to storage.

mod changes;
mod distinct_rows;
mod file_input;
mod input;
mod load_data;
mod on_conflict;

use std::borrow::Cow;

use upfuse_storage::replace::WriteMode;
use upfuse_storage::{DuplicateKeys, WriteReport};
use upfuse_syntax::{Columns, Source, Write, WriteKind};

pub(super) use self::load_data::load_data;
use self::on_conflict::Upsert;
use crate::context::Context;
use crate::error::Result;
use crate::write::{
    ColumnMatcher, Replacement, RowBuilder, RunMode, Scope, file_read, settle_types, store,
    store_literals, writable,
};

pub(super) fn run(context: &Context, write: &Write, run: RunMode) -> Result<WriteReport> {
    if let Some(report) = changes::run(context, write, run)? {
        return Ok(report);
    }
    let name = context.resolve(&write.table);
    let definition = writable(context, &name)?;
    let (statement, mode, delete_when) = match &write.kind {
        WriteKind::Insert | WriteKind::Upsert(_) => ("INSERT", WriteMode::Insert, None),
        WriteKind::Overwrite => ("INSERT OVERWRITE", WriteMode::Insert, None),
        WriteKind::Replace { keys, delete_when } => (
            "REPLACE",
            WriteMode::Replace { keys: keys.clone() },
            delete_when.as_deref(),
        ),
    };
    let matcher = ColumnMatcher::new(&name, &definition, &write.columns, delete_when);
    let (rows, targets) = input::open(context, &write.source, &matcher)?;
    let definition = match run {
        RunMode::Apply => settle_types(context, &name, &definition, &rows, &targets, true)?,
        RunMode::Explain => Cow::Borrowed(&definition),
    };
    let builder = RowBuilder::new(context, &name, &definition, &targets)?.with_delete_when(
        context,
        delete_when,
        &rows.schema,
    )?;
    let builder = builder.with_gaps(context, &rows)?;
    // Only a REPLACE straight from files can tell the values that they leave out from NULL.
    let is_replace = matches!(write.kind, WriteKind::Replace { .. });
    let replaces_by_files = is_replace && rows.files.is_some();
    if is_replace && !replaces_by_files || matches!(write.kind, WriteKind::Upsert(_)) {
        context.refuse_uneven_files()?;
    }
    let mut request = context.write_request(statement, mode);
    let is_literal = matches!(write.source, Source::Values(_)) && run == RunMode::Apply;
    if let WriteKind::Upsert(conflict) = &write.kind {
        let upsert = Upsert {
            context,
            table: &write.table,
            definition: &definition,
            conflict,
            targets: &targets,
        };
        if !upsert.is_plain_insert() {
            if !upsert.is_replace(is_literal)? {
                return upsert.run(rows, &builder, run);
            }
            request.mode = WriteMode::Replace { keys: Vec::new() };
            request.settings.duplicate_keys = DuplicateKeys::Error;
        }
    }
    if matches!(write.kind, WriteKind::Overwrite) && run == RunMode::Apply {
        context.transaction.empty_for_overwrite(&name)?;
    }
    let report = match is_literal {
        true => store_literals(context, &name, request, rows, &builder),
        false if replaces_by_files => {
            let replacement = Replacement {
                context,
                name: &name,
                definition: &definition,
                targets: &targets,
                builder: &builder,
                scope: scope_of(write),
            };
            replacement.store(request, rows, run)
        }
        false => store(context, &name, request, rows, &builder, run),
    };
    if run == RunMode::Apply {
        context.insert_id.set(builder.auto_increment.insert_id());
    }
    report
}

/// `BY NAME SELECT *` names no column, so it does not say that any is to be reset.
fn scope_of(write: &Write) -> Scope {
    match (&write.columns, &write.source) {
        (Columns::ByName, Source::Query(query))
            if file_read(query).is_some_and(|read| read.columns.is_none()) =>
        {
            Scope::Columns
        }
        _ => Scope::Chosen,
    }
}
