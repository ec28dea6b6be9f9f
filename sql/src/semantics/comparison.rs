//! Comparisons of values and of rows.

use datafusion::common::{ExprSchema, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Between, Expr, Operator, binary_expr, lit, not};

use super::conversion::Purpose;
use super::{Typing, json, time};
use crate::error::{Result, invalid};
use crate::{batches, functions};

/// Up to this many rows after IN become comparisons, which the optimizer can take apart.
pub(super) const MAX_SPELLED_ROWS: usize = 32;
/// Up to this many values after IN stay in its sight.
const MAX_SPELLED_VALUES: usize = 128;

/// Brings values that are compared with each other to one type.
pub(super) fn align(typing: &Typing, values: &mut [Expr]) -> Result<()> {
    json::operands(typing, values)?;
    time::operands(typing, values)?;
    typing.unify_for(values, Purpose::Comparison).map(drop)
}

/// Whether it is a column of `information_schema` or of SHOW, in a client's statement.
pub(super) fn ignores_case(typing: &Typing, value: &Expr) -> bool {
    typing.is_mysql()
        && matches!(value, Expr::Column(column) if (typing.schema.field_from_column(column))
            .is_ok_and(|field| batches::ignores_case(field)))
}

/// Puts such a column in lower case, with the constant texts that it is compared with.
fn fold_case(typing: &Typing, values: &mut [Expr]) -> Result<()> {
    let Some(column) = values.iter().position(|it| ignores_case(typing, it)) else {
        return Ok(());
    };
    let is_text = |value| (typing.constant(value)).is_some_and(|it| it.data_type().is_string());
    if (values.iter().enumerate()).all(|(at, value)| at == column || is_text(value)) {
        for value in values {
            *value = typing.builtin("lower", vec![std::mem::take(value)])?;
        }
    }
    Ok(())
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
    fold_case(typing, &mut both)?;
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
        let (listed, others) = listed_rows(typing, row, rows)?;
        let others = (!others.is_empty()).then(|| any_row(typing, row, &others));
        let found = listed
            .into_iter()
            .chain(others.transpose()?)
            .reduce(Expr::or);
        let found = found.unwrap_or(lit(false));
        return Ok(if negated { not(found) } else { found });
    }
    list.push(*value);
    fold_case(typing, &mut list)?;
    align(typing, &mut list)?;
    let value = list.pop().unwrap_or_default();
    if list.len() <= MAX_SPELLED_VALUES {
        return Ok(value.in_list(list, negated));
    }
    let constants: Vec<_> = (list.iter())
        .map(|item| typing.fixed(item).filter(can_list))
        .collect();
    let count = constants.iter().flatten().count();
    if count == 0 || count < list.len() && value.is_volatile() {
        return Ok(value.in_list(list, negated));
    }
    let others = list.into_iter().zip(&constants);
    let others: Vec<_> = others
        .filter_map(|(item, constant)| constant.is_none().then_some(item))
        .collect();
    let listed = functions::row_in(vec![constants.into_iter().flatten().collect()])?;
    let mut found = listed.call(vec![value.clone()]);
    if !others.is_empty() {
        found = found.or(value.in_list(others, false));
    }
    Ok(if negated { not(found) } else { found })
}

/// Whether it can be searched for by hash.
pub(super) fn can_list(constant: &ScalarValue) -> bool {
    let found = constant.data_type();
    !found.is_nested() && !found.is_null()
}

fn any_row(typing: &Typing, row: &[Expr], rows: &[&[Expr]]) -> Result<Expr> {
    if let [other] = rows {
        return compare_rows(typing, row, Operator::Eq, other);
    }
    refuse_volatile(row)?;
    let (first, rest) = rows.split_at(rows.len() / 2);
    Ok(any_row(typing, row, first)?.or(any_row(typing, row, rest)?))
}

/// The constant rows of a long list are searched by hash. Also returns the rows that are left.
fn listed_rows<'a>(
    typing: &Typing,
    row: &[Expr],
    rows: Vec<&'a [Expr]>,
) -> Result<(Option<Expr>, Vec<&'a [Expr]>)> {
    if rows.len() <= MAX_SPELLED_ROWS || row.iter().any(|member| members(member).is_some()) {
        return Ok((None, rows));
    }
    let (mut args, mut columns) = (Vec::new(), Vec::<Vec<_>>::new());
    for (position, member) in row.iter().enumerate() {
        let listed = rows.iter().map(|other| other[position].clone());
        let mut values: Vec<Expr> = listed.chain([member.clone()]).collect();
        align(typing, &mut values)?;
        args.extend(values.pop());
        columns.push(values.iter().map(|value| typing.constant(value)).collect());
    }
    let is_constant = |at: usize| columns.iter().all(|column| column[at].is_some());
    let is_constant: Vec<_> = (0..rows.len()).map(is_constant).collect();
    let others = rows
        .iter()
        .zip(&is_constant)
        .filter(|(_, is_constant)| !**is_constant);
    let others: Vec<_> = others.map(|(other, _)| *other).collect();
    if others.len() == rows.len() {
        return Ok((None, others));
    }
    if !others.is_empty() {
        refuse_volatile(row)?;
    }
    let constants = |column: Vec<Option<_>>| {
        let values = column.into_iter().zip(&is_constant);
        values
            .filter_map(|(value, is_constant)| value.filter(|_| *is_constant))
            .collect()
    };
    let listed = functions::row_in(columns.into_iter().map(constants).collect())?;
    Ok((Some(listed.call(args)), others))
}
