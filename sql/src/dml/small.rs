//! Tells a statement that changes few rows, and so can share a commit, from a large one.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::{concat, concat_batches};
use upfuse_storage::replace::Change;

use crate::error::Result;

/// Storage shares no commit of more rows.
const MAX_ROWS: usize = 1024;

/// Takes changes while they are few. If that is all of them, they are given as one if they fit.
/// Also says whether none is left.
pub(super) fn gather(
    changes: &mut impl Iterator<Item = Result<Change>>,
) -> Result<(Vec<Change>, bool)> {
    let (mut taken, mut rows) = (Vec::new(), 0);
    for change in changes {
        let change = change?;
        let added = change.rows.as_ref().map_or(0, RecordBatch::num_rows);
        rows += added.max(change.remove.as_ref().map_or(0, Array::len));
        taken.push(change);
        if rows > MAX_ROWS {
            return Ok((taken, false));
        }
    }
    Ok((joined(&taken)?.map_or(taken, |one| vec![one]), true))
}

/// `None` unless there are several, whose rows have the same types and delete no key.
fn joined(changes: &[Change]) -> Result<Option<Change>> {
    let rows: Vec<_> = changes.iter().flat_map(|change| &change.rows).collect();
    let removed = changes.iter().flat_map(|change| &change.remove);
    let removed: Vec<_> = removed.map(|addresses| addresses as &dyn Array).collect();
    if changes.len() < 2
        || changes.iter().any(|change| change.delete_when.is_some())
        || rows.iter().any(|batch| batch.schema() != rows[0].schema())
    {
        return Ok(None);
    }
    let schema = rows.first().map(|first| first.schema());
    let removed = (!removed.is_empty())
        .then(|| concat(&removed))
        .transpose()?;
    Ok(Some(Change {
        rows: schema
            .map(|schema| concat_batches(&schema, rows))
            .transpose()?,
        remove: removed.map(|addresses| addresses.as_primitive().clone()),
        ..Change::default()
    }))
}
