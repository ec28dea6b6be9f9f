//! A set of a table's rows, given by their values, as the bounds of a partition give it.

use arrow::array::{Array, ArrayRef, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use upfuse_storage::Result;
use upfuse_storage::scan::{Comparison, Predicate};

/// A row is inside or outside, never unknown. Columns are positions among the mirrored ones, and
/// each value is an array of one row of its column's type. Text is compared by its bytes.
#[derive(Clone, Debug)]
pub(crate) enum Region {
    All(Vec<Region>),
    Any(Vec<Region>),
    Not(Box<Region>),
    IsNull(usize),
    /// Does not hold for NULL.
    Equals(usize, ArrayRef),
    /// Holds for NULL, which comes before every value.
    Below(usize, ArrayRef),
}

/// One column of the end of a range.
#[derive(Clone, Debug)]
pub(crate) enum Limit {
    Lowest,
    Value(ArrayRef),
    Highest,
}

impl Region {
    /// The rows that come before these limits, in the order of tuples.
    pub fn below(limits: &[(usize, Limit)]) -> Self {
        match limits.split_first() {
            None | Some(((_, Limit::Lowest), _)) => Self::Any(Vec::new()),
            Some(((_, Limit::Highest), _)) => Self::All(Vec::new()),
            Some(((column, Limit::Value(value)), rest)) => {
                let tie = vec![Self::Equals(*column, value.clone()), Self::below(rest)];
                Self::Any(vec![Self::Below(*column, value.clone()), Self::All(tie)])
            }
        }
    }

    pub fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }

    /// The columns that it depends on, in rising order.
    pub fn columns(&self) -> Vec<usize> {
        let mut columns = match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::columns).collect(),
            Self::Not(inner) => inner.columns(),
            Self::IsNull(column) | Self::Equals(column, _) | Self::Below(column, _) => {
                vec![*column]
            }
        };
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// For each of `rows`, whether it is inside. `values` gives a column by its position.
    pub fn contains<'a>(
        &self,
        rows: usize,
        values: &dyn Fn(usize) -> &'a ArrayRef,
    ) -> Result<BooleanBuffer> {
        let nulls = |column: usize| match values(column).nulls() {
            Some(valid) => !valid.inner(),
            None => BooleanBuffer::new_unset(rows),
        };
        Ok(match self {
            Self::All(parts) => (parts.iter())
                .try_fold(BooleanBuffer::new_set(rows), |all, part| {
                    part.contains(rows, values).map(|inside| &all & &inside)
                })?,
            Self::Any(parts) => (parts.iter())
                .try_fold(BooleanBuffer::new_unset(rows), |any, part| {
                    part.contains(rows, values).map(|inside| &any | &inside)
                })?,
            Self::Not(inner) => !&inner.contains(rows, values)?,
            Self::IsNull(column) => nulls(*column),
            Self::Equals(column, value) => {
                cmp::eq(values(*column), &Scalar::new(value))?.values() & &!&nulls(*column)
            }
            Self::Below(column, value) => {
                cmp::lt(values(*column), &Scalar::new(value))?.values() | &nulls(*column)
            }
        })
    }

    /// What a scan for the rows inside can prune by.
    pub fn predicate(&self) -> Predicate {
        self.predicate_of(true)
    }

    fn predicate_of(&self, is_inside: bool) -> Predicate {
        let each = |parts: &[Self]| parts.iter().map(|it| it.predicate_of(is_inside)).collect();
        let compare = |&column: &usize, op, value: &ArrayRef| {
            let value = value.clone();
            Predicate::Compare { column, op, value }
        };
        let or_null =
            |&column: &usize, other| Predicate::Or(vec![Predicate::IsNull(column), other]);
        match (self, is_inside) {
            (Self::All(parts), true) | (Self::Any(parts), false) => Predicate::And(each(parts)),
            (Self::Any(parts), true) | (Self::All(parts), false) => Predicate::Or(each(parts)),
            (Self::Not(inner), _) => inner.predicate_of(!is_inside),
            (Self::IsNull(column), true) => Predicate::IsNull(*column),
            (Self::IsNull(column), false) => Predicate::IsNotNull(*column),
            (Self::Equals(column, value), true) => compare(column, Comparison::Eq, value),
            (Self::Equals(column, value), false) => {
                or_null(column, compare(column, Comparison::NotEq, value))
            }
            (Self::Below(column, value), true) => {
                or_null(column, compare(column, Comparison::Lt, value))
            }
            (Self::Below(column, value), false) => compare(column, Comparison::GtEq, value),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int32Array;

    use super::*;

    #[test]
    fn rows_are_below_limits_in_the_order_of_tuples_with_null_first() {
        let cells = [None, Some(0), Some(1), Some(2)];
        let rows: Vec<_> = cells.iter().flat_map(|&a| cells.map(|b| [a, b])).collect();
        let columns: [ArrayRef; 2] =
            [0, 1].map(|at| Arc::new(Int32Array::from_iter(rows.iter().map(|row| row[at]))) as _);
        let limit = |rank: i32| match rank {
            -9 => Limit::Lowest,
            9 => Limit::Highest,
            value => Limit::Value(Arc::new(Int32Array::from(vec![value]))),
        };
        for ranks in [-9, 0, 1, 9]
            .iter()
            .flat_map(|&a| [-9, 0, 1, 9].map(|b| [a, b]))
        {
            let region = Region::below(&[(0, limit(ranks[0])), (1, limit(ranks[1]))]);
            let inside = region.contains(rows.len(), &|at| &columns[at]).unwrap();
            let expected = rows
                .iter()
                .map(|row| row.map(|it| it.unwrap_or(-1)) < ranks);
            assert!(inside.iter().eq(expected), "{ranks:?}");
        }
    }
}
