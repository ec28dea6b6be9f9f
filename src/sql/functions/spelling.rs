//! The names that Databend, MySQL and DuckDB have for what DataFusion can already do.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, Value, visit_expressions_mut,
};

use super::calendar::Unit;
use super::databend;
use crate::sql::error::{Result, unsupported};
use crate::sql::parse;

/// The same function under another name.
const RENAMES: &[(&str, &str)] = &[
    ("approx_count_distinct", "approx_distinct"),
    ("approx_quantile", "approx_percentile_cont"),
    ("ceiling", "ceil"),
    ("datetrunc", "date_trunc"),
    ("first", "first_value"),
    ("from_unixtime", "to_timestamp"),
    ("gen_random_uuid", "uuid"),
    ("get", "json_get"),
    ("get_path", "json_extract"),
    ("is_nan", "isnan"),
    ("json_extract_path_text", "json_extract_string"),
    ("last", "last_value"),
    ("lcase", "lower"),
    ("len", "length"),
    ("list", "array_agg"),
    ("listagg", "string_agg"),
    ("mid", "substr"),
    ("rand", "random"),
    ("regexp_matches", "regexp_like"),
    ("split", "string_to_array"),
    ("std", "stddev_pop"),
    ("str_to_timestamp", "to_timestamp"),
    ("strftime", "to_char"),
    ("string_split", "string_to_array"),
    ("strlen", "octet_length"),
    ("strptime", "to_timestamp"),
    ("to_datetime", "to_timestamp"),
    ("to_unix_timestamp", "to_unixtime"),
    ("truncate", "trunc"),
    ("tuple", "struct"),
    ("typeof", "arrow_typeof"),
    ("ucase", "upper"),
    ("variance", "var_samp"),
];

/// Names, the number of arguments, and what a call means. Each argument appears once, so that
/// nested calls cannot multiply.
const TEMPLATES: &[(&[&str], usize, &str)] = &[
    (&["add_days"], 2, "date_add('day', $2, $1)"),
    (&["add_hours"], 2, "date_add('hour', $2, to_timestamp($1))"),
    (
        &["add_minutes"],
        2,
        "date_add('minute', $2, to_timestamp($1))",
    ),
    (&["add_months"], 2, "date_add('month', $2, $1)"),
    (
        &["add_seconds"],
        2,
        "date_add('second', $2, to_timestamp($1))",
    ),
    (&["add_years"], 2, "date_add('year', $2, $1)"),
    (
        &["arg_max", "max_by"],
        2,
        "first_value($1 ORDER BY $2 DESC NULLS LAST)",
    ),
    (
        &["arg_min", "min_by"],
        2,
        "first_value($1 ORDER BY $2 ASC NULLS LAST)",
    ),
    (
        &["count_if", "countif"],
        1,
        "count(CASE WHEN $1 THEN 1 END)",
    ),
    (&["sum_if"], 2, "sum(CASE WHEN $2 THEN $1 END)"),
    (
        &["current_date", "curdate", "today"],
        0,
        "CAST(now() AS DATE)",
    ),
    (&["current_time", "curtime"], 0, "CAST(now() AS TIME)"),
    (
        &["convert_tz"],
        3,
        "to_local_time((to_local_time(to_timestamp($1)) AT TIME ZONE $2) AT TIME ZONE $3)",
    ),
    (
        &["regexp_extract", "regexp_substr"],
        2,
        "(regexp_match($1, '(' || $2 || ')'))[1]",
    ),
    (
        &["regexp_extract"],
        3,
        "(regexp_match($1, '(' || $2 || ')'))[$3 + 1]",
    ),
    (&["date", "to_date"], 1, "CAST($1 AS DATE)"),
    (&["date_add", "adddate"], 2, "$1 + $2"),
    (&["date_sub", "subdate"], 2, "$1 - $2"),
    (&["date_sub"], 3, "date_add($1, -($2), $3)"),
    (&["dateadd", "timestampadd"], 3, "date_add($1, $2, $3)"),
    (&["datediff"], 2, "date_diff('day', $2, $1)"),
    (&["datediff"], 3, "date_diff($1, $2, $3)"),
    (&["dayname"], 1, "to_char($1, '%A')"),
    (&["epoch"], 1, "date_part('epoch', $1)"),
    (&["from_base64"], 1, "decode($1, 'base64')"),
    (&["hex"], 1, "upper(encode($1, 'hex'))"),
    (&["if", "iff"], 3, "CASE WHEN $1 THEN $2 ELSE $3 END"),
    (&["ifnull"], 2, "coalesce($1, $2)"),
    (&["is_not_null"], 1, "$1 IS NOT NULL"),
    (&["isnull", "is_null"], 1, "$1 IS NULL"),
    (
        &["last_day"],
        1,
        "date_add('day', -1, date_add('month', 1, CAST(date_trunc('month', $1) AS DATE)))",
    ),
    (&["locate"], 2, "strpos($2, $1)"),
    (&["mod"], 2, "$1 % $2"),
    (&["monthname"], 1, "to_char($1, '%B')"),
    (&["sign"], 1, "CAST(signum($1) AS INT)"),
    (&["space"], 1, "repeat(' ', $1)"),
    (&["subtract_days"], 2, "date_add('day', -($2), $1)"),
    (&["subtract_months"], 2, "date_add('month', -($2), $1)"),
    (&["subtract_years"], 2, "date_add('year', -($2), $1)"),
    (&["to_boolean"], 1, "CAST($1 AS BOOLEAN)"),
    (&["to_float64"], 1, "CAST($1 AS DOUBLE)"),
    (&["to_int32"], 1, "CAST($1 AS INT)"),
    (&["to_int64"], 1, "CAST($1 AS BIGINT)"),
    (&["to_monday"], 1, "CAST(date_trunc('week', $1) AS DATE)"),
    (&["to_start_of_day"], 1, "date_trunc('day', $1)"),
    (&["to_start_of_hour"], 1, "date_trunc('hour', $1)"),
    (&["to_start_of_minute"], 1, "date_trunc('minute', $1)"),
    (
        &["to_start_of_month"],
        1,
        "CAST(date_trunc('month', $1) AS DATE)",
    ),
    (
        &["to_start_of_quarter"],
        1,
        "CAST(date_trunc('quarter', $1) AS DATE)",
    ),
    (
        &["to_start_of_year"],
        1,
        "CAST(date_trunc('year', $1) AS DATE)",
    ),
    (&["to_string", "to_varchar"], 1, "CAST($1 AS STRING)"),
    (&["to_uint64"], 1, "CAST($1 AS BIGINT UNSIGNED)"),
    (&["tomorrow"], 0, "date_add('day', 1, CAST(now() AS DATE))"),
    (&["unhex", "from_hex"], 1, "decode($1, 'hex')"),
    (&["uniq"], 1, "count(DISTINCT $1)"),
    (&["unix_timestamp"], 0, "to_unixtime(now())"),
    (&["unix_timestamp"], 1, "to_unixtime(to_timestamp($1))"),
    (
        &["yesterday"],
        0,
        "date_add('day', -1, CAST(now() AS DATE))",
    ),
];

/// Functions whose first argument may be a bare unit, as in `date_trunc(MONTH, d)`.
const TAKING_UNITS: &[&str] = &[
    "date_add",
    "date_diff",
    "date_part",
    "date_sub",
    "date_trunc",
    "dateadd",
    "datediff",
    "timestampadd",
    "timestampdiff",
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    let templates = TEMPLATES
        .iter()
        .chain(databend::TEMPLATES)
        .flat_map(|(names, ..)| names.iter().copied());
    templates
        .chain(RENAMES.iter().map(|(name, _)| *name))
        .chain([
            "group_concat",
            "json_object",
            "date_format",
            "str_to_date",
            "sha2",
            "getvariable",
            "multi_if",
        ])
}

fn unnamed(expr: Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))
}

fn text(value: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(value.into()))
}

pub(crate) fn call(name: &str, args: Vec<Expr>) -> Expr {
    Expr::Function(Function {
        name: vec![Ident::new(name)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: args.into_iter().map(unnamed).collect(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// Puts `args` in place of `$1`, `$2` and so on.
pub(crate) fn fill(template: &str, args: Vec<Expr>) -> Result<Expr> {
    let mut args: Vec<_> = args.into_iter().map(Some).collect();
    let mut filled = parse::expression(template)?;
    _ = visit_expressions_mut(&mut filled, |part| {
        if let Expr::Value(literal) = part
            && let Value::Placeholder(name) = &literal.value
            && let Some(arg) = name[1..]
                .parse()
                .ok()
                .and_then(|number: usize| args.get_mut(number - 1)?.take())
        {
            *part = arg;
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(filled)
}

/// Rewrites a call, whose name is in lower case, to the functions that exist.
pub(crate) fn translate(mut function: Function) -> Result<Expr> {
    let name = function.name.to_string();
    quote_unit(&mut function);
    if function.parameters != FunctionArguments::None {
        return Err(unsupported(format!(
            "{name}(...)(...) is not supported; give all arguments in one list"
        )));
    }
    let rename = |function: &mut Function, to: &str| function.name = vec![Ident::new(to)].into();
    if let Some((_, ours)) = RENAMES.iter().find(|(theirs, _)| *theirs == name) {
        rename(&mut function, ours);
    }
    let FunctionArguments::List(list) = &mut function.args else {
        return expand(&name, function, Vec::new());
    };
    if name == "count" && list.args.is_empty() {
        list.args
            .push(FunctionArg::Unnamed(FunctionArgExpr::Wildcard));
    }
    if name == "count" && list.args.len() > 1 {
        let mut key = call(super::rows::COMPLETE_ROW_KEY, Vec::new());
        if let Expr::Function(Function {
            args: FunctionArguments::List(values),
            ..
        }) = &mut key
        {
            values.args = std::mem::take(&mut list.args);
        }
        list.args = vec![unnamed(key)];
    }
    if name == "group_concat" || name == "string_agg" || name == "listagg" {
        join_text(list)?;
        rename(&mut function, "string_agg");
        return Ok(Expr::Function(function));
    }
    let is_plain =
        |arg: &FunctionArg| matches!(arg, FunctionArg::Unnamed(FunctionArgExpr::Expr(_)));
    if !list.args.iter().all(is_plain)
        || list.duplicate_treatment.is_some()
        || !list.clauses.is_empty()
    {
        return Ok(Expr::Function(function));
    }
    let args = list.args.drain(..).filter_map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    let mut args: Vec<Expr> = args.collect();
    if let [unit, _, time] = &mut args[..]
        && ["date_add", "date_sub", "dateadd", "timestampadd"].contains(&name.as_str())
        && string(unit)
            .and_then(Unit::named)
            .is_some_and(Unit::is_below_a_day)
    {
        *time = call("to_timestamp", vec![time.clone()]);
    }
    match (name.as_str(), &args[..]) {
        ("sum" | "avg", [value]) if is_condition(value) => {
            expand(&name, function, vec![fill("CAST($1 AS BIGINT)", args)?])
        }
        ("dayofweek" | "weekday", _) => Err(unsupported(format!(
            "engines disagree on what {name} counts from; use isodow(d), where Monday is 1, or extract(dow FROM d), where Sunday is 0"
        ))),
        ("date_add" | "date_sub" | "adddate" | "subdate", [_, _]) => {
            let time = as_time(args.remove(0));
            args.insert(0, time);
            expand(&name, function, args)
        }
        ("sha2", [_, bits])
            if ["224", "256", "384", "512"].contains(&bits.to_string().as_str()) =>
        {
            fill(&format!("encode(sha{bits}($1), 'hex')"), args)
        }
        _ if databend::is_choice(&name, args.len()) => Ok(databend::choice(args)),
        ("json_object", _) => Ok(call("to_json", vec![call("named_struct", args)])),
        ("getvariable", [name]) if string(name).is_some() => Ok(call(
            &format!("@{}", string(name).unwrap_or_default().to_lowercase()),
            Vec::new(),
        )),
        ("date_format" | "str_to_date", [_, format]) => {
            args[1] =
                string(format).map_or_else(|| format.clone(), |format| text(strftime(format)));
            Ok(call(
                if name == "date_format" {
                    "to_char"
                } else {
                    "to_timestamp"
                },
                args,
            ))
        }
        _ => expand(&name, function, args),
    }
}

/// `sum(a > b)` counts the rows where it holds.
fn is_condition(expr: &Expr) -> bool {
    use datafusion::sql::sqlparser::ast::BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    match expr {
        Expr::Nested(inner) => is_condition(inner),
        Expr::BinaryOp { op, .. } => matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or),
        _ => matches!(
            expr,
            Expr::IsNull(_)
                | Expr::IsNotNull(_)
                | Expr::InList { .. }
                | Expr::Between { .. }
                | Expr::Like { .. }
        ),
    }
}

/// A string literal that an interval is added to is a date or a timestamp.
pub(crate) fn as_time(expr: Expr) -> Expr {
    let data_type = match string(&expr).map(str::len) {
        Some(..=10) => DataType::Date,
        Some(_) => DataType::Datetime(None),
        None => return expr,
    };
    Expr::Cast {
        kind: CastKind::Cast,
        expr: Box::new(expr),
        data_type,
        format: None,
    }
}

fn string(expr: &Expr) -> Option<&str> {
    let Expr::Value(literal) = expr else {
        return None;
    };
    let Value::SingleQuotedString(text) = &literal.value else {
        return None;
    };
    Some(text)
}

/// Turns the bare unit of `date_trunc(MONTH, d)` into a string.
pub(crate) fn quote_unit(function: &mut Function) {
    let name = function.name.to_string().to_lowercase();
    if let FunctionArguments::List(list) = &mut function.args
        && TAKING_UNITS.contains(&name.as_str())
        && (list.args.len() == 3 || matches!(name.as_str(), "date_trunc" | "date_part"))
        && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(first))) = list.args.first_mut()
        && let Expr::Identifier(word) = first
        && word.quote_style.is_none()
        && Unit::named(&word.value).is_some()
    {
        *first = text(word.value.to_lowercase());
    }
}

/// `%i`, which only MySQL has, shows that a format is in its letters rather than strftime's.
fn strftime(format: &str) -> String {
    if !format.contains("%i") {
        return format.to_owned();
    }
    let letters = [
        ("%M", "%B"),
        ("%i", "%M"),
        ("%s", "%S"),
        ("%h", "%I"),
        ("%W", "%A"),
        ("%f", "%6f"),
    ];
    let translate = |part: &str| {
        letters
            .iter()
            .fold(part.to_owned(), |part, (from, to)| part.replace(from, to))
    };
    format
        .split("%%")
        .map(translate)
        .collect::<Vec<_>>()
        .join("%%")
}

/// `group_concat(x [SEPARATOR s])` and `string_agg(x [, s])` join values of any type.
fn join_text(list: &mut FunctionArgumentList) -> Result<()> {
    use datafusion::sql::sqlparser::ast::FunctionArgumentClause::Separator;
    let separators = list
        .clauses
        .extract_if(.., |clause| matches!(clause, Separator(_)))
        .last();
    if list.args.len() == 1 {
        list.args.push(unnamed(match separators {
            Some(Separator(separator)) => Expr::value(separator),
            _ => text(","),
        }));
    }
    if let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(value))) = list.args.first_mut()
        // With DISTINCT, ORDER BY must repeat the argument exactly.
        && (list.duplicate_treatment.is_none() || list.clauses.is_empty())
    {
        *value = fill("CAST($1 AS STRING)", vec![value.clone()])?;
    }
    Ok(())
}

/// Applies a template if one fits; otherwise gives `function` its `args` back.
fn expand(name: &str, mut function: Function, args: Vec<Expr>) -> Result<Expr> {
    let fits =
        |(names, count, _): &&(&[&str], usize, &str)| names.contains(&name) && *count == args.len();
    let Some((.., template)) = TEMPLATES.iter().chain(databend::TEMPLATES).find(fits) else {
        if let FunctionArguments::List(list) = &mut function.args {
            list.args = args.into_iter().map(unnamed).collect();
        }
        return Ok(Expr::Function(function));
    };
    match fill(template, args)? {
        Expr::Function(filled) => Ok(Expr::Function(Function {
            name: filled.name,
            args: filled.args,
            ..function
        })),
        _ if function.over.is_some() || function.filter.is_some() => {
            Err(unsupported(format!("{name} is not an aggregate function")))
        }
        filled => Ok(filled),
    }
}
