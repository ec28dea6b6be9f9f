//! Ends a reader when DDL waits for it, because the application's statements queue behind that DDL.
//!
//! No privilege is needed to see this: while DDL waits for a table, so does any new query of it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use upfuse_storage::util::lock;

use crate::mysql::client::{Client, Failure, LOCK_WAIT_TIMEOUT};
use crate::mysql::server::Server;
use crate::source::Result;

const INTERVAL: Duration = Duration::from_millis(250);

/// Its thread ends with the last reader.
#[derive(Clone)]
pub(super) struct DdlWatchdog(Arc<Mutex<Readers>>);

/// By connection id: the table that a reader holds, and whether it was ended for that.
type Readers = HashMap<u64, (String, bool)>;

impl DdlWatchdog {
    pub fn start(server: Arc<Server>, client: Client) -> Result<Self> {
        let readers = Arc::default();
        let weak = Arc::downgrade(&readers);
        crate::spawn("upfuse-watchdog", move || watch(&server, client, &weak))?;
        Ok(Self(readers))
    }

    pub fn enter(&self, id: u64, table: &str) {
        self.readers().insert(id, (table.into(), false));
    }

    /// Returns whether the reader was ended.
    pub fn leave(&self, id: u64) -> bool {
        self.readers().remove(&id).is_some_and(|(_, ended)| ended)
    }

    fn readers(&self) -> MutexGuard<'_, Readers> {
        lock(&self.0)
    }

    fn end_blockers(&self, server: &Server, client: &mut Client) -> Result<(), Failure> {
        let tables: HashSet<_> = self.readers().values().map(|it| it.0.clone()).collect();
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
            for (id, (_, ended)) in self.readers().iter_mut().filter(|it| it.1.0 == table) {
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

fn watch(server: &Server, client: Client, readers: &Weak<Mutex<Readers>>) {
    let mut client = Some(client);
    loop {
        std::thread::sleep(INTERVAL);
        let Some(watchdog) = readers.upgrade().map(DdlWatchdog) else {
            return;
        };
        client = client.or_else(|| server.connect().ok());
        client.take_if(|client| watchdog.end_blockers(server, client).is_err());
    }
}
