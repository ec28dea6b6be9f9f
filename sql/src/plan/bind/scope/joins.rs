//! Turns joins with USING or NATURAL into joins with ON. DataFusion would take the shared column
//! from whichever table comes first in the alphabet, even if an outer join leaves that one NULL.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, JoinConstraint, JoinOperator, Value};
use upfuse_syntax::{bound_depth, call};

use super::{Scope, UsingRole, last_part};
use crate::error::{Failure, Result, unsupported};
use crate::plan::bind::expr_tree::binary;

pub(super) fn unknown_shared_columns() -> Failure {
    unsupported(
        "an outer join with USING or NATURAL needs tables with distinct names and known columns; write AS name (columns) after each, or join with ON",
    )
}

impl Scope {
    /// Joins the columns from `left` up to `right` with those from `right` on.
    pub(in crate::plan::bind) fn join(
        &mut self,
        operator: &mut JoinOperator,
        left: usize,
        right: usize,
        is_mysql: bool,
    ) -> Result<()> {
        use JoinOperator::*;
        // DataFusion knows these only with a side.
        match operator {
            Semi(on) => *operator = LeftSemi(on.clone()),
            Anti(on) => *operator = LeftAnti(on.clone()),
            _ => {}
        }
        let is_right = matches!(operator, Right(_) | RightOuter(_));
        let keeps_right = is_right || matches!(operator, FullOuter(_));
        let keeps_left = matches!(operator, Left(_) | LeftOuter(_));
        type Common = fn(Expr, Expr) -> Expr;
        let (constraint, common, dropped): (_, Common, _) = match operator {
            Join(on) | Inner(on) | Left(on) | LeftOuter(on) => (on, |left, _| left, 0..0),
            Right(on) | RightOuter(on) => (on, |_, right| right, 0..0),
            FullOuter(on) => (on, |left, right| call("coalesce", vec![left, right]), 0..0),
            LeftSemi(on) | LeftAnti(on) => (on, |left, _| left, right..self.width()),
            RightSemi(on) | RightAnti(on) => (on, |_, right| right, left..right),
            _ => return Ok(()),
        };
        if self.has_unknown
            && matches!(
                constraint,
                JoinConstraint::Using(_) | JoinConstraint::Natural
            )
        {
            if keeps_right {
                return Err(unknown_shared_columns());
            }
            self.has_unresolved_left_join |= keeps_left;
        }
        let names = self.shared_names(constraint, left, right);
        let mut equalities = Vec::new();
        for name in &names {
            let (on_left, on_right) = (
                self.find(name, left..right)?,
                self.find(name, right..self.width())?,
            );
            let (left, right) = (
                self.columns[on_left].value(),
                self.columns[on_right].value(),
            );
            if dropped.is_empty() {
                self.columns[on_left].role =
                    UsingRole::Representative(Box::new(common(left.clone(), right.clone())));
                self.columns[on_right].role = UsingRole::Merged;
            }
            equalities.push(binary(left, BinaryOperator::Eq, right));
        }
        if let Some(mut condition) = equalities
            .into_iter()
            .reduce(|all, next| binary(all, BinaryOperator::And, next))
        {
            bound_depth(&mut condition)?;
            *constraint = JoinConstraint::On(condition);
        }
        if is_mysql && dropped.is_empty() && !names.is_empty() {
            self.put_shared_first(&names, left, right, is_right);
        }
        self.columns.drain(dropped);
        Ok(())
    }

    /// The columns to join by. None if they are not known, which leaves the join to DataFusion.
    fn shared_names(
        &self,
        constraint: &mut JoinConstraint,
        left: usize,
        right: usize,
    ) -> Vec<String> {
        let names_in = |range: std::ops::Range<usize>| {
            self.columns[range]
                .iter()
                .filter(|column| column.is_in_wildcard())
                .map(|column| column.name.clone())
        };
        match constraint {
            JoinConstraint::Using(names) if !self.has_unknown => {
                names.iter().map(last_part).collect()
            }
            JoinConstraint::Natural if !self.has_unknown => {
                let right_names: HashSet<_> = names_in(right..self.width()).collect();
                *constraint = JoinConstraint::On(Expr::value(Value::Boolean(true)));
                names_in(left..right)
                    .filter(|name| right_names.contains(name))
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    /// MySQL's `*` gives the shared columns, and then those of the side whose rows all stay.
    fn put_shared_first(&mut self, names: &[String], left: usize, right: usize, is_right: bool) {
        let joined = &mut self.columns[left..];
        if is_right {
            joined.rotate_left(right - left);
        }
        let mut order: Vec<String> = joined.iter().map(|column| column.name.clone()).collect();
        order.retain(|name| names.contains(name));
        joined.sort_by_cached_key(|column| {
            let position = order.iter().position(|name| *name == column.name);
            position
                .filter(|_| column.is_in_wildcard())
                .unwrap_or(usize::MAX)
        });
    }
}
