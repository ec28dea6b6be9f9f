//! Window functions.

use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::WindowFunction;

use super::Typing;
use crate::sql::error::Result;

pub(super) fn plan(_: &Typing, call: WindowFunction) -> Result<Expr> {
    Ok(Expr::from(call))
}
