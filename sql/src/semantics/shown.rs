//! The digits with which a query shows a quotient of decimals.
//!
//! As in MySQL, a quotient is computed with more digits than are shown, so `1 / 3 * 3` is 1.0000.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Cast, Expr, LogicalPlan, LogicalPlanBuilder, Operator};

use super::{Semantics, Typing};
use crate::error::Result;
use crate::functions::{self, MAX_DIGITS, Step, digits_of};

/// The digits that MySQL shows after those of the dividend.
pub(super) const QUOTIENT_DIGITS: u8 = 4;
/// Their result has the digits of their arguments.
const KEEPING: &[&str] = &[
    "abs",
    "coalesce",
    "first_value",
    "greatest",
    "last_value",
    "least",
    "max",
    "min",
    "nullif",
    "sum",
];

/// Rounds the columns that are computed from quotients, and gives timestamps the session's zone.
pub(super) fn rounded(semantics: &Semantics, plan: LogicalPlan) -> Result<LogicalPlan> {
    let typing = semantics.over(plan.schema());
    let divides = |step: &LogicalPlan| {
        let mut found = false;
        step.apply_expressions(|value| {
            found = found || has_quotient(value);
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(found)
    };
    let scales = match plan.exists(divides)? {
        true => of_columns(semantics, &plan)?,
        false => Vec::new(),
    };
    let (mut columns, mut rounds) = (Vec::new(), false);
    for (position, (qualifier, field)) in plan.schema().iter().enumerate() {
        let column = Expr::Column((qualifier, field).into());
        let (whole, scale) = digits_of(field.data_type());
        let shown = scales.get(position).copied();
        columns.push(match shown.filter(|shown| *shown < scale) {
            // A timestamp from inside an array or a tuple carries no zone.
            None if matches!(field.data_type(), DataType::Timestamp(_, zone) if zone != typing.zone) => {
                rounds = true;
                let zoned = typing.convert(column, &typing.timestamp())?;
                zoned.alias_qualified(qualifier.cloned(), field.name())
            }
            None => column,
            Some(shown) => {
                rounds = true;
                let to = DataType::Decimal128((whole + 1 + shown).min(MAX_DIGITS), shown as i8);
                let rounded = typing.cast(column, &to)?;
                rounded.alias_qualified(qualifier.cloned(), field.name())
            }
        });
    }
    Ok(match rounds {
        true => LogicalPlanBuilder::new(plan).project(columns)?.build()?,
        false => plan,
    })
}

/// Whether `value` has digits that are not shown.
pub(super) fn has_quotient(value: &Expr) -> bool {
    let divides = |part: &Expr| {
        Ok(matches!(part, Expr::ScalarFunction(call)
            if functions::steps_of(&call.func).iter().any(|(step, _)| *step == Step::LongQuotient)))
    };
    value.exists(divides).unwrap_or(false)
}

/// The digits that `value` would be shown with, if its columns showed all of theirs.
pub(super) fn scale_of(typing: &Typing, value: &Expr) -> Result<u8> {
    of_value(typing, value, &[])
}

/// Values that were grouped or made distinct keep their digits, which tell them apart.
fn of_columns(semantics: &Semantics, plan: &LogicalPlan) -> Result<Vec<u8>> {
    let fields = plan.schema().fields().iter();
    let mut scales: Vec<u8> = fields.map(|field| digits_of(field.data_type()).1).collect();
    let inputs = plan
        .inputs()
        .into_iter()
        .map(|input| of_columns(semantics, input));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let (passed, computed): (Vec<u8>, &[Expr]) = match plan {
        LogicalPlan::Projection(step) => (Vec::new(), &step.expr),
        LogicalPlan::Aggregate(step) => (Vec::new(), &step.aggr_expr),
        LogicalPlan::Window(step) => (inputs.concat(), &step.window_expr),
        LogicalPlan::Union(_) => {
            let most = |position| inputs.iter().map(|part: &Vec<u8>| part[position]).max();
            ((0..scales.len()).filter_map(most).collect(), &[])
        }
        LogicalPlan::Join(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
            if inputs.concat().len() == scales.len() =>
        {
            (inputs.concat(), &[])
        }
        _ => return Ok(scales),
    };
    scales[..passed.len()].copy_from_slice(&passed);
    for (scale, value) in scales.iter_mut().rev().zip(computed.iter().rev()) {
        *scale = of_value(
            &semantics.over(plan.inputs()[0].schema()),
            value,
            &inputs[0],
        )?;
    }
    Ok(scales)
}

/// `columns` has the shown digits of each column that `typing` knows.
fn of_value(typing: &Typing, value: &Expr, columns: &[u8]) -> Result<u8> {
    let of = |part: &Expr| of_value(typing, part, columns);
    let most = |choices: &mut dyn Iterator<Item = &Expr>| -> Result<u8> {
        let mut scales = choices.map(|choice| match choice.as_literal() {
            // It was given the digits of the other choices.
            Some(&ScalarValue::Decimal128(units, _, scale @ 0..)) => {
                let is_enough = |digits: &u8| {
                    units.unwrap_or(0) % 10_i128.pow((scale as u8 - digits).into()) == 0
                };
                Ok((0..scale as u8).find(is_enough).unwrap_or(scale as u8))
            }
            _ => of(choice),
        });
        scales.try_fold(0, |most, scale| Ok(most.max(scale?)))
    };
    let declared = digits_of(&typing.type_of(value)?).1;
    let shown = match value {
        _ if declared == 0 => 0,
        Expr::Column(column) => {
            let position = typing.schema.maybe_index_of_column(column);
            position
                .and_then(|position| columns.get(position).copied())
                .unwrap_or(declared)
        }
        Expr::Alias(alias) => of(&alias.expr)?,
        // These casts only widen. One that the statement asks for is a call.
        Expr::Cast(Cast { expr: inner, .. }) | Expr::Negative(inner) => of(inner)?,
        Expr::Case(case) => {
            let results = case.when_then_expr.iter().map(|(_, result)| result);
            most(&mut results.chain(&case.else_expr).map(AsRef::as_ref))?
        }
        Expr::AggregateFunction(call) if KEEPING.contains(&call.func.name()) => {
            most(&mut call.params.args.iter())?
        }
        Expr::WindowFunction(call) if KEEPING.contains(&call.fun.name()) => {
            most(&mut call.params.args.iter())?
        }
        Expr::ScalarFunction(call) if KEEPING.contains(&call.name()) => {
            most(&mut call.args.iter())?
        }
        Expr::ScalarFunction(call) if !functions::steps_of(&call.func).is_empty() => {
            let mut scale = of(&call.args[0])?;
            for ((step, result), operand) in
                functions::steps_of(&call.func).iter().zip(&call.args[1..])
            {
                scale = match step {
                    Step::Quotient | Step::LongQuotient => scale + QUOTIENT_DIGITS,
                    Step::Exact(Operator::Multiply) | Step::CutProduct => scale + of(operand)?,
                    Step::Exact(_) => scale.max(of(operand)?),
                    _ => MAX_DIGITS,
                }
                .min(digits_of(result).1);
            }
            scale
        }
        _ => declared,
    };
    Ok(shown.min(declared))
}
