//! Tombstones: the key and version of each delete on a table with a version column.
//!
//! They are a nested table of their own, and every write with keys passes through stages 2 to 7 on
//! it as on the rows. A key has a live row or a live tombstone, never both, so the two searches do
//! not depend on each other. Of two changes to a key the higher version wins, and at one version
//! the delete, whichever came first.

use std::sync::{Arc, OnceLock};

use crate::format::schema::{Column, ColumnId, Schema, same_name};
use crate::format::snapshot::Snapshot;
use crate::store::{Edit, TableFiles};
use crate::{Error, Result, TableName};

/// The table's columns that a tombstone holds: the primary key, then the version.
pub(super) fn kept_columns(table: &Schema) -> Vec<ColumnId> {
    let ids = table.primary_key.iter().chain(&table.version_column);
    ids.copied().collect()
}

/// The schema of a table's tombstones; `None` without a version column.
///
/// Column ids follow from positions alone, so blocks of tombstones outlast an ALTER that writes the
/// rows again under new ids.
pub(crate) fn schema_for(table: &Schema) -> Result<Option<Arc<Schema>>> {
    if table.version_column.is_none() {
        return Ok(None);
    }
    let columns = (1..).zip(kept_columns(table)).map(|(id, kept)| {
        let kept = table.column(kept)?;
        Ok(Column {
            id: ColumnId(id),
            name: kept.name.clone(),
            stored_name: format!("tombstone_{id}"),
            column_type: kept.column_type.clone(),
            nullable: false,
            default_sql: None,
            default_value: None,
            backfill: None,
            origin: None,
            comment: None,
            limit: None,
            auto_increment: kept.auto_increment,
            on_update: None,
        })
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let last_column_id = columns.len() as u32;
    Ok(Some(Arc::new(Schema {
        version: table.version,
        columns,
        last_column_id,
        retired_names: Vec::new(),
        replaced_in: None,
        primary_key: (1..last_column_id).map(ColumnId).collect(),
        version_column: Some(ColumnId(last_column_id)),
        cluster_key_id: 0,
        cluster_by: Vec::new(),
        row_per_block: table.row_per_block,
        options: Default::default(),
        arrow: OnceLock::new(),
    })))
}

/// Changes the tombstones of `table`. A table that has none left carries no trace of them.
pub(crate) fn edit(files: &TableFiles, table: &mut Snapshot, edit: Edit) -> Result<()> {
    let mut tombstones = match table.tombstones.take() {
        Some(stored) => Arc::unwrap_or_clone(stored),
        None => {
            let schema = schema_for(&table.schema)?;
            let schema = schema.ok_or_else(|| Error::internal("tombstones need versions"))?;
            Snapshot::empty(table.table, files.store().new_id(), schema)
        }
    };
    files.apply(&mut tombstones, edit)?;
    table.tombstones = (tombstones.totals().blocks > 0).then(|| Arc::new(tombstones));
    Ok(())
}

/// The tombstones of `table`, for when its schema has become `after`.
///
/// They go with the version column. If they would no longer compare with its rows, that is an error.
/// An ALTER that `redefines` the table gives the columns new ids, so names must tell which is which.
pub(crate) fn altered(
    name: &TableName,
    table: &Snapshot,
    after: &Schema,
    redefines: bool,
) -> Result<Option<Arc<Snapshot>>> {
    let (Some(stored), Some(schema)) = (&table.tombstones, schema_for(after)?) else {
        return Ok(None);
    };
    let (old, new) = (&stored.schema.columns, &schema.columns);
    let stays = |(old, new): (&Column, &Column)| {
        old.column_type.widens_to(&new.column_type)
            && (!redefines || same_name(&old.name, &new.name))
    };
    if old.len() != new.len() || !old.iter().zip(new).all(stays) {
        return Err(Error::invalid(format!(
            "table {name} has tombstones of deleted keys ({}), which this change of its key or \
             version column would make meaningless: first run ALTER TABLE … PURGE TOMBSTONES",
            stored.totals().live_rows
        )));
    }
    let kept = Snapshot::clone(stored);
    Ok(Some(Arc::new(Snapshot { schema, ..kept })))
}
