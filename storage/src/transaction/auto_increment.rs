//! Generating the values of an AUTO_INCREMENT column, and setting its counter.

use std::num::NonZeroU16;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray};
use arrow::datatypes as types;

use super::{TableState, Transaction};
use crate::format::counter::{Claim, Counter};
use crate::store::Generated;
use crate::types::conform;
use crate::{ColumnType, Error, Result, TableName};

/// The values that may be generated: `offset`, and every `increment` from there.
#[derive(Clone, Copy, Debug)]
pub struct Series {
    /// The distance between two values.
    pub increment: NonZeroU16,
    /// The lowest value.
    pub offset: NonZeroU16,
}

impl Default for Series {
    fn default() -> Self {
        Self {
            increment: NonZeroU16::MIN,
            offset: NonZeroU16::MIN,
        }
    }
}

impl Series {
    fn after(self, last: u64) -> Option<u64> {
        let [increment, offset] = [self.increment, self.offset].map(|n| u64::from(n.get()));
        match last.checked_sub(offset) {
            Some(past) => last.checked_add(increment - past % increment),
            None => Some(offset),
        }
    }
}

impl TableState {
    /// The highest value that the AUTO_INCREMENT column has had, or 0.
    pub fn last_auto_increment(&self) -> u64 {
        self.snapshot.counter.last
    }

    /// `values` for the AUTO_INCREMENT column, with a new value for each NULL. The request that
    /// writes them must carry `generated`.
    pub fn auto_increment(
        &self,
        values: &ArrayRef,
        series: Series,
        generated: &Generated,
    ) -> Result<ArrayRef> {
        let Some(column) = self.snapshot.schema.auto_increment_column() else {
            return Ok(values.clone());
        };
        let values = conform(values, &column.name, &column.column_type)?;
        let fill = match column.column_type {
            ColumnType::Int8 => fill::<types::Int8Type>,
            ColumnType::Int16 => fill::<types::Int16Type>,
            ColumnType::Int32 => fill::<types::Int32Type>,
            ColumnType::Int64 => fill::<types::Int64Type>,
            ColumnType::UInt8 => fill::<types::UInt8Type>,
            ColumnType::UInt16 => fill::<types::UInt16Type>,
            ColumnType::UInt32 => fill::<types::UInt32Type>,
            _ => fill::<types::UInt64Type>,
        };
        let (store, snapshot) = (self.files.store(), &self.snapshot);
        let filled = store.with_generator(snapshot.table, snapshot.counter, |generator| {
            let own = generated.claim().map_or(0, |claim| claim.last);
            let mut progress = Progress {
                series,
                last: generator.last.max(own),
                generated: None,
            };
            let filled = fill(&values, &mut progress)?;
            generator.last = progress.last;
            if let Some((first, last)) = progress.generated {
                generated.add(Claim {
                    generator: generator.id,
                    first,
                    last,
                });
            }
            Some(filled)
        });
        filled.ok_or_else(|| {
            Error::invalid(format!(
                "the next AUTO_INCREMENT value does not fit column {}, which is {}: give it a wider type",
                column.name, column.column_type
            ))
        })
    }
}

impl Transaction {
    /// Makes AUTO_INCREMENT go on after `last`, which no stored value may exceed.
    pub fn restart_auto_increment(&self, name: &TableName, last: u64) -> Result<()> {
        self.require_writable(name)?;
        self.change_table(name, move |files, snapshot| {
            snapshot.counter = Counter::starting_after(last, files.store().new_id().short());
            Ok(true)
        })
    }
}

struct Progress {
    series: Series,
    last: u64,
    /// The first and the last generated value.
    generated: Option<(u64, u64)>,
}

/// `None` if the type has no more values.
fn fill<T>(values: &ArrayRef, progress: &mut Progress) -> Option<ArrayRef>
where
    T: ArrowPrimitiveType<Native: TryInto<u64> + TryFrom<u64>>,
{
    let given = values.as_primitive_opt::<T>()?;
    let mut numbers = given.values().to_vec();
    for (row, number) in numbers.iter_mut().enumerate() {
        if given.is_valid(row) {
            progress.last = progress.last.max((*number).try_into().unwrap_or(0));
            continue;
        }
        let next = progress.series.after(progress.last)?;
        *number = T::Native::try_from(next).ok()?;
        progress.last = next;
        progress.generated.get_or_insert((next, next)).1 = next;
    }
    Some(Arc::new(PrimitiveArray::<T>::new(numbers.into(), None)))
}
