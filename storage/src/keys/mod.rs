//! Keys in a form that compares, hashes and sorts a column at a time.
//!
//! Each key column becomes a [`Lane`]: order-preserving 64-bit words, or bytes. Floats are made
//! canonical on the way, so `0.0` equals `-0.0` and NaN equals NaN.

mod lane;
mod sort;
mod value;

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::NullBuffer;

pub(crate) use lane::Lane;
pub(crate) use value::Value;

use crate::Result;

/// The values of one or more columns, for the same rows.
#[derive(Clone, Debug)]
pub(crate) struct Keys {
    lanes: Vec<Lane>,
    /// Rows with NULL in some column, which equal nothing.
    nulls: Option<NullBuffer>,
    len: usize,
}

impl Keys {
    /// One lane per column. What a NULL's lane holds is arbitrary.
    pub fn new(columns: &[ArrayRef]) -> Result<Self> {
        Ok(Self {
            lanes: columns.iter().map(Lane::new).collect::<Result<_>>()?,
            nulls: any_null(columns),
            len: columns.first().map_or(0, |column| column.len()),
        })
    }

    /// Lanes in which NULL sorts before every value, and ties with NULL.
    pub fn for_ordering(columns: &[ArrayRef]) -> Result<Self> {
        let mut lanes = Vec::new();
        for column in columns {
            match column.nulls().filter(|nulls| nulls.null_count() > 0) {
                Some(nulls) => {
                    lanes.push(Lane::words(nulls.iter().map(u64::from)));
                    lanes.push(Lane::new(column)?.blank_nulls(nulls));
                }
                None => lanes.push(Lane::new(column)?),
            }
        }
        Ok(Self {
            lanes,
            nulls: any_null(columns),
            len: columns.first().map_or(0, |column| column.len()),
        })
    }

    /// Keys with no NULL, from lanes of one length.
    pub fn from_lanes(lanes: Vec<Lane>) -> Self {
        Self {
            len: lanes.first().map_or(0, Lane::len),
            nulls: None,
            lanes,
        }
    }

    /// Drops the lanes that [`Self::for_ordering`] added for the NULLs of `columns`.
    pub fn without_null_lanes(&self, columns: &[ArrayRef]) -> Self {
        let mut lanes = self.lanes.iter();
        let values = columns
            .iter()
            .filter_map(|column| lanes.nth(usize::from(column.null_count() > 0)).cloned());
        Self {
            lanes: values.collect(),
            nulls: self.nulls.clone(),
            len: self.len,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn lanes(&self) -> &[Lane] {
        &self.lanes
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
        for (lane, other_lane) in self.lanes.iter().zip(&other.lanes) {
            match lane.compare(row, other_lane, other_row) {
                Ordering::Equal => {}
                unequal => return unequal,
            }
        }
        Ordering::Equal
    }

    /// The keys at `rows`, none of which may be NULL.
    pub fn take(&self, rows: &[u32]) -> Self {
        Self {
            lanes: self.lanes.iter().map(|lane| lane.take(rows)).collect(),
            nulls: None,
            len: rows.len(),
        }
    }

    /// One hash per row of `rows`. Stored key indexes depend on it: see their hash version.
    pub fn hashes(&self, rows: Range<usize>) -> Vec<u64> {
        let mut hashes = vec![0; rows.len()];
        for lane in &self.lanes {
            lane.mix_into(rows.start, &mut hashes);
        }
        hashes
    }

    /// Whether each key is above the one before it, with no NULL.
    pub fn is_strictly_ascending(&self) -> bool {
        match self.lanes.as_slice() {
            _ if self.has_nulls() => false,
            [Lane::Words(words)] => words.is_sorted_by(|before, after| before < after),
            _ => (1..self.len).all(|row| self.compare(row - 1, self, row).is_lt()),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.lanes.iter().map(Lane::memory_bytes).sum()
    }
}

fn any_null(columns: &[ArrayRef]) -> Option<NullBuffer> {
    columns
        .iter()
        .fold(None, |nulls: Option<NullBuffer>, column| {
            NullBuffer::union(nulls.as_ref(), column.nulls())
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
