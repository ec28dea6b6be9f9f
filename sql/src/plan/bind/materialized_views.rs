//! Binds a materialized view, and the names in a materialized view's own query.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast};
use upfuse_storage::TableName;
use upfuse_storage::transaction::{At, TableState, Transaction};

use super::Binder;
use crate::batches::in_zone;
use crate::context::Context;
use crate::error::{Result, not_found};
use crate::plan::materialized::{self, View};
use crate::settings::Zone;

impl Binder<'_> {
    /// `catalog` has the view. Its tables are read as the statement would read them itself, or
    /// else as they were `at` a point.
    pub(super) fn materialized_view(
        &mut self,
        context: &Context,
        catalog: &Transaction,
        view: &View,
        at: Option<&At>,
    ) -> Result<LogicalPlan> {
        let own = &context.transaction;
        let at = at.map(|at| time_of(at, context, view)).transpose()?;
        let open = |name: &TableName| -> Result<TableState> {
            context.settings.rights.require_read(name)?;
            if let Some(at) = &at {
                return materialized::table(own, name, |it| it.table_at(name, at));
            }
            let other = context.transaction_for(name)?;
            let state =
                materialized::table(other.as_ref().unwrap_or(own), name, |it| it.table(name))?;
            // A commit depends on the tables, and not on what catch-ups store meanwhile.
            if context.tracks_reads {
                context.sources.tables.borrow_mut().insert(state.id());
                context.sources.may_vary.set(true);
                if other.is_none() {
                    own.note_read(&state);
                }
            }
            Ok(state)
        };
        let planned = materialized::read(context, catalog, view, &open, at.is_none());
        let planned = planned.map_err(|failure| {
            failure.at(format_args!(
                "materialized view {} cannot be read",
                view.name
            ))
        })?;
        self.names.record_all(planned.names);
        self.in_own_zone(planned.plan)
    }

    /// The view's time zone has decided its values. The reader's decides how they are shown.
    fn in_own_zone(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let (semantics, schema) = (self.planner.semantics(), rows.schema().clone());
        let wanted = |found: &DataType| match found.is_nested() {
            true => with_inner_zone(found, &semantics.zone),
            false => in_zone(found, &semantics.zone),
        };
        if (schema.fields().iter()).all(|it| wanted(it.data_type()) == *it.data_type()) {
            return Ok(rows);
        }
        let typing = semantics.over(&schema);
        let columns = schema.columns().into_iter().map(|name| {
            let column = Expr::Column(name.clone());
            let to = wanted(&column.get_type(&schema)?);
            let shown = match to.is_nested() {
                true => cast(column, to),
                false => typing.convert(column, &to)?,
            };
            Ok(shown.alias_qualified(name.relation, name.name))
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        Ok(LogicalPlanBuilder::new(rows).project(columns)?.build()?)
    }
}

/// Inside an array or a tuple, a timestamp that has no zone keeps none, as in a table.
fn with_inner_zone(found: &DataType, zone: &Zone) -> DataType {
    let inner = |field: &FieldRef| {
        Arc::new(Field::clone(field).with_data_type(with_inner_zone(field.data_type(), zone)))
    };
    match found {
        DataType::Timestamp(_, Some(_)) => in_zone(found, zone),
        DataType::List(item) => DataType::List(inner(item)),
        DataType::Map(entries, is_sorted) => DataType::Map(inner(entries), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        other => other.clone(),
    }
}

/// A snapshot of any of the view's tables stands for the time of its commit.
fn time_of(at: &At, context: &Context, view: &View) -> Result<At> {
    let At::Snapshot(id) = at else {
        return Ok(at.clone());
    };
    let transaction = &context.transaction;
    let tables = materialized::tables_of(transaction, view, &context.settings.rights)?;
    let found = (tables.iter()).find_map(|table| transaction.table_at(table, at).ok());
    found.map(|state| At::Time(state.info().time_us)).ok_or_else(|| {
        not_found(format!(
            "no table of the materialized view {} has a snapshot with the id {id}: it never had, or \
             VACUUM has removed it",
            view.name
        ))
    })
}
