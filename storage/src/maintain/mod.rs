//! Keeping a table quick and small without changing its rows: upkeep, COMPACT, RECLUSTER, VACUUM,
//! and CHECK TABLE.
//!
//! Upkeep follows each commit by itself. To ask for the others, call
//! [`Transaction::compact`](crate::transaction::Transaction::compact),
//! [`Transaction::recluster`](crate::transaction::Transaction::recluster),
//! [`Database::vacuum`](crate::Database::vacuum) and
//! [`TableState::check`](crate::transaction::TableState::check).

pub(crate) mod check;
pub(crate) mod plan;
pub(crate) mod vacuum;

use std::collections::HashMap;

pub use self::check::CheckFinding;
pub use self::vacuum::{VacuumReport, VacuumRequest};
use crate::Result;
use crate::cancel::Cancel;
use crate::format::segment::Block;
use crate::format::snapshot::Snapshot;
use crate::store::{Edit, TableFiles};
use crate::write::Target;

/// What COMPACT or RECLUSTER did.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UpkeepReport {
    /// Blocks replaced.
    pub blocks_read: u64,
    /// Blocks that took their place.
    pub blocks_written: u64,
    /// Rows in those.
    pub rows_written: u64,
}

/// Blocks that hold the live rows of others, and are ready to take their place.
pub(crate) struct Rewrite {
    sources: Vec<Block>,
    written: Vec<Block>,
}

impl Rewrite {
    pub fn new(
        files: &TableFiles,
        snapshot: &Snapshot,
        sources: Vec<Block>,
        cancel: &Cancel,
    ) -> Result<Self> {
        let target = Target::new(
            files.clone(),
            &snapshot.schema,
            snapshot.index_key(),
            cancel,
        )?;
        let written = target.rewrite(&sources)?;
        Ok(Self { sources, written })
    }

    pub fn report(&self) -> UpkeepReport {
        UpkeepReport {
            blocks_read: self.sources.len() as u64,
            blocks_written: self.written.len() as u64,
            rows_written: self
                .written
                .iter()
                .map(|block| u64::from(block.meta.rows))
                .sum(),
        }
    }

    /// `None` if a source has gone or has a newer mask: the swap would bring rows back.
    pub fn edit(&self, files: &TableFiles, snapshot: &Snapshot) -> Result<Option<Edit>> {
        let loose: Vec<_> = snapshot.loose.iter().map(|block| block.meta.id).collect();
        let all_loose = self
            .sources
            .iter()
            .all(|source| loose.contains(&source.meta.id));
        let blocks = if all_loose {
            files.loose_blocks(snapshot)
        } else {
            files.blocks(snapshot)?
        };
        let now: HashMap<_, _> = blocks
            .iter()
            .map(|placed| (placed.block.meta.id, placed))
            .collect();
        let changed = self.sources.iter().map(|source| {
            let placed = now
                .get(&source.meta.id)
                .filter(|placed| placed.block.mask == source.mask)?;
            Some((placed.place, None))
        });
        Ok(changed.collect::<Option<_>>().map(|changed| Edit {
            changed,
            added: self.written.clone(),
            merged_segments: Vec::new(),
        }))
    }
}
