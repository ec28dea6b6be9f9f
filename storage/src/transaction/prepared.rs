//! Preparing a write for another process, and committing those of others exactly once.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use super::Transaction;
use super::draft::Draft;
use super::history::committed_states;
use super::writes::WriteStep;
use crate::error::Mention;
use crate::format::paths::{Id, TableFile, TableId};
use crate::format::prepared::PreparedRecord;
use crate::replace::{self, Change, WriteMode, WriteRequest};
use crate::{Error, ErrorKind, PreparedCommit, PreparedWrite, Result, TableName};

impl Transaction {
    /// Stores a REPLACE's rows durably and finds its matches, and leaves the transaction as it is.
    pub fn prepare_write(
        &self,
        name: &TableName,
        request: &WriteRequest,
        input: &mut dyn Iterator<Item = Result<Change>>,
    ) -> Result<PreparedWrite> {
        let draft = self.draft();
        draft.require_writable(&name.database)?;
        if draft.is_changed() || request.mode == WriteMode::Insert {
            let message = "only a REPLACE into a table as it is committed can be prepared";
            return Err(Error::invalid(message));
        }
        let state = self.table(name)?;
        let record = replace::prepare(state.job(request)?, &state.snapshot, state.commit, input)?;
        if request.generated.first().is_some() {
            let message = "a prepared write cannot generate AUTO_INCREMENT values: give them";
            return Err(Error::invalid(message));
        }
        request.cancel.check()?;
        self.workspace.sync_and_release()?;
        Ok(PreparedWrite(Arc::new(record)))
    }

    /// Commits the `writes` that no commit holds yet. `request` gives the settings.
    pub(crate) fn commit_prepared(
        &self,
        writes: &[PreparedWrite],
        request: &WriteRequest,
    ) -> Result<PreparedCommit> {
        let (mut by_table, mut seen) = (
            BTreeMap::<TableId, Vec<&PreparedRecord>>::new(),
            HashSet::new(),
        );
        for write in writes.iter().filter(|write| seen.insert(write.0.id)) {
            by_table.entry(write.0.table).or_default().push(&write.0);
        }
        let mut pending = Vec::new();
        for mut parts in by_table.into_values() {
            let name = self.present_name(parts[0])?;
            let since = parts.iter().map(|part| part.base.commit).min().unwrap_or(0);
            let committed = committed_since(&self.draft(), &name, since)?;
            parts.retain(|part| !committed.contains(&part.id));
            if !parts.is_empty() {
                pending.push((name, parts, since));
            }
        }
        let reports = (pending.iter())
            .try_for_each(|(name, parts, since)| self.write_parts(name, request, parts, *since))
            .and_then(|()| request.cancel.check())
            .and_then(|()| self.commit());
        let store = self.store();
        // A file is missing because another process has committed its write, and deleted its keys.
        if let Err(ErrorKind::Damaged | ErrorKind::Expired) = reports.as_ref().map_err(Error::kind)
        {
            let newest = Self::begin(store)?.draft();
            for (name, parts, since) in &pending {
                let committed = committed_since(&newest, name, *since)?;
                if parts.iter().any(|part| committed.contains(&part.id)) {
                    return Err(Error::conflict(name));
                }
            }
        }
        let (reports, applied) = (reports?, pending.iter().flat_map(|(_, parts, _)| parts));
        // They may be the keys of deleted rows. What cannot be deleted now is left to VACUUM.
        let keys = applied.clone().flat_map(|part| {
            (part.key_files.iter()).map(|id| TableFile::Keys(*id).path(part.table))
        });
        let _ = store.pool.map(keys, |path| store.delete(&path));
        Ok(PreparedCommit {
            repeated: writes.len() - applied.count(),
            tables: pending.into_iter().map(|it| it.0).zip(reports).collect(),
        })
    }

    fn present_name(&self, write: &PreparedRecord) -> Result<TableName> {
        match self.table(&write.name) {
            Ok(state) if state.snapshot.table == write.table => Ok(state.name),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Err(Error::new(ErrorKind::NotFound, "the prepared write ")
                .with_mention(Mention::PreparedWrite, write.id)
                .with_text(format!(
                    " is for a table {} that {} does not have: it was dropped or renamed, or \
                     this is another database",
                    write.name,
                    self.store().location
                ))),
        }
    }

    fn write_parts(
        &self,
        name: &TableName,
        request: &WriteRequest,
        parts: &[&PreparedRecord],
        since: u64,
    ) -> Result<()> {
        self.require_writable(name)?;
        let (started, state, first) = (Instant::now(), self.table(name)?, parts[0]);
        for part in parts {
            let refusal = || {
                Error::invalid("cannot commit the prepared write ")
                    .with_mention(Mention::PreparedWrite, part.id)
            };
            if part.schema_version != state.snapshot.schema.version {
                return Err(refusal().with_text(format!(
                    ": table {name} was altered after it was prepared: prepare it again"
                )));
            }
            if part.conflict_key != first.conflict_key {
                return Err(refusal()
                    .with_text(": its conflict key is not that of ")
                    .with_mention(Mention::PreparedWrite, first.id));
            }
        }
        let blocks = parts.iter().flat_map(|part| part.blocks());
        let keys = parts.iter().flat_map(|part| part.key_files.iter().copied());
        self.workspace
            .note_foreign_files(blocks.map(|block| block.meta.id).chain(keys))?;
        let request = WriteRequest {
            mode: WriteMode::Replace {
                keys: first.conflict_key.clone(),
            },
            statement: "REPLACE".into(),
            ..request.clone()
        };
        for part in parts.iter().filter(|part| part.depends_on_rows) {
            self.require_rows_as_prepared(&state, &request, part)?;
        }
        let write = replace::join_prepared(state.job(&request)?, &state.snapshot, parts)?;
        let ids: Vec<_> = parts.iter().map(|part| part.id).collect();
        let (table, own) = (name.clone(), ids.clone());
        // Another process may commit the same writes while this one does.
        self.run(move |draft| {
            let committed = committed_since(draft, &table, since)?;
            match own.iter().any(|id| committed.contains(id)) {
                true => Err(Error::conflict(&table)),
                false => Ok(()),
            }
        })?;
        request.cancel.check()?;
        self.add_write(name, WriteStep::new(name, &request, write, started), None)?;
        self.change_table(name, move |_, snapshot| {
            snapshot.prepared_writes.extend(&ids);
            Ok(true)
        })
    }
}

/// The ids of the prepared writes that the table's commits after `since` hold.
fn committed_since(draft: &Draft, name: &TableName, since: u64) -> Result<HashSet<Id>> {
    let mut ids = HashSet::new();
    for state in committed_states(draft, name)? {
        let state = state?;
        ids.extend(&state.snapshot.prepared_writes);
        if state.snapshot.previous.is_none_or(|at| at.commit <= since) {
            return Ok(ids);
        }
    }
    Err(Error::new(
        ErrorKind::Expired,
        format!(
            "VACUUM has removed history of table {name} since these writes were prepared, so it \
             is not known whether they were committed: check the table, and prepare them again"
        ),
    ))
}
