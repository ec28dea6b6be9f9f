//! Statements that change tables, views and databases, and those that maintain them.

use sqlparser::ast::{Expr, Query};

use super::{Name, Options, StoredExpr};
use crate::types::Declared;

/// What CREATE does if the name exists.
#[derive(Clone, Copy, PartialEq)]
pub enum OnExists {
    /// The default.
    Fail,
    /// IF NOT EXISTS.
    Keep,
    /// OR REPLACE.
    Replace,
}

/// CREATE TABLE.
pub struct CreateTable {
    /// The new table.
    pub name: Name,
    /// What to do if the name exists.
    pub on_exists: OnExists,
    /// Whether only its session sees it.
    pub is_temporary: bool,
    /// The table whose definition is copied.
    pub like: Option<Name>,
    /// Empty if they come from `like` or `query`.
    pub columns: Vec<Column>,
    /// Empty for none.
    pub primary_key: Vec<String>,
    /// The terms of the cluster key.
    pub cluster_by: Vec<StoredExpr>,
    /// The table options.
    pub options: Options,
    /// The first AUTO_INCREMENT value.
    pub auto_increment: Option<u64>,
    /// The first rows, from AS SELECT.
    pub query: Option<Box<Query>>,
}

/// The definition of one column.
pub struct Column {
    /// Without quotes.
    pub name: String,
    /// Its type.
    pub declared: Declared,
    /// Whether it says AUTO_INCREMENT.
    pub auto_increment: bool,
    /// `None` if it says neither NULL nor NOT NULL.
    pub nullable: Option<bool>,
    /// Whether it says PRIMARY KEY.
    pub primary_key: bool,
    /// The expression after DEFAULT.
    pub default: Option<StoredExpr>,
    /// For ON UPDATE CURRENT_TIMESTAMP, its digits of a second.
    pub on_update: Option<u8>,
    /// The text after COMMENT.
    pub comment: Option<String>,
}

/// Where ADD COLUMN puts the column.
pub enum Position {
    /// Before all others.
    First,
    /// After this column.
    After(String),
    /// The default.
    Last,
}

/// One clause of ALTER TABLE.
pub enum TableChange {
    /// ADD COLUMN.
    AddColumn {
        /// The new column.
        column: Box<Column>,
        /// IF NOT EXISTS.
        if_missing: bool,
        /// Its place among the others.
        position: Position,
    },
    /// DROP COLUMN.
    DropColumn {
        /// The column to drop.
        name: String,
        /// A missing column is no error.
        if_exists: bool,
    },
    /// RENAME COLUMN, or the first half of CHANGE.
    RenameColumn {
        /// The old name.
        from: String,
        /// The new name.
        to: String,
    },
    /// MODIFY, ALTER COLUMN, or the second half of CHANGE.
    ChangeColumn {
        /// The column to change.
        name: String,
        /// What changes.
        change: ColumnChange,
    },
    /// Sets the primary key, or drops it if empty.
    PrimaryKey(Vec<String>),
    /// Sets the cluster key, or drops it if empty.
    ClusterBy(Vec<StoredExpr>),
    /// Sets table options.
    SetOptions(Options),
    /// Restores the defaults of these options.
    UnsetOptions(Vec<String>),
    /// The next value.
    AutoIncrement(u64),
    /// RENAME TO.
    Rename(Name),
    /// Restores the table to this point.
    Flashback(Box<Point>),
    /// RECLUSTER.
    Recluster,
    /// PURGE TOMBSTONES: those below this version, or all.
    PurgeTombstones(Option<Box<Expr>>),
}

/// What ALTER TABLE changes in one column.
pub enum ColumnChange {
    /// Its whole definition.
    Define(Box<Column>),
    /// Its type.
    Type(Declared),
    /// Whether it takes NULL.
    Nullable(bool),
    /// Its default; `None` drops it.
    Default(Option<Box<StoredExpr>>),
    /// Its comment.
    Comment(String),
}

/// A point in a table's history, written `kind => value`.
pub struct Point {
    /// `snapshot`, `timestamp` or `offset`.
    pub kind: String,
    /// A constant expression.
    pub value: Expr,
}

/// How a materialized view is computed.
pub struct Materialize {
    /// The session's unless given.
    pub time_zone: Option<String>,
}

/// A statement that creates, drops, renames or empties an object.
pub enum CatalogChange {
    /// CREATE DATABASE.
    CreateDatabase {
        /// The new database.
        name: String,
        /// What to do if the name exists.
        on_exists: OnExists,
        /// Its options.
        options: Options,
    },
    /// ALTER DATABASE.
    AlterDatabase {
        /// The database.
        name: String,
        /// The options to set. An empty value restores the default.
        options: Options,
    },
    /// DROP DATABASE.
    DropDatabase {
        /// The database to drop.
        name: String,
        /// A missing database is no error.
        if_exists: bool,
    },
    /// Brings back the dropped database of this name.
    UndropDatabase(String),
    /// CREATE VIEW or ALTER VIEW.
    CreateView {
        /// The view.
        name: Name,
        /// What to do if the name exists.
        on_exists: OnExists,
        /// As it is stored.
        sql: String,
        /// Set by MATERIALIZED.
        materialize: Option<Materialize>,
    },
    /// DROP VIEW, for a view of either kind.
    DropViews {
        /// The views to drop.
        names: Vec<Name>,
        /// A missing view is no error.
        if_exists: bool,
    },
    /// DROP TABLE.
    DropTables {
        /// The tables to drop.
        names: Vec<Name>,
        /// A missing table is no error.
        if_exists: bool,
    },
    /// CREATE STREAM.
    CreateStream(Box<CreateStream>),
    /// DROP STREAM.
    DropStreams {
        /// The streams to drop.
        names: Vec<Name>,
        /// A missing one is no error.
        if_exists: bool,
    },
    /// DROP TEMPORARY TABLE.
    DropTemporaryTables {
        /// The tables to drop.
        names: Vec<Name>,
        /// A missing table is no error.
        if_exists: bool,
    },
    /// Brings back the dropped table of this name.
    UndropTable(Name),
    /// Pairs of an old and a new name, applied in order.
    Rename(Vec<(Name, Name)>),
    /// Removes all rows of a table.
    Truncate(Name),
}

/// A statement that leaves every table's rows as they are.
pub enum Maintenance {
    /// OPTIMIZE TABLE.
    Compact(Name),
    /// VACUUM, or OPTIMIZE TABLE with PURGE.
    Vacuum {
        /// `None` is all tables.
        table: Option<Name>,
        /// How much history to keep, if not the stored retention.
        retain_seconds: Option<u64>,
        /// Overrides stored retentions.
        force: bool,
        /// Only reports what it would remove.
        dry_run: bool,
    },
    /// CHECK TABLE.
    Check(Name),
    /// ANALYZE, and the statements about indexes. They only check that the table exists.
    Analyze(Name),
}

/// CREATE STREAM.
pub struct CreateStream {
    /// The new stream.
    pub name: Name,
    /// What to do if the name exists.
    pub on_exists: OnExists,
    /// The table that it follows.
    pub table: Name,
    /// Its first position.
    pub start: StreamStart,
    /// The text after COMMENT.
    pub comment: Option<String>,
}

/// Where a new stream starts.
pub enum StreamStart {
    /// The default.
    Now,
    /// SHOW_INITIAL_ROWS = TRUE.
    Empty,
    /// AT a snapshot or a time.
    At(Box<Point>),
    /// AT (STREAM => name).
    Stream(Name),
}
