//! The columns of views and tables, for SHOW and the system tables.

use upfuse_storage::{ColumnDefinition, ColumnType, TableDefinition, TableName};
use upfuse_syntax::Stored;

use super::changes::is_stream;
use super::definer::with_rights_of_view;
use super::{Planned, Planner, base_state};
use crate::context::Context;
use crate::error::Result;
use crate::scan::definition_of_changes;
use crate::system::{self, Describer};

/// Plans a view's stored query, only to learn its columns.
pub(crate) fn describe_view(context: &Context, name: &TableName, sql: &str) -> Result<Planned> {
    let view = Stored::read(sql);
    let (planner, query) = (
        Planner::new(context).in_dialect(view.dialect),
        view.query()?,
    );
    context
        .reads
        .describing(|| planner.within(&name.database).query(&query))
}

/// The columns of a table, a view, a stream or a system table.
pub(crate) fn definition_of(context: &Context, name: &TableName) -> Result<TableDefinition> {
    if let Some(rows) = system::table(context, name, &PlanDescriber, |_| Ok(Vec::new()))? {
        let fields = rows.schema_ref().fields().iter();
        let columns = fields.filter_map(|field| {
            Some(ColumnDefinition::new(
                field.name(),
                ColumnType::from_arrow(field.data_type())?,
            ))
        });
        return Ok(TableDefinition::new(columns.collect()));
    }
    if is_stream(context, name) {
        let stream = context.transaction.stream(name)?;
        context.settings.rights.require_read(&stream.table)?;
        return definition_of_changes(&context.transaction.stream_changes(name)?);
    }
    let Some(sql) = context.transaction.entry(name).and_then(|entry| entry.view) else {
        return Ok(context.transaction.table(name)?.definition());
    };
    let describe = |context: &Context| describe_view(context, name, &sql);
    let planned = with_rights_of_view(context, name, &sql, describe)?;
    Ok(TableDefinition::new(planned.columns(context)?))
}

pub(crate) struct PlanDescriber;

impl Describer for PlanDescriber {
    fn definition(&self, context: &Context, name: &TableName) -> Result<TableDefinition> {
        definition_of(context, name)
    }

    fn datafusion_functions(&self) -> Vec<&'static str> {
        let state = base_state();
        let names = state.scalar_functions().keys();
        let names = names.chain(state.window_functions().keys());
        names.map(String::as_str).collect()
    }
}
