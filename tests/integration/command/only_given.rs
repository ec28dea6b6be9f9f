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
