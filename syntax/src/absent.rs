//! What MySQL has and upfuse lacks, so that it is refused by name and not as a syntax error.

use sqlparser::parser::ParserError;

use super::Cursor;
use crate::error::{Result, unsupported};

/// Starts the message of a parser's error that is no fault of syntax.
pub(crate) const NOT_SUPPORTED: &str = "not supported: ";

/// The first words of statements, and what to do instead.
const STATEMENTS: &[(&[&str], &str)] = &[
    (
        &[
            "SAVEPOINT",
            "RELEASE SAVEPOINT",
            "ROLLBACK TO",
            "ROLLBACK WORK TO",
        ],
        "a transaction commits or rolls back as a whole",
    ),
    (
        &["LOCK TABLES", "LOCK TABLE", "UNLOCK TABLES", "UNLOCK TABLE"],
        "use BEGIN and COMMIT, which need no locks",
    ),
    (&["LOAD DATA", "LOAD XML"], "use COPY t FROM 'file'"),
    (
        &["PREPARE", "EXECUTE", "DEALLOCATE PREPARE"],
        "use your driver's prepared statements",
    ),
    (
        &[
            "GRANT",
            "REVOKE",
            "CREATE USER",
            "ALTER USER",
            "DROP USER",
            "CREATE ROLE",
            "DROP ROLE",
        ],
        "there is one user",
    ),
    (
        &[
            "CALL",
            "CREATE PROCEDURE",
            "CREATE FUNCTION",
            "CREATE TRIGGER",
            "CREATE EVENT",
            "DROP PROCEDURE",
            "DROP FUNCTION",
            "DROP TRIGGER",
            "DROP EVENT",
        ],
        "there are no stored programs",
    ),
    (&["XA"], "use BEGIN and COMMIT"),
    (&["HANDLER"], "use SELECT"),
    (&["FLUSH"], "every commit is durable already"),
    (&["REPAIR TABLE", "CHECKSUM TABLE"], "use CHECK TABLE"),
];

/// Names of types, and the type to use instead.
const TYPES: &[(&[&str], &str)] = &[
    (&["ENUM", "SET"], "STRING"),
    (&["YEAR"], "SMALLINT"),
    (&["BIT"], "BOOLEAN or BIGINT UNSIGNED"),
    (&["GEOMETRY", "POINT", "LINESTRING", "POLYGON"], "BINARY"),
];

pub(super) fn refuse_statement(cursor: &mut Cursor) -> Result<()> {
    for (starts, advice) in STATEMENTS {
        if let Some(words) = starts.iter().find(|words| cursor.take(words)) {
            return Err(unsupported(format!("{words} is not supported; {advice}")));
        }
    }
    Ok(())
}

/// `name` is in upper case.
pub(super) fn refuse_type(name: &str) -> Result<(), ParserError> {
    let found = TYPES.iter().find(|(names, _)| names.contains(&name));
    found.map_or(Ok(()), |(_, instead)| {
        let message = format!("{NOT_SUPPORTED}the type {name} is not supported; use {instead}");
        Err(ParserError::ParserError(message))
    })
}
