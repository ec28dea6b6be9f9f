//! Operators and subscripts on types that DataFusion would refuse while it plans.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::functions_nested::array_has::array_has_udf;
use datafusion::functions_nested::length::array_length_udf;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr, RawFieldAccessExpr, RawScalarExpr,
    RawWindowExpr,
};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, lit};
use datafusion::prelude::{array_element, get_field, map_extract};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::coercion::{UNIFYING, recast, type_of};
use crate::sql::functions;

#[derive(Debug)]
pub(super) struct Operators;

impl ExprPlanner for Operators {
    fn plan_aggregate(
        &self,
        mut call: RawAggregateExpr,
    ) -> Result<PlannerResult<RawAggregateExpr>> {
        let ordering = call.order_by.iter_mut().map(|sort| &mut sort.expr);
        let parts = call.args.iter_mut().chain(call.filter.as_deref_mut());
        parts.chain(ordering).try_for_each(name_casts)?;
        Ok(PlannerResult::Original(call))
    }

    fn plan_window(&self, mut call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        let mut parts = call.args.iter_mut().chain(call.filter.as_deref_mut());
        parts.try_for_each(name_casts)?;
        Ok(PlannerResult::Original(call))
    }

    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_equality = matches!(raw.op, BinaryOperator::Eq | BinaryOperator::NotEq);
        if is_equality || raw.op == BinaryOperator::StringConcat {
            match (type_of(&raw.left, schema), type_of(&raw.right, schema)) {
                // `flag = 1` counts true as 1.
                (DataType::Boolean, number) if is_equality && number.is_integer() => {
                    recast(&mut raw.left, number)
                }
                (number, DataType::Boolean) if is_equality && number.is_integer() => {
                    recast(&mut raw.right, number)
                }
                (left, right) if !is_equality && left.is_numeric() && right.is_numeric() => {
                    recast(&mut raw.left, DataType::Utf8View);
                }
                _ => {}
            }
        }
        Ok(PlannerResult::Original(raw))
    }

    fn plan_scalar(
        &self,
        mut raw: RawScalarExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawScalarExpr>> {
        // These would otherwise turn a list into text, and measure or search that.
        let on_lists = match raw.func.name() {
            "character_length" => Some(array_length_udf()),
            "contains" => Some(array_has_udf()),
            _ => None,
        };
        if let Some(on_lists) = on_lists
            && raw
                .args
                .first()
                .is_some_and(|first| type_of(first, schema).is_list())
        {
            raw.func = on_lists;
        }
        // In `coalesce(ts, '2024-01-01')`, the literal is a time.
        let is_text = |arg: &Expr| {
            arg.as_literal()
                .is_some_and(|value| value.data_type().is_string())
        };
        if UNIFYING.contains(&raw.func.name())
            && raw.args.iter().any(is_text)
            && let Some(time) = raw
                .args
                .iter()
                .map(|arg| type_of(arg, schema))
                .find(DataType::is_temporal)
        {
            raw.args
                .iter_mut()
                .filter(|arg| is_text(arg))
                .for_each(|arg| recast(arg, time.clone()));
        }
        Ok(PlannerResult::Original(raw))
    }

    fn plan_field_access(
        &self,
        raw: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        let key = match &raw.field_access {
            GetFieldAccess::NamedStructField { name } => lit(name.clone()),
            GetFieldAccess::ListIndex { key } => key.as_ref().clone(),
            GetFieldAccess::ListRange { .. } => return Ok(PlannerResult::Original(raw)),
        };
        Ok(match (raw.expr.get_type(schema)?, &key) {
            (DataType::Utf8View | DataType::Utf8, _) => {
                PlannerResult::Planned(functions::json_step(false).call(vec![raw.expr, key]))
            }
            (DataType::Map(..), _) => {
                PlannerResult::Planned(array_element(map_extract(raw.expr, key), lit(1_i64)))
            }
            (DataType::Struct(fields), Expr::Literal(ScalarValue::Int64(Some(position)), _))
                if (1..=fields.len() as i64).contains(position) =>
            {
                PlannerResult::Planned(get_field(
                    raw.expr,
                    fields[*position as usize - 1].name().as_str(),
                ))
            }
            _ => PlannerResult::Original(raw),
        })
    }
}

/// DataFusion leaves casts out of names, and refuses two calls of one name.
fn name_casts(part: &mut Expr) -> Result<()> {
    let is_cast = |inner: &Expr| Ok(matches!(inner, Expr::Cast(_) | Expr::TryCast(_)));
    if part.any_column_refs() && part.exists(is_cast)? {
        *part = part.clone().alias(part.to_string());
    }
    Ok(())
}
