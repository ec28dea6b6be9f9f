//! Seeded random changes, applied in pieces of random size.

use std::sync::Arc;

use fastrand::Rng;
use upfuse_storage::ColumnType;
use upfuse_storage::testing::seeds;

use super::Pair;
use super::model::{Image, ModelTable, append, table};
use crate::apply::Invalidated;
use crate::source::Action::{Cascade, Nothing, SetNull};
use crate::source::{ColumnBuilder, ColumnOrigin, SchemaChange, SourceColumn, SourceTable};

/// Makes changes with values below `values`, catches up, and gives the tables that were
/// invalidated.
fn apply_random_changes(pair: &mut Pair, values: i64) -> Vec<Invalidated> {
    let source = &mut pair.source;
    let most = [3, 30, 200][source.random.usize(0..3)];
    for _ in 0..source.random.usize(1..most) {
        if source.random.u32(0..20) == 0 {
            source.image = [Image::Full, Image::Minimal, Image::Toast][source.random.usize(0..3)];
        }
        source.cascades = source.random.u32(0..30) > 0;
        source.change_at_random(values);
    }
    let invalidated = pair.catch_up();
    if pair.source.random.u32(0..6) == 0 {
        pair.commit();
    }
    invalidated
}

fn check_exact(tables: impl Fn() -> Vec<SourceTable>, values: i64) -> usize {
    let run_pass = |seed| {
        println!("seed {seed}");
        let mut pair = Pair::new(tables(), seed);
        (0..20).for_each(|_| assert_eq!(apply_random_changes(&mut pair, values), []));
        pair.source.acted
    };
    seeds(0..4).map(run_pass).sum()
}

#[test]
fn keyed_tables_end_with_each_keys_last_state() {
    let tables = || {
        vec![
            table("one", "id n:required note:text x:float", &[0]),
            table("two", "note:text b:text n a:text", &[3, 1]),
            table("keys_alone", "a b", &[0, 1]),
        ]
    };
    check_exact(tables, 9);
}

#[test]
fn tables_with_no_key_keep_their_duplicates() {
    let tables = || {
        vec![
            table("narrow", "n", &[]),
            table("mixed", "x:float note:text", &[]),
            table("documents", "body:json", &[]),
        ]
    };
    check_exact(tables, 4);
}

#[test]
fn ordinary_foreign_keys_never_need_a_copy() {
    let tables = || {
        vec![
            table("users", "id name:text code", &[0]),
            table("badges", "id code", &[0]).referring("code", "users.code", Cascade, Cascade),
            table("orders", "id user note:text", &[0])
                .referring("user", "users.id", Cascade, Cascade),
            table("lines", "order n qty", &[0, 1]).referring(
                "order",
                "orders.id",
                Cascade,
                Cascade,
            ),
            table("marks", "id n order", &[0]).referring(
                "order n",
                "lines.order n",
                SetNull,
                Cascade,
            ),
            table("visits", "user x:float", &[]).referring("user", "users.id", Cascade, SetNull),
            table("reviews", "id user order", &[0])
                .referring("user", "users.id", SetNull, Cascade)
                .referring("order", "orders.id", Cascade, Nothing),
            table("tree", "id parent boss", &[0])
                .referring("parent", "tree.id", Cascade, Nothing)
                .referring("boss", "tree.id", SetNull, Nothing),
        ]
    };
    assert!(check_exact(tables, 5) > 100);
}

#[test]
fn tangled_foreign_keys_give_the_right_rows_or_invalidate_the_table() {
    let (mut exact, mut acted) = (0, 0);
    // In the last, two parents that share a value have different outcomes.
    for seed in seeds(0..25).chain([191]) {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let tables = ["p", "q", "r"].map(|name| {
            let key: &[usize] = [&[0][..], &[0], &[1, 0], &[]][random.usize(0..4)];
            let mut table = table(name, "a b c", key);
            for _ in 0..random.usize(0..3) {
                let lists = [["a", "b", "c"], ["a b", "b c", "c a"]][random.usize(0..2)];
                let [held, referred_to] = [(); 2].map(|()| lists[random.usize(0..3)]);
                let to = format!("{}.{referred_to}", ["p", "q", "r"][random.usize(0..3)]);
                let [on_delete, on_update] =
                    [(); 2].map(|()| [Cascade, SetNull][random.usize(0..2)]);
                table = table.referring(held, &to, on_delete, on_update);
            }
            table
        });
        let mut pair = Pair::new(tables.into(), seed);
        exact += (0..8)
            .filter(|_| apply_random_changes(&mut pair, 4).is_empty())
            .count();
        acted += pair.source.acted;
    }
    assert!(exact > 60 && acted > 200, "{exact} {acted}");
}

#[test]
fn foreign_keys_on_collated_text_give_the_right_rows_or_invalidate_the_table() {
    let (mut exact, mut invalidated) = (0, 0);
    for seed in seeds(0..8) {
        println!("seed {seed}");
        let mut uses =
            table("uses", "id tag:text", &[0]).referring("tag", "tags.tag", Cascade, Cascade);
        uses.foreign_keys[0].compares_bytes = false;
        let mut pair = Pair::new(vec![table("tags", "tag:text n", &[0]), uses], seed);
        pair.source.ignores_case = true;
        for _ in 0..30 {
            (0..4).for_each(|_| pair.source.change_at_random(8));
            pair.source.cascades = pair.source.random.u32(0..8) > 0;
            match pair.catch_up().is_empty() {
                true => exact += 1,
                false => invalidated += 1,
            }
        }
    }
    assert!(exact > 100 && invalidated > 10, "{exact} {invalidated}");
}

#[test]
fn schema_changes_between_rows_need_no_copy() {
    for seed in seeds(0..5) {
        println!("seed {seed}");
        let tables = vec![
            table("t0", "a b:text c:required", &[0]),
            table("t1", "a b", &[]),
        ];
        let mut pair = Pair::new(tables, seed);
        for step in 2..25 {
            assert_eq!(apply_random_changes(&mut pair, 6), []);
            let change = change_schema_at_random(&mut pair, &format!("t{step}"));
            pair.change_schema(change);
        }
        pair.catch_up_exactly();
    }
}

fn change_schema_at_random(pair: &mut Pair, new_name: &str) -> SchemaChange {
    let (tables, random) = (&mut pair.source.tables, &mut pair.source.random);
    let from = random.choice(tables.keys()).unwrap().clone();
    match random.u32(0..12) {
        0 => {
            let table = Arc::new(table(new_name, "b a:text", &[1, 0]));
            let (created, rows) = (SchemaChange::Create(table.clone()), Vec::new());
            tables.insert(new_name.into(), ModelTable { table, rows });
            return created;
        }
        1 if tables.len() > 1 => {
            tables.remove(&from);
            return SchemaChange::Drop(from);
        }
        2 => {
            tables.get_mut(&from).unwrap().rows.clear();
            return SchemaChange::Truncate(from);
        }
        _ => {}
    }
    let ModelTable { table, rows } = tables.remove(&from).unwrap();
    // Each column with its old position, or else the older rows' value.
    let kept = table.columns.iter().cloned().zip((0..).map(Ok));
    let mut columns: Vec<(SourceColumn, Result<usize, Option<i64>>)> = kept.collect();
    let is_key = |origin: &Result<usize, _>| origin.is_ok_and(|old| table.key.contains(&old));
    columns.retain(|(_, origin)| is_key(origin) || random.u32(0..4) > 0);
    while columns.is_empty() || random.u32(0..3) == 0 {
        let value = random.bool().then(|| random.i64(0..6));
        let column = SourceColumn {
            name: format!("{new_name}_{}", columns.len()),
            column_type: [ColumnType::Int16, ColumnType::String][random.usize(0..2)].clone(),
            nullable: value.is_none() || random.bool(),
        };
        columns.push((column, Err(value)));
    }
    for (column, origin) in &mut columns {
        column.nullable |= !is_key(origin) && random.u32(0..4) == 0;
        if column.column_type != ColumnType::String && random.u32(0..4) == 0 {
            column.column_type = ColumnType::Int64;
        }
    }
    if random.bool() {
        random.shuffle(&mut columns);
    }
    if random.bool() {
        let mut names = ["a", "B", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
        random.shuffle(&mut names[..columns.len() + 1]);
        (columns.iter_mut().zip(names)).for_each(|((column, _), name)| column.name = name.into());
    }
    let new_position = |old: &usize| columns.iter().position(|(_, origin)| *origin == Ok(*old));
    let to = Arc::new(SourceTable {
        name: if random.bool() { new_name } else { &from }.into(),
        columns: columns.iter().map(|(column, _)| column.clone()).collect(),
        key: table.key.iter().filter_map(new_position).collect(),
        ..SourceTable::clone(&table)
    });
    let altered = |row: &Vec<_>| {
        let cells = columns
            .iter()
            .map(|(_, origin)| origin.map_or_else(|value| value, |old| row[old]));
        cells.collect()
    };
    let (table, rows) = (to.clone(), rows.iter().map(altered).collect());
    tables.insert(to.name.clone(), ModelTable { table, rows });
    let origins = columns.iter().map(|(column, origin)| match *origin {
        Ok(old) => ColumnOrigin::Kept(old),
        Err(value) => {
            let mut builder = ColumnBuilder::new(&column.column_type).unwrap();
            append(&mut builder, &column.column_type, value);
            ColumnOrigin::Added(builder.finish().unwrap())
        }
    });
    let origins = origins.collect();
    SchemaChange::Alter { from, to, origins }
}
