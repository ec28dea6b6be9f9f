//! A planned query: its result columns, and the ways to run it.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use upfuse_storage::{ColumnDefinition, ColumnType};

use super::execute::{Executable, Order};
use super::output_names::OutputNames;
use super::session_state::session_state;
use super::unbounded::{is_unbounded, unbounded_error};
use crate::batches::as_json;
use crate::context::Context;
use crate::error::{Result, unsupported};
use crate::outcome::RowStream;

pub(crate) struct Planned {
    /// Its columns are in lower case, and some have internal names.
    pub plan: LogicalPlan,
    pub(super) names: OutputNames,
}

impl Planned {
    /// Starts the query.
    pub(crate) fn run(&self, context: &Context, order: Order) -> Result<RowStream> {
        self.executable(context, order)?.start(context)
    }

    /// The columns that [`run`](Self::run) would give.
    pub(crate) fn schema(&self, context: &Context) -> Result<SchemaRef> {
        Ok(self.output_schema(self.analyzed(context)?.schema().fields()))
    }

    /// Asks the unoptimized plan, as the optimizer does not keep JSON marks on their columns.
    fn is_json(&self, position: usize) -> bool {
        let field = self.plan.schema().fields().get(position);
        field.is_some_and(|field| upfuse_formats::input::is_json_field(field))
    }

    fn output_schema(&self, fields: &Fields) -> SchemaRef {
        let named = fields.iter().enumerate().map(|(position, field)| {
            let name = self.names.spelling(field.name());
            let named = Field::new(name, field.data_type().clone(), true);
            if field.data_type().is_string() && self.is_json(position) {
                as_json(named)
            } else {
                named
            }
        });
        Arc::new(Schema::new(named.collect::<Vec<_>>()))
    }

    /// A name that two result columns share.
    pub(crate) fn repeated_name(&self) -> Option<String> {
        let mut seen = HashSet::new();
        let mut names = self
            .plan
            .schema()
            .fields()
            .iter()
            .map(|field| self.names.spelling(field.name()));
        names.find(|name| !seen.insert(name.to_lowercase()))
    }

    /// The plan with its final types.
    pub(crate) fn analyzed(&self, context: &Context) -> Result<LogicalPlan> {
        let state = session_state(context, 1, context.settings.has_shortcuts)?;
        Ok(state.analyzer().execute_and_check(
            self.plan.clone(),
            state.config_options(),
            |_, _| {},
        )?)
    }

    /// The result's columns, as a table would have them.
    pub(crate) fn columns(&self, context: &Context) -> Result<Vec<ColumnDefinition>> {
        let plan = self.analyzed(context)?;
        let column = |(position, field): (usize, &Arc<Field>)| {
            let name = self.names.spelling(field.name());
            let column_type = match ColumnType::from_arrow(field.data_type()) {
                Some(ColumnType::String) if self.is_json(position) => ColumnType::Json,
                Some(column_type) => column_type,
                None => {
                    let found = field.data_type();
                    return Err(unsupported(format!(
                        "column {name}: a table cannot hold {found}; cast it"
                    )));
                }
            };
            Ok(ColumnDefinition::new(&name, column_type))
        };
        plan.schema()
            .fields()
            .iter()
            .enumerate()
            .map(column)
            .collect()
    }

    /// The plan as text; with `analyze`, the query runs first and the text has its measurements.
    pub(crate) fn explain(&self, context: &Context, analyze: bool) -> Result<String> {
        let executable = self.executable(context, Order::Any)?;
        let plan = executable.plan();
        if !analyze {
            return Ok(DisplayableExecutionPlan::new(plan.as_ref())
                .indent(false)
                .to_string());
        }
        self.require_end()?;
        executable
            .start(context)?
            .blocking()
            .try_for_each(|batch| batch.map(drop))?;
        Ok(DisplayableExecutionPlan::with_metrics(plan.as_ref())
            .indent(false)
            .to_string())
    }

    /// Refuses a query that never ends, for a reader that needs all of its rows.
    pub(crate) fn require_end(&self) -> Result<()> {
        if is_unbounded(&self.plan)? {
            Err(unbounded_error())
        } else {
            Ok(())
        }
    }

    fn executable(&self, context: &Context, order: Order) -> Result<Executable> {
        Executable::new(context, &self.plan, order, |fields| {
            self.output_schema(fields)
        })
    }
}
