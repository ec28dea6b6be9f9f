//! OPTIMIZE, VACUUM and CHECK TABLE.

use std::time::Duration;

use upfuse_storage::error::{Detail, Mention};
use upfuse_storage::maintain::VacuumRequest;
use upfuse_storage::{ErrorKind, Scope, TableName};
use upfuse_syntax::{Maintenance, Privileges};

use super::catalog::changeable;
use super::effect::Effect;
use super::materialized;
use crate::context::Context;
use crate::error::{Result, failure, invalid};
use crate::plan::materialized::{View, tables_of};
use crate::system::Listing;

pub(super) fn run(context: &Context, maintenance: &Maintenance) -> Result<Effect> {
    // Messages name a table's streams, which may lie in any database.
    let sees_streams = (context.settings.rights).holds(Privileges::SELECT, &Scope::All);
    match maintenance {
        Maintenance::Compact(name) => {
            let name = changeable(context, name)?;
            match materialized_view(context, &name)? {
                Some(view) => materialized::optimize(context, &view)?,
                None => _ = context.transaction.compact(&name, context.cancel())?,
            }
            Ok(Effect::Done)
        }
        // Counts and bounds are always current.
        Maintenance::Analyze(name) => context.table(name).map(|_| Effect::Done),
        Maintenance::Vacuum {
            table,
            retain_seconds,
            force,
            dry_run,
        } => {
            let table = table.as_ref().map(|name| changeable(context, name));
            let request = VacuumRequest {
                table: table.transpose()?,
                retain: retain_seconds.map(Duration::from_secs),
                force: *force,
                dry_run: *dry_run,
                cancel: context.cancel().clone(),
            };
            let storage = context.database.storage.clone();
            let (query_log, started_us) = (context.database.query_log.clone(), context.started_us);
            Ok(Effect::Later(Box::new(move || {
                let report = storage
                    .vacuum(&request)
                    .map_err(|error| match sees_streams {
                        true => error,
                        false => error
                            .reworded(|it, _| (*it == Mention::Stream).then(|| "a stream".into())),
                    })?;
                if !request.dry_run {
                    // With no files left to erase, it has made no commit that would tell the log.
                    if request.retain == Some(Duration::ZERO) {
                        query_log.erase_until(started_us);
                    }
                    return Ok(Effect::Done);
                }
                let listing = Listing::of(&report.files)
                    .text("file", |(path, _)| path)
                    .count("bytes", |(_, bytes)| *bytes);
                Ok(listing.finish()?.into())
            })))
        }
        Maintenance::Check(name) => {
            let table = match materialized_view(context, &context.resolve(name))? {
                Some(view) => context.transaction.stored_view(&view.name)?.table,
                None => context.table(name)?,
            };
            let mut findings = table.check(context.cancel())?;
            if sees_streams {
                let streams = (context.transaction).check_streams(table.name(), context.cancel());
                findings.extend(streams?);
            }
            // An error rather than a row, so that a script cannot miss it.
            let faults = findings.iter().filter(|finding| !finding.ok);
            let faults: Vec<_> = faults
                .map(|finding| format!("{}: {}", finding.check, finding.detail))
                .collect();
            if !faults.is_empty() {
                return Err(failure(
                    ErrorKind::Damaged,
                    format!("table {} is damaged. {}", table.name(), faults.join("; ")),
                ));
            }
            let listing = Listing::of(&findings)
                .text("check", |finding| finding.check)
                .text("status", |_| "ok")
                .text("detail", |finding| &finding.detail);
            Ok(listing.finish()?.into())
        }
    }
}

/// What it stores tells of more than its rows, so work on that takes the right to read its tables.
fn materialized_view(context: &Context, name: &TableName) -> Result<Option<View>> {
    let (transaction, rights) = (&context.transaction, &context.settings.rights);
    match View::named(transaction, name) {
        Some(view) if !rights.is_root() && tables_of(transaction, &view, rights).is_err() => {
            let message =
                format!("this needs SELECT on the tables of the materialized view {name}");
            Err(invalid(message).with_detail(Detail::TableDenied))
        }
        view => Ok(view),
    }
}
