//! The statements that a simulated process runs, each with its effect on the model.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use upfuse_storage::arrow::array::{BooleanArray, UInt64Array};
use upfuse_storage::maintain::VacuumRequest;
use upfuse_storage::replace::{Change, WriteMode};
use upfuse_storage::scan::ScanColumn;
use upfuse_storage::transaction::{At, TableState, Transaction};
use upfuse_storage::{Cancel, Database, Error, ErrorKind, Result, Strategy, WriteSettings};

use super::PlantedBug;
use super::host::Host;
use super::model::State;
use super::reading::Query;
use crate::support::{self, HOUR_US, Rows, TEXT_KEYED, rows_of, scan};

pub const NUMBERS: &str = "numbers";
pub const TABLES: [&str; 2] = [NUMBERS, TEXT_KEYED];
pub const KEYS: i64 = 80;
/// Small, so that a table of few rows has enough blocks for upkeep and segments.
pub const BLOCK_ROWS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Create,
    Replace,
    Insert,
    Increment,
    Summarize,
    Update,
    UpdateMany,
    Move,
    Truncate,
    Flashback,
    Drop,
    Undrop,
    Compact,
    Recluster,
    Vacuum,
    Read,
    ReadPast,
    ReadAcrossVacuum,
}

impl Kind {
    pub const WEIGHTS: [(Self, usize); 18] = [
        (Self::Create, 1),
        (Self::Replace, 16),
        (Self::Insert, 3),
        (Self::Increment, 10),
        (Self::Summarize, 10),
        (Self::Update, 6),
        (Self::UpdateMany, 3),
        (Self::Move, 4),
        (Self::Truncate, 1),
        (Self::Flashback, 2),
        (Self::Drop, 1),
        (Self::Undrop, 1),
        (Self::Compact, 1),
        (Self::Recluster, 1),
        (Self::Vacuum, 10),
        (Self::Read, 3),
        (Self::ReadPast, 1),
        (Self::ReadAcrossVacuum, 1),
    ];
}

/// One statement being run.
pub struct Statement<'a> {
    pub host: &'a Host,
    pub database: &'a Database,
    pub random: &'a mut Rng,
    pub number: usize,
}

impl Statement<'_> {
    pub fn run(&mut self, kind: Kind) -> Result<()> {
        let table = TABLES[usize::from(self.random.u8(..3) == 0)];
        let transaction = self.database.begin()?;
        match kind {
            Kind::Create => self.create(&transaction)?,
            Kind::Replace => return self.replace(&transaction, table),
            Kind::Insert => self.insert(&transaction, table)?,
            Kind::Increment => self.increment(&transaction, table)?,
            Kind::Summarize => self.summarize(&transaction, table)?,
            Kind::Update => self.update(&transaction, table)?,
            Kind::UpdateMany => return self.update_many(transaction),
            Kind::Move => self.move_row(&transaction)?,
            Kind::Truncate => {
                self.expect(|state| state.tables.get_mut(TEXT_KEYED).map(Rows::clear));
                transaction.truncate_table(&TEXT_KEYED.into())?;
            }
            Kind::Flashback => self.flashback(&transaction, table)?,
            Kind::Drop => {
                self.expect(|state| {
                    state.dropped.push(state.tables.remove(TEXT_KEYED)?);
                    Some(())
                });
                transaction.drop_table(&TEXT_KEYED.into())?;
            }
            Kind::Undrop => {
                self.expect(|state| {
                    let before = state.tables.insert(TEXT_KEYED, state.dropped.pop()?);
                    before.is_none().then_some(())
                });
                transaction.undrop_table(&TEXT_KEYED.into())?;
            }
            Kind::Compact | Kind::Recluster => {
                self.expect_table(table);
                let reorganize = match kind {
                    Kind::Compact => Transaction::compact,
                    _ => Transaction::recluster,
                };
                reorganize(&transaction, &table.into(), &Cancel::default())?;
            }
            Kind::Vacuum => {
                drop(transaction);
                return self.vacuum(table);
            }
            Kind::Read => self.read(&transaction)?,
            Kind::ReadPast => {
                self.expect_table(table);
                let past = self.past(&transaction, table)?;
                self.read_at_its_commit(&past)?;
            }
            Kind::ReadAcrossVacuum => {
                let change = Rows::from([(0, self.random.i64(..) >> 1)]);
                let (writer, settings) = (self.database.begin()?, self.settings());
                self.expect_replaced(table, &change);
                support::replace(&writer, table, &settings, &change)?;
                writer.commit()?;
                drop(writer);
                // From here on nothing may be reported as the write's failure.
                let _ = self.vacuum_retaining(None, 0);
                let read = self.read(&transaction);
                super::oracle::read_across_vacuum(self, read);
            }
        }
        transaction.commit().map(drop)
    }

    pub fn expect(&self, effect: impl Fn(&mut State) -> Option<()> + Send + Sync + 'static) {
        let model = &mut self.host.world().model;
        model.give_effect(self.number, Arc::new(effect));
    }

    fn expect_table(&self, table: &'static str) {
        self.expect(move |state| state.tables.get(table).map(drop));
    }

    fn expect_replaced(&self, table: &'static str, rows: &Rows) {
        let rows = rows.clone();
        self.expect(move |state| state.tables.get_mut(table).map(|old| old.extend(&rows)));
    }

    pub fn settings(&mut self) -> WriteSettings {
        let mut settings = WriteSettings::default();
        let strategies = [Strategy::Auto, Strategy::Rewrite, Strategy::Mask];
        settings.strategy = strategies[self.random.usize(..3)];
        settings
    }

    pub fn some_rows(&mut self, most: usize) -> Rows {
        // A narrow range makes writers meet in the same blocks.
        let keys = if self.random.bool() { 10 } else { KEYS };
        let count = self.random.usize(1..=most);
        let row = |_| (self.random.i64(0..keys), self.random.i64(0..1 << 40));
        (0..count).map(row).collect()
    }

    fn create(&mut self, transaction: &Transaction) -> Result<()> {
        let is_missing = |table: &&str| transaction.entry(&(*table).into()).is_none();
        let table = TABLES.into_iter().find(is_missing).unwrap_or(TEXT_KEYED);
        self.expect(move |state| {
            let before = state.tables.insert(table, Rows::new());
            before.is_none().then_some(())
        });
        transaction.create_table(&table.into(), &support::definition(table, BLOCK_ROWS))
    }

    fn replace(&mut self, transaction: &Transaction, table: &'static str) -> Result<()> {
        let rows = self.some_rows(6);
        let is_deleted = |value: &i64| value % 5 == 0;
        let change = Change {
            delete_when: Some(BooleanArray::from_iter(rows.values().map(is_deleted))),
            ..support::batch(table, &rows).into()
        };
        let given = rows.clone();
        self.expect(move |state| {
            let table = state.tables.get_mut(table)?;
            table.extend(&given);
            table.retain(|key, _| !given.get(key).is_some_and(is_deleted));
            Some(())
        });
        let mode = WriteMode::Replace { keys: Vec::new() };
        support::write(transaction, table, mode, &self.settings(), change)?;
        let report = transaction.commit()?.remove(0);
        let mut world = self.host.world();
        if world.processes[self.host.process].is_killed {
            return Ok(());
        }
        let before = world.model.state_before(self.number);
        let Some(before) = before.and_then(|state| state.tables.get(table)) else {
            return Ok(());
        };
        let stored = rows.keys().filter(|key| before.contains_key(key)).count();
        if report.rows_replaced + report.rows_deleted != stored as u64 {
            world.judge(Err(format!("{stored} rows matched, but: {report:?}")));
        }
        Ok(())
    }

    fn insert(&mut self, transaction: &Transaction, table: &'static str) -> Result<()> {
        let rows = self.some_rows(2);
        let change = support::batch(table, &rows).into();
        self.expect(move |state| {
            let table = state.tables.get_mut(table)?;
            let mut rows = rows.iter();
            rows.all(|(key, value)| table.insert(*key, *value).is_none())
                .then_some(())
        });
        let settings = self.settings();
        support::write(transaction, table, WriteMode::Insert, &settings, change).map(drop)
    }

    fn increment(&mut self, transaction: &Transaction, table: &'static str) -> Result<()> {
        let key = self.random.i64(0..2);
        self.expect(move |state| {
            *state.tables.get_mut(table)?.entry(key).or_default() += 1;
            Some(())
        });
        let state = transaction.table(&table.into())?;
        if self.host.world().plant != Some(PlantedBug::SkipConflictCheck) {
            transaction.note_read(&state);
        }
        let found = scan(&state, ScanColumn::Column(1), Some(&[(key, 0)].into()))?;
        let row = [(key, found.get(&key).unwrap_or(&0) + 1)].into();
        support::replace(transaction, table, &self.settings(), &row).map(drop)
    }

    /// Deletes rows from one table and puts them into the other, in one commit.
    fn move_row(&mut self, transaction: &Transaction) -> Result<()> {
        let (keys, settings) = (self.some_rows(3), self.settings());
        let wanted = keys.clone();
        self.expect(move |state| {
            let from = state.tables.get_mut(NUMBERS)?;
            let moved = from.extract_if(.., |key, _| wanted.contains_key(key));
            let moved: Rows = moved.collect();
            state.tables.get_mut(TEXT_KEYED).map(|to| to.extend(moved))
        });
        let query = Query::Keys(keys.clone());
        (self.host.world().model).give_query(self.number, NUMBERS, query);
        let state = transaction.tracking(transaction.table(&NUMBERS.into())?);
        let moved = scan(&state, ScanColumn::Column(1), Some(&keys))?;
        let addresses = scan(&state, ScanColumn::RowAddress, Some(&keys))?.into_values();
        let removal = Change {
            remove: Some(UInt64Array::from_iter(addresses.map(|at| at as u64))),
            ..Change::default()
        };
        support::write(transaction, NUMBERS, WriteMode::Insert, &settings, removal)?;
        support::replace(transaction, TEXT_KEYED, &settings, &moved).map(drop)
    }

    fn past(&mut self, transaction: &Transaction, table: &str) -> Result<TableState> {
        let history = transaction.history(&table.into())?;
        let none = || Error::new(ErrorKind::Internal, "a table has no snapshot");
        self.random.choice(history).ok_or_else(none)
    }

    fn flashback(&mut self, transaction: &Transaction, table: &'static str) -> Result<()> {
        self.expect_table(table);
        let past = self.past(transaction, table)?.info();
        let states = self.host.world().model.states.clone();
        self.expect(move |state| {
            let then = states.get(past.commit as usize)?.tables.get(table)?;
            state.tables.insert(table, then.clone()).map(drop)
        });
        transaction.flashback(&table.into(), &At::Snapshot(past.id))
    }

    fn vacuum(&mut self, table: &'static str) -> Result<()> {
        let only = (self.random.u8(..4) == 0).then_some(table);
        let retention_us = [0, 0, 0, 150_000, 24 * HOUR_US][self.random.usize(..5)];
        self.vacuum_retaining(only, retention_us)
    }

    pub fn vacuum_retaining(&self, only: Option<&str>, retention_us: i64) -> Result<()> {
        let retain = |retention_us| {
            let process = &mut self.host.world().processes[self.host.process];
            std::mem::replace(&mut process.retention_us, retention_us)
        };
        let usual = retain(retention_us);
        let report = self.database.vacuum(&VacuumRequest {
            table: only.map(Into::into),
            force: self.number.is_multiple_of(4),
            ..VacuumRequest::retaining(Duration::from_micros(retention_us as u64))
        });
        retain(usual);
        if report?.commits > 0 {
            self.host.world().note("history vacuumed");
        }
        Ok(())
    }

    /// Both tables together must be a state that was current while the statement ran.
    pub fn read(&self, transaction: &Transaction) -> Result<()> {
        let mut seen = State::default().tables;
        for table in TABLES {
            if transaction.entry(&table.into()).is_some() {
                seen.insert(table, rows_of(&transaction.table(&table.into())?)?);
            }
        }
        let mut world = self.host.world();
        if !world.processes[self.host.process].is_killed {
            let states = world.model.states_during(self.number);
            if states.iter().all(|state| state.tables != seen) {
                let wrong = format!("read {seen:?}, but the newest is {:?}", states.last());
                world.judge(Err(wrong));
            }
        }
        Ok(())
    }

    pub fn read_at_its_commit(&self, state: &TableState) -> Result<()> {
        let (rows, commit) = (rows_of(state)?, state.info().commit as usize);
        let mut world = self.host.world();
        let then = world.model.states.get(commit);
        let expected = then.and_then(|then| then.tables.get(state.name().table.as_str()));
        if expected != Some(&rows) && !world.processes[self.host.process].is_killed {
            let wrong = format!("read {rows:?} at commit {commit}, not {expected:?}");
            world.judge(Err(wrong));
        }
        Ok(())
    }
}
