//! `upfuse replace --update-only-given` keeps the rules of REPLACE.

use super::{Run, Workspace};

fn workspace_with(statements: &str) -> Workspace {
    let workspace = Workspace::new();
    workspace.sql(statements).succeeds(&[]);
    workspace
}

fn update(workspace: &Workspace, rows: &str, flags: &[&str]) -> Run {
    let command = ["replace", "db", "t", "part.csv", "--update-only-given"];
    workspace
        .write("part.csv", rows)
        .run(&[&command[..], flags].concat())
}

#[test]
fn stored_rows_keep_the_other_columns_and_new_rows_get_defaults() {
    let workspace = workspace_with(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL, note STRING DEFAULT 'new') version_column = 'v';
         INSERT INTO t VALUES (1, 5, 'one'), (2, 5, NULL), (3, 5, 'three')",
    );
    update(&workspace, "v,id\n7,2\n6,1\n4,3\n1,4\n8,1\n", &[])
        .succeeds(&["1 row added, 2 replaced"]);
    let rows = workspace.rows("SELECT * FROM t ORDER BY id");
    assert_eq!(rows, ["1,8,one", "2,7,", "3,5,three", "4,1,new"]);
}

#[test]
fn a_repeated_key_is_refused_unless_the_last_row_wins() {
    let workspace = workspace_with(
        "CREATE TABLE t (id INT, v INT, note STRING);
         INSERT INTO t VALUES (1, 0, 'one'), (2, 0, 'a'), (2, 0, 'b')",
    );
    update(&workspace, "id,v\n1,1\n1,2\n", &["--on", "id"]).fails(&["line 2", "line 3"]);
    update(&workspace, "id,v\n2,1\n", &["--on", "id"])
        .fails(&["several rows with the key (id) = (2)"]);
    update(
        &workspace,
        "id,v\n1,1\n1,2\n",
        &["--on", "id", "--last-wins"],
    )
    .succeeds(&[]);
    let rows = workspace.rows("SELECT * FROM t ORDER BY note");
    assert_eq!(rows, ["2,0,a", "2,0,b", "1,2,one"]);
}

const PEOPLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, name STRING, city STRING DEFAULT 'none');
    INSERT INTO t VALUES (1, 'Ann', 'Oslo'), (7, 'Bo', 'Rome'), (8, NULL, 'none')";
const ALL: &str = "SELECT * FROM t ORDER BY id";

#[test]
fn a_file_that_would_blank_a_stored_value_is_refused() {
    let workspace = workspace_with(PEOPLE);
    let before = workspace.rows(ALL);
    workspace.write("a.csv", "id,name\n9,new\n7,Cy\n");
    let words = [
        "a.csv, line 3",
        "city",
        "--update-only-given",
        "--reset-missing",
    ];
    for flags in [&[][..], &["--dry-run"], &["--prepare", "p.json"]] {
        workspace
            .replace(&[&["a.csv"], flags].concat())
            .fails(&words);
    }
    let by_name = "REPLACE INTO t BY NAME SELECT * FROM 'a.csv'";
    workspace
        .sql(by_name)
        .fails(&["line 3", "SET replace_missing_values = 'keep'"]);
    assert_eq!(workspace.rows(ALL), before);

    // A new key, a delete, and a row that holds the defaults lose nothing.
    workspace.write("b.csv", "id,op\n2,I\n1,D\n8,U\n");
    workspace
        .replace(&["b.csv", "--delete-when", "op = 'D'"])
        .succeeds(&[]);
    assert_eq!(workspace.rows(ALL), ["2,,none", "7,Bo,Rome", "8,,none"]);
    workspace
        .replace(&["a.csv", "--reset-missing"])
        .succeeds(&[]);
    assert_eq!(
        workspace.rows("SELECT * FROM t WHERE id = 7"),
        ["7,Cy,none"]
    );
}

#[test]
fn each_record_keeps_what_it_leaves_out_and_null_is_a_value() {
    let workspace = workspace_with(PEOPLE);
    let records =
        r#"{"id":1,"city":"x"} {"id":7,"name":"y"} {"id":8,"city":null} {"id":9,"name":"z"}"#;
    workspace
        .write("a.json", records)
        .replace(&["a.json"])
        .fails(&["--update-only-given"]);
    workspace
        .replace(&["a.json", "--update-only-given"])
        .succeeds(&[]);
    assert_eq!(
        workspace.rows(ALL),
        ["1,Ann,x", "7,y,Rome", "8,,", "9,z,none"]
    );

    let records =
        r#"{"id":1,"name":"a"} {"id":7,"gone":true} {"id":1,"city":"b"} {"id":7,"name":"c"}"#;
    let flags = [
        "a.json",
        "--update-only-given",
        "--last-wins",
        "--delete-when",
        "gone",
    ];
    workspace
        .write("a.json", records)
        .replace(&flags)
        .succeeds(&["2 superseded"]);
    assert_eq!(workspace.rows(ALL)[..2], ["1,a,b", "7,c,none"]);
}

#[test]
fn a_value_of_an_earlier_row_of_the_input_is_not_lost_either() {
    let workspace = workspace_with(PEOPLE);
    workspace.write("1.csv", "id,name\n2,Al\n");
    workspace.write("2.csv", "id,city\n2,Bern\n");
    let words = [
        "2.csv, line 2",
        "name",
        "earlier row",
        "--update-only-given",
    ];
    for flag in ["--last-wins", "--new-only"] {
        workspace.replace(&["*.csv", flag]).fails(&words);
    }
    let flags = ["*.csv", "--new-only", "--update-only-given"];
    workspace.replace(&flags).succeeds(&[]);
    assert_eq!(workspace.rows(ALL)[1], "2,Al,Bern");
}

#[test]
fn files_that_differ_unite_by_name_and_blank_nothing_by_surprise() {
    let workspace = workspace_with(PEOPLE);
    workspace
        .write("1.csv", "id,name\n1,Al\n")
        .write("2.csv", "city,id\nBern,7\n");
    assert_eq!(
        workspace.rows("SELECT * FROM '*.csv' ORDER BY id"),
        ["1,Al,", "7,,Bern"]
    );
    for statement in [
        "REPLACE INTO t BY NAME SELECT * FROM '*.csv'",
        "REPLACE INTO t BY NAME SELECT id, name, city FROM '*.csv'",
        "REPLACE INTO t BY NAME SELECT * FROM '*.csv' WHERE id > 0",
        "INSERT INTO t BY NAME SELECT * FROM '*.csv' ON CONFLICT DO UPDATE SET city = excluded.city",
        "MERGE INTO t USING (SELECT * FROM '*.csv') s ON t.id = s.id WHEN MATCHED THEN UPDATE *",
    ] {
        workspace
            .sql(statement)
            .fails(&["replace_missing_values = 'reset'"]);
    }
    let keep = "SET replace_missing_values = 'keep'; REPLACE INTO t BY NAME SELECT * FROM '*.csv'";
    workspace.sql(keep).succeeds(&[]);
    assert_eq!(workspace.rows(ALL)[..2], ["1,Al,Oslo", "7,Bo,Bern"]);
    workspace
        .sql("TRUNCATE t; COPY t FROM '*.csv'")
        .succeeds(&[]);
    assert_eq!(workspace.rows(ALL), ["1,Al,none", "7,,Bern"]);
}

#[test]
fn a_row_that_leaves_its_version_out_keeps_the_stored_one() {
    let workspace = workspace_with(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT, note STRING) version_column = 'v';
         INSERT INTO t VALUES (1, 5, 'one')",
    );
    update(&workspace, "id,note\n1,a\n2,b\n", &[]).fails(&["line 3", "no value in v"]);
    update(&workspace, "id,note\n1,a\n", &[]).succeeds(&[]);
    assert_eq!(workspace.rows(ALL), ["1,5,a"]);
}

#[test]
fn a_prepared_write_loses_nothing_that_is_stored_before_its_commit() {
    let workspace = workspace_with(PEOPLE);
    update(&workspace, "id,name\n1,Al\n", &["--prepare", "kept.json"]).succeeds(&[]);
    workspace.write("new.csv", "id,name\n2,Di\n");
    workspace
        .replace(&["new.csv", "--prepare", "new.json"])
        .succeeds(&[]);
    workspace
        .sql("INSERT INTO t VALUES (2, 'Ed', 'Riga')")
        .succeeds(&[]);
    workspace
        .run(&["commit", "db", "new.json"])
        .fails(&["prepare it again"]);
    workspace.run(&["commit", "db", "kept.json"]).succeeds(&[]);
    assert_eq!(workspace.rows(ALL)[..2], ["1,Al,Oslo", "2,Ed,Riga"]);
}
