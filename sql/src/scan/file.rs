//! `FROM 'file'`.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use upfuse_formats::input::Input;

use super::exec::{self, Parts};
use crate::batches::{query_schema, with_json_marks};
use crate::settings::Zone;

#[derive(Debug)]
pub(crate) struct FileSource {
    input: Arc<Input>,
    schema: SchemaRef,
}

impl FileSource {
    pub(crate) fn new(input: Arc<Input>, zone: &Zone) -> Self {
        let schema = with_json_marks(&input.schema(), &input.column_types());
        Self {
            schema: query_schema(&schema, zone),
            input,
        }
    }

    fn rows(&self) -> Precision<usize> {
        self.input
            .row_count()
            .map_or(Precision::Absent, |rows| Precision::Exact(rows as usize))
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
        Some(exec::statistics(&self.schema, self.rows()))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (input, columns) = (self.input.clone(), projection.map(<[usize]>::to_vec));
        let parts = Parts {
            description: format!("file parts={}", input.parts()),
            schema: super::projected(&self.schema, projection)?,
            count: input.parts(),
            rows: self.rows(),
            open: Arc::new(move |part| Ok(input.read(part, columns.as_deref())?)),
        };
        Ok(parts.into_plan(session))
    }
}
