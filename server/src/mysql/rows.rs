//! Rows as packets, in the text protocol of queries or the binary one of prepared statements.

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch, StringViewArray};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Date32Type, FieldRef, Float32Type, Float64Type, Int64Type, Time64MicrosecondType,
    TimeUnit, TimestampMicrosecondType, UInt64Type,
};
use arrow::temporal_conversions::{date32_to_datetime, timestamp_us_to_datetime};
use bytes::BufMut;
use chrono::{Datelike, NaiveDate, NaiveDateTime, Offset, TimeZone};
use mysql_common::constants::ColumnType::{self, *};
use mysql_common::io::BufMutExt;
use upfuse_formats::output::TextColumn;
use upfuse_storage::util::{MICROS_PER_DAY, MICROS_PER_SECOND};
use upfuse_storage::{Error, ErrorKind, Result};

use super::columns::{is_unsigned, wire_type};
use super::transport::Transport;

pub(super) const TEXT_NULL: u8 = 0xfb;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Text,
    Binary,
}

/// A batch whose columns each have the one Arrow type that their wire type is written from.
pub(super) struct Rows {
    columns: Vec<(ColumnType, ArrayRef)>,
    count: usize,
    sent: usize,
}

impl Rows {
    pub(super) fn new(batch: &RecordBatch) -> Result<Self> {
        let column = |(array, field): (&ArrayRef, &FieldRef)| {
            let kind = wire_type(array.data_type());
            if upfuse_formats::input::is_json_field(field) {
                return Ok((kind, upfuse_sql::frontend::printed_as_mysql(array)?));
            }
            Ok((kind, in_wire_form(array, kind)?))
        };
        let columns = batch.columns().iter().zip(batch.schema_ref().fields());
        Ok(Self {
            columns: columns.map(column).collect::<Result<_>>()?,
            count: batch.num_rows(),
            sent: 0,
        })
    }

    /// Queues rows until `transport` holds `bytes`. Returns whether any are left.
    pub(super) fn send(
        &mut self,
        transport: &mut Transport,
        protocol: Protocol,
        bytes: usize,
    ) -> bool {
        let columns = self.columns.iter();
        let columns: Vec<_> = columns
            .map(|(kind, array)| (array.logical_nulls(), Values::of(*kind, array)))
            .collect();
        let mut scratch = String::new();
        while self.sent < self.count && transport.queued_bytes() < bytes {
            transport.send(|packet| match protocol {
                Protocol::Text => text_row(&columns, self.sent, &mut scratch, packet),
                Protocol::Binary => binary_row(&columns, self.sent, &mut scratch, packet),
            });
            self.sent += 1;
        }
        self.sent < self.count
    }
}

fn in_wire_form(array: &ArrayRef, kind: ColumnType) -> Result<ArrayRef> {
    let to = match (kind, array.data_type()) {
        (_, DataType::Dictionary(_, values)) => {
            return in_wire_form(&arrow::compute::cast(array, values)?, kind);
        }
        (_, from) if is_unsigned(from) => DataType::UInt64,
        (MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_LONG, _) => DataType::Int64,
        (MYSQL_TYPE_FLOAT, _) => DataType::Float32,
        (MYSQL_TYPE_DATE, _) => DataType::Date32,
        (MYSQL_TYPE_TIME, _) => DataType::Time64(TimeUnit::Microsecond),
        (MYSQL_TYPE_BLOB, _) => DataType::BinaryView,
        (_, DataType::Timestamp(_, zone)) => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        (_, from) => from.clone(),
    };
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let array = cast_with_options(array, &to, &strict)?;
    let has_year = |moment: Option<NaiveDateTime>| {
        moment.is_some_and(|moment| (0..=9999).contains(&moment.year()))
    };
    let out_of_range = || {
        let message = "a time is outside the years 0 to 9999, which is all that MySQL's protocol \
            carries; cast it to STRING";
        Error::new(ErrorKind::Invalid, message)
    };
    match &to {
        DataType::Date32 => {
            let mut days = array.as_primitive::<Date32Type>().iter().flatten();
            match days.all(|day| has_year(date32_to_datetime(day))) {
                true => Ok(array),
                false => Err(out_of_range()),
            }
        }
        // The protocol has no offsets: a time is the wall time of the session's zone.
        DataType::Timestamp(_, zone) => {
            let zone = zone.as_deref().map(str::parse::<Tz>).transpose()?;
            let wall_time = |micros: i64| {
                let offset_seconds = match zone.zip(timestamp_us_to_datetime(micros)) {
                    Some((zone, utc)) => {
                        zone.offset_from_utc_datetime(&utc).fix().local_minus_utc()
                    }
                    None => 0,
                };
                Some(micros.saturating_add(i64::from(offset_seconds) * MICROS_PER_SECOND))
                    .filter(|&wall| has_year(timestamp_us_to_datetime(wall)))
                    .ok_or_else(out_of_range)
            };
            let times = array.as_primitive::<TimestampMicrosecondType>();
            let times = times.try_unary::<_, TimestampMicrosecondType, _>(wall_time)?;
            Ok(std::sync::Arc::new(times))
        }
        _ => Ok(array),
    }
}

enum Values<'a> {
    /// With their width in the binary protocol.
    Signed(&'a [i64], usize),
    Unsigned(&'a [u64], usize),
    Float(&'a [f32]),
    Double(&'a [f64]),
    Date(&'a [i32]),
    Timestamp(&'a [i64]),
    Time(&'a [i64]),
    Text(&'a StringViewArray),
    Bytes(&'a BinaryViewArray),
    /// Decimals, nested values and whatever else both protocols carry as text.
    Printed(TextColumn<'a>),
}

type Column<'a> = (Option<NullBuffer>, Values<'a>);

impl<'a> Values<'a> {
    fn of(kind: ColumnType, array: &'a ArrayRef) -> Self {
        let width = match kind {
            MYSQL_TYPE_TINY => 1,
            MYSQL_TYPE_SHORT => 2,
            MYSQL_TYPE_LONG => 4,
            _ => 8,
        };
        match array.data_type() {
            DataType::Int64 => Self::Signed(array.as_primitive::<Int64Type>().values(), width),
            DataType::UInt64 => Self::Unsigned(array.as_primitive::<UInt64Type>().values(), width),
            DataType::Float32 => Self::Float(array.as_primitive::<Float32Type>().values()),
            DataType::Float64 => Self::Double(array.as_primitive::<Float64Type>().values()),
            DataType::Date32 => Self::Date(array.as_primitive::<Date32Type>().values()),
            DataType::Timestamp(..) => {
                Self::Timestamp(array.as_primitive::<TimestampMicrosecondType>().values())
            }
            DataType::Time64(_) => {
                Self::Time(array.as_primitive::<Time64MicrosecondType>().values())
            }
            DataType::Utf8View => Self::Text(array.as_string_view()),
            DataType::BinaryView => Self::Bytes(array.as_binary_view()),
            _ => Self::Printed(TextColumn::new(array)),
        }
    }

    fn write_text(&self, row: usize, scratch: &mut String, packet: &mut Vec<u8>) {
        // Whatever is not a string is shorter than 251 bytes, so one byte holds its length.
        let start = packet.len();
        let short = |packet: &mut Vec<u8>, write: &dyn Fn(&mut Vec<u8>)| {
            packet.push(0);
            write(packet);
            packet[start] = (packet.len() - start - 1) as u8;
        };
        match self {
            Self::Signed(values, _) => short(packet, &|packet| {
                packet.extend((values[row] < 0).then_some(b'-'));
                put_digits(packet, values[row].unsigned_abs(), 1);
            }),
            Self::Unsigned(values, _) => {
                short(packet, &|packet| put_digits(packet, values[row], 1))
            }
            Self::Float(values) => {
                packet.put_lenenc_str(ryu::Buffer::new().format(values[row]).as_bytes());
            }
            Self::Double(values) => {
                packet.put_lenenc_str(ryu::Buffer::new().format(values[row]).as_bytes());
            }
            Self::Date(values) => short(packet, &|packet| put_date(packet, values[row].into())),
            Self::Timestamp(values) => short(packet, &|packet| {
                put_date(packet, values[row].div_euclid(MICROS_PER_DAY));
                packet.push(b' ');
                put_clock(packet, values[row]);
            }),
            Self::Time(values) => short(packet, &|packet| put_clock(packet, values[row])),
            Self::Text(values) => packet.put_lenenc_str(values.value(row).as_bytes()),
            Self::Bytes(values) => packet.put_lenenc_str(values.value(row)),
            Self::Printed(values) => {
                scratch.clear();
                values.write(row, scratch);
                packet.put_lenenc_str(scratch.as_bytes());
            }
        }
    }

    fn write_binary(&self, row: usize, scratch: &mut String, packet: &mut Vec<u8>) {
        let date = |packet: &mut Vec<u8>, length: u8, days: i64| {
            let date = date_of(days);
            packet.put_u8(length);
            packet.put_u16_le(date.year() as u16);
            packet.put_slice(&[date.month() as u8, date.day() as u8]);
        };
        let clock = |packet: &mut Vec<u8>, micros: i64| {
            let [hours, minutes, seconds, fraction] = clock_of(micros);
            packet.put_slice(&[hours as u8, minutes as u8, seconds as u8]);
            packet.put_u32_le(fraction as u32);
        };
        match self {
            Self::Signed(values, width) => packet.put_int_le(values[row], *width),
            Self::Unsigned(values, width) => packet.put_uint_le(values[row], *width),
            Self::Float(values) => packet.put_f32_le(values[row]),
            Self::Double(values) => packet.put_f64_le(values[row]),
            Self::Date(values) => date(packet, 4, values[row].into()),
            Self::Timestamp(values) => {
                date(packet, 11, values[row].div_euclid(MICROS_PER_DAY));
                clock(packet, values[row]);
            }
            Self::Time(values) => {
                // The length, the sign, and four bytes of days.
                packet.put_slice(&[12, 0, 0, 0, 0, 0]);
                clock(packet, values[row]);
            }
            _ => self.write_text(row, scratch, packet),
        }
    }
}

fn text_row(columns: &[Column], row: usize, scratch: &mut String, packet: &mut Vec<u8>) {
    for (nulls, values) in columns {
        match nulls {
            Some(nulls) if nulls.is_null(row) => packet.push(TEXT_NULL),
            _ => values.write_text(row, scratch, packet),
        }
    }
}

fn binary_row(columns: &[Column], row: usize, scratch: &mut String, packet: &mut Vec<u8>) {
    // A zero, then a bit for each NULL, of which the first two are unused.
    packet.resize(1 + (columns.len() + 2).div_ceil(8), 0);
    for (bit, (nulls, values)) in (2..).zip(columns) {
        match nulls {
            Some(nulls) if nulls.is_null(row) => packet[1 + bit / 8] |= 1 << (bit % 8),
            _ => values.write_binary(row, scratch, packet),
        }
    }
}

/// [`in_wire_form`] has checked the range.
fn date_of(days: i64) -> NaiveDate {
    date32_to_datetime(days as i32).unwrap_or_default().date()
}

/// Hours, minutes, seconds and microseconds since midnight.
fn clock_of(micros: i64) -> [u64; 4] {
    let micros = micros.rem_euclid(MICROS_PER_DAY) as u64;
    let seconds = micros / MICROS_PER_SECOND as u64;
    [
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60,
        micros % MICROS_PER_SECOND as u64,
    ]
}

fn put_date(packet: &mut Vec<u8>, days: i64) {
    let date = date_of(days);
    put_digits(packet, date.year() as u64, 4);
    for part in [date.month(), date.day()] {
        packet.push(b'-');
        put_digits(packet, part.into(), 2);
    }
}

fn put_clock(packet: &mut Vec<u8>, micros: i64) {
    let [hours, minutes, seconds, fraction] = clock_of(micros);
    put_digits(packet, hours, 2);
    for (separator, part, width) in [(b':', minutes, 2), (b':', seconds, 2), (b'.', fraction, 6)] {
        packet.push(separator);
        put_digits(packet, part, width);
    }
}

fn put_digits(packet: &mut Vec<u8>, mut number: u64, min_digits: usize) {
    let mut digits = [b'0'; 20];
    let mut start = digits.len();
    while number > 0 {
        start -= 1;
        digits[start] += (number % 10) as u8;
        number /= 10;
    }
    packet.extend_from_slice(&digits[start.min(digits.len() - min_digits)..]);
}
