//! Aggregate functions, over groups and over windows.

mod call;
mod numbers;
mod syntax;
mod values;

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::{AggregateUDF, Expr};

pub(super) use call::{Call, Window};
pub(super) use syntax::syntax;

use super::Typing;
use crate::error::{Result, invalid};
use crate::functions;

/// `group_concat(value, ... SEPARATOR s)`, with the separator as the last argument.
const SEPARATED: &str = "\u{1f}group_concat";

/// Names, the numbers of arguments, and the rule.
type Aggregate = (
    &'static [&'static str],
    RangeInclusive<usize>,
    fn(Call, Vec<Expr>) -> Result<Expr>,
);

fn all() -> impl Iterator<Item = &'static Aggregate> {
    numbers::AGGREGATES.iter().chain(values::AGGREGATES)
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    let names = all().flat_map(|(names, ..)| names.iter().copied());
    names.filter(|name| *name != SEPARATED)
}

/// What stands for an aggregate function until its arguments have types.
pub(crate) fn declared(name: &str) -> Option<Arc<AggregateUDF>> {
    let plain = name.trim_end_matches(syntax::DESCENDING);
    let is_known = all().any(|(names, ..)| names.contains(&plain));
    is_known.then(|| functions::aggregate::placeholder(name))
}

pub(super) fn plan(typing: &Typing, call: AggregateFunction) -> Result<Expr> {
    let given = call.params;
    let is_nested = |part: &Expr| {
        Ok(matches!(
            part,
            Expr::AggregateFunction(_) | Expr::WindowFunction(_)
        ))
    };
    for arg in &given.args {
        if arg.exists(is_nested)? {
            return Err(invalid(
                "an aggregate cannot hold another or a window function; compute the inner one in a subquery",
            ));
        }
    }
    let call = Call {
        typing,
        name: call.func.name(),
        distinct: given.distinct,
        filter: given.filter,
        order_by: given.order_by,
        ignores_nulls: given.null_treatment == Some(NullTreatment::IgnoreNulls),
        descends: false,
        window: None,
    };
    apply(call, given.args)
}

/// Gives a call to its rule.
pub(super) fn apply(mut call: Call, args: Vec<Expr>) -> Result<Expr> {
    if let Some(name) = call.name.strip_suffix(syntax::DESCENDING) {
        (call.name, call.descends) = (name, true);
    }
    let fits = |(names, counts, _): &&Aggregate| {
        names.contains(&call.name) && counts.contains(&args.len())
    };
    match all().find(fits) {
        Some((.., rule)) => rule(call, args),
        None => Err(invalid(format!(
            "{} does not take {} arguments",
            call.name.trim_start_matches('\u{1f}'),
            args.len()
        ))),
    }
}
