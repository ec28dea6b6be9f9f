//! Recognises keywords by their text, since `sqlparser` lacks many of ours.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

/// Whether `token` is `word`, unquoted and in any letter case.
pub(super) fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(found)
        if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
}

/// Takes the space-separated `words` if all of them come next.
pub(super) fn take_words(parser: &mut Parser, words: &str) -> bool {
    let mut expected = words.split(' ').enumerate();
    let found = expected.all(|(n, word)| is_word(&parser.peek_nth_token_ref(n).token, word));
    if found {
        words.split(' ').for_each(|_| parser.advance_token());
    }
    found
}
