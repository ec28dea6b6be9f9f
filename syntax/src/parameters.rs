//! The values of an embedded statement's placeholders. Each becomes tokens, and is never read as SQL.

use sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

use crate::error::{Result, invalid};

const SPACE: Token = Token::Whitespace(Whitespace::Space);

/// A value for a placeholder.
#[derive(Clone, Debug)]
pub enum Literal {
    /// SQL's NULL.
    Null,
    /// TRUE or FALSE.
    Boolean(bool),
    /// Digits, perhaps with a minus sign, a fraction or an exponent.
    Number(String),
    /// A string.
    Text(String),
    /// Bytes.
    Bytes(Vec<u8>),
    /// A string that is read as the type of this one-word name.
    Cast(String, String),
    /// An interval.
    Microseconds(i64),
    /// The items of an array.
    Array(Vec<Literal>),
    /// The fields of a tuple, or the entries of a map.
    Record(Vec<(String, Literal)>),
}

/// The values for all placeholders of a statement.
#[derive(Clone, Debug)]
pub enum Parameters {
    /// For each `?` in turn, or for `?1` and `$1` by number.
    Positional(Vec<Literal>),
    /// For `$name`. Any other name stays a session's variable.
    Named(Vec<(String, Literal)>),
}

impl Parameters {
    /// `tokens`, with the values in the places of their placeholders.
    pub(crate) fn bind(&self, tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
        let (mut bound, mut marks, mut highest) = (Vec::with_capacity(tokens.len()), 0, 0);
        for next in tokens {
            let mark = match &next.token {
                Token::Placeholder(mark) => mark.as_str(),
                Token::Word(word) if word.quote_style.is_none() => word.value.as_str(),
                _ => "",
            };
            let name = mark.strip_prefix(['?', '$']);
            let number = match name {
                _ if mark == "?" => {
                    marks += 1;
                    Some(marks)
                }
                name => name.and_then(|name| name.parse::<usize>().ok()),
            };
            let value = match (self, number, name) {
                (_, Some(0), _) => return Err(invalid("parameters are numbered from 1")),
                (Self::Positional(values), Some(number), _) => {
                    if mark != "?" {
                        highest = highest.max(number);
                    }
                    values.get(number - 1)
                }
                (Self::Named(_), Some(_), _) => {
                    return Err(invalid(format!(
                        "the parameters have names, so write $name in place of {mark}"
                    )));
                }
                (Self::Named(values), None, Some(name)) => {
                    let named = values.iter().find(|(own, _)| own == name);
                    named.map(|(_, value)| value)
                }
                _ => None,
            };
            let Some(value) = value else {
                bound.push(next);
                continue;
            };
            let mut push = |token| bound.push(TokenWithSpan::new(token, next.span));
            // A view stores its tokens as text, in which they must stay apart.
            push(SPACE);
            value.write(&mut push);
            push(SPACE);
        }
        match self {
            _ if marks > 0 && highest > 0 => Err(invalid(
                "a statement cannot have both ? and numbered parameters",
            )),
            Self::Positional(values) if values.len() != marks.max(highest) => {
                Err(invalid(format!(
                    "the number of parameters is {}, but the statement takes {}",
                    values.len(),
                    marks.max(highest)
                )))
            }
            _ => Ok(bound),
        }
    }
}

impl Literal {
    fn write(&self, push: &mut dyn FnMut(Token)) {
        let (word, text) = (Token::make_keyword, Token::SingleQuotedString);
        match self {
            Self::Null => push(word("NULL")),
            Self::Boolean(value) => push(word(if *value { "TRUE" } else { "FALSE" })),
            Self::Number(digits) => push(Token::Number(digits.clone(), false)),
            Self::Text(value) => push(text(value.clone())),
            Self::Bytes(bytes) => push(Token::HexStringLiteral(hex::encode_upper(bytes))),
            Self::Cast(value, name) => {
                let start = [word("CAST"), Token::LParen, text(value.clone()), SPACE];
                let end = [word("AS"), SPACE, word(name), Token::RParen];
                start.into_iter().chain(end).for_each(push);
            }
            Self::Microseconds(count) => {
                let count = text(format!("{count} microseconds"));
                let interval = [Token::LParen, word("INTERVAL"), SPACE, count, Token::RParen];
                interval.into_iter().for_each(push);
            }
            Self::Array(items) => {
                push(Token::LBracket);
                for (position, item) in items.iter().enumerate() {
                    push(if position > 0 { Token::Comma } else { SPACE });
                    item.write(push);
                }
                push(Token::RBracket);
            }
            Self::Record(fields) => {
                push(Token::LBrace);
                for (position, (name, value)) in fields.iter().enumerate() {
                    push(if position > 0 { Token::Comma } else { SPACE });
                    push(text(name.clone()));
                    push(Token::Colon);
                    push(SPACE);
                    value.write(push);
                }
                push(Token::RBrace);
            }
        }
    }
}
