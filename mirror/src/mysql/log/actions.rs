//! Which changes to a parent set off an action of a foreign key.

use arrow::array::RecordBatch;

use crate::apply::{Values, Zeros, encode_row};
use crate::source::{Action, ForeignKey, Result, RowKind, TableChanges, is_same_name};

/// The positions of the columns that `key` refers to among those of `parent`.
pub(super) fn referred_columns(parent: &TableChanges, key: &ForeignKey) -> Option<Vec<usize>> {
    let columns = &parent.table.columns;
    let position = |name: &String| columns.iter().position(|it| is_same_name(&it.name, name));
    key.parent_columns.iter().map(position).collect()
}

/// The old rows whose children the server may have changed without logging it. `rows` are those
/// of `parent`.
pub(in crate::mysql) fn acting_rows(
    parent: &TableChanges,
    rows: &RecordBatch,
    key: &ForeignKey,
) -> Result<Vec<usize>> {
    let columns = referred_columns(parent, key).unwrap_or_default();
    let is_lossy = |&column: &usize| {
        let traits = parent.table.traits.as_ref().and_then(|all| all.get(column));
        !parent.table.key.contains(&column)
            && traits.is_none_or(|it| it.has_false_nulls || it.merges_values)
    };
    let is_unsure = columns.is_empty()
        || (columns.iter()).any(|column| parent.lacks_old_values[*column] || is_lossy(column));
    let arrays: Vec<_> = columns.iter().map(|&at| rows.column(at).clone()).collect();
    let (values, mut before, mut after) = (Values::of_all(&arrays)?, Vec::new(), Vec::new());
    let mut may_differ = |row: usize| {
        let cell = |&column: &usize| (row as u32 + 1, column as u32);
        let is_kept = |column| parent.unchanged.binary_search(&cell(column)).is_ok();
        encode_row(&values, row, Zeros::Distinct, &mut before);
        encode_row(&values, row + 1, Zeros::Distinct, &mut after);
        (columns.is_empty() || !columns.iter().all(is_kept)) && (is_unsure || before != after)
    };
    let acts = |&row: &usize| match parent.origins[row] {
        origin if !origin.cascades => false,
        origin if origin.kind == RowKind::Delete => key.on_delete != Action::Nothing,
        origin if origin.kind == RowKind::Before => {
            key.on_update != Action::Nothing && may_differ(row)
        }
        _ => false,
    };
    Ok((0..rows.num_rows()).filter(acts).collect())
}
