//! Reads words, names and expressions from the tokens of one statement.

use std::fmt::Write;

use sqlparser::ast::{Expr, Query};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

use crate::ast::Name;
use crate::checks::{Check, Checks};
use crate::dialect::Dialect;
use crate::error::{Error, Result, check_cancel, invalid, unsupported};
use crate::quote::{quote_always, quote_string};
use crate::words::{is_word, take_words};
use crate::{as_of, changes, grammar, limits};

pub(crate) struct Cursor {
    pub parser: Parser<'static>,
    /// Whether the statement comes from a MySQL client.
    pub is_mysql: bool,
    pub dialect: Dialect,
    /// The times of the AS OF TIMESTAMP clauses, until a statement takes them.
    pub(super) read_times: Vec<Expr>,
    pub checks: Checks,
    /// What was left out because its check is off.
    pub notes: Vec<String>,
}

/// Turns `pair.1`, whose `.1` the tokenizer reads as a fraction, into `pair[1]`.
fn split_positions(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let is_position = |before: &Token, token: &Token| {
        matches!(token, Token::Number(digits, _) if digits.starts_with('.'))
            && matches!(before, Token::Word(_) | Token::RParen | Token::RBracket)
            && !is_word(before, "SELECT")
    };
    if !tokens
        .windows(2)
        .any(|pair| is_position(&pair[0].token, &pair[1].token))
    {
        return tokens;
    }
    let mut split: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for mut next in tokens {
        if split
            .last()
            .is_some_and(|before| is_position(&before.token, &next.token))
            && let Token::Number(digits, _) = &mut next.token
        {
            let position = Token::Number(digits.split_off(1), false);
            split.extend(
                [Token::LBracket, position].map(|token| TokenWithSpan::new(token, next.span)),
            );
            next.token = Token::RBracket;
        }
        split.push(next);
    }
    split
}

/// Makes one word of `@@session.name`, which would otherwise read as a table's column.
fn join_scopes(tokens: &mut [TokenWithSpan]) {
    for start in 0..tokens.len().saturating_sub(2) {
        if let [scope, period, name, ..] = &mut tokens[start..]
            && period.token == Token::Period
            && ["@@session", "@@local", "@@global"]
                .iter()
                .any(|word| is_word(&scope.token, word))
            && let (Token::Word(scope), Token::Word(word)) = (&mut scope.token, &name.token)
            && word.quote_style.is_none()
        {
            scope.value = format!("{}.{}", scope.value, word.value);
            period.token = Token::Whitespace(Whitespace::Space);
            name.token = Token::Whitespace(Whitespace::Space);
        }
    }
}

pub(super) fn tokens(text: &str, dialect: Dialect) -> Result<Vec<TokenWithSpan>> {
    limits::check_size(text)?;
    let mut tokenizer = Tokenizer::new(dialect.grammar(), text.trim_start_matches('\u{feff}'));
    Ok(tokenizer
        .tokenize_with_location()
        .map_err(ParserError::from)?)
}

impl Cursor {
    pub(super) fn new(text: &str, dialect: Dialect) -> Result<Self> {
        Self::checked(tokens(text, dialect)?, dialect)
    }

    pub(super) fn checked(mut tokens: Vec<TokenWithSpan>, dialect: Dialect) -> Result<Self> {
        join_scopes(&mut tokens);
        let mut tokens = split_positions(tokens);
        limits::check_tokens(&tokens)?;
        changes::complete(&mut tokens);
        let read_times = as_of::extract_times(&mut tokens, dialect)?;
        Ok(Self {
            read_times,
            ..Self::over(tokens, dialect)
        })
    }

    pub(super) fn over(tokens: Vec<TokenWithSpan>, dialect: Dialect) -> Self {
        Self {
            parser: dialect.parser(tokens),
            is_mysql: dialect == Dialect::MySql,
            dialect,
            read_times: Vec::new(),
            checks: Checks::default(),
            notes: Vec::new(),
        }
    }

    /// The token `ahead` places on, not counting white space.
    pub(crate) fn peek(&self, ahead: usize) -> &Token {
        &self.parser.peek_nth_token_ref(ahead).token
    }

    /// Whether one of `words` is next.
    pub(crate) fn sees(&self, words: &[&str]) -> bool {
        words.iter().any(|word| is_word(self.peek(0), word))
    }

    /// Takes the space-separated `words` if all of them come next.
    pub(crate) fn take(&mut self, words: &str) -> bool {
        take_words(&mut self.parser, words)
    }

    pub(crate) fn take_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.take(words))
    }

    pub(crate) fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) {
            Ok(())
        } else {
            Err(self.expected(words))
        }
    }

    pub(crate) fn take_token(&mut self, token: Token) -> bool {
        self.parser.consume_token(&token)
    }

    pub(crate) fn expect_token(&mut self, token: Token) -> Result<()> {
        self.parser.expect_token(&token)?;
        Ok(())
    }

    pub(crate) fn expected(&self, what: &str) -> Error {
        let found = self.parser.peek_token_ref();
        let message = match &found.token {
            Token::EOF => format!("expected {what}, but the statement ends"),
            token => format!(
                "expected {what}, found {:.80}{}",
                token.to_string(),
                found.span.start
            ),
        };
        Error::Syntax(message)
    }

    /// Fails with `refusal` unless `check` is off.
    pub(crate) fn require_off(&self, check: Check, refusal: &str) -> Result<()> {
        let (is_off, variables) = match check {
            Check::Unique => (self.checks.skips_unique, "unique_checks"),
            Check::ForeignKeys => (self.checks.skips_foreign_keys, "foreign_key_checks"),
            Check::All => (
                self.checks.are_off(),
                "unique_checks = 0, foreign_key_checks",
            ),
        };
        match (is_off, self.is_mysql) {
            (true, _) => Ok(()),
            (false, false) => Err(unsupported(refusal)),
            (false, true) => Err(unsupported(format!(
                "{refusal}. To go on without it, as a dump does, SET {variables} = 0"
            ))),
        }
    }

    pub(crate) fn at_end(&self) -> bool {
        matches!(self.peek(0), Token::EOF | Token::SemiColon)
    }

    pub(crate) fn finish(&mut self) -> Result<()> {
        while self.take_token(Token::SemiColon) {}
        match self.peek(0) {
            Token::EOF if self.read_times.is_empty() => Ok(()),
            Token::EOF => Err(invalid("AS OF TIMESTAMP cannot be used here")),
            _ => Err(self.expected("the end of the statement")),
        }
    }

    /// Reads all that is left with `read`.
    pub(super) fn whole<T>(mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let value = read(&mut self);
        // The parser takes any error for a sign to try another reading.
        check_cancel()?;
        let value = value?;
        self.finish()?;
        Ok(value)
    }

    /// Whether a query starts `ahead` places on, perhaps in parentheses.
    pub(crate) fn sees_query(&self, mut ahead: usize) -> bool {
        while *self.peek(ahead) == Token::LParen {
            ahead += 1;
        }
        ["SELECT", "WITH", "VALUES", "FROM"]
            .iter()
            .any(|word| is_word(self.peek(ahead), word))
    }

    pub(crate) fn identifier(&mut self) -> Result<String> {
        match self.peek(0) {
            Token::Word(_) | Token::SingleQuotedString(_) => {
                Ok(self.parser.parse_identifier()?.value)
            }
            _ => Err(self.expected("a name")),
        }
    }

    pub(crate) fn name(&mut self) -> Result<Name> {
        let first = self.identifier()?;
        Ok(match self.take_token(Token::Period) {
            true => Name {
                database: Some(first),
                table: self.identifier()?,
            },
            false => Name {
                database: None,
                table: first,
            },
        })
    }

    pub(crate) fn string(&mut self) -> Result<String> {
        match self.peek(0) {
            Token::SingleQuotedString(_) => self.option_value(),
            _ => Err(self.expected("a quoted string")),
        }
    }

    /// A word, number or string, as text.
    pub(crate) fn option_value(&mut self) -> Result<String> {
        let value = match self.peek(0) {
            Token::Word(word) => word.value.clone(),
            Token::Number(text, _)
            | Token::SingleQuotedString(text)
            | Token::EscapedStringLiteral(text) => text.clone(),
            _ => return Err(self.expected("a value")),
        };
        self.parser.advance_token();
        Ok(value)
    }

    /// One or more items with commas between them.
    pub(crate) fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take_token(Token::Comma) && *self.peek(0) != Token::RParen {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A [`list`](Self::list) in parentheses.
    pub(crate) fn enclosed<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect_token(Token::LParen)?;
        let items = self.list(item)?;
        self.expect_token(Token::RParen)?;
        Ok(items)
    }

    pub(crate) fn expression(&mut self) -> Result<Expr> {
        self.expression_above(0)
    }

    /// An expression whose operators bind more tightly than `precedence`.
    pub(super) fn expression_above(&mut self, precedence: u8) -> Result<Expr> {
        grammar::expression(&mut self.parser, precedence)
    }

    pub(crate) fn query(&mut self) -> Result<Box<Query>> {
        grammar::query(&mut self.parser)
    }

    /// The tokens taken since `start`, as SQL. `sqlparser`'s own printing would change strings
    /// that hold a backslash or two quotes in a row.
    pub(super) fn text_since(&self, start: usize) -> String {
        let mut text = String::new();
        for index in start..self.parser.index() {
            match &self.parser.token_at(index).token {
                Token::EOF => {}
                Token::Whitespace(_) if text.is_empty() || text.ends_with([' ', '(']) => {}
                Token::Whitespace(_) => text.push(' '),
                Token::SingleQuotedString(value)
                | Token::EscapedStringLiteral(value)
                | Token::UnicodeStringLiteral(value)
                | Token::NationalStringLiteral(value) => text += &quote_string(value),
                Token::Word(word) if word.quote_style.is_some() => {
                    text += &quote_always(&word.value);
                }
                token => write!(text, "{token}").unwrap_or_default(),
            }
        }
        text.trim_end().to_owned()
    }
}
