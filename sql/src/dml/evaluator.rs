//! Expressions of clauses, ready to run over batches.

use std::ops::ControlFlow;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, concat_batches, prep_null_mask_filter, take};
use arrow::datatypes::{DataType, UInt32Type};
use datafusion::sql::sqlparser::ast::{Expr, Query, Visitor};
use upfuse_syntax::walk;

use super::scope::Scope;
use super::select::{Select, batches};
use super::target::Target;
use crate::error::{Result, invalid};
use crate::plan::{Compiled, Planner};

pub(super) enum Evaluator {
    /// Needs no planning, which would take as long as a small MERGE.
    Column(usize, DataType),
    Compiled(Compiled),
    /// An expression with a subquery runs as a query over each batch.
    Queried(Box<Expr>, Scope, DataType),
}

impl Evaluator {
    pub(super) fn new(target: &Target, scope: &Scope, expr: &Expr) -> Result<Self> {
        if let Some(position) = scope.resolve(expr) {
            let data_type = scope.schema.field(position).data_type();
            return Ok(Self::Column(position, data_type.clone()));
        }
        if !inspect(expr)?.has_subquery {
            let columns = scope.qualified_schema()?;
            let compiled = Planner::new(target.context).compile_over(expr, columns)?;
            return Ok(Self::Compiled(compiled));
        }
        let no_rows = RecordBatch::new_empty(scope.schema.clone());
        let planned = select(target, scope, expr, &no_rows)?.plan(target)?;
        let plan = planned.analyzed(target.context)?;
        let data_type = plan.schema().field(1).data_type().clone();
        Ok(Self::Queried(
            Box::new(expr.clone()),
            scope.clone(),
            data_type,
        ))
    }

    pub(super) fn condition(target: &Target, scope: &Scope, expr: &Expr) -> Result<Self> {
        let condition = Self::new(target, scope, expr)?;
        match condition.data_type() {
            DataType::Boolean | DataType::Null => Ok(condition),
            other if other.is_integer() => Ok(condition),
            _ => Err(invalid(format!("{expr} is not a condition"))),
        }
    }

    pub(super) fn data_type(&self) -> &DataType {
        match self {
            Self::Column(_, data_type) | Self::Queried(_, _, data_type) => data_type,
            Self::Compiled(compiled) => &compiled.data_type,
        }
    }

    pub(super) fn as_column(&self) -> Option<usize> {
        match self {
            Self::Column(position, _) => Some(*position),
            _ => None,
        }
    }

    pub(super) fn evaluate(&self, target: &Target, rows: &RecordBatch) -> Result<ArrayRef> {
        match self {
            Self::Column(position, _) => Ok(rows.column(*position).clone()),
            Self::Compiled(compiled) => compiled.evaluate(rows),
            Self::Queried(expr, scope, _) => {
                let result = select(target, scope, expr, rows)?.run(target)?;
                let schema = result.schema();
                let result = batches(result).collect::<Result<Vec<_>>>()?;
                let result = concat_batches(&schema, &result)?;
                if result.num_rows() != rows.num_rows() {
                    return Err(invalid(format!("{expr} is not one value for each row")));
                }
                let numbers = result.column(0).as_primitive::<UInt32Type>().values();
                let mut places = vec![0; rows.num_rows()];
                for (place, &number) in (0..).zip(numbers) {
                    places[number as usize] = place;
                }
                Ok(take(result.column(1), &UInt32Array::from(places), None)?)
            }
        }
    }

    /// Where the condition is true; NULL is not.
    pub(super) fn holds(&self, target: &Target, rows: &RecordBatch) -> Result<BooleanArray> {
        let values = cast(&self.evaluate(target, rows)?, &DataType::Boolean)?;
        Ok(match values.nulls() {
            Some(_) => prep_null_mask_filter(values.as_boolean()),
            None => values.as_boolean().clone(),
        })
    }
}

/// Each row's position, and its value of `expr`.
fn select(target: &Target, scope: &Scope, expr: &Expr, rows: &RecordBatch) -> Result<Select> {
    let mut select = Select::default();
    let number = select.add_rows(target, scope, rows)?;
    select.items = vec![number, expr.clone()];
    Ok(select)
}

#[derive(Default)]
pub(super) struct Inspection {
    pub has_subquery: bool,
    depth: usize,
}

/// Refuses a window function outside a subquery: it would see one batch at a time.
pub(super) fn inspect(expr: &Expr) -> Result<Inspection> {
    let mut inspection = Inspection::default();
    match walk(expr, &mut inspection) {
        ControlFlow::Continue(()) => Ok(inspection),
        ControlFlow::Break(()) => Err(invalid(format!(
            "{expr} is not a value of one row; compute it in a subquery"
        ))),
    }
}

impl Visitor for Inspection {
    type Break = ();

    fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.has_subquery = true;
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::Function(call) if self.depth == 0 && call.over.is_some() => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    }
}
