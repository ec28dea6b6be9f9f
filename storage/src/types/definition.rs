//! What a table is made of, by name.

use std::collections::BTreeMap;
use std::fmt;

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};

use super::column_type::quoted;
use super::{ColumnType, Limit};

/// A table's name within its database. Names keep their spelling, and match ignoring case.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableName {
    /// The database.
    pub database: String,
    /// The table or view.
    pub table: String,
}

impl TableName {
    /// The database that always exists.
    pub const DEFAULT_DATABASE: &str = "default";

    /// Names `table` in `database`.
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self {
            database: database.into(),
            table: table.into(),
        }
    }
}

/// A table of the default database.
impl From<&str> for TableName {
    fn from(table: &str) -> Self {
        Self::new(Self::DEFAULT_DATABASE, table)
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.database != Self::DEFAULT_DATABASE {
            write!(f, "{}.", self.database)?;
        }
        f.write_str(&self.table)
    }
}

/// One column of a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ColumnDefinition {
    /// The column's name, unique in its table ignoring case.
    pub name: String,
    /// Its type.
    pub column_type: ColumnType,
    /// Whether it may hold NULL.
    pub nullable: bool,
    /// Its default as SQL text, which only the SQL layer evaluates.
    pub default_sql: Option<String>,
    /// Its default as an array of one row, if that is a constant.
    pub default_value: Option<ArrayRef>,
    /// A note for people.
    pub comment: Option<String>,
    /// Narrows its type, as the length of `VARCHAR(20)` does.
    pub limit: Option<Limit>,
    /// Whether a row that gives it no value, or NULL, gets the next integer.
    pub auto_increment: bool,
    /// Set if SQL's updates give it the time, with this many digits of a second.
    pub on_update: Option<u8>,
}

impl ColumnDefinition {
    /// A column that may hold NULL and has no default.
    pub fn new(name: impl Into<String>, column_type: ColumnType) -> Self {
        Self {
            name: name.into(),
            column_type,
            nullable: true,
            default_sql: None,
            default_value: None,
            comment: None,
            limit: None,
            auto_increment: false,
            on_update: None,
        }
    }

    /// The same column, refusing NULL.
    pub fn not_null(mut self) -> Self {
        self.nullable = false;
        self
    }
}

/// One expression of a cluster key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClusterTerm {
    /// A column's value.
    Column(String),
    /// `to_yyyymmdd` of a date or timestamp column, in UTC.
    YearMonthDay(String),
    /// `to_yyyymm` of a date or timestamp column, in UTC.
    YearMonth(String),
    /// Any other deterministic expression, as SQL text. Writes to the table are refused unless
    /// the database was opened with a [compiler](crate::Options::compiler), as SQL opens it.
    Sql {
        /// The expression.
        text: String,
        /// The columns that it reads.
        columns: Vec<String>,
        /// The type of its value.
        result: ColumnType,
    },
}

impl fmt::Display for ClusterTerm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Column(name) => f.write_str(&quoted(name)),
            Self::YearMonthDay(name) => write!(f, "to_yyyymmdd({})", quoted(name)),
            Self::YearMonth(name) => write!(f, "to_yyyymm({})", quoted(name)),
            Self::Sql { text, .. } => f.write_str(text),
        }
    }
}

/// The columns, keys and options of a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableDefinition {
    /// The columns, in order.
    pub columns: Vec<ColumnDefinition>,
    /// The columns that no two rows share; they become NOT NULL. May be empty.
    pub primary_key: Vec<String>,
    /// The order of rows in blocks. If empty, the primary key.
    pub cluster_by: Vec<ClusterTerm>,
    /// Rows in a full block; 131,072 unless given.
    pub row_per_block: Option<u32>,
    /// The column whose highest value wins among rows of one primary key.
    pub version_column: Option<String>,
    /// `publish` = `delta` keeps a Delta Lake log of the table. Other options are only kept.
    pub options: BTreeMap<String, String>,
}

impl TableDefinition {
    /// A table with these columns, and no keys.
    pub fn new(columns: Vec<ColumnDefinition>) -> Self {
        Self {
            columns,
            primary_key: Vec::new(),
            cluster_by: Vec::new(),
            row_per_block: None,
            version_column: None,
            options: BTreeMap::new(),
        }
    }

    /// The same table with this primary key.
    pub fn with_primary_key(mut self, columns: &[&str]) -> Self {
        self.primary_key = columns.iter().map(|name| name.to_string()).collect();
        self
    }
}
