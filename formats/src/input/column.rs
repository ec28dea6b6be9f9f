//! What is known of one column once its type is decided.

use arrow::datatypes::Field;
use upfuse_storage::ColumnType;

use super::values::Notation;

const EXTENSION_KEY: &str = "ARROW:extension:name";

const JSON_EXTENSION: &str = "arrow.json";

/// One column of an input.
#[derive(Clone, Debug)]
pub(super) struct Column {
    pub name: String,
    /// The name as files are matched by it.
    pub key: String,
    pub column_type: ColumnType,
    /// How text files write its values.
    pub notation: Notation,
}

impl Column {
    pub fn field(&self) -> Field {
        Field::new(&self.name, self.column_type.to_arrow(), true)
    }
}

/// Whether a field of text holds JSON, by Arrow's canonical extension type.
pub fn is_json_field(field: &Field) -> bool {
    field
        .metadata()
        .get(EXTENSION_KEY)
        .is_some_and(|name| name == JSON_EXTENSION)
}
