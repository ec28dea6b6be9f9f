//! A client's `date_format` and `str_to_date` take MySQL's letters. They get names of their own as
//! they are parsed, so that a view or a default means the same in whichever session it is read.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, ObjectNamePart, VisitMut, visit_expressions_mut};

const PREFIX: &str = "mysql_";
const FUNCTIONS: [&str; 2] = ["date_format", "str_to_date"];

/// The name that a client's call of `function` has here, if that is another.
pub(crate) fn own_name(function: &str) -> Option<String> {
    let mut functions = FUNCTIONS.iter();
    let differs = functions.any(|name| name.eq_ignore_ascii_case(function));
    differs.then(|| format!("{PREFIX}{function}"))
}

pub(crate) fn rename_calls(tree: &mut impl VisitMut) {
    for_each_call(tree, own_name);
}

/// An expression as the client wrote it, to name its column.
pub(crate) fn as_written(expr: &Expr) -> String {
    let text = expr.to_string();
    if !text.contains(PREFIX) {
        return text;
    }
    let mut expr = expr.clone();
    for_each_call(&mut expr, |name| {
        let written = name.strip_prefix(PREFIX)?;
        own_name(written).map(|_| written.to_owned())
    });
    expr.to_string()
}

fn for_each_call(tree: &mut impl VisitMut, new_name: impl Fn(&str) -> Option<String>) {
    _ = visit_expressions_mut(tree, |expr| {
        if let Expr::Function(call) = expr
            && let [ObjectNamePart::Identifier(name)] = &mut call.name.0[..]
            && let Some(new) = new_name(&name.value)
        {
            name.value = new;
        }
        ControlFlow::<()>::Continue(())
    });
}
