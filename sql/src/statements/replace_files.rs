//! What `upfuse replace` does: upsert files by column name, creating the table if it is missing.

use std::sync::Arc;

use upfuse_formats::input::{Input, InputOptions};
use upfuse_storage::replace::WriteMode;
use upfuse_storage::transaction::Alteration;
use upfuse_storage::{
    ColumnDefinition, DuplicateKeys, PreparedWrite, TableDefinition, TableName, WriteReport,
};
use upfuse_syntax::{self as parse, Columns};

use super::matcher::Matcher;
use super::shape::{self, Shape, find_column};
use super::write::{self, Rows};
use super::{Run, catalog, create};
use crate::context::Context;
use crate::error::{Result, invalid, not_found};
use crate::{dml, system};

/// Called with the number of rows read so far, and the total if it is known.
pub type Progress = Arc<dyn Fn(u64, Option<u64>) + Send + Sync>;

/// A request to upsert files into a table, matching columns by name.
#[derive(Default)]
pub struct ReplaceFiles {
    /// `table` or `database.table`, without quotes.
    pub table: String,
    /// Paths or patterns; `-` is standard input.
    pub files: Vec<String>,
    /// How to read the files.
    pub input: InputOptions,
    /// The conflict key. If empty, it is the primary key.
    pub on: Vec<String>,
    /// The cluster key of a new table, as SQL. An existing table must have the same.
    pub cluster_by: Option<String>,
    /// Whether to find the matches and write nothing.
    pub dry_run: bool,
    /// Whether to stop before the commit, and return a [`PreparedWrite`].
    pub prepare: bool,
    /// An SQL condition. Input rows that meet it delete their match.
    pub delete_when: Option<String>,
    /// Whether the last row of a repeated key wins. Otherwise a repeat is an error.
    pub last_wins: bool,
    /// Whether to add the columns that the table lacks. Otherwise they are an error.
    pub add_columns: bool,
    /// Whether columns that the files lack keep their stored values, and not their defaults.
    pub update_only_given: bool,
    /// Called after each batch of the input.
    pub progress: Option<Progress>,
}

/// What a [`ReplaceFiles`] did.
pub struct ReplacedFiles {
    /// The counts of each stage; all zero for a write that was only prepared.
    pub report: WriteReport,
    /// The CREATE TABLE statement, if the table was missing.
    pub created: Option<String>,
    /// The columns that were added to the table.
    pub added_columns: Vec<String>,
    /// The write to commit, if [`ReplaceFiles::prepare`] asked for it.
    pub prepared: Option<PreparedWrite>,
}

pub(crate) fn replace_files(context: &Context, request: &ReplaceFiles) -> Result<ReplacedFiles> {
    let name = table_name(context, &request.table)?;
    let delete_when = request
        .delete_when
        .as_deref()
        .map(parse::expression)
        .transpose();
    let delete_when = delete_when.map_err(|failure| failure.at("--delete-when"))?;
    let stored = context
        .transaction
        .entry(&name)
        .map(|_| write::writable(context, &name))
        .transpose()?;
    if request.prepare && stored.is_none() {
        return Err(not_found(format!(
            "there is no table {name}, and --prepare creates none: create it first"
        )));
    }
    if request.on.is_empty()
        && stored
            .as_ref()
            .is_none_or(|stored| stored.primary_key.is_empty())
    {
        let reason = if stored.is_some() {
            "has no primary key"
        } else {
            "does not exist yet"
        };
        return Err(invalid(format!(
            "table {name} {reason}; name the key columns with --on"
        )));
    }
    let columns = stored.iter().flat_map(|stored| &stored.columns);
    let target =
        shape::file_target(columns.map(|column| (column.name.as_str(), &column.column_type)));
    let input = context.open_files(
        &request.files,
        &request.input,
        &[],
        stored.as_ref().map(|_| &target),
    )?;
    let given = TableDefinition::new(file_columns(&input));
    let files = request.files.join(", ");
    let keys = stored
        .as_ref()
        .filter(|_| request.on.is_empty())
        .map_or(&request.on, |stored| &stored.primary_key);
    if let Some(key) = keys.iter().find(|key| find_column(&given, key).is_none()) {
        let names: Vec<_> = given
            .columns
            .iter()
            .map(|column| column.name.as_str())
            .collect();
        return Err(not_found(format!(
            "{files}: the key column {key} is missing; the columns are {:.600}",
            names.join(", ")
        )));
    }

    let mut added_columns = Vec::new();
    match &stored {
        None => create_table(context, &name, given, request)?,
        Some(stored) => {
            check_cluster_key(&name, stored, request)?;
            let matcher = Matcher::new(&name, stored, &Columns::ByName, delete_when.as_ref());
            let is_new = |column: &ColumnDefinition| {
                find_column(stored, &column.name).is_none()
                    && !matcher.is_in_condition(&column.name)
            };
            for column in given.columns.into_iter().filter(is_new) {
                if !request.add_columns {
                    return Err(not_found(format!(
                        "{files}: table {name} has no column {}; --add-columns adds it",
                        column.name
                    )));
                }
                added_columns.push(column.name.clone());
                context.transaction.alter_table(
                    &name,
                    &Alteration::AddColumn {
                        column,
                        position: None,
                    },
                )?;
            }
        }
    }

    let definition = write::writable(context, &name)?;
    let mut rows = with_progress(input, request.progress.clone());
    let mut targets = Matcher::new(&name, &definition, &Columns::ByName, delete_when.as_ref())
        .targets(&rows.names())?;
    let run = if request.dry_run {
        Run::Explain
    } else {
        Run::Apply
    };
    if request.update_only_given && targets.iter().flatten().count() < definition.columns.len() {
        rows = dml::with_stored_columns(context, &name, keys, rows, &mut targets)?;
    }
    let shape = Shape::new(context, &name, &definition, &targets)?.with_delete_when(
        context,
        delete_when.as_ref(),
        &rows.schema,
    )?;
    let mut write = context.write_request(
        "REPLACE",
        WriteMode::Replace {
            keys: request.on.clone(),
        },
    );
    if request.last_wins {
        write.settings.duplicate_keys = DuplicateKeys::Last;
    }
    let (mut report, mut prepared) = (WriteReport::default(), None);
    if request.prepare {
        let write = shape.auto_increment.claim(write);
        prepared = Some(write::feed(rows, &shape, |changes| {
            context.transaction.prepare_write(&name, &write, changes)
        })?);
    } else {
        report = write::store(context, &name, write, rows, &shape, run)?;
    }
    let created = stored.is_none().then(|| context.transaction.table(&name));
    let created = created
        .transpose()?
        .map(|table| super::show_create::table(context, &table));
    Ok(ReplacedFiles {
        report,
        created,
        added_columns,
        prepared,
    })
}

/// The argument is `table` or `database.table`, not SQL, so it needs no quotes.
fn table_name(context: &Context, text: &str) -> Result<TableName> {
    let name = match text.split_once('.') {
        Some((database, table)) => {
            system::refuse_change(database)?;
            TableName::new(catalog::stored_database(context, database)?, table)
        }
        None => TableName::new(&context.settings.database, text),
    };
    Ok(name)
}

fn file_columns(input: &Input) -> Vec<ColumnDefinition> {
    let schema = input.schema();
    let columns = schema.fields().iter().zip(input.column_types());
    columns
        .map(|(field, column_type)| ColumnDefinition::new(field.name(), column_type))
        .collect()
}

fn create_table(
    context: &Context,
    name: &TableName,
    mut definition: TableDefinition,
    request: &ReplaceFiles,
) -> Result<()> {
    definition.primary_key.clone_from(&request.on);
    if let Some(text) = &request.cluster_by {
        definition.cluster_by = create::cluster_key(&definition, &parse::expression_list(text)?)?;
    }
    Ok(context.transaction.create_table(name, &definition)?)
}

/// The same command may be run again, but it never changes a table's cluster key in passing.
fn check_cluster_key(
    name: &TableName,
    stored: &TableDefinition,
    request: &ReplaceFiles,
) -> Result<()> {
    let Some(text) = &request.cluster_by else {
        return Ok(());
    };
    let spell = |terms: Vec<String>| terms.join(",").to_lowercase().replace([' ', '"'], "");
    let spell_terms = |terms: &[upfuse_storage::ClusterTerm]| {
        let text = |term: String| parse::Stored::read(&term).text.to_owned();
        spell(terms.iter().map(ToString::to_string).map(text).collect())
    };
    let current = if stored.cluster_by.is_empty() {
        spell(stored.primary_key.clone())
    } else {
        spell_terms(&stored.cluster_by)
    };
    if current
        == spell_terms(&create::cluster_key(
            stored,
            &parse::expression_list(text)?,
        )?)
    {
        return Ok(());
    }
    Err(invalid(format!(
        "table {name} exists with another cluster key; leave out --cluster-by, or run ALTER TABLE {name} CLUSTER BY ({text})"
    )))
}

fn with_progress(input: Arc<Input>, progress: Option<Progress>) -> Rows {
    let (total, mut read) = (input.row_count(), 0);
    let mut rows = Rows::of_files(input);
    if let Some(progress) = progress {
        rows.batches = Box::new(rows.batches.inspect(move |batch| {
            read += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
            progress(read, total);
        }));
    }
    rows
}
