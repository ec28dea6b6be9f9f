//! Files whose values are text until we decide otherwise: CSV, JSON and Excel sheets.
//!
//! Each is cut into chunks of whole records, and each format turns a chunk into [`Cells`]. Chunks
//! are read twice, once to decide the types and once to convert, and never all held in memory.
//! (A sheet is: it has a million rows at most, and cannot be entered in the middle.)

mod debezium;
mod delimited;
mod dialect;
mod dms;
mod encoding;
mod header;
mod json;
mod records;
mod sheet;
mod title;

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt8Array, new_null_array};
use arrow::datatypes::Schema;
use rayon::prelude::*;
use upfuse_storage::{Error, Gap, Result};

use self::debezium::Debezium;
use self::delimited::Delimited;
pub(super) use self::dms::{DMS_OP, DMS_TIME, base_name, is_dms_time, is_full_load};
use self::encoding::read_text;
use self::header::Header;
use self::sheet::Sheet;
use super::change_options::ChangeFormat;
use super::column::Column;
use super::findings::Findings;
use super::hints::WithOption;
use super::names::name_key;
use super::options::FileFormat;
use super::source::Source;
use super::values::{Cell, Cells, Evidence, Inference, Look, convert};
use super::{InputOptions, MAX_RECORD_BYTES, excerpt, invalid};

/// About 64k rows of a typical table, and as many bytes of a wide one.
const CHUNK_BYTES: u64 = 4 << 20;

/// About how many chunks type inference holds at once, however many cores there are.
const MAX_PARALLEL_CHUNKS: usize = 8;

pub(super) struct TextFile {
    source: Source,
    layout: Layout,
    /// The rows of each chunk, known after type inference.
    rows: Vec<u64>,
    /// The columns of the header that type inference kept.
    names: Vec<String>,
    findings: Findings,
}

enum Layout {
    Delimited(Delimited, Vec<Range<u64>>),
    Json(Vec<Range<u64>>),
    Debezium(Box<Debezium>, Vec<Range<u64>>),
    Sheet(Sheet),
}

impl TextFile {
    pub fn open(
        source: Source,
        format: Option<FileFormat>,
        options: &InputOptions,
        target: Option<&Schema>,
    ) -> Result<Self> {
        let file = |source, layout| Self {
            source,
            layout,
            rows: Vec::new(),
            names: Vec::new(),
            findings: Findings::default(),
        };
        if format == Some(FileFormat::Xlsx) {
            let sheet = Sheet::read(&source, options, target)?;
            return Ok(file(source, Layout::Sheet(sheet)));
        }
        let (source, start) = encoding::to_utf8(source, options)?;
        if options.changes.format == Some(ChangeFormat::Debezium) {
            let (chunks, tombstones) = json::chunks(&source, start, options)?;
            let events = Box::new(Debezium::new(options, target));
            let mut file = file(source, Layout::Debezium(events, chunks));
            file.findings.tombstones = tombstones;
            return Ok(file);
        }
        let is_json = match format {
            Some(format) => format == FileFormat::Json,
            None => json::looks_like_json(&source.read(start..start + 4096)?),
        };
        let layout = if is_json {
            Layout::Json(json::chunks(&source, start, options)?.0)
        } else {
            let (table, start) = dialect::detect(&source, start, options, target)?;
            let mut chunks = Vec::new();
            let mut offset = start;
            while offset < source.size() {
                options.cancel.check()?;
                let end = table.dialect.end_of_records(&source, offset, CHUNK_BYTES)?;
                chunks.push(offset..end);
                offset = end;
            }
            Layout::Delimited(table, chunks)
        };
        Ok(file(source, layout))
    }

    pub fn name(&self) -> &str {
        &self.source.name
    }

    /// The columns that every row has. JSON has no such list: a record may leave keys out.
    pub fn header(&self) -> Option<&[String]> {
        self.layout.header().map(|_| self.names.as_slice())
    }

    /// Whether its first row was taken for the header, though it would do as a row of values.
    pub fn assumes_header(&self, refuses_words: impl Fn(&str) -> bool) -> bool {
        self.layout.header().is_some_and(|header| {
            let names = header.names.iter().enumerate();
            let mut given = names.filter(|(index, _)| !header.unnamed.contains(index));
            header.is_assumed
                && !given.any(|(_, name)| Look::of(name) == Look::Word && refuses_words(name))
        })
    }

    /// Known after type inference.
    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    pub fn uses_semicolons(&self) -> bool {
        matches!(&self.layout, Layout::Delimited(table, _) if table.dialect.delimiter == b';')
    }

    pub fn part_rows(&self) -> Vec<u64> {
        self.rows.clone()
    }

    /// Looks at every value. Returns what each chunk says of each of its columns, in file order.
    pub fn infer(&mut self, inference: &Inference<'_>) -> Result<Vec<(String, Evidence)>> {
        let options = inference.options;
        let infer_chunk = |chunk: usize| {
            options.cancel.check()?;
            let (cells, found) = self.cells(chunk)?;
            let names = cells.names.iter().enumerate();
            let kept = names.filter(|(_, name)| !options.ignores(name));
            let findings = kept.map(|(index, name)| {
                (
                    name.clone(),
                    inference.column(&name_key(name), chunk, cells.column(index)),
                )
            });
            Ok((
                cells.places.len() as u64,
                found,
                findings.collect::<Vec<_>>(),
            ))
        };
        let header = self.layout.header();
        let mut columns: Vec<(String, Evidence)> = header
            .iter()
            .flat_map(|header| &header.names)
            .filter(|name| !options.ignores(name))
            .map(|name| (name.clone(), Evidence::default()))
            .collect();
        let mut all_found = Findings::default();
        let mut rows = Vec::new();
        // In rounds, so that the first error in the file is the one reported, and soon.
        let all: Vec<usize> = (0..self.layout.chunks()).collect();
        for round in all.chunks(64) {
            let inferred: Vec<Result<_>> = match round {
                [only] => vec![infer_chunk(*only)],
                _ => round
                    .par_iter()
                    .with_min_len(round.len() / MAX_PARALLEL_CHUNKS)
                    .map(|&chunk| infer_chunk(chunk))
                    .collect(),
            };
            for chunk in inferred {
                let (count, found, findings) = chunk?;
                all_found.merge(&found);
                rows.push(count);
                if header.is_some() {
                    columns
                        .iter_mut()
                        .zip(findings)
                        .for_each(|(column, found)| column.1.merge(found.1));
                } else {
                    columns.extend(findings);
                }
            }
        }
        if let Some(header) = header {
            // A column with no name and no values is a margin or a trailing delimiter.
            let unnamed: HashSet<&String> = header
                .unnamed
                .iter()
                .map(|&index| &header.names[index])
                .collect();
            columns.retain(|(name, evidence)| !unnamed.contains(name) || evidence.has_text());
            self.names = columns.iter().map(|(name, _)| name.clone()).collect();
        }
        self.findings.merge(&all_found);
        let blank_rows = self.findings.blank_rows;
        if blank_rows > 0 && options.keep_blank_rows.is_none() {
            let rows = if blank_rows == 1 { "row" } else { "rows" };
            let note = format!(
                "{}: skipped {blank_rows} {rows} without values",
                self.name()
            );
            options.note_guess(&note, "blank_rows");
        }
        self.rows = rows;
        Ok(columns)
    }

    pub fn read(&self, chunk: usize, columns: &[&Column]) -> Result<(Vec<ArrayRef>, usize)> {
        let rows = self.rows[chunk] as usize;
        if columns.is_empty() {
            return Ok((Vec::new(), rows));
        }
        let (cells, _) = self.cells(chunk)?;
        let keys: Vec<String> = cells.names.iter().map(|name| name_key(name)).collect();
        let read_column = |column: &&Column| {
            let index = keys.iter().position(|key| *key == column.key);
            if column.reads_gaps {
                return Ok(gaps(index.map(|index| &cells.columns[index][..]), rows));
            }
            let Some(index) = index else {
                return Ok(new_null_array(&column.column_type.to_arrow(), rows));
            };
            let fault = match &self.layout {
                Layout::Sheet(sheet) => sheet.faults[index].as_ref(),
                _ => None,
            };
            if let Some(error) = fault.or(column.notation.doubt.as_ref()) {
                return Err(error.clone());
            }
            let values = cells.column(index);
            convert(values, &column.column_type, &column.notation).map_err(|bad| {
                invalid(format!(
                    "{}: {} does not fit the column {} ({}): ",
                    self.place(chunk, cells.places[bad.row]),
                    excerpt(values.text(values.cells[bad.row])),
                    column.name,
                    column.column_type
                ))
                .with_cause(*bad.reason.0)
            })
        };
        Ok((
            columns.iter().map(read_column).collect::<Result<_>>()?,
            rows,
        ))
    }

    pub fn locate(&self, chunk: usize, row: usize) -> String {
        match self
            .cells(chunk)
            .ok()
            .and_then(|(cells, _)| cells.places.get(row).copied())
        {
            Some(place) => self.place(chunk, place),
            None => self.name().to_owned(),
        }
    }

    fn place(&self, chunk: usize, place: u32) -> String {
        match &self.layout {
            Layout::Delimited(_, chunks) | Layout::Json(chunks) | Layout::Debezium(_, chunks) => {
                self.source.line_at(chunks[chunk].start + u64::from(place))
            }
            Layout::Sheet(sheet) => sheet.place(place),
        }
    }

    /// The rows of a chunk, and what else it shows.
    fn cells(&self, chunk: usize) -> Result<(Cow<'_, Cells>, Findings)> {
        let mut findings = Findings::default();
        Ok(match &self.layout {
            Layout::Delimited(table, chunks) => {
                let (cells, blank_rows) = table.cells(&self.source, chunks[chunk].clone())?;
                findings.blank_rows = blank_rows;
                (Cow::Owned(cells), findings)
            }
            Layout::Json(chunks) => {
                let cells = json::cells(&self.source, chunks[chunk].clone())?;
                findings.count(&cells, |_| false);
                (Cow::Owned(cells), findings)
            }
            Layout::Debezium(events, chunks) => {
                let (cells, findings) = events.cells(&self.source, chunks[chunk].clone())?;
                (Cow::Owned(cells), findings)
            }
            Layout::Sheet(sheet) => (Cow::Borrowed(&sheet.chunks[chunk]), findings),
        })
    }
}

impl Layout {
    fn header(&self) -> Option<&Header> {
        match self {
            Self::Delimited(table, _) => Some(&table.header),
            Self::Sheet(sheet) => Some(&sheet.header),
            Self::Json(_) | Self::Debezium(..) => None,
        }
    }

    fn chunks(&self) -> usize {
        match self {
            Self::Delimited(_, chunks) | Self::Json(chunks) | Self::Debezium(_, chunks) => {
                chunks.len()
            }
            Self::Sheet(sheet) => sheet.chunks.len(),
        }
    }
}

/// The gaps of a column, which is `None` if no record of the chunk names it.
fn gaps(cells: Option<&[Cell]>, rows: usize) -> ArrayRef {
    let gap = |cell: &Cell| cell.gap.map_or(0, |gap| gap as u8);
    Arc::new(match cells {
        Some(cells) => UInt8Array::from_iter_values(cells.iter().map(gap)),
        None => UInt8Array::from_value(Gap::Missing as u8, rows),
    })
}

/// In a table of one column, many programs write NULL as a blank row.
fn blank_row_in_list(place: &str) -> Error {
    invalid(format!(
        "{place}: with only one column, a blank row may be a NULL or just a gap; say what to do \
         with such rows with "
    ))
    .with_option("blank_rows", &["keep", "skip"])
}

fn record_too_long() -> String {
    format!(
        "the record is longer than {} MB, which is the limit",
        MAX_RECORD_BYTES >> 20
    )
}
