//! Samples of a table, from which a planner estimates. Nothing is stored for them.

use std::any::{Any, TypeId};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::TableState;
use crate::format::ZONE_ROWS;
use crate::format::schema::Column;
use crate::format::segment::Block;
use crate::keys::Value;
use crate::{Error, Result};

/// A table of up to this many zones is read whole.
const WHOLE_ZONES: usize = 32;
/// How many zones are read of a larger one.
const SAMPLED_ZONES: u64 = 16;
/// A sample may take this part of the memory limit, so there is none of very wide rows.
const MEMORY_PART: u64 = 32;
/// With what a summary needs for it.
const VALUE_BYTES: u64 = 32;
/// What was made of a sample is kept until the table has grown or shrunk by about this factor,
const GROWTH: f64 = 1.125;
/// or for up to this many commits.
const COMMITS: u64 = 256;

/// Runs of consecutive rows, spread evenly over a table. Some may be dead.
pub struct Sample {
    /// The wanted columns of each run.
    pub runs: Vec<Vec<ArrayRef>>,
    /// How many rows the runs were chosen from.
    pub stored_rows: u64,
    /// For each wanted column, the table's bounds, if they are integers, dates or unscaled decimals.
    pub bounds: Vec<Option<(i128, i128)>>,
}

impl TableState {
    /// The positions of the primary key's columns.
    pub fn primary_key(&self) -> Vec<usize> {
        let schema = &self.snapshot.schema;
        schema.positions(&schema.primary_key).unwrap_or_default()
    }

    /// Whether scans of both give the same rows.
    pub fn has_rows_of(&self, other: &Self) -> bool {
        let whole = self.only.is_none() && other.only.is_none();
        whole && Arc::ptr_eq(&self.snapshot, &other.snapshot)
    }

    /// What `summarize` makes of a sample of the columns at `positions`; it also gives the bytes
    /// that this takes. The result is cached by its type, and may be that of a similar snapshot.
    pub fn sampled<T: Any + Send + Sync>(
        &self,
        positions: &[usize],
        summarize: impl FnOnce(Sample) -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        let column = |&position: &usize| {
            let found = self.snapshot.schema.columns.get(position).cloned();
            found.ok_or_else(|| Error::invalid(format!("the table has no column {position}")))
        };
        let columns = positions.iter().map(column).collect::<Result<Vec<_>>>()?;
        let size = (self.snapshot.totals().live_rows as f64).log(GROWTH) as u64;
        let mut hasher = DefaultHasher::new();
        (TypeId::of::<T>(), size, self.commit / COMMITS).hash(&mut hasher);
        for column in &columns {
            (column.id, column.column_type.to_arrow()).hash(&mut hasher);
        }
        let load = || summarize(self.sample(&columns)?);
        (self.files.store()).cached_sample(self.snapshot.table, hasher.finish(), load)
    }

    fn sample(&self, columns: &[Column]) -> Result<Sample> {
        let (files, blocks) = (self.files(), self.all_blocks()?);
        let stored_rows = blocks.iter().map(|block| u64::from(block.meta.rows)).sum();
        let mut row_bytes = columns.len() as u64 * VALUE_BYTES;
        if !(columns.iter()).all(|column| column.column_type.to_arrow().is_primitive()) {
            let widths = (blocks.iter())
                .map(|block| block.meta.memory_bytes / u64::from(block.meta.rows.max(1)));
            row_bytes = row_bytes.saturating_add(widths.max().unwrap_or(0));
        }
        let most_rows = files.store().memory_limit / MEMORY_PART / row_bytes.max(1);
        let chosen = chosen_zones(&blocks, stored_rows, most_rows);
        let runs = (files.store().pool).map(chosen, |(block, zone)| {
            let rows = block.meta.zone_rows(zone);
            let count = rows.len();
            let batches = files.read_columns(&block.meta, columns, &[rows], count)?;
            batches
                .map(|batch| Ok(batch?.1))
                .collect::<Result<Vec<_>>>()
        })?;
        let bounds = columns.iter().map(|column| {
            let ranges = blocks.iter().filter_map(|block| {
                match block.meta.bounds.of(column.id)?.range.as_ref()? {
                    (Value::Integer(low), Value::Integer(high)) => Some((*low, *high)),
                    _ => None,
                }
            });
            ranges.reduce(|all, own| (all.0.min(own.0), all.1.max(own.1)))
        });
        Ok(Sample {
            runs: runs.into_iter().flatten().collect(),
            stored_rows,
            bounds: bounds.collect(),
        })
    }
}

fn chosen_zones(blocks: &[Block], stored_rows: u64, most_rows: u64) -> Vec<(&Block, u32)> {
    let zones =
        || (blocks.iter()).flat_map(|block| (0..block.meta.zones()).map(move |zone| (block, zone)));
    if stored_rows <= most_rows && zones().nth(WHOLE_ZONES).is_none() {
        return zones().collect();
    }
    // Those that hold the middle rows of equal parts of the table.
    let parts = SAMPLED_ZONES.min(most_rows / u64::from(ZONE_ROWS));
    let middles_before = |row: u64| (row * parts + stored_rows / 2) / stored_rows;
    let mut end = 0;
    let holds_middle = |(block, zone): &(&Block, u32)| {
        let start = end;
        end += block.meta.zone_rows(*zone).len() as u64;
        middles_before(end) > middles_before(start)
    };
    zones().filter(holds_middle).collect()
}
