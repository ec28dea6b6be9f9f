//! Builds the syntax of calls and other expressions.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    Value,
};

use crate::error::Result;
use crate::walk::visit_expressions_mut;

/// Wraps an expression as a positional argument.
pub fn unnamed(expr: Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))
}

/// Builds the literal that holds `value`.
pub fn string_literal(value: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(value.into()))
}

/// Builds `name(args)`.
pub fn call(name: &str, args: Vec<Expr>) -> Expr {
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
pub fn fill(template: &str, args: Vec<Expr>) -> Result<Expr> {
    let mut args: Vec<_> = args.into_iter().map(Some).collect();
    let mut filled = crate::expression(template)?;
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
