//! Finding rows by their values. A row has no other identity once its block is rewritten, and
//! equal rows can stand in for one another.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use arrow::row::{RowConverter, SortField};
use roaring::RoaringBitmap;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{BlockRows, Followed, LookupKeys, follow};
use crate::format::schema::{Column, ColumnId};
use crate::format::snapshot::Snapshot;
use crate::keys::{Keys, Value};
use crate::store::TableFiles;
use crate::util::{compacted, value_bytes};
use crate::{ErrorKind, Result};

/// What a wanted row takes beside its key.
const BYTES_PER_ROW: usize = 96;

/// Gives each row 128 bits that stand for its values. The seed is random, so no input can be
/// chosen to collide.
pub(crate) struct RowHasher {
    converter: RowConverter,
    seed: u64,
}

impl RowHasher {
    pub fn new(files: &TableFiles, columns: &[Column]) -> Result<Self> {
        let field = |column: &Column| SortField::new(column.column_type.to_arrow());
        Ok(Self {
            converter: RowConverter::new(columns.iter().map(field).collect())?,
            seed: files.store().new_id().short(),
        })
    }

    pub fn hashes(&self, columns: &[ArrayRef]) -> Result<Vec<u128>> {
        let rows = self.converter.convert_columns(columns)?;
        let hashes = rows.iter();
        Ok(hashes
            .map(|row| xxh3_128_with_seed(row.data(), self.seed))
            .collect())
    }
}

/// Runs `work` on files that only earlier snapshots may name. `None` if VACUUM has taken one.
pub(crate) fn unless_vacuumed<T>(
    files: &TableFiles,
    work: impl FnOnce(&TableFiles) -> Result<T>,
) -> Result<Option<T>> {
    match work(&TableFiles::new(files.workspace(), files.table, 0)) {
        Err(error) if error.kind() == ErrorKind::Expired => Ok(None),
        result => result.map(Some),
    }
}

/// Where `rows` of an earlier snapshot lie in `now`; `None` if one was changed or deleted.
pub(crate) fn relocate(
    files: &TableFiles,
    now: &Snapshot,
    rows: &[BlockRows],
) -> Result<Option<Vec<BlockRows>>> {
    let Followed { kept, lost } = follow(files, now, rows)?;
    if lost.is_empty() {
        return Ok(Some(kept));
    }
    let mut kept: HashMap<_, _> = kept.into_iter().map(|rows| (rows.id(), rows)).collect();
    // Moved rows are in the newest blocks, and the search ends once all are found.
    let newest_first = files.blocks(now)?.into_iter().rev();
    let mut blocks: Vec<_> = newest_first
        .map(|placed| {
            let taken = kept.remove(&placed.block.meta.id);
            taken.unwrap_or_else(|| BlockRows::none_of(placed))
        })
        .collect();
    let columns = &now.schema.columns;
    let has_all = unless_vacuumed(files, |files| {
        let values = lost.iter().flat_map(|rows| rows.read(files, columns));
        take_equal_rows(files, now, columns, values, &mut blocks)
    })?;
    blocks.retain(|block| !block.rows.is_empty());
    Ok((has_all == Some(true)).then_some(blocks))
}

/// For each of `wanted`, which are values of `columns`, adds one equal live row to the `rows` of one
/// of `blocks`, the first that has any left. Says whether it found them all.
pub(crate) fn take_equal_rows(
    files: &TableFiles,
    table: &Snapshot,
    columns: &[Column],
    wanted: impl Iterator<Item = Result<Vec<ArrayRef>>>,
    blocks: &mut [BlockRows],
) -> Result<bool> {
    let mut search = Search {
        files,
        table,
        columns,
        key: search_key(table, columns, blocks),
        hasher: RowHasher::new(files, columns)?,
        wanted: HashMap::new(),
        keys: Vec::new(),
        bytes: 0,
    };
    for batch in wanted {
        search.add(&batch?)?;
        if search.bytes as u64 > files.store().memory_limit / 8 && !search.take_from(blocks)? {
            return Ok(false);
        }
    }
    search.take_from(blocks)
}

/// The positions in `columns` of a key that narrows the search: the indexed one, or else the two
/// columns whose bounds promise the most distinct values.
fn search_key(table: &Snapshot, columns: &[Column], blocks: &[BlockRows]) -> Vec<usize> {
    let position = |id: &ColumnId| columns.iter().position(|column| column.id == *id);
    let indexed: Option<Vec<_>> = table.index_key().iter().map(position).collect();
    if let Some(indexed) = indexed.filter(|key| !key.is_empty()) {
        return indexed;
    }
    let metas = blocks.iter().map(|block| &block.placed.block.meta);
    let Some(largest) = metas.max_by_key(|meta| meta.rows) else {
        return Vec::new();
    };
    let rows = i128::from(largest.rows);
    let distinct = |column: &Column| {
        let bounds = largest.bounds.of(column.id)?;
        let is_usable = bounds.nulls == 0 && column.column_type.can_be_key();
        Some(match bounds.range.as_ref().filter(|_| is_usable)? {
            (Value::Integer(low), Value::Integer(high)) => high.saturating_sub(*low).min(rows),
            (low, high) if low == high => 0,
            _ => rows / 2,
        })
    };
    let ranked = columns.iter().enumerate();
    let mut ranked: Vec<_> = ranked
        .filter_map(|(position, column)| Some((-distinct(column)?, position)))
        .collect();
    ranked.sort_unstable();
    ranked
        .iter()
        .take(2)
        .map(|(_, position)| *position)
        .collect()
}

struct Search<'a> {
    files: &'a TableFiles,
    table: &'a Snapshot,
    columns: &'a [Column],
    key: Vec<usize>,
    hasher: RowHasher,
    /// How many rows of each value are still to be found.
    wanted: HashMap<u128, u64>,
    /// Their keys, a batch at a time.
    keys: Vec<Vec<ArrayRef>>,
    bytes: usize,
}

impl Search<'_> {
    fn add(&mut self, batch: &[ArrayRef]) -> Result<()> {
        let hashes = self.hasher.hashes(batch)?;
        let key = self.key.iter().map(|&position| compacted(&batch[position]));
        let key = key.collect::<Result<Vec<_>>>()?;
        self.bytes += hashes.len() * BYTES_PER_ROW + key.iter().map(value_bytes).sum::<usize>();
        self.keys.push(key);
        for hash in hashes {
            *self.wanted.entry(hash).or_default() += 1;
        }
        Ok(())
    }

    /// Leaves the search empty, and says whether it found all rows.
    fn take_from(&mut self, blocks: &mut [BlockRows]) -> Result<bool> {
        if self.wanted.is_empty() {
            return Ok(true);
        }
        let (files, lookup) = (self.files, self.take_lookup()?);
        self.bytes = 0;
        for block in blocks {
            let placed = &block.placed;
            let mut rows = match &lookup {
                Some(lookup) => lookup.rows_in(files, &placed.block)?,
                None => BlockRows::live(files, placed.clone())?.rows,
            };
            rows -= &block.rows;
            let (candidates, mut taken) = (block.with(rows), RoaringBitmap::new());
            let mut rows = candidates.rows.iter();
            for batch in candidates.read(files, self.columns) {
                for (hash, row) in self.hasher.hashes(&batch?)?.into_iter().zip(&mut rows) {
                    if let Entry::Occupied(mut count) = self.wanted.entry(hash) {
                        taken.insert(row);
                        *count.get_mut() -= 1;
                        if *count.get() == 0 {
                            count.remove();
                        }
                    }
                }
            }
            block.rows |= taken;
            if self.wanted.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `None` if there is no key, or one has a NULL, which no lookup finds.
    fn take_lookup(&mut self) -> Result<Option<LookupKeys>> {
        let batches = std::mem::take(&mut self.keys);
        let whole = |column: usize| {
            let parts: Vec<&dyn Array> = batches.iter().map(|key| &*key[column] as _).collect();
            Ok(concat(&parts)?)
        };
        let keys = Keys::new(&(0..self.key.len()).map(whole).collect::<Result<Vec<_>>>()?)?;
        if self.key.is_empty() || keys.has_nulls() {
            return Ok(None);
        }
        let ids: Vec<_> = self.key.iter().map(|&key| self.columns[key].id).collect();
        let schema = &self.table.schema;
        Ok(Some(LookupKeys::distinct(
            &keys,
            Arc::new(schema.key_schema(&ids)?),
            schema.clone(),
            &self.files.store().pool,
        )))
    }
}
