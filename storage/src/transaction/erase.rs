//! Erasure: what a VACUUM that retains nothing does once the history is gone.
//!
//! It rewrites the blocks and metadata that still hold old values, gives up the history that this
//! made, and takes the expired snapshots out of the commits that other tables need.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::streams::holders;
use super::vacuum::{self, Pass, with_retries};
use super::{Transaction, view_upkeep};
use crate::cancel::Cancel;
use crate::error::{Detail, Mention};
use crate::format::commit::Commit;
use crate::format::paths::{Id, TableFile, TableId};
use crate::format::segment::Block;
use crate::format::snapshot::Nested;
use crate::maintain::horizon::Scope;
use crate::maintain::plan::STEP_BLOCKS;
use crate::maintain::residue;
use crate::maintain::vacuum::{VacuumReport, VacuumRequest};
use crate::store::Store;
use crate::{Error, ErrorKind, Result, TableName};

/// How often, and how long each time, erasure waits for streams and this process's older readers.
const WAITS: u32 = 50;
const WAIT: Duration = Duration::from_millis(100);

/// A whole VACUUM, which ends in erasure if it retains nothing.
pub(crate) fn vacuum(store: &Arc<Store>, request: &VacuumRequest) -> Result<VacuumReport> {
    if !request.dry_run {
        view_upkeep::before_vacuum(store, request)?;
    }
    let first = vacuum::pass(store, request)?;
    match request.retain {
        Some(Duration::ZERO) => erase(store, request, first),
        _ => Ok(first.report),
    }
}

/// `first` is the pass that removed the history, which also made room on a full disk.
fn erase(store: &Arc<Store>, request: &VacuumRequest, mut first: Pass) -> Result<VacuumReport> {
    let (cancel, mut report) = (&request.cancel, std::mem::take(&mut first.report));
    let (start, scope) = (store.latest()?, first.scope.clone());
    let mut waits = WAITS;
    // Upkeep that began before a delete would bring the row back, masked, in a new block.
    if !request.dry_run && unerased(store, &start, &scope)?.is_some() {
        wait_for_readers(store, &start, &scope, &mut waits, cancel)?;
    }
    let tables = start.catalog.table_names();
    let mut failed_logs = std::mem::take(&mut first.failed_logs);
    // Rewriting a table would only add to what its stream holds.
    let mut held = holders(store, &start, |table| scope.has(table))?;
    let is_due =
        |table| scope.has(table) && !failed_logs.contains(&table) && !held.contains_key(&table);
    for (name, table) in tables.filter(|it| is_due(it.1)) {
        let mut eraser = Eraser {
            store,
            cancel,
            name,
            table,
            cleared: HashSet::new(),
        };
        match request.dry_run {
            true => report.add(eraser.list()?),
            false => with_retries(store, cancel, || eraser.run())?,
        }
    }
    if request.dry_run {
        return Ok(report);
    }
    // Layers keep the views that were dropped or changed.
    if scope.only.is_none() && !start.catalog.layers.is_empty() {
        with_retries(store, cancel, || {
            let transaction = Transaction::begin(store)?;
            transaction.run(|draft| {
                *draft.catalog_mut() = draft.catalog.flattened();
                Ok(())
            })?;
            transaction.publish().map(|_| cancel.note_change())
        })?;
    }

    let clean = store.latest()?;
    let has_names_left = scope.only.is_none() && (first.has_purged || clean.number > start.number);
    if has_names_left || unerased(store, &clean, &scope)?.is_some() {
        wait_for_readers(store, &clean, &scope, &mut waits, cancel)?;
        let last = vacuum::pass_again(store, &scope, cancel)?;
        report.add(last.report);
        failed_logs.extend(last.failed_logs);
    }
    with_retries(store, cancel, || residue::clean_commits(store, cancel))?;
    sync_deletes(store, &report)?;
    let unfinished = |kind, table, cause: &str| {
        let name = clean.catalog.describe(table);
        let message =
            format!("VACUUM removed what it could, but old values of table {name} remain");
        Error::new(kind, format!("{message}: {cause}"))
    };
    if let Some(table) = failed_logs.first() {
        let cause = "its Delta log cannot be written. CHECK TABLE says why";
        return Err(unfinished(ErrorKind::Io, *table, cause));
    }
    held.extend(holders(store, &clean, |table| scope.has(table))?);
    if let Some((table, stream)) = held.first_key_value() {
        return Err(unfinished(ErrorKind::Invalid, *table, "")
            .with_mention(Mention::Stream, format_args!("stream {stream}"))
            .with_text(" has yet to give the changes that removed them. ")
            .with_text("Consume or drop it, and run this again"));
    }
    if let Some(table) = unerased(store, &clean, &scope)? {
        let cause = "a transaction or query of this process may still read them. Run it again \
                     when that has ended";
        return Err(unfinished(ErrorKind::Invalid, table, cause).with_detail(Detail::Timeout));
    }
    Ok(report)
}

/// Else a loss of power could bring the files back.
fn sync_deletes(store: &Store, report: &VacuumReport) -> Result<()> {
    let folders = report.files.iter().filter_map(|it| it.0.rsplit_once('/'));
    for mut folder in folders.map(|it| it.0).collect::<BTreeSet<_>>() {
        while let Err(error) = store.sync_names(folder) {
            // A folder that was left empty is gone, which the one above it records.
            match folder.rsplit_once('/') {
                Some((above, _)) if store.list(folder)?.is_empty() => folder = above,
                _ => return Err(error),
            }
        }
    }
    Ok(())
}

/// Spends some of the `waits` on the streams, and this process's transactions, that stand before
/// `commit`.
fn wait_for_readers(
    store: &Store,
    commit: &Commit,
    scope: &Scope,
    waits: &mut u32,
    cancel: &Cancel,
) -> Result<()> {
    while *waits > 0
        && ((store.pins.oldest()).is_some_and(|pinned| pinned < commit.number)
            || !holders(store, commit, |table| scope.has(table))?.is_empty())
    {
        *waits -= 1;
        cancel.check()?;
        store.clock.sleep(WAIT);
    }
    Ok(())
}

/// A table that still has a state from before the commit `clean`.
fn unerased(store: &Store, clean: &Commit, scope: &Scope) -> Result<Option<TableId>> {
    let head = store.latest()?;
    let live: HashSet<_> = clean
        .catalog
        .table_names()
        .map(|(_, table)| table)
        .collect();
    let mut tables = clean.catalog.tables.iter().filter(|it| scope.has(*it.0));
    let found = tables.find(|(table, then)| {
        let now = head.catalog.tables.get(table);
        now.is_some_and(|now| now.oldest < then.current.commit || !live.contains(table))
    });
    Ok(found.map(|(table, _)| *table))
}

/// Cleans one table, beside its writers.
struct Eraser<'a> {
    store: &'a Arc<Store>,
    cancel: &'a Cancel,
    name: TableName,
    table: TableId,
    /// Blocks that have been clean since erasure began. Rows masked in them later do not count, or
    /// it would never end on a busy table.
    cleared: HashSet<Id>,
}

impl Eraser<'_> {
    /// `None` if the table has been dropped.
    fn begin(&mut self) -> Result<Option<Transaction>> {
        let transaction = Transaction::begin(self.store)?;
        transaction.act_as_owner();
        transaction.open_view_tables();
        let draft = transaction.draft();
        if draft.table_id(&self.name).ok() != Some(self.table) {
            match draft.catalog.table_names().find(|it| it.1 == self.table) {
                Some((name, _)) => self.name = name,
                None => return Ok(None),
            }
        }
        Ok(Some(transaction))
    }

    /// The files that it would replace.
    fn list(&mut self) -> Result<VacuumReport> {
        let mut report = VacuumReport::default();
        let Some(transaction) = self.begin()? else {
            return Ok(report);
        };
        let state = transaction.table(&self.name)?;
        for snapshot in state.snapshot.with_nested() {
            let unclean = residue::unclean_blocks(&state.files, snapshot, &mut self.cleared)?;
            let layers = unclean.iter().flat_map(|it| it.block.meta.layers());
            for layer in layers.filter(|it| it.inline.is_none()) {
                let file = TableFile::Block(layer.id);
                (report.files).push((file.path(self.table), layer.file_bytes()));
            }
        }
        Ok(report)
    }

    /// After a conflict, the next call goes on with what is left.
    fn run(&mut self) -> Result<()> {
        let Some(transaction) = self.begin()? else {
            return Ok(());
        };
        let state = transaction.table(&self.name)?;
        let unclean = residue::unclean_blocks(&state.files, &state.snapshot, &mut self.cleared)?;
        let blocks = unclean.into_iter().map(|placed| placed.block);
        let (small, large): (Vec<_>, Vec<_>) =
            blocks.partition(|block| block.is_small(&state.snapshot.schema));
        // A large block is rewritten by itself, so that it keeps its range of the cluster key.
        self.rewrite(&transaction, vec![small])?;
        for group in large.chunks(STEP_BLOCKS) {
            let alone = group.iter().map(|block| vec![block.clone()]);
            self.rewrite(&transaction, alone.collect())?;
        }
        let cancel = self.cancel.clone();
        transaction.change_table(&self.name, move |files, snapshot| {
            let mut is_changed = false;
            for which in Nested::ALL {
                if let Some(nested) = snapshot.nested_mut(which).as_mut().map(Arc::make_mut) {
                    is_changed |= residue::clean_blocks(files, nested, &cancel)?;
                    is_changed |= residue::clean_metadata(files, nested)?;
                }
            }
            Ok(residue::clean_metadata(files, snapshot)? || is_changed)
        })?;
        self.commit(&transaction)
    }

    /// Rewrites each group of blocks, all in one commit.
    fn rewrite(&mut self, transaction: &Transaction, groups: Vec<Vec<Block>>) -> Result<()> {
        if groups.iter().all(Vec::is_empty) {
            return Ok(());
        }
        let blocks = || -> Result<HashSet<Id>> {
            let blocks = transaction.table(&self.name)?.all_blocks()?;
            Ok(blocks.iter().map(|block| block.meta.id).collect())
        };
        let before = blocks()?;
        for group in groups {
            transaction.rewrite(&transaction.table(&self.name)?, None, group, self.cancel)?;
        }
        let written = &blocks()? - &before;
        self.commit(transaction)?;
        self.cleared.extend(written);
        Ok(())
    }

    fn commit(&self, transaction: &Transaction) -> Result<()> {
        self.cancel.check()?;
        if transaction.publish()?.is_changed() {
            self.cancel.note_change();
        }
        Ok(())
    }
}
