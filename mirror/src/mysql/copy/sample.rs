//! Small reads of a table as it is now, for the mirror's checks of itself.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use upfuse_storage::Error;

use super::keys::compare;
use super::rows::read_rows;
use crate::mysql::client::{Client, Failure, quoted};
use crate::mysql::schema::Definition;
use crate::mysql::server::Server;
use crate::mysql::values::{Field, to_sql};
use crate::source::{Fault, Key, Result, RowsBuilder, Sample, Sampler, SourceTable};

pub(in crate::mysql) struct TableSampler {
    server: Arc<Server>,
    client: Client,
}

impl TableSampler {
    pub fn open(server: &Arc<Server>) -> Result<Self> {
        let mut client = server.connect_to_current()?;
        // A key on a prefix or a hash gives no order, and the server would sort the whole table.
        client.query(match client.version.is_mariadb {
            true => "SET lock_wait_timeout = 1, max_statement_time = 2",
            false => "SET lock_wait_timeout = 1, max_execution_time = 2000",
        })?;
        client.query("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
        Ok(Self {
            server: server.clone(),
            client,
        })
    }
}

impl Sampler for TableSampler {
    fn read(&mut self, table: &SourceTable, sample: &Sample) -> Result<RecordBatch> {
        let definition = Definition::of(table)?;
        let fields = Field::all_of(table, &definition)?;
        let key = table
            .key
            .iter()
            .map(|&at| &definition.columns[fields[at].position]);
        let names: Vec<_> = key.clone().map(|column| quoted(&column.name)).collect();
        let literals = |values: &Key| -> Vec<String> {
            key.clone()
                .zip(values)
                .map(|(column, value)| to_sql(&column.kind, value))
                .collect()
        };
        let list = names.join(", ");
        let rest = match sample {
            Sample::From { limit, .. } if names.is_empty() => format!("LIMIT {limit}"),
            Sample::From { start, limit } => {
                let from = start
                    .as_ref()
                    .map(|start| compare(&names, ">=", &literals(start)));
                format!(
                    "WHERE {} ORDER BY {list} LIMIT {limit}",
                    from.as_deref().unwrap_or("TRUE")
                )
            }
            Sample::Keys(keys) => {
                let tuples = keys
                    .iter()
                    .map(|key| format!("({})", literals(key).join(", ")));
                format!(
                    "WHERE ({list}) IN ({})",
                    tuples.collect::<Vec<_>>().join(", ")
                )
            }
        };
        let empty = RowsBuilder::new(&table.columns)?.finish()?;
        let (from, mut batches) = (
            format!("{} {rest}", self.server.path(&table.name)),
            Vec::new(),
        );
        let mut keep = |batch| {
            batches.push(batch);
            Ok(())
        };
        match read_rows(&mut self.client, table, &definition, &from, &mut keep) {
            Ok(()) => Ok(concat_batches(empty.schema_ref(), &batches).map_err(Error::from)?),
            Err(Failure::Broken(fault @ Fault::Unreachable(_))) => Err(fault),
            Err(_) => Err(Fault::CopyAgain {
                table: table.name.clone(),
                reason: "it cannot be sampled as it is described".into(),
            }),
        }
    }
}
