//! Keeps in place the conditions that DataFusion would move too far down.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::Rule;

/// DataFusion's rule, which gets only the other conditions.
#[derive(Debug)]
pub(super) struct Pushdown(pub Rule);

fn must_stay(term: &Expr, below: &LogicalPlan) -> bool {
    match below {
        // `count(*)` gives a row even if the condition leaves it none to count.
        LogicalPlan::Aggregate(_) => !term.any_column_refs() || term.is_volatile(),
        // `random() < 0.1` must choose among the rows that these give.
        LogicalPlan::Join(_) | LogicalPlan::Unnest(_) | LogicalPlan::Distinct(_) => {
            term.is_volatile()
        }
        _ => false,
    }
}

impl OptimizerRule for Pushdown {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let (mut terms, mut below) = (Vec::new(), &plan);
        while let LogicalPlan::Filter(filter) = below {
            terms.splice(..0, split_conjunction(&filter.predicate));
            below = &filter.input;
        }
        let (staying, moving): (Vec<_>, Vec<_>) =
            terms.into_iter().partition(|term| must_stay(term, below));
        let Some(staying) = conjunction(staying.into_iter().cloned()) else {
            return self.0.rewrite(plan, config);
        };
        let filter =
            |condition, input| Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter);
        let mut input = below.clone();
        if let Some(moving) = conjunction(moving.into_iter().cloned()) {
            input = self.0.rewrite(filter(moving, input)?, config)?.data;
        }
        filter(staying, input).map(Transformed::yes)
    }
}
