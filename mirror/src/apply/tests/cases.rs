//! What each change costs, and what invalidates a table.

use std::sync::Arc;

use upfuse_storage::transaction::Alteration;
use upfuse_storage::{ClusterTerm, ColumnType, Options, TableName};

use super::model::{Image, Model, Row, table};
use super::{DATABASE, Pair};
use crate::apply::Counts;
use crate::source::Action::{Cascade, SetNull};
use crate::source::{ColumnOrigin, SchemaChange, SourceTable};

fn row<const N: usize>(cells: [i64; N]) -> Option<Row> {
    Some(cells.map(Some).into())
}

/// A pair whose tables start with these rows.
fn filled(tables: Vec<(SourceTable, Vec<Option<Row>>)>, memory_limit: u64) -> Pair {
    let mut source = Model::new(tables.iter().map(|(table, _)| table.clone()).collect(), 0);
    for (table, rows) in tables {
        source.tables.get_mut(&table.name).unwrap().rows = rows.into_iter().flatten().collect();
    }
    Pair::with(
        source,
        4096,
        Options::default().with_memory_limit(memory_limit),
    )
}

fn family(parents: i64, children: i64, memory_limit: u64) -> Pair {
    let child =
        table("child", "id parent", &[0]).referring("parent", "parent.id", Cascade, Cascade);
    let toy = table("toy", "id child", &[0]).referring("child", "child.id", SetNull, Cascade);
    let tables = vec![
        (
            table("parent", "id", &[0]),
            (0..parents).map(|id| row([id])).collect(),
        ),
        (
            child,
            (0..children).map(|id| row([id, id % parents])).collect(),
        ),
        (toy, (0..100).map(|id| row([id, id])).collect()),
    ];
    filled(tables, memory_limit)
}

#[track_caller]
fn assert_invalidates(pair: &mut Pair, tables: &[&str], words: &str) {
    let invalidated = pair.catch_up();
    assert_eq!(
        invalidated
            .iter()
            .map(|invalidated| &invalidated.table)
            .collect::<Vec<_>>(),
        tables
    );
    assert!(invalidated[0].reason.contains(words), "{invalidated:?}");
}

/// Changes a table's description and keeps its columns at these positions.
fn alter(pair: &mut Pair, from: &str, kept: &[usize], edit: impl FnOnce(&mut SourceTable)) {
    let mut model = pair.source.tables.remove(from).unwrap();
    let table = Arc::make_mut(&mut model.table);
    table.columns = kept.iter().map(|&at| table.columns[at].clone()).collect();
    edit(table);
    for row in &mut model.rows {
        *row = kept.iter().map(|&at| row[at]).collect();
    }
    let to = model.table.clone();
    pair.source.tables.insert(to.name.clone(), model);
    let (from, origins) = (
        from.into(),
        kept.iter().copied().map(ColumnOrigin::Kept).collect(),
    );
    pair.change_schema(SchemaChange::Alter { from, to, origins });
}

#[test]
fn thousands_of_cascading_deletes_are_one_write_for_each_table() {
    let mut pair = family(10_000, 20_000, 1 << 30);
    (0..9_737).for_each(|id| pair.source.log("parent", row([id]), None));
    let tables = &mut pair.source.tables;
    tables.get_mut("parent").unwrap().rows.drain(..9_737);
    tables
        .get_mut("child")
        .unwrap()
        .rows
        .retain(|row| row[1] >= Some(9_737));
    tables
        .get_mut("toy")
        .unwrap()
        .rows
        .iter_mut()
        .for_each(|row| row[1] = None);
    pair.catch_up_exactly();
    let expected = Counts {
        changes_read: 9_737,
        rows_written: 3 * 9_737 + 100,
        writes: 3,
    };
    assert_eq!(pair.applier.counts, expected);
}

#[test]
fn many_updates_of_one_key_write_one_row() {
    let mut pair = filled(vec![(table("t", "id n", &[0]), vec![row([1, 0])])], 1 << 30);
    (0..500).for_each(|n| pair.source.change("t", row([1, n]), row([1, n + 1])));
    pair.catch_up_exactly();
    assert_eq!(pair.applier.counts.rows_written, 1);
}

#[test]
fn partial_rows_beyond_the_memory_limit_are_completed_in_parts() {
    let rows = (0..30_000).map(|id| row([id, 0, id + 10])).collect();
    let mut pair = filled(vec![(table("t", "id n body:text", &[0]), rows)], 16 << 20);
    pair.source.image = Image::Toast;
    for id in 0..30_000 {
        pair.source
            .log("t", row([id, 0, id + 10]), row([id, 1, id + 10]));
        pair.source.tables.get_mut("t").unwrap().rows[id as usize][1] = Some(1);
    }
    pair.catch_up_exactly();
    assert!((2..10).contains(&pair.applier.counts.writes));
}

#[test]
fn one_action_beyond_the_memory_limit_invalidates_the_child_and_its_children() {
    let mut pair = family(1, 40_000, 16 << 20);
    pair.source.log("parent", row([0]), None);
    pair.source
        .tables
        .values_mut()
        .for_each(|table| table.rows.clear());
    assert_invalidates(&mut pair, &["child", "toy"], "more rows than fit in memory");
}

#[test]
fn a_table_stored_without_column_traits_is_invalidated_at_its_first_action() {
    let mut stored = serde_json::json!(table("parent", "id", &[0]));
    stored.as_object_mut().unwrap().remove("forms").unwrap();
    let child = table("child", "id p", &[0]).referring("p", "parent.id", Cascade, Cascade);
    let tables = vec![
        (serde_json::from_value(stored).unwrap(), vec![row([1])]),
        (child, vec![row([1, 1])]),
    ];
    let mut pair = filled(tables, 1 << 30);
    pair.source.change("parent", row([1]), None);
    assert_invalidates(&mut pair, &["parent", "child"], "copied without");
}

#[test]
fn spilled_pieces_are_redone_after_another_writer_compacts() {
    let rows = (0..20_000).map(|id| row([id, 0])).collect();
    let mut pair = filled(vec![(table("t", "id:text n", &[0]), rows)], 16 << 20);
    pair.source.change("t", row([9, 0]), None);
    pair.catch_up_exactly();
    pair.commit();
    for n in 0..4 {
        for stored in &mut pair.source.tables.get_mut("t").unwrap().rows[..5_000] {
            stored[1] = Some(n + 1);
        }
        let updated = pair.source.tables["t"].rows[..5_000].to_vec();
        for new in updated {
            pair.source.log("t", Some(new.clone()), Some(new));
        }
        pair.catch_up_exactly();
    }
    let metrics = pair.database.registry().gather();
    let spilled = metrics
        .iter()
        .find(|metric| metric.name().contains("spilled"));
    assert!(spilled.unwrap().get_metric()[0].get_counter().get_value() > 2e6);
    let other = pair.database.table(TableName::new(DATABASE, "t")).unwrap();
    other.recluster().unwrap();
    pair.commit();
    pair.catch_up_exactly();
}

#[test]
fn a_change_to_a_row_that_is_not_there_invalidates_the_table() {
    let tables = [table("keyed", "id n", &[0]), table("plain", "id n", &[])];
    let mut pair = filled(
        tables.map(|table| (table, vec![row([1, 1])])).into(),
        1 << 30,
    );
    (0..2).for_each(|_| pair.source.log("plain", row([1, 1]), None));
    assert_invalidates(&mut pair, &["plain"], "a row that the mirror does not have");
    pair.source.image = Image::Minimal;
    pair.source.log("keyed", row([2, 1]), row([3, 1]));
    assert_invalidates(&mut pair, &["keyed"], "a row that the mirror does not have");
}

#[test]
fn a_replaying_table_takes_whole_rows_by_key_and_nothing_else() {
    let mut pair = family(3, 3, 1 << 30);
    let replay = |pair: &mut Pair, table: &str| {
        pair.applier
            .followed
            .tables
            .get_mut(table)
            .unwrap()
            .is_replaying = true;
    };
    replay(&mut pair, "toy");
    pair.source.change("toy", row([1, 1]), row([200, 2]));
    pair.source.log("toy", None, row([5, 5]));
    pair.source.log("toy", row([300, 5]), None);
    pair.catch_up_exactly();
    pair.source.change("child", row([0, 0]), None);
    assert_invalidates(&mut pair, &["toy"], "while the copy was being caught up");
    replay(&mut pair, "toy");
    pair.source.image = Image::Minimal;
    pair.source.change("toy", row([7, 7]), row([201, 7]));
    assert_invalidates(&mut pair, &["toy"], "only part of a row");
    replay(&mut pair, "toy");
    alter(&mut pair, "toy", &[0, 1], |_| {});
    assert_invalidates(&mut pair, &["toy"], "while it was being copied");
}

#[test]
fn text_keys_need_no_copy_unless_a_child_is_spelt_differently() {
    let [a, e, capital_a, accented_e, japan] = [0, 3, 4, 5, 6];
    let mut uses =
        table("uses", "id tag:text", &[0]).referring("tag", "tags.tag", Cascade, Cascade);
    uses.foreign_keys[0].compares_bytes = false;
    let tags = [a, accented_e, japan, 20, 21];
    let tables = vec![
        (
            table("tags", "tag:text", &[0]),
            tags.map(|tag| row([tag])).into(),
        ),
        (uses, tags.map(|tag| row([tag, tag])).into()),
    ];
    let mut pair = filled(tables, 1 << 30);
    pair.source.ignores_case = true;
    for tag in [20, japan] {
        pair.source.change("tags", row([tag]), None);
        pair.catch_up_exactly();
    }
    pair.source.change("uses", None, row([30, capital_a]));
    pair.source.change("tags", row([21]), None);
    pair.catch_up_exactly();
    pair.source.change("tags", row([a]), None);
    assert_invalidates(&mut pair, &["uses"], "spelt differently");
    pair.source.change("uses", None, row([31, e]));
    pair.source.change("tags", row([accented_e]), None);
    assert_invalidates(&mut pair, &["uses"], "spelt differently");
}

#[test]
fn a_users_cluster_key_outlives_schema_changes_as_far_as_its_columns_do() {
    let mut pair = filled(
        vec![(table("t", "id a b", &[0]), vec![row([1, 2, 3])])],
        1 << 30,
    );
    let terms = |names: &[&str]| {
        names
            .iter()
            .map(|&name| ClusterTerm::Column(name.into()))
            .collect()
    };
    let name = TableName::new(DATABASE, "t");
    let clustered = Alteration::ClusterBy(terms(&["a", "b"]));
    pair.transaction().alter_table(&name, &clustered).unwrap();
    alter(&mut pair, "t", &[0, 2], |table| {
        table.columns[1].name = "a".into()
    });
    pair.catch_up_exactly();
    let definition = pair.transaction().table(&name).unwrap().definition();
    assert_eq!(definition.cluster_by, terms(&["a"]) as Vec<_>);
    assert_eq!(definition.row_per_block, Some(4096));
}

#[test]
fn two_tables_swap_names_through_a_third() {
    let tables = [("a", 1), ("b", 2)].map(|(name, id)| (table(name, "id", &[0]), vec![row([id])]));
    let mut pair = filled(tables.into(), 1 << 30);
    for (from, to) in [("a", "aside"), ("b", "a"), ("aside", "b")] {
        alter(&mut pair, from, &[0], |table| table.name = to.into());
    }
    pair.catch_up_exactly();
    assert_eq!(pair.stored_rows("a"), ["id:Int32=2 "]);
}

#[test]
fn a_change_that_needs_rows_rewritten_invalidates_the_table() {
    let mut pair = family(2, 2, 1 << 30);
    alter(&mut pair, "child", &[0, 1], |table| {
        table.columns[1].column_type = ColumnType::Int8
    });
    assert_invalidates(&mut pair, &["child", "toy"], "needs its rows rewritten");
    alter(&mut pair, "toy", &[0, 1], |table| table.key = vec![0, 1]);
    assert_invalidates(&mut pair, &["toy"], "its key changed");
}
