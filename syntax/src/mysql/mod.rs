//! Text as MySQL's clients write it: backslash escapes, strings in double quotes, bytes that are
//! not UTF-8, `#` and `/*! */` comments, and `?` for parameters.
//!
//! Only the way from bytes to tokens differs; the grammar is the same as for any session. A
//! parameter becomes a token directly, so no value is ever read as SQL.

mod like;
#[cfg(any(test, feature = "packets"))]
pub mod packets;
mod parameter;
mod pieces;
mod quote;
pub(crate) mod redact;
mod tokens;

pub use self::parameter::Parameter;
use self::pieces::{Kind, Pieces};
use crate::ast::Statement;
use crate::checks::Checks;
use crate::cursor::Cursor;
use crate::dialect::Dialect;
use crate::error::Result;
use crate::parse;

/// The part of `sql_mode` that decides what quotes and words mean.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Quoting {
    /// Double quotes hold a name, not a string.
    pub ansi_quotes: bool,
    /// A backslash in a string is an ordinary character.
    pub no_backslash_escapes: bool,
    /// REAL means FLOAT, not DOUBLE.
    pub real_as_float: bool,
}

/// The first statement of some text, found without parsing it.
pub struct Outline {
    /// Up to its semicolon, or to the end of the text.
    pub length: usize,
    /// Where the next statement starts, unless only comments and semicolons follow.
    pub next: Option<usize>,
    /// Whether there is nothing but comments.
    pub is_blank: bool,
    /// How many `?` it has.
    pub parameters: usize,
}

impl Outline {
    /// Scans `text` up to the start of its second statement.
    pub fn of(text: &[u8], quoting: Quoting) -> Self {
        let mut outline = Self {
            length: text.len(),
            next: None,
            is_blank: true,
            parameters: 0,
        };
        let (mut pieces, mut end) = (Pieces::new(text, quoting), 0);
        for piece in pieces.by_ref() {
            if piece.kind == Kind::Semicolon {
                outline.length = end;
                break;
            }
            end += piece.bytes.len();
            outline.parameters += usize::from(piece.kind == Kind::Parameter);
            outline.is_blank &= piece.is_blank();
        }
        if pieces.any(|piece| piece.kind != Kind::Semicolon && !piece.is_blank()) {
            outline.next = Some(outline.length + 1);
        }
        outline
    }
}

/// Parses one statement, with `parameters` in the places of its question marks. Also gives
/// a note for each thing that it leaves out because of `checks`.
pub fn statement(
    text: &[u8],
    quoting: Quoting,
    checks: Checks,
    parameters: &[Parameter],
    max_tokens: usize,
) -> Result<(Statement, Vec<String>)> {
    let mut tokens = tokens::read(text, quoting, parameters, max_tokens)?;
    if quoting.no_backslash_escapes {
        tokens = like::without_escapes(tokens)?;
    }
    let mut cursor = Cursor::checked(tokens, Dialect::MySql)?;
    cursor.checks = checks;
    cursor.whole(|cursor| Ok((parse::statement(cursor)?, std::mem::take(&mut cursor.notes))))
}
