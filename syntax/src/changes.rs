//! `t CHANGES AT (…)`, which `sqlparser` knows only as `t CHANGES (INFORMATION => DEFAULT) AT (…)`.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::as_of::{follows_name, last_three};
use crate::words::is_word;

/// Gives each short CHANGES clause its long form.
pub(super) fn complete(tokens: &mut Vec<TokenWithSpan>) {
    if !tokens.iter().any(|next| is_word(&next.token, "CHANGES")) {
        return;
    }
    let all = std::mem::take(tokens);
    for (index, next) in all.iter().enumerate() {
        let is_short = is_word(&next.token, "CHANGES") && is_clause(tokens, &all[index + 1..]);
        tokens.push(next.clone());
        if is_short {
            let [name, value] = ["INFORMATION", "DEFAULT"].map(Token::make_keyword);
            let argument = [Token::LParen, name, Token::RArrow, value, Token::RParen];
            tokens.extend(argument.map(|token| TokenWithSpan::new(token, next.span)));
        }
    }
}

/// A table may be called `changes` too.
fn is_clause(before: &[TokenWithSpan], after: &[TokenWithSpan]) -> bool {
    let [(_, last), (_, second), _] = last_three(before);
    let mut after =
        (after.iter().map(|next| &next.token)).filter(|it| !matches!(it, Token::Whitespace(_)));
    after.next().is_some_and(|word| is_word(word, "AT"))
        && after.next() == Some(&Token::LParen)
        && follows_name(last, second)
        && !is_word(last, "TABLE")
}
