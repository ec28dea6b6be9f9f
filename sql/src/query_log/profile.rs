//! What the queries of one statement did.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use upfuse_storage::metrics::BlockCounts;
use upfuse_storage::util::lock;

use super::{SLOW, shorten};

/// Each query adds to it as it ends. A cancelled one may do so after its statement was logged.
pub struct Profile {
    started: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    measured: Measured,
    has_forgotten_plans: bool,
}

/// The sum over a statement's queries.
#[derive(Clone, Default)]
pub struct Measured {
    /// The wait for admission.
    pub queued: Duration,
    /// `None` if no table was scanned.
    pub blocks: Option<BlockCounts>,
    /// Their plans with each operator's rows and time, if the statement is among the slowest.
    pub plan: Option<Arc<str>>,
    /// Whether a view read with its definer's rights.
    pub(crate) has_borrowed_rights: bool,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            started: Instant::now(),
            state: Mutex::default(),
        }
    }
}

impl Profile {
    /// How much of a statement's plans is kept.
    pub(crate) const PLAN_BYTES: usize = 8 << 10;

    /// What is known so far.
    pub(crate) fn measured(&self) -> Measured {
        lock(&self.state).measured.clone()
    }

    pub(crate) fn note_borrowed_rights(&self) {
        lock(&self.state).measured.has_borrowed_rights = true;
    }

    pub(crate) fn wants_plan(&self) -> bool {
        self.started.elapsed() >= SLOW && !lock(&self.state).has_forgotten_plans
    }

    pub(crate) fn add(&self, queued: Duration, blocks: Option<BlockCounts>, plan: Option<String>) {
        let state = &mut *lock(&self.state);
        let all = &mut state.measured;
        all.queued += queued;
        all.blocks = all
            .blocks
            .into_iter()
            .chain(blocks)
            .reduce(BlockCounts::plus);
        if let Some(mut plan) = plan.filter(|_| !state.has_forgotten_plans) {
            if let Some(earlier) = &all.plan {
                plan = format!("{earlier}\n\n{plan}");
            }
            shorten(&mut plan, Self::PLAN_BYTES);
            all.plan = Some(plan.into());
        }
    }

    /// Also those that are yet to come.
    pub(super) fn forget_plans(&self) {
        let mut state = lock(&self.state);
        (state.measured.plan, state.has_forgotten_plans) = (None, true);
    }
}
