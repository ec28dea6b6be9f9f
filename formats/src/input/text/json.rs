//! JSON records: one array of objects, or objects one after another, on a line each or not.

use std::collections::HashMap;
use std::ops::Range;

use upfuse_storage::{Error, Gap, Result};

use super::{CHUNK_BYTES, read_text, record_too_long};
use crate::input::names::{name_key, trim_name};
use crate::input::source::{PASS_BYTES, Source};
use crate::input::values::{Cell, Cells, Members, json_cell};
use crate::input::{
    InputOptions, MAX_COLUMNS, MAX_NESTING, MAX_RECORD_BYTES, excerpt, too_many_columns,
};

/// A chunk has a cell for every key in every record, so records with few keys each are cut sooner.
const MAX_CHUNK_RECORDS: usize = 32 * 1024;
const MAX_CHUNK_CELLS: usize = 32 << 20;

const MISSING: Cell = Cell::gap(Gap::Missing);

/// Whether text with no telling name is JSON. A CSV header such as `[id],[name]` is not.
pub(super) fn looks_like_json(head: &[u8]) -> bool {
    let mut marks = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{' | b']'))
    )
}

/// Where we are between records.
#[derive(Clone, Copy, PartialEq)]
enum Between {
    Top,
    ArrayStart,
    AfterItem,
    AfterComma,
}

/// Follows brackets and strings, and leaves the rest of the grammar to the parser of each record.
struct Scanner {
    between: Between,
    /// How many records were `null`, if they may be.
    nulls: Option<u64>,
    /// The letters of a `null` that are still to come.
    rest_of_null: &'static [u8],
    depth: usize,
    in_string: bool,
    escaped: bool,
    record_start: u64,
    records: usize,
    chunk: Range<u64>,
    chunks: Vec<Range<u64>>,
}

/// Cuts the file into runs of whole records. Among changes a record may be `null`; those are counted.
pub(super) fn chunks(
    source: &Source,
    start: u64,
    options: &InputOptions,
) -> Result<(Vec<Range<u64>>, u64)> {
    let mut scanner = Scanner {
        between: Between::Top,
        nulls: options.changes.format.map(|_| 0),
        rest_of_null: b"",
        depth: 0,
        in_string: false,
        escaped: false,
        record_start: start,
        records: 0,
        chunk: start..start,
        chunks: Vec::new(),
    };
    for offset in (start..source.size()).step_by(PASS_BYTES as usize) {
        options.cancel.check()?;
        let bytes = source.read(offset..offset + PASS_BYTES)?;
        let scanned = scanner.scan(&bytes, offset);
        let too_long = scanner.depth > 0
            && offset + bytes.len() as u64 - scanner.record_start > MAX_RECORD_BYTES;
        if let Err((offset, what)) = scanned.and(if too_long {
            Err((scanner.record_start, record_too_long()))
        } else {
            Ok(())
        }) {
            return Err(source.error_at(offset, what));
        }
    }
    if scanner.depth > 0 || !scanner.rest_of_null.is_empty() {
        return Err(source.error_at(
            scanner.record_start,
            "this JSON record never ends; is the file cut short?",
        ));
    }
    if scanner.between != Between::Top {
        return Err(source.error_at(
            source.size(),
            "the JSON array never ends; is the file cut short?",
        ));
    }
    scanner.end_chunk();
    Ok((scanner.chunks, scanner.nulls.unwrap_or(0)))
}

impl Scanner {
    fn scan(&mut self, bytes: &[u8], base: u64) -> Result<(), (u64, String)> {
        for (offset, &byte) in (base..).zip(bytes) {
            if self.in_string {
                match byte {
                    b'\n' => {
                        return Err((
                            offset,
                            "this is not valid JSON: a string is not closed on its line".into(),
                        ));
                    }
                    _ if self.escaped => self.escaped = false,
                    b'\\' => self.escaped = true,
                    b'"' => self.in_string = false,
                    _ => {}
                }
            } else if self.depth > 0 {
                match byte {
                    b'"' => self.in_string = true,
                    b'{' | b'[' if self.depth > MAX_NESTING => {
                        return Err((
                            offset,
                            format!(
                                "a value nests more than {MAX_NESTING} levels deep, which is the \
                                 limit"
                            ),
                        ));
                    }
                    b'{' | b'[' => self.depth += 1,
                    b'}' | b']' if self.depth == 1 => self.end_record(offset + 1),
                    b'}' | b']' => self.depth -= 1,
                    _ => {}
                }
            } else if let [letter, rest @ ..] = self.rest_of_null {
                if byte != *letter {
                    return Err((offset, "this is not valid JSON: expected null".into()));
                }
                self.rest_of_null = rest;
            } else if !byte.is_ascii_whitespace() {
                self.step_between(byte, offset)?;
            }
        }
        Ok(())
    }

    fn step_between(&mut self, byte: u8, offset: u64) -> Result<(), (u64, String)> {
        use Between::{AfterComma, AfterItem, ArrayStart, Top};
        if let (Some(nulls), b'n', Top | ArrayStart | AfterComma) =
            (&mut self.nulls, byte, self.between)
        {
            *nulls += 1;
            (self.rest_of_null, self.record_start) = (b"ull", offset);
            self.between = if self.between == Top { Top } else { AfterItem };
            return Ok(());
        }
        self.between = match (self.between, byte) {
            (Top, b'{') => Top,
            (Top, b'[') => ArrayStart,
            (ArrayStart | AfterComma, b'{') => AfterItem,
            (ArrayStart | AfterItem, b']') => Top,
            (AfterItem, b',') => AfterComma,
            (AfterComma, b']') => {
                return Err((
                    offset,
                    "this is not valid JSON: a comma follows the last record".into(),
                ));
            }
            (AfterItem, _) => {
                return Err((
                    offset,
                    "this is not valid JSON: expected , or ] after a record".into(),
                ));
            }
            _ => {
                let found = excerpt(&String::from_utf8_lossy(&[byte]));
                return Err((
                    offset,
                    format!(
                        "expected a JSON object such as {{\"id\": 1}} for the next row, but \
                         found {found}"
                    ),
                ));
            }
        };
        if byte == b'{' {
            (self.depth, self.record_start) = (1, offset);
        }
        Ok(())
    }

    fn end_record(&mut self, end: u64) {
        if self.records == 0 {
            self.chunk.start = self.record_start;
        }
        (self.depth, self.chunk.end) = (0, end);
        self.records += 1;
        if end - self.chunk.start >= CHUNK_BYTES || self.records == MAX_CHUNK_RECORDS {
            self.end_chunk();
        }
    }

    fn end_chunk(&mut self) {
        if std::mem::take(&mut self.records) > 0 {
            self.chunks.push(self.chunk.clone());
        }
    }
}

/// Parses a run of records. Its columns are the keys that occur in it.
pub(super) fn cells(source: &Source, range: Range<u64>) -> Result<Cells> {
    let json = read_text(source, range.clone())?;
    let mut table = CellTable::new(source, range.start);
    table.text().reserve(json.len());
    for_each_record(source, range.start, &json, |offset, members| {
        for (name, value) in &members.0 {
            let cell = json_cell(value, table.text());
            let cell = cell.map_err(|what| table.bad_value(offset, name, &what))?;
            table.put(offset, name, cell)?;
        }
        table.end_row(offset)
    })?;
    Ok(table.finish())
}

/// Visits each record of `json`, which starts at `base` in the file, with its offset in the file.
pub(super) fn for_each_record<'a>(
    source: &Source,
    base: u64,
    json: &'a str,
    mut visit: impl FnMut(u64, Members<'a>) -> Result<()>,
) -> Result<()> {
    let mut offset = 0;
    while let Some(found) = memchr::memchr(b'{', &json.as_bytes()[offset..]) {
        let start = offset + found;
        let mut records =
            serde_json::Deserializer::from_str(&json[start..]).into_iter::<Members<'_>>();
        match records.next() {
            Some(Ok(members)) => visit(base + start as u64, members)?,
            Some(Err(error)) => {
                let (line, cause) = syntax_error(&json[start..], &error);
                let what = format!("this is not valid JSON: {cause}");
                return Err(source.error_at(base + (start + line) as u64, what));
            }
            None => break,
        }
        offset = start + records.byte_offset();
    }
    Ok(())
}

/// The offset of the line that is at fault, and the cause.
fn syntax_error(json: &str, error: &serde_json::Error) -> (usize, String) {
    let lines_above = json
        .split_inclusive('\n')
        .take(error.line().saturating_sub(1));
    let line = lines_above.map(str::len).sum::<usize>();
    let culprit = json
        .as_bytes()
        .get(line + error.column().saturating_sub(1)..);
    let culprit = culprit.unwrap_or_default();
    let message = error.to_string();
    let cause = match culprit.starts_with(b"NaN") || culprit.starts_with(b"Infinity") {
        true => "NaN and Infinity must be in quotes, or be written as null",
        false => message.split(" at line ").next().unwrap_or_default(),
    };
    (line, cause.to_owned())
}

/// Gathers the values of records by their keys. A key that a record leaves out is a gap.
pub(super) struct CellTable<'a> {
    source: &'a Source,
    /// The chunk's offset in the file.
    base: u64,
    cells: Cells,
    by_key: HashMap<String, usize>,
    /// The column after the last one that the present row has filled.
    next_column: usize,
}

impl<'a> CellTable<'a> {
    pub fn new(source: &'a Source, base: u64) -> Self {
        Self {
            source,
            base,
            cells: Cells::default(),
            by_key: HashMap::new(),
            next_column: 0,
        }
    }

    /// The text that cells point into.
    pub fn text(&mut self) -> &mut String {
        &mut self.cells.text
    }

    pub fn bad_value(&self, offset: u64, name: &str, what: &str) -> Error {
        let what = format!("the value of {}: {what}", excerpt(name));
        self.source.error_at(offset, what)
    }

    /// Adds a value to the present row, whose record is at `offset`.
    #[inline]
    pub fn put(&mut self, offset: u64, name: &str, cell: Cell) -> Result<()> {
        let cells = &mut self.cells;
        // Records nearly always repeat the keys of the first, in its order.
        let index = match cells.names.get(self.next_column) {
            Some(known) if known == name => self.next_column,
            _ => {
                let entry = self.by_key.entry(name_key(trim_name(name)));
                *entry.or_insert(cells.names.len())
            }
        };
        if index == cells.names.len() {
            if index == MAX_COLUMNS {
                return Err(too_many_columns(&self.source.name));
            }
            cells.names.push(trim_name(name).to_owned());
            cells.columns.push(Vec::new());
        }
        let (column, row) = (&mut cells.columns[index], cells.places.len());
        if column.len() > row {
            let name = excerpt(name);
            let what = format!("the record has the key {name} twice (letter case does not count)");
            return Err(self.source.error_at(offset, what));
        }
        column.resize(row, MISSING);
        column.push(cell);
        self.next_column = index + 1;
        Ok(())
    }

    pub fn end_row(&mut self, offset: u64) -> Result<()> {
        if self.cells.places.len() * self.cells.names.len() > MAX_CHUNK_CELLS {
            let what = "the records so far have too many different keys, and too few each, to be \
                read as a table";
            return Err(self.source.error_at(offset, what));
        }
        self.cells.places.push((offset - self.base) as u32);
        self.next_column = 0;
        Ok(())
    }

    pub fn finish(mut self) -> Cells {
        for column in &mut self.cells.columns {
            column.resize(self.cells.places.len(), MISSING);
        }
        self.cells
    }
}
