//! SHOW in the shapes that MySQL's clients read by position and by pattern.

use arrow::array::{RecordBatch, StringViewArray};
use arrow::compute::kernels::comparison::ilike;
use upfuse_storage::{ColumnDefinition, ColumnType, TableDefinition, TableName};
use upfuse_syntax::{Filter, MySqlSubject, Privileges};

use crate::client::Client;
use crate::context::Context;
use crate::error::Result;
use crate::plan::definition_of;
use crate::statements::catalog;
use crate::system::standard::{self, COLLATION};
use crate::system::{self, DdlFormatter, Listing, processes};

const TABLE_STATUS: &str = "Name, Engine, Version, Row_format, Rows, Avg_row_length, Data_length, \
    Max_data_length, Index_length, Data_free, Auto_increment, Create_time, Update_time, \
    Check_time, Collation, Checksum, Create_options, Comment";
const TRIGGERS: &str = "Trigger, Event, Table, Statement, Timing, Created:time, sql_mode, Definer";
const EVENTS: &str = "Db, Name, Definer, Time zone, Type, Execute at:time, Interval value, \
    Interval field, Starts:time, Ends:time, Status, Originator:count";
const ROUTINES: &str =
    "Db, Name, Type, Language, Definer, Modified:time, Created:time, Security_type, Comment";

pub(super) fn run(
    context: &Context,
    subject: &MySqlSubject,
    filter: Option<&Filter>,
) -> Result<RecordBatch> {
    match subject {
        MySqlSubject::Variables => variables(context),
        MySqlSubject::Status => {
            let connected = processes(context, false)?.num_rows();
            Listing::of(&[()])
                .text("Variable_name", |()| "Threads_connected")
                .text("Value", |()| connected.to_string())
                .finish()
        }
        // What MySQL warns of is an error here, so there are only notes.
        MySqlSubject::Warnings => notes(&context.settings.notes.shown()),
        MySqlSubject::Errors => notes(&[]),
        MySqlSubject::Processes { full } => processes(context, *full),
        MySqlSubject::Indexes(name) => indexes(context, &context.resolve(name)),
        MySqlSubject::Charsets => headed(
            &standard::character_sets(context)?.project(&[0, 2, 1, 3])?,
            "Charset, Description, Default collation, Maxlen",
        ),
        MySqlSubject::Collations => headed(
            &standard::collations(context)?,
            "Collation, Charset, Id, Default, Compiled, Sortlen, Pad_attribute",
        ),
        MySqlSubject::Engines => headed(
            &standard::engines(context)?,
            "Engine, Support, Comment, Transactions, XA, Savepoints",
        ),
        MySqlSubject::TableStatus(database) => {
            let database = database.as_ref().unwrap_or(&context.settings.database);
            headed(&table_status(context, database, filter)?, TABLE_STATUS)
        }
        MySqlSubject::Privileges => Listing::of(&Vec::from_iter(Privileges::EVERY.names()))
            .text("Privilege", |name| name)
            .text("Context", |_| "")
            .text("Comment", |_| "")
            .finish(),
        MySqlSubject::Plugins => system::empty("Name, Status, Type, Library, License"),
        MySqlSubject::Triggers => no_programs(TRIGGERS),
        MySqlSubject::Events => no_programs(EVENTS),
        MySqlSubject::Routines => no_programs(ROUTINES),
    }
}

/// The same rows under other headings, which have commas between them.
fn headed(rows: &RecordBatch, headings: &str) -> Result<RecordBatch> {
    let columns = headings.split(", ").zip(rows.columns());
    let columns = columns.map(|(heading, values)| (heading, values.clone(), true));
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

fn no_programs(columns: &str) -> Result<RecordBatch> {
    system::empty(&format!(
        "{columns}, character_set_client, collation_connection, Database Collation"
    ))
}

/// Tools ask about one table at a time, so only those that LIKE allows are opened.
fn table_status(context: &Context, database: &str, filter: Option<&Filter>) -> Result<RecordBatch> {
    let database = match system::is_system(database) {
        true => database.to_owned(),
        false => catalog::stored_database(context, database)?,
    };
    let mut names = system::object_names(context, None)?;
    names.retain(|name| name.database == database);
    if let Some(Filter::Like(pattern)) = filter {
        let tables = StringViewArray::from_iter_values(names.iter().map(|name| &name.table));
        let flags = ilike(&tables, &StringViewArray::new_scalar(pattern))?;
        let mut flags = flags.values().iter();
        names.retain(|_| flags.next() == Some(true));
    }
    standard::table_status(context, names)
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
        .nulls("Cardinality:count, Sub_part:count, Packed")
        .text("Null", |_| "")
        .text("Index_type", |_| "BTREE")
        .text("Comment", |_| "")
        .text("Index_comment", |_| "")
        .text("Visible", |_| "YES")
        .nulls("Expression")
        .finish()
}

/// `full_of` is the table, if the statement says FULL.
pub(super) fn columns(
    context: &Context,
    definition: &TableDefinition,
    full_of: Option<&TableName>,
) -> Result<RecordBatch> {
    const WITHOUT_FULL: [usize; 6] = [0, 1, 3, 4, 5, 6];
    let is_key = |column: &ColumnDefinition| definition.primary_key.contains(&column.name);
    let is_version =
        |column: &ColumnDefinition| definition.version_column.as_ref() == Some(&column.name);
    let privileges = full_of.map_or(String::new(), |table| standard::privileges(context, table));
    let rows = Listing::of(&definition.columns)
        .text("Field", |column| &column.name)
        .text("Type", |column| DdlFormatter(context).listed_type(column))
        .optional_text("Collation", |column| {
            (column.column_type == ColumnType::String).then_some(COLLATION)
        })
        .text("Null", |column| if column.nullable { "YES" } else { "NO" })
        .text("Key", |column| if is_key(column) { "PRI" } else { "" })
        .optional_text("Default", |column| {
            DdlFormatter(context).listed_default(column)
        })
        .text("Extra", |column| match standard::extra(context, column) {
            extra if is_version(column) && !column.auto_increment => {
                format!("{extra} version").trim_start().to_owned()
            }
            extra => extra,
        })
        .text("Privileges", |_| &privileges)
        .text("Comment", |column| column.comment.as_deref().unwrap_or(""))
        .finish()?;
    Ok(if full_of.is_some() {
        rows
    } else {
        rows.project(&WITHOUT_FULL)?
    })
}
