//! Rewrites calls, as other engines spell them, into calls of the functions that exist.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, Value, visit_expressions_mut,
};

use super::databend;
use super::mysql_format::is_mysqls;
use super::synonyms::{RENAMES, TEMPLATES};
use super::unit::Unit;
use crate::sql::error::{Result, unsupported};
use crate::sql::parse;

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
        .chain(["date_format", "str_to_date", "getvariable", "multi_if"])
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
        ("dayofweek" | "weekday", _) => Err(unsupported(format!(
            "engines disagree on what {name} counts from; use isodow(d), where Monday is 1, or extract(dow FROM d), where Sunday is 0"
        ))),
        ("date_add" | "date_sub" | "adddate" | "subdate", [_, _]) => {
            let time = as_time(args.remove(0));
            args.insert(0, time);
            expand(&name, function, args)
        }
        _ if databend::is_choice(&name, args.len()) => Ok(databend::choice(args)),
        ("getvariable", [name]) if string(name).is_some() => Ok(call(
            &format!("@{}", string(name).unwrap_or_default().to_lowercase()),
            Vec::new(),
        )),
        ("date_format" | "str_to_date", [_, format]) => {
            let ours = match (name.as_str(), string(format).is_some_and(is_mysqls)) {
                ("date_format", true) => "mysql_date_format",
                ("date_format", false) => "to_char",
                (_, true) => "mysql_str_to_date",
                (_, false) => "to_timestamp",
            };
            Ok(call(ours, args))
        }
        _ => expand(&name, function, args),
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
        filled => Ok(filled),
    }
}
