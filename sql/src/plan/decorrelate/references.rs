//! Finds and renames the outer columns that a plan names.
//!
//! DataFusion does not record how many levels out a column is. It belongs to the nearest input
//! that has one of that table and name.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};

/// Each outer column with its new name.
pub(super) type Renaming = [(Column, Column)];

pub(super) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

pub(super) fn subquery_mut(expr: &mut Expr) -> Option<&mut Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&mut test.subquery),
        Expr::InSubquery(test) => Some(&mut test.subquery),
        Expr::SetComparison(test) => Some(&mut test.subquery),
        _ => None,
    }
}

pub(super) fn holds_subquery(expr: &Expr) -> bool {
    let found = expr.exists(|part| Ok(subquery_of(part).is_some()));
    found.unwrap_or(true)
}

/// Whether `node` is a join whose right side may name the columns of its left.
pub(super) fn is_lateral(node: &LogicalPlan) -> bool {
    fn is_marked(side: &LogicalPlan) -> bool {
        match side {
            LogicalPlan::Subquery(_) => true,
            LogicalPlan::SubqueryAlias(alias) => matches!(*alias.input, LogicalPlan::Subquery(_)),
            LogicalPlan::Join(join) => is_marked(&join.left) || is_marked(&join.right),
            _ => false,
        }
    }
    matches!(node, LogicalPlan::Join(join) if is_marked(&join.right))
}

pub(super) fn has_column(input: &LogicalPlan, column: &Column) -> bool {
    let mut fields = input.schema().iter();
    fields.any(|(table, field)| table == column.relation.as_ref() && *field.name() == column.name)
}

fn is_bound(column: &Column, inputs: &[&LogicalPlan]) -> bool {
    inputs.iter().any(|input| has_column(input, column))
}

/// The inputs of `node` whose columns its input at `position` can name.
fn siblings(node: &LogicalPlan, position: usize) -> Vec<&LogicalPlan> {
    match node {
        LogicalPlan::Join(join) if position == 1 && is_lateral(node) => vec![&join.left],
        _ => Vec::new(),
    }
}

fn add(found: &mut Vec<Column>, more: Vec<Column>, inputs: &[&LogicalPlan]) {
    for column in more {
        if !is_bound(&column, inputs) && !found.contains(&column) {
            found.push(column);
        }
    }
}

/// The columns that `plan` needs from the queries around it, each once.
pub(super) fn of_plan(plan: &LogicalPlan) -> Result<Vec<Column>> {
    let (mut found, inputs) = (Vec::new(), plan.inputs());
    plan.apply_expressions(|expr| {
        add(&mut found, of_expr(expr, &inputs)?, &[]);
        Ok(TreeNodeRecursion::Continue)
    })?;
    for (position, input) in inputs.iter().enumerate() {
        add(&mut found, of_plan(input)?, &siblings(plan, position));
    }
    Ok(found)
}

/// The same for an expression over the rows of `inputs`.
pub(super) fn of_expr(expr: &Expr, inputs: &[&LogicalPlan]) -> Result<Vec<Column>> {
    let mut found = Vec::new();
    expr.apply(|part| {
        if let Expr::OuterReferenceColumn(_, column) = part {
            add(&mut found, vec![column.clone()], &[]);
        } else if let Some(subquery) = subquery_of(part) {
            add(&mut found, of_plan(&subquery.subquery)?, inputs);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

pub(super) fn is_correlated(plan: &LogicalPlan) -> Result<bool> {
    Ok(!of_plan(plan)?.is_empty())
}

/// The part of `names` that the columns of `inputs` do not hide.
pub(super) fn visible(names: &Renaming, inputs: &[&LogicalPlan]) -> Vec<(Column, Column)> {
    let free = names.iter().filter(|(old, _)| !is_bound(old, inputs));
    free.cloned().collect()
}

fn new_name(names: &Renaming, column: &Column) -> Option<Column> {
    let pair = names.iter().find(|(old, _)| old == column);
    pair.map(|(_, new)| new.clone())
}

pub(super) fn rename(plan: LogicalPlan, names: &Renaming) -> Result<LogicalPlan> {
    if names.is_empty() {
        return Ok(plan);
    }
    let (in_subqueries, in_later_inputs) = (
        visible(names, &plan.inputs()),
        visible(names, &siblings(&plan, 1)),
    );
    let mut in_input = names;
    let plan = plan.map_children(|input| {
        let names = std::mem::replace(&mut in_input, &in_later_inputs);
        rename(input, names).map(Transformed::yes)
    })?;
    let kept = NamePreserver::new(&plan.data);
    let plan = plan.data.map_expressions(|expr| {
        let name = kept.save(&expr);
        let expr = rename_in_subqueries(expr, &in_subqueries)?.transform_up(|mut part| {
            if let Expr::OuterReferenceColumn(_, column) = &mut part
                && let Some(new) = new_name(names, column)
            {
                *column = new;
            }
            Ok(Transformed::yes(part))
        })?;
        Ok(expr.update_data(|expr| name.restore(expr)))
    })?;
    Ok(plan.data)
}

pub(super) fn rename_in_subqueries(expr: Expr, names: &Renaming) -> Result<Expr> {
    let renamed = expr.transform_up(|mut part| {
        if let Some(subquery) = subquery_mut(&mut part) {
            subquery.subquery = Arc::new(rename(subquery.subquery.as_ref().clone(), names)?);
        }
        Ok(Transformed::yes(part))
    })?;
    Ok(renamed.data)
}

/// Makes an expression over `inputs` read outer columns from the inner ones that now hold them.
pub(super) fn bind(expr: Expr, names: &Renaming, inputs: &[&LogicalPlan]) -> Result<Expr> {
    let bound = rename_in_subqueries(expr, &visible(names, inputs))?.transform_up(|part| {
        let new = match &part {
            Expr::OuterReferenceColumn(_, column) => new_name(names, column),
            _ => None,
        };
        Ok(Transformed::yes(new.map_or(part, Expr::Column)))
    })?;
    Ok(bound.data)
}
