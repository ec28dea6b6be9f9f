//! The statement that would create a table as it is.

use upfuse_formats::output::value_text;
use upfuse_storage::transaction::TableState;
use upfuse_storage::{ClusterTerm, ColumnDefinition, ColumnType, TableDefinition};

use crate::batches::with_zone;
use crate::context::Context;
use crate::scan;
use crate::system::DdlFormatter;

pub(crate) fn create_table_text(context: &Context, table: &TableState) -> String {
    let (formatter, definition) = (DdlFormatter(context), table.definition());
    let columns = definition.columns.iter();
    let mut elements: Vec<_> = columns.map(|one| column(formatter, one)).collect();
    let key = definition.primary_key.iter();
    let key = list(key.map(|name| formatter.name(name)));
    elements.extend(key.map(|key| format!("PRIMARY KEY ({key})")));
    let mut text = format!(
        "CREATE {}TABLE {} (\n  {}\n)",
        context.stored.map_or("", |_| "TEMPORARY "),
        formatter.name(&table.name().table),
        elements.join(",\n  ")
    );
    let last = table.last_auto_increment();
    if last > 0 && definition.columns.iter().any(|one| one.auto_increment) {
        text += &format!(" AUTO_INCREMENT={}", last.saturating_add(1));
    }
    text + &options(formatter, &definition)
}

fn list(items: impl Iterator<Item = String>) -> Option<String> {
    items.reduce(|list, item| list + ", " + &item)
}

fn column(formatter: DdlFormatter, column: &ColumnDefinition) -> String {
    let name = formatter.name(&column.name);
    let mut text = format!("{name} {}", formatter.column_type(column));
    text.extend((!column.nullable).then_some(" NOT NULL"));
    text.extend(column.auto_increment.then_some(" AUTO_INCREMENT"));
    if let Some(instant) = default_instant(formatter.0, column) {
        text += &format!(" DEFAULT '{instant}'");
    } else if let Some(default) = &column.default_sql {
        text += &format!(" DEFAULT {}", formatter.default(default));
    }
    text.extend((formatter.on_update(column)).map(|now| format!(" ON UPDATE {now}")));
    if let Some(comment) = &column.comment {
        text += &format!(" COMMENT {}", formatter.string(comment));
    }
    text
}

/// A constant time was read in the zone of the session that wrote it, and is shown in this one's.
fn default_instant(context: &Context, column: &ColumnDefinition) -> Option<String> {
    let value = column.default_value.as_ref();
    let value = value.filter(|_| column.column_type == ColumnType::Timestamp)?;
    value_text(&with_zone(value, &context.settings.zone), 0)
}

fn options(formatter: DdlFormatter, definition: &TableDefinition) -> String {
    let term = |term: &ClusterTerm| match term {
        ClusterTerm::Column(name) => formatter.name(name),
        ClusterTerm::Sql { text, .. } => formatter.stored(text),
        other => formatter.sql(&other.to_string()),
    };
    let mut text = String::new();
    text.extend(scan::is_random(definition).then_some(" ENGINE = RANDOM"));
    if let Some(key) = list(definition.cluster_by.iter().map(term)) {
        text += &format!(" CLUSTER BY ({key})");
    }
    if let Some(rows) = definition.row_per_block {
        text += &format!(" row_per_block = {rows}");
    }
    let version = definition.version_column.iter();
    let hints = definition.options.iter();
    let hints = hints.map(|(name, value)| (name.as_str(), value));
    for (name, value) in version.map(|name| ("version_column", name)).chain(hints) {
        if name != "engine" && !value.is_empty() {
            text += &format!(" {name} = {}", formatter.string(value));
        }
    }
    text
}
