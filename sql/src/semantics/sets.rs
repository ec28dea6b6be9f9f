//! UNION, EXCEPT, INTERSECT and VALUES. Each column gets one type, and ALL counts repeated rows.

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, JoinType, NullEquality, ScalarValue};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, Union, lit,
};
use datafusion::prelude::ident;
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier, TableFactor, Values};
use upfuse_storage::error::Detail;

use super::conversion::Purpose;
use super::{Semantics, json, marks};
use crate::error::{Result, invalid, unsupported};

const OCCURRENCE: &str = "occurrence\u{1f}0";

pub(super) fn plan(
    semantics: &Semantics,
    body: SetExpr,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let is_aligned = matches!(body, SetExpr::SetOperation { .. });
    let plan = part(semantics, body, context)?;
    Ok(match is_aligned {
        true => plan,
        false => aligned(semantics, vec![plan], SetOperator::Union, false)?.remove(0),
    })
}

fn part(
    semantics: &Semantics,
    body: SetExpr,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let (op, quantifier) = match body {
        SetExpr::Values(values) => return listed(semantics, values, context),
        SetExpr::SetOperation {
            op, set_quantifier, ..
        } => (op, set_quantifier),
        other => {
            return Ok(context.plan(TableFactor::Derived {
                lateral: false,
                subquery: marks::query_of(other),
                alias: None,
                sample: None,
            })?);
        }
    };
    // A run of unions is one step, so that its parts are converted once.
    let (mut parts, mut rest) = (Vec::new(), body);
    loop {
        match rest {
            SetExpr::SetOperation {
                op: next,
                set_quantifier,
                left,
                right,
            } if parts.is_empty()
                || (op, next, set_quantifier) == (SetOperator::Union, op, quantifier) =>
            {
                parts.push(*right);
                rest = *left;
            }
            first => break parts.push(first),
        }
    }
    let planned = (parts.into_iter().rev()).map(|body| part(semantics, body, context));
    let parts = planned.collect::<Result<Vec<_>>>()?;
    let is_all = matches!(quantifier, SetQuantifier::All | SetQuantifier::AllByName);
    let by_name = quantifier.to_string().ends_with("NAME");
    let mut parts = aligned(semantics, parts, op, by_name)?;
    let combined = match op {
        SetOperator::Union => {
            let parts = parts.into_iter().map(Into::into).collect();
            LogicalPlanBuilder::new(LogicalPlan::Union(Union::try_new_with_loose_types(parts)?))
        }
        _ if by_name => return Err(unsupported(format!("{op} BY NAME is not supported"))),
        _ => matched(semantics, [parts.remove(0), parts.remove(0)], op, is_all)?,
    };
    Ok(if is_all {
        combined
    } else {
        combined.distinct()?
    }
    .build()?)
}

/// The parts, with the same names and types.
fn aligned(
    semantics: &Semantics,
    parts: Vec<LogicalPlan>,
    op: SetOperator,
    by_name: bool,
) -> Result<Vec<LogicalPlan>> {
    let mut names: Vec<String> = Vec::new();
    for (position, field) in parts[0].schema().fields().iter().enumerate() {
        names.push(match names.contains(field.name()) {
            true => format!("{}\u{1f}{position}\u{1f}", field.name()),
            false => field.name().clone(),
        });
    }
    for part in &parts[1..] {
        let fields = part.schema().fields();
        if by_name {
            let own = fields.iter().map(|field| field.name().clone());
            let new: Vec<_> = own.filter(|name| !names.contains(name)).collect();
            names.extend(new);
        } else if fields.len() != names.len() {
            return Err(invalid(format!(
                "{op} queries have different numbers of columns: {} and {}",
                names.len(),
                fields.len()
            )));
        }
    }
    let value = |part: &LogicalPlan, position: usize| {
        let mut own = part.schema().fields().iter();
        let position = match by_name {
            true => own.position(|field| *field.name() == names[position]),
            false => Some(position),
        };
        position.map_or(lit(ScalarValue::Null), |position| {
            Expr::Column(part.schema().qualified_field(position).into())
        })
    };
    let mut types = vec![DataType::Null; names.len()];
    let mut has_other_than_json = vec![false; names.len()];
    for part in &parts {
        let typing = semantics.over(part.schema());
        for (position, common) in types.iter_mut().enumerate() {
            // A literal has another Arrow type than computed text, which a recursive step must fit.
            let own = match typing.type_of(&value(part, position))? {
                DataType::Utf8 => DataType::Utf8View,
                DataType::Binary => DataType::BinaryView,
                own => own,
            };
            has_other_than_json[position] |=
                !own.is_null() && !json::is_json(&typing, &value(part, position));
            *common = typing.common_type(common, &own, Purpose::Result)?;
        }
    }
    let projected = parts.into_iter().map(|part| {
        let typing = semantics.over(part.schema());
        let columns = (types.iter().zip(&names).enumerate()).map(|(position, (to, name))| {
            let converted = typing.convert(value(&part, position), to)?;
            Ok(match has_other_than_json[position] || to.is_null() {
                true => json::unmarked(&typing, converted),
                false => json::marked_if(true, converted),
            }
            .alias(name))
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        Ok(LogicalPlanBuilder::new(part).project(columns)?.build()?)
    });
    projected.collect()
}

/// The rows of `left` that `right` has, or lacks. With ALL, the nth copy of a row matches the nth.
fn matched(
    semantics: &Semantics,
    [left, right]: [LogicalPlan; 2],
    op: SetOperator,
    is_all: bool,
) -> Result<LogicalPlanBuilder> {
    let names = left.schema().fields().iter();
    let names: Vec<String> = names.map(|field| field.name().clone()).collect();
    let mut keys: Vec<String> = (0..names.len())
        .map(|position| format!("key\u{1f}{position}"))
        .collect();
    let side = |plan: LogicalPlan, alias: &str| -> Result<LogicalPlan> {
        let mut columns: Vec<Expr> =
            (plan.schema().columns().into_iter().map(Expr::Column)).collect();
        for (position, key) in keys.iter().enumerate() {
            let value = columns[position].clone();
            columns.push(semantics.over(plan.schema()).comparable(value)?.alias(key));
        }
        let mut side = LogicalPlanBuilder::new(plan).project(columns)?;
        if is_all {
            let number = row_number().partition_by(keys.iter().map(ident).collect());
            side = side.window([number.build()?.alias(OCCURRENCE)])?;
        }
        Ok(side.alias(alias)?.build()?)
    };
    let (left, right) = (side(left, "left")?, side(right, "right")?);
    keys.extend(is_all.then(|| OCCURRENCE.to_owned()));
    let of = |side| {
        keys.iter()
            .map(|key| Column::new(Some(side), key))
            .collect()
    };
    let keys: (Vec<_>, Vec<_>) = (of("left"), of("right"));
    let kind = match op {
        SetOperator::Intersect => JoinType::LeftSemi,
        _ => JoinType::LeftAnti,
    };
    let joined = LogicalPlanBuilder::new(left).join_detailed(
        right,
        kind,
        keys,
        None,
        NullEquality::NullEqualsNull,
    )?;
    let own = |name: &String| Expr::Column(Column::new(Some("left"), name)).alias(name);
    Ok(joined.project(names.iter().map(own))?)
}

fn listed(
    semantics: &Semantics,
    values: Values,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let schema = DFSchema::empty();
    let width = values.rows.first().map_or(0, |row| row.len());
    let (mut columns, height) = (vec![Vec::new(); width], values.rows.len());
    for (number, row) in (1..).zip(values.rows) {
        if row.len() != width {
            return Err(invalid(format!(
                "row {number} of VALUES has {} values, and the first has {width}",
                row.len()
            ))
            .with_detail(Detail::ValueCount));
        }
        for (column, value) in columns.iter_mut().zip(row.content) {
            column.push(context.sql_to_expr(value, &schema)?);
        }
    }
    let mut rows = vec![Vec::with_capacity(width); height];
    for mut column in columns {
        let is_json = json::unify(&semantics.over(&schema), &mut column)?;
        let column = column
            .into_iter()
            .map(|value| json::marked_if(is_json, value));
        (rows.iter_mut().zip(column)).for_each(|(row, value)| row.push(value));
    }
    Ok(LogicalPlanBuilder::values(rows)?.build()?)
}
