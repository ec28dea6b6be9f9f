//! Transactions of many small writes, at a cost in step with their number.
//!
//! A write is usually a step of its own, which keeps its blocks, its matches and the snapshot that
//! it made. In a long transaction, the small writes to a table form a *run* instead: one step,
//! which keeps the last snapshot and a [`journal`] of the inputs to [`replay`]. A run merges its
//! small blocks as it goes, so each write has few to search.

mod journal;
mod replay;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::UInt64Array;

use self::journal::Journal;
use super::draft::{Draft, Written};
use super::writes::{LONG_WRITES, WriteStep};
use super::{Savepoint, Step, Transaction, table_step};
use crate::format::paths::{Id, TableId};
use crate::format::snapshot::Snapshot;
use crate::maintain::plan;
use crate::replace::{self, Change, Job, WriteRequest};
use crate::store::{Edit, Place, TableFiles};
use crate::util::{lock, value_bytes};
use crate::write::Target;
use crate::{Cancel, Error, ErrorKind, Result, TableName, WriteReport};

/// A larger write is worth a step, and its input is not worth a copy.
const MAX_SMALL_BYTES: u64 = 4 << 20;
/// Only the block map reads a snapshot's list of rewritten blocks.
const MAX_REWRITTEN: usize = 1024;

/// The last run of each table.
#[derive(Clone, Default)]
pub(super) struct Runs(Arc<BTreeMap<TableId, Arc<Run>>>);

struct Run {
    name: TableName,
    journal: Journal,
    step: Step,
    /// Its places among the transaction's steps and among the draft's writes.
    places: (usize, usize),
    /// The commit that it was made on.
    base: Id,
    /// The table's snapshots before and after it.
    before: Id,
    after: Id,
}

impl Transaction {
    pub(super) fn is_long(&self) -> bool {
        lock(&self.state).draft.writes.len() >= LONG_WRITES
    }

    pub(super) fn write_in_long(
        &self,
        name: &TableName,
        request: &WriteRequest,
        input: &mut dyn Iterator<Item = Result<Change>>,
    ) -> Result<WriteReport> {
        self.draft().require_writable(&name.database)?;
        let (mut changes, mut bytes) = (Vec::new(), 0);
        let limit = MAX_SMALL_BYTES.min(self.memory_limit() / 16);
        let is_small = loop {
            request.cancel.check()?;
            let Some(change) = input.next().transpose()? else {
                break true;
            };
            let columns = change.rows.iter().flat_map(|rows| rows.columns());
            bytes += columns.map(value_bytes).sum::<usize>() as u64;
            if let Some(addresses) = &change.remove {
                bytes += addresses.len() as u64 * self.row_bytes(name, addresses)?;
            }
            changes.push(change);
            if bytes > limit {
                break false;
            }
        };
        if !is_small {
            let mut input = changes.into_iter().map(Ok).chain(input);
            return self.write_reporting(name, request, &mut input, false);
        }
        match self.extend_run(name, request, &changes) {
            // Another process vacuumed our snapshot, and only a step can move to a newer one.
            Err(error) if error.kind() == ErrorKind::Expired => {
                self.write_reporting(name, request, &mut changes.into_iter().map(Ok), false)
            }
            report => report,
        }
    }

    /// About what each of the rows at `addresses` takes in memory, going by the block of the first.
    fn row_bytes(&self, name: &TableName, addresses: &UInt64Array) -> Result<u64> {
        let Some(address) = addresses.iter().flatten().next() else {
            return Ok(0);
        };
        let (table, place) = (
            self.table(name)?,
            Place::from_address((address >> 32) as u32),
        );
        let block = match table.files.block_at(&table.snapshot, place) {
            Err(error) if error.kind() == ErrorKind::Expired => None,
            block => block?,
        };
        Ok(block.map_or(0, |it| it.meta.memory_bytes / u64::from(it.meta.rows)))
    }

    fn extend_run(
        &self,
        name: &TableName,
        request: &WriteRequest,
        changes: &[Change],
    ) -> Result<WriteReport> {
        let mut state = self.savepoint();
        let table = state.draft.table_id(name)?;
        let (present, files) = (state.draft.snapshot(table)?, state.draft.files(table));
        let mut next = state.draft.successor(&present)?;
        let (is_changed, written) = write(name, &files, &mut next, request, changes)?;
        let report = written.report.clone();

        let run = state.open_run(table, name, &present);
        let mut journal = run
            .as_ref()
            .map(|run| run.journal.clone())
            .unwrap_or_default();
        journal.add(&files, &present, request, changes)?;
        request.cancel.check()?;

        let Savepoint { draft, steps, .. } = &mut state;
        let places = (run.as_ref()).map_or((steps.len(), draft.writes.len()), |run| run.places);
        let before = run.as_ref().map_or(present.id, |run| run.before);
        let written = add_written(draft.writes.get(places.1).cloned(), written);
        let mut effect = draft.effect(next, is_changed || before != present.id, Some(written))?;
        effect.before = before;
        draft.apply(&effect);
        let replay = replayer(name, &present, journal.clone());
        let (step, database) = (
            table_step(name, table, Some(effect), replay),
            name.database.clone(),
        );
        let step: Step = Arc::new(move |draft: &mut Draft| {
            draft.require_writable(&database)?;
            step(draft)
        });
        steps.push(step.clone());
        if run.is_some() {
            // The longer run takes the places of the shorter.
            steps.swap_remove(places.0);
            draft.writes.swap_remove(places.1);
        }
        let run = Run {
            name: name.clone(),
            journal,
            step,
            places,
            base: draft.base.id,
            before,
            after: draft.snapshot(table)?.id,
        };
        Arc::make_mut(&mut state.runs.0).insert(table, Arc::new(run));
        self.restore(state);
        Ok(report)
    }
}

impl Savepoint {
    /// The table's last run, if nothing has changed the table since. The steps that follow it then
    /// do not bear on the table's rows, so it may grow in its place.
    fn open_run(&self, table: TableId, name: &TableName, present: &Snapshot) -> Option<Arc<Run>> {
        let run = self.runs.0.get(&table)?;
        let is_open = Arc::ptr_eq(self.steps.get(run.places.0)?, &run.step)
            && (run.base, run.after) == (self.draft.base.id, present.id)
            && run.name == *name;
        is_open.then(|| run.clone())
    }
}

/// The change that makes the journal's writes on any snapshot with the schema of `table`.
fn replayer(
    name: &TableName,
    table: &Snapshot,
    journal: Journal,
) -> impl FnMut(&TableFiles, &mut Snapshot) -> Result<(bool, Option<Written>)> + use<> {
    let (name, version) = (name.clone(), table.schema.version);
    move |files, snapshot| match snapshot.schema.version == version {
        true => replay::replay(&name, &journal, files, snapshot),
        false => Err(Error::conflict(&name)),
    }
}

/// Makes one write of a run, and says whether `snapshot` has changed.
fn write(
    name: &TableName,
    files: &TableFiles,
    snapshot: &mut Snapshot,
    request: &WriteRequest,
    changes: &[Change],
) -> Result<(bool, Written)> {
    let started = Instant::now();
    let job = Job::new(name, files.with_own_counters(), snapshot, request)?;
    let (write, outcome) = replace::replace(job, snapshot, &mut changes.iter().cloned().map(Ok))?;
    let mut step = WriteStep::new(name, request, write, started);
    let (is_changed, written) = step.note(snapshot, outcome?)?;
    if is_changed {
        snapshot.rewritten.truncate(MAX_REWRITTEN);
        merge_small_parts(files, snapshot, &request.cancel)?;
        if let Some(tombstones) = &mut snapshot.tombstones {
            merge_small_parts(files, Arc::make_mut(tombstones), &request.cancel)?;
        }
    }
    Ok((is_changed, written))
}

/// The merging that upkeep would have done, had each write been a commit.
fn merge_small_parts(files: &TableFiles, snapshot: &mut Snapshot, cancel: &Cancel) -> Result<()> {
    let mut edit = Edit {
        merged_segments: plan::small_segments(snapshot),
        ..Edit::default()
    };
    let chosen = plan::to_merge_in_transaction(&snapshot.loose, &snapshot.schema);
    if !chosen.is_empty() {
        let target = Target::new(
            files.clone(),
            &snapshot.schema,
            snapshot.index_key(),
            cancel,
        )?;
        let blocks = chosen.iter().map(|&block| snapshot.loose[block].clone());
        edit.added = target.rewrite(&blocks.collect::<Vec<_>>())?;
        let segment = snapshot.segments.len() as u32;
        let places = chosen.iter().map(|&block| block as u32);
        edit.changed = (places.map(|position| (Place { segment, position }, None))).collect();
    }
    match edit.is_empty() {
        true => Ok(()),
        false => files.apply(snapshot, edit),
    }
}

fn add_written(earlier: Option<Written>, later: Written) -> Written {
    let Some(mut sum) = earlier else {
        return later;
    };
    sum.report.add(&later.report);
    sum.is_search |= later.is_search;
    sum.wants_upkeep |= later.wants_upkeep;
    if !later.unindexed_blocks.is_empty() {
        sum.unindexed_blocks = later.unindexed_blocks;
    }
    sum
}
