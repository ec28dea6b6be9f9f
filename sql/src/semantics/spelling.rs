//! Rewrites calls, as other engines spell them, into calls of the functions that exist.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    CaseWhen, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Value,
};
use upfuse_syntax::{call, fill, unnamed};

use super::synonyms::{RENAMES, TEMPLATES};
use crate::error::{Result, unsupported};
use crate::functions::time::Unit;

/// Functions whose first argument may be a bare unit, as in `date_trunc(MONTH, d)`.
const TAKING_UNITS: &[&str] = &[
    "date_add",
    "date_diff",
    "date_part",
    "date_sub",
    "date_trunc",
    "dateadd",
    "datediff",
    "get_format",
    "timestampadd",
    "timestampdiff",
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    let templates = TEMPLATES
        .iter()
        .flat_map(|(names, ..)| names.iter().copied());
    templates
        .chain(RENAMES.iter().map(|(name, _)| *name))
        .chain(["getvariable", "multi_if"])
}

fn text(value: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(value.into()))
}

/// Rewrites a call, whose name is in lower case, to the functions that exist.
pub(super) fn translate(mut function: Function) -> Result<Expr> {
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
        _ if is_choice(&name, args.len()) => Ok(choice(args)),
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
        && (list.args.len() == 3 || matches!(&*name, "date_trunc" | "date_part" | "get_format"))
        && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(first))) = list.args.first_mut()
        && let Expr::Identifier(word) = first
        && word.quote_style.is_none()
        && (Unit::named(&word.value).is_some() || name == "get_format")
    {
        *first = text(word.value.to_lowercase());
    }
}

/// Applies a template if one fits; otherwise gives `function` its `args` back.
fn expand(name: &str, mut function: Function, args: Vec<Expr>) -> Result<Expr> {
    let fits =
        |(names, count, _): &&(&[&str], usize, &str)| names.contains(&name) && *count == args.len();
    let Some((.., template)) = TEMPLATES.iter().find(fits) else {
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

/// Whether the call is `if(condition, value, condition, value, ..., otherwise)`.
fn is_choice(name: &str, arguments: usize) -> bool {
    matches!(name, "if" | "multi_if") && arguments >= 3 && arguments % 2 == 1
}

fn choice(mut args: Vec<Expr>) -> Expr {
    let else_result = args.pop().map(Box::new);
    let mut args = args.into_iter();
    let conditions = std::iter::from_fn(|| {
        Some(CaseWhen {
            condition: args.next()?,
            result: args.next()?,
        })
    });
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: conditions.collect(),
        else_result,
    }
}
