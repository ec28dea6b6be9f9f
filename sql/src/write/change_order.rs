//! Refuses changes that would undo newer ones, or lose to older ones.

use upfuse_formats::input::{Disorder, Input, LogSpan, POSITION_COLUMN};
use upfuse_storage::error::Mention;
use upfuse_storage::{TableDefinition, TableName};

use crate::context::Context;
use crate::error::{Failure, Result, invalid};

/// The table's property that holds the [`LogSpan`] of the changes applied to it.
const APPLIED: &str = "changes.applied";

/// Checks the changes of `input` against those applied before. With `records`, it adds them.
pub(super) fn check(
    context: &Context,
    name: &TableName,
    definition: &TableDefinition,
    keeps_positions: bool,
    input: &Input,
    records: bool,
) -> Result<()> {
    if definition.version_column.is_some() && !keeps_positions {
        return Ok(());
    }
    let files = input.log_spans()?;
    if files.is_empty() {
        return Ok(());
    }
    let transaction = &context.transaction;
    // Where the order of runs does not matter, they need not wait for each other.
    let applied = match keeps_positions {
        true => transaction.table(name)?.property(APPLIED).map(String::from),
        false => transaction.rely_on_property(name, APPLIED)?,
    };
    let applied = parse(applied.as_deref());
    let mut run = LogSpan::default();
    files.iter().for_each(|(_, span)| run.merge(span));
    let disorder = run.disorder(&applied);
    if !input.changes().is_some_and(|changes| changes.allows_late) {
        if let Some(disorder) = &disorder {
            return Err(out_of_order(name, &files, &applied, disorder));
        }
        // A run that holds the newest change again is taken to hold those before it too.
        let is_repeat = files.iter().any(|(_, span)| span.holds_end_of(&applied));
        let late = files.iter().find(|(_, span)| span.is_before(&applied));
        if let Some((file, _)) = late.filter(|_| !keeps_positions && !is_repeat) {
            return Err(with_override(format!(
                "{file} is older than changes that table {name} has, and could undo them. Apply it \
                 together with all the files after it, or load a table whose version column is \
                 {POSITION_COLUMN} STRING, which takes files in any order. To let the later run \
                 win, use "
            )));
        }
    }
    if records {
        // These rows win here, so the next run has to follow them and not the old log.
        let starts_afresh = disorder.is_some() && !keeps_positions;
        transaction.update_table_property(name, APPLIED, move |stored| {
            let mut all = parse(stored.filter(|_| !starts_afresh));
            all.merge(&run);
            serde_json::to_string(&all).ok()
        })?;
    }
    Ok(())
}

fn parse(text: Option<&str>) -> LogSpan {
    let span = text.and_then(|text| serde_json::from_str(text).ok());
    span.unwrap_or_default()
}

fn out_of_order(
    name: &TableName,
    files: &[(&str, LogSpan)],
    applied: &LogSpan,
    disorder: &Disorder,
) -> Failure {
    let mut so_far = LogSpan::default();
    let first_to_show = files.iter().find(|(_, span)| {
        so_far.merge(span);
        so_far.disorder(applied).is_some()
    });
    let file = first_to_show.map_or("the input", |(file, _)| *file);
    let what = match disorder {
        Disorder::SecondSnapshot => "the source was copied again, by a snapshot or a full load",
        Disorder::NewLog => "the source's log started again, as after a failover",
    };
    with_override(format!(
        "{file} shows that {what}, so positions would put newer rows before older changes. Run \
         TRUNCATE TABLE {name}, or choose a new table, and apply only a new snapshot and the files \
         after it. To go on all the same, use "
    ))
}

fn with_override(message: String) -> Failure {
    let mention = Mention::option("input_allow_late", &["yes"]);
    let words = "SET input_allow_late = 'yes'".to_owned();
    invalid(message).0.with_mention(mention, words).into()
}
