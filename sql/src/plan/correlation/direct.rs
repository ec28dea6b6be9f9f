//! Joins a subquery by its own conditions on outer columns, so that the outer rows are read once.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::strip_outer_reference;
use datafusion::logical_expr::utils::{can_hash, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, ExprSchemable, LogicalPlan, Operator};

use super::references::{holds_subquery, is_correlated};
use super::steps::{Keyed, is_first_value};
use super::{Rewriter, build};

/// A subquery that names no outer column any more, and how to join it.
pub(super) struct Linked {
    pub rows: Keyed,
    /// What each key must equal, in terms of the outer row.
    pub outer_keys: Vec<Expr>,
    /// The other conditions, on the outer row and the values of `rows`.
    pub conditions: Vec<Expr>,
}

impl Linked {
    pub(super) fn new(rows: Keyed, outer_keys: Vec<Expr>) -> Self {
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
    pub(super) fn link_directly(&self, plan: &LogicalPlan) -> Result<Option<Linked>> {
        match self.pull_conditions(plan)? {
            Some(linked) if !is_correlated(&linked.rows.plan)? => Ok(Some(linked)),
            _ => Ok(None),
        }
    }

    fn pull_conditions(&self, node: &LogicalPlan) -> Result<Option<Linked>> {
        if !is_correlated(node)? {
            let rows = Keyed::new(node.clone(), Vec::new(), Vec::new());
            return Ok(Some(Linked::new(rows, Vec::new())));
        }
        // Steps that sort are left to the domain, which spares them the rows that nobody asks for.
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
                if !aggregate.group_expr.is_empty() && !has_sets(&aggregate.group_expr) =>
            {
                true
            }
            _ => return Ok(None),
        };
        let Some(mut linked) = self.pull_conditions(node.inputs()[0])? else {
            return Ok(None);
        };
        if combines_rows && (linked.rows.keys.is_empty() || !linked.conditions.is_empty()) {
            return Ok(None);
        }
        if let LogicalPlan::Filter(filter) = node {
            return self.pull_filter(linked, &filter.predicate);
        }
        linked.rows = self.step(node, linked.rows, &[])?;
        Ok(Some(linked))
    }

    fn pull_filter(&self, mut linked: Linked, predicate: &Expr) -> Result<Option<Linked>> {
        let (mut local, mut computed) = (Vec::new(), Vec::new());
        let schema = linked.rows.plan.schema().clone();
        let mut carry = |expr: Expr| {
            let name = self.fresh("key");
            computed.push(build::named(expr, &name));
            name
        };
        for term in split_conjunction(predicate) {
            if !term.contains_outer() {
                local.push(term.clone());
            } else if holds_subquery(term) || term.is_volatile() {
                return Ok(None);
            } else if let Some((inner, outer)) = as_equality(term, &schema)? {
                linked.rows.keys.push(carry(inner.clone()));
                linked.outer_keys.push(strip_outer_reference(outer.clone()));
            } else {
                let condition = term.clone().transform_up(|part| {
                    Ok(Transformed::yes(match part {
                        Expr::Column(_) => {
                            let name = carry(part);
                            linked.rows.values.push(name.clone());
                            name.into()
                        }
                        Expr::OuterReferenceColumn(_, column) => column.into(),
                        other => other,
                    }))
                })?;
                linked.conditions.push(condition.data);
            }
        }
        linked.rows.plan = build::extend(build::filter(linked.rows.plan, local)?, computed)?;
        Ok(Some(linked))
    }
}

pub(super) fn has_sets(keys: &[Expr]) -> bool {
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
