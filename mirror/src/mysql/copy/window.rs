//! Makes one point in time of snapshots that were opened while the tables were being written.
//!
//! Each reader sees all transactions before the window, none after it, and any of those within it.
//! So readers can differ only in the rows that the window changed. The log has the last state of
//! those, which takes the place of whatever a reader sees under their keys.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take_record_batch};

use upfuse_storage::Error;

use crate::apply::{Dictionary, Values, Zeros, encode_row};
use crate::mysql::log::{Binlog, acting_rows};
use crate::mysql::position::Bookmark;
use crate::mysql::schema::{Definition, is_same_name};
use crate::mysql::server::Server;
use crate::source::{
    Changes, Event, Log, Result, RowKind, SchemaChange, SourceTable, TableChanges,
};

/// A window that holds a bulk load is tried again, and not held in memory.
const MAX_BYTES: usize = 16 << 20;
const MAX_ROWS_PER_TABLE: usize = 20_000;

pub(super) struct Window {
    pub end: Bookmark,
    pub overlays: BTreeMap<String, Overlay>,
}

/// One table's rows that changed in the window.
pub(super) struct Overlay {
    key: Vec<usize>,
    changed: Dictionary,
    /// Those that exist at its end.
    pub rows: RecordBatch,
}

/// `tables` are the `wanted` ones and their ancestors. The inner error names those whose changes
/// the log cannot make up for.
pub(super) fn reconcile(
    server: &Arc<Server>,
    start: Bookmark,
    end: u64,
    tables: &[Arc<SourceTable>],
    wanted: &[String],
) -> Result<Result<Window, Vec<String>>> {
    let (mut overlays, mut troubled) = (BTreeMap::new(), Vec::new());
    if start.position.order() >= end {
        return Ok(Ok(Window {
            end: start,
            overlays,
        }));
    }
    let mut log = Binlog::at(server, start, tables, Some(end))?;
    let mut changes = Changes::default();
    let is_whole = loop {
        match log.next(&mut changes, Duration::from_secs(1))? {
            Event::End => break true,
            Event::Schema(SchemaChange::Invalidated { table, .. }) => troubled.push(table),
            Event::Schema(SchemaChange::Block(block)) => troubled.push(block.table),
            _ if changes.bytes() > MAX_BYTES => break false,
            _ => {}
        }
    };
    for mut changes in changes.take() {
        let (name, rows) = (changes.table.name.clone(), changes.rows.finish()?);
        let mut is_exact = is_whole;
        for key in tables.iter().flat_map(|child| &child.foreign_keys) {
            is_exact &= key.parent != name || acting_rows(&changes, &rows, key)?.is_empty();
        }
        if wanted.contains(&name) && is_exact {
            let overlay = Overlay::of(&changes, &rows)?;
            is_exact = overlay.is_some();
            overlays.extend(overlay.map(|overlay| (name.clone(), overlay)));
        }
        troubled.extend((!is_exact).then_some(name));
    }
    troubled.retain(|name| tables.iter().any(|table| table.name == *name));
    Ok(match is_whole && troubled.is_empty() {
        true => Ok(Window {
            end: log.bookmark(),
            overlays,
        }),
        false => Err(troubled),
    })
}

impl Overlay {
    /// `None` unless the log tells each changed row's key and whole last state.
    fn of(changes: &TableChanges, rows: &RecordBatch) -> Result<Option<Self>> {
        let table = &changes.table;
        let is_mirrored =
            |name: &String| table.columns.iter().any(|it| is_same_name(&it.name, name));
        // Ranges go by the source's first key, so a row's range depends on those columns.
        let definition = Definition::of(table)?;
        let has_key = definition
            .keys()
            .next()
            .is_some_and(|key| key.columns.iter().all(is_mirrored));
        if !has_key || !changes.unchanged.is_empty() || rows.num_rows() > MAX_ROWS_PER_TABLE {
            return Ok(None);
        }
        let (keys, mut scratch) = (
            Values::of_all(rows.project(&table.key).map_err(Error::from)?.columns())?,
            Vec::new(),
        );
        let (mut changed, mut last_rows) = (Dictionary::default(), BTreeMap::new());
        for (row, origin) in changes.origins.iter().enumerate() {
            encode_row(&keys, row, Zeros::Equal, &mut scratch);
            let number = changed.add(&scratch);
            match origin.kind {
                RowKind::Insert | RowKind::After => last_rows.insert(number, row as u32),
                RowKind::Delete | RowKind::Before => last_rows.remove(&number),
            };
        }
        let last_rows = UInt32Array::from_iter_values(last_rows.into_values());
        Ok(Some(Self {
            key: table.key.clone(),
            changed,
            rows: take_record_batch(rows, &last_rows).map_err(Error::from)?,
        }))
    }

    /// The rows of `batch` that the window left alone.
    pub fn unchanged(&self, batch: &RecordBatch) -> upfuse_storage::Result<RecordBatch> {
        let (keys, mut scratch) = (
            Values::of_all(batch.project(&self.key)?.columns())?,
            Vec::new(),
        );
        let is_unchanged = |row| {
            encode_row(&keys, row, Zeros::Equal, &mut scratch);
            self.changed.find(&scratch).is_none()
        };
        let kept: Vec<_> = (0..batch.num_rows()).map(is_unchanged).collect();
        Ok(filter_record_batch(batch, &BooleanArray::from(kept))?)
    }
}
