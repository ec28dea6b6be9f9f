//! A stream on a mirrored table.

use super::harness::Replica;
use super::servers::Server;
use super::servers::mysql::Brand;
use super::servers::mysql_database::MySql;

const CONSUME: &str = "REPLACE INTO default.copy DELETE WHEN gone
    SELECT id, v, change$action = 'DELETE' AS gone FROM s
    WHERE change$action = 'INSERT' OR NOT change$is_update";

#[test]
#[ignore = "needs MySQL"]
fn a_stream_goes_on_through_a_new_copy_and_a_swap() {
    let server = MySql::shared(Brand::MySql);
    server.run(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)",
    );
    let replica = Replica::of(&server);
    replica.catch_up();
    let create = "CREATE STREAM s ON TABLE t SHOW_INITIAL_ROWS = TRUE;
        CREATE TABLE default.copy (id INT PRIMARY KEY, v INT)";
    replica.sql(create).succeeds(&[]);
    let expect = |changes: &[&str]| {
        let pending = "SELECT id, v, change$action FROM s ORDER BY id, change$action";
        assert_eq!(replica.rows(pending), changes);
        replica.sql(CONSUME).succeeds(&[]);
        let [table, copy] = ["t", "default.copy"]
            .map(|it| replica.rows(&format!("SELECT id, v FROM {it} ORDER BY id")));
        assert_eq!(table, copy);
    };
    expect(&["1,1,INSERT", "2,2,INSERT", "3,3,INSERT"]);

    server.run("ALTER TABLE t ADD COLUMN w INT; UPDATE t SET v = 10 WHERE id = 1");
    replica.catch_up();
    expect(&["1,1,DELETE", "1,10,INSERT"]);

    server.run("DELETE FROM t WHERE id = 2");
    replica.mirror(&["--resync", "t"]).succeeds(&[]);
    replica.sql("VACUUM RETAIN 1 SECONDS").succeeds(&[]);
    expect(&["2,2,DELETE"]);

    // As an online schema change ends.
    server.run(
        "CREATE TABLE ghost LIKE t; INSERT INTO ghost SELECT * FROM t;
         RENAME TABLE t TO old, ghost TO t; DROP TABLE old; INSERT INTO t VALUES (4, 4, NULL)",
    );
    replica.catch_up();
    expect(&["4,4,INSERT"]);

    // A stream's name never stops the mirror.
    server.run("CREATE TABLE s (id INT PRIMARY KEY); INSERT INTO s VALUES (7)");
    replica.catch_up();
    assert_eq!(replica.rows("SELECT * FROM s"), ["7"]);
    replica.sql("DROP STREAM s").succeeds(&[]);
}
