//! SHOW in the shapes that MySQL's clients read by position and by pattern.

use arrow::array::RecordBatch;
use upfuse_storage::{ColumnDefinition, ColumnType, TableDefinition, TableName};
use upfuse_syntax::MySqlSubject;

use crate::client::Client;
use crate::context::Context;
use crate::error::Result;
use crate::plan::definition_of;
use crate::system::{DdlFormatter, Listing, processes};

const CHARSET: &str = "utf8mb4";
const COLLATION: &str = "utf8mb4_bin";

pub(super) fn run(context: &Context, subject: &MySqlSubject) -> Result<RecordBatch> {
    let one = || Listing::of(&[()]);
    match subject {
        MySqlSubject::Variables => variables(context),
        MySqlSubject::Status => {
            let connected = processes(context, false)?.num_rows();
            one()
                .text("Variable_name", |()| "Threads_connected")
                .text("Value", |()| connected.to_string())
                .finish()
        }
        // What MySQL warns of is an error here, so there are only notes.
        MySqlSubject::Warnings => notes(&context.settings.notes.shown()),
        MySqlSubject::Errors => notes(&[]),
        MySqlSubject::Processes { full } => processes(context, *full),
        MySqlSubject::Indexes(name) => indexes(context, &context.resolve(name)),
        MySqlSubject::Charsets => one()
            .text("Charset", |()| CHARSET)
            .text("Description", |()| "UTF-8 Unicode")
            .text("Default collation", |()| COLLATION)
            .count("Maxlen", |()| 4)
            .finish(),
        MySqlSubject::Collations => one()
            .text("Collation", |()| COLLATION)
            .text("Charset", |()| CHARSET)
            .count("Id", |()| 46)
            .text("Default", |()| "Yes")
            .text("Compiled", |()| "Yes")
            .count("Sortlen", |()| 1)
            .finish(),
    }
}

fn notes(texts: &[String]) -> Result<RecordBatch> {
    /// MySQL's code for a message that has none of its own.
    const ER_UNKNOWN_ERROR: u64 = 1105;
    Listing::of(texts)
        .text("Level", |_| "Note")
        .count("Code", |_| ER_UNKNOWN_ERROR)
        .text("Message", |text| text)
        .finish()
}

fn variables(context: &Context) -> Result<RecordBatch> {
    let own = context.settings.list().into_iter();
    let mut variables: Vec<_> = own.map(|setting| (setting.name, setting.value)).collect();
    variables.extend(context.settings.client.iter().flat_map(Client::variables));
    variables.sort();
    Listing::of(&variables)
        .text("Variable_name", |(name, _)| name)
        .text("Value", |(_, value)| value)
        .finish()
}

/// The primary key is the only index.
fn indexes(context: &Context, name: &TableName) -> Result<RecordBatch> {
    let key = definition_of(context, name)?.primary_key;
    let parts: Vec<_> = (1..).zip(key).collect();
    Listing::of(&parts)
        .text("Table", |_| &name.table)
        .count("Non_unique", |_| 0)
        .text("Key_name", |_| "PRIMARY")
        .count("Seq_in_index", |(position, _)| *position)
        .text("Column_name", |(_, column)| column)
        .text("Collation", |_| "A")
        .optional_count("Cardinality", |_| None)
        .optional_count("Sub_part", |_| None)
        .optional_text("Packed", |_| None::<&str>)
        .text("Null", |_| "")
        .text("Index_type", |_| "BTREE")
        .text("Comment", |_| "")
        .text("Index_comment", |_| "")
        .finish()
}

pub(super) fn columns(
    context: &Context,
    definition: &TableDefinition,
    full: bool,
) -> Result<RecordBatch> {
    const WITHOUT_FULL: [usize; 6] = [0, 1, 3, 4, 5, 6];
    let is_key = |column: &ColumnDefinition| definition.primary_key.contains(&column.name);
    let is_version =
        |column: &ColumnDefinition| definition.version_column.as_ref() == Some(&column.name);
    let rows = Listing::of(&definition.columns)
        .text("Field", |column| &column.name)
        .text("Type", |column| DdlFormatter(context).column_type(column))
        .optional_text("Collation", |column| {
            (column.column_type == ColumnType::String).then_some(COLLATION)
        })
        .text("Null", |column| if column.nullable { "YES" } else { "NO" })
        .text("Key", |column| if is_key(column) { "PRI" } else { "" })
        .optional_text("Default", |column| {
            DdlFormatter(context).listed_default(column)
        })
        .text("Extra", |column| {
            match (column.auto_increment, is_version(column)) {
                (true, _) => "auto_increment",
                (_, true) => "version",
                _ => "",
            }
        })
        .text("Privileges", |_| "select,insert,update")
        .text("Comment", |column| column.comment.as_deref().unwrap_or(""))
        .finish()?;
    Ok(if full {
        rows
    } else {
        rows.project(&WITHOUT_FULL)?
    })
}
