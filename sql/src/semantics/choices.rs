//! CASE, and the functions that choose one of their arguments.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Case, Expr, Operator, lit, when};

use super::typing::Function;
use super::{Typing, comparison, json};
use crate::error::Result;
use crate::functions;

pub(super) const FUNCTIONS: &[Function] = &[
    (&["coalesce"], 1..=usize::MAX, first_known),
    (&["nvl", "ifnull"], 2..=2, first_known),
    (&["nvl2"], 3..=3, by_null),
    (&["nullif"], 2..=2, null_if),
    (&["greatest", "least"], 1..=usize::MAX, extreme),
];

pub(super) fn case(typing: &Typing, case: Case) -> Result<Expr> {
    let pairs = case.when_then_expr.into_iter();
    let (mut tests, mut results): (Vec<_>, Vec<_>) =
        pairs.map(|(test, result)| (*test, *result)).unzip();
    let operand = match case.expr {
        Some(operand) if comparison::members(&operand).is_some() => {
            comparison::refuse_volatile(std::slice::from_ref(&operand))?;
            let equals = |test| comparison::compare(typing, *operand.clone(), Operator::Eq, test);
            tests = tests.into_iter().map(equals).collect::<Result<_>>()?;
            None
        }
        Some(operand) => {
            tests.push(*operand);
            comparison::align(typing, &mut tests)?;
            // DataFusion compares these by their bits.
            if typing.type_of(&tests[0])?.is_floating() {
                let canonical = tests.into_iter().map(|test| typing.comparable(test));
                tests = canonical.collect::<Result<_>>()?;
            }
            tests.pop().map(Box::new)
        }
        None => {
            let conditions = tests.into_iter().map(|test| typing.condition(test));
            tests = conditions.collect::<Result<_>>()?;
            // Without an operand, DataFusion runs a condition once to learn if NULL can come out.
            tests
                .iter()
                .any(Expr::is_volatile)
                .then(|| Box::new(lit(true)))
        }
    };
    results.extend(case.else_expr.map(|otherwise| *otherwise));
    let is_json = json::unify(typing, &mut results)?;
    let otherwise = (results.len() > tests.len())
        .then(|| results.pop())
        .flatten();
    let pairs = tests.into_iter().zip(results);
    let case = Expr::Case(Case::new(
        operand,
        pairs
            .map(|(test, result)| (Box::new(test), Box::new(result)))
            .collect(),
        otherwise.map(Box::new),
    ));
    Ok(json::marked_if(is_json, case))
}

fn first_known(typing: &Typing, _: &str, mut values: Vec<Expr>) -> Result<Expr> {
    let is_json = json::unify(typing, &mut values)?;
    Ok(json::marked_if(
        is_json,
        typing.builtin("coalesce", values)?,
    ))
}

fn by_null(typing: &Typing, _: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let is_json = json::unify(typing, &mut args[1..])?;
    let (known, test) = (args.remove(1), args.remove(0));
    let chosen = when(test.is_not_null(), known).otherwise(args.remove(0))?;
    Ok(json::marked_if(is_json, chosen))
}

/// The result has the type of the first argument, whatever it is compared as.
fn null_if(typing: &Typing, _: &str, args: Vec<Expr>) -> Result<Expr> {
    let mut aligned = args.clone();
    comparison::align(typing, &mut aligned)?;
    let found = typing.type_of(&args[0])?;
    if aligned[0] == args[0] && !found.is_floating() && !found.is_null() {
        return typing.builtin("nullif", aligned);
    }
    let equal = aligned.remove(0).eq(aligned.remove(0));
    let chosen = when(equal, lit(ScalarValue::try_new_null(&found)?)).otherwise(args[0].clone())?;
    Ok(json::marked_if(json::is_json(typing, &args[0]), chosen))
}

/// MySQL gives NULL if any argument is; DuckDB passes over NULL.
fn extreme(typing: &Typing, name: &str, mut values: Vec<Expr>) -> Result<Expr> {
    json::refuse(typing, name, &values)?;
    if typing.unify(&mut values)?.is_null() {
        return Ok(values.remove(0));
    }
    let call = match typing.type_of(&values[0])? == functions::time::INTERVAL {
        true => functions::time::steps::extreme(name == "greatest").call(values),
        false => typing.builtin(name, values)?,
    };
    Ok(match call {
        Expr::ScalarFunction(call) if typing.is_mysql() => {
            functions::null_if_any(call.func).call(call.args)
        }
        other => other,
    })
}
