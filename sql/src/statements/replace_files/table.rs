//! Fits the table to the files: creates it, adds columns to it, or says why it does not fit.

use std::borrow::Cow;

use datafusion::sql::sqlparser::ast::Expr;
use upfuse_formats::input::{Input, POSITION_COLUMN};
use upfuse_storage::error::{Detail, Mention};
use upfuse_storage::transaction::Alteration;
use upfuse_storage::{ColumnDefinition, TableDefinition, TableName};
use upfuse_syntax::{self as parse, Columns};

use super::request::ReplaceFiles;
use crate::context::Context;
use crate::error::{Failure, Result, invalid, no_column, not_found};
use crate::statements::{catalog, create};
use crate::system;
use crate::write::{ColumnMatcher, find_column, is_change_marker, mark_untyped, writable};

/// The text is `table` or `database.table`, not SQL, so it needs no quotes.
pub(super) fn name(context: &Context, text: &str) -> Result<TableName> {
    let name = match text.split_once('.') {
        Some((database, table)) => {
            system::refuse_change(database)?;
            TableName::new(catalog::stored_database(context, database)?, table)
        }
        None => TableName::new(&context.settings.database, text),
    };
    Ok(name)
}

/// The table's definition; `None` if it is to be created.
pub(super) fn stored(
    context: &Context,
    name: &TableName,
    request: &ReplaceFiles,
) -> Result<Option<TableDefinition>> {
    match context.transaction.entry(name) {
        Some(_) => writable(context, name).map(Some),
        None if request.prepare => Err(not_found(format!("there is no table {name}, and "))
            .with_option("prepare")
            .with_text(" creates none: create it first")
            .with_detail(Detail::Table)),
        None => Ok(None),
    }
}

/// The key that the request names, or else the primary key.
pub(super) fn conflict_key<'a>(
    name: &TableName,
    stored: Option<&'a TableDefinition>,
    request: &'a ReplaceFiles,
) -> Result<&'a [String]> {
    let reason = match stored {
        _ if !request.on.is_empty() => return Ok(&request.on),
        Some(stored) if !stored.primary_key.is_empty() => return Ok(&stored.primary_key),
        Some(_) => "has no primary key",
        None => "does not exist yet",
    };
    Err(invalid(format!("table {name} {reason}; name the key columns with ")).with_option("on"))
}

/// The request, with the key that changes are read for.
pub(super) fn with_key<'a>(
    context: &Context,
    request: &'a ReplaceFiles,
) -> Result<Cow<'a, ReplaceFiles>> {
    if !request.input.reads_changes() {
        return Ok(Cow::Borrowed(request));
    }
    let name = name(context, &request.table)?;
    let stored = stored(context, &name, request)?;
    let mut keyed = request.clone();
    keyed.input.key = conflict_key(&name, stored.as_ref(), request)?.to_vec();
    Ok(Cow::Owned(keyed))
}

/// The files' columns, which must include `key`. A new table keeps the positions of changes, unless
/// it is to have versions of its own.
pub(super) fn of_files(
    input: &Input,
    is_new: bool,
    key: &[String],
    request: &ReplaceFiles,
) -> Result<TableDefinition> {
    let schema = input.schema();
    let names = || schema.fields().iter().map(|field| field.name().as_str());
    let keeps_positions = is_new
        && request
            .version_column
            .as_deref()
            .is_none_or(|it| it == POSITION_COLUMN);
    let is_kept =
        |name| !is_change_marker(input, name) || keeps_positions && name == POSITION_COLUMN;
    let columns = names().zip(input.column_types());
    let columns = columns.filter(|(name, _)| is_kept(name));
    let columns = columns.map(|(name, column_type)| ColumnDefinition::new(name, column_type));
    let mut definition = TableDefinition::new(columns.collect());
    mark_untyped(&mut definition, input);
    match key
        .iter()
        .find(|column| find_column(&definition, column).is_none())
    {
        None => Ok(definition),
        Some(missing) => {
            let failure = no_column(format!(
                "{}: the key column {missing} is missing; the columns are {:.600}",
                request.files.join(", "),
                names().collect::<Vec<_>>().join(", ")
            ));
            let failure = match input.assumed_header(|_| false) {
                Some(_) => with_value(
                    failure.with_text("; if the first row holds values, use "),
                    "header",
                    "no",
                ),
                None => failure,
            };
            let advice =
                failure.with_text("; if the key is the unnamed index of a pandas frame, use ");
            Err(with_value(advice, "index_column", missing))
        }
    }
}

/// Appends an option with its value.
fn with_value(failure: Failure, option: &'static str, value: &str) -> Failure {
    let words = format!("{option} = {}", parse::quote_string(value));
    let mention = Mention::option(option, &[value]);
    failure.0.with_mention(mention, words).into()
}

pub(super) fn create(
    context: &Context,
    name: &TableName,
    mut definition: TableDefinition,
    input: &Input,
    request: &ReplaceFiles,
) -> Result<()> {
    definition.primary_key.clone_from(&request.on);
    let positions = input
        .changes()
        .and(find_column(&definition, POSITION_COLUMN));
    let positions = positions.map(|_| POSITION_COLUMN.to_owned());
    definition.version_column = request.version_column.clone().or(positions);
    if let Some(text) = &request.cluster_by {
        definition.cluster_by = create::cluster_key(&definition, &parse::expression_list(text)?)?;
    }
    Ok(context.transaction.create_table(name, &definition)?)
}

/// Adds the columns of `given` that the table lacks, and returns their names.
pub(super) fn add_columns(
    context: &Context,
    name: &TableName,
    stored: &TableDefinition,
    given: TableDefinition,
    delete_when: Option<&Expr>,
    request: &ReplaceFiles,
) -> Result<Vec<String>> {
    let matcher = ColumnMatcher::new(name, stored, &Columns::ByName, delete_when);
    let is_new = |column: &ColumnDefinition| {
        find_column(stored, &column.name).is_none() && !matcher.is_in_condition(&column.name)
    };
    let mut added = Vec::new();
    for column in given.columns.into_iter().filter(is_new) {
        if !request.add_columns {
            let files = request.files.join(", ");
            let message = format!("{files}: table {name} has no column {}; ", column.name);
            let failure = no_column(message).with_option("add_columns");
            let failure = with_value(
                failure.with_text(" adds it, and "),
                "ignore_columns",
                &column.name,
            );
            return Err(failure.with_text(" leaves it out"));
        }
        added.push(column.name.clone());
        let alteration = Alteration::AddColumn {
            column,
            position: None,
        };
        context.transaction.alter_table(name, &alteration)?;
    }
    Ok(added)
}

/// As with the cluster key, a request only confirms the version column of a table that exists.
pub(super) fn check_version_column(
    name: &TableName,
    stored: &TableDefinition,
    request: &ReplaceFiles,
) -> Result<()> {
    let Some(wanted) = &request.version_column else {
        return Ok(());
    };
    let has = match &stored.version_column {
        Some(column) if find_column(stored, column) == find_column(stored, wanted) => return Ok(()),
        Some(column) => format!("the version column {column}"),
        None => "no version column".to_owned(),
    };
    Err(
        invalid(format!("table {name} exists with {has}; leave out "))
            .with_option("version_column")
            .with_text(format_args!(
                ", or run ALTER TABLE {name} SET OPTIONS (version_column = {})",
                parse::quote_string(wanted)
            )),
    )
}

/// The same request may be run again, but it never changes a table's cluster key as a side effect.
pub(super) fn check_cluster_key(
    name: &TableName,
    stored: &TableDefinition,
    request: &ReplaceFiles,
) -> Result<()> {
    let Some(text) = &request.cluster_by else {
        return Ok(());
    };
    let normalized = |terms: Vec<String>| terms.join(",").to_lowercase().replace([' ', '"'], "");
    let normalized_terms = |terms: &[upfuse_storage::ClusterTerm]| {
        let text = |term: String| parse::Stored::read(&term).text.to_owned();
        normalized(terms.iter().map(ToString::to_string).map(text).collect())
    };
    let current = if stored.cluster_by.is_empty() {
        normalized(stored.primary_key.clone())
    } else {
        normalized_terms(&stored.cluster_by)
    };
    if current
        == normalized_terms(&create::cluster_key(
            stored,
            &parse::expression_list(text)?,
        )?)
    {
        return Ok(());
    }
    Err(invalid(format!(
        "table {name} exists with another cluster key; leave out "
    ))
    .with_option("cluster_by")
    .with_text(format_args!(
        ", or run ALTER TABLE {name} CLUSTER BY ({text})"
    )))
}
