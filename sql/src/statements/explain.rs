//! EXPLAIN: a query's plan, or the funnel of a write.

use upfuse_syntax::Statement;

use super::effect::Effect;
use super::funnel::funnel;
use super::insert;
use crate::context::Context;
use crate::dml;
use crate::error::{Result, unsupported};
use crate::plan::Planner;
use crate::system::Listing;
use crate::write::RunMode;

pub(super) fn run(context: &Context, statement: &Statement, analyze: bool) -> Result<Effect> {
    match statement {
        Statement::Query(query) => {
            let text = Planner::new(context).explain(context, query, analyze)?;
            Ok(Listing::of(&text.lines().collect::<Vec<_>>())
                .text("plan", |line| line)
                .finish()?
                .into())
        }
        Statement::Write(write) if analyze => Ok(Effect::Analyzed(insert::run(
            context,
            write,
            RunMode::Apply,
        )?)),
        Statement::Write(write) => {
            Ok(funnel(&insert::run(context, write, RunMode::Explain)?, false)?.into())
        }
        Statement::Mutation(mutation) if analyze => Ok(Effect::Analyzed(dml::run(
            context,
            mutation,
            RunMode::Apply,
        )?)),
        Statement::Mutation(mutation) => {
            Ok(funnel(&dml::run(context, mutation, RunMode::Explain)?, false)?.into())
        }
        _ => Err(unsupported(
            "EXPLAIN takes a query or a statement that writes rows",
        )),
    }
}
