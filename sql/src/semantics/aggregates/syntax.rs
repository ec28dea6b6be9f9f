//! The clauses of a call. Each is brought to one form, or refused by a function that lacks it.

use datafusion::sql::sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArgumentList, FunctionArguments, Ident, OrderByExpr, OrderBySort,
};
use upfuse_syntax::string_literal;

use super::names;
use crate::error::{Result, invalid, unsupported};

const WINDOW_FUNCTIONS: &[&str] = &[
    "cume_dist",
    "dense_rank",
    "first_value",
    "lag",
    "last_value",
    "lead",
    "nth_value",
    "ntile",
    "percent_rank",
    "rank",
    "row_number",
];

/// Ends the name of a percentile that counts from the greatest value.
pub(super) const DESCENDING: &str = "\u{1f}descending";

const JOINING: &[&str] = &["group_concat", "listagg", "string_agg"];
/// Their values stand in WITHIN GROUP, or else first among the arguments.
const ORDERED_SET: &[&str] = &[
    "approx_percentile_cont",
    "approx_percentile_cont_with_weight",
    "approx_quantile",
    "mode",
    "percentile_cont",
    "percentile_disc",
    "quantile",
    "quantile_cont",
    "quantile_disc",
];
const TAKING_NULL_TREATMENT: &[&str] = &[
    "array_agg",
    "first_value",
    "lag",
    "last_value",
    "lead",
    "list",
    "nth_value",
];

fn unnamed(expr: Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))
}

pub(crate) fn syntax(mut expr: Expr) -> Result<Expr> {
    let Expr::Function(function) = &mut expr else {
        return Ok(expr);
    };
    let mut name = function.name.to_string();
    if name == "first" || name == "last" {
        name += "_value";
        function.name = vec![Ident::new(&name)].into();
    }
    let is_window = WINDOW_FUNCTIONS.contains(&name.as_str()) && function.over.is_some();
    let is_aggregate = !is_window && names().any(|known| known == name);
    refuse_clauses(function, &name, is_aggregate, is_window)?;
    let (true, FunctionArguments::List(list)) = (is_aggregate, &mut function.args) else {
        return Ok(expr);
    };
    let mut order = std::mem::take(&mut function.within_group);
    let mut separator = None;
    for clause in std::mem::take(&mut list.clauses) {
        match clause {
            FunctionArgumentClause::OrderBy(keys) if order.is_empty() => order = keys,
            FunctionArgumentClause::OrderBy(_) => {
                return Err(invalid(format!("{name} takes one ORDER BY")));
            }
            FunctionArgumentClause::Separator(given) if JOINING.contains(&name.as_str()) => {
                separator = Some(Expr::value(given));
            }
            other => list.clauses.push(other),
        }
    }
    resolve_positions(&mut order, list, &name)?;
    if ORDERED_SET.contains(&name.as_str()) && take_values(&mut order, list, &name)? {
        function.name = vec![Ident::new(format!("{name}{DESCENDING}"))].into();
    }
    // The rule for `group_concat` finds the separator last, if the call has one.
    if let Some(separator) = separator {
        list.args.push(unnamed(separator));
        function.name = vec![Ident::new(super::SEPARATED)].into();
    } else if list.args.len() == 1 && JOINING.contains(&name.as_str()) {
        list.args.push(unnamed(string_literal(",")));
        function.name = vec![Ident::new(super::SEPARATED)].into();
    }
    if name == "count" && list.args.is_empty() {
        (list.args).push(FunctionArg::Unnamed(FunctionArgExpr::Wildcard));
    }
    if !order.is_empty() {
        if function.over.is_some() {
            return Err(unsupported(format!(
                "{name} cannot have both its own ORDER BY and OVER; order the rows inside OVER"
            )));
        }
        list.clauses.push(FunctionArgumentClause::OrderBy(order));
    }
    Ok(expr)
}

/// DataFusion would drop these without a word.
fn refuse_clauses(call: &Function, name: &str, is_aggregate: bool, is_window: bool) -> Result<()> {
    let (args, treatment, clauses) = match &call.args {
        FunctionArguments::List(list) => {
            (&list.args[..], list.duplicate_treatment, &list.clauses[..])
        }
        _ => (&[][..], None, &[][..]),
    };
    let is_distinct = treatment == Some(DuplicateTreatment::Distinct);
    let has = |test: fn(&FunctionArgumentClause) -> bool| clauses.iter().any(test);
    let has_order = has(|clause| matches!(clause, FunctionArgumentClause::OrderBy(_)));
    let treats_nulls = call.null_treatment.is_some()
        || has(|clause| matches!(clause, FunctionArgumentClause::IgnoreOrRespectNulls(_)));
    let has_star = args.iter().any(|arg| {
        matches!(arg, FunctionArg::Unnamed(given) if !matches!(given, FunctionArgExpr::Expr(_)))
    });
    let counts_rows = name == "count"
        && !is_distinct
        && matches!(args, [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]);
    let takes_clauses = is_aggregate && name != "grouping";
    let refused = [
        (call.over.is_some() && !takes_clauses && !is_window, "OVER"),
        (call.filter.is_some() && !takes_clauses, "FILTER"),
        (is_distinct && !takes_clauses, "DISTINCT"),
        (
            has(|clause| matches!(clause, FunctionArgumentClause::Limit(_))),
            "LIMIT",
        ),
        (has_order && !takes_clauses, "ORDER BY"),
        (
            !call.within_group.is_empty() && !takes_clauses,
            "WITHIN GROUP",
        ),
        (
            treats_nulls && !TAKING_NULL_TREATMENT.contains(&name),
            "IGNORE NULLS or RESPECT NULLS",
        ),
        (
            has_star && (is_aggregate || is_window) && !counts_rows,
            "* here",
        ),
    ];
    match refused.iter().find(|(is_present, _)| *is_present) {
        Some((_, clause)) => Err(invalid(format!("{name} does not take {clause}"))),
        None if WINDOW_FUNCTIONS.contains(&name) && !is_window && !is_aggregate => {
            Err(invalid(format!("{name} needs OVER (...)")))
        }
        None => Ok(()),
    }
}

/// `ORDER BY 1` names an argument. DataFusion would take the first column of the table.
fn resolve_positions(
    order: &mut [OrderByExpr],
    list: &FunctionArgumentList,
    name: &str,
) -> Result<()> {
    for key in order {
        let Expr::Value(literal) = &key.expr else {
            continue;
        };
        let Ok(position) = literal.to_string().parse::<usize>() else {
            continue;
        };
        key.expr = match position.checked_sub(1).and_then(|at| list.args.get(at)) {
            _ if ORDERED_SET.contains(&name) => continue,
            Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))) => argument.clone(),
            _ => {
                return Err(invalid(format!(
                    "{name} has no argument {position} to order by"
                )));
            }
        };
    }
    Ok(())
}

/// Makes the key of the order the first argument, and returns whether it descends.
fn take_values(
    order: &mut Vec<OrderByExpr>,
    list: &mut FunctionArgumentList,
    name: &str,
) -> Result<bool> {
    let Some(key) = order.pop() else {
        return Ok(false);
    };
    if !order.is_empty() || matches!(key.options.sort, Some(OrderBySort::Using(_))) {
        return Err(invalid(format!("{name} orders by one value, ASC or DESC")));
    }
    let values = unnamed(key.expr);
    let is_repeated = list.args.first() == Some(&values) && (list.args.len() > 1 || name == "mode");
    if !is_repeated {
        list.args.insert(0, values);
    }
    Ok(key.options.sort == Some(OrderBySort::Desc))
}
