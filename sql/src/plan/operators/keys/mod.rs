//! Numbers the distinct keys among rows, from 0 on.
//!
//! A hash [`table`] finds keys among the stored [`columns`]. Where keys are few or dense, a
//! [`direct`] index answers first, and only keys that it has not seen reach the table.

mod columns;
mod direct;
mod table;
mod views;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use datafusion::error::Result;

pub(super) use self::columns::Finished;
use self::columns::{Column, Values, stored_type};
use self::direct::Direct;
use self::table::Table;

pub(super) struct Keys {
    table: Table,
    direct: Direct,
}

impl Keys {
    /// Nested types and intervals are not among them.
    pub(super) fn can_hold(data_type: &DataType) -> bool {
        stored_type(data_type).is_some()
    }

    pub(super) fn new<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Result<Self> {
        let columns = types.into_iter().map(Column::new);
        let columns = columns.collect::<Result<Vec<_>>>()?;
        Ok(Self {
            direct: Direct::new(columns.len()),
            table: Table::new(columns),
        })
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.table.bytes() + self.direct.bytes()
    }

    /// Sets `numbers` to those of the rows' keys, which may be dictionaries. NULL equals NULL.
    pub(super) fn number(&mut self, keys: &[ArrayRef], numbers: &mut Vec<usize>) -> Result<()> {
        let types = self.table.columns.iter().map(|column| &column.stored_type);
        let stored = |(key, to): (&ArrayRef, _)| Ok(Values::of(&cast(key, to)?));
        let placed =
            keys.iter()
                .zip(types.clone())
                .map(|(key, to)| match key.as_dictionary_opt() {
                    Some(coded) => Ok(Values::of_dictionary(coded)),
                    None => stored((key, to)),
                });
        let mut values = placed.collect::<Result<Vec<_>>>()?;
        if !self.direct.place(&values, self.table.len()) {
            for (values, key) in values.iter_mut().zip(keys.iter().zip(types)) {
                if values.positions.is_some() {
                    *values = stored(key)?;
                }
            }
            return self.table.number(&values, numbers);
        }
        if self.direct.look_up(numbers) {
            return Ok(());
        }
        let unknown = UInt32Array::from(self.direct.unknown_rows());
        let taken = |(key, to): (&ArrayRef, _)| stored((&take(key, &unknown, None)?, to));
        let taken = keys
            .iter()
            .zip(types)
            .map(taken)
            .collect::<Result<Vec<_>>>()?;
        self.table.number(&taken, numbers)?;
        self.direct.learn(unknown.values(), numbers);
        self.direct.look_up(numbers);
        Ok(())
    }

    /// The keys, in the order of their numbers.
    pub(super) fn finish(self) -> Vec<Finished> {
        self.table.columns.into_iter().map(Column::finish).collect()
    }
}
