//! Turns a column of cells into an array, exactly or not at all.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewArray, BooleanArray, NullBufferBuilder, PrimitiveArray, StringViewBuilder,
};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, Time64MicrosecondType, TimestampMicrosecondType, UInt8Type, UInt16Type,
    UInt32Type, UInt64Type,
};
use upfuse_storage::ColumnType;

use super::cells::{Kind, Values};
use super::moment::{Clock, DAY_MICROS, Moment};
use super::number::{Float, Inexact, Number, non_finite, plain_integer};
use super::{DateOrder, DecimalMark, Spelling, boolean_word, nested};
use crate::input::options::option_hint;

/// The years 1 to 9999.
const TIMESTAMP_MICROS: std::ops::Range<i64> = -719_162 * DAY_MICROS..2_932_897 * DAY_MICROS;
const OUT_OF_RANGE: &str = "it is out of range";

/// A value that its column cannot hold.
pub(in crate::input) struct Misfit {
    pub row: usize,
    pub reason: String,
}

type Parsed<T> = Result<T, String>;

pub(in crate::input) fn convert(
    values: Values<'_>,
    column_type: &ColumnType,
    spelling: &Spelling,
) -> Result<ArrayRef, Misfit> {
    match column_type {
        ColumnType::Int8 => integers::<Int8Type>(values, spelling),
        ColumnType::Int16 => integers::<Int16Type>(values, spelling),
        ColumnType::Int32 => integers::<Int32Type>(values, spelling),
        ColumnType::Int64 => integers::<Int64Type>(values, spelling),
        ColumnType::UInt8 => integers::<UInt8Type>(values, spelling),
        ColumnType::UInt16 => integers::<UInt16Type>(values, spelling),
        ColumnType::UInt32 => integers::<UInt32Type>(values, spelling),
        ColumnType::UInt64 => integers::<UInt64Type>(values, spelling),
        ColumnType::Float32 => {
            primitives::<Float32Type>(values, column_type, |text, kind| spelling.float(text, kind))
        }
        ColumnType::Float64 => {
            primitives::<Float64Type>(values, column_type, |text, kind| spelling.float(text, kind))
        }
        &ColumnType::Decimal { precision, scale } => {
            let limit = 10u128.saturating_pow(precision.into());
            primitives::<Decimal128Type>(values, column_type, |text, kind| {
                let value = spelling.scaled(text, kind, scale)?;
                if value.unsigned_abs() < limit {
                    Ok(value)
                } else {
                    Err(OUT_OF_RANGE.into())
                }
            })
        }
        ColumnType::Date => {
            primitives::<Date32Type>(values, column_type, |text, _| spelling.date(text))
        }
        ColumnType::Timestamp => {
            primitives::<TimestampMicrosecondType>(values, column_type, |text, _| {
                spelling.timestamp(text)
            })
        }
        ColumnType::Time => primitives::<Time64MicrosecondType>(values, column_type, |text, _| {
            spelling.micros_of(Clock::parse(text).ok_or("it is not a time such as 14:30:00")?)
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
            nested::convert(values, column_type, spelling)
        }
        _ => Ok(texts(values)),
    }
}

pub(super) fn each<T>(
    values: Values<'_>,
    mut parse: impl FnMut(super::Cell) -> Parsed<T>,
) -> impl Iterator<Item = Result<T, Misfit>> {
    values
        .cells
        .iter()
        .enumerate()
        .map(move |(row, &cell)| parse(cell).map_err(|reason| Misfit { row, reason }))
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
) -> Result<ArrayRef, Misfit> {
    let mut natives = Vec::with_capacity(values.cells.len());
    let mut nulls = NullBufferBuilder::new(values.cells.len());
    for (row, &cell) in values.cells.iter().enumerate() {
        let text = values.value(cell);
        nulls.append(text.is_some());
        natives.push(match text {
            Some(text) => parse(text, cell.kind).map_err(|reason| Misfit { row, reason })?,
            None => T::Native::default(),
        });
    }
    Ok(Arc::new(
        PrimitiveArray::<T>::new(natives.into(), nulls.finish())
            .with_data_type(column_type.to_arrow()),
    ))
}

fn integers<T>(values: Values<'_>, spelling: &Spelling) -> Result<ArrayRef, Misfit>
where
    T: ArrowPrimitiveType<Native: TryFrom<i128>>,
{
    let column_type = ColumnType::from_arrow(&T::DATA_TYPE).unwrap_or(ColumnType::Int64);
    primitives::<T>(values, &column_type, |text, kind| {
        let value = match plain_integer(text) {
            Some(value) => value.into(),
            None => spelling.scaled(text, kind, 0)?,
        };
        T::Native::try_from(value).map_err(|_| OUT_OF_RANGE.to_owned())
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
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(&pair[0])? * 16 + digit(pair.get(1)?)?) as u8);
    let bytes: Option<_> = digits.as_bytes().chunks(2).map(byte).collect();
    bytes.ok_or_else(|| "bytes are written as pairs of hexadecimal digits, such as CAFE".into())
}

impl Spelling {
    fn number<'a>(&self, text: &'a str, kind: Kind) -> Parsed<Number<'a>> {
        let mark = if kind == Kind::Number {
            DecimalMark::Point
        } else {
            self.decimal_mark
        };
        Number::parse(text, mark).ok_or_else(|| match (super::is_number(text), mark) {
            (true, DecimalMark::Point) => "it is not a number with a decimal point".into(),
            (true, DecimalMark::Comma) => "it is not a number with a decimal comma".into(),
            (false, _) => "it is not a number".into(),
        })
    }

    fn scaled(&self, text: &str, kind: Kind, scale: u8) -> Parsed<i128> {
        self.number(text, kind)?
            .scaled(scale)
            .map_err(|inexact| match inexact {
                Inexact::OutOfRange => OUT_OF_RANGE.into(),
                Inexact::TooPrecise if scale == 0 => "it is not a whole number".into(),
                Inexact::TooPrecise => {
                    format!("it has more than {scale} decimal places, and would be rounded")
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
    fn moment(&self, text: &str) -> Parsed<(i32, Moment)> {
        // 20240131 is a date only where a date is expected.
        let compact = || {
            plain_integer(text)
                .filter(|_| text.len() == 8)
                .map(|_| format!("{}-{}-{}", &text[..4], &text[4..6], &text[6..]))
        };
        let moment =
            Moment::parse(text, self.base_year).or_else(|| Moment::parse(&compact()?, None));
        let moment = moment.ok_or(
            "it is not a real date in a known form, such as 2024-01-31 or 2024-01-31 14:30:00",
        )?;
        if moment.lacks_century {
            return Err(format!(
                "its year has two digits; give the earliest they can mean with {}",
                option_hint("base_year", &["1950"])
            ));
        }
        let days = moment
            .days(self.date_order)
            .ok_or_else(|| match self.date_order {
                Some(DateOrder::DayFirst) => "it is not a date with the day first".to_owned(),
                Some(DateOrder::MonthFirst) => "it is not a date with the month first".to_owned(),
                None => format!(
                    "say whether the day or the month comes first with {}",
                    option_hint("date_order", &["dmy", "mdy"])
                ),
            })?;
        Ok((days, moment))
    }

    fn date(&self, text: &str) -> Parsed<i32> {
        let (days, moment) = self.moment(text)?;
        match moment.clock {
            Some(clock) if clock.micros != 0 || clock.has_nanoseconds => {
                Err("its time of day would be lost".into())
            }
            _ => Ok(days),
        }
    }

    fn timestamp(&self, text: &str) -> Parsed<i64> {
        let (days, moment) = self.moment(text)?;
        let of_day = moment.clock.map_or(Ok(0), |clock| self.micros_of(clock))?;
        let micros = i64::from(days) * DAY_MICROS + of_day - moment.offset_s * 1_000_000;
        if TIMESTAMP_MICROS.contains(&micros) {
            Ok(micros)
        } else {
            Err(OUT_OF_RANGE.into())
        }
    }

    fn micros_of(&self, clock: Clock) -> Parsed<i64> {
        if clock.has_nanoseconds && !self.drop_nanoseconds {
            return Err(format!(
                "tables keep microseconds; to give up its last digits pass {}",
                option_hint("nanoseconds", &["drop"])
            ));
        }
        Ok(clock.micros)
    }
}
