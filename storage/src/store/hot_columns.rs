//! Which decoded columns the cache keeps.
//!
//! A block's column is kept once scans have decoded as many of its rows as it has. So a query that
//! runs once pays nothing for the cache, and keeping costs no more than the reads before it did.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::datatypes::DataType;

use super::TableFiles;
use super::cache::Key;
use crate::Result;
use crate::format::mask::MaskRef;
use crate::format::schema::Column;
use crate::format::segment::BlockMeta;

/// What the footer says of a stored column.
pub(crate) struct ColumnFacts {
    pub has_dictionary: bool,
    /// About what it takes as an array.
    pub array_bytes: u64,
    /// About what it takes in the cache.
    pub kept_bytes: u64,
    pub is_hot: bool,
}

impl TableFiles {
    /// `None` for a column that is younger than the block.
    pub fn column_facts(&self, block: &BlockMeta, column: &Column) -> Result<Option<ColumnFacts>> {
        let footer = self.footer(block.holder_of(column.id))?;
        let Some(&root) = footer.roots.get(&column.id) else {
            return Ok(None);
        };
        let (rows, usage) = (u64::from(block.rows), &footer.usage[root]);
        let data_type = column.column_type.to_arrow();
        let array_bytes = match data_type.primitive_width() {
            Some(width) => rows * width as u64,
            None => rows * 16 + usage.page_bytes,
        };
        Ok(Some(ColumnFacts {
            has_dictionary: usage.has_dictionary && data_type == DataType::Utf8View,
            array_bytes,
            kept_bytes: match data_type {
                DataType::Utf8View if usage.has_dictionary => rows * 2 + usage.page_bytes,
                found if found.is_primitive() && !found.is_floating() => rows * 4,
                _ => array_bytes,
            },
            is_hot: usage.rows_decoded.load(Relaxed) >= rows,
        }))
    }

    pub fn note_decoded(&self, block: &BlockMeta, columns: &[Column], rows: usize) -> Result<()> {
        for column in columns {
            let footer = self.footer(block.holder_of(column.id))?;
            if let Some(&root) = footer.roots.get(&column.id) {
                (footer.usage[root].rows_decoded).fetch_add(rows as u64, Relaxed);
            }
        }
        Ok(())
    }

    pub fn kept_column<T: Send + Sync + 'static>(
        &self,
        block: &BlockMeta,
        column: &Column,
    ) -> Option<Arc<T>> {
        self.store().cached(&key(block, column))
    }

    /// If the cache drops it, the column has to become hot again.
    pub fn keep_column<T: Send + Sync + 'static>(
        &self,
        block: &BlockMeta,
        column: &Column,
        value: &Arc<T>,
        bytes: usize,
    ) -> Result<()> {
        let footer = self.footer(block.holder_of(column.id))?;
        if let Some(&root) = footer.roots.get(&column.id) {
            footer.usage[root].rows_decoded.store(0, Relaxed);
            self.store().remember(key(block, column), value, bytes);
        }
        Ok(())
    }

    /// What `unpack` makes of a block's mask, from the cache if that has it.
    pub fn unpacked_mask<T: Send + Sync + 'static>(
        &self,
        block: &BlockMeta,
        mask: MaskRef,
        unpack: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        self.store()
            .cached_or(Key::LiveRows(block.id, mask), unpack)
    }

    /// What the columns of one scan may take together. The rest of the cache serves writes.
    pub fn room_for_columns(&self) -> u64 {
        self.store().cache_bytes().1 / 2
    }
}

fn key(block: &BlockMeta, column: &Column) -> Key {
    let holder = block.holder_of(column.id);
    Key::Column(holder.id, column.id, column.column_type.to_arrow())
}
