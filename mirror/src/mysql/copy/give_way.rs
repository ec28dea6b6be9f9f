//! Ends a reader when DDL waits for it, because the application's statements queue behind that DDL.
//!
//! No privilege is needed to see this: while DDL waits for a table, so does any new query of it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use upfuse_storage::util::lock;
use upfuse_storage::{Error, ErrorKind};

use crate::mysql::client::{Client, Failure, LOCK_WAIT_TIMEOUT};
use crate::mysql::server::Server;
use crate::source::Result;

const INTERVAL: Duration = Duration::from_millis(250);

/// Its thread ends with the last reader.
#[derive(Clone)]
pub(super) struct Lookout(Arc<Mutex<Reading>>);

/// By connection id: the table that a reader holds, and whether it was ended for that.
type Reading = HashMap<u64, (String, bool)>;

impl Lookout {
    pub fn start(server: Arc<Server>, client: Client) -> Result<Self> {
        let reading = Arc::default();
        let weak = Arc::downgrade(&reading);
        let thread = std::thread::Builder::new().name("mirror-lookout".into());
        let started = thread.spawn(move || keep_watch(&server, client, &weak));
        started.map_err(|error| {
            Error::new(ErrorKind::Io, format!("cannot start a thread: {error}"))
        })?;
        Ok(Self(reading))
    }

    pub fn enter(&self, id: u64, table: &str) {
        self.reading().insert(id, (table.into(), false));
    }

    /// Gives whether the reader had to give way.
    pub fn leave(&self, id: u64) -> bool {
        self.reading().remove(&id).is_some_and(|(_, ended)| ended)
    }

    fn reading(&self) -> MutexGuard<'_, Reading> {
        lock(&self.0)
    }

    fn look(&self, server: &Server, client: &mut Client) -> Result<(), Failure> {
        let tables: HashSet<_> = self.reading().values().map(|it| it.0.clone()).collect();
        for table in tables {
            let path = server.path(&table);
            match client.query(&format!(
                "SET lock_wait_timeout = 1; SELECT 1 FROM {path} LIMIT 0"
            )) {
                Err(failure) if failure.is_any_of(&[LOCK_WAIT_TIMEOUT]) => {}
                Err(broken @ Failure::Broken(_)) => return Err(broken),
                _ => continue,
            }
            let mut ids = Vec::new();
            for (id, (_, ended)) in self.reading().iter_mut().filter(|it| it.1.0 == table) {
                *ended = true;
                ids.push(*id);
            }
            // The reader may be waiting for the mirror, so the server has to end it.
            for id in ids {
                client.query(&format!("KILL {id}")).ok();
            }
        }
        Ok(())
    }
}

fn keep_watch(server: &Server, client: Client, reading: &Weak<Mutex<Reading>>) {
    let mut client = Some(client);
    loop {
        std::thread::sleep(INTERVAL);
        let Some(lookout) = reading.upgrade().map(Lookout) else {
            return;
        };
        client = client.or_else(|| server.connect().ok());
        client.take_if(|client| lookout.look(server, client).is_err());
    }
}
