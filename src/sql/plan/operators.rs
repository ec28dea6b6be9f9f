//! Subscripts and `||` on the types for which DataFusion has none.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr,
};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, cast, lit};
use datafusion::prelude::get_field;
use datafusion::sql::sqlparser::ast::BinaryOperator;

use crate::sql::functions;

#[derive(Debug)]
pub(super) struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_number = |expr: &Expr| expr.get_type(schema).is_ok_and(|found| found.is_numeric());
        if raw.op == BinaryOperator::StringConcat && is_number(&raw.right) && is_number(&raw.left) {
            raw.left = cast(raw.left, DataType::Utf8View);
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
