//! One snapshot of one table, to be read and described.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::Transaction;
use super::reads::Tracker;
use crate::cancel::Cancel;
use crate::format::paths::{self, Id, TableFile};
use crate::format::schema::{Column, Constant, Term};
use crate::format::segment::Block;
use crate::format::snapshot::Snapshot;
use crate::maintain::check::{self, CheckFinding};
use crate::maintain::plan::widest_cluster_range;
use crate::prune::Overlap;
use crate::scan::{BlockRows, ScanPlan, ScanRequest, Selection};
use crate::store::{Pin, TableFiles};
use crate::{ClusterTerm, ColumnDefinition, Result, TableDefinition, TableName, WriteReport};

/// A table at one snapshot. While it lives, VACUUM in this process leaves its files.
#[derive(Clone)]
pub struct TableState {
    pub(super) files: TableFiles,
    pub(super) name: TableName,
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) commit: u64,
    pub(super) time_us: i64,
    /// Set for a snapshot that was asked for from the history.
    pub(super) past: Option<Arc<Pin>>,
    /// Set if a commit depends on what is scanned.
    pub(super) tracker: Option<Tracker>,
    /// Set if scans give only these rows.
    pub(super) only: Option<Arc<HashMap<Id, BlockRows>>>,
}

/// What a snapshot holds.
#[derive(Clone, Debug)]
pub struct SnapshotInfo {
    /// Its id.
    pub id: String,
    /// The id of the snapshot before it.
    pub previous_id: Option<String>,
    /// The number of its commit.
    pub commit: u64,
    /// The time of its commit, in microseconds since 1970.
    pub time_us: i64,
    /// The path of its commit within the database.
    pub location: String,
    /// Segments, counting its loose blocks as one.
    pub segments: u64,
    /// Blocks.
    pub blocks: u64,
    /// Live rows.
    pub rows: u64,
    /// Rows hidden by masks.
    pub masked_rows: u64,
    /// The size of the blocks.
    pub bytes: u64,
    /// The kind and the counts of each write that made it.
    pub writes: Vec<(String, WriteReport)>,
}

/// What a segment holds.
#[derive(Clone, Debug)]
pub struct SegmentInfo {
    /// Its path within the database; for loose blocks, that of the commit.
    pub location: String,
    /// Blocks.
    pub blocks: u64,
    /// Live rows.
    pub rows: u64,
    /// The size of the blocks.
    pub bytes: u64,
}

/// What a block holds.
#[derive(Clone, Debug)]
pub struct BlockInfo {
    /// Its path within the database, which is its `_block_name`.
    pub name: String,
    /// Live rows.
    pub rows: u64,
    /// Rows hidden by its mask.
    pub masked_rows: u64,
    /// The size of its file, and of the one below if that is an overlay.
    pub bytes: u64,
    /// The size of its key index.
    pub index_bytes: u64,
}

/// How well the blocks keep apart along the present cluster key.
#[derive(Clone, Debug, Default)]
pub struct ClusteringInfo {
    /// All blocks of the table.
    pub blocks: u64,
    /// Blocks of a single cluster value.
    pub constant_blocks: u64,
    /// How many others a block overlaps.
    pub average_overlaps: f64,
    /// How many blocks cover the most crowded value of a block.
    pub average_depth: f64,
    /// The number of blocks at each depth.
    pub depth_histogram: BTreeMap<u64, u64>,
}

impl Transaction {
    /// The same table, whose scans the commit depends on. It fails with a conflict if others first
    /// add, change or delete a row that a scan's keys or predicate allow, or alter the table.
    pub fn tracking(&self, mut table: TableState) -> TableState {
        if !table.is_past() {
            let has_written = self.draft().has_changed(table.snapshot.table);
            table.tracker = Some(self.reads.track(&table.name, &table.snapshot, has_written));
        }
        table
    }

    /// Makes the commit fail with a conflict if others change any row of this table before it.
    pub fn note_read(&self, table: &TableState) {
        if let Some(tracker) = self.tracking(table.clone()).tracker {
            tracker.note_all();
        }
    }
}

impl TableState {
    /// The table's name, as spelt at creation.
    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// The table's id, which a rename keeps.
    pub fn id(&self) -> u64 {
        self.snapshot.table.0
    }

    /// The columns.
    pub fn schema(&self) -> SchemaRef {
        self.snapshot.schema.to_arrow()
    }

    /// The exact number of live rows.
    pub fn row_count(&self) -> u64 {
        match &self.only {
            Some(only) => only.values().map(|block| block.rows.len()).sum(),
            None => self.snapshot.totals().live_rows,
        }
    }

    /// The table's folder, as a path or URL.
    pub fn location(&self) -> String {
        self.files.store().full_path(&self.snapshot.table.folder())
    }

    /// Why the table's Delta log lags, if this process has failed to write it.
    pub fn publish_error(&self) -> Option<String> {
        let lagging = crate::util::lock(&self.files.store().lagging_logs);
        lagging.get(&self.snapshot.table).map(ToString::to_string)
    }

    /// The table's columns, keys and options.
    pub fn definition(&self) -> TableDefinition {
        let schema = &self.snapshot.schema;
        let column = |column: &Column| ColumnDefinition {
            name: column.name.clone(),
            column_type: column.column_type.clone(),
            nullable: column.nullable,
            default_sql: column.default_sql.clone(),
            default_value: column
                .default_value
                .as_ref()
                .and_then(|value| Constant::repeat(Some(value), column, 1).ok()),
            comment: column.comment.clone(),
            limit: column.limit,
            auto_increment: column.auto_increment,
            on_update: column.on_update,
        };
        let term = |term: &Term| {
            let columns = schema.names(term.columns());
            match term.clone() {
                Term::Column(_) => ClusterTerm::Column(columns.concat()),
                Term::YearMonthDay(_) => ClusterTerm::YearMonthDay(columns.concat()),
                Term::YearMonth(_) => ClusterTerm::YearMonth(columns.concat()),
                Term::Sql { text, result, .. } => ClusterTerm::Sql {
                    text,
                    columns,
                    result,
                },
            }
        };
        TableDefinition {
            columns: schema.columns.iter().map(column).collect(),
            primary_key: schema.names(&schema.primary_key),
            cluster_by: schema.cluster_by.iter().map(term).collect(),
            row_per_block: schema.row_per_block,
            version_column: schema.names(schema.version_column.as_slice()).pop(),
            options: schema.options.clone(),
        }
    }

    /// The snapshot's totals and origin.
    pub fn info(&self) -> SnapshotInfo {
        let (snapshot, totals) = (&self.snapshot, self.snapshot.totals());
        SnapshotInfo {
            id: snapshot.id.to_string(),
            previous_id: snapshot.previous.map(|previous| previous.id.to_string()),
            commit: self.commit,
            time_us: self.time_us,
            location: paths::commit(self.commit),
            segments: snapshot.segments.len() as u64 + u64::from(!snapshot.loose.is_empty()),
            blocks: totals.blocks,
            rows: totals.live_rows,
            masked_rows: totals.masked_rows,
            bytes: totals.file_bytes,
            writes: snapshot.writes.clone(),
        }
    }

    /// The segments, and last the loose blocks, if there are any.
    pub fn segments(&self) -> Result<Vec<SegmentInfo>> {
        let snapshot = &self.snapshot;
        let sealed = snapshot.segments.iter().map(|segment| {
            (
                TableFile::Segment(segment.id).path(snapshot.table),
                segment.totals,
            )
        });
        let loose = (
            paths::commit(self.commit),
            crate::format::snapshot::Totals::of(&snapshot.loose),
        );
        let segments = sealed
            .chain([loose])
            .filter(|(_, totals)| totals.blocks > 0);
        let info = segments.map(|(location, totals)| SegmentInfo {
            location,
            blocks: totals.blocks,
            rows: totals.live_rows,
            bytes: totals.file_bytes,
        });
        Ok(info.collect())
    }

    /// The blocks.
    pub fn blocks(&self) -> Result<Vec<BlockInfo>> {
        let info = |block: Block| BlockInfo {
            name: TableFile::Block(block.meta.id).path(self.snapshot.table),
            rows: block.live_rows().into(),
            masked_rows: block.masked_rows().into(),
            bytes: block.meta.stored_bytes(),
            index_bytes: block
                .meta
                .index
                .as_ref()
                .map_or(0, |index| index.bytes(block.meta.rows)),
        };
        Ok(self.all_blocks()?.into_iter().map(info).collect())
    }

    /// How the blocks overlap along the cluster key.
    pub fn clustering(&self) -> Result<ClusteringInfo> {
        let blocks = self.all_blocks()?;
        let schema = &self.snapshot.schema;
        let clustered = blocks.iter().filter(|_| !schema.cluster_key().is_empty());
        let ranges: Vec<_> = clustered
            .map(|block| widest_cluster_range(block, schema))
            .collect();
        let ranges: Vec<_> = ranges.iter().collect();
        let overlap = Overlap::new(&ranges);
        let mut info = ClusteringInfo {
            blocks: blocks.len() as u64,
            ..ClusteringInfo::default()
        };
        for (position, range) in ranges.iter().enumerate() {
            info.constant_blocks += u64::from(range.first == range.last);
            info.average_overlaps += overlap.overlapping(position) as f64;
            let depth = overlap.depth(position);
            info.average_depth += f64::from(depth);
            *info.depth_histogram.entry(depth.into()).or_default() += 1;
        }
        info.average_overlaps /= ranges.len().max(1) as f64;
        info.average_depth /= ranges.len().max(1) as f64;
        Ok(info)
    }

    /// Reads every file of the snapshot from storage, and checks it against its metadata.
    pub fn check(&self, cancel: &Cancel) -> Result<Vec<CheckFinding>> {
        self.files.store().forget_cached();
        let mut findings = check::check(&self.files(), &self.snapshot, self.commit, cancel)?;
        findings.extend(crate::delta::check_log(
            self.files.workspace(),
            &self.snapshot,
        )?);
        Ok(findings)
    }

    /// Prunes the blocks for a scan.
    pub fn plan_scan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        let plan = ScanPlan::new(self.files(), &self.snapshot, request, self.past.clone())?;
        self.note(|| plan.selection())?;
        Ok(match &self.only {
            Some(only) => plan.within(only),
            None => plan,
        })
    }

    /// [`Self::row_count`], as a read of all rows if the table is [tracked](Transaction::tracking).
    pub fn count_rows(&self) -> Result<u64> {
        self.note(Selection::all).map(|()| self.row_count())
    }

    fn note(&self, rows: impl FnOnce() -> Selection) -> Result<()> {
        let budget = self.files.store().memory_limit / 16;
        (self.tracker.as_ref()).map_or(Ok(()), |tracker| tracker.note(&rows(), budget))
    }

    /// The same table with just these rows.
    pub(super) fn only(self, rows: Vec<BlockRows>) -> Self {
        let by_block = rows.into_iter().map(|rows| (rows.id(), rows));
        let only = Some(Arc::new(by_block.collect()));
        Self { only, ..self }
    }

    pub(super) fn is_past(&self) -> bool {
        self.past.is_some()
    }

    pub(super) fn files(&self) -> TableFiles {
        self.files.with_own_counters()
    }

    pub(super) fn all_blocks(&self) -> Result<Vec<Block>> {
        Ok(self
            .files()
            .blocks(&self.snapshot)?
            .into_iter()
            .map(|placed| placed.block)
            .collect())
    }
}

impl fmt::Debug for TableState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TableState({} at {})", self.name, self.snapshot.id)
    }
}
