//! From text to typed values. Pure: nothing here reads a file.
//!
//! `evidence` looks at all values of a column, and `decision` gives it a type and a [`Notation`].
//! `convert` then makes arrays, and refuses any value that it would have to cut or round. They
//! use the parsers in `number` and `datetime`.

mod cells;
mod convert;
mod datetime;
mod decision;
mod evidence;
mod json;
mod look;
mod number;

use upfuse_storage::Error;

pub(super) use self::cells::{Cell, Cells, Kind};
pub(super) use self::convert::convert;
pub(super) use self::decision::DecisionContext;
pub(super) use self::evidence::{Evidence, Example, Inference};
pub(super) use self::json::{Members, json_cell};
pub(super) use self::look::Look;
pub(super) use self::number::is_number;
use super::options::{DateOrder, DecimalMark};

/// How one column writes its values.
#[derive(Clone, Debug, Default)]
pub(super) struct Notation {
    decimal_mark: DecimalMark,
    date_order: Option<DateOrder>,
    /// The earliest year that two digits can mean.
    base_year: Option<i32>,
    drop_nanoseconds: bool,
    /// The one currency sign that its amounts may have.
    currency: Option<char>,
    /// Why its values cannot be read. That is an error only for whoever reads them.
    pub doubt: Option<Error>,
    /// Whether it is text only because it has no value to tell a type by.
    pub is_untyped: bool,
}

/// Whether trimmed text means NULL in a column that is not text.
#[inline]
fn is_null_word(text: &str) -> bool {
    matches!(
        text,
        "" | "NA"
            | "NULL"
            | "\\N"
            | "null"
            | "Null"
            | "N/A"
            | "n/a"
            | "#N/A"
            | "<NA>"
            | "NaT"
            | "None"
    )
}

/// Reads the words that make a column BOOLEAN.
fn boolean_word(text: &str) -> Option<bool> {
    let is = |word: &str| text.eq_ignore_ascii_case(word);
    if is("true") || is("yes") {
        Some(true)
    } else {
        (is("false") || is("no")).then_some(false)
    }
}
