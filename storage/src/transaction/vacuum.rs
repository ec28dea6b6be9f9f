//! Carrying out VACUUM: on request, and as a step of upkeep.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Transaction;
use super::catalog::view_tables;
use super::draft::Draft;
use crate::cancel::Cancel;
use crate::delta::{self, Trim};
use crate::format::catalog::TableRecord;
use crate::format::paths::TableId;
use crate::format::schema::same_name;
use crate::maintain::garbage::{Expiry, Garbage};
use crate::maintain::horizon::{Horizon, Scope, stored_retentions};
use crate::maintain::vacuum::{VacuumReport, VacuumRequest};
use crate::store::Store;
use crate::{Error, ErrorKind, Result, TableName};

/// What one pass over the history did.
#[derive(Default)]
pub(super) struct Pass {
    pub scope: Scope,
    pub report: VacuumReport,
    /// Whether it removed a dropped table or database.
    pub has_purged: bool,
    /// The tables whose Delta logs could not be brought up to date, or trimmed.
    pub failed_logs: BTreeSet<TableId>,
}

/// Whether enough history has expired for a step.
pub(super) fn is_due(store: &Store) -> bool {
    let head = store.known_head().filter(|head| head.number > 0);
    head.is_some_and(|head| head.catalog.expiry_due_us < store.clock.now_us())
}

/// Removes the expired history of up to `commits` commits.
pub(super) fn step(store: &Arc<Store>, commits: u64) -> Result<()> {
    let transaction = Transaction::begin(store)?;
    // Another process may have done it.
    if !is_due(store) {
        return Ok(());
    }
    let scope = Scope {
        step: Some(commits),
        ..Scope::default()
    };
    expire(transaction, &scope, false, &Cancel::default()).map(drop)
}

/// Gives up the expired history, and deletes its files.
pub(super) fn pass(store: &Arc<Store>, request: &VacuumRequest) -> Result<Pass> {
    with_retries(store, &request.cancel, || {
        let transaction = Transaction::begin(store)?;
        let mut scope = scope(&transaction, request)?;
        // Any of them may have stored values of the table.
        if let (Some(only), Some(Duration::ZERO)) = (&mut scope.only, request.retain) {
            only.extend(view_tables(&transaction.draft().catalog));
        }
        expire(transaction, &scope, request.dry_run, &request.cancel)
    })
}

/// Another pass over the same tables, whatever they are called by now.
pub(super) fn pass_again(store: &Arc<Store>, scope: &Scope, cancel: &Cancel) -> Result<Pass> {
    with_retries(store, cancel, || {
        expire(Transaction::begin(store)?, scope, false, cancel)
    })
}

/// Tries again when a writer, or another VACUUM, changed what `attempt` was reading.
pub(super) fn with_retries<T>(
    store: &Store,
    cancel: &Cancel,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut failures = 0;
    loop {
        cancel.check()?;
        let result = attempt();
        let is_due =
            |error: &Error| matches!(error.kind(), ErrorKind::Expired | ErrorKind::Conflict);
        match (result.as_ref().is_err_and(is_due)).then(|| store.backoff(failures)) {
            Some(Some(pause)) => store.clock.sleep(pause),
            _ => return result,
        }
        failures += 1;
    }
}

/// Refuses a request that is shorter than a stored retention.
pub(super) fn scope(transaction: &Transaction, request: &VacuumRequest) -> Result<Scope> {
    transaction.open_view_tables();
    let draft = &transaction.draft();
    let erases = request.retain == Some(Duration::ZERO);
    let only = request.table.as_ref();
    let scope = Scope {
        only: only.map(|name| named(draft, name, erases)).transpose()?,
        retain: request.retain,
        step: None,
        takes_young_files: erases && request.force,
    };
    let Some(retain) = request.retain.filter(|_| !request.force) else {
        return Ok(scope);
    };
    for (table, stored) in stored_retentions(&draft.catalog) {
        if let Some(stored) = stored.filter(|it| scope.has(table) && it.duration() > retain) {
            return Err(Error::invalid(format!(
                "table {} keeps its history for {stored}, which is more than this VACUUM retains: \
                 add FORCE, or lower the retention",
                draft.catalog.describe(table)
            )));
        }
    }
    Ok(scope)
}

/// The table of this name. Erasure also takes those that were dropped under it, and those
/// whose history it continues.
fn named(draft: &Draft, name: &TableName, erases: bool) -> Result<BTreeSet<TableId>> {
    let was_named = |record: &TableRecord| {
        record.dropped.as_ref().is_some_and(|(other, _)| {
            let database = draft.catalog.served_database(&other.database);
            same_name(database, &name.database) && same_name(&other.table, &name.table)
        })
    };
    let tables = draft.catalog.tables.iter();
    let dropped = tables.filter(|(_, record)| erases && was_named(record));
    let mut tables: BTreeSet<_> = dropped.map(|(table, _)| *table).collect();
    match draft.table_id(name) {
        Ok(table) => drop(tables.insert(table)),
        Err(error) if tables.is_empty() => return Err(error),
        Err(_) => {}
    }
    let mut unvisited = Vec::from_iter(tables.iter().copied().filter(|_| erases));
    while let Some(table) = unvisited.pop() {
        let earlier = draft
            .catalog
            .tables
            .get(&table)
            .and_then(|it| it.predecessor);
        let earlier = earlier.filter(|it| draft.catalog.tables.contains_key(&it.table));
        unvisited.extend(earlier.map(|it| it.table).filter(|it| tables.insert(*it)));
    }
    Ok(tables)
}

fn expire(transaction: Transaction, scope: &Scope, dry_run: bool, cancel: &Cancel) -> Result<Pass> {
    let (store, workspace) = (transaction.store(), &transaction.workspace);
    let base = transaction.draft().base;
    let pinned = store.pins.oldest().unwrap_or(u64::MAX);
    let mut horizon = Horizon::find(store, &base, scope)?;
    if scope.step.is_some() {
        store.backlog.work().is_searching = horizon.is_search;
    }
    // A read of the past may have begun meanwhile. The horizon passes an earlier pin only where
    // another process has already removed that history.
    let claims = horizon.claims().filter(|_| !dry_run);
    let claims = claims.map(|(before, table)| store.pins.claim(before.min(pinned), table));
    let _claims = (claims.collect::<Option<Vec<_>>>()).ok_or_else(|| store.expired())?;

    let mut after = base.catalog.clone();
    horizon.expire(&mut after)?;
    let preview = Expiry {
        horizon: &horizon,
        workspace,
        before: &base.catalog,
        after: &after,
        cancel,
    };
    let losing: BTreeSet<_> = preview.tables().collect();
    let has_purged = after.dropped_databases.len() < base.catalog.dropped_databases.len()
        || losing.iter().any(|table| !after.tables.contains_key(table));
    // A VACUUM with nothing to do makes no commit.
    if dry_run || scope.step.is_none() && losing.is_empty() && !has_purged {
        let (garbage, trims) = plan(&preview)?;
        let report = report(garbage, &trims);
        if dry_run || report.files.is_empty() {
            return Ok(Pass {
                scope: scope.clone(),
                report,
                ..Pass::default()
            });
        }
    }
    horizon.held = delta::before_vacuum(workspace, &base, |table| {
        let may_lose_files = losing.contains(&table) || horizon.is_search && scope.has(table);
        may_lose_files && after.tables.contains_key(&table)
    });
    let expiring = horizon.clone();
    transaction.run(move |draft| expiring.expire(draft.catalog_mut()))?;
    if scope.retain == Some(Duration::ZERO) {
        transaction.note_erasure()?;
    }
    cancel.check()?;
    let published = transaction.publish()?;
    cancel.note_change();
    // If another VACUUM had made the same change, its commit may not be durable yet.
    store.sync_commits()?;

    let (garbage, trims) = plan(&Expiry {
        horizon: &horizon,
        workspace,
        before: &published.base.catalog,
        after: &published.catalog,
        cancel,
    })?;
    // History that another VACUUM has since given up may have been read from stray commits.
    let head = store.latest()?;
    let is_as_left = |(table, record): (_, &TableRecord)| {
        let now = head.catalog.tables.get(table);
        now.is_some_and(|now| now.oldest == record.oldest)
    };
    if !published.catalog.tables.iter().all(is_as_left) {
        return Err(store.expired());
    }
    let (trims, failed): (Vec<_>, Vec<_>) = trims.into_iter().partition(Trim::run);
    garbage.delete(store, cancel)?;
    horizon.held.extend(failed.iter().map(Trim::table));
    Ok(Pass {
        scope: scope.clone(),
        report: report(garbage, &trims),
        has_purged,
        failed_logs: horizon.held,
    })
}

fn plan(expiry: &Expiry<'_>) -> Result<(Garbage, Vec<Trim>)> {
    let (garbage, workspace) = (expiry.garbage()?, expiry.workspace);
    let listed = garbage.logs.iter();
    let listed = listed.map(|table| Trim::plan(workspace, *table, expiry.after));
    let mut trims = listed.collect::<Result<Vec<_>>>()?;
    for table in expiry.tables().filter(|_| !expiry.horizon.is_search) {
        let records = (expiry.before.tables.get(&table)).zip(expiry.after.tables.get(&table));
        if let Some((before, after)) = records {
            trims.extend(Trim::between(workspace, table, before.oldest, after)?);
        }
    }
    Ok((garbage, trims))
}

fn report(garbage: Garbage, trims: &[Trim]) -> VacuumReport {
    let mut report = garbage.report;
    report.files.extend(trims.iter().flat_map(Trim::files));
    report.files.sort_unstable();
    report
}
