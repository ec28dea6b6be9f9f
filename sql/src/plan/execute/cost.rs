//! Decides from its sources and operators how much a query may use.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::logical_expr::LogicalPlan;

use crate::error::Result;
use crate::scan::StoredTable;

/// Over fewer rows than this, starting threads costs more than it saves.
const SMALL_INPUT_ROWS: usize = 8192;

/// Small queries run on one thread. So do those that only pass on the rows of files or
/// `numbers`, which people expect in order.
pub(super) fn gains_from_threads(plan: &LogicalPlan) -> Result<bool> {
    let (mut rows, mut may_reorder) = (0_usize, false);
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::TableScan(scan) => {
                let source = source_as_provider(&scan.source)?;
                let known = source
                    .statistics()
                    .and_then(|found| found.num_rows.get_value().copied());
                rows = rows.saturating_add(known.unwrap_or(usize::MAX));
                may_reorder |= source.is::<StoredTable>();
            }
            LogicalPlan::Aggregate(_)
            | LogicalPlan::Join(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Distinct(_)
            | LogicalPlan::Window(_) => {
                may_reorder = true;
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(may_reorder && rows > SMALL_INPUT_ROWS)
}

/// Health checks and queries of system tables skip admission, so that a busy server answers them.
pub(super) fn needs_admission(plan: &LogicalPlan) -> Result<bool> {
    let mut reads = false;
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            reads |= !source_as_provider(&scan.source)?.is::<MemTable>();
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(reads)
}
