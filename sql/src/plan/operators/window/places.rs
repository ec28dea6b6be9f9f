//! The functions of a row's place in its partition that need the size of that partition.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, UInt64Array};
use datafusion::error::Result;

use super::peers::Peers;

#[derive(Clone, Copy)]
pub(super) enum Place {
    PercentRank,
    CumulativeDistribution,
    /// `ntile`, with the number of tiles.
    Tile(u64),
}

impl Place {
    /// The values of `rows` in a partition of `size` rows.
    pub(super) fn of(self, rows: Range<usize>, size: usize, peers: &mut Peers) -> Result<ArrayRef> {
        if let Self::Tile(tiles) = self {
            let tiles = rows.map(|row| tile(row as u64, size as u64, tiles));
            return Ok(Arc::new(UInt64Array::from_iter_values(tiles)));
        }
        let fraction = |row| {
            let peers = peers.of(row)?;
            Ok(match self {
                Self::PercentRank => peers.start as f64 / (size - 1).max(1) as f64,
                _ => peers.end as f64 / size as f64,
            })
        };
        let fractions = rows.map(fraction).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(Float64Array::from(fractions)))
    }
}

/// Where the rows do not divide evenly, the first tiles have one more.
fn tile(row: u64, size: u64, tiles: u64) -> u64 {
    let (small, large_tiles) = (size / tiles, size % tiles);
    match row.checked_sub(large_tiles * (small + 1)) {
        None => row / (small + 1) + 1,
        Some(after_large) => large_tiles + after_large / small + 1,
    }
}
