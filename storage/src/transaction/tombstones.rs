//! Reading and purging the tombstones that versioned deletes leave.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use roaring::RoaringBitmap;

use super::{TableState, Transaction};
use crate::cancel::Cancel;
use crate::format::segment::Block;
use crate::format::snapshot::Snapshot;
use crate::keys::KeyColumn;
use crate::replace::tombstones;
use crate::scan::read_rows;
use crate::store::{Edit, TableFiles};
use crate::types::conform;
use crate::write::Target;
use crate::{Error, Result, TableName};

impl TableState {
    /// How many deleted keys the table remembers.
    pub fn tombstone_count(&self) -> u64 {
        let tombstones = self.snapshot.tombstones.as_ref();
        tombstones.map_or(0, |tombstones| tombstones.totals().live_rows)
    }

    /// The tombstones, as a table to scan: the primary key, then the version of its delete. It is
    /// an error if the table has no version column.
    pub fn tombstones(&self) -> Result<Self> {
        let table = &self.snapshot;
        let snapshot = match (&table.tombstones, tombstones::schema_for(&table.schema)?) {
            (Some(stored), _) => stored.clone(),
            (None, Some(schema)) => Arc::new(Snapshot::empty(table.table, table.id, schema)),
            (None, None) => {
                return Err(Error::invalid(format!(
                    "table {} has no version column, so it keeps no tombstones",
                    self.name
                )));
            }
        };
        Ok(Self {
            snapshot,
            // A tracked read of a key covers its tombstone too.
            tracker: None,
            only: None,
            ..self.clone()
        })
    }
}

impl Transaction {
    /// Forgets the table's deletes: all, or those whose version is `below` that one value. A row of
    /// any version can then add their keys again.
    pub fn purge_tombstones(
        &self,
        name: &TableName,
        below: Option<&ArrayRef>,
        cancel: &Cancel,
    ) -> Result<()> {
        self.require_writable(name)?;
        let schema = self.table(name)?.tombstones()?.snapshot.schema.clone();
        let column = &schema.columns[schema.primary_key.len()];
        let limit = below.map(|value| {
            let value = conform(value, &column.name, &column.column_type)?;
            if value.len() != 1 || value.is_null(0) {
                return Err(Error::invalid(
                    "the version to purge below must be one value, and not NULL",
                ));
            }
            KeyColumn::new(&value)
        });
        let (limit, cancel, table) = (limit.transpose()?, cancel.clone(), name.clone());
        self.change_table(name, move |files, snapshot| {
            if snapshot.schema.version != schema.version {
                return Err(Error::conflict(&table));
            }
            let (Some(stored), Some(limit)) = (&snapshot.tombstones, &limit) else {
                return Ok(snapshot.tombstones.take().is_some());
            };
            let edit = without_older(files, stored, limit, &cancel)?;
            if edit.is_empty() {
                return Ok(false);
            }
            tombstones::edit(files, snapshot, edit).map(|()| true)
        })
    }
}

/// Blocks are written again, and not masked, so that VACUUM can then remove the purged keys.
fn without_older(
    files: &TableFiles,
    tombstones: &Snapshot,
    limit: &KeyColumn,
    cancel: &Cancel,
) -> Result<Edit> {
    let schema = &tombstones.schema;
    let target = Target::new(files.clone(), schema, &schema.primary_key, cancel)?;
    let mut edit = Edit::default();
    for placed in files.blocks(tombstones)? {
        let older = older_rows(&target, &placed.block, limit)?;
        if !older.is_empty() {
            let gone = older | &*files.mask(&placed.block)?;
            edit.changed.push((placed.place, None));
            if gone.len() < u64::from(placed.block.meta.rows) {
                edit.added
                    .extend(target.rewrite_except(&placed.block, &gone)?);
            }
        }
    }
    Ok(edit)
}

fn older_rows(target: &Target, block: &Block, limit: &KeyColumn) -> Result<RoaringBitmap> {
    target.cancel.check()?;
    let version = &target.schema.columns[target.schema.primary_key.len()..];
    let (mut older, mut first) = (RoaringBitmap::new(), 0);
    for batch in read_rows(&target.files, &block.meta, version, None)? {
        let (rows, columns) = batch?;
        let versions = KeyColumn::new(&columns[0])?;
        let found = (0..rows).filter(|&row| versions.compare(row, limit, 0).is_lt());
        older.extend(found.map(|row| (first + row) as u32));
        first += rows;
    }
    Ok(older)
}
