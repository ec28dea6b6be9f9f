//! Sets of target rows: those that have been matched, or changed, so that none is changed twice.

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::UInt64Type;
use roaring::RoaringTreemap;
use upfuse_formats::output::value_text;
use upfuse_storage::ErrorKind;
use upfuse_syntax::{Action, Case, Clause};

use super::scope::{ColumnRefs, Scope};
use super::target::Target;
use crate::error::{Failure, Result, failure};

/// What it means when a second source row would change a target row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RepeatedMatch {
    Error,
    /// Every match would do the same to the row.
    Ignore,
}

impl RepeatedMatch {
    pub(super) fn of(clauses: &[Clause]) -> Self {
        let updates = |clause: &Clause| {
            clause.case == Case::Matched && matches!(clause.action, Action::Update(_))
        };
        if !clauses.iter().any(updates) {
            Self::Ignore
        } else {
            Self::Error
        }
    }
}

/// It takes batches whose first column is the target row's address.
pub(super) struct AddressSet {
    addresses: RoaringTreemap,
    repeats: RepeatedMatch,
    /// The names and positions of the columns by which an error shows a row.
    shown: Vec<(String, usize)>,
    table: String,
}

fn addresses(rows: &RecordBatch) -> &[u64] {
    rows.column(0).as_primitive::<UInt64Type>().values()
}

impl AddressSet {
    /// `scope` is the target's columns, and `on` what the match condition mentions.
    pub(super) fn new(
        target: &Target,
        scope: &Scope,
        on: &ColumnRefs,
        repeats: RepeatedMatch,
    ) -> Self {
        let names = scope
            .schema
            .fields()
            .iter()
            .map(|field| field.name().clone());
        Self {
            addresses: RoaringTreemap::new(),
            repeats,
            shown: (names.zip(0..).skip(1))
                .filter(|(name, _)| on.includes(target.qualifier, name))
                .collect(),
            table: target.state.name().to_string(),
        }
    }

    /// Adds `rows`, and returns those that were not in the set.
    pub(super) fn insert_new(&mut self, rows: RecordBatch) -> Result<RecordBatch> {
        let mut sorted = addresses(&rows).to_vec();
        sorted.sort_unstable();
        if let Ok(new) = RoaringTreemap::from_sorted_iter(sorted)
            && new.is_disjoint(&self.addresses)
        {
            self.addresses |= new;
            return Ok(rows);
        }
        let is_first = addresses(&rows)
            .iter()
            .map(|&address| self.addresses.insert(address));
        let is_first: Vec<_> = is_first.collect();
        match is_first.iter().position(|is_first| !is_first) {
            Some(row) if self.repeats == RepeatedMatch::Error => {
                Err(self.matched_twice(&rows, row))
            }
            _ => Ok(filter_record_batch(&rows, &BooleanArray::from(is_first))?),
        }
    }

    /// The rows that nothing has matched.
    pub(super) fn others(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let is_other = addresses(rows)
            .iter()
            .map(|&address| !self.addresses.contains(address));
        let is_other = BooleanArray::from(is_other.collect::<Vec<_>>());
        Ok(filter_record_batch(rows, &is_other)?)
    }

    fn matched_twice(&self, rows: &RecordBatch, row: usize) -> Failure {
        let shown = self
            .shown
            .iter()
            .map(|(name, position)| (name.as_str(), *position));
        let which = match self.shown.is_empty() {
            true => "a row".to_owned(),
            false => format!("the row with {}", describe(rows, row, shown)),
        };
        failure(
            ErrorKind::DuplicateKey,
            format!(
                "{which} of table {} is matched by more than one source row; \
                 keep one source row for each, with GROUP BY or row_number()",
                self.table
            ),
        )
    }
}

/// `(day, id) = (2024-01-31, 7)`, from the named columns of one row.
pub(super) fn describe<'a>(
    rows: &RecordBatch,
    row: usize,
    columns: impl Iterator<Item = (&'a str, usize)>,
) -> String {
    let (names, values): (Vec<_>, Vec<_>) = columns
        .map(|(name, position)| {
            let text = value_text(rows.column(position), row);
            let text = format!("{:.100}", text.as_deref().unwrap_or("NULL"));
            (name, text.replace(char::is_control, "\u{fffd}"))
        })
        .unzip();
    format!("({}) = ({})", names.join(", "), values.join(", "))
}
