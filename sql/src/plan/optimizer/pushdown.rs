//! Keeps in place the conditions that DataFusion would move too far down.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::{Rule, barrier};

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
        _ => barrier::behind(below).is_some_and(|view| !barrier::may_pass(term, view)),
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
        let [staying, moving] = [staying, moving].map(|it| conjunction(it.into_iter().cloned()));
        let filter =
            |condition, input| Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter);
        let input = match (moving, barrier::behind(below)) {
            (Some(moving), Some(view)) => barrier::around(filter(moving, view.as_ref().clone())?),
            _ if staying.is_none() => return self.0.rewrite(plan, config),
            (Some(moving), None) => self.0.rewrite(filter(moving, below.clone())?, config)?.data,
            (None, _) => below.clone(),
        };
        match staying {
            Some(staying) => filter(staying, input).map(Transformed::yes),
            None => Ok(Transformed::yes(input)),
        }
    }
}
