//! How a source's table is stored: its definition, and its description beside it.

use std::sync::Arc;

use upfuse_storage::transaction::{Alteration, TableState, Transaction};
use upfuse_storage::{ColumnDefinition, Error, ErrorKind, Result, TableDefinition, TableName};

use crate::source::{Schemas, SourceColumn, SourceTable};

const DESCRIPTION: &str = "mirror/source";

/// Creates an empty table for `table`, in a database that exists.
pub(crate) fn create_table(
    transaction: &Transaction,
    name: &TableName,
    table: &SourceTable,
) -> Result<()> {
    let mut definition =
        TableDefinition::new(table.columns.iter().map(column_definition).collect());
    let key = table.key.iter().map(|&column| &table.columns[column].name);
    definition.primary_key = key.cloned().collect();
    transaction.create_table(name, &definition)?;
    describe(transaction, name, table)
}

/// The source's tables that the databases of `schemas` hold, as of the position in the same commit.
pub(crate) fn stored_tables(
    transaction: &Transaction,
    schemas: &Schemas,
) -> Result<Vec<Arc<SourceTable>>> {
    let mut tables = Vec::new();
    for database in schemas.targets() {
        for entry in transaction.entries(database)? {
            if entry.view.is_none() {
                let state = transaction.table(&TableName::new(database, entry.name))?;
                tables.extend(description(&state)?.map(Arc::new));
            }
        }
    }
    Ok(tables)
}

/// Gives the table `to` the cluster key and options that a user set on `from`, where they fit.
pub(crate) fn keep_layout(
    transaction: &Transaction,
    from: &TableName,
    to: &TableName,
) -> Result<()> {
    let earlier = transaction.table(from)?.definition();
    if earlier.row_per_block.is_some() || !earlier.options.is_empty() {
        let options = Alteration::SetOptions {
            row_per_block: earlier.row_per_block,
            options: earlier.options,
        };
        transaction.alter_table(to, &options)?;
    }
    if earlier.cluster_by.is_empty() {
        return Ok(());
    }
    match transaction.alter_table(to, &Alteration::ClusterBy(earlier.cluster_by)) {
        Err(error) if is_refusal(&error) => Ok(()),
        outcome => outcome,
    }
}

/// Whether storage cannot do what was asked, as opposed to having failed at it.
pub(super) fn is_refusal(error: &Error) -> bool {
    use ErrorKind::{AlreadyExists, Invalid, NotFound, Unsupported};
    matches!(
        error.kind(),
        Invalid | NotFound | AlreadyExists | Unsupported
    )
}

pub(super) fn column_definition(column: &SourceColumn) -> ColumnDefinition {
    let mut definition = ColumnDefinition::new(&column.name, column.column_type.clone());
    definition.nullable = column.nullable;
    definition
}

pub(super) fn describe(
    transaction: &Transaction,
    name: &TableName,
    table: &SourceTable,
) -> Result<()> {
    let text = serde_json::to_string(table)
        .map_err(|error| Error::new(ErrorKind::Internal, format!("internal error: {error}")))?;
    transaction.set_table_property(name, DESCRIPTION, Some(&text))
}

pub(crate) fn description(state: &TableState) -> Result<Option<SourceTable>> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        let name = state.name();
        let message = format!("the source's description of table {name} cannot be read: {cause}");
        Error::new(ErrorKind::Damaged, message)
    };
    let Some(text) = state.property(DESCRIPTION) else {
        return Ok(None);
    };
    let table: SourceTable = serde_json::from_str(text).map_err(|error| unreadable(&error))?;
    let is_outside = |&column: &usize| column >= table.columns.len();
    if table.columns.len() != state.schema().fields().len() || table.key.iter().any(is_outside) {
        return Err(unreadable(&"it does not fit the table's columns"));
    }
    Ok(Some(table))
}
