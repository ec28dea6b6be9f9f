//! Follows excluded values into tables and columns that the exclusions do not name.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use upfuse_storage::util::lock;

use super::Selection;

/// Names are in lower case.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Withheld {
    #[serde(skip)]
    places: Arc<Mutex<BTreeSet<(String, Option<String>)>>>,
}

impl Withheld {
    pub(super) fn has_table(&self, table: &str) -> bool {
        lock(&self.places).contains(&(table.to_lowercase(), None))
    }

    pub(super) fn has_column(&self, table: &str, column: &str) -> bool {
        lock(&self.places).contains(&(table.to_lowercase(), Some(column.to_lowercase())))
    }

    fn add(&self, table: &str, column: Option<&str>) {
        lock(&self.places).insert((table.to_lowercase(), column.map(str::to_lowercase)));
    }
}

impl Selection {
    /// A source shows each definition that it reads, with all columns, before it asks `has_table`
    /// or `has_column` about it. `id` and the columns' numbers are those that a rename keeps, if
    /// the source has any.
    pub fn notice<'a>(
        &self,
        table: &str,
        _id: Option<u64>,
        columns: impl IntoIterator<Item = (&'a str, Option<i64>)>,
    ) {
        for (column, _) in columns {
            if self.excludes_column(table, column) {
                self.withheld.add(table, Some(column));
            }
        }
    }

    /// The table `to` has or may get the rows of `from`: it is `from` renamed, is made like it, or
    /// takes it as a partition. Either may be unselected.
    pub fn notice_heir(&self, from: &str, to: &str) {
        if self.excludes_table(from) || self.withheld.has_table(from) {
            self.withheld.add(to, None);
        }
    }

    /// A statement renames columns of `table`, each from its first name to its second, all at once.
    pub fn notice_renames(&self, table: &str, renames: &[(&str, &str)]) {
        let excluded = renames
            .iter()
            .filter(|(old, _)| !self.has_column(table, old));
        for (_, new) in excluded.collect::<Vec<_>>() {
            self.withheld.add(table, Some(new));
        }
    }
}
