//! LIKE under `NO_BACKSLASH_ESCAPES`, where it has no escape character unless it names one.

use sqlparser::dialect::{Dialect as _, Precedence};
use sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

use crate::dialect::Dialect;
use crate::error::Result;
use crate::words::is_word;
use crate::{grammar, limits};

/// In `SHOW TABLES LIKE` and `CREATE TABLE a LIKE b` it is no operator. It is one after these
/// words.
const BEFORE_EXPRESSIONS: &[&str] = &["SELECT", "WHERE", "DEFAULT", "BY"];

/// Puts `ESCAPE ''` after each pattern. As tokens it reaches the stored text of a view too.
pub(super) fn without_escapes(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let is_any = |token: &Token, words: &[&str]| words.iter().any(|word| is_word(token, word));
    let is_like = |token: &Token| is_any(token, &["LIKE", "ILIKE"]);
    if !tokens.iter().any(|next| is_like(&next.token)) {
        return Ok(tokens);
    }
    limits::check_tokens(&tokens)?;
    let precedence = Dialect::MySql.grammar().prec_value(Precedence::Like);
    let mut parser = Dialect::MySql.parser(tokens);
    let mut is_operator = !is_any(&parser.peek_token_ref().token, &["SHOW", "CREATE"]);
    let mut ends = Vec::new();
    while parser.peek_token_ref().token != Token::EOF {
        let is_name = parser.consume_token(&Token::Period);
        let token = parser.next_token().token;
        is_operator |= is_any(&token, BEFORE_EXPRESSIONS);
        if is_operator && !is_name && is_like(&token) {
            let start = parser.index();
            grammar::expression(&mut parser, precedence)?;
            if !is_word(&parser.peek_token_ref().token, "ESCAPE") {
                ends.push(parser.index());
            }
            // The pattern may hold another LIKE.
            while parser.index() > start {
                parser.prev_token();
            }
            while parser.index() < start {
                parser.next_token_no_skip();
            }
        }
    }
    ends.sort_unstable();
    let mut result = Vec::new();
    for (token, end) in parser.into_tokens().into_iter().zip(1..) {
        let span = token.span;
        result.push(token);
        if ends.binary_search(&end).is_ok() {
            let space = || Token::Whitespace(Whitespace::Space);
            let none = Token::SingleQuotedString(String::new());
            let clause = [
                space(),
                Token::make_keyword("ESCAPE"),
                space(),
                none,
                space(),
            ];
            result.extend(clause.map(|token| TokenWithSpan::new(token, span)));
        }
    }
    Ok(result)
}
