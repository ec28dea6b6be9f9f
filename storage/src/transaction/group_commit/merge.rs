//! Merging small writes into one, and giving each the counts of its own rows.
//!
//! Writes are joined only if they have no key in common. They then give the same table in any
//! order, whatever their versions and deletes.

use std::collections::HashSet;

use crate::cancel::Cancel;
use crate::format::paths::Id;
use crate::replace::{Change, KeyOutcome, WriteRequest, key_hashes};
use crate::store::Generated;
use crate::transaction::draft::Written;
use crate::transaction::{TableState, Transaction};
use crate::{Error, Result, TableName, WriteReport};

/// A larger write has enough work of its own to pay for a commit.
const MAX_ROWS: usize = 1024;
const MAX_BYTES: usize = 1 << 20;

pub(super) struct SmallWrite {
    pub table: TableName,
    pub request: WriteRequest,
    pub change: Change,
    /// The table and the schema that the rows were made for.
    made_for: (u64, Id),
    rows: u64,
    deleting_rows: u64,
    key_hashes: HashSet<u64>,
}

impl SmallWrite {
    /// `None` for a write that is large, may repeat a key, or is going to fail.
    pub fn new(table: &TableState, request: &WriteRequest, change: &Change) -> Option<Self> {
        let rows = change.rows.as_ref().filter(|rows| {
            (1..=MAX_ROWS).contains(&rows.num_rows()) && rows.get_array_memory_size() <= MAX_BYTES
        })?;
        let hashes = key_hashes(table.name(), &table.snapshot, request, rows).ok()?;
        let key_hashes: HashSet<_> = hashes.iter().copied().collect();
        let deleting_rows = change.delete_when.as_ref();
        (key_hashes.len() == hashes.len() && change.remove.is_none()).then(|| Self {
            table: table.name().clone(),
            request: request.clone(),
            change: change.clone(),
            made_for: made_for(table),
            rows: rows.num_rows() as u64,
            deleting_rows: deleting_rows.map_or(0, |flags| flags.true_count() as u64),
            key_hashes,
        })
    }

    fn can_merge_with(&self, other: &Self) -> bool {
        let (own, others) = (&self.request, &other.request);
        (&self.table, self.made_for) == (&other.table, other.made_for)
            && (&own.mode, &own.settings) == (&others.mode, &others.settings)
            && own.statement == others.statement
    }

    /// The rows added, replaced, deleted and ignored are this write's; the stages are shared.
    pub(super) fn own_report(&self, written: &Written) -> WriteReport {
        let mut report = WriteReport {
            rows_added: self.rows - self.deleting_rows,
            rows_replaced: 0,
            rows_deleted: 0,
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

fn made_for(table: &TableState) -> (u64, Id) {
    (table.id(), table.snapshot.schema.version)
}

/// The positions of the writes that can be joined, group by group. The writes all run at the same
/// time, so any order of the groups is a right one.
pub(super) fn groups(writes: &[&SmallWrite]) -> Vec<Vec<usize>> {
    let mut groups: Vec<(Vec<usize>, HashSet<u64>)> = Vec::new();
    for (position, write) in writes.iter().enumerate() {
        let fitting = groups.iter_mut().find(|(members, hashes)| {
            writes[members[0]].can_merge_with(write) && write.key_hashes.is_disjoint(hashes)
        });
        match fitting {
            Some((members, hashes)) => {
                members.push(position);
                hashes.extend(&write.key_hashes);
            }
            None => groups.push((vec![position], write.key_hashes.clone())),
        }
    }
    groups.into_iter().map(|(members, _)| members).collect()
}

/// Runs one group as one write. On an error the transaction is as it was.
pub(super) fn write(
    transaction: &Transaction,
    writes: &[&SmallWrite],
    group: &[usize],
) -> Result<()> {
    let first = writes[group[0]];
    if made_for(&transaction.table(&first.table)?) != first.made_for {
        return Err(Error::conflict(&first.table));
    }
    let generated = Generated::default();
    let claims = group
        .iter()
        .map(|&member| writes[member].request.generated.claim());
    claims.flatten().for_each(|claim| generated.add(claim));
    let request = WriteRequest {
        generated,
        cancel: Cancel::default(),
        ..first.request.clone()
    };
    let mut changes = group.iter().map(|&member| {
        writes[member].request.cancel.check()?;
        Ok(writes[member].change.clone())
    });
    transaction
        .write_reporting(&first.table, &request, &mut changes, true)
        .map(drop)
}
