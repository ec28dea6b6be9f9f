//! Sorting rows by the cluster key, and cutting them into blocks.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::concat;

use super::{Rows, Sorter, Target};
use crate::Result;
use crate::format::block::{self, BlockContent, MIN_PARALLEL_VALUES};
use crate::format::paths::TableFile;
use crate::format::segment::{BLOCK_MEMORY_BYTES, Block};
use crate::keys::Keys;
use crate::pool::Pool;

/// Rows pass to a second sort in pieces of about this share of the memory limit.
const PIECES_PER_LIMIT: usize = 64;

/// Writes all the rows that it is given as full blocks that do not overlap.
///
/// Use only one of [`Self::push`], [`Self::add_chunk`] and [`Self::add_in_order`].
pub(crate) struct Appender<'a> {
    target: &'a Target,
    sorter: Option<Sorter<'a>>,
    cutter: Cutter<'a>,
}

impl<'a> Appender<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self {
            target,
            sorter: None,
            cutter: Cutter {
                target,
                remainder: Vec::new(),
                blocks: Vec::new(),
            },
        }
    }

    /// Adds the table's columns for some rows, in any order.
    pub fn push(&mut self, mut columns: Vec<ArrayRef>) -> Result<()> {
        let Target {
            cluster,
            schema,
            index_key,
            ..
        } = self.target;
        let mut key = Vec::new();
        for term in 0..cluster.len() {
            key.push(cluster.plain_column(term).unwrap_or(columns.len()));
            if cluster.plain_column(term).is_none() {
                columns.push(cluster.evaluate(term, |position| Ok(columns[position].clone()))?);
            }
        }
        let mut tie_breakers = schema.positions(index_key)?;
        tie_breakers.retain(|position| !key.contains(position));
        key.extend(tie_breakers);
        let sorter = self
            .sorter
            .get_or_insert_with(|| Sorter::new(self.target, key.clone()));
        sorter.buffer.push(columns)?;
        match sorter.is_full() {
            true if key.is_empty() => {
                let rows = std::mem::take(&mut sorter.buffer);
                self.cutter.cut(&rows, &rows.in_input_order(), false)
            }
            true => sorter.spill(&|rows, _| sorted(self.target, rows, &key)),
            false => Ok(()),
        }
    }

    /// Adds `order` of `rows`, which ascends in the index key, as do successive chunks.
    pub fn add_chunk(&mut self, rows: &Rows, order: &[u32], is_only_chunk: bool) -> Result<()> {
        let Target {
            cluster,
            schema,
            index_key,
            ..
        } = self.target;
        if order.is_empty() || cluster.follows(&schema.positions(index_key)?) {
            return self.cutter.cut(rows, order, is_only_chunk);
        }
        let terms =
            (0..cluster.len()).map(|term| cluster.evaluate(term, |position| rows.column(position)));
        // If an expression fails, perhaps on a row outside `order`, the path below finds out.
        if is_only_chunk && let Ok(terms) = terms.collect::<Result<Vec<_>>>() {
            let mut order = order.to_vec();
            Keys::for_ordering(&terms)?.sort(&mut order, self.target.pool());
            return self.cutter.cut(rows, &order, true);
        }
        let piece_bytes = self.target.files.store().memory_limit as usize / PIECES_PER_LIMIT;
        order
            .chunks((piece_bytes / rows.bytes_per_row()).max(1))
            .try_for_each(|piece| {
                self.push(rows.gather(piece, schema.columns.len(), self.target.pool())?)
            })
    }

    /// Adds `order` of `rows`, which is cluster order and follows all earlier rows.
    pub fn add_in_order(&mut self, rows: &Rows, order: &[u32]) -> Result<()> {
        self.cutter.cut(rows, order, false)
    }

    /// Hands back what [`Self::add_in_order`] was given, in that order.
    pub fn read_back(self, mut batch: impl FnMut(Vec<ArrayRef>) -> Result<()>) -> Result<()> {
        for block in &self.cutter.blocks {
            self.target
                .read_except(block, &Default::default())?
                .into_iter()
                .try_for_each(&mut batch)?;
        }
        let remainder = self.cutter.remainder;
        if remainder.is_empty() {
            Ok(())
        } else {
            batch(remainder)
        }
    }

    pub fn finish(mut self) -> Result<Vec<Block>> {
        if let Some(sorter) = self.sorter {
            let (key, is_only_chunk) = (sorter.key().to_vec(), !sorter.has_spilled());
            let order = |rows: &Rows, _| sorted(self.target, rows, &key);
            sorter.finish(&order, |rows| {
                self.cutter.cut(&rows, &order(&rows, true)?, is_only_chunk)
            })?;
        }
        self.cutter.cut(&Rows::default(), &[], true)?;
        Ok(self.cutter.blocks)
    }
}

fn sorted(target: &Target, rows: &Rows, key: &[usize]) -> Result<Vec<u32>> {
    let mut order = rows.in_input_order();
    Keys::for_ordering(&rows.columns(key)?)?.sort(&mut order, target.pool());
    Ok(order)
}

struct Cutter<'a> {
    target: &'a Target,
    /// Rows too few for a block, waiting for the next chunk; no columns if there are none.
    remainder: Vec<ArrayRef>,
    blocks: Vec<Block>,
}

impl Cutter<'_> {
    fn cut(&mut self, rows: &Rows, order: &[u32], is_last: bool) -> Result<()> {
        let target = self.target;
        let width = target.schema.columns.len();
        let block_rows = (BLOCK_MEMORY_BYTES as usize).div_ceil(rows.bytes_per_row());
        let block_rows = block_rows.min(target.schema.block_rows() as usize);
        let remainder = std::mem::take(&mut self.remainder);
        let held = remainder.first().map_or(0, |column| column.len());
        let (first, rest) = order.split_at(block_rows.saturating_sub(held).min(order.len()));
        let mut parts = vec![(remainder, first)];
        parts.extend(rest.chunks(block_rows).map(|part| (Vec::new(), part)));
        let length = |(held, part): &(Vec<ArrayRef>, &[u32])| {
            held.first().map_or(0, |column| column.len()) + part.len()
        };
        parts.retain(|part| length(part) > 0);

        // Many blocks keep every thread busy, and a few are split further, by column.
        let by_column =
            parts.len() < 4 * target.pool().threads() && order.len() * width >= MIN_PARALLEL_VALUES;
        let pool = if by_column {
            target.pool()
        } else {
            &Pool::Inline
        };
        let columns_of = |(held, part): (Vec<ArrayRef>, &[u32])| -> Result<Vec<ArrayRef>> {
            if part.is_empty() {
                return Ok(held);
            }
            let columns = rows.gather(part, width, pool)?;
            if held.is_empty() {
                return Ok(columns);
            }
            held.iter()
                .zip(&columns)
                .map(|(held, new)| Ok(concat(&[held, new])?))
                .collect()
        };
        if let Some(short) = parts.pop_if(|part| !is_last && length(part) < block_rows) {
            let columns = columns_of(short)?;
            self.remainder = columns
                .iter()
                .map(crate::util::compacted)
                .collect::<Result<_>>()?;
        }
        let fitting =
            target.files.store().memory_limit as usize / 4 / (block_rows * rows.bytes_per_row());
        let at_once = if fitting >= target.pool().threads() {
            usize::MAX
        } else {
            fitting.max(1)
        };
        while !parts.is_empty() {
            let group = parts.drain(..at_once.min(parts.len()));
            self.blocks.extend(
                target
                    .pool()
                    .map(group, |part| write_block(target, columns_of(part)?, pool))?,
            );
        }
        Ok(())
    }
}

fn write_block(target: &Target, columns: Vec<ArrayRef>, pool: &Pool) -> Result<Block> {
    target.cancel.check()?;
    let content = BlockContent {
        id: target.files.store().new_id(),
        schema: &target.schema,
        index_key: &target.index_key,
        cluster: target.cluster.bounds(&columns)?,
        columns,
    };
    let (mut bytes, mut meta) = block::encode(content, pool)?;
    if target.fits_inline(&meta) {
        bytes.shrink_to_fit();
        target.files.count_inline(bytes.len());
        meta.inline = Some(bytes.into());
    } else {
        target.files.write(TableFile::Block(meta.id), bytes)?;
    }
    Ok(Block {
        meta: Arc::new(meta),
        mask: None,
    })
}
