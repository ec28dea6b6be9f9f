//! The terms of WHERE, for the sources that do their work while their names are bound.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, JoinOperator, TableFactor, TableWithJoins,
};
use upfuse_syntax::visit_expressions_mut;

use super::expr_tree::is_volatile;
use crate::system;

/// The terms of a SELECT's WHERE, if its FROM has a listing of tables or files that they may narrow.
pub(super) fn of_select(from: &[TableWithJoins], selection: Option<&Expr>) -> Vec<Expr> {
    let joins = || from.iter().flat_map(|item| &item.joins);
    let first = from.iter().map(|item| &item.relation);
    let relations = || first.clone().chain(joins().map(|join| &join.relation));
    let is_listing = |relation: &TableFactor| match relation {
        TableFactor::Table { name, args, .. } => (name.0.last().and_then(|part| part.as_ident()))
            .is_some_and(|table| {
                let is_reader = args.is_some() && table.value.to_lowercase().starts_with("read_");
                is_reader
                    || table.quote_style == Some('\'')
                    || system::may_list_tables(&table.value)
            }),
        _ => false,
    };
    // An alias could give another column one of the names.
    let keeps_names = |relation: &TableFactor| match relation {
        TableFactor::Table { alias, .. } => alias.iter().all(|alias| alias.columns.is_empty()),
        TableFactor::NestedJoin { .. } => false,
        _ => true,
    };
    // In the others, fewer rows on one side can change more than the rows that they were in.
    let is_plain = |operator: &JoinOperator| {
        use JoinOperator::{CrossJoin, Inner, Join, Left, LeftOuter, Right, RightOuter};
        matches!(
            operator,
            Join(_) | Inner(_) | CrossJoin(_) | Left(_) | LeftOuter(_) | Right(_) | RightOuter(_)
        )
    };
    let applies = relations().any(is_listing)
        && relations().all(keeps_names)
        && joins().all(|join| is_plain(&join.join_operator));
    let (mut terms, mut rest) = (Vec::new(), Vec::from_iter(selection.filter(|_| applies)));
    while let Some(term) = rest.pop() {
        match term {
            Expr::Nested(inner) => rest.push(inner),
            Expr::BinaryOp {
                left,
                op: BinaryOperator::And,
                right,
            } => rest.extend([&**left, &**right]),
            _ if is_volatile(term) => {}
            _ => terms.push(term.clone()),
        }
    }
    terms
}

/// `condition` with `qualifier` taken off its columns.
pub(super) fn unqualified(condition: &Expr, qualifier: &str) -> Expr {
    let mut condition = condition.clone();
    _ = visit_expressions_mut(&mut condition, |part| {
        if let Expr::CompoundIdentifier(parts) = part
            && let [.., table, column] = parts.as_slice()
            && table.value.to_lowercase() == qualifier
        {
            *part = Expr::Identifier(column.clone());
        }
        ControlFlow::<()>::Continue(())
    });
    condition
}
