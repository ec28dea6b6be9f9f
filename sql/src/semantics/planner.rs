//! The hooks through which DataFusion hands over expressions and relations while it plans.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannedRelation, PlannerResult, RawBinaryExpr, RawFieldAccessExpr, RawScalarExpr,
    RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, LogicalPlan, Operator, lit};
use datafusion::prelude::{array_element, get_field};
use datafusion::sql::sqlparser::ast::{BinaryOperator, TableFactor};

use super::{Semantics, grouping, lists, marks, sets, shown, sorting, subqueries};
use crate::error::{self, check_cancel, unsupported};

impl Semantics {
    /// Applies the rules for whole steps of a plan, for which DataFusion has no hook.
    pub(crate) fn finish(&self, plan: LogicalPlan) -> error::Result<LogicalPlan> {
        grouping::by_value(self, sorting::by_value(self, plan)?)
    }

    /// The plan of a query whose rows someone will look at.
    pub(crate) fn shown(&self, plan: LogicalPlan) -> error::Result<LogicalPlan> {
        shown::rounded(self, plan)
    }
}

impl ExprPlanner for Semantics {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        check_cancel()?;
        let op = operator(&raw.op)?;
        let planned = self.over(schema).binary(raw.left, op, raw.right)?;
        Ok(PlannerResult::Planned(planned))
    }

    fn plan_scalar(
        &self,
        mut raw: RawScalarExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawScalarExpr>> {
        if raw.func.name() != marks::TYPED || raw.args.len() != 1 {
            return Ok(PlannerResult::Original(raw));
        }
        check_cancel()?;
        let marked = raw.args.remove(0);
        let is_aggregate = matches!(
            marked,
            Expr::Alias(_) | Expr::AggregateFunction(_) | Expr::WindowFunction(_)
        );
        let planned = self.over(schema).plan(marked)?;
        Ok(PlannerResult::Planned(match is_aggregate {
            true => planned.transform_down(name_uniquely)?.data,
            false => planned,
        }))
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
                PlannerResult::Planned(super::json::member(&self.over(schema), raw.expr, key)?)
            }
            (DataType::Map(..), _) => {
                let found = lists::member(&self.over(schema), "map_extract", vec![raw.expr, key])?;
                PlannerResult::Planned(array_element(found, lit(1_i64)))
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

impl RelationPlanner for Semantics {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        Ok(match relation {
            TableFactor::Derived { subquery, .. } if marks::holds_set(&relation) => {
                let plan = sets::plan(self, *subquery.body, context)?;
                RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None)))
            }
            TableFactor::Derived { lateral: true, .. } => {
                let plan = subqueries::lateral(relation, context)?;
                RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None)))
            }
            other => RelationPlanning::Original(Box::new(other)),
        })
    }
}

/// DataFusion leaves casts and parentheses out of names, and refuses two aggregates of one name.
fn name_uniquely(mut expr: Expr) -> Result<Transformed<Expr>> {
    let parts: Vec<&mut Expr> = match &mut expr {
        Expr::AggregateFunction(call) => {
            let given = &mut call.params;
            let ordering = given.order_by.iter_mut().map(|sort| &mut sort.expr);
            let parts = given.args.iter_mut().chain(given.filter.as_deref_mut());
            parts.chain(ordering).collect()
        }
        Expr::WindowFunction(call) => {
            let given = &mut call.params;
            let parts = given.args.iter_mut().chain(given.filter.as_deref_mut());
            parts.collect()
        }
        _ => return Ok(Transformed::no(expr)),
    };
    for part in parts {
        if part.any_column_refs() && part.exists(has_lossy_name)? {
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&*part);
            *part = part.clone().alias(format!("{part} #{hash:x}"));
        }
    }
    Ok(Transformed::new(expr, true, TreeNodeRecursion::Jump))
}

fn has_lossy_name(expr: &Expr) -> Result<bool> {
    let is_operator = |part: &Expr| {
        use Expr::*;
        !matches!(
            part,
            Column(_) | Literal(..) | ScalarFunction(_) | Case(_) | Alias(_)
        )
    };
    let mut needs_parentheses = false;
    expr.apply_children(|operand| {
        needs_parentheses |= is_operator(expr) && is_operator(operand);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(needs_parentheses || matches!(expr, Expr::Cast(_) | Expr::TryCast(_)))
}

fn operator(op: &BinaryOperator) -> error::Result<Operator> {
    use BinaryOperator as Sql;
    Ok(match op {
        Sql::Plus => Operator::Plus,
        Sql::Minus => Operator::Minus,
        Sql::Multiply => Operator::Multiply,
        Sql::Divide => Operator::Divide,
        Sql::MyIntegerDivide | Sql::DuckIntegerDivide => Operator::IntegerDivide,
        Sql::Modulo => Operator::Modulo,
        Sql::Eq => Operator::Eq,
        Sql::NotEq => Operator::NotEq,
        Sql::Lt => Operator::Lt,
        Sql::LtEq => Operator::LtEq,
        Sql::Gt => Operator::Gt,
        Sql::GtEq => Operator::GtEq,
        Sql::Spaceship => Operator::IsNotDistinctFrom,
        Sql::And => Operator::And,
        Sql::Or => Operator::Or,
        Sql::BitwiseAnd => Operator::BitwiseAnd,
        Sql::BitwiseOr => Operator::BitwiseOr,
        Sql::BitwiseXor | Sql::PGBitwiseXor => Operator::BitwiseXor,
        Sql::PGBitwiseShiftLeft => Operator::BitwiseShiftLeft,
        Sql::PGBitwiseShiftRight => Operator::BitwiseShiftRight,
        Sql::StringConcat => Operator::StringConcat,
        Sql::AtArrow => Operator::AtArrow,
        Sql::ArrowAt => Operator::ArrowAt,
        Sql::PGRegexMatch => Operator::RegexMatch,
        Sql::PGRegexIMatch => Operator::RegexIMatch,
        Sql::PGRegexNotMatch => Operator::RegexNotMatch,
        Sql::PGRegexNotIMatch => Operator::RegexNotIMatch,
        Sql::PGLikeMatch => Operator::LikeMatch,
        Sql::PGILikeMatch => Operator::ILikeMatch,
        Sql::PGNotLikeMatch => Operator::NotLikeMatch,
        Sql::PGNotILikeMatch => Operator::NotILikeMatch,
        _ => return Err(unsupported(format!("the operator {op} is not supported"))),
    })
}
