//! JSON lines: an object per row.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::Encoder;
use super::value::{JsonColumn, key_text, write_object};
use crate::input::is_json_field;

pub(super) struct JsonEncoder {
    /// Each column's `"name":`, and whether its text is JSON already.
    columns: Vec<(String, bool)>,
}

impl JsonEncoder {
    pub fn new(schema: &Schema) -> Self {
        let names = distinct_names(schema);
        let columns = names
            .iter()
            .zip(schema.fields())
            .map(|(name, field)| (key_text(name), is_json_field(field)));
        Self {
            columns: columns.collect(),
        }
    }
}

/// The column names, with repeats numbered: a reader would keep only one value of a repeated key.
pub(super) fn distinct_names(schema: &Schema) -> Vec<String> {
    let given: HashSet<String> = schema
        .fields()
        .iter()
        .map(|field| field.name().to_lowercase())
        .collect();
    let mut taken = HashSet::new();
    let distinct = |name: &String| {
        if taken.insert(name.to_lowercase()) {
            return name.clone();
        }
        let mut numbered = (1..).map(|number| format!("{name}_{number}"));
        numbered
            .find(|name| !given.contains(&name.to_lowercase()) && taken.insert(name.to_lowercase()))
            .unwrap_or_default()
    };
    schema
        .fields()
        .iter()
        .map(|field| field.name())
        .map(distinct)
        .collect()
}

impl Encoder for JsonEncoder {
    fn rows(&mut self, batch: &RecordBatch, text: &mut String) {
        let members = self
            .columns
            .iter()
            .zip(batch.columns())
            .map(|((key, is_json), array)| (key.clone(), JsonColumn::new(array, *is_json)));
        let members: Vec<_> = members.collect();
        for row in 0..batch.num_rows() {
            write_object(&members, row, text);
            text.push('\n');
        }
    }
}
