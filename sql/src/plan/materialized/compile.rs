//! Turns the filters, expressions and joins of a plan into a [`Flow`].

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::{DFSchema, NullEquality};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, Join as LogicalJoin, JoinType, LogicalPlan};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use super::rules::refusal;
use super::slots::slot_of;
use crate::error::Result;
use crate::functions::canonical_float;
use crate::incremental::{Flow, Join, Scan, Step};
use crate::semantics::guards;

/// The optimizer first finds the keys of joins, moves filters down, and drops unused columns.
pub(super) fn compile(plan: &LogicalPlan, state: &SessionState) -> Result<Flow> {
    Compiler(state).flow(&guards::of_plan(state.optimize(plan)?)?)
}

struct Compiler<'a>(&'a SessionState);

impl Compiler<'_> {
    fn flow(&self, plan: &LogicalPlan) -> Result<Flow> {
        let step = match plan {
            LogicalPlan::SubqueryAlias(alias) => return self.flow(&alias.input),
            LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row => Step::Empty,
            LogicalPlan::TableScan(scan) if let Some(slot) = slot_of(scan) => {
                let all = || Vec::from_iter(0..slot.schema.fields().len());
                Step::Scan(Scan {
                    table: slot.number,
                    columns: scan.projection.clone().unwrap_or_else(all),
                })
            }
            LogicalPlan::Filter(filter) => Step::Filter(
                self.flow(&filter.input)?.into(),
                self.expression(&filter.predicate, filter.input.schema())?,
            ),
            LogicalPlan::Projection(list) => {
                let columns = (list.expr.iter()).map(|it| self.expression(it, list.input.schema()));
                Step::Project(
                    self.flow(&list.input)?.into(),
                    columns.collect::<Result<_>>()?,
                )
            }
            LogicalPlan::Join(join) => Step::Join(self.join(join)?.into()),
            LogicalPlan::TableScan(_) => return Err(refusal("read anything but tables")),
            _ => {
                return Err(refusal(
                    "join or group the result of GROUP BY or DISTINCT; make a view of that, and do \
                     the rest when you read it",
                ));
            }
        };
        let fields = plan.schema().fields().iter();
        let fields = fields.map(|field| Field::clone(field).with_nullable(true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Flow { schema, step })
    }

    fn join(&self, join: &LogicalJoin) -> Result<Join> {
        let sides = [self.flow(&join.left)?, self.flow(&join.right)?];
        if join.on.is_empty()
            || join.null_equality != NullEquality::NullEqualsNothing
            || !matches!(join.join_type, JoinType::Inner | JoinType::Left)
        {
            return Err(refusal(
                "use a join without an equality of its two sides, such as a.id = b.id",
            ));
        }
        let key = |key: &Expr, side: &LogicalPlan| match key.get_type(side.schema())?.is_floating()
        {
            true => self.expression(&canonical_float().call(vec![key.clone()]), side.schema()),
            false => self.expression(key, side.schema()),
        };
        let left = join.on.iter().map(|(left, _)| key(left, &join.left));
        let right = join.on.iter().map(|(_, right)| key(right, &join.right));
        let condition = (join.filter.as_ref()).map(|it| self.expression(it, &join.schema));
        Ok(Join {
            sides,
            keys: [left.collect::<Result<_>>()?, right.collect::<Result<_>>()?],
            condition: condition.transpose()?,
            is_outer: join.join_type == JoinType::Left,
        })
    }

    fn expression(&self, expr: &Expr, over: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        let (properties, context) = (self.0.execution_props(), Default::default());
        Ok(create_physical_expr(expr, over, properties, &context)?)
    }
}
