//! `--changes`, and the same from SQL.

mod histories;
mod order;

use serde_json::{Value, json};

use super::{Run, Workspace};

const PLACEHOLDER: &str = "__debezium_unavailable_value";

fn event(op: &str, lsn: u64, row: Value) -> Value {
    let image = if op == "d" { "before" } else { "after" };
    json!({"op": op, image: row, "source": {"lsn": lsn}})
}

fn apply(workspace: &Workspace, events: &[Value], flags: &[&str]) -> Run {
    let lines: Vec<_> = events.iter().map(Value::to_string).collect();
    let command = ["e.json", "--changes", "debezium", "--on", "id"];
    (workspace.write("e.json", lines.join("\n"))).replace(&[&command, flags].concat())
}

#[test]
fn a_new_table_keeps_positions_and_a_late_event_supplies_an_unchanged_value() {
    let workspace = Workspace::new();
    let row = |n, body: &str| json!({"id": 1, "n": n, "body": body});
    apply(&workspace, &[event("c", 10, row(1, "old"))], &[])
        .succeeds(&["version_column = '_position'"]);
    apply(&workspace, &[event("u", 30, row(3, PLACEHOLDER))], &[]).succeeds(&["_unchanged"]);
    assert_eq!(workspace.rows("SELECT n, body FROM t"), ["3,old"]);
    apply(&workspace, &[event("u", 20, row(2, "new"))], &[]).succeeds(&[]);
    apply(&workspace, &[event("c", 10, row(1, "old"))], &[]).succeeds(&["1 superseded"]);
    assert_eq!(workspace.rows("SELECT n, body FROM t"), ["3,new"]);
    apply(&workspace, &[event("u", 40, row(4, "last"))], &[]).succeeds(&[]);
    assert_eq!(
        workspace.rows("SELECT n, body, _unchanged FROM t"),
        ["4,last,"]
    );

    let unplaced = json!({"id": 1, "n": 5, "body": "", "__op": "u"});
    apply(&workspace, &[unplaced], &[]).fails(&["these changes have none"]);
}

#[test]
fn an_unchanged_value_follows_its_row_to_a_new_key_or_is_refused() {
    let workspace = Workspace::new();
    let row = |id, body: &str| json!({"id": id, "body": body});
    apply(&workspace, &[event("c", 10, row(1, "long"))], &[]).succeeds(&[]);
    let moved = [
        event("c", 20, row(2, PLACEHOLDER)),
        event("d", 20, row(1, "")),
    ];
    apply(&workspace, &moved[..1], &[]).fails(&["line 1", "body", "--reset-missing"]);
    for _ in 0..2 {
        apply(&workspace, &moved, &[]).succeeds(&[]);
        assert_eq!(workspace.rows("SELECT id, body FROM t"), ["2,long"]);
    }
}

#[test]
fn a_truncate_removes_earlier_rows_whenever_they_arrive() {
    let workspace = Workspace::new();
    let created = |lsn, id| event("c", lsn, json!({"id": id}));
    apply(&workspace, &[created(10, 1), created(40, 4)], &[]).succeeds(&[]);
    let truncate = [json!({"op": "t", "source": {"lsn": 30}})];
    apply(&workspace, &truncate, &["--dry-run"]).succeeds(&["truncated"]);
    let explain = "EXPLAIN REPLACE INTO t SELECT * FROM read_json('e.json', changes => 'debezium')";
    workspace
        .sql(&format!("BEGIN; {explain}; COMMIT"))
        .succeeds(&[]);
    assert_eq!(workspace.rows("SELECT count(*) FROM t"), ["2"]);
    apply(&workspace, &truncate, &[]).succeeds(&[]);
    let no_key = event("c", 60, json!({"id": null}));
    apply(&workspace, &[created(20, 2), created(50, 5), no_key], &[]).fails(&["line 3"]);
    apply(&workspace, &[created(20, 2), created(50, 5)], &[]).succeeds(&[]);
    assert_eq!(workspace.rows("SELECT id FROM t ORDER BY id"), ["4", "5"]);
}

#[test]
fn a_version_column_is_chosen_with_the_table_and_must_agree_later() {
    let workspace = Workspace::new();
    let version = ["--version-column", "v"];
    let row = |v, name: &str| json!({"id": 1, "v": v, "name": name});
    let events = [
        event("u", 2, row(7, "b")),
        event("u", 1, row(7, "a")),
        event("u", 3, row(6, "c")),
    ];
    apply(&workspace, &events, &version).succeeds(&["version_column = 'v'"]);
    assert_eq!(workspace.rows("SELECT * FROM t"), ["1,7,b"]);
    apply(&workspace, &[event("d", 4, row(0, ""))], &version).fails(&["line 1", "no value in v"]);
    apply(&workspace, &events, &["--version-column", "name"])
        .fails(&["exists with the version column v", "--version-column"]);

    workspace.write("a.csv", "id,n\n1,5\n1,4\n");
    let plain = [
        "replace",
        "db",
        "u",
        "a.csv",
        "--on",
        "id",
        "--version-column",
    ];
    workspace.run(&[&plain[..], &["x"]].concat()).fails(&["x"]);
    workspace.run(&[&plain[..], &["n"]].concat()).succeeds(&[]);
    assert_eq!(workspace.rows("SELECT * FROM u"), ["1,5"]);
}

#[test]
fn a_query_of_changes_does_not_store_deletes_as_rows_unawares() {
    let workspace = Workspace::new();
    let events = [
        event("c", 1, json!({"id": 1})),
        event("d", 2, json!({"id": 2})),
    ];
    apply(&workspace, &events, &[]).succeeds(&[]);
    workspace
        .sql("CREATE TABLE u (id INT PRIMARY KEY)")
        .succeeds(&[]);
    for replace in [
        "REPLACE INTO u SELECT id FROM read_json('e.json', changes => 'debezium')",
        "SET input_changes = 'debezium'; REPLACE INTO u SELECT id FROM 'e.json'",
    ] {
        workspace.sql(replace).fails(&["each delete", "_op"]);
        workspace
            .sql(&format!("{replace} WHERE _op <> 'd'"))
            .succeeds(&[]);
    }
    assert_eq!(workspace.rows("SELECT id FROM u"), ["1"]);
}

#[test]
fn tables_of_one_name_in_two_schemas_are_two_tables() {
    let workspace = Workspace::new();
    let events = [("a", 1), ("b", 2)].map(|(schema, id)| {
        let source = json!({"lsn": id, "db": "shop", "schema": schema, "table": "t"});
        json!({"op": "c", "after": {"id": id}, "source": source})
    });
    let choice = "--source-table shop.a.t or --source-table shop.b.t";
    apply(&workspace, &events, &[]).fails(&[choice]);
    apply(&workspace, &events, &["--source-table", "t"]).fails(&[choice]);
    apply(&workspace, &events, &["--source-table", "b.t"]).succeeds(&[]);
    assert_eq!(workspace.rows("SELECT id FROM t"), ["2"]);
}

#[test]
fn dms_files_with_names_create_the_table() {
    let workspace = Workspace::new();
    let time = "2024-01-31 09:00:00.000000";
    workspace.write(
        "20240131-1.csv",
        format!("Op,at,id,n\nU,{time},1,5\nD,{time},2,\n"),
    );
    workspace.write(
        "LOAD00000001.csv",
        format!("at,id,n\n{time},1,0\n{time},2,0\n{time},3,0\n"),
    );
    for file in ["20240131-1.csv", "LOAD00000001.csv"] {
        workspace
            .replace(&[file, "--changes", "dms", "--on", "id"])
            .succeeds(&[]);
    }
    workspace.write("20240131-2.csv", format!("U,{time},3,6\n"));
    let replace = "SET input_changes = 'dms'; REPLACE INTO t SELECT * FROM '20240131-2.csv'";
    workspace.sql(replace).succeeds(&[]);
    assert_eq!(
        workspace.rows("SELECT id, n FROM t ORDER BY id"),
        ["1,5", "3,6"]
    );
}

#[test]
fn a_full_load_that_comes_late_is_refused_where_nothing_orders_it() {
    let workspace = Workspace::new();
    workspace
        .sql("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
        .succeeds(&[]);
    std::fs::create_dir(workspace.path("in")).unwrap();
    let flags = ["in", "--changes", "dms", "--new-only"];
    workspace
        .write("in/20240131-1.csv", "U,1,5\n")
        .replace(&flags)
        .succeeds(&[]);
    let late = workspace
        .write("in/LOAD00000001.csv", "1,0\n")
        .replace(&flags);
    late.fails(&["LOAD00000001.csv would undo"]);
}
