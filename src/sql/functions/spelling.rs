//! Rewrites calls, as other engines spell them, into calls of the functions that exist.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    Value, visit_expressions_mut,
};

use super::databend;
use super::synonyms::{RENAMES, TEMPLATES};
use super::time::Unit;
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
        .chain(["getvariable", "multi_if"])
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
    let args: Vec<Expr> = args.collect();
    match (name.as_str(), &args[..]) {
        _ if databend::is_choice(&name, args.len()) => Ok(databend::choice(args)),
        ("getvariable", [name]) if string(name).is_some() => Ok(call(
            &format!("@{}", string(name).unwrap_or_default().to_lowercase()),
            Vec::new(),
        )),
        _ => expand(&name, function, args),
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
