//! Follows the binary log: `proof` checks the position to go on from, `stream` receives events,
//! `transactions` keeps the committed ones, and `dispatch` makes rows and schema changes of them.

mod actions;
mod annotation;
mod buffered;
mod ddl_tracker;
mod dispatch;
mod event;
mod head;
mod mapped;
mod orphans;
mod proof;
mod query;
mod rows;
mod statements;
mod stream;
mod table_map;
mod transactions;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use upfuse_storage::util::lock;

pub(super) use self::actions::acting_rows;
use self::annotation::Annotation;
pub(super) use self::ddl_tracker::DdlTracker;
use self::mapped::Mapped;
use self::orphans::OrphanCheck;
pub(super) use self::proof::{add_evidence, locate};
use self::query::Locale;
use self::rows::Buffers;
use self::statements::Statements;
pub(super) use self::stream::file_created;
use self::transactions::{Step, Transactions};
use super::catalog::Catalog;
use super::position::{BinlogPosition, Bookmark};
use super::server::{Server, moved};
use crate::source::{Changes, Event, Log, PollResult, Position, Result, SchemaChange, SourceTable};

/// The server gives a table a new id each time that it opens it.
const MAX_MAPPED_TABLES: usize = 4096;
/// After so many events that told nothing, `next` looks whether its time is up.
const EVENTS_PER_DEADLINE_CHECK: u32 = 256;

pub(super) struct Binlog {
    transactions: Transactions,
    server: Arc<Server>,
    moves: u32,
    locale: Locale,
    pub catalog: Catalog,
    /// The catalog's character sets at the last boundary, and whether DDL has come since.
    charsets: BTreeMap<String, String>,
    has_had_ddl: bool,
    until: Option<u64>,
    mapped: HashMap<u64, Mapped>,
    /// The ids of the tables whose rows this transaction changed.
    touched: Vec<u64>,
    annotation: Annotation,
    buffers: Buffers,
    statements: Statements,
    orphans: OrphanCheck,
    is_at_boundary: bool,
    /// A boundary, with its time, that comes after the catalog's changes.
    due_boundary: Option<Option<i64>>,
}

impl Binlog {
    /// Proves `from`, and goes on from there on whichever server has taken over.
    pub fn open(
        server: &Arc<Server>,
        from: &Position,
        tables: &[Arc<SourceTable>],
        until: Option<&Position>,
    ) -> Result<Self> {
        let mut bookmark = Bookmark::of(from)?;
        bookmark.position = locate(server, bookmark.position)?;
        for pending in &mut bookmark.pending_xa {
            pending.start = pending
                .start
                .take()
                .map(|it| locate(server, it))
                .transpose()?;
        }
        let first = server
            .scope
            .databases()
            .next()
            .map(|name| server.scope.fold(name));
        bookmark.charsets.extend(first.zip(bookmark.charset.take()));
        // A database that joins the mirror again may have changed meanwhile.
        bookmark
            .charsets
            .retain(|name, _| server.scope.is_ours(name));
        let until = until.map(Bookmark::of).transpose()?.map(|it| it.position);
        if until
            .as_ref()
            .is_some_and(|until| until.server != server.current())
        {
            return Err(moved());
        }
        Self::at(server, bookmark, tables, until.map(|until| until.order()))
    }

    /// For a position that the current server has just given.
    pub fn at(
        server: &Arc<Server>,
        bookmark: Bookmark,
        tables: &[Arc<SourceTable>],
        until: Option<u64>,
    ) -> Result<Self> {
        let moves = server.moves();
        let mut transactions = Transactions::open(server, bookmark.position)?;
        for pending in bookmark.pending_xa {
            transactions.resume_xa(server, pending)?;
        }
        Ok(Self {
            transactions,
            server: server.clone(),
            moves,
            locale: Locale::read(&mut server.connect()?)?,
            catalog: Catalog::new(server.scope.clone(), tables, bookmark.charsets.clone())?,
            charsets: bookmark.charsets,
            has_had_ddl: false,
            until,
            mapped: HashMap::new(),
            touched: Vec::new(),
            annotation: Annotation::default(),
            buffers: Buffers::default(),
            statements: Statements::new(server.clone()),
            orphans: OrphanCheck::default(),
            is_at_boundary: true,
            due_boundary: None,
        })
    }

    pub fn bookmark(&self) -> Bookmark {
        Bookmark {
            position: self.transactions.position.clone(),
            charsets: self.charsets.clone(),
            charset: None,
            pending_xa: self.transactions.pending_xa.clone(),
        }
    }

    /// Gives the last boundary once more, after what has been done to the catalog since.
    pub fn repeat_boundary(&mut self) {
        self.due_boundary = Some(None);
    }

    fn end_transaction(&mut self) -> Result<()> {
        self.is_at_boundary = true;
        self.touched.clear();
        self.annotation.clear();
        if std::mem::take(&mut self.has_had_ddl) {
            self.charsets.clone_from(&self.catalog.charsets);
        }
        if self.mapped.len() > MAX_MAPPED_TABLES {
            self.mapped.clear();
        }
        match self.orphans.is_due() {
            true => self.orphans.run(&self.server, &mut self.catalog),
            false => Ok(()),
        }
    }

    /// `SET gtid_purged` adds GTIDs that no log holds. A replica that takes over has them too, and
    /// refuses a reader that lacks them.
    fn adopt_unlogged_gtids(&mut self) {
        let position = &mut self.transactions.position;
        let is_reached = |polled: &mut BinlogPosition| {
            polled.server != position.server || polled.order() <= position.order()
        };
        let polled = lock(&self.server.polled).take_if(is_reached);
        let polled = polled.filter(|it| it.server == position.server && position.is_exact);
        if let Some((ours, theirs)) = position.gtids.as_mut().zip(polled.and_then(|it| it.gtids)) {
            ours.extend(&theirs);
        }
    }

    fn next_change(&mut self) -> Option<SchemaChange> {
        let change = self.catalog.changes.pop_front()?;
        if let SchemaChange::Alter { from, to, .. } = &change {
            self.orphans.rename(from, &to.name);
        }
        if self.catalog.changes.is_empty() {
            self.revise_maps();
        }
        Some(change)
    }

    /// The catalog changed, perhaps between a table's map and the last of its rows.
    fn revise_maps(&mut self) {
        for mapped in self.mapped.values_mut() {
            let followed = self.catalog.get(&mapped.name);
            (mapped.decoder).take_if(|decoder| {
                followed.is_none_or(|it| !Arc::ptr_eq(decoder.table(), &it.table))
            });
            mapped.event.clear();
        }
    }
}

impl Log for Binlog {
    fn next(&mut self, changes: &mut Changes, wait: Duration) -> Result<Event> {
        self.server.check_moves(self.moves)?;
        let mut deadline = None;
        for count in 1.. {
            if let Some(change) = self.next_change() {
                return Ok(Event::Schema(change));
            }
            let order = || self.transactions.position.order();
            if let Some(committed_us) = self.due_boundary.take() {
                return Ok(Event::Boundary {
                    order: order(),
                    committed_us,
                });
            }
            if self.is_at_boundary && self.until.is_some_and(|until| order() >= until) {
                return Ok(Event::End);
            }
            match self.transactions.next(wait)? {
                Some(Step::Event) => {
                    self.is_at_boundary = false;
                    if self.take_event(changes)? {
                        return Ok(Event::Rows);
                    }
                }
                Some(Step::Boundary { committed_us }) => {
                    self.end_transaction()?;
                    self.due_boundary = Some(committed_us);
                    continue;
                }
                Some(Step::Undone) => {
                    for mapped in self.touched.iter().filter_map(|id| self.mapped.get(id)) {
                        let reason = "the log took back rows that it had given";
                        self.catalog.invalidate_followed(&mapped.name, reason);
                    }
                }
                Some(Step::Gap(reason)) => self.catalog.invalidate_all(reason),
                Some(Step::Idle) => {
                    self.adopt_unlogged_gtids();
                    break;
                }
                None => {}
            }
            if count % EVENTS_PER_DEADLINE_CHECK == 0
                && *deadline.get_or_insert_with(|| Instant::now() + wait) <= Instant::now()
            {
                break;
            }
        }
        Ok(Event::Idle)
    }

    fn position(&self) -> Position {
        self.bookmark().to_position()
    }

    /// The log tells of every schema change, but not of a foreign key that does not act.
    fn reconcile(&mut self, _poll: &PollResult) -> Result<Vec<SchemaChange>> {
        self.server.check_moves(self.moves)?;
        self.adopt_unlogged_gtids();
        self.orphans.run(&self.server, &mut self.catalog)?;
        Ok(std::iter::from_fn(|| self.next_change()).collect())
    }

    /// The server frees its log by age, whoever still needs it.
    fn confirm(&mut self, _position: &Position) -> Result<()> {
        Ok(())
    }
}
