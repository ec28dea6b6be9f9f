//! What the stages after the sort need of the input: its keys, kept until the commit.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;

use super::input::Rules;
use super::sort::Sorted;
use crate::Result;
use crate::format::key_index::KeyColumns;
use crate::keys::{Keys, Lane};
use crate::scan::Sought;
use crate::store::{SpillFile, Spilled};
use crate::write::{Rows, Target, unnamed_batch};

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
    pub sought: Sought,
    pub split: Split,
    pub versions: Option<Lane>,
    /// The keys that only delete.
    pub deletes: BooleanBuffer,
}

impl KeyChunk {
    /// Also gives the rows to append, in key order.
    pub fn new(
        rules: &Rules,
        target: &Target,
        rows: &Rows,
        sorted: Sorted,
    ) -> Result<(Self, Vec<u32>)> {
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
            sought: Sought::new(
                if is_input_order {
                    keys
                } else {
                    keys.take(keyed)
                },
                rules.key_columns.clone(),
                rules.schema.clone(),
            ),
        };
        if has_deletes {
            winners.retain(|&row| !flags.value(row as usize));
        }
        Ok((chunk, winners))
    }

    fn memory_bytes(&self) -> usize {
        let split = match &self.split {
            Split::By(values) => values.memory_bytes(),
            _ => 0,
        };
        self.sought.keys.memory_bytes()
            + self.versions.as_ref().map_or(0, Lane::memory_bytes)
            + split
    }
}

enum Held {
    InMemory(Arc<KeyChunk>),
    /// Columns: the delete flags, the key, the versions if any, then the values to split by.
    Spilled {
        batch: Spilled,
        key: Arc<KeyColumns>,
        has_versions: bool,
        /// `None` if the batch holds it.
        split: Option<Split>,
    },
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
        if is_only_chunk || self.memory_bytes as u64 <= target.files.store().memory_limit / 16 {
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
        let (split, split_lanes) = match &chunk.split {
            Split::By(values) => (None, values.lanes()),
            other => (Some(other.clone()), &[][..]),
        };
        let lanes = chunk
            .sought
            .keys
            .lanes()
            .iter()
            .chain(&chunk.versions)
            .chain(split_lanes);
        let deletes: ArrayRef = Arc::new(BooleanArray::new(chunk.deletes.clone(), None));
        let batch = unnamed_batch(
            [deletes]
                .into_iter()
                .chain(lanes.map(Lane::to_array))
                .collect(),
        )?;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(target.files.workspace().spill_file()?),
        };
        Ok(Held::Spilled {
            batch: file.write(&batch)?,
            key: chunk.sought.columns.clone(),
            has_versions: chunk.versions.is_some(),
            split,
        })
    }

    pub fn get(&self, target: &Target, number: usize) -> Result<Arc<KeyChunk>> {
        match (&self.held[number], &self.file) {
            (Held::InMemory(chunk), _) => Ok(chunk.clone()),
            (
                Held::Spilled {
                    batch,
                    key,
                    has_versions,
                    split,
                },
                Some(file),
            ) => {
                let batch = file.read(*batch)?;
                let mut lanes = batch.columns()[1..]
                    .iter()
                    .map(Lane::new)
                    .collect::<Result<Vec<_>>>()?
                    .into_iter();
                let keys = Keys::from_lanes(lanes.by_ref().take(key.len()).collect());
                Ok(Arc::new(KeyChunk {
                    sought: Sought::new(keys, key.clone(), target.schema.clone()),
                    versions: if *has_versions { lanes.next() } else { None },
                    split: split
                        .clone()
                        .unwrap_or_else(|| Split::By(Keys::from_lanes(lanes.collect()))),
                    deletes: batch.column(0).as_boolean().values().clone(),
                }))
            }
            (Held::Spilled { .. }, None) => {
                Err(crate::Error::internal("spilled keys have no file"))
            }
        }
    }
}
