//! What became of each key of a write, for statements that shared it.

use std::collections::HashMap;

use arrow::array::RecordBatch;

use super::input::{self, Purpose, Rules};
use super::{Prepared, WriteRequest};
use crate::format::snapshot::Snapshot;
use crate::keys::Keys;
use crate::{Result, TableName};

/// What one input key met among the stored rows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fate {
    pub removed_rows: u64,
    /// Whether a stored row has a higher version.
    pub has_lost: bool,
    pub only_deletes: bool,
}

/// By key hash. A key that met no stored row is left out.
pub(crate) type Fates = HashMap<u64, Fate>;

/// The hashes of the conflict keys of `rows`, but not of those with a NULL.
pub(crate) fn key_hashes(
    name: &TableName,
    snapshot: &Snapshot,
    request: &WriteRequest,
    rows: &RecordBatch,
) -> Result<Vec<u64>> {
    let rules = Rules::new(name, snapshot, request, Purpose::Explain)?;
    if rules.key.is_empty() {
        return Ok(Vec::new());
    }
    let keys = Keys::new(&input::key_columns(&rules, rows)?)?;
    let hashes = keys.hashes(0..keys.len()).into_iter().enumerate();
    let keyed = hashes.filter(|(row, _)| !keys.is_null(*row));
    Ok(keyed.map(|(_, hash)| hash).collect())
}

impl Prepared {
    /// As of the last snapshot that the write was applied to. Empty unless the request asked.
    pub fn fates(&self) -> Result<Fates> {
        let mut fates = Fates::new();
        if !self.rules.tells_fates {
            return Ok(fates);
        }
        for number in 0..self.chunks.len() {
            let chunk = self.chunks.get(&self.rules, number)?;
            let hashes = chunk.sought.keys.hashes(0..chunk.sought.keys.len());
            for hits in self.matches.hits() {
                let removing = hits.removing.iter().map(|&key| (key, false));
                let keys = removing.chain(hits.losers.iter().map(|key| (key, true)));
                for (key, has_lost) in keys.filter(|(key, _)| key >> 32 == number as u64) {
                    let key = key as u32 as usize;
                    let fate = fates.entry(hashes[key]).or_default();
                    fate.removed_rows += u64::from(!has_lost);
                    fate.has_lost |= has_lost;
                    fate.only_deletes = chunk.deletes.value(key);
                }
            }
        }
        Ok(fates)
    }
}
