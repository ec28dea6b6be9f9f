//! Read-only transactions at past commits.

use std::sync::Arc;

use super::Transaction;
use super::draft::Draft;
use crate::format::commit::Commit;
use crate::format::paths::TableId;
use crate::store::Store;
use crate::{Error, ErrorKind, Result, TableName};

/// What a search through history may know of a commit.
#[derive(Clone)]
pub struct CommitInfo(Arc<Commit>);

/// Where a search through history ended.
pub enum Rewound {
    /// At the newest commit that is early enough.
    Found {
        /// Reads that commit, and holds it against this process's VACUUM.
        transaction: Transaction,
        /// That commit.
        commit: CommitInfo,
        /// The commit after it, if there is one.
        next: Option<CommitInfo>,
    },
    /// Every retained commit is too late. This is the oldest, unless the database is empty.
    BeforeHistory(Option<CommitInfo>),
}

impl CommitInfo {
    /// The commit's time, in microseconds since 1970.
    pub fn time_us(&self) -> i64 {
        self.0.time_us
    }

    /// Whether the key of some property starts with `prefix`.
    pub fn has_properties(&self, prefix: &str) -> bool {
        let mut keys = self.0.catalog.properties.keys();
        keys.any(|key| key.starts_with(prefix))
    }

    /// One property of the whole database, as of this commit.
    pub fn property(&self, key: &str) -> Option<&str> {
        self.0.catalog.properties.get(key).map(String::as_str)
    }
}

/// The newest commit that this process has seen.
pub(crate) fn known_commit(store: &Store) -> Result<CommitInfo> {
    let head = store.known_head().map_or_else(|| store.latest(), Ok)?;
    Ok(CommitInfo(head))
}

/// Searches back from the newest known commit, in steps that double and then by halves, so that a
/// recent point is found among cached commits. Once `is_early` fails, it must fail for all later.
pub(crate) fn rewind(
    store: &Arc<Store>,
    is_early: impl Fn(&CommitInfo) -> Result<bool>,
) -> Result<Rewound> {
    let _head = store.pin_known_head();
    let head = known_commit(store)?;
    if head.0.number == 0 {
        return Ok(Rewound::BeforeHistory(None));
    }
    if is_early(&head)? {
        return Ok(found(store, head, None));
    }
    // Commit `low` is early or gone, and `late` is not.
    let (mut low, mut early, mut late, mut step) = (0, None, head, 1_u64);
    while low + 1 < late.0.number {
        let number = late.0.number - step.min((late.0.number - low) / 2);
        step = step.saturating_mul(2);
        match store.commit(number).map(CommitInfo) {
            Ok(commit) if is_early(&commit)? => (low, early) = (number, Some(commit)),
            Ok(commit) => late = commit,
            Err(error) if error.kind() == ErrorKind::Expired => (low, early) = (number, None),
            Err(error) => return Err(error),
        }
    }
    let rewound = early.map(|commit| found(store, commit, Some(late)));
    // Below the floor a commit may be a stray one, or linger only in the cache.
    let floor = store.floor()?;
    match rewound.filter(|_| low >= floor) {
        Some(rewound) => Ok(rewound),
        None => {
            let oldest = CommitInfo(store.commit(floor.max(1))?);
            Ok(Rewound::BeforeHistory(Some(oldest)))
        }
    }
}

fn found(store: &Arc<Store>, commit: CommitInfo, next: Option<CommitInfo>) -> Rewound {
    let pin = store.pins.pin(commit.0.number);
    let transaction = Transaction {
        is_past: true,
        ..Transaction::on(store, (commit.0.clone(), pin))
    };
    Rewound::Found {
        transaction,
        commit,
        next,
    }
}

impl Transaction {
    /// Fails if a VACUUM that began before this transaction took its pin has given up the table's
    /// snapshot, or is about to. A later one sees the pin.
    pub(super) fn require_retained(
        &self,
        draft: &Draft,
        table: TableId,
        name: &TableName,
    ) -> Result<()> {
        let (store, commit) = (self.store(), draft.record(table)?.current.commit);
        // In this order: a VACUUM keeps its claim until the newest commit shows what it did.
        let is_claimed = store.pins.is_claimed(draft.base.number, table);
        let head = known_commit(store)?;
        let record = head.0.catalog.tables.get(&table);
        if !is_claimed && record.is_some_and(|record| record.oldest <= commit) {
            return Ok(());
        }
        let message = format!(
            "that time is before the retained history of table {name}: VACUUM has removed it"
        );
        Err(Error::new(ErrorKind::Expired, message))
    }
}
