//! What makes an input of changes more than one of rows: their operation and their order.
//!
//! Its columns are those of the source's table, then [`OP_COLUMN`], then [`POSITION_COLUMN`] if
//! the files say where each change is in the source's log.

mod dms;

use std::borrow::Cow;
use std::cmp::Ordering;

use arrow::datatypes::Schema;
use upfuse_storage::{ColumnType, Result};

pub(super) use self::dms::DmsFile;
use super::change_options::ChangeFormat;
use super::column::Column;
use super::findings::{Findings, OP_COLUMN, POSITION_COLUMN, Truncation};
use super::hints::WithOption;
use super::listing::{ListedFile, natural_order};
use super::log_span::LogSpan;
use super::names::name_key;
use super::text::{base_name, is_full_load};
use super::values::Notation;
use super::{Input, InputFile, InputOptions, invalid};

/// What an input of changes holds besides its rows.
#[derive(Default)]
pub struct Changes {
    /// Whether some row says that a value is unchanged, and does not give it.
    pub has_unchanged: bool,
    /// The last time that the source's table was emptied.
    pub truncation: Option<Truncation>,
    /// Whether to apply them though their order with earlier changes is wrong.
    pub allows_late: bool,
    /// One for each file, if DMS wrote them.
    pub(super) dms: Vec<DmsFile>,
}

impl Input {
    /// Each file's name, and its stretch of the source's log. Empty unless changes have positions.
    pub fn log_spans(&self) -> Result<Vec<(&str, LogSpan)>> {
        let has_positions = self.schema.index_of(POSITION_COLUMN).is_ok();
        let Some(changes) = self.changes.as_ref().filter(|_| has_positions) else {
            return Ok(Vec::new());
        };
        let mut spans = Vec::new();
        for (number, file) in self.files.iter().enumerate() {
            let span = match (changes.dms.get(number), file) {
                (Some(dms), _) => dms.span(file, number).map_err(self.reword)?,
                (None, InputFile::Text(text)) => text.findings().span.clone(),
                (None, _) => continue,
            };
            spans.push((file.name(), span));
        }
        Ok(spans)
    }
}

impl InputOptions {
    /// Whether files are read as the changes of Debezium or DMS.
    pub fn reads_changes(&self) -> bool {
        self.changes.format.is_some()
    }

    /// The order of two files of changes, which decides where the changes have no positions.
    pub fn change_order(&self, one: &ListedFile, other: &ListedFile) -> Ordering {
        let (one, other) = (&one.name, &other.name);
        match self.changes.format {
            // DMS names a file after its time, whichever folder it puts it in.
            Some(ChangeFormat::Dms) => (is_full_load(other).cmp(&is_full_load(one)))
                .then_with(|| natural_order(base_name(one), base_name(other))),
            _ => natural_order(one, other),
        }
    }
}

pub(super) fn in_order<'a>(
    listed: &'a [ListedFile],
    options: &InputOptions,
) -> Cow<'a, [ListedFile]> {
    let mut listed = Cow::from(listed);
    if options.reads_changes() {
        (listed.to_mut()).sort_by(|one, other| options.change_order(one, other));
    }
    listed
}

/// Checks that the files make one stream of changes, and gives `columns` their final form.
pub(super) fn describe(
    files: &[InputFile],
    columns: &mut Vec<Column>,
    options: &InputOptions,
    target: Option<&Schema>,
) -> Result<Option<Changes>> {
    let (mut changes, has_positions) = match options.changes.format {
        None => return Ok(None),
        Some(ChangeFormat::Debezium) => of_debezium(files, options, target)?,
        Some(ChangeFormat::Dms) => {
            let (dms, has_positions) = dms::describe(files, columns, options, target)?;
            let changes = Changes {
                dms,
                ..Changes::default()
            };
            (changes, has_positions)
        }
    };
    changes.allows_late = options.changes.allow_late;
    if changes.truncation.is_some() {
        options.note("the source's table was truncated, which removes all rows before that");
    }
    columns.retain(|column| column.key != OP_COLUMN && column.key != POSITION_COLUMN);
    let ours = std::iter::once(OP_COLUMN).chain(has_positions.then_some(POSITION_COLUMN));
    columns.extend(ours.map(text_column));
    Ok(Some(changes))
}

fn text_column(name: &str) -> Column {
    Column::new(name, ColumnType::String, Notation::default())
}

fn has_column(target: Option<&Schema>, key: &str) -> bool {
    let mut fields = target.iter().flat_map(|schema| schema.fields());
    fields.any(|field| name_key(field.name()) == key)
}

fn of_debezium(
    files: &[InputFile],
    options: &InputOptions,
    target: Option<&Schema>,
) -> Result<(Changes, bool)> {
    let mut findings = Vec::new();
    let mut all = Findings::default();
    for file in files {
        let (None, InputFile::Text(text)) = (file.column_names(), file) else {
            let name = file.name();
            return Err(invalid(format!(
                "{name} is not JSON, as Debezium's events are"
            )));
        };
        all.merge(text.findings());
        findings.push((file.name(), text.findings()));
    }
    let first = |has: fn(&Findings) -> bool| {
        let found = findings.iter().find(|(_, findings)| has(findings));
        found.map(|(name, _)| name)
    };
    let tables = Vec::from_iter(all.source_tables.iter().map(String::as_str));
    let mut read = tables.clone();
    read.retain(|table| options.changes.reads_table(table));
    match options.changes.source_table.as_deref() {
        _ if read.len() > 1 => {
            let message = "the events are of several tables; choose one with ";
            return Err(invalid(message).with_option("source_table", &read[..read.len().min(8)]));
        }
        Some(wanted) if !tables.is_empty() && all.marked_events + all.unmarked_events == 0 => {
            let tables = tables.join(", ");
            options.note(&format!(
                "no event is of the table {wanted}; they are of {tables:.600}"
            ));
        }
        _ => {}
    }
    if let Some(name) = first(|it| it.unmarked_events > 0) {
        if let Some(other) = first(|it| it.marked_events > 0) {
            return Err(invalid(format!(
                "{name} has a record that is no change event, and {other} has change events; each \
                 record needs op, __op or __deleted"
            )));
        }
        if let Some(name) = first(|it| it.tombstones > 0) {
            return Err(invalid(format!(
                "{name} has a null in place of a delete, which does not tell the key; have \
                 Debezium write deletes as records, with delete.tombstone.handling.mode=rewrite"
            )));
        }
    }
    let placed = first(|it| it.events_without_position < it.marked_events + it.unmarked_events);
    let unplaced = first(|it| it.events_without_position > 0);
    if let (Some(placed), Some(unplaced)) = (placed, unplaced) {
        return Err(invalid(format!(
            "{unplaced} has an event that does not give its position in the source's log, and \
             {placed} has one that does, so their order is unknown; apply them one after the other"
        )));
    }
    if target.is_none() && all.events_without_schema > 0 && options.changes.encoded.is_empty() {
        let note = "the events have no schema, so dates and times that are written as whole \
            numbers stay so";
        options.note_guess(note, "encoded");
    }
    let changes = Changes {
        has_unchanged: all.has_unchanged,
        truncation: all.truncation,
        ..Changes::default()
    };
    let has_positions =
        placed.is_some() || unplaced.is_none() && has_column(target, POSITION_COLUMN);
    Ok((changes, has_positions))
}
