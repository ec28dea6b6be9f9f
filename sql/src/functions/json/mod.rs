//! Functions on JSON, which is text in a field with Arrow's `arrow.json` mark.
//!
//! Every argument is a `Utf8View` unless a function says otherwise.

mod literal;
mod order;
mod path;
mod shape;
mod text;

pub(crate) use self::literal::literal_of;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewBuilder, BooleanArray, Float64Array, Int64Array,
    StringViewArray, StringViewBuilder,
};
use arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};

pub(crate) use path::is_path;
pub(crate) use text::{write_array, write_object};

use upfuse_formats::output::JsonColumn;

use self::path::Path;
use self::text::{Kind, checked, kind, write_as_mysql};
use super::scalar::{Scalar, strict_cast};
use crate::error::{Failure, Result, invalid};

/// The name of [`extract`] for one member or item.
pub(crate) const MEMBER: &str = "json_get";

pub(crate) fn value_at(texts: &StringViewArray, row: usize) -> Option<&str> {
    texts.is_valid(row).then(|| texts.value(row))
}

pub(crate) fn is_valid(text: &str) -> bool {
    checked(text).is_ok()
}

/// `write` returns whether the row has a value.
fn written(
    rows: usize,
    mut write: impl FnMut(usize, &mut String) -> Result<bool>,
) -> Result<ArrayRef> {
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(rows), String::new());
    for row in 0..rows {
        text.clear();
        match write(row, &mut text)? {
            true => texts.try_append_value(&text)?,
            false => texts.append_null(),
        }
    }
    Ok(Arc::new(texts.finish()))
}

fn rewritten(
    texts: &ArrayRef,
    write: impl Fn(&str, &mut String) -> Result<bool>,
) -> Result<ArrayRef> {
    let texts = texts.as_string_view();
    written(texts.len(), |row, out| {
        value_at(texts, row).map_or(Ok(false), |text| write(text, out))
    })
}

fn to_text(
    name: &str,
    write: impl Fn(&str, &mut String) -> Result<bool> + Send + Sync + 'static,
) -> Scalar {
    let body = move |args: &[ArrayRef]| rewritten(&args[0], &write);
    Scalar::of_arrays(name, 1..=1, |_| DataType::Utf8View, body)
}

fn to_value<A: Array + FromIterator<Option<T>> + 'static, T>(
    name: &str,
    returns: DataType,
    each: impl Fn(&str) -> Result<Option<T>> + Send + Sync + 'static,
) -> Arc<ScalarUDF> {
    let body = move |args: &[ArrayRef]| {
        let texts = args[0].as_string_view().iter();
        let values = texts.map(|text| text.map_or(Ok(None), &each));
        Ok(Arc::new(values.collect::<Result<A>>()?) as ArrayRef)
    };
    Scalar::of_arrays(name, 1..=1, move |_| returns.clone(), body).shared()
}

fn in_dialect(name: &str, is_mysql: bool) -> String {
    format!("{}{name}", if is_mysql { "mysql_" } else { "" })
}

/// The same text, marked as JSON or not.
pub(crate) fn mark(is_json: bool) -> Arc<ScalarUDF> {
    let name = if is_json { "as_json" } else { "as_text" };
    let same = |call: &ScalarFunctionArgs| Ok(call.args[0].clone());
    let function = Scalar::new(name, 1..=1, |types| types[0].clone(), same);
    if is_json {
        function.giving_json()
    } else {
        function
    }
    .shared()
}

fn write_parsed(text: &str, out: &mut String) -> Result<bool> {
    text::write_compact(checked(text)?, out);
    Ok(true)
}

pub(crate) fn parse(is_try: bool) -> Arc<ScalarUDF> {
    let function = match is_try {
        true => to_text("try_parse_json", |text, out| {
            Ok(write_parsed(text, out).is_ok())
        }),
        false => to_text("parse_json", write_parsed),
    };
    function.giving_json().shared()
}

fn encoded(values: &ArrayRef) -> Result<ArrayRef> {
    let (column, nulls) = (JsonColumn::new(values, false), values.logical_nulls());
    written(values.len(), |row, out| {
        column.write(row, out);
        Ok(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)))
    })
}

/// A value of any type as JSON; text becomes a string.
pub(crate) fn encode() -> Arc<ScalarUDF> {
    let body = |args: &[ArrayRef]| encoded(&args[0]);
    (Scalar::of_arrays("to_json", 1..=1, |_| DataType::Utf8View, body).giving_json()).shared()
}

/// The text of a time as MySQL puts it into JSON: no offset, and six digits after the point.
pub(crate) fn mysql_time() -> Arc<ScalarUDF> {
    let write = |time: &str, out: &mut String| {
        let clock = time.find(':').unwrap_or(0);
        let end = time[clock..]
            .find(['+', '-', 'Z'])
            .map_or(time.len(), |at| clock + at);
        let (whole, digits) = time[..end].split_once('.').unwrap_or((&time[..end], ""));
        out.extend([
            "\"",
            whole,
            ".",
            digits,
            &"000000"[digits.len().min(6)..],
            "\"",
        ]);
        Ok(true)
    };
    to_text("mysql_json_time", write).giving_json().shared()
}

/// Values of any type for a JSON column. Text must be JSON already.
pub(crate) fn to_json_text(values: &ArrayRef) -> Result<ArrayRef> {
    match values.data_type().is_string() {
        true => rewritten(&strict_cast(values, &DataType::Utf8View)?, write_parsed),
        false => encoded(values),
    }
}

/// What paths lead to: one value, or an array if there can be several. With `takes_key`, the
/// second argument is what follows `->`, which may be a BIGINT.
pub(crate) fn extract(takes_key: bool, is_mysql: bool) -> Arc<ScalarUDF> {
    fn paths(
        keys: &[ArrayRef],
        row: usize,
        takes_key: bool,
        is_mysql: bool,
    ) -> Result<Option<Vec<Path<'_>>>> {
        let paths = keys.iter().map(|keys| {
            // A constant has one row.
            let row = row.min(keys.len() - 1);
            keys.is_valid(row).then(|| match keys.as_string_view_opt() {
                Some(keys) if takes_key => Path::of_key(keys.value(row), is_mysql),
                Some(keys) => Path::parse(keys.value(row), is_mysql),
                None => Ok(Path::item(keys.as_primitive::<Int64Type>().value(row))),
            })
        });
        paths.collect::<Option<Result<_>>>().transpose()
    }
    let body = move |call: &ScalarFunctionArgs| {
        let values = call.args[0].to_array(call.number_rows)?;
        let keys = call.args[1..].iter().map(|keys| keys.to_array(1));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let varies = keys.iter().any(|keys| keys.len() > 1);
        let (values, mut current, mut found) = (values.as_string_view(), None, Vec::new());
        let results = written(values.len(), |row, out| {
            if row == 0 || varies {
                current = paths(&keys, row, takes_key, is_mysql)?;
            }
            let Some((json, paths)) = value_at(values, row).zip(current.as_ref()) else {
                return Ok(false);
            };
            found.clear();
            paths
                .iter()
                .try_for_each(|path| path.find(json, &mut found))?;
            match &paths[..] {
                [path] if !path.has_wildcard() => out.extend(found.first().copied()),
                _ => write_array(found.iter().copied().map(Some), out),
            }
            Ok(!found.is_empty())
        });
        Ok(ColumnarValue::Array(results?))
    };
    let name = in_dialect(if takes_key { MEMBER } else { "json_extract" }, is_mysql);
    (Scalar::new(&name, 2..=usize::MAX, |_| DataType::Utf8View, body).giving_json()).shared()
}

/// A string without its quotes, and any other value as its text. `null` is NULL, except to MySQL.
pub(crate) fn unquote(is_mysql: bool) -> Arc<ScalarUDF> {
    let write = move |json: &str, out: &mut String| {
        match kind(json) {
            Kind::Array | Kind::Object if is_mysql => write_as_mysql(json, out),
            _ => out.push_str(&text::unquoted(json)),
        }
        Ok(is_mysql || kind(json) != Kind::Null)
    };
    to_text(&in_dialect("json_unquote", is_mysql), write).shared()
}

/// The same for text that need not be JSON: only what stands in quotes changes.
pub(crate) fn unquote_text() -> Arc<ScalarUDF> {
    let write = |text: &str, out: &mut String| {
        match text.len() > 1 && text.starts_with('"') && text.ends_with('"') {
            true => out.push_str(&text::unquoted(checked(text)?)),
            false => out.push_str(text),
        }
        Ok(true)
    };
    to_text("unquote", write).shared()
}

/// The text that MySQL prints.
pub(crate) fn printed_as_mysql(values: &ArrayRef) -> Result<ArrayRef> {
    rewritten(&strict_cast(values, &DataType::Utf8View)?, |json, out| {
        write_as_mysql(json, out);
        Ok(true)
    })
}

pub(crate) fn mysql_text() -> Arc<ScalarUDF> {
    let body = |args: &[ArrayRef]| printed_as_mysql(&args[0]);
    Scalar::of_arrays("mysql_json_text", 1..=1, |_| DataType::Utf8View, body).shared()
}

/// Bytes that compare as the values do. With `as_numbers`, `null` is NULL, true is 1, and
/// everything else must be a number or a string that holds one.
pub(crate) fn sort_key(as_numbers: bool) -> Arc<ScalarUDF> {
    let body = move |args: &[ArrayRef]| {
        let (mut keys, mut key) = (BinaryViewBuilder::new(), Vec::new());
        for json in args[0].as_string_view() {
            let json = match json {
                Some(json) if as_numbers => digits(json)?,
                other => other.map(Cow::Borrowed),
            };
            key.clear();
            json.as_ref()
                .map(|json| order::write_key(json, 0, &mut key))
                .transpose()?;
            keys.append_option(json.map(|_| &key));
        }
        Ok(Arc::new(keys.finish()) as ArrayRef)
    };
    let name = if as_numbers {
        "json_number_order"
    } else {
        "json_order"
    };
    Scalar::of_arrays(name, 1..=1, |_| DataType::BinaryView, body).shared()
}

fn not_a_number(json: &str, wanted: &str) -> Failure {
    invalid(format!(
        "the JSON value {json:.80} is not {wanted}; take its text with ->> and cast that"
    ))
}

fn digits(json: &str) -> Result<Option<Cow<'_, str>>> {
    let text = text::unquoted(json);
    match kind(json) {
        Kind::Null => Ok(None),
        Kind::Boolean => Ok(Some(if text == "true" { "1" } else { "0" }.into())),
        Kind::Number => Ok(Some(text)),
        _ if kind(&text) == Kind::Number && is_valid(&text) => Ok(Some(text)),
        _ => Err(not_a_number(json, "a number")),
    }
}

/// A number, or a string that holds one, as a DOUBLE. An integer must keep all its digits.
pub(crate) fn number() -> Arc<ScalarUDF> {
    to_value::<Float64Array, _>("json_number", DataType::Float64, |json| {
        let Some(text) = digits(json)? else {
            return Ok(None);
        };
        let is_exact = |value: &f64| {
            value.is_finite()
                && text
                    .parse()
                    .ok()
                    .is_none_or(|whole: i128| *value as i128 == whole)
        };
        let value = text.parse().ok().filter(is_exact);
        value
            .map(Some)
            .ok_or_else(|| not_a_number(json, "a DOUBLE"))
    })
}

/// The value as text that a cast makes into `to`: see [`shape::shaped`].
pub(crate) fn shaped(name: &str, to: &DataType, is_try: bool) -> Arc<ScalarUDF> {
    let (shape, to) = (shape::shape_of(to), Field::new("", to.clone(), true));
    let body = move |call: &ScalarFunctionArgs| {
        let values = call.args[0].to_array(call.number_rows)?;
        let values: Vec<_> = values.as_string_view().iter().collect();
        Ok(ColumnarValue::Array(shape::shaped(&values, &to, is_try)?))
    };
    Scalar::new(name, 1..=1, move |_| shape.clone(), body).shared()
}

/// An array of its arguments, or an object of names and values in turn.
pub(crate) fn build(is_object: bool) -> Arc<ScalarUDF> {
    let body = move |call: &ScalarFunctionArgs| {
        let args = call.args.iter().map(|arg| arg.to_array(call.number_rows));
        let args = args.collect::<Result<Vec<_>, _>>()?;
        let args: Vec<_> = args.iter().map(AsArray::as_string_view).collect();
        let results = written(call.number_rows, |row, out| {
            let at = |position: usize| value_at(args[position], row);
            match is_object {
                true => write_object((0..args.len() / 2).map(|n| (at(2 * n), at(2 * n + 1))), out)?,
                false => write_array((0..args.len()).map(at), out),
            }
            Ok(true)
        });
        Ok(ColumnarValue::Array(results?))
    };
    let name = if is_object {
        "json_object"
    } else {
        "json_array"
    };
    (Scalar::new(name, 0..=usize::MAX, |_| DataType::Utf8View, body).giving_json()).shared()
}

pub(crate) fn valid() -> Arc<ScalarUDF> {
    to_value::<BooleanArray, _>("json_valid", DataType::Boolean, |text| {
        Ok(Some(is_valid(text)))
    })
}

pub(crate) fn contains() -> Arc<ScalarUDF> {
    let body = |args: &[ArrayRef]| {
        let pairs = args[0]
            .as_string_view()
            .iter()
            .zip(args[1].as_string_view());
        let holds = |(json, part)| order::contains(json, part, 0);
        let results = pairs.map(|(json, part)| json.zip(part).map(holds).transpose());
        Ok(Arc::new(results.collect::<Result<BooleanArray>>()?) as ArrayRef)
    };
    Scalar::of_arrays("json_contains", 2..=2, |_| DataType::Boolean, body).shared()
}

/// What a function calls the kinds of values.
pub(crate) struct KindNames {
    pub null: &'static str,
    pub boolean: &'static str,
    pub negative: &'static str,
    pub small: &'static str,
    /// An integer from 2³² on.
    pub large: &'static str,
    pub fraction: &'static str,
    pub string: &'static str,
    pub array: &'static str,
    pub object: &'static str,
}

pub(crate) fn kind_name(name: &str, names: &'static KindNames) -> Arc<ScalarUDF> {
    let write = |json: &str, out: &mut String| {
        out.push_str(match (kind(json), json.trim_ascii().parse::<u64>()) {
            (Kind::Null, _) => names.null,
            (Kind::Boolean, _) => names.boolean,
            (Kind::String, _) => names.string,
            (Kind::Array, _) => names.array,
            (Kind::Object, _) => names.object,
            (_, Ok(..=0xffff_ffff)) => names.small,
            (_, Ok(_)) => names.large,
            _ if json.trim_ascii().parse::<i64>().is_ok() => names.negative,
            _ => names.fraction,
        });
        Ok(true)
    };
    to_text(name, write).shared()
}

/// The number of items. Unless `of_arrays_only`, an object has its members and the rest 1.
pub(crate) fn length(of_arrays_only: bool) -> Arc<ScalarUDF> {
    let name = if of_arrays_only {
        "json_array_length"
    } else {
        "json_length"
    };
    to_value::<Int64Array, _>(name, DataType::Int64, move |json| {
        Ok(match kind(json) {
            Kind::Array => Some(text::items(json).count() as i64),
            _ if of_arrays_only => None,
            Kind::Object => Some(text::sorted_members(json).len() as i64),
            _ => Some(1),
        })
    })
}

/// The names of an object's members, as a JSON array.
pub(crate) fn keys(is_mysql: bool) -> Arc<ScalarUDF> {
    let write = move |json: &str, out: &mut String| {
        let members = match is_mysql {
            true => text::sorted_members(json),
            false => text::members(json).collect(),
        };
        out.push('[');
        for (position, (name, _)) in members.iter().enumerate() {
            out.extend((position > 0).then_some(','));
            text::write_string(name, out);
        }
        out.push(']');
        Ok(kind(json) == Kind::Object)
    };
    (to_text(&in_dialect("json_keys", is_mysql), write).giving_json()).shared()
}
