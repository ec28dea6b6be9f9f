//! Statements that MySQL has and upfuse lacks. They are refused by name, not as syntax errors.

use crate::cursor::Cursor;
use crate::error::{Result, unsupported};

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
        &["CREATE ROLE", "ALTER ROLE", "DROP ROLE", "SET ROLE"],
        "grant to each user",
    ),
    (&["RENAME USER"], "create a new user, and drop the old one"),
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

pub(super) fn refuse_statement(cursor: &mut Cursor) -> Result<()> {
    for (starts, advice) in STATEMENTS {
        if let Some(words) = starts.iter().find(|words| cursor.take(words)) {
            return Err(unsupported(format!("{words} is not supported; {advice}")));
        }
    }
    Ok(())
}
