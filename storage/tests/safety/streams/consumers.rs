//! Each change reaches exactly one consumer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use upfuse_storage::scan::Action::Insert;
use upfuse_storage::{Cancel, Database, ErrorKind, Result, WriteSettings};

use super::{Changed, consume, follow, listed, pending};
use crate::support::{Rows, create, open, read, replace, rows, upsert};

fn with_stream() -> (tempfile::TempDir, Database) {
    let folder = tempfile::tempdir().unwrap();
    let database = open(folder.path());
    create(&database, "t", 1000);
    create(&database, "copy", 1000);
    follow(&database, "s", "t");
    (folder, database)
}

#[test]
fn only_one_acknowledgement_of_a_batch_succeeds() {
    let (folder, database) = with_stream();
    upsert(&database, "t", &rows([1], 1)).unwrap();
    let other = open(folder.path());
    let [first, second] = [&database, &other].map(|it| it.stream("s").unwrap().read().unwrap());
    upsert(&database, "t", &rows([2], 2)).unwrap();
    first.acknowledge().unwrap();
    first.acknowledge().unwrap();
    assert_eq!(
        second.acknowledge().unwrap_err().kind(),
        ErrorKind::Conflict
    );
    assert_eq!(pending(&other, "s"), [(2, 2, Insert, false)]);
}

#[test]
fn a_batch_does_not_advance_another_stream_of_its_name() {
    let (_folder, database) = with_stream();
    upsert(&database, "t", &rows([1], 1)).unwrap();
    let batch = database.stream("s").unwrap().read().unwrap();
    database.drop_stream("s").unwrap();
    follow(&database, "s", "copy");
    assert_eq!(batch.acknowledge().unwrap_err().kind(), ErrorKind::Conflict);
}

#[test]
fn a_transaction_keeps_its_changes_and_leaves_later_ones() -> Result<()> {
    let (folder, database) = with_stream();
    upsert(&database, "t", &rows([1], 1))?;
    let (transaction, name) = (database.begin()?, "s".into());
    let seen = || -> Result<Vec<Changed>> {
        Ok(listed(
            transaction
                .stream_changes(&name)?
                .net(&Cancel::default())?
                .batches(),
        ))
    };
    let first = seen()?;
    transaction.advance_stream(&name)?;
    upsert(&open(folder.path()), "t", &rows([2], 2))?;
    transaction.refresh()?;
    replace(&transaction, "t", &WriteSettings::default(), &rows([3], 3))?;
    transaction.advance_stream(&name)?;
    assert_eq!((seen()?, first.len()), (first, 1));
    transaction.commit()?;
    assert_eq!(
        consume(&database, "s"),
        [(2, 2, Insert, false), (3, 3, Insert, false)]
    );
    Ok(())
}

/// Adds 1 to the copy's number for each id that the stream gives.
fn count_changes(database: &Database) -> Result<()> {
    let (transaction, name) = (database.begin()?, "s".into());
    let changes = transaction.stream_changes(&name)?.net(&Cancel::default())?;
    let before = crate::support::rows_of(&transaction.table(&"copy".into())?)?;
    let counted = |(id, ..): Changed| (id, before.get(&id).unwrap_or(&0) + 1);
    let after: Rows = listed(changes.batches()).into_iter().map(counted).collect();
    transaction.advance_stream(&name)?;
    replace(&transaction, "copy", &WriteSettings::default(), &after)?;
    transaction.commit().map(drop)
}

#[test]
fn racing_processes_get_each_change_once() {
    let (folder, database) = with_stream();
    let acknowledged = AtomicU64::new(0);
    std::thread::scope(|scope| {
        for first in [0, 100, 200] {
            let (own, acknowledged) = (open(folder.path()), &acknowledged);
            scope.spawn(move || {
                for id in first..first + 15 {
                    upsert(&own, "t", &rows([id], 0)).unwrap();
                    let batch = own.stream("s").unwrap().read().unwrap();
                    match batch.acknowledge() {
                        Ok(()) => drop(acknowledged.fetch_add(batch.row_count(), Relaxed)),
                        Err(error) => assert_eq!(error.kind(), ErrorKind::Conflict),
                    }
                }
            });
        }
    });
    assert_eq!(
        acknowledged.into_inner() + consume(&database, "s").len() as u64,
        45
    );
}

#[test]
fn the_writes_of_a_consumer_that_lost_are_not_committed() -> Result<()> {
    let (folder, database) = with_stream();
    upsert(&database, "t", &rows([1], 1))?;
    let loser = database.begin()?;
    loser.advance_stream(&"s".into())?;
    replace(&loser, "copy", &WriteSettings::default(), &rows([1], 7))?;
    count_changes(&open(folder.path()))?;
    assert_eq!(loser.commit().unwrap_err().kind(), ErrorKind::Conflict);
    count_changes(&database)?;
    assert_eq!(read(&database, "copy")?, rows([1], 1));
    Ok(())
}
