//! What is known of one table's columns, and how much another table looks like it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Tables of unrelated names often share a few columns, such as `id` and `created_at`.
const MIN_TELLING_COLUMNS: usize = 4;

/// Names are in lower case. A *cause* is the exclusion, as the user wrote it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Shape {
    /// The source's number for the table, which a rename keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    /// Its columns when it was last seen, with the source's numbers for them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub columns: Columns,
    /// The names under which it has held excluded values, each with the cause.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub hidden: BTreeMap<String, String>,
    /// The cause, if all of it is excluded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whole: Option<String>,
    /// The columns that have been let through.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub passed: BTreeSet<String>,
}

pub(crate) type Columns = BTreeMap<String, Option<i64>>;

/// How the name of one table stands to that of another.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Naming {
    Unrelated,
    /// As `_users_gho` and `users_2024` are to `users`.
    Derived,
    Same,
}

impl Naming {
    pub fn of(name: &str, original: &str) -> Self {
        let is_word = |(at, _): (usize, &str)| {
            !name[..at].ends_with(char::is_alphabetic)
                && !name[at + original.len()..].starts_with(char::is_alphabetic)
        };
        match name.match_indices(original).any(is_word) {
            true => Self::Derived,
            false => Self::Unrelated,
        }
    }
}

impl Shape {
    pub fn is_guarded(&self) -> bool {
        self.whole.is_some() || !self.hidden.is_empty()
    }

    /// In thousandths, more for a closer match. `None` unless a table with `columns` may be a copy
    /// of this one.
    pub fn likeness(&self, columns: &Columns, naming: Naming) -> Option<usize> {
        let open = || (self.columns.keys()).filter(|name| !self.hidden.contains_key(*name));
        let (theirs, shared) = (
            open().count(),
            open().filter(|name| columns.contains_key(*name)).count(),
        );
        let common = (self.columns.keys()).filter(|name| columns.contains_key(*name));
        let common = common.count();
        let either = self.columns.len() + columns.len() - common;
        let is_alike = (common == either && common > 1)
            || (shared >= MIN_TELLING_COLUMNS
                && 4 * shared >= 3 * theirs
                && 4 * common >= 3 * columns.len());
        let is_similar = common > 0 && 3 * shared >= 2 * theirs && 2 * common >= columns.len();
        let bonus = match naming {
            Naming::Same => 600,
            Naming::Derived if is_alike || is_similar => 500,
            Naming::Unrelated if is_alike => 0,
            _ => return None,
        };
        Some(bonus + 1000 * common / either.max(1))
    }

    /// The cause of an excluded column that `columns` lacks, and so may have under another name.
    pub fn cause_of_missing(&self, columns: &Columns) -> Option<&String> {
        let missing = (self.columns.keys()).filter(|name| !columns.contains_key(*name));
        missing.filter_map(|name| self.hidden.get(name)).next()
    }

    /// The cause, if the column of this number was excluded under its last name.
    pub fn cause_of_number(&self, number: Option<i64>) -> Option<&String> {
        let mut columns = self.columns.iter();
        let (name, _) = columns.find(|(_, other)| number.is_some() && **other == number)?;
        self.hidden.get(name)
    }
}
