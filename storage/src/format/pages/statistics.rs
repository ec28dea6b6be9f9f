//! The bounds of pages, as Parquet's statistics and column index.

use parquet::basic::{BoundaryOrder, Type};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ColumnIndexBuilder;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};

use crate::format::bounds::MAX_BOUND_BYTES;
use crate::keys::Value;

pub(super) struct PageBounds {
    pub nulls: u64,
    /// `None` if every value is NULL.
    pub range: Option<(Value, Value)>,
}

impl PageBounds {
    pub fn union(pages: &[Self]) -> Self {
        let ranges = || pages.iter().filter_map(|page| page.range.as_ref());
        let low = ranges().map(|(low, _)| low).min();
        let high = ranges().map(|(_, high)| high).max();
        Self {
            nulls: pages.iter().map(|page| page.nulls).sum(),
            range: low.cloned().zip(high.cloned()),
        }
    }

    /// `None` if a bound is too long for a footer.
    pub fn to_statistics(&self, stored: Type) -> Option<Statistics> {
        fn with<T>(page: &PageBounds, value: impl Fn(&Value) -> Option<T>) -> ValueStatistics<T> {
            let range = page.range.as_ref();
            let (low, high) = range.map_or((None, None), |(low, high)| (value(low), value(high)));
            ValueStatistics::new(low, high, None, Some(page.nulls), false)
        }
        let is_long = |value: &Value| value.bytes().is_some_and(|it| it.len() > MAX_BOUND_BYTES);
        if (self.range.as_ref()).is_some_and(|(low, high)| is_long(low) || is_long(high)) {
            return None;
        }
        // Old readers know only the fields that hold signed bounds.
        Some(match stored {
            Type::INT32 => Statistics::Int32(
                with(self, |value| Some(value.integer()? as i32))
                    .with_backwards_compatible_min_max(true),
            ),
            Type::INT64 => Statistics::Int64(
                with(self, |value| Some(value.integer()? as i64))
                    .with_backwards_compatible_min_max(true),
            ),
            _ => Statistics::ByteArray(with(self, |value| Some(value.bytes()?.to_vec().into()))),
        })
    }
}

pub(super) fn column_index(
    pages: &[PageBounds],
    stored: Type,
) -> ParquetResult<ColumnIndexMetaData> {
    let plain = |value: &Value| match (value, stored) {
        (Value::Integer(value), Type::INT32) => (*value as i32).to_le_bytes().to_vec(),
        (Value::Integer(value), _) => (*value as i64).to_le_bytes().to_vec(),
        _ => value.bytes().unwrap_or_default().to_vec(),
    };
    let mut index = ColumnIndexBuilder::new(stored);
    for PageBounds { nulls, range } in pages {
        let bounds = range.as_ref().map(|(low, high)| (plain(low), plain(high)));
        let (low, high) = bounds.unwrap_or_default();
        index.append(range.is_none(), low, high, *nulls as i64, None);
    }
    let ranges = pages.iter().filter_map(|page| page.range.as_ref());
    if ranges.is_sorted_by(|before, after| before.0 <= after.0 && before.1 <= after.1) {
        index.set_boundary_order(BoundaryOrder::ASCENDING);
    }
    index.build()
}
