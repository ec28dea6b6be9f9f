//! The commits that readers in this process have pinned, which VACUUM must leave readable.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use crate::format::paths::TableId;
use crate::util::lock;

#[derive(Default)]
pub(crate) struct Pins {
    /// How many readers each commit has.
    readers: Mutex<BTreeMap<u64, usize>>,
    claims: Mutex<Vec<Weak<Claim>>>,
}

/// A running VACUUM's notice that it is giving up the states before a commit.
pub(crate) struct Claim {
    before: u64,
    only: Option<TableId>,
}

/// Holds the state at one commit, and every later one, until it is dropped.
pub(crate) struct Pin {
    pins: Arc<Pins>,
    commit: u64,
}

impl Pins {
    pub fn pin(self: &Arc<Self>, commit: u64) -> Pin {
        *lock(&self.readers).entry(commit).or_default() += 1;
        Pin {
            pins: self.clone(),
            commit,
        }
    }

    pub fn oldest(&self) -> Option<u64> {
        lock(&self.readers).keys().next().copied()
    }

    /// `None` if a reader has pinned an earlier commit. A reader pins and then looks for claims, and
    /// VACUUM claims and then looks for pins, so one of the two always sees the other.
    pub fn claim(&self, before: u64, only: Option<TableId>) -> Option<Arc<Claim>> {
        let claim = Arc::new(Claim { before, only });
        let mut claims = lock(&self.claims);
        claims.retain(|claim| claim.strong_count() > 0);
        let is_free = self.oldest().is_none_or(|pinned| pinned >= before);
        is_free.then(|| {
            claims.push(Arc::downgrade(&claim));
            claim
        })
    }

    pub fn is_claimed(&self, commit: u64, table: TableId) -> bool {
        let claims = lock(&self.claims);
        let mut running = claims.iter().filter_map(Weak::upgrade);
        running.any(|claim| commit < claim.before && claim.only.is_none_or(|only| only == table))
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut pins = lock(&self.pins.readers);
        if let Some(readers) = pins.get_mut(&self.commit) {
            *readers -= 1;
            if *readers == 0 {
                pins.remove(&self.commit);
            }
        }
    }
}
