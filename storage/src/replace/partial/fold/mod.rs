//! Turns a chunk that holds all input rows of its keys into complete rows.

mod refusals;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray};
use arrow::compute::{concat, interleave};
use arrow::datatypes::UInt8Type;

use self::refusals::with_setting;
use super::history::{End, Event, EventColumns, History, Source};
use super::stored::{Scanner, rows_with_keys};
use super::{Completion, Layout};
use crate::replace::input::Rules;
use crate::write::Target;
use crate::{ColumnType, Error, Gap, MissingValues, Result};

/// By column name, the version of each value that is older than its row; empty if none is known.
type Ages = BTreeMap<String, String>;

pub(super) struct Folder<'a> {
    rules: &'a Rules,
    target: &'a Target,
    rows: Scanner<'a>,
    tombstones: Option<Scanner<'a>>,
    completion: &'a Completion,
    layout: Layout,
    /// The key's columns, then the version's. A tombstone has just these.
    identifying: Vec<usize>,
    /// The columns whose values may come from another row.
    folded: Vec<usize>,
    /// Those that are read from stored rows, starting with the identifying ones.
    read: Vec<usize>,
}

/// One chunk, and what is stored for its keys.
struct Chunk<'a> {
    folder: &'a Folder<'a>,
    input: &'a [ArrayRef],
    stored: RecordBatch,
    /// By stored row, if the table notes ages.
    ages: Vec<Ages>,
    history: History,
}

impl<'a> Folder<'a> {
    pub fn new(
        rules: &'a Rules,
        target: &'a Target,
        rows: Scanner<'a>,
        tombstones: Option<Scanner<'a>>,
        completion: &'a Completion,
    ) -> Result<Self> {
        let columns = &rules.schema.columns;
        let version = rules.schema.positions(rules.version.as_slice())?;
        let identifying = [&rules.key_positions[..], &version].concat();
        let has_type = |column: Option<&usize>, wanted| {
            let column = column.and_then(|&column| columns.get(column));
            column.is_some_and(|column| column.column_type == wanted)
        };
        let can_note_ages = has_type(completion.ages.as_ref(), ColumnType::Json)
            && has_type(version.first(), ColumnType::String);
        if !rules.replaces || completion.ages.is_some() && !can_note_ages {
            return Err(Error::invalid(
                "only a REPLACE can leave values out, and only versions of text can be noted as JSON",
            ));
        }
        // Any value of a stored row may be noted as older.
        let folded = (0..columns.len()).filter(|column| match completion.ages {
            _ if identifying.contains(column) => false,
            Some(ages) => *column != ages,
            None => completion.columns.contains(column),
        });
        let folded: Vec<_> = folded.collect();
        Ok(Self {
            rules,
            target,
            rows,
            tombstones,
            completion,
            layout: Layout::of(rules),
            read: [&identifying[..], &folded, completion.ages.as_slice()].concat(),
            identifying,
            folded,
        })
    }

    /// Gives the table's columns, the delete flags and the input positions.
    pub fn fold(&self, input: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let chunk = self.chunk(input)?;
        let Some(&version) = self.identifying.get(self.rules.key_positions.len()) else {
            return chunk.fold();
        };
        let Some(versions) = chunk.kept_versions(version)? else {
            return chunk.require_versions(version)?.fold();
        };
        drop(chunk);
        let mut input = input.to_vec();
        input[version] = versions;
        self.chunk(&input)?.require_versions(version)?.fold()
    }

    fn chunk<'c>(&'c self, input: &'c [ArrayRef]) -> Result<Chunk<'c>> {
        let (target, key, layout) = (self.target, &self.rules.key_positions, self.layout);
        let keys: Vec<_> = key.iter().map(|&column| input[column].clone()).collect();
        let stored = rows_with_keys(self.rules, target, self.rows, &keys, &self.read)?;
        let leading: Vec<_> = (0..self.identifying.len()).collect();
        let tombstones = self
            .tombstones
            .map(|tombstones| rows_with_keys(self.rules, target, tombstones, &keys, &leading));
        let tombstones = tombstones.transpose()?;
        let of_all_events = |(number, &column): (usize, &usize)| {
            let mut parts = vec![stored.column(number).as_ref()];
            parts.extend(tombstones.iter().map(|rows| rows.column(number).as_ref()));
            parts.push(input[column].as_ref());
            Ok(concat(&parts)?)
        };
        let identifying = self.identifying.iter().enumerate().map(of_all_events);
        let mut keys = identifying.collect::<Result<Vec<_>>>()?;
        let columns = EventColumns {
            stored_rows: stored.num_rows(),
            versions: self.rules.version.and_then(|_| keys.pop()),
            keys,
            input_deletes: input[layout.deletes].as_boolean().values(),
            input_order: &input[layout.order],
            input_positions: &input[layout.positions],
        };
        let mut gaps = input[layout.first_gaps..].iter().map(gap_bytes);
        let has_moves = gaps.any(|gaps| gaps.contains(&(Gap::Moved as u8)));
        let noted = self.completion.ages.and(stored.columns().last());
        let noted = noted.into_iter().flat_map(|ages| ages.as_string_view());
        // Notes that are not ours leave each value as old as its row.
        let parse = |json: Option<&str>| serde_json::from_str::<Ages>(json?).ok();
        Ok(Chunk {
            folder: self,
            input,
            ages: noted.map(|json| parse(json).unwrap_or_default()).collect(),
            history: History::new(target, columns, has_moves)?,
            stored,
        })
    }
}

impl Chunk<'_> {
    fn fold(&self) -> Result<Vec<ArrayRef>> {
        let (folder, history) = (self.folder, &self.history);
        // For each key, the event that gives what no gap concerns.
        let mut bases: Vec<Event> = history.ends.iter().map(|end| end.last_input).collect();
        let mut output = self.input[..=folder.layout.positions].to_vec();
        let mut ages = vec![Ages::new(); folder.completion.ages.map_or(0, |_| bases.len())];
        for &column in &folder.folded {
            folder.target.cancel.check()?;
            let sources = self.sources(column)?;
            let name = &folder.rules.schema.columns[column].name;
            for (key, (end, &source)) in history.ends.iter().zip(&sources).enumerate() {
                if folder.completion.ages.is_none() || history.is_delete(end.last) {
                    continue;
                }
                // A late row amends the stored one, which is written again under its own version.
                let is_late = matches!(source, Source::Given { since, .. } if since != end.last);
                if is_late && end.last < history.stored_rows {
                    bases[key] = end.last;
                }
                let age = match source {
                    Source::Given { since, .. } => self
                        .age(since, name)
                        .unwrap_or_else(|| history.version_text(since)),
                    Source::Lost { since } => history.version_text(since),
                    Source::Unknown => "",
                };
                if age != history.version_text(end.last) {
                    ages[key].insert(name.clone(), age.to_owned());
                }
            }
            output[column] = self.gather(column, |key| match sources[key] {
                Source::Given { row, .. } => row,
                _ => history.ends[key].last_input,
            })?;
        }
        let is_own_base = |event| bases[history.key_of[event] as usize] == event;
        if !(history.first_input..history.key_of.len()).all(is_own_base) {
            for (column, values) in output[..folder.layout.deletes].iter_mut().enumerate() {
                if !folder.folded.contains(&column) {
                    *values = self.gather(column, |key| bases[key])?;
                }
            }
        }
        if let Some(column) = folder.completion.ages {
            let json = |ages: &Ages| {
                serde_json::to_string(ages)
                    .ok()
                    .filter(|_| !ages.is_empty())
            };
            let texts: StringViewArray = self.input_keys().map(|key| json(&ages[key])).collect();
            output[column] = Arc::new(texts);
        }
        // A row that loses to a tombstone needs no values either.
        let deletes =
            |key: usize| history.is_delete(bases[key]) || history.is_delete(history.ends[key].last);
        let deletes = self.input_keys().map(deletes).collect();
        output[folder.layout.deletes] = Arc::new(BooleanArray::new(deletes, None));
        Ok(output)
    }

    fn gaps(&self, column: usize) -> Option<&[u8]> {
        let Folder {
            completion, layout, ..
        } = self.folder;
        let number = completion.columns.iter().position(|&it| it == column)?;
        Some(gap_bytes(&self.input[layout.first_gaps + number]))
    }

    /// The input's versions, with the stored one where a row leaves its own out to keep that.
    fn kept_versions(&self, column: usize) -> Result<Option<ArrayRef>> {
        let keeps = self.folder.rules.settings.missing_values == MissingValues::Keep;
        let (true, Some(gaps), Some(stored)) =
            (keeps, self.gaps(column), self.stored_values(column))
        else {
            return Ok(None);
        };
        let mut stored_row = vec![None; self.history.ends.len()];
        for row in 0..self.history.stored_rows {
            stored_row[self.history.key_of[row] as usize] = Some(row);
        }
        let place = |(row, key): (usize, usize)| match stored_row[key] {
            Some(stored) if gaps[row] != 0 => (1, stored),
            _ => (0, row),
        };
        let places: Vec<_> = self.input_keys().enumerate().map(place).collect();
        Ok(Some(interleave(&[&self.input[column], stored], &places)?))
    }

    fn input_keys(&self) -> impl Iterator<Item = usize> {
        let keys = &self.history.key_of[self.history.first_input..];
        keys.iter().map(|&key| key as usize)
    }

    fn age(&self, event: Event, column: &str) -> Option<&str> {
        self.ages.get(event)?.get(column).map(String::as_str)
    }

    fn stored_values(&self, column: usize) -> Option<&ArrayRef> {
        let number = self.folder.read.iter().position(|&read| read == column)?;
        Some(self.stored.column(number))
    }

    /// For each input row, the value that `column` has in the event that its key takes it from.
    fn gather(&self, column: usize, event_of: impl Fn(usize) -> Event) -> Result<ArrayRef> {
        let place = |event: Event| match event.checked_sub(self.history.first_input) {
            Some(row) => (0, row),
            None => (1, event),
        };
        let places: Vec<_> = self.input_keys().map(event_of).map(place).collect();
        let arrays = std::iter::once(&self.input[column]).chain(self.stored_values(column));
        let arrays: Vec<&dyn Array> = arrays.map(AsRef::as_ref).collect();
        Ok(interleave(&arrays, &places)?)
    }

    /// The source of each key's value in `column`, unless one is unclear or would be lost.
    fn sources(&self, column: usize) -> Result<Vec<Source>> {
        let (folder, history) = (self.folder, &self.history);
        let (name, missing) = (
            &folder.rules.schema.columns[column].name,
            folder.rules.settings.missing_values,
        );
        let gaps = self.gaps(column);
        let gap = |event: Event| {
            let byte = gaps?[event.checked_sub(history.first_input)?];
            let all = [Gap::Missing, Gap::Unchanged, Gap::Moved];
            all.into_iter().find(|&gap| gap as u8 == byte)
        };
        if missing == MissingValues::Error {
            // A stored value is at risk if the last row of its key leaves it out.
            let resets = |end: &End| !end.is_cleared && gap(end.last) == Some(Gap::Missing);
            let stored = (0..history.stored_rows).filter(|&row| resets(history.end_of(row)));
            let mut at_risk: Vec<_> = stored.map(|row| (row, history.end_of(row).last)).collect();
            // So is the value of an earlier input row, as it would be had that been stored first.
            if gaps.is_some() && self.input[column].len() > history.ends.len() {
                let kept = history.sources(gap, |event| self.age(event, name));
                for (end, source) in history.ends.iter().zip(kept) {
                    if let Source::Given { row, .. } = source
                        && row >= history.first_input
                        && gap(end.last) == Some(Gap::Missing)
                    {
                        at_risk.push((row, end.last));
                    }
                }
            }
            self.refuse_losses(column, &at_risk)?;
        }
        let keeps = |gap: &Gap| *gap != Gap::Missing || missing == MissingValues::Keep;
        let sources = history.sources(
            |event| gap(event).filter(keeps),
            |event| self.age(event, name),
        );
        for (end, source) in history.ends.iter().zip(&sources) {
            match *source {
                Source::Given { row, .. } if row < history.stored_rows && end.stored_rows > 1 => {
                    return Err(self.refusal(end.last_input, |key| {
                        format!(
                            "table {} has several rows with the key {key}, so the values to keep \
                             are unclear; MERGE can update each of them",
                            folder.rules.table
                        )
                    }));
                }
                Source::Lost { since } if missing != MissingValues::Reset => {
                    let error = self.refusal(since, |key| {
                        format!(
                            "the key {key} takes its value of {name} from the key that it had \
                             before, and that row is not at hand; apply the earlier changes and \
                             the delete together with this one, or give up the value with "
                        )
                    });
                    return Err(with_setting(error, "reset"));
                }
                _ => {}
            }
        }
        Ok(sources)
    }
}

fn gap_bytes(gaps: &ArrayRef) -> &[u8] {
    gaps.as_primitive::<UInt8Type>().values()
}
