//! The digits with which a query shows a quotient of decimals.
//!
//! As in MySQL, a quotient is computed with more digits than are shown, so `1 / 3 * 3` is 1.0000.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Operator};

use super::arithmetic::QUOTIENT_DIGITS;
use super::{Meaning, Typing};
use crate::error::Result;
use crate::functions::{self, MAX_DIGITS, Step, digits_of};

/// Rounds the columns that are computed from quotients, and gives timestamps the session's zone.
pub(super) fn rounded(meaning: &Meaning, plan: LogicalPlan) -> Result<LogicalPlan> {
    let typing = meaning.over(plan.schema());
    let (mut columns, mut rounds) = (Vec::new(), false);
    for (position, (qualifier, field)) in plan.schema().iter().enumerate() {
        let column = Expr::Column((qualifier, field).into());
        let (whole, scale) = digits_of(field.data_type());
        let shown = match field.data_type() {
            DataType::Decimal128(..) => of_column(meaning, &plan, position)?,
            _ => None,
        };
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

/// Values that were grouped or made distinct keep their digits, which tell them apart.
fn of_column(meaning: &Meaning, plan: &LogicalPlan, position: usize) -> Result<Option<u8>> {
    match plan {
        LogicalPlan::Projection(projection) => {
            let (input, mut expr) = (&projection.input, &projection.expr[position]);
            while let Expr::Alias(alias) = expr {
                expr = &alias.expr;
            }
            match expr {
                Expr::Column(column) => {
                    of_column(meaning, input, input.schema().index_of_column(column)?)
                }
                _ => of_value(&meaning.over(input.schema()), expr).map(Some),
            }
        }
        LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_) => of_column(meaning, plan.inputs()[0], position),
        _ => Ok(None),
    }
}

fn of_value(typing: &Typing, expr: &Expr) -> Result<u8> {
    let call = match expr {
        Expr::Negative(inner) => return of_value(typing, inner),
        Expr::ScalarFunction(call) if !functions::steps_of(&call.func).is_empty() => call,
        other => return Ok(digits_of(&typing.type_of(other)?).1),
    };
    let mut scale = of_value(typing, &call.args[0])?;
    for ((step, result), operand) in functions::steps_of(&call.func).iter().zip(&call.args[1..]) {
        scale = match step {
            Step::Quotient => scale + QUOTIENT_DIGITS,
            Step::Exact(Operator::Multiply) => scale + of_value(typing, operand)?,
            Step::Exact(_) => scale.max(of_value(typing, operand)?),
            _ => MAX_DIGITS,
        }
        .min(digits_of(result).1);
    }
    Ok(scale)
}
