//! Materialized views in the catalog. Each is a view with a table behind it, which has no name of
//! its own, so that nothing reads or writes it by mistake.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::add_entry;
use crate::format::catalog::{Catalog, MaterializedView, Named};
use crate::format::paths::{Id, TableId};
use crate::format::snapshot::Snapshot;
use crate::transaction::Transaction;
use crate::transaction::alter::new_schema;
use crate::transaction::draft::Draft;
use crate::{ColumnDefinition, ColumnType, Result, TableDefinition, TableName};

/// The property that a catalog has once it has a materialized view. Without it nobody looks for any.
const HAS_VIEWS: &str = "materialized_views";

/// What a materialized view has besides its query.
#[derive(Clone, Debug, PartialEq)]
pub struct Materialized {
    /// That of the table behind it.
    pub id: u64,
    /// The time zone of its query; `None` for UTC.
    pub time_zone: Option<String>,
}

impl Transaction {
    /// Stores a view's query, with an empty table for [its rows](Self::store_view). A database
    /// that belongs to a mirror takes it too.
    pub fn create_materialized_view(
        &self,
        name: &TableName,
        sql: &str,
        time_zone: Option<&str>,
    ) -> Result<()> {
        let (name, id) = (name.clone(), self.store().new_id());
        let view = MaterializedView {
            query: sql.into(),
            time_zone: time_zone.map(String::from),
            table: TableId(id.short()),
        };
        self.run(move |draft| {
            add_entry(draft, &name, Named::Materialized(view.clone()))?;
            (draft.catalog_mut().properties).insert(HAS_VIEWS.into(), String::new());
            draft.add_view_table(id)
        })
    }

    /// The materialized views of all databases.
    pub fn materialized_views(&self) -> Vec<TableName> {
        let views = materialized_views(&self.draft().catalog).into_iter();
        views.map(|(name, _)| name).collect()
    }

    /// Lets this transaction take the name of a materialized view for the table behind it.
    pub(in crate::transaction) fn open_view_tables(&self) {
        self.workspace.opens_view_tables.store(true, Relaxed);
    }
}

pub(in crate::transaction) fn may_have_views(catalog: &Catalog) -> bool {
    catalog.properties.contains_key(HAS_VIEWS)
}

/// Each with the table behind it.
pub(in crate::transaction) fn materialized_views(catalog: &Catalog) -> Vec<(TableName, TableId)> {
    let mut views = Vec::new();
    for database in (catalog.databases.values()).take_while(|_| may_have_views(catalog)) {
        for (name, named) in catalog.names(database) {
            if let Named::Materialized(view) = named {
                views.push((TableName::new(&database.name, name), view.table));
            }
        }
    }
    views
}

/// The tables of the materialized views, and those that dropped ones have left.
pub(in crate::transaction) fn view_tables(catalog: &Catalog) -> impl Iterator<Item = TableId> {
    let left = catalog.tables.iter().filter_map(|(table, record)| {
        let (name, _) = record.dropped.as_ref()?;
        name.table.is_empty().then_some(*table)
    });
    left.chain(materialized_views(catalog).into_iter().map(|it| it.1))
}

impl Draft {
    fn add_view_table(&mut self, id: Id) -> Result<()> {
        let columns = vec![ColumnDefinition::new("key", ColumnType::Binary)];
        let schema = new_schema(&TableDefinition::new(columns), id, None)?;
        self.add_table(Arc::new(Snapshot::empty(
            TableId(id.short()),
            id,
            Arc::new(schema),
        )));
        Ok(())
    }

    /// It is dropped under an empty name, which UNDROP cannot ask for.
    pub(super) fn drop_view_table(&mut self, name: &TableName, table: TableId) -> Result<()> {
        self.record_mut(table)?.dropped = Some((TableName::new(&name.database, ""), self.now_us()));
        if self.catalog.dropped_databases.is_empty() && materialized_views(&self.catalog).is_empty()
        {
            self.catalog_mut().properties.remove(HAS_VIEWS);
        }
        Ok(())
    }

    /// Gives a materialized view a new, empty table. A catch-up that is under way cannot commit.
    pub(in crate::transaction) fn reset_view(&mut self, name: &TableName) -> Result<()> {
        let (name, Named::Materialized(view)) = self.entry(name)? else {
            return Ok(());
        };
        let (mut view, id) = (view.clone(), self.workspace.store.new_id());
        let old = std::mem::replace(&mut view.table, TableId(id.short()));
        self.set_entry(&name, Some(Named::Materialized(view)))?;
        self.add_view_table(id)?;
        self.drop_view_table(&name, old)
    }

    /// A mirror's source does not know of the views in its copy. If it takes the name of one, the
    /// view moves to the first free name of `name_view`, `name_view_view` and so on.
    pub(super) fn move_view_aside(&mut self, name: &TableName) -> Result<()> {
        let Ok((mut free, view @ Named::Materialized(_))) = self.entry(name) else {
            return Ok(());
        };
        let view = view.clone();
        while self.entry(&free).is_ok() {
            free.table += "_view";
        }
        self.set_entry(name, None)?;
        self.set_entry(&free, Some(view))
    }
}
