//! Moves timestamps and times back to microseconds, after DataFusion's coercion has chosen
//! nanoseconds for them.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, LogicalPlan, Operator, TryCast};

use super::coercion::{recast, type_of};
use crate::sql::settings::Zone;

/// Our type for a timestamp or time, if `found` is another.
pub(super) fn microseconds(found: &DataType, zone: &Zone) -> Option<DataType> {
    let ours = match found {
        DataType::Timestamp(_, own) => {
            DataType::Timestamp(TimeUnit::Microsecond, own.clone().or(zone.clone()))
        }
        DataType::Time32(_) | DataType::Time64(_) => DataType::Time64(TimeUnit::Microsecond),
        _ => return None,
    };
    (ours != *found).then_some(ours)
}

pub(super) fn move_time(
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
            if let Some(ours) = retype(&type_of(&expr, schema)) {
                recast(&mut expr, ours);
            }
        }
        _ => {}
    }
    expr
}

/// These nodes keep the schema that they were built with.
pub(super) fn move_times_of(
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
