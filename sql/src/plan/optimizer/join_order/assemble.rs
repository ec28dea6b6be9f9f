//! Makes the plan of a tree of joins. Each condition goes as low as it may, and each column is
//! dropped after its last use.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{Column, DFSchema, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Filter, Join, JoinConstraint, LogicalPlan};

use super::graph::{Attachment, Graph, Term, renamed};
use super::search::Tree;
use super::{Set, is_within};

/// With the columns of `schema`.
pub(super) fn plan_of(graph: &Graph, tree: &Tree, schema: &DFSchema) -> Result<LogicalPlan> {
    let mut columns = graph.outputs.clone();
    let plan = graph.assemble(tree, &columns.iter().cloned().collect())?;
    let (given, names) = (plan.schema().columns(), schema.columns());
    if let LogicalPlan::Join(join) = &plan
        && matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark)
    {
        columns.pop();
        columns.extend(given.last().cloned());
    }
    match given == columns && given == names {
        true => Ok(plan),
        false => renamed(plan, columns, &names),
    }
}

fn filtered(plan: LogicalPlan, terms: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(terms) {
        Some(condition) => Filter::try_new(condition, Arc::new(plan)).map(LogicalPlan::Filter),
        None => Ok(plan),
    }
}

impl Graph {
    fn attachment(&self, tree: &Tree) -> Option<&Attachment> {
        let relation = &self.relations[tree.set.trailing_zeros() as usize];
        relation
            .attachment
            .as_ref()
            .filter(|_| tree.sides.is_none())
    }

    /// The columns of `class` in `set`.
    fn members_in(class: &[(usize, Column)], set: Set) -> impl Iterator<Item = &Column> {
        let present = class.iter().filter(move |own| set >> own.0 & 1 == 1);
        present.map(|own| &own.1)
    }

    /// The conditions on one relation alone.
    fn own_terms(&self, set: Set) -> Vec<Expr> {
        let equalities = self.classes.iter().flat_map(|class| {
            let mut own = Self::members_in(class, set).cloned().map(Expr::Column);
            let first = own.next();
            own.filter_map(move |other| Some(first.clone()?.eq(other)))
        });
        let terms = self.terms.iter().filter(|term| term.needs == set);
        equalities
            .chain(terms.map(|term| term.expr.clone()))
            .collect()
    }

    /// `wanted` has the columns that are used further up.
    fn assemble(&self, tree: &Tree, wanted: &HashSet<Column>) -> Result<LogicalPlan> {
        let Some([left, right]) = &tree.sides else {
            let plan = self.relations[tree.set.trailing_zeros() as usize]
                .plan
                .clone();
            return match self.attachment(tree) {
                Some(_) => Ok(plan),
                None => filtered(plan, self.own_terms(tree.set)),
            };
        };
        let pairs = self.classes.iter().filter_map(|class| {
            // A column that is wanted anyway saves carrying another.
            let of = |side: &Tree| {
                let own = Self::members_in(class, side.set).min_by_key(|own| !wanted.contains(own));
                own.cloned().map(Expr::Column)
            };
            of(left).zip(of(right))
        });
        let mut on: Vec<_> = pairs.collect();
        let is_new = |term: &&Term| {
            let is_below = is_within(term.needs, left.set) || is_within(term.needs, right.set);
            is_within(term.needs, tree.set) && !is_below
        };
        let mut terms = Vec::new();
        for term in self.terms.iter().filter(is_new) {
            match term.sides.as_ref().zip(term.key_order(left.set, right.set)) {
                Some((sides, [a, b])) => on.push((sides[a].0.clone(), sides[b].0.clone())),
                None => terms.push(term.expr.clone()),
            }
        }
        let mut above = Vec::new();
        let attached = [left, right]
            .into_iter()
            .find_map(|side| Some((side, self.attachment(side)?)));
        let (kind, filter, null_equality) = match attached {
            None => (
                JoinType::Inner,
                conjunction(terms),
                NullEquality::NullEqualsNothing,
            ),
            Some((side, attachment)) => {
                above.extend(on.drain(..).map(|(left, right)| left.eq(right)));
                above.extend(self.own_terms(side.set).into_iter().chain(terms));
                on.clone_from(&attachment.on);
                let mut kind = attachment.kind;
                if side.set == left.set {
                    on.iter_mut()
                        .for_each(|(left, right)| std::mem::swap(left, right));
                    kind = kind.swap();
                }
                (kind, attachment.filter.clone(), attachment.null_equality)
            }
        };
        let mut used = wanted.clone();
        let keys = on.iter().flat_map(|(left, right)| [left, right]);
        used.extend(
            keys.chain(&filter)
                .chain(&above)
                .flat_map(Expr::column_refs)
                .cloned(),
        );
        let side = |side: &Tree| {
            let plan = self.assemble(side, &used)?;
            let mut kept = plan.schema().columns();
            kept.retain(|column| used.contains(column));
            match side.sides.is_some() && kept.len() < plan.schema().fields().len() {
                true => renamed(plan, kept.clone(), &kept).map(Arc::new),
                false => Ok(Arc::new(plan)),
            }
        };
        let (left, right, constraint) = (side(left)?, side(right)?, JoinConstraint::On);
        let join = Join::try_new(
            left,
            right,
            on,
            filter,
            kind,
            constraint,
            null_equality,
            false,
        )?;
        filtered(LogicalPlan::Join(join), above)
    }
}
