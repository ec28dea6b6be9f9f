//! Changes and streams: exact, cheap, and never lost to expiry or to a race.

mod consumers;
mod cost;
mod holding;
mod property;

use std::collections::BTreeMap;

use upfuse_storage::arrow::array::AsArray;
use upfuse_storage::arrow::datatypes::Int64Type;
use upfuse_storage::replace::{Change, WriteMode};
use upfuse_storage::scan::{Action, ChangeBatches};
use upfuse_storage::transaction::StreamStart;
use upfuse_storage::{Database, Stream, WriteSettings};

use crate::support::{batch, rows, write};

/// An id, its number, the action, and whether it is half of an update.
type Changed = (i64, i64, Action, bool);

/// The first two columns of all changes, sorted.
fn listed(batches: ChangeBatches) -> Vec<Changed> {
    let mut all = Vec::new();
    for batch in batches.map(Result::unwrap) {
        let [ids, numbers] = [0, 1].map(|at| batch.rows.column(at).as_primitive::<Int64Type>());
        for row in 0..batch.rows.num_rows() {
            let is_update = batch.is_update.value(row);
            all.push((ids.value(row), numbers.value(row), batch.action, is_update));
        }
    }
    all.sort_unstable();
    all
}

/// What turns one list of rows into another.
fn expected(then: &[(i64, i64)], now: &[(i64, i64)], has_key: bool) -> Vec<Changed> {
    let mut counts = BTreeMap::<_, i64>::new();
    for (rows, step) in [(then, -1), (now, 1)] {
        (rows.iter()).for_each(|row| *counts.entry(*row).or_default() += step);
    }
    let mut all = Vec::new();
    for (&(id, number), &count) in &counts {
        let mut of_key = counts.range((id, i64::MIN)..=(id, i64::MAX));
        let is_update = has_key && of_key.any(|(_, other)| other * count < 0);
        let action = if count < 0 {
            Action::Delete
        } else {
            Action::Insert
        };
        all.extend(vec![
            (id, number, action, is_update);
            count.unsigned_abs() as usize
        ]);
    }
    all
}

fn follow(database: &Database, stream: &str, table: &str) -> Stream {
    (database.create_stream(stream, table, &StreamStart::Now)).unwrap()
}

fn pending(database: &Database, stream: &str) -> Vec<Changed> {
    listed(database.stream(stream).unwrap().read().unwrap().changes())
}

fn consume(database: &Database, stream: &str) -> Vec<Changed> {
    let batch = database.stream(stream).unwrap().read().unwrap();
    let changes = listed(batch.changes());
    batch.acknowledge().unwrap();
    changes
}

fn deleting(table: &str, ids: impl IntoIterator<Item = i64>) -> Change {
    let ids = rows(ids, 0);
    Change {
        delete_when: Some(vec![true; ids.len()].into()),
        ..batch(table, &ids).into()
    }
}

fn delete(database: &Database, table: &str, ids: impl IntoIterator<Item = i64>) {
    let (transaction, mode) = (
        database.begin().unwrap(),
        WriteMode::Replace { keys: Vec::new() },
    );
    let settings = WriteSettings::default();
    write(&transaction, table, mode, &settings, deleting(table, ids)).unwrap();
    transaction.commit().unwrap();
}
