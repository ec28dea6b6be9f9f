//! Databases that only their owner, a mirror, may write.
//!
//! Others may read such a database, and change how its tables are laid out, but not what they hold.

use std::sync::atomic::Ordering::Relaxed;

use super::Transaction;
use super::draft::Draft;
use crate::format::catalog::{HIDDEN, Named};
use crate::format::schema::fold_case;
use crate::{Error, Result, TableName};

const OWNER: &str = "owner/";

impl Transaction {
    /// Lets this transaction see hidden databases and write owned ones.
    pub fn act_as_owner(&self) {
        self.workspace.acts_as_owner.store(true, Relaxed);
    }

    /// Keeps other writers out of a database, or lets them in again. Refusals name the `owner`.
    pub fn set_owner(&self, database: &str, owner: Option<&str>) -> Result<()> {
        self.set_property(&key(OWNER, database), owner)
    }

    /// Hides a database from all but owners, or shows it again.
    pub fn set_hidden(&self, database: &str, is_hidden: bool) -> Result<()> {
        self.set_property(&key(HIDDEN, database), is_hidden.then_some(""))
    }

    /// A step that fails if the table's database has an owner, now or by the time of the commit.
    pub(super) fn require_writable(&self, name: &TableName) -> Result<()> {
        let database = name.database.clone();
        self.run(move |draft| draft.require_writable(&database))
    }
}

impl Draft {
    pub fn require_writable(&self, database: &str) -> Result<()> {
        match self.mark(OWNER, database) {
            Some(_) if self.workspace.opens_view_tables.load(Relaxed) => Ok(()),
            Some(owner) => Err(Error::invalid(format!(
                "database {database} is read-only: it belongs to {owner}"
            ))),
            None => Ok(()),
        }
    }

    /// Fails unless `name` may come to stand for `named`, or for nothing. Materialized views hold
    /// nothing but what the owner has written, so anybody may make and drop them.
    pub fn require_may_name(&self, name: &TableName, named: Option<&Named>) -> Result<()> {
        match named.or_else(|| Some(self.entry(name).ok()?.1)) {
            Some(Named::Materialized(_)) => Ok(()),
            _ => self.require_writable(&name.database),
        }
    }

    pub fn is_hidden(&self, database: &str) -> bool {
        self.mark(HIDDEN, database).is_some()
    }

    /// Even if this transaction is an owner, and sees it.
    pub fn is_hidden_from_others(&self, database: &str) -> bool {
        self.catalog.properties.contains_key(&key(HIDDEN, database))
    }

    fn mark(&self, kind: &str, database: &str) -> Option<&String> {
        let properties = &self.catalog.properties;
        let applies = !properties.is_empty() && !self.workspace.acts_as_owner.load(Relaxed);
        applies.then(|| properties.get(&key(kind, database)))?
    }
}

fn key(kind: &str, database: &str) -> String {
    format!("{kind}{}", fold_case(database))
}
