//! From pieces and parameters to the parser's tokens.

use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Whitespace};

use super::pieces::{Kind, Piece, Pieces};
use super::{Parameter, Quoting};
use crate::dialect::Dialect;
use crate::error::{Error, Result, unsupported};
use crate::stored;
use crate::words::is_word;

const NO_BITS: &str = "there are no bit strings; write a number or X'...'";
const SPACE: Token = Token::Whitespace(Whitespace::Space);
/// The tokens of one piece of code are made at once, before they can be counted.
const MAX_UNBROKEN_BYTES: usize = 256 << 10;
/// Words of MySQL that cannot change a result.
const HINTS: &[&str] = &["SQL_NO_CACHE", "SQL_BIG_RESULT", "SQL_SMALL_RESULT"];
/// Prefixes of a string that change nothing, as all text is UTF-8.
const TEXT_PREFIXES: &[&str] = &["_ascii", "_utf8", "_utf8mb3", "_utf8mb4"];

pub(super) fn read(
    text: &[u8],
    quoting: Quoting,
    parameters: &[Parameter],
    max_tokens: usize,
) -> Result<Vec<TokenWithSpan>> {
    let mut reader = Reader {
        tokens: Vec::new(),
        location: Location::new(1, 1),
        quoting,
    };
    let mut parameters = parameters.iter();
    for Piece { kind, bytes } in Pieces::new(text, quoting) {
        match kind {
            Kind::Code => reader.code(bytes)?,
            Kind::Comment => reader.comment(bytes)?,
            Kind::Text => reader.text(bytes)?,
            Kind::Name => {
                let name = unquoted(bytes, false);
                reader.push(Token::make_word(reader.utf8(&name)?, Some('`')));
            }
            Kind::Parameter => match parameters.next() {
                Some(parameter) => reader.parameter(parameter),
                None => return Err(reader.error("a ? needs a prepared statement")),
            },
            Kind::Semicolon => reader.push(Token::SemiColon),
            Kind::Unfinished => return Err(reader.error("a quote or comment is not closed")),
        }
        if reader.tokens.len() > max_tokens {
            return Err(Error::TooManyTokens(max_tokens));
        }
        reader.advance(bytes);
    }
    Ok(reader.tokens)
}

struct Reader {
    tokens: Vec<TokenWithSpan>,
    /// Where the current piece starts.
    location: Location,
    quoting: Quoting,
}

impl Reader {
    fn push(&mut self, token: Token) {
        let span = self.location.span_to(self.location);
        self.tokens.push(TokenWithSpan::new(token, span));
    }

    fn advance(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            match byte {
                b'\n' => self.location = Location::new(self.location.line + 1, 1),
                0x80..0xc0 => {}
                _ => self.location.column += 1,
            }
        }
    }

    fn error(&self, what: &str) -> Error {
        Error::Syntax(format!("{what}{}", self.location))
    }

    fn utf8<'a>(&self, bytes: &'a [u8]) -> Result<&'a str> {
        str::from_utf8(bytes).map_err(|_| self.error("the text is not UTF-8"))
    }

    fn comment(&mut self, bytes: &[u8]) -> Result<()> {
        let text = String::from_utf8_lossy(bytes);
        if text.starts_with("/*+") && text.to_uppercase().contains("SET_VAR") {
            return Err(unsupported("the hint SET_VAR is not supported; use SET"));
        }
        let inside = text
            .strip_prefix("/*")
            .and_then(|rest| rest.strip_suffix("*/"));
        self.push(
            match inside.filter(|inside| stored::named_by(inside).is_some()) {
                Some(marker) => Token::Whitespace(Whitespace::MultiLineComment(marker.to_owned())),
                None => SPACE,
            },
        );
        Ok(())
    }

    fn code(&mut self, bytes: &[u8]) -> Result<()> {
        // A run of letters and digits, such as the `0x..` of a dump, is one token.
        let signs = bytes.iter().filter(|byte| !byte.is_ascii_alphanumeric());
        if bytes.len() > MAX_UNBROKEN_BYTES && signs.count() > MAX_UNBROKEN_BYTES / 4 {
            return Err(self.error("more than 256 KiB have no space or comma between them"));
        }
        // A view stores its tokens as text, in which `--` would start a comment.
        let follows_minus = matches!(self.tokens.last(), Some(last) if last.token == Token::Minus);
        if follows_minus {
            self.push(SPACE);
        }
        let (start, quoting, first) = (self.location, self.quoting, self.tokens.len());
        let shift = |within: Location| match within.line {
            1 => Location::new(start.line, start.column + within.column - 1),
            line => Location::new(start.line + line - 1, within.column),
        };
        let placed = |TokenWithSpan { token, span }| {
            let is_hint = HINTS.iter().any(|hint| is_word(&token, hint));
            let token = match token {
                _ if is_hint => SPACE,
                _ if quoting.real_as_float && is_word(&token, "REAL") => {
                    Token::make_keyword("FLOAT")
                }
                _ => token,
            };
            TokenWithSpan::new(token, shift(span.start).span_to(shift(span.end)))
        };
        Tokenizer::new(Dialect::Embedded.grammar(), self.utf8(bytes)?)
            .tokenize_with_location_into_buf_with_mapper(&mut self.tokens, placed)
            .map_err(|mut error| {
                error.location = shift(error.location);
                ParserError::from(error)
            })?;
        // The tokenizer takes `0b11` for a 0 with an alias.
        let is_bits = |pair: &[TokenWithSpan]| {
            matches!((&pair[0].token, &pair[1].token), (Token::Number(zero, _), Token::Word(word))
                if zero == "0" && word.value.starts_with('b'))
        };
        match self.tokens[first..].windows(2).any(is_bits) {
            true => Err(self.error(NO_BITS)),
            false => Ok(()),
        }
    }

    fn text(&mut self, quoted: &[u8]) -> Result<()> {
        let value = unquoted(quoted, !self.quoting.no_backslash_escapes);
        let token = match self.take_prefix(false, &["x", "n", "e"]) {
            Some("x") if value.len() % 2 == 1 || !value.iter().all(u8::is_ascii_hexdigit) => {
                return Err(self.error("X'...' takes pairs of hexadecimal digits"));
            }
            Some("x") => {
                self.take_prefix(true, &["_binary"]);
                Token::HexStringLiteral(self.utf8(&value)?.to_owned())
            }
            _ if self.take_prefix(true, &["_binary"]).is_some() => bytes_token(&value),
            _ if self.take_prefix(false, &["b"]).is_some() => match self.last_token(true) {
                // That of a BIT column.
                Some((_, last)) if is_word(last, "DEFAULT") => {
                    Token::SingleQuotedByteStringLiteral(self.utf8(&value)?.to_owned())
                }
                _ => return Err(self.error(NO_BITS)),
            },
            _ => {
                self.take_prefix(true, TEXT_PREFIXES);
                text_token(value)
            }
        };
        // Strings side by side are one string.
        let mut before = self.tokens.iter_mut().rev().map(|last| &mut last.token);
        if let Some(Token::SingleQuotedString(start)) =
            before.find(|last| !matches!(last, Token::Whitespace(_)))
            && let Token::SingleQuotedString(rest) = &token
        {
            start.push_str(rest);
            return Ok(());
        }
        self.push(token);
        Ok(())
    }

    fn last_token(&self, skips_space: bool) -> Option<(usize, &Token)> {
        let mut tokens = self.tokens.iter().map(|last| &last.token).enumerate();
        tokens.rfind(|(_, token)| !(skips_space && matches!(token, Token::Whitespace(_))))
    }

    /// Takes back the last word if it is one of `words`.
    fn take_prefix(&mut self, skips_space: bool, words: &[&'static str]) -> Option<&'static str> {
        let (position, last) = self.last_token(skips_space)?;
        let word = words.iter().find(|word| is_word(last, word))?;
        self.tokens.truncate(position);
        Some(word)
    }

    fn parameter(&mut self, parameter: &Parameter) {
        self.push(SPACE);
        self.push(match parameter {
            Parameter::Null => Token::make_keyword("NULL"),
            Parameter::Number(digits) => Token::Number(digits.clone(), false),
            Parameter::Text(bytes) => text_token(bytes.clone()),
            Parameter::Bytes(bytes) => bytes_token(bytes),
        });
    }
}

fn text_token(bytes: Vec<u8>) -> Token {
    match String::from_utf8(bytes) {
        Ok(text) => Token::SingleQuotedString(text),
        Err(error) => bytes_token(error.as_bytes()),
    }
}

fn bytes_token(bytes: &[u8]) -> Token {
    Token::HexStringLiteral(hex::encode_upper(bytes))
}

/// `quoted` is a whole piece, so every escape and doubled quote in it is complete.
fn unquoted(quoted: &[u8], has_escapes: bool) -> Vec<u8> {
    let [quote, inside @ .., _] = quoted else {
        return Vec::new();
    };
    let mut value = Vec::with_capacity(inside.len());
    let mut bytes = inside.iter().copied();
    while let Some(byte) = bytes.next() {
        if byte != *quote && !(has_escapes && byte == b'\\') {
            value.push(byte);
            continue;
        }
        match bytes.next() {
            Some(b'0') => value.push(0),
            Some(b'b') => value.push(8),
            Some(b'n') => value.push(b'\n'),
            Some(b'r') => value.push(b'\r'),
            Some(b't') => value.push(b'\t'),
            Some(b'Z') => value.push(26),
            // These two keep their backslash, for LIKE.
            Some(wildcard @ (b'%' | b'_')) => value.extend([b'\\', wildcard]),
            other => value.extend(other),
        }
    }
    value
}
