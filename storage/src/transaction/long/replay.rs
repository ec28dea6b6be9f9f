//! Making a journal's writes again on another snapshot, as after a lost race.
//!
//! Consecutive writes of one kind that have no key in common give the same table in any order, so
//! they are made as one.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow::array::{ArrayRef, UInt64Array};

use super::journal::{Entry, Header, Journal};
use super::{add_written, write};
use crate::format::snapshot::Snapshot;
use crate::replace::{Change, WriteMode, WriteRequest, key_hashes};
use crate::scan::{BlockRows, take_equal_rows};
use crate::store::{Generated, TableFiles};
use crate::transaction::draft::Written;
use crate::write::unnamed_batch;
use crate::{Error, Result, TableName};

/// Each write brings arrays of its own, which take memory beyond their values.
const MAX_JOINED_ARRAYS: usize = 32_768;

/// Says whether `snapshot` has changed, and gives the sum of the writes.
pub(super) fn replay(
    name: &TableName,
    journal: &Journal,
    files: &TableFiles,
    snapshot: &mut Snapshot,
) -> Result<(bool, Option<Written>)> {
    let mut replay = Replay {
        name,
        files,
        snapshot,
        joined: Joined::default(),
        is_changed: false,
        written: None,
    };
    journal.for_each(|entry| replay.add(entry))?;
    replay.write_joined()?;
    Ok((replay.is_changed, replay.written))
}

struct Replay<'a> {
    name: &'a TableName,
    files: &'a TableFiles,
    snapshot: &'a mut Snapshot,
    joined: Joined,
    is_changed: bool,
    written: Option<Written>,
}

/// The writes that will be made as one.
#[derive(Default)]
struct Joined {
    headers: Vec<Header>,
    changes: Vec<Change>,
    removed: Vec<Vec<ArrayRef>>,
    key_hashes: HashSet<u64>,
    bytes: usize,
}

impl Replay<'_> {
    fn add(&mut self, entry: &Entry) -> Result<()> {
        let (request, change) = (&entry.header.request, entry.change()?);
        let removes = !entry.removed.is_empty();
        let removed = removes.then(|| unnamed_batch(entry.removed.clone()));
        let removed = removed.transpose()?;
        // A load compares no keys, but its rows have the primary key that an insert compares.
        let insert = (request.mode == WriteMode::Load).then(WriteRequest::default);
        let (keyed, mut hashes) = (insert.as_ref().unwrap_or(request), Vec::new());
        for rows in change.rows.iter().chain(&removed) {
            hashes.extend(key_hashes(self.name, self.snapshot, keyed, rows)?);
        }
        let (joined, width) = (&self.joined, self.snapshot.schema.columns.len());
        // Without a key, nothing tells whether it removes a row that the others add.
        let is_keyless_removal = removes && self.snapshot.schema.primary_key.is_empty();
        let fits = (joined.headers.last()).is_some_and(|last| Arc::ptr_eq(&last.request, request))
            && !is_keyless_removal
            && !hashes.iter().any(|hash| joined.key_hashes.contains(hash))
            && joined.headers.len() * width < MAX_JOINED_ARRAYS
            && joined.bytes as u64 <= self.files.store().memory_limit / 32;
        if !fits {
            self.write_joined()?;
        }
        let joined = &mut self.joined;
        joined.headers.push(entry.header.clone());
        joined.changes.push(change);
        joined
            .removed
            .extend(removes.then(|| entry.removed.clone()));
        joined.key_hashes.extend(hashes);
        joined.bytes += entry.bytes();
        Ok(())
    }

    fn write_joined(&mut self) -> Result<()> {
        let Joined {
            headers,
            mut changes,
            removed,
            ..
        } = std::mem::take(&mut self.joined);
        let Some(first) = headers.first() else {
            return Ok(());
        };
        let generated = Generated::default();
        let claims = headers.iter().filter_map(|header| header.claim);
        claims.for_each(|claim| generated.add(claim));
        let updated_rows = headers.iter().map(|header| header.updated_rows).sum();
        let request = WriteRequest {
            generated,
            updated_rows: Arc::new(AtomicU64::new(updated_rows)),
            ..WriteRequest::clone(&first.request)
        };
        if !removed.is_empty() {
            changes.push(Change {
                remove: Some(self.addresses(removed)?),
                ..Change::default()
            });
        }
        let (is_changed, written) =
            write(self.name, self.files, self.snapshot, &request, &changes)?;
        self.is_changed |= is_changed;
        self.written = Some(add_written(self.written.take(), written));
        Ok(())
    }

    /// Where rows with these values now lie. It is a conflict if one has been changed or deleted.
    fn addresses(&self, rows: Vec<Vec<ArrayRef>>) -> Result<UInt64Array> {
        let (files, table) = (self.files, &*self.snapshot);
        let newest_first = files.blocks(table)?.into_iter().rev();
        let mut blocks: Vec<_> = newest_first.map(BlockRows::none_of).collect();
        let (columns, rows) = (&table.schema.columns, rows.into_iter().map(Ok));
        if !take_equal_rows(files, table, columns, rows, &mut blocks)? {
            return Err(Error::conflict(self.name));
        }
        let addresses = blocks.iter().flat_map(BlockRows::addresses);
        Ok(UInt64Array::from_iter_values(addresses))
    }
}
