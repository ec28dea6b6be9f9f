//! What a server remembers of its own commits, since a commit cannot hold the time that it takes.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::Durations;
use crate::TableName;
use crate::util::lock;

const RECENT_COMMITS: usize = 8192;
const SLOW_COMMITS: usize = 50;
const SLOW_COMMITS_KEPT_FOR: Duration = Duration::from_secs(3600);

/// The times that all writes of one commit share.
#[derive(Clone, Copy, Debug)]
pub struct CommitTimes {
    /// Syncing files and publishing the commit.
    pub commit: Duration,
    /// Upkeep after it.
    pub upkeep: Duration,
}

/// The latest commits of this process, and its slowest of the last hour.
#[derive(Default)]
pub struct Trace(Mutex<Commits>);

#[derive(Default)]
struct Commits {
    recent: VecDeque<(u64, CommitTimes)>,
    /// Slowest first.
    slow: Vec<Slow>,
    writes: Durations,
}

struct Slow {
    commit: u64,
    table: TableName,
    elapsed: Duration,
    times: CommitTimes,
    ended: Instant,
}

impl Trace {
    pub(super) fn record(
        &self,
        commit: u64,
        table: &TableName,
        elapsed: Duration,
        times: CommitTimes,
    ) {
        let Commits { recent, slow, .. } = &mut *lock(&self.0);
        if recent.back().is_none_or(|(last, _)| *last != commit) {
            if recent.len() == RECENT_COMMITS {
                recent.pop_front();
            }
            recent.push_back((commit, times));
        }
        let now = Instant::now();
        let is_same = |other: &Slow| other.commit == commit && other.table == *table;
        slow.retain(|other| {
            now - other.ended < SLOW_COMMITS_KEPT_FOR
                && !(is_same(other) && other.elapsed < elapsed)
        });
        let place = slow.partition_point(|other| other.elapsed >= elapsed);
        if place < SLOW_COMMITS && !slow.iter().any(is_same) {
            let entry = Slow {
                commit,
                table: table.clone(),
                elapsed,
                times,
                ended: now,
            };
            slow.insert(place, entry);
            slow.truncate(SLOW_COMMITS);
        }
    }

    pub(super) fn observe_write(&self, elapsed: Duration) {
        lock(&self.0).writes.observe(elapsed);
    }

    /// The times of the writes since the last call.
    pub fn take_write_times(&self) -> Durations {
        std::mem::take(&mut lock(&self.0).writes)
    }

    /// `None` for another process's commit, and for one that is forgotten.
    pub fn times(&self, commit: u64) -> Option<CommitTimes> {
        let Commits { recent, slow, .. } = &*lock(&self.0);
        let slow = slow.iter().map(|slow| (slow.commit, slow.times));
        let mut known = slow.chain(recent.iter().rev().copied());
        known.find_map(|(number, times)| (number == commit).then_some(times))
    }

    /// The commits with the slowest writes, slowest first, each with the table written.
    pub fn slowest(&self) -> Vec<(u64, TableName)> {
        let commits = lock(&self.0);
        let slow = commits.slow.iter();
        slow.filter(|slow| slow.ended.elapsed() < SLOW_COMMITS_KEPT_FOR)
            .map(|slow| (slow.commit, slow.table.clone()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_commit_outlasts_any_number_of_quick_ones() {
        let (trace, table) = (Trace::default(), TableName::from("t"));
        let record = |commit, millis| {
            let elapsed = Duration::from_millis(millis);
            let times = CommitTimes {
                commit: elapsed,
                upkeep: Duration::ZERO,
            };
            trace.record(commit, &table, elapsed, times);
        };
        (1..=100).for_each(|commit| record(commit, 2));
        [5, 900, 7]
            .into_iter()
            .for_each(|millis| record(101, millis));
        (102..10_000).for_each(|commit| record(commit, 1));
        let slowest: Vec<_> = trace
            .slowest()
            .into_iter()
            .map(|(commit, _)| commit)
            .collect();
        assert_eq!(
            (&slowest[..2], slowest.len()),
            (&[101, 1][..], SLOW_COMMITS)
        );
        assert_eq!(trace.times(101).unwrap().commit.as_millis(), 900);
        assert!(trace.times(9_999).is_some() && trace.times(102).is_none());
    }
}
