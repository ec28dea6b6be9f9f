//! BEGIN, START TRANSACTION, and the statements that fix a transaction's time.

use crate::ast::{Control, Statement};
use crate::cursor::Cursor;
use crate::error::Result;

/// What follows BEGIN or START TRANSACTION.
pub(super) fn begin(cursor: &mut Cursor) -> Result<Statement> {
    let (mut is_read_only, mut takes_snapshot) = (false, false);
    if !cursor.at_end() {
        cursor.list(|cursor| {
            if cursor.take("READ ONLY") {
                is_read_only = true;
            } else if cursor.take("WITH CONSISTENT SNAPSHOT") {
                takes_snapshot = true;
            } else if !cursor.take("READ WRITE") {
                return Err(cursor.expected("READ ONLY, READ WRITE or WITH CONSISTENT SNAPSHOT"));
            }
            Ok(())
        })?;
    }
    match is_read_only && cursor.take("AS OF") {
        true => transaction_time(cursor, true),
        false => Ok(Statement::Control(Control::Begin {
            is_read_only,
            takes_snapshot,
        })),
    }
}

/// `SET TRANSACTION READ ONLY AS OF TIMESTAMP`; else it takes nothing.
pub(super) fn set_as_of(cursor: &mut Cursor) -> Result<Option<Statement>> {
    let is_next = cursor.take("SET TRANSACTION READ ONLY AS OF");
    is_next.then(|| transaction_time(cursor, false)).transpose()
}

fn transaction_time(cursor: &mut Cursor, begins: bool) -> Result<Statement> {
    cursor.expect("TIMESTAMP")?;
    let time = Box::new(cursor.expression()?);
    Ok(Statement::TransactionAsOf { begins, time })
}
