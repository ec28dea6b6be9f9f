//! Turns: a writer that keeps losing races makes the others wait until it has committed.
//!
//! Turns only give progress. Every commit is checked as if there were none, so one that is ignored,
//! lost or left behind costs time and nothing else.
//!
//! Writers of one process queue in memory. A writer tells other processes by a note in the folder
//! of floors, which each of them lists before it commits anyway.

use std::collections::{BTreeMap, HashSet};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use bytes::Bytes;

use super::{Listed, Store};
use crate::Result;
use crate::cancel::Cancel;
use crate::format::paths::{FLOORS, Id, TableId};
use crate::pool::Pool;
use crate::util::lock;

/// How often a note is renewed, and how long one that is not renewed is obeyed. A waiter counts its
/// own pauses, so no clocks need agree.
const HEARTBEAT: Duration = Duration::from_millis(500);
const LEASE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_millis(32);

/// The rows that a writer touches: for each table the hashes of primary keys, or `None` for any.
#[derive(Clone, Default)]
pub(crate) struct Footprint(BTreeMap<TableId, Option<HashSet<u64>>>);

impl Footprint {
    pub fn add(&mut self, table: TableId, keys: Option<HashSet<u64>>) {
        let own = self.0.entry(table).or_insert_with(|| Some(HashSet::new()));
        match (own, keys) {
            (Some(own), Some(keys)) => own.extend(keys),
            (own, _) => *own = None,
        }
    }

    pub fn extend(&mut self, other: &Self) {
        for (table, keys) in &other.0 {
            self.add(*table, keys.clone());
        }
    }

    pub fn tables(&self) -> Vec<TableId> {
        self.0.keys().copied().collect()
    }

    pub fn has_whole_table(&self) -> bool {
        self.0.values().any(Option::is_none)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0
            .iter()
            .any(|(table, own)| match (own, other.0.get(table)) {
                (Some(own), Some(Some(others))) => !own.is_disjoint(others),
                (_, others) => others.is_some(),
            })
    }

    pub fn covers(&self, other: &Self) -> bool {
        other
            .0
            .iter()
            .all(|(table, others)| match (self.0.get(table), others) {
                (Some(Some(own)), Some(others)) => own.is_superset(others),
                (own, _) => matches!(own, Some(None)),
            })
    }
}

#[derive(Default)]
pub(crate) struct Turns {
    queue: Mutex<Queue>,
    has_left: Condvar,
    /// As of the last listing.
    notes: Mutex<Vec<Note>>,
}

#[derive(Default)]
struct Queue {
    /// By ticket, which is the order of arrival.
    writers: BTreeMap<u64, Footprint>,
    next_ticket: u64,
}

impl Turns {
    /// Takes in a listing of the folder of floors.
    pub(super) fn observe(&self, listed: &[Listed]) {
        let notes = listed.iter().filter_map(|file| Note::parse(&file.name));
        *lock(&self.notes) = notes.collect();
    }

    /// Waits for the writers of this process that already hold or await a turn on `rows`.
    pub fn wait_for_queued(&self, rows: &Footprint, cancel: &Cancel) -> Result<()> {
        let ticket = lock(&self.queue).next_ticket;
        self.wait_for_earlier(ticket, rows, cancel)
    }

    fn wait_for_earlier(&self, ticket: u64, rows: &Footprint, cancel: &Cancel) -> Result<()> {
        let mut queue = lock(&self.queue);
        while (queue.writers.range(..ticket)).any(|(_, other)| other.overlaps(rows)) {
            cancel.check()?;
            let woken = self.has_left.wait_timeout(queue, LONGEST_PAUSE);
            queue = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(())
    }
}

/// A turn among the writers of this process, until it is dropped.
pub(crate) struct QueuedTurn {
    store: Arc<Store>,
    ticket: u64,
    pub rows: Footprint,
}

impl QueuedTurn {
    /// All of `rows` are taken at once and in order of arrival, so no two wait for each other.
    pub fn take(store: &Arc<Store>, rows: Footprint, cancel: &Cancel) -> Result<Self> {
        let mut queue = lock(&store.turns.queue);
        let (store, ticket) = (store.clone(), queue.next_ticket);
        queue.next_ticket += 1;
        queue.writers.insert(ticket, rows.clone());
        drop(queue);
        let turn = Self {
            store,
            ticket,
            rows,
        };
        (turn.store.turns).wait_for_earlier(ticket, &turn.rows, cancel)?;
        Ok(turn)
    }
}

impl Drop for QueuedTurn {
    fn drop(&mut self) {
        lock(&self.store.turns.queue).writers.remove(&self.ticket);
        self.store.turns.has_left.notify_all();
    }
}

/// An empty file that asks for one table. Its name changes with each heartbeat.
#[derive(Clone, Copy, PartialEq)]
struct Note {
    turn: Id,
    table: TableId,
    beat: u64,
}

impl Note {
    fn path(self) -> String {
        let Self { turn, table, beat } = self;
        format!("{FLOORS}/turn.{turn}.{:016x}.{beat}", table.0)
    }

    fn parse(name: &str) -> Option<Self> {
        let mut parts = name.strip_prefix("turn.")?.splitn(3, '.');
        Some(Self {
            turn: Id::parse(parts.next()?)?,
            table: TableId::parse(parts.next()?)?,
            beat: parts.next()?.parse().ok()?,
        })
    }
}

impl Store {
    /// Whether the last listing showed a turn on one of `tables` that goes before `own`.
    pub fn has_turn_ahead(&self, tables: &[TableId], own: Option<Id>) -> bool {
        !self.notes_ahead(tables, own).is_empty()
    }

    fn notes_ahead(&self, tables: &[TableId], own: Option<Id>) -> Vec<Note> {
        let mut notes = lock(&self.turns.notes).clone();
        notes.retain(|note| tables.contains(&note.table) && own.is_none_or(|own| note.turn < own));
        notes
    }

    /// Waits until those turns have ended. Later ones do not count, so the wait ends too.
    pub fn wait_for_turns(
        &self,
        tables: &[TableId],
        own: Option<Id>,
        cancel: &Cancel,
    ) -> Result<()> {
        let mut ahead = self.notes_ahead(tables, own);
        let (mut pause, mut silence) = (Duration::from_millis(1), Duration::ZERO);
        while !ahead.is_empty() && silence < LEASE {
            cancel.check()?;
            self.clock.sleep(pause);
            (silence, pause) = (silence + pause, LONGEST_PAUSE.min(2 * pause));
            self.turns.observe(&self.list(FLOORS)?);
            let mut notes = self.notes_ahead(tables, own);
            notes.retain(|note| ahead.iter().any(|earlier| earlier.turn == note.turn));
            if notes.iter().any(|note| !ahead.contains(note)) {
                silence = Duration::ZERO;
            }
            ahead = notes;
        }
        // Their writers have died or stalled.
        self.remove_notes(&ahead);
        Ok(())
    }

    fn write_notes(&self, notes: &[Note]) {
        for note in notes {
            let _ = self.write(&note.path(), Bytes::new());
        }
    }

    fn remove_notes(&self, notes: &[Note]) {
        for note in notes {
            let _ = self.delete(&note.path());
        }
        lock(&self.turns.notes).retain(|note| !notes.contains(note));
    }
}

/// A turn among all processes, until it is dropped. The one with the lower id goes first.
pub(crate) struct StoredTurn {
    pub id: Id,
    store: Arc<Store>,
    notes: Arc<Mutex<Vec<Note>>>,
    heartbeat: Option<(Sender<()>, JoinHandle<()>)>,
}

impl StoredTurn {
    pub fn ask(store: &Arc<Store>, tables: &[TableId]) -> Self {
        let turn = store.new_id();
        let note = |&table: &TableId| Note {
            turn,
            table,
            beat: 0,
        };
        let notes: Vec<_> = tables.iter().map(note).collect();
        store.write_notes(&notes);
        store.metrics.commit().turns.inc();
        let notes = Arc::new(Mutex::new(notes));
        let (stop, stopped) = mpsc::channel();
        let (renewing, renewed) = (store.clone(), notes.clone());
        let renew = move || {
            while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                let mut notes = lock(&renewed);
                let old = notes.clone();
                notes.iter_mut().for_each(|note| note.beat += 1);
                renewing.write_notes(&notes);
                renewing.remove_notes(&old);
            }
        };
        let thread = match store.pool {
            Pool::Inline => None,
            _ => std::thread::Builder::new().spawn(renew).ok(),
        };
        Self {
            id: turn,
            store: store.clone(),
            notes,
            heartbeat: thread.map(|thread| (stop, thread)),
        }
    }
}

impl Drop for StoredTurn {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.heartbeat.take() {
            drop(stop);
            let _ = thread.join();
        }
        self.store.remove_notes(&lock(&self.notes));
    }
}
