//! JSON values: text whose field has Arrow's `arrow.json` mark. They compare by value, as in MySQL.

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, FunctionArg, FunctionArgExpr, FunctionArguments, JsonPathElem,
};
use upfuse_formats::input::is_json_field;
use upfuse_storage::ColumnType;
use upfuse_syntax::{self as parse, Dialect, call, string_literal};

use super::Typing;
use super::typing::Function;
use crate::batches::as_json;
use crate::error::{Result, invalid};
use crate::functions::json::{self as kernels, KindNames};
use crate::functions::type_name;

/// `CAST(x AS JSON[])`
const ITEMS: &str = "json_array_items";
/// The argument of `unnest`.
const UNNESTED: &str = "\u{1f}unnested";

#[rustfmt::skip]
pub(super) const FUNCTIONS: &[Function] = &[
    (&["parse_json", "try_parse_json"], 1..=1, parse_json),
    (&["to_json"], 1..=1, |typing, _, mut args| encoded(typing, args.remove(0))),
    (&["json_quote"], 1..=1, quote),
    (&["json_array", "json_object"], 0..=usize::MAX, build),
    (&["json_get", "get"], 2..=2, |typing, _, mut args| member(typing, args.remove(0), args.remove(0))),
    (&["json_get_text"], 2..=2, |typing, _, mut args| unquote(typing, member(typing, args.remove(0), args.remove(0))?)),
    (&["json_extract", "get_path"], 2..=usize::MAX, |typing, _, args| extract(typing, args)),
    (&["json_extract_string", "json_extract_path_text"], 2..=2, |typing, _, args| unquote(typing, extract(typing, args)?)),
    (&["json_unquote"], 1..=1, |typing, _, mut args| unquote(typing, args.remove(0))),
    (&["json_valid"], 1..=1, valid),
    (&["json_type", "json_typeof", "json_length", "json_array_length", "json_keys"], 1..=2, describe),
    (&["json_contains"], 2..=3, contains),
    (&[ITEMS], 1..=1, |typing, _, mut args| items(typing, args.remove(0))),
    (&[UNNESTED], 1..=1, |typing, _, mut args| match is_json(typing, &args[0]) {
        true => items(typing, args.remove(0)),
        false => Ok(args.remove(0)),
    }),
];

const TYPEOF_NAMES: KindNames = KindNames {
    null: "null",
    boolean: "boolean",
    negative: "number",
    small: "number",
    large: "number",
    fraction: "number",
    string: "string",
    array: "array",
    object: "object",
};
const MYSQL_NAMES: KindNames = KindNames {
    null: "NULL",
    boolean: "BOOLEAN",
    negative: "INTEGER",
    small: "INTEGER",
    large: "UNSIGNED INTEGER",
    fraction: "DOUBLE",
    string: "STRING",
    array: "ARRAY",
    object: "OBJECT",
};
const DUCKDB_NAMES: KindNames = KindNames {
    negative: "BIGINT",
    small: "UBIGINT",
    large: "UBIGINT",
    string: "VARCHAR",
    ..MYSQL_NAMES
};

pub(super) fn syntax(expr: ast::Expr, _: Dialect) -> Result<ast::Expr> {
    use ast::Expr;
    let named = |data_type: &ast::DataType| parse::column_type(&data_type.to_string()).ok();
    let is_list =
        |found| matches!(found, Some(ColumnType::Array(item)) if *item == ColumnType::Json);
    Ok(match expr {
        Expr::Cast {
            kind,
            expr,
            data_type,
            format: None,
        } if named(&data_type) == Some(ColumnType::Json) => match kind {
            CastKind::TryCast | CastKind::SafeCast => call("try_parse_json", vec![*expr]),
            _ => call("parse_json", vec![*expr]),
        },
        Expr::Cast {
            kind: CastKind::Cast | CastKind::DoubleColon,
            expr,
            data_type,
            format: None,
        } if is_list(named(&data_type)) => call(ITEMS, vec![*expr]),
        Expr::TypedString(typed) if named(&typed.data_type) == Some(ColumnType::Json) => {
            call("parse_json", vec![Expr::Value(typed.value)])
        }
        Expr::Function(mut function) if function.name.to_string() == "unnest" => {
            if let FunctionArguments::List(list) = &mut function.args
                && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(value))] = &mut list.args[..]
            {
                *value = call(UNNESTED, vec![value.clone()]);
            }
            Expr::Function(function)
        }
        Expr::JsonAccess { value, path } => path.path.into_iter().fold(*value, |value, step| {
            let key = match step {
                JsonPathElem::Dot { key, .. } => string_literal(key),
                JsonPathElem::Bracket { key } | JsonPathElem::ColonBracket { key } => key,
            };
            call("json_get", vec![value, key])
        }),
        Expr::BinaryOp { left, op, right } => match op {
            BinaryOperator::Arrow => call("json_get", vec![*left, *right]),
            BinaryOperator::LongArrow => call("json_get_text", vec![*left, *right]),
            _ => Expr::BinaryOp { left, op, right },
        },
        other => other,
    })
}

pub(crate) fn is_json(typing: &Typing, value: &Expr) -> bool {
    // Other expressions never have the mark, and their fields are costly to work out.
    let may_be = !matches!(value, Expr::BinaryExpr(_) | Expr::Cast(_) | Expr::Case(_));
    may_be
        && typing.type_of(value).is_ok_and(|found| found.is_string())
        && value
            .to_field(typing.schema)
            .is_ok_and(|(_, field)| is_json_field(&field))
}

pub(super) fn has_json_items(typing: &Typing, list: &Expr) -> bool {
    matches!(typing.type_of(list), Ok(DataType::List(item)) if is_json_field(&item))
}

/// The type of `[a, b]` or `{'k': a}`, with marks on the parts that are JSON.
fn marked_type(typing: &Typing, value: &Expr) -> Result<DataType> {
    let part = |field: &FieldRef, value: &Expr| {
        let field = Field::clone(field).with_data_type(marked_type(typing, value)?);
        Ok(if is_json(typing, value) {
            as_json(field)
        } else {
            field
        })
    };
    let found = typing.type_of(value)?;
    let Expr::ScalarFunction(call) = value else {
        return Ok(found);
    };
    Ok(match (call.name(), found) {
        ("make_array", DataType::List(item)) if are_json(typing, &call.args) => {
            DataType::List(as_json(Field::clone(&item)).into())
        }
        (name @ ("struct" | "named_struct"), DataType::Struct(fields)) => {
            let width = if name == "struct" { 1 } else { 2 };
            let parts = fields
                .iter()
                .zip(call.args.iter().skip(width - 1).step_by(width));
            DataType::Struct(
                parts
                    .map(|(field, value)| part(field, value))
                    .collect::<Result<_>>()?,
            )
        }
        (_, found) => found,
    })
}

/// Whether a choice among these values is JSON: some are, and the others are NULL.
fn are_json(typing: &Typing, values: &[Expr]) -> bool {
    let is_null = |value: &&Expr| {
        value.as_literal().is_some_and(|literal| literal.is_null())
            || typing.type_of(value).is_ok_and(|found| found.is_null())
    };
    let mut known = values.iter().filter(|value| !is_null(value)).peekable();
    known.peek().is_some() && known.all(|value| is_json(typing, value))
}

/// Brings the possible results of one expression to one type, and returns whether that is JSON.
pub(super) fn unify(typing: &Typing, values: &mut [Expr]) -> Result<bool> {
    let is_json = are_json(typing, values);
    for value in values.iter_mut().filter(|_| !is_json) {
        *value = unmarked(typing, std::mem::take(value));
    }
    typing.unify(values)?;
    Ok(is_json)
}

pub(super) fn marked_if(is_json: bool, text: Expr) -> Expr {
    match is_json {
        true => kernels::mark(true).call(vec![text]),
        false => text,
    }
}

/// JSON as the text that the dialect prints. Other values stay as they are.
pub(super) fn unmarked(typing: &Typing, value: Expr) -> Expr {
    match is_json(typing, &value) {
        true if typing.is_mysql() => kernels::mysql_text().call(vec![value]),
        true => kernels::mark(false).call(vec![value]),
        false => value,
    }
}

/// Any value as JSON; text becomes a string.
pub(super) fn encoded(typing: &Typing, value: Expr) -> Result<Expr> {
    if is_json(typing, &value) {
        return Ok(value);
    }
    let found = typing.type_of(&value)?;
    if typing.is_mysql() && matches!(found, DataType::Timestamp(..) | DataType::Time64(_)) {
        return Ok(kernels::mysql_time().call(vec![typing.text(value)?]));
    }
    let value = match marked_type(typing, &value)? {
        marked if marked != found => datafusion::logical_expr::cast(value, marked),
        _ => value,
    };
    Ok(kernels::encode().call(vec![value]))
}

/// Any value as JSON; text must be JSON.
fn document(typing: &Typing, value: Expr) -> Result<Expr> {
    match is_json(typing, &value) {
        true => Ok(value),
        false => parse_json(typing, "parse_json", vec![value]),
    }
}

fn parse_json(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let value = args.remove(0);
    match typing.type_of(&value)?.is_string() && !is_json(typing, &value) {
        true => Ok(kernels::parse(name != "parse_json").call(vec![typing.text(value)?])),
        false => encoded(typing, value),
    }
}

/// MySQL's result is text.
fn quote(typing: &Typing, _: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let quoted = encoded(typing, args.remove(0))?;
    Ok(if typing.is_mysql() {
        unmarked(typing, quoted)
    } else {
        quoted
    })
}

fn build(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let is_object = name == "json_object";
    if is_object && args.len() % 2 == 1 {
        return Err(invalid("json_object needs a value after each name"));
    }
    let parts = (args.into_iter().enumerate()).map(|(at, part)| match is_object && at % 2 == 0 {
        true => typing.text(part),
        false => encoded(typing, part),
    });
    Ok(kernels::build(is_object).call(parts.collect::<Result<_>>()?))
}

/// `value -> key`, `value[key]` or `value:key`.
pub(super) fn member(typing: &Typing, value: Expr, key: Expr) -> Result<Expr> {
    let text = key.as_literal().and_then(|key| key.try_as_str()?);
    if text.is_some_and(kernels::is_path) && typing.dialect != Dialect::Format1 {
        return extract(typing, vec![value, key]);
    }
    let key = match typing.type_of(&key)?.is_numeric() {
        true => typing.integer(key)?,
        false => typing.text(key)?,
    };
    Ok(kernels::extract(true, false).call(vec![document(typing, value)?, key]))
}

/// The first argument, or what the paths after it lead to.
fn extract(typing: &Typing, mut args: Vec<Expr>) -> Result<Expr> {
    let value = args.remove(0);
    if let [position] = &args[..]
        && typing.type_of(position)?.is_integer()
    {
        return member(typing, value, args.remove(0));
    }
    let value = document(typing, value)?;
    if args.is_empty() {
        return Ok(value);
    }
    let paths = args.into_iter().map(|path| typing.text(path));
    let args = [Ok(value)]
        .into_iter()
        .chain(paths)
        .collect::<Result<_>>()?;
    Ok(kernels::extract(false, typing.is_mysql()).call(args))
}

fn unquote(typing: &Typing, value: Expr) -> Result<Expr> {
    Ok(match is_json(typing, &value) {
        true => kernels::unquote(typing.is_mysql()).call(vec![value]),
        false => kernels::unquote_text().call(vec![typing.text(value)?]),
    })
}

fn valid(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let found = typing.type_of(&args[0])?;
    match found.is_string() || found.is_null() {
        true => {
            Ok(kernels::valid().call(vec![typing.convert(args.remove(0), &DataType::Utf8View)?]))
        }
        false => Err(typing.misfit(name, &args)),
    }
}

fn describe(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let kernel = match name {
        "json_typeof" => kernels::kind_name(name, &TYPEOF_NAMES),
        "json_type" if typing.is_mysql() => kernels::kind_name("mysql_json_type", &MYSQL_NAMES),
        "json_type" => kernels::kind_name(name, &DUCKDB_NAMES),
        "json_keys" => kernels::keys(typing.is_mysql()),
        _ => kernels::length(name == "json_array_length"),
    };
    Ok(kernel.call(vec![extract(typing, args)?]))
}

fn contains(typing: &Typing, _: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let part = document(typing, args.remove(1))?;
    Ok(kernels::contains().call(vec![extract(typing, args)?, part]))
}

/// The items of a JSON array, as an ARRAY of JSON values.
pub(crate) fn items(typing: &Typing, value: Expr) -> Result<Expr> {
    let item = Field::new_list_field(DataType::Utf8View, true);
    let list = DataType::List(as_json(item).into());
    Ok(kernels::shaped(ITEMS, &list, false).call(vec![document(typing, value)?]))
}

/// JSON as a DOUBLE, for arithmetic. Other values stay as they are.
pub(super) fn number(typing: &Typing, value: Expr) -> Expr {
    match is_json(typing, &value) {
        true => kernels::number().call(vec![value]),
        false => value,
    }
}

/// If one of the values is JSON, all become keys that compare as JSON does.
pub(super) fn operands(typing: &Typing, values: &mut [Expr]) -> Result<()> {
    if !values.iter().any(|value| is_json(typing, value)) {
        return Ok(());
    }
    // Like DuckDB, embedded SQL reads JSON that meets a number as a number.
    let as_numbers =
        !typing.is_mysql() && typing.types_of(values)?.iter().any(DataType::is_numeric);
    for value in values {
        *value = kernels::sort_key(as_numbers).call(vec![operand(typing, std::mem::take(value))?]);
    }
    Ok(())
}

/// For functions such as `greatest`, in which MySQL and DuckDB would compare JSON as text.
pub(super) fn refuse(typing: &Typing, name: &str, values: &[Expr]) -> Result<()> {
    if !values.iter().any(|value| is_json(typing, value)) {
        return Ok(());
    }
    Err(invalid(format!(
        "{name} does not take JSON; take its text with ->> and cast that"
    )))
}

/// To MySQL, text that meets JSON is a string. DuckDB reads it as JSON, so embedded SQL takes only
/// text that cannot be meant in both ways.
fn operand(typing: &Typing, value: Expr) -> Result<Expr> {
    let found = typing.type_of(&value)?;
    let is_plain = found.is_numeric() || found.is_null() || found == DataType::Boolean;
    if is_plain || is_json(typing, &value) || found.is_string() && typing.is_mysql() {
        return encoded(typing, value);
    }
    let constant = typing.constant(&value);
    match constant.as_ref().and_then(|constant| constant.try_as_str()) {
        Some(text) if !text.is_some_and(kernels::is_valid) => encoded(typing, value),
        Some(Some(text)) if text.starts_with(['"', '[', '{']) => document(typing, value),
        _ => Err(invalid(format!(
            "JSON cannot be compared with this {}; take the JSON's text with ->>, or cast the other side to JSON",
            type_name(&found)
        ))),
    }
}

/// A cast of JSON, or `None` if `value` is something else. `null` becomes NULL and a string loses
/// its quotes; but as text, only a member that is cast directly does.
pub(super) fn cast(
    typing: &Typing,
    value: &Expr,
    to: &DataType,
    is_try: bool,
) -> Result<Option<Expr>> {
    if !is_json(typing, value) {
        return Ok(None);
    }
    let is_member = matches!(value, Expr::ScalarFunction(call) if call.name() == kernels::MEMBER);
    let text = match (to.is_string() || to.is_binary()) && !is_member {
        true => unmarked(typing, value.clone()),
        false => {
            let name = format!(
                "{}json_as[{}]",
                if is_try { "try_" } else { "" },
                type_name(to)
            );
            kernels::shaped(&name, to, is_try).call(vec![value.clone()])
        }
    };
    typing.cast_or_try(text, to, is_try).map(Some)
}
