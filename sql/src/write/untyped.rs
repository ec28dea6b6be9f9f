//! Columns that were made from a file that had no values for them.
//!
//! Such a column is STRING for now, and a comment marks it. The first values that arrive decide its
//! type, as they would have in the first file; stored as text, 9 would sort after 10.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use upfuse_formats::input::Input;
use upfuse_storage::transaction::Alteration;
use upfuse_storage::{ClusterTerm, ColumnDefinition, ColumnType, TableDefinition, TableName};
use upfuse_syntax::{self as parse, quote_always};

use super::columns::find_column;
use super::files::file_schema;
use super::input_rows::InputRows;
use super::matcher::Targets;
use crate::context::Context;
use crate::error::{Failure, Result, invalid};
use crate::plan::{Order, Planner};

/// Tables keep this text, so it must not change.
const MARK: &str = "its first values will decide its type";

fn is_untyped(column: &ColumnDefinition) -> bool {
    column.column_type == ColumnType::String
        && column.comment.as_deref() == Some(MARK)
        && column.default_sql.is_none()
}

/// Marks the columns of a new table that `input` has no values for.
pub(crate) fn mark_untyped(definition: &mut TableDefinition, input: &Input) {
    for name in input.untyped_columns() {
        let column = find_column(definition, name).map(|at| &mut definition.columns[at]);
        if let Some(column) = column.filter(|column| column.column_type == ColumnType::String) {
            column.comment = Some(MARK.to_owned());
        }
    }
}

/// The schema by which a file's columns of these names are read for these columns of a table. The
/// type Null leaves one to be inferred.
pub(crate) fn reading_schema<'a>(
    columns: impl Iterator<Item = (&'a str, Option<&'a ColumnDefinition>)>,
) -> Schema {
    let field = |(name, column): (&str, Option<&ColumnDefinition>)| match column {
        Some(column) if !is_untyped(column) => {
            file_schema([(name, &column.column_type)].into_iter()).fields()[0].clone()
        }
        _ => Arc::new(Field::new(name, DataType::Null, true)),
    };
    Schema::new(Vec::from_iter(columns.map(field)))
}

/// The schema by which files are read for a table.
pub(crate) fn table_schema(definition: &TableDefinition) -> Schema {
    let columns = definition.columns.iter();
    reading_schema(columns.map(|column| (column.name.as_str(), Some(column))))
}

/// Gives each untyped column that `rows` fill the type of their values, and returns the table's
/// definition. Unless the write `may_alter` the table, a type other than text is refused.
pub(crate) fn settle_types<'a>(
    context: &Context,
    name: &TableName,
    definition: &'a TableDefinition,
    rows: &InputRows,
    targets: &Targets,
    may_alter: bool,
) -> Result<Cow<'a, TableDefinition>> {
    let mut settled = Cow::Borrowed(definition);
    for (field, target) in rows.schema.fields().iter().zip(targets) {
        let Some(position) = target.filter(|&at| is_untyped(&definition.columns[at])) else {
            continue;
        };
        let Some(column_type) = shown_type(field, rows.files.as_deref()) else {
            continue;
        };
        let mut column = settled.columns[position].clone();
        (column.column_type, column.comment) = (column_type, None);
        let alterations = match column.column_type {
            ColumnType::String if !may_alter => continue,
            ColumnType::String => vec![Alteration::ModifyColumn(column)],
            _ if !may_alter || holds_values(context, name, &column.name)? => {
                return Err(refusal(name, &column.name, &column.column_type));
            }
            _ => retyping(context, name, &settled, position, column)?,
        };
        for alteration in &alterations {
            context.transaction.alter_table(name, alteration)?;
        }
        settled = Cow::Owned(context.transaction.table(name)?.definition());
    }
    Ok(settled)
}

/// Refuses a source whose column would bring other values than text to an untyped one of its name.
pub(crate) fn refuse_typed_values(
    name: &TableName,
    definition: &TableDefinition,
    source: &Schema,
) -> Result<()> {
    for field in source.fields() {
        let column = find_column(definition, field.name()).map(|at| &definition.columns[at]);
        if column.is_some_and(is_untyped)
            && let Some(column_type) = shown_type(field, None)
        {
            return Err(refusal(name, field.name(), &column_type));
        }
    }
    Ok(())
}

/// The type that an input column's values show, if they show one. Only files tell text from no
/// values at all.
fn shown_type(field: &Field, files: Option<&Input>) -> Option<ColumnType> {
    let Some(files) = files else {
        return ColumnType::from_arrow(field.data_type()).filter(|it| *it != ColumnType::String);
    };
    let position = files.schema().index_of(field.name()).ok()?;
    let has_values = files.untyped_columns().all(|name| name != field.name());
    has_values.then(|| files.column_types().swap_remove(position))
}

fn holds_values(context: &Context, name: &TableName, column: &str) -> Result<bool> {
    let [database, table, column] = [name.database.as_str(), &name.table, column].map(quote_always);
    let text = format!("SELECT 1 FROM {database}.{table} WHERE {column} IS NOT NULL LIMIT 1");
    let planned = Planner::new(context).query(&*parse::query(&text)?)?;
    for batch in InputRows::of_query(context, &planned, Order::Any)?.batches {
        if batch?.num_rows() > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The steps that give a column of NULLs another type. None of them writes a row.
fn retyping(
    context: &Context,
    name: &TableName,
    definition: &TableDefinition,
    position: usize,
    column: ColumnDefinition,
) -> Result<Vec<Alteration>> {
    let is_plain = |term: &ClusterTerm| !matches!(term, ClusterTerm::Sql { .. });
    // A key cannot be dropped. It has no values only in a table made from a header alone.
    if context.transaction.table(name)?.row_count() == 0
        && definition.cluster_by.iter().all(is_plain)
    {
        let mut retyped = definition.clone();
        retyped.columns[position] = column;
        return Ok(vec![Alteration::Redefine(retyped)]);
    }
    let position = Some(position);
    Ok(vec![
        Alteration::DropColumn(column.name.clone()),
        Alteration::AddColumn { column, position },
    ])
}

fn refusal(table: &TableName, column: &str, column_type: &ColumnType) -> Failure {
    invalid(format!(
        "the column {column} of table {table} was made from a file with no values for it, and now \
         gets values of type {column_type}; first choose its type with ALTER TABLE {table} MODIFY \
         COLUMN {column} {column_type}, or STRING"
    ))
}
