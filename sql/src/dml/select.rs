//! Builds the internal queries of a statement.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, Query, SelectItem, SetExpr, TableWithJoins,
    WildcardAdditionalOptions,
};
use upfuse_syntax::{self as parse, quote_always};

use super::conditions::{equality, joined};
use super::scope::{Scope, reference};
use super::target::Target;
use crate::error::{Result, invalid};
use crate::outcome::RowStream;
use crate::plan::{Planned, Planner};
use crate::scan;

const ROW_NUMBER: &str = "row\u{1f}";

#[derive(Default)]
pub(super) struct Select {
    /// With none, it selects `*`.
    pub items: Vec<Expr>,
    pub from: Vec<TableWithJoins>,
    pub conditions: Vec<Expr>,
    sources: Vec<(String, Arc<dyn TableProvider>)>,
}

/// The relation that `text` spells, as it would follow FROM.
pub(super) fn relation(text: &str) -> Result<TableWithJoins> {
    let query = parse::query(&format!("SELECT 1 FROM {text}"))?;
    let first = query
        .body
        .as_select()
        .and_then(|select| select.from.first());
    first
        .cloned()
        .ok_or_else(|| invalid(format!("{text} is not a relation")))
}

impl Select {
    pub(super) fn all_of(relation: TableWithJoins) -> Self {
        Self {
            from: vec![relation],
            ..Self::default()
        }
    }

    /// The source goes by a name of its own, so that it hides no table from a subquery.
    fn add_source(&mut self, alias: &str, source: Arc<dyn TableProvider>) -> Result<()> {
        let name = format!("source\u{1f}{}", self.sources.len());
        let text = format!("{} AS {}", quote_always(&name), quote_always(alias));
        self.from.push(relation(&text)?);
        self.sources.push((name, source));
        Ok(())
    }

    /// Adds the target table, and selects the columns of `scope`.
    pub(super) fn add_target(
        &mut self,
        target: &Target,
        scope: &Scope,
        keys: Option<RecordBatch>,
    ) -> Result<()> {
        self.items.extend(scope.references());
        self.add_source(target.qualifier, target.provider(keys))
    }

    /// Adds rows in memory, and returns the column of their positions. Each relation of `scope`
    /// becomes one source, joined with the others by position.
    pub(super) fn add_rows(
        &mut self,
        target: &Target,
        scope: &Scope,
        rows: &RecordBatch,
    ) -> Result<Expr> {
        let numbers = Arc::new(UInt32Array::from_iter_values(0..rows.num_rows() as u32));
        let first = reference(&scope.qualifiers[0], ROW_NUMBER);
        let mut start = 0;
        for group in scope.qualifiers.chunk_by(|left, right| left == right) {
            let (qualifier, span) = (&group[0], start..start + group.len());
            let mut fields = scope.schema.fields()[span.clone()].to_vec();
            fields.push(Arc::new(Field::new(ROW_NUMBER, DataType::UInt32, false)));
            let mut columns = rows.columns()[span.clone()].to_vec();
            columns.push(numbers.clone());
            let part = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?;
            self.add_source(
                qualifier,
                scan::in_memory(&part, &target.context.settings.zone)?,
            )?;
            if start > 0 {
                let number = reference(qualifier, ROW_NUMBER);
                self.conditions.push(equality(first.clone(), number));
            }
            start = span.end;
        }
        Ok(first)
    }

    pub(super) fn query(&self) -> Result<Box<Query>> {
        let mut query = parse::query("SELECT 1")?;
        let SetExpr::Select(select) = query.body.as_mut() else {
            return Ok(query);
        };
        let item = |(position, expr): (usize, &Expr)| SelectItem::ExprWithAlias {
            expr: expr.clone(),
            alias: Ident::with_quote('"', format!("item\u{1f}{position}")),
        };
        select.projection = match self.items.is_empty() {
            true => vec![SelectItem::Wildcard(WildcardAdditionalOptions::default())],
            false => self.items.iter().enumerate().map(item).collect(),
        };
        select.from.clone_from(&self.from);
        select.selection = joined(self.conditions.iter(), &BinaryOperator::And);
        parse::bound_depth(&mut select.selection)?;
        Ok(query)
    }

    fn for_planning<'a>(&self, target: &Target<'a>) -> Result<(Planner<'a>, Box<Query>)> {
        let mut query = self.query()?;
        query.with = target.with.cloned();
        let mut planner = Planner::new(target.context);
        for (name, source) in &self.sources {
            planner = planner.with_table(name, source.clone());
        }
        Ok((planner, query))
    }

    pub(super) fn plan(&self, target: &Target) -> Result<Planned> {
        let (planner, query) = self.for_planning(target)?;
        let planned = planner.query(&query)?;
        planned.require_end()?;
        Ok(planned)
    }

    pub(super) fn run(&self, target: &Target) -> Result<RowStream> {
        let (planner, query) = self.for_planning(target)?;
        planner.run(target.context, &query, |_, planned| {
            planned.require_end().map(|()| planned)
        })
    }
}

pub(super) fn batches(rows: RowStream) -> impl Iterator<Item = Result<RecordBatch>> + 'static {
    rows.blocking().map(|batch| Ok(batch?))
}
