//! Statements, as parsed. Queries and expressions keep `sqlparser`'s form.

use sqlparser::ast::{Expr, Query};
use upfuse_storage::TableName;

use super::{Declared, Dialect};

pub(crate) enum Statement {
    Query(Box<Query>),
    Write(Box<Write>),
    Mutation(Box<super::Mutation>),
    Explain {
        analyze: bool,
        statement: Box<Statement>,
    },
    Copy {
        query: Box<Query>,
        path: String,
        options: Options,
    },
    CreateTable(Box<CreateTable>),
    Alter {
        table: Name,
        if_exists: bool,
        changes: Vec<TableChange>,
    },
    Catalog(CatalogChange),
    Maintain(Maintenance),
    Show {
        subject: Subject,
        filter: Option<Filter>,
    },
    Kill {
        victim: Victim,
        only_statement: bool,
    },
    /// A statement with AS OF TIMESTAMP clauses, and their times.
    AsOf {
        times: Vec<Expr>,
        statement: Box<Statement>,
    },
    /// START TRANSACTION, which `begins` one, or SET TRANSACTION, with READ ONLY AS OF TIMESTAMP.
    TransactionAsOf {
        begins: bool,
        time: Box<Expr>,
    },
    Control(Control),
}

impl Statement {
    /// Whether the statement may leave something to commit.
    pub(crate) fn writes(&self) -> bool {
        match self {
            Self::Query(_)
            | Self::Copy { .. }
            | Self::Show { .. }
            | Self::Kill { .. }
            | Self::TransactionAsOf { .. }
            | Self::Control(_) => false,
            Self::AsOf { statement, .. } => statement.writes(),
            Self::Explain { analyze, statement } => *analyze && statement.writes(),
            _ => true,
        }
    }
}

/// What KILL names.
pub(crate) enum Victim {
    Connection(u64),
    Query(String),
}

/// A table or view, as it was written.
#[derive(Clone)]
pub(crate) struct Name {
    pub database: Option<String>,
    pub table: String,
}

impl Name {
    pub(crate) fn within(&self, current_database: &str) -> TableName {
        TableName::new(
            self.database.as_deref().unwrap_or(current_database),
            &self.table,
        )
    }
}

/// An expression with its text, for storing.
#[derive(Clone)]
pub(crate) struct Spelled {
    pub expr: Expr,
    pub text: String,
    pub dialect: Dialect,
}

/// Pairs of a lower-case name and a value.
pub(crate) type Options = Vec<(String, String)>;

/// INSERT or REPLACE.
pub(crate) struct Write {
    pub kind: WriteKind,
    pub table: Name,
    pub columns: Columns,
    pub source: Source,
}

pub(crate) enum WriteKind {
    Insert,
    Upsert(Box<OnConflict>),
    Overwrite,
    Replace {
        keys: Vec<String>,
        delete_when: Option<Box<Expr>>,
    },
}

/// What an INSERT does where a key is taken.
pub(crate) struct OnConflict {
    /// Empty for the primary key.
    pub keys: Vec<String>,
    /// What expressions call the row that was to be inserted.
    pub incoming: String,
    pub clause: super::Clause,
}

/// Which table columns the input fills.
pub(crate) enum Columns {
    All,
    Listed(Vec<String>),
    ByName,
}

pub(crate) enum Source {
    /// Rows of equal length.
    Values(Vec<Vec<Cell>>),
    File(FileRead),
    Query(Box<Query>),
}

/// Columns of files, read as they are.
pub(crate) struct FileRead {
    pub pattern: String,
    /// `None` is all of them.
    pub columns: Option<Vec<String>>,
    pub options: Options,
}

/// One value of VALUES. Literals stay text until the column's type is known.
#[derive(Clone)]
pub(crate) enum Cell {
    Null,
    Default,
    Number(String),
    Text(String),
    Boolean(bool),
    Expression(Box<Expr>),
}

/// What CREATE does about a name that is taken.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfTaken {
    Fail,
    Keep,
    Replace,
}

pub(crate) struct CreateTable {
    pub name: Name,
    pub if_taken: IfTaken,
    pub like: Option<Name>,
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
    pub cluster_by: Vec<Spelled>,
    pub options: Options,
    /// The first AUTO_INCREMENT value.
    pub auto_increment: Option<u64>,
    pub query: Option<Box<Query>>,
}

pub(crate) struct Column {
    pub name: String,
    pub declared: Declared,
    pub auto_increment: bool,
    pub nullable: Option<bool>,
    pub primary_key: bool,
    pub default: Option<Spelled>,
    pub comment: Option<String>,
}

pub(crate) enum Position {
    First,
    After(String),
    Last,
}

pub(crate) enum TableChange {
    AddColumn {
        column: Box<Column>,
        if_missing: bool,
        position: Position,
    },
    DropColumn {
        name: String,
        if_exists: bool,
    },
    RenameColumn {
        from: String,
        to: String,
    },
    ChangeColumn {
        name: String,
        change: ColumnChange,
    },
    PrimaryKey(Vec<String>),
    ClusterBy(Vec<Spelled>),
    SetOptions(Options),
    UnsetOptions(Vec<String>),
    /// The next value.
    AutoIncrement(u64),
    Rename(Name),
    Flashback(Box<Point>),
    Recluster,
}

pub(crate) enum ColumnChange {
    Define(Box<Column>),
    Type(Declared),
    Nullable(bool),
    Default(Option<Box<Spelled>>),
    Comment(String),
}

/// A point in a table's history: `kind` is `snapshot`, `timestamp` or `offset`.
pub(crate) struct Point {
    pub kind: String,
    pub value: Expr,
}

pub(crate) enum CatalogChange {
    CreateDatabase {
        name: String,
        if_taken: IfTaken,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
    },
    UndropDatabase(String),
    CreateView {
        name: Name,
        if_taken: IfTaken,
        /// As it is stored.
        sql: String,
    },
    DropViews {
        names: Vec<Name>,
        if_exists: bool,
    },
    DropTables {
        names: Vec<Name>,
        if_exists: bool,
    },
    UndropTable(Name),
    Rename(Vec<(Name, Name)>),
    Truncate(Name),
}

pub(crate) enum Maintenance {
    Compact(Name),
    Vacuum {
        table: Option<Name>,
        retain_seconds: Option<u64>,
        dry_run: bool,
    },
    Check(Name),
    Analyze(Name),
}

/// What SHOW or DESCRIBE shows.
pub(crate) enum Subject {
    Databases,
    Tables {
        database: Option<String>,
        full: bool,
        only_views: bool,
    },
    Columns {
        table: Name,
        full: bool,
    },
    QueryColumns(Box<Query>),
    Create(Name),
    CreateDatabase(String),
    Settings,
    Functions,
    Metrics,
    MySql(MySqlSubject),
}

/// What only MySQL's clients ask for.
pub(crate) enum MySqlSubject {
    Variables,
    Status,
    Warnings,
    Processes { full: bool },
    Indexes(Name),
    Charsets,
    Collations,
}

pub(crate) enum Filter {
    Like(String),
    Where(Box<Expr>),
}

/// Statements about the session itself.
pub(crate) enum Control {
    Begin {
        is_read_only: bool,
        /// WITH CONSISTENT SNAPSHOT.
        takes_snapshot: bool,
    },
    Commit,
    Rollback,
    Set(Vec<SessionChange>),
}

pub(crate) enum SessionChange {
    Use(String),
    /// `None` restores the default.
    Setting(String, Option<Cell>),
    /// A setting for all sessions.
    Global(String, Option<Cell>),
    Variable(String, Cell),
}
