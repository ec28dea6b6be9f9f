//! Keeping Delta readers from rows that no longer stand under their table's name.
//!
//! They know a table by its location alone. So a table that is replaced keeps its location if it
//! can, and otherwise its log ends in the commit that takes its name away.

use std::sync::Arc;

use crate::format::catalog::{Named, Namespace};
use crate::format::counter::Counter;
use crate::format::paths::TableId;
use crate::format::schema::{PUBLISH, Schema, fold_case};
use crate::format::snapshot::{Phase, Publication, Snapshot};
use crate::transaction::Transaction;
use crate::transaction::alter::new_schema;
use crate::transaction::draft::Draft;
use crate::{Error, Result, TableDefinition, TableName, delta};

impl Transaction {
    /// Puts an empty table in the place of an existing one.
    ///
    /// If both are published, it takes over the location and the history, so that Delta readers see
    /// it. Otherwise the old one is dropped.
    pub fn replace_table(&self, name: &TableName, definition: &TableDefinition) -> Result<()> {
        let (draft, version) = (self.draft(), self.store().new_id());
        let schema = Arc::new(Schema {
            replaced_in: Some(version),
            ..new_schema(definition, version, None)?
        });
        delta::check(&schema)?;
        delta::check_location(self.store(), &schema)?;
        if !(schema.is_published() && draft.has_log(draft.table_id(name)?)?) {
            self.drop_table(name)?;
            return self.create_table(name, definition);
        }
        // The name may be spelt anew.
        self.rename_table(name, name)?;
        self.change_table(name, move |_, snapshot| {
            *snapshot = Snapshot {
                id: snapshot.id,
                previous: snapshot.previous,
                publication: snapshot.publication,
                moves: std::mem::take(&mut snapshot.moves),
                counter: Counter::starting_after(0, version.short()),
                ..Snapshot::empty(snapshot.table, version, schema.clone())
            };
            Ok(true)
        })
    }
}

fn is_on(publication: Option<Publication>) -> bool {
    publication.is_some_and(|publication| publication.phase == Phase::On)
}

impl Draft {
    /// The table's place in its log, as this draft leaves it. It reads nothing.
    fn present_publication(&self, table: TableId) -> Result<Option<Publication>> {
        Ok(match self.has_changed(table) {
            true => self.snapshot(table)?.publication,
            false => self.record(table)?.publication,
        })
    }

    fn has_log(&self, table: TableId) -> Result<bool> {
        self.present_publication(table).map(is_on)
    }

    /// Ends the log of a table that goes out of view. It keeps its options, for [`Self::resume_log`].
    pub(super) fn suspend_log(&mut self, table: TableId) -> Result<()> {
        if self.has_log(table)? {
            let mut next = self.successor(&*self.snapshot(table)?)?;
            next.id = self.workspace.store.new_id();
            next.publication = delta::ended(self.committed_publication(&next)?, true);
            self.put(Arc::new(next));
        }
        Ok(())
    }

    /// Starts the log of a table that comes back into view, if its options ask for one.
    pub(super) fn resume_log(&mut self, table: TableId) -> Result<()> {
        let is_known_to_have_none =
            !self.has_changed(table) && self.record(table)?.publication.is_none();
        if is_known_to_have_none || self.has_log(table)? {
            return Ok(());
        }
        let present = self.snapshot(table)?;
        let effect = self.effect(
            self.successor(&present)?,
            present.schema.is_published(),
            None,
        )?;
        self.apply(&effect);
        Ok(())
    }

    pub(super) fn tables_in(&self, database: &Namespace) -> Vec<TableId> {
        let tables = self
            .catalog
            .names(database)
            .filter_map(|(_, named)| named.table());
        tables.collect()
    }

    /// `name` now stands for `successor`. If this commit has renamed a published table away from
    /// it, that one stops being published, or its readers would go on reading the old rows.
    pub(super) fn unpublish_displaced(
        &mut self,
        name: &TableName,
        successor: &Named,
    ) -> Result<()> {
        let before = &self.base.catalog;
        let database = before.databases.get(&fold_case(&name.database));
        let held = database.and_then(|database| before.name(database, &name.table));
        let displaced = match held {
            Some((_, held @ Named::Table(table))) if held != successor => *table,
            _ => return Ok(()),
        };
        if !self.has_log(displaced)? {
            return Ok(());
        }
        if let Named::Table(table) = successor
            && before
                .tables
                .get(table)
                .is_some_and(|then| is_on(then.publication))
            && !self.snapshot(*table)?.schema.is_published()
        {
            return Err(Error::invalid(format!(
                "table {name} and another published table cannot exchange their names, since Delta \
                 readers would go on reading each at its old location: use CREATE OR REPLACE TABLE \
                 … AS SELECT, or first run ALTER TABLE … UNSET OPTIONS (publish)"
            )));
        }
        let mut next = self.successor(&*self.snapshot(displaced)?)?;
        let mut schema = Schema::clone(&next.schema);
        schema.version = self.workspace.store.new_id();
        schema.options.remove(PUBLISH);
        next.schema = Arc::new(schema);
        let effect = self.effect(next, true, None)?;
        self.apply(&effect);
        Ok(())
    }
}
