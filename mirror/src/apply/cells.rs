//! Rows that point at their cells, so that no value is copied before the write.

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{interleave, take};
use upfuse_storage::Result;

use super::values::{NULL, Values, Zeros};
use crate::source::SourceColumn;

#[derive(Clone, Copy)]
pub(super) struct Cell {
    array: u32,
    row: u32,
}

impl Cell {
    pub const NULL: Self = Self {
        array: u32::MAX,
        row: 0,
    };
}

#[derive(Clone, Copy)]
pub(super) enum Row {
    /// A row of a batch, by its first cell.
    InBatch(Cell),
    /// A row put together from others, by where its cells start.
    Patched(usize),
}

/// A batch that was added to [`Cells`].
#[derive(Clone, Copy)]
pub(super) struct Batch(u32);

impl Batch {
    pub fn row(self, row: usize) -> Row {
        Row::InBatch(Cell {
            array: self.0,
            row: row as u32,
        })
    }
}

/// The columns of all batches in use, whichever their table.
#[derive(Default)]
pub(super) struct Cells {
    /// `None` for a column that was not read. Its cells count as NULL.
    arrays: Vec<Option<(ArrayRef, Values)>>,
    patched: Vec<Cell>,
}

impl Cells {
    pub fn add<'a>(
        &mut self,
        columns: impl Iterator<Item = Option<&'a ArrayRef>>,
    ) -> Result<Batch> {
        let batch = Batch(self.arrays.len() as u32);
        for column in columns {
            let values = column.map(Values::new).transpose()?;
            self.arrays.push(column.cloned().zip(values));
        }
        Ok(batch)
    }

    #[inline]
    pub fn at(&self, row: Row, column: usize) -> Cell {
        match row {
            Row::InBatch(first) => Cell {
                array: first.array + column as u32,
                ..first
            },
            Row::Patched(start) => self.patched[start + column],
        }
    }

    /// Where a cell's value lies; `None` for NULL.
    #[inline]
    pub fn value(&self, row: Row, column: usize) -> Option<(&Values, usize)> {
        let cell = self.at(row, column);
        let (_, values) = self.arrays.get(cell.array as usize)?.as_ref()?;
        (!values.is_null(cell.row as usize)).then_some((values, cell.row as usize))
    }

    #[inline]
    pub fn has_null(&self, row: Row, columns: &[usize]) -> bool {
        let mut columns = columns.iter();
        columns.any(|&column| self.value(row, column).is_none())
    }

    /// Sets `out` to some cells of a row.
    #[inline]
    pub fn encode(&self, row: Row, columns: &[usize], zeros: Zeros, out: &mut Vec<u8>) {
        out.clear();
        for &column in columns {
            match self.value(row, column) {
                Some((values, row)) => values.encode(row, zeros, out),
                None => out.push(NULL),
            }
        }
    }

    /// A copy of `row` in which each column of `changes` has the cell of another row and column, or
    /// else NULL.
    pub fn patch(
        &mut self,
        row: Row,
        width: usize,
        changes: impl Iterator<Item = (usize, Option<(Row, usize)>)>,
    ) -> Row {
        let start = self.patched.len();
        for column in 0..width {
            self.patched.push(self.at(row, column));
        }
        for (column, from) in changes {
            let cell = from.map_or(Cell::NULL, |(row, column)| self.at(row, column));
            self.patched[start + column] = cell;
        }
        Row::Patched(start)
    }

    /// Drops every patched row.
    pub fn forget_patches(&mut self) {
        self.patched.clear();
    }

    /// Copies cells out of `rows`: for each of `columns`, those at its position.
    pub fn gather<'a>(
        &self,
        rows: &[Row],
        columns: impl Iterator<Item = (usize, &'a SourceColumn)>,
    ) -> Result<RecordBatch> {
        let of_one_batch = positions_in_one_batch(rows);
        let arrays = columns.map(|(position, column)| {
            let whole = of_one_batch.as_ref().and_then(|(first, positions)| {
                Some((&self.arrays[first + position].as_ref()?.0, positions))
            });
            let array = match whole {
                Some((array, positions)) => take(array, positions, None)?,
                None => self.gather_scattered(rows, position, column)?,
            };
            Ok((&column.name, array, true))
        });
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        Ok(RecordBatch::try_from_iter_with_nullable(arrays)?)
    }

    fn gather_scattered(
        &self,
        rows: &[Row],
        position: usize,
        column: &SourceColumn,
    ) -> Result<ArrayRef> {
        let null = new_null_array(&column.column_type.to_arrow(), 1);
        let mut sources: Vec<&dyn Array> = vec![&null];
        let mut source_of = vec![0; self.arrays.len()];
        let places = rows.iter().map(|&row| {
            let cell = self.at(row, position);
            let Some(Some((array, _))) = self.arrays.get(cell.array as usize) else {
                return (0, 0);
            };
            let source = &mut source_of[cell.array as usize];
            if *source == 0 {
                *source = sources.len();
                sources.push(array);
            }
            (*source, cell.row as usize)
        });
        let places: Vec<_> = places.collect();
        Ok(interleave(&sources, &places)?)
    }
}

/// The batch's first array and the rows' positions there, if they all lie in one batch.
fn positions_in_one_batch(rows: &[Row]) -> Option<(usize, UInt32Array)> {
    let Row::InBatch(first) = rows.first()? else {
        return None;
    };
    let positions = rows.iter().map(|row| match row {
        Row::InBatch(cell) if cell.array == first.array => Some(cell.row),
        _ => None,
    });
    let positions: Vec<_> = positions.collect::<Option<_>>()?;
    Some((first.array as usize, positions.into()))
}
