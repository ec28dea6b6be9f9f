//! Reading a stream's changes, and advancing it past them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::cancel::Cancel;
use crate::error::Detail;
use crate::format::position::Position;
use crate::format::stream::StreamRecord;
use crate::maintain::CheckFinding;
use crate::scan::Changes;
use crate::transaction::draft::Draft;
use crate::transaction::{TableState, Transaction};
use crate::util::lock;
use crate::{Error, ErrorKind, Result, TableName};

/// The changes that a stream had at one commit.
#[derive(Clone, Debug)]
pub(crate) struct Offer {
    pub name: TableName,
    pub changes: Changes,
    /// Where they end; `None` if no write has followed the stream's position.
    end: Option<Position>,
    /// The stream's token then, and the one that it gets from whoever accepts this offer.
    seen: u64,
    token: u64,
}

/// What each stream that a transaction has read gave it, by the stream's id. Undoing a statement
/// leaves them.
#[derive(Clone, Default)]
pub(in crate::transaction) struct Offers(Arc<Mutex<BTreeMap<u64, Offer>>>);

impl Offers {
    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}

impl Transaction {
    /// The changes that others have committed since the stream's position. They stay the same
    /// throughout the transaction.
    pub fn stream_changes(&self, name: &TableName) -> Result<Changes> {
        Ok(self.offer(name)?.changes)
    }

    /// Moves the stream past its [changes](Self::stream_changes) when the transaction commits. That
    /// is a conflict if another consumer advances it first.
    pub fn advance_stream(&self, name: &TableName) -> Result<()> {
        self.accept(&self.offer(name)?)
    }

    pub(crate) fn offer(&self, name: &TableName) -> Result<Offer> {
        let draft = self.draft();
        let record = draft.stream(name)?;
        if let Some(offer) = lock(&self.offers.0).get(&record.id) {
            return Ok(offer.clone());
        }
        let offer = draft.offer(name, record)?;
        let mut offers = lock(&self.offers.0);
        Ok(offers.entry(record.id).or_insert(offer).clone())
    }

    pub(crate) fn accept(&self, offer: &Offer) -> Result<()> {
        let (name, seen, token) = (offer.name.clone(), offer.seen, offer.token);
        let Some(end) = offer.end else {
            return Ok(());
        };
        self.run(move |draft| {
            let mut record = draft.stream(&name)?.clone();
            if record.token == token {
                return Ok(());
            }
            if record.token != seen {
                let cause = format!("another consumer advanced stream {name} meanwhile");
                return Err(Error::conflict_because(cause));
            }
            // The stream holds the table of its position, but not one that has replaced that.
            if record.position.is_none_or(|start| start.table != end.table) {
                draft.require_kept(&record.table, Some(end))?;
            }
            (record.position, record.token) = (Some(end), token);
            record.advanced_us = Some(draft.now_us());
            draft.set_stream(&name, Some(record))
        })
    }

    /// Reads the changes that the table's streams have yet to give. One finding for each stream.
    pub fn check_streams(&self, table: &TableName, cancel: &Cancel) -> Result<Vec<CheckFinding>> {
        let (draft, mut findings) = (self.draft(), Vec::new());
        for (database, record) in (draft.catalog.live_streams()).filter(|it| it.1.follows(table)) {
            let name = TableName::new(database, &record.name);
            let read = || {
                let mut batches = draft.offer(&name, record)?.changes.net(cancel)?.batches();
                batches.try_fold(0, |rows, batch| {
                    cancel.check()?;
                    Ok::<_, Error>(rows + batch?.rows.num_rows())
                })
            };
            let (ok, detail) = match read() {
                Ok(rows) => (true, format!("{name} has {rows} changes to give")),
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    (false, format!("{name}: {error}"))
                }
                Err(error) => return Err(error),
            };
            let check = "stream";
            findings.push(CheckFinding { check, ok, detail });
        }
        Ok(findings)
    }
}

impl Draft {
    fn offer(&self, name: &TableName, record: &StreamRecord) -> Result<Offer> {
        let (changes, end) = match self.stream_end(name, record)? {
            Some(end) => {
                let start = self.stream_start(name, record)?;
                let start = start.as_ref().map(TableState::endpoint);
                let changes = Changes::between(start, end.endpoint(), None)?;
                (changes, Some(end.position()))
            }
            None => {
                let uncommitted = self.state(&record.table)?;
                (uncommitted.changes_since(&uncommitted, None)?, None)
            }
        };
        let is_reached = |end: &Position| record.position.is_some_and(|it| it.has_same_rows(end));
        Ok(Offer {
            name: name.clone(),
            changes,
            end: end.filter(|end| !is_reached(end)),
            seen: record.token,
            token: self.workspace.store.new_id().short(),
        })
    }

    /// `None` if the stream stands before all rows.
    pub(super) fn stream_start(
        &self,
        name: &TableName,
        record: &StreamRecord,
    ) -> Result<Option<TableState>> {
        let lost = || {
            let message = format!(
                "VACUUM has removed the state of table {} that stream {name} stood at. If the \
                 stream has not been advanced meanwhile, create it again",
                record.table
            );
            Error::new(ErrorKind::Expired, message)
        };
        let state = |position| self.state_at(&record.table, &position)?.ok_or_else(lost);
        record.position.map(state).transpose()
    }

    /// The last committed state of the stream's table; `None` if this transaction is creating it.
    pub(super) fn stream_end(
        &self,
        name: &TableName,
        record: &StreamRecord,
    ) -> Result<Option<TableState>> {
        if self.table_id(&record.table).is_err() {
            let message = format!(
                "stream {name} follows table {}, which is dropped or being copied; it goes on once \
                 a table has that name",
                record.table
            );
            return Err(Error::new(ErrorKind::NotFound, message).with_detail(Detail::Table));
        }
        self.committed_state(&record.table)
    }
}
