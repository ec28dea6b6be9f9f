//! Aggregates that choose among values or put them together.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};

use super::call::{Call, field};
use super::numbers::fraction;
use super::{Aggregate, SEPARATED};
use crate::batches::as_json;
use crate::error::{Result, invalid};
use crate::functions::aggregate::{Reduction, positive_nan};
use crate::semantics::json;

#[rustfmt::skip]
pub(super) const AGGREGATES: &[Aggregate] = &[
    (&["min", "max"], 1..=1, extreme),
    (&["arg_min", "min_by", "arg_max", "max_by"], 2..=2, at_extreme),
    (&["any_value", "any"], 1..=1, |call, mut args| nth(Call { ignores_nulls: true, ..call }, args.remove(0), 1)),
    (&["first_value", "first"], 1..=1, |call, mut args| nth(call, args.remove(0), 1)),
    (&["last_value", "last"], 1..=1, |call, mut args| nth(call, args.remove(0), -1)),
    (&["nth_value"], 2..=2, at_position),
    (&["percentile_disc", "quantile_disc", "quantile"], 2..=2, discrete),
    (&["mode"], 1..=1, mode),
    (&["array_agg", "list"], 1..=1, list),
    (&["string_agg", "listagg"], 2..=2, join),
    (&[SEPARATED], 2..=usize::MAX, join),
    (&["group_concat"], 2..=usize::MAX, concatenate),
    (&["json_arrayagg", "json_group_array"], 1..=1, json_array),
    (&["json_objectagg", "json_group_object"], 2..=2, json_object),
];

/// NaN is above every number, and JSON and intervals go by value.
fn extreme(mut call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    call.distinct = false;
    let found = call.typing.type_of(&args[0])?;
    if json::is_json(call.typing, &args[0]) || matches!(found, DataType::Interval(_)) {
        call.order_by.clear();
        return at_extreme(call, vec![args[0].clone(), args.remove(0)]);
    }
    if found.is_floating() {
        args = vec![positive_nan().call(args)];
    }
    let kernel = call.kernel(call.name)?;
    Ok(call.unordered(kernel, args))
}

/// Rows with NULL in either argument do not count. The call's own ORDER BY decides ties.
fn at_extreme(mut call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    let (key, value) = (args.remove(1), args.remove(0));
    call.order_by
        .insert(0, key.clone().sort(call.name.contains("min"), false));
    (call.distinct, call.ignores_nulls) = (false, true);
    nth(call.only(key.is_not_null()), value, 1)
}

fn at_position(call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    const ROLE: &str = "a constant position, counted from 1";
    match call.constant(args.remove(1), &DataType::Int64, ROLE)? {
        ScalarValue::Int64(Some(n)) if n != 0 => nth(call, args.remove(0), n),
        _ => Err(invalid(format!("nth_value needs {ROLE}"))),
    }
}

fn nth(mut call: Call, value: Expr, n: i64) -> Result<Expr> {
    if call.distinct || call.window.is_some() || n.unsigned_abs() > 1 {
        let (result, required) = (call.field_of(&value)?, usize::from(call.ignores_nulls));
        return call.collected(Reduction::Nth(n), vec![value], required, result);
    }
    for key in &mut call.order_by {
        key.expr = call.typing.comparable(std::mem::take(&mut key.expr))?;
    }
    let is_json = json::is_json(call.typing, &value);
    let kernel = call.kernel(if n == 1 { "first_value" } else { "last_value" })?;
    Ok(json::marked_if(is_json, call.of(kernel, vec![value])))
}

fn discrete(mut call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    let (fraction, value) = (fraction(&call, args.remove(1))?, args.remove(0));
    let (result, key) = (
        call.field_of(&value)?,
        call.typing.comparable(value.clone())?,
    );
    call.order_by.clear();
    call.collected(Reduction::Discrete(fraction), vec![value, key], 1, result)
}

/// Of values that are equally frequent, the least wins, or with DESC the greatest.
fn mode(mut call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    let value = args.remove(0);
    let (result, key) = (
        call.field_of(&value)?,
        call.typing.comparable(value.clone())?,
    );
    call.order_by = vec![value.clone().sort(!call.descends, false)];
    call.collected(Reduction::Mode, vec![value, key], 1, result)
}

fn list(call: Call, args: Vec<Expr>) -> Result<Expr> {
    let item = call.field_of(&args[0])?;
    if !call.distinct && call.order_by.is_empty() && item.metadata().is_empty() {
        let kernel = call.kernel("array_agg")?;
        return Ok(call.of(kernel, args));
    }
    let (result, required) = (
        field(DataType::List(item.into())),
        usize::from(call.ignores_nulls),
    );
    call.collected(Reduction::List, args, required, result)
}

/// To MySQL every argument is a value; to DuckDB a second that is constant text is the separator.
fn concatenate(call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    let separator = call.typing.constant(&args[1]);
    let separates = args.len() == 2 && separator.is_some_and(|given| given.try_as_str().is_some());
    if call.typing.is_mysql() || !separates {
        args.push(lit(","));
    }
    join(call, args)
}

/// The last argument is the separator. A row counts if none of the others is NULL.
fn join(mut call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    let typing = call.typing;
    let separator = typing.text(args.pop().unwrap_or_default())?;
    if call.distinct && call.order_by.is_empty() {
        // MySQL gives distinct values in order.
        call.order_by = args
            .iter()
            .map(|value| value.clone().sort(true, false))
            .collect();
    }
    let texts = args.into_iter().map(|value| typing.text(value));
    let mut values = texts.collect::<Result<Vec<_>>>()?;
    let required = values.len();
    values.push(separator);
    call.collected(Reduction::Join, values, required, field(DataType::Utf8View))
}

fn json_array(call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    let items = vec![json::encoded(call.typing, args.remove(0))?];
    call.collected(
        Reduction::JsonArray,
        items,
        0,
        as_json(field(DataType::Utf8View)),
    )
}

fn json_object(call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    let value = json::encoded(call.typing, args.remove(1))?;
    let members = vec![call.typing.text(args.remove(0))?, value];
    call.collected(
        Reduction::JsonObject,
        members,
        0,
        as_json(field(DataType::Utf8View)),
    )
}
