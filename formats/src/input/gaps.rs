//! Reads from a file the columns of its whole input, which it may not all have.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt8Array, new_null_array};
use arrow::datatypes::DataType;
use upfuse_storage::{Gap, Result};

use super::column::Column;
use super::{Arrays, InputFile};

/// Where the values of one column come from.
enum Fill {
    /// The next array that the file gives.
    Read,
    Null(DataType),
    Gaps(u8),
}

/// Reads one part of the input's file with this `number`.
pub(super) fn read(
    file: &InputFile,
    number: usize,
    part: usize,
    columns: &[&Column],
) -> Result<Arrays> {
    let fill = |column: &&Column| {
        let is_in = |files: &[usize]| files.binary_search(&number).is_ok();
        let is_absent = is_in(&column.absent_from);
        match column.reads_gaps {
            true if is_absent => Fill::Gaps(Gap::Missing as u8),
            // Only a frame, or a file without a list of its columns, can differ from row to row.
            true if file.column_names().is_some() && !file.has_gaps(&column.key) => Fill::Gaps(0),
            false if is_absent || is_in(&column.empty_in) => {
                Fill::Null(column.column_type.to_arrow())
            }
            _ => Fill::Read,
        }
    };
    let fills: Vec<_> = columns.iter().map(fill).collect();
    let own = columns.iter().zip(&fills);
    let own = own.filter_map(|(&column, fill)| matches!(fill, Fill::Read).then_some(column));
    let batches = file.read(part, &own.collect::<Vec<_>>())?;
    Ok(Box::new(batches.map(move |batch| {
        let (arrays, rows) = batch?;
        let mut arrays = arrays.into_iter();
        let array = |fill: &Fill| match fill {
            Fill::Read => arrays.next(),
            Fill::Null(data_type) => Some(new_null_array(data_type, rows)),
            &Fill::Gaps(gap) => Some(Arc::new(UInt8Array::from_value(gap, rows)) as ArrayRef),
        };
        Ok((fills.iter().filter_map(array).collect(), rows))
    })))
}
