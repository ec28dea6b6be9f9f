//! Runs one parsed statement in one transaction. The session commits.

mod alter;
mod auto_increment;
mod catalog;
mod conflict;
mod create;
mod direct;
mod explain;
mod maintain;
mod matcher;
mod read_time;
mod replace_files;
mod set;
mod shape;
mod show;
mod show_create;
mod show_mysql;
mod spelling;
mod values;
mod write;

use arrow::array::RecordBatch;
use datafusion::sql::sqlparser::ast::Query;
use upfuse_storage::WriteReport;

pub(crate) use auto_increment::AutoIncrement;
pub(crate) use direct::file_read;
pub(crate) use read_time::evaluate_times;
pub(crate) use replace_files::replace_files;
pub use replace_files::{Progress, ReplaceFiles, ReplacedFiles};
pub(crate) use set::changed_settings;
pub(crate) use shape::{DefaultValue, column_position, file_target, find_column};
pub(crate) use show::definition_of;
pub(crate) use show_mysql::processes;
pub(crate) use spelling::Spelling;
pub(crate) use values::column as literal_column;
pub(crate) use write::{Rows, writable};

use upfuse_formats::output::{self, OutputOptions};
use upfuse_syntax::{Options, Statement, Victim};

use super::context::Context;
use super::error::{Result, invalid, not_found, unsupported};
use super::plan::{Order, Planner};
use super::{Outcome, RowStream, dml};

/// What a statement did, before its commit.
pub(crate) enum Effect {
    Done,
    Rows(RowStream),
    Written(WriteReport),
    /// A write whose report is shown as rows.
    Analyzed(WriteReport),
}

impl Effect {
    /// `committed` is the report of the last write, once it is final.
    pub(crate) fn into_outcome(self, committed: Option<WriteReport>) -> Result<Outcome> {
        Ok(match self {
            Self::Done => Outcome::Done,
            Self::Rows(rows) => Outcome::Rows(rows),
            Self::Written(report) => Outcome::Written(Box::new(committed.unwrap_or(report))),
            Self::Analyzed(report) => Outcome::Rows(RowStream::of(explain::funnel(
                &committed.unwrap_or(report),
                true,
            )?)),
        })
    }
}

impl From<RecordBatch> for Effect {
    fn from(rows: RecordBatch) -> Self {
        Self::Rows(RowStream::of(rows))
    }
}

/// Whether a write changes the table, or stops after finding its matches.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Run {
    Apply,
    Explain,
}

pub(crate) fn run(context: &Context, statement: &Statement) -> Result<Effect> {
    match statement {
        Statement::Query(query) => Ok(Effect::Rows(
            Planner::new(context)
                .shown_query(query)?
                .run(context, Order::Any)?,
        )),
        Statement::Write(write) => Ok(Effect::Written(write::run(context, write, Run::Apply)?)),
        Statement::Mutation(mutation) => {
            Ok(Effect::Written(dml::run(context, mutation, Run::Apply)?))
        }
        Statement::Explain { analyze, statement } => explain::run(context, statement, *analyze),
        Statement::Copy {
            query,
            path,
            options,
        } => copy(context, query, path, options),
        Statement::CreateTable(table) => create::table(context, table),
        Statement::Alter {
            table,
            if_exists,
            changes,
        } => alter::run(context, table, *if_exists, changes).map(|()| Effect::Done),
        Statement::Catalog(change) => catalog::run(context, change).map(|()| Effect::Done),
        Statement::Maintain(maintenance) => maintain::run(context, maintenance),
        Statement::Show { subject, filter } => {
            Ok(show::run(context, subject, filter.as_ref())?.into())
        }
        Statement::Kill {
            victim,
            only_statement,
        } => match &context.settings.client {
            Some(client) if client.peer.connections.kill(victim, *only_statement) => {
                Ok(Effect::Done)
            }
            _ => {
                let missing = match victim {
                    Victim::Connection(id) => format!("connection {id}"),
                    Victim::Query(id) => format!("query {id:.80}"),
                };
                Err(not_found(format!(
                    "there is no {missing}; SHOW PROCESSLIST lists them"
                )))
            }
        },
        Statement::Control(_) | Statement::AsOf { .. } | Statement::TransactionAsOf { .. } => {
            Err(unsupported("this statement can only be run by itself"))
        }
    }
}

fn copy(context: &Context, query: &Query, path: &str, options: &Options) -> Result<Effect> {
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
    Ok(Effect::Done)
}
