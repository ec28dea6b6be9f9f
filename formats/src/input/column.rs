//! What is known of one column once its type is decided.

use arrow::datatypes::Field;
use upfuse_storage::ColumnType;

use super::names::name_key;
use super::values::Notation;

const EXTENSION_KEY: &str = "ARROW:extension:name";

pub(super) const JSON_EXTENSION: &str = "arrow.json";

/// One column of an input.
#[derive(Clone, Debug)]
pub(super) struct Column {
    pub name: String,
    /// The name as files are matched by it.
    pub key: String,
    pub column_type: ColumnType,
    /// How text files write its values.
    pub notation: Notation,
    /// The files that do not have it, in ascending order.
    pub absent_from: Vec<usize>,
    /// The files that give it another type, but hold only NULL in it.
    pub empty_in: Vec<usize>,
    /// Whether some row gives no value for it.
    pub is_sparse: bool,
    /// Whether to read the column's gaps, and not its values.
    pub reads_gaps: bool,
}

impl Column {
    pub fn new(name: &str, column_type: ColumnType, notation: Notation) -> Self {
        Self {
            name: name.to_owned(),
            key: name_key(name),
            column_type,
            notation,
            absent_from: Vec::new(),
            empty_in: Vec::new(),
            is_sparse: false,
            reads_gaps: false,
        }
    }

    /// The column that says why rows give no value for this one.
    pub fn gaps(&self) -> Self {
        Self {
            column_type: ColumnType::UInt8,
            reads_gaps: true,
            ..self.clone()
        }
    }

    pub fn field(&self) -> Field {
        Field::new(&self.name, self.column_type.to_arrow(), true)
    }
}

/// The type that a field of a target asks for.
pub(super) fn type_of_field(field: &Field) -> Option<ColumnType> {
    match is_json_field(field) {
        true => Some(ColumnType::Json),
        // The target has the column, and leaves its type open.
        false if field.data_type().is_null() => None,
        false => ColumnType::from_arrow(field.data_type()),
    }
}

/// Whether a field of text holds JSON, by Arrow's canonical extension type.
pub fn is_json_field(field: &Field) -> bool {
    field
        .metadata()
        .get(EXTENSION_KEY)
        .is_some_and(|name| name == JSON_EXTENSION)
}
