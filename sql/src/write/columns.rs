//! Finds a table's columns by name.

use upfuse_storage::TableDefinition;

use crate::error::{Result, no_column};

/// The position of a column, ignoring case.
pub(crate) fn find_column(definition: &TableDefinition, name: &str) -> Option<usize> {
    let name = name.to_lowercase();
    definition
        .columns
        .iter()
        .position(|column| column.name.to_lowercase() == name)
}

pub(crate) fn column_position(definition: &TableDefinition, name: &str) -> Result<usize> {
    find_column(definition, name).ok_or_else(|| {
        let names: Vec<_> = definition
            .columns
            .iter()
            .map(|column| column.name.as_str())
            .collect();
        no_column(format!(
            "the table has no column {name}; its columns are {:.600}",
            names.join(", ")
        ))
    })
}
