//! Turns DISTINCT aggregates, whose sets of values cannot spill, into a grouping, which can.
//!
//! `SELECT g, count(DISTINCT a), count(DISTINCT b), sum(c) ... GROUP BY g` first groups by the sets
//! `(g, a)`, `(g, b)` and `(g, marker)`. Each column is NULL outside its own set, so a second
//! grouping by `g` needs plain counts only, and takes the sum from the row with the marker.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, Projection, lit, when};

use crate::internal_names::internal_name;

/// DataFusion has a bit for each column of the sets.
const MAX_COLUMNS: usize = 63;

pub(super) fn of_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let changed = plan.transform_up_with_subqueries(|step| match &step {
        LogicalPlan::Aggregate(grouping) if applies_to(grouping) => {
            regrouped(grouping).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(step)),
    })?;
    Ok(changed.data)
}

fn call_of(expr: &Expr) -> Option<&AggregateFunction> {
    match expr {
        Expr::Alias(alias) => call_of(&alias.expr),
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    }
}

/// Only counts, sums and averages are marked as DISTINCT, and all of those pass over NULL.
fn is_distinct(call: &AggregateFunction) -> bool {
    call.params.distinct && call.params.args.len() == 1
}

fn applies_to(grouping: &Aggregate) -> bool {
    let calls = || grouping.aggr_expr.iter().map(call_of);
    let distinct = calls().flatten().filter(|call| is_distinct(call)).count();
    distinct > 0
        && distinct + grouping.group_expr.len() < MAX_COLUMNS
        && calls().all(|call| call.is_some())
        && !(grouping.group_expr.iter()).any(|key| matches!(key, Expr::GroupingSet(_)))
}

/// Expressions that one step computes, each once.
struct Computed(&'static str, Vec<Expr>);

impl Computed {
    /// The column by which the next step reads it.
    fn add(&mut self, expr: Expr) -> Expr {
        let expr = expr.unalias_nested().data;
        let known = self.1.iter().position(|other| *other == expr);
        let position = known.unwrap_or(self.1.len());
        self.1.extend(known.is_none().then_some(expr));
        Expr::Column(Column::from_name(internal_name(self.0, position)))
    }

    fn named(self) -> impl Iterator<Item = Expr> {
        let Self(prefix, exprs) = self;
        let named = move |(at, expr): (usize, Expr)| expr.alias(internal_name(prefix, at));
        exprs.into_iter().enumerate().map(named)
    }
}

fn regrouped(grouping: &Aggregate) -> Result<LogicalPlan> {
    let [mut keys, mut values, mut marker, mut plain, mut results] =
        ["key", "value", "marker", "plain", "result"].map(|name| Computed(name, Vec::new()));
    let mut outputs: Vec<_> = (grouping.group_expr.iter())
        .map(|key| keys.add(key.clone()))
        .collect();
    let mut key_columns = outputs.clone();
    key_columns.sort_by_key(Expr::to_string);
    key_columns.dedup();
    let mut set_columns = Vec::new();
    let fields = &grouping.schema.fields()[outputs.len()..];
    for (call, field) in grouping.aggr_expr.iter().filter_map(call_of).zip(fields) {
        let of_no_rows = call.func.default_value(field.data_type())?;
        let (function, arg, filter, set_column) = if is_distinct(call) {
            let mut value = call.params.args[0].clone();
            if let Some(condition) = &call.params.filter {
                value = when(*condition.clone(), value).end()?;
            }
            let value = values.add(value);
            (call.func.clone(), value.clone(), None, value)
        } else {
            let (value, marker) = (
                plain.add(Expr::AggregateFunction(call.clone())),
                marker.add(lit(true)),
            );
            let filter = Box::new(marker.clone().is_not_null());
            (first_value_udaf(), value, Some(filter), marker)
        };
        if !set_columns.contains(&set_column) {
            set_columns.push(set_column);
        }
        let second =
            AggregateFunction::new_udf(function, vec![arg], false, filter, Vec::new(), None);
        let result = results.add(Expr::AggregateFunction(second));
        outputs.push(match of_no_rows.is_null() {
            true => result,
            false => when(result.clone().is_null(), lit(of_no_rows)).otherwise(result)?,
        });
    }

    let given = grouping
        .input
        .schema()
        .columns()
        .into_iter()
        .map(Expr::Column);
    let computed = [keys, values, marker].into_iter().flat_map(Computed::named);
    let rows = Projection::try_new(given.chain(computed).collect(), grouping.input.clone())?;
    let set = |column| key_columns.iter().cloned().chain([column]).collect();
    let sets = GroupingSet::GroupingSets(set_columns.into_iter().map(set).collect());
    let by_sets = Aggregate::try_new(
        Arc::new(LogicalPlan::Projection(rows)),
        vec![Expr::GroupingSet(sets)],
        plain.named().collect(),
    )?;
    let by_sets = Arc::new(LogicalPlan::Aggregate(by_sets));
    let by_keys = Aggregate::try_new(by_sets, key_columns, results.named().collect())?;
    let outputs = outputs.into_iter().zip(grouping.schema.iter());
    let outputs =
        outputs.map(|(value, (table, field))| value.alias_qualified(table.cloned(), field.name()));
    let by_keys = Arc::new(LogicalPlan::Aggregate(by_keys));
    Projection::try_new(outputs.collect(), by_keys).map(LogicalPlan::Projection)
}
