//! Updating a few columns of a wide table without reading or writing the others.
//!
//! Each block with updated rows gets an overlay: a file with those columns of all its rows. Where
//! that costs more than moving the rows would, they are completed and take the usual path.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat, take};
use roaring::RoaringTreemap;

use super::{Change, Job, input};
use crate::format::ZONE_ROWS;
use crate::format::block::{self, BlockContent};
use crate::format::moves::{Moves, Rewritten};
use crate::format::paths::TableFile;
use crate::format::schema::{Column, Schema};
use crate::format::segment::{BLOCK_MEMORY_BYTES, Block, BlockMeta};
use crate::format::snapshot::Snapshot;
use crate::report::timed;
use crate::scan::{BlockRows, Followed, count_rows, follow};
use crate::store::{Edit, TableFiles};
use crate::util::value_bytes;
use crate::write::Rows;
use crate::{Error, Result, Strategy, WriteReport};

/// In a narrower or shorter table, whole rows cost little more.
const MIN_COLUMNS: usize = 16;
const MIN_ROWS: u64 = 4 * ZONE_ROWS as u64;
/// Reading a value and writing it again costs about this many times as much as reading it.
const REWRITE_COST: f64 = 3.0;
/// Overlays write at most this many times the bytes of the rows, since history keeps them too.
const MAX_GROWTH: f64 = 8.0;

/// Whether an update of the columns at `positions` can do without the others.
pub(crate) fn allows(snapshot: &Snapshot, positions: &[usize]) -> bool {
    let (schema, cluster) = (&snapshot.schema, snapshot.schema.cluster_key());
    let places_rows = |column: &Column| {
        snapshot.index_key().contains(&column.id)
            || cluster.iter().any(|it| it.columns().contains(&column.id))
            || schema.auto_increment_column().map(|it| it.id) == Some(column.id)
    };
    let is_free = |&position: &usize| {
        schema
            .columns
            .get(position)
            .is_some_and(|it| !places_rows(it))
    };
    schema.columns.len() >= MIN_COLUMNS.max(4 * positions.len())
        && snapshot.totals().live_rows >= MIN_ROWS
        // Delta readers need each row in one file, and versions are compared with tombstones.
        && !schema.is_published()
        && schema.version_column.is_none()
        && !positions.is_empty()
        && positions.is_sorted_by(|before, after| before < after)
        && positions.iter().all(is_free)
}

/// The new values of a change, and the addresses of their rows.
fn parts(change: &Change, width: usize) -> Result<(&RecordBatch, &[u64])> {
    let parts = change.rows.as_ref().zip(change.remove.as_ref());
    let parts = parts.filter(|(rows, addresses)| {
        (rows.num_rows(), rows.num_columns(), 0) == (addresses.len(), width, addresses.null_count())
    });
    let misfit = || Error::invalid("an update needs an address and its columns for each row");
    let (rows, addresses) = parts.ok_or_else(misfit)?;
    Ok((rows, addresses.values()))
}

/// The rows at `addresses`, which ascend and must all be live.
fn blocks_at(
    files: &TableFiles,
    snapshot: &Snapshot,
    addresses: impl ExactSizeIterator<Item = u64>,
) -> Result<Vec<BlockRows>> {
    let count = addresses.len() as u64;
    let addresses = RoaringTreemap::from_sorted_iter(addresses);
    let addresses = addresses.map_err(|_| Error::invalid("an update names a row twice"))?;
    let blocks = BlockRows::at(files, snapshot, &addresses)?;
    match count_rows(&blocks) == count {
        true => Ok(blocks),
        false => Err(Error::invalid("an update names a row that is gone")),
    }
}

/// Each address with its place in the input, by address.
fn in_order(changes: &[Change], width: usize) -> Result<Vec<(u64, u32)>> {
    let mut addresses = Vec::new();
    for change in changes {
        addresses.extend_from_slice(parts(change, width)?.1);
    }
    let mut order: Vec<_> = addresses.into_iter().zip(0..).collect();
    order.sort_unstable();
    Ok(order)
}

/// A change of the columns at `positions` as one of whole rows.
pub(crate) fn with_other_columns(
    files: &TableFiles,
    snapshot: &Snapshot,
    positions: &[usize],
    change: Change,
) -> Result<Change> {
    let order = in_order(std::slice::from_ref(&change), positions.len())?;
    if order.is_empty() {
        return Ok(Change::default());
    }
    let blocks = blocks_at(files, snapshot, order.iter().map(|(address, _)| *address))?;
    let columns = snapshot.schema.columns.iter().enumerate();
    let others = columns.filter(|(position, _)| !positions.contains(position));
    let others: Vec<_> = others.map(|(_, column)| column.clone()).collect();
    let (pool, mut stored) = (&files.store().pool, Rows::default());
    let read = |rows: &BlockRows| rows.read(files, &others).collect::<Result<Vec<_>>>();
    for batch in pool.map(&blocks, read)?.into_iter().flatten() {
        stored.push(batch)?;
    }
    let mut places = vec![0; order.len()];
    for (place, &(_, row)) in (0..).zip(&order) {
        places[row as usize] = place;
    }
    let mut columns = stored.gather(&places, others.len(), &crate::pool::Pool::Inline)?;
    for (&position, values) in positions
        .iter()
        .zip(parts(&change, positions.len())?.0.columns())
    {
        columns.insert(position, values.clone());
    }
    let names = snapshot.schema.columns.iter().map(|column| &column.name);
    Ok(Change {
        rows: Some(RecordBatch::try_from_iter(names.zip(columns))?),
        ..change
    })
}

/// The overlays of one update, which no commit names yet.
pub(crate) struct Overlays {
    job: Job,
    positions: Vec<usize>,
    /// The updated rows of each block, and what takes the place of its metadata; by address.
    blocks: BTreeMap<u32, (BlockRows, Arc<BlockMeta>)>,
    report: WriteReport,
}

impl Overlays {
    pub fn new(job: Job, positions: &[usize]) -> Self {
        Self {
            job,
            positions: positions.to_vec(),
            blocks: BTreeMap::new(),
            report: WriteReport::default(),
        }
    }

    /// The next changes that may be in memory together; none at the end.
    pub fn gather(
        &mut self,
        changes: &mut dyn Iterator<Item = Result<Change>>,
    ) -> Result<Vec<Change>> {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        let share = (self.job.target.files.store().memory_limit / 16).min(256 << 20) as usize;
        while bytes < share
            && let Some(change) = timed(&mut self.report.times.input, || changes.next())
        {
            self.job.target.cancel.check()?;
            let change = change?;
            let (rows, addresses) = parts(&change, self.positions.len())?;
            bytes += rows.get_array_memory_size() + 32 * addresses.len();
            taken.push(change);
        }
        Ok(taken)
    }

    /// The updated columns, and those of the block's present overlay.
    fn columns_for(&self, block: &BlockMeta) -> Vec<(Option<usize>, &Column)> {
        let columns = self.job.target.schema.columns.iter().enumerate();
        let columns = columns.map(|(at, column)| (self.positions.binary_search(&at).ok(), column));
        let is_due =
            |(given, column): &(Option<_>, &Column)| given.is_some() || block.overlays(column.id);
        columns.filter(is_due).collect()
    }

    /// Whether overlays are the cheaper way to make these changes.
    pub fn pay_for(&self, snapshot: &Snapshot, changes: &[Change]) -> Result<bool> {
        let (files, order) = (
            &self.job.target.files,
            in_order(changes, self.positions.len())?,
        );
        if self.job.rules.settings.strategy != Strategy::Auto || order.is_empty() {
            return Ok(false);
        }
        let blocks = blocks_at(files, snapshot, order.iter().map(|(address, _)| *address))?;
        let sizes = self
            .job
            .target
            .pool()
            .map(&blocks, |BlockRows { placed, rows }| {
                let (meta, mut overlay) = (&placed.block.meta, 0);
                for (_, column) in self.columns_for(meta) {
                    let facts = files.column_facts(meta, column)?;
                    overlay += facts.map_or(8 * u64::from(meta.rows), |facts| facts.array_bytes);
                }
                let zones = (0..meta.zones())
                    .filter(|&zone| rows.range_cardinality(meta.zone_rows(zone)) > 0);
                let share = |part: f64, all: u32| meta.memory_bytes as f64 * part / f64::from(all);
                let read = share(zones.count() as f64, meta.zones());
                Ok([overlay as f64, read, share(rows.len() as f64, meta.rows)])
            })?;
        // A block cannot be split under an overlay, and more of its rows may get such values.
        let given = changes.iter().flat_map(|change| &change.rows);
        let given: usize = given.flat_map(RecordBatch::columns).map(value_bytes).sum();
        let outgrows = |(block, [overlay, ..]): (&BlockRows, &[f64; 3])| {
            let rows = f64::from(block.placed.block.meta.rows);
            overlay + rows * given as f64 / order.len() as f64 > BLOCK_MEMORY_BYTES as f64
        };
        if blocks.iter().zip(&sizes).any(outgrows) {
            return Ok(false);
        }
        let [overlay, read, moved] = [0, 1, 2].map(|at| sizes.iter().map(|it| it[at]).sum::<f64>());
        // An overlay also leaves old values in the file below, so it has to win clearly.
        Ok(2.0 * REWRITE_COST * overlay <= read + REWRITE_COST * moved
            && overlay <= MAX_GROWTH * moved)
    }

    /// Writes the overlays for some changes. A block that has had some before is written again.
    pub fn add(&mut self, snapshot: &Snapshot, changes: &[Change]) -> Result<()> {
        let (Job { rules, target, .. }, mut values) = (&self.job, Rows::default());
        for change in changes {
            let (batch, _) = parts(change, self.positions.len())?;
            let first_row = self.report.original_row_number;
            let checked = self
                .positions
                .iter()
                .zip(batch.columns())
                .map(|(&at, array)| {
                    input::checked_column(rules, &rules.schema.columns[at], array, None, first_row)
                });
            values.push(checked.collect::<Result<_>>()?)?;
            self.report.original_row_number += batch.num_rows() as u64;
        }
        let order = in_order(changes, self.positions.len())?;
        let blocks = blocks_at(
            &target.files,
            snapshot,
            order.iter().map(|(address, _)| *address),
        )?;
        let by_block = order.chunk_by(|left, right| left.0 >> 32 == right.0 >> 32);
        let mut time = self.report.times.apply;
        let written = timed(&mut time, || {
            target
                .pool()
                .map(blocks.into_iter().zip(by_block), |(mut block, order)| {
                    let mut meta = &block.placed.block.meta;
                    if let Some((earlier, overlaid)) =
                        self.blocks.get(&block.placed.place.address())
                    {
                        block.rows |= &earlier.rows;
                        meta = overlaid;
                    }
                    let meta = self.write(meta, &values, order)?;
                    Ok((block.placed.place.address(), (block, meta)))
                })
        })?;
        self.report.times.apply = time;
        self.blocks.extend(written);
        Ok(())
    }

    /// `order` has the address of each row to update, and its place among `values`.
    fn write(
        &self,
        block: &Arc<BlockMeta>,
        values: &Rows,
        order: &[(u64, u32)],
    ) -> Result<Arc<BlockMeta>> {
        let (target, inline) = (&self.job.target, &crate::pool::Pool::Inline);
        target.cancel.check()?;
        let places: Vec<_> = order.iter().map(|&(_, place)| place).collect();
        let new = values.gather(&places, self.positions.len(), inline)?;
        let mut sources: Vec<_> = (0..block.rows).collect();
        for (source, &(address, _)) in (block.rows..).zip(order) {
            sources[address as u32 as usize] = source;
        }
        let sources = UInt32Array::from(sources);
        let (given, columns): (Vec<_>, Vec<_>) = self.columns_for(block).into_iter().unzip();
        // A masked row may be older than the column's NOT NULL.
        let nullable = |column: &Column| Column {
            nullable: true,
            ..column.clone()
        };
        let schema = Schema {
            columns: columns.into_iter().map(nullable).collect(),
            ..Schema::clone(&target.schema)
        };
        let all = 0..block.rows;
        let mut old = target.files.read_columns(
            block,
            &schema.columns,
            std::slice::from_ref(&all),
            all.len(),
        )?;
        let (_, old) = old
            .next()
            .ok_or_else(|| Error::internal("a block has no rows"))??;
        let replaced_bytes = old.iter().map(value_bytes).sum::<usize>() as u64;
        let updated = |(old, given): (ArrayRef, Option<usize>)| match given {
            Some(given) => Ok(take(&concat(&[&old, &new[given]])?, &sources, None)?),
            None => Ok(old),
        };
        let content = BlockContent {
            id: target.files.store().new_id(),
            schema: &schema,
            columns: old
                .into_iter()
                .zip(given)
                .map(updated)
                .collect::<Result<_>>()?,
            index_key: &[],
            cluster: None,
        };
        let (bytes, file) = block::encode(content, inline)?;
        target.files.write(TableFile::Block(file.id), bytes)?;
        let ids = schema.columns.iter().map(|column| column.id);
        Ok(Arc::new(file.laid_over(
            block,
            ids.collect(),
            replaced_bytes,
        )))
    }

    /// Puts the overlays into `snapshot`. Others may have masked rows of their blocks meanwhile; it
    /// is a conflict if they have changed or moved a row that was updated.
    pub fn next_snapshot(
        &mut self,
        files: &TableFiles,
        snapshot: &mut Snapshot,
    ) -> Result<WriteReport> {
        let updated: Vec<_> = self.blocks.values().map(|(rows, _)| rows.clone()).collect();
        let Followed { kept, lost } = follow(files, snapshot, &updated)?;
        let is_altered = snapshot.schema.version != self.job.target.schema.version;
        if !lost.is_empty() || is_altered || snapshot.schema.is_published() {
            return Err(self.job.rules.conflict());
        }
        let ([read, written], total) = (self.job.target.files.take_io_bytes(), &mut self.report);
        total.bytes_read += read;
        total.bytes_written += written;
        let (totals, blocks) = (snapshot.totals(), kept.len() as u64);
        let live_rows = kept
            .iter()
            .map(|it| u64::from(it.placed.block.live_rows()))
            .sum();
        let report = WriteReport {
            rows_replaced: count_rows(&kept),
            table_blocks: totals.blocks,
            table_rows: totals.live_rows,
            block_number_after_pruning: blocks,
            row_number_after_pruning: live_rows,
            block_number_totally_loaded: blocks,
            row_number_totally_loaded: live_rows,
            block_number_write: blocks,
            row_number_write: live_rows - count_rows(&kept),
            ..total.clone()
        };
        let mut edit = Edit::default();
        let few_rows = files.store().thresholds.few_moved_rows;
        for (BlockRows { placed, rows }, (_, meta)) in kept.into_iter().zip(self.blocks.values()) {
            let ids = [placed.block.meta.id, meta.id];
            let others = u64::from(placed.block.live_rows()).saturating_sub(rows.len());
            if Moves::is_worth_recording(others, rows.len(), few_rows) {
                let rewritten = Rewritten::new(ids[0], &rows, vec![meta.id], true);
                snapshot.moves.record(others, rewritten);
            }
            snapshot.rewritten.extend(ids.map(|id| id.short()));
            edit.changed.push((placed.place, None));
            edit.added.push(Block {
                meta: meta.clone(),
                mask: placed.block.mask,
            });
        }
        files.apply(snapshot, edit)?;
        snapshot.rows_version = files.store().new_id();
        Ok(report)
    }
}
