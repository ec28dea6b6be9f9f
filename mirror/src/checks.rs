//! What prevents mirroring: the source's own findings, and names that cannot be stored.

use std::collections::HashMap;

use super::apply::create_table;
use super::blocks;
use super::context::Context;
use super::source::{
    Inspection, Message, Problem, Result, Selection, Source, SourceTable, invalid, is_same_name,
};
use super::state::MirrorState;

/// Inspects the source. Tables that cannot be stored here are among the problems, not the tables.
pub(super) fn inspect(context: &Context, source: &dyn Source) -> Result<Inspection> {
    let mut inspection = source.inspect()?;
    let transaction = context.storage.begin()?;
    transaction.act_as_owner();
    // Storage alone knows what it refuses, so each table is tried in a transaction that is dropped.
    let trial = format!("{}/trial", context.database);
    transaction.create_database(&trial)?;
    let empty = transaction.savepoint();
    let state = MirrorState::of(&transaction, &context.database)?.unwrap_or_default();
    blocks::apply(context, &state.blocks, &mut inspection);
    // Either of two such tables may be the one that is followed already, so both are named.
    let mut spellings = HashMap::<_, Vec<_>>::new();
    for (SourceTable { name, .. }, _) in &inspection.tables {
        spellings
            .entry(name.to_lowercase())
            .or_default()
            .push(name.clone());
    }
    for (table, rows) in std::mem::take(&mut inspection.tables) {
        let name = &table.name;
        transaction.restore(empty.clone());
        let (what, fix) = if let names @ [.., _, last] = &spellings[&name.to_lowercase()][..] {
            (
                format!(
                    "the names of tables {} differ only by case",
                    names.join(" and ")
                ),
                Message::from("rename one of them, or leave both out with ")
                    .then(Message::exclude(last)),
            )
        } else if let Err(error) = create_table(&transaction, &trial, &table) {
            (
                format!("table {name} cannot be stored: {error}"),
                Message::from("change it, or use ")
                    .then(Message::exclude(&format!("{name}.COLUMN")))
                    .then(" or ")
                    .then(Message::exclude(name)),
            )
        } else {
            inspection.tables.push((table, rows));
            continue;
        };
        let table = Some(table.name);
        inspection.problems.push(Problem { table, what, fix });
    }
    Ok(inspection)
}

/// The exclusions that leave out nothing, given an inspection that was made without them.
pub(super) fn unused_exclusions<'a>(
    whole: &Inspection,
    selection: &'a Selection,
) -> Vec<&'a String> {
    let has_column = |table: &SourceTable, path: &str| {
        let mut columns = table.columns.iter();
        columns.any(|column| is_same_name(&format!("{}.{}", table.name, column.name), path))
    };
    // The columns of a table with a problem are not known.
    let may_be_in = |table: &String, path: &str| {
        let prefix = format!("{}.", table.to_lowercase());
        path.to_lowercase().starts_with(&prefix)
    };
    let is_unused = |name: &&String| {
        let mut blocked = whole.problems.iter().flat_map(|problem| &problem.table);
        !has_table(whole, name)
            && !whole
                .tables
                .iter()
                .any(|(table, _)| has_column(table, name))
            && !blocked.any(|table| may_be_in(table, name))
    };
    selection.excluded.iter().filter(is_unused).collect()
}

fn has_table(inspection: &Inspection, name: &str) -> bool {
    let valid = inspection.tables.iter().map(|(table, _)| &table.name);
    let blocked = inspection
        .problems
        .iter()
        .flat_map(|problem| &problem.table);
    let mut all = valid.chain(blocked);
    all.any(|table| is_same_name(table, name))
}

/// A refusal for each of the `names` given to `option` that is no selected table.
pub(super) fn unknown_tables(
    inspection: &Inspection,
    option: &'static str,
    names: &[String],
) -> Vec<Refusal> {
    let unknown = names.iter().filter(|name| !has_table(inspection, name));
    let option = || Message::option_name(option);
    let refusal = |name: &String| Refusal {
        what: option().then(format!(
            " names {name}, which is not among the source's selected tables"
        )),
        fix: Message::from("correct ")
            .then(option())
            .then(", or check that the user may read that table"),
    };
    unknown.map(refusal).collect()
}

/// One reason not to mirror: a problem of the source, or of the options.
#[derive(PartialEq)]
pub(super) struct Refusal {
    what: Message,
    fix: Message,
}

impl From<Problem> for Refusal {
    fn from(Problem { what, fix, .. }: Problem) -> Self {
        let what = what.into();
        Self { what, fix }
    }
}

/// Fails with all of the reasons, each once, if there are any.
pub(super) fn refuse(
    context: &Context,
    reasons: impl IntoIterator<Item = impl Into<Refusal>>,
) -> Result<()> {
    let mut distinct: Vec<Refusal> = Vec::new();
    for reason in reasons.into_iter().map(Into::into) {
        if !distinct.contains(&reason) {
            distinct.push(reason);
        }
    }
    if distinct.is_empty() {
        return Ok(());
    }
    let mut message = Message::from(format!("cannot mirror {}:", context.endpoint));
    for Refusal { what, fix } in distinct {
        message = message
            .then("\n  - ")
            .then(what)
            .then("\n    fix: ")
            .then(fix);
    }
    Err(invalid(message))
}
