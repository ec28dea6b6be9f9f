//! Blocks the writers of a few tables for a moment, without failing any of them.
//!
//! One LOCK TABLES takes its tables one by one. If it holds one and waits for another, a
//! transaction that writes them in the other order closes a cycle, and MySQL rolls that transaction
//! back. So each table is locked by a connection of its own, which holds nothing while it waits,
//! and whose wait blocks no one. The table that was last in the way comes first, so that no other
//! is held while that one is still busy.
//!
//! Under many writers the moment may never come at which all are between two transactions. A user
//! who may do so then blocks all commits instead, which needs no transaction to end.
//!
//! A lock must not outlast a mirror that froze or was cut off, so the server is told to end these
//! connections after some seconds of silence.

use std::time::{Duration, Instant};

use crate::mysql::client::{
    Client, DEADLOCK, Failure, INTERRUPTED, LOCK_WAIT_TIMEOUT, literal, quoted,
};
use crate::mysql::server::Server;

/// Further tables stay unlocked, and need a window in which they are not written.
const MAX_CONNECTIONS: usize = 32;
/// How long the first lock waits for the others, besides the time that a round trip takes. It
/// doubles every few tries, for long transactions.
const GRACE_PERIOD: Duration = Duration::from_millis(10);
const TRIES_PER_DOUBLING: u32 = 3;
const MAX_DOUBLINGS: u32 = 4;
const TRIES_BEFORE_SERVER_LOCK: u32 = 8;
/// A query that is seen twice, so far apart, may run for long.
const QUERY_GAP: Duration = Duration::from_millis(50);
/// How long a lock outlives our last message, besides what the window needs for round trips.
const LEASE: Duration = Duration::from_secs(10);
const TRIPS_PER_LEASE: u32 = 20;
const POLL: Duration = Duration::from_micros(250);

/// What earlier tries have learnt.
#[derive(Default)]
pub(super) struct Contention {
    /// Those that need a lock, the one that is hardest to get first.
    pub tables: Vec<String>,
    tries: u32,
    /// The windows that outlasted their locks.
    pub expired_locks: u32,
}

pub(super) struct Obstacle {
    pub what: String,
    /// Whether an open transaction is in the way, and not a missing privilege.
    pub is_transaction: bool,
}

pub(super) struct Locks {
    holders: Vec<Holder>,
    round_trip: Duration,
    /// Since when some writers wait.
    held_since: Option<Instant>,
}

struct Holder {
    client: Client,
    table: String,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Free,
    Waiting,
    Holding,
    Denied,
}

impl Locks {
    pub fn connect(server: &Server, contention: &Contention) -> Result<Self, Failure> {
        let (mut holders, mut round_trip) = (Vec::<Holder>::new(), Duration::ZERO);
        for table in contention.tables.iter().take(MAX_CONNECTIONS) {
            let mut client = match server.connect() {
                Err(failure) if failure.lacks_connections() && !holders.is_empty() => break,
                client => client?,
            };
            let began = Instant::now();
            client.query("SET lock_wait_timeout = 1")?;
            round_trip = began.elapsed();
            let lease = (LEASE + round_trip * TRIPS_PER_LEASE).as_secs();
            let lease = lease << contention.expired_locks.min(MAX_DOUBLINGS);
            client.query(&format!("SET wait_timeout = {lease}"))?;
            holders.push(Holder {
                client,
                table: table.clone(),
                state: State::Free,
            });
        }
        Ok(Self {
            holders,
            round_trip,
            held_since: None,
        })
    }

    /// Tries once, for about a second. The inner error says what stands in the way.
    pub fn acquire(
        &mut self,
        server: &Server,
        control: &mut Client,
        contention: &mut Contention,
    ) -> Result<Result<(), Obstacle>, Failure> {
        contention.tries += 1;
        if contention.tries.is_multiple_of(TRIES_BEFORE_SERVER_LOCK) && self.lock_server(control)? {
            return Ok(Ok(()));
        }
        let Some((first, others)) = self.holders.split_first_mut() else {
            return Ok(Ok(()));
        };
        first.request(server)?;
        first.read_reply()?;
        if first.state == State::Holding {
            let since = *self.held_since.insert(Instant::now());
            let doublings = (contention.tries / TRIES_PER_DOUBLING).min(MAX_DOUBLINGS);
            let limit = GRACE_PERIOD * (1 << doublings) + 2 * self.round_trip;
            others
                .iter_mut()
                .try_for_each(|holder| holder.request(server))?;
            while since.elapsed() < limit && others.iter().any(|it| it.state == State::Waiting) {
                std::thread::sleep(POLL);
                others.iter_mut().try_for_each(Holder::poll)?;
            }
        }
        let Some(late) = self
            .holders
            .iter()
            .position(|it| it.state != State::Holding)
        else {
            return Ok(Ok(()));
        };
        contention.tables[..=late].rotate_right(1);
        let Holder { table, state, .. } = &self.holders[late];
        let (name, is_transaction) = (server.scope.locate(table), *state != State::Denied);
        let what = match is_transaction {
            true => format!("{} always has an open write transaction", name.path()),
            false => format!(
                "{} is always being written, in ways that only a short lock can get around: GRANT \
                 LOCK TABLES ON {}.* to the mirror's user",
                name.path(),
                quoted(&name.database),
            ),
        };
        Ok(Err(Obstacle {
            what,
            is_transaction,
        }))
    }

    /// Returns whether all commits now wait.
    fn lock_server(&mut self, control: &mut Client) -> Result<bool, Failure> {
        // This table is refused to a user who sees only their own queries.
        match control.query("SELECT COUNT(*) FROM information_schema.innodb_trx") {
            Err(failure) if failure.lacks_privilege() => return Ok(false),
            outcome => outcome?,
        };
        // Behind a long query the lock would block that query's tables, even after it timed out.
        let queries = "SELECT id, info FROM information_schema.processlist \
                       WHERE id <> CONNECTION_ID() AND info RLIKE \
                       '(?i)select|call|table|show|insert|update|delete|replace|load'";
        let earlier = control.query(queries)?.rows;
        std::thread::sleep(QUERY_GAP);
        let is_busy = (control.query(queries)?.rows.iter()).any(|it| earlier.contains(it));
        let Some(holder) = self.holders.first_mut().filter(|_| !is_busy) else {
            return Ok(false);
        };
        self.held_since = Some(Instant::now());
        (holder.client).send("FLUSH NO_WRITE_TO_BINLOG TABLES WITH READ LOCK")?;
        holder.read_reply()?;
        Ok(holder.state == State::Holding)
    }

    /// Gives how long writers waited, if they did. Its success proves that no connection lost its
    /// lock meanwhile.
    pub fn release(mut self) -> Result<Option<Duration>, Failure> {
        self.holders.retain(|holder| holder.state == State::Holding);
        for holder in &mut self.holders {
            holder.client.send("UNLOCK TABLES")?;
        }
        for holder in &mut self.holders {
            holder.client.receive()?;
        }
        Ok(self.held_since.map(|since| since.elapsed()))
    }
}

impl Holder {
    fn request(&mut self, server: &Server) -> Result<(), Failure> {
        self.state = State::Waiting;
        Ok(self
            .client
            .send(&format!("LOCK TABLES {} READ", server.path(&self.table)))?)
    }

    fn poll(&mut self) -> Result<(), Failure> {
        match self.state == State::Waiting && self.client.packets.has_packet_now()? {
            true => self.read_reply(),
            false => Ok(()),
        }
    }

    fn read_reply(&mut self) -> Result<(), Failure> {
        self.state = match self.client.receive() {
            Ok(_) => State::Holding,
            Err(it) if it.is_any_of(&[LOCK_WAIT_TIMEOUT, DEADLOCK, INTERRUPTED]) => State::Free,
            Err(it) if it.lacks_privilege() => State::Denied,
            Err(failure) => return Err(failure),
        };
        Ok(())
    }
}

/// Who keeps `table` from being locked, as far as the user may see that. It never quotes a
/// statement, which could hold excluded values.
pub(super) fn blocker(
    server: &Server,
    control: &mut Client,
    table: &str,
) -> Result<String, Failure> {
    let name = server.scope.locate(table);
    let holder = format!(
        "SELECT processlist_id, processlist_user, processlist_host \
         FROM performance_schema.metadata_locks \
         JOIN performance_schema.threads ON thread_id = owner_thread_id \
         WHERE object_schema = {} AND object_name = {} AND lock_status = 'GRANTED' \
         AND lock_type LIKE 'SHARED_WRITE%' ORDER BY processlist_time DESC LIMIT 1",
        literal(&name.database),
        literal(&name.table)
    );
    let oldest = "SELECT id, user, host FROM information_schema.innodb_trx \
                  JOIN information_schema.processlist ON id = trx_mysql_thread_id \
                  WHERE trx_lock_structs > 0 ORDER BY trx_started, trx_id LIMIT 1";
    for (sql, what) in [
        (&*holder, "It is held by"),
        (oldest, "The oldest one is that of"),
    ] {
        match control.query(sql) {
            Ok(found) if !found.rows.is_empty() => {
                let [id, user, host] = [0, 1, 2].map(|column| found.text(0, column));
                return Ok(format!("{what} connection {id} ({user}@{host})"));
            }
            Err(broken @ Failure::Broken(_)) => return Err(broken),
            _ => {}
        }
    }
    Ok("With the privilege PROCESS the mirror could say whose, and with RELOAD too it need not wait".into())
}
