//! A subplan that may be read more than once.

use std::sync::Arc;

use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{
    LogicalPlan, MaterializedCte, MaterializedCteId, MaterializedCtePlan, MaterializedCteScan,
};

use crate::plan::unbounded::{is_unbounded, unbounded_error};

const NAME: &str = "subquery";

/// Plain scans, filters and joins run again for each reader, which then reads only the columns it
/// needs. Any other plan might give other rows the second time, so its rows are buffered.
pub(super) struct SharedPlan {
    plan: LogicalPlan,
    buffer: Option<MaterializedCteId>,
}

impl SharedPlan {
    pub(super) fn new(plan: LogicalPlan) -> Result<Self> {
        let buffer = (!is_repeatable(&plan)?).then(MaterializedCteId::next);
        Ok(Self { plan, buffer })
    }

    pub(super) fn read(&self) -> LogicalPlan {
        match self.buffer {
            Some(id) => LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(
                MaterializedCteScan::new(id, NAME, self.plan.schema().clone()),
            )),
            None => self.plan.clone(),
        }
    }

    /// Completes the plan that holds all the reads.
    pub(super) fn define(self, reader: LogicalPlan) -> Result<LogicalPlan> {
        let Some(id) = self.buffer else {
            return Ok(reader);
        };
        if MaterializedCteScan::find_in(&reader, id)?.len() > 1 {
            if is_unbounded(&self.plan)? {
                return Err(unbounded_error().into());
            }
            let buffered =
                MaterializedCte::try_new(id, NAME, Arc::new(self.plan), Arc::new(reader))?;
            return Ok(LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(
                buffered,
            )));
        }
        let inlined = reader.transform_up(|node| match node {
            LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(scan)) if scan.id() == id => {
                Ok(Transformed::yes(self.plan.clone()))
            }
            other => Ok(Transformed::no(other)),
        })?;
        Ok(inlined.data)
    }
}

fn is_repeatable(plan: &LogicalPlan) -> Result<bool> {
    let mut may_differ = false;
    plan.apply_with_subqueries(|node| {
        may_differ |= match node {
            // DataFusion lets a recursive query read itself only once.
            LogicalPlan::TableScan(scan) => {
                source_as_provider(&scan.source)?.is::<CteWorkTable>() || is_unbounded(node)?
            }
            LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Join(_)
            | LogicalPlan::Union(_)
            | LogicalPlan::Unnest(_)
            | LogicalPlan::Values(_)
            | LogicalPlan::EmptyRelation(_)
            | LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(_)) => false,
            _ => true,
        };
        node.apply_expressions(|expr| {
            may_differ |= expr.is_volatile();
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(match may_differ {
            true => TreeNodeRecursion::Stop,
            false => TreeNodeRecursion::Continue,
        })
    })?;
    Ok(!may_differ)
}
