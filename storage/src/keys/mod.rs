//! Keys in a form that compares, hashes and sorts a column at a time.
//!
//! Each column of a key becomes a [`KeyColumn`]: order-preserving 64-bit words, or bytes. Floats
//! are made canonical on the way, so `0.0` equals `-0.0` and NaN equals NaN.

mod column;
mod dense;
mod sort;
mod value;
mod words;

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::NullBuffer;

pub(crate) use column::KeyColumn;
pub(crate) use dense::DenseWords;
pub(crate) use value::Value;

use crate::Result;

/// The values of one or more columns, for the same rows.
#[derive(Clone, Debug)]
pub(crate) struct Keys {
    columns: Vec<KeyColumn>,
    /// Rows with NULL in some column, which equal nothing.
    nulls: Option<NullBuffer>,
    len: usize,
}

impl Keys {
    /// One key column per array. What it holds for a NULL is arbitrary.
    pub fn new(arrays: &[ArrayRef]) -> Result<Self> {
        Ok(Self {
            columns: arrays.iter().map(KeyColumn::new).collect::<Result<_>>()?,
            nulls: any_null(arrays),
            len: arrays.first().map_or(0, |array| array.len()),
        })
    }

    /// Keys in which NULL sorts before every value, and ties with NULL.
    pub fn for_ordering(arrays: &[ArrayRef]) -> Result<Self> {
        let mut columns = Vec::new();
        for array in arrays {
            match array.nulls().filter(|nulls| nulls.null_count() > 0) {
                Some(nulls) => {
                    columns.push(KeyColumn::words(nulls.iter().map(u64::from)));
                    columns.push(KeyColumn::new(array)?.blank_nulls(nulls));
                }
                None => columns.push(KeyColumn::new(array)?),
            }
        }
        Ok(Self {
            columns,
            nulls: any_null(arrays),
            len: arrays.first().map_or(0, |array| array.len()),
        })
    }

    /// Keys with no NULL, from columns of one length.
    pub fn from_columns(columns: Vec<KeyColumn>) -> Self {
        Self {
            len: columns.first().map_or(0, KeyColumn::len),
            nulls: None,
            columns,
        }
    }

    /// Drops the columns that [`Self::for_ordering`] added for the NULLs of `arrays`.
    pub fn without_null_columns(&self, arrays: &[ArrayRef]) -> Self {
        let mut columns = self.columns.iter();
        let values = arrays
            .iter()
            .filter_map(|array| columns.nth(usize::from(array.null_count() > 0)).cloned());
        Self {
            columns: values.collect(),
            nulls: self.nulls.clone(),
            len: self.len,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn columns(&self) -> &[KeyColumn] {
        &self.columns
    }

    pub fn has_nulls(&self) -> bool {
        self.nulls.is_some()
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline]
    pub fn compare(&self, row: usize, other: &Self, other_row: usize) -> Ordering {
        for (column, other_column) in self.columns.iter().zip(&other.columns) {
            match column.compare(row, other_column, other_row) {
                Ordering::Equal => {}
                unequal => return unequal,
            }
        }
        Ordering::Equal
    }

    /// The keys at `rows`, none of which may be NULL.
    pub fn take(&self, rows: &[u32]) -> Self {
        Self {
            columns: self
                .columns
                .iter()
                .map(|column| column.take(rows))
                .collect(),
            nulls: None,
            len: rows.len(),
        }
    }

    /// One hash per row of `rows`. Stored key indexes depend on it: see their hash version.
    pub fn hashes(&self, rows: Range<usize>) -> Vec<u64> {
        let mut hashes = vec![0; rows.len()];
        for column in &self.columns {
            column.mix_into(rows.start, &mut hashes);
        }
        hashes
    }

    /// Whether each key is above the one before it, with no NULL.
    pub fn is_strictly_ascending(&self) -> bool {
        match self.columns.as_slice() {
            _ if self.has_nulls() => false,
            [KeyColumn::Words(words)] => words.is_sorted_by(|before, after| before < after),
            [KeyColumn::Words(first), KeyColumn::Words(second)] => {
                (first.iter().zip(second.iter())).is_sorted_by(|before, after| before < after)
            }
            _ => (1..self.len).all(|row| self.compare(row - 1, self, row).is_lt()),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.columns.iter().map(KeyColumn::memory_bytes).sum()
    }
}

fn any_null(arrays: &[ArrayRef]) -> Option<NullBuffer> {
    arrays
        .iter()
        .fold(None, |nulls: Option<NullBuffer>, array| {
            NullBuffer::union(nulls.as_ref(), array.nulls())
        })
        .filter(|nulls| nulls.null_count() > 0)
}

/// The first position of `range` where `is_before` is false; it must be true only for a prefix.
#[inline]
pub(crate) fn partition_point(range: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (range.start, range.end);
    while low < high {
        let middle = low + (high - low) / 2;
        if is_before(middle) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}

/// [`partition_point`] at a cost that follows the distance from the start of `range`.
#[inline]
pub(crate) fn gallop(range: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut step) = (range.start, 1);
    while low + step <= range.end && is_before(low + step - 1) {
        low += step;
        step *= 2;
    }
    partition_point(low..(low + step - 1).min(range.end), is_before)
}
