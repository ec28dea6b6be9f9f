//! What clients and settings can do to the log's rows and transactions.

use super::{Brand, MySqlServer, Pair, numbers, on_both};

on_both!(
    partial_row_images_keep_untouched_columns,
    savepoints_and_xa_give_only_what_was_committed,
    compressed_events_give_their_rows,
    a_partly_logged_replace_resets_the_columns_that_it_lacks,
);

const TABLE: &str =
    "CREATE TABLE t (id INT KEY, a INT DEFAULT 7, b TEXT, c VARCHAR(9) DEFAULT 'c');
     INSERT INTO t VALUES (1, 1, 'one', 'x'), (2, 2, 'two', 'y'), (3, 3, 'three', 'z')";

fn partial_row_images_keep_untouched_columns(brand: Brand) {
    let mut pair = Pair::shared(brand);
    pair.step(
        &format!(
            "{TABLE}; CREATE TABLE bare (a INT, b TEXT); INSERT INTO bare VALUES (1, 'x'), (1, 'x');
             CREATE TABLE computed (id INT KEY, a INT DEFAULT (1 + 1))"
        ),
        &[],
    );
    for (image, id) in [("MINIMAL", 10), ("NOBLOB", 20)] {
        pair.step(
            &format!(
                "SET binlog_row_image = {image}; UPDATE t SET a = a + 1;
                 UPDATE t SET id = {id} ORDER BY id LIMIT 1; INSERT INTO t (id) VALUES ({id} + 1);
                 UPDATE t SET c = NULL WHERE id > {id}; DELETE FROM t WHERE id = 3;
                 UPDATE bare SET a = a + 1 LIMIT 1"
            ),
            &[],
        );
    }
    pair.run("SET binlog_row_image = MINIMAL; INSERT INTO computed (id) VALUES (1)");
    pair.replica.catch_up();
    pair.assert_equal();
}

fn savepoints_and_xa_give_only_what_was_committed(brand: Brand) {
    let server = MySqlServer::start(brand, &[]);
    let mut pair = Pair::on(&server);
    pair.run("CREATE DATABASE other; CREATE TABLE other.plain (id INT) ENGINE = MyISAM");
    pair.step(&format!("{TABLE}; CREATE TABLE other.t (id INT)"), &[]);
    // Once a MyISAM table is written, the log can keep rows that were rolled back.
    pair.step(
        &format!(
            "BEGIN; INSERT INTO t (id) VALUES (4); SAVEPOINT `a b`; INSERT INTO other.plain VALUES (1);
             INSERT INTO t (id, b) SELECT 100 + n, REPEAT('x', 20000) FROM {};
             SAVEPOINT inner_one; DELETE FROM t WHERE id = 1; ROLLBACK TO `A B`;
             INSERT INTO t (id) VALUES (5); SAVEPOINT kept; UPDATE t SET a = 0; COMMIT",
            numbers(2)
        ),
        &[],
    );
    let prepare = |id: &str, sql: &str| {
        let mut client = server.connect();
        client.run(&format!(
            "USE shop; XA START {id}; {sql}; XA END {id}; XA PREPARE {id}"
        ));
        client
    };
    let mut undone = prepare("'undone'", "INSERT INTO t (id) VALUES (6)");
    let mut done = prepare("'done', 'branch', 7", "UPDATE t SET a = 99 WHERE id = 2");
    let mut foreign = prepare("'foreign'", "INSERT INTO other.t VALUES (1)");
    pair.step(
        "XA START 'once'; INSERT INTO t (id) VALUES (7); XA END 'once'; XA COMMIT 'once' ONE PHASE;
         FLUSH BINARY LOGS; INSERT INTO t (id) VALUES (8)",
        &[],
    );
    // Each step is a new mirror process.
    undone.run("XA ROLLBACK 'undone'");
    foreign.run("XA COMMIT 'foreign'");
    pair.expect(&[]);
    done.run("XA COMMIT 'done', 'branch', 7");
    pair.expect(&[]);
    assert_eq!(
        pair.mirrored().run("SELECT a FROM t WHERE id IN (2, 6)"),
        ["99"]
    );

    // A snapshot waits for a prepared transaction, whose rows it would neither see nor be told of.
    let mut late = prepare("'late'", "INSERT INTO t (id) VALUES (9)");
    let mut mirror = pair.replica.start(&["--resync", "*", "--until-caught-up"]);
    mirror.says("\"late\" is prepared");
    late.run("XA COMMIT 'late'");
    assert_eq!(super::recopied(&mirror.wait().succeeds(&[])), [""; 0]);
    pair.assert_equal();
}

fn compressed_events_give_their_rows(brand: Brand) {
    let options: &[&str] = match brand {
        Brand::MySql | Brand::MySql9 => &[
            "--binlog-transaction-compression=ON",
            "--binlog-row-metadata=FULL",
        ],
        Brand::MariaDb => &[
            "--log-bin-compress=ON",
            "--log-bin-compress-min-len=10",
            "--binlog-alter-two-phase=ON",
        ],
    };
    let zone = ["--default-time-zone=-05:00", "--lower-case-table-names=0"];
    let server = MySqlServer::start(brand, &[options, &zone].concat());
    let mut pair = Pair::on(&server);
    pair.step(
        &format!(
            "{TABLE}; ALTER TABLE t ADD at TIMESTAMP NULL; UPDATE t SET at = '2020-11-01 05:30:00'"
        ),
        &[],
    );
    pair.source
        .try_run("ALTER TABLE t ADD d INT, ADD UNIQUE (at)")
        .unwrap_err();
    pair.step(
        &format!(
            "INSERT INTO t (id, b) SELECT 10 + n, REPEAT('abc', n) FROM {};
             ALTER TABLE t ADD d INT DEFAULT 4, ALGORITHM = COPY;
             SET time_zone = '+09:00'; UPDATE t SET a = id; SET time_zone = '+00:00';
             DELETE FROM t WHERE id > 500",
            numbers(3)
        ),
        &[],
    );
    let events = pair.run("SHOW BINLOG EVENTS").join("\n");
    assert!(events.contains("Transaction_payload") || events.contains("rows_compressed"));
    pair.step("SET GLOBAL binlog_checksum = NONE; UPDATE t SET d = 5", &[]);
    pair.step(
        "UPDATE t SET d = 6; SET GLOBAL binlog_checksum = CRC32; UPDATE t SET d = 7",
        &[],
    );
}

#[test]
#[ignore = "needs MySQL"]
fn a_partial_json_update_copies_its_table_again() {
    let mut pair = Pair::shared(Brand::MySql);
    pair.step(
        "CREATE TABLE t (id INT KEY, j JSON);
         INSERT INTO t VALUES (1, JSON_OBJECT('a', 1, 'b', REPEAT('x', 99)))",
        &[],
    );
    pair.step(
        "SET binlog_row_value_options = PARTIAL_JSON; UPDATE t SET j = JSON_SET(j, '$.a', 2)",
        &["t"],
    );
}

fn a_partly_logged_replace_resets_the_columns_that_it_lacks(brand: Brand) {
    let mut pair = Pair::shared(brand);
    let away = format!("{}_away", pair.replica.database);
    let tables = ["blobs", "shadow", "t", "triggered"];
    pair.run(&format!("{TABLE}; CREATE DATABASE {away}"));
    for name in ["blobs", "shadow", "triggered", "updated"] {
        pair.run(&format!(
            "CREATE TABLE {name} LIKE t; INSERT INTO {name} SELECT * FROM t"
        ));
    }
    let name = pair.replica.database.clone();
    pair.step(
        &format!(
            "CREATE TRIGGER resets AFTER UPDATE ON updated FOR EACH ROW REPLACE triggered (id) VALUES (1);
             CREATE TABLE {away}.shadow (id INT KEY); INSERT INTO {away}.shadow VALUES (1);
             CREATE TRIGGER {away}.resets AFTER UPDATE ON {away}.shadow FOR EACH ROW
                 REPLACE {name}.shadow (id) VALUES (1)"
        ),
        &[],
    );
    pair.step(
        &format!(
            "SET binlog_row_image = MINIMAL; REPLACE INTO t (id) VALUES (2);
             /* REPLACE */ update ignore `{name}`.`updated` SET a = 9;
             INSERT INTO updated (id) VALUES (2) ON DUPLICATE KEY UPDATE c = 'new';
             USE {away}; UPDATE shadow SET id = 2; USE {name};
             SET binlog_row_image = NOBLOB; REPLACE INTO blobs (id) VALUES (2)"
        ),
        if brand == Brand::MariaDb {
            &tables
        } else {
            &[]
        },
    );
}
