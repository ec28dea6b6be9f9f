//! Once a table's name stands for other rows, its log shows those or is closed.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use upfuse_storage::transaction::{At, Transaction};
use upfuse_storage::{Database, Result, TableDefinition, TableName, WriteSettings};

use super::machine::Machine;
use super::replay::Log;
use super::{T, assert_current, check_log, commit, log, published, vacuum};
use crate::support::{self, Rows, read, rows, upsert};

fn definition(is_published: bool) -> TableDefinition {
    let mut definition = support::definition(T, 4);
    let options = is_published.then(|| ("publish".into(), "delta".into()));
    definition.options.extend(options);
    definition
}

fn fill(transaction: &Transaction, table: &str) -> Result<()> {
    support::replace(
        transaction,
        table,
        &WriteSettings::default(),
        &rows(5..7, 1),
    )
    .map(drop)
}

fn id(database: &Database, table: &str) -> u64 {
    support::state(database, table).unwrap().id()
}

/// `None` if the log is closed.
fn logged(machine: &Machine, table: u64) -> Option<Rows> {
    let log = Log::of(&machine.disk(), table);
    (!log.is_closed()).then(|| log.rows().unwrap())
}

type Replacement = fn(&Transaction) -> Result<()>;

/// The ways to give `t` other rows, each with whether Delta readers then see them.
const REPLACEMENTS: [(Replacement, bool); 5] = [
    (|t| t.replace_table(&T.into(), &definition(true)), true),
    (|t| t.replace_table(&T.into(), &definition(false)), false),
    (
        |t| {
            t.drop_table(&T.into())?;
            t.create_table(&T.into(), &definition(true))
        },
        false,
    ),
    (
        |t| {
            t.create_table(&"new".into(), &definition(true))?;
            t.rename_table(&T.into(), &"old".into())?;
            t.rename_table(&"new".into(), &T.into())
        },
        false,
    ),
    // As a mirror does before it copies a table again.
    (
        |t| {
            t.act_as_owner();
            t.create_database("attic")?;
            t.set_hidden("attic", true)?;
            t.rename_table(&T.into(), &TableName::new("attic", T))?;
            t.create_table(&T.into(), &definition(true))
        },
        false,
    ),
];

#[test]
fn a_replaced_table_shows_the_new_rows_or_none_wherever_the_writer_dies() {
    let (start, old, new) = (published(8), rows(0..8, 0), rows(5..7, 1));
    let table = id(&start.open(), T);
    for (way, (replace, shows_new_rows)) in REPLACEMENTS.into_iter().enumerate() {
        for fatal in 0.. {
            let (machine, calls) = (start.fork(), Arc::new(AtomicUsize::new(0)));
            let counted = calls.clone();
            let database = machine.open_with(move |_| counted.fetch_add(1, Relaxed) < fatal);
            let _ = commit(&database, |t| replace(t).and_then(|()| fill(t, T)));
            let is_whole = calls.load(Relaxed) <= fatal;
            if is_whole {
                assert_eq!(logged(&machine, table), shows_new_rows.then(|| new.clone()));
            }
            for loses_power in [false, true] {
                let machine = machine.fork();
                if loses_power {
                    machine.disk().lose_power(&mut Rng::with_seed(fatal as u64));
                }
                let stored = read(&machine.open(), T).unwrap();
                assert!(stored == new || (stored == old && !is_whole));
                let expected = (stored == old || shows_new_rows).then_some(stored);
                assert_eq!(logged(&machine, table), expected, "way {way}, call {fatal}");
            }
            if is_whole {
                break;
            }
        }
    }
}

#[test]
fn a_table_that_is_replaced_in_place_keeps_its_history_and_needs_no_column_mapping() {
    let machine = published(8);
    let database = machine.open();
    let before = At::Snapshot(support::state(&database, T).unwrap().info().id);
    commit(&database, REPLACEMENTS[0].0).unwrap();
    assert_eq!(log(&machine).rows(), Some(Rows::new()));
    let entry = log(&machine).entry(1);
    assert!(entry.iter().all(|action| action.get("protocol").is_none()));
    commit(&database, |t| t.flashback(&T.into(), &before)).unwrap();
    vacuum(&database).unwrap();
    assert_eq!(log(&machine).rows(), Some(rows(0..8, 0)));
}

#[test]
fn a_dropped_table_has_a_closed_log_until_it_is_brought_back() {
    let machine = published(8);
    let (database, moved) = (machine.open(), TableName::new("d", T));
    database.drop_table(T).unwrap();
    assert!(log(&machine).is_closed());
    commit(&database, |t| t.undrop_table(&T.into())).unwrap();
    upsert(&database, T, &rows([1], 1)).unwrap();
    assert_current(&machine, &database);

    commit(&database, |t| {
        t.drop_table(&T.into())?;
        t.undrop_table(&T.into())?;
        t.create_database("d")?;
        t.rename_table(&T.into(), &moved)
    })
    .unwrap();
    assert_eq!(log(&machine).versions(), [1, 2, 3, 4]);
    commit(&database, |t| t.drop_database("d")).unwrap();
    assert!(log(&machine).is_closed());
    commit(&database, |t| {
        t.undrop_database("d")?;
        t.rename_table(&moved, &T.into())
    })
    .unwrap();
    vacuum(&database).unwrap();
    assert_current(&machine, &database);
    assert!(check_log(&database).ok);
}

#[test]
fn a_table_that_gave_its_name_away_stays_unpublished_and_an_exchange_is_refused() {
    let machine = published(8);
    let database = machine.open();
    let first = id(&database, T);
    database.create_table("u", &definition(true)).unwrap();
    let rename = |pairs: &[(&str, &str)]| {
        commit(&database, |t| {
            let mut pairs = pairs.iter();
            pairs.try_for_each(|&(from, to)| t.rename_table(&from.into(), &to.into()))
        })
    };
    let error = rename(&[(T, "old"), ("u", T), ("old", "u")]).unwrap_err();
    assert!(error.to_string().contains("cannot exchange"), "{error}");
    assert_eq!(logged(&machine, first), Some(rows(0..8, 0)));

    rename(&[(T, "old"), ("u", T)]).unwrap();
    upsert(&database, "old", &rows([1], 1)).unwrap();
    upsert(&database, T, &rows([2], 2)).unwrap();
    assert_eq!(logged(&machine, first), None);
    assert_eq!(logged(&machine, id(&database, T)), Some(rows([2], 2)));
}
