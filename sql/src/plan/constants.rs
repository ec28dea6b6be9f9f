//! The values that a statement gives outside a query, such as those of SET.

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::Expr;
use upfuse_formats::output;
use upfuse_syntax::{self as parse, Cell};

use super::Planner;
use crate::context::Context;
use crate::error::{Result, invalid};

pub(crate) fn cell_value(context: &Context, cell: &Cell) -> Result<ScalarValue> {
    match cell {
        Cell::Null | Cell::Default => Ok(ScalarValue::Null),
        Cell::Text(text) => Ok(ScalarValue::Utf8View(Some(text.clone()))),
        Cell::Boolean(value) => Ok((*value).into()),
        Cell::Number(digits) => Planner::new(context).constant(&parse::expression(digits)?),
        Cell::Expression(expr) => Planner::new(context).constant(expr),
    }
}

pub(crate) fn cell_text(context: &Context, cell: &Cell) -> Result<String> {
    match cell {
        Cell::Number(text) | Cell::Text(text) => Ok(text.clone()),
        other => {
            let value = cell_value(context, other)?.to_array()?;
            output::value_text(&value, 0).ok_or_else(|| invalid("expected a value, not NULL"))
        }
    }
}

/// The value of an expression without columns, as text. Literals need no planning.
pub(super) fn constant_text(context: &Context, expr: &Expr) -> Result<String> {
    cell_text(context, &expr.clone().into())
}
