//! Turning rows into sorted blocks, within the memory limit. REPLACE and upkeep both build on it.

mod appender;
mod cluster;
mod rows;
mod sorter;

use std::sync::Arc;

use roaring::RoaringBitmap;

pub(crate) use appender::Appender;
pub(crate) use cluster::ClusterKey;
pub(crate) use rows::{Rows, unnamed_batch};
pub(crate) use sorter::Sorter;

use crate::Result;
use crate::cancel::Cancel;
use crate::format::schema::{ColumnId, Schema};
use crate::format::segment::{Block, BlockMeta};
use crate::pool::Pool;
use crate::scan::{read_rows, rows_except};
use crate::store::TableFiles;

/// Parquet spends about 200 bytes on each column, however few its values.
const MAX_INLINE_BYTES: u64 = 16 << 10;

/// A table, as far as writing blocks needs to know it.
#[derive(Clone)]
pub(crate) struct Target {
    pub files: TableFiles,
    pub schema: Arc<Schema>,
    pub cluster: Arc<ClusterKey>,
    /// The key that new blocks are indexed by, and sorted by after the cluster key.
    pub index_key: Vec<ColumnId>,
    pub cancel: Cancel,
    /// Whether tiny blocks, and a few masked rows, stay in the snapshot and get no file.
    pub keeps_inline: bool,
}

impl Target {
    pub fn new(
        files: TableFiles,
        schema: &Arc<Schema>,
        index_key: &[ColumnId],
        cancel: &Cancel,
    ) -> Result<Self> {
        Ok(Self {
            cluster: Arc::new(ClusterKey::new(schema, files.store().compiler.as_deref())?),
            files,
            schema: schema.clone(),
            index_key: index_key.to_vec(),
            cancel: cancel.clone(),
            keeps_inline: false,
        })
    }

    /// Keeps what is tiny inline, if the table allows that.
    pub fn with_inline(mut self) -> Self {
        self.keeps_inline = self.files.store().thresholds.allow_inline(&self.schema);
        self
    }

    /// Whether a block of this size is kept inline.
    pub fn fits_inline(&self, block: &BlockMeta) -> bool {
        self.keeps_inline
            && block.memory_bytes <= self.files.store().thresholds.inline_value_bytes
            && block.file_bytes() <= MAX_INLINE_BYTES
    }

    /// For a [`Sorter`] alone, which writes no block and so needs no cluster key.
    pub fn for_sorting(files: TableFiles, schema: &Arc<Schema>, cancel: &Cancel) -> Self {
        Self {
            files,
            schema: schema.clone(),
            cluster: Arc::default(),
            index_key: Vec::new(),
            cancel: cancel.clone(),
            keeps_inline: false,
        }
    }

    pub fn pool(&self) -> &Pool {
        &self.files.store().pool
    }

    /// How many of `blocks` may be in memory, whole, at one time.
    pub fn blocks_at_once<'a>(&self, blocks: impl Iterator<Item = &'a Block>) -> usize {
        let largest = blocks
            .map(|block| block.meta.memory_bytes)
            .max()
            .unwrap_or(0);
        let fitting = self.files.store().memory_limit / 8 / largest.max(1);
        (fitting as usize).clamp(1, 8 * self.pool().threads())
    }

    /// Writes the live rows of `blocks` as full, sorted blocks that do not overlap.
    pub fn rewrite(&self, blocks: &[Block]) -> Result<Vec<Block>> {
        let mut appender = Appender::new(self);
        for group in blocks.chunks(self.blocks_at_once(blocks.iter())) {
            let read = |block| self.read_except(block, &*self.files.mask(block)?);
            for batch in self.pool().map(group, read)?.into_iter().flatten() {
                appender.push(batch)?;
            }
        }
        appender.finish()
    }

    /// Writes the rows of `block` that are not `gone`.
    pub fn rewrite_except(&self, block: &Block, gone: &RoaringBitmap) -> Result<Vec<Block>> {
        let mut appender = Appender::new(self);
        for batch in self.read_except(block, gone)? {
            appender.push(batch)?;
        }
        appender.finish()
    }

    fn read_except(
        &self,
        block: &Block,
        gone: &RoaringBitmap,
    ) -> Result<Vec<Vec<arrow::array::ArrayRef>>> {
        self.cancel.check()?;
        let chosen = rows_except(&block.meta, gone);
        let batches = read_rows(
            &self.files,
            &block.meta,
            &self.schema.columns,
            chosen.as_ref(),
        )?;
        batches.map(|batch| Ok(batch?.1)).collect()
    }
}
