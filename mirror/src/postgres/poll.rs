//! Asks for the position, and reads the catalog whenever its digest has changed.

use std::sync::Arc;

use postgres_protocol::escape::escape_literal;
use upfuse_storage::util::lock;

use super::catalog::Catalog;
use super::connection::Connection;
use super::lsn::{Lsn, Visibility};
use super::{Server, malformed, slot};
use crate::source::{PollResult, Poller, Result};

pub(super) struct PositionPoller {
    server: Arc<Server>,
    connection: Connection,
    /// The last query's `pg_current_snapshot()`, the catalog as of it, and a position after it.
    seen: String,
    digest: Option<String>,
    catalog: (u64, Arc<Catalog>),
    order: u64,
}

impl PositionPoller {
    pub fn open(server: &Arc<Server>) -> Result<Self> {
        let mut connection = server.connect()?;
        connection.query(concat!(
            "SET plan_cache_mode = force_generic_plan; SET lock_timeout = '100ms';",
            "PREPARE poll (name, name, text, boolean) AS ",
            include_str!("poll.sql")
        ))?;
        Ok(Self {
            server: server.clone(),
            connection,
            seen: String::new(),
            digest: None,
            catalog: Default::default(),
            order: 0,
        })
    }

    /// The catalog as it is now, and the transactions that it reflects.
    pub fn catalog(&mut self) -> Result<(Arc<Catalog>, Visibility)> {
        self.refresh(false)?;
        let seen = self.seen.parse().map_err(|()| malformed("snapshot"))?;
        Ok((self.catalog.1.clone(), seen))
    }

    fn refresh(&mut self, needs_position: bool) -> Result<PollResult> {
        let schema = escape_literal(&self.server.endpoint.schema);
        let slot = self.server.attachment().name;
        let poll = |seen: &str| {
            let seen = escape_literal(seen);
            format!("EXECUTE poll ({schema}, '{slot}', {seen}, {needs_position})")
        };
        let mut row = self.connection.row(&poll(&self.seen))?;
        if row.optional(4).is_some() && row.optional(4) != self.digest.as_deref() {
            // The position has to be read after the catalog, and the digest together with it.
            self.connection.start(&format!(
                "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL lock_timeout = 0;
                 SET LOCAL plan_cache_mode = auto; {}; {}; COMMIT",
                Catalog::query(&self.server),
                poll(""),
            ))?;
            let rows = <[_; 2]>::try_from(self.connection.rows()?);
            let [listing, again] = rows.map_err(|_| malformed("result"))?;
            let catalog = Catalog::parse(&self.server, listing.optional(0))?;
            self.catalog = lock(&self.server.catalogs).remember(catalog);
            (self.digest, row) = (Some(again.get(4)?), again);
        }
        self.seen = row.get(1)?;
        if row.optional(2).is_some() {
            self.order = row.get::<Lsn>(2)?.0;
        }
        Ok(PollResult {
            time_us: row.get(0)?,
            order: self.order,
            retained_log_bytes: row.get(3).ok(),
            catalog: format!("{} {}", self.catalog.0, self.seen),
        })
    }
}

impl Poller for PositionPoller {
    fn poll(&mut self) -> Result<PollResult> {
        let poll = self.refresh(true)?;
        slot::unpublish_unwanted(&self.server, &mut self.connection, &self.catalog.1)?;
        Ok(poll)
    }
}

/// The number of a poll's catalog, and the transactions that it reflects.
pub(super) fn catalog_of(poll: &PollResult) -> Option<(u64, Visibility)> {
    let (number, seen) = poll.catalog.split_once(' ')?;
    Some((number.parse().ok()?, seen.parse().ok()?))
}
