//! How each Arrow type is described to a client.

use arrow::datatypes::{DataType, Field};
use bytes::BufMut;
use mysql_common::constants::ColumnFlags;
use mysql_common::constants::ColumnType::{self, *};
use mysql_common::io::BufMutExt;
use upfuse_formats::input::is_json_field;

/// utf8mb4_bin.
pub(super) const TEXT_COLLATION: u8 = 46;
const BINARY_COLLATION: u8 = 63;
/// For a float, "as many decimals as it takes".
const ANY_DECIMALS: u8 = 31;
const MAX_VALUE_BYTES: u32 = 64 << 20;

pub(super) fn wire_type(data_type: &DataType) -> ColumnType {
    use DataType as Arrow;
    match data_type {
        Arrow::Null => MYSQL_TYPE_NULL,
        Arrow::Boolean | Arrow::Int8 | Arrow::UInt8 => MYSQL_TYPE_TINY,
        Arrow::Int16 | Arrow::UInt16 => MYSQL_TYPE_SHORT,
        Arrow::Int32 | Arrow::UInt32 => MYSQL_TYPE_LONG,
        Arrow::Int64 | Arrow::UInt64 => MYSQL_TYPE_LONGLONG,
        Arrow::Float16 | Arrow::Float32 => MYSQL_TYPE_FLOAT,
        Arrow::Float64 => MYSQL_TYPE_DOUBLE,
        Arrow::Date32 | Arrow::Date64 => MYSQL_TYPE_DATE,
        Arrow::Timestamp(..) => MYSQL_TYPE_DATETIME,
        Arrow::Time32(_) | Arrow::Time64(_) => MYSQL_TYPE_TIME,
        Arrow::Dictionary(_, values) => wire_type(values),
        other if other.is_decimal() => MYSQL_TYPE_NEWDECIMAL,
        other if other.is_binary() => MYSQL_TYPE_BLOB,
        other if other.is_nested() => MYSQL_TYPE_JSON,
        _ => MYSQL_TYPE_VAR_STRING,
    }
}

pub(super) fn is_unsigned(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_unsigned(values),
        other => other.is_unsigned_integer(),
    }
}

/// Writes a column definition. That of `mysql_common` has the length and the collation swapped.
pub(super) fn describe(field: &Field, packet: &mut Vec<u8>) {
    let data_type = field.data_type();
    let kind = match is_json_field(field) {
        true => MYSQL_TYPE_JSON,
        false => wire_type(data_type),
    };
    let (width, decimals) = match (kind, data_type) {
        // Drivers take TINYINT(1) for a boolean.
        (_, DataType::Boolean) => (1, 0),
        (_, DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale)) => {
            let width = u32::from(*precision) + 1 + u32::from(*scale > 0);
            (width, (*scale).max(0) as u8)
        }
        (MYSQL_TYPE_NULL, _) => (0, 0),
        (MYSQL_TYPE_TINY, _) => (4, 0),
        (MYSQL_TYPE_SHORT, _) => (6, 0),
        (MYSQL_TYPE_LONG, _) => (11, 0),
        (MYSQL_TYPE_LONGLONG, _) => (20, 0),
        (MYSQL_TYPE_FLOAT, _) => (12, ANY_DECIMALS),
        (MYSQL_TYPE_DOUBLE | MYSQL_TYPE_NEWDECIMAL, _) => (22, ANY_DECIMALS),
        (MYSQL_TYPE_DATE, _) => (10, 0),
        (MYSQL_TYPE_DATETIME, _) => (26, 6),
        (MYSQL_TYPE_TIME, _) => (17, 6),
        (MYSQL_TYPE_BLOB | MYSQL_TYPE_JSON, _) => (MAX_VALUE_BYTES, 0),
        // The true limit would make `mysql --quick` pad every value with megabytes of spaces.
        _ => (1020, 0),
    };
    let is_text = matches!(kind, MYSQL_TYPE_VAR_STRING | MYSQL_TYPE_JSON);
    let mut flags = ColumnFlags::empty();
    flags.set(ColumnFlags::UNSIGNED_FLAG, is_unsigned(data_type));
    flags.set(ColumnFlags::BINARY_FLAG, !is_text);
    flags.set(ColumnFlags::BLOB_FLAG, kind == MYSQL_TYPE_BLOB);
    // Catalog, database, table and its alias, then the column's alias and its name.
    for text in ["def", "", "", "", field.name(), field.name()] {
        packet.put_lenenc_str(text.as_bytes());
    }
    packet.put_u8(12);
    packet.put_u16_le(
        if is_text {
            TEXT_COLLATION
        } else {
            BINARY_COLLATION
        }
        .into(),
    );
    packet.put_u32_le(width);
    packet.put_u8(kind as u8);
    packet.put_u16_le(flags.bits());
    packet.put_slice(&[decimals, 0, 0]);
}
