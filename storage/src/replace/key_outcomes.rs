//! The outcome for each key of a write, so that a group commit can give each member its counts.

use std::collections::HashMap;

use arrow::array::RecordBatch;

use super::WriteRequest;
use super::input::{self, Rules};
use super::pending::PendingWrite;
use crate::format::snapshot::Snapshot;
use crate::keys::Keys;
use crate::{Result, TableName};

/// What one input key met among the stored rows.
#[derive(Clone, Copy, Default)]
pub(crate) struct KeyOutcome {
    pub removed_rows: u64,
    /// Whether a stored row or a tombstone overrules it.
    pub has_lost: bool,
    pub only_deletes: bool,
}

/// By key hash. A key that met no stored row is left out.
pub(crate) type KeyOutcomes = HashMap<u64, KeyOutcome>;

/// The hashes of the conflict keys of `rows`, but not of those with a NULL.
pub(crate) fn key_hashes(
    name: &TableName,
    snapshot: &Snapshot,
    request: &WriteRequest,
    rows: &RecordBatch,
) -> Result<Vec<u64>> {
    let rules = Rules::new(name, snapshot, request)?;
    if rules.key.is_empty() {
        return Ok(Vec::new());
    }
    let keys = Keys::new(&input::key_arrays(&rules, rows)?)?;
    let hashes = keys.hashes(0..keys.len()).into_iter().enumerate();
    let keyed = hashes.filter(|(row, _)| !keys.is_null(*row));
    Ok(keyed.map(|(_, hash)| hash).collect())
}

impl PendingWrite {
    /// As of the last snapshot that the write was applied to. Empty unless the job asked.
    pub fn key_outcomes(&self) -> Result<KeyOutcomes> {
        let mut outcomes = KeyOutcomes::new();
        if !self.job.rules.report_key_outcomes {
            return Ok(outcomes);
        }
        for number in 0..self.input.keys.len() {
            let chunk = self.input.keys.get(&self.job.rules, number)?;
            let hashes = chunk.lookup.keys.hashes(0..chunk.lookup.keys.len());
            let tombstones = self.matches.among_tombstones.iter();
            let tombstones = tombstones.flat_map(|matches| matches.hits());
            for hits in self.matches.hits().chain(tombstones) {
                let removing = hits.removing.iter().map(|&key| (key, false));
                let keys = removing.chain(hits.losers.iter().map(|key| (key, true)));
                for (key, has_lost) in keys.filter(|(key, _)| key >> 32 == number as u64) {
                    let key = key as u32 as usize;
                    let outcome = outcomes.entry(hashes[key]).or_default();
                    outcome.removed_rows += u64::from(!has_lost);
                    outcome.has_lost |= has_lost;
                    outcome.only_deletes = chunk.deletes.value(key);
                }
            }
        }
        Ok(outcomes)
    }
}
