//! Stage 3: split the input by the leftmost cluster expression, so that each part has narrow key
//! bounds even when the input as a whole spans the table.

use super::chunk::{KeyChunk, Split};
use crate::pool::Pool;
use crate::prune::Partitions;

pub(super) fn split<'a>(chunk: &'a KeyChunk, rows: &[u32], pool: &Pool) -> Partitions<'a> {
    let keys = &chunk.lookup.keys;
    match (&chunk.split, keys.columns()) {
        (Split::Whole, _) => Partitions::new(keys, rows.chunks(rows.len().max(1))),
        (Split::ByFirstColumn, [first, _, ..]) => {
            let same = |&left: &u32, &right: &u32| {
                first.compare(left as usize, first, right as usize).is_eq()
            };
            Partitions::new(keys, rows.chunk_by(same))
        }
        (Split::ByFirstColumn, _) => Partitions::of_single_rows(keys, rows.iter().copied()),
        (Split::By(values), _) => {
            let mut rows = rows.to_vec();
            values.sort(&mut rows, pool);
            let same = |&left: &u32, &right: &u32| {
                values
                    .compare(left as usize, values, right as usize)
                    .is_eq()
            };
            Partitions::new(keys, rows.chunk_by(same))
        }
    }
}
