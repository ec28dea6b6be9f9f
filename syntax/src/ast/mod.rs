//! Statements, as parsed. Queries and expressions keep `sqlparser`'s form.

mod account;
mod cell;
mod define;
mod load_data;
mod mutation;
mod session;
mod show;
mod write;

use sqlparser::ast::{Expr, Query};
use upfuse_storage::TableName;

pub use self::account::{Account, AccountChange, GrantList, Level, Password};
pub use self::cell::Cell;
pub use self::define::{
    CatalogChange, Column, ColumnChange, CreateStream, CreateTable, Maintenance, Materialize,
    OnExists, Point, Position, StreamStart, TableChange,
};
pub use self::load_data::{FieldTarget, LoadData};
pub use self::mutation::{Action, Assigned, Case, Clause, Filtered, Merge, Mutation, MutationKind};
pub use self::session::{
    Control, NEXT_TRANSACTION_ISOLATION, NEXT_TRANSACTION_READ_ONLY, SessionChange, Victim,
};
pub use self::show::{Filter, MySqlSubject, Subject};
pub use self::write::{Columns, FileRead, OnConflict, Source, Write, WriteKind};
use crate::dialect::Dialect;

/// One statement.
pub enum Statement {
    /// SELECT, WITH or VALUES.
    Query(Box<Query>),
    /// INSERT, REPLACE or COPY FROM.
    Write(Box<Write>),
    /// DELETE, UPDATE or MERGE.
    Mutation(Box<Mutation>),
    /// EXPLAIN.
    Explain {
        /// Whether to run the statement too.
        analyze: bool,
        /// What to explain.
        statement: Box<Statement>,
    },
    /// COPY TO. A table has become a query of it.
    Copy {
        /// The rows to write.
        query: Box<Query>,
        /// The file to write.
        path: String,
        /// The output options.
        options: Options,
    },
    /// CREATE TABLE.
    CreateTable(Box<CreateTable>),
    /// ALTER TABLE.
    Alter {
        /// The table to alter.
        table: Name,
        /// A missing table is no error.
        if_exists: bool,
        /// In the order in which they apply.
        changes: Vec<TableChange>,
    },
    /// Creates, drops, renames or empties an object.
    Catalog(CatalogChange),
    /// OPTIMIZE, VACUUM, CHECK or ANALYZE.
    Maintain(Maintenance),
    /// SHOW or DESCRIBE.
    Show {
        /// What to show.
        subject: Subject,
        /// Which rows of it.
        filter: Option<Filter>,
    },
    /// KILL.
    Kill {
        /// What to stop.
        victim: Victim,
        /// Stops the running statement, and leaves its connection open.
        only_statement: bool,
    },
    /// Changes users or their grants.
    Account(AccountChange),
    /// A statement with AS OF TIMESTAMP clauses, and their times.
    AsOf {
        /// One for each clause.
        times: Vec<Expr>,
        /// Has a marker in the place of each clause; see [`is_as_of`](crate::is_as_of).
        statement: Box<Statement>,
    },
    /// START TRANSACTION or SET TRANSACTION, with READ ONLY AS OF TIMESTAMP.
    TransactionAsOf {
        /// True for START TRANSACTION.
        begins: bool,
        /// The time that the transaction reads at.
        time: Box<Expr>,
    },
    /// BEGIN, COMMIT, ROLLBACK, SET or USE.
    Control(Control),
}

impl Statement {
    /// Whether the statement may leave something to commit.
    pub fn writes(&self) -> bool {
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

    /// Whether it writes the rows that it reads to a table, and so advances the streams among them.
    pub fn consumes_streams(&self) -> bool {
        match self {
            Self::Write(_) | Self::Mutation(_) | Self::CreateTable(_) => true,
            Self::AsOf { statement, .. } => statement.consumes_streams(),
            Self::Explain { analyze, statement } => *analyze && statement.consumes_streams(),
            _ => false,
        }
    }
}

/// A table or view, as it was written.
#[derive(Clone)]
pub struct Name {
    /// `None` is the current one.
    pub database: Option<String>,
    /// Without quotes.
    pub table: String,
}

impl Name {
    /// The full name, as a session in `current_database` means it.
    pub fn within(&self, current_database: &str) -> TableName {
        TableName::new(
            self.database.as_deref().unwrap_or(current_database),
            &self.table,
        )
    }
}

/// An expression with its text, for storing.
#[derive(Clone)]
pub struct StoredExpr {
    /// As parsed.
    pub expr: Expr,
    /// As written, without comments.
    pub text: String,
    /// The dialect that it was written in.
    pub dialect: Dialect,
}

/// Pairs of a lower-case name and a value.
pub type Options = Vec<(String, String)>;
