//! MySQL's own words for the errors that clients know by their text, as dlt, Sequelize and
//! Superset do.

use upfuse_storage::Error;
use upfuse_storage::error::Mention;

/// `error`, which has the number `code`. What it says of the place, or of a remedy, stays.
pub(super) fn as_mysql(code: u16, error: Error) -> Error {
    error.reworded(|mention, _| {
        let Mention::Names(names) = mention else {
            return None;
        };
        Some(match (code, &names[..]) {
            (1007, [database]) => format!("Can't create database '{database}'; database exists"),
            (1008, [database]) => {
                format!("Can't drop database '{database}'; database doesn't exist")
            }
            (1048, [column]) => format!("Column '{column}' cannot be null"),
            (1049, [database]) => format!("Unknown database '{database}'"),
            (1050, [_, table]) => format!("Table '{table}' already exists"),
            (1051, [database, table]) => format!("Unknown table '{database}.{table}'"),
            (1054, [column]) => format!("Unknown column '{column}' in 'field list'"),
            (1060, [column]) => format!("Duplicate column name '{column}'"),
            (1062, [table, key]) => format!("Duplicate entry '{key}' for key '{table}.PRIMARY'"),
            (1146, [database, table]) => format!("Table '{database}.{table}' doesn't exist"),
            _ => return None,
        })
    })
}
