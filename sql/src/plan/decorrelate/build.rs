//! Makes nodes of a plan. Unlike DataFusion's builder, it takes columns exactly as they are given.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Case, Expr, Filter, Join, JoinConstraint, JoinType, LogicalPlan, Projection, Union,
    lit,
};

pub(super) fn exprs<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Vec<Expr> {
    columns.into_iter().cloned().map(Expr::Column).collect()
}

pub(super) fn columns(schema: &DFSchema) -> Vec<Expr> {
    exprs(&schema.columns())
}

pub(super) fn named(expr: impl Into<Expr>, name: &Column) -> Expr {
    match expr.into().unalias() {
        Expr::Column(column) if column == *name => Expr::Column(column),
        other => other.alias_qualified(name.relation.clone(), &name.name),
    }
}

/// Each of `values` under the name at its position.
pub(super) fn all_named(values: Vec<Expr>, names: &[Column]) -> Vec<Expr> {
    let pairs = values.into_iter().zip(names);
    pairs.map(|(value, name)| named(value, name)).collect()
}

pub(super) fn case(branches: Vec<(Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let boxed = |(test, value)| (Box::new(test), Box::new(value));
    let branches = branches.into_iter().map(boxed).collect();
    Expr::Case(Case::new(None, branches, otherwise.map(Box::new)))
}

pub(super) fn project(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, Arc::new(input)).map(LogicalPlan::Projection)
}

pub(super) fn extend(input: LogicalPlan, more: Vec<Expr>) -> Result<LogicalPlan> {
    if more.is_empty() {
        return Ok(input);
    }
    let all = [columns(input.schema()), more].concat();
    project(input, all)
}

/// Leaves the columns of `schema`, in its order.
pub(super) fn restore(input: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    match input.schema().columns() == schema.columns() {
        true => Ok(input),
        false => project(input, columns(schema)),
    }
}

pub(super) fn filter(input: LogicalPlan, terms: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(terms) {
        Some(predicate) => Filter::try_new(predicate, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

pub(super) fn aggregate(
    input: LogicalPlan,
    keys: Vec<Expr>,
    calls: Vec<Expr>,
) -> Result<LogicalPlan> {
    Aggregate::try_new(Arc::new(input), keys, calls).map(LogicalPlan::Aggregate)
}

/// The optimizer finds the equalities among `terms`.
pub(super) fn join(
    left: LogicalPlan,
    kind: JoinType,
    right: LogicalPlan,
    terms: Vec<Expr>,
) -> Result<LogicalPlan> {
    let always = (kind != JoinType::Inner).then(|| lit(true));
    let join = Join::try_new(
        Arc::new(left),
        Arc::new(right),
        Vec::new(),
        conjunction(terms).or(always),
        kind,
        JoinConstraint::On,
        NullEquality::NullEqualsNothing,
        false,
    );
    join.map(LogicalPlan::Join)
}

/// UNION ALL, whose columns are called `names`.
pub(super) fn union(mut inputs: Vec<LogicalPlan>, names: &[Column]) -> Result<LogicalPlan> {
    let all = match inputs.len() {
        1 => inputs.remove(0),
        _ => LogicalPlan::Union(Union::try_new_with_loose_types(
            inputs.into_iter().map(Arc::new).collect(),
        )?),
    };
    let renamed = all_named(columns(all.schema()), names);
    project(all, renamed)
}

/// The expressions and the input of a node that only computes or renames columns.
pub(super) fn as_projection(node: &LogicalPlan) -> Option<(Vec<Expr>, &LogicalPlan)> {
    let input = match node {
        LogicalPlan::Projection(projection) => {
            return Some((projection.expr.clone(), &projection.input));
        }
        LogicalPlan::SubqueryAlias(alias) => &alias.input,
        LogicalPlan::Subquery(lateral) => &lateral.subquery,
        _ => return None,
    };
    let renamed = all_named(columns(input.schema()), &node.schema().columns());
    Some((renamed, input))
}

/// The expressions of `node`, changed but still under their names.
pub(super) fn map_exprs(
    node: &LogicalPlan,
    mut change: impl FnMut(Expr) -> Result<Expr>,
) -> Result<Vec<Expr>> {
    let names = NamePreserver::new(node);
    let changed = node.expressions().into_iter().map(|expr| {
        let name = names.save(&expr);
        Ok(match (change(expr)?, node) {
            (set @ Expr::GroupingSet(_), _) => set,
            (key, LogicalPlan::Sort(_)) => key,
            (value, _) => name.restore(value),
        })
    });
    changed.collect()
}
