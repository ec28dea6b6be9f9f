//! Stage 1: order the input by conflict key, and keep one row for each key.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::UInt64Type;

use super::input::Rules;
use crate::error::Mention;
use crate::keys::{KeyColumn, Keys};
use crate::write::{Rows, Target};
use crate::{DuplicateKeys, Error, Result};

pub(super) struct Sorted {
    /// The row that wins each key, and every row with a NULL key, in key order.
    pub winners: Vec<u32>,
    /// Whether `winners` is simply every row in input order.
    pub is_input_order: bool,
    /// Of all rows, in input order.
    pub keys: Keys,
    pub versions: Option<KeyColumn>,
}

/// Rows that were `spilled` have their input position as a last column.
pub(super) fn sort(rules: &Rules, target: &Target, rows: &Rows, spilled: bool) -> Result<Sorted> {
    target.cancel.check()?;
    let columns = rows.columns(&rules.key_positions)?;
    let ordering = Keys::for_ordering(&columns)?;
    let versions = rules
        .version
        .map(|version| KeyColumn::new(&rows.column(rules.schema.position(version)?)?));
    let versions = versions.transpose()?;
    let mut winners = rows.in_input_order();
    let is_input_order = ordering.is_strictly_ascending();
    if !is_input_order && ordering.sort_noting_ties(&mut winners, target.pool()) {
        let tolerates = rules.replaces
            && (versions.is_some() || rules.settings.duplicate_keys == DuplicateKeys::Last);
        let deletes = rows.column(rules.delete_column())?;
        let deletes = deletes.as_boolean();
        // At one version a delete wins, so that the order of the two does not matter.
        let wins = |later: usize, kept: usize| {
            versions.as_ref().is_none_or(|versions| {
                let order = versions.compare(later, versions, kept);
                order
                    .then(deletes.value(later).cmp(&deletes.value(kept)))
                    .is_ge()
            })
        };
        let mut repeated = None;
        // The sort is stable, so `later` came after `kept` in the input.
        winners.dedup_by(|later, kept| {
            let (later_row, kept_row) = (*later as usize, *kept as usize);
            if ordering.compare(later_row, &ordering, kept_row).is_ne()
                || ordering.is_null(later_row)
            {
                return false;
            }
            repeated.get_or_insert([kept_row, later_row]);
            if wins(later_row, kept_row) {
                *kept = *later;
            }
            true
        });
        if let Some(repeated) = repeated.filter(|_| !tolerates) {
            return Err(repeated_key(rules, rows, &columns, repeated, spilled)?);
        }
    }
    Ok(Sorted {
        winners,
        is_input_order,
        keys: ordering.without_null_columns(&columns),
        versions,
    })
}

fn repeated_key(
    rules: &Rules,
    rows: &Rows,
    key: &[ArrayRef],
    repeated: [usize; 2],
    spilled: bool,
) -> Result<Error> {
    let [first, second] = match spilled {
        true => {
            let positions = rows.column(rows.width() - 1)?;
            repeated.map(|row| positions.as_primitive::<UInt64Type>().value(row))
        }
        false => repeated.map(|row| rows.first_position + row as u64),
    };
    let message = format!(
        "the key {} is in the input for table {} twice",
        rules.describe_key(key, repeated[0]),
        rules.table
    );
    let rows = format!(", in rows {} and {}", first + 1, second + 1);
    let error = (rules.duplicate(message, key, repeated[0]))
        .with_mention(Mention::InputRows, rows)
        .with_duplicate_rows(first, second);
    if !rules.replaces {
        return Ok(error.with_text(": a primary key allows one"));
    }
    let setting = Mention::option("replace_duplicate_keys", &["last"]);
    Ok(error
        .with_text(": remove one, or keep the last with ")
        .with_mention(setting, "SET replace_duplicate_keys = 'last'"))
}
