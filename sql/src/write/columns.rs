//! Finds a table's columns by name.

use std::collections::HashMap;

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

/// Does the work of [`find_column`] for many names, without a search for each.
pub(crate) struct ColumnIndex<'a> {
    definition: &'a TableDefinition,
    /// By lower-case name; empty if searching is quicker.
    positions: HashMap<String, usize>,
}

impl<'a> ColumnIndex<'a> {
    /// For about `lookups` names.
    pub(crate) fn new(definition: &'a TableDefinition, lookups: usize) -> Self {
        const FEW: usize = 4;
        let names = definition.columns.iter().filter(|_| lookups > FEW);
        let positions = names
            .map(|column| column.name.to_lowercase())
            .zip(0..)
            .collect();
        Self {
            definition,
            positions,
        }
    }

    pub(crate) fn position(&self, name: &str) -> Result<usize> {
        let known = self.positions.get(&name.to_lowercase()).copied();
        known.map_or_else(|| column_position(self.definition, name), Ok)
    }
}

pub(crate) fn column_position(definition: &TableDefinition, name: &str) -> Result<usize> {
    find_column(definition, name).ok_or_else(|| {
        let names: Vec<_> = definition
            .columns
            .iter()
            .map(|column| column.name.as_str())
            .collect();
        no_column(format!("the table has no column {name}"))
            .naming(&[name])
            .with_text(format_args!("; its columns are {:.600}", names.join(", ")))
    })
}
