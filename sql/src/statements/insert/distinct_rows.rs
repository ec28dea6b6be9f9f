//! The one input row of each key that an INSERT with a conflict clause goes on with.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use arrow::array::{Array, BinaryArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use upfuse_storage::scan::{ScanColumn, ScanRequest};
use upfuse_storage::transaction::TableState;

use crate::error::Result;
use crate::functions::complete_row_keys;

/// A batch, and a row in it.
type Place = (usize, usize);

pub(super) struct DistinctRows {
    keys: Vec<usize>,
    version: Option<usize>,
    batches: Vec<RecordBatch>,
    /// For each batch, bytes in the order of its versions. Empty without a version column.
    versions: Vec<BinaryArray>,
    is_kept: Vec<Vec<bool>>,
    /// By encoded key.
    kept: HashMap<Vec<u8>, Place>,
    pub memory_bytes: usize,
}

impl DistinctRows {
    /// With a `version` column, `keys` is the primary key, in its order.
    pub(super) fn new(keys: Vec<usize>, version: Option<usize>) -> Self {
        Self {
            keys,
            version,
            batches: Vec::new(),
            versions: Vec::new(),
            is_kept: Vec::new(),
            kept: HashMap::new(),
            memory_bytes: 0,
        }
    }

    /// Keeps the first row of each key, among those of its highest version. Gives the first row of
    /// `batch` whose key came before.
    pub(super) fn add(&mut self, batch: RecordBatch) -> Result<Option<usize>> {
        let keys = complete_row_keys(batch.project(&self.keys)?.columns())?;
        self.memory_bytes += batch.get_array_memory_size()
            + keys.value_data().len()
            + batch.num_rows() * 2 * size_of::<Vec<u8>>();
        if let Some(version) = self.version {
            let versions = complete_row_keys(&batch.columns()[version..=version])?;
            self.memory_bytes += versions.get_array_memory_size();
            self.versions.push(versions);
        }
        let (number, mut repeated) = (self.batches.len(), None);
        self.is_kept.push(vec![true; batch.num_rows()]);
        self.batches.push(batch);
        for (row, key) in keys.iter().enumerate() {
            let (Some(key), mut place) = (key, (number, row)) else {
                continue;
            };
            match self.kept.entry(key.to_vec()) {
                Entry::Vacant(entry) => drop(entry.insert(place)),
                Entry::Occupied(mut kept) => {
                    repeated.get_or_insert(row);
                    if version_at(&self.versions, place) > version_at(&self.versions, *kept.get()) {
                        place = kept.insert(place);
                    }
                    self.is_kept[place.0][place.1] = false;
                }
            }
        }
        Ok(repeated)
    }

    /// Leaves out the rows whose key `table` has deleted at their version or a higher one.
    pub(super) fn skip_deleted(&mut self, table: &TableState) -> Result<()> {
        if table.tombstone_count() == 0 {
            return Ok(());
        }
        let (tombstones, width) = (table.tombstones()?, self.keys.len());
        for batch in &self.batches {
            let plan = tombstones.plan_scan(&ScanRequest {
                columns: (0..=width).map(ScanColumn::Column).collect(),
                keys: Some(batch.project(&self.keys)?),
                predicate: None,
            })?;
            for part in 0..plan.parts() {
                for found in plan.read(part)? {
                    let found = found?;
                    let (keys, versions) = found.columns().split_at(width);
                    let (keys, versions) = (complete_row_keys(keys)?, complete_row_keys(versions)?);
                    for (key, deleted_at) in keys.iter().flatten().zip(versions.iter().flatten()) {
                        if let Some(&place) = self.kept.get(key)
                            && version_at(&self.versions, place)
                                .is_some_and(|own| own <= deleted_at)
                        {
                            self.is_kept[place.0][place.1] = false;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Vec<RecordBatch>> {
        let batches = self.batches.into_iter().zip(self.is_kept);
        batches
            .map(|(batch, is_kept)| Ok(filter_record_batch(&batch, &BooleanArray::from(is_kept))?))
            .collect()
    }
}

fn version_at(versions: &[BinaryArray], (batch, row): Place) -> Option<&[u8]> {
    let versions = versions.get(batch)?;
    versions.is_valid(row).then(|| versions.value(row))
}
