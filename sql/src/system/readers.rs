//! Who may read which of the tables that describe the database.

use upfuse_storage::{Scope, TableName};
use upfuse_syntax::Privileges;

use crate::access::Rights;
use crate::error::Result;

/// The tables of `system` that have only the rows which their reader may see, as all of
/// `information_schema` do.
const FILTERED: &[&str] = &[
    "columns",
    "databases",
    "functions",
    "last_read",
    "loaded_files",
    "mirror",
    "query_log",
    "replace_log",
    "settings",
    "streams",
    "tables",
];

/// Any other tells of the whole server.
pub(crate) fn require_read(rights: &Rights, name: &TableName) -> Result<()> {
    let is_filtered = name.database.eq_ignore_ascii_case("information_schema")
        || (FILTERED.iter()).any(|table| table.eq_ignore_ascii_case(&name.table));
    match is_filtered {
        true => Ok(()),
        false => rights.require(Privileges::PROCESS, &Scope::All),
    }
}
