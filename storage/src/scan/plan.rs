//! Choosing the blocks of a scan, and the rows within each.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, Field, Schema as ArrowSchema, SchemaRef};

use super::{BlockBatches, BlockRows, LookupKeys, ScanColumn, Selection, rows_except};
use crate::format::bounds::Bounds;
use crate::format::paths::{Id, TableFile};
use crate::format::schema::{ColumnId, Schema};
use crate::format::segment::Block;
use crate::format::snapshot::Snapshot;
use crate::keys::Keys;
use crate::prune::{Filter, Partitions, Predicate};
use crate::store::{Pin, Placed, TableFiles};
use crate::types::conform;
use crate::{Error, Result};

/// IN lists on several key columns multiply; past this many keys, bounds alone prune.
const MAX_COMBINED_KEYS: usize = 1 << 20;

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
    files: TableFiles,
    table: Arc<Schema>,
    schema: SchemaRef,
    columns: Vec<ScanColumn>,
    filter: Arc<Filter>,
    lookup: Option<Arc<LookupKeys>>,
    /// If set, all other rows are left out.
    only: Option<Arc<HashMap<Id, BlockRows>>>,
    blocks: Vec<Placed>,
    table_blocks: u64,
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
            (None, Some(predicate)) => implied_keys(snapshot, predicate),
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
            files,
            table,
            schema,
            columns: request.columns.clone(),
            filter: Arc::new(filter),
            lookup: lookup.map(Arc::new),
            only: None,
            blocks,
            table_blocks,
            _pin: pin,
        })
    }

    /// The same scan of just these rows.
    pub(crate) fn within(mut self, only: &Arc<HashMap<Id, BlockRows>>) -> Self {
        (self.blocks).retain(|placed| only.contains_key(&placed.block.meta.id));
        self.only = Some(only.clone());
        self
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
        self.schema.clone()
    }

    /// How many blocks are left to read.
    pub fn parts(&self) -> usize {
        self.blocks.len()
    }

    /// How many blocks the table has.
    pub fn table_blocks(&self) -> u64 {
        self.table_blocks
    }

    /// The most rows that the scan can return.
    pub fn row_estimate(&self) -> u64 {
        self.blocks
            .iter()
            .map(|placed| u64::from(placed.block.live_rows()))
            .sum()
    }

    /// Reads one of the blocks.
    pub fn read(&self, part: usize) -> Result<BlockBatches> {
        let placed = self
            .blocks
            .get(part)
            .ok_or_else(|| Error::internal("a scan has no such part"))?;
        let mut chosen = self.choose_rows(&placed.block)?;
        if let Some(only) = (self.only.as_ref()).and_then(|only| only.get(&placed.block.meta.id)) {
            let only = only.to_bits();
            chosen = Some(chosen.map(|chosen| &chosen & &only).unwrap_or(only));
        }
        let counters = self.files.store().metrics.scan();
        match &chosen {
            Some(chosen) if chosen.count_set_bits() == 0 => counters.blocks_pruned.inc(),
            _ => counters.blocks_read.inc(),
        }
        BlockBatches::read(
            &self.files,
            &self.table,
            placed,
            chosen.as_ref(),
            &self.columns,
            self.schema(),
        )
    }

    /// `None` for all rows.
    fn choose_rows(&self, block: &Block) -> Result<Option<BooleanBuffer>> {
        if let Some(lookup) = &self.lookup {
            let mut chosen = BooleanBufferBuilder::new(block.meta.rows as usize);
            chosen.append_n(block.meta.rows as usize, false);
            for (row, _) in lookup.find(&self.files, block)?.matches {
                chosen.set_bit(row as usize, true);
            }
            return Ok(Some(chosen.finish()));
        }
        let live = rows_except(&block.meta, &*self.files.mask(block)?);
        Ok(match (self.rows_in_passing_zones(block)?, live) {
            (Some(passing), Some(live)) => Some(&passing & &live),
            (passing, live) => passing.or(live),
        })
    }

    fn rows_in_passing_zones(&self, block: &Block) -> Result<Option<BooleanBuffer>> {
        let meta = &block.meta;
        let mut tested = Vec::new();
        self.filter.collect_columns(&mut tested);
        if tested.is_empty() || meta.zones() == 1 {
            return Ok(None);
        }
        let columns = tested
            .iter()
            .map(|&column| self.files.zone_bounds(meta, column));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let mut passing = BooleanBufferBuilder::new(meta.rows as usize);
        for zone in 0..meta.zones() {
            let bounds = columns
                .iter()
                .filter_map(|zones| zones[zone as usize].clone());
            let passes = self.filter.may_pass(&Bounds::new(bounds.collect()), None);
            passing.append_n(meta.zone_rows(zone).len(), passes);
        }
        Ok(Some(passing.finish()).filter(|passing| passing.count_set_bits() < passing.len()))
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
fn implied_keys(snapshot: &Snapshot, predicate: &Predicate) -> Option<KeyValues> {
    let (schema, key) = (&snapshot.schema, snapshot.index_key());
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
