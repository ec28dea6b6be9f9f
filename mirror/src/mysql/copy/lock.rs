//! Blocks the writers of the mirrored tables for a moment, without failing any of them.
//!
//! One LOCK TABLES takes its tables one by one. If it holds one and waits for another, a
//! transaction that writes them in the other order closes a cycle, and MySQL rolls that transaction
//! back. So each of the busiest tables is locked by a connection of its own, which holds nothing
//! while it waits, and whose wait blocks no one. If not all get their lock soon after the first,
//! they unlock and try again.
//!
//! Under many writers the moment may never come at which all are between two transactions. A user
//! who may do so then blocks all commits instead, which needs no transaction to end.
//!
//! A lock must not outlast a mirror that froze or was cut off, so the server is told to end these
//! connections after some seconds of silence.

use std::time::{Duration, Instant};

use crate::mysql::client::{Client, DEADLOCK, Failure, INTERRUPTED, LOCK_WAIT_TIMEOUT, literal};
use crate::mysql::server::Server;

const MAX_CONNECTIONS: usize = 16;
/// How long the first lock waits for the others, besides the time that a round trip takes.
/// Each is tried an eighth as often as the one before.
const GRACE_PERIODS: [Duration; 3] = [
    Duration::from_millis(10),
    Duration::from_millis(60),
    Duration::from_millis(400),
];
const TRIES_BEFORE_SERVER_LOCK: u32 = 32;
/// A query that is seen twice, so far apart, may run for long.
const QUERY_GAP: Duration = Duration::from_millis(50);
/// How long a lock outlives our last message, besides what the window needs for trips and tables.
const LEASE: Duration = Duration::from_secs(10);
const LEASE_PER_TABLE: Duration = Duration::from_millis(5);
const TRIPS_PER_LEASE: u32 = 20;
const MAX_LEASE_DOUBLINGS: u32 = 3;
const POLL: Duration = Duration::from_micros(250);

pub(super) struct Locks {
    holders: Vec<Holder>,
    round_trip: Duration,
}

struct Holder {
    client: Client,
    id: String,
    /// As SQL.
    tables: Vec<String>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Free,
    Waiting,
    Holding,
}

impl Locks {
    /// `expired_locks` counts the earlier windows that outlasted their locks.
    pub fn connect(
        server: &Server,
        control: &mut Client,
        tables: &[String],
        expired_locks: u32,
    ) -> Result<Self, Failure> {
        let mut tables = tables.to_vec();
        if tables.len() > 1 {
            let by_last_write = control.query(&format!(
                "SELECT table_name FROM information_schema.tables WHERE table_schema = {} \
                 ORDER BY update_time DESC LIMIT 1000",
                literal(&server.scope.database)
            ))?;
            let busiest: Vec<_> = by_last_write.pairs().map(|(name, _)| name).collect();
            let rank = |table: &String| busiest.iter().position(|name| name == table);
            tables.sort_by_cached_key(|table| rank(table).unwrap_or(usize::MAX));
        }
        let (mut holders, mut round_trip) = (Vec::<Holder>::new(), Duration::ZERO);
        let mut paths = tables.iter().map(|table| server.path(table));
        while paths.len() > 0 && holders.len() < MAX_CONNECTIONS {
            let mut client = match server.connect() {
                Err(failure) if failure.lacks_connections() && !holders.is_empty() => break,
                client => client?,
            };
            let began = Instant::now();
            let id = client.query("SET lock_wait_timeout = 1; SELECT CONNECTION_ID()")?;
            round_trip = began.elapsed();
            holders.push(Holder {
                client,
                id: id.text(0, 0),
                tables: paths.next().into_iter().collect(),
                state: State::Free,
            });
        }
        if let Some(last) = holders.last_mut() {
            last.tables.extend(paths);
        }
        let lease = LEASE + round_trip * TRIPS_PER_LEASE + LEASE_PER_TABLE * tables.len() as u32;
        let seconds = lease.as_secs() << expired_locks.min(MAX_LEASE_DOUBLINGS);
        // Not along with the lock, whose answer `poll` could then not tell from this one's.
        for holder in &mut holders {
            (holder.client).send(&format!("SET wait_timeout = {seconds}"))?;
        }
        for holder in &mut holders {
            holder.client.receive()?;
        }
        Ok(Self {
            holders,
            round_trip,
        })
    }

    /// Gives the moment since which some writers wait, or else what stands in the way.
    pub fn acquire(
        &mut self,
        control: &mut Client,
        deadline: Instant,
    ) -> Result<Result<Instant, String>, Failure> {
        let mut attempt = 0u32;
        loop {
            // A long transaction needs a long grace, but those that wait for our lock need luck.
            attempt += 1;
            let grace_period =
                GRACE_PERIODS[(attempt.trailing_zeros() as usize / 3).min(GRACE_PERIODS.len() - 1)];
            self.request()?;
            let began = Instant::now();
            // Locking takes about as long as opening each table.
            let most = self
                .holders
                .iter()
                .map(|it| it.tables.len())
                .max()
                .unwrap_or(0);
            let limit =
                grace_period + 2 * self.round_trip + Duration::from_micros(200) * most as u32;
            while began.elapsed() < limit && self.count(State::Waiting) > 0 {
                self.poll()?;
            }
            if self.count(State::Holding) == self.holders.len() {
                return Ok(Ok(began));
            }
            let late = self.holders.iter().find(|it| it.state != State::Holding);
            let late = late
                .and_then(|it| it.tables.first().cloned())
                .unwrap_or_default();
            self.cancel_multi_table_requests(control)?;
            self.release()?;
            if attempt.is_multiple_of(TRIES_BEFORE_SERVER_LOCK)
                && let Some(began) = self.lock_server(control)?
            {
                return Ok(Ok(began));
            }
            if Instant::now() > deadline {
                return Ok(Err(format!(
                    "{late} always has an open write transaction. With the privileges RELOAD and \
                     PROCESS the mirror need not wait for one to end"
                )));
            }
            // The writers catch up. If a busy table comes free meanwhile, the others follow at
            // once.
            let paused_at = Instant::now();
            while paused_at.elapsed() < 3 * grace_period && self.count(State::Holding) == 0 {
                self.poll()?;
            }
        }
    }

    /// Gives the moment since which all writers wait, if they do.
    fn lock_server(&mut self, control: &mut Client) -> Result<Option<Instant>, Failure> {
        // This table is refused to a user who sees only their own queries.
        match control.query("SELECT COUNT(*) FROM information_schema.innodb_trx") {
            Err(failure) if failure.lacks_privilege() => return Ok(None),
            outcome => outcome?,
        };
        while self.count(State::Waiting) > 0 {
            self.poll()?;
            self.release()?;
        }
        // Behind a long query the lock would block that query's tables, even after it timed out.
        let queries = "SELECT id, info FROM information_schema.processlist \
                       WHERE id <> CONNECTION_ID() AND info RLIKE '(?i)select|call|table|show'";
        let earlier = control.query(queries)?.rows;
        std::thread::sleep(QUERY_GAP);
        let is_busy = control
            .query(queries)?
            .rows
            .iter()
            .any(|it| earlier.contains(it));
        let Some(holder) = self.holders.first_mut().filter(|_| !is_busy) else {
            return Ok(None);
        };
        let began = Instant::now();
        holder
            .client
            .send("FLUSH NO_WRITE_TO_BINLOG TABLES WITH READ LOCK")?;
        match holder.read_reply() {
            Err(failure) if failure.lacks_privilege() => Ok(None),
            outcome => outcome.map(|()| (holder.state == State::Holding).then_some(began)),
        }
    }

    fn count(&self, state: State) -> usize {
        self.holders.iter().filter(|it| it.state == state).count()
    }

    fn request(&mut self) -> Result<(), Failure> {
        for holder in self.holders.iter_mut().filter(|it| it.state == State::Free) {
            let tables = holder.tables.join(" READ, ");
            holder.client.send(&format!("LOCK TABLES {tables} READ"))?;
            holder.state = State::Waiting;
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<(), Failure> {
        std::thread::sleep(POLL);
        for holder in self
            .holders
            .iter_mut()
            .filter(|it| it.state == State::Waiting)
        {
            if holder.client.packets.has_packet_now()? {
                holder.read_reply()?;
            }
        }
        Ok(())
    }

    /// A request for several tables holds some while it waits, so it cannot be left waiting.
    fn cancel_multi_table_requests(&mut self, control: &mut Client) -> Result<(), Failure> {
        for holder in &mut self.holders {
            if holder.state == State::Waiting && holder.tables.len() > 1 {
                control.query(&format!("KILL QUERY {}", holder.id))?;
                holder.read_reply()?;
            }
        }
        Ok(())
    }

    /// Its success proves that no connection lost its lock meanwhile.
    pub fn release(&mut self) -> Result<(), Failure> {
        let is_holding = |holder: &&mut Holder| holder.state == State::Holding;
        for holder in self.holders.iter_mut().filter(is_holding) {
            holder.client.send("UNLOCK TABLES")?;
        }
        for holder in self.holders.iter_mut().filter(is_holding) {
            holder.client.receive()?;
            holder.state = State::Free;
        }
        Ok(())
    }
}

impl Holder {
    fn read_reply(&mut self) -> Result<(), Failure> {
        self.state = match self.client.receive() {
            Ok(_) => State::Holding,
            Err(it) if it.is_any_of(&[LOCK_WAIT_TIMEOUT, DEADLOCK, INTERRUPTED]) => State::Free,
            Err(failure) => return Err(failure),
        };
        Ok(())
    }
}
