//! Column names: how they are trimmed, compared and checked.

use std::collections::HashMap;

use upfuse_storage::Result;

use super::{MAX_COLUMNS, invalid, too_many_columns};

/// Names match whatever their letter case.
pub(super) fn name_key(name: &str) -> String {
    name.to_lowercase()
}

/// A header cell as a column name: without the padding around it.
pub(super) fn trim_name(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'))
}

/// Refuses a list of column names that is too long or has a name twice.
pub(super) fn check_names(file: &str, names: &[String]) -> Result<()> {
    if names.len() > MAX_COLUMNS {
        return Err(too_many_columns(file));
    }
    let mut seen = HashMap::with_capacity(names.len());
    for (position, name) in names.iter().enumerate() {
        if let Some(first) = seen.insert(name_key(name), position) {
            return Err(invalid(format!(
                "{file} has the column {} twice (columns {} and {}; letter case does not count); \
                 rename one",
                super::excerpt(name),
                first + 1,
                position + 1
            )));
        }
    }
    Ok(())
}
