//! Opens a workbook, and chooses the sheet to read.

use std::io::{self, BufReader, Read};

use arrow::datatypes::Schema;
use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};
use upfuse_storage::{Error, Result};

use crate::input::hints::WithOption;
use crate::input::names::{name_key, trim_name};
use crate::input::source::{Source, Stream};
use crate::input::{InputOptions, excerpt, invalid};

/// More than the list of sheets and names takes in any workbook that a program writes.
const MAX_SETTINGS_BYTES: u64 = 16 << 20;

pub(super) struct Workbook {
    pub sheets: Xlsx<BufReader<Stream>>,
    /// Whether its writer left the formulas to whoever opens it. XlsxWriter then saves 0 for each.
    pub awaits_calculation: bool,
}

/// What a sheet holds, as far as choosing one goes.
#[derive(PartialEq)]
enum Contents {
    Empty,
    /// One cell, or one column of words that its name or the target shows to be no data.
    Notes,
    Rows,
}

impl Workbook {
    pub fn open(source: &Source) -> Result<Self> {
        let file = &source.name;
        let mut archive = zip::ZipArchive::new(BufReader::new(source.stream(0)?))
            .map_err(|error| damaged(file, error))?;
        // An archive's own account of its sizes may be false, so this decompresses it to nowhere
        // and counts.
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
        let mut settings = Vec::new();
        if let Ok(entry) = archive.by_name("xl/workbook.xml") {
            let read = entry.take(MAX_SETTINGS_BYTES).read_to_end(&mut settings);
            read.map_err(|error| damaged(file, error))?;
        }
        Ok(Self {
            sheets: Xlsx::new(BufReader::new(source.stream(0)?))
                .map_err(|error| damaged(file, error))?,
            awaits_calculation: memchr::memmem::find(&settings, br#"fullCalcOnLoad="1""#).is_some(),
        })
    }

    /// The sheet that the options name, or the only visible one that holds rows.
    pub fn choose_sheet(
        &mut self,
        file: &str,
        options: &InputOptions,
        target: Option<&Schema>,
    ) -> Result<String> {
        let sheets = self.sheets.sheets_metadata().to_vec();
        if let Some(wanted) = &options.sheet {
            let named = sheets
                .iter()
                .find(|sheet| sheet.name.to_lowercase() == wanted.to_lowercase());
            let numbered = || sheets.get(wanted.parse::<usize>().ok()?.checked_sub(1)?);
            return named
                .or_else(numbered)
                .map(|sheet| sheet.name.clone())
                .ok_or_else(|| {
                    let names: Vec<String> =
                        sheets.iter().map(|sheet| excerpt(&sheet.name)).collect();
                    invalid(format!(
                        "{file} has no sheet {}; it has {}",
                        excerpt(wanted),
                        names.join(", ")
                    ))
                });
        }
        let (mut with_rows, mut notes, mut hidden) = (Vec::new(), Vec::new(), Vec::new());
        for sheet in sheets
            .iter()
            .filter(|sheet| sheet.typ == SheetType::WorkSheet)
        {
            match self.contents(file, &sheet.name, target)? {
                Contents::Empty => {}
                _ if sheet.visible != SheetVisible::Visible => hidden.push(&sheet.name),
                Contents::Notes => notes.push(&sheet.name),
                Contents::Rows => with_rows.push(&sheet.name),
            }
        }
        if with_rows.is_empty() {
            with_rows.append(&mut notes);
        }
        let listed =
            |names: &[&String]| Vec::from_iter(names.iter().map(|name| excerpt(name))).join(", ");
        let left_out = [notes, hidden].concat();
        match (&with_rows[..], &left_out[..]) {
            ([], []) => Err(invalid(format!("{file} is empty: it has no header"))),
            ([only], []) => Ok((*only).clone()),
            ([only], others) => {
                let (read, others) = (excerpt(only), listed(others));
                let note = format!("{file}: read the sheet {read}, and left out {others}");
                options.note_guess(&note, "sheet");
                Ok((*only).clone())
            }
            (visible, others) => Err(invalid(format!(
                "{file} has the sheets {}; choose one with ",
                listed(&[visible, others].concat())
            ))
            .with_option("sheet", &["NAME"])),
        }
    }

    fn contents(&mut self, file: &str, sheet: &str, target: Option<&Schema>) -> Result<Contents> {
        let fields = target.iter().flat_map(|schema| schema.fields());
        let known: Vec<String> = fields.map(|field| name_key(field.name())).collect();
        let failed = |error| damaged(file, error);
        let mut cells = self.sheets.worksheet_cells_reader(sheet).map_err(failed)?;
        let (mut last_row, mut may_be_wanted) =
            (None, known.is_empty() && !is_named_as_notes(sheet));
        while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(failed)? {
            let text = match &cell.value {
                DataRef::Empty if cell.formula.is_none() => continue,
                DataRef::SharedString(text) => Some(*text),
                DataRef::String(text) => Some(text.as_str()),
                _ => None,
            };
            // Notes are words.
            may_be_wanted |= text.is_none_or(|text| known.contains(&name_key(trim_name(text))));
            let row = cell.pos.0;
            if (last_row.replace(row)).is_some_and(|last| last == row || may_be_wanted) {
                return Ok(Contents::Rows);
            }
        }
        Ok(last_row.map_or(Contents::Empty, |_| Contents::Notes))
    }
}

fn is_named_as_notes(sheet: &str) -> bool {
    let name = sheet.to_lowercase().replace([' ', '_', '-'], "");
    matches!(
        name.as_str(),
        "readme" | "about" | "info" | "instructions" | "cover"
    )
}

pub(super) fn damaged(name: &str, cause: impl std::fmt::Display) -> Error {
    invalid(format!(
        "{name} is damaged or is not an .xlsx workbook (other ZIP archives must be unpacked \
         first): {cause}"
    ))
}
