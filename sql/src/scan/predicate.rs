//! Translates filters into what storage can prune by. Anything else is `Unknown`: may match.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};
use upfuse_storage::scan::{Comparison, Predicate, ScanColumn};

use crate::batches::with_zone;
use crate::functions;

/// Finds a column by its name in the query.
type Lookup<'a> = dyn Fn(&str) -> Option<(ScanColumn, &'a DataType)> + 'a;

pub(super) fn translate(filter: &Expr, lookup: &Lookup) -> Predicate {
    try_translate(filter, lookup).unwrap_or(Predicate::Unknown)
}

fn try_translate(filter: &Expr, lookup: &Lookup) -> Option<Predicate> {
    let stored = |expr: &Expr| match lookup(&expr.try_as_col()?.name)? {
        (ScanColumn::Column(position), _) => Some(position),
        _ => None,
    };
    match filter {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::And,
            right,
        }) => {
            let terms: Vec<_> = [left, right]
                .into_iter()
                .filter_map(|term| try_translate(term, lookup))
                .collect();
            (!terms.is_empty()).then_some(Predicate::And(terms))
        }
        Expr::BinaryExpr(BinaryExpr {
            op: Operator::Or, ..
        }) => any_of(filter, lookup),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            match (left.as_literal(), right.as_literal()) {
                (None, Some(value)) => compare(left, *op, value, lookup),
                (Some(value), None) => compare(right, op.swap()?, value, lookup),
                _ => None,
            }
        }
        Expr::InList(list) if !list.negated => one_of(
            &list.expr,
            list.list
                .iter()
                .map(Expr::as_literal)
                .collect::<Option<_>>()?,
            lookup,
        ),
        Expr::Between(between) if !between.negated => Some(Predicate::And(vec![
            compare(
                &between.expr,
                Operator::GtEq,
                between.low.as_literal()?,
                lookup,
            )?,
            compare(
                &between.expr,
                Operator::LtEq,
                between.high.as_literal()?,
                lookup,
            )?,
        ])),
        Expr::ScalarFunction(call) => match functions::condition_of(&call.func) {
            Some(condition) => try_translate(condition, &|position| {
                lookup(
                    &call
                        .args
                        .get(position.parse::<usize>().ok()?)?
                        .try_as_col()?
                        .name,
                )
            }),
            None => listed(&call.args, functions::listed_columns(&call.func)?, lookup),
        },
        Expr::Like(like) => starts_with(like, lookup),
        Expr::IsNull(column) => stored(column).map(Predicate::IsNull),
        Expr::IsNotNull(column) => stored(column).map(Predicate::IsNotNull),
        Expr::Column(_) => compare(filter, Operator::Eq, &true.into(), lookup),
        Expr::Not(column) => compare(column, Operator::Eq, &false.into(), lookup),
        _ => None,
    }
}

/// DataFusion turns a short IN list into `a = 1 OR a = 2`; only a list can use the key index.
fn any_of(filter: &Expr, lookup: &Lookup) -> Option<Predicate> {
    let terms = datafusion::logical_expr::utils::split_binary(filter, Operator::Or);
    let equalities = terms.iter().map(|term| match term {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Eq,
            right,
        }) => Some((left, right.as_literal()?)),
        _ => None,
    });
    if let Some(pairs) = equalities.collect::<Option<Vec<_>>>()
        && pairs.iter().all(|(column, _)| *column == pairs[0].0)
    {
        return one_of(
            pairs[0].0,
            pairs.iter().map(|(_, value)| *value).collect(),
            lookup,
        );
    }
    terms
        .into_iter()
        .map(|term| try_translate(term, lookup))
        .collect::<Option<_>>()
        .map(Predicate::Or)
}

/// A long list, of values or of rows. The members that are no stored columns are left out.
fn listed(members: &[Expr], lists: &[ArrayRef], lookup: &Lookup) -> Option<Predicate> {
    let (mut columns, mut values) = (Vec::new(), Vec::new());
    for (member, list) in members.iter().zip(lists) {
        match member.try_as_col().and_then(|member| lookup(&member.name)) {
            Some((_, found)) if found != list.data_type() => {}
            Some((ScanColumn::Column(column), _)) => {
                columns.push(column);
                values.push(with_zone(list, &None));
            }
            Some((ScanColumn::BlockName, _)) => return Some(block_names(list)),
            _ => {}
        }
    }
    match (&columns[..], &values[..]) {
        ([], _) => None,
        (&[column], [values]) => Some(Predicate::In {
            column,
            values: values.clone(),
        }),
        _ => Some(Predicate::Rows { columns, values }),
    }
}

fn block_names(values: &ArrayRef) -> Predicate {
    let names = values.as_string_view().iter().flatten();
    Predicate::BlockNameIn(names.map(str::to_owned).collect())
}

/// The values as an array of the stored type, if they have the column's type already.
fn values_of(values: Vec<&ScalarValue>, column_type: &DataType) -> Option<ArrayRef> {
    if column_type.is_nested()
        || values
            .iter()
            .any(|value| value.is_null() || value.data_type() != *column_type)
    {
        return None;
    }
    let array = ScalarValue::iter_to_array(values.into_iter().cloned()).ok()?;
    Some(with_zone(&array, &None))
}

fn one_of(column: &Expr, mut values: Vec<&ScalarValue>, lookup: &Lookup) -> Option<Predicate> {
    let (column, column_type) = lookup(&column.try_as_col()?.name)?;
    values.retain(|value| !value.is_null());
    let values = values_of(values, column_type)?;
    match column {
        ScanColumn::Column(column) => Some(Predicate::In { column, values }),
        ScanColumn::BlockName => Some(block_names(&values)),
        _ => None,
    }
}

fn compare(column: &Expr, op: Operator, value: &ScalarValue, lookup: &Lookup) -> Option<Predicate> {
    let op = match op {
        Operator::Eq | Operator::IsNotDistinctFrom => Comparison::Eq,
        Operator::NotEq => Comparison::NotEq,
        Operator::Lt => Comparison::Lt,
        Operator::LtEq => Comparison::LtEq,
        Operator::Gt => Comparison::Gt,
        Operator::GtEq => Comparison::GtEq,
        _ => return None,
    };
    match lookup(&column.try_as_col()?.name)? {
        (ScanColumn::Column(column), column_type) => Some(Predicate::Compare {
            column,
            op,
            value: values_of(vec![value], column_type)?,
        }),
        _ if matches!(op, Comparison::Eq) => one_of(column, vec![value], lookup),
        _ => None,
    }
}

/// `LIKE 'ab%'` lies between `ab` and `ac`.
fn starts_with(like: &Like, lookup: &Lookup) -> Option<Predicate> {
    if like.negated || like.case_insensitive || like.escape_char.is_some() {
        return None;
    }
    let pattern = like.pattern.as_literal()?.try_as_str()??;
    let prefix = pattern.split(['%', '_', '\\']).next()?;
    let last = prefix.chars().next_back()?;
    let after = format!(
        "{}{}",
        &prefix[..prefix.len() - last.len_utf8()],
        char::from_u32(u32::from(last) + 1)?
    );
    let bound = |op, text: &str| {
        compare(
            &like.expr,
            op,
            &ScalarValue::Utf8View(Some(text.to_owned())),
            lookup,
        )
    };
    Some(Predicate::And(vec![
        bound(Operator::GtEq, prefix)?,
        bound(Operator::Lt, &after)?,
    ]))
}
