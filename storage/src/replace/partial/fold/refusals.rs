//! The inputs that folding refuses, and how it names their rows.

use arrow::array::{Array, AsArray};
use arrow::datatypes::UInt64Type;

use super::Chunk;
use crate::error::{Detail, Mention};
use crate::replace::partial::history::{End, Event};
use crate::replace::partial::take_rows;
use crate::{Error, Result};

impl Chunk<'_> {
    /// The write would not see a row without a version that folding has superseded.
    pub(super) fn require_versions(&self, column: usize) -> Result<&Self> {
        let (versions, rules) = (&self.input[column], self.folder.rules);
        let Some(row) = (0..versions.len()).find(|&row| versions.is_null(row)) else {
            return Ok(self);
        };
        let error = self.refusal(self.history.first_input + row, |key| {
            format!(
                "the row with the key {key} has no value in {}, the version column of table {}",
                rules.schema.columns[column].name, rules.table
            )
        });
        Err(error.with_detail(Detail::NullValue))
    }

    /// Fails if a row that `resets` the column replaces one that holds anything else.
    pub(super) fn refuse_losses(&self, column: usize, resets: impl Fn(&End) -> bool) -> Result<()> {
        let history = &self.history;
        let at_risk = (0..history.stored_rows).filter(|&row| resets(history.end_of(row)));
        let at_risk: Vec<_> = at_risk.collect();
        let Some(stored) = self.stored_values(column) else {
            return Ok(());
        };
        let successor = |&row: &usize| (history.end_of(row).last - history.first_input) as u32;
        let before = take_rows(stored, at_risk.iter().map(|&row| row as u32))?;
        let after = take_rows(&self.input[column], at_risk.iter().map(successor))?;
        if *before == *after {
            return Ok(());
        }
        let lost = (0..at_risk.len()).filter(|&at| *before.slice(at, 1) != *after.slice(at, 1));
        let Some(first) = lost.map(|at| history.end_of(at_risk[at]).last).min() else {
            return Ok(());
        };
        let rules = self.folder.rules;
        let error = self.refusal(first, |key| {
            format!(
                "the row with the key {key} leaves out the column {}, so its value in table {} \
                 would be lost; keep stored values with ",
                rules.schema.columns[column].name, rules.table
            )
        });
        let error = with_setting(error, "keep").with_text(", or reset them with ");
        Err(with_setting(error, "reset"))
    }

    /// An error about an input row, whose key is given to `message`.
    pub(super) fn refusal(&self, event: Event, message: impl FnOnce(String) -> String) -> Error {
        let (rules, row) = (self.folder.rules, event - self.history.first_input);
        let key = rules.key_positions.iter().map(|&it| self.input[it].clone());
        let key = rules.describe_key(&key.collect::<Vec<_>>(), row);
        let positions = self.input[self.folder.layout.positions].as_primitive::<UInt64Type>();
        Error::invalid(message(key)).with_input_row(Some(positions.value(row)))
    }
}

pub(super) fn with_setting(error: Error, value: &str) -> Error {
    let setting = Mention::option("replace_missing_values", &[value]);
    error.with_mention(setting, format!("SET replace_missing_values = '{value}'"))
}
