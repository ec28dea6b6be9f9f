//! JSON lines: an object per row.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::Encoder;
use super::value::{JsonColumn, key_text, write_object};
use crate::input::{self, is_json_field};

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
    input::distinct_names(schema.fields().iter().map(|field| field.name()))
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
