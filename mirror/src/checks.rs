//! What prevents mirroring: the source's own findings, and names that cannot be stored.

use std::collections::HashMap;

use upfuse_storage::TableName;

use super::apply::create_table;
use super::context::Context;
use super::source::{
    Inspection, Message, Problem, Result, Selection, Source, SourceTable, invalid,
};
use super::state::MirrorState;

/// Inspects the source. Tables that cannot be stored here are among the problems, not the tables.
pub(super) fn inspect(context: &Context, source: &dyn Source) -> Result<Inspection> {
    let inspection = inspect_with(
        context,
        source,
        context.selection.get_or_init(Selection::default),
    );
    context.warn_of_withheld();
    inspection
}

/// As `inspect`, before the mirror is claimed.
pub(super) fn inspect_with(
    context: &Context,
    source: &dyn Source,
    selection: &Selection,
) -> Result<Inspection> {
    let mut inspection = source.inspect()?;
    // A table may be withheld because of one that the source described after it.
    (inspection.tables).retain(|(table, _)| selection.has_table(&table.name));
    (inspection.problems).retain(|it| it.table.iter().all(|name| selection.has_table(name)));
    let transaction = context.storage.begin()?;
    transaction.act_as_owner();
    // Storage alone knows what it refuses, so each table is tried in a transaction that is dropped.
    let trial = format!("{}/trial", context.database);
    transaction.create_database(&trial)?;
    let empty = transaction.savepoint();
    let state = MirrorState::of(&transaction, &context.database)?.unwrap_or_default();
    let retries = !context.options.until_caught_up;
    (context.blocks).apply(&state.blocks, retries, &mut inspection);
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
        } else if let Err(error) = create_table(&transaction, &TableName::new(&trial, name), &table)
        {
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
    let is_unused = |pattern: &&String| {
        let has_column = |(table, _): &(SourceTable, u64)| {
            (table.columns.iter()).any(|it| selection.names_column(pattern, &table.name, &it.name))
        };
        // The columns of a table with a problem are not known.
        let mut blocked = whole.problems.iter().flat_map(|problem| &problem.table);
        !names(whole).any(|table| selection.exclusion_names_table(pattern, table))
            && !whole.tables.iter().any(has_column)
            && !blocked.any(|table| selection.may_name_column(pattern, table))
    };
    selection.excluded.iter().filter(is_unused).collect()
}

/// All selected tables, whether they can be mirrored or not.
pub(super) fn names(inspection: &Inspection) -> impl Iterator<Item = &String> {
    let valid = inspection.tables.iter().map(|(table, _)| &table.name);
    valid.chain(inspection.problems.iter().flat_map(|it| &it.table))
}

/// A refusal for each of the `patterns` given to `option` that matches no selected table.
pub(super) fn unknown_tables(
    inspection: &Inspection,
    selection: &Selection,
    option: &'static str,
    patterns: &[String],
) -> Vec<Refusal> {
    let is_unknown =
        |it: &&String| !names(inspection).any(|table| selection.names_table(it, table));
    let option = || Message::option_name(option);
    let refusal = |name: &String| Refusal {
        what: option().then(format!(
            " names {name}, which is not among the source's selected tables"
        )),
        fix: Message::from("correct ")
            .then(option())
            .then(", or check that the user may read that table"),
    };
    patterns.iter().filter(is_unknown).map(refusal).collect()
}

/// A misspelt exclusion would store what it was meant to keep out.
pub(super) fn unknown_exclusion(name: &str) -> Refusal {
    Refusal {
        what: Message::exclude(name).then(" names no table or table.column that the user can see"),
        fix: Message::from(format!(
            "correct it; a partition goes by its table's name. A pattern, such as '{name}*', may \
             match nothing yet"
        )),
    }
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
