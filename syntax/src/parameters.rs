//! The values of an embedded statement's placeholders. Each becomes tokens, and is never read as SQL.

use sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

use crate::ast::Statement;
use crate::cursor::Cursor;
use crate::dialect::Dialect;
use crate::error::{Result, check_cancel, invalid};
use crate::parse;
use crate::words::is_word;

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
    /// Parses a statement, with the values in the places of its placeholders.
    pub(crate) fn statement(&self, tokens: Vec<TokenWithSpan>) -> Result<Statement> {
        let parse = |tokens| Cursor::checked(tokens, Dialect::Embedded)?.whole(parse::statement);
        let is_empty = match self {
            Self::Positional(values) => values.is_empty(),
            Self::Named(values) => values.is_empty(),
        };
        let unbound = (!is_empty).then(|| tokens.clone());
        let statement = parse(self.bind(tokens)?)?;
        let Some(unbound) = unbound else {
            return Ok(statement);
        };
        // SQL also reads a string as a name and a number as a column, but a placeholder as neither.
        match is_a_sort_key(&unbound) || parse(unbound).is_err() {
            false => Ok(statement),
            true => {
                check_cancel()?;
                Err(invalid(
                    "a parameter can only be a value in an expression, and not a name or a column",
                ))
            }
        }
    }

    fn bind(&self, tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
        let (mut bound, mut marks, mut highest) = (Vec::with_capacity(tokens.len()), 0, 0);
        for next in tokens {
            let mark = match &next.token {
                Token::Placeholder(mark) => mark.as_str(),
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
            // Two signs in a row would be read as one number.
            let follows_minus = words(&bound).next_back() == Some(&Token::Minus);
            let mut push = |token| bound.push(TokenWithSpan::new(token, next.span));
            // A view stores its tokens as text, in which they must stay apart.
            push(SPACE);
            if follows_minus {
                push(Token::LParen);
                value.write(&mut push);
                push(Token::RParen);
            } else {
                value.write(&mut push);
            }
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

fn words(tokens: &[TokenWithSpan]) -> impl DoubleEndedIterator<Item = &Token> {
    let all = tokens.iter().map(|next| &next.token);
    all.filter(|token| !matches!(token, Token::Whitespace(_)))
}

/// Whether a placeholder is a whole item of ORDER BY or GROUP BY.
fn is_a_sort_key(tokens: &[TokenWithSpan]) -> bool {
    const OPERATORS: &[&str] = &[
        "AND", "BETWEEN", "DIV", "ILIKE", "IN", "IS", "LIKE", "NOT", "OR",
    ];
    const CLAUSES: &[&str] = &["FROM", "HAVING", "LIMIT", "OFFSET", "SELECT", "VALUES"];
    let is_any = |token: &Token, words: &[&str]| words.iter().any(|word| is_word(token, word));
    let words = Vec::from_iter(words(tokens).chain([&Token::SemiColon]));
    // For each open bracket, whether such a list was around it.
    let (mut outer, mut in_list) = (Vec::new(), false);
    for window in words.windows(3) {
        let &[before, token, after] = window else {
            continue;
        };
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                outer.push(std::mem::take(&mut in_list))
            }
            Token::RParen | Token::RBracket | Token::RBrace => in_list = outer.pop() == Some(true),
            Token::Placeholder(_)
                if in_list && (*before == Token::Comma || is_word(before, "BY")) =>
            {
                match after {
                    Token::Comma | Token::RParen | Token::SemiColon => return true,
                    Token::Word(_) if !is_any(after, OPERATORS) => return true,
                    _ => {}
                }
            }
            _ if is_word(token, "BY") => in_list = is_any(before, &["ORDER", "GROUP"]),
            _ => in_list &= !is_any(token, CLAUSES),
        }
    }
    false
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
