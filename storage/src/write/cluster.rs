//! Evaluating a table's cluster key.

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{cast, concat};
use arrow::datatypes::{Date32Type, Schema as ArrowSchema, SchemaRef, TimestampMicrosecondType};
use chrono::{Datelike, NaiveDate};

use crate::format::bounds::{ClusterBounds, ClusterValue, MAX_BOUND_BYTES};
use crate::format::migration::FORMAT_1_MARKER;
use crate::format::schema::{Schema, Term};
use crate::keys::Value;
use crate::options::{Expression, ExpressionCompiler};
use crate::types::conform;
use crate::util::MICROS_PER_DAY;
use crate::{ColumnType, Error, ErrorKind, Result};

enum Compiled {
    Column(usize),
    /// `yyyymmdd` of a column, divided by this.
    Calendar(usize, i32),
    Sql {
        text: String,
        positions: Vec<usize>,
        schema: SchemaRef,
        result: ColumnType,
        expression: Expression,
    },
}

#[derive(Default)]
pub(crate) struct ClusterKey {
    id: u32,
    terms: Vec<Compiled>,
}

impl ClusterKey {
    /// Fails if a term is SQL text and there is no compiler.
    pub fn new(schema: &Schema, compiler: Option<&dyn ExpressionCompiler>) -> Result<Self> {
        let mut terms = Vec::new();
        for term in schema.cluster_key() {
            let positions = schema.positions(term.columns())?;
            terms.push(match (term, compiler) {
                (Term::Column(_), _) => Compiled::Column(positions[0]),
                (Term::YearMonthDay(_), _) => Compiled::Calendar(positions[0], 1),
                (Term::YearMonth(_), _) => Compiled::Calendar(positions[0], 100),
                (Term::Sql { text, .. }, None) => return Err(needs_compiler(&text)),
                (Term::Sql { text, result, .. }, Some(compiler)) => {
                    // A row that only deletes its key may be NULL anywhere else.
                    let field =
                        |&position: &usize| schema.columns[position].field().with_nullable(true);
                    let schema = Arc::new(ArrowSchema::new(
                        positions.iter().map(field).collect::<Vec<_>>(),
                    ));
                    let expression = compiler.compile(&text, &schema);
                    Compiled::Sql {
                        expression: match text.starts_with(FORMAT_1_MARKER) {
                            true => never_failing(expression.ok(), result.clone()),
                            false => expression?,
                        },
                        text,
                        positions,
                        schema,
                        result,
                    }
                }
            });
        }
        Ok(Self {
            id: schema.cluster_key_id,
            terms,
        })
    }

    pub fn len(&self) -> usize {
        self.terms.len()
    }

    /// The column that a term is, if it is a plain column.
    pub fn plain_column(&self, term: usize) -> Option<usize> {
        match self.terms.get(term)? {
            Compiled::Column(position) => Some(*position),
            _ => None,
        }
    }

    /// Whether rows sorted by the columns at `positions` are thereby in cluster order.
    pub fn follows(&self, positions: &[usize]) -> bool {
        (0..self.len()).all(|term| {
            self.plain_column(term)
                .is_some_and(|column| positions.get(term) == Some(&column))
        })
    }

    /// The values of one term; `column` gives a table column by position.
    pub fn evaluate(
        &self,
        term: usize,
        column: impl Fn(usize) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        match &self.terms[term] {
            Compiled::Column(position) => column(*position),
            Compiled::Calendar(position, divisor) => calendar(&column(*position)?, *divisor),
            Compiled::Sql {
                text,
                positions,
                schema,
                result,
                expression,
            } => {
                let columns = positions.iter().map(|&position| column(position));
                let batch = RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?;
                let values = conform(&expression(&batch)?, text, result)?;
                if values.len() != batch.num_rows() {
                    return Err(Error::internal(format!(
                        "{text} gave the wrong number of rows"
                    )));
                }
                Ok(values)
            }
        }
    }

    /// The bounds of a block whose `columns` are in cluster order.
    pub fn bounds(&self, columns: &[ArrayRef]) -> Result<Option<ClusterBounds>> {
        if self.terms.is_empty() {
            return Ok(None);
        }
        let ends = UInt32Array::from(vec![0, columns[0].len() as u32 - 1]);
        let at_ends = |position: usize| Ok(arrow::compute::take(&columns[position], &ends, None)?);
        let terms = (0..self.len()).map(|term| self.evaluate(term, at_ends));
        let terms = terms.collect::<Result<Vec<_>>>()?;
        Ok(Some(ClusterBounds {
            key: self.id,
            first: shortened(&terms, 0),
            last: shortened(&terms, 1),
        }))
    }
}

fn needs_compiler(text: &str) -> Error {
    let text = text.strip_prefix(FORMAT_1_MARKER).unwrap_or(text);
    let message = format!(
        "the table is clustered by {text}, which only SQL can evaluate: write it through the crate \
         upfuse, or cluster it by columns, to_yyyymmdd or to_yyyymm"
    );
    Error::new(ErrorKind::Unsupported, message)
}

/// An expression of format 1 may now have another type, or be refused for some rows or for all.
/// It only orders rows, so it keeps its stored type, and is NULL wherever it fails.
fn never_failing(expression: Option<Expression>, result: ColumnType) -> Expression {
    Arc::new(move |batch| match &expression {
        Some(expression) => value_or_null(expression, batch, &result),
        None => Ok(new_null_array(&result.to_arrow(), batch.num_rows())),
    })
}

fn value_or_null(
    expression: &Expression,
    batch: &RecordBatch,
    to: &ColumnType,
) -> Result<ArrayRef> {
    let values =
        expression(batch).and_then(|values| conform(&cast(&values, &to.to_arrow())?, "", to));
    match (values, batch.num_rows()) {
        (Ok(values), _) => Ok(values),
        (Err(_), rows @ ..=1) => Ok(new_null_array(&to.to_arrow(), rows)),
        // A row's value must not depend on the rows beside it.
        (Err(_), rows) => {
            let half = rows / 2;
            let first = value_or_null(expression, &batch.slice(0, half), to)?;
            let second = value_or_null(expression, &batch.slice(half, rows - half), to)?;
            Ok(concat(&[&first, &second])?)
        }
    }
}

/// Cuts long text, and drops the terms after it. Order survives, but may become a tie.
fn shortened(terms: &[ArrayRef], row: usize) -> ClusterValue {
    let mut values = Vec::new();
    for term in terms {
        values.push(Value::at(term, row));
        if let Some(Some(Value::Bytes(bytes))) = values.last_mut()
            && bytes.len() >= MAX_BOUND_BYTES
        {
            bytes.truncate(MAX_BOUND_BYTES);
            break;
        }
    }
    values
}

fn calendar(array: &ArrayRef, divisor: i32) -> Result<ArrayRef> {
    // A write's rows mostly lie in few days.
    let known = [const { Cell::new(None) }; 256];
    let number = |day: i32| match known[day as u8 as usize].get() {
        Some((known_day, number)) if known_day == day => number,
        _ => {
            let date = NaiveDate::from_epoch_days(day).unwrap_or_default();
            let number = date.year() * 10_000 + date.month() as i32 * 100 + date.day() as i32;
            known[day as u8 as usize].set(Some((day, number / divisor)));
            number / divisor
        }
    };
    let numbers: Int32Array = match array.as_primitive_opt::<TimestampMicrosecondType>() {
        Some(moments) => moments.unary(|micros| number(micros.div_euclid(MICROS_PER_DAY) as i32)),
        None => {
            let days = array.as_primitive_opt::<Date32Type>();
            days.ok_or_else(|| Error::internal("a calendar term is not on a date"))?
                .unary(number)
        }
    };
    Ok(Arc::new(numbers))
}
