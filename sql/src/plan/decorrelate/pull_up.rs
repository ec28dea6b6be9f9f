//! Predicate pull-up: a subquery's conditions on outer columns become those of its join, so that the
//! outer rows are read once.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::strip_outer_reference;
use datafusion::logical_expr::utils::{can_hash, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, ExprSchemable, LogicalPlan, Operator};

use super::operators::{KeyedPlan, is_first_value};
use super::references::{holds_subquery, is_correlated};
use super::{Rewriter, build};

/// A subquery that names no outer column any more, and how to join it.
pub(super) struct Decorrelated {
    pub rows: KeyedPlan,
    /// What each key must equal, in terms of the outer row.
    pub outer_keys: Vec<Expr>,
    /// The other conditions, on the outer row and the values of `rows`.
    pub conditions: Vec<Expr>,
}

impl Decorrelated {
    pub(super) fn new(rows: KeyedPlan, outer_keys: Vec<Expr>) -> Self {
        Self {
            rows,
            outer_keys,
            conditions: Vec::new(),
        }
    }

    pub(super) fn terms(&self) -> Vec<Expr> {
        let pairs = self.outer_keys.iter().zip(build::exprs(&self.rows.keys));
        let equalities = pairs.map(|(outer, key)| outer.clone().eq(key));
        equalities.chain(self.conditions.clone()).collect()
    }
}

impl Rewriter {
    /// `None` if the subquery needs the values of outer columns for more than its filters.
    pub(super) fn decorrelate_by_pull_up(
        &self,
        plan: &LogicalPlan,
    ) -> Result<Option<Decorrelated>> {
        match self.pull_conditions(plan)? {
            Some(inner) if !is_correlated(&inner.rows.plan)? => Ok(Some(inner)),
            _ => Ok(None),
        }
    }

    fn pull_conditions(&self, node: &LogicalPlan) -> Result<Option<Decorrelated>> {
        if !is_correlated(node)? {
            let rows = KeyedPlan::new(node.clone(), Vec::new(), Vec::new());
            return Ok(Some(Decorrelated::new(rows, Vec::new())));
        }
        // Operators that sort are left to the domain, so that they sort only rows that are needed.
        let combines_rows = match node {
            LogicalPlan::Projection(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Subquery(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Unnest(_) => false,
            LogicalPlan::Distinct(Distinct::All(_)) => true,
            LogicalPlan::Limit(limit) if is_first_value(limit) => true,
            LogicalPlan::Aggregate(aggregate)
                if !aggregate.group_expr.is_empty()
                    && !has_grouping_sets(&aggregate.group_expr) =>
            {
                true
            }
            _ => return Ok(None),
        };
        let Some(mut inner) = self.pull_conditions(node.inputs()[0])? else {
            return Ok(None);
        };
        if combines_rows && (inner.rows.keys.is_empty() || !inner.conditions.is_empty()) {
            return Ok(None);
        }
        if let LogicalPlan::Filter(filter) = node {
            return self.pull_filter(inner, &filter.predicate);
        }
        inner.rows = self.keyed_operator(node, inner.rows, &[])?;
        Ok(Some(inner))
    }

    fn pull_filter(
        &self,
        mut inner: Decorrelated,
        predicate: &Expr,
    ) -> Result<Option<Decorrelated>> {
        let (mut local, mut computed) = (Vec::new(), Vec::new());
        let schema = inner.rows.plan.schema().clone();
        let mut carry = |expr: Expr| {
            let name = self.new_column("key");
            computed.push(build::named(expr, &name));
            name
        };
        for term in split_conjunction(predicate) {
            if !term.contains_outer() {
                local.push(term.clone());
            } else if holds_subquery(term) || term.is_volatile() {
                return Ok(None);
            } else if let Some((key, outer)) = as_equality(term, &schema)? {
                inner.rows.keys.push(carry(key.clone()));
                inner.outer_keys.push(strip_outer_reference(outer.clone()));
            } else {
                let condition = term.clone().transform_up(|part| {
                    Ok(Transformed::yes(match part {
                        Expr::Column(_) => {
                            let name = carry(part);
                            inner.rows.values.push(name.clone());
                            name.into()
                        }
                        Expr::OuterReferenceColumn(_, column) => column.into(),
                        other => other,
                    }))
                })?;
                inner.conditions.push(condition.data);
            }
        }
        inner.rows.plan = build::extend(build::filter(inner.rows.plan, local)?, computed)?;
        Ok(Some(inner))
    }
}

pub(super) fn has_grouping_sets(keys: &[Expr]) -> bool {
    keys.iter().any(|key| matches!(key, Expr::GroupingSet(_)))
}

/// The inner and the outer side of an equality. They must have one type, or else two groups of
/// inner rows might equal the same outer value.
fn as_equality<'a>(term: &'a Expr, schema: &DFSchema) -> Result<Option<(&'a Expr, &'a Expr)>> {
    let Expr::BinaryExpr(BinaryExpr {
        left,
        op: Operator::Eq,
        right,
    }) = term
    else {
        return Ok(None);
    };
    let (inner, outer) = match left.contains_outer() {
        true => (right.as_ref(), left.as_ref()),
        false => (left.as_ref(), right.as_ref()),
    };
    let key_type = inner.get_type(schema)?;
    let is_key = inner.any_column_refs()
        && !inner.contains_outer()
        && !outer.any_column_refs()
        && key_type == outer.get_type(schema)?
        && can_hash(&key_type);
    Ok(is_key.then_some((inner, outer)))
}
