//! The range of integers that a predicate leaves to one column.

use super::{Comparison, Filter};
use crate::format::schema::ColumnId;
use crate::keys::Value;

/// Empty if `low` is above `high`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct IntegerRange {
    pub low: i128,
    pub high: i128,
    pub has_null: bool,
}

impl IntegerRange {
    const ALL: Self = Self::new(i128::MIN, i128::MAX, true);
    const NONE: Self = Self::new(i128::MAX, i128::MIN, false);

    const fn new(low: i128, high: i128, has_null: bool) -> Self {
        Self {
            low,
            high,
            has_null,
        }
    }
}

impl Filter {
    /// The first column that every passing row has within a range.
    pub fn integer_range(&self) -> Option<(ColumnId, IntegerRange)> {
        let mut columns = Vec::new();
        self.collect_columns(&mut columns);
        let mut ranges = columns.into_iter().map(|id| (id, self.range_of(id)));
        ranges.find(|(_, range)| *range != IntegerRange::ALL)
    }

    /// Whether every row within that range passes.
    pub fn is_integer_range(&self) -> bool {
        match self {
            Self::Compare(_, op, Value::Integer(_)) => *op != Comparison::NotEq,
            Self::IsNull(_) | Self::IsNotNull(_) => true,
            _ => false,
        }
    }

    fn range_of(&self, wanted: ColumnId) -> IntegerRange {
        let between = |low, high| IntegerRange::new(low, high, false);
        let of_part = |part: &Self| part.range_of(wanted);
        match self {
            Self::And(parts) => parts.iter().map(of_part).fold(IntegerRange::ALL, |a, b| {
                IntegerRange::new(
                    a.low.max(b.low),
                    a.high.min(b.high),
                    a.has_null && b.has_null,
                )
            }),
            Self::Or(parts) => parts.iter().map(of_part).fold(IntegerRange::NONE, |a, b| {
                IntegerRange::new(
                    a.low.min(b.low),
                    a.high.max(b.high),
                    a.has_null || b.has_null,
                )
            }),
            // No column holds the ends of 128 bits, so saturating changes nothing.
            &Self::Compare(column, op, Value::Integer(value)) if column == wanted => match op {
                Comparison::Eq => between(value, value),
                Comparison::NotEq => IntegerRange::ALL,
                Comparison::Lt => between(i128::MIN, value.saturating_sub(1)),
                Comparison::LtEq => between(i128::MIN, value),
                Comparison::Gt => between(value.saturating_add(1), i128::MAX),
                Comparison::GtEq => between(value, i128::MAX),
            },
            Self::In(column, values) if *column == wanted => {
                match (values.first(), values.last()) {
                    (Some(Value::Integer(low)), Some(Value::Integer(high))) => between(*low, *high),
                    _ => IntegerRange::ALL,
                }
            }
            Self::IsNull(column) if *column == wanted => IntegerRange {
                has_null: true,
                ..IntegerRange::NONE
            },
            Self::IsNotNull(column) if *column == wanted => between(i128::MIN, i128::MAX),
            _ => IntegerRange::ALL,
        }
    }
}
