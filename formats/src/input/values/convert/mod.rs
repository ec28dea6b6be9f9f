//! Turns a column of cells into an array, exactly or not at all.

mod nested;

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewArray, BooleanArray, NullBufferBuilder, PrimitiveArray, StringViewBuilder,
};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, Time64MicrosecondType, TimestampMicrosecondType, UInt8Type, UInt16Type,
    UInt32Type, UInt64Type,
};
use upfuse_storage::util::{MICROS_PER_DAY, MICROS_PER_SECOND};
use upfuse_storage::{ColumnType, Error};

use super::cells::{Kind, Values};
use super::datetime::{DateTime, TimeOfDay};
use super::number::{Float, Inexact, Number, non_finite, plain_integer};
use super::{DateOrder, DecimalMark, Notation, boolean_word};
use crate::input::hints::WithOption;
use crate::input::invalid;

/// The years 1 to 9999.
const TIMESTAMP_MICROS: std::ops::Range<i64> =
    -719_162 * MICROS_PER_DAY..2_932_897 * MICROS_PER_DAY;
const OUT_OF_RANGE: &str = "it is out of range";

/// A value that its column cannot hold.
pub(in crate::input) struct BadValue {
    pub row: usize,
    pub reason: Reason,
}

/// Why a value is refused. Boxed, so that the result of parsing a value stays small.
pub(in crate::input) struct Reason(pub Box<Error>);

impl<T: Into<String>> From<T> for Reason {
    #[cold]
    fn from(text: T) -> Self {
        Self(Box::new(invalid(text)))
    }
}

impl Reason {
    fn with_option(self, name: &'static str, values: &[&str]) -> Self {
        Self(Box::new(self.0.with_option(name, values)))
    }

    fn with_cause(self, cause: Self) -> Self {
        Self(Box::new(self.0.with_cause(*cause.0)))
    }
}

type Parsed<T> = Result<T, Reason>;

pub(in crate::input) fn convert(
    values: Values<'_>,
    column_type: &ColumnType,
    notation: &Notation,
) -> Result<ArrayRef, BadValue> {
    match column_type {
        ColumnType::Int8 => integers::<Int8Type>(values, notation),
        ColumnType::Int16 => integers::<Int16Type>(values, notation),
        ColumnType::Int32 => integers::<Int32Type>(values, notation),
        ColumnType::Int64 => integers::<Int64Type>(values, notation),
        ColumnType::UInt8 => integers::<UInt8Type>(values, notation),
        ColumnType::UInt16 => integers::<UInt16Type>(values, notation),
        ColumnType::UInt32 => integers::<UInt32Type>(values, notation),
        ColumnType::UInt64 => integers::<UInt64Type>(values, notation),
        ColumnType::Float32 => {
            primitives::<Float32Type>(values, column_type, |text, kind| notation.float(text, kind))
        }
        ColumnType::Float64 => {
            primitives::<Float64Type>(values, column_type, |text, kind| notation.float(text, kind))
        }
        &ColumnType::Decimal { precision, scale } => {
            let limit = 10u128.saturating_pow(precision.into());
            primitives::<Decimal128Type>(values, column_type, |text, kind| {
                let value = notation.scaled(text, kind, scale)?;
                if value.unsigned_abs() < limit {
                    Ok(value)
                } else {
                    Err(OUT_OF_RANGE.into())
                }
            })
        }
        ColumnType::Date => {
            primitives::<Date32Type>(values, column_type, |text, _| notation.date(text))
        }
        ColumnType::Timestamp => {
            primitives::<TimestampMicrosecondType>(values, column_type, |text, _| {
                notation.timestamp(text)
            })
        }
        ColumnType::Time => primitives::<Time64MicrosecondType>(values, column_type, |text, _| {
            notation.micros_of(TimeOfDay::parse(text).ok_or("it is not a time such as 14:30:00")?)
        }),
        ColumnType::Boolean => Ok(Arc::new(
            each(values, |cell| values.value(cell).map(boolean).transpose())
                .collect::<Result<BooleanArray, _>>()?,
        )),
        ColumnType::Binary => {
            // No bytes at all are written as "", which is not NULL here.
            let text = |cell: super::Cell| {
                values
                    .value(cell)
                    .or((cell.kind != Kind::Null && cell.len() == 0).then_some(""))
            };
            Ok(Arc::new(
                each(values, |cell| text(cell).map(hex_bytes).transpose())
                    .collect::<Result<BinaryViewArray, _>>()?,
            ))
        }
        ColumnType::Json => nested::json_texts(values),
        ColumnType::Array(_) | ColumnType::Map(..) | ColumnType::Tuple(_) => {
            nested::convert(values, column_type, notation)
        }
        _ => Ok(texts(values)),
    }
}

fn each<T>(
    values: Values<'_>,
    mut parse: impl FnMut(super::Cell) -> Parsed<T>,
) -> impl Iterator<Item = Result<T, BadValue>> {
    values
        .cells
        .iter()
        .enumerate()
        .map(move |(row, &cell)| parse(cell).map_err(|reason| BadValue { row, reason }))
}

/// Copies long values out, so that the array does not keep the whole chunk alive.
fn texts(values: Values<'_>) -> ArrayRef {
    let long_bytes: usize = values
        .cells
        .iter()
        .map(|cell| cell.len())
        .filter(|&length| length > 12)
        .sum();
    let mut texts = StringViewBuilder::with_capacity(values.cells.len())
        .with_fixed_block_size(long_bytes.max(1) as u32);
    for &cell in values.cells {
        texts.append_option((cell.kind != Kind::Null).then(|| values.text(cell)));
    }
    Arc::new(texts.finish())
}

fn primitives<T: ArrowPrimitiveType>(
    values: Values<'_>,
    column_type: &ColumnType,
    parse: impl Fn(&str, Kind) -> Parsed<T::Native>,
) -> Result<ArrayRef, BadValue> {
    let mut natives = Vec::with_capacity(values.cells.len());
    let mut nulls = NullBufferBuilder::new(values.cells.len());
    for (row, &cell) in values.cells.iter().enumerate() {
        let text = values.value(cell);
        nulls.append(text.is_some());
        natives.push(match text {
            Some(text) => parse(text, cell.kind).map_err(|reason| BadValue { row, reason })?,
            None => T::Native::default(),
        });
    }
    Ok(Arc::new(
        PrimitiveArray::<T>::new(natives.into(), nulls.finish())
            .with_data_type(column_type.to_arrow()),
    ))
}

fn integers<T>(values: Values<'_>, notation: &Notation) -> Result<ArrayRef, BadValue>
where
    T: ArrowPrimitiveType<Native: TryFrom<i128>>,
{
    let column_type = ColumnType::from_arrow(&T::DATA_TYPE).unwrap_or(ColumnType::Int64);
    primitives::<T>(values, &column_type, |text, kind| {
        let value = match plain_integer(text) {
            Some(value) => value.into(),
            None => notation.scaled(text, kind, 0)?,
        };
        T::Native::try_from(value).map_err(|_| OUT_OF_RANGE.into())
    })
}

fn boolean(text: &str) -> Parsed<bool> {
    let is_any = |words: [&str; 4]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    match boolean_word(text) {
        Some(value) => Ok(value),
        None if is_any(["1", "t", "y", "on"]) => Ok(true),
        None if is_any(["0", "f", "n", "off"]) => Ok(false),
        None => Err("it is not true, false, yes, no, 1 or 0".into()),
    }
}

fn hex_bytes(text: &str) -> Parsed<Vec<u8>> {
    let digits = text
        .strip_prefix("\\x")
        .or_else(|| text.strip_prefix("0x"))
        .unwrap_or(text);
    hex::decode(digits)
        .map_err(|_| "bytes are written as pairs of hexadecimal digits, such as CAFE".into())
}

impl Notation {
    fn number<'a>(&self, text: &'a str, kind: Kind) -> Parsed<Number<'a>> {
        let mark = if kind == Kind::Number {
            DecimalMark::Point
        } else {
            self.decimal_mark
        };
        let number =
            Number::parse(text, mark).ok_or_else(|| match (super::is_number(text), mark) {
                (true, DecimalMark::Point) => "it is not a number with a decimal point",
                (true, DecimalMark::Comma) => "it is not a number with a decimal comma",
                (false, _) => "it is not a number",
            })?;
        match (number.currency, self.currency) {
            (Some(own), Some(first)) if own != first => {
                Err(format!("earlier amounts are in {first}, and the signs would be lost").into())
            }
            _ => Ok(number),
        }
    }

    fn scaled(&self, text: &str, kind: Kind, scale: u8) -> Parsed<i128> {
        self.number(text, kind)?
            .scaled(scale)
            .map_err(|inexact| match inexact {
                Inexact::OutOfRange => OUT_OF_RANGE.into(),
                Inexact::TooPrecise if scale == 0 => "it is not a whole number".into(),
                Inexact::TooPrecise => {
                    format!("it has more than {scale} decimal places, and would be rounded").into()
                }
            })
    }

    fn float<F: Float>(&self, text: &str, kind: Kind) -> Parsed<F> {
        match self.number(text, kind) {
            Ok(number) => number.float(text).map_err(|inexact| match inexact {
                Inexact::OutOfRange => OUT_OF_RANGE.into(),
                Inexact::TooPrecise => {
                    "it has more digits than the type keeps, and would be rounded".into()
                }
            }),
            Err(reason) => non_finite(text).ok_or(reason),
        }
    }

    /// Days since 1970 as written, and the rest of the value.
    fn datetime(&self, text: &str) -> Parsed<(i32, DateTime)> {
        // 20240131 is a date only where a date is expected.
        let compact = || {
            plain_integer(text)
                .filter(|_| text.len() == 8)
                .map(|_| format!("{}-{}-{}", &text[..4], &text[4..6], &text[6..]))
        };
        let datetime =
            DateTime::parse(text, self.base_year).or_else(|| DateTime::parse(&compact()?, None));
        let datetime = datetime.ok_or(
            "it is not a real date in a known form, such as 2024-01-31 or 2024-01-31 14:30:00",
        )?;
        if datetime.lacks_century {
            return Err(Reason::from(
                "its year has two digits; give the earliest they can mean with ",
            )
            .with_option("base_year", &["1950"]));
        }
        let days = datetime
            .days(self.date_order)
            .ok_or_else(|| match self.date_order {
                Some(DateOrder::DayFirst) => "it is not a date with the day first".into(),
                Some(DateOrder::MonthFirst) => "it is not a date with the month first".into(),
                None => Reason::from("say whether the day or the month comes first with ")
                    .with_option("date_order", &["dmy", "mdy"]),
            })?;
        Ok((days, datetime))
    }

    fn date(&self, text: &str) -> Parsed<i32> {
        let (days, datetime) = self.datetime(text)?;
        match datetime.time {
            Some(time) if time.micros != 0 || time.has_nanoseconds => {
                Err("its time of day would be lost".into())
            }
            _ => Ok(days),
        }
    }

    fn timestamp(&self, text: &str) -> Parsed<i64> {
        let (days, datetime) = self.datetime(text)?;
        let of_day = datetime.time.map_or(Ok(0), |time| self.micros_of(time))?;
        let micros =
            i64::from(days) * MICROS_PER_DAY + of_day - datetime.offset_s * MICROS_PER_SECOND;
        if TIMESTAMP_MICROS.contains(&micros) {
            Ok(micros)
        } else {
            Err(OUT_OF_RANGE.into())
        }
    }

    fn micros_of(&self, time: TimeOfDay) -> Parsed<i64> {
        if time.has_nanoseconds && !self.drop_nanoseconds {
            return Err(
                Reason::from("tables keep microseconds; to give up its last digits use ")
                    .with_option("nanoseconds", &["drop"]),
            );
        }
        Ok(time.micros)
    }
}
