//! From the fields of a file's rows to the values of columns, each exactly or not at all.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryViewArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::sql::sqlparser::ast::{Expr, Ident};
use rayon::prelude::*;
use upfuse_formats::infile::{Charset, Rows};
use upfuse_storage::error::Detail;
use upfuse_storage::{ColumnDefinition, ColumnType, TableDefinition};
use upfuse_syntax::{Cell, FieldTarget, LoadData, check_charset, visit_expressions_mut};

use crate::batches::batch_of;
use crate::context::Context;
use crate::convert::Converter;
use crate::error::{Failure, Result, invalid};
use crate::internal_names::internal_name;
use crate::plan::{Compiled, Planner};
use crate::write::{DefaultValue, Targets, column_position, literals};

/// A row has a *value* for each field, and then one for each assignment.
pub(super) struct Decoder {
    fields: Fields,
    assignments: Vec<Assignment>,
    /// The values that are stored, each with its column and that column's position.
    stored: Vec<(usize, ColumnDefinition, usize)>,
}

/// The part that runs on several threads.
struct Fields {
    /// The column of each; `None` for a variable.
    columns: Vec<Option<ColumnDefinition>>,
    /// `None` leaves them bytes.
    charset: Option<Charset>,
    converter: Converter,
}

struct Assignment {
    column: ColumnDefinition,
    value: Assigned,
}

enum Assigned {
    Same(DefaultValue),
    /// An expression, and the values that it can name.
    Computed(Compiled, SchemaRef, Vec<usize>),
}

/// What each name means so far: a field, the value's position, and its column's if it has one.
#[derive(Default)]
struct Scope(Vec<(Field, usize, Option<usize>)>);

impl Scope {
    fn define(&mut self, name: &str, data_type: DataType, value: usize, column: Option<usize>) {
        let field = Field::new(name.to_lowercase(), data_type, true);
        self.0.retain(|(other, ..)| other.name() != field.name());
        self.0.push((field, value, column));
    }

    /// The variables of the file's fields hide those of the session.
    fn compile(&self, context: &Context, mut expr: Expr) -> Result<Assigned> {
        _ = visit_expressions_mut(&mut expr, |part| {
            if let Expr::Identifier(name) = part
                && name.quote_style.is_none()
                && let hidden = variable_name(&name.value)
                && self.0.iter().any(|(field, ..)| *field.name() == hidden)
            {
                *name = Ident::with_quote('"', hidden);
            }
            ControlFlow::<()>::Continue(())
        });
        let named = self
            .0
            .iter()
            .map(|(field, value, _)| (field.clone(), *value));
        let (fields, values): (Vec<_>, _) = named.unzip();
        let schema = Arc::new(Schema::new(fields));
        let compiled = Planner::new(context).compile(&expr, &schema)?;
        Ok(Assigned::Computed(compiled, schema, values))
    }
}

fn variable_name(written: &str) -> String {
    internal_name(&written.to_lowercase(), 0)
}

impl Decoder {
    pub(super) fn new(context: &Context, table: &TableDefinition, load: &LoadData) -> Result<Self> {
        let charset = charset(load.charset.as_deref())?;
        let all = table
            .columns
            .iter()
            .map(|it| FieldTarget::Column(it.name.clone()));
        let targets = match load.fields.is_empty() {
            true => all.collect(),
            false => load.fields.clone(),
        };
        let (mut scope, mut columns) = (Scope::default(), Vec::new());
        for (value, target) in targets.iter().enumerate() {
            columns.push(match target {
                FieldTarget::Variable(name) => {
                    let text = charset.map_or(DataType::BinaryView, |_| DataType::Utf8View);
                    scope.define(&variable_name(name), text, value, None);
                    None
                }
                FieldTarget::Column(name) => {
                    let position = column_position(table, name)?;
                    if scope.0.iter().any(|(.., column)| *column == Some(position)) {
                        return Err(invalid(format!("column {name} is given twice")));
                    }
                    let column = &table.columns[position];
                    scope.define(name, column.column_type.to_arrow(), value, Some(position));
                    Some(column.clone())
                }
            });
        }
        let mut assignments = Vec::new();
        for (number, (name, cell)) in (columns.len()..).zip(&load.assignments) {
            let position = column_position(table, name)?;
            let column = table.columns[position].clone();
            let value = match cell {
                Cell::Default => DefaultValue::of(context, &column).map(Assigned::Same),
                Cell::Expression(expr) => scope.compile(context, Expr::clone(expr)),
                literal => literals::column(context, &[literal], &column)
                    .map(|value| Assigned::Same(DefaultValue::Constant(value))),
            };
            let value = value.map_err(|failure| failure.at(format_args!("SET {name}")))?;
            scope.define(name, column.column_type.to_arrow(), number, Some(position));
            assignments.push(Assignment { column, value });
        }
        let stored = scope.0.iter().filter_map(|&(_, value, position)| {
            Some((value, table.columns[position?].clone(), position?))
        });
        Ok(Self {
            stored: stored.collect(),
            fields: Fields {
                columns,
                charset,
                converter: Converter::of(context),
            },
            assignments,
        })
    }

    /// How many fields a row has.
    pub(super) fn width(&self) -> usize {
        self.fields.columns.len()
    }

    pub(super) fn targets(&self) -> Targets {
        self.stored
            .iter()
            .map(|&(.., position)| Some(position))
            .collect()
    }

    pub(super) fn schema(&self) -> SchemaRef {
        let columns = self.stored.iter().map(|(_, column, _)| column);
        let fields = columns.map(|it| Field::new(&it.name, it.column_type.to_arrow(), true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    /// Each batch is converted on other threads while the next is read.
    pub(super) fn batches(
        self,
        mut file: impl Iterator<Item = upfuse_storage::Result<Rows>>,
    ) -> impl Iterator<Item = upfuse_storage::Result<RecordBatch>> {
        let mut ahead = None;
        std::iter::from_fn(move || {
            let rows = ahead.take().unwrap_or_else(|| file.next())?;
            Some(rows.and_then(|rows| {
                let (fields, mut values) = (&self.fields, Ok(Vec::new()));
                rayon::in_place_scope(|scope| {
                    scope.spawn(|_| values = fields.values(&rows.fields));
                    ahead = Some(file.next());
                });
                let batch = values.and_then(|values| self.batch(values));
                batch.map_err(|failure| self.first_failure(&rows, failure).0)
            }))
        })
    }

    fn batch(&self, mut values: Vec<ArrayRef>) -> Result<RecordBatch> {
        let rows = values[0].len();
        for Assignment { column, value } in &self.assignments {
            let assigned = match value {
                Assigned::Same(value) => value.repeat(rows),
                Assigned::Computed(expr, schema, inputs) => {
                    let inputs = inputs.iter().map(|&input| values[input].clone());
                    expr.evaluate(&batch_of(schema.clone(), inputs.collect(), rows)?)
                }
            };
            let assigned = assigned.map_err(|it| it.at(format_args!("SET {}", column.name)))?;
            values.push(self.fields.converter.to_column(&assigned, column)?);
        }
        let stored = self.stored.iter().map(|(value, column, _)| {
            check(&values[*value], column).map(|()| values[*value].clone())
        });
        batch_of(self.schema(), stored.collect::<Result<_>>()?, rows)
    }

    /// The failure of the first bad row, with its line. Few errors know their row, so it is found
    /// by halving.
    fn first_failure(&self, rows: &Rows, of_all: Failure) -> Failure {
        let failure = |start: usize, end: usize| {
            let fields = rows.fields.iter().map(|it| it.slice(start, end - start));
            let values = self.fields.values(&fields.collect::<Vec<_>>());
            values.and_then(|values| self.batch(values)).err()
        };
        let (mut start, mut end) = (0, rows.lines.len());
        while end - start > 1 {
            let middle = start.midpoint(end);
            match failure(start, middle) {
                Some(_) => end = middle,
                None => start = middle,
            }
        }
        failure(start, end).map_or(of_all, |it| {
            it.at(format_args!("line {}", rows.lines[start]))
        })
    }
}

impl Fields {
    fn values(&self, fields: &[BinaryViewArray]) -> Result<Vec<ArrayRef>> {
        let values = fields
            .par_iter()
            .enumerate()
            .map(|(at, it)| self.value(at, it));
        values.collect::<Vec<_>>().into_iter().collect()
    }

    fn value(&self, position: usize, bytes: &BinaryViewArray) -> Result<ArrayRef> {
        let text = |charset: Charset| {
            charset.decode(bytes).ok_or_else(|| {
                let message = format!(
                    "field {} is not valid text; name the file's encoding, as in CHARACTER SET latin1",
                    position + 1
                );
                invalid(message).with_detail(Detail::BadValue)
            })
        };
        let Some(column) = &self.columns[position] else {
            return self.charset.map_or(Ok(Arc::new(bytes.clone())), text);
        };
        let given = match column.column_type {
            ColumnType::Binary => Arc::new(bytes.clone()),
            _ => text(self.charset.unwrap_or(Charset::UTF_8))?,
        };
        let values = self.converter.to_column(&given, column);
        values.map_err(
            |failure| {
                match bytes.iter().all(|it| it.is_some_and(<[u8]>::is_empty)) {
            true => failure.with_text(format_args!(
                "; to load it as NULL, list @v in the column's place and SET {} = NULLIF(@v, '')",
                column.name
            )),
            false => failure,
        }
            },
        )
    }
}

/// Storage checks the same, but only for INSERT and REPLACE does it know the row.
fn check(values: &ArrayRef, column: &ColumnDefinition) -> Result<()> {
    if !column.nullable && !column.auto_increment && values.null_count() > 0 {
        let failure = invalid(format!("column {} is NOT NULL, but has NULL", column.name));
        return Err(failure
            .naming(&[&column.name])
            .with_detail(Detail::NullValue));
    }
    let checked = (column.limit).map(|it| it.check(values, &column.name, &column.column_type));
    Ok(checked.unwrap_or(Ok(()))?)
}

/// `None` for `binary`.
fn charset(name: Option<&str>) -> Result<Option<Charset>> {
    match name {
        Some("binary") => Ok(None),
        Some(name) if check_charset(name).is_err() => {
            Charset::single_byte(name).map(Some).ok_or_else(|| {
                let message = format!(
                    "a file in the character set {name:.80} cannot be loaded; convert it to UTF-8"
                );
                invalid(message).with_detail(Detail::CharacterSet)
            })
        }
        _ => Ok(Some(Charset::UTF_8)),
    }
}
