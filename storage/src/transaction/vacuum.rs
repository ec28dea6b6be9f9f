//! Carrying out VACUUM: on request, and as a step of upkeep.

use std::sync::Arc;
use std::time::Duration;

use super::Transaction;
use crate::maintain::vacuum::{DEFAULT_RETENTION, Horizon, VacuumReport, VacuumRequest};
use crate::store::{Store, Workspace};
use crate::{ErrorKind, Result};

/// How long expired history may gather before upkeep removes it.
const VACUUM_INTERVAL: Duration = Duration::from_secs(3600);

/// Removes a bounded part of the expired history, if enough has gathered. It never fails.
pub(super) fn step_if_due(store: &Arc<Store>) {
    let expired_before_us =
        store.clock.now_us() - (DEFAULT_RETENTION + VACUUM_INTERVAL).as_micros() as i64;
    if store
        .known_head()
        .is_some_and(|head| head.catalog.vacuumed_until_us < expired_before_us)
    {
        let counters = store.metrics.upkeep();
        match vacuum_once(store, &VacuumRequest::default(), true) {
            Ok(_) => counters.vacuums.inc(),
            Err(_) => counters.abandoned.inc(),
        }
    }
}

pub(crate) fn vacuum(store: &Arc<Store>, request: &VacuumRequest) -> Result<VacuumReport> {
    let mut attempt = 0;
    loop {
        match (vacuum_once(store, request, false), store.backoff(attempt)) {
            // Another VACUUM removed history that this one was reading.
            (Err(error), Some(pause)) if error.kind() == ErrorKind::Expired => {
                store.clock.sleep(pause)
            }
            (result, _) => return result,
        }
        attempt += 1;
    }
}

fn vacuum_once(store: &Arc<Store>, request: &VacuumRequest, is_step: bool) -> Result<VacuumReport> {
    let transaction = Transaction::begin(store)?;
    let start = transaction.draft();
    let only = request
        .table
        .as_ref()
        .map(|name| start.table_id(name))
        .transpose()?;
    let pinned = store.pins.oldest().unwrap_or(u64::MAX);
    let horizon = Horizon::find(store, &start.base, only, request.retain, is_step)?;
    // A read of the past may have begun meanwhile. The horizon passes an earlier pin only where
    // another process has already removed that history.
    let claim = || store.pins.claim(horizon.commit().min(pinned), only);
    let _claim = (!request.dry_run)
        .then(|| claim().ok_or_else(|| store.expired()))
        .transpose()?;
    let workspace: &Arc<Workspace> = &transaction.workspace;
    let expiring = horizon.clone();
    transaction.run(move |draft| {
        expiring.expire(draft.catalog_mut());
        Ok(())
    })?;
    if !is_step {
        let preview = horizon.doomed(workspace, &start.catalog, &transaction.draft().catalog)?;
        if request.dry_run || preview.is_empty() {
            return Ok(preview.report);
        }
    }
    let published = transaction.publish()?;
    // If another VACUUM had made the same change, its commit may not be durable yet.
    store.sync_commits()?;
    let doomed = horizon.doomed(workspace, &published.base.catalog, &published.catalog)?;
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
    doomed.delete(store)?;
    Ok(doomed.report)
}
