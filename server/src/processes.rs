//! The open MySQL connections, for SHOW PROCESSLIST and KILL.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use tokio::sync::watch;
use upfuse_sql::frontend::{Connections, ProcessInfo};
use upfuse_storage::util::lock;
use upfuse_syntax::{Victim, redact};

use super::admission::Ticket;

const SHOWN_STATEMENT_BYTES: usize = 16 << 10;

/// Clones share the list.
#[derive(Clone)]
pub(super) struct Processes(Arc<Mutex<List>>);

struct List {
    open: BTreeMap<u32, Process>,
    last_id: u32,
    counts: ConnectionCounts,
    started: Instant,
}

#[derive(Clone, Copy, Default)]
pub(super) struct ConnectionCounts {
    pub open: u64,
    pub accepted: u64,
    /// Logins over the limit on connections.
    pub refused: u64,
    pub failed_logins: u64,
}

/// Why work ends early. Each overrides those before it, and the last two end the connection.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Stop {
    Timeout,
    Statement,
    Connection,
    Shutdown,
}

/// One connection. Clones share it.
#[derive(Clone)]
pub(super) struct Process(Arc<ProcessState>);

struct ProcessState {
    id: u32,
    address: SocketAddr,
    activity: Mutex<Activity>,
    stop: watch::Sender<Option<Stop>>,
}

struct Activity {
    user: String,
    database: String,
    since: Instant,
    state: &'static str,
    statement: Option<Bytes>,
    ticket: Option<Arc<Ticket>>,
}

/// Keeps a connection in the list until it is dropped.
pub(super) struct Registration {
    process: Process,
    processes: Processes,
}

impl Default for Processes {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(List {
            open: BTreeMap::new(),
            last_id: 0,
            counts: ConnectionCounts::default(),
            started: Instant::now(),
        })))
    }
}

impl Processes {
    pub(super) fn next_id(&self) -> u32 {
        let mut list = lock(&self.0);
        loop {
            list.last_id = list.last_id.wrapping_add(1);
            if list.last_id != 0 && !list.open.contains_key(&list.last_id) {
                return list.last_id;
            }
        }
    }

    /// Lists a connection, unless there are `limit` already.
    pub(super) fn add(&self, id: u32, address: SocketAddr, limit: usize) -> Option<Registration> {
        let mut list = lock(&self.0);
        if list.open.len() >= limit {
            list.counts.refused += 1;
            return None;
        }
        let process = Process(Arc::new(ProcessState {
            id,
            address,
            activity: Mutex::new(Activity {
                user: String::new(),
                database: String::new(),
                since: Instant::now(),
                state: "",
                statement: None,
                ticket: None,
            }),
            stop: watch::Sender::new(None),
        }));
        list.counts.accepted += 1;
        list.open.insert(id, process.clone());
        Some(Registration {
            process,
            processes: self.clone(),
        })
    }

    pub(super) fn count_failed_login(&self) {
        lock(&self.0).counts.failed_logins += 1;
    }

    pub(super) fn counts(&self) -> ConnectionCounts {
        let list = lock(&self.0);
        ConnectionCounts {
            open: list.open.len() as u64,
            ..list.counts
        }
    }

    /// What `mysqladmin status` prints.
    pub(super) fn statistics(&self) -> String {
        let uptime = lock(&self.0).started.elapsed().as_secs();
        let ConnectionCounts { open, accepted, .. } = self.counts();
        format!("Uptime: {uptime}  Threads: {open}  Connections: {accepted}")
    }

    pub(super) fn stop_all(&self) {
        for process in lock(&self.0).open.values() {
            process.stop(Stop::Shutdown);
        }
    }
}

impl Connections for Processes {
    fn list(&self) -> Vec<ProcessInfo> {
        lock(&self.0).open.values().map(Process::info).collect()
    }

    fn kill(&self, victim: &Victim, only_statement: bool) -> bool {
        let list = lock(&self.0);
        let stop = match only_statement {
            true => Stop::Statement,
            false => Stop::Connection,
        };
        match victim {
            Victim::Connection(id) => {
                let process = u32::try_from(*id).ok().and_then(|id| list.open.get(&id));
                process.inspect(|process| process.stop(stop)).is_some()
            }
            Victim::Query(id) => list
                .open
                .values()
                .any(|process| process.stop_query(id, stop)),
        }
    }
}

impl Process {
    pub(super) fn id(&self) -> u32 {
        self.0.id
    }

    /// A KILL QUERY from before now was meant for another statement.
    pub(super) fn begin(&self, statement: Bytes, ticket: Arc<Ticket>) {
        let mut activity = lock(&self.0.activity);
        self.0
            .stop
            .send_if_modified(|stop| stop.take_if(|stop| *stop < Stop::Connection).is_some());
        activity.ticket = Some(ticket);
        activity.since = Instant::now();
        activity.state = "executing";
        activity.statement = Some(statement);
    }

    pub(super) fn set_user(&self, user: &str) {
        user.clone_into(&mut lock(&self.0.activity).user);
    }

    pub(super) fn set_state(&self, state: &'static str) {
        lock(&self.0.activity).state = state;
    }

    pub(super) fn set_idle(&self, database: &str) {
        let mut activity = lock(&self.0.activity);
        database.clone_into(&mut activity.database);
        activity.since = Instant::now();
        activity.state = "";
        activity.statement = None;
        activity.ticket = None;
    }

    /// Under the lock, so that the next statement cannot begin in between and be hit instead.
    fn stop_query(&self, id: &str, why: Stop) -> bool {
        let activity = lock(&self.0.activity);
        let ticket = activity.ticket.as_ref();
        let named = ticket.filter(|ticket| ticket.id.to_string() == id);
        named.inspect(|_| self.stop(why)).is_some()
    }

    pub(super) fn stop(&self, why: Stop) {
        self.0.stop.send_modify(|stop| {
            if *stop < Some(why) {
                *stop = Some(why);
            }
        });
    }

    /// Waits until the statement is to stop.
    pub(super) async fn stopped(&self) -> Stop {
        self.reached(Stop::Timeout).await
    }

    /// Waits until the connection is to end.
    pub(super) async fn ended(&self) {
        self.reached(Stop::Connection).await;
    }

    async fn reached(&self, lowest: Stop) -> Stop {
        let mut changes = self.0.stop.subscribe();
        let stop = changes.wait_for(|stop| *stop >= Some(lowest)).await;
        stop.ok().and_then(|stop| *stop).unwrap_or(lowest)
    }

    fn info(&self) -> ProcessInfo {
        let activity = lock(&self.0.activity);
        let shown = |text: &Bytes| {
            let start = &text[..text.len().min(SHOWN_STATEMENT_BYTES)];
            redact(String::from_utf8_lossy(start).trim()).into_owned()
        };
        let ticket = activity.ticket.as_ref();
        ProcessInfo {
            id: self.0.id,
            user: activity.user.clone(),
            host: self.0.address.to_string(),
            database: activity.database.clone(),
            elapsed: activity.since.elapsed(),
            state: ticket
                .and_then(|ticket| ticket.state())
                .unwrap_or(activity.state),
            query_id: ticket.map(|ticket| ticket.id.to_string()),
            statement: activity.statement.as_ref().map(shown),
        }
    }
}

impl Deref for Registration {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&self.processes.0).open.remove(&self.process.id());
    }
}
