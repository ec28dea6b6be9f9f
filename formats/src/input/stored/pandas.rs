//! The row labels of a pandas frame.
//!
//! Labels with a name are a column like any other, unless they are evenly spaced numbers: then the
//! footer holds only their start and step. Labels with no name are data only if the user says so.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use serde_json::Value;

use super::StoredColumn;
use crate::input::InputOptions;
use crate::input::names::{name_key, trim_name};

pub(in crate::input) const METADATA_KEY: &str = "pandas";
const UNNAMED_PREFIX: &str = "__index_level_";

/// Numbers that are worked out instead of stored.
#[derive(Clone, Copy)]
pub(in crate::input) struct Sequence {
    start: i64,
    step: i64,
}

impl Sequence {
    pub fn labels(self, rows: Range<u64>) -> ArrayRef {
        // The sum is in range even where the product is not.
        let label = |row: u64| self.start.wrapping_add(self.step.wrapping_mul(row as i64));
        Arc::new(Int64Array::from_iter_values(rows.map(label)))
    }
}

/// Adds, names or removes the columns that hold row labels.
pub(super) fn settle_index(
    file: &str,
    metadata: Option<&str>,
    rows: i64,
    columns: &mut Vec<StoredColumn>,
    options: &InputOptions,
) {
    columns.retain_mut(|column| {
        if !column.name.starts_with(UNNAMED_PREFIX) {
            return true;
        }
        match &options.index_column {
            Some(name) => column.name.clone_from(name),
            None if options.ignores(&column.name) => {}
            None => {
                let note = format!("{file}: left out the pandas index, which has no name");
                options.note_guess(&note, "index_column");
            }
        }
        options.index_column.is_some()
    });
    let Some(range) = metadata.and_then(range_index) else {
        return;
    };
    let name = range["name"].as_str().or(options.index_column.as_deref());
    let Some(name) = name.map(trim_name) else {
        return;
    };
    if (columns.iter()).any(|column| name_key(&column.name) == name_key(name)) {
        return;
    }
    match sequence(&range, rows) {
        Some(sequence) => columns.push(StoredColumn::of_sequence(name, sequence)),
        // Each part of a frame that was split repeats the footer of the whole.
        None => options.note(&format!(
            "{file}: left out the pandas index {name}, which does not have one label for each row"
        )),
    }
}

fn range_index(metadata: &str) -> Option<Value> {
    let mut frame: Value = serde_json::from_str(metadata).ok()?;
    let index = frame.get_mut("index_columns")?.get_mut(0)?.take();
    (index["kind"] == "range").then_some(index)
}

/// The range, if it has exactly `rows` numbers.
fn sequence(range: &Value, rows: i64) -> Option<Sequence> {
    let [start, stop, step] = ["start", "stop", "step"].map(|key| range[key].as_i64());
    let (start, stop, step) = (start?, stop?, step.filter(|step| *step != 0)?);
    let distance = (i128::from(stop) - i128::from(start)) * i128::from(step.signum());
    let count = (distance.max(0) as u128).div_ceil(step.unsigned_abs().into());
    (count == u128::try_from(rows).ok()?).then_some(Sequence { start, step })
}
