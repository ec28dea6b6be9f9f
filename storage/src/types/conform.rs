//! Bringing input values to a column's type, exactly or not at all.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, ListArray, MapArray, StringViewArray,
    StructArray, make_array, new_null_array,
};
use arrow::compute::cast;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, Float32Type, Float64Type, Int64Type,
    Time64MicrosecondType, TimeUnit, TimestampMicrosecondType,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::{ColumnType, plain_text};
use crate::error::Detail;
use crate::util::MICROS_PER_DAY;
use crate::{Error, Result};

/// 0001-01-01 to 9999-12-31, in days since 1970.
const DAYS: RangeInclusive<i32> = -719_162..=2_932_896;
const MAX_SHOWN_CHARS: usize = 100;

/// Why an array does not fit a type.
enum Misfit {
    Type,
    /// This array's value at this row.
    Value(ArrayRef, usize),
}

type Fitted<T = ArrayRef> = std::result::Result<T, Misfit>;

/// Converts `array` to the Arrow type of `to`.
///
/// A value that would be cut, rounded, wrapped or made NULL is an error that names `column` and
/// the value. Only a fraction on its way into FLOAT or DOUBLE takes the nearest value.
pub fn conform(array: &ArrayRef, column: &str, to: &ColumnType) -> Result<ArrayRef> {
    fit(array, to).map_err(|misfit| {
        let row = match &misfit {
            Misfit::Value(values, row)
                if values.len() == array.len() && !array.data_type().is_nested() =>
            {
                Some(*row as u64)
            }
            _ => None,
        };
        Error::invalid(match misfit {
            Misfit::Type => {
                let given = ColumnType::from_arrow(array.data_type())
                    .map_or_else(|| array.data_type().to_string(), |given| given.to_string());
                format!("column {column} is {to} and cannot hold values of type {given}")
            }
            Misfit::Value(values, row) => format!(
                "the value {} does not fit column {column}, which is {to}",
                describe_value(&values, row)
            ),
        })
        .with_input_row(row)
        .with_detail(Detail::BadValue)
    })
}

/// A value as a message shows it: text in quotes, and cut if it is long.
pub(crate) fn describe_value(array: &ArrayRef, row: usize) -> String {
    if array.is_null(row) {
        return "NULL".into();
    }
    let options = FormatOptions::new().with_display_error(false);
    let shown = ArrayFormatter::try_new(array, &options)
        .and_then(|formatter| formatter.value(row).try_to_string());
    let Ok(mut text) = shown else {
        return as_count(array, row).unwrap_or_else(|| "out of range".into());
    };
    if let Some((cut, _)) = text.char_indices().nth(MAX_SHOWN_CHARS) {
        text.replace_range(cut.., "…");
    }
    match array.data_type() {
        DataType::Timestamp(..) => format!("'{}'", text.replacen('T', " ", 1)),
        other if other.is_numeric() || *other == DataType::Boolean => text,
        _ => format!("'{}'", text.replace(char::is_control, "\u{fffd}")),
    }
}

/// A date or a timestamp that is beyond any calendar, as the number that it is stored as.
fn as_count(array: &ArrayRef, row: usize) -> Option<String> {
    let unit = match array.data_type() {
        DataType::Date32 => "days",
        DataType::Timestamp(TimeUnit::Second, _) => "seconds",
        DataType::Date64 | DataType::Timestamp(TimeUnit::Millisecond, _) => "milliseconds",
        DataType::Timestamp(TimeUnit::Microsecond, _) => "microseconds",
        _ => return None,
    };
    let counts = cast(&array.slice(row, 1), &DataType::Int64).ok()?;
    let count = counts.as_primitive::<Int64Type>().value(0);
    Some(format!(
        "{count} {unit} from 1970 (outside the years 1 to 9999)"
    ))
}

fn fit(array: &ArrayRef, to: &ColumnType) -> Fitted {
    let target = to.to_arrow();
    let fitted = match (array.data_type(), to) {
        (DataType::Null, _) => return Ok(new_null_array(&target, array.len())),
        (DataType::Dictionary(_, values), _) => return fit(&converted(array, values)?, to),
        (DataType::RunEndEncoded(_, values), _) => {
            return fit(&converted(array, values.data_type())?, to);
        }
        (DataType::Timestamp(unit, Some(_)), _) => {
            // The values are UTC whatever the zone says, so only the label goes.
            let unzoned = DataType::Timestamp(*unit, None);
            let data = array.to_data().into_builder().data_type(unzoned).build();
            return fit(&make_array(data.map_err(|_| Misfit::Type)?), to);
        }
        (_, ColumnType::Array(_) | ColumnType::Map(..) | ColumnType::Tuple(_)) => {
            return fit_nested(array, to).or_else(|misfit| all_null(array, &target).ok_or(misfit));
        }
        (from, _) if *from == target => array.clone(),
        _ => match all_null(array, &target) {
            Some(nulls) => nulls,
            None => fit_scalars(array, &target)?,
        },
    };
    match first_out_of_range(&fitted) {
        Some(row) => Err(Misfit::Value(array.clone(), row)),
        None => Ok(with_one_nan(fitted)),
    }
}

/// Arithmetic makes NaNs with the sign bit set, which Arrow would sort below every number.
fn with_one_nan(array: ArrayRef) -> ArrayRef {
    fn replace<T: ArrowPrimitiveType>(array: &ArrayRef, nan: T::Native) -> Option<ArrayRef> {
        let floats = array.as_primitive_opt::<T>()?;
        let is_nan = |value: T::Native| value.partial_cmp(&value).is_none();
        let has_nan = floats
            .values()
            .iter()
            .fold(false, |found, &value| found | is_nan(value));
        has_nan.then(|| {
            Arc::new(floats.unary::<_, T>(|value| if is_nan(value) { nan } else { value })) as _
        })
    }
    replace::<Float64Type>(&array, f64::NAN)
        .or_else(|| replace::<Float32Type>(&array, f32::NAN))
        .unwrap_or(array)
}

fn all_null(array: &ArrayRef, target: &DataType) -> Option<ArrayRef> {
    (array.null_count() == array.len()).then(|| new_null_array(target, array.len()))
}

fn fit_scalars(array: &ArrayRef, target: &DataType) -> Fitted {
    let from = array.data_type();
    let is_time =
        |data_type: &DataType| matches!(data_type, DataType::Time32(_) | DataType::Time64(_));
    if from.is_nested() {
        return Err(Misfit::Type);
    }
    if target.is_string() || *target == DataType::BinaryView {
        return match from {
            DataType::FixedSizeBinary(_) => {
                converted(&converted(array, &DataType::Binary)?, target)
            }
            _ if *target == DataType::BinaryView && (from.is_numeric() || from.is_temporal()) => {
                Err(Misfit::Type)
            }
            _ => converted(array, target),
        };
    }
    if from.is_string() {
        return parsed(&converted(array, &DataType::Utf8View)?, target);
    }
    if from.is_temporal() != target.is_temporal() || is_time(from) != is_time(target) {
        return Err(Misfit::Type);
    }
    if target.is_floating() && !from.is_integer() {
        return nearest_float(array, target);
    }
    if *from == DataType::Boolean && target.is_decimal() {
        return reversible(array, &converted(array, &DataType::Int8)?, target);
    }
    if from.is_floating() && target.is_decimal() {
        return decimal_of_float(array, target);
    }
    reversible(array, array, target)
}

/// A float stands for the shortest decimal that reads back as it.
fn decimal_of_float(array: &ArrayRef, target: &DataType) -> Fitted {
    /// Up to this many digits, scaling a DOUBLE finds that decimal.
    const EXACT_DIGITS: u8 = 15;
    let text: StringViewArray = match (array.data_type(), target) {
        (DataType::Float64, DataType::Decimal128(..=EXACT_DIGITS, _)) => {
            return reversible(array, array, target);
        }
        (DataType::Float64, _) => shortest::<Float64Type>(array),
        _ => shortest::<Float32Type>(&converted(array, &DataType::Float32)?),
    };
    parsed(&(Arc::new(text) as ArrayRef), target).map_err(|misfit| match misfit {
        Misfit::Value(_, row) => Misfit::Value(array.clone(), row),
        Misfit::Type => Misfit::Type,
    })
}

fn shortest<T: ArrowPrimitiveType<Native: ToString>>(floats: &ArrayRef) -> StringViewArray {
    let floats = floats.as_primitive::<T>().iter();
    floats.map(|float| Some(float?.to_string())).collect()
}

/// Arrow's cast, in which a value that became NULL did not fit.
fn converted(array: &ArrayRef, target: &DataType) -> Fitted {
    let result = cast(array, target).map_err(|_| Misfit::Type)?;
    if result.logical_null_count() > array.logical_null_count() {
        let given = array.logical_nulls();
        let was_valid = |row| given.as_ref().is_none_or(|given| given.is_valid(row));
        let row = (0..array.len()).find(|&row| result.is_null(row) && was_valid(row));
        return Err(Misfit::Value(array.clone(), row.unwrap_or(0)));
    }
    Ok(result)
}

/// A cast that is exact because casting back gives the same values.
fn reversible(shown: &ArrayRef, array: &ArrayRef, target: &DataType) -> Fitted {
    let at = |row| Misfit::Value(shown.clone(), row);
    let result = converted(array, target).map_err(|misfit| match misfit {
        Misfit::Value(_, row) => at(row),
        Misfit::Type => Misfit::Type,
    })?;
    if array.data_type().is_integer() && target.is_integer() {
        return Ok(result);
    }
    let back = cast(&result, array.data_type()).map_err(|_| Misfit::Type)?;
    let changed = distinct(array, &back).map_err(|_| Misfit::Type)?;
    // Arrow tells the two zeros apart; a number does not.
    let is_zero = |row| {
        cast(&array.slice(row, 1), &DataType::Float64)
            .is_ok_and(|value| value.as_primitive::<Float64Type>().value(0) == 0.0)
    };
    let mut rows = changed.values().set_indices();
    match rows.find(|&row| !(array.data_type().is_floating() && is_zero(row))) {
        Some(row) => Err(at(row)),
        None => Ok(result),
    }
}

fn nearest_float(array: &ArrayRef, target: &DataType) -> Fitted {
    let wide = converted(array, &DataType::Float64)?;
    if *target == DataType::Float64 {
        return Ok(wide);
    }
    let narrow = converted(&wide, target)?;
    let (wides, narrows) = (
        wide.as_primitive::<Float64Type>(),
        narrow.as_primitive::<Float32Type>(),
    );
    let overflows = |&row: &usize| {
        wides.is_valid(row) && wides.value(row).is_finite() && narrows.value(row).is_infinite()
    };
    match (0..array.len()).find(overflows) {
        Some(row) => Err(Misfit::Value(array.clone(), row)),
        None => Ok(narrow),
    }
}

/// Text as a number or time. Arrow's parsers round and cut, so each goes through a wider type.
fn parsed(text: &ArrayRef, target: &DataType) -> Fitted {
    let micros = DataType::Timestamp(TimeUnit::Microsecond, None);
    let strings = text.as_string_view();
    match target {
        DataType::Decimal128(precision, scale)
            if let Some(plain) = plain_text::decimals(strings, *precision, *scale) =>
        {
            return Ok(plain);
        }
        // There is no room for a time of day, or for an integer that would be rounded.
        DataType::Date32 if plain_text::are_short(strings, 10) => return converted(text, target),
        DataType::Float64 if plain_text::are_short(strings, 15) => return converted(text, target),
        _ => {}
    }
    let mut values = strings.iter();
    if (target.is_temporal() || target.is_decimal())
        && let Some(row) =
            values.position(|value| value.is_some_and(|text| is_misread(text, target)))
    {
        return Err(Misfit::Value(text.clone(), row));
    }
    match target {
        DataType::Decimal128(..) => {
            let wide = converted(text, &DataType::Decimal256(76, 38))?;
            reversible(text, &wide, target)
        }
        DataType::Date32 => match converted(text, &micros) {
            Ok(moments) => reversible(text, &moments, target),
            // Forms such as 2024-1-5 parse only as dates.
            Err(_) => {
                for (row, value) in text.as_string_view().iter().enumerate() {
                    if value.is_some_and(|value| value.len() > "2024-01-05".len()) {
                        let one = text.slice(row, 1);
                        reversible(&one, &converted(&one, &micros)?, target)?;
                    }
                }
                converted(text, target)
            }
        },
        DataType::Float32 | DataType::Float64 => {
            let is_inexact = |whole: i128| match target {
                DataType::Float32 => whole as f32 as i128 != whole,
                _ => whole as f64 as i128 != whole,
            };
            let mut values = text.as_string_view().iter();
            match values.position(|value| {
                value
                    .and_then(|value| value.trim().parse().ok())
                    .is_some_and(is_inexact)
            }) {
                Some(row) => Err(Misfit::Value(text.clone(), row)),
                None => nearest_float(text, target),
            }
        }
        // `1.0` and `1e3` are integers too.
        _ if target.is_integer() => converted(text, target).or_else(|_| {
            let whole = parsed(text, &DataType::Decimal128(38, 0))?;
            reversible(text, &whole, target)
        }),
        _ => converted(text, target),
    }
}

/// Whether Arrow would read `text` as a decimal or a time that it does not spell.
fn is_misread(text: &str, target: &DataType) -> bool {
    let has_nanos = || {
        let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
        let digits = fraction.bytes().take_while(u8::is_ascii_digit);
        digits.skip(6).any(|digit| digit != b'0')
    };
    let is_leap_second = || {
        text.split(':')
            .nth(2)
            .is_some_and(|rest| rest.starts_with("60"))
    };
    match target {
        DataType::Decimal128(..) => decimal_places(text).is_some_and(|places| places > 38),
        // A bare number would count microseconds.
        DataType::Time64(_) if !text.contains(':') => true,
        DataType::Timestamp(..) if text.len() == 19 && text.as_bytes()[17] != b'6' => false,
        _ => has_nanos() || is_leap_second(),
    }
}

/// How far after the point a number's last digit other than 0 stands.
fn decimal_places(number: &str) -> Option<i64> {
    let (digits, exponent) = number
        .trim()
        .split_once(['e', 'E'])
        .unwrap_or((number, "0"));
    let last = digits.rfind(|digit| matches!(digit, '1'..='9'))? as i64;
    let point = digits.find('.').unwrap_or(digits.len()) as i64;
    let places = last - point + i64::from(last < point);
    Some(places.saturating_sub(exponent.parse().unwrap_or(i64::MIN)))
}

fn first_out_of_range(array: &ArrayRef) -> Option<usize> {
    fn outside<T: ArrowPrimitiveType>(
        array: &ArrayRef,
        range: RangeInclusive<T::Native>,
    ) -> Option<usize> {
        let values = array.as_primitive::<T>().values();
        let all_inside = values
            .iter()
            .fold(true, |inside, value| inside & range.contains(value));
        if all_inside {
            return None;
        }
        (0..values.len()).find(|&row| array.is_valid(row) && !range.contains(&values[row]))
    }
    match array.data_type() {
        DataType::Date32 => outside::<Date32Type>(array, DAYS),
        DataType::Timestamp(..) => {
            let first = i64::from(*DAYS.start()) * MICROS_PER_DAY;
            let last = (i64::from(*DAYS.end()) + 1) * MICROS_PER_DAY - 1;
            outside::<TimestampMicrosecondType>(array, first..=last)
        }
        DataType::Time64(_) => outside::<Time64MicrosecondType>(array, 0..=MICROS_PER_DAY - 1),
        DataType::Decimal128(precision, _) => {
            let largest = 10i128.pow(u32::from(*precision).min(38)) - 1;
            outside::<Decimal128Type>(array, -largest..=largest)
        }
        _ => None,
    }
}

fn fit_nested(array: &ArrayRef, to: &ColumnType) -> Fitted {
    let built = match (array.data_type(), to, to.to_arrow()) {
        (DataType::List(_), ColumnType::Array(item), DataType::List(field)) => {
            let list = array.as_list::<i32>();
            let values = fit(list.values(), item)?;
            ListArray::try_new(field, list.offsets().clone(), values, list.nulls().cloned())
                .map(|list| Arc::new(list) as ArrayRef)
        }
        (
            DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::ListView(item)
            | DataType::LargeListView(item),
            ColumnType::Array(_),
            _,
        ) => {
            let item = Field::new_list_field(item.data_type().clone(), true);
            return fit_nested(&converted(array, &DataType::List(Arc::new(item)))?, to);
        }
        (DataType::Map(..), ColumnType::Map(key, value), DataType::Map(field, _)) => {
            let DataType::Struct(pair) = field.data_type() else {
                return Err(Misfit::Type);
            };
            let map = array.as_map();
            let columns = vec![fit(map.keys(), key)?, fit(map.values(), value)?];
            StructArray::try_new(pair.clone(), columns, None)
                .and_then(|entries| {
                    let (offsets, nulls) = (map.offsets().clone(), map.nulls().cloned());
                    MapArray::try_new(field.clone(), offsets, entries, nulls, false)
                })
                .map(|map| Arc::new(map) as ArrayRef)
        }
        (DataType::Struct(given), ColumnType::Tuple(types), DataType::Struct(fields))
            if given.len() == types.len() =>
        {
            let tuple = array.as_struct();
            let by_name: Option<Vec<_>> = types
                .iter()
                .map(|(name, _)| tuple.column_by_name(name))
                .collect();
            let columns = by_name
                .unwrap_or_else(|| tuple.columns().iter().collect())
                .into_iter()
                .zip(types)
                .map(|(column, (_, field))| fit(column, field))
                .collect::<Fitted<_>>()?;
            StructArray::try_new(fields, columns, tuple.nulls().cloned())
                .map(|tuple| Arc::new(tuple) as ArrayRef)
        }
        _ => return Err(Misfit::Type),
    };
    built.map_err(|_| Misfit::Type)
}
