//! The stored settings that say how long history is kept.

use super::Transaction;
use crate::format::retention::Retention;
use crate::{Result, TableName};

impl Transaction {
    /// The retention of the database's tables that have none of their own, if one is stored.
    pub fn database_retention(&self, database: &str) -> Option<Retention> {
        self.draft().catalog.database_retention(database)
    }

    /// Stores a database's retention, or goes back to the default. It also works on a mirror.
    pub fn set_database_retention(&self, database: &str, to: Option<Retention>) -> Result<()> {
        let database = database.to_owned();
        self.run(move |draft| {
            draft.database(&database)?;
            if draft.catalog.database_retention(&database) != to {
                let (now_us, catalog) = (draft.now_us(), draft.catalog_mut());
                catalog.set_database_retention(&database, to);
                catalog.expire_soon(now_us);
            }
            Ok(())
        })
    }

    /// How long a table's history is kept: by its own option, its database's, or the default.
    pub fn retention(&self, name: &TableName) -> Result<Retention> {
        let own = self.table(name)?.snapshot.schema.retention()?;
        let stored = own.or_else(|| self.database_retention(&name.database));
        Ok(stored.unwrap_or(Retention::DEFAULT))
    }
}
