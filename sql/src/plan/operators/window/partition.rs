//! Evaluates one partition after another, a batch at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use super::frames::Framed;
use super::functions::{Function, Method};
use super::peers::Peers;
use super::places::Place;
use super::ranks::Ranks;
use super::spool::Spool;
use super::streamed::Streamed;
use super::totals::Totals;
use super::{Window, joined};
use crate::memory::{trimmed, used_bytes};

pub(super) struct Partition {
    window: Arc<Window>,
    state: State,
}

enum State {
    Empty,
    Gathering(Spool),
    /// A small partition, with its values.
    Done(RecordBatch),
    Evaluating(Evaluation),
}

impl Partition {
    pub(super) fn new(window: Arc<Window>) -> Self {
        let state = State::Empty;
        Self { window, state }
    }

    pub(super) fn add(&mut self, rows: RecordBatch) -> Result<()> {
        if matches!(self.state, State::Empty) {
            self.state = match &self.window.spool_memory {
                Some(memory) => {
                    let metrics = self.window.execution.spills.clone();
                    State::Gathering(Spool::new(memory.new_empty(), metrics))
                }
                None => State::Evaluating(Evaluation::new(self.window.clone(), None)?),
            };
        }
        match &mut self.state {
            State::Gathering(spool) => spool.push(&rows),
            State::Evaluating(evaluation) => evaluation.push(rows, false),
            _ => internal_err!("a partition has begun before the last was read"),
        }
    }

    /// After this, [`Self::next`] must give all of its rows before the next partition begins.
    pub(super) fn end(&mut self) -> Result<()> {
        let window = &self.window;
        self.state = match std::mem::replace(&mut self.state, State::Empty) {
            State::Gathering(spool) if spool.rows() <= window.execution.batch_rows() => {
                let batches = (0..spool.batch_count()).map(|number| spool.batch(number));
                let batches = batches.collect::<Result<Vec<_>>>()?;
                let rows = concat_batches(&window.input_schema, &batches)?;
                let whole = 0..rows.num_rows();
                State::Done(window.evaluate(&rows, &[whole])?)
            }
            State::Gathering(spool) => {
                State::Evaluating(Evaluation::new(window.clone(), Some(Arc::new(spool)))?)
            }
            State::Evaluating(mut evaluation) => {
                evaluation.push(RecordBatch::new_empty(window.input_schema.clone()), true)?;
                State::Evaluating(evaluation)
            }
            other => other,
        };
        Ok(())
    }

    /// The next rows whose values are known.
    pub(super) fn next(&mut self) -> Result<Option<RecordBatch>> {
        let (rows, has_ended) = match &mut self.state {
            State::Done(rows) => (Some(rows.clone()), true),
            State::Evaluating(evaluation) => {
                let rows = evaluation.next()?;
                (rows, evaluation.has_ended && evaluation.waiting.is_empty())
            }
            _ => (None, false),
        };
        if has_ended {
            self.state = State::Empty;
        }
        Ok(rows)
    }
}

struct Evaluation {
    window: Arc<Window>,
    /// Where its rows come from, unless they are pushed, and the number of the next batch.
    source: Option<(Arc<Spool>, usize)>,
    columns: Vec<Column>,
    /// Rows that lack some of their values, and the memory for all but the newest.
    waiting: VecDeque<RecordBatch>,
    memory: MemoryReservation,
    rows: usize,
    has_ended: bool,
}

struct Column {
    evaluator: Evaluator,
    /// The values of the first rows that are waiting.
    values: VecDeque<ArrayRef>,
    memory: MemoryReservation,
}

enum Evaluator {
    Streamed(Streamed),
    Framed(Box<Framed>),
    /// With the size of the partition.
    Placed(Place, usize, Peers),
    Ranked(Ranks),
    Totalled(Box<Totals>),
    Whole(ArrayRef),
}

impl Evaluation {
    fn new(window: Arc<Window>, spool: Option<Arc<Spool>>) -> Result<Self> {
        let column = |function: &Function| {
            let (expr, memory) = (&function.expr, window.memory.new_empty());
            let evaluator = match (&function.method, &spool) {
                (Method::Rank(rank), _) => Evaluator::Ranked(Ranks::new(*rank, expr.as_ref())),
                (Method::Streamed, _) | (_, None) => Evaluator::Streamed(Streamed::default()),
                (Method::Aggregate(aggregate, slides), Some(spool)) => {
                    let framed = Framed::aggregate(expr, spool, aggregate, *slides)?;
                    Evaluator::Framed(Box::new(framed))
                }
                (Method::Nth(n), Some(spool)) => {
                    Evaluator::Framed(Box::new(Framed::nth(expr, spool, *n)?))
                }
                (Method::Place(place), Some(spool)) => {
                    let peers = Peers::new(expr.as_ref(), spool.clone());
                    Evaluator::Placed(*place, spool.rows(), peers)
                }
                (Method::Total(total), Some(spool)) => {
                    Evaluator::Totalled(Box::new(Totals::new(total.clone(), expr, spool)))
                }
                (Method::Whole, Some(spool)) => Evaluator::Whole(whole(function, spool, &memory)?),
            };
            Ok(Column {
                evaluator,
                values: VecDeque::new(),
                memory,
            })
        };
        Ok(Self {
            columns: window.functions.iter().map(column).collect::<Result<_>>()?,
            source: spool.map(|spool| (spool, 0)),
            waiting: VecDeque::new(),
            memory: window.memory.new_empty(),
            rows: 0,
            has_ended: false,
            window,
        })
    }

    fn push(&mut self, rows: RecordBatch, is_last: bool) -> Result<()> {
        // A batch or two are in flight between any operators, and are not counted.
        let waiting = self.waiting.iter().skip(1).map(used_bytes);
        self.memory.try_resize(waiting.sum())?;
        let range = self.rows..self.rows + rows.num_rows();
        (self.rows, self.has_ended) = (range.end, is_last);
        for (function, column) in self.window.functions.iter().zip(&mut self.columns) {
            let memory = &column.memory;
            let values = match &mut column.evaluator {
                Evaluator::Streamed(streamed) => {
                    let needed = function.needed(&rows)?;
                    let values = streamed.values(function.expr.as_ref(), &needed, is_last)?;
                    memory.try_resize(if is_last { 0 } else { streamed.held_bytes() })?;
                    values
                }
                Evaluator::Framed(framed) => {
                    let values = framed.values(range.clone(), &|bytes| memory.try_resize(bytes))?;
                    memory.try_resize(framed.held_bytes())?;
                    values
                }
                Evaluator::Placed(place, size, peers) => place.of(range.clone(), *size, peers)?,
                Evaluator::Ranked(ranks) => ranks.of(&rows, std::iter::empty())?,
                Evaluator::Totalled(totals) => totals.values(range.clone())?,
                Evaluator::Whole(values) => values.slice(range.start, range.len()),
            };
            if !values.is_empty() {
                column.values.push_back(values);
            }
        }
        if !range.is_empty() {
            self.waiting.push_back(rows);
        }
        Ok(())
    }

    fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            // A reader may want no more than the rows that have their values.
            let known = self.columns.iter().map(Column::len).min().unwrap_or(0);
            if known > 0
                && let Some(mut rows) = self.waiting.pop_front()
            {
                if known < rows.num_rows() {
                    (self.waiting).push_front(rows.slice(known, rows.num_rows() - known));
                    rows = rows.slice(0, known);
                }
                let values = (self.columns.iter_mut()).map(|column| column.take(rows.num_rows()));
                let values = values.collect::<Result<_>>()?;
                return self.window.with_values(&rows, values).map(Some);
            }
            match &mut self.source {
                _ if self.has_ended && !self.waiting.is_empty() => {
                    return internal_err!("a window function has given too few values");
                }
                Some((spool, number)) if !self.has_ended => {
                    let rows = spool.batch(*number)?;
                    *number += 1;
                    let is_last = *number == spool.batch_count();
                    self.push(rows, is_last)?;
                }
                _ => return Ok(None),
            }
        }
    }
}

impl Column {
    fn len(&self) -> usize {
        self.values.iter().map(|values| values.len()).sum()
    }

    fn take(&mut self, mut rows: usize) -> Result<ArrayRef> {
        let mut parts = Vec::new();
        while rows > 0
            && let Some(values) = self.values.pop_front()
        {
            let taken = rows.min(values.len());
            if taken < values.len() {
                (self.values).push_front(values.slice(taken, values.len() - taken));
            }
            parts.push(values.slice(0, taken));
            rows -= taken;
        }
        joined(&parts)
    }
}

/// The values of all rows at once, if what the function reads fits in memory.
fn whole(function: &Function, spool: &Spool, memory: &MemoryReservation) -> Result<ArrayRef> {
    // DataFusion keeps each value as a scalar, until it has them all.
    memory.try_grow(spool.rows() * size_of::<ScalarValue>())?;
    let read = |number| {
        let rows = trimmed(&function.needed(&spool.batch(number)?)?)?;
        memory.try_grow(2 * used_bytes(&rows))?;
        Ok(rows)
    };
    let batches = (0..spool.batch_count()).map(read);
    let batches = batches.collect::<Result<Vec<_>>>()?;
    let rows = concat_batches(batches[0].schema_ref(), &batches)?;
    drop(batches);
    let values = function.expr.evaluate(&rows)?;
    memory.resize(values.get_buffer_memory_size());
    Ok(values)
}
