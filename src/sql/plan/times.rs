//! Moves timestamps and times back to microseconds, after DataFusion's coercion has chosen
//! nanoseconds for them.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::ExprSchemable;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, LogicalPlan, Operator, TryCast};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;

use crate::sql::settings::Zone;

#[derive(Debug)]
pub(super) struct Microseconds;

impl AnalyzerRule for Microseconds {
    fn name(&self) -> &str {
        "upfuse_microseconds"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let zone: Zone = config
            .execution
            .time_zone
            .as_ref()
            .map(|zone| zone.as_str().into());
        let moved = std::cell::Cell::new(false);
        let retype = |found: &DataType| {
            let ours = microseconds(found, &zone);
            moved.set(moved.get() || ours.is_some());
            ours
        };
        let plan = plan.transform_up_with_subqueries(|node| {
            let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
            let node = node.map_expressions(|expr| {
                if matches!(expr, Expr::GroupingSet(_) | Expr::Column(_)) {
                    return Ok(Transformed::no(expr));
                }
                let name = names.save(&expr);
                let each = |expr| Ok(Transformed::yes(move_time(expr, &schema, retype)));
                Ok(expr
                    .transform_up(each)?
                    .update_data(|expr| name.restore(expr)))
            })?;
            Ok(Transformed::yes(
                move_times_of(node.data, retype)?.recompute_schema()?,
            ))
        })?;
        // A few functions do need nanoseconds for some argument.
        match moved.get() {
            true => TypeCoercion::new().analyze(plan.data, config),
            false => Ok(plan.data),
        }
    }
}

/// Our type for a timestamp or time, if `found` is another.
fn microseconds(found: &DataType, zone: &Zone) -> Option<DataType> {
    let ours = match found {
        DataType::Timestamp(_, own) => {
            DataType::Timestamp(TimeUnit::Microsecond, own.clone().or(zone.clone()))
        }
        DataType::Time32(_) | DataType::Time64(_) => DataType::Time64(TimeUnit::Microsecond),
        _ => return None,
    };
    (ours != *found).then_some(ours)
}

fn move_time(
    mut expr: Expr,
    schema: &DFSchema,
    retype: impl Fn(&DataType) -> Option<DataType>,
) -> Expr {
    match &mut expr {
        Expr::Cast(Cast { field, .. })
        | Expr::TryCast(TryCast { field, .. })
        | Expr::OuterReferenceColumn(field, _) => {
            if let Some(ours) = retype(field.data_type()) {
                Arc::make_mut(field).set_data_type(ours);
            }
        }
        Expr::Literal(..)
        | Expr::ScalarFunction(_)
        | Expr::BinaryExpr(BinaryExpr {
            op: Operator::Plus, ..
        }) => {
            if let Some(ours) = expr.get_type(schema).ok().as_ref().and_then(retype) {
                expr = datafusion::logical_expr::cast(expr, ours);
            }
        }
        _ => {}
    }
    expr
}

/// These nodes keep the schema that they were built with.
fn move_times_of(
    mut node: LogicalPlan,
    retype: impl Fn(&DataType) -> Option<DataType>,
) -> Result<LogicalPlan> {
    let (schema, first_input): (&mut DFSchemaRef, _) = match &mut node {
        LogicalPlan::Union(union) => (&mut union.schema, union.inputs.first()),
        LogicalPlan::Values(values) => (&mut values.schema, None),
        _ => return Ok(node),
    };
    let fields = schema
        .iter()
        .enumerate()
        .map(|(position, (qualifier, field))| {
            let found = first_input
                .map_or(field, |input| input.schema().field(position))
                .data_type();
            let ours = retype(found).unwrap_or_else(|| found.clone());
            (
                qualifier.cloned(),
                Arc::new(field.as_ref().clone().with_data_type(ours)),
            )
        });
    *schema = Arc::new(DFSchema::new_with_metadata(
        fields.collect(),
        schema.metadata().clone(),
    )?);
    Ok(node)
}
