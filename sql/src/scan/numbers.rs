//! `numbers(n)`: one column, `number`, from 0 to n - 1.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::BATCH_ROWS;
use super::exec::{self, Parts};
use crate::batches::batch_of;

const PART_ROWS: usize = 32 * BATCH_ROWS;

#[derive(Debug)]
pub(crate) struct Numbers(pub i64);

#[async_trait]
impl TableProvider for Numbers {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new(
            "number",
            DataType::Int64,
            false,
        )]))
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(exec::statistics(
            &self.schema(),
            Precision::Exact(self.0 as usize),
        ))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (schema, total) = (
            super::projected(&self.schema(), projection)?,
            self.0 as usize,
        );
        let parts = Parts {
            description: format!("numbers={total}"),
            schema: schema.clone(),
            count: total.div_ceil(PART_ROWS),
            rows: Precision::Exact(total),
            open: Arc::new(move |part| {
                let (schema, end) = (schema.clone(), total.min((part + 1) * PART_ROWS));
                Ok(Box::new((part * PART_ROWS..end).step_by(BATCH_ROWS).map(
                    move |start| {
                        let rows = BATCH_ROWS.min(end - start);
                        let numbers =
                            Int64Array::from_iter_values(start as i64..(start + rows) as i64);
                        let columns = vec![Arc::new(numbers) as ArrayRef; schema.fields().len()];
                        Ok(batch_of(schema.clone(), columns, rows)?)
                    },
                )))
            }),
        };
        Ok(parts.into_plan(session))
    }
}
