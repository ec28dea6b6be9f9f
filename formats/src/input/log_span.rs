//! The stretch of a source's log that some changes come from, and whether it fits an earlier one.
//!
//! Positions compare only within one log, and put every snapshot before all changes. The source's
//! times show where that order is wrong.

use serde::{Deserialize, Serialize};

/// MySQL dates a change by the start of its statement, so a long one seems older than it is.
const LONGEST_STATEMENT_MS: i64 = 3_600_000;

/// Where and when a change was made, or a snapshot's row was read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Mark {
    pub time_ms: Option<i64>,
    pub position: String,
    pub log: Log,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Log {
    /// One that goes on after a failover.
    Lasting,
    /// MySQL's, of the server with this id. Each server numbers its own.
    Binlog(Option<u64>),
    /// DMS gives only times.
    Times,
}

/// The ends of a set of changes. Tables store it, so its fields must stay as they are.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogSpan {
    /// The lowest and highest position of any row.
    #[serde(skip)]
    reach: Option<(String, String)>,
    /// The change with the highest position, and the first and last by their times.
    highest: Option<Mark>,
    earliest: Option<Mark>,
    latest: Option<Mark>,
    /// The starts of the first and last snapshot.
    first_snapshot: Option<Mark>,
    last_snapshot: Option<Mark>,
}

/// Why positions would put changes in the wrong order.
#[derive(Debug, PartialEq)]
pub enum Disorder {
    /// A snapshot was taken after changes that it would lose to.
    SecondSnapshot,
    /// The log started again, at lower positions.
    NewLog,
}

fn keep(kept: &mut Option<Mark>, mark: &Mark, is_better: impl Fn(&Mark) -> bool) {
    if kept.as_ref().is_none_or(is_better) {
        *kept = Some(mark.clone());
    }
}

impl Mark {
    /// A position without the tier that puts snapshots first.
    fn in_log(&self) -> &str {
        self.position.get(1..).unwrap_or_default()
    }

    fn binlog_file(&self) -> Option<&str> {
        self.position.split(' ').nth(1)
    }
}

impl LogSpan {
    pub(super) fn add_position(&mut self, position: &str) {
        match &mut self.reach {
            None => self.reach = Some((position.into(), position.into())),
            Some((lowest, _)) if position < lowest.as_str() => position.clone_into(lowest),
            Some((_, highest)) if position > highest.as_str() => position.clone_into(highest),
            Some(_) => {}
        }
    }

    pub(super) fn add_change(&mut self, mark: &Mark) {
        keep(&mut self.highest, mark, |it| mark.position > it.position);
        if mark.time_ms.is_some() {
            keep(&mut self.earliest, mark, |it| mark < it);
            keep(&mut self.latest, mark, |it| mark > it);
        }
    }

    /// The rows of one snapshot have one position.
    pub(super) fn add_snapshot(&mut self, mark: &Mark) {
        if mark.time_ms.is_some() {
            keep(&mut self.first_snapshot, mark, |it| mark < it);
            keep(&mut self.last_snapshot, mark, |it| {
                match mark.position == it.position {
                    true => mark < it,
                    false => mark > it,
                }
            });
        }
    }

    /// Widens the span to hold `other`.
    pub fn merge(&mut self, other: &Self) {
        if let Some((lowest, highest)) = &other.reach {
            self.add_position(lowest);
            self.add_position(highest);
        }
        for mark in [&other.highest, &other.earliest, &other.latest] {
            mark.iter().for_each(|mark| self.add_change(mark));
        }
        for mark in [&other.first_snapshot, &other.last_snapshot] {
            mark.iter().for_each(|mark| self.add_snapshot(mark));
        }
    }

    /// Whether every row comes before the highest change of `applied`.
    pub fn is_before(&self, applied: &Self) -> bool {
        let ends = self.reach.as_ref().zip(applied.highest.as_ref());
        ends.is_some_and(|((_, highest), end)| *highest < end.position)
    }

    /// Whether the highest change of `applied` lies within this span.
    pub fn holds_end_of(&self, applied: &Self) -> bool {
        let ends = self.reach.as_ref().zip(applied.highest.as_ref());
        ends.is_some_and(|((lowest, highest), end)| (lowest..=highest).contains(&&end.position))
    }

    /// What would go wrong if these changes were ordered with those `applied` by their positions.
    pub fn disorder(&self, applied: &Self) -> Option<Disorder> {
        let mut all = applied.clone();
        all.merge(self);
        if all.has_new_log() {
            return Some(Disorder::NewLog);
        }
        // A snapshot that was let in once does not hold up the changes that follow it.
        let is_news = self.last_snapshot.is_some() || !applied.has_second_snapshot();
        (is_news && all.has_second_snapshot() || self.has_snapshot_after(applied))
            .then_some(Disorder::SecondSnapshot)
    }

    fn has_new_log(&self) -> bool {
        let (Some(latest), Some(highest)) = (&self.latest, &self.highest) else {
            return false;
        };
        let (Log::Binlog(one), Log::Binlog(other)) = (&latest.log, &highest.log) else {
            return false;
        };
        let times = latest.time_ms.zip(highest.time_ms);
        let lead = times.map_or(0, |(latest, highest)| latest.saturating_sub(highest));
        let is_elsewhere = one.zip(*other).is_some_and(|(one, other)| one != other)
            || latest.binlog_file() < highest.binlog_file();
        lead > 0 && is_elsewhere || lead > LONGEST_STATEMENT_MS
    }

    /// The first snapshot may be read after changes that rightly follow it. So may one that was
    /// begun again, but no change is older than the start of that.
    fn has_second_snapshot(&self) -> bool {
        let (Some(first), Some(last), Some(change)) =
            (&self.first_snapshot, &self.last_snapshot, &self.earliest)
        else {
            return false;
        };
        first.position != last.position
            && change.time_ms < last.time_ms
            && change.position > last.position
    }

    /// Whether a snapshot that `applied` has not seen follows all its changes, both in time and in
    /// the log, and yet sorts before them.
    fn has_snapshot_after(&self, applied: &Self) -> bool {
        let (Some(snapshot), Some(latest), Some(highest)) =
            (&self.last_snapshot, &applied.latest, &applied.highest)
        else {
            return false;
        };
        let mut seen = applied.first_snapshot.iter();
        snapshot.log == Log::Lasting
            && !seen.any(|first| first.position == snapshot.position)
            && snapshot.time_ms > latest.time_ms
            && snapshot.in_log() > highest.in_log()
            && snapshot.position < highest.position
    }
}
