//! Creating, dropping, renaming and listing databases, tables and views.

mod materialized;
mod publishing;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use self::materialized::Materialized;
pub(super) use self::materialized::{materialized_views, may_have_views, view_tables};

use super::Transaction;
use super::alter::new_schema;
use super::column::check_name;
use super::draft::Draft;
use super::writes::{log_write, whole_table_report};
use crate::error::Detail;
use crate::format::catalog::{Named, Namespace, TableRecord};
use crate::format::counter::Counter;
use crate::format::paths::TableId;
use crate::format::schema::fold_case;
use crate::format::snapshot::{Snapshot, SnapshotRef};
use crate::{Error, ErrorKind, Result, TableDefinition, TableName, delta};

/// A table or view in a database.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// Its name, as spelt at creation.
    pub name: String,
    /// A view's query; `None` for a table.
    pub view: Option<String>,
    /// Set if the view is a materialized one.
    pub materialized: Option<Materialized>,
}

impl Entry {
    fn new(name: &str, named: &Named) -> Self {
        let materialized = match named {
            Named::Materialized(view) => Some(Materialized {
                id: view.table.0,
                time_zone: view.time_zone.clone(),
            }),
            Named::Table(_) | Named::View(_) => None,
        };
        Self {
            name: name.into(),
            view: named.query().map(String::from),
            materialized,
        }
    }
}

impl Transaction {
    /// The databases, by name.
    pub fn databases(&self) -> Vec<String> {
        let draft = self.draft();
        draft
            .catalog
            .databases
            .values()
            .filter(|database| !draft.is_hidden(&database.name))
            .map(|database| database.name.clone())
            .collect()
    }

    /// The name of a database as spelt at creation, if there is one.
    pub fn database(&self, name: &str) -> Option<String> {
        Some(self.draft().database(name).ok()?.name.clone())
    }

    /// The tables and views of a database, by name.
    pub fn entries(&self, database: &str) -> Result<Vec<Entry>> {
        let draft = self.draft();
        let entries = draft.catalog.names(draft.database(database)?);
        Ok(entries
            .map(|(name, named)| Entry::new(name, named))
            .collect())
    }

    /// The table or view of this name, if there is one.
    pub fn entry(&self, name: &TableName) -> Option<Entry> {
        self.draft()
            .entry(name)
            .ok()
            .map(|(name, named)| Entry::new(&name.table, named))
    }

    /// Creates an empty database.
    pub fn create_database(&self, name: &str) -> Result<()> {
        check_name("database", name)?;
        let database = Namespace::new(name, self.store().new_id().short());
        self.run(move |draft| add_database(draft, database.clone()))
    }

    /// Drops a database and all in it, until VACUUM reversibly.
    pub fn drop_database(&self, name: &str) -> Result<()> {
        let (name, folded) = (name.to_string(), fold_case(name));
        if folded == TableName::DEFAULT_DATABASE {
            return Err(Error::invalid("the database default cannot be dropped"));
        }
        self.run(move |draft| {
            draft.require_writable(&name)?;
            let dropped = (draft.database(&name)?.clone(), draft.now_us());
            // Erasure could not reach what they have stored.
            for (view, _) in materialized_views(&draft.catalog) {
                if fold_case(&view.database) == folded {
                    draft.reset_view(&view)?;
                }
            }
            for table in draft.tables_in(&dropped.0) {
                draft.suspend_log(table)?;
            }
            draft.catalog_mut().databases.remove(&folded);
            draft.catalog_mut().dropped_databases.push(dropped);
            Ok(())
        })
    }

    /// Brings back the database that was last dropped under this name.
    pub fn undrop_database(&self, name: &str) -> Result<()> {
        let name = name.to_string();
        self.run(move |draft| {
            let dropped = &mut draft.catalog_mut().dropped_databases;
            let position = dropped
                .iter()
                .rposition(|(database, _)| fold_case(&database.name) == fold_case(&name));
            let (database, _) =
                dropped.remove(position.ok_or_else(|| nothing_dropped(Detail::Database, &name))?);
            for table in draft.tables_in(&database) {
                draft.resume_log(table)?;
            }
            add_database(draft, database)
        })
    }

    /// Stores a view's query.
    pub fn create_view(&self, name: &TableName, sql: &str) -> Result<()> {
        let (name, sql) = (name.clone(), sql.to_string());
        self.run(move |draft| add_entry(draft, &name, Named::View(sql.clone())))
    }

    /// Drops a view of either kind.
    pub fn drop_view(&self, name: &TableName) -> Result<()> {
        let name = name.clone();
        self.run(move |draft| match remove_entry(draft, &name)? {
            Named::View(_) => Ok(()),
            Named::Materialized(view) => draft.drop_view_table(&name, view.table),
            Named::Table(_) => Err(Error::invalid(format!("{name} is a table, not a view"))),
        })
    }

    /// Creates an empty table.
    pub fn create_table(&self, name: &TableName, definition: &TableDefinition) -> Result<()> {
        let (name, id) = (name.clone(), self.store().new_id());
        let table = TableId(id.short());
        let schema = Arc::new(new_schema(definition, id, None)?);
        delta::check(&schema)?;
        delta::check_location(self.store(), &schema)?;
        let snapshot = Arc::new(Snapshot {
            publication: delta::next_publication(None, &schema),
            ..Snapshot::empty(table, id, schema)
        });
        self.run(move |draft| {
            add_entry(draft, &name, Named::Table(table))?;
            draft.add_table(snapshot.clone());
            Ok(())
        })
    }

    /// Drops a table, until VACUUM reversibly. Its Delta log goes at once.
    pub fn drop_table(&self, name: &TableName) -> Result<()> {
        let name = name.clone();
        self.run(move |draft| {
            let (table, (spelt, _)) = (draft.table_id(&name)?, draft.entry(&name)?);
            // Drops in one transaction still need an order.
            let time_us = (draft.catalog.last_drop_us.saturating_add(1)).max(draft.now_us());
            draft.catalog_mut().last_drop_us = time_us;
            draft.record_mut(table)?.dropped = Some((spelt, time_us));
            remove_entry(draft, &name)?;
            draft.suspend_log(table)
        })
    }

    /// Brings back the table that was last dropped under this name.
    pub fn undrop_table(&self, name: &TableName) -> Result<()> {
        let name = name.clone();
        let folded = |name: &TableName| (fold_case(&name.database), fold_case(&name.table));
        self.run(move |draft| {
            let drops = draft
                .catalog
                .tables
                .iter()
                .filter_map(|(table, record)| Some((*table, record.dropped.clone()?)));
            let last = drops
                .filter(|(_, (other, _))| folded(other) == folded(&name))
                .max_by_key(|(_, (_, time_us))| *time_us);
            let (table, (spelt, _)) = last.ok_or_else(|| nothing_dropped(Detail::Table, &name))?;
            draft.record_mut(table)?.dropped = None;
            draft.resume_log(table)?;
            add_entry(draft, &spelt, Named::Table(table))
        })
    }

    /// Renames a table or view, perhaps into another database.
    pub fn rename_table(&self, from: &TableName, to: &TableName) -> Result<()> {
        let (from, to) = (from.clone(), to.clone());
        self.run(move |draft| {
            let named = remove_entry(draft, &from)?;
            let hides = [&from, &to].map(|name| draft.is_hidden_from_others(&name.database));
            match (&named, hides) {
                (Named::Table(table), [false, true]) => draft.suspend_log(*table)?,
                (Named::Table(table), [true, false]) => draft.resume_log(*table)?,
                _ => {}
            }
            draft.rename_in_streams(&from, &to);
            add_entry(draft, &to, named)
        })
    }

    /// Removes all rows, and starts AUTO_INCREMENT again.
    pub fn truncate_table(&self, name: &TableName) -> Result<()> {
        self.empty_table(name, true)
    }

    /// The same as the first half of an overwrite, which is logged as one write.
    pub fn empty_for_overwrite(&self, name: &TableName) -> Result<()> {
        self.empty_table(name, false)
    }

    fn empty_table(&self, name: &TableName, is_logged: bool) -> Result<()> {
        self.require_writable(name)?;
        self.change_table(name, move |files, snapshot| {
            if is_logged {
                let mut report = whole_table_report(snapshot);
                report.rows_deleted = report.table_rows;
                log_write(snapshot, "TRUNCATE", &report);
            }
            let version = files.store().new_id();
            snapshot.clear(version);
            snapshot.loaded_files = None;
            (snapshot.properties)
                .retain(|key, _| !key.starts_with(super::properties::CHANGES_PREFIX));
            snapshot.counter = Counter::starting_after(0, version.short());
            Ok(true)
        })
    }
}

impl Draft {
    fn add_table(&mut self, snapshot: Arc<Snapshot>) {
        let (table, id) = (snapshot.table, snapshot.id);
        let record = TableRecord {
            current: SnapshotRef {
                commit: self.number(),
                id,
            },
            oldest: self.number(),
            restores: Vec::new(),
            dropped: None,
            publication: None,
            retention: None,
            predecessor: None,
        };
        self.catalog_mut().tables.insert(table, record);
        self.put(snapshot);
    }
}

fn add_database(draft: &mut Draft, database: Namespace) -> Result<()> {
    draft.require_writable(&database.name)?;
    if draft
        .catalog
        .databases
        .contains_key(&fold_case(&database.name))
    {
        let message = format!("database {} already exists", database.name);
        let error = Error::new(ErrorKind::AlreadyExists, message).naming(&[&database.name]);
        return Err(error.with_detail(Detail::Database));
    }
    draft
        .catalog_mut()
        .databases
        .insert(fold_case(&database.name), database);
    Ok(())
}

fn add_entry(draft: &mut Draft, name: &TableName, named: Named) -> Result<()> {
    check_name("table", &name.table)?;
    draft.require_may_name(name, Some(&named))?;
    if matches!(named, Named::Table(_)) && draft.workspace.acts_as_owner.load(Relaxed) {
        draft.move_view_aside(name)?;
    }
    // A mirror must be able to follow its source, and its table then hides the stream.
    if !draft.workspace.acts_as_owner.load(Relaxed) {
        draft.refuse_name_of_stream(name)?;
    }
    let database = draft.database(&name.database)?;
    let kind = match draft.catalog.name(database, &name.table) {
        None => {
            draft.unpublish_displaced(name, &named)?;
            draft.return_streams_to(name);
            return draft.set_entry(name, Some(named));
        }
        Some((_, Named::Table(_))) => "table",
        Some((_, Named::View(_) | Named::Materialized(_))) => "view",
    };
    Err(Error::new(
        ErrorKind::AlreadyExists,
        format!("{kind} {name} already exists"),
    )
    .naming(&[&name.database, &name.table])
    .with_detail(Detail::Table))
}

fn remove_entry(draft: &mut Draft, name: &TableName) -> Result<Named> {
    let named = draft.entry(name)?.1.clone();
    draft.set_entry(name, None)?;
    Ok(named)
}

fn nothing_dropped(detail: Detail, name: &impl std::fmt::Display) -> Error {
    let kind = if detail == Detail::Database {
        "database"
    } else {
        "table"
    };
    let message = format!("no {kind} {name} was dropped, or VACUUM has removed it");
    Error::new(ErrorKind::NotFound, message).with_detail(detail)
}
