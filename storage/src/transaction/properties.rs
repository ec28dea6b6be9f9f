//! Named texts that a commit carries for the layers above, such as a mirror's position.

use super::{TableState, Transaction};
use crate::{Error, ErrorKind, Result, TableName};

/// The start of the keys of a table's properties that tell which changes its rows hold. TRUNCATE
/// removes them.
pub(super) const CHANGES_PREFIX: &str = "changes.";
const ERASED_US: &str = "erased_us";

impl Transaction {
    /// The number of the commit that this transaction builds on; 0 in an empty database.
    pub fn base_commit(&self) -> u64 {
        self.draft().base.number
    }

    /// One property of the whole database. Every commit repeats these, so they must stay small.
    pub fn property(&self, key: &str) -> Option<String> {
        self.draft().catalog.properties.get(key).cloned()
    }

    /// The properties whose keys start with `prefix`, by the rest of their keys.
    pub fn properties(&self, prefix: &str) -> Vec<(String, String)> {
        let draft = self.draft();
        let all = draft.catalog.properties.iter();
        all.filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.to_owned(), value.clone())))
            .collect()
    }

    /// Sets a property, or removes it. The commit is a conflict if another writer changes it first.
    pub fn set_property(&self, key: &str, value: Option<&str>) -> Result<()> {
        let (seen, key, value) = (self.property(key), key.to_owned(), value.map(String::from));
        self.run(move |draft| {
            if draft.catalog.properties.get(&key) != seen.as_ref() {
                let message = format!("another writer changed {key} meanwhile");
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            let properties = &mut draft.catalog_mut().properties;
            match &value {
                Some(value) => properties.insert(key.clone(), value.clone()),
                None => properties.remove(&key),
            };
            Ok(())
        })
    }

    /// When an erasure last removed anything, so that every process can forget what it remembers
    /// from before.
    pub fn last_erasure_us(&self) -> Option<i64> {
        self.property(ERASED_US)?.parse().ok()
    }

    pub(super) fn note_erasure(&self) -> Result<()> {
        let now_us = self.store().clock.now_us();
        let time_us = self.last_erasure_us().map_or(now_us, |it| it.max(now_us));
        self.run(move |draft| {
            let properties = &mut draft.catalog_mut().properties;
            properties.insert(ERASED_US.to_owned(), time_us.to_string());
            Ok(())
        })
    }

    /// A property of one table. The commit is a conflict if another writer changes it first.
    pub fn rely_on_property(&self, name: &TableName, key: &str) -> Result<Option<String>> {
        let seen = self.table(name)?.property(key).map(String::from);
        let (key, expected, table) = (key.to_owned(), seen.clone(), name.clone());
        self.change_table(name, move |_, snapshot| {
            match snapshot.properties.get(&key) == expected.as_ref() {
                true => Ok(false),
                false => Err(Error::conflict(&table)),
            }
        })?;
        Ok(seen)
    }

    /// Sets a property of one table, or removes it. It is part of the table's snapshot.
    pub fn set_table_property(
        &self,
        name: &TableName,
        key: &str,
        value: Option<&str>,
    ) -> Result<()> {
        let value = value.map(String::from);
        self.update_table_property(name, key, move |_| value.clone())
    }

    /// Sets a property of one table from the value that it has when the transaction commits.
    pub fn update_table_property(
        &self,
        name: &TableName,
        key: &str,
        update: impl Fn(Option<&str>) -> Option<String> + Send + Sync + 'static,
    ) -> Result<()> {
        let key = key.to_owned();
        self.change_table(name, move |_, snapshot| {
            let value = update(snapshot.properties.get(&key).map(String::as_str));
            let before = match &value {
                Some(value) => snapshot.properties.insert(key.clone(), value.clone()),
                None => snapshot.properties.remove(&key),
            };
            Ok(before != value)
        })
    }
}

impl TableState {
    /// One property of this table.
    pub fn property(&self, key: &str) -> Option<&str> {
        self.snapshot.properties.get(key).map(String::as_str)
    }
}
