//! One point to read at, and the snapshots that have been taken for it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use upfuse_storage::TableName;
use upfuse_storage::mirrors::{LiveMirror, MirrorRecord};
use upfuse_storage::transaction::Transaction;
use upfuse_storage::util::{MICROS_PER_SECOND, lock, now_us};

use super::caller::{Caller, Reader};
use super::fresh::{self, CaughtUp};
use super::past::{Past, Snapshot};
use super::time::shown;
use crate::error::Result;

/// By default, the point of one fresh statement.
#[derive(Default)]
pub(super) struct Point {
    past: Option<Past>,
    /// Set if a whole transaction reads here: when it began, on our clock.
    began_us: Option<i64>,
    /// What `@@tidb_current_ts` gave when it was first asked.
    pub current_us: OnceLock<i64>,
    is_read_only: bool,
    caught_up: Option<CaughtUp>,
    /// By mirror, which is its first database in lower case; `None` stands for all other databases.
    snapshots: Mutex<HashMap<Option<String>, Arc<Snapshot>>>,
}

/// What a statement saw of one database: a row of `system.last_read`. Times are microseconds on
/// that database's clock.
#[derive(Clone, PartialEq)]
pub struct ReadInfo {
    /// The database's name, in lower case.
    pub database: String,
    pub(crate) form: &'static str,
    pub(crate) requested_us: Option<i64>,
    /// The read held every change up to this time.
    pub complete_us: i64,
    pub(crate) commit: u64,
    /// The source's clock minus ours.
    clock_offset_us: i64,
}

impl ReadInfo {
    /// For a mirror that does not run in this process: a sentence on how old its data is.
    pub fn staleness(&self) -> Option<String> {
        let age_us = (now_us() + self.clock_offset_us).saturating_sub(self.complete_us);
        (self.form == "stored").then(|| {
            format!(
                "{} is a mirror, read as stored: its data is {:.1} seconds old (complete up to {})",
                self.database,
                age_us.max(0) as f64 / MICROS_PER_SECOND as f64,
                shown(self.complete_us),
            )
        })
    }
}

impl Point {
    pub(super) fn after(caught_up: CaughtUp) -> Arc<Self> {
        Arc::new(Self {
            caught_up: Some(caught_up),
            ..Self::default()
        })
    }

    /// Mirrors that do not run here are read in these states, and not as they are stored now.
    pub(super) fn holding_back(self: Arc<Self>, states: Vec<(String, Snapshot)>) -> Arc<Self> {
        let held = states.into_iter();
        lock(&self.snapshots).extend(held.map(|(mirror, state)| (Some(mirror), Arc::new(state))));
        self
    }

    pub(super) fn of_statement(past: Past) -> Arc<Self> {
        Arc::new(Self {
            past: Some(past),
            ..Self::default()
        })
    }

    pub(super) fn of_fresh_transaction(is_read_only: bool) -> Arc<Self> {
        Arc::new(Self {
            is_read_only,
            began_us: Some(now_us()),
            ..Self::default()
        })
    }

    /// Takes every snapshot that needs no wait at once, to pin it against VACUUM. A timeline that
    /// does not reach the time fails only when it is read, unless none does.
    pub(super) fn of_transaction(caller: &Caller, past: Past) -> Result<Arc<Self>> {
        let (mut snapshots, mut first_failure, mut may_wait) = (HashMap::new(), None, false);
        for timeline in past.mirrors().map(Some).chain([None]) {
            if timeline.is_some_and(|database| past.must_wait(caller, database)) {
                may_wait = true;
                continue;
            }
            match past.snapshot(caller, timeline) {
                Ok(snapshot) => {
                    _ = snapshots.insert(timeline.map(String::from), Arc::new(snapshot))
                }
                Err(failure) => _ = first_failure.get_or_insert(failure),
            }
        }
        if let Some(failure) = first_failure.filter(|_| snapshots.is_empty() && !may_wait) {
            return Err(failure);
        }
        Ok(Arc::new(Self {
            past: Some(past),
            began_us: Some(now_us()),
            snapshots: Mutex::new(snapshots),
            ..Self::default()
        }))
    }

    pub(super) fn past(&self) -> Option<&Past> {
        self.past.as_ref()
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.is_read_only || self.past.is_some()
    }

    pub(super) fn began_us(&self) -> Option<i64> {
        self.began_us
    }

    /// Where to look up `name`; `None` is the statement's own transaction.
    pub(super) fn read(
        &self,
        reader: &Reader,
        name: &TableName,
    ) -> Result<(Option<Transaction>, ReadInfo)> {
        let database = name.database.to_lowercase();
        let (form, snapshot) = match &self.past {
            Some(past) => {
                let timeline = past.timeline_of(&database);
                let take = || past.snapshot(&reader.caller, timeline);
                (past.form, self.snapshot(timeline, take)?)
            }
            None => match reader.caller.database.storage.live_mirrors().get(&database) {
                Some(mirror) => {
                    let timeline = mirror.database().to_lowercase();
                    let take = || self.fresh_snapshot(reader, mirror.as_ref(), &timeline);
                    ("fresh", self.snapshot(Some(&timeline), take)?)
                }
                None => return self.read_stored(reader, name, database),
            },
        };
        if let Some(record) = &snapshot.record {
            fresh::require_copied(record, name)?;
        }
        let used = ReadInfo {
            database,
            form,
            requested_us: snapshot.requested_us,
            complete_us: snapshot.complete_us,
            commit: snapshot.transaction.base_commit(),
            clock_offset_us: 0,
        };
        Ok((Some(snapshot.transaction.clone()), used))
    }

    fn fresh_snapshot(
        &self,
        reader: &Reader,
        mirror: &dyn LiveMirror,
        database: &String,
    ) -> Result<Snapshot> {
        let (transaction, asked_us) = match &self.caught_up {
            Some(done) if done.databases.contains(database) => (done.head.clone(), done.asked_us),
            _ => {
                fresh::catch_up(&reader.caller, mirror, reader.caller.settings.reads.timeout)?;
                (
                    reader.caller.database.storage.begin_at_known_commit()?,
                    reader.started_us,
                )
            }
        };
        let record = MirrorRecord::of(&transaction, database)?;
        Ok(Snapshot {
            record: Some(record.ok_or_else(|| fresh::first_copy(database))?),
            requested_us: None,
            complete_us: asked_us.saturating_add(mirror.clock_offset_us()),
            transaction,
        })
    }

    /// An ordinary database, or a mirror that does not run in this process.
    fn read_stored(
        &self,
        reader: &Reader,
        name: &TableName,
        database: String,
    ) -> Result<(Option<Transaction>, ReadInfo)> {
        let mut used = ReadInfo {
            form: "fresh",
            requested_us: None,
            complete_us: self.began_us.unwrap_or(reader.started_us),
            commit: reader.transaction.base_commit(),
            clock_offset_us: 0,
            database,
        };
        let Some(stored) = MirrorRecord::of(reader.transaction, &used.database)? else {
            return Ok((None, used));
        };
        let timeline = Some(stored.database.to_lowercase());
        let held = lock(&self.snapshots).get(&timeline).cloned();
        let record = held.as_ref().and_then(|held| held.record.as_ref());
        let record = record.unwrap_or(&stored);
        fresh::require_copied(record, name)?;
        used.form = "stored";
        (used.complete_us, used.clock_offset_us) = (record.safe_us, record.clock_offset_us);
        let transaction = held.as_ref().map(|held| held.transaction.clone());
        used.commit = transaction
            .as_ref()
            .map_or(used.commit, Transaction::base_commit);
        Ok((transaction, used))
    }

    fn snapshot(
        &self,
        timeline: Option<&str>,
        take: impl FnOnce() -> Result<Snapshot>,
    ) -> Result<Arc<Snapshot>> {
        let mut snapshots = lock(&self.snapshots);
        let timeline = timeline.map(String::from);
        if let Some(snapshot) = snapshots.get(&timeline) {
            return Ok(snapshot.clone());
        }
        Ok(snapshots
            .entry(timeline)
            .or_insert(Arc::new(take()?))
            .clone())
    }
}
