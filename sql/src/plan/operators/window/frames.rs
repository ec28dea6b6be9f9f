//! Functions of a frame that may be too large to hold. Its two ends move through the spool.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::WindowExpr;

use super::peers::Peers;
use super::spool::{Cursor, Spool};

pub(super) struct Framed {
    expr: Arc<dyn WindowExpr>,
    size: usize,
    peers: Peers,
    /// Its arguments, at the end of the frame and at the start.
    head: Cursor<Vec<ArrayRef>>,
    tail: Cursor<Vec<ArrayRef>>,
    kind: Kind,
    of_no_rows: ScalarValue,
    /// The last value, and the first row that it is not for.
    last: (ScalarValue, usize),
}

enum Kind {
    /// With the rows that are in it.
    Aggregate(Box<dyn Accumulator>, Range<usize>),
    Nth(i64),
}

impl Framed {
    pub(super) fn aggregate(
        expr: &Arc<dyn WindowExpr>,
        spool: &Arc<Spool>,
        function: &AggregateFunctionExpr,
        slides: bool,
    ) -> Result<Self> {
        let accumulator = match slides {
            true => function.create_sliding_accumulator()?,
            false => function.create_accumulator()?,
        };
        let of_no_rows = function.default_value(expr.field()?.data_type())?;
        let kind = Kind::Aggregate(accumulator, 0..0);
        Ok(Self::new(expr, spool, kind, of_no_rows))
    }

    pub(super) fn nth(expr: &Arc<dyn WindowExpr>, spool: &Arc<Spool>, n: i64) -> Result<Self> {
        let null = ScalarValue::try_from(expr.field()?.data_type())?;
        Ok(Self::new(expr, spool, Kind::Nth(n), null))
    }

    fn new(
        expr: &Arc<dyn WindowExpr>,
        spool: &Arc<Spool>,
        kind: Kind,
        of_no_rows: ScalarValue,
    ) -> Self {
        Self {
            expr: expr.clone(),
            size: spool.rows(),
            peers: Peers::new(expr.as_ref(), spool.clone()),
            head: Cursor::new(spool.clone()),
            tail: Cursor::new(spool.clone()),
            kind,
            of_no_rows,
            last: (ScalarValue::Null, 0),
        }
    }

    pub(super) fn held_bytes(&self) -> usize {
        match &self.kind {
            Kind::Aggregate(accumulator, _) => accumulator.size(),
            Kind::Nth(_) => 0,
        }
    }

    /// The values of the next `rows`. `reserve` is told what an aggregate holds, as that grows.
    pub(super) fn values(
        &mut self,
        rows: Range<usize>,
        reserve: &dyn Fn(usize) -> Result<()>,
    ) -> Result<ArrayRef> {
        let (mut values, mut picks) = (Vec::new(), Vec::with_capacity(rows.len()));
        let mut row = rows.start;
        while row < rows.end {
            if self.last.1 <= row {
                let (frame, until) = self.frame(row)?;
                self.last = (self.value(frame, reserve)?, until);
            }
            row = self.last.1.min(rows.end);
            picks.resize(row - rows.start, values.len() as u32);
            values.push(self.last.0.clone());
        }
        let values = ScalarValue::iter_to_array(values)?;
        Ok(match values.len() == rows.len() {
            true => values,
            false => take(&values, &UInt32Array::from(picks), None)?,
        })
    }

    /// The frame of `row`, and the first row that may have another.
    fn frame(&mut self, row: usize) -> Result<(Range<usize>, usize)> {
        let (frame, size) = (self.expr.get_window_frame(), self.size);
        let (start, end) = (&frame.start_bound, &frame.end_bound);
        let current = match frame.units {
            _ if start.is_unbounded() && end.is_unbounded() => 0..size,
            WindowFrameUnits::Rows => row..row + 1,
            _ => self.peers.of(row)?,
        };
        Ok((frame_around(frame, current.clone(), size), current.end))
    }

    fn value(
        &mut self,
        frame: Range<usize>,
        reserve: &dyn Fn(usize) -> Result<()>,
    ) -> Result<ScalarValue> {
        let expr = self.expr.as_ref();
        match &mut self.kind {
            _ if frame.is_empty() => Ok(self.of_no_rows.clone()),
            Kind::Nth(n) if n.unsigned_abs() > frame.len() as u64 => Ok(self.of_no_rows.clone()),
            Kind::Nth(n) => {
                let row = match *n > 0 {
                    true => frame.start + *n as usize - 1,
                    false => frame.end - n.unsigned_abs() as usize,
                };
                let (rows, args) = self.head.at(row, |batch| expr.evaluate_args(batch))?;
                ScalarValue::try_from_array(&args[0], row - rows.start)
            }
            Kind::Aggregate(accumulator, within) => {
                if within.start == within.end {
                    *within = frame.start..frame.start;
                }
                while within.end < frame.end {
                    let (args, rows) = some_of(&mut self.head, expr, within.end..frame.end)?;
                    accumulator.update_batch(&args)?;
                    within.end += rows;
                    if within.end < frame.end {
                        reserve(accumulator.size())?;
                    }
                }
                while within.start < frame.start {
                    let (args, rows) = some_of(&mut self.tail, expr, within.start..frame.start)?;
                    accumulator.retract_batch(&args)?;
                    within.start += rows;
                }
                accumulator.evaluate()
            }
        }
    }
}

/// The frame of the `current` row, or of its peers, in a partition of `size` rows.
pub(super) fn frame_around(
    frame: &WindowFrame,
    current: Range<usize>,
    size: usize,
) -> Range<usize> {
    use WindowFrameBound::{Following, Preceding};
    let moved = |bound: &WindowFrameBound, from: usize, unbounded: usize| match bound {
        _ if bound.is_unbounded() => unbounded,
        Preceding(ScalarValue::UInt64(Some(rows))) => from.saturating_sub(*rows as usize),
        Following(ScalarValue::UInt64(Some(rows))) => from.saturating_add(*rows as usize).min(size),
        _ => from,
    };
    moved(&frame.start_bound, current.start, 0)..moved(&frame.end_bound, current.end, size)
}

/// The arguments for as many of the first `rows` as lie in one batch, and how many those are.
fn some_of(
    cursor: &mut Cursor<Vec<ArrayRef>>,
    expr: &dyn WindowExpr,
    rows: Range<usize>,
) -> Result<(Vec<ArrayRef>, usize)> {
    let (batch, args) = cursor.at(rows.start, |batch| expr.evaluate_args(batch))?;
    let (offset, count) = (
        rows.start - batch.start,
        rows.end.min(batch.end) - rows.start,
    );
    let args = args.iter().map(|arg| arg.slice(offset, count));
    Ok((args.collect(), count))
}
