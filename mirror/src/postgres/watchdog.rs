//! Ends a reader's connection once DDL has waited for it for half a second, because the
//! application's own statements queue behind that DDL.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use upfuse_storage::util::lock;

use super::Server;
use super::connection::Connection;
use crate::source::Result;

const INTERVAL: Duration = Duration::from_millis(250);

/// Knows readers by the ids of their server processes.
#[derive(Default)]
pub(super) struct DdlWatchdog {
    readers: Mutex<BTreeSet<u32>>,
    ended: Mutex<BTreeSet<u32>>,
}

impl DdlWatchdog {
    /// Watches for as long as a reader is left.
    pub fn start(server: &Arc<Server>, connection: Connection) -> Result<Arc<Self>> {
        let watchdog = Arc::<Self>::default();
        let (server, weak) = (server.clone(), Arc::downgrade(&watchdog));
        crate::spawn("upfuse-watchdog", move || {
            Self::watch(&weak, &server, connection)
        })?;
        Ok(watchdog)
    }

    pub fn add(&self, process: u32) {
        lock(&self.readers).insert(process);
    }

    pub fn remove(&self, process: u32) {
        lock(&self.readers).remove(&process);
    }

    pub fn has_ended(&self, process: u32) -> bool {
        lock(&self.ended).contains(&process)
    }

    fn watch(watchdog: &Weak<Self>, server: &Arc<Server>, mut connection: Connection) {
        while let Some(watchdog) = watchdog.upgrade() {
            if watchdog.end_blockers(&mut connection).is_err()
                && let Ok(new) = server.connect()
            {
                connection = new;
            }
            drop(watchdog);
            std::thread::sleep(INTERVAL);
        }
    }

    fn end_blockers(&self, connection: &mut Connection) -> Result<()> {
        let blockers = connection.query(
            "SELECT DISTINCT unnest(pg_blocking_pids(pid)) FROM pg_locks
             WHERE locktype = 'relation' AND mode = 'AccessExclusiveLock' AND NOT granted
               AND waitstart < clock_timestamp() - interval '500 ms'",
        )?;
        for row in blockers {
            let process = row.get(0)?;
            if lock(&self.readers).contains(&process) {
                lock(&self.ended).insert(process);
                // A process that is stuck sending rows would not notice being cancelled.
                connection.query(&format!("SELECT pg_terminate_backend({process})"))?;
            }
        }
        Ok(())
    }
}
