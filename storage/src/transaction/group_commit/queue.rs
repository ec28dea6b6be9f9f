//! Who leads, and who waits for an answer.

use std::collections::VecDeque;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::SmallWrite;
use crate::util::lock;
use crate::{Error, Result, WriteReport};

/// Bounds the memory and the time of one group commit.
const MAX_GROUP_WRITES: usize = 256;
const CANCEL_CHECK: Duration = Duration::from_millis(50);

/// The writes that wait; `None` while nobody leads.
#[derive(Clone, Default)]
pub(crate) struct CommitQueue(Arc<Mutex<Option<VecDeque<Follower>>>>);

pub(super) struct Follower {
    write: Arc<SmallWrite>,
    answer: Sender<Answer>,
}

pub(super) enum Answer {
    Leader(Leader),
    Done(Result<Box<WriteReport>>),
    /// Nothing was done: the write must commit by itself.
    Alone,
}

/// The right to commit for others. Dropping it passes it to whoever has waited longest.
pub(super) struct Leader(CommitQueue);

impl CommitQueue {
    pub(super) fn join(&self, write: Arc<SmallWrite>) -> Answer {
        let (answer, answered) = mpsc::channel();
        match &mut *lock(&self.0) {
            Some(waiting) => waiting.push_back(Follower {
                write: write.clone(),
                answer,
            }),
            idle => {
                *idle = Some(VecDeque::new());
                return Answer::Leader(Leader(self.clone()));
            }
        }
        loop {
            match answered.recv_timeout(CANCEL_CHECK) {
                Ok(answer) => return answer,
                Err(RecvTimeoutError::Disconnected) => {
                    let cause = "a shared commit broke off, and may or may not have taken effect";
                    return Answer::Done(Err(Error::internal(cause)));
                }
                Err(RecvTimeoutError::Timeout) => {
                    // Once a leader has taken the write, it is too late to cancel.
                    if let Err(cancelled) = write.request.cancel.check()
                        && self.leave(&write)
                    {
                        return Answer::Done(Err(cancelled));
                    }
                }
            }
        }
    }

    fn leave(&self, write: &Arc<SmallWrite>) -> bool {
        lock(&self.0).as_mut().is_some_and(|waiting| {
            let is_it = |follower: &Follower| Arc::ptr_eq(&follower.write, write);
            let position = waiting.iter().position(is_it);
            position
                .and_then(|position| waiting.remove(position))
                .is_some()
        })
    }
}

impl Leader {
    pub(super) fn take_waiting(&self) -> Vec<Follower> {
        let mut queue = lock(&self.0.0);
        let waiting = queue.get_or_insert_default();
        waiting
            .drain(..waiting.len().min(MAX_GROUP_WRITES))
            .collect()
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        let mut queue = lock(&self.0.0);
        let Some(next) = queue.as_mut().and_then(VecDeque::pop_front) else {
            *queue = None;
            return;
        };
        drop(queue);
        next.answer(Answer::Leader(Self(self.0.clone())));
    }
}

impl Follower {
    pub fn write(&self) -> &SmallWrite {
        &self.write
    }

    pub fn answer(self, answer: Answer) {
        // The writer listens until it has an answer, unless its thread has died.
        let _ = self.answer.send(answer);
    }
}
