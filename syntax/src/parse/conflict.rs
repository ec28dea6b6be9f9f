//! What an INSERT does about a key that exists: DuckDB's ON CONFLICT, and MySQL's ON DUPLICATE KEY.

use sqlparser::tokenizer::Token;

use super::assignments::{assignments, ordered_assignments};
use crate::cursor::Cursor;

use crate::ast::{Action, Case, Clause, Name, OnConflict};
use crate::error::Result;

const INCOMING: &str = "excluded";

impl OnConflict {
    /// INSERT IGNORE.
    pub(super) fn keep_stored() -> Self {
        let clause = Clause {
            case: Case::Matched,
            condition: None,
            action: Action::Nothing,
        };
        Self {
            keys: Vec::new(),
            incoming: INCOMING.to_owned(),
            clause,
        }
    }
}

/// Reads the clause after an INSERT's rows, if there is one.
pub(super) fn on_conflict(cursor: &mut Cursor, table: &Name) -> Result<Option<OnConflict>> {
    let mut conflict = OnConflict::keep_stored();
    let qualifier = table.table.to_lowercase();
    if cursor.take("AS") {
        conflict.incoming = cursor.identifier()?.to_lowercase();
    }
    if cursor.take("ON DUPLICATE KEY UPDATE") {
        conflict.clause.action = Action::Update(ordered_assignments(cursor, &qualifier)?);
    } else if cursor.take("ON CONFLICT") {
        if *cursor.peek(0) == Token::LParen {
            conflict.keys = cursor.enclosed(Cursor::identifier)?;
        }
        if !cursor.take("DO NOTHING") {
            cursor.expect("DO UPDATE SET")?;
            conflict.clause.action = Action::Update(assignments(cursor, &qualifier)?);
            conflict.clause.condition = cursor
                .take("WHERE")
                .then(|| cursor.expression())
                .transpose()?;
        }
    } else {
        return Ok(None);
    }
    Ok(Some(conflict))
}
