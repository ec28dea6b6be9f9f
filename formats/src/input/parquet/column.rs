//! Decodes one column of a part and brings it to the type that the input gives it.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, make_array};
use arrow::datatypes::{TimestampMicrosecondType, TimestampNanosecondType};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
};
use upfuse_storage::Result;

use super::{Pages, ParquetFile, damaged};
use crate::input::column::Column;
use crate::input::invalid;
use crate::input::stored::{Fit, Sequence, StoredColumn, with_nanosecond_advice};

pub(super) struct ColumnReader {
    fit: Fit,
    values: Values,
    /// INT96 decodes to microseconds or to nanoseconds. The first would drop digits unseen and the
    /// second wraps around, so we read the first and check it against the second.
    nanoseconds: Option<ParquetRecordBatchReader>,
}

enum Values {
    Stored(Box<ParquetRecordBatchReader>),
    Counted(Sequence),
}

impl ColumnReader {
    pub fn new(pages: &Pages<'_>, stored: &StoredColumn, column: &Column) -> Result<Self> {
        let file = pages.file;
        let fit = Fit::new(stored, column, file.drop_nanoseconds)?;
        let mut nanoseconds = None;
        if stored.has_int96 && !file.drop_nanoseconds {
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let plain = ArrowReaderMetadata::try_new(Arc::clone(file.metadata.metadata()), options)
                .map_err(|error| damaged(file.name(), error))?;
            nanoseconds = Some(pages.reader(&plain, stored.leaves.clone())?);
        }
        Ok(Self {
            fit,
            values: match stored.sequence {
                Some(sequence) => Values::Counted(sequence),
                None => Values::Stored(Box::new(
                    pages.reader(&file.metadata, stored.leaves.clone())?,
                )),
            },
            nanoseconds,
        })
    }

    /// Decodes the next `rows` values, of which the first is row `first` of the file.
    pub fn next_array(&mut self, file: &ParquetFile, first: u64, rows: usize) -> Result<ArrayRef> {
        let decode = |reader: &mut ParquetRecordBatchReader| match reader.next() {
            Some(Ok(batch)) if batch.num_rows() == rows && batch.num_columns() == 1 => {
                Ok(Arc::clone(batch.column(0)))
            }
            Some(Err(error)) => Err(damaged(file.name(), error)),
            _ => Err(damaged(
                file.name(),
                format!(
                    "the column {} has too few or too many values",
                    self.fit.name
                ),
            )),
        };
        let array = match &mut self.values {
            Values::Stored(reader) => decode(reader)?,
            Values::Counted(sequence) => sequence.labels(first..first + rows as u64),
        };
        if let Some(reader) = &mut self.nanoseconds
            && let Some(row) = first_finer_row(&array.to_data(), &decode(reader)?.to_data())
        {
            // Within a list, positions count its items rather than rows.
            let place = if array.data_type().is_nested() {
                file.name().to_owned()
            } else {
                file.locate_row(first + row as u64)
            };
            return Err(with_nanosecond_advice(invalid(format!(
                "{place}: the column {} has a timestamp with nanoseconds",
                self.fit.name
            ))));
        }
        self.fit
            .apply(array, |row| file.locate_row(first + row as u64))
    }
}

/// The first position at which the same timestamps differ when decoded in the two units.
fn first_finer_row(micros: &ArrayData, nanos: &ArrayData) -> Option<usize> {
    let (coarse, fine) = (make_array(micros.clone()), make_array(nanos.clone()));
    if let Some(coarse) = coarse.as_primitive_opt::<TimestampMicrosecondType>()
        && let Some(fine) = fine.as_primitive_opt::<TimestampNanosecondType>()
    {
        return coarse
            .iter()
            .zip(fine)
            .position(|(coarse, fine)| coarse.map(|micros| micros.wrapping_mul(1000)) != fine);
    }
    micros
        .child_data()
        .iter()
        .zip(nanos.child_data())
        .find_map(|(micros, nanos)| first_finer_row(micros, nanos))
}
