//! Decides from its sources and operators how much a query may use.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::logical_expr::{FetchType, LogicalPlan, SkipType};

use crate::error::Result;
use crate::scan::{BundledTable, StoredTable};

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
                may_reorder |= source.is::<StoredTable>() || source.is::<BundledTable>();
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

/// Whether the rows up to some LIMIT may take much of the memory for queries.
pub(super) fn has_large_limit(plan: &LogicalPlan, memory_bytes: usize) -> Result<bool> {
    const ROW_BYTES: usize = 4096;
    let mut found = false;
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Limit(limit) = node {
            found |= match (limit.get_skip_type(), limit.get_fetch_type()) {
                (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(fetch))) => {
                    skip.saturating_add(fetch.unwrap_or(0)) > memory_bytes / ROW_BYTES
                }
                _ => true,
            };
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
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
