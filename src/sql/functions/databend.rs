//! Functions that only Databend has, as templates over those that exist.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{CaseWhen, Expr};

/// In the form of [`super::spelling`]'s.
pub(super) const TEMPLATES: &[(&[&str], usize, &str)] = &[
    (&["plus"], 2, "$1 + $2"),
    (&["multiply"], 2, "$1 * $2"),
    (&["modulo"], 2, "$1 % $2"),
    (&["intdiv"], 2, "$1 DIV $2"),
    (&["map_size"], 1, "cardinality($1)"),
    // Every value may be NULL to a query, whatever its type.
    (&["to_nullable"], 1, "($1)"),
    (&["to_binary"], 1, "CAST($1 AS BINARY)"),
    (&["to_float32"], 1, "CAST($1 AS FLOAT)"),
    (&["to_int8"], 1, "CAST($1 AS TINYINT)"),
    (&["to_int16"], 1, "CAST($1 AS SMALLINT)"),
    (&["to_uint8"], 1, "CAST($1 AS TINYINT UNSIGNED)"),
    (&["to_uint16"], 1, "CAST($1 AS SMALLINT UNSIGNED)"),
    (&["to_uint32"], 1, "CAST($1 AS INT UNSIGNED)"),
];

/// Whether the call is `if(condition, value, condition, value, ..., otherwise)`.
pub(super) fn is_choice(name: &str, arguments: usize) -> bool {
    matches!(name, "if" | "multi_if") && arguments >= 3 && arguments % 2 == 1
}

pub(super) fn choice(mut args: Vec<Expr>) -> Expr {
    let else_result = args.pop().map(Box::new);
    let mut args = args.into_iter();
    let conditions = std::iter::from_fn(|| {
        Some(CaseWhen {
            condition: args.next()?,
            result: args.next()?,
        })
    });
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: conditions.collect(),
        else_result,
    }
}
