//! Builds a small result, a column at a time, from a list of things.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Float64Array, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
};

use crate::error::Result;

pub(crate) struct Listing<'a, T> {
    rows: &'a [T],
    columns: Vec<(String, ArrayRef, bool)>,
}

impl<'a, T> Listing<'a, T> {
    pub(crate) fn of(rows: &'a [T]) -> Self {
        Self {
            rows,
            columns: Vec::new(),
        }
    }

    pub(crate) fn text<S: AsRef<str>>(self, name: &str, value: impl Fn(&'a T) -> S) -> Self {
        self.optional_text(name, |row| Some(value(row)))
    }

    pub(crate) fn optional_text<S: AsRef<str>>(
        self,
        name: &str,
        value: impl Fn(&'a T) -> Option<S>,
    ) -> Self {
        self.column::<StringViewArray, _>(name, value)
    }

    pub(crate) fn count(self, name: &str, value: impl Fn(&'a T) -> u64) -> Self {
        self.optional_count(name, |row| Some(value(row)))
    }

    /// Counts are BIGINT, so that arithmetic with literals stays in integers.
    pub(crate) fn optional_count(self, name: &str, value: impl Fn(&'a T) -> Option<u64>) -> Self {
        self.column::<Int64Array, _>(name, |row| value(row).map(|count| count as i64))
    }

    pub(crate) fn float(self, name: &str, value: impl Fn(&'a T) -> Option<f64>) -> Self {
        self.column::<Float64Array, _>(name, value)
    }

    pub(crate) fn time(self, name: &str, value_us: impl Fn(&'a T) -> Option<i64>) -> Self {
        self.column::<TimestampMicrosecondArray, _>(name, value_us)
    }

    /// Columns that are always NULL, with commas between their names. One is text, unless its name
    /// ends in `:count` or `:time`.
    pub(crate) fn nulls(self, names: &str) -> Self {
        (names.split(", ")).fold(self, |listing, name| match name.split_once(':') {
            Some((name, "time")) => listing.time(name, |_| None),
            Some((name, _)) => listing.optional_count(name, |_| None),
            None => listing.optional_text(name, |_| None::<&str>),
        })
    }

    fn column<A, V>(mut self, name: &str, value: impl Fn(&'a T) -> Option<V>) -> Self
    where
        A: arrow::array::Array + FromIterator<Option<V>> + 'static,
    {
        let array: A = self.rows.iter().map(value).collect();
        self.columns.push((name.to_owned(), Arc::new(array), true));
        self
    }

    pub(crate) fn finish(self) -> Result<RecordBatch> {
        Ok(RecordBatch::try_from_iter_with_nullable(self.columns)?)
    }
}

/// No rows, under columns as [`Listing::nulls`] takes them.
pub(crate) fn empty(names: &str) -> Result<RecordBatch> {
    Listing::<()>::of(&[]).nulls(names).finish()
}

pub(super) fn yes_or_no(holds: bool) -> &'static str {
    if holds { "YES" } else { "NO" }
}

/// To a microsecond.
pub(crate) fn milliseconds(time: std::time::Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
