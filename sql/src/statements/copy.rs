//! COPY: writes the rows of a query to a file.

use datafusion::sql::sqlparser::ast::Query;
use upfuse_formats::output::{self, OutputOptions};
use upfuse_syntax::Options;

use crate::context::Context;
use crate::error::Result;
use crate::plan::{Order, Planner};

pub(super) fn run(context: &Context, query: &Query, path: &str, options: &Options) -> Result<()> {
    let path = match &context.settings.client {
        Some(client) => &client.peer.files.writable(path)?,
        None => path,
    };
    let mut output = OutputOptions::default();
    for (name, value) in options {
        output.set(name, value)?;
    }
    let planned = Planner::new(context).shown_query(query)?;
    planned.require_end()?;
    let rows = planned.run(context, Order::Any)?;
    output::write_file(path, &output, rows.schema(), &mut rows.blocking())?;
    Ok(())
}
