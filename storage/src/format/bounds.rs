//! The least and greatest values below a block or segment.

use serde::{Deserialize, Serialize};

use super::schema::ColumnId;
use crate::keys::Value;

/// Longer text is cut, and its bounds widened.
pub(crate) const MAX_BOUND_BYTES: usize = 64;

/// The bounds of one column. They include masked rows, so they prune and never answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ColumnBounds {
    pub column: ColumnId,
    pub nulls: u64,
    /// `None` if every value is NULL. NaN counts as the greatest float.
    pub range: Option<(Value, Value)>,
}

impl ColumnBounds {
    /// Cuts long text, raising the upper bound to make up for it; `None` if it cannot be raised.
    pub fn shortened(mut self) -> Option<Self> {
        if let Some((Value::Bytes(low), Value::Bytes(high))) = &mut self.range {
            low.truncate(MAX_BOUND_BYTES);
            if high.len() > MAX_BOUND_BYTES {
                let last = high[..MAX_BOUND_BYTES]
                    .iter()
                    .rposition(|&byte| byte < u8::MAX)?;
                high.truncate(last + 1);
                high[last] += 1;
            }
        }
        Some(self)
    }

    pub fn contains(&self, inner: &Self) -> bool {
        let mut widened = self.clone();
        widened.widen(inner);
        widened.range == self.range && inner.nulls <= self.nulls
    }

    pub fn widen(&mut self, other: &Self) {
        self.nulls = self.nulls.saturating_add(other.nulls);
        match (&mut self.range, &other.range) {
            (Some((low, high)), Some((other_low, other_high))) => {
                if other_low < low {
                    low.clone_from(other_low);
                }
                if other_high > high {
                    high.clone_from(other_high);
                }
            }
            (None, range) => self.range.clone_from(range),
            (Some(_), None) => {}
        }
    }
}

/// Bounds by ascending column id. A column that is missing may hold anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Bounds(Vec<ColumnBounds>);

impl Bounds {
    pub fn new(mut columns: Vec<ColumnBounds>) -> Self {
        columns.sort_by_key(|bounds| bounds.column);
        Self(columns)
    }

    pub fn of(&self, column: ColumnId) -> Option<&ColumnBounds> {
        let found = self.0.binary_search_by_key(&column, |bounds| bounds.column);
        found.ok().map(|position| &self.0[position])
    }

    /// These bounds, with those of `other` for its `columns`.
    pub fn replacing(&self, columns: &[ColumnId], other: Self) -> Self {
        let kept = self.0.iter().filter(|it| !columns.contains(&it.column));
        Self::new(kept.cloned().chain(other.0).collect())
    }

    /// Bounds that hold all of `parts`, for the `wanted` columns that every part has.
    pub fn union<'a>(
        mut parts: impl Iterator<Item = &'a Self>,
        wanted: impl Fn(ColumnId) -> bool,
    ) -> Self {
        let first = parts.next().into_iter().flat_map(|first| &first.0);
        let mut columns: Vec<_> = first
            .filter(|bounds| wanted(bounds.column))
            .cloned()
            .collect();
        for part in parts {
            columns.retain_mut(|bounds| {
                let other = part.of(bounds.column);
                other.map(|other| bounds.widen(other)).is_some()
            });
        }
        Self(columns)
    }
}

/// The cluster key of a row; `None` is NULL, which sorts first.
pub(crate) type ClusterValue = Vec<Option<Value>>;

/// The cluster values of the first and last row of a sorted block.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ClusterBounds {
    /// The id of the cluster key that the block is sorted by.
    pub key: u32,
    pub first: ClusterValue,
    pub last: ClusterValue,
}
