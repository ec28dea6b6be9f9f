//! Opens the input of INSERT or REPLACE, and finds the table column that each of its columns fills.

use arrow::array::RecordBatch;
use datafusion::sql::sqlparser::ast::Query;
use upfuse_storage::{ColumnDefinition, DuplicateKeys};
use upfuse_syntax::{Cell, Columns, Source};

use super::file_input::file_rows;
use crate::batches::no_columns;
use crate::context::Context;
use crate::error::{Result, invalid, unsupported};
use crate::plan::{Order, Planner};
use crate::write::{ColumnMatcher, InputRows, Targets, check_query_positions, file_read, literals};

pub(super) fn open(
    context: &Context,
    source: &Source,
    matcher: &ColumnMatcher,
) -> Result<(InputRows, Targets)> {
    match source {
        Source::Values(rows) => literal_rows(context, rows, matcher),
        Source::File(read) => file_rows(context, read, matcher),
        Source::Local(_) => Err(unsupported("LOAD DATA cannot be explained")),
        Source::Query(query) => query_rows(context, query, matcher),
    }
}

fn literal_rows(
    context: &Context,
    rows: &[Vec<Cell>],
    matcher: &ColumnMatcher,
) -> Result<(InputRows, Targets)> {
    let width = rows[0].len();
    if width == 0 && matches!(matcher.columns, Columns::All) {
        return Ok((InputRows::of_batch(no_columns(rows.len())?), Vec::new()));
    }
    let table_names = matcher
        .definition
        .columns
        .iter()
        .map(|column| column.name.clone());
    let mut names: Vec<String> = match matcher.columns {
        Columns::ByName => {
            return Err(invalid(
                "BY NAME needs a query; the columns of VALUES have no names",
            ));
        }
        Columns::Listed(names) => names.clone(),
        Columns::All => table_names.collect(),
    };
    // Values past the table's own are the extra columns of DELETE WHEN.
    let extras = matcher
        .condition_names
        .iter()
        .filter(|extra| names.iter().all(|name| name.to_lowercase() != **extra));
    let extras: Vec<_> = extras.cloned().collect();
    names.extend(extras);
    names.resize(width, String::new());
    let targets = matcher.targets(&names)?;
    let columns = targets
        .iter()
        .zip(names)
        .enumerate()
        .map(|(position, (target, name))| {
            let cells: Vec<&Cell> = rows.iter().map(|row| &row[position]).collect();
            let column = match target {
                Some(target) => matcher.definition.columns[*target].clone(),
                None => ColumnDefinition::new(name, literals::own_type(context, &cells)?),
            };
            Ok((
                column.name.clone(),
                literals::column(context, &cells, &column)?,
                true,
            ))
        });
    let batch = RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?)?;
    Ok((InputRows::of_batch(batch), targets))
}

fn query_rows(
    context: &Context,
    query: &Query,
    matcher: &ColumnMatcher,
) -> Result<(InputRows, Targets)> {
    if let Some(read) = file_read(query) {
        return file_rows(context, &read, matcher);
    }
    let last_wins = context.settings.write.duplicate_keys == DuplicateKeys::Last;
    let order = if last_wins { Order::Kept } else { Order::Any };
    let rows = InputRows::of_query(context, &Planner::new(context).query(query)?, order)?;
    let names = rows.names();
    let targets = matcher.targets(&names)?;
    check_query_positions(context, query, &names, &targets, matcher)?;
    Ok((rows, targets))
}
