//! Runs one parsed statement in one transaction. The session commits.

mod account;
mod alter;
mod authorize;
mod catalog;
mod copy;
mod create;
mod effect;
mod explain;
mod funnel;
mod insert;
mod maintain;
mod materialized;
mod read_time;
mod replace_files;
mod set;
mod show;
mod streams;
mod temporary;

use upfuse_storage::error::Detail;
use upfuse_syntax::{OnExists, Source, Statement, Victim};

pub(crate) use authorize::{Needs, authorize};
pub(crate) use read_time::evaluate_times;
pub(crate) use replace_files::replace_files;
pub use replace_files::{FileCounts, NewOnly, Progress, ReplaceFiles, ReplacedFiles, Watch};
pub(crate) use set::changed_settings;
pub(crate) use temporary::change as change_temporary;

use self::effect::Effect;
use crate::context::Context;
use crate::dml;
use crate::error::{Result, not_found, unsupported};
use crate::plan::Planner;
use crate::write::RunMode;

pub(crate) fn run(context: &Context, statement: &Statement) -> Result<Effect> {
    if let Some(name) = context.settings.temporary_target(statement) {
        return temporary::run(context, &name, statement, |own| dispatch(own, statement));
    }
    // Not for a temporary table, whose rows no commit keeps.
    (context.sources.consumes_streams).set(statement.consumes_streams());
    let run = || dispatch(context, statement);
    match statement {
        Statement::CreateTable(table) if table.on_exists != OnExists::Replace => run(),
        Statement::CreateTable(_) | Statement::Alter { .. } | Statement::Catalog(_) => {
            materialized::without_breaking_views(context, run)
        }
        _ => run(),
    }
}

fn dispatch(context: &Context, statement: &Statement) -> Result<Effect> {
    match statement {
        Statement::Query(query) => {
            let rows = Planner::new(context).run(context, query, Planner::shown);
            rows.map(Effect::Rows)
        }
        Statement::Write(write) => match &write.source {
            Source::Local(load) => insert::load_data(context, write, load),
            _ => insert::run(context, write, RunMode::Apply).map(Effect::Written),
        },
        Statement::Mutation(mutation) => Ok(Effect::Written(dml::run(
            context,
            mutation,
            RunMode::Apply,
        )?)),
        Statement::Explain { analyze, statement } => explain::run(context, statement, *analyze),
        Statement::Copy {
            query,
            path,
            options,
        } => copy::run(context, query, path, options).map(|()| Effect::Done),
        Statement::CreateTable(table) => create::table(context, table),
        Statement::Alter {
            table,
            if_exists,
            changes,
        } => alter::run(context, table, *if_exists, changes).map(|()| Effect::Done),
        Statement::Catalog(change) => catalog::run(context, change),
        Statement::Maintain(maintenance) => maintain::run(context, maintenance),
        Statement::Show { subject, filter } => {
            Ok(show::run(context, subject, filter.as_ref())?.into())
        }
        Statement::Kill {
            victim,
            only_statement,
        } => kill(context, victim, *only_statement).map(|()| Effect::Done),
        Statement::Account(change) => account::run(context, change).map(|()| Effect::Done),
        Statement::Control(_) | Statement::AsOf { .. } | Statement::TransactionAsOf { .. } => {
            Err(unsupported("this statement can only be run by itself"))
        }
    }
}

fn kill(context: &Context, victim: &Victim, only_statement: bool) -> Result<()> {
    let client = context.settings.client.as_ref();
    if client.is_some_and(|client| client.peer.connections.kill(victim, only_statement)) {
        return Ok(());
    }
    let missing = match victim {
        Victim::Connection(id) => format!("connection {id}"),
        Victim::Query(id) => format!("query {id:.80}"),
    };
    let message = format!("there is no {missing}; SHOW PROCESSLIST lists them");
    Err(not_found(message).with_detail(Detail::Connection))
}
