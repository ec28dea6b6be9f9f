//! Builds Arrow columns from a source's values, for the copy and the log alike.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewArray, BooleanArray, NullBufferBuilder, PrimitiveArray, RecordBatch,
    make_view,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Field, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type, Schema, SchemaRef, Time64MicrosecondType,
    TimestampMicrosecondType, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use upfuse_storage::{ColumnType, Error, ErrorKind, Result};

use super::SourceColumn;

/// Arrow keeps shorter values inside their views.
const INLINE_BYTES: usize = 12;

/// Rows of one table, a builder per column.
pub(crate) struct RowsBuilder {
    schema: SchemaRef,
    pub columns: Vec<ColumnBuilder>,
}

/// The values of one column. The decoder calls the `append` that fits the column's type, with a
/// value in that type's range; `finish` fails if it called another.
pub(crate) struct ColumnBuilder {
    column_type: ColumnType,
    nulls: NullBufferBuilder,
    /// Integers, booleans, dates, times and the bits of floats.
    narrow: Vec<i64>,
    /// Decimals, and the views of text and bytes.
    wide: Vec<u128>,
    is_wide: bool,
    heap: Vec<u8>,
}

impl RowsBuilder {
    pub fn new(columns: &[SourceColumn]) -> Result<Self> {
        let field =
            |column: &SourceColumn| Field::new(&column.name, column.column_type.to_arrow(), true);
        let builder = |column: &SourceColumn| ColumnBuilder::new(&column.column_type);
        Ok(Self {
            schema: Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>())),
            columns: columns.iter().map(builder).collect::<Result<_>>()?,
        })
    }

    pub fn bytes(&self) -> usize {
        self.columns.iter().map(ColumnBuilder::bytes).sum()
    }

    /// Takes the rows so far, and leaves the builder empty.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        let columns = self.columns.iter_mut().zip(self.schema.fields());
        let arrays = columns.map(|(column, field)| {
            column.finish().map_err(|error| {
                Error::new(error.kind(), format!("column {}: {error}", field.name()))
            })
        });
        let arrays = arrays.collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(self.schema.clone(), arrays)?)
    }
}

impl ColumnBuilder {
    pub fn new(column_type: &ColumnType) -> Result<Self> {
        use ColumnType::{Binary, Decimal, Json, String};
        if column_type.to_arrow().is_nested() {
            let message = format!("a mirror has no columns of type {column_type}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Self {
            column_type: column_type.clone(),
            nulls: NullBufferBuilder::new(0),
            narrow: Vec::new(),
            wide: Vec::new(),
            is_wide: matches!(column_type, Decimal { .. } | String | Json | Binary),
            heap: Vec::new(),
        })
    }

    #[inline]
    pub fn append_null(&mut self) {
        self.nulls.append_null();
        match self.is_wide {
            true => self.wide.push(0),
            false => self.narrow.push(0),
        }
    }

    /// Any integer (an unsigned one by its bits), a boolean as 0 or 1, a date in days since 1970,
    /// or a time or timestamp in microseconds.
    #[inline]
    pub fn append_integer(&mut self, value: i64) {
        self.nulls.append_non_null();
        self.narrow.push(value);
    }

    /// A FLOAT or DOUBLE.
    #[inline]
    pub fn append_float(&mut self, value: f64) {
        self.append_integer(value.to_bits() as i64);
    }

    /// A decimal's digits, at the column's scale.
    #[inline]
    pub fn append_decimal(&mut self, digits: i128) {
        self.nulls.append_non_null();
        self.wide.push(digits as u128);
    }

    /// Bytes, or text in UTF-8, which `finish` checks.
    #[inline]
    pub fn append_bytes(&mut self, value: &[u8]) {
        self.nulls.append_non_null();
        self.wide.push(make_view(value, 0, self.heap.len() as u32));
        if value.len() > INLINE_BYTES {
            self.heap.extend_from_slice(value);
        }
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.narrow[..]) + size_of_val(&self.wide[..]) + self.heap.len()
    }

    /// Takes the values so far.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        let rows = self.nulls.len();
        let nulls = self.nulls.finish();
        let (narrow, wide, heap) = (
            take_leaving_room(&mut self.narrow),
            take_leaving_room(&mut self.wide),
            take_leaving_room(&mut self.heap),
        );
        if rows
            != if self.is_wide {
                wide.len()
            } else {
                narrow.len()
            }
        {
            let message = format!("internal error: a value is no {}", self.column_type);
            return Err(Error::new(ErrorKind::Internal, message));
        }
        if u32::try_from(heap.len()).is_err() {
            let message = "its values in one batch exceed 4 GiB";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let float = |bits: i64| f64::from_bits(bits as u64);
        Ok(match &self.column_type {
            ColumnType::Boolean => {
                let values = narrow.iter().map(|&value| value != 0).collect();
                Arc::new(BooleanArray::new(values, nulls))
            }
            ColumnType::Int8 => array::<Int8Type>(narrow, nulls, |value| value as _),
            ColumnType::Int16 => array::<Int16Type>(narrow, nulls, |value| value as _),
            ColumnType::Int32 => array::<Int32Type>(narrow, nulls, |value| value as _),
            ColumnType::Int64 => array::<Int64Type>(narrow, nulls, |value| value),
            ColumnType::UInt8 => array::<UInt8Type>(narrow, nulls, |value| value as _),
            ColumnType::UInt16 => array::<UInt16Type>(narrow, nulls, |value| value as _),
            ColumnType::UInt32 => array::<UInt32Type>(narrow, nulls, |value| value as _),
            ColumnType::UInt64 => array::<UInt64Type>(narrow, nulls, |value| value as _),
            ColumnType::Float32 => array::<Float32Type>(narrow, nulls, |bits| float(bits) as _),
            ColumnType::Float64 => array::<Float64Type>(narrow, nulls, float),
            ColumnType::Date => array::<Date32Type>(narrow, nulls, |value| value as _),
            ColumnType::Time => array::<Time64MicrosecondType>(narrow, nulls, |value| value),
            ColumnType::Timestamp => {
                array::<TimestampMicrosecondType>(narrow, nulls, |value| value)
            }
            ColumnType::Decimal { .. } => {
                let digits: Vec<_> = wide.into_iter().map(|digits| digits as i128).collect();
                let array = PrimitiveArray::<Decimal128Type>::new(digits.into(), nulls);
                Arc::new(array.with_data_type(self.column_type.to_arrow()))
            }
            other => {
                let bytes = BinaryViewArray::try_new(wide.into(), vec![heap.into()], nulls)?;
                match other {
                    ColumnType::Binary => Arc::new(bytes),
                    _ => Arc::new(bytes.to_string_view()?),
                }
            }
        })
    }
}

/// The next batch is usually as large, and then is not copied as it grows.
fn take_leaving_room<T>(values: &mut Vec<T>) -> Vec<T> {
    let room = Vec::with_capacity(values.len() + values.len() / 8);
    std::mem::replace(values, room)
}

fn array<T: ArrowPrimitiveType>(
    values: Vec<i64>,
    nulls: Option<NullBuffer>,
    convert: impl Fn(i64) -> T::Native,
) -> ArrayRef {
    let values: Vec<_> = values.into_iter().map(convert).collect();
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls))
}
