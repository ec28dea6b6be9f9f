//! One value of a row or an assignment.

use sqlparser::ast::{Expr, UnaryOperator, Value};

/// One value of VALUES or SET. Literals stay text until the column's type is known.
#[derive(Clone)]
pub enum Cell {
    /// The word NULL.
    Null,
    /// The word DEFAULT.
    Default,
    /// Digits, perhaps with a minus sign.
    Number(String),
    /// A string, without its quotes.
    Text(String),
    /// TRUE or FALSE.
    Boolean(bool),
    /// Anything that is not a literal.
    Expression(Box<Expr>),
}

impl From<Expr> for Cell {
    fn from(expr: Expr) -> Self {
        let (sign, operand) = match &expr {
            Expr::UnaryOp {
                op: UnaryOperator::Minus,
                expr,
            } => ("-", expr.as_ref()),
            other => ("", other),
        };
        let Expr::Value(literal) = operand else {
            return Self::Expression(Box::new(expr));
        };
        match (sign, &literal.value) {
            (_, Value::Number(digits, _)) => {
                Self::Number(sign.to_owned() + &digits.replace('_', ""))
            }
            ("", Value::SingleQuotedString(text)) => Self::Text(text.clone()),
            ("", Value::Boolean(value)) => Self::Boolean(*value),
            ("", Value::Null) => Self::Null,
            _ => Self::Expression(Box::new(expr)),
        }
    }
}
