//! Computes groups from the rows of a view's tables, with a query.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use datafusion::prelude::ident;
use upfuse_storage::transaction::TableState;

use super::view_plan::{ViewPlan, column_name, over_tables};
use crate::context::Context;
use crate::error::Result;
use crate::functions::row_key;
use crate::incremental::{Group, group_state};
use crate::plan::execute::Order;
use crate::plan::planned::Planned;

/// A longer list takes more time to plan than it saves.
const MAX_LISTED: usize = 256;

pub(super) type Key = Arc<[u8]>;

/// Gives the groups of `keys` and perhaps others, or else all groups, a batch at a time.
pub(super) fn groups(
    context: &Context,
    plan: &ViewPlan,
    states: &[TableState],
    keys: Option<&[Key]>,
) -> Result<impl Iterator<Item = Result<Vec<(Key, Group)>>> + use<>> {
    let layout = plan.layout.clone();
    let mut rows = LogicalPlanBuilder::new(over_tables(&plan.rows, states)?);
    if let Some(keys) = keys.filter(|_| layout.key_count() > 0) {
        let columns = layout.keys.decode(keys.iter().map(|key| &**key))?;
        let terms = columns.iter().enumerate().map(|(at, it)| one_of(at, it));
        if let Some(condition) =
            conjunction(terms.collect::<Result<Vec<_>>>()?.into_iter().flatten())
        {
            rows = rows.filter(condition)?;
        }
    }
    let columns = (0..layout.schema.fields().len()).map(|at| ident(column_name(at)));
    let mut keys = Vec::from_iter(columns);
    let state = group_state(&layout.aggregates, keys.split_off(layout.key_count()));
    // A grouping would take -0.0 for 0.0.
    if layout.repeats {
        keys = vec![row_key().call(keys).alias("key")];
    }
    let planned = Planned {
        plan: rows.aggregate(keys, [state.alias("state")])?.build()?,
        names: Default::default(),
    };
    let parse = move |batch: RecordBatch| {
        let (keys, states) = batch.columns().split_at(batch.num_columns() - 1);
        let keys = match layout.repeats {
            true => keys[0].as_binary::<i32>().clone(),
            false => layout.keys.encode(keys, batch.num_rows())?,
        };
        let states = states[0].as_binary::<i64>();
        let group = |row| {
            Ok((
                keys.value(row).into(),
                layout.aggregates.group_of(states.value(row))?,
            ))
        };
        (0..batch.num_rows()).map(group).collect()
    };
    Ok((planned.run(context, Order::Any)?.blocking()).map(move |batch| parse(batch?)))
}

/// A condition that every row passes whose key at this position is among the `values`.
fn one_of(position: usize, values: &ArrayRef) -> Result<Option<Expr>> {
    let found = values.data_type();
    if found.is_nested() || found.is_floating() || values.len() > MAX_LISTED * MAX_LISTED {
        return Ok(None);
    }
    let all = (0..values.len()).map(|row| ScalarValue::try_from_array(values, row));
    let distinct = all.collect::<Result<HashSet<_>, _>>()?;
    let (nulls, listed): (Vec<_>, Vec<_>) = distinct.into_iter().partition(ScalarValue::is_null);
    if listed.len() > MAX_LISTED {
        return Ok(None);
    }
    let key = || ident(column_name(position));
    let is_null = (!nulls.is_empty()).then(|| key().is_null());
    let is_listed =
        (!listed.is_empty()).then(|| key().in_list(listed.into_iter().map(lit).collect(), false));
    Ok(is_listed.into_iter().chain(is_null).reduce(Expr::or))
}
