//! The commits that readers in this process stand on, which VACUUM must leave readable.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::lock;

/// How many readers each commit has.
#[derive(Default)]
pub(crate) struct Pins(Mutex<BTreeMap<u64, usize>>);

/// Holds the state at one commit, and every later one, until it is dropped.
pub(crate) struct Pin {
    pins: Arc<Pins>,
    commit: u64,
}

impl Pins {
    pub fn pin(self: &Arc<Self>, commit: u64) -> Pin {
        *lock(&self.0).entry(commit).or_default() += 1;
        Pin {
            pins: self.clone(),
            commit,
        }
    }

    pub fn oldest(&self) -> Option<u64> {
        lock(&self.0).keys().next().copied()
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut pins = lock(&self.pins.0);
        if let Some(readers) = pins.get_mut(&self.commit) {
            *readers -= 1;
            if *readers == 0 {
                pins.remove(&self.commit);
            }
        }
    }
}
