//! The one write path. REPLACE, INSERT, DELETE, UPDATE and MERGE all pass through these stages.
//!
//! Callers describe a write with a [`WriteRequest`] and give its rows as [`Change`]s to
//! [`Transaction::write`](crate::transaction::Transaction::write). To follow it from there, read
//! the function `replace` at the top of this module's source.

mod apply;
mod chunk;
mod distributed;
mod input;
mod intake;
mod job;
mod key_outcomes;
pub(crate) mod overlay;
mod partial;
mod partition;
mod pending;
mod probe;
mod range_pruning;
mod request;
mod sort;
mod table_pruning;
pub(crate) mod tombstones;

pub(crate) use distributed::join_prepared;
pub(crate) use job::Job;
pub(crate) use key_outcomes::{KeyOutcome, KeyOutcomes, key_hashes};
pub use partial::{CompletedRows, Completion, PartialChange};
pub(crate) use partial::{Scanner, complete, have_same_rows};
pub(crate) use pending::{Outcome, PendingWrite};
pub use request::{Change, WriteMode, WriteRequest};

use self::apply::Removal;
use self::intake::Input;
use self::probe::Matches;
use crate::format::prepared::PreparedRecord;
use crate::format::snapshot::Snapshot;
use crate::report::timed;
use crate::store::TableFiles;
use crate::{Result, WriteReport};

/// Writes `changes`, and turns `snapshot` into the next one.
///
/// The outer error is a failure to store the input. The inner one concerns this snapshot only: the
/// write may still fit a newer one, through [`rebase`].
pub(crate) fn replace(
    job: Job,
    snapshot: &mut Snapshot,
    changes: &mut dyn Iterator<Item = Result<Change>>,
) -> Result<(PendingWrite, Result<Outcome>)> {
    // Stage 1: check the input, sort it, and keep one row for each key.
    let (mut input, new_rows, addresses) = intake::read_and_sort(&job, changes)?;
    let mut matches = Matches::at_addresses(&job.target.files, snapshot, addresses)?;
    job.reserve_generated_values(snapshot)?;
    let (appended, removal) = new_rows.pool(&job).join(
        // The input becomes new blocks while its old rows are looked for.
        || new_rows.append(&job),
        // Stages 2 to 7.
        || remove_old(&job, &mut input, &mut matches, snapshot),
    );
    input.add_blocks(appended?);
    // Stage 8: the removals and the new blocks make the next snapshot.
    let mut write = PendingWrite::new(job, input, matches);
    let outcome = removal.and_then(|removal| write.next_snapshot(snapshot, removal));
    Ok((write, outcome))
}

/// Takes what the input replaces out of the rows of `snapshot`, and then out of its tombstones.
fn remove_old(
    job: &Job,
    input: &mut Input,
    matches: &mut Matches,
    snapshot: &Snapshot,
) -> Result<Removal> {
    // Stages 2 to 6: prune, then probe the blocks that are left.
    let funnel = find_matches(job, input, matches, snapshot)?;
    // Stage 7: drop, rewrite or mask each block in which rows matched.
    let mut removal = apply::remove_matches(job, input, matches, funnel)?;
    let mut earlier = matches.among_tombstones.take();
    if let (Some(job), Some(tombstones)) = (&job.tombstones, &snapshot.tombstones) {
        let found = earlier.get_or_insert_default();
        removal.add_tombstones(remove_old(job, input, found, tombstones)?);
        matches.among_tombstones = earlier;
    }
    Ok(removal)
}

/// Stages 2 to 6, for each chunk of the input's keys. Gives the counts of what pruning left.
fn find_matches(
    Job { rules, target, .. }: &Job,
    input: &mut Input,
    matches: &mut Matches,
    snapshot: &Snapshot,
) -> Result<WriteReport> {
    let (times, mut funnel) = (&mut input.report.times, WriteReport::default());
    let mut search = matches.begin(&target.files, snapshot, rules)?;
    // A load into an empty table need not read its keys back.
    for number in (0..input.keys.len()).filter(|_| snapshot.totals().blocks > 0) {
        let chunk = input.keys.get(rules, number)?;
        let candidates = timed(&mut times.prune, || {
            let rows = table_pruning::rows_within_table(&chunk, snapshot);
            let partitions = partition::split(&chunk, &rows, target.pool());
            funnel.row_number_after_table_level_pruning += rows.len() as u64;
            funnel.partition_number += partitions.len() as u64;
            range_pruning::overlapping_blocks(&target.files, snapshot, &chunk, &partitions)
        })?;
        timed(&mut times.probe, || {
            search.probe(rules, target, number, &chunk, candidates)
        })?;
    }
    search.finish();
    Ok(funnel)
}

/// Stages 2 to 8 on another snapshot, as after a lost race. The appended blocks stay, and only the
/// blocks that have changed are probed and rewritten again.
pub(crate) fn rebase(
    write: &mut PendingWrite,
    files: &TableFiles,
    snapshot: &mut Snapshot,
) -> Result<Outcome> {
    let PendingWrite {
        job,
        input,
        matches,
        ..
    } = write;
    if snapshot.schema.version != job.target.schema.version {
        return Err(job.rules.conflict());
    }
    job.reserve_generated_values(snapshot)?;
    job.follow(files);
    let removal = remove_old(job, input, matches, snapshot)?;
    write.next_snapshot(snapshot, removal)
}

/// Stages 1 to 6 on the snapshot of `commit`, for another process to finish, which also searches
/// the tombstones. The caller makes the files durable.
pub(crate) fn prepare(
    mut job: Job,
    snapshot: &Snapshot,
    commit: u64,
    changes: &mut dyn Iterator<Item = Result<Change>>,
) -> Result<PreparedRecord> {
    // Rows belong in the database, and not in the record that is passed around.
    job.keep_nothing_inline();
    let (mut input, new_rows, addresses) = intake::read_and_sort(&job, changes)?;
    let mut matches = Matches::at_addresses(&job.target.files, snapshot, addresses)?;
    let (appended, found) = new_rows.pool(&job).join(
        || new_rows.append(&job),
        || find_matches(&job, &mut input, &mut matches, snapshot),
    );
    input.add_blocks(found.and(appended)?);
    distributed::record(&job, input, &matches, snapshot, commit)
}

/// What [`replace`] would report. It writes nothing.
pub(crate) fn explain(
    mut job: Job,
    snapshot: &Snapshot,
    changes: &mut dyn Iterator<Item = Result<Change>>,
) -> Result<WriteReport> {
    job.set_dry_run();
    let (mut input, _, addresses) = intake::read_and_sort(&job, changes)?;
    let mut matches = Matches::at_addresses(&job.target.files, snapshot, addresses)?;
    let removal = remove_old(&job, &mut input, &mut matches, snapshot)?;
    Ok(PendingWrite::new(job, input, matches).estimate(snapshot, &removal))
}
