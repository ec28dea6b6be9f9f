//! SET, UNSET and USE.

use std::sync::atomic::Ordering::Relaxed;

use upfuse_syntax::{Cell, SessionChange};

use super::{catalog, read_time};
use crate::context::Context;
use crate::error::{Result, invalid, unsupported};
use crate::plan::{cell_text, cell_value};
use crate::reads::{self, Clocks, EXTERNAL_TIME};
use crate::settings::{EXTERNAL_READ, Settings, parse_external_read};
use crate::system;

const MAX_CLIENT_VARIABLE_BYTES: usize = 4 << 20;

/// The session's settings after SET, UNSET or USE.
pub(crate) fn changed_settings(context: &Context, changes: &[SessionChange]) -> Result<Settings> {
    let mut settings = context.settings.clone();
    for change in changes {
        match change {
            SessionChange::Use(name) if system::is_system(name) => {
                settings.database = name.to_lowercase()
            }
            SessionChange::Use(name) => {
                settings.database = catalog::stored_database(context, name)?
            }
            SessionChange::Setting(name, Some(value)) => {
                settings.set(name, &cell_text(context, value)?)?
            }
            SessionChange::Setting(name, None) => settings.unset(name)?,
            SessionChange::Global(name, value) => set_global(context, name, value.as_ref())?,
            SessionChange::Variable(name, value) => {
                settings
                    .variables
                    .insert(name.clone(), cell_value(context, value)?);
            }
        }
    }
    if settings.client.is_some() {
        let sizes = settings.variables.iter();
        let bytes: usize = sizes.map(|(name, value)| name.len() + value.size()).sum();
        if bytes > MAX_CLIENT_VARIABLE_BYTES {
            return Err(invalid("a connection's variables can hold 4 MiB at most"));
        }
    }
    Ok(settings)
}

/// `None` is DEFAULT.
fn set_global(context: &Context, name: &str, value: Option<&Cell>) -> Result<()> {
    match (name, value) {
        (EXTERNAL_READ, value) => {
            let parse = |value| parse_external_read(&cell_text(context, value)?);
            let is_on = value.map_or(Ok(false), parse)?;
            context.database.reads_external.store(is_on, Relaxed);
            Ok(())
        }
        (EXTERNAL_TIME, Some(value)) => {
            set_external_time(context, value).map_err(|failure| failure.at(EXTERNAL_TIME))
        }
        (EXTERNAL_TIME, None) => Err(invalid(format!("{name} cannot go back to 0"))),
        _ => Err(unsupported(
            "settings last for one session; leave out GLOBAL",
        )),
    }
}

fn set_external_time(context: &Context, value: &Cell) -> Result<()> {
    let clocks = Clocks::of(context.database, &context.transaction, None)?;
    let time_us = match value {
        Cell::Expression(time) => {
            let on_read_clock = Context {
                transaction: context.transaction.clone(),
                started_us: clocks.now_us,
                ..*context
            };
            read_time::instant(&on_read_clock, time)?
        }
        value => read_time::of_text(context, &cell_text(context, value)?)?,
    };
    reads::advance_external_time(context.database, context.cancel(), &clocks, time_us)
}
