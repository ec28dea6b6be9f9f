//! The rows that scans have asked for, and whether another snapshot would give the same.

use std::sync::Arc;

use arrow::array::Array;
use arrow::compute::concat;
use roaring::RoaringBitmap;

use super::{BlockRows, Difference, LookupKeys, RowHasher, count_rows};
use crate::Result;
use crate::format::bounds::{Bounds, ColumnBounds};
use crate::format::schema::{ColumnId, Schema};
use crate::format::snapshot::Snapshot;
use crate::keys::{KeyColumn, Keys, Value};
use crate::pool::Pool;
use crate::prune::Filter;
use crate::store::TableFiles;

/// Lookups of fewer keys than this are merged, so many at a time.
const FEW_KEYS: usize = 1024;
const MERGED_AT_ONCE: usize = 64;
/// Each filter is tested on each changed row, so past this many the whole table counts as read.
const MAX_FILTERS: usize = 1024;

/// A superset of the rows that some scans could return, whether or not such rows exist.
#[derive(Clone, Default)]
pub(crate) struct Selection {
    is_all: bool,
    lookups: Vec<Arc<LookupKeys>>,
    filters: Vec<Arc<Filter>>,
    bytes: usize,
}

impl Selection {
    pub fn all() -> Self {
        Self {
            is_all: true,
            ..Self::default()
        }
    }

    pub(super) fn of_keys(lookup: &Arc<LookupKeys>) -> Self {
        Self {
            lookups: vec![lookup.clone()],
            // A lookup may come to keep a hash and a fingerprint for each key.
            bytes: lookup.keys.memory_bytes() + 16 * lookup.keys.len(),
            ..Self::default()
        }
    }

    pub(super) fn of_filter(filter: &Arc<Filter>) -> Self {
        match filter.may_pass_any_row() {
            true => Self::all(),
            false => Self {
                filters: vec![filter.clone()],
                bytes: filter.values() * 2 * size_of::<Value>(),
                ..Self::default()
            },
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes
    }

    pub fn add(&mut self, other: &Self) -> Result<()> {
        if self.is_all || other.is_all || self.filters.len() + other.filters.len() > MAX_FILTERS {
            *self = Self::all();
            return Ok(());
        }
        self.bytes += other.bytes;
        self.filters.extend_from_slice(&other.filters);
        self.lookups.extend_from_slice(&other.lookups);
        let Some(last) = other.lookups.last() else {
            return Ok(());
        };
        let is_alike =
            |lookup: &LookupKeys| lookup.keys.len() < FEW_KEYS && lookup.columns == last.columns;
        let alike = self.lookups.iter().filter(|lookup| is_alike(lookup));
        if alike.clone().count() >= MERGED_AT_ONCE {
            let merged = last.with_keys(&joined(alike.map(|lookup| &lookup.keys))?, &Pool::Inline);
            self.lookups.retain(|lookup| !is_alike(lookup));
            self.lookups.push(Arc::new(merged));
        }
        Ok(())
    }

    /// The keys, if nothing else is selected and they all are values of `key`.
    pub fn keys_of(&self, key: &[ColumnId]) -> Option<impl Iterator<Item = &Keys> + Clone> {
        let is_of_key = |lookup: &Arc<LookupKeys>| is_of(key, lookup);
        (!self.is_all && self.filters.is_empty() && self.lookups.iter().all(is_of_key))
            .then(|| self.lookups.iter().map(|lookup| &lookup.keys))
    }

    /// The selected values of `key`, as those of the primary key of another table.
    pub fn keys_in(&self, key: &[ColumnId], other: &Arc<Schema>) -> Result<Self> {
        let columns = Arc::new(other.key_schema(&other.primary_key)?);
        let lookups = self.lookups.iter().filter(|lookup| is_of(key, lookup));
        let lookups = lookups
            .map(|lookup| LookupKeys::new(lookup.keys.clone(), columns.clone(), other.clone()));
        Ok(Self {
            lookups: lookups.map(Arc::new).collect(),
            ..Self::default()
        })
    }

    /// Whether both snapshots, which have one schema, hold the same selected rows. It reads only
    /// rows in which they differ, and compares values, so a row that has only moved is no change.
    /// For a selection of all rows it reads nothing, and says no.
    pub fn is_same_in(&self, files: &TableFiles, then: &Snapshot, now: &Snapshot) -> Result<bool> {
        if self.is_all {
            return Ok(false);
        }
        let (pool, schema) = (&files.store().pool, &then.schema);
        let Difference { gone, new } = Difference::between(files, then, now)?;
        let selected = |rows| pool.map(rows, |rows| self.within(files, schema, rows));
        let (gone, new) = (selected(gone)?, selected(new)?);
        match (count_rows(&gone), count_rows(&new)) {
            (0, 0) => return Ok(true),
            (gone, new) if gone != new => return Ok(false),
            _ => {}
        }
        let hasher = RowHasher::new(files, &schema.columns)?;
        let sum_of_block = |rows: BlockRows| {
            let mut batches = rows.read(files, &schema.columns);
            batches.try_fold(0, |sum, batch| {
                let hashes = hasher.hashes(&batch?)?.into_iter();
                Ok(hashes.fold(sum, u128::wrapping_add))
            })
        };
        let sum = |mut blocks: Vec<BlockRows>| -> Result<u128> {
            blocks.retain(|block| !block.rows.is_empty());
            let sums = pool.map(blocks, sum_of_block)?.into_iter();
            Ok(sums.fold(0, u128::wrapping_add))
        };
        Ok(sum(gone)? == sum(new)?)
    }

    fn within(&self, files: &TableFiles, schema: &Schema, all: BlockRows) -> Result<BlockRows> {
        let (block, mut selected) = (&all.placed.block, RoaringBitmap::new());
        for lookup in &self.lookups {
            selected |= lookup.rows_in(files, block)? & &all.rows;
        }
        let filters = self.filters.iter();
        let filters: Vec<_> = filters
            .filter(|filter| filter.may_pass(&block.meta.bounds, None))
            .collect();
        if filters.is_empty() {
            return Ok(all.with(selected));
        }
        let mut tested = Vec::new();
        for filter in &filters {
            filter.collect_columns(&mut tested);
        }
        let mut columns = schema.columns.clone();
        // Other columns have no bounds, so any row may pass a test of them.
        columns.retain(|column| tested.contains(&column.id) && column.column_type.can_be_key());
        if columns.is_empty() {
            return Ok(all);
        }
        let mut rows = all.rows.iter();
        for batch in all.read(files, &columns) {
            let batch = batch?;
            for (position, row) in (0..batch[0].len()).zip(&mut rows) {
                let bounds = columns.iter().zip(&batch).map(|(column, values)| {
                    let value = Value::at(values, position);
                    ColumnBounds {
                        column: column.id,
                        nulls: value.is_none().into(),
                        range: value.map(|value| (value.clone(), value)),
                    }
                });
                let bounds = Bounds::new(bounds.collect());
                if filters.iter().any(|filter| filter.may_pass(&bounds, None)) {
                    selected.insert(row);
                }
            }
        }
        Ok(all.with(selected))
    }
}

impl Filter {
    fn may_pass_any_row(&self) -> bool {
        match self {
            Self::And(parts) => parts.iter().all(Self::may_pass_any_row),
            Self::Or(parts) => parts.iter().any(Self::may_pass_any_row),
            Self::BlockNameIn(_) | Self::Unknown => true,
            _ => false,
        }
    }

    fn values(&self) -> usize {
        match self {
            Self::And(parts) | Self::Or(parts) => parts.iter().map(Self::values).sum(),
            Self::In(_, values) => values.len(),
            _ => 1,
        }
    }
}

fn is_of(key: &[ColumnId], lookup: &LookupKeys) -> bool {
    lookup.columns.iter().map(|(id, _)| id).eq(key)
}

fn joined<'a>(parts: impl Iterator<Item = &'a Keys> + Clone) -> Result<Keys> {
    let width = parts.clone().next().map_or(0, |keys| keys.columns().len());
    let column = |column: usize| {
        let arrays = parts.clone().map(|keys| keys.columns()[column].to_array());
        let arrays: Vec<_> = arrays.collect();
        let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
        KeyColumn::new(&concat(&arrays)?)
    };
    let columns = (0..width).map(column).collect::<Result<_>>()?;
    Ok(Keys::from_columns(columns))
}
