//! Carrying out VACUUM: on request, and as a step of upkeep.

use std::sync::Arc;

use super::Transaction;
use crate::delta::{self, Trim};
use crate::format::commit::Catalog;
use crate::maintain::vacuum::{Garbage, Horizon, VacuumReport, VacuumRequest};
use crate::store::{Store, Workspace};
use crate::{ErrorKind, Result};

/// Whether enough history has expired for a step.
pub(super) fn is_due(store: &Store) -> bool {
    let head = store.known_head().filter(|head| head.number > 0);
    head.is_some_and(|head| {
        head.catalog.vacuumed_until_us < store.clock.now_us() - 25 * 3_600_000_000
    })
}

/// Removes the expired history of up to `commits` commits.
pub(super) fn step(store: &Arc<Store>, commits: u64) -> Result<()> {
    vacuum_once(store, &VacuumRequest::default(), Some(commits)).map(drop)
}

pub(crate) fn vacuum(store: &Arc<Store>, request: &VacuumRequest) -> Result<VacuumReport> {
    let mut attempt = 0;
    loop {
        match (vacuum_once(store, request, None), store.backoff(attempt)) {
            // Another VACUUM removed history that this one was reading.
            (Err(error), Some(pause)) if error.kind() == ErrorKind::Expired => {
                store.clock.sleep(pause)
            }
            (result, _) => return result,
        }
        attempt += 1;
    }
}

fn vacuum_once(
    store: &Arc<Store>,
    request: &VacuumRequest,
    step: Option<u64>,
) -> Result<VacuumReport> {
    let transaction = Transaction::begin(store)?;
    let start = transaction.draft();
    let only = request
        .table
        .as_ref()
        .map(|name| start.table_id(name))
        .transpose()?;
    let pinned = store.pins.oldest().unwrap_or(u64::MAX);
    let mut horizon = Horizon::find(store, &start.base, only, request.retain, step)?;
    // A read of the past may have begun meanwhile. The horizon passes an earlier pin only where
    // another process has already removed that history.
    let claim = || store.pins.claim(horizon.commit().min(pinned), only);
    let _claim = (!request.dry_run)
        .then(|| claim().ok_or_else(|| store.expired()))
        .transpose()?;
    let workspace: &Arc<Workspace> = &transaction.workspace;
    if !request.dry_run {
        horizon.held = delta::before_vacuum(workspace, &start.base, only);
    }
    let expiring = horizon.clone();
    transaction.run(move |draft| {
        expiring.expire(draft.catalog_mut());
        Ok(())
    })?;
    if step.is_none() {
        let after = transaction.draft().catalog;
        let mut preview = horizon.garbage(workspace, &start.catalog, &after)?;
        let trims = plan_trims(workspace, &preview, &after)?;
        add_log_files(&mut preview.report, &trims);
        if request.dry_run || preview.is_empty() {
            return Ok(preview.report);
        }
    }
    let published = transaction.publish()?;
    // If another VACUUM had made the same change, its commit may not be durable yet.
    store.sync_commits()?;
    let mut garbage = horizon.garbage(workspace, &published.base.catalog, &published.catalog)?;
    let mut trims = plan_trims(workspace, &garbage, &published.catalog)?;
    // History that another VACUUM has since given up may have been read from stray commits.
    let head = store.latest()?;
    let is_as_left = |(table, record): (_, &crate::format::commit::TableRecord)| {
        head.catalog
            .tables
            .get(table)
            .is_some_and(|now| now.oldest == record.oldest)
    };
    if !published.catalog.tables.iter().all(is_as_left) {
        return Err(store.expired());
    }
    trims.retain(Trim::run);
    garbage.delete(store)?;
    add_log_files(&mut garbage.report, &trims);
    Ok(garbage.report)
}

fn plan_trims(workspace: &Arc<Workspace>, garbage: &Garbage, after: &Catalog) -> Result<Vec<Trim>> {
    let logs = garbage.logs.iter();
    logs.map(|table| Trim::plan(workspace, *table, after))
        .collect()
}

fn add_log_files(report: &mut VacuumReport, trims: &[Trim]) {
    report.files.extend(trims.iter().flat_map(Trim::files));
    report.files.sort_unstable();
}
