//! Values as Databend's test client prints them.

use upfuse::arrow::array::{Array, AsArray, RecordBatch};
use upfuse::arrow::datatypes::DataType;
use upfuse::arrow::util::display::{ArrayFormatter, FormatOptions};

const TIMESTAMP: Option<&str> = Some("%Y-%m-%d %H:%M:%S%.6f");
const FORMAT: FormatOptions = FormatOptions::new()
    .with_null("NULL")
    .with_timestamp_format(TIMESTAMP)
    .with_timestamp_tz_format(TIMESTAMP);

pub fn rows(batch: &RecordBatch) -> Vec<String> {
    let line = |row| {
        let values = batch
            .columns()
            .iter()
            .map(|column| match value(column, row) {
                text if text.is_empty() => "(empty)".to_owned(),
                text => text,
            });
        values.collect::<Vec<_>>().join(" ")
    };
    (0..batch.num_rows()).map(line).collect()
}

fn value(array: &dyn Array, row: usize) -> String {
    let joined = |members: Vec<String>| members.join(",");
    match array.data_type() {
        _ if array.is_null(row) => "NULL".to_owned(),
        DataType::Boolean => u8::from(array.as_boolean().value(row)).to_string(),
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            let items = (0..items.len()).map(|item| member(&items, item));
            format!("[{}]", joined(items.collect()))
        }
        DataType::Struct(_) => {
            let fields = array.as_struct().columns().iter();
            format!(
                "({})",
                joined(fields.map(|field| member(field, row)).collect())
            )
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let entry = |entry| {
                [0, 1]
                    .map(|side| member(entries.column(side), entry))
                    .join(":")
            };
            format!("{{{}}}", joined((0..entries.len()).map(entry).collect()))
        }
        other => match ArrayFormatter::try_new(array, &FORMAT) {
            Ok(values) if other.is_binary() => values.value(row).to_string().to_uppercase(),
            Ok(values) => values.value(row).to_string(),
            Err(error) => error.to_string(),
        },
    }
}

/// Inside a nested value, text and times have quotes.
fn member(array: &dyn Array, row: usize) -> String {
    let has_quotes = array.data_type().is_string() || array.data_type().is_temporal();
    match has_quotes && array.is_valid(row) {
        true => format!("\"{}\"", value(array, row)),
        false => value(array, row),
    }
}
