//! Small writes from many threads that share one commit.
//!
//! One writer leads at a time, and those that arrive meanwhile wait in a [`queue`]. The next leader
//! [`merge`]s all of them into as few writes as it can, commits once, and answers each with the
//! counts of its own rows. Nobody waits for company, so a lone writer loses nothing.

mod merge;
mod queue;

use std::sync::Arc;

use self::merge::SmallWrite;
pub(crate) use self::queue::Queue;
use self::queue::{Answer, Lead, Ticket};
use super::Transaction;
use crate::replace::{Change, WriteRequest};
use crate::store::Store;
use crate::util::lock;
use crate::{Error, ErrorKind, Result, TableName, WriteReport};

/// The one write of a transaction.
#[derive(Clone)]
pub(super) struct Offer {
    write: Arc<SmallWrite>,
    /// Whether the transaction's draft lacks it.
    is_deferred: bool,
}

impl Transaction {
    /// Lets a small write meet those of other transactions in `queue`.
    pub(crate) fn sharing(self, queue: &Queue) -> Self {
        Self {
            small_writes: queue.clone(),
            ..self
        }
    }

    /// Like [`Self::write`]. If the write is small and stays the only thing that the transaction
    /// does, it may share its commit with those of other threads.
    ///
    /// With `commits_next` the caller promises to commit at once. The work, its errors and its
    /// report may then be left to [`Self::commit`], and the report given here is empty.
    pub fn write_sharing(
        &self,
        name: &TableName,
        request: &WriteRequest,
        change: Change,
        commits_next: bool,
    ) -> Result<WriteReport> {
        let state = self.savepoint();
        let write = match state.steps.is_empty() && state.reads.is_empty() {
            true => SmallWrite::new(&self.table(name)?, request, &change),
            false => None,
        };
        let is_deferred = commits_next && write.is_some();
        let report = match is_deferred {
            true => WriteReport::default(),
            false => self.write(name, request, &mut [Ok(change)].into_iter())?,
        };
        lock(&self.state).offer = write.map(|write| Offer {
            write: Arc::new(write),
            is_deferred,
        });
        Ok(report)
    }

    /// The transaction is about to do more than its one write.
    pub(super) fn withdraw_offer(&self) -> Result<()> {
        match lock(&self.state).offer.take() {
            Some(offer) if offer.is_deferred => Err(Error::internal("a write missed its commit")),
            _ => Ok(()),
        }
    }

    /// What a transaction has read may have changed, which only a commit of its own would notice.
    pub(super) fn take_offer(&self) -> Option<Offer> {
        let mut state = lock(&self.state);
        let offer = state.offer.take();
        offer.filter(|offer| offer.is_deferred || state.reads.is_empty())
    }

    pub(super) fn commit_offer(&self, offer: Offer) -> Result<Vec<WriteReport>> {
        let store = self.store();
        let mut answer = self.small_writes.join(offer.write.clone());
        if let Answer::Lead(lead) = answer {
            answer = lead_others(store, lead, &offer.write);
        }
        let lead = match answer {
            Answer::Done(report) => {
                self.reset();
                return report.map(|report| vec![*report]);
            }
            Answer::Lead(lead) => Some(lead),
            Answer::Alone => None,
        };
        if offer.is_deferred {
            let write = &offer.write;
            let mut input = [Ok(write.change.clone())].into_iter();
            self.write(&write.table, &write.request, &mut input)?;
        }
        // Small writes gather behind the lead until the commit is durable.
        self.commit_and(|| drop(lead))
    }
}

/// Commits the waiting writes along with `own`, and gives the answer to that one.
fn lead_others(store: &Arc<Store>, lead: Lead, own: &Arc<SmallWrite>) -> Answer {
    let others = lead.take_waiting();
    if others.is_empty() {
        return Answer::Lead(lead);
    }
    let writes = others.iter().map(Ticket::write);
    let writes: Vec<&SmallWrite> = [&**own].into_iter().chain(writes).collect();
    let mut answers: Vec<_> = writes.iter().map(|_| Answer::Alone).collect();
    let Ok(transaction) = Transaction::begin(store) else {
        others
            .into_iter()
            .for_each(|other| other.answer(Answer::Alone));
        return Answer::Alone;
    };
    // Whoever is in a write that fails goes alone, and so meets only its own errors.
    let mut groups = merge::groups(&writes);
    groups.retain(|group| merge::write(&transaction, &writes, group).is_ok());
    let committed = transaction.commit_without_upkeep();
    for (position, group) in groups.iter().enumerate() {
        for &member in group {
            answers[member] = match &committed {
                Ok(committed) => {
                    let report = writes[member].share_of(&committed.writes[position]);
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
    drop(lead);
    if let Ok(committed) = committed {
        committed.finish(store);
    }
    own_answer
}
