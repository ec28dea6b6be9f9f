//! Decodes one column of a part and brings it to the type that the input gives it.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, Int64Array, StringViewBuilder, make_array,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
};
use upfuse_storage::types::conform;
use upfuse_storage::{ColumnType, Error, Result};
use uuid::Uuid;

use super::pandas::Sequence;
use super::types::StoredColumn;
use super::{Pages, ParquetFile, damaged};
use crate::input::column::Column;
use crate::input::durations::{as_microseconds, with_leaves};
use crate::input::hints::WithOption;
use crate::input::{internal, invalid};

pub(super) struct ColumnReader {
    name: String,
    column_type: ColumnType,
    is_uuid: bool,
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
        if let Some(refusal) = &stored.refusal {
            return Err(refusal.clone());
        }
        let file = pages.file;
        let mut nanoseconds = None;
        if stored.has_int96 && !file.drop_nanoseconds {
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let plain = ArrowReaderMetadata::try_new(Arc::clone(file.metadata.metadata()), options)
                .map_err(|error| damaged(file.name(), error))?;
            nanoseconds = Some(pages.reader(&plain, stored.leaves.clone())?);
        }
        Ok(Self {
            name: column.name.clone(),
            column_type: column.column_type.clone(),
            is_uuid: stored.is_uuid,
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
                format!("the column {} has too few or too many values", self.name),
            )),
        };
        let mut array = match &mut self.values {
            Values::Stored(reader) => decode(reader)?,
            &mut Values::Counted(Sequence { start, step }) => {
                // The sum is in range even where the product is not.
                let label = |row: u64| start.wrapping_add(step.wrapping_mul(row as i64));
                Arc::new(Int64Array::from_iter_values(
                    (first..first + rows as u64).map(label),
                ))
            }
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
                self.name
            ))));
        }
        if self.is_uuid && self.column_type == ColumnType::String {
            array = uuid_text(&array);
        }
        if file.drop_nanoseconds {
            array = cast(&array, &in_microseconds(array.data_type())).map_err(internal)?;
        }
        let fitted = |array: &ArrayRef| {
            conform(
                &as_microseconds(array, &self.name)?,
                &self.name,
                &self.column_type,
            )
        };
        fitted(&array).map_err(|error| {
            let row = first_refused_row(&array, |slice| fitted(slice).is_err());
            let coarser = cast(&array.slice(row, 1), &in_microseconds(array.data_type()));
            let error = error.at(file.locate_row(first + row as u64));
            match coarser.is_ok_and(|value| fitted(&value).is_ok()) {
                true => with_nanosecond_advice(error),
                false => error,
            }
        })
    }
}

fn with_nanosecond_advice(error: Error) -> Error {
    error
        .with_text("; tables keep microseconds, so to give up the last digits use ")
        .with_option("nanoseconds", &["drop"])
}

/// Finds by halving the first row of an array that `refused` objects to.
fn first_refused_row(array: &ArrayRef, refused: impl Fn(&ArrayRef) -> bool) -> usize {
    let (mut start, mut len) = (0, array.len());
    while len > 1 {
        let half = len / 2;
        if refused(&array.slice(start, half)) {
            len = half;
        } else {
            (start, len) = (start + half, len - half);
        }
    }
    start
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

fn in_microseconds(data_type: &DataType) -> DataType {
    with_leaves(data_type, &|leaf| match leaf {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
        }
        DataType::Time64(TimeUnit::Nanosecond) => Some(DataType::Time64(TimeUnit::Microsecond)),
        DataType::Duration(TimeUnit::Nanosecond) => Some(DataType::Duration(TimeUnit::Microsecond)),
        _ => None,
    })
}

fn uuid_text(array: &ArrayRef) -> ArrayRef {
    let mut texts = StringViewBuilder::with_capacity(array.len());
    let mut buffer = Uuid::encode_buffer();
    for value in array.as_fixed_size_binary() {
        // Parquet's schema check allows the UUID type only on 16 bytes.
        let uuid = value.and_then(|bytes| Uuid::from_slice(bytes).ok());
        texts.append_option(uuid.map(|uuid| uuid.hyphenated().encode_lower(&mut buffer)));
    }
    Arc::new(texts.finish())
}
