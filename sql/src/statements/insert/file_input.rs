//! A file as the input of INSERT or REPLACE, read without planning.

use std::sync::Arc;

use arrow::datatypes::Schema;
use upfuse_formats::input::Input;
use upfuse_syntax::FileRead;

use crate::context::Context;
use crate::error::{Result, no_column};
use crate::write::{ColumnMatcher, InputRows, Targets, file_schema, find_column};

/// Text is read as the type of the column that it fills, so that `007` stays text and `1.10` exact.
pub(super) fn file_rows(
    context: &Context,
    read: &FileRead,
    matcher: &ColumnMatcher,
) -> Result<(InputRows, Targets)> {
    let columns = &matcher.definition.columns;
    let open = |target| {
        let patterns = std::slice::from_ref(&read.pattern);
        let input = context.open_files(
            patterns,
            &context.settings.input,
            &read.options,
            Some(&target),
        )?;
        selected(input, read)
    };
    // Names nearly always agree with positions, which are only known once the file is open.
    let guess = file_schema(
        columns
            .iter()
            .map(|column| (column.name.as_str(), &column.column_type)),
    );
    let guessed = open(guess);
    let names = match &guessed {
        Ok((input, positions)) => names_at(input, positions),
        Err(error) if read.pattern == "-" => return Err(error.0.clone().into()),
        Err(error) => match open(Schema::empty()) {
            Ok((input, positions)) => names_at(&input, &positions),
            Err(_) => return Err(error.0.clone().into()),
        },
    };
    let targets = matcher.targets(&names)?;
    let agrees = names
        .iter()
        .zip(&targets)
        .all(|(name, target)| find_column(matcher.definition, name) == *target);
    let (input, positions) = if agrees || read.pattern == "-" {
        guessed?
    } else {
        let filled = names
            .iter()
            .zip(&targets)
            .filter_map(|(name, target)| Some((name.as_str(), &columns[(*target)?].column_type)));
        open(file_schema(filled))?
    };
    Ok((InputRows::of_file_columns(input, &positions), targets))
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
