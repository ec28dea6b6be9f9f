//! Bringing a private view of the mirror to the position of a snapshot of the source.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::RecordBatch;
use upfuse_storage::mirrors::MirrorRecord;
use upfuse_storage::transaction::{TableState, Transaction};
use upfuse_storage::util::lock;
use upfuse_storage::{Cancel, Database, Error, ErrorKind};

use super::has_same_key;
use crate::apply::{Applier, Followed, stored_tables};
use crate::copy::ranges::{range_count, split};
use crate::open_source;
use crate::source::{
    Changes, Endpoint, Event, KeyRange, Log, PollResult, Position, Problem, RangeReader, Result,
    Schemas, Source, SourceTable,
};
use crate::state::{MirrorState, database_name};

/// The log is applied in pieces of one part in this many of the memory limit.
const PIECE_SHARE: u64 = 16;
const WAIT: Duration = Duration::from_millis(200);

/// Both sides at one position.
pub(super) struct Aligned {
    pub position: String,
    pub source_tables: Vec<Arc<SourceTable>>,
    pub mirror_tables: BTreeMap<String, Arc<SourceTable>>,
    /// The tables that await a copy, each with the reason.
    pub uncopied: BTreeMap<String, String>,
    /// The selected tables that cannot be mirrored as they are, each with the reason.
    pub blocked: BTreeMap<String, String>,
    pub notes: Vec<String>,
    /// Dropping it removes the files that it wrote.
    pub transaction: Transaction,
    schemas: Schemas,
    /// Each with the description that it was found for.
    ranges: BTreeMap<String, (SourceTable, Vec<KeyRange>)>,
    readers: Vec<SharedReader>,
    had_schema_changes: bool,
    _source: Arc<dyn Source>,
}

/// Keeps a connection, and so the snapshot, open from one reading of a table to the next.
#[derive(Clone)]
struct SharedReader(Arc<Mutex<Box<dyn RangeReader>>>);

impl RangeReader for SharedReader {
    fn read(
        &mut self,
        table: &SourceTable,
        range: &KeyRange,
        sink: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        lock(&self.0).read(table, range, sink)
    }
}

impl Aligned {
    /// With `only`, no other table is read from the source.
    pub fn new(
        storage: &Database,
        endpoint: &Endpoint,
        workers: usize,
        only: Option<&str>,
        cancel: &Cancel,
    ) -> Result<Self> {
        let database = database_name(endpoint);
        let (state, _) = stored_state(&storage.begin()?, storage, endpoint)?;
        let (selection, schemas) = (&state.selection, &state.selection.schemas);
        (selection.withheld).recall(&stored_tables(&storage.begin()?, schemas)?);
        let source = open_source(endpoint, &state.selection, cancel)?;
        source.recall(state.mirror_id, state.attachment.as_deref());
        source.borrow_log(
            state.mirror_id,
            state.attachment.as_deref().unwrap_or_default(),
        )?;
        // Only now is the log kept from whatever position the mirror has stored.
        let transaction = storage.begin()?;
        transaction.act_as_owner();
        let (_, from) = stored_state(&transaction, storage, endpoint)?;
        let record = MirrorRecord::of(&transaction, database)?.unwrap_or_default();
        let mut uncopied: BTreeMap<_, _> = record.copying.into_iter().collect();
        let mut stored = stored_tables(&transaction, schemas)?;
        stored.retain(|table| !uncopied.contains_key(&table.name));

        let mut inspection = source.inspect()?;
        let is_wanted = |name: &str| selection.has_table(name) && only.is_none_or(|it| it == name);
        (inspection.tables).retain(|(table, _)| is_wanted(&table.name));
        (inspection.problems).retain(|it| it.table.iter().all(|name| is_wanted(name)));
        let left_out = |problems: &[Problem]| -> BTreeMap<_, _> {
            let is_valid = |name: &String| inspection.tables.iter().any(|(it, _)| it.name == *name);
            let named = problems.iter().filter_map(|problem| {
                let table = problem.table.clone().filter(|name| !is_valid(name))?;
                Some((table, problem.what.clone()))
            });
            named.collect()
        };
        let blocked = left_out(&inspection.problems);
        let notes = (left_out(&inspection.warnings).into_iter())
            .filter(|(table, _)| !blocked.contains_key(table))
            .map(|(table, what)| format!("Table {table} is not mirrored: {what}"))
            .collect();
        let all_rows = inspection.tables.iter().map(|(_, rows)| rows).sum();
        let mut ranges = BTreeMap::new();
        for (table, rows) in inspection.tables {
            let found = split(&*source, &table, range_count(rows, all_rows, workers))?;
            ranges.insert(table.name.clone(), (table, found));
        }
        let names: Vec<_> = ranges.keys().cloned().collect();
        let jobs = ranges
            .values()
            .map(|(_, ranges)| ranges.len())
            .sum::<usize>();
        let poll = source.poller()?.poll()?;
        let snapshot = source.snapshot(&names, workers.min(jobs).max(1))?;

        let base_commit = transaction.base_commit();
        let mut followed = Followed::new(schemas, stored.clone());
        followed.uncopied = uncopied.keys().cloned().collect();
        let mut applier = Applier::new(transaction.clone(), followed, cancel.clone());
        let mut log = source.follow(&from, &stored, Some(&snapshot.position))?;
        let piece_bytes = (storage.memory_limit() / PIECE_SHARE) as usize;
        let had_schema_changes = replay(&mut *log, &mut applier, &poll, piece_bytes, cancel)?;
        if transaction.base_commit() != base_commit {
            let message = "VACUUM removed the commit that was being verified: run verify again";
            return Err(Error::new(ErrorKind::Expired, message).into());
        }
        let invalidated = applier.take_invalidated().into_iter();
        uncopied.extend(invalidated.map(|invalidated| (invalidated.table, invalidated.reason)));
        let mirror_tables = applier.followed.tables.into_iter();
        let mirror_tables = mirror_tables.filter(|(name, _)| only.is_none_or(|it| it == name));
        let share = |reader| SharedReader(Arc::new(Mutex::new(reader)));
        Ok(Self {
            position: snapshot.position.text,
            source_tables: snapshot.tables,
            mirror_tables: mirror_tables
                .map(|(name, followed)| (name, followed.table))
                .collect(),
            uncopied,
            blocked,
            notes,
            transaction,
            schemas: schemas.clone(),
            ranges,
            readers: snapshot.readers.into_iter().map(share).collect(),
            had_schema_changes,
            _source: source,
        })
    }

    /// Whether tables that do not match might on another attempt: a schema change can fall between
    /// listing the tables and the snapshot, and a running mirror may have finished a copy.
    pub fn may_match_later(&self, storage: &Database) -> Result<bool> {
        let has_moved = storage.begin()?.base_commit() != self.transaction.base_commit();
        Ok(self.had_schema_changes || has_moved)
    }

    pub fn readers(&self) -> Vec<Box<dyn RangeReader>> {
        let boxed = |reader: &SharedReader| Box::new(reader.clone()) as _;
        self.readers.iter().map(boxed).collect()
    }

    pub fn ranges(&self, table: &SourceTable) -> Vec<KeyRange> {
        match self.ranges.get(&table.name) {
            Some((described, ranges)) if has_same_key(described, table) => ranges.clone(),
            _ => vec![KeyRange::default()],
        }
    }

    pub fn stored(&self, table: &str) -> upfuse_storage::Result<TableState> {
        self.transaction.table(&self.schemas.target_of(table))
    }
}

fn stored_state(
    transaction: &Transaction,
    storage: &Database,
    endpoint: &Endpoint,
) -> Result<(MirrorState, Position)> {
    let (database, location) = (database_name(endpoint), storage.location());
    crate::stop::check(transaction, endpoint)?;
    let message = match MirrorState::load(transaction, endpoint)? {
        Some(state) => match state.position.clone() {
            Some(position) => return Ok((state, position)),
            None => {
                format!("the first copy of {database} has not ended: let `upfuse mirror` finish")
            }
        },
        None => format!("{location} has no mirror of {database}: make one with `upfuse mirror`"),
    };
    Err(Error::new(ErrorKind::NotFound, message).into())
}

/// Applies the log to its end, and says whether a schema changed.
fn replay(
    log: &mut dyn Log,
    applier: &mut Applier,
    poll: &PollResult,
    piece_bytes: usize,
    cancel: &Cancel,
) -> Result<bool> {
    let (mut changes, mut had_schema_changes) = (Changes::default(), false);
    loop {
        cancel.check()?;
        let event = log.next(&mut changes, WAIT)?;
        let is_end = matches!(event, Event::End);
        let schema_changes = match event {
            Event::Schema(change) => vec![change],
            Event::End => log.reconcile(poll)?,
            _ if changes.bytes() >= piece_bytes => Vec::new(),
            _ => continue,
        };
        applier.apply(changes.take())?;
        for change in schema_changes {
            had_schema_changes = true;
            applier.change_schema(change)?;
        }
        if is_end {
            return Ok(had_schema_changes);
        }
    }
}
