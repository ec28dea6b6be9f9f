//! JSON lines: an object per row.

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use upfuse_storage::Result;

use super::Encoder;
use super::value::{JsonColumn, key_text, write_object};
use crate::input::{distinct_names, is_json_field};

pub(super) struct JsonEncoder {
    /// Each column's `"name":`, and whether its text is JSON already.
    columns: Vec<(String, bool)>,
}

impl JsonEncoder {
    pub fn new(schema: &Schema) -> Self {
        let schema = distinct_schema(schema);
        let fields = schema.fields().iter();
        let columns = fields.map(|field| (key_text(field.name()), is_json_field(field)));
        Self {
            columns: columns.collect(),
        }
    }
}

/// The columns with repeated names numbered: a reader would keep only one of them.
pub(super) fn distinct_schema(schema: &Schema) -> Schema {
    let names = distinct_names(schema.fields().iter().map(|field| field.name()));
    let fields = schema.fields().iter().zip(names);
    Schema::new(Vec::from_iter(
        fields.map(|(field, name)| Field::clone(field).with_name(name)),
    ))
}

impl Encoder for JsonEncoder {
    fn rows(&mut self, batch: &RecordBatch, text: &mut String) -> Result<()> {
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
        Ok(())
    }
}
