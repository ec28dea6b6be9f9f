//! Some zones of a block, whose rows are tested column by column before the rest is read.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewBuilder, UInt64Array};
use arrow::buffer::BooleanBuffer;

use super::ScanColumn;
use super::decoded::Decoded;
use super::row_set::{Picked, RowSet, ZONE};
use super::source::{Pruning, Source};
use crate::format::paths::TableFile;
use crate::format::schema::Column;
use crate::format::segment::BlockMeta;
use crate::keys::Value;
use crate::store::Placed;
use crate::{Error, Result};

/// Testing each possible value of a column pays if there are this many rows for each.
const ROWS_PER_VALUE: usize = 4;

/// Rows of one block. Columns are positions in [`ScanRequest::columns`](super::ScanRequest::columns).
pub struct Stretch {
    pub(super) source: Arc<Source>,
    pub(super) placed: Placed,
    pub(super) rows: RowSet,
    /// The columns that are in memory, at least for the zones that still have rows.
    pub(super) loaded: Vec<Option<Arc<Decoded>>>,
    /// The most bytes that a column may take for the cache to keep it, once that is known.
    largest_kept: Option<u64>,
    /// The most rows that were decoded of any column.
    rows_decoded: usize,
}

impl Stretch {
    pub(super) fn new(source: Arc<Source>, placed: Placed, rows: RowSet) -> Self {
        Self {
            loaded: vec![None; source.columns.len()],
            source,
            placed,
            rows,
            largest_kept: None,
            rows_decoded: 0,
        }
    }

    /// How many rows are left.
    pub fn rows(&self) -> usize {
        self.rows.count()
    }

    /// Drops rows outside the range of integers that `pruning` allows a column, where that is cheap.
    /// Returns whether just the rows that pass its predicate are left.
    pub fn keep_in_range(&mut self, pruning: &Pruning) -> Result<bool> {
        let Some((id, range)) = &pruning.range else {
            return Ok(false);
        };
        if let Some(bounds) = self.block().bounds.of(*id)
            && let Some((Value::Integer(low), Value::Integer(high))) = bounds.range
            && (range.low <= low && high <= range.high)
            && (range.has_null || bounds.nulls == 0)
        {
            return Ok(pruning.is_range);
        }
        let is_tested = |&at: &usize| self.source.stored(at).is_some_and(|own| own.id == *id);
        let Some(column) = (0..self.loaded.len()).find(is_tested) else {
            return Ok(false);
        };
        self.load(column)?;
        Ok(match self.loaded[column].as_deref() {
            Some(Decoded::Coded(coded)) => {
                coded.keep_within(range, &mut self.rows) && pruning.is_range
            }
            _ => false,
        })
    }

    /// Drops the rows that do not pass `test`, which gets a number of rows and their `columns`.
    ///
    /// A test that `is_pure` may also get values that no remaining row has. It fails only by those
    /// of remaining rows; the batches on which it does stay whole, and its first failure is returned.
    pub fn keep_passing<E>(
        &mut self,
        columns: &[usize],
        is_pure: bool,
        test: &dyn Fn(usize, Vec<ArrayRef>) -> Result<BooleanBuffer, E>,
    ) -> Result<Option<E>> {
        columns.iter().try_for_each(|&column| self.load(column))?;
        if let (true, &[column]) = (is_pure, columns)
            && let Some(Decoded::Coded(coded)) = self.loaded[column].as_deref()
            && let Some(domain) = coded.domain(self.rows.count() / ROWS_PER_VALUE)?
            && let Ok(passing) = test(domain.len(), vec![domain])
        {
            coded.keep_of_domain(&passing, &mut self.rows);
            return Ok(None);
        }
        let (mut failure, mut zone) = (None, 0);
        while let Some(span) = self.rows.span_from(zone) {
            zone = span.zones.end;
            let on = |rows: &Picked| -> Result<_> {
                let values = columns.iter().map(|&column| self.take(column, rows));
                Ok(test(rows.len(), values.collect::<Result<_>>()?))
            };
            // Picking nearly all rows costs more than testing the others too.
            let all = self.rows.rows_of(&span.zones);
            if is_pure
                && span.used_zones == span.zones.len()
                && (all.len() * 3 / 4..all.len()).contains(&span.rows)
                && let Ok(passing) = on(&Picked::Run(all.clone()))?
            {
                self.rows.keep_of_run(all.start, &passing);
                continue;
            }
            let picked = self.rows.pick(&span);
            match on(&picked)? {
                Ok(passing) => self.rows.keep_of(&span, &picked, &passing),
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        Ok(failure)
    }

    /// Loads the compact ones of `columns`. Returns the others that are stored, and whether the
    /// stretch takes any page to be read.
    pub(super) fn unloaded(&mut self, columns: &[usize]) -> Result<(Vec<Column>, bool)> {
        let (source, mut unread) = (self.source.clone(), Vec::new());
        if !self.rows.is_empty() {
            for &at in columns {
                if let Some(column) = source.stored(at)
                    && !self.load_compact(at, column)?
                {
                    unread.push(column.clone());
                }
            }
        }
        self.before_decoding(&unread, &self.used_rows())?;
        let counters = source.files.store().metrics.scan();
        counters.rows_decoded.inc_by(self.rows_decoded as u64);
        Ok((unread, self.rows_decoded > 0))
    }

    pub(super) fn block(&self) -> &BlockMeta {
        &self.placed.block.meta
    }

    /// Of a column that is loaded or not stored.
    pub(super) fn take(&self, column: usize, rows: &Picked) -> Result<ArrayRef> {
        match (self.source.columns[column], &self.loaded[column]) {
            (_, Some(decoded)) => decoded.take(rows),
            (ScanColumn::RowAddress, _) => {
                let block = u64::from(self.placed.place.address()) << 32;
                Ok(Arc::new(UInt64Array::from(
                    rows.map(|row| block | row as u64),
                )))
            }
            (ScanColumn::BlockName, _) => {
                let name = TableFile::Block(self.block().id).path(self.source.files.table);
                let mut names = StringViewBuilder::with_capacity(rows.len());
                names.try_append_value_n(&name, rows.len())?;
                Ok(Arc::new(names.finish()))
            }
            (ScanColumn::Column(_), None) => Err(Error::internal("a column was not read")),
        }
    }

    /// Those of each zone that has any left.
    fn used_rows(&self) -> Vec<Range<u32>> {
        let zones = self.rows.used_zones();
        (zones.map(|zone| self.block().zone_rows(zone as u32))).collect()
    }

    fn before_decoding(&mut self, columns: &[Column], rows: &[Range<u32>]) -> Result<()> {
        if columns.is_empty() {
            return Ok(());
        }
        if self.rows_decoded == 0
            && self.source.cached_blocks.is_some()
            && self.source.files.store().is_remote()
        {
            self.fetch(rows)?;
        }
        let rows = rows.iter().map(ExactSizeIterator::len).sum();
        self.rows_decoded = self.rows_decoded.max(rows);
        match self.source.cached_blocks {
            Some(_) => self.source.files.note_decoded(self.block(), columns, rows),
            None => Ok(()),
        }
    }

    /// On an object store, one request for all columns is quicker than sparing some of them.
    fn fetch(&mut self, rows: &[Range<u32>]) -> Result<()> {
        let source = self.source.clone();
        let unloaded = (0..self.loaded.len()).filter(|&at| self.loaded[at].is_none());
        let mut missing: Vec<_> = unloaded.filter_map(|at| source.stored(at)).collect();
        missing.retain(|own| {
            source
                .files
                .kept_column::<Decoded>(self.block(), own)
                .is_none()
        });
        let files = &mut Arc::make_mut(&mut self.source).files;
        files.fetch(&self.placed.block.meta, &missing, rows)
    }

    /// By zone.
    fn decode(
        &mut self,
        column: &Column,
        used: &[Range<u32>],
        has_dictionary: bool,
    ) -> Result<Vec<Option<ArrayRef>>> {
        let columns = std::slice::from_ref(column);
        self.before_decoding(columns, used)?;
        let (files, mut zones) = (&self.source.files, vec![None; self.rows.zones()]);
        let batches = match has_dictionary {
            true => files.read_dictionary(self.block(), column, used, ZONE)?,
            false => files.read_columns(self.block(), columns, used, ZONE)?,
        };
        for (rows, batch) in used.iter().zip(batches) {
            zones[rows.start as usize / ZONE] = batch?.1.pop();
        }
        Ok(zones)
    }

    fn load(&mut self, at: usize) -> Result<()> {
        let source = self.source.clone();
        if let Some(column) = source.stored(at)
            && !self.load_compact(at, column)?
        {
            let zones = self.decode(column, &self.used_rows(), false)?;
            self.loaded[at] = Some(Arc::new(Decoded::Plain(zones)));
        }
        Ok(())
    }

    /// Loads a column that the cache has or should have, or that is compact as it is stored.
    /// Returns whether it is loaded now.
    fn load_compact(&mut self, at: usize, column: &Column) -> Result<bool> {
        let (source, block) = (self.source.clone(), self.placed.block.meta.clone());
        let (None, Some(blocks)) = (&self.loaded[at], source.cached_blocks) else {
            return Ok(self.loaded[at].is_some());
        };
        self.loaded[at] = source.files.kept_column(&block, column);
        if self.loaded[at].is_some() {
            return Ok(true);
        }
        let Some(facts) = source.files.column_facts(&block, column)? else {
            return Ok(false);
        };
        let is_kept = facts.is_hot && facts.kept_bytes <= self.largest_kept(blocks)?;
        let used = match is_kept {
            true => (0..block.zones())
                .map(|zone| block.zone_rows(zone))
                .collect(),
            false if facts.has_dictionary && self.rows() >= ZONE => self.used_rows(),
            false => return Ok(false),
        };
        let zones = self.decode(column, &used, facts.has_dictionary)?;
        let decoded = Arc::new(Decoded::compact(zones, block.rows as usize)?);
        if is_kept {
            (source.files).keep_column(&block, column, &decoded, decoded.memory_bytes())?;
        }
        self.loaded[at] = Some(decoded);
        Ok(true)
    }

    /// Columns that together outgrow the cache would only push each other out, so the smallest that
    /// fit for all `blocks` are kept.
    fn largest_kept(&mut self, blocks: u64) -> Result<u64> {
        if let Some(bytes) = self.largest_kept {
            return Ok(bytes);
        }
        let (files, mut sizes) = (&self.source.files, Vec::new());
        for column in (0..self.loaded.len()).filter_map(|at| self.source.stored(at)) {
            let facts = files.column_facts(self.block(), column)?;
            sizes.extend(facts.map(|facts| facts.kept_bytes));
        }
        sizes.sort_unstable();
        let (mut room, mut largest) = (files.room_for_columns() / blocks.max(1), 0);
        for alike in sizes.chunk_by(|left, right| left == right) {
            let Some(left) = room.checked_sub(alike.iter().sum()) else {
                break;
            };
            (room, largest) = (left, alike[0]);
        }
        Ok(*self.largest_kept.insert(largest))
    }
}
