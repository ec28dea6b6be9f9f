//! Choosing the blocks of a scan, and the rows within each.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, Field, Schema as ArrowSchema, SchemaRef};

use super::row_set::RowSet;
use super::source::{Pruning, Source};
use super::{BlockBatches, BlockRows, BlockScan, LookupKeys, ScanColumn, Selection};
use crate::format::paths::{Id, TableFile};
use crate::format::schema::{ColumnId, Schema};
use crate::format::snapshot::Snapshot;
use crate::keys::Keys;
use crate::metrics::BlockCounts;
use crate::prune::{Filter, Partitions, Predicate};
use crate::store::{Pin, Placed, TableFiles};
use crate::types::conform;
use crate::{Error, Result};

/// IN lists on several key columns multiply; past this many keys, bounds alone prune.
const MAX_COMBINED_KEYS: usize = 1 << 20;
/// With fewer rows than this for each key, testing the rows is quicker than the key index.
const ROWS_PER_KEY: u64 = 16;

/// What to read.
#[derive(Clone, Debug, Default)]
pub struct ScanRequest {
    /// The columns to return, in order.
    pub columns: Vec<ScanColumn>,
    /// Prunes, and does not filter.
    pub predicate: Option<Predicate>,
    /// Return just the rows that equal one of these in the columns of the same names.
    pub keys: Option<RecordBatch>,
}

/// The blocks that are left after pruning, each of which can be read on its own.
pub struct ScanPlan {
    source: Arc<Source>,
    index_key: Vec<ColumnId>,
    filter: Arc<Filter>,
    lookup: Option<Arc<LookupKeys>>,
    /// If set, all other rows are left out.
    only: Option<Arc<HashMap<Id, BlockRows>>>,
    blocks: Vec<Placed>,
    table_blocks: u64,
    blocks_read: AtomicU64,
    /// Those that were left at first, and ruled out when their turn came.
    blocks_pruned_late: AtomicU64,
    _pin: Option<Arc<Pin>>,
}

impl ScanPlan {
    pub(crate) fn new(
        files: TableFiles,
        snapshot: &Snapshot,
        request: &ScanRequest,
        pin: Option<Arc<Pin>>,
    ) -> Result<Self> {
        let table = snapshot.schema.clone();
        let fields = request.columns.iter().map(|column| match column {
            ScanColumn::Column(position) => match table.columns.get(*position) {
                Some(column) => Ok(column.field()),
                None => Err(Error::invalid(format!(
                    "the table has no column {position}"
                ))),
            },
            ScanColumn::BlockName => Ok(Field::new("_block_name", DataType::Utf8View, false)),
            ScanColumn::RowAddress => Ok(Field::new("_row_address", DataType::UInt64, false)),
        });
        let schema = Arc::new(ArrowSchema::new(fields.collect::<Result<Vec<_>>>()?));
        let filter = request
            .predicate
            .as_ref()
            .map_or(Filter::Unknown, |predicate| Filter::new(predicate, &table));
        let keys = match (&request.keys, &request.predicate) {
            (Some(keys), _) => Some(named_keys(snapshot, keys)?),
            (None, Some(predicate)) => implied_keys(&table, snapshot.index_key(), predicate),
            (None, None) => None,
        };
        let lookup = keys
            .map(|(key, values)| lookup(&files, &table, &key, &values))
            .transpose()?;
        let partitions = lookup.as_ref().map(|lookup| {
            (
                Partitions::of_single_rows(&lookup.keys, 0..lookup.keys.len() as u32),
                &lookup.columns,
            )
        });
        let mut blocks = files.blocks_where(snapshot, |bounds| {
            filter.may_pass(bounds, None)
                && partitions
                    .as_ref()
                    .is_none_or(|(partitions, key)| partitions.overlap(bounds, key))
        })?;
        blocks.retain(|Placed { block, .. }| {
            let name = TableFile::Block(block.meta.id).path(files.table);
            filter.may_pass(&block.meta.bounds, Some(&name))
        });
        let table_blocks = snapshot.totals().blocks;
        let pruned = table_blocks.saturating_sub(blocks.len() as u64);
        files.store().metrics.scan().blocks_pruned.inc_by(pruned);
        Ok(Self {
            source: Arc::new(Source {
                files,
                table,
                schema,
                columns: request.columns.clone(),
                cached_blocks: None,
            }),
            index_key: snapshot.index_key().to_vec(),
            filter: Arc::new(filter),
            lookup: lookup.map(Arc::new),
            only: None,
            blocks,
            table_blocks,
            blocks_read: AtomicU64::new(0),
            blocks_pruned_late: AtomicU64::new(0),
            _pin: pin,
        })
    }

    /// The same scan of just these rows.
    pub(crate) fn within(mut self, only: &Arc<HashMap<Id, BlockRows>>) -> Self {
        (self.blocks).retain(|placed| only.contains_key(&placed.block.meta.id));
        self.only = Some(only.clone());
        self
    }

    /// The same scan, which takes hot columns from the cache and puts them there.
    pub fn with_cache(mut self) -> Self {
        // The next lookup may well be in any other block.
        let blocks = match self.lookup {
            Some(_) => self.table_blocks,
            None => self.blocks.len() as u64,
        };
        Arc::make_mut(&mut self.source).cached_blocks = Some(blocks);
        self
    }

    /// Whether a read waits for the network.
    pub fn is_remote(&self) -> bool {
        self.source.files.store().is_remote()
    }

    /// What the scan could return from any snapshot.
    pub(crate) fn selection(&self) -> Selection {
        match &self.lookup {
            Some(lookup) => Selection::of_keys(lookup),
            None => Selection::of_filter(&self.filter),
        }
    }

    /// The schema of the batches.
    pub fn schema(&self) -> SchemaRef {
        self.source.schema.clone()
    }

    /// How many blocks are left to read.
    pub fn parts(&self) -> usize {
        self.blocks.len()
    }

    /// How many blocks the table has.
    pub fn table_blocks(&self) -> u64 {
        self.table_blocks
    }

    /// What it has done so far.
    pub fn block_counts(&self) -> BlockCounts {
        let pruned = self.table_blocks.saturating_sub(self.blocks.len() as u64);
        BlockCounts {
            all: self.table_blocks,
            read: self.blocks_read.load(Relaxed),
            skipped: pruned + self.blocks_pruned_late.load(Relaxed),
        }
    }

    /// The most rows that the scan can return.
    pub fn row_estimate(&self) -> u64 {
        self.blocks
            .iter()
            .map(|placed| u64::from(placed.block.live_rows()))
            .sum()
    }

    /// All parts, those first that may have the least or the greatest values of a column, which is a
    /// position in [`ScanRequest::columns`].
    pub fn parts_by(&self, column: usize, greatest_first: bool) -> Vec<usize> {
        let mut parts: Vec<_> = (0..self.blocks.len()).collect();
        if let Some(column) = self.source.stored(column) {
            let range = |&part: &usize| {
                let bounds = self.blocks[part].block.meta.bounds.of(column.id);
                bounds.and_then(|bounds| bounds.range.as_ref())
            };
            match greatest_first {
                true => parts.sort_by_key(|part| range(part).map(|(_, high)| Reverse(high))),
                false => parts.sort_by_key(|part| range(part).map(|(low, _)| low)),
            }
        }
        parts
    }

    /// Prepares a predicate that the request did not have, or a part of the request's.
    pub fn pruning(&self, predicate: &Predicate) -> Result<Pruning> {
        let Source { files, table, .. } = &*self.source;
        let keys = (self.lookup.is_none()).then(|| implied_keys(table, &self.index_key, predicate));
        let keys = (keys.flatten())
            .filter(|(_, values)| values[0].len() as u64 * ROWS_PER_KEY <= self.row_estimate())
            .map(|(key, values)| lookup(files, table, &key, &values));
        let filter = Filter::new(predicate, table);
        Ok(Pruning {
            keys: keys.transpose()?,
            range: filter.integer_range(),
            is_range: filter.is_integer_range(),
            filter,
        })
    }

    /// Finds the rows of one block that may pass the request's predicate and `others`.
    pub fn open(&self, part: usize, others: &[&Pruning]) -> Result<Option<BlockScan>> {
        let meta = &self.placed(part)?.block.meta;
        if !(others.iter()).all(|other| other.filter.may_pass(&meta.bounds, None)) {
            self.count_block(false);
            return Ok(None);
        }
        self.choose_rows(part, others).map(Some)
    }

    /// Reads one of the blocks.
    pub fn read(&self, part: usize) -> Result<BlockBatches> {
        let columns: Vec<_> = (0..self.source.columns.len()).collect();
        self.choose_rows(part, &[])?
            .into_stretch()
            .read(&columns, &[])
    }

    fn placed(&self, part: usize) -> Result<&Placed> {
        (self.blocks.get(part)).ok_or_else(|| Error::internal("a scan has no such part"))
    }

    fn choose_rows(&self, part: usize, others: &[&Pruning]) -> Result<BlockScan> {
        let (source, placed) = (self.source.clone(), self.placed(part)?);
        let mut scan =
            BlockScan::new(source, placed.clone(), &self.filter, self.lookup.as_deref())?;
        let meta = &placed.block.meta;
        if let Some(only) = self.only.as_ref().and_then(|only| only.get(&meta.id)) {
            (scan.rows).intersect(&RowSet::of(meta.rows as usize, &only.rows));
        }
        others.iter().try_for_each(|other| scan.prune(other))?;
        self.count_block(!scan.rows.is_empty());
        Ok(scan)
    }

    fn count_block(&self, is_read: bool) {
        let counters = self.source.files.store().metrics.scan();
        let (of_process, own) = match is_read {
            true => (&counters.blocks_read, &self.blocks_read),
            false => (&counters.blocks_pruned, &self.blocks_pruned_late),
        };
        of_process.inc();
        own.fetch_add(1, Relaxed);
    }
}

impl fmt::Debug for ScanPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ScanPlan({} of {} blocks)",
            self.blocks.len(),
            self.table_blocks
        )
    }
}

type KeyValues = (Vec<ColumnId>, Vec<ArrayRef>);

/// The given keys, with their columns in the order that an index on them would have.
fn named_keys(snapshot: &Snapshot, keys: &RecordBatch) -> Result<KeyValues> {
    let schema = &snapshot.schema;
    let names: Vec<_> = keys
        .schema_ref()
        .fields()
        .iter()
        .map(|field| field.name().clone())
        .collect();
    let given = schema.key(&names, "key")?;
    if given.is_empty() {
        return Err(Error::invalid("a key needs a column"));
    }
    let key = schema.in_index_order(&given);
    let mut values: Vec<_> = given.iter().zip(keys.columns()).collect();
    values.sort_by_key(|(id, _)| key.iter().position(|other| other == *id));
    let values = values.into_iter().map(|(&id, values)| {
        let column = schema.column(id)?;
        conform(values, &column.name, &column.column_type)
    });
    Ok((key, values.collect::<Result<_>>()?))
}

/// The keys that `predicate` lists, or every combination of the values that it lists for their columns.
fn implied_keys(schema: &Schema, key: &[ColumnId], predicate: &Predicate) -> Option<KeyValues> {
    let positions = schema.positions(key).ok().filter(|key| !key.is_empty())?;
    let fits = |list: &ArrayRef, position: usize| {
        *list.data_type() == schema.columns[position].column_type.to_arrow()
    };
    if let Some(rows) = predicate.rows_of(&positions)
        && rows
            .iter()
            .zip(&positions)
            .all(|(list, at)| fits(list, *at))
    {
        return Some((key.to_vec(), rows.into_iter().cloned().collect()));
    }
    let lists = positions.iter().map(|&position| {
        let arrays = predicate.values_of(position)?;
        let list = concat(
            &arrays
                .iter()
                .map(|array| array.as_ref())
                .collect::<Vec<_>>(),
        )
        .ok()?;
        fits(&list, position).then_some(list)
    });
    let lists = lists.collect::<Option<Vec<_>>>()?;
    let count = lists
        .iter()
        .try_fold(1usize, |count, list| count.checked_mul(list.len()));
    let count = count.filter(|&count| count <= MAX_COMBINED_KEYS)?;
    let mut period = 1;
    let columns = lists.iter().map(|list| {
        let rows = (0..count).map(|row| (row / period % list.len()) as u32);
        let column = take(list, &UInt32Array::from_iter_values(rows), None).ok();
        period *= list.len();
        column
    });
    Some((key.to_vec(), columns.collect::<Option<_>>()?))
}

fn lookup(
    files: &TableFiles,
    schema: &Arc<Schema>,
    key: &[ColumnId],
    values: &[ArrayRef],
) -> Result<LookupKeys> {
    let columns = Arc::new(schema.key_schema(key)?);
    Ok(LookupKeys::distinct(
        &Keys::new(values)?,
        columns,
        schema.clone(),
        &files.store().pool,
    ))
}
