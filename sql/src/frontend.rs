//! What a front end, such as a server or a command, needs beyond [`Database`] and [`Session`].
//!
//! | To | Use |
//! |---|---|
//! | Serve MySQL's clients | [`ClientSession`], with a [`Peer`] for each connection |
//! | Check a password, and what its user may see | [`PasswordHash`], [`Login`] and [`Rights`] |
//! | Limit how many queries run at once | [`AdmissionControl`] |
//! | Show metrics and tables | [`DatabaseExt`] |
//! | Upsert files without writing SQL | [`replace_files`] |
//! | Run a mirror, which works below SQL | [`storage`] |
//!
//! This module is not part of upfuse's stable interface.

use arrow::array::ArrayRef;
use prometheus::Registry;
use upfuse_storage::metrics::Trace;
use upfuse_storage::mirrors::LiveMirrors;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Cancel, Error, ErrorKind, Result};

pub use crate::access::{Login, Method, PasswordHash, ROOT, Rights, Verifier};
pub use crate::client::{Connections, FileAccess, FileRequest, Peer, ProcessInfo, SERVER_VERSION};
pub use crate::query_log::{Ending, LoggedQuery, Measured, Profile, QueryLog, SeenQuery};
pub use crate::reads::ReadInfo;
pub use crate::runtime::{AdmissionControl, Permit};
pub use crate::session::{ClientSession, Status};
pub use crate::statements::{FileCounts, NewOnly, Progress, ReplaceFiles, ReplacedFiles, Watch};

use crate::{Database, Session, functions, memory};

/// The calls on a [`Database`] that a server makes outside any session.
pub trait DatabaseExt {
    /// The folder or the `s3://` prefix.
    fn location(&self) -> &str;

    /// A transaction on the newest commit, to read tables' definitions and history. It blocks.
    fn snapshot(&self) -> Result<Transaction>;

    /// Commits what `change` does, and runs it again after a conflict. It blocks.
    fn commit_with<T>(&self, change: impl Fn(&Transaction) -> Result<T>) -> Result<T>;

    /// The database's metrics, to which a front end may add its own.
    fn registry(&self) -> &Registry;

    /// The traces of recent commits. The first call starts them, and registers every metric.
    fn trace(&self) -> &Trace;

    /// Where a server records the statements of its clients.
    fn query_log(&self) -> &QueryLog;

    /// What `rights` show of that log, the earliest start first. `newest` tells of the last erasure.
    fn logged_queries(&self, newest: &Transaction, rights: &Rights) -> Vec<SeenQuery>;

    /// The mirrors that run in this process.
    fn live_mirrors(&self) -> &LiveMirrors;

    /// The bytes that the process should stay within.
    fn memory_limit(&self) -> u64;

    /// The bytes in the cache, and the most that it may hold.
    fn cache_bytes(&self) -> (u64, u64);

    /// Whether running queries hold at most half of the memory that they share.
    fn has_memory_for_a_query(&self) -> bool;
}

impl DatabaseExt for Database {
    fn location(&self) -> &str {
        storage(self).location()
    }

    fn snapshot(&self) -> Result<Transaction> {
        storage(self).begin()
    }

    fn commit_with<T>(&self, change: impl Fn(&Transaction) -> Result<T>) -> Result<T> {
        let is_conflict = |error: &Error| error.kind() == ErrorKind::Conflict;
        storage(self).retry(&Cancel::default(), is_conflict, || {
            let transaction = storage(self).begin()?;
            let value = change(&transaction)?;
            transaction.commit().map(|_| value)
        })
    }

    fn registry(&self) -> &Registry {
        storage(self).registry()
    }

    fn trace(&self) -> &Trace {
        storage(self).watch()
    }

    fn query_log(&self) -> &QueryLog {
        &self.state.query_log
    }

    fn logged_queries(&self, newest: &Transaction, rights: &Rights) -> Vec<SeenQuery> {
        rights.within_log(self.state.logged_queries(newest))
    }

    fn live_mirrors(&self) -> &LiveMirrors {
        storage(self).live_mirrors()
    }

    fn memory_limit(&self) -> u64 {
        storage(self).memory_limit()
    }

    fn cache_bytes(&self) -> (u64, u64) {
        storage(self).cache_bytes()
    }

    fn has_memory_for_a_query(&self) -> bool {
        self.state.reserved_query_bytes() <= memory::query_bytes(self.memory_limit()) / 2
    }
}

/// The storage engine under `database`, to hand to a mirror.
pub fn storage(database: &Database) -> &upfuse_storage::Database {
    &database.state.storage
}

/// Upserts files in one commit, matching columns by name. Creates the table if it is missing.
pub async fn replace_files(session: &mut Session, request: ReplaceFiles) -> Result<ReplacedFiles> {
    session.replace_files(request).await
}

/// What the session's last statement that read tables saw of each database.
pub fn last_read(session: &Session) -> Vec<ReadInfo> {
    session.last_read()
}

/// JSON values as the text that MySQL prints for them.
pub fn printed_as_mysql(values: &ArrayRef) -> Result<ArrayRef> {
    Ok(functions::json::printed_as_mysql(values)?)
}
