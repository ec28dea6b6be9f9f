//! A table with many of its columns bundled into one, for a query that only passes them on.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

use super::exec;
use crate::functions;

pub(crate) const BUNDLE: &str = "bundle\u{1f}";

/// Has the other columns of a table, and then [`BUNDLE`].
#[derive(Debug)]
pub(crate) struct BundledTable {
    table: Arc<dyn TableProvider>,
    /// Positions in `table`.
    apart: Vec<usize>,
    bundled: Vec<usize>,
    members: Fields,
    schema: SchemaRef,
}

/// Filters and sorts copy the text of views only where those are columns. Members would keep every
/// page alive that a row was taken from.
fn as_member(found: &DataType) -> DataType {
    match found {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        other => other.clone(),
    }
}

impl BundledTable {
    /// `bundled` has each position once.
    pub(crate) fn new(table: Arc<dyn TableProvider>, bundled: Vec<usize>) -> Self {
        let all = table.schema();
        let mut is_apart = vec![true; all.fields().len()];
        bundled.iter().for_each(|&at| is_apart[at] = false);
        let apart: Vec<_> = (0..is_apart.len()).filter(|&at| is_apart[at]).collect();
        let member = |&at: &usize| Field::new("", as_member(all.field(at).data_type()), true);
        let members: Fields = bundled.iter().map(member).collect();
        let bundle = Field::new(BUNDLE, DataType::Struct(members.clone()), true);
        let fields = apart.iter().map(|&at| all.fields()[at].clone());
        let fields: Fields = fields.chain([Arc::new(bundle)]).collect();
        Self {
            table,
            apart,
            bundled,
            members,
            schema: Arc::new(Schema::new(fields)),
        }
    }

    /// One of the columns in `bundle`, with the type that it has in the table.
    pub(crate) fn member(bundle: &ArrayRef, at: usize, to: &DataType) -> Result<ArrayRef> {
        let member = bundle.as_struct().column(at);
        Ok(match member.data_type() == to {
            true => member.clone(),
            false => cast(member, to)?,
        })
    }
}

#[async_trait]
impl TableProvider for BundledTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        let rows = self.table.statistics()?.num_rows;
        Some(exec::statistics(&self.schema, rows))
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.table.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted = projection.map_or_else(|| (0..=self.apart.len()).collect(), <[_]>::to_vec);
        let of_table = |&at: &usize| match self.apart.get(at) {
            Some(position) => std::slice::from_ref(position),
            None => &self.bundled,
        };
        let read: Vec<_> = wanted.iter().flat_map(of_table).copied().collect();
        let scan = self
            .table
            .scan(session, Some(&read), filters, limit)
            .await?;
        let schema = scan.schema();
        let mut columns = (schema.fields().iter().enumerate())
            .map(|(at, field)| Arc::new(Column::new(field.name(), at)) as Arc<dyn PhysicalExpr>);
        let mut items = Vec::new();
        for &at in &wanted {
            let field = &self.schema.fields()[at];
            if at < self.apart.len() {
                items.extend(columns.next().map(|column| (column, field.name().clone())));
                continue;
            }
            let members = self.members.clone();
            let body = move |columns: Vec<ArrayRef>, _| {
                let columns = columns.iter().zip(&members);
                let columns = columns.map(|(column, member)| cast(column, member.data_type()));
                let columns = columns.collect::<Result<_, _>>()?;
                Ok(Arc::new(StructArray::try_new(members.clone(), columns, None)?) as ArrayRef)
            };
            let bundle = ScalarFunctionExpr::new(
                "bundle",
                functions::of_rows("bundle", field.data_type().clone(), body),
                columns.by_ref().take(self.bundled.len()).collect(),
                field.clone(),
                Arc::new(session.config_options().clone()),
            );
            items.push((Arc::new(bundle), BUNDLE.to_owned()));
        }
        Ok(Arc::new(ProjectionExec::try_new(items, scan)?))
    }
}
