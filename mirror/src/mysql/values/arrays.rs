//! Turns mirrored values back into SQL, or into cells of other rows.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type};
use arrow::util::display::array_value_to_string;

use crate::mysql::client::literal;
use crate::mysql::schema::Kind;
use crate::source::{ColumnBuilder, Literal};

type Result<T> = upfuse_storage::Result<T>;

/// A value of a column of this kind, as SQL that compares with that column as its values do.
pub(in crate::mysql) fn to_sql(kind: &Kind, value: &Literal) -> String {
    let number = |text: &str| {
        let is_plain = |char: &char| char.is_ascii_digit() || "+-.eE".contains(*char);
        text.chars().filter(is_plain).collect::<String>()
    };
    match (kind, value) {
        (
            Kind::Float {
                is_double: false, ..
            },
            Literal::Number(text),
        ) => {
            format!("CAST({} AS FLOAT)", number(text))
        }
        (_, Literal::Number(text)) | (Kind::Decimal { .. }, Literal::Text(text)) => number(text),
        (_, Literal::Bytes(bytes)) => format!("X'{}'", hex::encode(bytes)),
        (Kind::Date | Kind::DateTime(_) | Kind::Timestamp(_), Literal::Text(text)) => {
            format!("CAST({} AS DATETIME(6))", literal(text))
        }
        (Kind::Uuid, Literal::Text(text)) => format!("CAST({} AS UUID)", literal(text)),
        (_, Literal::Text(text)) => literal(text),
    }
}

/// The same for a cell that is not NULL.
pub(in crate::mysql) fn cell_to_sql(kind: &Kind, array: &ArrayRef, row: usize) -> Result<String> {
    let printed = array_value_to_string(array, row)?;
    let value = match array.data_type() {
        DataType::Timestamp(..) => Literal::Text(printed.replace('T', " ").replace('Z', "")),
        // Bytes print in hexadecimal.
        _ if matches!(kind, Kind::Binary(_) | Kind::Geometry) => {
            return Ok(format!("X'{printed}'"));
        }
        numeric if numeric.is_numeric() => Literal::Number(printed),
        _ => Literal::Text(printed),
    };
    Ok(to_sql(kind, &value))
}

/// A column, in the type that a `ColumnBuilder` takes its values in.
pub(in crate::mysql) struct Appendable(ArrayRef);

impl Appendable {
    pub fn new(array: &ArrayRef) -> Result<Self> {
        let wide = match *array.data_type() {
            DataType::UInt64 => DataType::UInt64,
            DataType::Decimal32(_, scale)
            | DataType::Decimal64(_, scale)
            | DataType::Decimal128(_, scale) => DataType::Decimal128(38, scale),
            ref float if float.is_floating() => DataType::Float64,
            ref other if other.is_integer() || other.is_temporal() => DataType::Int64,
            _ => DataType::BinaryView,
        };
        Ok(Self(cast(array, &wide)?))
    }

    #[inline]
    pub fn append(&self, row: usize, out: &mut ColumnBuilder) {
        let array = &self.0;
        match array.data_type() {
            _ if array.is_null(row) => out.append_null(),
            DataType::Int64 => out.append_integer(array.as_primitive::<Int64Type>().value(row)),
            DataType::UInt64 => {
                out.append_integer(array.as_primitive::<UInt64Type>().value(row) as i64);
            }
            DataType::Float64 => out.append_float(array.as_primitive::<Float64Type>().value(row)),
            DataType::BinaryView => out.append_bytes(array.as_binary_view().value(row)),
            _ => out.append_decimal(array.as_primitive::<Decimal128Type>().value(row)),
        }
    }
}
