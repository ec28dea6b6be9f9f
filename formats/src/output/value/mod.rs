//! How a value is printed, in every format. The input module reads each of these forms back.

mod json;

use std::fmt::Write;

use arrow::array::timezone::Tz;
use arrow::array::{Array, AsArray, StringViewArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use arrow::temporal_conversions::timestamp_us_to_datetime;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::{Datelike, Offset, TimeZone, Timelike};
use upfuse_storage::util::MICROS_PER_SECOND;

pub use self::json::JsonColumn;
pub(super) use self::json::{key_text, write_object};

/// Arrow's own form puts a `T` between date and time.
const FORMAT: FormatOptions<'static> = FormatOptions::new()
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
    .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));

/// The text of one value, or `None` for NULL.
pub fn value_text(array: &dyn Array, row: usize) -> Option<String> {
    let mut text = String::new();
    TextColumn::new(array).write(row, &mut text).then_some(text)
}

/// Prints the values of one array.
pub struct TextColumn<'a> {
    nulls: Option<NullBuffer>,
    form: Form<'a>,
}

enum Form<'a> {
    Text(&'a StringViewArray),
    Timestamp(&'a [i64]),
    Zoned(&'a [i64], Tz),
    /// Arrow prints bytes in lower case; SQL dialects print them in upper case.
    Bytes(ArrayFormatter<'a>),
    Nested(Box<JsonColumn<'a>>),
    Other(ArrayFormatter<'a>),
    Unprintable(&'a DataType),
}

impl<'a> TextColumn<'a> {
    /// Chooses the form once, for all values of `array`.
    pub fn new(array: &'a dyn Array) -> Self {
        let formatter = || ArrayFormatter::try_new(array, &FORMAT);
        let form = match array.data_type() {
            DataType::Utf8View => Ok(Form::Text(array.as_string_view())),
            DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, None) => Ok(
                Form::Timestamp(array.as_primitive::<TimestampMicrosecondType>().values()),
            ),
            DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, Some(zone)) => {
                let values = array.as_primitive::<TimestampMicrosecondType>().values();
                zone.parse().map(|zone| Form::Zoned(values, zone))
            }
            DataType::Binary
            | DataType::LargeBinary
            | DataType::BinaryView
            | DataType::FixedSizeBinary(_) => formatter().map(Form::Bytes),
            nested if JsonColumn::is_container(nested) => {
                Ok(Form::Nested(Box::new(JsonColumn::new(array, false))))
            }
            _ => formatter().map(Form::Other),
        };
        Self {
            nulls: array.logical_nulls(),
            form: form.unwrap_or(Form::Unprintable(array.data_type())),
        }
    }

    /// Appends a value. For NULL it appends nothing and returns false.
    pub fn write(&self, row: usize, text: &mut String) -> bool {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return false;
        }
        let start = text.len();
        // Writing to a `String` cannot fail, and Arrow prints a value that it cannot format as an
        // error text.
        let _ = match &self.form {
            Form::Text(values) => text.write_str(values.value(row)),
            Form::Timestamp(values) => write_timestamp(values[row], text),
            Form::Zoned(values, zone) => write_zoned(values[row], zone, text),
            Form::Bytes(formatter) | Form::Other(formatter) => {
                write!(text, "{}", formatter.value(row))
            }
            Form::Nested(column) => {
                column.write(row, text);
                Ok(())
            }
            Form::Unprintable(data_type) => write!(text, "<{data_type}>"),
        };
        if matches!(self.form, Form::Bytes(_)) {
            text[start..].make_ascii_uppercase();
        }
        true
    }
}

/// Falls back on UTC where the local form would not read back: an offset with seconds, as zones had
/// before standard time, or a year outside 1 to 9999.
fn write_zoned(micros: i64, zone: &Tz, text: &mut String) -> std::fmt::Result {
    let local = |seconds: i32| micros.saturating_add(i64::from(seconds) * MICROS_PER_SECOND);
    let reads_back = |&seconds: &i32| {
        let moment = timestamp_us_to_datetime(local(seconds));
        seconds % 60 == 0 && moment.is_some_and(|moment| (1..=9999).contains(&moment.year()))
    };
    let seconds = timestamp_us_to_datetime(micros)
        .map(|moment| {
            zone.offset_from_utc_datetime(&moment)
                .fix()
                .local_minus_utc()
        })
        .filter(reads_back)
        .unwrap_or(0);
    write_timestamp(local(seconds), text)?;
    let (sign, minutes) = (if seconds < 0 { '-' } else { '+' }, seconds.abs() / 60);
    write!(text, "{sign}{:02}:{:02}", minutes / 60, minutes % 60)
}

/// The same text as `FORMAT` gives, without parsing a pattern for each value.
fn write_timestamp(micros: i64, text: &mut String) -> std::fmt::Result {
    let Some(moment) = timestamp_us_to_datetime(micros) else {
        return write!(text, "{micros} microseconds from 1970");
    };
    write!(text, "{} ", moment.date())?;
    for (separator, part) in [
        ("", moment.hour()),
        (":", moment.minute()),
        (":", moment.second()),
    ] {
        text.push_str(separator);
        text.extend([part / 10, part % 10].map(|digit| char::from(b'0' + digit as u8)));
    }
    match moment.nanosecond() / 1000 {
        0 => Ok(()),
        fraction if fraction % 1000 == 0 => write!(text, ".{:03}", fraction / 1000),
        fraction => write!(text, ".{fraction:06}"),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::TimestampMicrosecondArray;

    use super::value_text;

    #[test]
    fn a_zoned_time_is_printed_in_a_form_that_reads_back() {
        let seconds = [0, -5_364_662_400, 253_402_300_799];
        let moments = TimestampMicrosecondArray::from(seconds.map(|s| s * 1_000_000).to_vec())
            .with_timezone("Asia/Tokyo");
        let texts = [0, 1, 2].map(|row| value_text(&moments, row).unwrap());
        assert_eq!(
            texts,
            [
                "1970-01-01 09:00:00+09:00",
                "1800-01-01 00:00:00+00:00",
                "9999-12-31 23:59:59+00:00"
            ]
        );
    }
}
