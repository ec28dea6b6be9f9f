//! Writes as steps of a transaction.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::Transaction;
use crate::format::paths::Id;
use crate::replace::{Change, Fates, Prepared, Purpose, WriteRequest};
use crate::util::lock;
use crate::{Error, Result, TableName, WriteReport};

/// What one write did to a draft.
#[derive(Clone)]
pub(super) struct Written {
    pub table: TableName,
    pub report: WriteReport,
    pub is_search: bool,
    pub wants_upkeep: bool,
    pub unindexed_blocks: Vec<Id>,
    pub fates: Arc<Fates>,
}

impl Transaction {
    /// Adds, replaces and removes rows. On an error the transaction is as it was.
    pub fn write(
        &self,
        name: &TableName,
        request: &WriteRequest,
        input: &mut dyn Iterator<Item = Result<Change>>,
    ) -> Result<WriteReport> {
        self.require_writable(name)?;
        let started = Instant::now();
        let prepared = self.prepare(name, request, input, Purpose::Commit)?;
        self.apply(name, request, prepared, started)
    }

    /// Makes a prepared write a step of the transaction.
    pub(super) fn apply(
        &self,
        name: &TableName,
        request: &WriteRequest,
        mut prepared: Prepared,
        started: Instant,
    ) -> Result<WriteReport> {
        request.cancel.check()?;
        let mut elapsed = None;
        let outcome = Arc::new(Mutex::new(None));
        let (table, statement, auto_upkeep) = (
            name.clone(),
            request.statement.clone(),
            request.settings.auto_upkeep,
        );
        let written = outcome.clone();
        self.change_table(name, move |files, snapshot| {
            let (is_changed, mut report) = prepared.apply_to(files, snapshot)?;
            // A replay after a lost race is part of the commit's time.
            report.times.before_commit = *elapsed.get_or_insert_with(|| started.elapsed());
            snapshot.writes.push((statement.clone(), report.clone()));
            *lock(&written) = Some(Written {
                table: table.clone(),
                report,
                is_search: prepared.is_search(),
                wants_upkeep: auto_upkeep && is_changed,
                unindexed_blocks: prepared.unindexed_blocks(),
                fates: Arc::new(prepared.fates()?),
            });
            prepared.set_aside()?;
            Ok(is_changed)
        })?;
        self.run(move |draft| {
            draft.writes.extend(lock(&outcome).clone());
            Ok(())
        })?;
        let report = self.draft().writes.pop().map(|write| write.report);
        report.ok_or_else(|| Error::internal("a write left no report"))
    }

    /// Takes a write through the stages that only read, and reports what the rest would do.
    pub fn explain_write(
        &self,
        name: &TableName,
        request: &WriteRequest,
        input: &mut dyn Iterator<Item = Result<Change>>,
    ) -> Result<WriteReport> {
        let mut prepared = self.prepare(name, request, input, Purpose::Explain)?;
        let draft = self.draft();
        prepared.explain(&*draft.snapshot(draft.table_id(name)?)?)
    }

    pub(super) fn prepare(
        &self,
        name: &TableName,
        request: &WriteRequest,
        input: &mut dyn Iterator<Item = Result<Change>>,
        purpose: Purpose,
    ) -> Result<Prepared> {
        let state = self.table(name)?;
        let mut input = input.inspect(|change| {
            if change.as_ref().is_ok_and(|change| change.remove.is_some()) {
                self.note_read(&state);
            }
        });
        Prepared::new(
            state.name(),
            state.files(),
            &state.snapshot,
            request,
            &mut input,
            purpose,
        )
    }
}
