//! A table's blocks as ranges along a key, and what one commit did to them.

use std::collections::{HashMap, HashSet};

use super::{TableState, Transaction};
use crate::format::bounds::{ClusterBounds, ClusterValue, MAX_BOUND_BYTES};
use crate::format::paths::TableId;
use crate::format::schema::{Schema, Term};
use crate::format::segment::Block;
use crate::keys::Value;
use crate::maintain::plan::widest_cluster_range;
use crate::prune::Overlap;
use crate::store::TableFiles;
use crate::{ColumnType, ErrorKind, Result, TableName};

/// The key to lay blocks out along.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Axis {
    /// What blocks are sorted by.
    ClusterKey,
    /// What writes prune them by.
    ConflictKey,
}

/// What a commit did to a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BlockOutcome {
    /// Nothing.
    Kept,
    /// It hid some of its rows.
    Masked,
    /// It removed the block, and wrote the rows that it kept anew.
    Rewritten,
    /// It removed the block.
    Dropped,
    /// It made the block of the rows kept from a rewritten one.
    Survivors,
    /// It made the block of its input.
    Appended,
}

/// A block on a [`BlockMap`].
#[derive(Clone, Debug)]
pub struct MappedBlock {
    /// The name of its file, without folder and extension.
    pub id: String,
    /// Where its range starts and ends, as positions in [`BlockMap::ends`].
    pub range: (usize, usize),
    /// Live rows.
    pub rows: u32,
    /// Rows hidden by its mask.
    pub masked_rows: u32,
    /// The size of its file.
    pub bytes: u64,
    /// What the commit did to it.
    pub outcome: BlockOutcome,
}

/// Blocks along a key.
#[derive(Clone, Debug)]
pub struct BlockMap {
    /// Every value at which a block starts or ends, ascending, for people to read. Empty if the
    /// table has no such key.
    pub ends: Vec<String>,
    /// In the order of storage, and then those that the commit removed.
    pub blocks: Vec<MappedBlock>,
}

/// How much blocks overlap along the cluster key.
#[derive(Clone, Copy, Debug)]
pub struct BlockOverlap {
    /// How many others a block overlaps, on average.
    pub average_overlaps: f64,
    /// The most blocks that cover one value.
    pub max_depth: u64,
}

impl Transaction {
    /// The snapshot of the table that this very commit carries, if there is one and VACUUM has
    /// left it.
    pub fn table_changed_by(&self, name: &TableName, commit: u64) -> Result<Option<TableState>> {
        let (draft, current) = (self.draft(), self.table(name)?);
        let table = TableId(current.id());
        let record = draft.record(table)?;
        if !(record.oldest..=record.current.commit).contains(&commit) {
            return Ok(None);
        }
        let pin = self.store().pins.pin(commit);
        let carried = (self.store().carrier(commit))
            .and_then(|carrier| Ok((self.store().carried(&carrier, table)?, carrier.time_us)));
        let (snapshot, time_us) = match carried {
            Err(error) if error.kind() == ErrorKind::Expired => return Ok(None),
            carried => carried?,
        };
        Ok(snapshot.map(|snapshot| TableState {
            files: TableFiles::new(&self.workspace, table, commit),
            snapshot,
            commit,
            time_us,
            past: Some(pin.into()),
            ..current
        }))
    }
}

impl TableState {
    /// The commit that carries the snapshot before this one.
    pub fn previous_commit(&self) -> Option<u64> {
        self.snapshot.previous.map(|previous| previous.commit)
    }

    /// The primary key, or else the key of the last REPLACE; empty if there is neither.
    pub fn conflict_key(&self) -> Vec<String> {
        self.snapshot.schema.names(self.snapshot.index_key())
    }

    /// `None` without a cluster key. Unlike [`Self::clustering`], it costs one sort however deep
    /// the blocks lie.
    pub fn block_overlap(&self) -> Result<Option<BlockOverlap>> {
        let schema = &self.snapshot.schema;
        if schema.cluster_key().is_empty() {
            return Ok(None);
        }
        let blocks = self.all_blocks()?;
        let range = |block| widest_cluster_range(block, schema);
        let ranges: Vec<_> = blocks.iter().map(range).collect();
        let overlap = Overlap::new(&ranges.iter().collect::<Vec<_>>());
        let overlaps = (0..ranges.len()).map(|range| overlap.overlapping(range) as f64);
        Ok(Some(BlockOverlap {
            average_overlaps: overlaps.fold(0.0, |sum, count| sum + count)
                / ranges.len().max(1) as f64,
            max_depth: overlap.deepest().len().max(ranges.len().min(1)) as u64,
        }))
    }

    /// The blocks along `axis`. Given the snapshot `before` this one, also those that have gone,
    /// and what became of each.
    pub fn block_map(&self, axis: Axis, before: Option<&Self>) -> Result<BlockMap> {
        let (schema, key) = (&*self.snapshot.schema, self.snapshot.index_key());
        let terms = match axis {
            Axis::ClusterKey => schema.cluster_key(),
            Axis::ConflictKey => key.iter().copied().map(Term::Column).collect(),
        };
        let blocks = self.outcomes(before)?;
        let range = |(block, _): &(Block, BlockOutcome)| match axis {
            Axis::ClusterKey => widest_cluster_range(block, schema),
            Axis::ConflictKey => column_range(block, &terms),
        };
        let ranges: Vec<_> = blocks.iter().map(range).collect();
        let ends = ranges.iter().flat_map(|range| [&range.first, &range.last]);
        let mut ends: Vec<_> = ends.filter(|_| !terms.is_empty()).collect();
        ends.sort_unstable();
        ends.dedup();
        let position = |value| ends.partition_point(|&end| end < value);
        let mapped = blocks.iter().zip(&ranges);
        let mapped = mapped.map(|((block, outcome), range)| MappedBlock {
            id: block.meta.id.to_string(),
            range: (position(&range.first), position(&range.last)),
            rows: block.live_rows(),
            masked_rows: block.masked_rows(),
            bytes: block.meta.stored_bytes(),
            outcome: *outcome,
        });
        let types = terms.iter().map(|term| term_type(term, schema));
        let types = types.collect::<Result<Vec<_>>>()?;
        Ok(BlockMap {
            blocks: mapped.collect(),
            ends: ends.iter().map(|end| describe(end, &types)).collect(),
        })
    }

    fn outcomes(&self, before: Option<&Self>) -> Result<Vec<(Block, BlockOutcome)>> {
        let blocks = self.all_blocks()?.into_iter();
        let Some(before) = before else {
            return Ok(blocks.map(|block| (block, BlockOutcome::Kept)).collect());
        };
        let earlier = before.all_blocks()?;
        let masks = earlier.iter().map(|block| (block.meta.id, block.mask));
        let mut unseen: HashMap<_, _> = masks.collect();
        let rewritten: HashSet<_> = self.snapshot.rewritten.iter().collect();
        let is_rewrite = |block: &Block| rewritten.contains(&block.meta.id.short());
        let present = blocks.map(|block| {
            let outcome = match unseen.remove(&block.meta.id) {
                Some(mask) if mask == block.mask => BlockOutcome::Kept,
                Some(_) => BlockOutcome::Masked,
                None if is_rewrite(&block) => BlockOutcome::Survivors,
                None => BlockOutcome::Appended,
            };
            (block, outcome)
        });
        let mut outcomes: Vec<_> = present.collect();
        let gone = earlier.into_iter();
        let gone = gone.filter(|block| unseen.contains_key(&block.meta.id));
        outcomes.extend(gone.map(|block| match is_rewrite(&block) {
            true => (block, BlockOutcome::Rewritten),
            false => (block, BlockOutcome::Dropped),
        }));
        Ok(outcomes)
    }
}

/// From the least value of each column to the greatest of each.
fn column_range(block: &Block, terms: &[Term]) -> ClusterBounds {
    let (mut first, mut last) = (Vec::new(), Vec::new());
    for &column in terms.iter().flat_map(Term::columns) {
        let Some(bounds) = block.meta.bounds.of(column) else {
            last.push(Some(Value::Bytes(vec![u8::MAX; MAX_BOUND_BYTES + 1])));
            break;
        };
        let (low, high) = bounds.range.clone().unzip();
        first.push(low);
        last.push(high);
    }
    ClusterBounds {
        key: 0,
        first,
        last,
    }
}

fn term_type(term: &Term, schema: &Schema) -> Result<ColumnType> {
    Ok(match term {
        Term::Column(column) => schema.column(*column)?.column_type.clone(),
        Term::YearMonthDay(_) | Term::YearMonth(_) => ColumnType::Int32,
        Term::Sql { result, .. } => result.clone(),
    })
}

fn describe(end: &ClusterValue, types: &[ColumnType]) -> String {
    const UNKNOWN: &str = "…";
    let parts = end.iter().zip(types).map(|(value, of_type)| match value {
        None => "NULL".into(),
        // Longer than any stored bound, it stands for an end that is not known.
        Some(Value::Bytes(bytes)) if bytes.len() > MAX_BOUND_BYTES => UNKNOWN.into(),
        Some(value) => value.describe(of_type),
    });
    match parts.collect::<Vec<String>>() {
        parts if parts.is_empty() => UNKNOWN.into(),
        parts => parts.join(", "),
    }
}
