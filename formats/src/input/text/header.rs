//! Tells the header of a table from a title above it, and makes column names of it.

use std::collections::HashSet;

use arrow::datatypes::Schema;
use upfuse_storage::Result;

use crate::input::hints::WithOption;
use crate::input::names::{check_names, name_key, trim_name};
use crate::input::values::is_number;
use crate::input::{InputOptions, excerpt, invalid};

/// How many rows are looked at to find the layout. Types are decided from all rows.
pub(super) const SAMPLE_ROWS: usize = 100;
const MAX_TITLE_ROWS: usize = 30;

/// One of the first rows that are not blank.
pub(super) struct Row {
    pub cells: Vec<String>,
    pub after_blank: bool,
}

impl Row {
    fn texts(&self) -> impl Iterator<Item = &str> {
        self.cells
            .iter()
            .map(|cell| trim_name(cell))
            .filter(|text| !text.is_empty())
    }

    pub fn filled(&self) -> usize {
        self.texts().count()
    }

    /// The number of cells up to the last one with text.
    fn extent(&self) -> usize {
        self.cells
            .iter()
            .rposition(|cell| !trim_name(cell).is_empty())
            .map_or(0, |last| last + 1)
    }

    pub fn fits_under(&self, header: &Row) -> bool {
        self.cells.len() >= header.extent() && self.extent() <= header.cells.len()
    }

    /// Names do not start with a digit, though columns are often named after years.
    fn reads_as_names(&self) -> bool {
        let is_word = |text: &str| {
            !text
                .trim_start_matches(['-', '+'])
                .starts_with(|first: char| first.is_ascii_digit())
        };
        let is_year = |text: &str| matches!(text.parse(), Ok(1900..=2100u32));
        self.texts().next().is_some_and(is_word)
            && (self.after_blank || self.texts().all(|text| is_word(text) || is_year(text)))
    }

    fn could_be_title_of(&self, header: &Row) -> bool {
        let is_comment = self.cells[0].starts_with("# ") && !self.fits_under(header);
        // pandas leaves the first name out when it saves row labels.
        let lacks_only_first = self.cells[0].is_empty() && self.filled() + 1 == header.cells.len();
        let is_sparse = self.filled() * 2 <= header.filled()
            || header.after_blank && self.filled() < header.filled();
        is_comment || is_sparse && !lacks_only_first
    }
}

/// Which of the first rows is the header.
pub(super) fn header_position(
    rows: &[Row],
    options: &InputOptions,
    target: Option<&Schema>,
) -> usize {
    if options.skip_rows.is_some() || options.header == Some(false) {
        return 0;
    }
    let known: HashSet<String> = target
        .iter()
        .flat_map(|schema| schema.fields())
        .map(|field| name_key(field.name()))
        .collect();
    let names_known = |row: &Row| {
        row.texts()
            .filter(|text| known.contains(&name_key(text)))
            .count()
    };
    let is_header = |position: usize| {
        let (header, below) = (&rows[position], &rows[position + 1..]);
        let fitting = below.iter().filter(|row| row.fits_under(header)).count();
        let is_known = names_known(header) == header.filled();
        // The table's own names are better evidence than the shape of the rows.
        let above = |row: &Row| match names_known(row) {
            0 => is_known || row.could_be_title_of(header),
            _ => is_known && row.filled() == 1 && header.filled() > 1,
        };
        (is_known
            || header.reads_as_names()
                && below
                    .iter()
                    .all(|row| !row.fits_under(header) || row.extent() <= header.extent()))
            && fitting * 2 >= below.len()
            && rows[..position].iter().all(above)
    };
    (1..rows.len().min(MAX_TITLE_ROWS + 1))
        .find(|&position| is_header(position))
        .unwrap_or(0)
}

/// The columns of a table.
pub(super) struct Header {
    pub names: Vec<String>,
    /// The columns that the file gave no name.
    pub unnamed: Vec<usize>,
    /// How many fields a row must have.
    pub required: usize,
}

impl Header {
    pub fn new(
        file: &str,
        row: &Row,
        options: &InputOptions,
        target: Option<&Schema>,
    ) -> Result<Self> {
        let numbered = |index: usize| format!("column{}", index + 1);
        if options.header == Some(false) {
            let name = |index| {
                target
                    .and_then(|schema| schema.fields().get(index))
                    .map_or_else(|| numbered(index), |field: &_| field.name().clone())
            };
            let names: Vec<String> = (0..row.cells.len()).map(name).collect();
            return Ok(Self {
                required: names.len(),
                names,
                unnamed: Vec::new(),
            });
        }
        if options.header.is_none()
            && let Some(first) = row.texts().next().filter(|first| is_number(first))
        {
            return Err(invalid(format!(
                "{file}: the first row starts with {}, which looks like a value rather than a \
                 column name; say whether it is the header with ",
                excerpt(first)
            ))
            .with_option("header", &["no", "yes"]));
        }
        let mut names: Vec<String> = row
            .cells
            .iter()
            .map(|cell| trim_name(cell).to_owned())
            .collect();
        let unnamed: Vec<usize> = (0..names.len())
            .filter(|&index| names[index].is_empty())
            .collect();
        for &index in &unnamed {
            names[index] = numbered(index);
        }
        check_names(file, &names)?;
        Ok(Self {
            names,
            unnamed,
            required: row.extent(),
        })
    }
}
