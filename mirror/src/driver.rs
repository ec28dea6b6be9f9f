//! A mirror's main loop: copy what is not followed, follow the rest, and recover from faults.
//!
//! Every attempt starts from what is stored, so any fault is handled by starting another.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use upfuse_storage::mirrors::LiveMirror;
use upfuse_storage::util::lock;
use upfuse_storage::{Error, ErrorKind};

use super::checks;
use super::context::{Context, backoff};
use super::copy::{Copied, Round, is_proven, make_visible, replay};
use super::follow::{Follower, Goal};
use super::polls::Answer;
use super::source::{Fault, Inspection, Message, Position, Result, Source, SourceTable, invalid};
use super::start::Claim;
use super::visible::{Visible, retain_tables};

/// After this many rounds, the first copy becomes visible without the tables that keep changing.
const ROUNDS_FOR_FIRST_COPY: u32 = 3;
const INSPECT_BLOCKED_TABLES_EVERY: Duration = Duration::from_secs(5);
/// How long `until_caught_up` waits for an unreachable source.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// How often `until_caught_up` copies a table that keeps changing.
const MAX_ROUNDS: u32 = 20;
const MAX_CONFLICTS: u32 = 100;

pub(super) struct Driver {
    context: Arc<Context>,
    source: Arc<dyn Source>,
    /// The inspection made at the start, until it is used.
    inspection: Option<Inspection>,
    /// A round that runs beside the log, even across reconnections.
    round: Option<JoinHandle<Result<Copied>>>,
    /// Rounds in a row that left a table uncopied.
    failed_rounds: u32,
    inspected_at: Instant,
    /// The tables that the last inspection found to be blocked.
    blocked: Vec<String>,
    /// Attempts in a row that failed, and when the first did.
    failures: Option<(u32, Instant)>,
    rows_copied_at_failure: u64,
}

/// Why the log was closed.
enum NextStep {
    CaughtUp,
    Reopen,
    /// The visible tables must stand still during this round.
    Copy(Round),
    MakeVisible(Copied, Arc<Answer>),
    /// The check found this table to differ from the source.
    Discard(String),
}

impl Driver {
    pub fn new(context: Arc<Context>, Claim { source, inspection }: Claim) -> Self {
        let problems = inspection.problems.iter();
        Self {
            context,
            source,
            blocked: problems.filter_map(|it| it.table.clone()).collect(),
            inspection: Some(inspection),
            round: None,
            failed_rounds: 0,
            inspected_at: Instant::now(),
            failures: None,
            rows_copied_at_failure: 0,
        }
    }

    /// Returns when the mirror has caught up if it was told to, and otherwise only with an error.
    pub fn run(mut self) -> upfuse_storage::Result<()> {
        let outcome = self.attempt_until_done();
        self.context.cancel.cancel();
        if let Some(round) = self.round.take() {
            let _ = round.join();
        }
        outcome
    }

    fn attempt_until_done(&mut self) -> upfuse_storage::Result<()> {
        loop {
            match self.attempt() {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(Fault::Fatal(error)) if self.is_outage(&error) => self.await_storage(error)?,
                Err(fault) => self.recover(fault)?,
            }
        }
    }

    /// A bucket that fails may be back soon; a disk is full or broken.
    fn is_outage(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Io && self.context.storage.location().starts_with("s3://")
    }

    /// Ends with a commit, after which one that got no answer can no longer land.
    fn await_storage(&mut self, mut error: Error) -> upfuse_storage::Result<()> {
        let context = &self.context.clone();
        loop {
            let (failures, since) = self.count_failure();
            self.back_off(error.to_string(), failures, since)?;
            let committed = context.begin().and_then(|transaction| {
                context.fence.mark_outage(&transaction)?;
                transaction.commit()
            });
            match committed {
                Ok(_) => return Ok(()),
                Err(again) if self.is_outage(&again) || again.kind() == ErrorKind::Conflict => {
                    error = again;
                }
                Err(other) => return Err(other),
            }
        }
    }

    /// Notes an outage and pauses, unless it has lasted too long.
    fn back_off(&self, why: String, failures: u32, since: Instant) -> upfuse_storage::Result<()> {
        if self.context.options.until_caught_up && since.elapsed() > OUTAGE_TIMEOUT {
            return Err(Error::new(ErrorKind::Io, why));
        }
        note_outage(&self.context, &why, failures);
        self.context.sleep(backoff(failures))
    }

    /// Gives how many attempts in a row have now failed, and when the first did.
    fn count_failure(&mut self) -> (u32, Instant) {
        let (failures, since) = self.failures.get_or_insert((0, Instant::now()));
        *failures += 1;
        (*failures, *since)
    }

    /// Returns whether the mirror is done.
    fn attempt(&mut self) -> Result<bool> {
        let context = &self.context.clone();
        let mut visible = Visible::load(context, &context.begin()?)?;
        if self.failures.is_some() {
            let state = &mut visible.state;
            let stored = state.attachment.as_deref();
            state.attachment = Some(self.source.attach(state.mirror_id, stored)?);
        }
        if visible.state.position.is_none() {
            context.sleep(backoff(self.failed_rounds))?;
            let inspection = self.inspection.take();
            let inspection =
                inspection.map_or_else(|| checks::inspect(context, &*self.source), Ok)?;
            let round = Round::plan(context, inspection, &visible.followed)?;
            return self.copy_and_make_visible(visible, &round).map(|()| false);
        }
        let next_step = self.follow(&mut visible);
        context.live.polls.mark_busy();
        match next_step? {
            NextStep::CaughtUp => return Ok(true),
            NextStep::Reopen => {}
            NextStep::Discard(table) => {
                let transaction = context.begin()?;
                visible.record.differences += 1;
                visible.invalidate(context, &transaction, &table, "it differed from the source")?;
                visible.withdraw(&table);
                visible.add_batch_now(context);
                visible.store(context, &transaction)?;
                transaction.commit()?;
            }
            NextStep::Copy(round) => self.copy_and_make_visible(visible, &round)?,
            NextStep::MakeVisible(copied, answer) => {
                self.make_visible(visible, &copied, Some(&answer))?
            }
        }
        Ok(false)
    }

    fn recover(&mut self, fault: Fault) -> upfuse_storage::Result<()> {
        let context = &self.context.clone();
        context.cancel.check()?;
        // Being fenced out explains any fault, because the source drops the older reader.
        let transaction = match context.begin() {
            Err(error) if self.is_outage(&error) => return self.await_storage(error),
            begun => begun?,
        };
        let rows_copied = context.live.status().rows_copied;
        if std::mem::replace(&mut self.rows_copied_at_failure, rows_copied) < rows_copied {
            self.failures = None;
        }
        let (failures, since) = self.count_failure();
        match fault {
            Fault::Unreachable(why) => return self.back_off(why, failures, since),
            Fault::CopyAgain { table, reason } => {
                let mut visible = Visible::load(context, &transaction)?;
                if visible.state.position.is_some() {
                    visible.invalidate(context, &transaction, &table, &reason)?;
                    visible.add_batch_now(context);
                    visible.store(context, &transaction)?;
                    transaction.commit()?;
                }
            }
            Fault::Block(block) => {
                let mut visible = Visible::load(context, &transaction)?;
                visible.block(context, &block);
                if visible.state.position.is_some() {
                    visible.invalidate(context, &transaction, &block.table, &block.what)?;
                    visible.add_batch_now(context);
                }
                visible.store(context, &transaction)?;
                transaction.commit()?;
            }
            Fault::Stop(error) => return Err(super::stop::store(context, error)),
            Fault::Fatal(error) => match error.kind() {
                // Someone compacted what the batch had read.
                ErrorKind::Conflict if failures < MAX_CONFLICTS => {}
                // A second try gets past a VACUUM, and not past a log that is gone.
                ErrorKind::Expired if failures == 1 => {}
                _ => return Err(error),
            },
        }
        context.sleep(backoff(failures))
    }

    fn follow(&mut self, visible: &mut Visible) -> Result<NextStep> {
        let context = &self.context.clone();
        let first_poll = context.live.polls.restart(&context.cancel)?;
        let mut follower = Follower::open(context, &*self.source, visible, Goal::Forever)?;
        follower.holds_log |= self.round.is_some();
        context.live.set_phase("following", None);
        let record = &follower.visible.record;
        context.note(&format!("Following the log from {}", record.position));
        let next_step = self.follow_until_next_step(&mut follower, first_poll);
        if matches!(next_step, Ok(NextStep::CaughtUp)) {
            follower.store()?;
            let position = &follower.visible.record.position;
            context.note(&format!("Caught up at {position}"));
        }
        next_step
    }

    fn follow_until_next_step(
        &mut self,
        follower: &mut Follower,
        first_poll: u64,
    ) -> Result<NextStep> {
        let context = &self.context.clone();
        let polls = &context.live.polls;
        let from = follower.visible.record.position.clone();
        // A poll to reach before the next move, so that the log has told all it can by then.
        let (mut awaited, mut copied) = (Some(first_poll), None);
        loop {
            follower.step()?;
            polls.check()?;
            context.warn_of_withheld();
            if let Some(table) = lock(&context.differing).pop() {
                return Ok(NextStep::Discard(table));
            }
            if follower.visible.record.position != from || polls.reached(first_poll).is_some() {
                self.failures = None;
            }
            if let Some(round) = self.round.take_if(|round| round.is_finished()) {
                copied = Some(super::join(round)??);
                awaited = Some(polls.request());
            }
            let lacks_tables = !follower.visible.record.copying.is_empty();
            if self.round.is_some() {
                continue;
            } else if awaited.is_none() && lacks_tables && self.is_inspection_due(follower.visible)
            {
                awaited = Some(polls.request());
            }
            let Some(answer) = awaited.and_then(|number| polls.reached(number)) else {
                continue;
            };
            awaited = None;
            if let Some(copied) = copied.take() {
                return Ok(NextStep::MakeVisible(copied, answer));
            }
            let followed = &follower.visible.followed.tables;
            let is_unknown = |(table, _): &(SourceTable, _)| !followed.contains_key(&table.name);
            let inspection = self.inspection.take();
            let may_need_copy = lacks_tables
                || follower.holds_log
                || inspection.is_some_and(|inspection| {
                    !inspection.problems.is_empty() || inspection.tables.iter().any(is_unknown)
                });
            if may_need_copy && let Some(next_step) = self.start_round(follower)? {
                return Ok(next_step);
            }
            if context.options.until_caught_up && self.round.is_none() {
                return Ok(NextStep::CaughtUp);
            }
        }
    }

    fn is_inspection_due(&self, visible: &Visible) -> bool {
        let mut copying = visible.record.copying.iter();
        let has_unblocked = copying.any(|(table, _)| !self.blocked.contains(table));
        let wait = match has_unblocked {
            true => backoff(self.failed_rounds),
            false => INSPECT_BLOCKED_TABLES_EVERY,
        };
        self.inspected_at.elapsed() >= wait
    }

    /// Finds out what is left to copy, and starts on it in the background if that is exact.
    fn start_round(&mut self, follower: &mut Follower) -> Result<Option<NextStep>> {
        let context = &self.context.clone();
        let inspection = checks::inspect(context, &*self.source)?;
        self.inspected_at = Instant::now();
        let visible = &mut *follower.visible;
        let round = Round::plan(context, inspection, &visible.followed)?;
        let before = visible.record.copying.clone();
        let is_wanted = |name: &String| round.names().any(|table| table == name);
        visible.followed.uncopied.retain(is_wanted);
        visible.record.copying.retain(|(name, _)| is_wanted(name));
        for name in round.names() {
            visible.await_copy(name, "it is new");
        }
        for (name, problem) in &round.blocked {
            let (what, fix) = (&problem.what, context.text_of(problem.fix.clone()));
            visible.await_copy(name, &format!("{what} (fix: {fix})"));
            if !self.blocked.contains(name) && !context.options.until_caught_up {
                context.warn(problem);
            }
        }
        self.blocked = round.blocked.keys().cloned().collect();
        let uncopied = visible.followed.uncopied.clone();
        if visible.record.copying != before {
            follower.store()?;
        }
        if round.names().next().is_none() {
            let transaction = context.begin()?;
            retain_tables(context, &transaction, &context.staging, |_| false)?;
            retain_tables(context, &transaction, &context.retired, |name| {
                uncopied.contains(name)
            })?;
            transaction.commit()?;
            follower.holds_log = false;
            if context.options.until_caught_up {
                checks::refuse(context, round.blocked.into_values())?;
            }
            // A log names an invalidated table once, and another table may take a name that is now
            // free.
            let has_dropped = before.iter().any(|(name, _)| !uncopied.contains(name));
            return Ok(has_dropped.then_some(NextStep::Reopen));
        }
        if round.needs_paused_log() || self.failed_rounds > 0 {
            return Ok(Some(NextStep::Copy(round)));
        }
        follower.holds_log = true;
        let (context, source) = (context.clone(), self.source.clone());
        let copy = move || round.copy(&context, &*source);
        self.round = Some(super::spawn("upfuse-copy", copy)?);
        Ok(None)
    }

    fn copy_and_make_visible(&mut self, visible: Visible, round: &Round) -> Result<()> {
        self.context.live.set_phase("copying", None);
        let copied = round.copy(&self.context, &*self.source)?;
        self.failures = None;
        self.make_visible(visible, &copied, None)
    }

    /// Brings the visible tables and the staged ones to one position, and makes all visible.
    fn make_visible(
        &mut self,
        mut visible: Visible,
        copied: &Copied,
        answer: Option<&Arc<Answer>>,
    ) -> Result<()> {
        let (context, source) = (&self.context, &*self.source);
        if !is_proven(source, &copied.position)? {
            context.note("Copying again: the source is no longer the one that was copied.");
            self.failed_rounds = self.failed_rounds.saturating_add(1);
            let transaction = context.begin()?;
            retain_tables(context, &transaction, &context.staging, |_| false)?;
            return Ok(transaction.commit().map(drop)?);
        }
        let is_behind = |position: &Position| position.order < copied.position.order;
        if visible.state.position.as_ref().is_some_and(is_behind) {
            let goal = Goal::Until(copied.position.clone(), None);
            let mut follower = Follower::open(context, source, &mut visible, goal)?;
            follower.holds_log = true;
            while !follower.step()? {}
        }
        let position = visible.state.position.clone();
        let all_or_none = position.is_none() && self.failed_rounds + 1 < ROUNDS_FOR_FIRST_COPY;
        let position = position.unwrap_or_else(|| copied.position.clone());
        replay(context, source, &position, answer)?;
        self.failed_rounds = match make_visible(context, visible, position, copied, all_or_none)? {
            true => 0,
            false => self.failed_rounds.saturating_add(1),
        };
        if context.options.until_caught_up && self.failed_rounds >= MAX_ROUNDS {
            let message = "the source's tables keep changing while they are copied: run the \
                           same command again, or leave those tables out with ";
            return Err(invalid(
                Message::from(message).then(Message::option_name("exclude")),
            ));
        }
        Ok(())
    }
}

/// Every failure shows in the status, and fewer and fewer of them are noted.
pub(super) fn note_outage(context: &Context, why: &str, failures: u32) {
    context.live.set_phase("reconnecting", Some(why.to_owned()));
    if failures == 1 {
        context.live.count_reconnect();
    }
    if failures == 1 || (failures >= 8 && failures.is_power_of_two()) {
        context.note(&format!("Reconnecting: {why}"));
    }
}
