//! Applying row changes: coalesce them, read what that needs, and write each table once.

use std::collections::BTreeMap;

use arrow::array::BooleanArray;
use upfuse_storage::Result;
use upfuse_storage::replace::{Change, WriteMode, WriteRequest};

use super::cells::{Cells, Row};
use super::coalesce::Coalescer;
use super::log::{self, RowChange, TableLog};
use super::lookup::Lookup;
use super::table::{State, Table};
use super::{Applier, collation, link};
use crate::source::{SourceColumn, TableChanges};

/// Stored rows that changes depend on may take one part in this many of the memory limit.
const STORED_ROWS_SHARE: u64 = 4;
const ROWS_PER_BATCH: usize = 65_536;

/// What one table's write is made of.
#[derive(Default)]
struct Outcome {
    rows: Vec<Row>,
    /// For each row, whether it only deletes its key. Empty if the table has none.
    deletes: Vec<bool>,
    addresses: Vec<u64>,
}

impl Applier {
    /// Applies row changes as one write for each table, unless the stored rows that they depend on
    /// exceed their share of memory.
    pub fn apply(&mut self, changes: Vec<TableChanges>) -> Result<()> {
        let mut logs = Vec::new();
        for changes in changes {
            let Some(followed) = self.followed.tables.get(&changes.table.name) else {
                continue;
            };
            let (ours, theirs) = (&followed.table, &changes.table);
            let types = |column: &SourceColumn| column.column_type.clone();
            let has_types = ours
                .columns
                .iter()
                .map(types)
                .eq(theirs.columns.iter().map(types));
            match has_types && ours.key == theirs.key {
                true => logs.push(TableLog::new(changes)?),
                false => self.invalidate(&theirs.name, "the log has other columns than the mirror"),
            }
        }
        let reached = link::reached_tables(&logs, &self.followed);
        // Under `None` are the tables that actions tie together.
        let mut groups: BTreeMap<Option<String>, Vec<TableLog>> = BTreeMap::new();
        for log in logs {
            let alone = reached.binary_search(&log.table.name).is_err();
            let group = alone.then(|| log.table.name.clone());
            groups.entry(group).or_default().push(log);
        }
        for (alone, logs) in groups {
            let changes = log::in_order(&logs);
            self.counts.changes_read += changes.len() as u64;
            let reached = if alone.is_some() { &[] } else { &reached[..] };
            self.apply_group(&logs, reached, &changes)?;
        }
        Ok(())
    }

    fn apply_group(
        &mut self,
        logs: &[TableLog],
        reached: &[String],
        changes: &[RowChange],
    ) -> Result<()> {
        let mut coalescer = Coalescer::new(logs, reached, &self.followed)?;
        let mut lookup = Lookup {
            transaction: &self.transaction,
            cancel: &self.cancel,
            spare_bytes: (self.transaction.memory_limit() / STORED_ROWS_SHARE) as usize,
            can_split: changes.len() > 1,
        };
        while !coalescer.run_pass(changes) {
            self.cancel.check()?;
            if !lookup.read_missing(&mut coalescer)? {
                drop(coalescer);
                let (first, second) = changes.split_at(changes.len() / 2);
                self.apply_group(logs, reached, first)?;
                return self.apply_group(logs, reached, second);
            }
        }
        for link in coalescer.links.iter().filter(|link| !link.compares_bytes) {
            if !collation::matched_all(&lookup, &coalescer, link)? {
                let parent = &coalescer.tables[link.parent].source.name;
                let reason = format!(
                    "its foreign key to {parent} may have matched text that is spelt differently"
                );
                coalescer.tables[link.child].invalidate(&reason);
            }
        }
        let Coalescer { cells, tables, .. } = &mut coalescer;
        let outcomes = tables
            .iter_mut()
            .map(|table| outcome(&lookup, cells, table));
        let outcomes = outcomes.collect::<Result<Vec<_>>>()?;
        for table in tables.iter() {
            if let Some(reason) = &table.invalidated
                && self.followed.tables.contains_key(&table.source.name)
            {
                self.invalidate(&table.source.name, reason);
            }
        }
        for (table, outcome) in tables.iter().zip(outcomes) {
            if self.followed.tables.contains_key(&table.source.name) {
                self.write(cells, table, outcome)?;
            }
        }
        Ok(())
    }

    fn write(&mut self, cells: &Cells, table: &Table, outcome: Outcome) -> Result<()> {
        let Outcome {
            rows,
            deletes,
            addresses,
        } = outcome;
        if rows.is_empty() && addresses.is_empty() {
            return Ok(());
        }
        self.counts.rows_written += (rows.len() + addresses.len()) as u64;
        self.counts.writes += 1;
        let request = WriteRequest {
            mode: match table.has_key() {
                true => WriteMode::Replace { keys: Vec::new() },
                false => WriteMode::Insert,
            },
            cancel: self.cancel.clone(),
            statement: "MIRROR".into(),
            ..WriteRequest::default()
        };
        let removal = (!addresses.is_empty()).then(|| Change {
            remove: Some(addresses.into()),
            ..Change::default()
        });
        let mut deletes = deletes.chunks(ROWS_PER_BATCH);
        let additions = rows.chunks(ROWS_PER_BATCH).map(|rows| {
            Ok(Change {
                rows: Some(cells.gather(rows, table.source.columns.iter().enumerate())?),
                delete_when: deletes
                    .next()
                    .map(|flags| BooleanArray::from(flags.to_vec())),
                remove: None,
            })
        });
        let mut input = removal.map(Ok).into_iter().chain(additions);
        self.transaction.write(&table.name, &request, &mut input)?;
        Ok(())
    }
}

fn outcome(lookup: &Lookup, cells: &Cells, table: &mut Table) -> Result<Outcome> {
    let mut outcome = Outcome::default();
    if table.invalidated.is_some() {
        return Ok(outcome);
    }
    let (mut removed, mut copies) = (Vec::new(), Vec::new());
    for &state in &table.states {
        match state {
            State::Untouched => {}
            State::Live(row) | State::Gone(row) => {
                outcome.rows.push(row);
                outcome.deletes.push(matches!(state, State::Gone(_)));
            }
            State::Surplus(row, surplus @ 0..) => {
                outcome
                    .rows
                    .extend(std::iter::repeat_n(row, surplus as usize));
            }
            State::Surplus(row, lack) => {
                removed.push(row);
                copies.push(lack.unsigned_abs());
            }
        }
    }
    if !removed.is_empty() {
        let removed = cells.gather(&removed, table.source.columns.iter().enumerate())?;
        match lookup.addresses(table, &removed, copies)? {
            Some(addresses) => outcome.addresses = addresses,
            None => table.invalidate("the log removes a row that the mirror does not have"),
        }
    }
    Ok(outcome)
}
