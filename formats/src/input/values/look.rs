//! What a single cell looks like, which is how names are told from values.

use super::datetime::{DateTime, TimeOfDay};
use super::number::is_number;
use super::{boolean_word, is_null_word};

#[derive(Clone, Copy, PartialEq)]
pub(in crate::input) enum Look {
    Null,
    /// A number that may also be a column's name.
    Year,
    Number,
    /// A date, a time of day, or both.
    Time,
    Boolean,
    Word,
}

impl Look {
    pub fn of(cell: &str) -> Self {
        let text = cell.trim();
        if is_null_word(text) {
            Self::Null
        } else if matches!(text.parse(), Ok(1900..=2100u32)) {
            Self::Year
        } else if is_number(text) {
            Self::Number
        } else if DateTime::parse(text, None).is_some() || TimeOfDay::parse(text).is_some() {
            Self::Time
        } else if boolean_word(text).is_some() {
            Self::Boolean
        } else {
            Self::Word
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Year | Self::Number)
    }

    /// Whether no column of words would hold it. `yes` and `no` may stand beside `maybe`.
    pub fn is_value(self) -> bool {
        self.is_number() || self == Self::Time
    }
}
