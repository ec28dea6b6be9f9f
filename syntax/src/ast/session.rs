//! Statements about sessions and their transactions.

use super::cell::Cell;

/// The setting that SET TRANSACTION READ ONLY changes when it has no SESSION.
pub const NEXT_TRANSACTION_READ_ONLY: &str = "next transaction read only";

/// The setting that SET TRANSACTION ISOLATION LEVEL changes when it has no SESSION.
pub const NEXT_TRANSACTION_ISOLATION: &str = "next transaction isolation";

/// Statements about the session itself.
pub enum Control {
    /// BEGIN or START TRANSACTION.
    Begin {
        /// READ ONLY.
        is_read_only: bool,
        /// WITH CONSISTENT SNAPSHOT.
        takes_snapshot: bool,
    },
    /// COMMIT.
    Commit,
    /// ROLLBACK or ABORT.
    Rollback,
    /// SAVEPOINT.
    Savepoint(String),
    /// ROLLBACK TO SAVEPOINT.
    RollbackTo(String),
    /// RELEASE SAVEPOINT.
    Release(String),
    /// LOCK TABLES for reading, or FLUSH TABLES WITH READ LOCK. Either takes a snapshot.
    LockTables,
    /// LOCK TABLES for writing, in a dump. It locks nothing, but commits as MySQL's does.
    LockForWriting,
    /// UNLOCK TABLES.
    UnlockTables,
    /// SET, UNSET or USE.
    Set(Vec<SessionChange>),
}

/// One item of SET or UNSET, or USE.
pub enum SessionChange {
    /// Makes this database the current one.
    Use(String),
    /// `None` restores the default.
    Setting(String, Option<Cell>),
    /// A setting for all sessions.
    Global(String, Option<Cell>),
    /// A user variable, named without its `@`.
    Variable(String, Cell),
}

/// What KILL names.
pub enum Victim {
    /// A connection, by its number.
    Connection(u64),
    /// A query, by its id.
    Query(String),
}
