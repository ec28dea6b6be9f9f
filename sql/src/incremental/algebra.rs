//! The algebra of changes: multisets of rows whose counts may be negative, also called Z-sets.
//!
//! A table is such a set, and so is the difference of two of its states. A filter or a projection
//! of a difference is the difference of its results. A join multiplies weights.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, BinaryArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, concat_batches, take};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::row::{RowConverter, SortField};

use crate::batches::batch_of;
use crate::error::Result;

/// Rows, each with how often it counts.
#[derive(Clone, Debug)]
pub(crate) struct Weighted {
    pub rows: RecordBatch,
    pub weights: Vec<i64>,
}

impl Weighted {
    pub(crate) fn none(schema: &SchemaRef) -> Self {
        Self::of(RecordBatch::new_empty(schema.clone()), 0)
    }

    pub(crate) fn of(rows: RecordBatch, weight: i64) -> Self {
        let weights = vec![weight; rows.num_rows()];
        Self { rows, weights }
    }

    pub(crate) fn sum(schema: &SchemaRef, parts: &[Self]) -> Result<Self> {
        Ok(Self {
            rows: concat_batches(schema, parts.iter().map(|part| &part.rows))?,
            weights: (parts.iter().flat_map(|part| &part.weights).copied()).collect(),
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.weights.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    pub(super) fn negated(&self) -> Self {
        Self {
            rows: self.rows.clone(),
            weights: self.weights.iter().map(|weight| -weight).collect(),
        }
    }

    /// The rows for which `passes` is true.
    pub(super) fn filter(&self, passes: &BooleanArray) -> Result<Self> {
        self.reweighted(
            |row, weight| match passes.is_valid(row) && passes.value(row) {
                true => weight,
                false => 0,
            },
        )
    }

    /// Gives each row the weight that `new` makes of its position and weight. Those of 0 go.
    pub(super) fn reweighted(&self, new: impl Fn(usize, i64) -> i64) -> Result<Self> {
        let all = self.weights.iter().enumerate();
        let all = all.map(|(row, &weight)| (row as u32, new(row, weight)));
        let (rows, weights): (Vec<_>, Vec<_>) = all.filter(|(_, weight)| *weight != 0).unzip();
        let columns = taken(&self.rows, rows)?;
        let rows = batch_of(self.rows.schema(), columns, weights.len())?;
        Ok(Self { rows, weights })
    }

    /// The same set with each row once, and without those whose weights cancel.
    pub(crate) fn net(&self) -> Result<Self> {
        let values = Codec::of(self.rows.columns())?.encode(self.rows.columns(), self.len())?;
        let (mut firsts, mut totals) = (HashMap::with_capacity(self.len()), vec![0; self.len()]);
        for (row, weight) in self.weights.iter().enumerate() {
            totals[*firsts.entry(values.value(row)).or_insert(row)] += weight;
        }
        self.reweighted(|row, _| totals[row])
    }
}

fn taken(rows: &RecordBatch, positions: Vec<u32>) -> Result<Vec<ArrayRef>> {
    let positions = UInt32Array::from(positions);
    let column = |column: &ArrayRef| Ok(take(column, &positions, None)?);
    rows.columns().iter().map(column).collect()
}

/// The pairs of rows that a join makes of two sets.
pub(super) struct Pairs {
    /// The columns of the left row, then those of the right.
    pub joined: Weighted,
    /// For each pair: the position of its left row, and the weight of its right one.
    pub origins: Vec<(usize, i64)>,
}

impl Pairs {
    /// Those with equal keys, of which NULL equals none. `None` if they are more than `limit`.
    pub(super) fn of(
        schema: &SchemaRef,
        [left, right]: [(&Weighted, &BinaryArray); 2],
        limit: usize,
    ) -> Result<Option<Self>> {
        let mut by_key: HashMap<_, Vec<u32>> = HashMap::new();
        for (row, key) in (0..).zip(right.1) {
            if let Some(key) = key {
                by_key.entry(key).or_default().push(row);
            }
        }
        let (mut lefts, mut rights) = (Vec::new(), Vec::new());
        for (row, key) in (0..).zip(left.1) {
            rights.extend(key.and_then(|key| by_key.get(key)).into_iter().flatten());
            lefts.resize(rights.len(), row);
            if rights.len() > limit {
                return Ok(None);
            }
        }
        let origin = |(&l, &r): (&u32, &u32)| (l as usize, right.0.weights[r as usize]);
        let origins: Vec<_> = lefts.iter().zip(&rights).map(origin).collect();
        let weights = (origins.iter()).map(|&(row, weight)| left.0.weights[row] * weight);
        let columns = [taken(&left.0.rows, lefts)?, taken(&right.0.rows, rights)?].concat();
        let joined = Weighted {
            rows: batch_of(schema.clone(), columns, origins.len())?,
            weights: weights.collect(),
        };
        Ok(Some(Self { joined, origins }))
    }

    pub(super) fn filter(self, passes: &BooleanArray) -> Result<Self> {
        let origins = self.origins.into_iter().zip(passes);
        let origins = origins.filter(|(_, passes)| *passes == Some(true));
        Ok(Self {
            joined: self.joined.filter(passes)?,
            origins: origins.map(|(origin, _)| origin).collect(),
        })
    }

    /// For each of the `rows` on the left, the total weight of the partners that `counts` accepts.
    pub(super) fn partners(&self, rows: usize, counts: impl Fn(i64) -> bool) -> Vec<i64> {
        let mut totals = vec![0; rows];
        for &(row, weight) in self.origins.iter().filter(|(_, weight)| counts(*weight)) {
            totals[row] += weight;
        }
        totals
    }
}

/// Turns rows into bytes that are equal and ordered as the rows are, and back.
#[derive(Debug)]
pub(crate) struct Codec(RowConverter);

impl Codec {
    pub(crate) fn new<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Result<Self> {
        let fields = types.into_iter().cloned().map(SortField::new);
        Ok(Self(RowConverter::new(fields.collect())?))
    }

    /// For one column, whose greatest values come first if it `descends`.
    pub(super) fn ordered(data_type: &DataType, descends: bool) -> Result<Self> {
        let field =
            SortField::new_with_options(data_type.clone(), SortOptions::new(descends, true));
        Ok(Self(RowConverter::new(vec![field])?))
    }

    fn of(columns: &[ArrayRef]) -> Result<Self> {
        Self::new(columns.iter().map(|column| column.data_type()))
    }

    pub(crate) fn encode(&self, columns: &[ArrayRef], rows: usize) -> Result<BinaryArray> {
        Ok(match columns {
            [] => BinaryArray::from_iter_values(std::iter::repeat_n([], rows)),
            _ => self.0.convert_columns(columns)?.try_into_binary()?,
        })
    }

    pub(crate) fn decode<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let (parser, rows) = (self.0.parser(), Vec::from_iter(rows));
        Ok(self
            .0
            .convert_rows(rows.iter().map(|row| parser.parse(row)))?)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{AsArray, Int64Array};
    use arrow::datatypes::Int64Type;

    use super::*;

    #[test]
    fn equal_rows_cancel_and_nulls_are_equal() {
        let values = Int64Array::from(vec![Some(1), None, Some(2), None, Some(1), Some(2)]);
        let rows = RecordBatch::try_from_iter([("v", Arc::new(values) as ArrayRef)]).unwrap();
        let weights = vec![1, 1, -1, -1, 2, -1];
        let net = Weighted { rows, weights }.net().unwrap();
        assert_eq!(
            net.rows.column(0).as_primitive::<Int64Type>().values(),
            &[1, 2]
        );
        assert_eq!(net.weights, [3, -2]);
    }
}
