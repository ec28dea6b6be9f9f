//! What every stage of one write needs to know.

use super::input::Rules;
use super::{WriteRequest, tombstones};
use crate::format::segment::Block;
use crate::format::snapshot::Snapshot;
use crate::keys::Value;
use crate::store::TableFiles;
use crate::write::Target;
use crate::{Result, TableName};

/// A request, resolved against one table.
pub(crate) struct Job {
    pub(super) rules: Rules,
    pub(super) target: Target,
    /// The same for the table's tombstones, if it has a version column.
    pub(super) tombstones: Option<Box<Job>>,
}

impl Job {
    pub fn new(
        name: &TableName,
        files: TableFiles,
        snapshot: &Snapshot,
        request: &WriteRequest,
    ) -> Result<Self> {
        let rules = Rules::new(name, snapshot, request)?;
        let index_key = if rules.key.is_empty() {
            snapshot.index_key()
        } else {
            &rules.key
        };
        let target =
            Target::new(files, &snapshot.schema, index_key, &request.cancel)?.with_inline();
        let mut job = Self {
            rules,
            target,
            tombstones: None,
        };
        if let Some(schema) = tombstones::schema_for(&snapshot.schema)? {
            let files = job.target.files.clone();
            job.tombstones = Some(Box::new(Self {
                rules: job.rules.for_tombstones(&schema)?,
                target: Target::new(files, &schema, &schema.primary_key, &request.cancel)?
                    .with_inline(),
                tombstones: None,
            }));
        }
        Ok(job)
    }

    /// Makes the write only count.
    pub(super) fn set_dry_run(&mut self) {
        self.rules.dry_run = true;
        if let Some(tombstones) = &mut self.tombstones {
            tombstones.set_dry_run();
        }
    }

    /// Gives even tiny blocks a file.
    pub(super) fn keep_nothing_inline(&mut self) {
        self.target.keeps_inline = false;
        if let Some(tombstones) = &mut self.tombstones {
            tombstones.keep_nothing_inline();
        }
    }

    /// Moves to the snapshot that `files` reads.
    pub(super) fn follow(&mut self, files: &TableFiles) {
        self.target.files.follow(files);
        if let Some(tombstones) = &mut self.tombstones {
            tombstones.follow(files);
        }
    }

    /// Chooses whether to note what each key meets, as a group commit must.
    pub fn with_key_outcomes(mut self, is_wanted: bool) -> Self {
        self.rules.report_key_outcomes = is_wanted;
        self
    }

    /// Fails with a conflict if another process has reached the AUTO_INCREMENT values that were
    /// generated for the input. It comes before the probe, which would report a repeated key.
    pub(super) fn reserve_generated_values(&self, snapshot: &mut Snapshot) -> Result<()> {
        self.advance_counter(snapshot, &[], &[])
    }

    /// Takes the AUTO_INCREMENT counter past the values in new blocks. Those in tombstones count
    /// too, or a generated key could be a deleted one.
    pub(super) fn advance_counter(
        &self,
        snapshot: &mut Snapshot,
        rows: &[Block],
        tombstones: &[Block],
    ) -> Result<()> {
        if self.rules.schema.auto_increment_column().is_none() {
            return Ok(());
        }
        let deleted = self.tombstones.as_ref();
        let deleted = deleted.and_then(|job| job.highest_auto_increment(tombstones));
        let highest = self.highest_auto_increment(rows).max(deleted).unwrap_or(0);
        let after = snapshot
            .counter
            .after(self.rules.generated.claim(), highest);
        snapshot.counter = after.ok_or_else(|| self.rules.conflict())?;
        Ok(())
    }

    fn highest_auto_increment(&self, blocks: &[Block]) -> Option<u64> {
        let column = self.rules.schema.auto_increment_column()?;
        let highest = |block: &Block| match block.meta.bounds.of(column.id)?.range {
            Some((_, Value::Integer(highest))) => u64::try_from(highest).ok(),
            _ => None,
        };
        blocks.iter().filter_map(highest).max()
    }
}
