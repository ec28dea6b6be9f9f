//! Which queries can be materialized views, and why the others cannot.

use std::fmt::Display;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Distinct, Expr, JoinType, LogicalPlan, Volatility};

use crate::error::{Failure, Result, unsupported};
use crate::functions::aggregate::Exact;
use crate::functions::type_name;
use crate::incremental::Function;

pub(in crate::plan) fn refusal(what: impl Display) -> Failure {
    unsupported(format!("a materialized view cannot {what}"))
}

pub(super) fn varying_value() -> Failure {
    refusal("use a value that changes by itself, such as a random one or one of the session")
}

/// Checks a plan as it was written.
pub(super) fn check(plan: &LogicalPlan) -> Result<()> {
    plan.apply(|step| {
        check_step(step)?;
        step.apply_expressions(|expr| {
            expr.apply(|part| Ok(check_expression(part).map(|()| TreeNodeRecursion::Continue)?))
        })
    })?;
    Ok(())
}

fn check_step(step: &LogicalPlan) -> Result<()> {
    Err(refusal(match step {
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::TableScan(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => return Ok(()),
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::Inner | JoinType::Left => return Ok(()),
            JoinType::Right => "use RIGHT JOIN; exchange its sides, and write LEFT JOIN",
            _ => "use any joins but inner and left ones",
        },
        LogicalPlan::Sort(_) => "use ORDER BY, since its rows have no order; sort when you read it",
        LogicalPlan::Limit(_) => "use LIMIT or OFFSET; put them in the query that reads it",
        LogicalPlan::Window(_) => "use window functions; put them in the query that reads it",
        LogicalPlan::Distinct(_) => "use DISTINCT ON",
        LogicalPlan::Union(_) => "use UNION; make a view of each part",
        LogicalPlan::Unnest(_) => "use unnest",
        LogicalPlan::Subquery(_) => "use LATERAL",
        LogicalPlan::RecursiveQuery(_) => "use a recursive query",
        LogicalPlan::EmptyRelation(_) | LogicalPlan::Values(_) => "read anything but tables",
        _ => "use anything but filters, expressions, joins and one GROUP BY",
    }))
}

fn check_expression(part: &Expr) -> Result<()> {
    match part {
        Expr::ScalarSubquery(_)
        | Expr::InSubquery(_)
        | Expr::Exists(_)
        | Expr::SetComparison(_) => Err(refusal("use a subquery in an expression; write a join")),
        Expr::GroupingSet(_) => Err(refusal(
            "use ROLLUP, CUBE or GROUPING SETS; put them in the query that reads it",
        )),
        Expr::Alias(shown) if shown.name.starts_with("shown\u{1f}") => {
            Err(refusal("group by JSON or an INTERVAL; cast it to text"))
        }
        Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
            Err(varying_value())
        }
        _ => Ok(()),
    }
}

/// Inside an array or a tuple, a grouping may or may not tell -0.0 from 0.0.
pub(super) fn check_key(key: &DataType) -> Result<()> {
    fn has_floats(found: &DataType) -> bool {
        match found {
            DataType::List(item) | DataType::Map(item, _) => has_floats(item.data_type()),
            DataType::Struct(fields) => fields.iter().any(|it| has_floats(it.data_type())),
            _ => found.is_floating(),
        }
    }
    match key.is_nested() && has_floats(key) {
        true => Err(refusal(format_args!("group by {}", type_name(key)))),
        false => Ok(()),
    }
}

/// The function that keeps the `result` of a call.
pub(super) fn function_of(call: &AggregateFunction, result: &DataType) -> Result<Function> {
    let name = call.func.name();
    if call.params.distinct || name.contains(", DISTINCT") {
        return Err(refusal(
            "use DISTINCT in an aggregate; group by that value too, and aggregate when you read it",
        ));
    }
    Ok(match (name, Exact::behind(&call.func, result)) {
        (_, Some(exact)) => Function::Exact(exact),
        ("count", _) => Function::Count,
        ("sum" | "avg", _) if *result == DataType::Float64 => Function::Float {
            averages: name == "avg",
        },
        ("min" | "max", _) if !result.is_nested() => Function::Extreme {
            is_max: name == "max",
            of: result.clone(),
        },
        ("sum" | "avg" | "min" | "max", _) => {
            return Err(refusal(format_args!(
                "take the {name} of {}",
                type_name(result)
            )));
        }
        _ => {
            return Err(refusal(
                "use any aggregates but count, sum and avg, and min and max of values other than \
                 JSON and intervals",
            ));
        }
    })
}
