//! One write of files into a table, which is created or given new columns first.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::sql::sqlparser::ast::Expr;
use upfuse_formats::input::Input;
use upfuse_storage::replace::WriteMode;
use upfuse_storage::{DuplicateKeys, Error, MissingValues, PreparedWrite, TableName, WriteReport};
use upfuse_syntax::{self as parse, Columns};

use super::request::{Progress, ReplaceFiles, ReplacedFiles};
use super::table;
use crate::context::Context;
use crate::error::{Result, failure};
use crate::statements::show::create_table_text;
use crate::write::{self, ColumnMatcher, InputRows, Replacement, RowBuilder, RunMode, Scope};

/// `open` reads the files, given the columns of the table if it exists. They are returned too.
pub(super) fn upsert(
    context: &Context,
    request: &ReplaceFiles,
    open: &dyn Fn(Option<&Schema>) -> Result<Arc<Input>>,
) -> Result<(ReplacedFiles, Arc<Input>)> {
    let name = table::name(context, &request.table)?;
    let delete_when = request.delete_when.as_deref().map(condition).transpose()?;
    let delete_when = delete_when.as_ref();
    let stored = table::stored(context, &name, request)?;
    let key = table::conflict_key(&name, stored.as_ref(), request)?;
    let input = open(stored.as_ref().map(write::table_schema).as_ref())?;
    let given = table::of_files(&input, stored.is_none(), key, request)?;
    let mut added_columns = match &stored {
        Some(stored) => {
            table::check_cluster_key(&name, stored, request)?;
            table::check_version_column(&name, stored, request)?;
            table::add_columns(context, &name, stored, given, delete_when, request)?
        }
        None => {
            table::create(context, &name, given, &input, request)?;
            Vec::new()
        }
    };
    let added = write::ready_for_changes(context, &name, &input, !request.prepare)?;
    added_columns.extend(added.filter(|_| stored.is_some()));
    let (report, prepared) = replace(context, &name, &input, delete_when, request)?;
    let created = match stored {
        Some(_) => None,
        None => Some(create_table_text(
            context,
            &context.transaction.table(&name)?,
        )),
    };
    let replaced = ReplacedFiles {
        report,
        created,
        added_columns,
        prepared,
        files: None,
    };
    Ok((replaced, input))
}

pub(super) fn condition(text: &str) -> Result<Expr> {
    parse::expression(text).map_err(|error| {
        let cause = Error::from(error);
        let place = failure(cause.kind(), "").with_option("delete_when");
        place.with_text(": ").0.with_cause(cause).into()
    })
}

fn replace(
    context: &Context,
    name: &TableName,
    input: &Arc<Input>,
    delete_when: Option<&Expr>,
    request: &ReplaceFiles,
) -> Result<(WriteReport, Option<PreparedWrite>)> {
    let definition = write::writable(context, name)?;
    let matcher = ColumnMatcher::new(name, &definition, &Columns::ByName, delete_when);
    let targets = write::targets_by_name(&matcher, input)?;
    let rows = with_progress(input.clone(), request.progress.clone());
    let may_alter = !request.prepare;
    let definition = write::settle_types(context, name, &definition, &rows, &targets, may_alter)?;
    let builder = RowBuilder::new(context, name, &definition, &targets)?;
    let builder = builder.with_delete_when(context, delete_when, &rows.schema)?;
    let replacement = Replacement {
        context,
        name,
        definition: &definition,
        targets: &targets,
        builder: &builder.with_gaps(context, &rows)?,
        scope: Scope::Changes,
    };
    let keys = request.on.clone();
    let mut write = context.write_request("REPLACE", WriteMode::Replace { keys });
    if request.last_wins {
        write.settings.duplicate_keys = DuplicateKeys::Last;
    }
    if request.update_only_given {
        write.settings.missing_values = MissingValues::Keep;
    } else if request.reset_missing {
        write.settings.missing_values = MissingValues::Reset;
    }
    if request.prepare {
        let prepared = replacement.prepare(write, rows)?;
        return Ok((WriteReport::default(), Some(prepared)));
    }
    let run = if request.dry_run {
        RunMode::Explain
    } else {
        RunMode::Apply
    };
    Ok((replacement.store(write, rows, run)?, None))
}

fn with_progress(input: Arc<Input>, progress: Option<Progress>) -> InputRows {
    let (total, mut read) = (input.row_count(), 0);
    let mut rows = InputRows::of_files(input);
    if let Some(progress) = progress {
        rows.batches = Box::new(rows.batches.inspect(move |batch| {
            read += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
            progress(read, total);
        }));
    }
    rows
}
