//! One table while changes are coalesced: what is known to be stored, and each row's last state.

use std::sync::Arc;

use upfuse_storage::TableName;

use super::FollowedTable;
use super::cells::{Cells, Row};
use super::values::{Dictionary, Zeros};
use crate::source::SourceTable;

/// How much of some stored rows has been read.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Extent {
    #[default]
    Nothing,
    /// The columns of keys and foreign keys, which are all that a delete needs.
    Keys,
    Whole,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Stored {
    pub extent: Extent,
    pub row: Option<Row>,
    pub copies: i64,
}

#[derive(Clone, Copy)]
pub(super) enum State {
    Untouched,
    Live(Row),
    /// The row gives the key.
    Gone(Row),
    /// In a table with no key: how many more such rows there are than are stored.
    Surplus(Row, i64),
}

/// Rows are known by their *identity*: a number for their key, or for all of their values if the
/// table has no key.
pub(super) struct Table {
    pub source: Arc<SourceTable>,
    pub name: TableName,
    pub is_replaying: bool,
    /// The links in which it is the child.
    pub to_parents: Vec<usize>,
    /// The links in which it is the parent.
    pub to_children: Vec<usize>,
    identifying: Vec<usize>,
    pub identities: Dictionary,
    /// By identity, as far as any was looked up.
    pub stored: Vec<Stored>,
    /// By identity.
    pub states: Vec<State>,
    /// The identities whose stored rows this pass needed and lacked, each with a row of that key.
    pub missing: Vec<(usize, Row)>,
    /// Why this pass could not be exact.
    pub invalidated: Option<String>,
    scratch: Vec<u8>,
}

impl Table {
    pub fn new(followed: &FollowedTable) -> Self {
        let source = followed.table.clone();
        Self {
            name: followed.name.clone(),
            is_replaying: followed.is_replaying,
            to_parents: Vec::new(),
            to_children: Vec::new(),
            identifying: match source.key.is_empty() {
                true => (0..source.columns.len()).collect(),
                false => source.key.clone(),
            },
            identities: Dictionary::default(),
            stored: Vec::new(),
            states: Vec::new(),
            missing: Vec::new(),
            invalidated: None,
            scratch: Vec::new(),
            source,
        }
    }

    pub fn has_key(&self) -> bool {
        !self.source.key.is_empty()
    }

    pub fn start_pass(&mut self) {
        self.states.fill(State::Untouched);
        self.missing.clear();
        self.invalidated = None;
    }

    #[cold]
    pub fn invalidate(&mut self, reason: &str) {
        self.invalidated.get_or_insert_with(|| reason.to_owned());
    }

    #[inline]
    pub fn identify(&mut self, cells: &Cells, row: Row) -> usize {
        let zeros = match self.has_key() {
            true => Zeros::Equal,
            false => Zeros::Distinct,
        };
        cells.encode(row, &self.identifying, zeros, &mut self.scratch);
        let identity = self.identities.add(&self.scratch);
        if identity == self.states.len() {
            self.states.push(State::Untouched);
        }
        identity
    }

    pub fn stored_mut(&mut self, identity: usize) -> &mut Stored {
        if identity >= self.stored.len() {
            self.stored.resize(self.states.len(), Stored::default());
        }
        &mut self.stored[identity]
    }

    fn stored(&self, identity: usize) -> Stored {
        self.stored.get(identity).copied().unwrap_or_default()
    }

    /// The row as it is now, and how many of it there are, as far as stored rows have been read.
    pub fn present(&self, identity: usize) -> Option<(Row, i64)> {
        let stored = self.stored(identity);
        let (row, copies) = match self.states[identity] {
            State::Untouched => (stored.row?, stored.copies),
            State::Live(row) => (row, 1),
            State::Gone(_) => return None,
            State::Surplus(row, surplus) => (row, stored.copies + surplus),
        };
        (copies > 0).then_some((row, copies))
    }

    /// All of the present row with the key of `key`. If there is none, the table is invalidated or
    /// the row is noted as missing.
    pub fn whole_row(&mut self, identity: usize, key: Row) -> Option<Row> {
        if matches!(self.states[identity], State::Untouched) {
            if self.is_replaying {
                self.invalidate(
                    "the log gave only part of a row while the copy was being caught up",
                );
                return None;
            }
            if self.stored(identity).extent < Extent::Whole {
                self.missing.push((identity, key));
                return None;
            }
        }
        let present = self.present(identity);
        if present.is_none() {
            self.invalidate("the log changes a row that the mirror does not have");
        }
        present.map(|(row, _)| row)
    }

    /// Adds copies of a row, or with a negative count removes them.
    #[inline]
    pub fn count(&mut self, identity: usize, row: Row, copies: i64) {
        self.states[identity] = match self.states[identity] {
            _ if self.has_key() && copies > 0 => State::Live(row),
            _ if self.has_key() => State::Gone(row),
            State::Surplus(_, surplus) => State::Surplus(row, surplus + copies),
            _ => State::Surplus(row, copies),
        };
    }
}
