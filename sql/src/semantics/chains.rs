//! Long chains of OR or AND, on which DataFusion's optimizer takes quadratic time.
//!
//! Terms that compare the same values with constants, as in `(a = 1 AND b = 2) OR ...`, become a
//! list that is searched by hash. So does the opposite, `a <> 1 AND a <> 2 AND ...`. If many plain
//! comparisons are left, they become one call, which the optimizer does not look into.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::split_binary_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, lit, not};

use super::Typing;
use super::comparison::{MAX_SPELLED_ROWS, can_list};
use super::guards::Detached;
use crate::error::{Result, check_cancel};
use crate::functions;

/// Up to this many terms are left to the optimizer.
const MAX_VISIBLE_TERMS: usize = 128;

/// What the terms of one list have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Shape {
    /// The values that are compared with constants, and their types.
    values: Vec<(Expr, DataType)>,
    /// The other parts of each term.
    rest: Vec<Expr>,
}

pub(super) fn shortened(typing: &Typing, chain: Expr) -> Result<Expr> {
    let outer = match &chain {
        Expr::BinaryExpr(chain) if chain.op.is_logic_operator() => chain.op,
        _ => return Ok(chain),
    };
    let (inner, test) = match outer {
        Operator::Or => (Operator::And, Operator::Eq),
        _ => (Operator::Or, Operator::NotEq),
    };
    let (mut positions, mut groups) = (HashMap::new(), Vec::new());
    let mut terms = Vec::new();
    for term in split_binary_owned(chain, outer) {
        check_cancel()?;
        let term = folded(typing, term)?;
        if let Some((shape, row)) = as_row(&term, inner, test) {
            let position = *positions.entry(shape).or_insert_with_key(|shape| {
                groups.push((shape.clone(), Vec::new()));
                groups.len() - 1
            });
            groups[position].1.push((terms.len(), row));
        }
        terms.push(Some(term));
    }
    for (shape, rows) in groups {
        if rows.len() <= MAX_SPELLED_ROWS {
            continue;
        }
        let (first, mut columns) = (rows[0].0, vec![Vec::new(); shape.values.len()]);
        for (term, row) in rows {
            terms[term] = None;
            (columns.iter_mut().zip(row)).for_each(|(column, value)| column.push(value));
        }
        let values = shape.values.into_iter().map(|(value, _)| value);
        let found = functions::row_in(columns)?.call(values.collect());
        let found = if outer == Operator::Or {
            found
        } else {
            not(found)
        };
        terms[first] = Some(joined(
            shape.rest.into_iter().chain([found]).collect(),
            inner,
        ));
    }
    let mut terms: Vec<_> = terms.into_iter().flatten().collect();
    // An AND may hold the keys of joins, which must stay in sight.
    let can_hide =
        |term: &Expr| only_compares(term) && (outer == Operator::Or || !equates_columns(term));
    if terms.iter().filter(|term| can_hide(term)).count() > MAX_VISIBLE_TERMS {
        let plain = terms.extract_if(.., |term| can_hide(term)).collect();
        terms.insert(0, hidden(typing, joined(plain, outer))?);
    }
    Ok(joined(terms, outer))
}

/// Computes the constants in a term, such as `DATE '2024-01-31'`.
fn folded(typing: &Typing, term: Expr) -> Result<Expr> {
    let folded = term.transform_down(|part| match &part {
        Expr::ScalarFunction(_) | Expr::Cast(_) => {
            let value = typing.fixed(&part).map_or(part, lit);
            Ok(Transformed::new(value, true, TreeNodeRecursion::Jump))
        }
        _ => Ok(Transformed::no(part)),
    })?;
    Ok(folded.data)
}

fn as_row(term: &Expr, inner: Operator, test: Operator) -> Option<(Shape, Vec<ScalarValue>)> {
    let parts = datafusion::logical_expr::utils::split_binary(term, inner);
    // A list computes all of its values for every row, so one must not guard another.
    if term.is_volatile() || parts.len() > 1 && !only_compares(term) {
        return None;
    }
    let (mut pairs, mut rest) = (Vec::new(), Vec::new());
    for part in parts {
        match part {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if *op == test => {
                match (left.as_literal(), right.as_literal()) {
                    (None, Some(constant)) if can_list(constant) => pairs.push((left, constant)),
                    (Some(constant), None) if can_list(constant) => pairs.push((right, constant)),
                    _ => rest.push(part.clone()),
                }
            }
            _ => rest.push(part.clone()),
        }
    }
    pairs.sort_by_key(|(value, _)| value.try_as_col());
    let values = (pairs.iter()).map(|(value, constant)| (Expr::clone(value), constant.data_type()));
    let (values, row) = (
        values.collect(),
        pairs.iter().map(|(_, constant)| (*constant).clone()),
    );
    (!pairs.is_empty()).then(|| (Shape { values, rest }, row.collect()))
}

/// Whether it is made of nothing but columns, constants, and operators that cannot fail.
fn only_compares(term: &Expr) -> bool {
    use Expr::*;
    let is_other = |part: &Expr| {
        Ok(!matches!(
            part,
            Column(_)
                | Literal(..)
                | Cast(_)
                | Not(_)
                | IsNull(_)
                | IsNotNull(_)
                | Between(_)
                | InList(_)
                | Like(_)
        ) && !matches!(part, BinaryExpr(both) if both.op.is_logic_operator() || both.op.swap().is_some() && both.op.negate().is_some()))
    };
    !term.exists(is_other).unwrap_or(true)
}

fn equates_columns(term: &Expr) -> bool {
    matches!(term, Expr::BinaryExpr(both)
        if matches!(both.op, Operator::Eq | Operator::IsNotDistinctFrom | Operator::Or)
            && term.column_refs().len() > 1)
}

fn hidden(typing: &Typing, chain: Expr) -> Result<Expr> {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&chain);
    let detached = Detached::new(chain, typing.schema)?;
    let compiled = detached.compile(&detached.expr)?;
    let (name, schema) = (
        format!("conditions_{hash:016x}"),
        detached.columns.inner().clone(),
    );
    Ok(functions::compiled_condition(&name, detached.expr, compiled, schema).call(detached.args))
}

/// As a balanced tree.
fn joined(mut terms: Vec<Expr>, op: Operator) -> Expr {
    match terms.len() {
        ..2 => terms.pop().unwrap_or_default(),
        count => {
            let right = joined(terms.split_off(count / 2), op);
            binary_expr(joined(terms, op), op, right)
        }
    }
}
