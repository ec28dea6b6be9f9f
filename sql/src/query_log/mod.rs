//! The statements that a server's clients have run, for `system.query_log` and the dashboard.
//!
//! The log lies in memory, and every part of it has a bound. The slowest and the failed statements
//! are kept apart from the newest, so that no number of quick ones pushes them out.

mod profile;

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use upfuse_storage::util::{MICROS_PER_SECOND, lock};

pub use self::profile::{Measured, Profile};

const NEWEST: usize = 1000;
const FAILED: usize = 100;
/// Of writes, and again of the rest.
const SLOWEST_PER_HOUR: usize = 20;
const HOURS: i64 = 24;
const HOUR_US: i64 = 3600 * MICROS_PER_SECOND;
/// A quicker statement never counts among the slowest, so nothing is spent on its plan.
const SLOW: Duration = Duration::from_millis(10);
const ERROR_BYTES: usize = 1 << 10;

/// A statement that has ended.
pub struct LoggedQuery {
    /// As in SHOW PROCESSLIST.
    pub id: String,
    /// The id of its connection.
    pub connection: u32,
    /// Who ran it.
    pub user: String,
    /// Tells that user from a later one of the same name. `None` for root.
    pub password_hash: Option<String>,
    /// The session's current database.
    pub database: String,
    /// In microseconds since 1970.
    pub started_us: i64,
    /// Until its last row was sent.
    pub elapsed: Duration,
    /// Its text, of which the log keeps [`Self::SQL_BYTES`].
    pub sql: String,
    /// How it ended.
    pub ending: Ending,
    /// How many rows it gave, if it is a statement that gives any.
    pub rows_returned: Option<u64>,
    /// How many rows it added, replaced and deleted, if it is a write that succeeded.
    pub rows_written: Option<u64>,
    /// MySQL's code, and the message.
    pub error: Option<(u16, String)>,
    /// What its queries did.
    pub profile: Arc<Profile>,
}

/// A logged statement, and as much of its profile as some user may see.
pub type SeenQuery = (Arc<LoggedQuery>, Measured);

/// How a statement ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// With no error.
    Finished,
    /// With an error of its own.
    Failed,
    /// By KILL, by a shutdown, or because its client left.
    Cancelled,
    /// At its time limit.
    TimedOut,
}

/// The newest, the failed and the slowest statements.
#[derive(Default)]
pub struct QueryLog(Mutex<Lists>);

#[derive(Default)]
struct Lists {
    newest: VecDeque<Arc<LoggedQuery>>,
    failed: VecDeque<Arc<LoggedQuery>>,
    /// By the hour of their end, and whether they are writes; slowest first. Only these have plans.
    slowest: BTreeMap<(i64, bool), Vec<Arc<LoggedQuery>>>,
}

impl LoggedQuery {
    /// How much of a statement's text is kept.
    pub const SQL_BYTES: usize = 4 << 10;

    /// In microseconds since 1970.
    pub fn ended_us(&self) -> i64 {
        self.started_us + self.elapsed.as_micros() as i64
    }
}

impl Ending {
    /// As `system.query_log` shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::TimedOut => "timed out",
        }
    }
}

impl QueryLog {
    /// Adds a statement, and forgets those that it displaces.
    pub fn record(&self, mut query: LoggedQuery) {
        shorten(&mut query.sql, LoggedQuery::SQL_BYTES);
        if let Some((_, message)) = &mut query.error {
            shorten(message, ERROR_BYTES);
        }
        let query = Arc::new(query);
        let mut lists = lock(&self.0);
        match query.elapsed >= SLOW {
            true => lists.rank(&query),
            false => query.profile.forget_plans(),
        }
        if query.ending != Ending::Finished {
            push_within(&mut lists.failed, query.clone(), FAILED);
        }
        push_within(&mut lists.newest, query, NEWEST);
    }

    /// Each statement once, the earliest start first.
    pub(crate) fn list(&self, now_us: i64) -> Vec<Arc<LoggedQuery>> {
        let mut all: Vec<_> = {
            let mut lists = lock(&self.0);
            lists.expire(now_us / HOUR_US);
            let slowest = lists.slowest.values().flatten();
            let all = slowest.chain(&lists.failed).chain(&lists.newest);
            all.cloned().collect()
        };
        all.sort_by(|a, b| (a.started_us, &a.id).cmp(&(b.started_us, &b.id)));
        all.dedup_by(|a, b| Arc::ptr_eq(a, b));
        all
    }

    /// Forgets the statements that had begun by then. Their text, plans and errors may quote values.
    pub(crate) fn erase_until(&self, time_us: i64) {
        let is_later = |query: &Arc<LoggedQuery>| query.started_us > time_us;
        let mut lists = lock(&self.0);
        lists.newest.retain(is_later);
        lists.failed.retain(is_later);
        (lists.slowest.values_mut()).for_each(|ranked| ranked.retain(is_later));
    }
}

impl Lists {
    fn rank(&mut self, query: &Arc<LoggedQuery>) {
        let hour = query.ended_us() / HOUR_US;
        self.expire(hour);
        let is_write = query.rows_written.is_some();
        let ranked = self.slowest.entry((hour, is_write)).or_default();
        ranked.push(query.clone());
        ranked.sort_by_key(|query| Reverse(query.elapsed));
        for displaced in ranked.drain(ranked.len().min(SLOWEST_PER_HOUR)..) {
            displaced.profile.forget_plans();
        }
    }

    fn expire(&mut self, present_hour: i64) {
        let is_old = |(hour, _): &(i64, bool)| *hour < present_hour - HOURS;
        while let Some(oldest) = self.slowest.first_entry().filter(|it| is_old(it.key())) {
            (oldest.remove().iter()).for_each(|query| query.profile.forget_plans());
        }
    }
}

fn push_within<T>(list: &mut VecDeque<T>, item: T, limit: usize) {
    if list.len() == limit {
        list.pop_front();
    }
    list.push_back(item);
}

/// Cuts off what is beyond `bytes`, marks the cut, and frees the rest.
fn shorten(text: &mut String, bytes: usize) {
    if text.len() > bytes {
        *text = format!("{}…", &text[..text.floor_char_boundary(bytes)]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hour_keeps_its_slowest_for_a_day_and_no_others_keep_a_plan() {
        let (log, mut random) = (QueryLog::default(), fastrand::Rng::with_seed(1));
        let mut kept = Vec::new();
        for hour in 0..30 {
            let mut millis: Vec<u64> = (0..100).collect();
            random.shuffle(&mut millis);
            for (millis, is_write) in millis.into_iter().flat_map(|it| [(it, false), (it, true)]) {
                let (id, profile) = (format!("{hour} {millis} {is_write}"), Profile::default());
                profile.add(Duration::ZERO, None, Some("plan".to_owned()));
                if hour >= 5 && millis >= 80 {
                    kept.push(id.clone());
                }
                log.record(LoggedQuery {
                    id,
                    connection: 1,
                    user: String::new(),
                    password_hash: None,
                    database: String::new(),
                    started_us: hour * HOUR_US,
                    elapsed: Duration::from_millis(millis * if is_write { 9 } else { 1 }),
                    sql: String::new(),
                    ending: Ending::Finished,
                    rows_returned: None,
                    rows_written: is_write.then_some(1),
                    error: None,
                    profile: Arc::new(profile),
                });
            }
        }
        let with_plans = |hour: i64| {
            let listed = log.list(hour * HOUR_US).into_iter();
            let listed = listed.filter(|query| query.profile.measured().plan.is_some());
            let mut ids: Vec<_> = listed.map(|query| query.id.clone()).collect();
            ids.sort();
            ids
        };
        kept.sort();
        assert_eq!(with_plans(29), kept);
        assert!(with_plans(54).is_empty());
        assert_eq!(log.list(54 * HOUR_US).len(), NEWEST);
    }
}
