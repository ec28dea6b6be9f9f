//! COPY: writes the rows of a query to a file, or to standard output.

use datafusion::sql::sqlparser::ast::Query;
use upfuse_formats::output::{self, OutputOptions, STANDARD_OUTPUT};
use upfuse_storage::error::Detail;
use upfuse_syntax::Options;

use crate::context::Context;
use crate::error::{Result, invalid};
use crate::plan::{Order, Planner};

pub(super) fn run(context: &Context, query: &Query, path: &str, options: &Options) -> Result<()> {
    let path = match &context.settings.client {
        Some(_) if path == STANDARD_OUTPUT => {
            let message = "COPY … TO '-' would write to the server's standard output; run the \
                           query itself to get its rows";
            return Err(invalid(message).with_detail(Detail::Forbidden));
        }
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
