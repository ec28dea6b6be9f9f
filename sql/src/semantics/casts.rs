//! Explicit casts. They round to the nearest value, and fail where there is none.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, cast, lit};
use datafusion::sql::sqlparser::ast;
use upfuse_storage::Limit;
use upfuse_syntax::{self as parse, Dialect, call, string_literal};

use super::typing::Function;
use super::{Typing, json, time};
use crate::error::{Result, invalid};
use crate::functions::{self, Conversion, Rounding};

const WITHIN: &str = "\u{1f}within";

pub(super) const FUNCTIONS: &[Function] = &[
    (&[WITHIN], 3..=3, within),
    (&["cast_to_type", "try_cast_to_type"], 2..=2, like_other),
];

/// Adds a check to a cast whose type has a length or a narrower range.
pub(super) fn syntax(expr: ast::Expr, dialect: Dialect) -> ast::Expr {
    let ast::Expr::Cast {
        kind, data_type, ..
    } = &expr
    else {
        return expr;
    };
    let declared = data_type.to_string();
    match parse::declared_type(&declared).map(|declared| declared.limit) {
        Ok(Some(Limit::SecondDigits(_)) | None) | Err(_) => expr,
        _ if dialect == Dialect::Format1 => expr,
        _ => {
            let is_try = matches!(kind, ast::CastKind::TryCast | ast::CastKind::SafeCast);
            let is_try = ast::Expr::value(ast::Value::Boolean(is_try));
            call(WITHIN, vec![expr, string_literal(declared), is_try])
        }
    }
}

fn within(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let declared = args[1].as_literal().and_then(|name| name.try_as_str()?);
    let declared = declared.unwrap_or_default();
    let parsed = parse::declared_type(declared)?;
    let limit = parsed.limit.ok_or_else(|| typing.misfit(name, &args))?;
    let function = functions::limited(
        &parsed.to_sql(),
        limit,
        args[2] == lit(true),
        typing.is_mysql(),
    );
    let value = typing.convert(args[0].clone(), &parsed.column_type.to_arrow())?;
    Ok(function.call(vec![value]))
}

fn like_other(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let to = typing.type_of(&args[1])?;
    typing.cast_or_try(args.remove(0), &to, name.starts_with("try"))
}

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
        // MySQL reads `x'32'` as 50, and the same bytes from a column as 2.
        let is_column = self.is_mysql() && value.as_literal().is_none();
        if from.is_binary() && to.is_numeric() && !is_column {
            return Err(invalid(
                "bytes cannot be cast to a number; cast them to STRING first, or write the number",
            ));
        }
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
