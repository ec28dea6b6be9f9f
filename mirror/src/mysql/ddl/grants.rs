//! Reads what SHOW GRANTS prints.

use super::Dialect;
use super::tokens::{Lexer, Tokens};
use crate::mysql::schema::TableName;

/// Whether the lines of SHOW GRANTS let a user see the triggers of `table`.
pub(in crate::mysql) fn shows_triggers(
    grants: &[String],
    table: &TableName,
    dialect: &Dialect,
) -> bool {
    let covers = |line: &String| {
        let tokens: Vec<_> = Lexer::new(line, dialect).collect();
        let (privileges, mut object) = Tokens(&tokens).split_at("ON")?;
        let mut is = |name: &String| object.eat_symbol('*') || object.name().as_ref() == Some(name);
        let is_database = is(&table.database);
        object.eat_symbol('.').then_some(())?;
        let is_table = object.eat_symbol('*') || object.name().as_ref() == Some(&table.table);
        let has_privilege = privileges.has("TRIGGER") || privileges.has("ALL PRIVILEGES");
        (has_privilege && is_database && is_table).then(|| privileges.sees_any(&["GRANT"]))
    };
    // MySQL can take a global privilege back for one database.
    let found: Vec<_> = grants.iter().filter_map(covers).collect();
    !found.is_empty() && !found.contains(&false)
}
