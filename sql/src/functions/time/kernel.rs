//! Makes functions of columns from functions of integers.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Date32Array, Int64Array, IntervalMonthDayNanoArray,
    StringViewBuilder, make_array,
};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit, TimeUnit,
};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};

use super::calendar::{MICROS_PER_DAY, YEARS_US};
use super::clock::Clock;
use super::span::{Ratio, Span, too_long};
use crate::error::{Result, failure};
use crate::functions::scalar::Scalar;

pub(crate) type Udf = Arc<ScalarUDF>;

/// A wall time. No result has this type: a rule makes a date or a timestamp of it.
pub(crate) const WALL: DataType = DataType::Int64;
pub(crate) const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
pub(crate) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
/// The time between two timestamps.
pub(crate) const DURATION: DataType = DataType::Duration(TimeUnit::Microsecond);
/// A count of units that need not be whole.
pub(crate) const COUNT: DataType = DataType::Decimal128(38, 18);

type Numbers = ScalarBuffer<i64>;

/// The integers behind a column: days for a DATE, and microseconds for any other time.
pub(super) fn integers(values: &dyn Array) -> Result<Numbers> {
    if let Some(days) = values.as_primitive_opt::<Date32Type>() {
        return Ok(days.values().iter().map(|day| i64::from(*day)).collect());
    }
    let data = values.to_data();
    match (values.data_type().primitive_width(), data.buffers()) {
        (Some(8), [buffer]) => Ok(Numbers::new(buffer.clone(), data.offset(), data.len())),
        _ => Err(failure(
            upfuse_storage::ErrorKind::Internal,
            format!("a time function was given {}", values.data_type()),
        )),
    }
}

pub(super) fn column(
    values: Vec<i64>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    if *data_type == DataType::Date32 {
        let days = values.into_iter().map(|day| day as i32).collect();
        return Ok(Arc::new(Date32Array::new(days, nulls)));
    }
    let data = Int64Array::new(values.into(), nulls).into_data();
    let data = data.into_builder().data_type(data_type.clone());
    Ok(make_array(data.build()?))
}

/// A column of intervals or durations.
pub(super) enum Spans<'a> {
    Intervals(&'a [IntervalMonthDayNano]),
    Durations(Numbers),
}

impl<'a> Spans<'a> {
    pub(super) fn of(values: &'a dyn Array) -> Result<Self> {
        Ok(
            match values.as_primitive_opt::<IntervalMonthDayNanoType>() {
                Some(intervals) => Self::Intervals(intervals.values()),
                None => Self::Durations(integers(values)?),
            },
        )
    }

    #[inline]
    pub(super) fn at(&self, row: usize) -> Span {
        match self {
            Self::Intervals(intervals) => intervals[row].into(),
            Self::Durations(micros) => Span::of_micros(micros[row]),
        }
    }
}

/// A column of BIGINT or of [`COUNT`].
pub(super) enum Counts<'a> {
    Whole(Numbers),
    Fractions(&'a [i128]),
}

impl<'a> Counts<'a> {
    pub(super) fn of(values: &'a dyn Array) -> Result<Self> {
        Ok(match values.as_primitive_opt::<Decimal128Type>() {
            Some(fractions) => Self::Fractions(fractions.values()),
            None => Self::Whole(integers(values)?),
        })
    }

    #[inline]
    pub(super) fn at(&self, row: usize) -> Ratio {
        match self {
            Self::Whole(counts) => (counts[row].into(), 1),
            Self::Fractions(counts) => (counts[row], 10_i128.pow(18)),
        }
    }
}

/// One call's arguments. A row with a NULL in any of them gives NULL, and is not computed.
pub(super) struct Rows<'a> {
    pub args: Vec<ArrayRef>,
    count: usize,
    pub nulls: Option<NullBuffer>,
    returns: &'a DataType,
}

impl Rows<'_> {
    #[inline]
    pub(super) fn each<T: Clone + Default>(
        &self,
        mut value: impl FnMut(usize) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut values = vec![T::default(); self.count];
        match &self.nulls {
            None => {
                for (row, slot) in values.iter_mut().enumerate() {
                    *slot = value(row)?;
                }
            }
            Some(nulls) => {
                for row in nulls.valid_indices() {
                    values[row] = value(row)?;
                }
            }
        }
        Ok(values)
    }

    #[inline]
    pub(super) fn integers(&self, value: impl FnMut(usize) -> Result<i64>) -> Result<ArrayRef> {
        column(self.each(value)?, self.nulls.clone(), self.returns)
    }

    /// With `is_try`, a row that fails gives NULL.
    pub(super) fn attempts(
        &self,
        is_try: bool,
        mut value: impl FnMut(usize) -> Result<i64>,
    ) -> Result<ArrayRef> {
        if !is_try {
            return self.integers(value);
        }
        let values = self.each(|row| Ok(value(row).ok()))?;
        let nulls = values.iter().map(Option::is_some).collect();
        let values = values.into_iter().map(Option::unwrap_or_default);
        column(values.collect(), Some(nulls), self.returns)
    }

    /// Intervals or durations, as the function returns.
    pub(super) fn spans(
        &self,
        is_try: bool,
        value: impl Fn(usize) -> Result<Span>,
    ) -> Result<ArrayRef> {
        if *self.returns == DURATION {
            return self.attempts(is_try, |row| value(row)?.length().ok_or_else(too_long));
        }
        let interval = |row| value(row)?.to_arrow().ok_or_else(too_long);
        Ok(Arc::new(match is_try {
            true => self.each(|row| Ok(interval(row).ok()))?.into(),
            false => {
                IntervalMonthDayNanoArray::new(self.each(interval)?.into(), self.nulls.clone())
            }
        }))
    }

    /// `write` returns false for NULL.
    pub(super) fn texts(
        &self,
        mut write: impl FnMut(usize, &mut String) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let (mut texts, mut text) = (StringViewBuilder::with_capacity(self.count), String::new());
        for row in 0..self.count {
            text.clear();
            let is_valid = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            texts.append_option((is_valid && write(row, &mut text)?).then_some(&text));
        }
        Ok(Arc::new(texts.finish()))
    }
}

/// Its rule has given the arguments the types that `body` expects.
pub(super) fn kernel(
    name: &str,
    returns: DataType,
    body: impl Fn(&Rows) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Scalar {
    let declared = returns.clone();
    let body = move |call: &ScalarFunctionArgs| {
        let args = call.args.iter().map(|arg| arg.to_array(call.number_rows));
        let args = args.collect::<Result<Vec<_>, _>>()?;
        let nulls = args.iter().fold(None, |nulls: Option<NullBuffer>, arg| {
            NullBuffer::union(nulls.as_ref(), arg.nulls())
        });
        Ok(ColumnarValue::Array(body(&Rows {
            args,
            count: call.number_rows,
            nulls,
            returns: &returns,
        })?))
    };
    Scalar::new(name, 1..=usize::MAX, move |_| declared.clone(), body)
}

pub(super) fn unary(
    name: &str,
    returns: DataType,
    value: impl Fn(i64) -> Result<i64> + Send + Sync + 'static,
) -> Scalar {
    kernel(name, returns, move |rows| {
        let values = integers(&rows.args[0])?;
        rows.integers(|row| value(values[row]))
    })
}

/// A function that has one value for each step of `step_us` on `clock`, away from clock changes.
/// It is computed once for a run of rows in the same step.
pub(super) fn stepwise(
    name: &str,
    returns: DataType,
    (clock, step_us): (Clock, i64),
    value: impl Fn(i64) -> Result<i64> + Send + Sync + 'static,
) -> Scalar {
    kernel(name, returns, move |rows| {
        let times = integers(&rows.args[0])?;
        let offset = clock.common_offset(&times);
        let is_near = |pair: &[i64]| pair[0].abs_diff(pair[1]) < step_us as u64;
        // Finding a row's step costs as much as its value does.
        let has_runs = times
            .chunks_exact(2)
            .step_by(64)
            .filter(|pair| is_near(pair));
        let Some(offset) = offset.filter(|_| has_runs.count() > times.len() / 256) else {
            return rows.integers(|row| value(times[row]));
        };
        let mut values = Vec::with_capacity(times.len());
        while let Some(&time) = times.get(values.len()) {
            let row = values.len();
            if rows.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                values.push(0);
                continue;
            }
            let mut run = 1;
            if YEARS_US.contains(&time) {
                let start = time - (time + offset).rem_euclid(step_us);
                let step = start.max(YEARS_US.start)..YEARS_US.end.min(start + step_us);
                run = times[row..]
                    .iter()
                    .take_while(|time| step.contains(time))
                    .count();
            }
            values.resize(row + run, value(time)?);
        }
        column(values, rows.nulls.clone(), rows.returns)
    })
}

/// The steps of a function of a wall time that depends only on its day.
pub(super) fn days() -> (Clock, i64) {
    (Clock::new(&None), MICROS_PER_DAY)
}

pub(super) fn binary(
    name: &str,
    returns: DataType,
    value: impl Fn(i64, i64) -> Result<i64> + Send + Sync + 'static,
) -> Udf {
    let body = move |rows: &Rows| {
        let (left, right) = (integers(&rows.args[0])?, integers(&rows.args[1])?);
        rows.integers(|row| value(left[row], right[row]))
    };
    kernel(name, returns, body).shared()
}

/// A function that never falls as its argument rises, at least near where `is_steady` holds. A
/// comparison of its result with a constant then becomes one of its argument, which can prune a scan.
pub(super) fn rising(
    name: &str,
    returns: DataType,
    is_steady: impl Fn(i64) -> bool + Send + Sync + 'static,
    value: impl Fn(i64) -> Result<i64> + Clone + Send + Sync + 'static,
) -> Udf {
    let function = unary(name, returns.clone(), value.clone());
    as_rising(function, returns, is_steady, value)
}

/// The same for a `function` that computes `value` in a faster way.
pub(super) fn as_rising(
    function: Scalar,
    result_type: DataType,
    is_steady: impl Fn(i64) -> bool + Send + Sync + 'static,
    value: impl Fn(i64) -> Result<i64> + Send + Sync + 'static,
) -> Udf {
    let preimage = move |result: &ScalarValue, argument: &DataType| {
        let is_usable = !result.is_null() && result.data_type() == result_type;
        let result = is_usable.then(|| result.to_array().ok())??;
        let result = integers(&result).ok()?[0];
        let step = if *argument == DataType::Date32 {
            MICROS_PER_DAY
        } else {
            1
        };
        let (first, last) = (YEARS_US.start / step, YEARS_US.end / step - 1);
        let least_reaching = |wanted: i64| {
            let (mut low, mut high) = (first, last);
            while low < high {
                let middle = low + (high - low) / 2;
                match value(middle).ok()? < wanted {
                    true => low = middle + 1,
                    false => high = middle,
                }
            }
            let is_found = first < low && low < last && is_steady(low * step);
            let bound = column(vec![is_found.then_some(low)?], None, argument).ok()?;
            ScalarValue::try_from_array(&bound, 0).ok()
        };
        least_reaching(result).zip(least_reaching(result.checked_add(1)?))
    };
    function.with_preimage(preimage).shared()
}

/// Remembers what was made of the last text, as a format or a zone seldom changes from row to row.
pub(super) fn remembered<'a, 'b, T>(
    last: &'b mut Option<(&'a str, T)>,
    text: &'a str,
    make: impl FnOnce(&str) -> Result<T>,
) -> Result<&'b T> {
    last.take_if(|(known, _)| *known != text);
    Ok(match last {
        Some((_, made)) => made,
        None => &last.insert((text, make(text)?)).1,
    })
}
