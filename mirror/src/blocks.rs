//! Tables that wait for the user to change something, while the others go on.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use upfuse_storage::util::lock;

use super::source::{Block, Inspection, Problem};

/// Trying again reads the table, so each pause is twice the last.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// The blocks that only a resync lifts: by table, what is wrong and its fix.
pub(super) type StoredBlocks = BTreeMap<String, (String, String)>;

#[derive(Default)]
pub(super) struct Blocks(Mutex<BTreeMap<String, Passing>>);

/// A block that is lifted after a pause, and by a restart.
struct Passing {
    problem: Problem,
    since: Instant,
    pause: Duration,
}

impl Blocks {
    pub fn add(&self, block: &Block) {
        let mut blocks = lock(&self.0);
        let earlier = blocks.get(&block.table);
        let pause = earlier.map_or(FIRST_PAUSE, |it| LONGEST_PAUSE.min(it.pause * 2));
        let problem = Problem {
            table: Some(block.table.clone()),
            what: block.what.clone(),
            fix: block.fix.clone(),
        };
        let since = Instant::now();
        let passing = Passing {
            problem,
            since,
            pause,
        };
        blocks.insert(block.table.clone(), passing);
    }

    pub fn remove(&self, table: &str) {
        lock(&self.0).remove(table);
    }

    /// Moves the blocked tables of an inspection among its problems. Without `retries`, no pause ends.
    pub fn apply(&self, stored: &StoredBlocks, retries: bool, inspection: &mut Inspection) {
        let passing = lock(&self.0);
        let holds = |it: &&Passing| !retries || it.since.elapsed() < it.pause;
        let problem_of = |name: &String| match stored.get(name) {
            Some((what, fix)) => Some(Problem {
                table: Some(name.clone()),
                what: what.clone(),
                fix: fix.clone().into(),
            }),
            None => Some(passing.get(name).filter(holds)?.problem.clone()),
        };
        let Inspection {
            tables, problems, ..
        } = inspection;
        tables.retain(|(table, _)| {
            problem_of(&table.name)
                .map(|it| problems.push(it))
                .is_none()
        });
    }
}
