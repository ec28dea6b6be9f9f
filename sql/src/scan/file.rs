//! `FROM 'file'`.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Column, DFSchema, Statistics};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use upfuse_formats::input::Input;

use super::exec::{self, Parts};
use crate::batches::{query_schema, relabel, with_json_marks};
use crate::settings::Zone;

#[derive(Debug)]
pub(crate) struct FileSource {
    input: Arc<Input>,
    schema: SchemaRef,
    /// A row for each file, if all their paths give some columns.
    folders: Option<RecordBatch>,
}

impl FileSource {
    pub(crate) fn new(input: Arc<Input>, zone: &Zone) -> Self {
        let schema = with_json_marks(&input.schema(), &input.column_types());
        let folders = input
            .partition_values()
            .ok()
            .filter(|it| it.num_columns() > 0);
        let as_queried = |it: RecordBatch| relabel(&it, &query_schema(it.schema_ref(), zone)).ok();
        Self {
            schema: query_schema(&schema, zone),
            folders: folders.and_then(as_queried),
            input,
        }
    }

    /// Adds the name of each row's file as an ordinary column called `name`.
    pub(crate) fn with_file_name(mut self, name: &str) -> Self {
        let mut fields = self.schema.fields().to_vec();
        fields.push(Arc::new(Field::new(name, DataType::Utf8View, false)));
        self.schema = Arc::new(Schema::new(fields));
        self
    }

    /// The value of `filter` for each file.
    fn evaluate(&self, session: &dyn Session, filter: &Expr) -> Option<BooleanArray> {
        let folders = self.folders.as_ref()?;
        let schema = DFSchema::try_from(folders.schema()).ok()?;
        let filter = session.create_physical_expr(filter.clone(), &schema).ok()?;
        let flags = filter
            .evaluate(folders)
            .ok()?
            .into_array(folders.num_rows());
        flags.ok()?.as_boolean_opt().cloned()
    }
}

#[async_trait]
impl TableProvider for FileSource {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(exec::statistics(
            &self.schema,
            exactly(self.input.row_count()),
        ))
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let is_in_path = |column: &Column| {
            let folders = self.folders.as_ref();
            folders.is_some_and(|folders| folders.column_by_name(&column.name).is_some())
        };
        let support = |filter: &&Expr| match self.folders.is_some()
            && filter.column_refs().into_iter().all(is_in_path)
        {
            true => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let input = self.input.clone();
        let mut kept: Vec<_> = (0..input.parts()).collect();
        // A filter that fails is left to the query.
        for flags in filters.iter().filter_map(|it| self.evaluate(session, it)) {
            kept.retain(|&part| {
                let (file, _) = input.part(part);
                flags.is_valid(file) && flags.value(file)
            });
        }
        let width = input.schema().fields().len();
        let all: Vec<_> = (0..self.schema.fields().len()).collect();
        let in_input = |&column: &usize| {
            if column < width {
                column
            } else {
                Input::FILE_NAME
            }
        };
        let columns: Vec<_> = projection.unwrap_or(&all).iter().map(in_input).collect();
        let rows = (kept.iter()).try_fold(0u64, |rows, &part| rows.checked_add(input.part(part).1));
        let parts = Parts {
            description: format!("file parts={}", kept.len()),
            schema: super::projected(&self.schema, projection)?,
            count: kept.len(),
            rows: exactly(rows),
            open: Arc::new(move |part| Ok(input.read(kept[part], Some(&columns))?)),
        };
        Ok(parts.into_plan(session))
    }
}

fn exactly(rows: Option<u64>) -> Precision<usize> {
    rows.map_or(Precision::Absent, |rows| Precision::Exact(rows as usize))
}
