//! What a scan reads of each block, and what it prunes by.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::LookupKeys;
use crate::format::schema::{Column, ColumnId, Schema};
use crate::prune::{Filter, IntegerRange};
use crate::store::TableFiles;

/// A column of a scan's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanColumn {
    /// A position in the table's schema.
    Column(usize),
    /// The name of the row's block.
    BlockName,
    /// A number by which a write on the same snapshot can remove the row.
    RowAddress,
}

/// What all blocks of a scan are read with.
#[derive(Clone)]
pub(super) struct Source {
    pub files: TableFiles,
    pub table: Arc<Schema>,
    pub schema: SchemaRef,
    pub columns: Vec<ScanColumn>,
    /// If the scan uses the cache of columns: for how many blocks that would have to keep them.
    pub cached_blocks: Option<u64>,
}

impl Source {
    pub fn stored(&self, at: usize) -> Option<&Column> {
        match self.columns[at] {
            ScanColumn::Column(position) => Some(&self.table.columns[position]),
            _ => None,
        }
    }
}

/// A [`Predicate`](super::Predicate) that is made ready for the blocks of one scan, which may have begun.
pub struct Pruning {
    pub(super) filter: Filter,
    pub(super) keys: Option<LookupKeys>,
    pub(super) range: Option<(ColumnId, IntegerRange)>,
    /// Whether every row within `range` passes.
    pub(super) is_range: bool,
}
