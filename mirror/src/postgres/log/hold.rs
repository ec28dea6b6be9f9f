//! Withholds boundaries while a table's partitions are not those of the log's position.
//!
//! The catalog that tells of them is ahead of the log. So all that lies up to a position after
//! that catalog becomes one transaction of the mirror, and no reader sees a state in between.

use std::sync::Arc;

use super::WalLog;
use super::refill::Refill;
use crate::postgres::catalog::Catalog;
use crate::postgres::copy_again;
use crate::postgres::lsn::Visibility;
use crate::source::{Changes, Event, Result};

/// How often reading a partition may be put off because its table has changed again.
const MAX_POSTPONEMENTS: u32 = 10;

/// For a log that has an end, it lasts until then.
#[derive(Default)]
pub(super) struct Hold {
    goal: Option<Goal>,
    /// Transactions that the log has passed, and that the goal's catalog did not see.
    unseen: Vec<u32>,
    postponements: u32,
    refill: Option<Refill>,
}

/// A catalog, and a position after it.
#[derive(Clone)]
struct Goal {
    catalog: Arc<Catalog>,
    seen: Visibility,
    order: u64,
}

impl Hold {
    pub fn is_reading(&self) -> bool {
        self.refill.is_some()
    }

    pub fn pass(&mut self, transaction: u32) {
        if (self.goal.as_ref()).is_some_and(|goal| !goal.seen.sees(transaction)) {
            self.unseen.push(transaction);
        }
    }
}

impl WalLog {
    /// Holds until the log has passed every catalog that it has used.
    pub(super) fn hold_past_catalog(&mut self) -> Result<()> {
        if self.hold.is_none() && self.transaction.is_some() {
            self.events.push_back(Event::Rows);
        }
        let goal = &self.hold.get_or_insert_default().goal;
        let is_past = |goal: &Goal| (self.catalog.iter()).all(|(_, seen)| goal.seen.covers(seen));
        match self.until.is_some() || goal.as_ref().is_some_and(is_past) {
            true => Ok(()),
            false => self.hold_past_present(),
        }
    }

    fn hold_past_present(&mut self) -> Result<()> {
        let (catalog, seen) = self.read_catalog()?.clone();
        let order = self.poller()?.mark()?;
        let hold = self.hold.get_or_insert_default();
        hold.unseen.retain(|&transaction| !seen.sees(transaction));
        hold.goal = Some(Goal {
            catalog,
            seen,
            order,
        });
        Ok(())
    }

    /// Between transactions: does what has become possible at `order`, and says whether the hold
    /// may end there.
    pub(super) fn settle(&mut self, order: u64) -> Result<bool> {
        let goal = self.hold.as_ref().and_then(|hold| hold.goal.as_ref());
        let Some(goal) = goal.filter(|goal| order >= goal.order).cloned() else {
            return Ok(false);
        };
        self.followed.forget_reads();
        let is_complete = self.followed.reconcile(&goal.catalog, Some(&goal.seen));
        self.followed.report_others(&goal.catalog);
        let is_settled = is_complete && self.followed.arrival().is_none();
        if !(is_settled || is_complete && self.start_reading(&goal.catalog)?) {
            self.hold_past_present()?;
        }
        self.settled = Some(goal.seen);
        self.queue_schema_changes();
        Ok(is_settled)
    }

    /// Returns whether some table's arriving partitions are being read now.
    fn start_reading(&mut self, catalog: &Catalog) -> Result<bool> {
        let hold = self.hold.get_or_insert_default();
        let Some((id, table, parts)) = self.followed.arrival() else {
            return Ok(false);
        };
        let started = match catalog.tables.get(&id) {
            Some(described) if hold.postponements < MAX_POSTPONEMENTS => {
                Refill::start(&self.server, table, described, &parts, &hold.unseen)
            }
            _ => Err(copy_again(&table.name, "its partitions keep changing")),
        };
        hold.postponements = match started {
            Ok(None) => hold.postponements + 1,
            _ => 0,
        };
        match started {
            Ok(refill) => hold.refill = refill,
            Err(fault) => self.followed.give_up(id, fault, &mut Changes::default())?,
        }
        Ok(hold.is_reading())
    }

    /// Adds some rows of the partitions that are being read.
    pub(super) fn read_partitions(&mut self, changes: &mut Changes) -> Result<()> {
        self.keep_stream_alive()?;
        let hold = self.hold.get_or_insert_default();
        let Some(mut refill) = hold.refill.take() else {
            return Ok(());
        };
        match refill.read_some(changes) {
            Ok(true) => {
                hold.refill = Some(refill);
                return Ok(());
            }
            Ok(false) => self.followed.arrive(&refill.described, &refill.seen),
            Err(fault) => (self.followed).give_up(refill.described.layout.id, fault, changes)?,
        }
        drop(refill);
        self.queue_schema_changes();
        self.hold_past_present()
    }
}
