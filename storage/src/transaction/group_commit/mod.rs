//! Group commit: small writes from many threads share one commit.
//!
//! One writer leads at a time, and those that arrive meanwhile wait in a [`queue`]. The next leader
//! [`merge`]s all of them into as few writes as it can, commits once, and answers each with the
//! counts of its own rows. There is no delay to gather a group, so a lone writer loses nothing.

mod merge;
mod queue;

use std::sync::Arc;

use self::merge::SmallWrite;
pub(crate) use self::queue::CommitQueue;
use self::queue::{Answer, Follower, Leader};
use super::Transaction;
use crate::replace::{Change, WriteRequest};
use crate::store::{Footprint, Store};
use crate::util::lock;
use crate::{Error, ErrorKind, Result, TableName, WriteReport};

/// A transaction's only write, which may join a group commit.
#[derive(Clone)]
pub(super) struct Candidate {
    write: Arc<SmallWrite>,
    /// Whether the transaction's draft lacks it.
    is_deferred: bool,
}

impl Candidate {
    pub(super) fn footprint(&self) -> Footprint {
        self.write.footprint()
    }
}

impl Transaction {
    /// Lets a small write join a group commit with the other transactions of `queue`.
    pub(crate) fn with_group_commit(self, queue: &CommitQueue) -> Self {
        Self {
            commit_queue: queue.clone(),
            ..self
        }
    }

    /// Like [`Self::write`]. If the write is small and stays the only thing that the transaction
    /// does, it may share its commit with those of other threads.
    ///
    /// With `commits_next` the caller promises to commit at once. The work, its errors and its
    /// report may then be left to [`Self::commit`], and the report given here is empty.
    pub fn write_in_group(
        &self,
        name: &TableName,
        request: &WriteRequest,
        change: Change,
        commits_next: bool,
    ) -> Result<WriteReport> {
        // A leader may be waiting for the writer that has a turn, so that one must not wait for it.
        let may_join = lock(&self.state).steps.is_empty() && self.contender.stored_turn().is_none();
        let write = match may_join {
            true => SmallWrite::new(self, &self.table(name)?, request, &change),
            false => None,
        };
        let is_deferred = commits_next && write.is_some();
        let report = match is_deferred {
            true => WriteReport::default(),
            false => self.write(name, request, &mut [Ok(change)].into_iter())?,
        };
        lock(&self.state).candidate = write.map(|write| Candidate {
            write: Arc::new(write),
            is_deferred,
        });
        Ok(report)
    }

    /// The transaction is about to do more than its one write.
    pub(super) fn leave_group_commit(&self) -> Result<()> {
        match lock(&self.state).candidate.take() {
            Some(candidate) if candidate.is_deferred => {
                Err(Error::internal("a write missed its commit"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn has_deferred_write(&self) -> bool {
        let candidate = &lock(&self.state).candidate;
        (candidate.as_ref()).is_some_and(|candidate| candidate.is_deferred)
    }

    /// A leader checks all reads from one commit, so the transaction must not have moved.
    pub(super) fn take_candidate(&self) -> Option<Candidate> {
        let mut state = lock(&self.state);
        let candidate = state.candidate.take();
        candidate.filter(|candidate| {
            let has_moved = candidate.write.base.number != state.draft.base.number;
            candidate.is_deferred || !has_moved || self.reads.is_empty()
        })
    }

    pub(super) fn commit_in_group(&self, candidate: Candidate) -> Result<Vec<WriteReport>> {
        let store = self.store();
        let mut answer = self.commit_queue.join(candidate.write.clone());
        if let Answer::Leader(leader) = answer {
            answer = lead_group(store, leader, &candidate.write);
        }
        let leader = match answer {
            Answer::Done(report) => {
                self.reset();
                return report.map(|report| vec![*report]);
            }
            Answer::Leader(leader) => Some(leader),
            Answer::Alone => None,
        };
        if candidate.is_deferred {
            let write = &candidate.write;
            // A write that is stale finds out before it does any work.
            if !self.reads.is_empty() {
                self.move_to_known_commit()?;
            }
            let change = match self.draft().base.number == write.base.number {
                true => write.change.clone(),
                false => write.placed_in(&self.table(&write.table)?)?,
            };
            self.write(&write.table, &write.request, &mut [Ok(change)].into_iter())?;
        }
        // Small writes gather behind the leader until the commit is durable.
        self.commit_and_notify(|| drop(leader))
    }
}

/// Commits the waiting writes along with `own`, and gives the answer to that one.
fn lead_group(store: &Arc<Store>, leader: Leader, own: &Arc<SmallWrite>) -> Answer {
    let others = leader.take_waiting();
    if others.is_empty() {
        return Answer::Leader(leader);
    }
    let writes = others.iter().map(Follower::write);
    let writes: Vec<&SmallWrite> = [&**own].into_iter().chain(writes).collect();
    let mut answers: Vec<_> = writes.iter().map(|_| Answer::Alone).collect();
    let Ok(transaction) = Transaction::begin(store) else {
        others
            .into_iter()
            .for_each(|other| other.answer(Answer::Alone));
        return Answer::Alone;
    };
    // The members of a merged write that fails retry alone, so each sees only its own errors.
    let mut groups = merge::groups(&writes);
    groups.retain_mut(|group| merge::write(&transaction, &writes, group).is_ok());
    let committed = transaction.commit_without_upkeep();
    for (position, group) in groups.iter().enumerate() {
        for &member in group {
            answers[member] = match &committed {
                Ok(committed) => {
                    let report = writes[member].own_report(&committed.writes[position]);
                    store.metrics.commit().shared_writes.inc();
                    Answer::Done(Ok(Box::new(report)))
                }
                // The commit may have taken effect, so nobody may repeat it.
                Err(error) if error.kind() == ErrorKind::Io => Answer::Done(Err(error.clone())),
                Err(_) => Answer::Alone,
            };
        }
    }
    let own_answer = answers.remove(0);
    for (other, answer) in others.into_iter().zip(answers) {
        other.answer(answer);
    }
    drop(leader);
    if let Ok(committed) = committed {
        committed.finish(store);
    }
    own_answer
}
