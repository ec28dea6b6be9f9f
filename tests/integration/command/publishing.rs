//! Where a table may be published, and what CHECK TABLE says of its Delta log.

use std::fs;
use std::path::PathBuf;

use super::Workspace;

const CREATE: &str = "CREATE TABLE t (id INT PRIMARY KEY)";
const PUBLISH: &str = "ALTER TABLE t SET OPTIONS (publish = 'delta')";

#[test]
fn a_path_that_readers_mishandle_is_refused_unless_the_table_insists() {
    let workspace = Workspace::new();
    let sql = |folder: &str, sql: &str| workspace.run(&["sql", folder, "-c", sql]);
    let published = format!("{CREATE} publish = 'delta'");
    for (folder, words) in [
        ("my shop", ["a space", "Polars returns replaced"]),
        ("café", ["'é'", "Polars returns replaced"]),
        ("a#b/db", ["'#'", "Polars returns replaced"]),
        ("a~b", ["'~'", "find no table"]),
    ] {
        sql(folder, &published).fails(&words);
        sql(folder, &format!("{CREATE}; {PUBLISH}")).fails(&["publish_any_path = true"]);
    }
    std::os::unix::fs::symlink("my shop", workspace.path("link")).unwrap();
    sql("link", PUBLISH).fails(&["my shop holds a space"]);
    let insist = "ALTER TABLE t SET OPTIONS (publish = 'delta', publish_any_path = true);
                  ALTER TABLE t ADD n INT; ALTER TABLE t MODIFY n STRING; CHECK TABLE t";
    sql("my shop", insist).succeeds(&[]);
    sql("my shop", "ALTER TABLE t UNSET OPTIONS (publish_any_path)").fails(&["a space"]);
    sql(
        "my shop",
        "ALTER TABLE t SET OPTIONS (publish_any_path = 'perhaps')",
    )
    .fails(&["true or false"]);

    // A database that was moved there still takes writes.
    sql("a=b,c@d", &published).succeeds(&[]);
    fs::rename(workspace.path("a=b,c@d"), workspace.path("new home")).unwrap();
    sql(
        "new home",
        "INSERT INTO t VALUES (1); ALTER TABLE t ADD n INT",
    )
    .succeeds(&[]);
    sql("new home", "CHECK TABLE t").fails(&["Delta log", "a space"]);
}

#[test]
fn a_table_that_stores_nothing_cannot_be_published() {
    let workspace = Workspace::new();
    let random = "CREATE TABLE t (n INT) ENGINE = RANDOM";
    workspace
        .sql(&format!("{random} publish = 'delta'"))
        .fails(&["stores no rows"]);
    workspace
        .sql(&format!("{random}; {PUBLISH}"))
        .fails(&["stores no rows"]);
}

#[test]
fn check_table_finds_a_gap_in_the_log_and_its_remedy_works() {
    let workspace = Workspace::new();
    let writes = "INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)";
    workspace
        .sql(&format!("{CREATE}; {PUBLISH}; {writes}"))
        .succeeds(&[]);
    let last_check = || workspace.rows("CHECK TABLE t").pop().unwrap();
    assert_eq!(last_check(), "Delta log,ok,version: 2");
    let location = workspace.rows("SELECT location FROM system.tables WHERE name = 't'");
    let log = PathBuf::from(&location[0]).join("_delta_log");
    for name in [
        "00000000000000000001.json",
        "00000000000000000004.checkpoint.parquet",
    ] {
        fs::remove_file(log.join(name)).unwrap();
        workspace
            .sql("CHECK TABLE t")
            .fails(&[name, "UNSET OPTIONS (publish)"]);
        workspace
            .sql(&format!("ALTER TABLE t UNSET OPTIONS (publish); {PUBLISH}"))
            .succeeds(&[]);
        assert!(last_check().starts_with("Delta log,ok"));
    }
}
