//! Finding the rows of a block that hold given keys. An index says where to look; values decide.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use roaring::RoaringBitmap;

use super::rows_except;
use crate::Result;
use crate::format::ZONE_ROWS;
use crate::format::key_index::{FingerprintShape, IndexForm, decode_sparse_index};
use crate::format::schema::{KeySchema, Schema};
use crate::format::segment::{Block, BlockMeta};
use crate::keys::{DenseWords, KeyColumn, Keys, gallop};
use crate::pool::Pool;
use crate::prune::KeyBounds;
use crate::store::TableFiles;

/// With this many keys for one zone, a bit filter over its rows beats searching for each key.
const PREFILTERED_KEYS: Range<usize> = 96..16_384;
const PREFILTER_BITS: u32 = 17;

/// Keys to look for: sorted, distinct and not NULL.
pub(crate) struct LookupKeys {
    pub keys: Keys,
    pub columns: Arc<KeySchema>,
    schema: Arc<Schema>,
    hashes: OnceLock<Vec<u64>>,
    fingerprints: OnceLock<Vec<u8>>,
}

/// The outcome for one block.
#[derive(Default)]
pub(crate) struct Found {
    /// Each live row that matched, ascending, with the position of its key.
    pub matches: Vec<(u32, u32)>,
    /// Whether any key page had to be looked at.
    pub read_keys: bool,
}

impl LookupKeys {
    pub fn new(keys: Keys, columns: Arc<KeySchema>, schema: Arc<Schema>) -> Self {
        Self {
            keys,
            columns,
            schema,
            hashes: OnceLock::new(),
            fingerprints: OnceLock::new(),
        }
    }

    /// From keys in any order, with repeats and NULLs.
    pub fn distinct(
        keys: &Keys,
        columns: Arc<KeySchema>,
        schema: Arc<Schema>,
        pool: &Pool,
    ) -> Self {
        let mut rows: Vec<_> = (0..keys.len() as u32)
            .filter(|&row| !keys.is_null(row as usize))
            .collect();
        keys.sort(&mut rows, pool);
        rows.dedup_by(|next, kept| keys.compare(*next as usize, keys, *kept as usize).is_eq());
        Self::new(keys.take(&rows), columns, schema)
    }

    /// Other keys of the same columns.
    pub fn with_keys(&self, keys: &Keys, pool: &Pool) -> Self {
        Self::distinct(keys, self.columns.clone(), self.schema.clone(), pool)
    }

    /// The live rows that match. A block whose bounds rule that out is not read.
    pub fn rows_in(&self, files: &TableFiles, block: &Block) -> Result<RoaringBitmap> {
        let bounds = KeyBounds::new(&block.meta.bounds, &self.columns);
        if bounds.is_none_or(|bounds| bounds.span(&self.keys).is_empty()) {
            return Ok(RoaringBitmap::new());
        }
        let matches = self.find(files, block)?.matches;
        Ok(matches.into_iter().map(|(row, _)| row).collect())
    }

    pub fn find(&self, files: &TableFiles, block: &Block) -> Result<Found> {
        let meta = &*block.meta;
        let index = meta
            .index
            .as_ref()
            .and_then(|index| index.fitting(&self.columns));
        let span = KeyBounds::new(&meta.bounds, &self.columns)
            .map_or(0..0, |bounds| bounds.span(&self.keys));
        let mut found = match index {
            Some(IndexForm::Sparse(zone_ends)) => self.by_sparse_index(
                files,
                meta,
                &decode_sparse_index(zone_ends, meta.rows),
                span,
            )?,
            // With far more keys than rows, it is quicker to look the rows up among the keys.
            Some(IndexForm::Fingerprints(start))
                if span.len() <= (4 * meta.rows).max(ZONE_ROWS) as usize =>
            {
                // This path drops masked rows early, to spare reading their pages.
                return self.by_fingerprints(files, block, *start, span);
            }
            _ => self.by_reading_all(files, meta)?,
        };
        keep_live(files, block, &mut found.matches)?;
        Ok(found)
    }

    fn hashes(&self) -> &[u64] {
        self.hashes
            .get_or_init(|| self.keys.hashes(0..self.keys.len()))
    }

    fn by_sparse_index(
        &self,
        files: &TableFiles,
        block: &BlockMeta,
        zone_ends: &Keys,
        mut span: Range<usize>,
    ) -> Result<Found> {
        let mut found = Found::default();
        let (mut zones, mut spans) = (Vec::new(), Vec::new());
        let (mut dense_zones, mut dense_spans) = (Vec::new(), Vec::new());
        for zone in 0..block.zones() {
            let (first, last) = (2 * zone as usize, 2 * zone as usize + 1);
            let start = gallop(span.clone(), |key| {
                self.keys.compare(key, zone_ends, first).is_lt()
            });
            span.start = gallop(start..span.end, |key| {
                self.keys.compare(key, zone_ends, last).is_le()
            });
            let (within, rows) = (start..span.start, block.zone_rows(zone));
            if within.is_empty() {
                continue;
            }
            match last_words(zone_ends, first).zip(self.keys.columns().last()) {
                // Strictly ascending integers that fill their range are known without being read.
                Some(((low, high), KeyColumn::Words(words)))
                    if high.checked_sub(low) == Some(rows.len() as u64 - 1) =>
                {
                    let row = |key: usize| rows.start + (words[key] - low) as u32;
                    found
                        .matches
                        .extend(within.map(|key| (row(key), key as u32)));
                }
                Some(((low, high), KeyColumn::Words(words)))
                    if DenseWords::suits(low, high, rows.len()) =>
                {
                    dense_zones.push(zone);
                    dense_spans.push((within.start as u32, &words[within]));
                }
                _ => {
                    zones.push(zone);
                    spans.push(within);
                }
            }
        }
        if zones.is_empty() && dense_zones.is_empty() {
            return Ok(found);
        }
        if let Some((last, _)) = self.columns.last() {
            let stored = files.dense_zones(block, self.schema.column(*last)?, &dense_zones)?;
            for ((zone, (first, words)), stored) in dense_zones.iter().zip(dense_spans).zip(stored)
            {
                for (key, &word) in (first..).zip(words) {
                    if let Some(row) = stored.position(word) {
                        found.matches.push((zone * ZONE_ROWS + row, key));
                    }
                }
            }
        }
        let stored = files.zone_keys(block, &self.schema, &self.columns, &zones)?;
        for ((zone, span), stored) in zones.iter().zip(spans).zip(stored) {
            intersect(
                &self.keys,
                span,
                &stored,
                zone * ZONE_ROWS,
                &mut found.matches,
            );
        }
        found.matches.sort();
        found.read_keys = true;
        Ok(found)
    }

    fn by_fingerprints(
        &self,
        files: &TableFiles,
        block: &Block,
        start: u64,
        span: Range<usize>,
    ) -> Result<Found> {
        let mut candidates = Vec::new();
        if !span.is_empty() {
            files.search_fingerprints(
                &block.meta,
                start,
                &self.hashes()[span.clone()],
                |key, row| {
                    candidates.push((row, (span.start + key) as u32));
                },
            )?;
        }
        keep_live(files, block, &mut candidates)?;
        candidates.sort_unstable();
        let by_zone =
            || candidates.chunk_by(|left, right| left.0 / ZONE_ROWS == right.0 / ZONE_ROWS);
        let zones: Vec<_> = by_zone().map(|zone| zone[0].0 / ZONE_ROWS).collect();
        let mut matches = Vec::new();
        if let ([(column, _)], [KeyColumn::Bytes(wanted)]) =
            (&self.columns[..], self.keys.columns())
            && let Some(stored) =
                files.text_zones(&block.meta, self.schema.column(*column)?, &zones)?
        {
            for (zone, stored) in by_zone().zip(stored) {
                matches.extend(zone.iter().filter(|&&(row, key)| {
                    stored.value((row % ZONE_ROWS) as usize) == wanted.value(key as usize)
                }));
            }
        } else {
            let stored = files.zone_keys(&block.meta, &self.schema, &self.columns, &zones)?;
            for (zone, stored) in by_zone().zip(stored) {
                let equals =
                    |&&(row, key): &&(u32, u32)| self.equals(key, &stored, row % ZONE_ROWS);
                matches.extend(zone.iter().filter(equals));
            }
        }
        Ok(Found {
            matches,
            read_keys: !zones.is_empty(),
        })
    }

    fn by_reading_all(&self, files: &TableFiles, block: &BlockMeta) -> Result<Found> {
        let shape = FingerprintShape::new(self.keys.len() as u32);
        let fingerprints = self
            .fingerprints
            .get_or_init(|| shape.encode(self.hashes()));
        let zones: Vec<_> = (0..block.zones()).collect();
        let mut matches = Vec::new();
        for (zone, stored) in
            (0..).zip(files.zone_keys(block, &self.schema, &self.columns, &zones)?)
        {
            shape.search(fingerprints, &stored.hashes(0..stored.len()), |row, key| {
                if self.equals(key, &stored, row as u32) {
                    matches.push((zone * ZONE_ROWS + row as u32, key));
                }
            });
        }
        Ok(Found {
            matches,
            read_keys: true,
        })
    }

    #[inline]
    fn equals(&self, key: u32, stored: &Keys, row: u32) -> bool {
        !stored.is_null(row as usize)
            && self
                .keys
                .compare(key as usize, stored, row as usize)
                .is_eq()
    }
}

/// Drops the pairs whose row is masked.
fn keep_live(files: &TableFiles, block: &Block, pairs: &mut Vec<(u32, u32)>) -> Result<()> {
    if block.mask.is_none() || pairs.is_empty() {
        return Ok(());
    }
    let mask = files.mask(block)?;
    // A search of the mask costs about what unpacking sixteen of its rows does, and a dense mask
    // unpacks by whole words.
    let is_worth_unpacking =
        pairs.len() as u64 * 16 > mask.len().min(u64::from(block.meta.rows) / 16);
    match is_worth_unpacking
        .then(|| rows_except(&block.meta, &mask))
        .flatten()
    {
        Some(live) => pairs.retain(|(row, _)| live.value(*row as usize)),
        None => pairs.retain(|(row, _)| !mask.contains(*row)),
    }
    Ok(())
}

/// If a zone's keys differ only in their last column: its first and last word.
fn last_words(zone_ends: &Keys, first: usize) -> Option<(u64, u64)> {
    let (KeyColumn::Words(words), leading) = zone_ends.columns().split_last()? else {
        return None;
    };
    let is_constant =
        |key_column: &KeyColumn| key_column.compare(first, key_column, first + 1).is_eq();
    (leading.iter().all(is_constant)).then(|| (words[first], words[first + 1]))
}

/// Adds the rows of `stored` that equal a key in `span`. Both sides strictly ascend.
fn intersect(
    lookup: &Keys,
    span: Range<usize>,
    stored: &Keys,
    first_row: u32,
    matches: &mut Vec<(u32, u32)>,
) {
    if PREFILTERED_KEYS.contains(&span.len())
        && let (Some(KeyColumn::Words(wanted)), Some(KeyColumn::Words(held))) =
            (lookup.columns().last(), stored.columns().last())
    {
        let (rows, mut key) = (prefilter(&wanted[span.clone()], held), span.start);
        let (wanted, held, is_one_column) = (&wanted[..], &held[..], lookup.columns().len() == 1);
        for row in rows {
            let compare = |key: usize| match is_one_column {
                true => wanted[key].cmp(&held[row as usize]),
                false => lookup.compare(key, stored, row as usize),
            };
            key = gallop(key..span.end, |key| compare(key).is_lt());
            if key < span.end && compare(key).is_eq() {
                matches.push((first_row + row, key as u32));
                key += 1;
            }
        }
        return;
    }
    let (mut key, mut row) = (span.start, 0);
    while key < span.end {
        row = gallop(row..stored.len(), |row| {
            stored.compare(row, lookup, key).is_lt()
        });
        if row == stored.len() {
            return;
        }
        if stored.compare(row, lookup, key).is_eq() {
            matches.push((first_row + row as u32, key as u32));
            row += 1;
            key += 1;
        } else {
            key = gallop(key + 1..span.end, |key| {
                lookup.compare(key, stored, row).is_lt()
            });
        }
    }
}

/// The positions in `held` whose words may be among `wanted`. No step waits on the one before or
/// branches, as each step of a merge would.
fn prefilter(wanted: &[u64], held: &[u64]) -> Vec<u32> {
    let slot =
        |word: u64| (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - PREFILTER_BITS)) as usize;
    let mut bits = [0u64; 1 << (PREFILTER_BITS - 6)];
    for &word in wanted {
        bits[slot(word) / 64] |= 1 << (slot(word) % 64);
    }
    let (mut passed, mut count) = (vec![0; held.len()], 0);
    for (row, &word) in (0..).zip(held) {
        passed[count] = row;
        count += (bits[slot(word) / 64] >> (slot(word) % 64)) as usize & 1;
    }
    passed.truncate(count);
    passed
}
