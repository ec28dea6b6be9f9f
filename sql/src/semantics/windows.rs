//! Windows, their frames, and the functions that exist only over a window.

use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::{
    Expr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, cast, lit,
    when,
};
use upfuse_storage::util::MICROS_PER_DAY;

use super::aggregates::{self, Call, Window};
use super::{Typing, json};
use crate::error::{Result, invalid, unsupported};
use crate::functions::{MAX_DIGITS, digits_of, number_in, type_name};

/// More rows than a partition has, and more microseconds than lie between two times. A position
/// can be added to it without overflow.
const MAX_DISTANCE: u64 = 1 << 61;

pub(super) fn plan(typing: &Typing, mut call: WindowFunction) -> Result<Expr> {
    let given = &mut call.params;
    if let [key] = &mut given.order_by[..]
        && given.window_frame.units == WindowFrameUnits::Range
        && !given.window_frame.free_range()
    {
        key.expr = measured(
            typing,
            std::mem::take(&mut key.expr),
            &mut given.window_frame,
        )?;
    }
    check_bounds(&mut given.window_frame)?;
    let sorted = given.order_by.iter_mut().map(|key| &mut key.expr);
    for key in given.partition_by.iter_mut().chain(sorted) {
        *key = typing.comparable(std::mem::take(key))?;
    }
    let WindowFunctionDefinition::AggregateUDF(function) = &call.fun else {
        return positional(typing, call);
    };
    let given = call.params;
    let aggregate = Call {
        typing,
        name: function.name(),
        distinct: given.distinct,
        filter: given.filter,
        order_by: Vec::new(),
        ignores_nulls: given.null_treatment == Some(NullTreatment::IgnoreNulls),
        descends: false,
        window: Some(Window {
            partition_by: given.partition_by,
            order_by: given.order_by,
            frame: given.window_frame,
        }),
    };
    aggregates::apply(aggregate, given.args)
}

/// The functions of a row's place in its window.
fn positional(typing: &Typing, mut call: WindowFunction) -> Result<Expr> {
    let name = call.fun.name().to_owned();
    let constant = |value: &mut Expr, role: &str, is_valid: fn(i64) -> bool| {
        match typing.constant(&typing.integer(value.clone())?) {
            Some(ScalarValue::Int64(Some(n))) if is_valid(n) && n != i64::MIN => *value = lit(n),
            _ => return Err(invalid(format!("{name} needs {role}"))),
        }
        Ok(())
    };
    match (name.as_str(), &mut call.params.args[..]) {
        ("row_number" | "rank" | "dense_rank", []) => {
            return Ok(cast(call.into(), DataType::Int64));
        }
        ("ntile", [count]) => {
            constant(count, "a constant number of groups, from 1", |n| n > 0)?;
            return Ok(cast(call.into(), DataType::Int64));
        }
        ("percent_rank" | "cume_dist", [])
        | ("first_value" | "last_value" | "lag" | "lead", [_]) => {}
        ("nth_value", [_, n]) => constant(n, "a constant position, counted from 1", |n| n != 0)?,
        ("lag" | "lead", [_, offset] | [_, offset, _]) => {
            constant(offset, "a constant number of rows", |_| true)?;
        }
        (_, args) => {
            let count = args.len();
            return Err(invalid(format!("{name} does not take {count} arguments")));
        }
    }
    match call.params.args.len() {
        3 => with_default(typing, call),
        _ => Ok(call.into()),
    }
}

/// `lag` or `lead` has the common type of its value and its default.
fn with_default(typing: &Typing, mut call: WindowFunction) -> Result<Expr> {
    let args = &mut call.params.args;
    let mut both = [std::mem::take(&mut args[0]), args.remove(2)];
    let is_json = json::unify(typing, &mut both)?;
    let [value, default] = both;
    args[0] = json::marked_if(is_json, value);
    if let Some(constant) = typing.constant(&default) {
        args.push(lit(constant));
        return Ok(call.into());
    }
    // DataFusion takes only a constant. This probe is NULL where there is no such row.
    let mut probe = call.clone();
    if call.params.null_treatment != Some(NullTreatment::IgnoreNulls) {
        probe.params.args[0] = call.params.args[0].clone().is_null();
    }
    let chosen = when(Expr::from(probe).is_null(), default).otherwise(call.into())?;
    Ok(json::marked_if(is_json, chosen))
}

/// The distances in a RANGE frame, which DataFusion keeps as text until it knows the key's type.
fn offsets(frame: &mut WindowFrame) -> impl Iterator<Item = &mut String> {
    let bounds = [&mut frame.start_bound, &mut frame.end_bound];
    bounds.into_iter().filter_map(|bound| match bound {
        WindowFrameBound::Preceding(ScalarValue::Utf8(offset))
        | WindowFrameBound::Following(ScalarValue::Utf8(offset)) => offset.as_mut(),
        _ => None,
    })
}

/// The key of a RANGE frame, in a type that holds it plus or minus the frame's distances.
fn measured(typing: &Typing, key: Expr, frame: &mut WindowFrame) -> Result<Expr> {
    let found = typing.type_of(&key)?;
    let is_time = matches!(
        found,
        DataType::Date32 | DataType::Timestamp(..) | DataType::Time64(_)
    );
    let refusal = |needed| invalid(format!("a RANGE over {} needs {needed}", type_name(&found)));
    let numbers: Vec<_> = offsets(frame).map(|offset| number_in(offset)).collect();
    if is_time && numbers.iter().all(Option::is_none) {
        return measured_time(typing, key, frame);
    }
    // As in `date + 1`, a number counts days.
    if found == DataType::Date32 {
        return measured(typing, cast(key, DataType::Int32), frame);
    }
    let numbers = match numbers.into_iter().collect::<Option<Vec<_>>>() {
        _ if is_time => return Err(refusal("an INTERVAL")),
        _ if !found.is_numeric() => return Err(refusal("UNBOUNDED or CURRENT ROW; or write ROWS")),
        numbers => numbers.ok_or_else(|| refusal("a number"))?,
    };
    let types = || {
        numbers
            .iter()
            .map(ScalarValue::data_type)
            .chain([found.clone()])
    };
    if types().any(|found| found.is_floating()) {
        return typing.double(key);
    }
    let widest = |(a, b): (u8, u8), (c, d): (u8, u8)| (a.max(c), b.max(d));
    let (whole, scale) = types().map(|found| digits_of(&found)).fold((0, 0), widest);
    let is_small =
        |number: &ScalarValue| matches!(number, ScalarValue::Int64(Some(..0x4000_0000_0000_0000)));
    let to = match whole + scale {
        _ if found.is_integer()
            && found.primitive_width() < Some(8)
            && numbers.iter().all(is_small) =>
        {
            DataType::Int64
        }
        ..MAX_DIGITS => DataType::Decimal128(MAX_DIGITS, scale as i8),
        _ => DataType::Decimal256(2 * MAX_DIGITS, scale as i8),
    };
    Ok(cast(key, to))
}

/// Times become numbers of microseconds: DataFusion would drop the hours from a date, and fail on
/// a day that ends in a clock change. Only months need the calendar.
fn measured_time(typing: &Typing, key: Expr, frame: &mut WindowFrame) -> Result<Expr> {
    let intervals = offsets(frame).map(|offset| parse_interval_month_day_nano(offset));
    let intervals = intervals.collect::<Result<Vec<_>, _>>()?;
    let found = typing.type_of(&key)?;
    if intervals
        .iter()
        .any(|span| span.months < 0 || span.days < 0 || span.nanoseconds < 0)
    {
        return Err(invalid("the distance in a RANGE cannot be negative"));
    }
    if intervals.iter().any(|span| span.months != 0) {
        return match found {
            DataType::Time64(_) => Err(unsupported("a RANGE over TIME cannot count months")),
            _ if intervals.iter().all(|span| span.nanoseconds == 0) => Ok(key),
            _ => typing.convert(key, &typing.timestamp()),
        };
    }
    for (offset, span) in offsets(frame).zip(&intervals) {
        let micros = i128::from(span.days) * i128::from(MICROS_PER_DAY)
            + i128::from(span.nanoseconds / 1000);
        *offset = micros.min(MAX_DISTANCE.into()).to_string();
    }
    Ok(match found {
        DataType::Date32 => cast(cast(key, DataType::Int32), DataType::Int64) * lit(MICROS_PER_DAY),
        DataType::Timestamp(_, Some(_)) if intervals.iter().any(|span| span.days != 0) => {
            cast(typing.wall(key)?, DataType::Int64)
        }
        _ => cast(key, DataType::Int64),
    })
}

/// A frame such as `1 PRECEDING AND 2 PRECEDING` is empty, where DataFusion would refuse it.
fn check_bounds(frame: &mut WindowFrame) -> Result<()> {
    use WindowFrameBound::{CurrentRow, Following, Preceding};
    for bound in [&mut frame.start_bound, &mut frame.end_bound] {
        if let Preceding(ScalarValue::UInt64(Some(rows)))
        | Following(ScalarValue::UInt64(Some(rows))) = bound
        {
            *rows = MAX_DISTANCE.min(*rows);
        }
    }
    let exceeds = |a: &ScalarValue, b: &ScalarValue| {
        let size = |offset: &ScalarValue| offset.to_string().parse::<f64>().ok();
        size(a).zip(size(b)).is_some_and(|(a, b)| a > b)
    };
    match (&frame.start_bound, &frame.end_bound) {
        (Following(_), Preceding(_) | CurrentRow) | (CurrentRow, Preceding(_)) => {
            return Err(invalid(format!("the frame {frame} ends before it starts")));
        }
        (Preceding(near), Preceding(far)) | (Following(far), Following(near))
            if exceeds(far, near) =>
        {
            let before_all = || Preceding(ScalarValue::UInt64(Some(MAX_DISTANCE)));
            *frame = WindowFrame::new_bounds(WindowFrameUnits::Rows, before_all(), before_all());
        }
        _ => {}
    }
    Ok(())
}
