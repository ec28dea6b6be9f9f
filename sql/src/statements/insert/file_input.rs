//! A file as the input of INSERT or REPLACE, read without planning.

use std::sync::Arc;

use arrow::datatypes::Schema;
use upfuse_formats::input::Input;
use upfuse_syntax::{Columns, FileRead, quote_string};

use crate::context::Context;
use crate::error::{Failure, Result, no_column};
use crate::write::{
    ColumnMatcher, InputRows, Targets, check_positions, find_column, reading_schema, table_schema,
};

/// Text is read as the type of the column that it fills, so that `007` stays text and `1.10` exact.
pub(super) fn file_rows(
    context: &Context,
    read: &FileRead,
    matcher: &ColumnMatcher,
) -> Result<(InputRows, Targets)> {
    let (definition, columns) = (matcher.definition, &matcher.definition.columns);
    let mut options = context.settings.input.clone();
    options.extra_columns.clone_from(&matcher.condition_names);
    let open = |target| {
        let patterns = std::slice::from_ref(&read.pattern);
        let input = context.open_files(patterns, &options, &read.options, Some(&target))?;
        selected(input, read)
    };
    // Names nearly always agree with positions, which are only known once the file is open.
    let guess = match (matcher.columns, &read.columns) {
        (Columns::Listed(names), None) => reading_schema(names.iter().map(|name| {
            (
                name.as_str(),
                find_column(definition, name).map(|at| &columns[at]),
            )
        })),
        _ => table_schema(definition),
    };
    let guessed = open(guess);
    let names = match &guessed {
        Ok((input, positions)) => names_at(input, positions),
        Err(error) if read.pattern == "-" => return Err(error.0.clone().into()),
        Err(error) => match open(Schema::empty()) {
            Ok((input, positions)) => names_at(&input, &positions),
            Err(_) => return Err(error.0.clone().into()),
        },
    };
    let targets = matcher
        .targets(&names)
        .map_err(|failure| match read.columns {
            None => with_ignore_advice(failure, &names, matcher),
            Some(_) => failure,
        })?;
    let agrees = names
        .iter()
        .zip(&targets)
        .all(|(name, target)| find_column(definition, name) == *target);
    let (input, positions) = if agrees || read.pattern == "-" {
        guessed?
    } else {
        let filled = names
            .iter()
            .zip(&targets)
            .map(|(name, target)| (name.as_str(), target.map(|at| &columns[at])));
        open(reading_schema(filled))?
    };
    if read.columns.is_none() {
        check_positions(std::slice::from_ref(&input), &names, &targets, matcher)?;
    }
    Ok((InputRows::of_file_columns(input, &positions), targets))
}

/// Names the way to leave out the columns that the table lacks, if it has some of the others.
fn with_ignore_advice(failure: Failure, names: &[String], matcher: &ColumnMatcher) -> Failure {
    let is_foreign = |name: &&str| {
        find_column(matcher.definition, name).is_none() && !matcher.is_in_condition(name)
    };
    let foreign = Vec::from_iter(names.iter().map(String::as_str).filter(is_foreign));
    if foreign.is_empty() || foreign.len() == names.len() {
        return failure;
    }
    failure.with_text(format_args!(
        "; SET input_ignore_columns = {:.600} leaves out what the table lacks",
        quote_string(&foreign.join(","))
    ))
}

fn names_at(input: &Input, positions: &[usize]) -> Vec<String> {
    let schema = input.schema();
    positions
        .iter()
        .map(|&position| schema.field(position).name().clone())
        .collect()
}

/// The input, with the positions of the columns that the query selects.
fn selected(input: Arc<Input>, read: &FileRead) -> Result<(Arc<Input>, Vec<usize>)> {
    let schema = input.schema();
    let names: Vec<&str> = schema
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .collect();
    let position = |wanted: &String| {
        let found = names
            .iter()
            .position(|name| name.to_lowercase() == wanted.to_lowercase());
        found.ok_or_else(|| {
            no_column(format!(
                "{} has no column {wanted}; its columns are {:.600}",
                read.pattern,
                names.join(", ")
            ))
        })
    };
    let positions = match &read.columns {
        Some(columns) => columns.iter().map(position).collect::<Result<_>>()?,
        None => (0..names.len()).collect(),
    };
    Ok((input, positions))
}
