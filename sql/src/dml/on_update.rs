//! `ON UPDATE CURRENT_TIMESTAMP`: a column that an update does not assign gets the statement's time
//! in each row in which another column changes.

use arrow::array::{
    ArrayRef, BooleanArray, RecordBatch, TimestampMicrosecondArray, make_comparator,
};
use arrow::compute::SortOptions;
use arrow::compute::kernels::zip::zip;
use upfuse_storage::{Limit, TableDefinition};
use upfuse_syntax::Assigned;

use crate::batches::with_zone;
use crate::convert::Converter;
use crate::error::Result;
use crate::write::find_column;

/// The positions of the columns that an update assigns, if the table has such a column besides.
pub(super) fn watched(definition: &TableDefinition, assigned: &Assigned) -> Vec<usize> {
    let (Assigned::Listed(pairs) | Assigned::InOrder(pairs)) = assigned else {
        return Vec::new();
    };
    if stamped(definition).next().is_none() {
        return Vec::new();
    }
    let names = pairs.iter().map(|(name, _)| name);
    let positions: Vec<_> = names.filter_map(|it| find_column(definition, it)).collect();
    match stamped(definition).all(|column| positions.contains(&column)) {
        true => Vec::new(),
        false => positions,
    }
}

/// The positions of the columns that have ON UPDATE.
pub(super) fn stamped(definition: &TableDefinition) -> impl Iterator<Item = usize> {
    let columns = definition.columns.iter().enumerate();
    columns.filter_map(|(position, column)| column.on_update.map(|_| position))
}

/// Gives those columns of `written` their new values. `watched` has each assigned column's position
/// in the table, and that of its stored value in `found`.
pub(super) fn stamp(
    definition: &TableDefinition,
    converter: &Converter,
    now_us: i64,
    watched: &[(usize, usize)],
    found: &RecordBatch,
    written: &mut [Option<ArrayRef>],
) -> Result<()> {
    let (definitions, mut has_changed) = (&definition.columns, vec![false; found.num_rows()]);
    for &(column, position) in watched {
        let Some(new) = &written[column] else {
            continue;
        };
        let new = converter.to_column(new, &definitions[column])?;
        let [old, new] = [found.column(position), &new].map(|values| with_zone(values, &None));
        let compare = make_comparator(&old, &new, SortOptions::default())?;
        for (row, flag) in has_changed.iter_mut().enumerate() {
            *flag |= compare(row, row).is_ne();
        }
    }
    let has_changed = BooleanArray::from(has_changed);
    for (position, (column, values)) in definitions.iter().zip(written).enumerate() {
        let is_assigned = watched.iter().any(|(assigned, _)| *assigned == position);
        let (Some(mut digits), Some(values), false) = (column.on_update, values, is_assigned)
        else {
            continue;
        };
        if let Some(Limit::SecondDigits(most)) = column.limit {
            digits = digits.min(most);
        }
        let step_us = 10_i64.pow(6_u32.saturating_sub(digits.into()));
        let now = TimestampMicrosecondArray::new_scalar(now_us - now_us.rem_euclid(step_us));
        let stored = with_zone(values, &None);
        *values = zip(&has_changed, &now, &stored)?;
    }
    Ok(())
}
