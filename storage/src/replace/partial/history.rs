//! The stored rows, tombstones and input rows of some keys as one sequence of events, and which
//! event gives each key its value in a column.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;

use super::{no_order, sorted};
use crate::keys::Keys;
use crate::write::Target;
use crate::{Gap, Result};

/// Events are numbered: first the stored rows, then the tombstones, then the input rows.
pub(super) type Event = usize;

/// The columns that tell events apart. Each has all events, except where it says otherwise.
pub(super) struct EventColumns<'a> {
    pub stored_rows: usize,
    pub keys: Vec<ArrayRef>,
    pub versions: Option<ArrayRef>,
    pub input_deletes: &'a BooleanBuffer,
    pub input_order: &'a ArrayRef,
    pub input_positions: &'a ArrayRef,
}

pub(super) struct History {
    pub stored_rows: usize,
    pub first_input: Event,
    /// The number of each event's key.
    pub key_of: Vec<u32>,
    /// By key.
    pub ends: Vec<End>,
    pub versions: Option<ArrayRef>,
    version_keys: Option<Keys>,
    deletes: BooleanBuffer,
    /// All events, the oldest first.
    sequence: Vec<u32>,
    /// For an input row, the delete of another key that came along with it.
    moved_from: HashMap<Event, Event>,
}

/// How the events of one key end.
#[derive(Clone, Copy, Default)]
pub(super) struct End {
    pub last: Event,
    pub last_input: Event,
    pub stored_rows: u32,
    /// Whether a delete follows the stored rows.
    pub is_cleared: bool,
}

/// Where a key's value in one column comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// No event since the last delete gives one.
    Unknown,
    /// It is in the event `row`, and became this key's with the event `since`.
    Given { row: Event, since: Event },
    /// The event `since` moved it from a row that is not at hand.
    Lost { since: Event },
}

impl History {
    /// With `has_moves`, deletes are paired with the rows that they move.
    pub fn new(target: &Target, columns: EventColumns<'_>, has_moves: bool) -> Result<Self> {
        let (keys, by_key) = sorted(target, &columns.keys)?;
        let (stored_rows, first_input) = (
            columns.stored_rows,
            keys.len() - columns.input_deletes.len(),
        );
        let (mut key_of, mut last_key) = (vec![0; keys.len()], 0);
        for pair in by_key.windows(2) {
            let (before, event) = (pair[0] as usize, pair[1] as usize);
            last_key +=
                u32::from(keys.is_null(event) || keys.compare(before, &keys, event).is_ne());
            key_of[event] = last_key;
        }
        let deletes = (0..first_input).map(|event| event >= stored_rows);
        let deletes: BooleanBuffer = deletes.chain(columns.input_deletes.iter()).collect();
        let order = concat(&[&no_order(first_input), columns.input_order])?;
        let mut by_age = vec![order.clone()];
        if let Some(versions) = &columns.versions {
            // As in the write, a delete wins over a row of the same version.
            by_age.insert(0, versions.clone());
            by_age.push(Arc::new(BooleanArray::new(deletes.clone(), None)));
        }
        let before_input = UInt64Array::from(vec![0; first_input]);
        by_age.push(concat(&[&before_input, columns.input_positions])?);
        let version_keys = columns.versions.as_ref().map(std::slice::from_ref);
        let mut history = Self {
            stored_rows,
            first_input,
            key_of,
            ends: vec![End::default(); last_key as usize + 1],
            version_keys: version_keys.map(Keys::for_ordering).transpose()?,
            versions: columns.versions,
            deletes,
            sequence: sorted(target, &by_age)?.1,
            moved_from: HashMap::new(),
        };
        history.find_ends();
        if has_moves {
            history.find_moves(&order);
        }
        Ok(history)
    }

    fn find_ends(&mut self) {
        for event in self.sequence.iter().map(|&event| event as usize) {
            let end = &mut self.ends[self.key_of[event] as usize];
            end.last = event;
            end.is_cleared |= self.deletes.value(event);
            if event < self.stored_rows {
                (end.stored_rows, end.is_cleared) = (end.stored_rows + 1, false);
            } else if event >= self.first_input {
                end.last_input = event;
            }
        }
    }

    fn find_moves(&mut self, order: &ArrayRef) {
        let order = order.as_string_view();
        let change_of = |event| order.value(event).as_bytes().split_last().map(|(_, it)| it);
        let mut delete: Option<Event> = None;
        let inputs = self.sequence.iter().map(|&event| event as usize);
        for event in inputs.filter(|&event| event >= self.first_input) {
            delete = delete.filter(|&delete| change_of(delete) == change_of(event));
            if self.deletes.value(event) {
                // A repeat of a delete finds nothing left to move.
                let repeated = delete.filter(|&other| self.key_of[other] == self.key_of[event]);
                delete = repeated.or(Some(event));
            } else if let Some(found) = delete {
                self.moved_from.insert(event, found);
                // Without an order, only the very next row belongs to the delete.
                delete = change_of(found).and(delete);
            }
        }
    }

    pub fn end_of(&self, event: Event) -> &End {
        &self.ends[self.key_of[event] as usize]
    }

    pub fn is_delete(&self, event: Event) -> bool {
        self.deletes.value(event)
    }

    /// For a table whose versions are text.
    pub fn version_text(&self, event: Event) -> &str {
        let texts = self
            .versions
            .as_ref()
            .and_then(|it| it.as_string_view_opt());
        texts.map_or("", |texts| texts.value(event))
    }

    fn have_one_version(&self, one: Event, other: Event) -> bool {
        let versions = self.version_keys.as_ref();
        versions.is_none_or(|versions| versions.compare(one, versions, other).is_eq())
    }

    /// The source of each key's value. `gap` is asked about input rows. `age` gives the version of
    /// a stored value that is older than its row.
    pub fn sources<'a>(
        &self,
        gap: impl Fn(Event) -> Option<Gap>,
        age: impl Fn(Event) -> Option<&'a str>,
    ) -> Vec<Source> {
        let mut sources = vec![Source::Unknown; self.ends.len()];
        let mut deleted = HashMap::new();
        for event in self.sequence.iter().map(|&event| event as usize) {
            let source = &mut sources[self.key_of[event] as usize];
            let own = Source::Given {
                row: event,
                since: event,
            };
            *source = if self.is_delete(event) {
                if !self.moved_from.is_empty() {
                    deleted.insert(event, *source);
                }
                Source::Unknown
            } else if event < self.stored_rows {
                match (*source, age(event)) {
                    (Source::Given { since, .. } | Source::Lost { since }, Some(age))
                        if self.version_text(since) > age =>
                    {
                        *source
                    }
                    _ => own,
                }
            } else {
                let origin = || deleted.get(self.moved_from.get(&event)?);
                match (gap(event), *source) {
                    (None, _) => own,
                    (Some(Gap::Missing | Gap::Unchanged), before) => before,
                    // The move has been applied before.
                    (Some(Gap::Moved), Source::Given { since, .. })
                        if self.have_one_version(since, event) =>
                    {
                        *source
                    }
                    (Some(Gap::Moved), _) => match origin() {
                        Some(&Source::Given { row, .. })
                            if row >= self.stored_rows || age(row) != Some("") =>
                        {
                            Source::Given { row, since: event }
                        }
                        _ => Source::Lost { since: event },
                    },
                }
            };
        }
        sources
    }
}
