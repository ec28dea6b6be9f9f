//! Names that the planner makes up. They hold a control character, so they differ from the user's.

/// Separates a name from the number that makes it unique.
const SEPARATOR: char = '\u{1f}';

pub(crate) fn internal_name(name: &str, number: usize) -> String {
    format!("{name}{SEPARATOR}{number}")
}

pub(crate) fn is_internal_name(name: &str) -> bool {
    name.contains(SEPARATOR)
}

/// The name from which [`internal_name`] made `name`. Other names stay as they are.
pub(crate) fn original_name(name: &str) -> &str {
    name.split(SEPARATOR).next().unwrap_or(name)
}
