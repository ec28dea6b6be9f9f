//! Tells the header of a table from a title above it.
//!
//! A wrong guess would drop rows, so the shape of the rows only proposes a header. It is taken when
//! its cells show that they are names; otherwise the user is asked.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Schema};
use upfuse_storage::Result;

use super::header::{Row, names_above_values, year_series};
use crate::input::hints::WithOption;
use crate::input::names::{name_key, trim_name};
use crate::input::values::Look;
use crate::input::{InputOptions, invalid};

const MAX_TITLE_ROWS: usize = 30;

/// Which of the first rows is the header.
#[derive(Clone, Copy, Default)]
pub(super) struct HeaderRow {
    pub position: usize,
    /// The rows up to this one may as well be a header and values.
    is_doubtful: bool,
}

/// The types of the target's columns, by key.
type Known<'a> = HashMap<String, &'a DataType>;

impl HeaderRow {
    pub fn find(rows: &[Row], options: &InputOptions, target: Option<&Schema>) -> Self {
        if options.skip_rows.is_some() || options.header == Some(false) {
            return Self::default();
        }
        let fields = target.iter().flat_map(|schema| schema.fields());
        let known: Known<'_> = fields
            .map(|field| (name_key(field.name()), field.data_type()))
            .collect();
        let proposed = |position| Proposal {
            above: &rows[..position],
            header: &rows[position],
            below: &rows[position + 1..],
            known: &known,
        };
        (1..rows.len().min(MAX_TITLE_ROWS + 1))
            .map(proposed)
            .find(Proposal::has_the_shape)
            .map_or_else(Self::default, |proposal| Self {
                position: proposal.above.len(),
                is_doubtful: !proposal.is_proven(),
            })
    }

    /// Notes a title, or refuses one that is in doubt. `place` says where the header is, and how
    /// many lines are above it.
    pub fn confirm(
        self,
        options: &InputOptions,
        place: impl FnOnce() -> Result<(String, usize)>,
    ) -> Result<()> {
        if self.position == 0 {
            return Ok(());
        }
        let (place, lines_above) = place()?;
        if self.is_doubtful {
            return Err(invalid(format!(
                "{place}: this may be a row of values, or the header under a title; say how many \
                 lines are above the header with "
            ))
            .with_option("skip_rows", &["0", &lines_above.to_string()]));
        }
        let note = format!("{place}: took this as the header, and what is above as a title");
        options.note_guess(&note, "skip_rows");
        Ok(())
    }
}

struct Proposal<'a> {
    above: &'a [Row],
    header: &'a Row,
    below: &'a [Row],
    known: &'a Known<'a>,
}

impl Proposal<'_> {
    fn names_known(&self, row: &Row) -> usize {
        row.texts()
            .filter(|text| self.known.contains_key(&name_key(text)))
            .count()
    }

    fn has_the_shape(&self) -> bool {
        let Self { header, below, .. } = *self;
        let fitting = || below.iter().filter(|row| row.fits_under(header));
        let is_known = self.names_known(header) == header.filled();
        // The table's own names are better evidence than the shape of the rows.
        let is_title = |row: &Row| match self.names_known(row) {
            0 => is_known || self.is_comment(row) || self.is_sparse(row) || self.heads_list(),
            _ => is_known && row.filled() == 1 && header.filled() > 1,
        };
        let heads_rows = || {
            self.reads_as_names()
                && !below.is_empty()
                && fitting().all(|row| row.extent() <= header.extent())
        };
        (is_known || heads_rows())
            && fitting().count() * 2 >= below.len()
            && self.above.iter().all(is_title)
    }

    /// Names do not start with a digit, though columns are often named after years.
    fn reads_as_names(&self) -> bool {
        let is_word = |text: &str| {
            !text
                .trim_start_matches(['-', '+'])
                .starts_with(|first: char| first.is_ascii_digit())
        };
        let is_name = |text| is_word(text) || Look::of(text) == Look::Year;
        self.header.texts().next().is_some_and(is_word)
            && (self.header.after_blank || self.header.texts().all(is_name))
    }

    /// Whether it is a lone word above numbers or times, and set apart from the lines above it.
    fn heads_list(&self) -> bool {
        let is_remark = |row: &Row| row.cells[0].starts_with("# ");
        self.header.cells.len() == 1
            && (self.header.after_blank || self.above.iter().all(is_remark))
            && names_above_values(self.header, self.below, 2)
    }

    fn is_comment(&self, row: &Row) -> bool {
        row.cells[0].starts_with("# ") && !row.fits_under(self.header)
    }

    fn is_sparse(&self, row: &Row) -> bool {
        let header = self.header;
        // pandas leaves the first name out when it saves row labels.
        let lacks_only_first = row.cells[0].is_empty() && row.filled() + 1 == header.cells.len();
        !lacks_only_first
            && (row.filled() * 2 <= header.filled()
                || header.after_blank && row.filled() < header.filled())
    }

    fn is_proven(&self) -> bool {
        let Self { header, below, .. } = *self;
        // One number under a word happens by chance, unless a blank row sets the word apart.
        let least = if header.after_blank { 1 } else { 2 };
        let heads_values = || {
            (names_above_values(header, below, least) || year_series(header, below))
                && header.texts().all(|text| Look::of(text) != Look::Null)
        };
        let is_header = self.names_known(header) * 2 >= header.filled()
            || self.above.iter().all(|row| self.is_comment(row))
            || heads_values();
        is_header && !self.above.iter().any(|row| self.could_be_values(row))
    }

    /// Whether a row above the header would also do as a row under it, as when a file was sorted.
    fn could_be_values(&self, row: &Row) -> bool {
        let suits_its_column = |(name, cell): (&String, &String)| {
            let column = self.known.get(&name_key(trim_name(name)));
            Look::of(cell) != Look::Word
                || column.is_none_or(|column| !column.is_numeric() && !column.is_temporal())
        };
        let mut cells = self.header.cells.iter().zip(&row.cells);
        let starts_with_value = (row.texts().next()).is_some_and(|text| Look::of(text).is_value());
        row.fits_under(self.header)
            && (starts_with_value || !self.is_sparse(row) && cells.all(suits_its_column))
    }
}
