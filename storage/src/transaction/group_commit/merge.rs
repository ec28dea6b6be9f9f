//! Merging small writes into one, and giving each the counts of its own rows.
//!
//! Writes are joined only if none has a key that another reads or writes. They then give the same
//! table in any order, whatever their versions and deletes.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{RecordBatch, UInt64Array};

use crate::cancel::Cancel;
use crate::format::commit::Commit;
use crate::format::paths::{Id, TableId};
use crate::replace::{Change, KeyOutcome, WriteRequest, key_hashes};
use crate::scan::{BlockRows, count_rows, relocate};
use crate::store::{Footprint, Generated};
use crate::transaction::draft::{Draft, Written};
use crate::transaction::reads::Reads;
use crate::transaction::{TableState, Transaction};
use crate::{Error, Result, TableName, WriteReport};

/// A larger write has enough work of its own to pay for a commit.
const MAX_ROWS: usize = 1024;
const MAX_BYTES: usize = 1 << 20;

pub(super) struct SmallWrite {
    pub table: TableName,
    pub request: WriteRequest,
    pub change: Change,
    /// The commit that its transaction read, and what it read there.
    pub base: Arc<Commit>,
    reads: Reads,
    /// The table and the schema that the rows were made for.
    made_for: (TableId, Id),
    has_primary_key: bool,
    rows: u64,
    deleting_rows: u64,
    key_hashes: HashSet<u64>,
    /// The rows that it removes by address.
    removed: Vec<BlockRows>,
}

impl SmallWrite {
    /// `None` for a write that is large, may repeat a key, or is going to fail.
    pub fn new(
        transaction: &Transaction,
        table: &TableState,
        request: &WriteRequest,
        change: &Change,
    ) -> Option<Self> {
        let rows = change.rows.as_ref().map_or(0, RecordBatch::num_rows);
        let removing = change.remove.as_ref().map_or(0, UInt64Array::len);
        let bytes = change
            .rows
            .as_ref()
            .map_or(0, RecordBatch::get_array_memory_size);
        if !(1..=MAX_ROWS).contains(&rows.max(removing)) || bytes > MAX_BYTES {
            return None;
        }
        let hashes = match &change.rows {
            Some(rows) => key_hashes(table.name(), &table.snapshot, request, rows).ok()?,
            None => Vec::new(),
        };
        let key_hashes: HashSet<_> = hashes.iter().copied().collect();
        let addresses = change.remove.iter().flatten().flatten().collect();
        let deleting_rows = change.delete_when.as_ref();
        (key_hashes.len() == hashes.len()).then_some(Self {
            table: table.name().clone(),
            request: request.clone(),
            change: change.clone(),
            base: transaction.draft().base,
            reads: transaction.reads.clone(),
            made_for: made_for(table),
            has_primary_key: !table.snapshot.schema.primary_key.is_empty(),
            rows: rows as u64,
            deleting_rows: deleting_rows.map_or(0, |flags| flags.true_count() as u64),
            key_hashes,
            removed: BlockRows::at(&table.files, &table.snapshot, &addresses).ok()?,
        })
    }

    /// The keys that it reads or writes; `None` if it may depend on other rows.
    fn keys(&self) -> Option<HashSet<u64>> {
        if self.reads.is_empty() {
            return self.removed.is_empty().then(|| self.key_hashes.clone());
        }
        // The rows that it removes are among those that it read.
        let mut keys = self.reads.keys_of_only(self.made_for.0)?;
        keys.extend(&self.key_hashes);
        self.has_primary_key.then_some(keys)
    }

    pub fn footprint(&self) -> Footprint {
        let mut footprint = Footprint::default();
        footprint.add(
            self.made_for.0,
            self.keys().filter(|_| self.has_primary_key),
        );
        footprint
    }

    /// The change for the leader's snapshot. It is a conflict if that would have read otherwise.
    fn change_in(&self, leader: &Transaction, table: &TableState) -> Result<Change> {
        let then = Draft::new(leader.workspace.clone(), self.base.clone());
        self.reads.check(&then, &leader.draft(), None)?;
        self.placed_in(table)
    }

    /// The change, with the addresses that its rows have in `table`.
    pub fn placed_in(&self, table: &TableState) -> Result<Change> {
        let conflict = || Error::conflict(&self.table);
        if made_for(table) != self.made_for {
            return Err(conflict());
        }
        let mut change = self.change.clone();
        if change.remove.is_some() {
            let rows = relocate(&table.files, &table.snapshot, &self.removed)?;
            let rows = rows.ok_or_else(conflict)?;
            let addresses = rows.iter().flat_map(BlockRows::addresses);
            change.remove = Some(UInt64Array::from_iter_values(addresses));
        }
        Ok(change)
    }

    fn can_merge_with(&self, other: &Self) -> bool {
        let (own, others) = (&self.request, &other.request);
        (&self.table, self.made_for) == (&other.table, other.made_for)
            && (&own.mode, &own.settings) == (&others.mode, &others.settings)
            && own.statement == others.statement
    }

    /// The rows added, replaced, deleted and ignored are this write's; the stages are shared.
    pub(super) fn own_report(&self, written: &Written) -> WriteReport {
        let (added, removed) = (self.rows - self.deleting_rows, count_rows(&self.removed));
        let updated = self
            .request
            .updated_rows
            .load(Relaxed)
            .min(added)
            .min(removed);
        let mut report = WriteReport {
            rows_added: added - updated,
            rows_replaced: updated,
            rows_deleted: removed - updated,
            rows_ignored: 0,
            ..written.report.clone()
        };
        let hashes = self.key_hashes.iter();
        for outcome in hashes.filter_map(|hash| written.key_outcomes.get(hash)) {
            let KeyOutcome {
                removed_rows,
                has_lost,
                only_deletes,
            } = *outcome;
            let replaces = u64::from(removed_rows > 0 && !only_deletes);
            report.rows_added -= replaces + u64::from(has_lost && !only_deletes);
            report.rows_replaced += replaces;
            report.rows_deleted += removed_rows - replaces;
            report.rows_ignored += u64::from(has_lost);
        }
        report
    }
}

fn made_for(table: &TableState) -> (TableId, Id) {
    (table.snapshot.table, table.snapshot.schema.version)
}

/// The positions of the writes that can be joined, group by group. The writes all run at the same
/// time, so any order of the groups is a right one.
pub(super) fn groups(writes: &[&SmallWrite]) -> Vec<Vec<usize>> {
    let mut groups: Vec<(Vec<usize>, Option<HashSet<u64>>)> = Vec::new();
    for (position, write) in writes.iter().enumerate() {
        let keys = write.keys();
        let fitting = groups.iter_mut().find_map(|(members, taken)| {
            let (keys, taken) = (keys.as_ref()?, taken.as_mut()?);
            let fits = writes[members[0]].can_merge_with(write) && keys.is_disjoint(taken);
            fits.then_some((members, taken))
        });
        match fitting {
            Some((members, taken)) => {
                members.push(position);
                taken.extend(keys.into_iter().flatten());
            }
            None => groups.push((vec![position], keys)),
        }
    }
    groups.into_iter().map(|(members, _)| members).collect()
}

/// Runs one group as one write, without the members that are stale: those leave `group`. On an
/// error the transaction's draft is as it was.
pub(super) fn write(
    transaction: &Transaction,
    writes: &[&SmallWrite],
    group: &mut Vec<usize>,
) -> Result<()> {
    let first = writes[group[0]];
    let (table, mut changes) = (transaction.table(&first.table)?, Vec::new());
    group.retain(|&member| {
        let change = writes[member].change_in(transaction, &table);
        change.map(|change| changes.push(change)).is_ok()
    });
    if group.is_empty() {
        return Err(Error::conflict(&first.table));
    }
    let request = WriteRequest {
        generated: Generated::default(),
        cancel: Cancel::default(),
        updated_rows: Arc::default(),
        ..first.request.clone()
    };
    for member in group.iter().map(|&member| writes[member]) {
        member.request.cancel.check()?;
        (transaction.reads).adopt(&member.reads, &transaction.draft())?;
        if let Some(claim) = member.request.generated.claim() {
            request.generated.add(claim);
        }
        let updated = member.request.updated_rows.load(Relaxed);
        request.updated_rows.fetch_add(updated, Relaxed);
    }
    transaction
        .write_reporting(
            &first.table,
            &request,
            &mut changes.into_iter().map(Ok),
            true,
        )
        .map(drop)
}
