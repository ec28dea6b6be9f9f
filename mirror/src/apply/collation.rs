//! Proving that actions which matched text by its bytes matched all that the source did.
//!
//! The source may also have matched a child whose text differs from the acting parent's, in letter
//! case for instance. A child's value is cleared of that doubt in one of two ways: it and all
//! acting values are printable ASCII and differ by more than any collation ignores; or it is, byte
//! for byte, the key of another parent, which the source therefore tells apart from the acting one.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use upfuse_storage::Result;
use upfuse_storage::scan::ScanRequest;

use super::cells::{Cells, Row};
use super::coalesce::Coalescer;
use super::link::Link;
use super::lookup::{Lookup, gather_as, scan_of, visit_batches};
use super::values::{Dictionary, Values, Zeros, encode_row};
use crate::source::fold_ascii;

/// The values for which a link acted.
struct ActedValues<'a> {
    link: &'a Link,
    count: usize,
    /// How many are not printable ASCII.
    unfoldable: usize,
    folded: Dictionary,
    /// How many fold to each string of `folded`.
    alike: Vec<usize>,
}

/// Whether the link's actions are sure to have reached every row that the source's did.
pub(super) fn matched_all(lookup: &Lookup, coalescer: &Coalescer, link: &Link) -> Result<bool> {
    let Coalescer { cells, tables, .. } = coalescer;
    let (parent, child) = (&tables[link.parent], &tables[link.child]);
    let parents: Vec<_> = link
        .values
        .iter()
        .filter_map(|value| value.acting_parent)
        .collect();
    if parents.is_empty() {
        return Ok(true);
    }
    let as_parent = |cells: &Cells, rows: &[Row], positions: &[usize]| {
        gather_as(cells, rows, positions, &parent.source, &link.parent_columns)
    };
    let acting = ActedValues::new(link, &as_parent(cells, &parents, &link.parent_columns)?)?;
    let stored_parents = lookup.transaction.table(&parent.name)?;
    let are_unaffected = |values: RecordBatch, are_stored: bool| -> Result<bool> {
        let Some(keys) = acting.needing_stored_parents(&values, are_stored)? else {
            return Ok(false);
        };
        if keys.num_rows() == 0 {
            return Ok(true);
        }
        let (wanted, found) = (keys.num_rows(), AtomicUsize::new(0));
        let names = link
            .parent_columns
            .iter()
            .map(|&column| &parent.source.columns[column].name);
        let request = ScanRequest {
            keys: Some(RecordBatch::try_from_iter(
                names.zip(keys.columns().to_vec()),
            )?),
            ..scan_of(&link.parent_columns)
        };
        visit_batches(&stored_parents, &request, lookup.cancel, |batch| {
            found.fetch_add(batch.num_rows(), Relaxed);
            Ok(true)
        })?;
        Ok(found.into_inner() == wanted)
    };
    let new_children: Vec<_> = link
        .values
        .iter()
        .filter_map(|value| value.new_child)
        .collect();
    if !are_unaffected(as_parent(cells, &new_children, &link.columns)?, false)? {
        return Ok(false);
    }
    let stored_children = lookup.transaction.table(&child.name)?;
    visit_batches(
        &stored_children,
        &scan_of(&link.columns),
        lookup.cancel,
        |batch| are_unaffected(batch, true),
    )
}

impl<'a> ActedValues<'a> {
    fn new(link: &'a Link, values: &RecordBatch) -> Result<Self> {
        let mut acting = Self {
            link,
            count: values.num_rows(),
            unfoldable: 0,
            folded: Dictionary::default(),
            alike: vec![0; values.num_rows()],
        };
        let (columns, mut scratch) = (Values::of_all(values.columns())?, Vec::new());
        for row in 0..values.num_rows() {
            match fold(&columns, row, &mut scratch) {
                true => acting.alike[acting.folded.add(&scratch)] += 1,
                false => acting.unfoldable += 1,
            }
        }
        Ok(acting)
    }

    /// The distinct `values` of children that only a stored parent can clear, or `None` if there is
    /// one that nothing can.
    fn needing_stored_parents(
        &self,
        values: &RecordBatch,
        are_stored: bool,
    ) -> Result<Option<RecordBatch>> {
        let (columns, mut scratch) = (Values::of_all(values.columns())?, Vec::new());
        let (mut seen, mut rows) = (Dictionary::default(), Vec::new());
        for row in 0..values.num_rows() {
            if columns.iter().any(|column| column.is_null(row)) {
                continue;
            }
            let maybe_equal = match fold(&columns, row, &mut scratch) {
                true => self.unfoldable + self.folded.find(&scratch).map_or(0, |at| self.alike[at]),
                false => self.count,
            };
            if maybe_equal == 0 {
                continue;
            }
            encode_row(&columns, row, Zeros::Equal, &mut scratch);
            let number = self.link.numbers.find(&scratch);
            let value = number
                .map(|number| self.link.values[number])
                .unwrap_or_default();
            if maybe_equal == usize::from(value.acting_parent.is_some()) {
                continue;
            }
            if !self.link.is_to_key || value.may_be_orphaned {
                return Ok(None);
            }
            if (are_stored || value.needs_stored_parent) && seen.add(&scratch) == rows.len() {
                rows.push(row as u32);
            }
        }
        Ok(Some(take_record_batch(values, &UInt32Array::from(rows))?))
    }
}

/// Sets `out` to a string that is the same for any values that a collation calls equal. False if
/// some text is not printable ASCII, for which that is not known.
fn fold(columns: &[Values], row: usize, out: &mut Vec<u8>) -> bool {
    out.clear();
    for column in columns {
        let Some(text) = column.text(row) else {
            column.encode(row, Zeros::Equal, out);
            continue;
        };
        if !fold_ascii(text, out) {
            return false;
        }
        out.push(0);
    }
    true
}
