//! Asks for the position, and reads the catalog whenever its digest has changed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_literal;
use upfuse_storage::util::lock;

use super::catalog::Catalog;
use super::connection::Connection;
use super::lsn::{Lsn, Visibility};
use super::{Server, malformed, publication, standby};
use crate::source::{PollResult, Poller, Result};

/// Each try to unpublish a locked table delays its poll, and leaves an error in the source's log.
const FIRST_PAUSE: Duration = Duration::from_millis(400);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct PositionPoller {
    server: Arc<Server>,
    connection: Connection,
    /// The last query's `pg_current_snapshot()`, the catalog as of it, and a position after it.
    seen: String,
    digest: Option<String>,
    catalog: (u64, Arc<Catalog>),
    order: u64,
    /// When unpublishing this catalog's tables last failed, and the pause before the next try.
    failed_drop: Option<(Instant, Duration)>,
}

impl PositionPoller {
    pub fn open(server: &Arc<Server>) -> Result<Self> {
        let mut connection = server.connect()?;
        connection.refuse_standby()?;
        connection.query(concat!(
            "SET plan_cache_mode = force_generic_plan; SET lock_timeout = '100ms';",
            "PREPARE poll (name[], name, text, boolean) AS ",
            include_str!("poll.sql")
        ))?;
        Ok(Self {
            server: server.clone(),
            connection,
            seen: String::new(),
            digest: None,
            catalog: Default::default(),
            order: 0,
            failed_drop: None,
        })
    }

    /// The catalog as it is now, and the transactions that it reflects.
    pub fn catalog(&mut self) -> Result<(Arc<Catalog>, Visibility)> {
        self.refresh(false)?;
        let seen = self.seen.parse().map_err(|()| malformed("snapshot"))?;
        Ok((self.catalog.1.clone(), seen))
    }

    /// Commits an empty message, and gives a position after it. The log then has a witness for
    /// what was read before, although it holds no DDL.
    pub fn mark(&mut self) -> Result<u64> {
        const EMIT: &str = "pg_logical_emit_message(true, 'upfuse', '')";
        self.connection.query(&format!("SELECT {EMIT}"))?;
        let row = self.connection.row(&format!(
            "SELECT CASE WHEN inserted <= pg_current_wal_flush_lsn() THEN inserted ELSE {EMIT} END
             FROM pg_current_wal_insert_lsn() inserted"
        ))?;
        Ok(row.get::<Lsn>(0)?.0)
    }

    fn refresh(&mut self, needs_position: bool) -> Result<PollResult> {
        let (schemas, attachment) = (self.server.schema_array(), self.server.attachment());
        let poll = |seen: &str| {
            let (slot, seen) = (&attachment.name, escape_literal(seen));
            format!("EXECUTE poll ({schemas}, '{slot}', {seen}, {needs_position})")
        };
        let mut row = self.connection.row(&poll(&self.seen))?;
        let has_changed = row.optional(4).is_some() && row.optional(4) != self.digest.as_deref();
        if has_changed {
            // The position has to be read after the catalog, and the digest together with it.
            let (catalog, again) = Catalog::read_between(
                &self.server,
                &mut self.connection,
                "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL lock_timeout = 0;
                 SET LOCAL plan_cache_mode = auto",
                &format!("{}; COMMIT", poll("")),
            )?;
            row = again.ok_or_else(|| malformed("result"))?;
            self.catalog = lock(&self.server.catalogs).remember(catalog);
            (self.digest, self.failed_drop) = (Some(row.get(4)?), None);
        }
        self.seen = row.get(1)?;
        standby::note_setting(&self.server, row.optional(5).unwrap_or_default());
        if has_changed && needs_position && attachment.is_owner {
            self.order = self.mark()?;
        } else if row.optional(2).is_some() {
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
        let failed = self.failed_drop;
        if failed.is_none_or(|(at, pause)| at.elapsed() >= pause) {
            let is_done =
                publication::drop_unwanted(&self.server, &mut self.connection, &self.catalog.1)?;
            let pause = failed.map_or(FIRST_PAUSE, |(_, pause)| LONGEST_PAUSE.min(pause * 2));
            self.failed_drop = (!is_done).then(|| (Instant::now(), pause));
        }
        Ok(poll)
    }
}

/// The number of a poll's catalog, and the transactions that it reflects.
pub(super) fn catalog_of(poll: &PollResult) -> Option<(u64, Visibility)> {
    let (number, seen) = poll.catalog.split_once(' ')?;
    Some((number.parse().ok()?, seen.parse().ok()?))
}
