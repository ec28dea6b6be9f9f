//! Changes whose order with those of earlier runs would come out wrong.

use serde_json::{Value, json};

use super::{Workspace, apply, event};

const PLAIN_TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, n INT)";

fn at(op: &str, source: Value, n: u32) -> Value {
    json!({"op": op, "after": {"id": 1, "n": n}, "source": source})
}

#[test]
fn a_late_file_is_refused_where_the_table_has_no_versions() {
    let workspace = Workspace::new();
    workspace.sql(PLAIN_TABLE).succeeds(&[]);
    for n in 1..=4 {
        let change = event("u", n * 10, json!({"id": n % 2, "n": n}));
        workspace.write(&format!("{n}.json"), change.to_string());
    }
    let run = |given: &[&str]| workspace.replace(&[given, &["--changes", "debezium"]].concat());
    let odd = || workspace.rows("SELECT n FROM t WHERE id = 1");
    run(&["4.json", "--dry-run"]).succeeds(&[]);
    run(&["3.json"]).succeeds(&[]);
    let refusal = ["1.json is older", "_position", "--allow-late"];
    run(&["1.json"]).fails(&refusal);
    run(&["1.json", "4.json"]).fails(&refusal);
    let replace = "REPLACE INTO t SELECT * FROM read_json('1.json', changes => 'debezium')";
    let allow = "SET input_allow_late = 'yes'";
    workspace.sql(replace).fails(&[allow]);
    run(&["3.json"]).succeeds(&[]);
    run(&["*.json"]).succeeds(&[]);
    assert_eq!(odd(), ["3"]);

    workspace.sql(&format!("{allow}; {replace}")).succeeds(&[]);
    assert_eq!(odd(), ["1"]);
    run(&["3.json"]).fails(&["3.json is older"]);
    run(&["3.json", "--allow-late"]).succeeds(&[]);
    assert_eq!(odd(), ["3"]);
    workspace.sql("TRUNCATE TABLE t").succeeds(&[]);
    run(&["1.json"]).succeeds(&[]);
}

#[test]
fn a_second_snapshot_is_refused_and_a_late_first_one_is_not() {
    let postgres = |op, lsn, time, n| at(op, json!({"lsn": lsn, "ts_ms": time}), n);
    let (first, change) = (postgres("r", 10, 5, 1), postgres("u", 20, 2, 2));
    let second = postgres("r", 30, 9, 3);
    let refusal = ["e.json shows that the source was copied again", "TRUNCATE"];
    let workspace = Workspace::new();
    let all = [first.clone(), change.clone(), second.clone()];
    apply(&workspace, &all, &[]).fails(&refusal);
    apply(&workspace, &[change], &[]).succeeds(&[]);
    apply(&workspace, &all[2..], &[]).fails(&refusal);
    apply(&workspace, &[first], &[]).succeeds(&["1 superseded"]);
    apply(&workspace, &all[2..], &[]).fails(&refusal);

    // The source's own truncate is forgotten with the rows.
    let truncate = json!({"op": "t", "source": {"lsn": 25, "ts_ms": 7}});
    apply(&workspace, &[truncate], &[]).succeeds(&[]);
    workspace.sql("TRUNCATE TABLE t").succeeds(&[]);
    apply(&workspace, &[second], &[]).succeeds(&[]);
    assert_eq!(workspace.rows("SELECT n FROM t"), ["3"]);
    // A snapshot that is begun again has no change to lose to.
    let again = [postgres("r", 40, 11, 4), postgres("u", 50, 12, 5)];
    apply(&workspace, &again, &[]).succeeds(&[]);
    assert_eq!(workspace.rows("SELECT n FROM t"), ["5"]);
}

#[test]
fn a_binlog_that_starts_again_is_refused_and_a_long_statement_is_not() {
    let mysql = |server: u32, file: u32, pos: u32, seconds: u32| {
        let (file, time) = (format!("bin.{file:06}"), seconds * 1_000);
        let source = json!({"server_id": server, "file": file, "pos": pos, "ts_ms": time});
        [at("u", source, pos)]
    };
    for keeps_positions in [true, false] {
        let workspace = Workspace::new();
        if !keeps_positions {
            workspace.sql(PLAIN_TABLE).succeeds(&[]);
        }
        apply(&workspace, &mysql(1, 7, 500, 100), &[]).succeeds(&[]);
        apply(&workspace, &mysql(1, 7, 600, 40), &[]).succeeds(&[]);
        let restarts = [
            mysql(2, 7, 4, 101),
            mysql(1, 1, 4, 101),
            mysql(1, 7, 4, 9_000),
        ];
        for restart in &restarts {
            apply(&workspace, restart, &[]).fails(&["log started again", "--allow-late"]);
        }
        assert_eq!(workspace.rows("SELECT n FROM t"), ["600"]);
        if !keeps_positions {
            apply(&workspace, &restarts[0], &["--allow-late"]).succeeds(&[]);
            apply(&workspace, &mysql(2, 7, 9, 102), &[]).succeeds(&[]);
            assert_eq!(workspace.rows("SELECT n FROM t"), ["9"]);
        }
    }
}

#[test]
fn a_second_full_load_is_refused() {
    let workspace = Workspace::new();
    let run = |name: &str, op: &str, hour: u32, id: u32| {
        let header = if op.is_empty() { "" } else { "Op," };
        let rows = format!("{header}at,id,n\n{op}2024-01-31 {hour}:00:00.000000,{id},{hour}\n");
        (workspace.write(name, rows)).replace(&[name, "--changes", "dms", "--on", "id"])
    };
    run("20240131-1.csv", "U,", 11, 1).succeeds(&[]);
    run("LOAD00000002.csv", "", 13, 2).succeeds(&[]);
    for _ in 0..2 {
        run("LOAD00000001.csv", "", 12, 1).succeeds(&[]);
    }
    run("LOAD00000001.csv", "", 20, 1).fails(&["LOAD00000001.csv shows", "copied again"]);
    let rows = workspace.rows("SELECT n FROM t ORDER BY id");
    assert_eq!(rows, ["11", "13"]);
}

#[test]
fn base64_without_a_schema_does_not_become_a_column_of_text_unasked() {
    let workspace = Workspace::new();
    let events = [event(
        "c",
        1,
        json!({"id": 1, "total": "MDk=", "s": "Anna"}),
    )];
    apply(&workspace, &events, &[]).fails(&["line 1", "--encoded total=decimal:SCALE"]);
    apply(&workspace, &events, &["--encoded", "total=decimal:2"]).succeeds(&[]);
    assert_eq!(workspace.rows("SELECT total, s FROM t"), ["123.45,Anna"]);
    let query = "SELECT total FROM read_json('e.json', changes => 'debezium')";
    assert_eq!(workspace.rows(query), ["MDk="]);
}
