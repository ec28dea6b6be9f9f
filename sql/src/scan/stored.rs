//! What the scan of a stored table has been asked to do.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use upfuse_storage::scan::{ScanColumn, ScanPlan};

use crate::error::Result;

/// One of the terms of a WHERE.
#[derive(Clone)]
pub(crate) struct Condition {
    pub expr: Arc<dyn PhysicalExpr>,
    /// Whether it may be computed once for equal values.
    pub is_pure: bool,
}

/// A column, and whether its greatest values are wanted or its least.
pub(crate) type Extreme = (usize, bool);

#[derive(Clone)]
pub(super) struct TableScan {
    pub plan: Arc<ScanPlan>,
    /// All that is read. Conditions name columns by their positions here.
    pub schema: SchemaRef,
    pub columns: Vec<ScanColumn>,
    pub output: Vec<usize>,
    /// Text that the next operator also takes as a dictionary.
    pub may_be_coded: Vec<usize>,
    pub required: Vec<Condition>,
    /// Conditions that later operators narrow while the query runs.
    pub dynamic: Vec<Arc<dyn PhysicalExpr>>,
    /// The values that narrow those soonest.
    pub extremes: Vec<Extreme>,
}

impl TableScan {
    pub fn new(plan: Arc<ScanPlan>, schema: SchemaRef, columns: Vec<ScanColumn>) -> Self {
        Self {
            plan,
            output: (0..columns.len()).collect(),
            schema,
            columns,
            may_be_coded: Vec::new(),
            required: Vec::new(),
            dynamic: Vec::new(),
            extremes: Vec::new(),
        }
    }

    /// An expression of the output, as one of the columns that are read.
    pub fn before_output(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let renamed = expr.transform_up(|part| {
            let at = part.downcast_ref::<Column>().map(Column::index);
            Ok(match at.and_then(|at| self.output.get(at)) {
                Some(&at) => {
                    Transformed::yes(Arc::new(Column::new(self.schema.field(at).name(), at)) as _)
                }
                None => Transformed::no(part),
            })
        })?;
        Ok(renamed.data)
    }

    /// Without a dynamic filter, another order of blocks would gain nothing.
    pub fn wanted_extremes(&self) -> &[Extreme] {
        match self.dynamic.is_empty() {
            true => &[],
            false => &self.extremes,
        }
    }

    /// The best block for each extreme, then the second best for each, and so on.
    pub fn order_of_parts(&self) -> Vec<usize> {
        let (count, extremes) = (self.plan.parts(), self.wanted_extremes().iter());
        let orders = extremes.map(|&(column, greatest)| self.plan.parts_by(column, greatest));
        let orders: Vec<_> = orders.collect();
        let ranked = (0..count).flat_map(|rank| orders.iter().map(move |order| order[rank]));
        let mut is_taken = vec![false; count];
        (ranked.chain(0..count))
            .filter(|&part| !std::mem::replace(&mut is_taken[part], true))
            .collect()
    }
}

impl fmt::Display for TableScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, condition) in self.required.iter().enumerate() {
            let before = if at == 0 { ", filter=" } else { " AND " };
            write!(f, "{before}{}", condition.expr)?;
        }
        match self.dynamic.len() {
            0 => Ok(()),
            count => write!(f, ", dynamic_filters={count}"),
        }
    }
}
