//! Column names: how they are trimmed, compared and checked.

use std::collections::HashSet;

use upfuse_storage::Result;

use super::{InputOptions, MAX_COLUMNS, excerpt, too_many_columns};

/// Names match whatever their letter case.
pub(super) fn name_key(name: &str) -> String {
    name.to_lowercase()
}

/// A header cell as a column name: without the padding around it.
pub(super) fn trim_name(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'))
}

/// The names with their repeats numbered: `a`, `a_1`, `a_2`.
pub(crate) fn distinct_names<'a>(names: impl Iterator<Item = &'a String> + Clone) -> Vec<String> {
    let given: HashSet<String> = names.clone().map(|name| name_key(name)).collect();
    let mut taken = HashSet::new();
    let distinct = |name: &String| {
        if taken.insert(name_key(name)) {
            return name.clone();
        }
        let mut numbered = (1..).map(|number| format!("{name}_{number}"));
        numbered
            .find(|name| !given.contains(&name_key(name)) && taken.insert(name_key(name)))
            .unwrap_or_default()
    };
    names.map(distinct).collect()
}

/// A file's column names, of which there must not be too many, with a note for each repeat.
pub(super) fn distinct_columns(
    file: &str,
    names: Vec<String>,
    options: &InputOptions,
) -> Result<Vec<String>> {
    if names.len() > MAX_COLUMNS {
        return Err(too_many_columns(file));
    }
    let distinct = distinct_names(names.iter());
    for (position, (given, name)) in (1..).zip(names.iter().zip(&distinct)) {
        if given != name {
            options.note(&format!(
                "{file}: column {position} repeats the name {}, and is read as {name}",
                excerpt(given)
            ));
        }
    }
    Ok(distinct)
}
