//! From a time to a commit: the newest one that holds nothing later.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use datafusion::sql::sqlparser::ast::Query;
use upfuse_storage::mirrors::{MirrorRecord, NotFresh};
use upfuse_storage::transaction::{CommitInfo, Rewound, Transaction};
use upfuse_storage::util::now_us;
use upfuse_storage::{ErrorKind, TableName};

use super::caller::Caller;
use super::fresh;
use super::time::{Span, shown};
use crate::database_state::DatabaseState;
use crate::error::{Failure, Result, failure, invalid};
use crate::resolve;

/// A clock's offset is measured over a network, so a time that is this little ahead may already
/// have passed on the source. It is waited for, and not refused.
const CLOCK_TOLERANCE_US: i64 = 250_000;

/// The clocks of all timelines at one moment, and the one that a read's times are on.
pub(crate) struct Clocks {
    /// By mirror, which is its first database in lower case: its source's clock minus ours.
    offsets_us: BTreeMap<String, i64>,
    /// The mirror of each mirrored database.
    timelines: BTreeMap<String, String>,
    /// The tables that the read names. `None` if it may read any.
    named: Option<Vec<TableName>>,
    /// The mirrors that the read may need. Its clock is that of the first, or else ours.
    needed: Vec<String>,
    pub offset_us: i64,
    pub now_us: i64,
}

/// A time in the past, on the clock of the read.
pub(super) struct Past {
    pub form: &'static str,
    pub time_us: i64,
    /// A mirror that is complete up to here is not waited for.
    earliest_us: i64,
    clocks: Clocks,
}

/// One timeline at one point.
pub(super) struct Snapshot {
    pub transaction: Transaction,
    pub record: Option<MirrorRecord>,
    pub requested_us: Option<i64>,
    /// It holds every change up to this time.
    pub complete_us: i64,
}

impl Clocks {
    /// For a query, with its current database; without one, for a read of anything.
    pub(crate) fn of(
        database: &DatabaseState,
        head: &Transaction,
        query: Option<(&Query, &str)>,
    ) -> Result<Self> {
        let (mut offsets_us, mut timelines) = (BTreeMap::new(), BTreeMap::new());
        let mut add = |first: &str, others: &[String], offset_us| {
            let mirror = first.to_lowercase();
            let parts = others.iter().map(|other| other.to_lowercase());
            timelines.extend(parts.chain([mirror.clone()]).map(|it| (it, mirror.clone())));
            offsets_us.insert(mirror, offset_us);
        };
        for record in MirrorRecord::all(head)? {
            add(&record.database, &record.others, record.clock_offset_us);
        }
        for mirror in database.storage.live_mirrors().all().iter() {
            add(mirror.database(), mirror.others(), mirror.clock_offset_us());
        }
        let mut needed: Vec<String> = offsets_us.keys().cloned().collect();
        let named = query.map(|(query, current)| match needed.is_empty() {
            true => Vec::new(),
            false => resolve::named_tables(query, current, head),
        });
        if let Some(named) = &named {
            let timeline = |name: &TableName| timelines.get(&name.database.to_lowercase());
            needed.retain(|mirror| named.iter().any(|name| timeline(name) == Some(mirror)));
        }
        let offset_us = needed.first().map_or(0, |first| offsets_us[first]);
        // The safe time has passed on the source, whatever the measured offset says.
        let first = needed
            .first()
            .and_then(|first| database.storage.live_mirrors().get(first));
        let safe_us = first.and_then(|mirror| mirror.safe_us()).unwrap_or(0);
        Ok(Self {
            offsets_us,
            needed,
            timelines,
            named,
            offset_us,
            now_us: now_us().saturating_add(offset_us).max(safe_us),
        })
    }

    /// What to add to a time of the read to have it on a timeline's clock.
    fn shift_us(&self, timeline: Option<&str>) -> i64 {
        let offset_us = timeline.and_then(|database| self.offsets_us.get(database));
        offset_us.unwrap_or(&0).saturating_sub(self.offset_us)
    }

    /// Returns once the time has passed. One that is clearly in the future is an error.
    pub(super) fn require_passed(&self, time_us: i64) -> Result<()> {
        match time_us.saturating_sub(self.now_us) {
            ..=0 => {}
            ahead_us @ ..=CLOCK_TOLERANCE_US => {
                std::thread::sleep(Duration::from_micros(ahead_us as u64))
            }
            _ => {
                return Err(invalid(format!(
                    "cannot read at {}, which is in the future: it is now {}",
                    shown(time_us),
                    shown(self.now_us)
                )));
            }
        }
        Ok(())
    }
}

impl Past {
    pub(super) fn new(
        caller: &Caller,
        form: &'static str,
        clocks: Clocks,
        span: Span,
    ) -> Result<Self> {
        clocks.require_passed(span.earliest_us)?;
        let mut past = Self::at(form, clocks, span.earliest_us);
        if span.earliest_us < span.latest_us {
            if past.clocks.named.is_some() {
                // Waiting first lets the read see the changes that arrive meanwhile.
                let behind = past.clocks.needed.iter();
                let behind = behind.filter(|database| past.must_wait(caller, database));
                let live = behind
                    .filter_map(|database| caller.database.storage.live_mirrors().get(database));
                fresh::catch_up_all(caller, &live.collect::<Vec<_>>())?;
            }
            let safe_us = past.least_safe_us(caller)?;
            past.time_us = safe_us.clamp(span.earliest_us, span.latest_us);
        }
        Ok(past)
    }

    pub(super) fn at(form: &'static str, clocks: Clocks, time_us: i64) -> Self {
        Self {
            form,
            time_us,
            earliest_us: time_us,
            clocks,
        }
    }

    pub(super) fn mirrors(&self) -> impl Iterator<Item = &str> {
        self.clocks.offsets_us.keys().map(String::as_str)
    }

    /// The mirror that a database belongs to, if any.
    pub(super) fn timeline_of(&self, database: &str) -> Option<&str> {
        self.clocks.timelines.get(database).map(String::as_str)
    }

    /// Ordinary tables are complete up to now. A mirror's newest commit counts as a whole, even if
    /// its safe time lies inside it. A table that is being copied again is complete only up to its
    /// last exact state.
    fn least_safe_us(&self, caller: &Caller) -> Result<i64> {
        let mut least_us = None;
        for database in &self.clocks.needed {
            let live = caller.database.storage.live_mirrors().get(database);
            let safe_us = live.and_then(|mirror| mirror.safe_us());
            // After the safe time, so that this commit holds all that it promises.
            let record = MirrorRecord::at(&caller.database.storage.known_commit()?, database)?;
            let stored_us = record.as_ref().map(|it| it.safe_us.max(it.last_change_us));
            let shift_us = self.clocks.shift_us(Some(database));
            let exact_us = (record.iter())
                .flat_map(|record| last_exact_times(record, self.clocks.named.as_deref()))
                .filter(|exact_us| exact_us.saturating_sub(shift_us) >= self.earliest_us);
            let safe_us = exact_us.fold(safe_us.max(stored_us).unwrap_or(0), i64::min);
            let safe_us = safe_us.saturating_sub(shift_us);
            least_us = Some(safe_us.min(least_us.unwrap_or(i64::MAX)));
        }
        Ok(least_us.unwrap_or(self.clocks.now_us))
    }

    pub(super) fn must_wait(&self, caller: &Caller, database: &str) -> bool {
        let Some(mirror) = caller.database.storage.live_mirrors().get(database) else {
            return false;
        };
        let needed_us = self
            .earliest_us
            .saturating_add(self.clocks.shift_us(Some(database)));
        // A mirror that has only just started may not have taken up its stored safe time.
        let stored_us = || {
            let commit = caller.database.storage.known_commit().ok()?;
            Some(MirrorRecord::at(&commit, database).ok()??.safe_us)
        };
        mirror.safe_us().or_else(stored_us) < Some(needed_us)
    }

    /// The state at this time of a mirror, or of all other databases.
    pub(super) fn snapshot(&self, caller: &Caller, timeline: Option<&str>) -> Result<Snapshot> {
        let time_us = self.time_us.saturating_add(self.clocks.shift_us(timeline));
        if let Some(database) = timeline {
            let is_live = self.wait(caller, database)?;
            return mirror_at(caller, database, time_us, is_live);
        }
        let storage = &caller.database.storage;
        match storage.rewind(|commit| Ok(commit.time_us() <= time_us))? {
            Rewound::Found { transaction, .. } => Ok(Snapshot {
                transaction,
                record: None,
                requested_us: Some(time_us),
                complete_us: time_us,
            }),
            Rewound::BeforeHistory(oldest) => {
                let start_us = oldest.map(|oldest| oldest.time_us());
                Err(before_history("the database", time_us, start_us))
            }
        }
    }

    /// Returns once the mirror's safe time suffices, and says whether the mirror runs here.
    fn wait(&self, caller: &Caller, database: &str) -> Result<bool> {
        let Some(mirror) = caller.database.storage.live_mirrors().get(database) else {
            return Ok(false);
        };
        let (started, timeout) = (Instant::now(), caller.settings.reads.timeout);
        if !self.must_wait(caller, database) {
            caller
                .database
                .storage
                .live_mirrors()
                .count_skipped(database);
            return Ok(true);
        }
        let mut pause = Duration::ZERO;
        // One round is enough, unless the measured clock offset is too large.
        while self.must_wait(caller, database) {
            std::thread::sleep(pause);
            pause = (pause * 2).clamp(Duration::from_millis(1), Duration::from_millis(100));
            let left = timeout.checked_sub(started.elapsed());
            let left = left.ok_or_else(|| fresh::not_fresh(caller, &*mirror, NotFresh::Behind))?;
            fresh::catch_up(caller, &*mirror, left)?;
        }
        Ok(true)
    }
}

/// Those of the tables that await a copy, among the `named` ones or else among all.
fn last_exact_times(record: &MirrorRecord, named: Option<&[TableName]>) -> Vec<i64> {
    match named {
        Some(named) => Vec::from_iter(named.iter().filter_map(|name| record.copy_of(name)?.1)),
        None => Vec::from_iter(record.hidden.iter().filter_map(|it| it.exact_until_us)),
    }
}

/// For each mirror that does not run here, and is copying a table of `query` again: the last commit
/// that had all the query's tables exact.
pub(super) fn last_exact_states(
    caller: &Caller,
    head: &Transaction,
    query: &Query,
) -> Result<Vec<(String, Snapshot)>> {
    let (storage, mut states) = (&caller.database.storage, Vec::new());
    for record in MirrorRecord::all(head)? {
        let database = record.database.to_lowercase();
        if record.hidden.is_empty() || storage.live_mirrors().get(&database).is_some() {
            continue;
        }
        let named = resolve::named_tables(query, &caller.settings.database, head);
        let Some(time_us) = last_exact_times(&record, Some(&named)).into_iter().min() else {
            continue;
        };
        let is_early = |commit: &CommitInfo| {
            Ok(MirrorRecord::at(commit, &database)?.is_none_or(|it| it.last_change_us <= time_us))
        };
        if let Rewound::Found { transaction, .. } = storage.rewind(is_early)?
            && let Some(then) = MirrorRecord::of(&transaction, &database)?
        {
            let snapshot = Snapshot {
                transaction,
                requested_us: None,
                complete_us: then.safe_us,
                record: Some(then),
            };
            states.push((database, snapshot));
        }
    }
    Ok(states)
}

fn mirror_at(caller: &Caller, database: &str, time_us: i64, is_live: bool) -> Result<Snapshot> {
    let copied = |commit: &CommitInfo| -> upfuse_storage::Result<_> {
        Ok(MirrorRecord::at(commit, database)?.filter(|record| !record.position.is_empty()))
    };
    let too_early = |oldest: Option<CommitInfo>| -> Result<Snapshot> {
        let record = oldest.as_ref().map(copied).transpose()?.flatten();
        let start_us = record.map(|record| record.last_change_us);
        Err(before_history(
            &format!("mirror {database}"),
            time_us,
            start_us,
        ))
    };
    let is_early = |commit: &CommitInfo| {
        Ok(copied(commit)?.is_none_or(|record| record.last_change_us <= time_us))
    };
    let (transaction, commit, next) = match caller.database.storage.rewind(is_early)? {
        Rewound::Found {
            transaction,
            commit,
            next,
        } => (transaction, commit, next),
        Rewound::BeforeHistory(oldest) => return too_early(oldest),
    };
    let record = match (copied(&commit)?, &next) {
        (Some(record), _) => record,
        (None, Some(_)) => return too_early(next),
        (None, None) => return Err(fresh::first_copy(database)),
    };
    let next = next.as_ref().map(copied).transpose()?.flatten();
    let complete_us = match &next {
        Some(next) => record.safe_us.max(next.first_change_us.saturating_sub(1)),
        None if is_live => time_us,
        None => record.safe_us,
    };
    let grain = caller.settings.reads.grain;
    if time_us.saturating_sub(complete_us) > grain.as_micros() as i64 {
        let remedy = match next {
            Some(next) => format!(
                "The changes after it were applied as one batch, which ends at {}: read at either end",
                shown(next.last_change_us)
            ),
            None => "The mirror does not run in this process: read at that time".to_owned(),
        };
        return Err(invalid(format!(
            "cannot read mirror {database} at {}: the nearest commit is complete only up to {}, \
             which is further back than the grain of {grain:?}. {remedy}, or raise stale_read_grain",
            shown(time_us),
            shown(complete_us),
        )));
    }
    Ok(Snapshot {
        transaction,
        record: Some(record),
        requested_us: Some(time_us),
        complete_us: complete_us.min(time_us),
    })
}

fn before_history(what: &str, time_us: i64, start_us: Option<i64>) -> Failure {
    let start = start_us.map(|start_us| format!(", which begins at {}", shown(start_us)));
    let message = format!(
        "cannot read at {}: that is before the retained history of {what}{}",
        shown(time_us),
        start.unwrap_or_default()
    );
    failure(ErrorKind::Expired, message)
}
