//! SHOW and DESCRIBE.

use sqlparser::ast::{Expr, Query};

use super::{Account, Name};

/// What SHOW or DESCRIBE shows.
pub enum Subject {
    /// SHOW DATABASES.
    Databases,
    /// SHOW TABLES or SHOW VIEWS.
    Tables {
        /// `None` is the current one.
        database: Option<String>,
        /// FULL, which adds columns.
        full: bool,
        /// True for SHOW VIEWS.
        only_views: bool,
    },
    /// SHOW COLUMNS, or DESCRIBE of a table.
    Columns {
        /// A table or a view.
        table: Name,
        /// FULL, which adds columns.
        full: bool,
    },
    /// DESCRIBE of a query or a file.
    QueryColumns(Box<Query>),
    /// SHOW CREATE TABLE or SHOW CREATE VIEW.
    Create(Name),
    /// SHOW CREATE DATABASE.
    CreateDatabase {
        /// The database.
        name: String,
        /// IF NOT EXISTS, which the shown statement then has too.
        if_missing: bool,
    },
    /// SHOW STREAMS, of this database or the current one.
    Streams(Option<String>),
    /// SHOW CREATE STREAM.
    CreateStream(Name),
    /// SHOW SETTINGS.
    Settings,
    /// SHOW FUNCTIONS.
    Functions,
    /// SHOW METRICS.
    Metrics,
    /// SHOW GRANTS, for this user.
    Grants(Account),
    /// SHOW USERS.
    Users,
    /// A subject that exists for MySQL's clients.
    MySql(MySqlSubject),
}

/// What only MySQL's clients ask for.
pub enum MySqlSubject {
    /// SHOW VARIABLES.
    Variables,
    /// SHOW STATUS.
    Status,
    /// SHOW WARNINGS.
    Warnings,
    /// SHOW ERRORS.
    Errors,
    /// SHOW PROCESSLIST.
    Processes {
        /// FULL, which shows whole statements.
        full: bool,
    },
    /// SHOW INDEX, for this table.
    Indexes(Name),
    /// SHOW CHARACTER SET.
    Charsets,
    /// SHOW COLLATION.
    Collations,
    /// SHOW TABLE STATUS, for this database or the current one.
    TableStatus(Option<String>),
    /// SHOW ENGINES.
    Engines,
    /// SHOW PRIVILEGES.
    Privileges,
    /// SHOW PLUGINS.
    Plugins,
    /// SHOW TRIGGERS.
    Triggers,
    /// SHOW EVENTS.
    Events,
    /// SHOW PROCEDURE STATUS or SHOW FUNCTION STATUS.
    Routines,
}

/// Which rows SHOW returns.
pub enum Filter {
    /// Those whose name matches this pattern.
    Like(String),
    /// Those that pass this condition.
    Where(Box<Expr>),
}
