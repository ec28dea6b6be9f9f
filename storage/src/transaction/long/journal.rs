//! The inputs of many small writes to one table, kept on disk in case they must be made again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::concat;
use roaring::RoaringTreemap;

use crate::format::counter::Claim;
use crate::format::snapshot::Snapshot;
use crate::replace::{Change, WriteRequest};
use crate::scan::BlockRows;
use crate::store::{SpillFile, Spilled, TableFiles, Workspace};
use crate::util::{compacted, value_bytes};
use crate::write::unnamed_batch;
use crate::{Cancel, Result};

/// Writes go to disk together, once they are this many or this large.
const CHUNK_WRITES: usize = 32;
const CHUNK_BYTES: usize = 256 << 10;

/// Clones are cheap, and adding to one leaves the others as they are, as savepoints need.
#[derive(Clone, Default)]
pub(super) struct Journal {
    spilled: Option<Arc<Chunk>>,
    recent: Vec<Arc<Entry>>,
    /// The distinct requests, which the entries share.
    requests: Vec<Arc<WriteRequest>>,
}

/// One write. Its arrays have the table's types.
pub(super) struct Entry {
    pub header: Header,
    /// The table's columns and then the delete flags, or nothing if it has no rows.
    added: Vec<ArrayRef>,
    /// The rows that it removed by address, or nothing. Only their values hold in another snapshot.
    pub removed: Vec<ArrayRef>,
}

#[derive(Clone)]
pub(super) struct Header {
    /// The same pointer for writes of one kind. What differs between those is in the other fields.
    pub request: Arc<WriteRequest>,
    pub updated_rows: u64,
    pub claim: Option<Claim>,
    /// Of `added` and of `removed`.
    rows: [usize; 2],
}

struct Chunk {
    earlier: Option<Arc<Chunk>>,
    headers: Vec<Header>,
    file: Arc<SpillFile>,
    /// The `added` of all its entries, and their `removed`.
    batches: [Option<Spilled>; 2],
}

impl Journal {
    /// Adds a write that has succeeded on `snapshot`.
    pub fn add(
        &mut self,
        files: &TableFiles,
        snapshot: &Snapshot,
        request: &WriteRequest,
        changes: &[Change],
    ) -> Result<()> {
        let columns = &snapshot.schema.columns;
        let (mut added, mut addresses) = (Vec::new(), RoaringTreemap::new());
        for change in changes {
            let Change {
                rows,
                delete_when,
                remove,
            } = change;
            addresses.extend(remove.iter().flatten().flatten());
            let Some(rows) = rows.as_ref().filter(|rows| rows.num_rows() > 0) else {
                continue;
            };
            let typed = columns.iter().zip(rows.columns());
            let typed = typed.map(|(column, array)| column.conform(array));
            let no_flags = || BooleanArray::from(vec![false; rows.num_rows()]);
            let flags: ArrayRef = Arc::new(delete_when.clone().unwrap_or_else(no_flags));
            added.push(typed.chain([Ok(flags)]).collect::<Result<Vec<_>>>()?);
        }
        let blocks = BlockRows::at(files, snapshot, &addresses)?;
        let removed = blocks.iter().flat_map(|rows| rows.read(files, columns));
        let removed = removed.collect::<Result<Vec<_>>>()?;
        let (added, removed) = (joined(added.iter())?, joined(removed.iter())?);
        let header = Header {
            request: self.shared(request),
            updated_rows: request.updated_rows.load(Relaxed),
            claim: request.generated.claim(),
            rows: [&added, &removed].map(|columns| columns.first().map_or(0, Array::len)),
        };
        self.recent.push(Arc::new(Entry {
            header,
            added,
            removed,
        }));
        let bytes: usize = self.recent.iter().map(|entry| entry.bytes()).sum();
        if self.recent.len() >= CHUNK_WRITES || bytes >= CHUNK_BYTES {
            self.spill(files.workspace())?;
        }
        Ok(())
    }

    fn shared(&mut self, request: &WriteRequest) -> Arc<WriteRequest> {
        let is_alike = |other: &&Arc<WriteRequest>| {
            (&other.mode, &other.settings) == (&request.mode, &request.settings)
                && other.statement == request.statement
        };
        if let Some(known) = self.requests.iter().find(is_alike) {
            return known.clone();
        }
        let request = Arc::new(WriteRequest {
            cancel: Cancel::default(),
            updated_rows: Arc::new(AtomicU64::new(0)),
            generated: Default::default(),
            ..request.clone()
        });
        self.requests.push(request.clone());
        request
    }

    fn spill(&mut self, workspace: &Workspace) -> Result<()> {
        let (file, entries) = (workspace.spill_file()?, std::mem::take(&mut self.recent));
        let write = |part: fn(&Arc<Entry>) -> &Vec<ArrayRef>| {
            let columns = joined(entries.iter().map(part))?;
            let batch = (!columns.is_empty()).then(|| file.write(&unnamed_batch(columns)?));
            batch.transpose()
        };
        let batches = [write(|it| &it.added)?, write(|it| &it.removed)?];
        self.spilled = Some(Arc::new(Chunk {
            earlier: self.spilled.take(),
            headers: entries.iter().map(|entry| entry.header.clone()).collect(),
            file,
            batches,
        }));
        Ok(())
    }

    /// Visits the writes in their order.
    pub fn for_each(&self, mut visit: impl FnMut(&Entry) -> Result<()>) -> Result<()> {
        let chunks = std::iter::successors(self.spilled.as_deref(), |it| it.earlier.as_deref());
        for chunk in chunks.collect::<Vec<_>>().into_iter().rev() {
            let [added, removed] = chunk.batches.map(|it| it.map(|it| chunk.file.read(it)));
            let (batches, mut starts) = ([added.transpose()?, removed.transpose()?], [0, 0]);
            for header in &chunk.headers {
                let [added, removed] = [0, 1].map(|part| {
                    let (start, rows) = (starts[part], header.rows[part]);
                    starts[part] += rows;
                    let batch = batches[part].as_ref().filter(|_| rows > 0);
                    batch.map_or(Vec::new(), |it| it.slice(start, rows).columns().to_vec())
                });
                visit(&Entry {
                    header: header.clone(),
                    added,
                    removed,
                })?;
            }
        }
        self.recent.iter().try_for_each(|entry| visit(entry))
    }
}

impl Entry {
    pub fn bytes(&self) -> usize {
        self.added
            .iter()
            .chain(&self.removed)
            .map(value_bytes)
            .sum()
    }

    /// Its input, without the removals.
    pub fn change(&self) -> Result<Change> {
        let Some((flags, columns)) = self.added.split_last() else {
            return Ok(Change::default());
        };
        let rows: RecordBatch = unnamed_batch(columns.to_vec())?;
        Ok(Change {
            delete_when: Some(flags.as_boolean().clone()).filter(|it| it.true_count() > 0),
            ..rows.into()
        })
    }
}

/// Dropping a long list by recursion would overflow the stack.
impl Drop for Chunk {
    fn drop(&mut self) {
        while let Some(mut earlier) = self.earlier.take().and_then(Arc::into_inner) {
            self.earlier = earlier.earlier.take();
        }
    }
}

/// The batches as one. Those without columns are skipped.
fn joined<'a>(batches: impl Iterator<Item = &'a Vec<ArrayRef>>) -> Result<Vec<ArrayRef>> {
    let batches: Vec<_> = batches.filter(|columns| !columns.is_empty()).collect();
    let column = |position: usize| {
        let parts: Vec<&dyn Array> = batches.iter().map(|it| &*it[position] as _).collect();
        compacted(&concat(&parts)?)
    };
    (0..batches.first().map_or(0, |columns| columns.len()))
        .map(column)
        .collect()
}
