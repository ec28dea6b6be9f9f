//! Stand-ins for the tables of a plan, so that it can be kept and used at any of their states.

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, TableScan, TableSource};

use crate::error::Result;

pub(super) struct Slot {
    pub number: usize,
    pub schema: SchemaRef,
}

impl TableSource for Slot {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

pub(super) fn slot_of(scan: &TableScan) -> Option<&Slot> {
    (scan.source.as_ref() as &dyn Any).downcast_ref()
}

/// The plan with the `source` of each slot in its place.
pub(super) fn filled(
    plan: &LogicalPlan,
    source: impl Fn(&Slot) -> Arc<dyn TableProvider>,
) -> Result<LogicalPlan> {
    let filled = plan.clone().transform_up(|mut step| {
        if let LogicalPlan::TableScan(scan) = &mut step
            && let Some(source) = slot_of(scan).map(&source)
        {
            scan.source = provider_as_source(source);
            return Ok(Transformed::yes(step));
        }
        Ok(Transformed::no(step))
    })?;
    Ok(filled.data)
}
