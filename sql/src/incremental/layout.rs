//! A view's groups as the rows of a table: each one's key, its state, and its values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use upfuse_storage::{ColumnDefinition, ColumnType, TableDefinition};

use super::algebra::Codec;
use super::group::{Aggregates, Group};
use crate::batches::{in_zone, with_zone};
use crate::error::Result;

#[derive(Debug)]
pub(crate) struct Layout {
    /// The values of a group: its keys, then its aggregates.
    pub schema: SchemaRef,
    /// Gives the bytes that a group is known by.
    pub keys: Codec,
    pub aggregates: Aggregates,
    /// Whether a group stands for each of its rows, as in a query without aggregates.
    pub repeats: bool,
}

impl Layout {
    /// The positions of the table's columns. The values come last.
    pub(crate) const KEY: usize = 0;
    pub(crate) const STATE: usize = 1;
    pub(crate) const ROWS: usize = 2;
    pub(crate) const VALUES: usize = 3;

    pub(crate) fn new(schema: SchemaRef, aggregates: Aggregates, repeats: bool) -> Result<Self> {
        let keys = &schema.fields()[..schema.fields().len() - aggregates.0.len()];
        Ok(Self {
            keys: Codec::new(keys.iter().map(|field| field.data_type()))?,
            schema,
            aggregates,
            repeats,
        })
    }

    pub(crate) fn key_count(&self) -> usize {
        self.schema.fields().len() - self.aggregates.0.len()
    }

    /// Without GROUP BY there is one group, which stays when it has no rows.
    pub(crate) fn is_shown(&self, group: &Group) -> bool {
        group.rows != 0 || self.key_count() == 0
    }

    /// The type under which a value is stored as it is, so that scans can prune by it. Any other
    /// is stored encoded.
    pub(crate) fn plain_type(&self, value: usize) -> Option<ColumnType> {
        let own = self.schema.field(value).data_type();
        let is_same = |stored: &ColumnType| stored.to_arrow() == in_zone(own, &None);
        ColumnType::from_arrow(own).filter(|stored| !own.is_nested() && is_same(stored))
    }

    pub(crate) fn definition(&self) -> TableDefinition {
        let own = [
            ColumnDefinition::new("key", ColumnType::Binary),
            ColumnDefinition::new("state", ColumnType::Binary),
            ColumnDefinition::new("rows", ColumnType::Int64),
        ];
        let values = (0..self.schema.fields().len()).map(|at| {
            let stored = self.plain_type(at).unwrap_or(ColumnType::Binary);
            ColumnDefinition::new(format!("value_{at}"), stored)
        });
        TableDefinition::new(own.into_iter().chain(values).collect()).with_primary_key(&["key"])
    }

    /// The columns of [`Self::schema`].
    pub(crate) fn values(&self, groups: &[(&[u8], &Group)]) -> Result<Vec<ArrayRef>> {
        let mut columns = match self.key_count() {
            0 => Vec::new(),
            _ => self.keys.decode(groups.iter().map(|(key, _)| *key))?,
        };
        let groups: Vec<_> = groups.iter().map(|(_, group)| *group).collect();
        columns.extend(self.aggregates.results(&groups)?);
        Ok(columns)
    }

    /// The rows of the table.
    pub(crate) fn stored(&self, groups: &[(&[u8], &Group)]) -> Result<RecordBatch> {
        let each = || groups.iter().map(|(_, group)| group);
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(BinaryViewArray::from_iter_values(
                groups.iter().map(|it| it.0),
            )),
            Arc::new(BinaryViewArray::from_iter_values(
                each().map(|it| it.to_bytes()),
            )),
            Arc::new(Int64Array::from_iter_values(each().map(|it| it.rows))),
        ];
        for (at, values) in self.values(groups)?.into_iter().enumerate() {
            columns.push(match self.plain_type(at) {
                Some(_) => with_zone(&values, &None),
                None => {
                    let encoded =
                        Codec::new([values.data_type()])?.encode(&[values], groups.len())?;
                    cast(&encoded, &DataType::BinaryView)?
                }
            });
        }
        let names = self.definition().columns.into_iter().map(|it| it.name);
        Ok(RecordBatch::try_from_iter(names.zip(columns))?)
    }

    /// A stored column of values, as [`Self::schema`] has it.
    pub(crate) fn restored(&self, value: usize, stored: &ArrayRef) -> Result<ArrayRef> {
        Ok(
            match (self.plain_type(value), self.schema.field(value).data_type()) {
                (Some(_), DataType::Timestamp(_, zone)) => with_zone(stored, zone),
                (Some(_), _) => stored.clone(),
                (None, own) => {
                    let encoded = stored.as_binary_view().iter().flatten();
                    Codec::new([own])?.decode(encoded)?.remove(0)
                }
            },
        )
    }
}
