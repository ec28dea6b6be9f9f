//! `upfuse backup`.

use super::Workspace;

const TOTALS: &str = "SELECT count(*), sum(n) FROM t";

#[test]
fn a_copy_is_kept_up_to_date_and_restored() {
    let space = Workspace::new();
    space
        .run(&["backup", "db", "copy"])
        .ends(1, &["there is no database"]);
    assert!(!space.path("copy").exists());
    space.rows(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT) row_per_block = 100 retention = '30 days';
         INSERT INTO t SELECT number, 1 FROM numbers(300); CREATE VIEW v AS SELECT max(n) FROM t",
    );
    let back_up = |from, to| space.run(&["backup", from, to]);
    back_up("db", "copy").succeeds(&["1 table", "copied 3 files"]);
    back_up("db", "copy").succeeds(&["copied 0 files"]);
    space.rows("REPLACE INTO t VALUES (300, 5)");
    back_up("db", "copy").succeeds(&["copied 1 file "]);
    back_up("copy", "db").ends(1, &["not a backup"]);

    std::fs::remove_dir_all(space.path("db")).unwrap();
    back_up("copy", "db").succeeds(&[]);
    assert_eq!(space.rows(TOTALS), ["301,305"]);
    assert_eq!(space.rows("SELECT * FROM v"), ["5"]);
    assert_eq!(
        space.rows("SELECT retention FROM system.tables WHERE name = 't'"),
        ["30 days"]
    );
    // The restored database goes on with the same copy.
    space.rows("REPLACE INTO t VALUES (301, 5)");
    back_up("db", "copy").succeeds(&["copied 1 file "]);
}
