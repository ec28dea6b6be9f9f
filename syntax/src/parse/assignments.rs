//! The SET of an UPDATE, and the other places that give columns their values.

use std::collections::HashSet;
use std::ops::ControlFlow;

use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;

use crate::ast::{Assigned, Cell};
use crate::cursor::Cursor;
use crate::error::{Error, Result, invalid, unsupported};
use crate::walk::visit_expressions;

/// Assignments that all read the row as it was.
pub(super) fn assignments(cursor: &mut Cursor, qualifier: &str) -> Result<Assigned> {
    Ok(Assigned::Listed(groups(cursor, qualifier)?.concat()))
}

/// Assignments that go from left to right for a MySQL client.
pub(super) fn ordered_assignments(cursor: &mut Cursor, qualifier: &str) -> Result<Assigned> {
    let groups = groups(cursor, qualifier)?;
    let pairs = groups.concat();
    Ok(
        match cursor.is_mysql && pairs.len() == groups.len() && may_depend_on_order(&pairs) {
            true => Assigned::InOrder(pairs),
            false => Assigned::Listed(pairs),
        },
    )
}

fn may_depend_on_order(pairs: &[(String, Cell)]) -> bool {
    let mut assigned = HashSet::new();
    pairs.iter().any(|(column, value)| {
        let names_assigned = |part: &Expr| {
            let names = match part {
                Expr::Identifier(name) => std::slice::from_ref(name),
                Expr::CompoundIdentifier(names) => names,
                _ => &[],
            };
            match names.iter().any(|name| assigned.contains(&name.value.to_lowercase())) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        };
        matches!(value, Cell::Expression(expr) if visit_expressions(expr, names_assigned).is_break())
            || !assigned.insert(column.to_lowercase())
    })
}

/// `a = 1, (b, c) = (2, 3)`.
fn groups(cursor: &mut Cursor, qualifier: &str) -> Result<Vec<Vec<(String, Cell)>>> {
    cursor.list(|cursor| {
        if *cursor.peek(0) != Token::LParen {
            let column = column(cursor, qualifier)?;
            cursor.expect_token(Token::Eq)?;
            return Ok(vec![(column, value(cursor)?)]);
        }
        let columns = cursor.enclosed(|cursor| column(cursor, qualifier))?;
        cursor.expect_token(Token::Eq)?;
        if cursor.sees_query(0) {
            return Err(unsupported(
                "a subquery cannot set several columns; use UPDATE ... FROM",
            ));
        }
        paired(columns, cursor.enclosed(value)?)
    })
}

pub(super) fn paired(columns: Vec<String>, values: Vec<Cell>) -> Result<Vec<(String, Cell)>> {
    if columns.len() != values.len() {
        return Err(Error::ValueCount(format!(
            "the column list has {} columns, but {} values are given",
            columns.len(),
            values.len()
        )));
    }
    Ok(columns.into_iter().zip(values).collect())
}

pub(super) fn column(cursor: &mut Cursor, qualifier: &str) -> Result<String> {
    let mut first = cursor.identifier()?;
    if !cursor.take_token(Token::Period) {
        return Ok(first);
    }
    let mut column = cursor.identifier()?;
    if cursor.take_token(Token::Period) {
        first = std::mem::replace(&mut column, cursor.identifier()?);
    }
    if first.to_lowercase() != qualifier {
        return Err(invalid(format!(
            "cannot assign to {first}.{column}: the table that changes is called {qualifier} here"
        )));
    }
    Ok(column)
}

pub(super) fn value(cursor: &mut Cursor) -> Result<Cell> {
    if *cursor.peek(1) != Token::Period && cursor.take("DEFAULT") {
        return Ok(Cell::Default);
    }
    Ok(cursor.expression()?.into())
}
