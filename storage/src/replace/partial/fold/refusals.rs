//! The inputs that folding refuses, and how it names their rows.

use arrow::array::{Array, AsArray};
use arrow::compute::interleave;
use arrow::datatypes::UInt64Type;

use super::Chunk;
use crate::error::{Detail, Mention};
use crate::replace::partial::history::Event;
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

    /// Each pair is a row, and an input row that replaces it and resets the column. Fails if the
    /// first holds anything else.
    pub(super) fn refuse_losses(&self, column: usize, at_risk: &[(Event, Event)]) -> Result<()> {
        let (first_input, input) = (self.history.first_input, &self.input[column]);
        let Some(stored) = self.stored_values(column).filter(|_| !at_risk.is_empty()) else {
            return Ok(());
        };
        let place = |&(row, _): &(Event, Event)| match row.checked_sub(first_input) {
            Some(row) => (0, row),
            None => (1, row),
        };
        let places: Vec<_> = at_risk.iter().map(place).collect();
        let before = interleave(&[input.as_ref(), stored.as_ref()], &places)?;
        let successors = at_risk.iter().map(|(_, last)| (last - first_input) as u32);
        let after = take_rows(input, successors)?;
        if *before == *after {
            return Ok(());
        }
        let lost = (0..at_risk.len()).filter(|&at| *before.slice(at, 1) != *after.slice(at, 1));
        let Some((row, last)) = lost.map(|at| at_risk[at]).min_by_key(|&(_, last)| last) else {
            return Ok(());
        };
        let rules = self.folder.rules;
        let (place, kind) = match row < first_input {
            true => (format!("table {}", rules.table), "stored"),
            false => ("an earlier row of the input".to_owned(), "earlier"),
        };
        let error = self.refusal(last, |key| {
            format!(
                "the row with the key {key} leaves out the column {}, so its value in {place} \
                 would be lost; keep {kind} values with ",
                rules.schema.columns[column].name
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
