//! The groups of a materialized view, as a source: those that changes have touched from memory, and
//! the others from the view's table.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{Int64Type, SchemaRef, UInt64Type};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use roaring::RoaringTreemap;
use upfuse_storage::TableName;
use upfuse_storage::scan::{Predicate, ScanColumn, ScanRequest};
use upfuse_storage::transaction::TableState;

use super::exec::{self, Parts};
use super::reader::Batches;
use super::{BATCH_ROWS, predicate};
use crate::batches::batch_of;
use crate::error::Result;
use crate::incremental::Layout;
use crate::runtime::blocking;

/// The groups that are in memory.
#[derive(Debug)]
pub(crate) struct RecentGroups {
    /// Under [`Layout::schema`].
    pub values: RecordBatch,
    /// How many rows each has.
    pub rows: Vec<i64>,
    /// The addresses of the stored rows that are out of date.
    pub superseded: RoaringTreemap,
}

#[derive(Clone, Debug)]
pub(crate) struct FoldedView {
    pub name: TableName,
    pub layout: Arc<Layout>,
    pub recent: Arc<RecentGroups>,
    /// `None` if all groups are in memory.
    pub stored: Option<TableState>,
}

impl FoldedView {
    fn predicate(&self, filter: &Expr) -> Predicate {
        predicate::translate(filter, &|name| {
            let (at, field) = self.layout.schema.column_with_name(name)?;
            self.stored.as_ref().and(self.layout.plain_type(at))?;
            Some((ScanColumn::Column(Layout::VALUES + at), field.data_type()))
        })
    }

    fn rows(&self) -> Precision<usize> {
        let stored = self.stored.as_ref().map_or(0, TableState::row_count);
        Precision::Inexact(stored as usize + self.recent.rows.len())
    }

    /// `read` has the addresses, the numbers of rows, and then the `wanted` values.
    fn current(&self, read: &RecordBatch, wanted: &[usize], schema: &SchemaRef) -> Result<Batches> {
        let addresses = read.column(0).as_primitive::<UInt64Type>();
        let is_current =
            BooleanArray::from_unary(addresses, |at| !self.recent.superseded.contains(at));
        let read = filter_record_batch(read, &is_current)?;
        let values = wanted.iter().zip(&read.columns()[2..]);
        let values = values.map(|(at, stored)| self.layout.restored(*at, stored));
        let values = batch_of(
            schema.clone(),
            values.collect::<Result<_>>()?,
            read.num_rows(),
        )?;
        Ok(self.shown(values, read.column(1).as_primitive::<Int64Type>().values()))
    }

    /// Each group once, or as often as it has `rows`.
    fn shown(&self, groups: RecordBatch, rows: &[i64]) -> Batches {
        if !self.layout.repeats {
            let starts = (0..groups.num_rows()).step_by(BATCH_ROWS);
            let size = move |start, all: &RecordBatch| BATCH_ROWS.min(all.num_rows() - start);
            return Box::new(
                starts.map(move |start| Ok(groups.slice(start, size(start, &groups)))),
            );
        }
        let repeated = |(group, rows): (u32, i64)| std::iter::repeat_n(group, rows as usize);
        let mut positions = (0..).zip(rows.to_vec()).flat_map(repeated);
        Box::new(std::iter::from_fn(move || {
            let some = UInt32Array::from_iter_values(positions.by_ref().take(BATCH_ROWS));
            let column = |column: &ArrayRef| Ok(take(column, &some, None)?);
            let columns = groups.columns().iter().map(column).collect::<Result<_>>();
            let batch = columns.and_then(|columns| batch_of(groups.schema(), columns, some.len()));
            (!some.is_empty()).then(|| Ok(batch?))
        }))
    }
}

#[async_trait]
impl TableProvider for FoldedView {
    fn schema(&self) -> SchemaRef {
        self.layout.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(exec::statistics(&self.layout.schema, self.rows()))
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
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
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let schema = super::projected(&self.layout.schema, projection)?;
        let all = || Vec::from_iter(0..schema.fields().len());
        let wanted = projection.map_or_else(all, <[_]>::to_vec);
        let own = [ScanColumn::RowAddress, ScanColumn::Column(Layout::ROWS)];
        let values = (wanted.iter()).map(|at| ScanColumn::Column(Layout::VALUES + at));
        let terms = filters.iter().map(|filter| self.predicate(filter));
        let request = ScanRequest {
            columns: own.into_iter().chain(values).collect(),
            predicate: (!filters.is_empty()).then(|| Predicate::And(terms.collect())),
            keys: None,
        };
        let plan = match self.stored.clone() {
            Some(stored) => Some(blocking(move || Ok(stored.plan_scan(&request)?)).await?),
            None => None,
        };
        let blocks = plan.as_ref().map_or(0, |plan| plan.parts());
        let (view, output) = (self.clone(), schema.clone());
        let open = move |part: usize| -> Result<Batches> {
            let Some(plan) = plan.as_ref().filter(|_| part < blocks) else {
                return Ok(view.shown(view.recent.values.project(&wanted)?, &view.recent.rows));
            };
            let (view, wanted, output) = (view.clone(), wanted.clone(), output.clone());
            Ok(Box::new(plan.read(part)?.flat_map(move |read| {
                let current = read.and_then(|read| Ok(view.current(&read, &wanted, &output)?));
                current.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
            })))
        };
        let (name, groups) = (&self.name, self.recent.rows.len());
        let parts = Parts {
            description: format!("view={name}, groups in memory={groups}, blocks={blocks}"),
            schema,
            count: blocks + 1,
            rows: self.rows(),
            open: Arc::new(open),
        };
        Ok(parts.into_plan(session))
    }
}
