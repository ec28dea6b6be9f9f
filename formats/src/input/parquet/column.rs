//! Decodes one column of a part and brings it to the type that the input gives it.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, StringViewBuilder, make_array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Field, FieldRef, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
};
use upfuse_storage::types::conform;
use upfuse_storage::{ColumnType, Error, Result};
use uuid::Uuid;

use super::types::StoredColumn;
use super::{Pages, ParquetFile, damaged};
use crate::input::column::Column;
use crate::input::hints::WithOption;
use crate::input::{internal, invalid};

pub(super) struct ColumnReader {
    name: String,
    column_type: ColumnType,
    is_uuid: bool,
    values: ParquetRecordBatchReader,
    /// INT96 decodes to microseconds or to nanoseconds. The first would drop digits unseen and the
    /// second wraps around, so we read the first and check it against the second.
    nanoseconds: Option<ParquetRecordBatchReader>,
}

impl ColumnReader {
    pub fn new(pages: &Pages<'_>, stored: &StoredColumn, column: &Column) -> Result<Self> {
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
            values: pages.reader(&file.metadata, stored.leaves.clone())?,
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
        let mut array = decode(&mut self.values)?;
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
        let fitted = |array: &ArrayRef| conform(array, &self.name, &self.column_type);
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
    let child = |field: &FieldRef| {
        Arc::new(Field::clone(field).with_data_type(in_microseconds(field.data_type())))
    };
    match data_type {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        DataType::Time64(TimeUnit::Nanosecond) => DataType::Time64(TimeUnit::Microsecond),
        DataType::List(item) => DataType::List(child(item)),
        DataType::Map(entries, sorted) => DataType::Map(child(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(child).collect()),
        other => other.clone(),
    }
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
