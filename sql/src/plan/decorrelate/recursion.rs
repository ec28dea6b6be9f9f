//! Runs a recursive query over a domain. The rows of each iteration carry their outer values to the next.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, RecursiveQuery, TableScan};

use super::build;
use super::domain::Domain;
use super::operators::KeyedPlan;

impl Domain<'_> {
    pub(super) fn recursive(&self, query: &RecursiveQuery) -> Result<KeyedPlan> {
        let with_carried = |term: &LogicalPlan| {
            let rows = self.push(term)?;
            let columns = [term.schema().columns(), rows.carried()].concat();
            build::project(rows.plan, build::exprs(&columns))
        };
        let first = with_carried(&query.static_term)?;
        let fields = first.schema().fields().iter();
        let fields = fields.map(|field| field.as_ref().clone().with_nullable(true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let work_table = provider_as_source(Arc::new(CteWorkTable::new(&query.name, schema)));
        // With an outer column in its filter, the scan of the last iteration counts as correlated.
        let field = Arc::new(Field::new("", DataType::Boolean, true));
        let mark = Expr::OuterReferenceColumn(field, self.rewriter.new_column("iteration"));
        let next = query
            .recursive_term
            .as_ref()
            .clone()
            .transform_up(|mut node| {
                if let LogicalPlan::TableScan(scan) = &mut node
                    && (source_as_provider(&scan.source)?.downcast_ref::<CteWorkTable>())
                        .is_some_and(|table| table.name() == query.name)
                {
                    (scan.source, scan.filters) = (work_table.clone(), vec![mark.clone()]);
                }
                Ok(Transformed::yes(node))
            })?;
        let (first, next) = (Arc::new(first), Arc::new(with_carried(&next.data)?));
        let all = RecursiveQuery::try_new(query.name.clone(), first, next, query.is_distinct)?;
        self.carrying(LogicalPlan::RecursiveQuery(all), query.schema.columns())
    }

    /// The scan that [`Self::recursive`] has marked.
    pub(super) fn work_table_scan(&self, scan: &TableScan) -> Result<KeyedPlan> {
        let wide = LogicalPlanBuilder::scan(scan.table_name.clone(), scan.source.clone(), None)?;
        self.carrying(wide.build()?, scan.projected_schema.columns())
    }

    /// `plan` has the columns that are to be called `own`, and then the carried ones.
    fn carrying(&self, plan: LogicalPlan, own: Vec<Column>) -> Result<KeyedPlan> {
        let mut rows = self.read()?;
        let names = [own, rows.carried()].concat();
        let renamed = build::all_named(build::columns(plan.schema()), &names);
        rows.plan = build::project(plan, renamed)?;
        Ok(rows)
    }
}
