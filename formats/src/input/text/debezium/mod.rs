//! Debezium's change events in JSON, as rows with an operation and a position.
//!
//! `event` finds the row in each form of record, and `position` its place in the source's log.
//! `encoding` decides how each column is written, and `value` decodes it to text, which is then
//! read as that of any other file.

mod encoding;
mod event;
mod position;
mod value;

use std::collections::HashMap;
use std::ops::Range;

use arrow::datatypes::Schema;
use serde_json::value::RawValue;
use upfuse_storage::{ColumnType, Error, Gap, Result};

use self::encoding::Encoding;
use self::event::{Event, Op, Record, member, scalar};
use self::value::{Placeholder, Refusal};
use super::json::{self, CellTable};
use super::read_text;
use crate::input::change_options::ChangeOptions;
use crate::input::column::type_of_field;
use crate::input::findings::{Findings, OP_COLUMN, POSITION_COLUMN, Truncation};
use crate::input::hints::WithOption;
use crate::input::names::{name_key, trim_name};
use crate::input::source::Source;
use crate::input::values::{Cell, Cells, Kind, Members};
use crate::input::{InputOptions, excerpt};

/// How the events of one file are read.
pub(super) struct Debezium {
    options: ChangeOptions,
    /// Columns by their keys, here and below.
    key: Vec<String>,
    ignored: Vec<String>,
    target: HashMap<String, ColumnType>,
    placeholder: Placeholder,
}

/// The pass over one chunk.
struct Reader<'a> {
    format: &'a Debezium,
    source: &'a Source,
    table: CellTable<'a>,
    findings: Findings,
    deletes: Vec<bool>,
    /// The last event's schema, which the next nearly always repeats.
    schema: Option<&'a str>,
    /// By column name as written, under that schema. `None` leaves the column out.
    encodings: HashMap<String, Option<Encoding>>,
}

impl Debezium {
    pub fn new(options: &InputOptions, target: Option<&Schema>) -> Self {
        let fields = target.iter().flat_map(|schema| schema.fields());
        let types =
            fields.filter_map(|field| Some((name_key(field.name()), type_of_field(field)?)));
        let keys = |names: &[String]| names.iter().map(|name| name_key(name)).collect();
        Self {
            options: options.changes.clone(),
            key: keys(&options.key),
            ignored: keys(&options.ignore_columns),
            target: types.collect(),
            placeholder: Placeholder::new(options.changes.placeholder.as_deref()),
        }
    }

    pub fn cells(&self, source: &Source, range: Range<u64>) -> Result<(Cells, Findings)> {
        let text = read_text(source, range.clone())?;
        let mut reader = Reader {
            format: self,
            source,
            table: CellTable::new(source, range.start),
            findings: Findings::default(),
            deletes: Vec::new(),
            schema: None,
            encodings: HashMap::new(),
        };
        json::for_each_record(source, range.start, &text, |offset, members| {
            match Record::parse(members).map_err(|what| source.error_at(offset, what))? {
                Record::Event(event) => reader.add(&event, offset)?,
                Record::Tombstone => reader.findings.tombstones += 1,
                Record::Other => {}
            }
            Ok(())
        })?;
        let (cells, mut findings) = (reader.table.finish(), reader.findings);
        findings.count(&cells, |row| reader.deletes[row]);
        Ok((cells, findings))
    }

    fn encoding(&self, name: &str, declared: Option<&Encoding>) -> Option<Encoding> {
        let key = name_key(trim_name(name));
        let option = self.options.encoded.iter().find(|(it, _)| *it == key);
        let chosen = Encoding::choose(option.map(|it| it.1), declared, self.target.get(&key));
        let is_stored_blindly = option.is_none() && declared.is_none() && !self.key.is_empty();
        let chosen = match chosen {
            Encoding::Plain(None) if is_stored_blindly => Encoding::Unknown,
            chosen => chosen,
        };
        (!self.ignored.contains(&key)).then_some(chosen)
    }

    fn is_key(&self, name: &str) -> bool {
        self.key.contains(&name_key(trim_name(name)))
    }

    /// An update that changes the key is also a delete of the old one.
    fn changes_key(&self, before: &Members<'_>, after: &Members<'_>) -> bool {
        let old = before.0.iter().filter(|(name, _)| self.is_key(name));
        let old: Vec<_> = old.filter(|(_, value)| value.get() != "null").collect();
        let differs = |(name, value): &&(_, &RawValue)| {
            member(after, AsRef::<str>::as_ref(name))
                .is_some_and(|new| scalar(new) != scalar(value))
        };
        old.len() == self.key.len() && old.iter().any(differs)
    }

    /// Where the source logs only the key of a delete, Debezium makes up zeros for NOT NULL columns.
    fn has_only_key(&self, before: &Members<'_>) -> bool {
        const ZEROS: [&str; 7] = [
            "",
            "0",
            "0.0",
            "false",
            "AA==",
            "[]",
            "1970-01-01T00:00:00Z",
        ];
        let is_zero = |text: &str| ZEROS.contains(&text.replace(".000000Z", "Z").as_str());
        let mut others = before.0.iter().filter(|(name, _)| !self.is_key(name));
        !self.key.is_empty() && others.all(|(_, it)| scalar(it).is_none_or(|text| is_zero(&text)))
    }
}

impl<'a> Reader<'a> {
    fn add(&mut self, event: &Event<'a>, offset: u64) -> Result<()> {
        let field = |name| member(&event.source, name).and_then(scalar);
        let table = field("table").map(|table| {
            let parts = [field("db"), field("schema"), Some(table)];
            Vec::from_iter(parts.into_iter().flatten()).join(".")
        });
        match (self.format.options.source_table.as_deref(), table) {
            (Some("*"), _) | (None, None) => {}
            (Some(_), None) => {
                let what = "the event does not name its table, so it cannot be chosen by ";
                let error = self.source.error_at(offset, what);
                return Err(error.with_option("source_table", &[]));
            }
            (_, Some(table)) => {
                if !self.findings.source_tables.contains(&table) {
                    self.findings.source_tables.insert(table.clone());
                }
                if !self.format.options.reads_table(&table) {
                    return Ok(());
                }
            }
        }
        let position = position::position(event, offset);
        let findings = &mut self.findings;
        findings.marked_events += u64::from(event.is_marked);
        findings.unmarked_events += u64::from(!event.is_marked);
        findings.events_without_schema += u64::from(event.schema.is_none());
        findings.events_without_position += u64::from(position.is_none());
        if let Some(position) = &position {
            position::add_to(&mut findings.span, event, position);
        }
        let ranked = |op| Some(format!("{}{}", position.as_ref()?, position::rank(op)));
        if event.op == Op::Truncate {
            let truncation = Truncation {
                position: ranked(Op::Truncate),
                rows_before: self.deletes.len() as u64,
            };
            findings.truncation = findings.truncation.take().max(Some(truncation));
            return Ok(());
        }
        self.take_schema(event.schema.map(RawValue::get));
        let (before, after) = (event.before.as_ref(), event.after.as_ref());
        let moves = |before: &&Members<'_>| {
            event.op == Op::Update && after.is_some_and(|it| self.format.changes_key(before, it))
        };
        let deleted = before.filter(|before| event.op == Op::Delete || moves(before));
        if let Some(before) = deleted {
            self.add_row(before, Op::Delete, Gap::Missing, ranked(Op::Delete), offset)?;
        }
        match after.filter(|_| event.op != Op::Delete) {
            Some(after) if deleted.is_some() || event.op == Op::Create => {
                self.add_row(after, Op::Create, Gap::Moved, ranked(Op::Create), offset)
            }
            Some(after) => self.add_row(after, event.op, Gap::Unchanged, ranked(event.op), offset),
            None => Ok(()),
        }
    }

    fn take_schema(&mut self, schema: Option<&'a str>) {
        if schema == self.schema {
            return;
        }
        self.schema = schema;
        self.encodings.clear();
        let parsed = schema.and_then(|schema| serde_json::from_str(schema).ok());
        for (name, declared) in parsed.iter().flat_map(encoding::columns) {
            self.declare(&name, Some(&declared));
        }
    }

    fn declare(&mut self, name: &str, declared: Option<&Encoding>) {
        let encoding = self.format.encoding(name, declared);
        if let Some(encoding) = &encoding {
            let column = (trim_name(name).to_owned(), encoding.column_type());
            if !self.findings.declared.contains(&column) {
                self.findings.declared.push(column);
            }
        }
        self.encodings.insert(name.to_owned(), encoding);
    }

    /// A placeholder in the row is a gap of the kind `unchanged`.
    fn add_row(
        &mut self,
        row: &Members<'_>,
        op: Op,
        unchanged: Gap,
        position: Option<String>,
        offset: u64,
    ) -> Result<()> {
        let has_only_key = op == Op::Delete && self.format.has_only_key(row);
        for (name, value) in &row.0 {
            if !self.encodings.contains_key(&**name) {
                self.declare(name, None);
            }
            let Some(Some(encoding)) = self.encodings.get(&**name) else {
                continue;
            };
            let cell = if has_only_key && !self.format.is_key(name) {
                Cell::NULL
            } else if self.format.placeholder.matches(value, encoding) {
                Cell::gap(unchanged)
            } else {
                let decoded = value::decode(value, encoding)
                    .map_err(|refusal| self.refused(offset, name, value, refusal))?;
                let cell = decoded.cell(self.table.text());
                cell.map_err(|what| self.table.bad_value(offset, name, &what))?
            };
            self.table.put(offset, name, cell)?;
        }
        for (name, text) in [
            (OP_COLUMN, Some(op.code())),
            (POSITION_COLUMN, position.as_deref()),
        ] {
            if let Some(text) = text {
                let cell = Cell::append(self.table.text(), text, Kind::Text);
                self.table.put(offset, name, cell)?;
            }
        }
        self.deletes.push(op == Op::Delete);
        self.table.end_row(offset)
    }

    fn refused(&self, offset: u64, name: &str, value: &RawValue, refusal: Refusal) -> Error {
        let value = excerpt(&scalar(value).unwrap_or_default());
        let error = |what| {
            let message = format!("{value} in the column {name} cannot be read: {what}");
            self.source.error_at(offset, message)
        };
        match refusal {
            Refusal::Invalid(what) => error(what),
            Refusal::Unclear(what, words) => {
                let pairs: Vec<_> = words.iter().map(|word| format!("{name}={word}")).collect();
                let pairs: Vec<_> = pairs.iter().map(String::as_str).collect();
                let error =
                    error(what).with_text(", and the event has no schema to tell; settle it with ");
                error.with_option("encoded", &pairs)
            }
        }
    }
}
