//! The totals of one group, which can take a row back as exactly as they took it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, new_null_array};
use arrow::datatypes::{DataType, Float64Type, i256};

use super::algebra::Codec;
use super::extremes::Extremes;
use super::float_sum::FloatSum;
use super::state::{Reader, put};
use crate::error::Result;
use crate::functions::aggregate::{Exact, for_each_exact};

/// An aggregate function of one argument, which leaves NULLs out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Function {
    Count,
    /// The sum or average of integers or decimals.
    Exact(Exact),
    Float {
        averages: bool,
    },
    Extreme {
        is_max: bool,
        of: DataType,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Group {
    pub rows: i64,
    /// For each function: how many values it has, and what it keeps of them.
    totals: Vec<(i64, Total)>,
}

#[derive(Clone, Debug)]
enum Total {
    None,
    /// Wider than any result, so that only the final sum can overflow.
    Exact(i256),
    Float(FloatSum),
    Extremes(Extremes),
}

impl Group {
    /// Gives the number of bytes by which it has grown. No row may have left either of the two.
    pub(super) fn merge(&mut self, other: &Self) -> isize {
        self.rows += other.rows;
        let mut grown = 0;
        for ((values, total), (more, other)) in self.totals.iter_mut().zip(&other.totals) {
            *values += more;
            match (total, other) {
                (Total::Exact(sum), Total::Exact(other)) => *sum = sum.wrapping_add(*other),
                (Total::Float(sum), Total::Float(other)) => sum.merge(other),
                (Total::Extremes(kept), Total::Extremes(other)) => grown += kept.merge(other),
                _ => {}
            }
        }
        grown
    }

    /// Ends a change. Says whether an extreme is lost, so that the group must be computed anew.
    pub(crate) fn settle(&mut self) -> bool {
        let mut is_lost = false;
        for (values, total) in &mut self.totals {
            if let Total::Extremes(kept) = total {
                kept.settle(*values);
                is_lost |= *values > 0 && kept.first().is_none();
            }
        }
        is_lost
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let heap = |(_, total): &(i64, Total)| match total {
            Total::Extremes(kept) => kept.memory_bytes(),
            Total::Float(_) => 4 * size_of::<i128>(),
            _ => 0,
        };
        size_of::<Self>()
            + size_of_val(&self.totals[..])
            + self.totals.iter().map(heap).sum::<usize>()
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        put(&mut bytes, self.rows);
        for (values, total) in &self.totals {
            put(&mut bytes, *values);
            match total {
                Total::None => {}
                Total::Exact(sum) => bytes.extend(sum.to_le_bytes()),
                Total::Float(sum) => sum.write(&mut bytes),
                Total::Extremes(kept) => kept.write(&mut bytes),
            }
        }
        bytes
    }
}

/// The aggregate functions of a query.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Aggregates(pub Vec<Function>);

impl Aggregates {
    pub(crate) fn empty_group(&self) -> Group {
        let total = |function: &Function| match function {
            Function::Count => Total::None,
            Function::Exact(_) => Total::Exact(i256::ZERO),
            Function::Float { .. } => Total::Float(FloatSum::default()),
            Function::Extreme { .. } => Total::Extremes(Extremes::default()),
        };
        let totals = self.0.iter().map(|function| (0, total(function))).collect();
        Group { rows: 0, totals }
    }

    pub(crate) fn group_of(&self, bytes: &[u8]) -> Result<Group> {
        let (mut group, reader) = (self.empty_group(), &mut Reader(bytes));
        group.rows = reader.number()?;
        for (values, total) in &mut group.totals {
            *values = reader.number()?;
            match total {
                Total::None => {}
                Total::Exact(sum) => *sum = i256::from_le_bytes(reader.array()?),
                Total::Float(sum) => *sum = FloatSum::read(reader)?,
                Total::Extremes(kept) => *kept = Extremes::read(reader)?,
            }
        }
        Ok(group)
    }

    /// Adds each row to the group of its number, as often as its `weight` says. `args` has a column
    /// for each function. Gives the number of bytes by which the groups have grown.
    pub(crate) fn add(
        &self,
        groups: &mut [Group],
        numbers: &[usize],
        args: &[ArrayRef],
        weight: impl Fn(usize) -> i64,
    ) -> Result<isize> {
        let mut grown = 0;
        for (row, &number) in numbers.iter().enumerate() {
            groups[number].rows += weight(row);
        }
        for (at, (function, values)) in self.0.iter().zip(args).enumerate() {
            let mut rows = Rows {
                groups,
                numbers,
                at,
                weight: &weight,
            };
            let nulls = values.logical_nulls();
            let valid =
                (0..values.len()).filter(|row| nulls.as_ref().is_none_or(|it| it.is_valid(*row)));
            match function {
                Function::Count => valid.for_each(|row| _ = rows.count(row)),
                Function::Exact(_) => for_each_exact(values, None, |row, value| {
                    if let (Total::Exact(sum), weight) = rows.count(row) {
                        *sum = sum.wrapping_add(match weight {
                            1 => i256::from_i128(value),
                            _ => i256::from_i128(value).wrapping_mul(weight.into()),
                        });
                    }
                }),
                Function::Float { .. } => {
                    let values = values.as_primitive::<Float64Type>();
                    for row in valid {
                        if let (Total::Float(sum), weight) = rows.count(row) {
                            sum.add(values.value(row), weight);
                        }
                    }
                }
                Function::Extreme { is_max, of } => {
                    let codec = Codec::ordered(of, *is_max)?;
                    let values = codec.encode(std::slice::from_ref(values), values.len())?;
                    // Values that arrive may take the place of those that leave.
                    let arriving = valid.clone().filter(|row| weight(*row) > 0);
                    for row in arriving.chain(valid.filter(|row| weight(*row) < 0)) {
                        if let (Total::Extremes(kept), weight) = rows.count(row) {
                            grown += kept.add(values.value(row), weight);
                        }
                    }
                }
            }
        }
        Ok(grown)
    }

    /// A column for each function, with a row for each group.
    pub(super) fn results(&self, groups: &[&Group]) -> Result<Vec<ArrayRef>> {
        let column = |(at, function): (usize, &Function)| -> Result<ArrayRef> {
            let totals = groups.iter().map(|group| &group.totals[at]);
            Ok(match function {
                Function::Count => Arc::new(Int64Array::from_iter_values(totals.map(|it| it.0))),
                Function::Exact(exact) => {
                    let counts: Vec<_> = totals.clone().map(|(values, _)| *values as u64).collect();
                    let sums = totals.map(|(_, total)| match total {
                        Total::Exact(sum) => sum.to_i128(),
                        _ => None,
                    });
                    let sums = sums.collect::<Option<_>>();
                    exact.results(sums.ok_or_else(|| exact.overflow())?, &counts)?
                }
                Function::Float { averages } => {
                    Arc::new(Float64Array::from_iter(totals.map(|total| match total {
                        (values @ 1.., Total::Float(sum)) if *averages => {
                            Some(sum.value() / *values as f64)
                        }
                        (1.., Total::Float(sum)) => Some(sum.value()),
                        _ => None,
                    })))
                }
                Function::Extreme { is_max, of } => {
                    let codec = Codec::ordered(of, *is_max)?;
                    let null = codec.encode(&[new_null_array(of, 1)], 1)?;
                    let firsts = totals.map(|(_, total)| match total {
                        Total::Extremes(kept) => kept.first().unwrap_or(null.value(0)),
                        _ => null.value(0),
                    });
                    codec.decode(firsts)?.remove(0)
                }
            })
        };
        self.0.iter().enumerate().map(column).collect()
    }
}

/// The rows that are being added to the function `at`.
struct Rows<'a, W> {
    groups: &'a mut [Group],
    numbers: &'a [usize],
    at: usize,
    weight: &'a W,
}

impl<W: Fn(usize) -> i64> Rows<'_, W> {
    /// Counts a row's value, and gives its group's total and its weight.
    #[inline]
    fn count(&mut self, row: usize) -> (&mut Total, i64) {
        let (values, total) = &mut self.groups[self.numbers[row]].totals[self.at];
        let weight = (self.weight)(row);
        *values += weight;
        (total, weight)
    }
}
