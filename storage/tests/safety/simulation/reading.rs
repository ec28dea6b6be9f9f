//! Statements whose writes depend on the keys and ranges that they read.

use std::ops::Range;
use std::sync::Arc;

use upfuse_storage::arrow::array::{Int64Array, UInt64Array};
use upfuse_storage::replace::{Change, WriteMode, WriteRequest};
use upfuse_storage::scan::{Comparison, Predicate, ScanColumn, ScanRequest};
use upfuse_storage::transaction::{Redo, TableState, Transaction, Turn};
use upfuse_storage::{Cancel, Result};

use super::PlantedBug;
use super::workload::{KEYS, NUMBERS, Statement};
use crate::support::{self, Rows};

/// The rows that a statement asks for, whether or not there are any.
#[derive(Clone, Debug)]
pub enum Query {
    Keys(Rows),
    KeyRange(Range<i64>),
    ValueRange(Range<i64>),
}

impl Query {
    pub fn answer(&self, rows: &Rows) -> Rows {
        let mut rows = rows.clone();
        rows.retain(|key, value| match self {
            Self::Keys(keys) => keys.contains_key(key),
            Self::KeyRange(range) => range.contains(key),
            Self::ValueRange(range) => range.contains(value),
        });
        rows
    }

    /// Maps each key that the scan gives to its value in `column`.
    fn scan(&self, state: &TableState, column: ScanColumn) -> Result<Rows> {
        let (tested, range) = match self {
            Self::Keys(keys) => return support::scan(state, column, Some(keys)),
            Self::KeyRange(range) => (0, range),
            Self::ValueRange(range) => (1, range),
        };
        let bound = |op, value| Predicate::Compare {
            column: tested,
            op,
            value: Arc::new(Int64Array::from(vec![value])),
        };
        let bounds = [(Comparison::GtEq, range.start), (Comparison::Lt, range.end)];
        let request = ScanRequest {
            columns: vec![ScanColumn::Column(0), column],
            predicate: Some(Predicate::And(bounds.map(|(op, to)| bound(op, to)).into())),
            keys: None,
        };
        support::run_scan(state, &request)
    }

    /// The rows, and the change that removes them.
    fn run(&self, state: &TableState) -> Result<(Rows, Change)> {
        let rows = self.answer(&self.scan(state, ScanColumn::Column(1))?);
        let addresses = self.scan(state, ScanColumn::RowAddress)?;
        let addresses = rows.keys().map(|key| addresses[key] as u64);
        let removal = Change {
            remove: Some(UInt64Array::from_iter_values(addresses)),
            ..Change::default()
        };
        Ok((rows, removal))
    }

    /// Adds one to each of the rows.
    fn update(&self, state: &TableState) -> Result<Change> {
        let (mut rows, removal) = self.run(state)?;
        rows.values_mut().for_each(|value| *value += 1);
        Ok(Change {
            rows: Some(support::batch(&state.name().table, &rows)),
            ..removal
        })
    }
}

/// A number that shows which rows there were.
fn digest(rows: &Rows) -> i64 {
    let mix = |sum: i64, (key, value): (&i64, &i64)| {
        (sum * 31 + key + 7 * (value % (1 << 40)) + 1) % (1 << 40)
    };
    rows.iter().fold(0, mix)
}

impl Statement<'_> {
    fn query(&mut self, table: &'static str) -> Query {
        let (key, value) = (self.random.i64(0..KEYS), self.random.i64(1..1 << 40));
        let query = match self.random.u8(..4) {
            0 if table == NUMBERS => Query::KeyRange(key..key + self.random.i64(1..20)),
            1 => Query::ValueRange(value..value + (1 << 38)),
            _ => Query::Keys(self.some_rows(4)),
        };
        let model = &mut self.host.world().model;
        model.give_query(self.number, table, query.clone());
        query
    }

    /// The table, with what `query` reads of it tracked.
    fn tracked(&self, transaction: &Transaction, table: &str, query: &Query) -> Result<TableState> {
        let state = transaction.table(&table.into())?;
        let plant = self.host.world().plant;
        let noted = match plant {
            Some(PlantedBug::IgnorePhantoms) => query.run(&state)?.0,
            Some(PlantedBug::IgnoreRanges) if !matches!(query, Query::Keys(_)) => Rows::new(),
            _ => return Ok(transaction.tracking(state)),
        };
        Query::Keys(noted).run(&transaction.tracking(state.clone()))?;
        Ok(state)
    }

    /// Writes a digest of some rows to another key. Two of these can make write skew.
    pub fn summarize(&mut self, transaction: &Transaction, table: &'static str) -> Result<()> {
        let (query, key) = (self.query(table), self.random.i64(0..KEYS));
        // Every write changes a row, so the model sees each one.
        let (asked, salt) = (query.clone(), self.random.i64(0..1 << 30));
        self.expect(move |state| {
            let rows = state.tables.get_mut(table)?;
            rows.insert(key, digest(&asked.answer(rows)) ^ salt);
            Some(())
        });
        let (rows, _) = query.run(&self.tracked(transaction, table, &query)?)?;
        let row = [(key, digest(&rows) ^ salt)].into();
        support::replace(transaction, table, &self.settings(), &row).map(drop)
    }

    /// Changes some rows by address, twice over, so that the second step depends on the first.
    pub fn update(&mut self, transaction: &Transaction, table: &'static str) -> Result<()> {
        let (query, times) = (self.query(table), self.random.u8(1..=2));
        self.expect_updated(table, &query, times);
        for _ in 0..times {
            let change = query.update(&self.tracked(transaction, table, &query)?)?;
            support::write(
                transaction,
                table,
                WriteMode::Insert,
                &self.settings(),
                change,
            )?;
        }
        Ok(())
    }

    /// Changes many rows, and then those that others have changed meanwhile.
    pub fn update_many(&mut self, transaction: Transaction) -> Result<()> {
        let query = Query::KeyRange(0..self.random.i64(4..KEYS));
        (self.host.world().model).give_query(self.number, NUMBERS, query.clone());
        self.expect_updated(NUMBERS, &query, 1);
        let (name, turn) = (NUMBERS.into(), Turn::new(&Cancel::default()));
        let transaction = transaction.with_turn(&turn);
        let change = query.update(&transaction.tracking(transaction.table(&name)?))?;
        support::write(
            &transaction,
            NUMBERS,
            WriteMode::Insert,
            &self.settings(),
            change,
        )?;
        let redo = |redo: &Redo<'_>| {
            let mut change = [query.update(&redo.rows)].into_iter();
            redo.write(&WriteRequest::default(), &[], &mut change)
                .map(drop)
        };
        if transaction.redo_difference(&name, redo)?.is_some() {
            self.host.world().note("difference redone");
        }
        transaction.commit().map(drop)
    }

    fn expect_updated(&self, table: &'static str, query: &Query, times: u8) {
        let query = query.clone();
        self.expect(move |state| {
            let rows = state.tables.get_mut(table)?;
            for _ in 0..times {
                let found = query.answer(rows).into_iter();
                rows.extend(found.map(|(key, value)| (key, value + 1)));
            }
            Some(())
        });
    }
}
