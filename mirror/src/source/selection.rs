//! The tables and columns that the user asked for.

use serde::{Deserialize, Serialize};

use super::withheld::Withheld;
use super::{Schemas, SourceTable, is_same_name};

/// Tables are named as [`Schemas`] names them. In the lists, `*` stands for any characters of one
/// name, and a table may have its schema before it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Selection {
    /// Empty for all, those created later included.
    pub tables: Vec<String>,
    /// Each `table` or `table.column`.
    pub excluded: Vec<String>,
    /// Each `table.column` that is mirrored as the source prints it, because it holds values such
    /// as `infinity` that its usual type lacks.
    pub as_text: Vec<String>,
    /// Each `table` or `table.column` that is not to be withheld.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub included: Vec<String>,
    pub schemas: Schemas,
    /// What else may hold excluded values. All clones share it.
    pub withheld: Withheld,
}

impl Selection {
    pub fn has_table(&self, table: &str) -> bool {
        let is_named =
            |pattern: &String| !pattern.contains('*') && self.names_table(pattern, table);
        let is_included = |pattern: &String| self.exclusion_names_table(pattern, table);
        self.lists_table(table)
            && (!self.withheld.has_table(table)
                || self.tables.iter().any(is_named)
                || self.included.iter().any(is_included))
    }

    /// Whether the lists alone select it.
    pub fn lists_table(&self, table: &str) -> bool {
        let is_listed = |pattern: &String| self.names_table(pattern, table);
        (self.tables.is_empty() || self.tables.iter().any(is_listed))
            && self.exclusion_of_table(table).is_none()
    }

    pub fn has_column(&self, table: &str, column: &str) -> bool {
        let is_included = |pattern: &String| self.names_column(pattern, table, column);
        self.exclusion_of_column(table, column).is_none()
            && (!self.withheld.has_column(table, column) || self.included.iter().any(is_included))
    }

    pub fn is_text(&self, table: &str, column: &str) -> bool {
        (self.as_text.iter()).any(|pattern| self.names_column(pattern, table, column))
    }

    /// Whether the user wrote the same lists for both.
    pub fn has_same_lists(&self, other: &Self) -> bool {
        self.lists() == other.lists() && self.schemas == other.schemas
    }

    fn lists(&self) -> [&Vec<String>; 4] {
        [&self.tables, &self.excluded, &self.as_text, &self.included]
    }

    /// Whether a table that was `stored` under `earlier` has the columns and types that this gives
    /// it. `inspected` is the table as the source has it now.
    pub fn keeps_columns(
        &self,
        earlier: &Self,
        stored: &SourceTable,
        inspected: Option<&SourceTable>,
    ) -> bool {
        let (table, withheld) = (&stored.name, earlier.withheld.columns_of(&stored.name));
        let columns = stored
            .columns
            .iter()
            .chain(inspected.iter().flat_map(|it| &it.columns));
        let is_changed = |column: &String| {
            (self.has_column(table, column) && !earlier.has_column(table, column))
                || self.is_text(table, column) != earlier.is_text(table, column)
        };
        (stored.columns.iter()).all(|column| self.has_column(table, &column.name))
            && !columns.map(|it| &it.name).chain(&withheld).any(is_changed)
    }

    pub fn names_table(&self, pattern: &str, name: &str) -> bool {
        let (schema, table) = self.schemas.split(name);
        let is_qualified = |(before, after)| matches(before, schema) && matches(after, table);
        matches(pattern, table) || cuts(pattern).any(is_qualified)
    }

    pub fn names_column(&self, pattern: &str, table: &str, column: &str) -> bool {
        cuts(pattern)
            .any(|(before, after)| matches(after, column) && self.names_table(before, table))
    }

    /// Whether the pattern names columns of `table`, if that has any such.
    pub fn may_name_column(&self, pattern: &str, table: &str) -> bool {
        cuts(pattern).any(|(before, _)| self.names_table(before, table))
    }

    /// `a.b` among the exclusions is a column, and also a table if `a` may be its schema. With one
    /// schema that must be spelt out, so that `*.ssn` is about columns alone.
    pub fn exclusion_names_table(&self, pattern: &str, name: &str) -> bool {
        match self.schemas.all().len() > 1 {
            true => self.names_table(pattern, name),
            false => {
                let schema = self.schemas.split(name).0;
                let is_qualified =
                    |(before, after)| is_same_name(before, schema) && matches(after, name);
                matches(pattern, name) || cuts(pattern).any(is_qualified)
            }
        }
    }

    pub(super) fn exclusion_of_table(&self, table: &str) -> Option<&String> {
        (self.excluded.iter()).find(|pattern| self.exclusion_names_table(pattern, table))
    }

    pub(super) fn exclusion_of_column(&self, table: &str, column: &str) -> Option<&String> {
        (self.excluded.iter()).find(|pattern| self.names_column(pattern, table, column))
    }
}

/// Each way to cut a pattern at a dot. Names may have dots of their own.
fn cuts(pattern: &str) -> impl Iterator<Item = (&str, &str)> {
    let dots = pattern.match_indices('.');
    dots.map(|(at, _)| (&pattern[..at], &pattern[at + 1..]))
}

fn matches(pattern: &str, name: &str) -> bool {
    if !pattern.contains('*') {
        return is_same_name(pattern, name);
    }
    let (pattern, name) = (pattern.to_lowercase(), name.to_lowercase());
    let mut pieces = pattern.split('*');
    let (first, last) = (pieces.next(), pieces.next_back());
    let rest = name.strip_prefix(first.unwrap_or_default());
    let rest = rest.and_then(|rest| rest.strip_suffix(last.unwrap_or_default()));
    let skip = |rest, piece| Some(str::split_once(rest, piece)?.1);
    rest.is_some_and(|rest| pieces.try_fold(rest, skip).is_some())
}
