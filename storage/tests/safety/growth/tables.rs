//! Databases of many tables.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use upfuse_storage::testing::seeds;
use upfuse_storage::{ErrorKind, TableName};

use super::bucket::{Bucket, Cost};
use crate::support::{create, definition, read, rows, upsert};

const UPSERTS: usize = 100;

/// The cost of creating the tables, of upserts into one, of upserts into any, and of a new process.
fn costs(tables: usize) -> [Cost; 4] {
    let (bucket, mut random) = (Bucket::new(), Rng::with_seed(1));
    let (database, name) = (bucket.open(), |table| format!("table_{table}"));
    let upserts = |table: &mut dyn FnMut() -> usize| {
        bucket.cost_of(|| {
            for value in 0..UPSERTS as i64 {
                upsert(&database, &name(table()), &rows([1], value)).unwrap();
            }
        })
    };
    let costs = [
        bucket.cost_of(|| (0..tables).for_each(|table| create(&database, &name(table), 8192))),
        upserts(&mut || 7),
        upserts(&mut || random.usize(..tables)),
        bucket.cost_of(|| _ = upsert(&bucket.open(), &name(9), &rows([1], 0)).unwrap()),
    ];
    eprintln!("{tables} tables: {costs:#?}");
    assert_eq!(bucket.open().table_names().unwrap().len(), tables);
    costs
}

fn assert_level(few: usize, many: usize) {
    let (small, large) = (costs(few), costs(many));
    let each = |cost: Cost, commits: usize| cost.bytes_written / commits;
    // Each level of layers adds a few hundred bytes to a change of the catalog.
    assert!(each(large[0], many) < each(small[0], few) + 1500);
    for (small, large) in small[1..3].iter().zip(&large[1..3]) {
        assert!(each(*large, UPSERTS) < each(*small, UPSERTS) + 1000);
        assert!(large.files_written <= UPSERTS + UPSERTS / 8);
    }
    assert!(large[3].requests <= small[3].requests + 4);
}

#[test]
fn a_commit_costs_the_same_among_many_tables() {
    assert_level(100, 1000);
}

#[test]
#[ignore = "creates 10,000 tables"]
fn and_among_10_000() {
    assert_level(100, 10_000);
}

#[test]
fn names_survive_layers_drops_and_vacuum() {
    for seed in seeds(0..2) {
        let (bucket, mut random) = (Bucket::new(), Rng::with_seed(seed));
        let mut database = bucket.open();
        let mut live = BTreeMap::<String, BTreeMap<String, u64>>::new();
        let mut dropped = Vec::new();
        for step in 0..600 {
            let transaction = database.begin().unwrap();
            let [space, other] = [(); 2].map(|()| format!("d{}", random.u8(..3)));
            let table = format!("t{}", random.u8(..60));
            let name = TableName::new(&space, &table);
            let stored = live.get(&space).map(|tables| tables.get(&table).copied());
            match (random.u8(..60), stored) {
                (0..30, None) if dropped.iter().any(|(name, _)| *name == space) => {
                    transaction.undrop_database(&space).unwrap();
                    let last = dropped.iter().rposition(|(name, _)| *name == space);
                    live.extend([dropped.remove(last.unwrap())]);
                }
                (_, None) => {
                    transaction.create_database(&space).unwrap();
                    live.insert(space, BTreeMap::new());
                }
                (0, _) => {
                    transaction.drop_database(&space).unwrap();
                    dropped.extend(live.remove_entry(&space));
                }
                (_, Some(None)) => {
                    transaction.create_table(&name, &definition("", 9)).unwrap();
                    let id = transaction.table(&name).unwrap().id();
                    live.get_mut(&space).unwrap().insert(table, id);
                }
                (1..30, Some(Some(id))) if live.contains_key(&other) => {
                    let to = TableName::new(&other, format!("renamed{step}"));
                    transaction.rename_table(&name, &to).unwrap();
                    live.get_mut(&space).unwrap().remove(&table);
                    live.get_mut(&other).unwrap().insert(to.table, id);
                }
                _ => {
                    transaction.drop_table(&name).unwrap();
                    live.get_mut(&space).unwrap().remove(&table);
                }
            }
            transaction.commit().unwrap();
            drop(transaction);
            if step % 200 == 199 {
                assert!(!bucket.paths("catalog/").is_empty(), "seed {seed}");
                database.remove_history(Duration::ZERO).unwrap();
                dropped.clear();
                assert!(bucket.paths("catalog/").len() <= 4, "seed {seed}");
            }
            if step % 50 == 49 {
                database = bucket.open();
                let (transaction, mut found) = (database.begin().unwrap(), live.clone());
                found.values_mut().for_each(BTreeMap::clear);
                for name in database.table_names().unwrap() {
                    let id = transaction.table(&name).unwrap().id();
                    found
                        .entry(name.database)
                        .or_default()
                        .insert(name.table, id);
                }
                assert_eq!(found, live, "seed {seed}");
            }
        }
    }
}

#[test]
fn a_damaged_or_missing_layer_is_named() {
    let bucket = Bucket::new();
    let database = bucket.open();
    (0..60).for_each(|table| create(&database, &format!("t{table}"), 9));
    let layers = bucket.paths("catalog/");
    let (older, newest) = (&layers[0], &layers[layers.len() - 1]);
    let (other, sound) = {
        let files = bucket.files();
        (files[older].clone(), files[newest].clone())
    };
    for damaged in [Some(other), Some(sound.slice(1..)), None] {
        bucket.files().remove(newest);
        bucket
            .files()
            .extend(damaged.map(|it| (newest.clone(), it)));
        let error = read(&bucket.open(), "t0").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert!(error.to_string().contains(newest), "{error}");
    }
}
