//! Our tables in someone else's DataFusion context. Columns keep their spelling there.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::view::ViewTable;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use upfuse_storage::TableName;
use upfuse_syntax as parse;

use crate::context::Context;
use crate::database_state::DatabaseState;
use crate::error::Result;
use crate::plan::Planner;
use crate::runtime::blocking;
use crate::scan::{RandomTable, StoredTable, is_random};

#[derive(Debug)]
pub(crate) struct Catalog(Arc<DatabaseState>);

impl Catalog {
    pub(crate) fn new(database: Arc<DatabaseState>) -> Self {
        Self(database)
    }
}

impl CatalogProvider for Catalog {
    fn schema_names(&self) -> Vec<String> {
        self.0
            .storage
            .begin()
            .map(|transaction| transaction.databases())
            .unwrap_or_default()
    }

    /// This call cannot fail, so a database that cannot be read reports that when a table is asked for.
    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        let may_exist = self
            .0
            .storage
            .begin()
            .map_or(true, |transaction| transaction.database(name).is_some());
        may_exist.then(|| {
            Arc::new(Tables {
                database: self.0.clone(),
                name: name.to_owned(),
            }) as _
        })
    }
}

#[derive(Debug)]
struct Tables {
    database: Arc<DatabaseState>,
    name: String,
}

#[async_trait]
impl SchemaProvider for Tables {
    fn table_names(&self) -> Vec<String> {
        let entries = self
            .database
            .storage
            .begin()
            .and_then(|transaction| transaction.entries(&self.name));
        entries
            .unwrap_or_default()
            .into_iter()
            .map(|entry| entry.name)
            .collect()
    }

    async fn table(&self, name: &str) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        let (database, name) = (self.database.clone(), TableName::new(&self.name, name));
        Ok(blocking(move || source(&database, &name)).await?)
    }

    fn table_exist(&self, name: &str) -> bool {
        let (transaction, name) = (
            self.database.storage.begin(),
            TableName::new(&self.name, name),
        );
        transaction.is_ok_and(|transaction| transaction.entry(&name).is_some())
    }
}

fn source(database: &DatabaseState, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>> {
    let transaction = database.storage.begin()?;
    let Some(entry) = transaction.entry(name) else {
        return Ok(None);
    };
    if let Some(sql) = entry.view {
        let plan = Context::without_session(database, transaction, |context| {
            let (view, planner) = (
                parse::Stored::read(&sql),
                Planner::new(context).within(&name.database),
            );
            let planned = match entry.materialized {
                Some(_) => {
                    let all = format!("SELECT * FROM {}", parse::quote_always(&name.table));
                    planner.query(&*parse::query(&all)?)?
                }
                None => planner.in_dialect(view.dialect).query(&*view.query()?)?,
            };
            planned.analyzed(context)
        })?;
        return Ok(Some(Arc::new(ViewTable::new(plan, Some(sql)))));
    }
    let state = transaction.table(name)?;
    let (schema, definition) = (state.schema(), state.definition());
    if !is_random(&definition) {
        return Ok(Some(Arc::new(StoredTable::named(state, schema))));
    }
    Ok(Some(Arc::new(RandomTable::named(&definition, schema))))
}
