//! INSERT and REPLACE: find the input, match its columns with the table's, and hand it to storage.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::sql::sqlparser::ast::Query;
use upfuse_formats::input::Input;
use upfuse_storage::replace::{Change, WriteMode, WriteRequest};
use upfuse_storage::{ColumnDefinition, DuplicateKeys, TableDefinition, TableName, WriteReport};
use upfuse_syntax::{Cell, Columns, FileRead, Source, Write, WriteKind};

use super::conflict::Upsert;
use super::matcher::{Matcher, Targets};
use super::shape::{self, Shape, find_column};
use super::{Run, direct, values};
use crate::batches::no_columns;
use crate::context::Context;
use crate::error::{Failure, Result, failure, invalid, not_found};
use crate::plan::{Order, Planned, Planner};
use crate::{scan, system};

pub(crate) struct Rows {
    pub schema: SchemaRef,
    pub batches: Box<dyn Iterator<Item = upfuse_storage::Result<RecordBatch>>>,
    /// The files, if the rows are all of theirs in order; errors then name a line.
    pub files: Option<Arc<Input>>,
}

impl Rows {
    fn of_batch(batch: RecordBatch) -> Self {
        Self {
            schema: batch.schema(),
            batches: Box::new([Ok(batch)].into_iter()),
            files: None,
        }
    }

    pub(super) fn of_files(input: Arc<Input>) -> Self {
        Self {
            schema: input.schema(),
            batches: input.read_all(),
            files: Some(input),
        }
    }

    pub(super) fn of_query(context: &Context, planned: &Planned, order: Order) -> Result<Self> {
        planned.require_end()?;
        let rows = planned.run(context, order)?;
        Ok(Self {
            schema: rows.schema(),
            batches: Box::new(rows.blocking()),
            files: None,
        })
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.schema
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect()
    }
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

pub(super) fn run(context: &Context, write: &Write, run: Run) -> Result<WriteReport> {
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
    let matcher = Matcher::new(&name, &definition, &write.columns, delete_when);
    let (rows, targets) = match &write.source {
        Source::Values(rows) => literal_rows(context, rows, &matcher)?,
        Source::File(read) => file_rows(context, read, &matcher)?,
        Source::Query(query) => query_rows(context, query, &matcher)?,
    };
    let shape = Shape::new(context, &name, &definition, &targets)?.with_delete_when(
        context,
        delete_when,
        &rows.schema,
    )?;
    let mut request = context.write_request(statement, mode);
    let is_literal = matches!(write.source, Source::Values(_)) && run == Run::Apply;
    if let WriteKind::Upsert(conflict) = &write.kind {
        let upsert = Upsert {
            context,
            table: &write.table,
            definition: &definition,
            conflict,
        };
        if !upsert.is_plain_insert() {
            if !(is_literal && upsert.is_replace()?) {
                return upsert.run(rows, &shape, run);
            }
            request.mode = WriteMode::Replace { keys: Vec::new() };
            request.settings.duplicate_keys = DuplicateKeys::Error;
        }
    }
    if matches!(write.kind, WriteKind::Overwrite) && run == Run::Apply {
        context.transaction.truncate_table(&name)?;
    }
    let report = match is_literal {
        true => store_literals(context, &name, request, rows, &shape),
        false => store(context, &name, request, rows, &shape, run),
    };
    if run == Run::Apply {
        context.insert_id.set(shape.auto_increment.insert_id());
    }
    report
}

/// VALUES are one batch, and often so small that they gain by sharing a commit.
fn store_literals(
    context: &Context,
    name: &TableName,
    request: WriteRequest,
    mut rows: Rows,
    shape: &Shape,
) -> Result<WriteReport> {
    let change = match rows.batches.next() {
        Some(batch) => shape.apply(&batch?)?,
        None => Change::default(),
    };
    let (transaction, request) = (&context.transaction, shape.auto_increment.claim(request));
    Ok(transaction.write_sharing(name, &request, change, context.commits_next)?)
}

pub(super) fn store(
    context: &Context,
    name: &TableName,
    request: WriteRequest,
    rows: Rows,
    shape: &Shape,
    run: Run,
) -> Result<WriteReport> {
    let request = &shape.auto_increment.claim(request);
    feed(rows, shape, |changes| match run {
        Run::Apply => context.transaction.write(name, request, changes),
        Run::Explain => context.transaction.explain_write(name, request, changes),
    })
}

/// Hands `rows` to storage in the table's shape.
pub(super) fn feed<T>(
    rows: Rows,
    shape: &Shape,
    storage: impl FnOnce(
        &mut dyn Iterator<Item = upfuse_storage::Result<Change>>,
    ) -> upfuse_storage::Result<T>,
) -> Result<T> {
    let mut changes = rows.batches.map(|batch| Ok(shape.apply(&batch?)?));
    storage(&mut changes).map_err(|error| match rows.files {
        Some(files) => placed_in_files(error, &files),
        None => error.into(),
    })
}

/// Storage counts input rows, which a header or a second file throws off; people look for lines.
fn placed_in_files(error: upfuse_storage::Error, files: &Input) -> Failure {
    let (place, counted) = match (error.duplicate_rows(), error.input_row()) {
        (Some((first, second)), _) => (
            format!("{} and {}", files.locate(first), files.locate(second)),
            format!(", in rows {} and {}", first + 1, second + 1),
        ),
        (None, Some(row)) => (files.locate(row), format!(" in input row {}", row + 1)),
        (None, None) => return error.into(),
    };
    let message = error.to_string().replace(&counted, "");
    failure(error.kind(), format!("{place}: {message}"))
}

fn literal_rows(
    context: &Context,
    rows: &[Vec<Cell>],
    matcher: &Matcher,
) -> Result<(Rows, Targets)> {
    let width = rows[0].len();
    if width == 0 && matches!(matcher.columns, Columns::All) {
        return Ok((Rows::of_batch(no_columns(rows.len())?), Vec::new()));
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
                None => ColumnDefinition::new(name, values::own_type(context, &cells)?),
            };
            Ok((
                column.name.clone(),
                values::column(context, &cells, &column)?,
                true,
            ))
        });
    let batch = RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?)?;
    Ok((Rows::of_batch(batch), targets))
}

fn query_rows(context: &Context, query: &Query, matcher: &Matcher) -> Result<(Rows, Targets)> {
    if let Some(read) = direct::file_read(query) {
        return file_rows(context, &read, matcher);
    }
    let last_wins = context.settings.write.duplicate_keys == DuplicateKeys::Last;
    let order = if last_wins { Order::Kept } else { Order::Any };
    let rows = Rows::of_query(context, &Planner::new(context).query(query)?, order)?;
    let targets = matcher.targets(&rows.names())?;
    Ok((rows, targets))
}

/// Text is read as the type of the column that it fills, so that `007` stays text and `1.10` exact.
fn file_rows(context: &Context, read: &FileRead, matcher: &Matcher) -> Result<(Rows, Targets)> {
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
    let guess = shape::file_target(
        columns
            .iter()
            .map(|column| (column.name.as_str(), &column.column_type)),
    );
    let guessed = open(guess);
    let names = match &guessed {
        Ok((input, positions)) => names_at(input, positions),
        Err(error) if read.pattern == "-" => return Err(error.0.clone().into()),
        Err(error) => match open(arrow::datatypes::Schema::empty()) {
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
        open(shape::file_target(filled))?
    };
    let mut rows = Rows::of_files(input);
    if read.columns.is_some() {
        rows.schema = Arc::new(rows.schema.project(&positions)?);
        rows.batches = Box::new(rows.batches.map(move |batch| {
            Ok(batch?
                .project(&positions)
                .map_err(crate::error::Failure::from)?)
        }));
    }
    Ok((rows, targets))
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
            not_found(format!(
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
