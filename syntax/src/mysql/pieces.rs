//! Cuts text where quotes and comments begin and end, by MySQL's rules.

use super::Quoting;

/// What `/*!80000 ... */` is compared with.
const VERSION: u32 = 80400;
/// Longer code is cut at the next safe place, so that its tokens can be counted as they come.
const CODE_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// Words, numbers, operators and white space; never a quote or the start of a comment.
    Code,
    /// Also the brackets of a `/*! */`, whose inside is code.
    Comment,
    /// With its quotes.
    Text,
    Name,
    Parameter,
    Semicolon,
    /// A quote or comment that the text does not close.
    Unfinished,
}

pub(super) struct Piece<'a> {
    pub kind: Kind,
    pub bytes: &'a [u8],
}

impl Piece<'_> {
    pub(super) fn is_blank(&self) -> bool {
        match self.kind {
            Kind::Code => self.bytes.trim_ascii_start().is_empty(),
            kind => kind == Kind::Comment,
        }
    }
}

/// The pieces of a text, which add up to all of it.
pub(super) struct Pieces<'a> {
    rest: &'a [u8],
    quoting: Quoting,
    in_versioned_comment: bool,
}

impl<'a> Pieces<'a> {
    pub(super) fn new(text: &'a [u8], quoting: Quoting) -> Self {
        Self {
            rest: text,
            quoting,
            in_versioned_comment: false,
        }
    }

    /// The kind and length of the next piece; no length if it does not end.
    fn measure(&mut self) -> Option<(Kind, Option<usize>)> {
        let rest = self.rest;
        let line = || Some(rest.iter().take_while(|&&byte| byte != b'\n').count());
        let block = || {
            let end = rest[2..].windows(2).position(|pair| pair == b"*/");
            end.map(|end| end + 4)
        };
        Some(match rest {
            [] => return None,
            // The body of a trigger, in a dump.
            [b';', ..] if self.in_versioned_comment => (Kind::Code, Some(1)),
            [b';', ..] => (Kind::Semicolon, Some(1)),
            [b'?', ..] => (Kind::Parameter, Some(1)),
            [b'`', ..] => (Kind::Name, quoted_length(rest, false)),
            [b'"', ..] if self.quoting.ansi_quotes => (Kind::Name, quoted_length(rest, false)),
            [b'\'' | b'"', ..] => {
                let has_escapes = !self.quoting.no_backslash_escapes;
                (Kind::Text, quoted_length(rest, has_escapes))
            }
            [b'#', ..] | [b'-', b'-'] | [b'-', b'-', ..=b' ', ..] => (Kind::Comment, line()),
            [b'/', b'*', b'!', inside @ ..] => match (block(), version(inside)) {
                (Some(_), (digits, ..=VERSION)) => {
                    self.in_versioned_comment = true;
                    (Kind::Comment, Some(3 + digits))
                }
                (length, _) => (Kind::Comment, length),
            },
            [b'/', b'*', ..] => (Kind::Comment, block()),
            [b'*', b'/', ..] if self.in_versioned_comment => {
                self.in_versioned_comment = false;
                (Kind::Comment, Some(2))
            }
            // Two minus signs, as in `1--2`. Together they would be a comment to the tokenizer.
            [b'-', b'-', ..] => (Kind::Code, Some(1)),
            _ => (Kind::Code, Some(self.code_length())),
        })
    }

    fn code_length(&self) -> usize {
        let ends_at = |&at: &usize| match self.rest[at..] {
            [b';' | b'?' | b'`' | b'"' | b'\'' | b'#', ..] => true,
            [b'-', b'-', ..] | [b'/', b'*', ..] => true,
            [b'*', b'/', ..] => self.in_versioned_comment,
            [b',' | b'(' | b')' | b' ' | b'\n', ..] => at >= CODE_BYTES,
            _ => false,
        };
        (1..self.rest.len())
            .find(ends_at)
            .unwrap_or(self.rest.len())
    }
}

impl<'a> Iterator for Pieces<'a> {
    type Item = Piece<'a>;

    fn next(&mut self) -> Option<Piece<'a>> {
        let (kind, length) = match self.measure()? {
            (kind, Some(length)) => (kind, length),
            (_, None) => (Kind::Unfinished, self.rest.len()),
        };
        let (bytes, rest) = self.rest.split_at(length);
        self.rest = rest;
        Some(Piece { kind, bytes })
    }
}

/// `text` starts with its quote.
fn quoted_length(text: &[u8], has_escapes: bool) -> Option<usize> {
    let (quote, mut at) = (text[0], 1);
    loop {
        at += match text.get(at..)? {
            [] => return None,
            [b'\\', ..] if has_escapes => 2,
            [first, second, ..] if *first == quote && *second == quote => 2,
            [first, ..] if *first == quote => return Some(at + 1),
            _ => 1,
        };
    }
}

/// How many digits of a version start `text`, and their value.
fn version(text: &[u8]) -> (usize, u32) {
    let digits = text.iter().take(6).take_while(|byte| byte.is_ascii_digit());
    let next = |(count, value), digit: &u8| (count + 1, value * 10 + u32::from(digit - b'0'));
    match digits.fold((0, 0), next) {
        (..5, _) => (0, 0),
        found => found,
    }
}
