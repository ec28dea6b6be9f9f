//! JSON values, which are kept as compact text. Numbers are never converted, so they keep all
//! their digits.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, StringViewArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::ScalarUDF;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr};
use serde_json::value::RawValue;

use super::scalar::{Scalar, strict_cast};
use crate::output::value_text;
use crate::sql::error::{Result, invalid};

pub(super) const NAMES: &[&str] = &[
    "json_array_length",
    "json_extract",
    "json_extract_string",
    "json_get",
    "json_get_text",
    "json_typeof",
    "json_unquote",
    "json_valid",
    "parse_json",
    "to_json",
    "try_parse_json",
];
const RETURNING_JSON: &[&str] = &[
    "parse_json",
    "try_parse_json",
    "to_json",
    "json_extract",
    "get_path",
    "json_object",
];

pub(crate) fn is_json(sql_type: &ast::DataType) -> bool {
    ["JSON", "JSONB", "VARIANT"].contains(&sql_type.to_string().to_uppercase().as_str())
}

/// Whether an expression, as written, gives JSON.
pub(crate) fn returns_json(expr: &Expr) -> bool {
    match expr {
        Expr::Cast { data_type, .. } => is_json(data_type),
        Expr::Function(call) => {
            RETURNING_JSON.contains(&call.name.to_string().to_lowercase().as_str())
        }
        Expr::JsonAccess { .. }
        | Expr::BinaryOp {
            op: BinaryOperator::Arrow,
            ..
        } => true,
        _ => false,
    }
}

pub(super) fn find(name: &str) -> Option<Arc<ScalarUDF>> {
    fn unary<A: Array + FromIterator<Option<T>> + 'static, T: 'static>(
        name: &str,
        returns: DataType,
        each: fn(&str) -> Result<Option<T>>,
    ) -> Scalar {
        Scalar::of_arrays(
            name,
            1..=1,
            move |_| returns.clone(),
            move |args| {
                let texts = texts(&args[0])?;
                let values = texts.iter().map(|text| text.map_or(Ok(None), each));
                Ok(Arc::new(values.collect::<Result<A>>()?))
            },
        )
    }
    let text = |each| unary::<StringViewArray, String>(name, DataType::Utf8View, each);
    let function = match name {
        "parse_json" => Scalar::of_arrays(
            name,
            1..=1,
            |_| DataType::Utf8View,
            |args| to_json_text(&args[0]),
        ),
        "to_json" => Scalar::of_arrays(
            name,
            1..=1,
            |_| DataType::Utf8View,
            |args| Ok(encode_all(&args[0])),
        ),
        "json_get" | "json_get_text" => return Some(json_step(name == "json_get_text")),
        "json_extract" | "json_extract_string" => {
            let as_text = name == "json_extract_string";
            Scalar::of_arrays(
                name,
                2..=2,
                |_| DataType::Utf8View,
                move |args| {
                    let paths = texts(&args[1])?;
                    descend(&args[0], as_text, |row| {
                        paths
                            .is_valid(row)
                            .then(|| path(paths.value(row)))
                            .transpose()
                    })
                },
            )
        }
        "try_parse_json" => text(|json| Ok(compact(json).ok())),
        "json_unquote" => text(|json| Ok(unquoted(json).map(Cow::into_owned))),
        "json_typeof" => text(|json| Ok(Some(kind(parsed(json)?).to_owned()))),
        "json_valid" => unary::<BooleanArray, _>(name, DataType::Boolean, |json| {
            Ok(Some(parsed(json).is_ok()))
        }),
        "json_array_length" => unary::<Int64Array, _>(name, DataType::Int64, |json| {
            Ok(items(parsed(json)?).map(|items| items.len() as i64))
        }),
        _ => return None,
    };
    Some(function.shared())
}

/// One member by name, or one item by position from 0; with `as_text`, a string loses its quotes.
pub(crate) fn json_step(as_text: bool) -> Arc<ScalarUDF> {
    let name = if as_text { "json_get_text" } else { "json_get" };
    let body = move |args: &[ArrayRef]| {
        if args[1].data_type().is_integer() {
            let positions = strict_cast(&args[1], &DataType::Int64)?;
            let positions = positions.as_primitive::<Int64Type>();
            return descend(&args[0], as_text, |row| {
                Ok(positions
                    .is_valid(row)
                    .then(|| vec![Step::Item(positions.value(row))]))
            });
        }
        let keys = texts(&args[1])?;
        descend(&args[0], as_text, |row| {
            match keys.is_valid(row).then(|| keys.value(row)) {
                Some(key) if key.starts_with("$.") || key.starts_with("$[") => path(key).map(Some),
                key => Ok(key.map(|key| vec![Step::Member(key)])),
            }
        })
    };
    Scalar::of_arrays(name, 2..=2, |_| DataType::Utf8View, body).shared()
}

/// Text must be JSON already; other values are turned into it.
pub(crate) fn to_json_text(values: &ArrayRef) -> Result<ArrayRef> {
    if !values.data_type().is_string() {
        return Ok(encode_all(values));
    }
    let texts = texts(values)?;
    let compacted = texts.iter().map(|text| text.map(compact).transpose());
    Ok(Arc::new(compacted.collect::<Result<StringViewArray>>()?))
}

fn texts(values: &ArrayRef) -> Result<StringViewArray> {
    Ok(strict_cast(values, &DataType::Utf8View)?
        .as_string_view()
        .clone())
}

/// The value without the white space around it, if it is JSON.
fn parsed(text: &str) -> Result<&str> {
    let value = serde_json::from_str::<&RawValue>(text);
    Ok(value
        .map_err(|error| invalid(format!("'{text:.80}' is not JSON: {error}")))?
        .get())
}

fn compact(text: &str) -> Result<String> {
    let (mut in_string, mut is_escaped) = (false, false);
    let mut json = parsed(text)?.to_owned();
    json.retain(|character| {
        in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        in_string || !character.is_ascii_whitespace()
    });
    Ok(json)
}

fn kind(json: &str) -> &'static str {
    match json.as_bytes().first() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

fn unquoted(json: &str) -> Option<Cow<'_, str>> {
    (json != "null").then(|| serde_json::from_str::<String>(json).map_or(json.into(), Cow::Owned))
}

fn items(json: &str) -> Option<Vec<&RawValue>> {
    serde_json::from_str(json).ok()
}

enum Step<'a> {
    Member(&'a str),
    /// Negative positions count from the end.
    Item(i64),
}

/// Reads `$.a."b c"[0]`; the `$.` may be left out.
fn path(text: &str) -> Result<Vec<Step<'_>>> {
    let refusal = || {
        invalid(format!(
            "'{text:.80}' is not a path such as '$.items[0].name'"
        ))
    };
    let (mut steps, mut rest) = (Vec::new(), text.strip_prefix('$').unwrap_or(text));
    while !rest.is_empty() {
        let member = rest.strip_prefix(['.', ':']).unwrap_or(rest);
        let (step, after) = if let Some(inside) = rest.strip_prefix('[') {
            let (position, after) = inside.split_once(']').ok_or_else(refusal)?;
            (Step::Item(position.parse().map_err(|_| refusal())?), after)
        } else if let Some(quoted) = member.strip_prefix('"') {
            let (name, after) = quoted.split_once('"').ok_or_else(refusal)?;
            (Step::Member(name), after)
        } else {
            match member.split_at(member.find(['.', ':', '[']).unwrap_or(member.len())) {
                ("" | "*", _) => return Err(refusal()),
                (name, after) => (Step::Member(name), after),
            }
        };
        steps.push(step);
        rest = after;
    }
    Ok(steps)
}

fn descend<'a>(
    values: &ArrayRef,
    as_text: bool,
    steps_of: impl Fn(usize) -> Result<Option<Vec<Step<'a>>>>,
) -> Result<ArrayRef> {
    let values = texts(values)?;
    let found = values.iter().enumerate().map(|(row, json)| {
        let Some((json, steps)) = json.zip(steps_of(row)?) else {
            return Ok(None);
        };
        let found = steps
            .iter()
            .try_fold(parsed(json)?, |json, step| match *step {
                Step::Member(name) => Some(
                    serde_json::from_str::<BTreeMap<String, &RawValue>>(json)
                        .ok()?
                        .get(name)?
                        .get(),
                ),
                Step::Item(position) => {
                    let items = items(json)?;
                    let position = if position < 0 {
                        position + items.len() as i64
                    } else {
                        position
                    };
                    Some(items.get(usize::try_from(position).ok()?)?.get())
                }
            });
        Ok(if as_text {
            found.and_then(unquoted)
        } else {
            found.map(Cow::Borrowed)
        })
    });
    Ok(Arc::new(found.collect::<Result<StringViewArray>>()?))
}

fn encode_all(values: &ArrayRef) -> ArrayRef {
    let nulls = values.logical_nulls();
    let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    let encoded = (0..values.len()).map(|row| is_valid(row).then(|| encode(values, row)));
    Arc::new(StringViewArray::from_iter(encoded))
}

fn encode(values: &dyn Array, row: usize) -> String {
    let quote = |text: &str| serde_json::Value::from(text).to_string();
    let join = |parts: Vec<String>| parts.join(",");
    match values.data_type() {
        _ if values.is_null(row) => "null".to_owned(),
        DataType::List(_) => {
            let items = values.as_list::<i32>().value(row);
            format!(
                "[{}]",
                join((0..items.len()).map(|item| encode(&items, item)).collect())
            )
        }
        DataType::Struct(fields) => {
            let members = fields.iter().zip(values.as_struct().columns());
            let member = |(field, column): (&arrow::datatypes::FieldRef, &ArrayRef)| {
                format!("{}:{}", quote(field.name()), encode(column, row))
            };
            format!("{{{}}}", join(members.map(member).collect()))
        }
        DataType::Map(..) => {
            let entries = values.as_map().value(row);
            let key = |entry| quote(&value_text(entries.column(0), entry).unwrap_or_default());
            let member = |entry| format!("{}:{}", key(entry), encode(entries.column(1), entry));
            format!("{{{}}}", join((0..entries.len()).map(member).collect()))
        }
        plain => match value_text(values, row) {
            None => "null".to_owned(),
            // NaN and the infinities have no JSON number.
            Some(text)
                if (plain.is_numeric() || *plain == DataType::Boolean) && parsed(&text).is_ok() =>
            {
                text
            }
            Some(text) => quote(&text),
        },
    }
}
