//! TiDB's `AS OF TIMESTAMP`, which `sqlparser` does not know.
//!
//! The time belongs to the whole statement, so it is taken out of the tokens. A marker stays in
//! its place, for `sqlparser` to check the position and for the planner to check the relation.

use sqlparser::ast::{Expr, TableVersion};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::dialect::Dialect;
use crate::grammar;
use crate::words::is_word;

use crate::error::{Result, invalid};

/// The tokenizer never gives a name this quote.
const MARK_QUOTE: char = '[';
/// The most tokens in one time, counting white space.
const MAX_TIME_TOKENS: usize = 1024;
const MAX_CLAUSES: usize = 1000;
const BEFORE_TABLES: &[&str] = &["FROM", "JOIN", "STRAIGHT_JOIN", "USING"];

/// Whether the table had an `AS OF TIMESTAMP` clause.
pub fn is_as_of(version: &TableVersion) -> bool {
    matches!(version, TableVersion::ForSystemTimeAsOf(Expr::Identifier(mark))
        if mark.quote_style == Some(MARK_QUOTE))
}

/// Takes the times out of the `AS OF TIMESTAMP` clauses of tables.
pub(super) fn extract_times(
    tokens: &mut Vec<TokenWithSpan>,
    dialect: Dialect,
) -> Result<Vec<Expr>> {
    let mut times = Vec::new();
    if !tokens.iter().any(|next| is_word(&next.token, "OF")) {
        return Ok(times);
    }
    let all = std::mem::take(tokens);
    let mut index = 0;
    while let Some(next) = all.get(index) {
        let Some(start) = time_start(&all, index).filter(|_| !is_other_clause(tokens)) else {
            tokens.push(next.clone());
            index += 1;
            continue;
        };
        let end = all.len().min(start + MAX_TIME_TOKENS);
        let mut time = dialect.parser(all[start..end].to_vec());
        times.push(grammar::expression(&mut time, 0)?);
        index = start + time.index();
        if end < all.len() && time.peek_token_ref().token == Token::EOF || times.len() > MAX_CLAUSES
        {
            return Err(invalid(format!(
                "AS OF TIMESTAMP is too long or too frequent; the limits are {MAX_TIME_TOKENS} \
                 tokens and {MAX_CLAUSES} clauses"
            )));
        }
        let place = alias_start(tokens).ok_or_else(|| {
            invalid(format!(
                "AS OF TIMESTAMP must follow the name or alias of a table{}",
                next.span.start
            ))
        })?;
        let mark = mark().map(|token| TokenWithSpan::new(token, next.span));
        tokens.splice(place..place, mark);
    }
    Ok(times)
}

fn mark() -> [Token; 5] {
    let [first, second, third, fourth] =
        ["FOR", "SYSTEM_TIME", "AS", "OF"].map(Token::make_keyword);
    let name = Token::make_word("AS OF TIMESTAMP", Some(MARK_QUOTE));
    [first, second, third, fourth, name]
}

fn is_not_space((_, next): &(usize, &TokenWithSpan)) -> bool {
    !matches!(next.token, Token::Whitespace(_))
}

/// Where the time starts, if `AS OF TIMESTAMP` starts at `index`.
fn time_start(tokens: &[TokenWithSpan], index: usize) -> Option<usize> {
    if !is_word(&tokens.get(index)?.token, "AS") {
        return None;
    }
    let mut rest = tokens[index + 1..].iter().enumerate().filter(is_not_space);
    let ((_, of), (offset, timestamp)) = (rest.next()?, rest.next()?);
    (is_word(&of.token, "OF") && is_word(&timestamp.token, "TIMESTAMP"))
        .then_some(index + offset + 2)
}

/// The last three tokens with their positions, last first.
pub(super) fn last_three(tokens: &[TokenWithSpan]) -> [(usize, &Token); 3] {
    let mut back = tokens.iter().enumerate().rev().filter(is_not_space);
    [(); 3].map(|()| {
        back.next()
            .map_or((0, &Token::EOF), |(at, next)| (at, &next.token))
    })
}

/// Whether an AS OF after `before` belongs to a transaction, or to a form that `sqlparser` knows.
fn is_other_clause(before: &[TokenWithSpan]) -> bool {
    let [(_, last), (_, second), (_, third)] = last_three(before);
    is_word(last, "ONLY") && is_word(second, "READ")
        || is_word(last, "SYSTEM_TIME") && is_word(second, "FOR")
        || is_word(last, "TIMESTAMP") && follows_name(second, third)
}

/// Whether what comes after `last` and `before` comes after a table's name.
pub(super) fn follows_name(last: &Token, before: &Token) -> bool {
    let starts_from = BEFORE_TABLES.iter().any(|word| is_word(last, word));
    is_name(last) && (!starts_from || *before == Token::Period)
}

fn is_name(token: &Token) -> bool {
    matches!(token, Token::Word(_) | Token::SingleQuotedString(_))
}

/// Where the table's name ends among the tokens before the clause: `sqlparser` wants the alias
/// last.
fn alias_start(before: &[TokenWithSpan]) -> Option<usize> {
    let [(last_at, last), (second_at, second), (_, third)] = last_three(before);
    if !is_name(last) || *second == Token::RParen {
        None
    } else if is_word(second, "AS") {
        is_name(third).then_some(second_at)
    } else if follows_name(second, third) {
        Some(last_at)
    } else {
        Some(before.len())
    }
}
