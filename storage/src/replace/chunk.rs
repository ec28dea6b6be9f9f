//! What the stages after the sort need of the input: its keys, kept until the commit.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;

use super::input::Rules;
use super::sort::Sorted;
use crate::format::prepared::SplitKind;
use crate::keys::{KeyColumn, Keys};
use crate::scan::LookupKeys;
use crate::store::{SpillFile, Spilled};
use crate::write::{Rows, Target, unnamed_batch};
use crate::{Error, Result};

/// However high the memory limit, the keys of a large load take no more than this.
const MAX_HELD_BYTES: u64 = 128 << 20;

/// How a chunk splits into partitions.
#[derive(Clone)]
pub(super) enum Split {
    /// It is one partition.
    Whole,
    /// By the first key column, which is the leftmost cluster expression.
    ByFirstColumn,
    /// By these values of the leftmost cluster expression.
    By(Keys),
}

/// One range of the input's keys, sorted, without NULLs. All of its parts are by key position.
pub(super) struct KeyChunk {
    pub lookup: LookupKeys,
    pub split: Split,
    pub versions: Option<KeyColumn>,
    /// The keys that only delete.
    pub deletes: BooleanBuffer,
}

/// The input rows that won their key, in key order.
pub(super) struct Winners {
    pub adding: Vec<u32>,
    pub deleting: Vec<u32>,
}

impl KeyChunk {
    pub fn new(
        rules: &Rules,
        target: &Target,
        rows: &Rows,
        sorted: Sorted,
    ) -> Result<(Self, Winners)> {
        let Sorted {
            mut winners,
            is_input_order,
            keys,
            versions,
        } = sorted;
        let without_nulls: Vec<_>;
        let keyed = if keys.has_nulls() {
            without_nulls = winners
                .iter()
                .copied()
                .filter(|&row| !keys.is_null(row as usize))
                .collect();
            &without_nulls
        } else {
            &winners
        };
        let split = match target.cluster.plain_column(0) {
            _ if !rules.settings.partitioning || target.cluster.len() == 0 => Split::Whole,
            Some(column) if column == rules.key_positions[0] => Split::ByFirstColumn,
            _ => match target.cluster.evaluate(0, |position| rows.column(position)) {
                Ok(leftmost) => Split::By(Keys::for_ordering(&[leftmost])?.take(keyed)),
                // It may fail on a row that is never stored, and pruning must not fail a write.
                Err(_) => Split::Whole,
            },
        };
        let flags = rows.column(rules.delete_column())?;
        let flags = flags.as_boolean().values();
        let has_deletes = flags.count_set_bits() > 0;
        let chunk = Self {
            split,
            versions: versions.map(|versions| versions.take(keyed)),
            deletes: match has_deletes {
                true => {
                    BooleanBuffer::collect_bool(keyed.len(), |key| flags.value(keyed[key] as usize))
                }
                false => BooleanBuffer::new_unset(keyed.len()),
            },
            lookup: LookupKeys::new(
                if is_input_order {
                    keys
                } else {
                    keys.take(keyed)
                },
                rules.key_schema.clone(),
                rules.schema.clone(),
            ),
        };
        let mut deleting = Vec::new();
        if has_deletes {
            deleting.extend(winners.extract_if(.., |row| flags.value(*row as usize)));
        }
        let adding = winners;
        Ok((chunk, Winners { adding, deleting }))
    }

    /// The same keys under the column ids of tombstones, which are sorted by key alone.
    fn for_tombstones(&self, rules: &Rules) -> Self {
        let keys = self.lookup.keys.clone();
        Self {
            lookup: LookupKeys::new(keys, rules.key_schema.clone(), rules.schema.clone()),
            split: match rules.settings.partitioning {
                true => Split::ByFirstColumn,
                false => Split::Whole,
            },
            versions: self.versions.clone(),
            deletes: self.deletes.clone(),
        }
    }

    /// Columns: the delete flags, the key, the versions if any, then the values to split by.
    pub fn to_batch(&self) -> Result<(RecordBatch, SplitKind)> {
        let (split, split_columns) = match &self.split {
            Split::Whole => (SplitKind::Whole, &[][..]),
            Split::ByFirstColumn => (SplitKind::ByFirstColumn, &[][..]),
            Split::By(values) => (SplitKind::ByLastColumns, values.columns()),
        };
        let keys = self.lookup.keys.columns().iter();
        let key_columns = keys.chain(&self.versions).chain(split_columns);
        let deletes: ArrayRef = Arc::new(BooleanArray::new(self.deletes.clone(), None));
        let columns = [deletes]
            .into_iter()
            .chain(key_columns.map(KeyColumn::to_array));
        Ok((unnamed_batch(columns.collect())?, split))
    }

    pub fn from_batch(rules: &Rules, batch: &RecordBatch, split: SplitKind) -> Result<Self> {
        let has_versions = rules.version.is_some();
        let columns = batch.columns().split_first();
        let (deletes, key_columns) = columns
            .and_then(|(deletes, key_columns)| Some((deletes.as_boolean_opt()?, key_columns)))
            .filter(|(_, key_columns)| {
                key_columns.len() >= rules.key.len() + usize::from(has_versions)
            })
            .ok_or_else(|| Error::internal("stored keys do not fit their table"))?;
        let key_columns = key_columns
            .iter()
            .map(KeyColumn::new)
            .collect::<Result<Vec<_>>>()?;
        let mut key_columns = key_columns.into_iter();
        let keys = Keys::from_columns(key_columns.by_ref().take(rules.key.len()).collect());
        Ok(Self {
            lookup: LookupKeys::new(keys, rules.key_schema.clone(), rules.schema.clone()),
            versions: if has_versions {
                key_columns.next()
            } else {
                None
            },
            split: match split {
                SplitKind::Whole => Split::Whole,
                SplitKind::ByFirstColumn => Split::ByFirstColumn,
                SplitKind::ByLastColumns => Split::By(Keys::from_columns(key_columns.collect())),
            },
            deletes: deletes.values().clone(),
        })
    }

    fn memory_bytes(&self) -> usize {
        let split = match &self.split {
            Split::By(values) => values.memory_bytes(),
            _ => 0,
        };
        self.lookup.keys.memory_bytes()
            + self.versions.as_ref().map_or(0, KeyColumn::memory_bytes)
            + split
    }
}

enum Held {
    InMemory(Arc<KeyChunk>),
    Spilled(Spilled, SplitKind),
}

/// All of an input's chunks; on disk, past their share of the memory limit.
#[derive(Default)]
pub(super) struct Chunks {
    held: Vec<Held>,
    file: Option<Arc<SpillFile>>,
    memory_bytes: usize,
}

impl Chunks {
    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn push(&mut self, target: &Target, chunk: KeyChunk, is_only_chunk: bool) -> Result<()> {
        if chunk.deletes.is_empty() {
            return Ok(());
        }
        self.memory_bytes += chunk.memory_bytes();
        let share = (target.files.store().memory_limit / 16).min(MAX_HELD_BYTES);
        if is_only_chunk || self.memory_bytes as u64 <= share {
            self.held.push(Held::InMemory(Arc::new(chunk)));
            return Ok(());
        }
        let spilled = self.spill(target, &chunk)?;
        self.held.push(spilled);
        Ok(())
    }

    /// The memory that the chunks take, or took before some were spilled.
    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// Moves all chunks to disk.
    pub fn spill_all(&mut self, target: &Target) -> Result<()> {
        for number in 0..self.held.len() {
            if let Held::InMemory(chunk) = &self.held[number] {
                self.held[number] = self.spill(target, &chunk.clone())?;
            }
        }
        Ok(())
    }

    fn spill(&mut self, target: &Target, chunk: &KeyChunk) -> Result<Held> {
        let (batch, split) = chunk.to_batch()?;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(target.files.workspace().spill_file()?),
        };
        Ok(Held::Spilled(file.write(&batch)?, split))
    }

    pub fn get(&self, rules: &Rules, number: usize) -> Result<Arc<KeyChunk>> {
        let chunk = match (&self.held[number], &self.file) {
            (Held::InMemory(chunk), _) => chunk.clone(),
            (Held::Spilled(batch, split), Some(file)) => {
                Arc::new(KeyChunk::from_batch(rules, &file.read(*batch)?, *split)?)
            }
            (Held::Spilled(..), None) => return Err(Error::internal("spilled keys have no file")),
        };
        Ok(match rules.is_for_tombstones {
            true => Arc::new(chunk.for_tombstones(rules)),
            false => chunk,
        })
    }
}
