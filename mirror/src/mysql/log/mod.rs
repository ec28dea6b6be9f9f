//! Follows the binary log: `stream` receives events, `transactions` keeps the committed ones, and
//! here each becomes rows or a change to the catalog.

mod annotation;
mod ddl_tracker;
mod event;
mod query;
mod rows;
mod stream;
mod table_map;
mod transactions;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use upfuse_storage::{Error, ErrorKind};

use self::annotation::Annotation;
pub(super) use self::ddl_tracker::DdlTracker;
use self::query::{Locale, Query};
use self::rows::{Buffers, Decoder, RowsEvent};
pub(super) use self::stream::file_created;
use self::table_map::{TABLE_ID_BYTES, layouts, mapped_name};
use self::transactions::{Step, Transactions};
use super::bytes::{Bytes, Malformed};
use super::catalog::Catalog;
use super::position::Bookmark;
use super::schema::{Scope, TableName};
use super::server::Server;
use crate::source::{
    Changes, Event, Log, PollResult, Position, Result, RowKind, SchemaChange, SourceTable,
};

/// The server gives a table a new id each time that it opens it.
const MAX_MAPPED_TABLES: usize = 4096;
/// After so many events that told nothing, `next` looks whether its time is up.
const EVENTS_PER_DEADLINE_CHECK: u32 = 256;

pub(super) struct Binlog {
    transactions: Transactions,
    scope: Arc<Scope>,
    locale: Locale,
    catalog: Catalog,
    /// The catalog's character set at the last boundary.
    charset: String,
    until: Option<u64>,
    mapped: HashMap<u64, Mapped>,
    /// The ids of the tables whose rows this transaction changed.
    touched: Vec<u64>,
    annotation: Annotation,
    buffers: Buffers,
    is_at_boundary: bool,
}

/// What a table id stands for.
struct Mapped {
    /// The event that told, so that the same one need not be read again.
    event: Vec<u8>,
    name: TableName,
    /// `None` if the table is not followed.
    decoder: Option<Decoder>,
    /// Whether it is not followed, and yet changes followed tables through foreign keys.
    is_unfollowed_parent: bool,
}

impl Binlog {
    pub fn open(
        server: &Server,
        from: &Position,
        tables: &[Arc<SourceTable>],
        until: Option<&Position>,
    ) -> Result<Self> {
        let bookmark = Bookmark::of(from)?;
        Ok(Self {
            locale: Locale::read(&mut server.connect()?)?,
            transactions: Transactions::open(server, bookmark.position, bookmark.pending_xa)?,
            scope: server.scope.clone(),
            catalog: Catalog::new(server.scope.clone(), tables, bookmark.charset.clone())?,
            charset: bookmark.charset,
            until: until.map(|until| until.order),
            mapped: HashMap::new(),
            touched: Vec::new(),
            annotation: Annotation::default(),
            buffers: Buffers::default(),
            is_at_boundary: true,
        })
    }

    /// Returns whether rows were added.
    fn take_event(&mut self, changes: &mut Changes) -> Result<bool> {
        let event = &self.transactions.event;
        if let Some(rows) = RowsEvent::read(event)? {
            let may_replace = self.scope.is_mariadb && self.may_hide_defaults(&rows);
            if rows.ends_statement {
                self.annotation.clear();
            }
            let mapped = match self.mapped.get(&rows.table_id) {
                // MariaDB can end a statement with such an event.
                None if rows.is_empty() => return Ok(false),
                mapped => mapped.ok_or(Malformed)?,
            };
            if mapped.is_unfollowed_parent && rows.cascades && rows.kind != RowKind::Insert {
                self.catalog.invalidate_children(&mapped.name);
            }
            let Some(decoder) = &mapped.decoder else {
                return Ok(false);
            };
            if may_replace {
                let reason = "a client may have replaced a row and logged only part of it \
                              (binlog_row_image)";
                self.catalog.invalidate(&mapped.name, reason);
                return Ok(false);
            }
            if !self.touched.contains(&rows.table_id) {
                self.touched.push(rows.table_id);
            }
            if let Some(reason) = decoder.decode(&rows, changes, &mut self.buffers)? {
                self.catalog.invalidate(&mapped.name, reason);
            }
            return Ok(true);
        }
        if event.code() == event::TABLE_MAP {
            self.map_table()?;
        } else if event.code() == event::ANNOTATION {
            self.annotation.set(event.body());
        } else if Query::is(event) {
            let (statement, dialect) = Query::read(event)?.statement(&self.scope, &self.locale);
            self.catalog.apply(statement, &dialect)?;
        } else {
            let (code, position) = (event.code(), self.transactions.position.text());
            let message = format!(
                "the source's log has an event of type {code} after {position}, which this version of \
                 upfuse does not know"
            );
            return Err(Error::new(ErrorKind::Unsupported, message).into());
        }
        Ok(false)
    }

    /// Whether the columns that an update lacks may have changed all the same.
    fn may_hide_defaults(&self, rows: &RowsEvent) -> bool {
        let name_of = |id| self.mapped.get(&id).map(|mapped| &mapped.name);
        self.mapped.get(&rows.table_id).is_some_and(|mapped| {
            (mapped.decoder.as_ref()).is_some_and(|decoder| decoder.lacks_new_values(rows))
                && !(self.annotation).only_updates(&mapped.name, &self.scope, name_of)
        })
    }

    fn map_table(&mut self) -> Result<()> {
        let event = &self.transactions.event;
        let id = Bytes(event.body()).integer(TABLE_ID_BYTES)?;
        self.annotation.add_table(id);
        if (self.mapped.get(&id)).is_none_or(|mapped| mapped.event != event.body()) {
            let mapped = Mapped::new(event, &mut self.catalog)?;
            self.mapped.insert(id, mapped);
        }
        Ok(())
    }

    /// The catalog changed, perhaps between a table's map and the last of its rows.
    fn revise_maps(&mut self) {
        for mapped in self.mapped.values_mut() {
            let followed = self.catalog.get(&mapped.name);
            (mapped.decoder).take_if(|decoder| followed.is_none_or(|it| !decoder.reads(&it.table)));
            mapped.event.clear();
        }
    }
}

impl Mapped {
    fn new(event: &event::Event, catalog: &mut Catalog) -> Result<Self> {
        let name = mapped_name(event)?;
        let mut decoder = None;
        if let Some(followed) = catalog.get(&name) {
            match layouts(event, &followed.definition) {
                Some(layouts) => decoder = Some(Decoder::new(followed, layouts)?),
                None => catalog.invalidate(&name, "its columns changed without a logged statement"),
            }
        }
        Ok(Self {
            event: event.body().to_vec(),
            is_unfollowed_parent: decoder.is_none() && !catalog.children(&name).is_empty(),
            name,
            decoder,
        })
    }
}

impl Log for Binlog {
    fn next(&mut self, changes: &mut Changes, wait: Duration) -> Result<Event> {
        let mut deadline = None;
        for count in 1.. {
            if let Some(change) = self.catalog.changes.pop_front() {
                if self.catalog.changes.is_empty() {
                    self.revise_maps();
                }
                return Ok(Event::Schema(change));
            }
            let order = || self.transactions.last_boundary().order();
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
                    self.is_at_boundary = true;
                    self.touched.clear();
                    self.annotation.clear();
                    self.charset.clone_from(&self.catalog.charset);
                    if self.mapped.len() > MAX_MAPPED_TABLES {
                        self.mapped.clear();
                    }
                    return Ok(Event::Boundary {
                        order: self.transactions.position.order(),
                        committed_us,
                    });
                }
                Some(Step::Undone) => {
                    for mapped in self.touched.iter().filter_map(|id| self.mapped.get(id)) {
                        let reason = "the log took back rows that it had given";
                        self.catalog.invalidate_followed(&mapped.name, reason);
                    }
                }
                Some(Step::Gap(reason)) => self.catalog.invalidate_all(reason),
                Some(Step::Idle) => break,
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
        let bookmark = Bookmark {
            position: self.transactions.last_boundary().clone(),
            charset: self.charset.clone(),
            pending_xa: self.transactions.pending_xa.clone(),
        };
        bookmark.to_position()
    }

    /// The log tells of every schema change.
    fn reconcile(&mut self, _poll: &PollResult) -> Result<Vec<SchemaChange>> {
        Ok(Vec::new())
    }

    /// The server frees its log by age, whoever still needs it.
    fn confirm(&mut self, _position: &Position) -> Result<()> {
        Ok(())
    }
}
