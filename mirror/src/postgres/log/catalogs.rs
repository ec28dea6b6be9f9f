//! Finds the catalog by which to read the log, and brings the tables in line with those of polls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use upfuse_storage::util::lock;

use super::WalLog;
use crate::postgres::catalog::Catalog;
use crate::postgres::connection::SILENCE;
use crate::postgres::lsn::Visibility;
use crate::postgres::poll::{PositionPoller, catalog_of};
use crate::postgres::{malformed, standby};
use crate::source::{Fault, PollResult, Result, SchemaChange};

impl WalLog {
    /// A catalog that includes the open transaction. The log can be ahead of what queries see,
    /// for an instant or for as long as a commit waits for a synchronous standby.
    pub(super) fn catalog_for_transaction(&mut self) -> Result<(u32, Arc<Catalog>)> {
        let transaction = self.transaction.ok_or_else(|| malformed("log message"))?.id;
        if let Some(catalog) = &self.final_catalog {
            return Ok((transaction, catalog.clone()));
        }
        let start = Instant::now();
        loop {
            if let Some((catalog, seen)) = &self.catalog
                && seen.sees(transaction)
            {
                return Ok((transaction, catalog.clone()));
            }
            if start.elapsed() > SILENCE {
                return Err(Fault::Unreachable(format!(
                    "transaction {transaction} on the source is logged and not yet visible: \
                     it may be waiting for a synchronous standby"
                )));
            }
            self.server.cancel.check()?;
            standby::check(&self.server)?;
            if !self.read_catalog()?.1.sees(transaction) {
                std::thread::sleep((start.elapsed() / 4).min(Duration::from_millis(100)));
            }
        }
    }

    pub(super) fn read_catalog(&mut self) -> Result<&(Arc<Catalog>, Visibility)> {
        let catalog = self.poller()?.catalog()?;
        Ok(self.catalog.insert(catalog))
    }

    pub(super) fn poller(&mut self) -> Result<&mut PositionPoller> {
        Ok(match &mut self.poller {
            Some(poller) => poller,
            none => none.insert(PositionPoller::open(&self.server)?),
        })
    }

    /// The changes that a poll saw, which the log has passed.
    pub(super) fn catch_up_with(&mut self, poll: &PollResult) -> Result<Vec<SchemaChange>> {
        let (last_order, last_number) = self.reconciled.unwrap_or_default();
        let is_final = self.has_ended && self.final_catalog.is_some();
        let Some((number, seen)) = catalog_of(poll) else {
            return Ok(Vec::new());
        };
        if is_final || poll.order < last_order || Some(number) == last_number {
            return Ok(Vec::new());
        }
        if self.settled.as_ref().is_some_and(|it| !seen.covers(it)) {
            return Ok(Vec::new());
        }
        self.settled = None;
        let polled = lock(&self.server.catalogs).get(number);
        let catalog = match polled {
            Some(catalog) if poll.order >= self.start => {
                let is_complete = self.followed.reconcile(&catalog, Some(&seen));
                self.reconciled = Some((poll.order, is_complete.then_some(number)));
                catalog
            }
            past => {
                let present = self.read_catalog()?.0.clone();
                self.followed
                    .reconcile_conservatively(past.as_deref(), &present);
                present
            }
        };
        if self.until.is_none() {
            self.followed.report_others(&catalog);
        }
        if self.followed.arrival().is_some() {
            self.hold_past_catalog()?;
        }
        Ok(std::mem::take(&mut self.followed.changes))
    }
}
