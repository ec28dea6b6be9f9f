//! Tries to open the readers' transactions at one position, until a window allows it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::committed::committed_position;
use super::lock::{Contention, Locks, blocker};
use super::reader::START_READING;
use super::window::{Window, reconcile};
use crate::mysql::catalog::{complete_labels, list_tables, read_definitions};
use crate::mysql::client::{Client, Failure, literal};
use crate::mysql::log::DdlTracker;
use crate::mysql::position::{BinlogPosition, Bookmark};
use crate::mysql::server::{CLOCK, Server, ask_log_end, log_end, status_statement, time_us};
use crate::source::{Fault, Problem, Result, SourceTable};

pub(super) const TABLES_CHANGE: &str = "the source's tables keep changing";
const SLOW_COMMITS: &str = "the source's commits take long to finish";
/// So many windows may fail before a table is locked.
const TRIES_WITHOUT_LOCK: u32 = 3;
const COMMIT_WAIT: Duration = Duration::from_secs(3);
const COMMIT_WAIT_UNDER_LOCK: Duration = Duration::from_millis(200);

/// The error is an obstacle that may pass.
type Attempted<T> = Result<Result<T, String>, Failure>;

pub(super) struct Attempts<'a> {
    server: &'a Arc<Server>,
    wanted: &'a [String],
    pub control: Client,
    pub tracker: DdlTracker,
    /// The tables read so far, which hold unless the log has DDL from `described_at` on.
    described: BTreeMap<String, Result<Arc<SourceTable>, Vec<Problem>>>,
    described_at: Option<u64>,
    failed_windows: u32,
    contention: Contention,
    /// How long the last attempt held up writers, if it did.
    pub locked_for: Option<Duration>,
}

pub(super) struct Opening {
    pub window: Window,
    pub between_us: (i64, i64),
    pub tables: Vec<Arc<SourceTable>>,
}

/// The window's start and the order of its end, and the source's clock around them.
type Opened = (BinlogPosition, u64, (i64, i64));

impl<'a> Attempts<'a> {
    pub fn new(server: &'a Arc<Server>, wanted: &'a [String]) -> Result<Self> {
        let mut control = server.connect_to_current()?;
        Ok(Self {
            server,
            wanted,
            tracker: DdlTracker::new(server.clone(), ask_log_end(&mut control)?),
            control,
            described: BTreeMap::new(),
            described_at: None,
            failed_windows: 0,
            contention: Contention::default(),
            locked_for: None,
        })
    }

    pub fn attempt(&mut self, readers: &mut [Client]) -> Attempted<Opening> {
        let server = self.server;
        self.locked_for = None;
        let described_at = match self.described_at {
            Some(order) => order,
            None => match committed_position(&mut self.control, &mut self.tracker, COMMIT_WAIT)? {
                Some(position) => *self.described_at.insert(position.order()),
                None => return Ok(Err(SLOW_COMMITS.into())),
            },
        };
        let (wanted, watched) = self.describe()?;
        let charsets = self.charsets()?;
        if let Some(obstacle) = self.pending_xa_transaction()? {
            return Ok(Err(obstacle));
        }
        let (locks, lock_obstacle) = self.lock(&watched)?;
        let patience = if locks.is_some() {
            COMMIT_WAIT_UNDER_LOCK
        } else {
            COMMIT_WAIT
        };
        let opened = self.open_transactions(readers, patience)?;
        match locks.map(Locks::release).transpose().map_err(Fault::from) {
            // The window shows whether writers got in.
            Err(Fault::Unreachable(_)) => self.contention.expired_locks += 1,
            released => self.locked_for = released?.flatten().or(self.locked_for),
        }
        let Some((start, end, between_us)) = opened else {
            return Ok(Err(SLOW_COMMITS.into()));
        };
        if let Some(obstacle) = self.pending_xa_transaction()? {
            return Ok(Err(obstacle));
        }
        self.tracker.read_until(end)?;
        let has_changed = |name: &String| {
            self.tracker
                .has_changed(&server.scope.locate(name), described_at)
        };
        if self
            .wanted
            .iter()
            .chain(self.described.keys())
            .any(has_changed)
        {
            self.described.retain(|name, _| !has_changed(name));
            self.described_at = Some(end);
            return Ok(Err(TABLES_CHANGE.into()));
        }
        let mut tables = Vec::new();
        for name in &wanted {
            match self.described.get(name) {
                Some(Ok(table)) => tables.push(table.clone()),
                // The inspection before the next round gives the fixes.
                Some(Err(problems)) if !problems.is_empty() => {
                    let problems: Vec<_> = problems.iter().map(|it| &*it.what).collect();
                    let (table, reason) = (name.clone(), problems.join("; "));
                    return Err(Fault::CopyAgain { table, reason }.into());
                }
                _ => {}
            }
        }
        let mut start = Bookmark {
            position: start,
            charsets,
            ..Bookmark::default()
        };
        start
            .charsets
            .retain(|name, _| !self.tracker.has_database_changed(name, described_at));
        match reconcile(server, start, end, &watched, &wanted)? {
            Ok(window) => Ok(Ok(Opening {
                window,
                between_us,
                tables,
            })),
            Err(troubled) => {
                self.failed_windows += 1;
                for table in troubled {
                    let known = &mut self.contention.tables;
                    known.extend((!known.contains(&table)).then_some(table));
                }
                let busy = || {
                    format!(
                        "{} is always being written",
                        self.contention.tables.join(", ")
                    )
                };
                Ok(Err(lock_obstacle.unwrap_or_else(busy)))
            }
        }
    }

    /// Gives the wanted tables that exist, and those together with their ancestors, whose actions
    /// can change them.
    fn describe(&mut self) -> Result<(Vec<String>, Vec<Arc<SourceTable>>), Failure> {
        let (server, scope) = (self.server, &self.server.scope);
        let mut existing = BTreeMap::new();
        for database in scope.databases() {
            let names = list_tables(&mut self.control, server, database)?.into_iter();
            existing.extend(names.map(|name| (scope.fold(&name), name)));
        }
        let wanted = self
            .wanted
            .iter()
            .filter_map(|name| existing.remove(&scope.fold(name)));
        let wanted: Vec<_> = wanted.collect();
        let (mut due, mut watched) = (wanted.clone(), Vec::new());
        while !due.is_empty() {
            let mut unread = due.clone();
            unread.retain(|name| !self.described.contains_key(name));
            let definitions = read_definitions(&mut self.control, server, &unread)?;
            for (name, definition) in unread.into_iter().zip(definitions) {
                let described = match definition {
                    Ok(mut definition) => {
                        complete_labels(&mut self.control, server, &name, &mut definition)?;
                        definition.describe(&name, scope).map(Arc::new)
                    }
                    Err(problem) => Err(vec![problem]),
                };
                self.described.insert(name, described);
            }
            let tables = due
                .iter()
                .filter_map(|name| self.described.get(name)?.as_ref().ok());
            watched.extend(tables.clone().cloned());
            let parents = tables.flat_map(|table| &table.foreign_keys);
            due = parents
                .filter_map(|key| existing.remove(&scope.fold(&key.parent)))
                .collect();
        }
        Ok((wanted, watched))
    }

    fn charsets(&mut self) -> Result<BTreeMap<String, String>, Failure> {
        let scope = &self.server.scope;
        let mut charsets = BTreeMap::new();
        for database in scope.databases() {
            let found = self.control.query(&format!(
                "SELECT default_character_set_name FROM information_schema.schemata \
                 WHERE schema_name = {}",
                literal(database)
            ))?;
            charsets.insert(scope.fold(database), found.text(0, 0));
        }
        Ok(charsets)
    }

    /// Gives the locks that earlier windows have shown the need for, or else what is in their way.
    fn lock(
        &mut self,
        watched: &[Arc<SourceTable>],
    ) -> Result<(Option<Locks>, Option<String>), Failure> {
        let (server, contention) = (self.server, &mut self.contention);
        (contention.tables).retain(|name| watched.iter().any(|table| table.name == *name));
        if self.failed_windows < TRIES_WITHOUT_LOCK || contention.tables.is_empty() {
            return Ok((None, None));
        }
        let mut locks = Locks::connect(server, contention)?;
        let Err(mut obstacle) = locks.acquire(server, &mut self.control, contention)? else {
            return Ok((Some(locks), None));
        };
        self.locked_for = locks.release()?;
        if obstacle.is_transaction {
            let blocker = blocker(server, &mut self.control, &contention.tables[0])?;
            obstacle.what += &format!(". {blocker}");
        }
        Ok((None, Some(obstacle.what)))
    }

    fn open_transactions(
        &mut self,
        readers: &mut [Client],
        patience: Duration,
    ) -> Result<Option<Opened>, Failure> {
        let Some(mut start) = committed_position(&mut self.control, &mut self.tracker, patience)?
        else {
            return Ok(None);
        };
        start.server = self.server.current();
        // Each round trip widens the window, so these are all sent before any is awaited.
        let status = status_statement(self.control.version);
        for reader in readers.iter_mut() {
            reader.send(&format!("{START_READING}; {CLOCK}; {status}; {CLOCK}"))?;
        }
        let mut last = (start.order(), (0, 0));
        for reader in readers {
            if let [.., before, status, after] = &reader.receive()?[..] {
                last = last.max((
                    log_end(status)?.order(),
                    (time_us(before)?, time_us(after)?),
                ));
            }
        }
        Ok(Some((start, last.0, last.1)))
    }

    /// The rows of a prepared XA transaction are neither in a snapshot nor in the log after it.
    fn pending_xa_transaction(&mut self) -> Result<Option<String>, Failure> {
        let listed = match self.control.query("XA RECOVER") {
            // Its commit then shows in the log as one that was never prepared, and all is copied again.
            Err(failure) if failure.lacks_privilege() || failure.is_any_of(&[1401]) => {
                return Ok(None);
            }
            listed => listed?,
        };
        Ok(listed.rows.first().map(|_| {
            let id = listed.text(0, 3);
            format!(
                "the XA transaction {id:?} is prepared, and must be committed or rolled back first"
            )
        }))
    }
}
