//! Writes whose rows depend on the stored rows with the same keys.

use super::history::committed_states;
use super::{TableState, Transaction};
use crate::error::Mention;
use crate::format::prepared::PreparedRecord;
use crate::replace::{self, CompletedRows, Completion, PartialChange, Scanner, WriteRequest};
use crate::scan::{ScanPlan, ScanRequest};
use crate::{Error, Result, TableName};

fn scanner(state: &TableState) -> impl Fn(&ScanRequest) -> Result<ScanPlan> {
    |request| state.plan_scan(request)
}

impl Transaction {
    /// Fills the gaps in the input of a REPLACE from the stored rows, and from earlier rows of the
    /// same key. The commit is a conflict if others change what this has read.
    pub fn complete(
        &self,
        name: &TableName,
        request: &WriteRequest,
        completion: &Completion,
        input: &mut dyn Iterator<Item = Result<PartialChange>>,
    ) -> Result<CompletedRows> {
        let state = self.tracking(self.table(name)?);
        let tombstones = state
            .snapshot
            .tombstones
            .as_ref()
            .map(|_| state.tombstones());
        let tombstones = tombstones.transpose()?;
        let tombstones = tombstones.as_ref().map(scanner);
        let tombstones = tombstones.as_ref().map(|scan| scan as Scanner<'_>);
        let job = state.job(request)?;
        replace::complete(&job, &scanner(&state), tombstones, completion, input)
    }

    /// Fails if the rows that a prepared write replaces are not those that it has read.
    pub(super) fn require_rows_as_prepared(
        &self,
        now: &TableState,
        request: &WriteRequest,
        part: &PreparedRecord,
    ) -> Result<()> {
        self.note_read(now);
        let draft = self.draft();
        for then in committed_states(&draft, now.name())? {
            let then = then?;
            if then.snapshot.id != part.base.id {
                continue;
            }
            let snapshots: [Scanner<'_>; 2] = [&scanner(&then), &scanner(now)];
            if then.snapshot.rows_version == now.snapshot.rows_version
                || replace::have_same_rows(&now.job(request)?, snapshots, &part.appended)?
            {
                return Ok(());
            }
            break;
        }
        Err(Error::invalid("cannot commit the prepared write ")
            .with_mention(Mention::PreparedWrite, part.id)
            .with_text(format!(
                ": it leaves values out, and others have since changed rows of table {} that it \
                 replaces: prepare it again",
                now.name()
            )))
    }
}
