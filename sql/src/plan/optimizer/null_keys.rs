//! Keeps `IS NOT DISTINCT FROM` in a join from changing what its other equalities mean.
//!
//! DataFusion notes for a whole join that NULL equals NULL, and then adds keys to that join or merges
//! it with others. So such a condition becomes a plain equality of keys that are never NULL.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::utils::{
    conjunction, find_valid_equijoin_key_pair, split_conjunction_owned,
};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::functions;

/// Runs just before DataFusion finds the keys of joins.
#[derive(Debug)]
pub(super) struct NullKeys;

impl OptimizerRule for NullKeys {
    fn name(&self) -> &str {
        "upfuse_null_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(mut join) = plan else {
            return Ok(Transformed::no(plan));
        };
        let Some(condition) = join.filter.clone() else {
            return Ok(Transformed::no(LogicalPlan::Join(join)));
        };
        let (left_schema, right_schema) = (join.left.schema(), join.right.schema());
        let (mut terms, mut is_changed) = (split_conjunction_owned(condition), false);
        for term in &mut terms {
            if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term
                && *op == Operator::IsNotDistinctFrom
                && let Some((left, right)) =
                    find_valid_equijoin_key_pair(left, right, left_schema, right_schema)?
                && left.get_type(left_schema)? == right.get_type(right_schema)?
            {
                (*term, is_changed) = (key(left, left_schema)?.eq(key(right, right_schema)?), true);
            }
        }
        if is_changed {
            join.filter = conjunction(terms);
        }
        Ok(Transformed::new_transformed(
            LogicalPlan::Join(join),
            is_changed,
        ))
    }
}

fn key(mut value: Expr, schema: &DFSchema) -> Result<Expr> {
    if value.get_type(schema)?.is_floating() {
        value = functions::canonical_float().call(vec![value]);
    }
    Ok(functions::row_key().call(vec![value]))
}
