//! JSON records: one array of objects, or objects one after another, on a line each or not.

use std::collections::HashMap;
use std::ops::Range;

use upfuse_storage::Result;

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
    depth: usize,
    in_string: bool,
    escaped: bool,
    record_start: u64,
    records: usize,
    chunk: Range<u64>,
    chunks: Vec<Range<u64>>,
}

/// Cuts the file into runs of whole records.
pub(super) fn chunks(
    source: &Source,
    start: u64,
    options: &InputOptions,
) -> Result<Vec<Range<u64>>> {
    let mut scanner = Scanner {
        between: Between::Top,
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
    if scanner.depth > 0 {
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
    Ok(scanner.chunks)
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
            } else if !byte.is_ascii_whitespace() {
                self.step_between(byte, offset)?;
            }
        }
        Ok(())
    }

    fn step_between(&mut self, byte: u8, offset: u64) -> Result<(), (u64, String)> {
        use Between::{AfterComma, AfterItem, ArrayStart, Top};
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
    let fault = |offset: usize, what: String| source.error_at(range.start + offset as u64, what);
    let json = read_text(source, range.clone())?;
    let mut cells = Cells {
        text: String::with_capacity(json.len()),
        ..Cells::default()
    };
    let mut by_key: HashMap<String, usize> = HashMap::new();
    let mut offset = 0;
    while let Some(found) = memchr::memchr(b'{', &json.as_bytes()[offset..]) {
        let (start, row) = (offset + found, cells.places.len());
        let mut records =
            serde_json::Deserializer::from_str(&json[start..]).into_iter::<Members<'_>>();
        let members = match records.next() {
            Some(Ok(members)) => members,
            Some(Err(error)) => {
                let lines_above = json[start..]
                    .split_inclusive('\n')
                    .take(error.line().saturating_sub(1));
                let cause = error.to_string();
                let cause = cause.split(" at line ").next().unwrap_or_default();
                let line = start + lines_above.map(str::len).sum::<usize>();
                let culprit = json
                    .as_bytes()
                    .get(line + error.column().saturating_sub(1)..)
                    .unwrap_or_default();
                let is_float = culprit.starts_with(b"NaN") || culprit.starts_with(b"Infinity");
                let cause = if is_float {
                    "NaN and Infinity must be in quotes, or be written as null"
                } else {
                    cause
                };
                return Err(fault(line, format!("this is not valid JSON: {cause}")));
            }
            None => break,
        };
        offset = start + records.byte_offset();
        for (position, (name, value)) in members.0.iter().enumerate() {
            // Records nearly always repeat the keys of the first, in its order.
            let index = if cells.names.get(position).is_some_and(|known| known == name) {
                position
            } else {
                *by_key
                    .entry(name_key(trim_name(name)))
                    .or_insert(cells.names.len())
            };
            if index == cells.names.len() {
                if index == MAX_COLUMNS {
                    return Err(too_many_columns(&source.name));
                }
                cells.names.push(trim_name(name).to_owned());
                cells.columns.push(Vec::new());
            }
            let column = &mut cells.columns[index];
            if column.len() > row {
                return Err(fault(
                    start,
                    format!(
                        "the record has the key {} twice (letter case does not count)",
                        excerpt(name)
                    ),
                ));
            }
            column.resize(row, Cell::NULL);
            column.push(
                json_cell(value, &mut cells.text).map_err(|what| {
                    fault(start, format!("the value of {}: {what}", excerpt(name)))
                })?,
            );
        }
        if row * cells.names.len() > MAX_CHUNK_CELLS {
            return Err(fault(
                start,
                "the records so far have too many different keys, and too \
                few each, to be read as a table"
                    .into(),
            ));
        }
        cells.places.push(start as u32);
    }
    cells
        .columns
        .iter_mut()
        .for_each(|column| column.resize(cells.places.len(), Cell::NULL));
    Ok(cells)
}
