//! One snapshot of a stored table, as a source.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use upfuse_formats::input::FILE_NAME_COLUMN;
use upfuse_storage::TableName;
use upfuse_storage::scan::{Predicate, ScanColumn, ScanRequest};
use upfuse_storage::transaction::TableState;

use super::exec::{self, Parts};
use super::predicate;
use super::stored::TableScan;
use crate::batches::{no_columns, query_schema, table_schema};
use crate::error::Failure;
use crate::runtime::{QueryLimits, blocking};
use crate::settings::Zone;

const BLOCK_NAME: &str = "_block_name";
/// A row's address in its snapshot, by which DELETE, UPDATE and MERGE remove it.
const ROW_ID: &str = "_row_id";
pub(crate) const HIDDEN_COLUMNS: [&str; 2] = [BLOCK_NAME, ROW_ID];

pub(crate) fn is_hidden_column(name: &str) -> bool {
    HIDDEN_COLUMNS
        .iter()
        .chain(&[FILE_NAME_COLUMN])
        .any(|hidden| name.eq_ignore_ascii_case(hidden))
}

#[derive(Debug)]
pub(crate) struct StoredTable {
    pub(super) state: TableState,
    pub(super) schema: SchemaRef,
    /// What each field of `schema` is.
    pub(super) columns: Vec<ScanColumn>,
    /// Restricts the table to the rows that equal one of these; see [`ScanRequest::keys`].
    pub keys: Option<RecordBatch>,
}

impl StoredTable {
    pub(crate) fn new(state: TableState, zone: &Zone) -> Self {
        let schema = query_schema(&table_schema(&state), zone);
        Self::named(state, schema)
    }

    /// With the column names and types of `schema`.
    pub(crate) fn named(state: TableState, schema: SchemaRef) -> Self {
        let columns = (0..schema.fields().len()).map(ScanColumn::Column).collect();
        Self {
            state,
            schema,
            columns,
            keys: None,
        }
    }

    pub(crate) fn name(&self) -> &TableName {
        self.state.name()
    }

    /// Adds one of [`HIDDEN_COLUMNS`] as an ordinary column called `name`.
    pub(crate) fn with_hidden(mut self, hidden: &str, name: &str) -> Self {
        let (column, data_type) = match hidden {
            BLOCK_NAME => (ScanColumn::BlockName, DataType::Utf8View),
            _ => (ScanColumn::RowAddress, DataType::UInt64),
        };
        let mut fields = self.schema.fields().to_vec();
        fields.push(Arc::new(Field::new(name, data_type, false)));
        self.schema = Arc::new(Schema::new(fields));
        self.columns.push(column);
        self
    }

    fn predicate(&self, filter: &Expr) -> Predicate {
        predicate::translate(filter, &|name| {
            let position = self.schema.index_of(name).ok()?;
            Some((
                self.columns[position],
                self.schema.field(position).data_type(),
            ))
        })
    }

    fn rows(&self) -> Precision<usize> {
        match &self.keys {
            Some(keys) => Precision::Inexact(keys.num_rows()),
            None => Precision::Exact(self.state.row_count() as usize),
        }
    }
}

#[async_trait]
impl TableProvider for StoredTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(exec::statistics(&self.schema, self.rows()))
    }

    /// These only prune. The filter stays in the plan, until the physical one moves it into the scan.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.predicate(filter) {
            Predicate::Unknown => TableProviderFilterPushDown::Unsupported,
            _ => TableProviderFilterPushDown::Inexact,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = super::projected(&self.schema, projection)?;
        let name = self.state.name();
        let is_whole = filters.is_empty() && self.keys.is_none();
        if is_whole && schema.fields().is_empty() {
            let rows = self.state.count_rows().map_err(Failure::from)?;
            return Ok(row_count_only(format!("table={name}"), rows as usize).into_plan(session));
        }
        let terms: Vec<_> = filters
            .iter()
            .map(|filter| self.predicate(filter))
            .collect();
        let request = ScanRequest {
            columns: match projection {
                Some(positions) => positions
                    .iter()
                    .map(|&position| self.columns[position])
                    .collect(),
                None => self.columns.clone(),
            },
            predicate: (!terms.is_empty()).then_some(Predicate::And(terms)),
            keys: self.keys.clone(),
        };
        let (state, columns) = (self.state.clone(), request.columns.clone());
        let mut plan = blocking(move || Ok(state.plan_scan(&request)?)).await?;
        let has_shortcuts = QueryLimits::of(session.config()).has_shortcuts;
        if has_shortcuts {
            plan = plan.with_cache();
        }
        let plan = Arc::new(plan);
        let table = has_shortcuts.then(|| TableScan::new(plan.clone(), schema.clone(), columns));
        let stored = Some(plan.clone());
        let parts = Parts {
            description: format!(
                "table={name}, blocks={} of {}",
                plan.parts(),
                plan.table_blocks()
            ),
            schema,
            count: plan.parts(),
            rows: if is_whole {
                self.rows()
            } else {
                Precision::Inexact(plan.row_estimate() as usize)
            },
            open: Arc::new(move |part| Ok(Box::new(plan.read(part)?))),
        };
        Ok(parts.into_plan_of(stored, table, session))
    }
}

/// `rows` rows without columns, for which nothing needs to be read.
fn row_count_only(description: String, rows: usize) -> Parts {
    let sizes = (0..rows)
        .step_by(super::BATCH_ROWS)
        .map(move |start| super::BATCH_ROWS.min(rows - start));
    Parts {
        description,
        schema: Arc::new(Schema::empty()),
        count: 1,
        rows: Precision::Exact(rows),
        open: Arc::new(move |_| Ok(Box::new(sizes.clone().map(|size| Ok(no_columns(size)?))))),
    }
}
