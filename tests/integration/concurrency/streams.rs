//! Consumers of one stream, beside writers and upkeep, in two databases opened on one folder.

use upfuse::Database;

use super::in_parallel;
use crate::support::{Client, open_inline, seeded_random, temporary_database};

const COPY: &str = "REPLACE INTO copy DELETE WHEN gone
    SELECT id, v, change$action = 'DELETE' AS gone FROM s
    WHERE change$action = 'INSERT' OR NOT change$is_update";

#[test]
fn racing_consumers_get_each_change_once() {
    let (database, folder) = temporary_database();
    let mut client = Client::of(&database);
    client.run("CREATE TABLE t (id INT PRIMARY KEY)");
    client.run("CREATE TABLE log (id INT)");
    client.run("CREATE STREAM s ON TABLE t");
    let race = |database: &Database, first: usize| {
        in_parallel(database, 2, |client, writer| {
            for round in 0..8 {
                client.run(&format!(
                    "INSERT INTO t VALUES ({})",
                    first + writer * 8 + round
                ));
                client.run(match round % 2 {
                    0 => "INSERT INTO log SELECT id FROM s",
                    _ => "MERGE INTO log USING s ON log.id = -1 - s.id WHEN NOT MATCHED THEN INSERT VALUES (s.id)",
                });
            }
        })
    };
    let other = open_inline(folder.path().to_str().unwrap());
    std::thread::scope(|threads| {
        threads.spawn(|| race(&other, 100));
        race(&database, 0);
    });
    let counts = "SELECT count(*), count(DISTINCT id), (SELECT count(*) FROM s) FROM log";
    assert_eq!(client.run(counts), ["32 32 0"]);
}

#[test]
fn a_copy_equals_its_table_after_any_writes() {
    let ((database, _folder), mut random) = (temporary_database(), seeded_random(1));
    let mut client = Client::of(&database);
    client.run("CREATE TABLE t (id INT PRIMARY KEY, v INT) row_per_block = 20");
    client.run("CREATE TABLE copy LIKE t");
    client.run("INSERT INTO t SELECT number, 0 FROM numbers(200)");
    client.run("CREATE STREAM s ON TABLE t SHOW_INITIAL_ROWS = TRUE");
    for step in 0..60 {
        let (id, v, count) = (random.u32(..250), random.u32(..3), random.u32(1..60));
        client.run(&match random.u8(..12) {
            0 => "OPTIMIZE TABLE t COMPACT".to_owned(),
            1 => "VACUUM RETAIN 1 SECONDS".to_owned(),
            2 => format!(
                "SET replace_strategy = '{}'",
                ["auto", "mask", "rewrite"][v as usize]
            ),
            3..5 => format!("DELETE FROM t WHERE id % {count} = {v} AND id > {id}"),
            5..7 => format!("UPDATE t SET v = {v} WHERE id BETWEEN {id} AND {id} + {count}"),
            7 => format!("UPDATE t SET id = id + 1000 * {step} WHERE id = {id}"),
            _ => format!("REPLACE INTO t SELECT number + {id}, {v} FROM numbers({count})"),
        });
        if random.u8(..4) == 0 {
            client.run(COPY);
            let [table, copy] =
                ["t", "copy"].map(|it| client.run(&format!("SELECT * FROM {it} ORDER BY id")));
            assert_eq!(table, copy, "step {step}");
        }
    }
}
