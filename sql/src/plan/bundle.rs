//! Keeps the columns that a query only passes on from a wide table out of DataFusion's sight.
//!
//! DataFusion finds each column by a search through all, in most steps of planning, which takes
//! seconds for thousands of columns. So those columns travel through the query as one.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableScan};
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, OrderByKind, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, TableFactor, TableWithJoins, Visitor,
    WildcardAdditionalOptions,
};
use futures::StreamExt;
use upfuse_syntax::walk;

use super::bind::{Bound, relation_position};
use crate::batches::batch_of;
use crate::error::{Failure, Result};
use crate::outcome::RowStream;
use crate::scan::{BUNDLE, BundledTable, StoredTable};

/// Fewer columns cost less to plan than to bundle.
const MIN_COLUMNS: usize = 200;

/// How to make the rows that were asked for of those that the changed query gives.
pub(super) struct Bundle(Vec<Output>);

enum Output {
    /// A position among the query's columns, of which the bundle is the last.
    Given(usize),
    /// A position in the bundle.
    Member(usize, FieldRef),
}

/// Changes a bound query, if it selects many plain columns from one table and does not group.
pub(super) fn bundle(query: &mut Query, bound: &mut Bound) -> Result<Option<Bundle>> {
    let Some((position, scan, qualifier)) = only_table(query, &bound.relations) else {
        return Ok(None);
    };
    let (table, reference) = (source_as_provider(&scan.source)?, scan.table_name.clone());
    let SetExpr::Select(select) = query.body.as_mut() else {
        return Ok(None);
    };
    let schema = table.schema();
    let items = spelled_out(&select.projection, &schema, &qualifier);
    let Some(items) = items.filter(|items| items.len() >= MIN_COLUMNS && table.is::<StoredTable>())
    else {
        return Ok(None);
    };
    let positions: HashMap<_, _> = (schema.fields().iter().map(|field| &**field.name()))
        .zip(0..)
        .collect();
    let plain: Vec<Option<(usize, String)>> = (items.iter())
        .map(|item| as_column(item, &qualifier))
        .map(|found| {
            found.and_then(|(column, name)| Some((*positions.get(column)?, name.to_owned())))
        })
        .collect();

    let given = std::mem::take(&mut select.projection);
    let mut named = Names::default();
    _ = walk(&*query, &mut named);
    for (item, _) in items
        .iter()
        .zip(&plain)
        .filter(|(_, plain)| plain.is_none())
    {
        _ = walk(item, &mut named);
    }
    for (column, name) in plain.iter().flatten() {
        if named.0.contains(name) {
            named.0.insert(schema.field(*column).name().clone());
        }
    }
    let (mut kept, mut outputs, mut members) = (Vec::new(), Vec::new(), HashMap::new());
    for (item, plain) in items.into_iter().zip(plain) {
        match plain.filter(|(column, _)| !named.0.contains(schema.field(*column).name())) {
            Some((column, name)) => {
                let (next, own) = (members.len(), schema.field(column));
                let field = Field::new(bound.names.spelling(&name), own.data_type().clone(), true);
                let field = Arc::new(field.with_metadata(own.metadata().clone()));
                outputs.push(Output::Member(
                    *members.entry(column).or_insert(next),
                    field,
                ));
            }
            None => {
                outputs.push(Output::Given(kept.len()));
                kept.push(item);
            }
        }
    }
    let is_worth_it = members.len() >= MIN_COLUMNS;
    kept.push(SelectItem::UnnamedExpr(column(BUNDLE)));
    if let SetExpr::Select(select) = query.body.as_mut() {
        select.projection = if is_worth_it { kept } else { given };
    }
    if !is_worth_it {
        return Ok(None);
    }
    let mut bundled = vec![0; members.len()];
    (members.into_iter()).for_each(|(column, member)| bundled[member] = column);
    let source = provider_as_source(Arc::new(BundledTable::new(table, bundled)));
    bound.relations[position] = LogicalPlanBuilder::scan(reference, source, None)?.build()?;
    Ok(Some(Bundle(outputs)))
}

/// The position, scan and name of a wide table whose rows the query only filters, sorts and limits.
fn only_table<'a>(
    query: &Query,
    relations: &'a [LogicalPlan],
) -> Option<(usize, &'a TableScan, String)> {
    let Select {
        from,
        distinct: None,
        having: None,
        group_by: GroupByExpr::Expressions(keys, _),
        ..
    } = query.body.as_select()?
    else {
        return None;
    };
    let [
        TableWithJoins {
            relation: TableFactor::Table { name, alias, .. },
            joins,
        },
    ] = &from[..]
    else {
        return None;
    };
    let position = relation_position(name)?;
    let LogicalPlan::TableScan(scan) = relations.get(position)? else {
        return None;
    };
    let sorts_by_position = query
        .order_by
        .as_ref()
        .is_some_and(|order| match &order.kind {
            OrderByKind::All(_) => true,
            OrderByKind::Expressions(keys) => keys.iter().any(|key| is_literal(&key.expr)),
        });
    let is_plain = scan.projected_schema.fields().len() >= MIN_COLUMNS
        && keys.is_empty()
        && joins.is_empty()
        && !sorts_by_position
        && query.pipe_operators.is_empty()
        && alias.as_ref().is_none_or(|alias| alias.columns.is_empty());
    let qualifier = (alias.as_ref()).map_or(scan.table_name.table(), |alias| &alias.name.value);
    is_plain.then(|| (position, scan, qualifier.to_owned()))
}

fn is_literal(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) | Expr::UnaryOp { expr: inner, .. } => is_literal(inner),
        other => matches!(other, Expr::Value(_)),
    }
}

fn column(name: &str) -> Expr {
    Expr::Identifier(Ident::with_quote('"', name))
}

/// The items with each `*` written out. `None` if one has options.
fn spelled_out(items: &[SelectItem], schema: &Schema, qualifier: &str) -> Option<Vec<SelectItem>> {
    let mut spelled = Vec::new();
    for item in items {
        let options = match item {
            SelectItem::Wildcard(options) => options,
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) if matches!(&name.0[..], [table] if table.as_ident()?.value == qualifier) => options,
            SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. } => {
                spelled.push(item.clone());
                continue;
            }
            _ => return None,
        };
        if *options != WildcardAdditionalOptions::default() {
            return None;
        }
        let all = schema.fields().iter().map(|field| column(field.name()));
        spelled.extend(all.map(SelectItem::UnnamedExpr));
    }
    Some(spelled)
}

/// The column that `item` is, and its name in the result.
fn as_column<'a>(item: &'a SelectItem, qualifier: &str) -> Option<(&'a str, &'a str)> {
    let (expr, alias) = match item {
        SelectItem::UnnamedExpr(expr) => (expr, None),
        SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
        _ => return None,
    };
    let name = match expr {
        Expr::Identifier(name) => name,
        Expr::CompoundIdentifier(parts) if parts.len() == 2 && parts[0].value == qualifier => {
            &parts[1]
        }
        _ => return None,
    };
    Some((&name.value, &alias.unwrap_or(name).value))
}

/// Every name, whatever it stands for.
#[derive(Default)]
struct Names(HashSet<String>);

impl Visitor for Names {
    type Break = ();

    fn pre_visit_ident(&mut self, name: &Ident) -> ControlFlow<()> {
        if !self.0.contains(&name.value) {
            self.0.insert(name.value.clone());
        }
        ControlFlow::Continue(())
    }
}

impl Bundle {
    pub(super) fn unpack(self, rows: RowStream) -> RowStream {
        let given = rows.schema();
        let field = |output: &Output| match output {
            Output::Given(at) => given.fields()[*at].clone(),
            Output::Member(_, field) => field.clone(),
        };
        let schema = Arc::new(Schema::new(self.0.iter().map(field).collect::<Vec<_>>()));
        let own = schema.clone();
        let unpacked = move |batch: RecordBatch| {
            let bundle = batch.column(batch.num_columns() - 1);
            let column = |output: &Output| match output {
                Output::Given(at) => Ok(batch.column(*at).clone()),
                Output::Member(at, field) => BundledTable::member(bundle, *at, field.data_type()),
            };
            let columns = self.0.iter().map(column).collect::<Result<_, _>>();
            batch_of(
                own.clone(),
                columns.map_err(Failure::from)?,
                batch.num_rows(),
            )
        };
        RowStream::new(schema, rows.map(move |batch| Ok(unpacked(batch?)?)))
    }
}
