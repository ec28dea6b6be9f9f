//! Guesses the share of rows that pass a condition, from its form.

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::{Estimate, Values};

/// Of a condition that says nothing that we can use.
const DEFAULT_SHARE: f64 = 0.3;
const NULL_SHARE: f64 = 0.1;

/// `values` tells what an operand holds.
pub(in crate::plan::optimizer) fn share_of(term: &Expr, values: &dyn Fn(&Expr) -> Values) -> f64 {
    let negated = |share: f64, is_negated| match is_negated {
        true => (1.0 - share).max(NULL_SHARE),
        false => share,
    };
    match term {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => share_of(left, values) * share_of(right, values),
            Operator::Or => 1.0 - (1.0 - share_of(left, values)) * (1.0 - share_of(right, values)),
            Operator::Eq | Operator::IsNotDistinctFrom => {
                1.0 / values(left).distinct().max(values(right).distinct())
            }
            Operator::NotEq | Operator::IsDistinctFrom => 1.0 - NULL_SHARE,
            _ => DEFAULT_SHARE,
        },
        Expr::InList(list) => {
            let share = list.list.len() as f64 / values(&list.expr).distinct();
            negated(share.min(1.0), list.negated)
        }
        Expr::Not(inner) => negated(share_of(inner, values), true),
        Expr::IsNull(_) => NULL_SHARE,
        Expr::IsNotNull(_) => 1.0 - NULL_SHARE,
        _ => DEFAULT_SHARE,
    }
}

/// A constant in the unit of bounds.
fn number(value: &ScalarValue) -> Option<f64> {
    use ScalarValue::*;
    Some(match value {
        Int8(value) => (*value)?.into(),
        Int16(value) => (*value)?.into(),
        Int32(value) | Date32(value) => (*value)?.into(),
        UInt8(value) => (*value)?.into(),
        UInt16(value) => (*value)?.into(),
        UInt32(value) => (*value)?.into(),
        Int64(value) | TimestampMicrosecond(value, _) => (*value)? as f64,
        UInt64(value) => (*value)? as f64,
        Decimal128(value, ..) => (*value)? as f64,
        _ => return None,
    })
}

/// The column that `term` keeps within a range, and that range.
pub(super) fn range_of(term: &Expr) -> Option<(&datafusion::common::Column, (f64, f64))> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term else {
        return None;
    };
    let (column, limit) = (left.try_as_col()?, number(right.as_literal()?)?);
    let range = match op {
        Operator::Eq => (limit, limit),
        Operator::Lt => (f64::MIN, limit - 1.0),
        Operator::LtEq => (f64::MIN, limit),
        Operator::Gt => (limit + 1.0, f64::MAX),
        Operator::GtEq => (limit, f64::MAX),
        _ => return None,
    };
    Some((column, range))
}

impl Values {
    pub(super) fn narrow(&mut self, (from, to): (f64, f64)) {
        let (low, high) = self.range.unwrap_or((from, to));
        self.range = Some((low.max(from), high.min(to)));
    }
}

impl Estimate {
    pub(super) fn filtered(mut self, condition: &Expr, schema: &DFSchema) -> Self {
        let mut rows = self.rows;
        for term in split_conjunction(condition) {
            rows *= self.apply(term, schema);
        }
        self.with_rows(rows)
    }

    /// Narrows the range of the column that `term` tests, and gives the share of rows that pass.
    pub(super) fn apply(&mut self, term: &Expr, schema: &DFSchema) -> f64 {
        if let Some((column, range)) = range_of(term)
            && let Some(values) =
                (schema.maybe_index_of_column(column)).and_then(|at| self.columns.get_mut(at))
            && let before = values.spread()
            && before.range.is_some()
        {
            values.narrow(range);
            return values.spread().distinct / before.distinct;
        }
        share_of(term, &|operand| self.values_of(operand, schema))
    }
}
