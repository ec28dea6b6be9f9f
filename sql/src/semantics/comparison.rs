//! Comparisons of values and of rows.

use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Between, Expr, Operator, binary_expr, not};

use super::conversion::Purpose;
use super::{Typing, json, time};
use crate::error::{Result, invalid};
use crate::functions;

/// Up to this many rows after IN become comparisons, by which a scan can prune.
const MAX_SPELLED_ROWS: usize = 32;

/// Brings values that are compared with each other to one type.
pub(super) fn align(typing: &Typing, values: &mut [Expr]) -> Result<()> {
    json::operands(typing, values)?;
    time::operands(typing, values)?;
    typing.unify_for(values, Purpose::Comparison).map(drop)
}

/// The members of `(a, b)`.
pub(super) fn members(row: &Expr) -> Option<&[Expr]> {
    match row {
        Expr::ScalarFunction(call) if call.name() == "struct" => Some(&call.args),
        _ => None,
    }
}

fn require_width(left: &[Expr], right: &[Expr]) -> Result<()> {
    if left.len() == right.len() {
        return Ok(());
    }
    Err(invalid(format!(
        "a row of {} values cannot be compared with one of {}",
        left.len(),
        right.len()
    )))
}

/// For the members of a row that would be computed more than once.
pub(super) fn refuse_volatile(members: &[Expr]) -> Result<()> {
    match members.iter().any(Expr::is_volatile) {
        true => Err(invalid(
            "a row with a random value cannot be compared in this way; compute the value in a subquery",
        )),
        false => Ok(()),
    }
}

pub(super) fn compare(typing: &Typing, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    if let (Some(left), Some(right)) = (members(&left), members(&right)) {
        require_width(left, right)?;
        return compare_rows(typing, left, op, right);
    }
    let mut both = [left, right];
    align(typing, &mut both)?;
    let [left, right] = both;
    Ok(binary_expr(left, op, right))
}

/// Rows compare member by member, so that a NULL makes the answer NULL only where it matters.
fn compare_rows(typing: &Typing, left: &[Expr], op: Operator, right: &[Expr]) -> Result<Expr> {
    use Operator::*;
    if let ([left], [right]) = (left, right) {
        return compare(typing, left.clone(), op, right.clone());
    }
    let half = left.len() / 2;
    let first = |op| compare_rows(typing, &left[..half], op, &right[..half]);
    let rest = compare_rows(typing, &left[half..], op, &right[half..])?;
    Ok(match op {
        Eq | IsNotDistinctFrom => first(op)?.and(rest),
        NotEq | IsDistinctFrom => first(op)?.or(rest),
        _ => {
            refuse_volatile(&left[..half])?;
            refuse_volatile(&right[..half])?;
            let strict = if matches!(op, Lt | LtEq) { Lt } else { Gt };
            let equal = first(Eq)?;
            first(strict)?.or(equal.and(rest))
        }
    })
}

pub(super) fn between(typing: &Typing, test: Between) -> Result<Expr> {
    if let Some(row) = members(&test.expr) {
        refuse_volatile(row)?;
        let low = compare(typing, *test.expr.clone(), Operator::GtEq, *test.low)?;
        let within = low.and(compare(typing, *test.expr, Operator::LtEq, *test.high)?);
        return Ok(if test.negated { not(within) } else { within });
    }
    let mut values = [*test.expr, *test.low, *test.high];
    align(typing, &mut values)?;
    // DataFusion would compute `rand()` once for each bound.
    if values[0].is_volatile() {
        let within = functions::between().call(values.into());
        return Ok(if test.negated { not(within) } else { within });
    }
    let [value, low, high] = values.map(Box::new);
    Ok(Expr::Between(Between::new(value, test.negated, low, high)))
}

pub(super) fn in_list(typing: &Typing, test: InList) -> Result<Expr> {
    let InList {
        expr: value,
        mut list,
        negated,
    } = test;
    if let Some(row) = members(&value)
        && let Some(rows) = list.iter().map(members).collect::<Option<Vec<_>>>()
    {
        rows.iter()
            .try_for_each(|other| require_width(row, other))?;
        let found = match listed_rows(typing, row, &rows)? {
            Some(found) => found,
            None => any_row(typing, row, &rows)?,
        };
        return Ok(if negated { not(found) } else { found });
    }
    list.push(*value);
    align(typing, &mut list)?;
    let value = list.pop().unwrap_or_default();
    Ok(value.in_list(list, negated))
}

fn any_row(typing: &Typing, row: &[Expr], rows: &[&[Expr]]) -> Result<Expr> {
    if let [other] = rows {
        return compare_rows(typing, row, Operator::Eq, other);
    }
    refuse_volatile(row)?;
    let (first, rest) = rows.split_at(rows.len() / 2);
    Ok(any_row(typing, row, first)?.or(any_row(typing, row, rest)?))
}

/// A long list of constant rows is searched by hash.
fn listed_rows(typing: &Typing, row: &[Expr], rows: &[&[Expr]]) -> Result<Option<Expr>> {
    if rows.len() <= MAX_SPELLED_ROWS || row.iter().any(|member| members(member).is_some()) {
        return Ok(None);
    }
    let (mut args, mut columns) = (Vec::new(), Vec::new());
    for (position, member) in row.iter().enumerate() {
        let listed = rows.iter().map(|other| other[position].clone());
        let mut values: Vec<Expr> = listed.chain([member.clone()]).collect();
        align(typing, &mut values)?;
        args.extend(values.pop());
        let constants = values.iter().map(|value| typing.constant(value));
        let Some(constants) = constants.collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        columns.push(constants);
    }
    Ok(Some(functions::row_in(columns)?.call(args)))
}
