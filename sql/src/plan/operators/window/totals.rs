//! Counts, exact sums and averages over frames that move forward, and extremes over frames that grow,
//! in plain integers.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::error::Result;
use datafusion::logical_expr::WindowFrameUnits;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::WindowExpr;

use super::frames::frame_around;
use super::peers::{Changes, Peers};
use super::spool::{Cursor, Spool};
use crate::functions::aggregate::Exact;
use crate::vectorized::{Width, natives, of_natives};

#[derive(Clone)]
pub(super) enum Total {
    Count,
    Exact(Exact),
    /// With `Ord::min` or `Ord::max`.
    Extreme(fn(i128, i128) -> i128, DataType),
}

impl Total {
    /// If the frame `slides`, rows also leave it.
    pub(super) fn of(function: &AggregateFunctionExpr, slides: bool) -> Option<Self> {
        let result = function.field().data_type().clone();
        let has_extreme = !slides && Width::of(&result).is_some();
        match function.fun().name() {
            _ if function.is_distinct() || function.expressions().len() != 1 => None,
            "count" => Some(Self::Count),
            "min" if has_extreme => Some(Self::Extreme(Ord::min, result)),
            "max" if has_extreme => Some(Self::Extreme(Ord::max, result)),
            _ => Exact::behind(function.fun(), &result).map(Self::Exact),
        }
    }

    fn of_no_rows(&self) -> Running {
        Running {
            extreme: match self {
                Self::Extreme(pick, _) => Some(*pick),
                _ => None,
            },
            ..Running::default()
        }
    }

    fn addends(&self, expr: &dyn WindowExpr, batch: &RecordBatch) -> Result<Addends> {
        let arg = expr.evaluate_args(batch)?.remove(0);
        let values = match (self, Width::of(arg.data_type())) {
            (Self::Count, _) => vec![0; arg.len()].into(),
            (_, Some(Width::I32)) => widened::<i32>(&arg),
            (_, Some(Width::I64)) => widened::<i64>(&arg),
            (_, Some(Width::I128)) => natives(&arg),
            // What else is summed has no sign.
            (_, None) => widened::<u64>(&arg),
        };
        let nulls = arg.logical_nulls();
        Ok(Addends { values, nulls })
    }

    /// For `batch` that is nothing but whole `partitions`.
    pub(super) fn of_partitions(
        &self,
        expr: &dyn WindowExpr,
        batch: &RecordBatch,
        partitions: &[Range<usize>],
    ) -> Result<ArrayRef> {
        let (addends, frame) = (self.addends(expr, batch)?, expr.get_window_frame());
        let counts_rows = frame.units == WindowFrameUnits::Rows;
        let keys = expr.order_by().iter().filter(|_| !counts_rows);
        let changes = Changes::new(keys.map(|key| key.expr.clone()).collect()).starts(batch)?;
        let (mut changes, mut sums) = (changes.into_iter().peekable(), Sums::default());
        for partition in partitions {
            let (first, mut row) = (partition.start, partition.start);
            let mut running = self.of_no_rows();
            while row < partition.end {
                while changes.next_if(|change| *change <= row).is_some() {}
                let end = match counts_rows {
                    true => row + 1,
                    false => changes
                        .peek()
                        .map_or(partition.end, |end| partition.end.min(*end)),
                };
                let rows = frame_around(frame, row - first..end - first, partition.len());
                running.move_to(rows, |at, _| Ok(addends.at(first + at)))?;
                sums.push(&running, end - row);
                row = end;
            }
        }
        self.results(sums)
    }

    fn results(&self, sums: Sums) -> Result<ArrayRef> {
        match self {
            Self::Count => {
                let counts = sums.counts.iter().map(|count| *count as i64);
                Ok(Arc::new(Int64Array::from_iter_values(counts)))
            }
            Self::Exact(function) if sums.has_wrapped => Err(function.overflow()),
            Self::Exact(function) => function.results(sums.totals, &sums.counts),
            Self::Extreme(_, result) => {
                let nulls = Some(sums.counts.iter().map(|count| *count > 0).collect());
                let values = sums.totals.iter();
                match Width::of(result) {
                    Some(Width::I32) => {
                        of_natives(values.map(|n| *n as i32).collect(), nulls, result)
                    }
                    Some(Width::I64) => {
                        of_natives(values.map(|n| *n as i64).collect(), nulls, result)
                    }
                    _ => of_natives(sums.totals.into(), nulls, result),
                }
            }
        }
    }
}

fn widened<T: ArrowNativeType + Into<i128>>(values: &ArrayRef) -> ScalarBuffer<i128> {
    natives::<T>(values).iter().map(|n| (*n).into()).collect()
}

struct Addends {
    values: ScalarBuffer<i128>,
    nulls: Option<NullBuffer>,
}

impl Addends {
    fn at(&self, row: usize) -> Option<i128> {
        let is_valid = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        is_valid.then(|| self.values[row])
    }
}

#[derive(Default)]
struct Running {
    /// What it does in place of adding.
    extreme: Option<fn(i128, i128) -> i128>,
    rows: Range<usize>,
    total: i128,
    count: u64,
    has_wrapped: bool,
}

impl Running {
    /// `value` is also told whether the row leaves the frame.
    fn move_to(
        &mut self,
        frame: Range<usize>,
        mut value: impl FnMut(usize, bool) -> Result<Option<i128>>,
    ) -> Result<()> {
        if frame.is_empty() || frame.start >= self.rows.end {
            (self.rows, self.total, self.count) = (frame.start..frame.start, 0, 0);
        }
        for row in self.rows.start..frame.start {
            if let Some(value) = value(row, true)? {
                self.add(value.wrapping_neg());
                self.count -= 1;
            }
        }
        for row in self.rows.end..frame.end {
            if let Some(value) = value(row, false)? {
                match self.extreme {
                    Some(_) if self.count == 0 => self.total = value,
                    Some(pick) => self.total = pick(self.total, value),
                    None => self.add(value),
                }
                self.count += 1;
            }
        }
        self.rows = frame.start..frame.end.max(frame.start);
        Ok(())
    }

    fn add(&mut self, value: i128) {
        let (total, wraps) = self.total.overflowing_add(value);
        self.total = total;
        self.has_wrapped |= wraps;
    }
}

#[derive(Default)]
struct Sums {
    totals: Vec<i128>,
    counts: Vec<u64>,
    has_wrapped: bool,
}

impl Sums {
    fn push(&mut self, running: &Running, rows: usize) {
        self.totals.extend(std::iter::repeat_n(running.total, rows));
        self.counts.extend(std::iter::repeat_n(running.count, rows));
        self.has_wrapped |= running.has_wrapped;
    }
}

/// The totals of a partition that lies in a spool.
pub(super) struct Totals {
    total: Total,
    expr: Arc<dyn WindowExpr>,
    size: usize,
    peers: Peers,
    /// At the end of the frame, and at its start.
    cursors: [Cursor<Addends>; 2],
    running: Running,
}

impl Totals {
    pub(super) fn new(total: Total, expr: &Arc<dyn WindowExpr>, spool: &Arc<Spool>) -> Self {
        Self {
            running: total.of_no_rows(),
            total,
            expr: expr.clone(),
            size: spool.rows(),
            peers: Peers::new(expr.as_ref(), spool.clone()),
            cursors: [(); 2].map(|()| Cursor::new(spool.clone())),
        }
    }

    /// The values of the next `rows`.
    pub(super) fn values(&mut self, rows: Range<usize>) -> Result<ArrayRef> {
        let (expr, mut sums, mut row) = (self.expr.as_ref(), Sums::default(), rows.start);
        let frame = expr.get_window_frame();
        while row < rows.end {
            let peers = match frame.units {
                WindowFrameUnits::Rows => row..row + 1,
                _ => self.peers.of(row)?,
            };
            let end = peers.end.min(rows.end);
            (self.running).move_to(frame_around(frame, peers, self.size), |at, leaves| {
                let cursor = &mut self.cursors[usize::from(leaves)];
                let (held, addends) = cursor.at(at, |batch| self.total.addends(expr, batch))?;
                Ok(addends.at(at - held.start))
            })?;
            sums.push(&self.running, end - row);
            row = end;
        }
        self.total.results(sums)
    }
}
