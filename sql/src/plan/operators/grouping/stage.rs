//! One stage of a grouping: from rows or states, to states or results.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryStreamExt, stream};

use super::Grouping;
use super::groups::{Expressions, Groups};
use crate::batches::batch_of;
use crate::error::check_cancel;
use crate::memory::BatchFile;
use crate::plan::operators::{Batches, batches_of};

/// A stage that gives states stops grouping if, after this many rows, most are groups of their own.
const TRIAL_ROWS: usize = 100_000;
const WASTED_PERCENT: usize = 80;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Takes {
    Rows,
    States,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gives {
    States,
    Results,
}

pub(super) fn run(
    grouping: &Arc<Grouping>,
    input: Batches,
    takes: Takes,
    gives: Gives,
) -> Result<Batches> {
    let stage = Stage {
        groups: grouping.no_groups(takes)?,
        exprs: match takes {
            Takes::Rows => Some(Expressions::of(&grouping.node)?),
            Takes::States => None,
        },
        memory: Some(grouping.execution.reservation("a grouping", true)),
        grouping: grouping.clone(),
        takes,
        gives,
        input: Some(input),
        output: None,
        rows: 0,
        has_read_rows: false,
        is_bypassed: false,
    };
    let batches = stream::try_unfold(stage, |mut stage| async {
        Ok(stage.next().await?.map(|batch| (batch, stage)))
    });
    Ok(batches_of(grouping.schema(gives), batches))
}

struct Stage {
    grouping: Arc<Grouping>,
    takes: Takes,
    gives: Gives,
    exprs: Option<Expressions>,
    groups: Groups,
    /// Dropped once it is not needed, as it counts against the share of other operators.
    memory: Option<MemoryReservation>,
    input: Option<Batches>,
    /// What is given before more is read.
    output: Option<Batches>,
    /// How many have gone into `groups`.
    rows: usize,
    has_read_rows: bool,
    is_bypassed: bool,
}

impl Stage {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let compute = self.grouping.execution.timing.elapsed_compute().clone();
        loop {
            if let Some(output) = &mut self.output {
                if let Some(batch) = output.try_next().await? {
                    return Ok(Some(batch));
                }
                self.output = None;
                self.memory.take_if(|_| self.is_bypassed);
                self.memory.as_ref().map(MemoryReservation::free);
            }
            let Some(input) = &mut self.input else {
                return Ok(None);
            };
            let batch = input.try_next().await?;
            let _timer = compute.timer();
            check_cancel()?;
            match (batch, &self.exprs) {
                (None, _) => self.end()?,
                (Some(batch), _) if batch.num_rows() == 0 => {}
                (Some(batch), Some(exprs)) if self.is_bypassed => {
                    let (schema, rows) = (self.grouping.schema(Gives::States), batch.num_rows());
                    return Ok(Some(batch_of(
                        schema,
                        self.groups.as_states(exprs, &batch)?,
                        rows,
                    )?));
                }
                (Some(batch), _) => self.add(&batch)?,
            }
        }
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        match &self.exprs {
            Some(exprs) => self.groups.add_rows(exprs, batch)?,
            None => self.groups.add_states(batch)?,
        }
        (self.rows, self.has_read_rows) = (self.rows + batch.num_rows(), true);
        let (node, groups) = (&self.grouping.node, self.groups.len());
        // DISTINCT with a LIMIT.
        if node
            .limit_options()
            .is_some_and(|wanted| groups >= wanted.limit)
        {
            return self.end();
        }
        let reserved = (self.memory.iter()).try_for_each(|own| own.try_resize(self.groups.bytes()));
        let is_full = match reserved {
            Err(DataFusionError::ResourcesExhausted(_)) => true,
            other => other.map(|()| false)?,
        };
        self.is_bypassed = self.gives == Gives::States
            && node.group_expr().is_single()
            && self.rows >= TRIAL_ROWS
            && groups > self.rows / 100 * WASTED_PERCENT;
        if is_full && self.gives == Gives::Results {
            self.output = Some(self.hand_over()?);
        } else if is_full || self.is_bypassed {
            self.output = Some(self.drain(self.gives)?);
        }
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        self.input = None;
        self.output = Some(match self.has_sets() && !self.has_read_rows {
            true => self.grouping.states_of_no_rows()?,
            false => self.drain(self.gives)?,
        });
        Ok(())
    }

    fn has_sets(&self) -> bool {
        self.takes == Takes::Rows && !self.grouping.node.group_expr().is_single()
    }

    fn drain(&mut self, gives: Gives) -> Result<Batches> {
        let batches = self.take_batches(gives)?;
        Ok(batches_of(
            self.grouping.schema(gives),
            stream::iter(batches),
        ))
    }

    fn take_batches(
        &mut self,
        gives: Gives,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let groups = std::mem::replace(&mut self.groups, self.grouping.no_groups(self.takes)?);
        self.rows = 0;
        let (grouping, has_sets) = (self.grouping.clone(), self.has_sets());
        let parts = groups.finish(gives == Gives::Results, grouping.execution.batch_rows())?;
        Ok(parts.flat_map(move |columns| {
            let sets = columns.and_then(|columns| match has_sets {
                true => grouping.in_each_set(columns),
                false => Ok(vec![columns]),
            });
            let batch = |columns| Ok(RecordBatch::try_new(grouping.schema(gives), columns)?);
            match sets {
                Ok(sets) => sets.into_iter().map(batch).collect(),
                Err(error) => vec![Err(error)],
            }
        }))
    }

    /// Moves the groups to a file. DataFusion's grouping, which spills, takes them and the rest.
    fn hand_over(&mut self) -> Result<Batches> {
        let (mut file, mut extents) = (
            BatchFile::new(self.grouping.execution.spills.clone())?,
            Vec::new(),
        );
        for batch in self.take_batches(Gives::States)? {
            check_cancel()?;
            extents.push(file.write(&batch?)?);
        }
        self.memory = None;
        let rest = match (self.input.take(), self.takes) {
            (Some(rows), Takes::Rows) => {
                Some(run(&self.grouping, rows, Takes::Rows, Gives::States)?)
            }
            (states, _) => states,
        };
        let spilled = stream::iter(extents).map(move |extent| file.read(extent));
        let states = spilled.chain(stream::iter(rest).flatten());
        (self.grouping).spilling(batches_of(self.grouping.schema(Gives::States), states))
    }
}
