//! Arrays and maps. Where DuckDB has a function of the same name, it has DuckDB's meaning.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, cast, lit};
use datafusion::sql::sqlparser::ast;
use upfuse_syntax::call;

use super::arguments::arguments;
use super::conversion::Purpose;
use super::typing::Function;
use super::{Typing, comparison, time};
use crate::error::{Result, unsupported};
use crate::functions::{digits_of, lists, null_if_any};

const ANY: usize = usize::MAX;
const ANY_ITEM: &str = "\u{1f}any";
const EVERY_ITEM: &str = "\u{1f}all";

pub(super) const FUNCTIONS: &[Function] = &[
    (&["make_array"], 0..=ANY, array),
    (&["array_append", "array_prepend"], 2..=2, with_items),
    (&["array_has", "array_positions"], 2..=2, with_items),
    (&["array_position", "array_resize"], 2..=3, with_items),
    (&["array_remove", "array_remove_all"], 2..=2, with_items),
    (&["array_remove_n"], 3..=3, with_items),
    (&["array_replace", "array_replace_all"], 3..=3, with_items),
    (&["array_replace_n"], 4..=4, with_items),
    (&["array_concat"], 1..=ANY, with_lists),
    (&["array_has_all", "array_has_any"], 2..=2, with_lists),
    (&["array_union", "array_except"], 2..=2, with_lists),
    (&["array_intersect"], 2..=2, with_lists),
    (&["array_distinct"], 1..=1, with_lists),
    (&["array_length"], 1..=2, count),
    (&["cardinality", "array_ndims"], 1..=1, count),
    (&[ANY_ITEM, EVERY_ITEM], 3..=3, quantified),
    (&["map_extract"], 2..=2, member),
    (&["array_sort"], 1..=3, sort),
    (&["array_sum"], 1..=1, sum),
    (&["array_repeat"], 2..=2, repeat),
    (&["range", "generate_series"], 1..=3, range),
    (&["array_to_string"], 2..=3, join),
    (&["string_to_array"], 2..=3, split),
];

pub(super) fn syntax(expr: ast::Expr) -> ast::Expr {
    let name = match expr {
        ast::Expr::AllOp { .. } => EVERY_ITEM,
        _ => ANY_ITEM,
    };
    match expr {
        ast::Expr::AnyOp {
            left,
            compare_op,
            right,
            ..
        }
        | ast::Expr::AllOp {
            left,
            compare_op,
            right,
        } if !matches!(*right, ast::Expr::Subquery(_)) => {
            let op = ast::Expr::value(ast::Value::SingleQuotedString(compare_op.to_string()));
            call(name, vec![*right, *left, op])
        }
        // The keys get one type as the items of an array do, and so do the values.
        ast::Expr::Map(map) if !map.entries.is_empty() => {
            let entries = map.entries.into_iter();
            let (keys, values) = entries.map(|entry| (*entry.key, *entry.value)).unzip();
            let halves = [keys, values].map(|half| call("make_array", half));
            call("map", halves.into())
        }
        other => other,
    }
}

fn array(typing: &Typing, name: &str, mut items: Vec<Expr>) -> Result<Expr> {
    typing.unify(&mut items)?;
    typing.builtin(name, items)
}

fn item_type(typing: &Typing, name: &str, args: &[Expr], list: usize) -> Result<DataType> {
    match typing.type_of(&args[list])? {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Ok(item.data_type().clone())
        }
        DataType::Null => Ok(DataType::Null),
        _ => Err(typing.misfit(name, args)),
    }
}

/// Converts the argument to an array of `item`.
fn retype(
    typing: &Typing,
    name: &str,
    args: &mut [Expr],
    list: usize,
    item: &DataType,
) -> Result<()> {
    if item_type(typing, name, args, list)? != *item {
        let to = DataType::new_list(item.clone(), true);
        args[list] = typing.convert(std::mem::take(&mut args[list]), &to)?;
    }
    Ok(())
}

/// A function of an array and of values that it may hold. They get one type.
pub(super) fn with_items(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let (list, items) = match name {
        "array_prepend" => (1, 0..1),
        "array_resize" => (0, 2..args.len()),
        _ if name.starts_with("array_replace") => (0, 1..3),
        _ => (0, 1..2),
    };
    let purpose = match name {
        "array_has" | "array_position" | "array_positions" => Purpose::Comparison,
        _ => Purpose::Result,
    };
    // An item of the array stands in for all, so that a constant can take its type.
    let mut values = args[items.clone()].to_vec();
    values.push(match item_type(typing, name, &args, list)? {
        DataType::Null => lit(ScalarValue::Null),
        _ => typing.builtin("array_element", vec![args[list].clone(), lit(1_i64)])?,
    });
    let item = typing.unify_for(&mut values, purpose)?;
    values.pop();
    args.splice(items, values);
    retype(typing, name, &mut args, list, &item)?;
    if name == "array_resize" {
        args[1] = checked_length(typing, name, std::mem::take(&mut args[1]))?;
    }
    let result = typing.builtin(name, args)?;
    signed(typing, result)
}

/// A function of arrays whose items get one type.
pub(super) fn with_lists(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let purpose = match name {
        "array_has_all" | "array_has_any" => Purpose::Comparison,
        _ => Purpose::Result,
    };
    let items = (0..args.len()).map(|list| item_type(typing, name, &args, list));
    let items = items.collect::<Result<Vec<_>>>()?;
    // `array_concat` also joins arrays of different depths.
    if name == "array_concat" && items.iter().any(DataType::is_list) {
        return typing.builtin(name, args);
    }
    let common = |item, next| typing.common_type(&item, next, purpose);
    let item = items.iter().try_fold(DataType::Null, common)?;
    for list in 0..args.len() {
        retype(typing, name, &mut args, list, &item)?;
    }
    // To these, NULL is not a value.
    if purpose == Purpose::Comparison || matches!(name, "array_intersect" | "array_distinct") {
        let last = args.split_off(args.len() - 1);
        args.push(typing.builtin("array_compact", last)?);
    }
    typing.builtin(name, args)
}

/// DataFusion's counts and positions are unsigned, and the difference of two may be negative.
fn signed(typing: &Typing, result: Expr) -> Result<Expr> {
    Ok(match typing.type_of(&result)? {
        DataType::UInt64 => cast(result, DataType::Int64),
        _ => result,
    })
}

pub(super) fn count(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    match typing.type_of(&args[0])? {
        DataType::Null => Ok(lit(ScalarValue::Int64(None))),
        _ => signed(typing, typing.builtin(name, args)?),
    }
}

/// `(array, value, operator)`: `value op ANY (array)` or `ALL`, in which a NULL item is unknown.
fn quantified(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    item_type(typing, "ANY or ALL", &args[..1], 0)?;
    let (list, value) = (&args[0], &args[1]);
    let sign = args[2].as_literal().and_then(|sign| sign.try_as_str()?);
    // ALL holds unless the opposite holds for some item.
    let op = match (sign.unwrap_or_default(), name == ANY_ITEM) {
        ("=", true) | ("<>", false) => Eq,
        ("<>", true) | ("=", false) => NotEq,
        ("<", true) | (">=", false) => Lt,
        ("<=", true) | (">", false) => LtEq,
        (">", true) | ("<=", false) => Gt,
        (">=", true) | ("<", false) => GtEq,
        (sign, _) => {
            return Err(unsupported(format!(
                "{sign} with ANY or ALL is not supported"
            )));
        }
    };
    let unknown = || lit(ScalarValue::Boolean(None));
    if typing.type_of(list)?.is_null() {
        return Ok(unknown());
    }
    let of_list = |name| typing.builtin(name, vec![list.clone()]);
    let against = |end| comparison::compare(typing, value.clone(), op, of_list(end)?);
    let is_met = match op {
        Eq => with_items(typing, "array_has", args[..2].to_vec())?,
        NotEq => against("array_min")?.or(against("array_max")?),
        Gt | GtEq => against("array_min")?,
        _ => against("array_max")?,
    };
    let length = |list| count(typing, "array_length", vec![list]);
    let has_null = length(of_list("array_compact")?)?.lt(length(list.clone())?);
    let any = (is_met.or(has_null.and(unknown()))).and(length(list.clone())?.gt(lit(0_i64)));
    Ok(if name == ANY_ITEM { any } else { !any })
}

/// A key that is not text is never compared with text keys as its digits.
pub(super) fn member(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let key = typing.type_of(&args[1])?;
    if let DataType::Map(entries, _) = typing.type_of(&args[0])?
        && let DataType::Struct(halves) = entries.data_type()
        && halves[0].data_type().is_string()
        && !(key.is_string() || key.is_null())
    {
        return Err(typing.misfit(name, &args));
    }
    typing.builtin(name, args)
}

/// NULL comes last, as in ORDER BY.
fn sort(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let given = args.len() - 1;
    args.extend(["ASC", "NULLS LAST"].into_iter().skip(given).map(lit));
    typing.builtin(name, args)
}

/// Integers and decimals are added exactly, as by `sum`.
fn sum(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    match item_type(typing, name, &args, 0)? {
        item if item.is_integer() => typing.integer(lists::sum(0).call(args)),
        item if item.is_decimal() => Ok(lists::sum(digits_of(&item).1 as i8).call(args)),
        _ => typing.builtin(name, args),
    }
}

fn checked_length(typing: &Typing, name: &str, length: Expr) -> Result<Expr> {
    let bounds = vec![lit(0_i64), typing.integer(length)?, lit(1_i64)];
    Ok(lists::checked_stop(name).call(bounds))
}

fn range(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    if let Some(times) = time::series(typing, name, &args, true)? {
        return Ok(times);
    }
    let mut bounds = arguments(typing, name, "i", args)?;
    if bounds.len() == 1 {
        bounds.insert(0, lit(0_i64));
    }
    bounds.resize(3, lit(1_i64));
    bounds[1] = lists::checked_stop(name).call(bounds.clone());
    typing.builtin(name, bounds)
}

fn repeat(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    args[1] = checked_length(typing, name, std::mem::take(&mut args[1]))?;
    typing.builtin(name, args)
}

fn split(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let args = arguments(typing, name, "t", args)?;
    let (texts, null) = args.split_at(2);
    let parts = lists::split().call(texts.to_vec());
    match null {
        [null] => with_items(
            typing,
            "array_replace_all",
            vec![parts, null.clone(), lit(ScalarValue::Null)],
        ),
        _ => Ok(parts),
    }
}

/// Items are written as a cast writes them.
fn join(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    if !item_type(typing, name, &args, 0)?.is_nested() {
        retype(typing, name, &mut args, 0, &DataType::Utf8View)?;
    }
    typing.builtin(name, args)
}

/// `||`, `@>` and `<@`, with an array on at least one side.
pub(super) fn operator(typing: &Typing, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    let types = [typing.type_of(&left)?, typing.type_of(&right)?];
    match (op, types.each_ref().map(DataType::is_list)) {
        (Operator::AtArrow, _) => with_lists(typing, "array_has_all", vec![left, right]),
        (Operator::ArrowAt, _) => with_lists(typing, "array_has_all", vec![right, left]),
        // Unlike `array_concat`, it does not pass over a NULL array.
        (_, [true, true]) => match with_lists(typing, "array_concat", vec![left, right])? {
            Expr::ScalarFunction(call)
                if typing
                    .types_of(&call.args)?
                    .windows(2)
                    .all(|pair| pair[0] == pair[1]) =>
            {
                Ok(null_if_any(call.func).call(call.args))
            }
            joined => Ok(joined),
        },
        (_, [true, false]) => with_items(typing, "array_append", vec![left, right]),
        _ => with_items(typing, "array_prepend", vec![left, right]),
    }
}
