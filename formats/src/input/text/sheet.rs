//! One sheet of an Excel workbook (.xlsx).

use std::fmt::Write;
use std::io::{self, BufReader, Read};

use arrow::datatypes::Schema;
use calamine::{CellErrorType, DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use upfuse_storage::{Error, Result};

use super::CHUNK_BYTES;
use super::header::{Header, Row, SAMPLE_ROWS, header_position};
use crate::input::guard::catch_panics;
use crate::input::hints::WithOption;
use crate::input::source::{Source, Stream};
use crate::input::values::{Cell, Cells, Kind};
use crate::input::{InputOptions, MAX_COLUMNS, excerpt, invalid, too_many_columns};

/// A sheet is held in memory, empty cells included, and a shared string once for each use.
const MAX_SHEET_CELLS: usize = 50_000_000;
const MAX_SHEET_TEXT_BYTES: usize = 1 << 30;

type Workbook = Xlsx<BufReader<Stream>>;

pub(super) struct Sheet {
    /// The file and the sheet, for messages.
    title: String,
    pub header: Header,
    pub chunks: Vec<Cells>,
}

/// The cells that hold something, by row.
#[derive(Default)]
struct Grid {
    text: String,
    /// Each row's 0-based number and its cells with their columns.
    rows: Vec<(u32, Vec<(usize, Cell)>)>,
    width: usize,
}

impl Sheet {
    pub fn read(source: &Source, options: &InputOptions, target: Option<&Schema>) -> Result<Self> {
        let file = &source.name;
        let (title, mut grid) = catch_panics(file, || {
            check_decompressed_size(source)?;
            let mut workbook = Xlsx::new(BufReader::new(source.stream(0)?))
                .map_err(|error| damaged(file, error))?;
            let name = choose_sheet(file, &mut workbook, options)?;
            let title = format!("{file}, sheet {name}");
            Ok((
                title.clone(),
                Grid::read(&title, &mut workbook, &name, options)?,
            ))
        })?;
        grid.rows
            .retain(|(number, _)| *number as usize >= options.skip_rows.unwrap_or(0));
        let sample = grid.first_rows();
        let position = header_position(&sample, options, target);
        let row = sample
            .get(position)
            .ok_or_else(|| invalid(format!("{title} is empty: it has no header")))?;
        let mut sheet = Self {
            header: Header::new(&title, row, options, target)?,
            title,
            chunks: Vec::new(),
        };
        if position > 0 {
            let place = sheet.place(grid.rows[position].0);
            options.note_guess(
                &format!("{place}: took this as the header, and what is above as a title"),
                "skip_rows",
            );
        }
        for (number, values) in &grid.rows[position + usize::from(options.header != Some(false))..]
        {
            sheet.push_row(*number, values, &grid.text);
        }
        Ok(sheet)
    }

    fn push_row(&mut self, number: u32, values: &[(usize, Cell)], text: &str) {
        if self
            .chunks
            .last()
            .is_none_or(|chunk| chunk.text.len() as u64 >= CHUNK_BYTES)
        {
            let names = self.header.names.clone();
            self.chunks.push(Cells {
                columns: vec![Vec::new(); names.len()],
                names,
                ..Cells::default()
            });
        }
        let Some(chunk) = self.chunks.last_mut() else {
            return;
        };
        chunk
            .columns
            .iter_mut()
            .for_each(|column| column.push(Cell::NULL));
        for &(column, cell) in values {
            chunk.columns[column][chunk.places.len()] =
                Cell::append(&mut chunk.text, &text[cell.range()], cell.kind);
        }
        chunk.places.push(number);
    }

    pub fn place(&self, row: u32) -> String {
        format!("{}, row {}", self.title, u64::from(row) + 1)
    }
}

/// An archive's own account of its sizes may be false, so this decompresses it to nowhere and
/// counts.
fn check_decompressed_size(source: &Source) -> Result<()> {
    let file = &source.name;
    let mut archive = zip::ZipArchive::new(BufReader::new(source.stream(0)?))
        .map_err(|error| damaged(file, error))?;
    let mut bytes = 0;
    for index in 0..archive.len() {
        let entry = archive
            .by_index(index)
            .map_err(|error| damaged(file, error))?;
        bytes += io::copy(
            &mut entry.take(source.decompression_limit() + 1 - bytes),
            &mut io::sink(),
        )
        .map_err(|error| damaged(file, error))?;
        source.check_decompressed_size(bytes)?;
    }
    Ok(())
}

/// The sheet that the options name, or the only visible one that holds a table.
fn choose_sheet(file: &str, workbook: &mut Workbook, options: &InputOptions) -> Result<String> {
    let sheets = workbook.sheets_metadata().to_vec();
    if let Some(wanted) = &options.sheet {
        let named = sheets
            .iter()
            .find(|sheet| sheet.name.to_lowercase() == wanted.to_lowercase());
        let numbered = || sheets.get(wanted.parse::<usize>().ok()?.checked_sub(1)?);
        return named
            .or_else(numbered)
            .map(|sheet| sheet.name.clone())
            .ok_or_else(|| {
                let names: Vec<String> = sheets.iter().map(|sheet| excerpt(&sheet.name)).collect();
                invalid(format!(
                    "{file} has no sheet {}; it has {}",
                    excerpt(wanted),
                    names.join(", ")
                ))
            });
    }
    // A sheet of notes has one column. It is taken only if no sheet has more.
    let (mut tables, mut lists) = (Vec::new(), Vec::new());
    for sheet in sheets
        .iter()
        .filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible)
    {
        let mut cells = workbook
            .worksheet_cells_reader(&sheet.name)
            .map_err(|error| damaged(file, error))?;
        let (mut last_row, mut is_table) = (None, false);
        while !is_table
            && let Some(cell) = cells.next_cell().map_err(|error| damaged(file, error))?
        {
            let row = cell.get_position().0;
            is_table = *cell.get_value() != DataRef::Empty && last_row.replace(row) == Some(row);
        }
        if last_row.is_some() {
            if is_table { &mut tables } else { &mut lists }.push(sheet.name.clone());
        }
    }
    if let ([only], [_, ..]) = (tables.as_slice(), lists.as_slice()) {
        options.note_guess(
            &format!("{file}: read the sheet {only}, since the others have one column"),
            "sheet",
        );
    }
    match if tables.is_empty() {
        &lists[..]
    } else {
        &tables[..]
    } {
        [] => Err(invalid(format!("{file} is empty: it has no header"))),
        [only] => Ok(only.clone()),
        several => {
            let names: Vec<String> = several.iter().map(|name| excerpt(name)).collect();
            Err(invalid(format!(
                "{file} has the sheets {}; choose one with ",
                names.join(", ")
            ))
            .with_option("sheet", &["NAME"]))
        }
    }
}

impl Grid {
    fn read(
        title: &str,
        workbook: &mut Workbook,
        sheet: &str,
        options: &InputOptions,
    ) -> Result<Self> {
        let mut grid = Self::default();
        let mut cells = workbook
            .worksheet_cells_reader(sheet)
            .map_err(|error| damaged(title, error))?;
        while let Some(cell) = cells.next_cell().map_err(|error| damaged(title, error))? {
            let (row, column) = cell.get_position();
            let (start, column) = (grid.text.len(), column as usize);
            let kind = write_value(cell.get_value(), &mut grid.text).map_err(|what| {
                invalid(format!(
                    "{title}, row {}, column {}: {what}",
                    u64::from(row) + 1,
                    column + 1
                ))
            })?;
            let text = &grid.text[start..];
            if text.is_empty() || options.null.as_deref() == Some(text) {
                continue;
            }
            if column >= MAX_COLUMNS {
                return Err(too_many_columns(title));
            }
            let value = (column, Cell::new(start..grid.text.len(), kind));
            match grid.rows.last_mut() {
                Some((number, values)) if *number == row => values.push(value),
                _ => {
                    options.cancel.check()?;
                    grid.rows.push((row, vec![value]));
                }
            }
            grid.width = grid.width.max(column + 1);
            if grid.rows.len() * grid.width > MAX_SHEET_CELLS
                || grid.text.len() > MAX_SHEET_TEXT_BYTES
            {
                return Err(invalid(format!(
                    "{title} has more than 50 million cells or 1 GB of text, which is the limit; \
                     save it as CSV"
                )));
            }
        }
        grid.rows.retain(|(_, values)| {
            values
                .iter()
                .any(|(_, cell)| !grid.text[cell.range()].trim().is_empty())
        });
        Ok(grid)
    }

    fn first_rows(&self) -> Vec<Row> {
        let mut previous = None;
        let to_row = |(number, values): &(u32, Vec<(usize, Cell)>)| {
            let mut cells = vec![String::new(); self.width];
            for (column, cell) in values {
                self.text[cell.range()].clone_into(&mut cells[*column]);
            }
            let after_blank = previous
                .replace(*number)
                .is_some_and(|previous| number.saturating_sub(previous) > 1);
            Row { cells, after_blank }
        };
        self.rows.iter().take(SAMPLE_ROWS).map(to_row).collect()
    }
}

/// Appends a value in the notation that needs no guessing. An empty cell appends nothing.
fn write_value(value: &DataRef<'_>, text: &mut String) -> Result<Kind, String> {
    let (written, kind) = match value {
        DataRef::Empty | DataRef::Error(CellErrorType::NA) => (Ok(()), Kind::Null),
        DataRef::Error(error) => return Err(format!("the cell shows the error {error}")),
        DataRef::Int(number) => (write!(text, "{number}"), Kind::Number),
        DataRef::Float(number) if number.abs() < 1e15 => (write!(text, "{number}"), Kind::Number),
        DataRef::Float(number) => (write!(text, "{number:e}"), Kind::Number),
        DataRef::Bool(value) => (write!(text, "{value}"), Kind::Boolean),
        DataRef::SharedString(value) => (text.write_str(value), Kind::Quoted),
        DataRef::String(value) | DataRef::DateTimeIso(value) | DataRef::DurationIso(value) => {
            (text.write_str(value), Kind::Quoted)
        }
        DataRef::DateTime(value) => (
            text.write_str(&datetime_text(value).ok_or("the date is out of range")?),
            Kind::Text,
        ),
    };
    written.map(|()| kind).map_err(|error| error.to_string())
}

fn datetime_text(value: &ExcelDateTime) -> Option<String> {
    /// Past the year 9999.
    const MAX_DAYS: f64 = 3e6;
    let days = Some(value.as_f64()).filter(|days| days.abs() < MAX_DAYS)?;
    if value.is_duration() || (0.0..1.0).contains(&days) {
        let (sign, millis) = (
            if days < 0.0 { "-" } else { "" },
            (days.abs() * 86_400_000.0).round() as u64,
        );
        let clock = format!(
            "{sign}{:02}:{:02}:{:02}",
            millis / 3_600_000,
            millis / 60_000 % 60,
            millis / 1000 % 60
        );
        return Some(if millis % 1000 == 0 {
            clock
        } else {
            format!("{clock}.{:03}", millis % 1000)
        });
    }
    let moment = value.as_datetime()?;
    Some(if days.fract() == 0.0 {
        moment.date().to_string()
    } else {
        moment.to_string()
    })
}

fn damaged(name: &str, cause: impl std::fmt::Display) -> Error {
    invalid(format!(
        "{name} is damaged or is not an .xlsx workbook (other ZIP archives must be unpacked \
         first): {cause}"
    ))
}
