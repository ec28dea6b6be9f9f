//! A running mirror's check of itself: a few rows at a time, compared with the source.
//!
//! `look` reads rows from the source, and from the mirror once that has passed the read. Writes in
//! between make rows differ, so a difference only counts as a suspicion if it stays the same over
//! several looks. Even that is no proof, since a source may log a change before it shows it. The
//! proof is a comparison of that table at one position, as `verify` makes it.

mod look;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use upfuse_storage::mirrors::LiveMirror;
use upfuse_storage::transaction::TableState;
use upfuse_storage::util::lock;

use self::look::{Rows, Samples, choose};
use super::apply::description;
use super::context::Context;
use super::source::{Fault, Result, Sampler, Source, SourceTable};
use super::verify::first_difference;

/// A turn reads what the rate allows in this time, within these bounds.
const TURN: Duration = Duration::from_secs(2);
const MAX_ROWS: u64 = 5_000;
const MAX_STORED_BYTES: u64 = 1 << 20;
/// A source gives up on a sample after two seconds.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(40);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// The pause is at least this many times as long as the reads before it, on either side.
const PAUSE_PER_WORK: u32 = 20;
/// A row that flips between two values looks the same one time in four.
const LOOKS: usize = 8;
/// A table that keeps being suspected, or cannot be read, is left alone for this long, and then four times as long.
const FIRST_REST: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(86_400);

struct Checker<'a> {
    context: &'a Context,
    source: &'a dyn Source,
    sampler: Option<Box<dyn Sampler>>,
    /// The tables that have not had their turn yet.
    waiting: Vec<String>,
    /// By table: when it was last suspected, and how long it rests.
    resting: HashMap<String, (Instant, Duration)>,
    has_warned: bool,
}

/// Checks until the mirror is cancelled, and leaves what differs in `Context::differing`.
pub(super) fn run(context: &Context, source: &dyn Source) {
    let mut checker = Checker {
        context,
        source,
        sampler: None,
        waiting: Vec::new(),
        resting: HashMap::new(),
        has_warned: false,
    };
    while context.sleep(TURN).is_ok() {
        // A mirror that is behind, or copying, has better uses for both machines.
        while checker.keeps_up() {
            let started = Instant::now();
            if let Err(fault) = checker.take_turn() {
                checker.give_up_turn(fault);
                checker.sampler = None;
                _ = context.sleep(PAUSE_AFTER_FAILURE.min(started.elapsed() * PAUSE_PER_WORK));
                break;
            }
        }
        checker.sampler = None;
    }
}

impl Checker<'_> {
    fn keeps_up(&self) -> bool {
        let status = self.context.live.status();
        let is_near = status.lag_seconds < Some(TURN.as_secs_f64());
        status.phase == "following" && status.copies.is_empty() && is_near
    }

    fn give_up_turn(&mut self, fault: Fault) {
        let is_lasting = match &fault {
            // One such fault may come of a schema change.
            Fault::CopyAgain { table, .. } => {
                (self.resting.get(table)).is_some_and(|(_, rest)| *rest > FIRST_REST)
            }
            other => matches!(other, Fault::Fatal(_)) && !self.context.cancel.is_cancelled(),
        };
        if is_lasting && !std::mem::replace(&mut self.has_warned, true) {
            let cause = self.context.error_text(fault.into_error());
            let warning = format!("warning: the mirror could not check some rows: {cause}");
            self.context.note(&warning);
        }
    }

    fn take_turn(&mut self) -> Result<()> {
        let (context, started) = (self.context, Instant::now());
        let name = self.next_table()?;
        let Some((table, state)) = name.map_or(Ok(None), |name| stored(context, &name))? else {
            return Ok(context.sleep(SHORTEST_PAUSE)?);
        };
        let row_bytes = state.info().bytes / state.row_count().max(1);
        let rows = context.options.check_rate.saturating_mul(TURN.as_secs());
        let rows = rows.min(MAX_ROWS).min(MAX_STORED_BYTES / row_bytes.max(1));
        let mut samples = choose(&table, &state, rows.max(2) as usize)?;
        drop(state);
        if samples.is_empty() {
            return Ok(context.sleep(SHORTEST_PAUSE)?);
        }
        let (mut suspects, mut work) = (None::<Rows>, started.elapsed());
        for _ in 0..LOOKS {
            let looked = self.look(&table, &samples, work);
            // The source may have worked until its timeout, and would do so at every turn.
            if matches!(
                looked,
                Err(Fault::CopyAgain { .. } | Fault::Block(_) | Fault::Fatal(_))
            ) {
                self.rest(&table.name, FIRST_REST);
            }
            let differing = looked?;
            let lasting = differing.also_in(suspects.as_ref());
            if lasting.is_empty() {
                return Ok(());
            }
            samples = lasting.samples(&table).unwrap_or(samples);
            (suspects, work) = (Some(lasting), Duration::ZERO);
        }
        self.prove(&table.name)
    }

    fn next_table(&mut self) -> Result<Option<String>> {
        if self.waiting.is_empty() {
            let (transaction, schemas) = (
                self.context.storage.begin_at_known_commit()?,
                self.context.schemas(),
            );
            for schema in schemas.all() {
                let entries = transaction.entries(&schema.target)?.into_iter();
                let names = entries.map(|entry| schemas.name_of(&schema.source, &entry.name));
                self.waiting.extend(names);
            }
            let rests = |(since, rest): &(Instant, Duration)| since.elapsed() < *rest;
            (self.waiting).retain(|name| !self.resting.get(name).is_some_and(rests));
            fastrand::shuffle(&mut self.waiting);
        }
        Ok(self.waiting.pop())
    }

    /// Gives the rows that differ, after the pause that the reads have earned.
    fn look(&mut self, table: &SourceTable, samples: &Samples, work: Duration) -> Result<Rows> {
        let (context, started) = (self.context, Instant::now());
        let mut sampler = self
            .sampler
            .take()
            .map_or_else(|| self.source.sampler(), Ok)?;
        let mut rows = Rows::read_source(&mut *sampler, table, samples)?;
        self.sampler = Some(sampler);
        let (work, polls) = (work + started.elapsed(), &context.live.polls);
        // The timer's next poll serves, so that no batch is cut short for this.
        let poll = polls.next_number();
        while polls.reached(poll).is_none() {
            context.sleep(SHORTEST_PAUSE / 10)?;
        }
        let resumed = Instant::now();
        match stored(context, &table.name)? {
            Some((now, state)) if *now == *table => {
                rows.read_mirror(table, &state, &context.cancel)?
            }
            _ => rows = Rows::default(),
        }
        context.live.count_checked(rows.len() as u64);
        let by_rate =
            Duration::from_secs_f64(rows.len() as f64 / context.options.check_rate as f64);
        let by_work = (work + resumed.elapsed()) * PAUSE_PER_WORK;
        let pause = by_rate.max(by_work).max(SHORTEST_PAUSE);
        context.sleep(pause.saturating_sub(started.elapsed()))?;
        Ok(rows.differing())
    }

    fn rest(&mut self, table: &str, first: Duration) {
        let longer = |(_, rest): &(Instant, Duration)| (*rest * 4).clamp(FIRST_REST, LONGEST_REST);
        let rest = self.resting.get(table).map_or(first, longer);
        self.resting
            .insert(table.to_owned(), (Instant::now(), rest));
    }

    fn prove(&mut self, table: &str) -> Result<()> {
        let context = self.context;
        let outcome = first_difference(&context.storage, &context.endpoint, table, &context.cancel);
        let differs = matches!(outcome, Ok(Some(_)));
        self.rest(table, if differs { Duration::ZERO } else { FIRST_REST });
        if let Some(difference) = outcome? {
            let row = difference
                .key
                .map_or(String::new(), |key| format!("{key}: "));
            context.note(&format!(
                "warning: table {table} differs from the source ({row}{})",
                difference.what
            ));
            lock(&context.differing).push(table.to_owned());
            context.sleep(TURN)?;
        }
        Ok(())
    }
}

/// The table in the newest commit, unless it is being copied.
fn stored(context: &Context, name: &str) -> Result<Option<(Arc<SourceTable>, TableState)>> {
    let transaction = context.storage.begin_at_known_commit()?;
    let target = context.schemas().target_of(name);
    if (transaction.entry(&target)).is_none_or(|entry| entry.view.is_some()) {
        return Ok(None);
    }
    let state = transaction.table(&target)?;
    Ok(description(&state)?.map(|table| (Arc::new(table), state)))
}
