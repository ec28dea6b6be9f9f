//! Reads a stored table a stretch at a time, and tests its rows before it reads their other columns.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use upfuse_storage::scan::{BlockScan, ScanColumn, ScanPlan};
use upfuse_storage::util::lock;

use super::conditions::{Condition, Terms};
use super::reader::{Batches, Cursor, Run};
use crate::error::Result;

/// Stretches start at one zone and grow by this factor, so that a LIMIT reads little, and a top-k
/// soon has a threshold. From [`LONGEST_STRETCH`] zones on, they are whole blocks.
const GROWTH: usize = 4;
const LONGEST_STRETCH: usize = 16;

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
    fn wanted_extremes(&self) -> &[Extreme] {
        match self.dynamic.is_empty() {
            true => &[],
            false => &self.extremes,
        }
    }

    /// The best block for each extreme, then the second best for each, and so on.
    fn order_of_parts(&self) -> Vec<usize> {
        let (count, extremes) = (self.plan.parts(), self.wanted_extremes().iter());
        let orders = extremes.map(|&(column, greatest)| self.plan.parts_by(column, greatest));
        let orders: Vec<_> = orders.collect();
        let ranked = (0..count).flat_map(|rank| orders.iter().map(move |order| order[rank]));
        let mut is_taken = vec![false; count];
        (ranked.chain(0..count))
            .filter(|&part| !std::mem::replace(&mut is_taken[part], true))
            .collect()
    }

    pub fn start(&self) -> Run {
        let queue = Arc::new(Queue {
            parts: self.order_of_parts(),
            next: AtomicUsize::new(0),
            terms: Mutex::default(),
            scan: self.clone(),
        });
        // Each stretch costs requests of its own.
        let zones = match self.plan.is_remote() && self.wanted_extremes().is_empty() {
            true => usize::MAX,
            false => 1,
        };
        Arc::new(move || {
            Box::new(TableCursor {
                queue: queue.clone(),
                block: None,
                zones,
                has_read: false,
            })
        })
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

/// What the partitions of one run share.
struct Queue {
    scan: TableScan,
    parts: Vec<usize>,
    next: AtomicUsize,
    terms: Mutex<Option<Arc<Terms>>>,
}

struct TableCursor {
    queue: Arc<Queue>,
    /// With the terms that it has been pruned by.
    block: Option<(BlockScan, Arc<Terms>)>,
    zones: usize,
    /// Whether the last stretch was not all in the cache.
    has_read: bool,
}

impl Cursor for TableCursor {
    fn advance(&mut self) -> Result<Option<Batches>> {
        let Queue { scan, parts, .. } = &*self.queue;
        let terms = Terms::update(&mut lock(&self.queue.terms), scan)?;
        let from_end = matches!(scan.wanted_extremes(), [(_, true)]);
        let mut stretch = loop {
            if let Some((block, pruned_by)) = &mut self.block {
                if !Arc::ptr_eq(pruned_by, &terms) {
                    (terms.late_prunings().iter()).try_for_each(|late| block.prune(late))?;
                    *pruned_by = terms.clone();
                }
                if let Some(stretch) = block.next_stretch(self.zones, from_end, &terms.columns)? {
                    break stretch;
                }
            }
            self.block = None;
            let Some(&part) = parts.get(self.queue.next.fetch_add(1, Relaxed)) else {
                return Ok(None);
            };
            let block = scan.plan.open(part, &terms.late_prunings())?;
            self.block = block.map(|block| (block, terms.clone()));
        };
        self.zones = match self.zones {
            zones @ ..LONGEST_STRETCH => zones * GROWTH,
            _ => usize::MAX,
        };
        terms.apply(&mut stretch)?;
        let batches = stretch.read(&scan.output, &scan.may_be_coded)?;
        self.has_read = batches.has_read();
        Ok(Some(Box::new(batches)))
    }

    /// Short stretches of a local table take less time than handing them to another thread.
    fn may_wait(&self) -> bool {
        self.queue.scan.plan.is_remote() || self.has_read && self.may_run_ahead()
    }

    fn may_run_ahead(&self) -> bool {
        self.zones == usize::MAX
    }
}
