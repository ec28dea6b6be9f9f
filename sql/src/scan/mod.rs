//! The sources of rows that DataFusion reads: stored tables, files, `numbers` and random tables.

mod bundled;
mod changes;
mod conditions;
mod cursor;
mod exec;
mod file;
mod folded;
mod numbers;
mod predicate;
mod random;
mod reader;
mod statistics;
mod stored;
mod table;
mod thresholds;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;

pub(crate) use bundled::{BUNDLE, BundledTable};
pub(crate) use changes::{ChangedRows, definition_of_changes};
pub(crate) use exec::ScanExec;
pub(crate) use file::FileSource;
pub(crate) use folded::{FoldedView, RecentGroups};
pub(crate) use numbers::Numbers;
pub(crate) use random::{RandomTable, is_random};
pub(crate) use statistics::Spread;
pub(crate) use stored::Condition;
pub(crate) use table::{HIDDEN_COLUMNS, StoredTable, is_hidden_column};

use crate::batches::{query_schema, relabel};
use crate::error::Result;
use crate::settings::Zone;

const BATCH_ROWS: usize = 8192;

/// Rows in memory, as a source.
pub(crate) fn in_memory(rows: &RecordBatch, zone: &Zone) -> Result<Arc<dyn TableProvider>> {
    let rows = relabel(rows, &query_schema(&rows.schema(), zone))?;
    Ok(Arc::new(MemTable::try_new(
        rows.schema(),
        vec![vec![rows]],
    )?))
}

fn projected(schema: &SchemaRef, projection: Option<&[usize]>) -> Result<SchemaRef> {
    Ok(match projection {
        Some(positions) => Arc::new(schema.project(positions)?),
        None => schema.clone(),
    })
}
