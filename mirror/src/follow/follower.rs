//! Applies the log to the visible tables, a commit for each batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use upfuse_storage::transaction::Transaction;

use super::{BatchEnd, Feed, Goal, Piece, Step};
use crate::apply::Applier;
use crate::context::Context;
use crate::source::{Position, Result, SchemaChange, Source};
use crate::visible::Visible;

/// With nothing to apply, the position is stored this often, so that the source can free its log.
const STORE_POSITION_EVERY: Duration = Duration::from_secs(10);
/// With a source that stands still, the safe time is stored this often.
const STORE_TIME_EVERY: Duration = Duration::from_secs(60);
const CHECK_FENCE_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Follower<'a> {
    context: &'a Context,
    pub visible: &'a mut Visible,
    feed: Feed,
    /// Whether the source must keep its log, because tables being copied will need it.
    pub holds_log: bool,
    durable: Position,
    stored_at: Instant,
    checked_at: Instant,
}

impl<'a> Follower<'a> {
    pub fn open(
        context: &'a Arc<Context>,
        source: &dyn Source,
        visible: &'a mut Visible,
        goal: Goal,
    ) -> Result<Self> {
        let from = visible.state.position.clone().unwrap_or_default();
        let feed = Feed::open(context, source, &from, &visible.followed, goal)?;
        let staged = context.begin()?.entries(&context.staging)?;
        Ok(Self {
            context,
            visible,
            feed,
            holds_log: !staged.is_empty(),
            durable: from,
            stored_at: Instant::now(),
            checked_at: Instant::now(),
        })
    }

    /// Applies and commits the next batch, if one comes soon. Returns whether the goal is reached.
    pub fn step(&mut self) -> Result<bool> {
        let is_last = match self.next_piece()? {
            Some(Piece {
                steps,
                end: Some(end),
            }) if steps.is_empty() => {
                self.visible.move_to(end.position.clone());
                publish(self.context, &end);
                end.is_last
            }
            Some(piece) => self.apply_batch(piece)?,
            None => false,
        };
        let idle = self.stored_at.elapsed();
        if idle >= STORE_TIME_EVERY || (idle >= STORE_POSITION_EVERY && self.has_moved()) {
            self.store()?;
        } else if self.checked_at.elapsed() >= CHECK_FENCE_EVERY {
            self.begin()?;
        }
        Ok(is_last)
    }

    /// Commits the position and the safe time, which may have moved on without any change.
    pub fn store(&mut self) -> Result<()> {
        let transaction = self.begin()?;
        self.visible.store(self.context, &transaction)?;
        transaction.commit()?;
        self.note_stored();
        self.feed
            .confirm(Some(&self.durable).filter(|_| !self.holds_log));
        Ok(())
    }

    fn has_moved(&self) -> bool {
        let position = self.visible.state.position.as_ref();
        position.is_some_and(|position| *position != self.durable)
    }

    fn begin(&mut self) -> Result<Transaction> {
        self.checked_at = Instant::now();
        Ok(self.context.begin()?)
    }

    fn note_stored(&mut self) {
        self.durable = self.visible.state.position.clone().unwrap_or_default();
        self.stored_at = Instant::now();
    }

    fn next_piece(&mut self) -> Result<Option<Piece>> {
        self.context.cancel.check()?;
        self.feed
            .next(Some(&self.durable).filter(|_| !self.holds_log))
    }

    fn apply_batch(&mut self, first: Piece) -> Result<bool> {
        let context = self.context;
        context.live.polls.mark_busy();
        let transaction = self.begin()?;
        let followed = self.visible.followed.clone();
        let mut applier = Applier::new(transaction.clone(), followed, context.cancel.clone());
        let mut piece = Some(first);
        let end = loop {
            if let Some(Piece { steps, end }) = piece {
                for step in steps {
                    match step {
                        Step::Rows(changes) => applier.apply(changes)?,
                        Step::Schema(change) => {
                            if let SchemaChange::Block(block) = &change {
                                self.visible.block(context, block);
                            }
                            applier.change_schema(change)?
                        }
                    }
                    // At once, because the next step may give the name to another table.
                    let invalidated = applier.take_invalidated();
                    self.visible.hide(context, &transaction, invalidated)?;
                }
                if let Some(end) = end {
                    break end;
                }
            }
            piece = self.next_piece()?;
        };
        let visible = &mut *self.visible;
        visible.followed = applier.followed.clone();
        visible.move_to(end.position.clone());
        match end.span {
            Some(span) => visible.add_batch(context, span),
            None => visible.add_batch_now(context),
        }
        visible.record.safe_us = visible.record.safe_us.max(end.complete_us);
        visible.store(context, &transaction)?;
        transaction.commit_and_notify(|| {
            context.live.count_batch(applier.counts);
            publish(context, &end);
        })?;
        self.note_stored();
        Ok(end.is_last)
    }
}

/// Tells readers that the newest commit holds all before the end of a batch.
fn publish(context: &Context, end: &BatchEnd) {
    let live = &context.live;
    live.set_position(&end.position.text);
    live.polls.advance(end.complete_us);
    if let Some(answer) = &end.answer {
        live.polls.reach(answer.clone());
    }
}
