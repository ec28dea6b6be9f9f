//! Translates a condition of a running query, such as the worst row that a top-k still keeps or the
//! keys of a join, into what storage can prune by.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, Expr, Operator, binary_expr, ident, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, Literal,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use upfuse_storage::scan::{Comparison, Predicate, ScanColumn};

use super::predicate;
use super::stored::TableScan;
use crate::batches::{no_columns, with_zone};
use crate::join_keys::KeyFilter;

type Physical = Arc<dyn PhysicalExpr>;

/// The keys of a join are listed for pruning if the scan has so many rows for each.
const ROWS_PER_LISTED_KEY: u64 = 512;
const LISTED_KEYS: [u64; 2] = [64, 1 << 16];

pub(super) fn is_true(condition: &Physical) -> bool {
    let constant = condition.downcast_ref::<Literal>();
    constant.is_some_and(|constant| *constant.value() == true.into())
}

/// Also returns whether it has computed a value, as that of a subquery.
pub(super) fn predicate_of(condition: &Physical, scan: &TableScan) -> (Predicate, bool) {
    if let Some(keys) = condition.downcast_ref::<KeyFilter>() {
        return (of_keys(keys, scan).unwrap_or(Predicate::Unknown), false);
    }
    let mut has_computed = false;
    let predicate = predicate::translate(&logical(condition, &mut has_computed), &|name| {
        let at: usize = name.parse().ok()?;
        Some((*scan.columns.get(at)?, scan.schema.field(at).data_type()))
    });
    (predicate, has_computed)
}

/// Columns are named by their positions. What could not prune becomes a column that is unknown.
fn logical(expr: &Physical, has_computed: &mut bool) -> Expr {
    let mut inner = |expr| logical(expr, has_computed);
    if let Some(column) = expr.downcast_ref::<Column>() {
        ident(column.index().to_string())
    } else if let Some(constant) = expr.downcast_ref::<Literal>() {
        lit(constant.value().clone())
    } else if let Some(both) = expr.downcast_ref::<BinaryExpr>()
        && !both.op().is_numerical_operators()
    {
        let (left, right) = (inner(both.left()), inner(both.right()));
        // A top-k writes this where no row can come before a NULL.
        match (*both.op(), left == lit(false), right == lit(false)) {
            (Operator::Or, true, _) => right,
            (Operator::Or, _, true) => left,
            (op, ..) => binary_expr(left, op, right),
        }
    } else if let Some(test) = expr.downcast_ref::<IsNullExpr>() {
        inner(test.arg()).is_null()
    } else if let Some(test) = expr.downcast_ref::<IsNotNullExpr>() {
        inner(test.arg()).is_not_null()
    } else if let Some(test) = expr.downcast_ref::<InListExpr>() {
        let value = inner(test.expr());
        value.in_list(test.list().iter().map(inner).collect(), test.negated())
    } else {
        let value = computed(expr);
        *has_computed |= value.is_some();
        value.map_or_else(|| ident("unknown"), lit)
    }
}

fn computed(expr: &Physical) -> Option<ScalarValue> {
    if is_volatile(expr) || !collect_columns(expr).is_empty() {
        return None;
    }
    match expr.evaluate(&no_columns(1).ok()?).ok()? {
        ColumnarValue::Scalar(value) => Some(value),
        ColumnarValue::Array(values) => ScalarValue::try_from_array(&values, 0).ok(),
    }
}

fn of_keys(keys: &KeyFilter, scan: &TableScan) -> Option<Predicate> {
    // A join widens the narrower of two integers.
    let (key, is_widened) = match keys.key().downcast_ref::<CastExpr>() {
        Some(widened) => (widened.expr(), true),
        None => (keys.key(), false),
    };
    let at = key.downcast_ref::<Column>()?.index();
    let (ScanColumn::Column(column), own) = (scan.columns[at], scan.schema.field(at).data_type())
    else {
        return None;
    };
    // A key that the column cannot hold becomes NULL, which prunes nothing and matches nothing.
    let stored = |values: &ArrayRef| {
        let given: &DataType = values.data_type();
        match is_widened {
            true if given.is_integer() && own.is_integer() => cast(values, own).ok(),
            false if given == own && !own.is_nested() => Some(with_zone(values, &None)),
            _ => None,
        }
    };
    let bound = |op, value: &ScalarValue| {
        let value = stored(&value.to_array().ok()?)?;
        Some(Predicate::Compare { column, op, value })
    };
    let [least, most] = LISTED_KEYS;
    let limit = (scan.plan.row_estimate() / ROWS_PER_LISTED_KEY).clamp(least, most);
    if let Some(values) = keys.values(limit as usize).and_then(stored) {
        return Some(Predicate::In { column, values });
    }
    let (low, high) = keys.bounds()?;
    let bounds = [bound(Comparison::GtEq, low), bound(Comparison::LtEq, high)];
    Some(Predicate::And(bounds.into_iter().flatten().collect()))
}
