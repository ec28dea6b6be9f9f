//! What CHECK TABLE says of a Delta log.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::names::LogFile;
use super::{DeltaLog, catch_up, location};
use crate::Result;
use crate::format::snapshot::{Phase, Publication, Snapshot};
use crate::maintain::check::CheckFinding;
use crate::store::Workspace;
use crate::util::lock;

/// A listing can miss names while VACUUM trims the log, so a fault must show each time.
const ATTEMPTS: usize = 3;

/// Whether readers can reach the table's newest version; `None` if it has no log.
pub(crate) fn check_log(
    workspace: &Arc<Workspace>,
    snapshot: &Snapshot,
) -> Result<Option<CheckFinding>> {
    let finding = |ok, detail| {
        let check = "Delta log";
        Ok(Some(CheckFinding { check, ok, detail }))
    };
    let (store, table) = (&workspace.store, snapshot.table);
    if !snapshot.schema.is_published() {
        return Ok(None);
    }
    let (mut fault, mut note) = (String::new(), "");
    for _ in 0..ATTEMPTS {
        let head = store.latest()?;
        let record = head.catalog.tables.get(&table);
        let publication = record.and_then(|record| record.publication);
        let Some(now) = publication.filter(|now| now.phase == Phase::On) else {
            return Ok(None);
        };
        let log = DeltaLog::new(workspace, table, head.number);
        // Its writer may be just about to add the entry, so only a lag that lasts is a fault.
        if !log.has(now.version)? {
            note = "; it lagged, and has caught up";
        }
        if !catch_up(workspace, &head, [table]).is_empty() {
            let cause = lock(&store.lagging_logs).get(&table).cloned();
            fault = format!(
                "it lacks version {}, so readers see older rows or none. Remove the cause, and \
                 run CHECK TABLE again to bring it up to date{}",
                now.version,
                cause.map_or(String::new(), |cause| format!(". The cause: {cause}"))
            );
            continue;
        }
        let files = log.list()?.into_iter().map(|(file, _)| file).collect();
        let Some(lost) = first_lost(&files, now) else {
            return match location::wrong_rows(store, &snapshot.schema) {
                Some(fault) => finding(false, fault),
                None => finding(true, format!("version: {}{note}", now.version)),
            };
        };
        fault = format!(
            "{} is missing, so Delta readers fail. To write the log anew, run ALTER TABLE with \
             UNSET OPTIONS (publish), and then with SET OPTIONS (publish = 'delta')",
            store.full_path(&log.path(lost))
        );
    }
    finding(false, fault)
}

/// A reader starts from the last checkpoint, or else from version 0, and needs each entry after.
fn first_lost(files: &BTreeSet<LogFile>, now: Publication) -> Option<LogFile> {
    let checkpoint = files.iter().rev().find_map(|file| match file {
        LogFile::Checkpoint(version) if *version >= now.first_version => Some(*version),
        _ => None,
    });
    let first = match checkpoint {
        Some(version) => version.saturating_add(1),
        None if now.first_version > 0 => return Some(LogFile::Checkpoint(now.first_version)),
        None => 0,
    };
    let mut entries = (first..=now.version).map(LogFile::Entry);
    entries.find(|entry| !files.contains(entry))
}
