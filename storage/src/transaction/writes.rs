//! Writes as steps of a transaction.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::draft::{Effect, Written};
use super::{TableState, Transaction};
use crate::format::snapshot::Snapshot;
use crate::replace::{self, Change, Job, Outcome, PendingWrite, WriteRequest};
use crate::util::lock;
use crate::{Error, ErrorKind, Result, TableName, WriteReport};

/// A transaction is long once it has made this many writes.
pub(super) const LONG_WRITES: usize = 32;

impl Transaction {
    /// Adds, replaces and removes rows. On an error the transaction is as it was.
    pub fn write(
        &self,
        name: &TableName,
        request: &WriteRequest,
        input: &mut dyn Iterator<Item = Result<Change>>,
    ) -> Result<WriteReport> {
        match self.is_long() {
            true => self.write_in_long(name, request, input),
            false => self.write_reporting(name, request, input, false),
        }
    }

    pub(super) fn write_reporting(
        &self,
        name: &TableName,
        request: &WriteRequest,
        input: &mut dyn Iterator<Item = Result<Change>>,
        report_key_outcomes: bool,
    ) -> Result<WriteReport> {
        self.require_writable(name)?;
        let (started, draft, state) = (Instant::now(), self.draft(), self.table(name)?);
        let job = state.job(request)?.with_key_outcomes(report_key_outcomes);
        let mut next = draft.successor(&state.snapshot)?;
        let (write, outcome) = replace::replace(job, &mut next, input)?;
        let mut step = WriteStep::new(name, request, write, started);
        let effect = outcome.and_then(|outcome| {
            let (is_changed, written) = step.record(&mut next, outcome)?;
            draft.effect(next, is_changed, Some(written))
        });
        let effect = match effect {
            // Another process vacuumed our snapshot. The step moves to a newer one, and keeps the
            // blocks that it has appended.
            Err(error) if error.kind() == ErrorKind::Expired => None,
            effect => Some(effect?),
        };
        request.cancel.check()?;
        self.add_write(name, step, effect)
    }

    /// Keeps a write as a step, which is rebased onto any snapshot but that of `effect`.
    pub(super) fn add_write(
        &self,
        name: &TableName,
        mut step: WriteStep,
        effect: Option<Effect>,
    ) -> Result<WriteReport> {
        self.run_on_table(name, effect, move |files, snapshot| {
            let outcome = replace::rebase(&mut step.write, files, snapshot)?;
            let (is_changed, written) = step.record(snapshot, outcome)?;
            Ok((is_changed, Some(written)))
        })?;
        self.last_report()
    }

    pub(super) fn last_report(&self) -> Result<WriteReport> {
        let state = lock(&self.state);
        let report = state.draft.writes.last().map(|write| write.report.clone());
        report.ok_or_else(|| Error::internal("a write left no report"))
    }

    /// Takes a write through the stages that only read, and reports what the rest would do.
    pub fn explain_write(
        &self,
        name: &TableName,
        request: &WriteRequest,
        input: &mut dyn Iterator<Item = Result<Change>>,
    ) -> Result<WriteReport> {
        let state = self.table(name)?;
        replace::explain(state.job(request)?, &state.snapshot, input)
    }
}

impl TableState {
    pub(super) fn job(&self, request: &WriteRequest) -> Result<Job> {
        Job::new(self.name(), self.files(), &self.snapshot, request)
    }
}

/// Of a long transaction, the later writes of each kind are kept as their sum.
pub(super) fn log_write(snapshot: &mut Snapshot, statement: &str, report: &WriteReport) {
    let mut later = snapshot.writes.iter_mut().skip(LONG_WRITES);
    match later.find(|(other, _)| other == statement) {
        Some((_, sum)) => sum.add(report),
        None => (snapshot.writes).push((statement.to_owned(), report.clone())),
    }
}

/// The report of a statement that takes the table as a whole, and so has no stages.
pub(super) fn whole_table_report(before: &Snapshot) -> WriteReport {
    let totals = before.totals();
    WriteReport {
        table_blocks: totals.blocks,
        table_rows: totals.live_rows,
        ..WriteReport::default()
    }
}

/// A write that its transaction may have to replay.
pub(super) struct WriteStep {
    write: PendingWrite,
    table: TableName,
    statement: String,
    auto_upkeep: bool,
    started: Instant,
    /// Until its first outcome. A replay after a lost race is part of the commit's time.
    elapsed: Option<Duration>,
}

impl WriteStep {
    pub fn new(
        table: &TableName,
        request: &WriteRequest,
        write: PendingWrite,
        started: Instant,
    ) -> Self {
        Self {
            write,
            table: table.clone(),
            statement: request.statement.clone(),
            auto_upkeep: request.settings.auto_upkeep,
            started,
            elapsed: None,
        }
    }

    /// As [`Self::note`], for a step that is kept.
    fn record(&mut self, snapshot: &mut Snapshot, outcome: Outcome) -> Result<(bool, Written)> {
        let noted = self.note(snapshot, outcome)?;
        self.write.spill()?;
        Ok(noted)
    }

    /// Notes the outcome in the snapshot that it made. Says whether that snapshot has changed.
    pub fn note(&mut self, snapshot: &mut Snapshot, outcome: Outcome) -> Result<(bool, Written)> {
        let Outcome {
            is_changed,
            mut report,
        } = outcome;
        report.times.before_commit = *self.elapsed.get_or_insert_with(|| self.started.elapsed());
        log_write(snapshot, &self.statement, &report);
        let written = Written {
            table: self.table.clone(),
            report,
            is_search: self.write.is_search(),
            wants_upkeep: self.auto_upkeep && is_changed,
            unindexed_blocks: self.write.unindexed_blocks(),
            key_outcomes: Arc::new(self.write.key_outcomes()?),
        };
        Ok((is_changed, written))
    }
}
