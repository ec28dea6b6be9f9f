//! The table behind a materialized view, and which states of the view's tables it reflects.
//!
//! SQL decides what the rows mean. It folds later changes into them whenever it reads the view.

use std::sync::Arc;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use super::draft::Draft;
use super::{Alteration, TableState, Transaction};
use crate::format::catalog::Named;
use crate::format::position::Position;
use crate::replace::{Change, WriteMode, WriteRequest};
use crate::scan::{ScanColumn, ScanRequest};
use crate::{Cancel, Error, Result, TableDefinition, TableName};

const REFLECTS: &str = "view/reflects";

/// What the stored rows of a view were computed from.
#[derive(Clone, Debug, PartialEq)]
pub struct Reflects {
    /// All else that they depend on, such as the types of columns. With another, they are void.
    pub signature: String,
    /// Each table of the query, as it was.
    pub tables: Vec<(TableName, Position)>,
}

#[derive(Serialize, Deserialize)]
struct Text {
    signature: String,
    tables: Vec<(TableName, String)>,
}

/// The table behind a materialized view. Its rows may be out of date.
#[derive(Clone, Debug)]
pub struct StoredView {
    /// The rows, and their files.
    pub table: TableState,
    /// `None` until it is first filled.
    pub reflects: Option<Reflects>,
}

/// What it took to bring a view up to date, for a read or to be stored.
#[derive(Clone, Copy, Debug, Default)]
pub struct ViewEffort {
    /// The changed rows of its tables that were folded in.
    pub rows_folded: u64,
    /// The rows that were looked up for the other side of a join.
    pub rows_joined: u64,
    /// The groups that were computed anew, because their least or greatest values had left.
    pub groups_rescanned: u64,
    /// Whether its whole query was run.
    pub is_recomputed: bool,
}

impl Transaction {
    /// The table behind a materialized view. A commit does not depend on what is read of it.
    pub fn stored_view(&self, name: &TableName) -> Result<StoredView> {
        let draft = self.draft();
        let stored = draft.stored_view(name)?;
        if self.is_past {
            self.require_retained(&draft, stored.table.snapshot.table, name)?;
        }
        Ok(stored)
    }

    /// [Compacts](Self::compact) the table behind a view.
    pub fn compact_view(&self, name: &TableName, cancel: &Cancel) -> Result<()> {
        self.open_view_tables();
        self.compact(name, cancel).map(drop)
    }

    /// Replaces rows in the table behind a view by their primary key. With `anew`, the table first
    /// loses all rows and gets that definition. It is a conflict if another writer stores first.
    ///
    /// The transaction must write no table, and can afterwards write the tables of all views.
    pub fn store_view(
        &self,
        name: &TableName,
        anew: Option<TableDefinition>,
        input: &mut dyn Iterator<Item = Result<Change>>,
        reflects: &Reflects,
        cancel: &Cancel,
    ) -> Result<()> {
        self.open_view_tables();
        self.rely_on_property(name, REFLECTS)?;
        let mut request = WriteRequest {
            mode: WriteMode::Replace { keys: Vec::new() },
            statement: "REPLACE".into(),
            cancel: cancel.clone(),
            ..WriteRequest::default()
        };
        if let Some(definition) = anew {
            self.alter_table(name, &Alteration::Redefine(definition))?;
            request.mode = WriteMode::Load;
        }
        self.write(name, &request, input)?;
        let tables = reflects.tables.iter();
        let text = Text {
            signature: reflects.signature.clone(),
            tables: (tables.map(|(name, at)| (name.clone(), at.to_string()))).collect(),
        };
        let text = serde_json::to_string(&text).map_err(Error::internal)?;
        self.set_table_property(name, REFLECTS, Some(&text))?;
        // It is upkeep, and so not among the writes that are reported and counted.
        self.run(|draft| {
            draft.writes.clear();
            Ok(())
        })
    }
}

impl Draft {
    pub(super) fn stored_view(&self, name: &TableName) -> Result<StoredView> {
        let Named::Materialized(view) = self.entry(name)?.1 else {
            return Err(Error::invalid(format!("{name} is not a materialized view")));
        };
        let table = self.state_of(view.table, name)?;
        let reflects = table.property(REFLECTS).and_then(|text| {
            let Text { signature, tables } = serde_json::from_str(text).ok()?;
            let parsed = |(name, at): (_, String)| Some((name, at.parse().ok()?));
            let tables = tables.into_iter().map(parsed).collect::<Option<_>>()?;
            Some(Reflects { signature, tables })
        });
        Ok(StoredView { table, reflects })
    }
}

/// What SQL needs to read a view quickly.
impl Transaction {
    /// What was last [remembered](Self::remember_for_view) of this type for the view of this id, if
    /// the cache still has it.
    pub fn remembered_for_view<T: Send + Sync + 'static>(&self, view: u64) -> Option<Arc<T>> {
        self.store().cached_for_view(view)
    }

    /// Keeps a value of `bytes` in the cache. It must hold no transaction and no table's state,
    /// which would keep VACUUM waiting.
    pub fn remember_for_view<T: Send + Sync + 'static>(
        &self,
        view: u64,
        it: &Arc<T>,
        bytes: usize,
    ) {
        self.store().remember_for_view(view, it, bytes);
    }

    /// Adds to the metrics.
    pub fn count_view_effort(&self, effort: ViewEffort) {
        let counters = self.store().metrics.view();
        counters.rows_folded.inc_by(effort.rows_folded);
        counters.rows_joined.inc_by(effort.rows_joined);
        counters.groups_rescanned.inc_by(effort.groups_rescanned);
        counters.recomputed.inc_by(effort.is_recomputed.into());
    }
}

impl TableState {
    /// Tells one definition of the table from any other.
    pub fn definition_id(&self) -> u64 {
        self.snapshot.schema.version.short()
    }

    /// The id of each column. A rename keeps it, and no later column has it.
    pub fn column_ids(&self) -> Vec<u32> {
        let columns = self.snapshot.schema.columns.iter();
        columns.map(|column| column.id.0).collect()
    }

    /// Reads on all cores the rows that equal one of `keys`, or else all. `None` if they are more
    /// than `limit`.
    pub fn read_few(
        &self,
        columns: Vec<ScanColumn>,
        keys: Option<RecordBatch>,
        limit: usize,
    ) -> Result<Option<Vec<RecordBatch>>> {
        if keys.is_none() && self.row_count() > limit as u64 {
            return Ok(None);
        }
        let request = ScanRequest {
            columns,
            keys,
            predicate: None,
        };
        let (plan, pool) = (
            self.plan_scan(&request)?.with_cache(),
            &self.files.store().pool,
        );
        let (mut found, cancel) = (Vec::new(), Cancel::current());
        for wave in Vec::from_iter(0..plan.parts()).chunks(4 * pool.threads()) {
            cancel.check()?;
            let parts = pool.map(wave, |part| plan.read(*part)?.collect::<Result<Vec<_>>>())?;
            found.extend(parts.into_iter().flatten());
            if found.iter().map(RecordBatch::num_rows).sum::<usize>() > limit {
                return Ok(None);
            }
        }
        Ok(Some(found))
    }
}
