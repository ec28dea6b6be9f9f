//! Finds the delimiter and the header of a delimited file from its first rows.

use std::ops::Range;

use arrow::datatypes::Schema;
use upfuse_storage::Result;

use super::delimited::Delimited;
use super::header::{Header, Row, SAMPLE_ROWS};
use super::read_text;
use super::records::{Dialect, NO_DELIMITER, QuoteError, Records};
use super::title::HeaderRow;
use crate::input::hints::WithOption;
use crate::input::options::Escape;
use crate::input::source::Source;
use crate::input::values::{Kind, is_number};
use crate::input::{InputOptions, MAX_COLUMNS, extension_of, invalid, too_many_columns};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLE_BYTES: u64 = 64 << 10;

/// The first rows of a file as one dialect splits them.
struct Sample {
    dialect: Dialect,
    rows: Vec<Row>,
    /// The bytes of each row.
    spans: Vec<Range<u64>>,
    header: HeaderRow,
    /// How many rows have a space after each delimiter.
    spaced_rows: usize,
    /// What ended the sample early.
    fault: Option<QuoteError>,
}

/// Returns how to read the file, and the offset of its first row of values.
pub(super) fn detect(
    source: &Source,
    start: u64,
    options: &InputOptions,
    target: Option<&Schema>,
) -> Result<(Delimited, u64)> {
    let mut start = skip_lines(source, start, options.skip_rows.unwrap_or(0))?;
    let mut delimiter = options.delimiter;
    // Excel takes a first line of this form as the name of the delimiter.
    if let [b's', b'e', b'p', b'=', named, b'\r' | b'\n'] = source.read(start..start + 6)?[..]
        && named.is_ascii()
    {
        delimiter = delimiter.or(Some(named));
        start += 6;
    }
    let sample_with = |delimiter| {
        Sample::take(
            source,
            start,
            Dialect {
                delimiter,
                quotes: !options.no_quotes,
                escape: options.escape,
            },
            options,
            target,
        )
    };
    let sample = match delimiter {
        Some(delimiter) => sample_with(delimiter)?,
        None => choose(&source.name, &sample_with)?,
    };
    let position = sample.header.position;
    let Some((row, below)) = sample.rows[position..].split_first() else {
        return Err(match sample.fault {
            Some(quote) => quote.into_error(source, start),
            None => invalid(format!("{} is empty: it has no header", source.name)),
        });
    };
    if row.cells.iter().any(|cell| cell.contains('\0')) {
        return Err(invalid(format!(
            "{} is not a text, Parquet or .xlsx file",
            source.name
        )));
    }
    if row.cells.len() > MAX_COLUMNS {
        return Err(too_many_columns(&source.name));
    }
    sample.header.confirm(options, || {
        let offset = sample.spans[position].start;
        let above = read_text(source, 0..offset)?.replace("\r\n", "\n");
        Ok((source.line_at(offset), above.matches(['\n', '\r']).count()))
    })?;
    let header = Header::new(&source.name, row, below, options, target)?;
    let values = if options.header == Some(false) {
        start
    } else {
        sample.spans[position].end
    };
    Ok((
        Delimited {
            dialect: sample.dialect,
            header,
            null: options.null.clone(),
            spaced: sample.spaced_rows >= sample.rows.len() - position,
            keep_blank_rows: options.keep_blank_rows,
        },
        values,
    ))
}

fn skip_lines(source: &Source, mut offset: u64, lines: usize) -> Result<u64> {
    let dialect = Dialect {
        delimiter: NO_DELIMITER,
        quotes: false,
        escape: Escape::Quote,
    };
    let (mut left, mut fields) = (lines, Vec::new());
    while left > 0 && offset < source.size() {
        let end = dialect.end_of_records(source, offset, SAMPLE_BYTES)?;
        let text = read_text(source, offset..end)?;
        let mut records = Records::new(&text, dialect);
        while left > 0 && !records.at_end() && records.read(&mut fields, 1).is_ok() {
            left -= 1;
        }
        offset += records.offset as u64;
    }
    Ok(offset)
}

/// Takes the delimiter under which most rows are as wide as the header.
fn choose(name: &str, sample_with: &dyn Fn(u8) -> Result<Sample>) -> Result<Sample> {
    let named = matches!(extension_of(name).as_deref(), Some("tsv" | "tab")).then_some(b'\t');
    let mut samples: Vec<Sample> = DELIMITERS
        .into_iter()
        .filter_map(|delimiter| sample_with(delimiter).ok())
        .collect();
    samples.retain(|sample| sample.width() > 1);
    let rank = |sample: &Sample| {
        (
            sample.agreement(),
            Some(sample.dialect.delimiter) == named,
            sample.width(),
        )
    };
    samples.sort_by_key(rank);
    match (samples.pop(), samples.last()) {
        (Some(best), Some(second)) if rank(&best) == rank(second) => {
            let names = [second, &best].map(|sample| match sample.dialect.delimiter {
                b',' => "comma",
                b';' => "semicolon",
                b'|' => "bar",
                _ => "tab",
            });
            Err(invalid(format!(
                "{name} can be split at two delimiters equally well; choose with "
            ))
            .with_option("delimiter", &names))
        }
        (Some(best), _) => Ok(best),
        // One column. A comma in it is part of a number, or else an error that the usual rules will
        // name.
        (None, _) => {
            let lines = sample_with(NO_DELIMITER)?;
            let values = lines.rows.iter().skip(1).flat_map(|row| &row.cells);
            let mut with_comma = values.filter(|value| value.contains(',')).peekable();
            let numbers = with_comma.peek().is_some() && with_comma.all(|value| is_number(value));
            if numbers {
                Ok(lines)
            } else {
                sample_with(named.unwrap_or(b','))
            }
        }
    }
}

impl Sample {
    fn take(
        source: &Source,
        start: u64,
        dialect: Dialect,
        options: &InputOptions,
        target: Option<&Schema>,
    ) -> Result<Self> {
        let text = read_text(
            source,
            start..dialect.end_of_records(source, start, SAMPLE_BYTES)?,
        )?;
        let mut records = Records::new(&text, dialect);
        let (mut rows, mut spans, mut fields) = (Vec::new(), Vec::new(), Vec::new());
        let (mut fault, mut after_blank, mut spaced_rows) = (None, false, 0);
        while !records.at_end() && rows.len() < SAMPLE_ROWS {
            let offset = start + records.offset as u64;
            if let Err(quote) = records.read(&mut fields, MAX_COLUMNS + 1) {
                fault = Some(quote);
                break;
            }
            let cells = fields
                .iter()
                .take(MAX_COLUMNS + 1)
                .map(|&cell| records.text_of(cell).to_owned());
            let row = Row {
                cells: cells.collect(),
                after_blank,
            };
            after_blank = row.filled() == 0;
            if !after_blank {
                let mut bare = fields
                    .iter()
                    .zip(&row.cells)
                    .skip(1)
                    .filter(|(cell, _)| cell.kind == Kind::Bare)
                    .peekable();
                spaced_rows += usize::from(
                    bare.peek().is_some() && bare.all(|(_, text)| text.starts_with(' ')),
                );
                rows.push(row);
                spans.push(offset..start + records.offset as u64);
            }
        }

        let header = HeaderRow::find(&rows, options, target);
        Ok(Self {
            dialect,
            rows,
            spans,
            header,
            spaced_rows,
            fault,
        })
    }

    fn width(&self) -> usize {
        self.rows
            .get(self.header.position)
            .map_or(0, |row| row.cells.len())
    }

    /// Rows that fit the header, less those that do not.
    fn agreement(&self) -> isize {
        let rows = &self.rows[self.header.position..];
        let votes = rows
            .iter()
            .map(|row| if row.fits_under(&rows[0]) { 1 } else { -1 });
        votes.sum::<isize>() - isize::from(self.fault.is_some())
    }
}
