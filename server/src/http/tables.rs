//! The size and state of every table, worked out once for each snapshot.

use std::collections::HashMap;
use std::sync::Mutex;

use serde::Serialize;
use upfuse_storage::transaction::{TableState, Transaction};
use upfuse_storage::util::lock;
use upfuse_storage::{Result, TableName};

/// By snapshot id. It holds no [`TableState`], which would keep VACUUM from that snapshot's files.
#[derive(Default)]
pub(super) struct TableStatsCache(Mutex<HashMap<String, TableStats>>);

pub(super) struct Table {
    pub name: TableName,
    /// One damaged table hides no other.
    pub found: Result<(TableState, TableStats)>,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct TableStats {
    pub commit: u64,
    pub rows: u64,
    pub masked_rows: u64,
    pub blocks: u64,
    pub bytes: u64,
    /// Like `max_depth`, it needs a cluster key.
    pub average_overlaps: Option<f64>,
    pub max_depth: Option<u64>,
}

impl TableStatsCache {
    pub(super) fn load_all(&self, transaction: &Transaction) -> Result<Vec<Table>> {
        // Held throughout, so that requests at the same time do the work once.
        let mut known = lock(&self.0);
        let earlier = std::mem::take(&mut *known);
        let mut load = |name: &TableName| {
            let state = transaction.table(name)?;
            let id = state.info().id;
            let stats = match earlier.get(&id) {
                Some(stats) => *stats,
                None => TableStats::of(&state)?,
            };
            known.insert(id, stats);
            Ok((state, stats))
        };
        let mut tables = Vec::new();
        for database in transaction.databases() {
            let entries = transaction.entries(&database)?;
            for entry in entries.into_iter().filter(|entry| entry.view.is_none()) {
                let name = TableName::new(&database, entry.name);
                let found = load(&name);
                tables.push(Table { name, found });
            }
        }
        Ok(tables)
    }
}

impl TableStats {
    pub(super) fn of(state: &TableState) -> Result<Self> {
        let (info, crowding) = (state.info(), state.block_overlap()?);
        Ok(Self {
            commit: info.commit,
            rows: info.rows,
            masked_rows: info.masked_rows,
            blocks: info.blocks,
            bytes: info.bytes,
            average_overlaps: crowding.map(|crowding| crowding.average_overlaps),
            max_depth: crowding.map(|crowding| crowding.max_depth),
        })
    }

    pub(super) fn masked_share(&self) -> f64 {
        self.masked_rows as f64 / self.rows.saturating_add(self.masked_rows).max(1) as f64
    }
}
