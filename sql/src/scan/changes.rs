//! The changes of a table, as a source: its columns, and two that say what happened to each row.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use upfuse_storage::scan::{Action, ChangeBatch, Changes, NetChanges};
use upfuse_storage::{ColumnDefinition, ColumnType, StreamBatch, TableDefinition};

use super::exec::{self, Parts};
use crate::batches::{batch_of, in_zone, query_schema, with_json_marks, with_zone};
use crate::error::{Result, invalid};
use crate::outcome::RowStream;
use crate::runtime::{QueryLimits, blocking};
use crate::settings::Zone;

const ACTION: &str = "change$action";
const IS_UPDATE: &str = "change$is_update";

/// The columns that `SELECT *` gives of some changes.
pub(crate) fn definition_of_changes(changes: &Changes) -> Result<TableDefinition> {
    let mut columns = changes.columns();
    for (name, column_type) in [
        (ACTION, ColumnType::String),
        (IS_UPDATE, ColumnType::Boolean),
    ] {
        if columns.iter().any(|it| it.name.eq_ignore_ascii_case(name)) {
            return Err(invalid(format!(
                "the table has a column {name} of its own; rename that to read its changes"
            )));
        }
        let mut column = ColumnDefinition::new(name, column_type);
        column.nullable = false;
        columns.push(column);
    }
    Ok(TableDefinition::new(columns))
}

#[derive(Debug)]
pub(crate) struct ChangedRows {
    /// For EXPLAIN.
    description: String,
    changes: Changes,
    schema: SchemaRef,
    zone: Zone,
    /// Kept for a query that starts again.
    net: OnceLock<NetChanges>,
}

impl ChangedRows {
    /// `definition` is the [`definition_of_changes`].
    pub(crate) fn new(
        description: String,
        changes: Changes,
        definition: &TableDefinition,
        zone: &Zone,
    ) -> Self {
        Self {
            description,
            changes,
            schema: query_schema(&schema_of(definition, zone), zone),
            zone: zone.clone(),
            net: OnceLock::new(),
        }
    }

    /// The rows that `SELECT *` would give of a stream's batch, the deleted ones first. Reading
    /// them blocks.
    pub(crate) fn of_batch(batch: &StreamBatch, zone: &Zone) -> Result<RowStream> {
        let schema = Arc::new(schema_of(&definition_of_changes(batch.span())?, zone));
        let (own, zone) = (schema.clone(), zone.clone());
        let all = Vec::from_iter(0..schema.fields().len());
        let batches = batch.changes().map(move |batch| {
            let batch = batch?;
            let columns = columns_of(&batch, &all, all.len() - 2, &zone);
            Ok(batch_of(own.clone(), columns, batch.rows.num_rows())?)
        });
        Ok(RowStream::new(schema, futures::stream::iter(batches)))
    }
}

fn schema_of(definition: &TableDefinition, zone: &Zone) -> Schema {
    let columns = definition.columns.iter();
    let field = |it: &ColumnDefinition| {
        Field::new(
            &it.name,
            in_zone(&it.column_type.to_arrow(), zone),
            it.nullable,
        )
    };
    let schema = Schema::new(columns.clone().map(field).collect::<Vec<_>>());
    with_json_marks(&schema, columns.map(|it| &it.column_type))
}

#[async_trait]
impl TableProvider for ChangedRows {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn statistics(&self) -> Option<Statistics> {
        let rows = Precision::Inexact(self.changes.max_rows() as usize);
        Some(exec::statistics(&self.schema, rows))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let net = match self.net.get() {
            Some(net) => net.clone(),
            None => {
                let (changes, limits) = (self.changes.clone(), QueryLimits::of(session.config()));
                let net = blocking(move || Ok(changes.net(&limits.cancel)?)).await?;
                self.net.get_or_init(|| net).clone()
            }
        };
        let (schema, zone) = (
            super::projected(&self.schema, projection)?,
            self.zone.clone(),
        );
        let all = Vec::from_iter(0..self.schema.fields().len());
        let (chosen, width) = (projection.unwrap_or(&all).to_vec(), all.len() - 2);
        let stored: Vec<_> = chosen.iter().copied().filter(|&at| at < width).collect();
        let rows = net.rows(Action::Delete) + net.rows(Action::Insert);
        let parts = Parts {
            description: format!(
                "{}, rows={rows} of {}",
                self.description,
                self.changes.max_rows()
            ),
            schema: schema.clone(),
            count: net.parts(),
            rows: Precision::Exact(rows as usize),
            open: Arc::new(move |part| {
                let (schema, chosen, zone) = (schema.clone(), chosen.clone(), zone.clone());
                Ok(Box::new(net.read(part, &stored)?.map(move |batch| {
                    let batch = batch?;
                    let columns = columns_of(&batch, &chosen, width, &zone);
                    Ok(batch_of(schema.clone(), columns, batch.rows.num_rows())?)
                })))
            }),
        };
        Ok(parts.into_plan(session))
    }
}

/// `batch` has those of the `chosen` columns that are among the table's own `width`.
fn columns_of(batch: &ChangeBatch, chosen: &[usize], width: usize, zone: &Zone) -> Vec<ArrayRef> {
    let mut stored = batch.rows.columns().iter();
    let column = |&position: &usize| match position.checked_sub(width) {
        None => stored.next().map(|values| with_zone(values, zone)),
        Some(0) => {
            let actions = std::iter::repeat_n(batch.action.as_str(), batch.rows.num_rows());
            Some(Arc::new(StringViewArray::from_iter_values(actions)) as ArrayRef)
        }
        Some(_) => Some(Arc::new(batch.is_update.clone()) as ArrayRef),
    };
    chosen.iter().filter_map(column).collect()
}
