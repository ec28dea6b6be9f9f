//! Subqueries as operands, and the lists that `unnest` reads. They become joins in `plan::decorrelate`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue, Spans};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Subquery, cast, lit, scalar_subquery,
};
use datafusion::sql::sqlparser::ast::TableFactor;

use super::comparison::{align, members};
use super::marks::LIST;
use super::typing::Function;
use super::{Typing, json};
use crate::error::{Result, invalid};
use crate::functions::type_name;

const SUBQUERY: &str = "subquery #";
/// The numbers from 1 to the length of the longest list, for WITH ORDINALITY.
pub(crate) const POSITIONS: &str = "\u{1f}positions";

pub(super) const FUNCTIONS: &[Function] = &[
    (&[LIST], 1..=1, |typing, _, mut args| {
        list(typing, args.remove(0))
    }),
    (&[POSITIONS], 1..=usize::MAX, positions),
];

fn list(typing: &Typing, value: Expr) -> Result<Expr> {
    match typing.type_of(&value)? {
        DataType::Null => {
            let no_items = ScalarValue::new_null_list(DataType::Null, true, 1);
            Ok(lit(no_items))
        }
        _ if json::is_json(typing, &value) => json::items(typing, value),
        found if found.is_list() || matches!(found, DataType::Struct(_)) => Ok(value),
        found => Err(invalid(format!(
            "unnest takes an ARRAY or a JSON array, not {}",
            type_name(&found)
        ))),
    }
}

fn positions(typing: &Typing, _: &str, lists: Vec<Expr>) -> Result<Expr> {
    let lengths = lists.into_iter().map(|value| {
        let length = typing.builtin("array_length", vec![list(typing, value)?])?;
        Ok(cast(length, DataType::Int64))
    });
    let longest = typing.builtin("greatest", lengths.collect::<Result<_>>()?)?;
    typing.builtin("generate_series", vec![lit(1_i64), longest])
}

/// DataFusion calls every EXISTS alike, and so takes two aggregates or keys of them for one.
pub(super) fn named(subquery: Expr) -> Expr {
    let mut hasher = DefaultHasher::new();
    subquery.hash(&mut hasher);
    subquery.alias(format!("{SUBQUERY}{:x}", hasher.finish()))
}

/// DataFusion would compute an aggregate of outer columns alone in the subquery. Such a call waits
/// in a subquery over no rows, until the outer query takes it.
pub(super) fn defer_outer_aggregate(planned: Expr) -> Result<Expr> {
    let changed = planned.transform_up(|part| {
        let is_outer = matches!(part, Expr::AggregateFunction(_))
            && part.contains_outer()
            && !part.any_column_refs()
            && !part.exists(|inner| {
                Ok(matches!(inner, Expr::Alias(alias) if alias.name.starts_with(SUBQUERY)))
            })?;
        if !is_outer {
            return Ok(Transformed::no(part));
        }
        let plan = LogicalPlanBuilder::empty(false).aggregate(Vec::<Expr>::new(), [part])?;
        Ok(Transformed::yes(named(scalar_subquery(Arc::new(
            plan.build()?,
        )))))
    })?;
    Ok(changed.data)
}

/// The call, if `expr` is one that was deferred.
pub(crate) fn outer_aggregate(expr: &Expr) -> Option<&Expr> {
    let Expr::ScalarSubquery(subquery) = expr else {
        return None;
    };
    match subquery.subquery.as_ref() {
        LogicalPlan::Aggregate(step) => step.aggr_expr.first().filter(|call| call.contains_outer()),
        _ => None,
    }
}

/// Gives one type to each member of `operand` and its column of the subquery after IN, ANY or ALL.
pub(super) fn align_with(
    typing: &Typing,
    operand: &mut Expr,
    subquery: &mut Subquery,
) -> Result<()> {
    let plan = subquery.subquery.clone();
    let own = plan.schema().columns();
    let given = members(operand).map_or(1, <[Expr]>::len);
    let is_tuple = plan
        .schema()
        .fields()
        .iter()
        .any(|field| field.data_type().is_nested());
    let values = match operand {
        Expr::ScalarFunction(row) if given > 1 && given == own.len() => &mut row.args[..],
        single if own.len() == 1 && (given == 1 || is_tuple) => std::slice::from_mut(single),
        _ => {
            return Err(invalid(format!(
                "the subquery must have as many columns as there are values before it: {given}, not {}",
                own.len()
            )));
        }
    };
    let mut converted = Vec::new();
    for (position, (value, column)) in values.iter_mut().zip(&own).enumerate() {
        // The subquery's column gets a name that none of the outer query has.
        let name = format!("\u{1f}theirs{position}");
        let field = plan.schema().field(position).as_ref().clone();
        let mut schema = typing.schema.clone();
        schema.merge(&DFSchema::try_from(Schema::new(vec![
            field.with_name(&name),
        ]))?);
        let theirs = Expr::Column(Column::from_name(&name));
        let mut both = [std::mem::take(value), theirs.clone()];
        let schema = &schema;
        align(&Typing { schema, ..*typing }, &mut both)?;
        let [ours, aligned] = both;
        *value = ours;
        let aligned = aligned.transform_up(|part| {
            Ok(match part == theirs {
                true => Transformed::yes(Expr::Column(column.clone())),
                false => Transformed::no(part),
            })
        })?;
        converted.push(aligned.data.alias(name));
    }
    subquery.subquery = Arc::new(LogicalPlanBuilder::from(plan).project(converted)?.build()?);
    Ok(())
}

/// Plans `LATERAL (...)`, and marks it as such. DataFusion overlooks the outer columns that only
/// its own subqueries name.
pub(super) fn lateral(
    mut relation: TableFactor,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    if let TableFactor::Derived { lateral, .. } = &mut relation {
        *lateral = false;
    }
    Ok(LogicalPlan::Subquery(Subquery {
        subquery: Arc::new(context.plan(relation)?),
        outer_ref_columns: Vec::new(),
        spans: Spans::new(),
    }))
}
