//! Checks a column's name and definition, and gives it the form in which it is stored.

use arrow::array::Array;

use crate::error::Detail;
use crate::format::schema::{Column, ColumnId, Constant, Schema, Term, fold_case, same_name};
use crate::types::MAX_COLUMNS;
use crate::util::compacted;
use crate::{ColumnDefinition, Error, ErrorKind, Result};

const MAX_NAME_BYTES: usize = 1024;
/// Scans add columns of these names.
const RESERVED_NAMES: [&str; 2] = ["_block_name", "_row_address"];

pub(super) fn check_name(kind: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return Err(Error::invalid(format!(
            "the name of a {kind} must have 1 to {MAX_NAME_BYTES} bytes"
        )));
    }
    Ok(())
}

pub(super) fn check_column_name(schema: &Schema, name: &str) -> Result<()> {
    check_name("column", name)?;
    if RESERVED_NAMES.contains(&&*fold_case(name)) {
        return Err(Error::invalid(format!(
            "the column name {name} is reserved: choose another"
        )));
    }
    if let Some(other) = schema.find(name) {
        let message = format!(
            "there is already a column {}; names ignore letter case",
            other.name
        );
        let error = Error::new(ErrorKind::AlreadyExists, message).naming(&[name]);
        return Err(error.with_detail(Detail::Column));
    }
    Ok(())
}

pub(super) fn new_column(schema: &mut Schema, definition: &ColumnDefinition) -> Result<Column> {
    if schema.columns.len() >= MAX_COLUMNS {
        return Err(Error::invalid(format!(
            "a table may have {MAX_COLUMNS} columns at most"
        )));
    }
    check_column_name(schema, &definition.name)?;
    if definition.auto_increment
        && let Some(other) = schema.auto_increment_column()
    {
        return Err(Error::invalid(format!(
            "a table has one AUTO_INCREMENT column, and {} is one already",
            other.name
        )));
    }
    schema.last_column_id += 1;
    let id = ColumnId(schema.last_column_id);
    let mut stored_name = definition.name.clone();
    let used = || {
        schema
            .columns
            .iter()
            .map(|column| &column.stored_name)
            .chain(&schema.retired_names)
    };
    while used().any(|other| same_name(other, &stored_name)) {
        stored_name = format!("{stored_name}_{}", id.0);
    }
    let column = column_from(definition, id, stored_name)?;
    // A Delta log gives these ids to the fields within the column.
    schema.last_column_id += column.column_type.nested_fields();
    Ok(column)
}

fn column_from(definition: &ColumnDefinition, id: ColumnId, stored_name: String) -> Result<Column> {
    let ColumnDefinition {
        name, column_type, ..
    } = definition;
    if let Some(fault) = column_type.fault() {
        return Err(Error::invalid(format!(
            "column {name} cannot have its type: {fault}"
        )));
    }
    if definition
        .limit
        .is_some_and(|limit| limit.type_name(column_type).is_none())
    {
        return Err(Error::invalid(format!(
            "column {name} is {column_type}, which cannot have its limit"
        )));
    }
    let has_default = definition.default_sql.is_some() || definition.default_value.is_some();
    if definition.auto_increment && (has_default || !column_type.to_arrow().is_integer()) {
        return Err(Error::invalid(format!(
            "column {name} is AUTO_INCREMENT, so it must be an integer and have no default"
        )));
    }
    if definition.on_update.is_some() && *column_type != crate::ColumnType::Timestamp {
        return Err(Error::invalid(format!(
            "column {name} has ON UPDATE, so it must be a TIMESTAMP"
        )));
    }
    let mut column = Column {
        id,
        name: name.clone(),
        stored_name,
        column_type: column_type.clone(),
        nullable: definition.nullable && !definition.auto_increment,
        default_sql: definition.default_sql.clone(),
        default_value: None,
        backfill: None,
        origin: None,
        comment: definition.comment.clone(),
        limit: definition.limit,
        auto_increment: definition.auto_increment,
        on_update: definition.on_update,
    };
    column.default_value = match &definition.default_value {
        Some(value) if value.len() != 1 => {
            return Err(Error::invalid(format!(
                "the default of column {name} must be one value"
            )));
        }
        Some(value) if value.logical_null_count() == 0 => {
            Some(Constant::new(compacted(&column.conform(value)?)?)?)
        }
        Some(_) if !definition.nullable => {
            return Err(Error::invalid(format!(
                "column {name} is NOT NULL, so its default cannot be NULL"
            )));
        }
        _ => None,
    };
    Ok(column)
}

pub(super) fn modified(
    schema: &Schema,
    old: &Column,
    definition: &ColumnDefinition,
) -> Result<Column> {
    let is_keyed = schema.primary_key.contains(&old.id) || schema.version_column == Some(old.id);
    let column = Column {
        name: old.name.clone(),
        nullable: definition.nullable && !is_keyed && !definition.auto_increment,
        backfill: old.backfill.clone(),
        origin: old.origin.clone(),
        ..column_from(definition, old.id, old.stored_name.clone())?
    };
    let is_retyped = old.column_type != column.column_type;
    if !old.column_type.widens_to(&column.column_type)
        || (old.nullable && !column.nullable)
        || (is_retyped && is_in_sql_term(schema, old.id))
        || column
            .limit
            .is_some_and(|limit| is_retyped || !limit.admits(old.limit))
        || (column.auto_increment && !old.auto_increment)
    {
        return Err(needs_rewrite(&old.name));
    }
    Ok(column)
}

pub(super) fn needs_rewrite(column: &str) -> Error {
    let message = format!("this change to column {column} needs its rows rewritten");
    Error::new(ErrorKind::Unsupported, message)
}

pub(super) fn is_in_sql_term(schema: &Schema, column: ColumnId) -> bool {
    schema
        .cluster_by
        .iter()
        .any(|term| matches!(term, Term::Sql { columns, .. } if columns.contains(&column)))
}
