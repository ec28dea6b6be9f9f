//! Identifies one run of one statement. A read time would not do, because many may share one.

use std::fmt;
use std::sync::Mutex;

use upfuse_sql::Database;
use upfuse_sql::frontend::DatabaseExt;
use upfuse_storage::util::lock;
use upfuse_storage::{ErrorKind, Result};

const PROPERTY: &str = "server/last_id";
/// Above every id from the counter.
const RANDOM_IDS: std::ops::Range<u64> = 1 << 32..1 << 63;

/// Earlier starts sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueryId {
    pub started_us: i64,
    counter: u64,
    server: u64,
}

pub(super) struct QueryIds {
    last: Mutex<QueryId>,
}

impl QueryIds {
    /// Takes the database's next server id. A commit decides it, so no two processes get the same
    /// one, on any storage. A server that may not write picks one at random instead.
    pub(super) fn claim(database: &Database) -> Result<Self> {
        let counted = database.commit_with(|transaction| {
            let last = transaction.property(PROPERTY);
            let next = last
                .and_then(|last| last.parse().ok())
                .map_or(0, |last: u32| last.into())
                + 1;
            transaction.set_property(PROPERTY, Some(&u64::to_string(&next)))?;
            Ok(next)
        });
        Ok(Self::of_server(match counted {
            Err(error) if error.kind() == ErrorKind::Io => fastrand::u64(RANDOM_IDS),
            counted => counted?,
        }))
    }

    pub(super) fn of_server(server: u64) -> Self {
        let first = QueryId {
            started_us: 0,
            counter: 0,
            server,
        };
        Self {
            last: Mutex::new(first),
        }
    }

    /// A clock that is set back does not let a query overtake earlier ones.
    pub(super) fn next(&self) -> QueryId {
        let mut last = lock(&self.last);
        last.started_us = last.started_us.max(chrono::Utc::now().timestamp_micros());
        last.counter += 1;
        *last
    }
}

impl fmt::Display for QueryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.started_us, self.counter, self.server)
    }
}
