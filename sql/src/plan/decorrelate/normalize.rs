//! Rewrites rare plan shapes as common ones, before any subquery is joined.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, Projection, Values,
};

use super::references::{self, has_column, holds_subquery};
use super::{Rewriter, build};

impl Rewriter {
    pub(super) fn normalize(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let normalized = plan.transform_up_with_subqueries(|mut node| {
            if let LogicalPlan::Projection(_) = node {
                node = self.with_outer_aggregates(node)?;
            }
            let changed = match &node {
                LogicalPlan::Values(values) => as_union(values)?,
                LogicalPlan::Aggregate(aggregate) => with_keys_computed(&node, aggregate)?,
                LogicalPlan::Sort(sort) => self.with_unselected_columns(&node, &sort.input)?,
                LogicalPlan::Projection(projection) => self.with_aliases_in_having(projection)?,
                _ => None,
            };
            Ok(Transformed::yes(changed.unwrap_or(node)))
        })?;
        Ok(normalized.data)
    }

    /// A subquery in ORDER BY may name columns that the select list leaves out.
    fn with_unselected_columns(
        &self,
        sort: &LogicalPlan,
        input: &LogicalPlan,
    ) -> Result<Option<LogicalPlan>> {
        let LogicalPlan::Projection(list) = input else {
            return Ok(None);
        };
        let value =
            |column: &Column| has_column(&list.input, column).then(|| Expr::Column(column.clone()));
        self.with_outer_values(sort, list.expr.clone(), &list.input, value)
    }

    /// A subquery in HAVING may name the aliases of the select list.
    fn with_aliases_in_having(&self, list: &Projection) -> Result<Option<LogicalPlan>> {
        let groups = match list.input.as_ref() {
            LogicalPlan::Filter(having) if matches!(*having.input, LogicalPlan::Aggregate(_)) => {
                &having.input
            }
            _ => return Ok(None),
        };
        let value = |column: &Column| {
            let position = list.schema.columns().iter().position(|own| own == column)?;
            list.expr.get(position).cloned()
        };
        self.with_outer_values(&list.input, build::columns(groups.schema()), groups, value)?
            .map(|having| build::project(having, list.expr.clone()))
            .transpose()
    }

    /// Puts `node` over `exprs` of `source`, and the `value` of each column that its subqueries lack.
    fn with_outer_values(
        &self,
        node: &LogicalPlan,
        mut exprs: Vec<Expr>,
        source: &LogicalPlan,
        value: impl Fn(&Column) -> Option<Expr>,
    ) -> Result<Option<LogicalPlan>> {
        let mut names: Vec<(Column, Column)> = Vec::new();
        for expr in node.expressions() {
            for column in references::of_expr(&expr, &node.inputs())? {
                if names.iter().all(|(known, _)| *known != column)
                    && let Some(value) = value(&column)
                {
                    let name = self.new_column("outer");
                    exprs.push(build::named(value, &name));
                    names.push((column, name));
                }
            }
        }
        if names.is_empty() {
            return Ok(None);
        }
        let input = build::project(source.clone(), exprs)?;
        let renamed = build::map_exprs(node, |expr| references::rename_in_subqueries(expr, &names));
        build::restore(node.with_new_exprs(renamed?, vec![input])?, node.schema()).map(Some)
    }
}

fn needs_rows(expr: &Expr) -> bool {
    expr.contains_outer() || holds_subquery(expr)
}

/// VALUES has no input that outer columns or subqueries could be joined to.
fn as_union(values: &Values) -> Result<Option<LogicalPlan>> {
    if !values.values.iter().flatten().any(needs_rows) {
        return Ok(None);
    }
    let names = values.schema.columns();
    let rows = values.values.iter().map(|row| {
        let one_row = LogicalPlanBuilder::empty(true).build()?;
        build::project(one_row, build::all_named(row.clone(), &names))
    });
    build::union(rows.collect::<Result<_>>()?, &names).map(Some)
}

/// The keys of a grouping set cannot take an alias, so they must not change later.
fn with_keys_computed(node: &LogicalPlan, aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let mut keys = grouping_set_to_exprlist(&aggregate.group_expr)?;
    keys.retain(|key| needs_rows(key));
    if keys.is_empty() {
        return Ok(None);
    }
    let column = |key: &Expr| {
        let (table, name) = key.qualified_name();
        Column::new(table, name)
    };
    let computed = keys
        .iter()
        .map(|&key| build::named(key.clone(), &column(key)));
    let input = Arc::unwrap_or_clone(aggregate.input.clone());
    let input = build::extend(input, computed.collect())?;
    let exprs = build::map_exprs(node, |expr| {
        let replaced = expr.transform_down(|part| {
            Ok(match keys.contains(&&part) {
                true => Transformed::new(column(&part).into(), true, TreeNodeRecursion::Jump),
                false => Transformed::no(part),
            })
        })?;
        Ok(replaced.data)
    })?;
    node.with_new_exprs(exprs, vec![input]).map(Some)
}
