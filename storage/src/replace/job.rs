//! What every stage of one write needs to know.

use super::WriteRequest;
use super::input::Rules;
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
        let target = Target::new(files, &snapshot.schema, index_key, &request.cancel)?;
        Ok(Self { rules, target })
    }

    /// Chooses whether to note what each key meets, as a group commit must.
    pub fn with_key_outcomes(mut self, is_wanted: bool) -> Self {
        self.rules.report_key_outcomes = is_wanted;
        self
    }

    /// Fails with a conflict if another process has reached the AUTO_INCREMENT values that were
    /// generated for the input. It comes before the probe, which would report a repeated key.
    pub(super) fn reserve_generated_values(&self, snapshot: &mut Snapshot) -> Result<()> {
        self.advance_counter(snapshot, &[])
    }

    /// Takes the AUTO_INCREMENT counter past the values in `appended`.
    pub(super) fn advance_counter(
        &self,
        snapshot: &mut Snapshot,
        appended: &[Block],
    ) -> Result<()> {
        let Some(column) = self.rules.schema.auto_increment_column() else {
            return Ok(());
        };
        let highest = |block: &Block| match block.meta.bounds.of(column.id)?.range {
            Some((_, Value::Integer(highest))) => u64::try_from(highest).ok(),
            _ => None,
        };
        let highest = appended.iter().filter_map(highest).max().unwrap_or(0);
        let after = snapshot
            .counter
            .after(self.rules.generated.claim(), highest);
        snapshot.counter = after.ok_or_else(|| self.rules.conflict())?;
        Ok(())
    }
}
