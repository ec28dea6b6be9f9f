//! Testing lookup keys against stored bounds.

use std::ops::Range;

use crate::format::bounds::Bounds;
use crate::format::schema::KeySchema;
use crate::keys::{KeyColumn, Keys, partition_point};

const FAN_OUT: usize = 16;

/// Stored bounds in the form of keys: per key column, its least and greatest value, or
/// `None` where they are not known.
pub(crate) struct KeyBounds(Vec<Option<KeyColumn>>);

impl KeyBounds {
    /// `None` if some key column is all NULL, so that nothing can match.
    pub fn new(bounds: &Bounds, key: &KeySchema) -> Option<Self> {
        let key_columns = key.iter().map(|(column, column_type)| {
            let Some(bounds) = bounds.of(*column) else {
                return Some(None);
            };
            let (low, high) = bounds.range.as_ref()?;
            Some(KeyColumn::from_values(column_type, &[low, high]))
        });
        key_columns.collect::<Option<_>>().map(Self)
    }

    /// The rows of sorted `keys` that lie within the bounds of the first key column.
    pub fn span(&self, keys: &Keys) -> Range<usize> {
        let (Some(Some(bounds)), Some(key_column)) = (self.0.first(), keys.columns().first())
        else {
            return 0..keys.len();
        };
        let start = partition_point(0..keys.len(), |row| {
            key_column.compare(row, bounds, 0).is_lt()
        });
        start..partition_point(start..keys.len(), |row| {
            key_column.compare(row, bounds, 1).is_le()
        })
    }

    /// The rows of sorted `keys` that lie within the bounds of every key column.
    pub fn rows_within(&self, keys: &Keys) -> Vec<u32> {
        let span = self.span(keys);
        let mut rows: Vec<_> = (span.start as u32..span.end as u32).collect();
        for (key_column, bounds) in keys.columns().iter().zip(&self.0).skip(1) {
            let Some(bounds) = bounds else { continue };
            rows.retain(|&row| {
                key_column.compare(row as usize, bounds, 0).is_ge()
                    && key_column.compare(row as usize, bounds, 1).is_le()
            });
        }
        rows
    }
}

/// For each key column, the rows that hold the least and greatest value of each node.
type Level = Vec<Vec<[u32; 2]>>;

/// The key bounds of the partitions of an input, under a tree of ever wider bounds.
///
/// A block's bounds are tested from the top down, so the cost is logarithmic in the partitions.
pub(crate) struct Partitions<'a> {
    keys: &'a Keys,
    /// From the partitions themselves up to a root.
    levels: Vec<Level>,
}

impl<'a> Partitions<'a> {
    /// `keys` are sorted, and each partition lists ascending rows of them.
    pub fn new<'r>(keys: &'a Keys, partitions: impl Iterator<Item = &'r [u32]>) -> Self {
        let mut partitions: Vec<_> = partitions.collect();
        partitions.sort_unstable_by_key(|rows| rows[0]);
        let bounds_in = |(column, key_column): (usize, &KeyColumn)| {
            let bounds = partitions.iter().map(|rows| match column {
                0 => [rows[0], rows[rows.len() - 1]],
                _ => widest(key_column, rows.iter().map(|&row| [row, row])),
            });
            bounds.collect()
        };
        Self::above(
            keys,
            keys.columns().iter().enumerate().map(bounds_in).collect(),
        )
    }

    /// Each of `rows`, which ascend, is a partition of its own.
    pub fn of_single_rows(keys: &'a Keys, rows: impl Iterator<Item = u32>) -> Self {
        Self::above(
            keys,
            vec![rows.map(|row| [row, row]).collect(); keys.columns().len()],
        )
    }

    fn above(keys: &'a Keys, leaves: Level) -> Self {
        let mut levels = vec![leaves];
        while let Some(level) = levels.last().filter(|level| level[0].len() > 1) {
            let parents = keys.columns().iter().zip(level).enumerate().map(
                |(column, (key_column, nodes))| {
                    let parent = |children: &[[u32; 2]]| match column {
                        // Rows are in the order of the first column, so no value need be read.
                        0 => [
                            children[0][0],
                            children.iter().fold(0, |last, child| child[1].max(last)),
                        ],
                        _ => widest(key_column, children.iter().copied()),
                    };
                    nodes.chunks(FAN_OUT).map(parent).collect()
                },
            );
            levels.push(parents.collect());
        }
        Self { keys, levels }
    }

    pub fn len(&self) -> usize {
        self.levels[0][0].len()
    }

    /// Whether some partition overlaps `bounds` in every key column.
    pub fn overlap(&self, bounds: &Bounds, key: &KeySchema) -> bool {
        self.len() > 0
            && KeyBounds::new(bounds, key)
                .is_some_and(|bounds| self.node_overlaps(self.levels.len() - 1, 0, &bounds))
    }

    fn node_overlaps(&self, depth: usize, node: usize, bounds: &KeyBounds) -> bool {
        let mut columns = self
            .keys
            .columns()
            .iter()
            .zip(&self.levels[depth])
            .zip(&bounds.0);
        let overlaps = columns.all(|((key_column, nodes), bounds)| {
            let [low, high] = nodes[node].map(|row| row as usize);
            bounds.as_ref().is_none_or(|bounds| {
                key_column.compare(low, bounds, 1).is_le()
                    && key_column.compare(high, bounds, 0).is_ge()
            })
        });
        if !overlaps || depth == 0 {
            return overlaps;
        }
        let end = ((node + 1) * FAN_OUT).min(self.levels[depth - 1][0].len());
        (node * FAN_OUT..end).any(|child| self.node_overlaps(depth - 1, child, bounds))
    }
}

fn widest(key_column: &KeyColumn, ranges: impl Iterator<Item = [u32; 2]>) -> [u32; 2] {
    let is_less = |left: u32, right: u32| {
        key_column
            .compare(left as usize, key_column, right as usize)
            .is_lt()
    };
    let widened = ranges.reduce(|[low, high], [other_low, other_high]| {
        [
            if is_less(other_low, low) {
                other_low
            } else {
                low
            },
            if is_less(high, other_high) {
                other_high
            } else {
                high
            },
        ]
    });
    widened.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array};

    use super::*;
    use crate::ColumnType;
    use crate::format::bounds::ColumnBounds;
    use crate::format::schema::ColumnId;
    use crate::keys::Value;

    #[test]
    fn the_tree_answers_as_testing_every_partition_does() {
        let key = vec![
            (ColumnId(0), ColumnType::Int64),
            (ColumnId(1), ColumnType::Int64),
        ];
        let mut answers = [0, 0];
        for seed in crate::testing::seeds(0..40) {
            println!("seed {seed}");
            let mut random = fastrand::Rng::with_seed(seed);
            let count = random.usize(1..600);
            let mut rows: Vec<_> = (0..count)
                .map(|_| [random.i64(-99..99), random.i64(-99..99)])
                .collect();
            rows.sort_unstable();
            let columns = [0, 1].map(|column| {
                Arc::new(Int64Array::from_iter_values(
                    rows.iter().map(|row| row[column]),
                )) as ArrayRef
            });
            let keys = Keys::new(&columns).unwrap();
            let mut groups = vec![Vec::new(); count * 20];
            (0..count as u32).for_each(|row| groups[random.usize(..count * 20)].push(row));
            groups.retain(|group| !group.is_empty());
            let partitions = Partitions::new(&keys, groups.iter().map(Vec::as_slice));
            for _ in 0..50 {
                let ranges = [0, 1]
                    .map(|_| random.i64(-120..120))
                    .map(|low| (low, low + 6));
                let bounds = (0..).zip(ranges).map(|(column, (low, high))| ColumnBounds {
                    column: ColumnId(column),
                    nulls: 0,
                    range: Some((Value::Integer(low.into()), Value::Integer(high.into()))),
                });
                let expected = groups.iter().any(|group| {
                    (0..2).all(|column| {
                        let values = || group.iter().map(|&row| rows[row as usize][column]);
                        values().min() <= Some(ranges[column].1)
                            && values().max() >= Some(ranges[column].0)
                    })
                });
                assert_eq!(
                    partitions.overlap(&Bounds::new(bounds.collect()), &key),
                    expected
                );
                answers[usize::from(expected)] += 1;
            }
        }
        assert!(answers[0] > 100 && answers[1] > 100, "{answers:?}");
    }
}
