//! Statements that MySQL has and upfuse lacks. They are refused by name, not as syntax errors.

use crate::cursor::Cursor;
use crate::error::{Result, unsupported};

const NO_PROGRAMS: &str =
    "there are no stored programs; make a dump with --skip-triggers --skip-routines --skip-events";

/// The first words of statements, and what to do instead.
const STATEMENTS: &[(&[&str], &str)] = &[
    (
        &["LOCK TABLES", "LOCK TABLE", "UNLOCK TABLES", "UNLOCK TABLE"],
        "use BEGIN and COMMIT, which need no locks; load a MySQL dump through the server",
    ),
    (&["LOAD XML"], "use COPY t FROM 'file'"),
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
        NO_PROGRAMS,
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

/// Refuses what follows `CREATE DEFINER = user`, if that is a stored program.
pub(super) fn refuse_program(cursor: &mut Cursor) -> Result<()> {
    let mut kinds = ["TRIGGER", "PROCEDURE", "FUNCTION", "EVENT"].into_iter();
    kinds.find(|kind| cursor.take(kind)).map_or(Ok(()), |kind| {
        let message = format!("CREATE {kind} is not supported; {NO_PROGRAMS}");
        Err(unsupported(message))
    })
}
