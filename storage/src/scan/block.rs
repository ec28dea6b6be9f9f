//! The rows of one block that a scan has yet to read.

use std::sync::Arc;

use super::row_set::RowSet;
use super::source::{Pruning, Source};
use super::{LookupKeys, Stretch};
use crate::Result;
use crate::format::bounds::Bounds;
use crate::format::mask::clear_rows;
use crate::prune::Filter;
use crate::store::Placed;

/// What a stretch may hold of the columns that it tests.
const TESTED_BYTES: u64 = 8 << 20;
/// A smaller mask is quick to unpack again.
const KEPT_MASK_ROWS: u32 = 1024;

/// A block's live rows that pruning has left.
pub struct BlockScan {
    source: Arc<Source>,
    placed: Placed,
    pub(super) rows: RowSet,
}

impl BlockScan {
    /// With keys, no others are left, and the filter is not needed.
    pub(super) fn new(
        source: Arc<Source>,
        placed: Placed,
        filter: &Filter,
        keys: Option<&LookupKeys>,
    ) -> Result<Self> {
        let rows = RowSet::all(placed.block.meta.rows as usize);
        let mut scan = Self {
            source,
            placed,
            rows,
        };
        match keys {
            Some(keys) => scan.keep_keys(keys)?,
            None => {
                scan.keep_live()?;
                scan.keep_zones(filter)?;
            }
        }
        Ok(scan)
    }

    /// Drops the rows that bounds or the key index rule out.
    pub fn prune(&mut self, pruning: &Pruning) -> Result<()> {
        let meta = &self.placed.block.meta;
        match &pruning.keys {
            _ if !pruning.filter.may_pass(&meta.bounds, None) => self.rows.words.fill(0),
            Some(keys) => self.keep_keys(keys)?,
            None => self.keep_zones(&pruning.filter)?,
        }
        Ok(())
    }

    /// Takes up to `zones` zones of 4,096 rows off the start or the end, and fewer if the columns
    /// that will be `tested` are large. `None` if no row is left.
    pub fn next_stretch(
        &mut self,
        mut zones: usize,
        from_end: bool,
        tested: &[usize],
    ) -> Result<Option<Stretch>> {
        let used: Vec<_> = self.rows.used_zones().collect();
        if zones.min(used.len()) > 1 {
            let (meta, mut bytes) = (&self.placed.block.meta, 1);
            for column in tested.iter().filter_map(|&at| self.source.stored(at)) {
                let facts = self.source.files.column_facts(meta, column)?;
                bytes += facts.map_or(0, |facts| facts.array_bytes);
            }
            zones = zones.min((TESTED_BYTES * u64::from(meta.zones()) / bytes) as usize);
        }
        let count = zones.max(1).min(used.len());
        let taken = match from_end {
            true => &used[used.len() - count..],
            false => &used[..count],
        };
        Ok(taken.first().zip(taken.last()).map(|(first, last)| {
            let rows = self.rows.split_off(&(*first..last + 1));
            Stretch::new(self.source.clone(), self.placed.clone(), rows)
        }))
    }

    pub(super) fn into_stretch(self) -> Stretch {
        Stretch::new(self.source, self.placed, self.rows)
    }

    fn keep_live(&mut self) -> Result<()> {
        let (files, block) = (&self.source.files, &self.placed.block);
        let unpack = || {
            let mut live = RowSet::all(block.meta.rows as usize);
            clear_rows(&*files.mask(block)?, &mut live.words);
            let bytes = size_of_val(&live.words[..]);
            Ok((live, bytes))
        };
        self.rows = match block.mask {
            None => return Ok(()),
            Some(mask) if mask.rows >= KEPT_MASK_ROWS && self.source.cached_blocks.is_some() => {
                RowSet::clone(&*files.unpacked_mask(&block.meta, mask, unpack)?)
            }
            Some(_) => unpack()?.0,
        };
        Ok(())
    }

    fn keep_keys(&mut self, keys: &LookupKeys) -> Result<()> {
        let block = &self.placed.block;
        let found = keys.find(&self.source.files, block)?.matches;
        let found = found.into_iter().map(|(row, _)| row);
        (self.rows).intersect(&RowSet::of(block.meta.rows as usize, found));
        Ok(())
    }

    fn keep_zones(&mut self, filter: &Filter) -> Result<()> {
        let (meta, mut tested) = (&self.placed.block.meta, Vec::new());
        filter.collect_columns(&mut tested);
        if tested.is_empty() || meta.zones() == 1 {
            return Ok(());
        }
        let columns = tested
            .iter()
            .map(|&column| self.source.files.zone_bounds(meta, column));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for zone in 0..self.rows.zones() {
            let bounds = || columns.iter().filter_map(|zones| zones[zone].clone());
            if self.rows.has_zone(zone) && !filter.may_pass(&Bounds::new(bounds().collect()), None)
            {
                self.rows.remove_zone(zone);
            }
        }
        Ok(())
    }
}
