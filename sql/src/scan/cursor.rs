//! Reads a stored table a stretch at a time, and tests its rows before it reads their other columns.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use upfuse_storage::scan::BlockScan;
use upfuse_storage::util::lock;

use super::conditions::Terms;
use super::reader::{Batches, Cursor, Run};
use super::stored::TableScan;
use crate::error::Result;

/// Stretches start at one zone and grow by this factor, so that a LIMIT reads little, and a top-k
/// soon has a threshold. From [`LONGEST_STRETCH`] zones on, they are whole blocks.
const GROWTH: usize = 4;
const LONGEST_STRETCH: usize = 16;

pub(super) fn run_of_table(scan: &TableScan) -> Run {
    let queue = Arc::new(Queue {
        parts: scan.order_of_parts(),
        next: AtomicUsize::new(0),
        terms: Mutex::default(),
        scan: scan.clone(),
    });
    // Each stretch costs requests of its own.
    let zones = match scan.plan.is_remote() && scan.wanted_extremes().is_empty() {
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
