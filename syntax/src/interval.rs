//! `INTERVAL` as MySQL has it: with any expression as the count, and units such as `DAY_HOUR`.

use sqlparser::ast::{Expr, Interval};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::dialect::Dialect;
use crate::words::is_word;

const COMPOUND_UNITS: &[&str] = &[
    "YEAR_MONTH",
    "DAY_HOUR",
    "DAY_MINUTE",
    "DAY_SECOND",
    "DAY_MICROSECOND",
    "HOUR_MINUTE",
    "HOUR_SECOND",
    "HOUR_MICROSECOND",
    "MINUTE_SECOND",
    "MINUTE_MICROSECOND",
    "SECOND_MICROSECOND",
];

fn is_compound(token: &Token) -> bool {
    COMPOUND_UNITS.iter().any(|unit| is_word(token, unit))
}

/// A quoted interval needs no unit, so it ends at its quote; that form is left to `sqlparser`.
/// To MySQL a quoted number may also start a longer count.
pub(super) fn interval(parser: &mut Parser, dialect: Dialect) -> Option<Result<Expr, ParserError>> {
    let [_, count, after] = parser.peek_tokens_ref().map(|token| &token.token);
    let has_unit = match (count, after) {
        (Token::SingleQuotedString(text), Token::Plus | Token::Minus | Token::Mul | Token::Div) => {
            dialect == Dialect::MySql && text.parse::<f64>().is_ok()
        }
        (Token::SingleQuotedString(_), _) => is_compound(after),
        _ => true,
    };
    has_unit.then(|| with_unit(parser))
}

fn with_unit(parser: &mut Parser) -> Result<Expr, ParserError> {
    parser.advance_token();
    let value = Box::new(parser.parse_expr()?);
    if !parser.next_token_is_temporal_unit() && !is_compound(&parser.peek_token_ref().token) {
        return parser.expected_ref("a unit of time, such as DAY", parser.peek_token_ref());
    }
    Ok(Expr::Interval(Interval {
        value,
        leading_field: Some(parser.parse_date_time_field()?),
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    }))
}
