//! Explicit casts. They round to the nearest value, and fail where there is none.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, cast};

use super::{Typing, json, time};
use crate::sql::error::Result;
use crate::sql::functions::{self, Conversion, Rounding};
use crate::sql::parse::Dialect;

impl Typing<'_> {
    pub(crate) fn cast(&self, value: Expr, to: &DataType) -> Result<Expr> {
        self.cast_or_try(value, to, false)
    }

    /// Gives NULL where a cast would fail.
    pub(crate) fn try_cast(&self, value: Expr, to: &DataType) -> Result<Expr> {
        self.cast_or_try(value, to, true)
    }

    pub(crate) fn cast_or_try(&self, value: Expr, to: &DataType, is_try: bool) -> Result<Expr> {
        if let Some(planned) = json::cast(self, &value, to, is_try)? {
            return Ok(planned);
        }
        let from = self.type_of(&value)?;
        time::require_no_zone(self, &from, to)?;
        let rounding = match self.dialect {
            Dialect::Format1 if to.is_integer() => Rounding::Cut,
            _ => Rounding::Nearest,
        };
        let conversion = Conversion {
            rounding,
            is_try,
            is_mysql: self.is_mysql(),
        };
        match from {
            // The call stays, as the sign that a DECIMAL was asked for.
            _ if to.is_decimal() && !from.is_temporal() => conversion.of(value, &from, to),
            _ if from == *to => Ok(value),
            _ if functions::widens(&from, to) => Ok(cast(value, to.clone())),
            _ if from.is_temporal() || to.is_temporal() => time::cast(self, value, to, is_try),
            _ => conversion.of(value, &from, to),
        }
    }
}
