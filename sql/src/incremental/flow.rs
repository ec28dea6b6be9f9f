//! The change of a query's rows, from the changes of its tables.
//!
//! Only the tables' present rows are looked up. Their former ones are those minus the change.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};

use super::algebra::{Pairs, Weighted};
use crate::batches::batch_of;
use crate::error::{Failure, Result, check_cancel, unsupported};
use crate::functions::{complete_row_keys, widens};

type Expression = Arc<dyn PhysicalExpr>;

/// Some columns of one of a query's tables.
pub(crate) struct Scan {
    pub table: usize,
    pub columns: Vec<usize>,
}

/// The rows that equal one of some keys: for each column, its position and its value in each key.
/// Without columns, all rows.
pub(crate) type Wanted = Vec<(usize, ArrayRef)>;

/// What a flow reads. Rows come under the schema that is given.
pub(crate) trait Tables {
    /// The rows that left and arrived. None is both.
    fn change(&self, scan: &Scan, schema: &SchemaRef) -> Result<Weighted>;

    /// The present rows that are `wanted`, and perhaps others.
    fn rows(&self, scan: &Scan, schema: &SchemaRef, wanted: Wanted) -> Result<Weighted>;

    /// The most rows that a step may make.
    fn limit(&self) -> usize;
}

pub(crate) fn too_large() -> Failure {
    unsupported("the change is too large to fold in")
}

/// A step of a query, and those below it.
pub(crate) struct Flow {
    /// Every column may be NULL.
    pub schema: SchemaRef,
    pub step: Step,
}

pub(crate) enum Step {
    Empty,
    Scan(Scan),
    Filter(Box<Flow>, Expression),
    Project(Box<Flow>, Vec<Expression>),
    Join(Box<Join>),
}

pub(crate) struct Join {
    /// Left and right.
    pub sides: [Flow; 2],
    /// For each side, the values that must be equal.
    pub keys: [Vec<Expression>; 2],
    /// What else a pair must pass.
    pub condition: Option<Expression>,
    /// Whether a left row without a partner stays, padded with NULLs.
    pub is_outer: bool,
}

const LEFT: usize = 0;
const RIGHT: usize = 1;

impl Flow {
    /// A row of positive weight is there now, and one of negative weight was there before. So no
    /// expression above sees a pair of rows that never existed together.
    pub(crate) fn change(&self, tables: &dyn Tables) -> Result<Weighted> {
        check_cancel()?;
        match &self.step {
            Step::Empty => Ok(Weighted::none(&self.schema)),
            Step::Scan(scan) => tables.change(scan, &self.schema),
            Step::Filter(input, _) | Step::Project(input, _) => self.apply(input.change(tables)?),
            Step::Join(join) => Joining::new(join, &self.schema, tables).change()?.net(),
        }
    }

    /// The present rows that are `wanted`, and perhaps others.
    fn rows(&self, tables: &dyn Tables, wanted: Wanted) -> Result<Weighted> {
        check_cancel()?;
        match &self.step {
            Step::Empty => Ok(Weighted::none(&self.schema)),
            Step::Scan(scan) => tables.rows(scan, &self.schema, wanted),
            Step::Filter(input, _) => self.apply(input.rows(tables, wanted)?),
            Step::Project(input, columns) => {
                let below =
                    |(at, values): (usize, _)| Some((column_behind(&columns[at], input)?, values));
                self.apply(input.rows(tables, wanted.into_iter().filter_map(below).collect())?)
            }
            Step::Join(join) => Joining::new(join, &self.schema, tables).rows(wanted),
        }
    }

    /// Does a step that takes each row by itself.
    fn apply(&self, input: Weighted) -> Result<Weighted> {
        match &self.step {
            _ if input.is_empty() => Ok(Weighted::none(&self.schema)),
            Step::Filter(_, condition) => input.filter(&test(condition, &input.rows)?),
            Step::Project(_, columns) => {
                let columns = evaluate(columns, &input.rows)?;
                let rows = batch_of(self.schema.clone(), columns, input.len())?;
                Ok(Weighted { rows, ..input })
            }
            _ => Ok(input),
        }
    }

    /// All scans, in the order of the query.
    pub(crate) fn scans(&self) -> Vec<&Scan> {
        match &self.step {
            Step::Empty => Vec::new(),
            Step::Scan(scan) => vec![scan],
            Step::Filter(input, _) | Step::Project(input, _) => input.scans(),
            Step::Join(join) => join.sides.iter().flat_map(Self::scans).collect(),
        }
    }
}

fn evaluate(expressions: &[Expression], rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let value = |one: &Expression| Ok(one.evaluate(rows)?.into_array(rows.num_rows())?);
    expressions.iter().map(value).collect()
}

fn test(condition: &Expression, rows: &RecordBatch) -> Result<BooleanArray> {
    let passes = condition.evaluate(rows)?.into_array(rows.num_rows())?;
    let passes = arrow::compute::cast(&passes, &DataType::Boolean)?;
    Ok(passes.as_boolean().clone())
}

/// The column of `input` that an expression passes on, perhaps in a type that loses nothing of it.
fn column_behind(expression: &Expression, input: &Flow) -> Option<usize> {
    let is_exact = |cast: &CastExpr| {
        let (from, to) = (cast.expr().data_type(&input.schema), cast.cast_type());
        from.is_ok_and(|from| widens(&from, to)) && !to.is_floating()
    };
    match expression.downcast_ref::<CastExpr>() {
        Some(cast) if is_exact(cast) => column_behind(cast.expr(), input),
        _ => expression.downcast_ref::<Column>().map(Column::index),
    }
}

struct Joining<'a> {
    join: &'a Join,
    schema: &'a SchemaRef,
    tables: &'a dyn Tables,
}

impl<'a> Joining<'a> {
    fn new(join: &'a Join, schema: &'a SchemaRef, tables: &'a dyn Tables) -> Self {
        Self {
            join,
            schema,
            tables,
        }
    }

    /// The left side's change joined with the former right side, plus what the right side's change
    /// does to the present left side.
    fn change(&self) -> Result<Weighted> {
        let [left, right] = &self.join.sides;
        let (left_change, right_change) = (left.change(self.tables)?, right.change(self.tables)?);
        let former = [self.partners(LEFT, &left_change)?, right_change.negated()];
        let former = Weighted::sum(&right.schema, &former)?;
        let mut parts = vec![self.joined(&left_change, &former)?];

        let affected = self.partners(RIGHT, &right_change)?;
        let pairs = self.pairs(&affected, &right_change)?;
        if self.join.is_outer {
            parts.push(self.padding_change(&affected, &pairs)?);
        }
        parts.push(pairs.joined);
        Weighted::sum(self.schema, &parts)
    }

    /// The `left` rows that got their first partner, or lost their last, by the pairs that changed.
    fn padding_change(&self, left: &Weighted, changed: &Pairs) -> Result<Weighted> {
        let gained = changed.partners(left.len(), |weight| weight > 0);
        let lost = changed.partners(left.len(), |weight| weight < 0);
        // A row that both gained and lost some had a partner, and still has one.
        let is_in_doubt = |row: usize| (gained[row] == 0) != (lost[row] == 0);
        let doubtful = left.reweighted(|row, weight| weight * i64::from(is_in_doubt(row)))?;
        let pairs = self.pairs(left, &self.partners(LEFT, &doubtful)?)?;
        let now = pairs.partners(left.len(), |_| true);
        self.padded(&left.reweighted(|row, weight| {
            let before = now[row] - gained[row] - lost[row];
            let step = i64::from(now[row] == 0) - i64::from(before == 0);
            weight * step * i64::from(is_in_doubt(row))
        })?)
    }

    fn rows(&self, wanted: Wanted) -> Result<Weighted> {
        let [left, right] = &self.join.sides;
        let width = left.schema.fields().len();
        let (of_left, of_right): (Wanted, Wanted) = wanted.into_iter().partition(|it| it.0 < width);
        if !of_left.is_empty() || of_right.is_empty() {
            let rows = left.rows(self.tables, of_left)?;
            return self.joined(&rows, &self.partners(LEFT, &rows)?);
        }
        // No key equals the NULLs of a padded row.
        let of_right = of_right.into_iter().map(|(at, keys)| (at - width, keys));
        let rows = right.rows(self.tables, of_right.collect())?;
        Ok(self.pairs(&self.partners(RIGHT, &rows)?, &rows)?.joined)
    }

    /// The present rows of the other side that may join `rows` of `side`.
    fn partners(&self, side: usize, rows: &Weighted) -> Result<Weighted> {
        let other = &self.join.sides[1 - side];
        if rows.is_empty() {
            return Ok(Weighted::none(&other.schema));
        }
        let values = evaluate(&self.join.keys[side], &rows.rows)?;
        let keys = self.join.keys[1 - side].iter().zip(values);
        let wanted = keys.filter_map(|(key, values)| Some((column_behind(key, other)?, values)));
        other.rows(self.tables, wanted.collect())
    }

    /// `right` must hold all partners of `left`.
    fn joined(&self, left: &Weighted, right: &Weighted) -> Result<Weighted> {
        let pairs = self.pairs(left, right)?;
        if !self.join.is_outer {
            return Ok(pairs.joined);
        }
        let partners = pairs.partners(left.len(), |_| true);
        let alone = left.reweighted(|row, weight| weight * i64::from(partners[row] == 0))?;
        Weighted::sum(self.schema, &[pairs.joined, self.padded(&alone)?])
    }

    fn pairs(&self, left: &Weighted, right: &Weighted) -> Result<Pairs> {
        if left.is_empty() || right.is_empty() {
            let (joined, origins) = (Weighted::none(self.schema), Vec::new());
            return Ok(Pairs { joined, origins });
        }
        let keys = |side: usize, rows: &Weighted| -> Result<BinaryArray> {
            complete_row_keys(&evaluate(&self.join.keys[side], &rows.rows)?)
        };
        let sides = [(left, &keys(LEFT, left)?), (right, &keys(RIGHT, right)?)];
        let pairs = Pairs::of(self.schema, sides, self.tables.limit())?.ok_or_else(too_large)?;
        match &self.join.condition {
            Some(condition) if !pairs.joined.is_empty() => {
                let passes = test(condition, &pairs.joined.rows)?;
                pairs.filter(&passes)
            }
            _ => Ok(pairs),
        }
    }

    fn padded(&self, left: &Weighted) -> Result<Weighted> {
        let nulls = self.join.sides[RIGHT].schema.fields().iter();
        let nulls = nulls.map(|field| new_null_array(field.data_type(), left.len()));
        let columns = left.rows.columns().iter().cloned().chain(nulls);
        Ok(Weighted {
            rows: batch_of(self.schema.clone(), columns.collect(), left.len())?,
            weights: left.weights.clone(),
        })
    }
}
