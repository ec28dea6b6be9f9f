//! Splits a statement into tokens as the server did, and walks over them.

use super::Dialect;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::mysql) enum Token {
    /// A keyword, or a name without quotes.
    Word(String),
    Quoted(String),
    Text(String),
    Number(String),
    /// A literal in hexadecimal or binary digits.
    Bytes(Vec<u8>),
    Symbol(char),
}

pub(super) struct Lexer<'a> {
    rest: &'a str,
    dialect: &'a Dialect,
    /// Inside `/*! … */`. The server logs such a comment as a plain one unless it ran it.
    is_in_executable_comment: bool,
    /// After a name and its dot comes a name, even if it starts with digits.
    follows_name: bool,
    follows_dot: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(sql: &'a str, dialect: &'a Dialect) -> Self {
        Self {
            rest: sql,
            dialect,
            is_in_executable_comment: false,
            follows_name: false,
            follows_dot: false,
        }
    }

    fn skip_blanks(&mut self) {
        loop {
            let rest = self.rest.trim_ascii_start().trim_start_matches('\u{B}');
            let own = rest
                .strip_prefix("/*M!")
                .filter(|_| self.dialect.is_mariadb);
            let is_dashes = (rest.strip_prefix("--"))
                .is_some_and(|after| after.bytes().next().is_none_or(|next| next <= b' '));
            let next = if let Some(inside) = rest.strip_prefix("/*!").or(own) {
                self.is_in_executable_comment = true;
                inside.trim_start_matches(|char: char| char.is_ascii_digit())
            } else if let Some(inside) = rest.strip_prefix("/*") {
                inside.split_once("*/").map_or("", |(_, after)| after)
            } else if let Some(after) = rest
                .strip_prefix("*/")
                .filter(|_| self.is_in_executable_comment)
            {
                self.is_in_executable_comment = false;
                after
            } else if is_dashes || rest.starts_with('#') {
                rest.split_once('\n').map_or("", |(_, after)| after)
            } else {
                rest
            };
            if std::mem::replace(&mut self.rest, next).len() == next.len() {
                return;
            }
        }
    }

    /// Reads from after an opening quote.
    fn quoted(&mut self, quote: char, has_escapes: bool) -> String {
        let mut text = String::new();
        let mut chars = self.rest.chars();
        while let Some(char) = chars.next() {
            if char == quote && !chars.as_str().starts_with(quote) {
                break;
            }
            match char {
                '\\' if has_escapes => match chars.next() {
                    Some('0') => text.push('\0'),
                    Some('b') => text.push('\u{8}'),
                    Some('n') => text.push('\n'),
                    Some('r') => text.push('\r'),
                    Some('t') => text.push('\t'),
                    Some('Z') => text.push('\u{1A}'),
                    Some(wildcard @ ('%' | '_')) => text.extend(['\\', wildcard]),
                    other => text.extend(other),
                },
                _ if char == quote => text.extend(chars.next()),
                _ => text.push(char),
            }
        }
        self.rest = chars.as_str();
        text
    }

    fn word_or_number(&mut self) -> Token {
        let word_end = self.rest.find(|char| !is_in_word(char));
        let (word, after) = self.rest.split_at(word_end.unwrap_or(self.rest.len()));
        let number = number_length(self.rest);
        if number >= word.len().max(1) && !self.follows_dot {
            let (number, after) = self.rest.split_at(number);
            self.rest = after;
            return Token::Number(number.into());
        }
        self.rest = after;
        let digits = match (word, after.strip_prefix('\'')) {
            ("x" | "X" | "b" | "B", Some(inside)) => {
                self.rest = inside;
                Some((word.to_ascii_lowercase(), self.quoted('\'', false)))
            }
            _ if self.follows_dot || word.len() < 3 => None,
            _ => (word.strip_prefix('0'))
                .and_then(|word| word.split_at_checked(1))
                .map(|(base, digits)| (base.into(), digits.into())),
        };
        let bytes = digits.and_then(|(base, digits)| match &*base {
            // An odd number of digits has a zero in front.
            "x" => hex::decode("0".repeat(digits.len() % 2) + &digits).ok(),
            "b" => (digits.as_bytes().rchunks(8).rev())
                .map(|bits| u8::from_str_radix(str::from_utf8(bits).ok()?, 2).ok())
                .collect(),
            _ => None,
        });
        bytes.map_or_else(|| Token::Word(word.into()), Token::Bytes)
    }
}

impl Iterator for Lexer<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        self.skip_blanks();
        let first = self.rest.chars().next()?;
        let is_fraction = first == '.' && !self.follows_name && number_length(self.rest) > 0;
        let token = if is_in_word(first) || is_fraction {
            self.word_or_number()
        } else {
            self.rest = &self.rest[1..];
            match first {
                '`' => Token::Quoted(self.quoted(first, false)),
                '"' if self.dialect.has_ansi_quotes => Token::Quoted(self.quoted(first, false)),
                '"' | '\'' => Token::Text(self.quoted(first, self.dialect.has_escapes)),
                _ => Token::Symbol(first),
            }
        };
        self.follows_dot = token == Token::Symbol('.');
        self.follows_name =
            matches!(token, Token::Word(_) | Token::Quoted(_)) && self.rest.starts_with('.');
        Some(token)
    }
}

fn is_in_word(char: char) -> bool {
    char.is_ascii_alphanumeric() || matches!(char, '_' | '$') || !char.is_ascii()
}

/// How many bytes at the start of `text` are a number.
fn number_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let after_digits = |start: usize| {
        let rest = bytes.iter().skip(start);
        start + rest.take_while(|byte| byte.is_ascii_digit()).count()
    };
    let mut end = after_digits(0);
    if bytes.get(end) == Some(&b'.') && after_digits(end + 1) > 1 {
        end = after_digits(end + 1);
    }
    if end > 0 && matches!(bytes.get(end), Some(b'e' | b'E')) {
        let digits = end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-')));
        if after_digits(digits) > digits {
            end = after_digits(digits);
        }
    }
    end
}

/// The tokens that are left. A call that finds something else than it wants takes nothing.
#[derive(Clone, Copy)]
pub(super) struct Tokens<'a>(pub &'a [Token]);

impl<'a> Tokens<'a> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self) -> Option<&'a Token> {
        self.0.split_off_first()
    }

    /// Takes these keywords, written with spaces between them.
    pub fn eat(&mut self, words: &str) -> bool {
        let mut rest = *self;
        let is_next = |wanted: &str| match rest.take() {
            Some(Token::Word(word)) => word.eq_ignore_ascii_case(wanted),
            _ => false,
        };
        let is_there = words.split(' ').all(is_next);
        if is_there {
            *self = rest;
        }
        is_there
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.eat(words))
    }

    pub fn sees_any(mut self, choices: &[&str]) -> bool {
        self.eat_any(choices)
    }

    pub fn expect(&mut self, words: &str) -> Option<()> {
        self.eat(words).then_some(())
    }

    pub fn eat_symbol(&mut self, symbol: char) -> bool {
        self.0.first() == Some(&Token::Symbol(symbol)) && self.take().is_some()
    }

    pub fn name(&mut self) -> Option<String> {
        match self.0.first()? {
            Token::Word(name) | Token::Quoted(name) => self.take().map(|_| name.clone()),
            _ => None,
        }
    }

    /// The value of an option, in lower case.
    pub fn value(&mut self) -> Option<String> {
        self.eat_symbol('=');
        match self.take()? {
            Token::Word(it) | Token::Quoted(it) | Token::Text(it) | Token::Number(it) => {
                Some(it.to_lowercase())
            }
            _ => None,
        }
    }

    /// Takes a pair of parentheses, and gives what is between them.
    pub fn group(&mut self) -> Option<Self> {
        if self.0.first() != Some(&Token::Symbol('(')) {
            return None;
        }
        let mut depth = 0usize;
        let end = self.0.iter().position(|token| {
            depth += usize::from(*token == Token::Symbol('('));
            depth -= usize::from(*token == Token::Symbol(')'));
            depth == 0
        })?;
        let inside = Self(&self.0[1..end]);
        self.0 = &self.0[end + 1..];
        Some(inside)
    }

    /// Takes one token, or a pair of parentheses.
    pub fn skip(&mut self) {
        if self.group().is_none() {
            self.take();
        }
    }

    /// The parts between the commas that are outside parentheses.
    pub fn items(mut self) -> Vec<Self> {
        let mut items = Vec::new();
        while !self.is_empty() {
            let start = self.0;
            while !self.is_empty() && self.0[0] != Token::Symbol(',') {
                self.skip();
            }
            items.push(Self(&start[..start.len() - self.0.len()]));
            self.take();
        }
        items
    }

    /// What follows each place where these keywords are, however deep.
    pub fn after_each(self, words: &'a str) -> impl Iterator<Item = Self> {
        (0..self.0.len()).filter_map(move |start| {
            let mut rest = Self(&self.0[start..]);
            rest.eat(words).then_some(rest)
        })
    }

    /// What comes before and after the first place where this keyword is.
    pub fn split_at(self, word: &'a str) -> Option<(Self, Self)> {
        let after = self.after_each(word).next()?;
        Some((Self(&self.0[..self.0.len() - after.0.len() - 1]), after))
    }

    pub fn has(self, words: &'a str) -> bool {
        self.after_each(words).next().is_some()
    }
}
