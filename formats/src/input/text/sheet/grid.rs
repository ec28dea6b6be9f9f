//! The cells of a sheet as text, with merged ranges spread over the cells that they cover.

use std::fmt::Write;

use calamine::{CellErrorType, DataRef, Dimensions, ExcelDateTime};
use upfuse_storage::Result;

use super::workbook::{Workbook, damaged};
use crate::input::options::MergedCells;
use crate::input::text::header::{Row, SAMPLE_ROWS};
use crate::input::values::{Cell, Kind};
use crate::input::{InputOptions, MAX_COLUMNS, invalid, too_many_columns};

/// A sheet is held in memory, empty cells included, and a shared string once for each use.
const MAX_SHEET_CELLS: usize = 50_000_000;
const MAX_SHEET_TEXT_BYTES: usize = 1 << 30;

pub(super) const NO_VALUE: &str = "#N/A";

/// The cells that hold something, by row.
#[derive(Default)]
pub(super) struct Grid {
    pub text: String,
    /// Each row's 0-based number and its cells.
    pub rows: Vec<(u32, Vec<Entry>)>,
    pub width: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub column: usize,
    pub cell: Cell,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Value,
    /// `#N/A`, or the text that the options make NULL.
    Null,
    /// Its text says why it has no value.
    Fault,
    /// It is covered by a range that is merged across columns, and has that range's value.
    Spanned,
}

impl Grid {
    pub fn read(
        title: &str,
        workbook: &mut Workbook,
        sheet: &str,
        options: &InputOptions,
    ) -> Result<Self> {
        let failed = |error| damaged(title, error);
        let merged = match options.merged_cells {
            Some(MergedCells::First) => Vec::new(),
            _ => workbook
                .sheets
                .merge_cells_by_sheet_name(sheet)
                .map_err(failed)?,
        };
        let mut grid = Self::default();
        let mut cells = workbook
            .sheets
            .worksheet_cells_reader(sheet)
            .map_err(failed)?;
        while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(failed)? {
            let (row, column, start) = (cell.pos.0, cell.pos.1 as usize, grid.text.len());
            let is_unsaved = cell.formula.is_some()
                && match &cell.value {
                    DataRef::Empty => true,
                    DataRef::Float(0.0) => workbook.awaits_calculation,
                    DataRef::DateTime(time) => workbook.awaits_calculation && time.as_f64() == 0.0,
                    _ => false,
                };
            let written = match is_unsaved {
                true => Err(
                    "the formula has no saved result; open the workbook in a spreadsheet \
                    program and save it"
                        .to_owned(),
                ),
                false => write_value(&cell.value, &mut grid.text),
            };
            let (kind, role) = match written {
                Ok(_) if grid.text.len() == start => continue,
                Ok(kind)
                    if kind == Kind::Null
                        || options.null.as_deref() == Some(&grid.text[start..]) =>
                {
                    (Kind::Null, Role::Null)
                }
                Ok(kind) => (kind, Role::Value),
                Err(fault) => {
                    grid.text.push_str(&fault);
                    (Kind::Null, Role::Fault)
                }
            };
            if column >= MAX_COLUMNS {
                return Err(too_many_columns(title));
            }
            let cell = Cell::new(start..grid.text.len(), kind);
            let entry = Entry { column, cell, role };
            match grid.rows.last_mut() {
                Some((number, entries)) if *number == row => entries.push(entry),
                _ => {
                    options.cancel.check()?;
                    grid.rows.push((row, vec![entry]));
                }
            }
            grid.width = grid.width.max(column + 1);
            check_size(title, grid.rows.len() * grid.width, grid.text.len())?;
        }
        grid.rows.retain(|(_, entries)| {
            let mut texts = entries.iter().map(|entry| &grid.text[entry.cell.range()]);
            texts.any(|text| !text.trim().is_empty())
        });
        grid.spread(title, &merged)?;
        Ok(grid)
    }

    /// Gives the value of each merged range to its other cells, in the rows that hold anything.
    fn spread(&mut self, title: &str, merged: &[Dimensions]) -> Result<()> {
        let (mut cells, mut bytes) = (0, self.text.len());
        for &Dimensions { start, end } in merged {
            let first = self.rows.partition_point(|(number, _)| *number < start.0);
            let origin = (self.rows.get(first))
                .filter(|(number, _)| *number == start.0)
                .and_then(|(_, row)| row.iter().find(|entry| entry.column == start.1 as usize));
            let Some(&origin) = origin else { continue };
            let columns = origin.column..self.width.min(end.1 as usize + 1);
            let covered = self.rows[first..].iter_mut();
            for (number, entries) in covered.take_while(|(number, _)| *number <= end.0) {
                cells += columns.len();
                bytes += columns.len() * origin.cell.len();
                check_size(title, cells, bytes)?;
                let role = match origin.role {
                    Role::Value if columns.len() > 1 => Role::Spanned,
                    role => role,
                };
                let others = columns.clone().skip(usize::from(*number == start.0));
                entries.extend(others.map(|column| Entry {
                    column,
                    role,
                    ..origin
                }));
            }
        }
        Ok(())
    }

    /// A title or a name that spans columns counts once.
    pub fn first_rows(&self) -> Vec<Row> {
        let mut previous = None;
        let to_row = |(number, entries): &(u32, Vec<Entry>)| {
            let mut cells = vec![String::new(); self.width];
            for entry in entries {
                let text = match entry.role {
                    Role::Value | Role::Null => &self.text[entry.cell.range()],
                    Role::Fault => NO_VALUE,
                    Role::Spanned => "",
                };
                text.clone_into(&mut cells[entry.column]);
            }
            let after_blank = previous
                .replace(*number)
                .is_some_and(|previous| number.saturating_sub(previous) > 1);
            Row { cells, after_blank }
        };
        self.rows.iter().take(SAMPLE_ROWS).map(to_row).collect()
    }
}

fn check_size(title: &str, cells: usize, text_bytes: usize) -> Result<()> {
    if cells <= MAX_SHEET_CELLS && text_bytes <= MAX_SHEET_TEXT_BYTES {
        return Ok(());
    }
    Err(invalid(format!(
        "{title} has more than 50 million cells or 1 GB of text, which is the limit; save it as CSV"
    )))
}

/// Appends a value in the notation that needs no guessing. An empty cell appends nothing.
fn write_value(value: &DataRef<'_>, text: &mut String) -> Result<Kind, String> {
    let (written, kind) = match value {
        DataRef::Empty => (Ok(()), Kind::Null),
        DataRef::Error(CellErrorType::NA) => (text.write_str(NO_VALUE), Kind::Null),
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
