//! Makes column names of the header, and refuses a first row that looks like values.

use arrow::datatypes::Schema;
use upfuse_storage::Result;

use crate::input::hints::WithOption;
use crate::input::names::{distinct_columns, name_key, trim_name};
use crate::input::values::Look;
use crate::input::{InputOptions, excerpt, invalid};

/// How many rows are looked at to find the layout. Types are decided from all rows.
pub(super) const SAMPLE_ROWS: usize = 100;

/// One of the first rows that are not blank.
pub(super) struct Row {
    pub cells: Vec<String>,
    pub after_blank: bool,
}

impl Row {
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.cells
            .iter()
            .map(|cell| trim_name(cell))
            .filter(|text| !text.is_empty())
    }

    pub fn filled(&self) -> usize {
        self.texts().count()
    }

    /// The number of cells up to the last one with text.
    pub fn extent(&self) -> usize {
        self.cells
            .iter()
            .rposition(|cell| !trim_name(cell).is_empty())
            .map_or(0, |last| last + 1)
    }

    pub fn fits_under(&self, header: &Row) -> bool {
        self.cells.len() >= header.extent() && self.extent() <= header.cells.len()
    }

    /// Each cell's position and look.
    fn looks(&self) -> impl Iterator<Item = (usize, Look)> {
        self.cells.iter().map(|cell| Look::of(cell)).enumerate()
    }
}

/// The looks of a column's cells, without those that mean NULL.
fn looks_in(rows: &[Row], column: usize) -> impl Iterator<Item = Look> + Clone {
    let cells = rows.iter().filter_map(move |row| row.cells.get(column));
    cells
        .map(|cell| Look::of(cell))
        .filter(|look| *look != Look::Null)
}

/// Whether some word of `header` stands above `least` or more numbers or times, and nothing else.
pub(super) fn names_above_values(header: &Row, below: &[Row], least: usize) -> bool {
    header.looks().any(|(column, look)| {
        let values = looks_in(below, column);
        look == Look::Word && values.clone().all(Look::is_value) && values.count() >= least
    })
}

/// Whether `header` names several columns after years, in order, above values that are not years.
pub(super) fn year_series(header: &Row, below: &[Row]) -> bool {
    let columns = || header.looks().filter(|(_, look)| *look == Look::Year);
    let years: Vec<&str> = columns()
        .map(|(column, _)| header.cells[column].trim())
        .collect();
    let holds_years = |column| {
        let mut values = looks_in(below, column).peekable();
        values.peek().is_some() && values.all(|look| look == Look::Year)
    };
    years.len() > 1
        && (years.is_sorted_by(|a, b| a < b) || years.is_sorted_by(|a, b| a > b))
        && !columns().any(|(column, _)| holds_years(column))
}

/// A cell of `row` that suggests that it is no header: a leading number, or a value like those below.
fn value_in<'a>(row: &'a Row, below: &[Row], target: Option<&Schema>) -> Option<&'a str> {
    let first = row.texts().next()?;
    if Look::of(first).is_number() {
        return Some(first);
    }
    let mut fields = target.iter().flat_map(|schema| schema.fields());
    let keys: Vec<String> = row.texts().map(name_key).collect();
    if fields.any(|field| keys.contains(&name_key(field.name()))) {
        return None;
    }
    let years_are_names = year_series(row, below) || names_above_values(row, below, 1);
    let (column, _) = row.looks().find(|&(column, look)| {
        let mut values = looks_in(below, column).peekable();
        match look {
            Look::Null | Look::Word => false,
            Look::Year if years_are_names => false,
            Look::Year | Look::Number => values.all(Look::is_number),
            // Alone, `No` is more often short for number.
            Look::Boolean => values.peek().is_some() && values.all(|value| value == look),
            Look::Time => values.all(|value| value == look),
        }
    })?;
    Some(trim_name(&row.cells[column]))
}

/// The columns of a table.
pub(super) struct Header {
    pub names: Vec<String>,
    /// The columns that the file gave no name.
    pub unnamed: Vec<usize>,
    /// How many fields a row must have.
    pub required: usize,
    /// Whether the first row was taken for the header without the user's word.
    pub is_assumed: bool,
}

impl Header {
    pub fn new(
        file: &str,
        row: &Row,
        below: &[Row],
        options: &InputOptions,
        target: Option<&Schema>,
    ) -> Result<Self> {
        if options.header == Some(false) {
            return Self::by_position(file, row.cells.len(), options, target);
        }
        if options.header.is_none()
            && let Some(value) = value_in(row, below, target)
        {
            return Err(invalid(format!(
                "{file}: the first row holds {}, which looks like a value rather than a column \
                 name; say whether it is the header with ",
                excerpt(value)
            ))
            .with_option("header", &["no", "yes"]));
        }
        let mut names: Vec<String> = row
            .cells
            .iter()
            .map(|cell| trim_name(cell).to_owned())
            .collect();
        if let (Some(index), Some(first)) = (&options.index_column, names.first_mut())
            && first.is_empty()
        {
            first.clone_from(index);
        }
        let unnamed: Vec<usize> = (0..names.len())
            .filter(|&index| names[index].is_empty())
            .collect();
        for &index in &unnamed {
            names[index] = numbered(index);
        }
        Ok(Self {
            names: distinct_columns(file, names, options)?,
            unnamed,
            required: row.extent(),
            is_assumed: options.header.is_none(),
        })
    }

    /// The target's names in order, passing over the positions that are wanted for something else.
    fn by_position(
        file: &str,
        width: usize,
        options: &InputOptions,
        target: Option<&Schema>,
    ) -> Result<Self> {
        let fields = target.iter().flat_map(|schema| schema.fields());
        let mut names = fields.map(|field| field.name().clone());
        let keys: Vec<String> = names.clone().map(|name| name_key(&name)).collect();
        let is_set_aside = |own: &String| {
            let mut extras = options.extra_columns.iter();
            !keys.contains(own)
                && (options.ignores(own) || extras.any(|extra| name_key(extra) == *own))
        };
        let name = |own: String| match is_set_aside(&own) {
            true => own,
            false => names.next().unwrap_or(own),
        };
        let names = (0..width).map(numbered).map(name).collect();
        Ok(Self {
            names: distinct_columns(file, names, options)?,
            unnamed: Vec::new(),
            required: width,
            is_assumed: false,
        })
    }
}

fn numbered(index: usize) -> String {
    format!("column{}", index + 1)
}
