//! Frames that a program has registered with its session, as tables in FROM.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use upfuse_formats::input::Input;

use super::Binder;
use crate::context::Context;
use crate::error::{Result, invalid};
use crate::resolve::RelationName;
use crate::scan::FileSource;

impl Binder<'_> {
    /// The frame that `name` stands for, if any.
    pub(super) fn frame(
        &mut self,
        context: &Context,
        name: &RelationName,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        let frames = context.settings.frames.get(&name.lower);
        let Some(frames) = frames.filter(|_| name.refers_to(&name.lower)) else {
            return Ok(None);
        };
        let table = name.written.within(&self.planner.database);
        let stored = &context.for_reading().transaction;
        let is_taken = stored.entry(&table).is_some()
            || stored.has_stream(&table)
            || context.settings.temporary.has(&table);
        let is_in_view = !self.planner.sees_temporary;
        match (is_taken, is_in_view) {
            (false, false) => {}
            (true, true) => return Ok(None),
            (false, true) => {
                return Err(invalid(format!(
                    "a view cannot read the frame {}, which only this connection has",
                    table.table
                )));
            }
            // A write to that name goes to the table, so neither may hide the other.
            (true, false) => {
                return Err(invalid(format!(
                    "{} is both a table and a registered frame; give the frame another name",
                    table.table
                )));
            }
        }
        let options = context.input_options(&context.settings.input, &[])?;
        let input = (context.files).keep(Input::open_listed(frames, &options, None)?);
        for field in input.schema().fields() {
            self.names.record(field.name());
        }
        let zone = &self.planner.environment.zone;
        Ok(Some(Arc::new(FileSource::new(input, zone))))
    }
}
