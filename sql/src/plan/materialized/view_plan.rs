//! A view's query, planned once for all states of its tables that have the same definitions.
//!
//! The query is cut at its grouping. Below, rows flow into groups, which are stored. What lies
//! above, such as HAVING and the select list, is computed by each query that reads the view. A
//! query without a grouping is one of all its columns, whose groups count their rows.

use std::cell::RefCell;
use std::fmt::Write;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, TableSource, when,
};
use datafusion::prelude::ident;
use upfuse_storage::transaction::{Materialized, TableState, Transaction};
use upfuse_storage::{TableDefinition, TableName};
use upfuse_syntax::Stored;

use super::compile::compile;
use super::rules::{self, refusal};
use super::slots::{Slot, filled};
use crate::batches::{query_schema, table_schema};
use crate::error::Result;
use crate::functions::{NO_CLOCK, canonical_float};
use crate::incremental::{Aggregates, Flow, Layout};
use crate::plan::optimizer::dependencies::without_inherited;
use crate::plan::output_names::OutputNames;
use crate::plan::{Planner, base_state};
use crate::scan::{StoredTable, is_random};
use crate::settings::Zone;

/// About what the plans of one table and one column of a view take.
const PART_BYTES: usize = 4096;

/// A materialized view, as the catalog has it.
pub(crate) struct View {
    pub name: TableName,
    pub sql: String,
    pub own: Materialized,
}

impl View {
    pub(crate) fn named(catalog: &Transaction, name: &TableName) -> Option<Self> {
        let entry = catalog.entry(name)?;
        Some(Self {
            own: entry.materialized?,
            sql: entry.view?,
            name: name.clone(),
        })
    }
}

/// Opens a table of a view's query.
pub(in crate::plan) type OpenTable<'a> = dyn Fn(&TableName) -> Result<TableState> + 'a;

/// Gives the binder the stand-in for a table of a view's query.
pub(in crate::plan) type ViewTables<'a> =
    dyn Fn(&TableName) -> Result<(TableDefinition, Arc<dyn TableSource>)> + 'a;

pub(super) struct ViewPlan {
    database: String,
    /// By the number of its slot: each table, and the id of its definition.
    pub tables: Vec<(TableName, u64)>,
    /// Stored groups are of no use under another.
    pub signature: String,
    pub names: OutputNames,
    /// The whole query.
    pub query: LogicalPlan,
    /// The same, with one slot in place of the grouping.
    pub over_groups: LogicalPlan,
    /// For each row that is grouped: its keys, then the argument of each aggregate.
    pub rows: LogicalPlan,
    /// Gives the change of `rows`.
    pub flow: Flow,
    pub layout: Arc<Layout>,
}

impl ViewPlan {
    /// With the tables that `open` gives for its slots.
    pub(super) fn of(
        view: &View,
        cache: &Transaction,
        open: &OpenTable,
    ) -> Result<(Arc<Self>, Vec<TableState>)> {
        let known = cache.remembered_for_view::<Self>(view.own.id);
        if let Some(plan) = known.filter(|plan| plan.database == view.name.database) {
            let states = plan.tables.iter().map(|(name, _)| open(name));
            let states = states.collect::<Result<Vec<_>>>()?;
            let definitions = plan.tables.iter().map(|(_, definition)| *definition);
            if definitions.eq(states.iter().map(TableState::definition_id)) {
                return Ok((plan, states));
            }
        }
        let (plan, states) = Self::new(view, open)?;
        let parts = states.iter().map(|it| it.schema().fields().len() / 8 + 1);
        let parts = parts.sum::<usize>() + plan.layout.schema.fields().len();
        let plan = Arc::new(plan);
        cache.remember_for_view(view.own.id, &plan, parts * PART_BYTES);
        Ok((plan, states))
    }

    fn new(view: &View, open: &OpenTable) -> Result<(Self, Vec<TableState>)> {
        let (zone, stored): (Zone, _) = (
            view.own.time_zone.as_deref().map(Arc::from),
            Stored::read(&view.sql),
        );
        let states = RefCell::new(Vec::<TableState>::new());
        let slot = |name: &TableName| {
            let (state, mut states) = (open(name)?, states.borrow_mut());
            let (definition, schema) = (
                state.definition(),
                query_schema(&table_schema(&state), &zone),
            );
            if is_random(&definition) {
                return Err(rules::varying_value());
            }
            let known = states.iter().position(|other| other.id() == state.id());
            let number = known.unwrap_or(states.len());
            states.extend(known.is_none().then_some(state));
            Ok((
                definition,
                Arc::new(Slot { number, schema }) as Arc<dyn TableSource>,
            ))
        };
        let mut planner = Planner::detached()
            .within(&view.name.database)
            .in_dialect(stored.dialect);
        (planner.environment.zone, planner.environment.started_us) = (zone.clone(), NO_CLOCK);
        planner.view_tables = Some(&slot);
        let (planned, usage) = planner.plan(stored.query()?)?;
        rules::check(&planned.plan)?;
        if usage.may_vary() {
            return Err(rules::varying_value());
        }

        let mut state = base_state().clone();
        if let Some(zone) = &zone {
            (state.config_mut().options_mut()).set("datafusion.execution.time_zone", zone)?;
        }
        state.mark_start_execution();
        let query = (state.analyzer()).execute_and_check(
            planned.plan,
            state.config_options(),
            |_, _| {},
        )?;
        let grouping = grouping_of(&query);
        let (rows, layout) = split(grouping.unwrap_or(&query), grouping.is_none())?;
        let (flow, states) = (compile(&rows, &state)?, states.take());
        let plan = Self {
            database: view.name.database.clone(),
            tables: (states
                .iter()
                .map(|it| (it.name().clone(), it.definition_id())))
            .collect(),
            signature: signature(&flow, &states),
            names: planned.names,
            over_groups: over_groups(&query, grouping.unwrap_or(&query), &layout)?,
            query: without_inherited(query)?,
            rows,
            flow,
            layout: Arc::new(layout),
        };
        Ok((plan, states))
    }
}

/// One of a view's plans, over these states of its tables.
pub(super) fn over_tables(plan: &LogicalPlan, states: &[TableState]) -> Result<LogicalPlan> {
    filled(plan, |slot| {
        Arc::new(StoredTable::named(
            states[slot.number].clone(),
            slot.schema.clone(),
        ))
    })
}

pub(super) fn column_name(position: usize) -> String {
    format!("value_{position}")
}

/// The grouping that only steps of single rows lie above.
fn grouping_of(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    match plan {
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => Some(plan),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            grouping_of(plan.inputs()[0])
        }
        _ => None,
    }
}

/// The rows that `grouping` takes, and the layout of what it gives. If it `repeats`, it is the whole
/// query and groups nothing.
fn split(grouping: &LogicalPlan, repeats: bool) -> Result<(LogicalPlan, Layout)> {
    let columns = || Vec::from_iter(grouping.schema().columns().into_iter().map(Expr::Column));
    let (input, mut values, calls) = match grouping {
        LogicalPlan::Aggregate(it) => (&*it.input, it.group_expr.clone(), &it.aggr_expr[..]),
        LogicalPlan::Distinct(Distinct::All(input)) => (&**input, columns(), &[][..]),
        _ => (grouping, columns(), &[][..]),
    };
    for key in values.iter_mut().filter(|_| !repeats) {
        let found = key.get_type(input.schema())?;
        rules::check_key(&found)?;
        if found.is_floating() {
            *key = canonical_float().call(vec![key.clone().unalias()]);
        }
    }
    let (fields, mut aggregates) = (grouping.schema().fields(), Aggregates::default());
    for (call, result) in calls.iter().zip(&fields[values.len()..]) {
        let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else {
            return Err(refusal(format_args!("keep {call}")));
        };
        aggregates
            .0
            .push(rules::function_of(&call, result.data_type())?);
        let value = call.params.args.into_iter().next().unwrap_or_default();
        values.push(match call.params.filter {
            Some(condition) => when(*condition, value).end()?,
            None => value,
        });
    }
    let values = values.into_iter().enumerate();
    let values = values.map(|(at, value)| value.unalias().alias(column_name(at)));
    let rows = LogicalPlanBuilder::new(input.clone())
        .project(values)?
        .build()?;
    let fields = fields.iter().enumerate();
    let fields = fields.map(|(at, field)| Field::clone(field).with_name(column_name(at)));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    Ok((rows, Layout::new(schema, aggregates, repeats)?))
}

fn over_groups(
    query: &LogicalPlan,
    grouping: &LogicalPlan,
    layout: &Layout,
) -> Result<LogicalPlan> {
    let (number, schema) = (0, layout.schema.clone());
    let named = grouping
        .schema()
        .iter()
        .enumerate()
        .map(|(at, (qualifier, field))| {
            ident(column_name(at)).alias_qualified(qualifier.cloned(), field.name())
        });
    let groups = LogicalPlanBuilder::scan("groups", Arc::new(Slot { number, schema }), None)?;
    let groups = groups.project(named)?.build()?;
    let replaced = query.clone().transform_down(|step| {
        Ok(match step == *grouping {
            true => Transformed::new(groups.clone(), true, TreeNodeRecursion::Stop),
            false => Transformed::no(step),
        })
    })?;
    Ok(without_inherited(replaced.data)?)
}

/// Another release may encode keys, or compute an expression, in another way. A column that was
/// dropped and added again has other values, though no row was written.
fn signature(flow: &Flow, states: &[TableState]) -> String {
    let mut text = format!("{} {}", env!("CARGO_PKG_VERSION"), arrow::ARROW_VERSION);
    for scan in flow.scans() {
        let state = &states[scan.table];
        let (ids, columns) = (state.column_ids(), state.definition().columns);
        _ = write!(text, "; {}", state.id());
        for &at in &scan.columns {
            let column = &columns[at];
            _ = write!(text, ", {} {} {}", ids[at], column.name, column.column_type);
        }
    }
    text
}
