//! How a write is tuned, and what it reports.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What to do with a block in which some, but not all, rows matched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Rewrite a few small blocks and those that are mostly dead; mask the rest.
    #[default]
    Auto,
    /// Always rewrite the block without the matched rows.
    Rewrite,
    /// Always mask the matched rows.
    Mask,
}

/// What to do with a key that one input holds twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DuplicateKeys {
    /// Refuse the input.
    #[default]
    Error,
    /// Keep the last row in input order.
    Last,
}

/// Why an input row gives no value for a column, which is not the same as giving NULL.
///
/// An array of gaps has these as bytes, and 0 for a value that is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Gap {
    /// The row does not name the column. [`MissingValues`] says what follows.
    Missing = 1,
    /// The row says that the value is as it was.
    Unchanged = 2,
    /// The row has a new key, and the value is that of the row that was deleted along with it.
    Moved = 3,
}

/// What becomes of a stored value when the row that replaces it does not name its column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MissingValues {
    /// Refuse the input, unless the value is the column's default already.
    #[default]
    Error,
    /// Keep it.
    Keep,
    /// Set it to the column's default, or NULL.
    Reset,
}

/// The settings of a write. Only `duplicate_keys` and `missing_values` can change a result.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct WriteSettings {
    /// Whether matched rows are masked or their blocks rewritten.
    pub strategy: Strategy,
    /// Whether the input is split by the leftmost cluster expression before range pruning.
    pub partitioning: bool,
    /// What a repeated key means.
    pub duplicate_keys: DuplicateKeys,
    /// What a [`Gap::Missing`] means.
    pub missing_values: MissingValues,
    /// Whether a bounded step of upkeep may follow the commit.
    pub auto_upkeep: bool,
}

impl Default for WriteSettings {
    fn default() -> Self {
        Self {
            strategy: Strategy::Auto,
            partitioning: true,
            duplicate_keys: DuplicateKeys::Error,
            missing_values: MissingValues::Error,
            auto_upkeep: true,
        }
    }
}

/// The counts of one write, stage by stage.
///
/// Blocks after pruning always equal those filtered, read with no match, dropped, rewritten and
/// masked.
// Commits store this by field position: add fields at the end, with `#[serde(default)]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WriteReport {
    /// Rows written whose key was not stored.
    pub rows_added: u64,
    /// Rows written in place of stored ones.
    pub rows_replaced: u64,
    /// Stored rows removed with no row in their place.
    pub rows_deleted: u64,
    /// Input rows that lost to a higher version, or to a later row with their key.
    pub rows_ignored: u64,
    /// Blocks in the table before the write.
    pub table_blocks: u64,
    /// Live rows in the table before the write.
    pub table_rows: u64,
    /// Blocks made of the input.
    pub blocks_appended: u64,
    /// Bytes read from storage; what came from a cache is not counted.
    pub bytes_read: u64,
    /// Bytes of blocks, masks and segments written.
    pub bytes_written: u64,
    /// Input rows.
    pub original_row_number: u64,
    /// Input rows within the table's key bounds, which alone can match.
    pub row_number_after_table_level_pruning: u64,
    /// Partitions of those rows.
    pub partition_number: u64,
    /// Blocks whose key bounds overlap some partition's.
    pub block_number_after_pruning: u64,
    /// Live rows stored in those blocks.
    pub row_number_after_pruning: u64,
    /// Blocks that their key index ruled out.
    pub block_number_bloom_pruned: u64,
    /// Blocks whose keys were read, with no match.
    pub block_of_zero_row_deleted: u64,
    /// Blocks dropped because every live row matched.
    pub whole_block_deletion: u64,
    /// Blocks read whole, to be rewritten.
    pub block_number_totally_loaded: u64,
    /// Live rows in those blocks.
    pub row_number_totally_loaded: u64,
    /// Blocks written from the rows that survived.
    pub block_number_write: u64,
    /// Rows that survived.
    pub row_number_write: u64,
    /// Blocks that got a new mask.
    pub block_number_masked: u64,
    /// Rows newly masked.
    pub row_number_masked: u64,
    /// Time per stage.
    pub times: StageTimes,
}

impl WriteReport {
    /// Adds the counts and times of another write.
    #[doc(hidden)]
    pub fn add(&mut self, other: &Self) {
        macro_rules! add {
            ($sum:expr, $part:expr, $($field:ident),*) => { $($sum.$field += $part.$field;)* };
        }
        add!(
            self,
            other,
            rows_added,
            rows_replaced,
            rows_deleted,
            rows_ignored
        );
        add!(self, other, table_blocks, table_rows, blocks_appended);
        add!(self, other, bytes_read, bytes_written, original_row_number);
        add!(self, other, row_number_after_table_level_pruning);
        add!(self, other, partition_number, block_number_after_pruning);
        add!(self, other, row_number_after_pruning);
        add!(self, other, block_number_bloom_pruned, whole_block_deletion);
        add!(self, other, block_of_zero_row_deleted);
        add!(self, other, block_number_totally_loaded, block_number_write);
        add!(self, other, row_number_totally_loaded, row_number_write);
        add!(self, other, block_number_masked, row_number_masked);
        add!(self.times, other.times, input, sort, prune, probe, apply);
        add!(self.times, other.times, append, before_commit);
    }

    /// The stage counters in stage order, named as their metrics are after `fuse_replace_into_`.
    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        macro_rules! named {
            ($($field:ident),*) => { vec![$((stringify!($field), self.$field)),*] };
        }
        named![
            original_row_number,
            row_number_after_table_level_pruning,
            partition_number,
            block_number_after_pruning,
            row_number_after_pruning,
            block_number_bloom_pruned,
            block_of_zero_row_deleted,
            whole_block_deletion,
            block_number_totally_loaded,
            row_number_totally_loaded,
            block_number_write,
            row_number_write,
            block_number_masked,
            row_number_masked
        ]
    }
}

/// Elapsed time per stage. Appending runs beside pruning, probing and applying.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StageTimes {
    /// Waiting for the input and checking it.
    pub input: Duration,
    /// Sorting, and finding repeated keys.
    pub sort: Duration,
    /// Table pruning, partitioning and range pruning.
    pub prune: Duration,
    /// Searching key indexes and key columns.
    pub probe: Duration,
    /// Dropping, rewriting and masking.
    pub apply: Duration,
    /// Encoding and writing the input as blocks.
    pub append: Duration,
    /// Syncing files and publishing the commit.
    pub commit: Duration,
    /// Upkeep after the commit.
    pub upkeep: Duration,
    /// From the start of the write until it was ready to commit. Since stages run side by side,
    /// this is not their sum.
    #[serde(default)]
    pub before_commit: Duration,
}

impl StageTimes {
    /// The stages by name, in order.
    pub fn stages(&self) -> Vec<(&'static str, Duration)> {
        vec![
            ("input", self.input),
            ("sort", self.sort),
            ("prune", self.prune),
            ("probe", self.probe),
            ("apply", self.apply),
            ("append", self.append),
            ("commit", self.commit),
            ("upkeep", self.upkeep),
        ]
    }
}

/// Runs `work`, and adds the time it took to `stage`.
pub(crate) fn timed<T>(stage: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = std::time::Instant::now();
    let result = work();
    *stage += start.elapsed();
    result
}
