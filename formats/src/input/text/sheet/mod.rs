//! One sheet of an Excel workbook (.xlsx).

mod grid;
mod workbook;

use arrow::datatypes::Schema;
use upfuse_storage::{Error, Result};

use self::grid::{Entry, Grid, NO_VALUE, Role};
use self::workbook::Workbook;
use super::header::Header;
use super::title::HeaderRow;
use super::{CHUNK_BYTES, blank_row_in_list};
use crate::input::guard::catch_panics;
use crate::input::hints::WithOption;
use crate::input::source::Source;
use crate::input::values::{Cell, Cells, Kind};
use crate::input::{InputOptions, invalid};

/// The most rows that Excel has. Blank rows past them are not kept.
const MAX_ROWS: u32 = 1 << 20;

pub(super) struct Sheet {
    /// The file and the sheet, for messages.
    title: String,
    pub header: Header,
    pub chunks: Vec<Cells>,
    /// The first cell of each column whose value is unknown. Reading that column is an error.
    pub faults: Vec<Option<Error>>,
}

impl Sheet {
    pub fn read(source: &Source, options: &InputOptions, target: Option<&Schema>) -> Result<Self> {
        let file = &source.name;
        let (title, mut grid) = catch_panics(file, || {
            let mut workbook = Workbook::open(source)?;
            let name = workbook.choose_sheet(file, options, target)?;
            let title = format!("{file}, sheet {name}");
            let grid = Grid::read(&title, &mut workbook, &name, options)?;
            Ok((title, grid))
        })?;
        grid.rows
            .retain(|(number, _)| *number as usize >= options.skip_rows.unwrap_or(0));
        let sample = grid.first_rows();
        let found = HeaderRow::find(&sample, options, target);
        let (row, below) = sample[found.position..]
            .split_first()
            .ok_or_else(|| invalid(format!("{title} is empty: it has no header")))?;
        let (top, names) = &grid.rows[found.position];
        found.confirm(options, || Ok((row_place(&title, *top), *top as usize)))?;
        let has_header = options.header != Some(false);
        if let Some(name) = names
            .iter()
            .find(|name| has_header && name.role == Role::Fault)
        {
            return Err(fault(&title, *top, *name, &grid.text));
        }
        let mut sheet = Self {
            header: Header::new(&title, row, below, options, target)?,
            title,
            chunks: Vec::new(),
            faults: vec![None; grid.width],
        };
        let rows = &grid.rows[found.position + usize::from(has_header)..];
        let is_list = sample[found.position..].iter().all(|row| row.filled() <= 1);
        let mut next = top.saturating_add(has_header.into());
        for (number, entries) in rows {
            let gap = next..MAX_ROWS.min(*number);
            match options.keep_blank_rows {
                Some(true) => gap.for_each(|blank| sheet.push_row(blank, &[], "", options)),
                None if !gap.is_empty() && is_list => {
                    return Err(blank_row_in_list(&sheet.place(next)));
                }
                _ => {}
            }
            next = next.max(number.saturating_add(1));
            sheet.push_row(*number, entries, &grid.text, options);
        }
        Ok(sheet)
    }

    fn push_row(&mut self, number: u32, entries: &[Entry], text: &str, options: &InputOptions) {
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
        for &entry in entries {
            let Entry { column, cell, role } = entry;
            let is_known =
                role == Role::Value || role == Role::Spanned && options.merged_cells.is_some();
            chunk.columns[column][chunk.places.len()] = if is_known {
                Cell::append(&mut chunk.text, &text[cell.range()], cell.kind)
            } else if role == Role::Null {
                Cell::NULL
            } else {
                self.faults[column].get_or_insert_with(|| fault(&self.title, number, entry, text));
                // Not empty, so that a column without a name is kept.
                Cell::append(&mut chunk.text, NO_VALUE, Kind::Null)
            };
        }
        chunk.places.push(number);
    }

    pub fn place(&self, row: u32) -> String {
        row_place(&self.title, row)
    }
}

fn row_place(title: &str, row: u32) -> String {
    format!("{title}, row {}", u64::from(row) + 1)
}

fn fault(title: &str, row: u32, entry: Entry, text: &str) -> Error {
    let place = format!("{}, column {}", row_place(title, row), entry.column + 1);
    match entry.role {
        Role::Spanned => invalid(format!(
            "{place}: the cell is merged with others across columns; say which of them get the \
             value with "
        ))
        .with_option("merged_cells", &["all", "first"]),
        _ => invalid(format!("{place}: {}", &text[entry.cell.range()])),
    }
}
