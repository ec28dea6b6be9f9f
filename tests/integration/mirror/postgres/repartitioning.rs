//! Partitions that are attached, detached, dropped or rewritten cost only their own rows.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;

/// The rows that a run read for partitions, by table.
fn refilled(run: &Finished) -> Vec<&str> {
    let lines = run.err.lines();
    sorted(
        lines
            .filter_map(|line| Some(line.split_once("Copied partitions of table ")?.1))
            .collect(),
    )
}

fn costs_only_the_partition(version: u32) {
    let all = "attached detached dropped replaced returned truncated unlogged";
    let pair = Pair::on(Postgres::shared_with(version), &partitioned(all));
    pair.replica.catch_up();
    let run = pair.change(
        "CREATE TABLE x (b text, id int NOT NULL, a int); INSERT INTO x (id) VALUES (25), (26)
         ALTER TABLE attached ADD c int; ALTER TABLE x ADD c int DEFAULT 9
         ALTER TABLE attached ATTACH PARTITION x DEFAULT; UPDATE attached SET a = 1 WHERE id IN (1, 25)
         UPDATE detached SET a = 0; ALTER TABLE detached DETACH PARTITION detached_1
         DROP TABLE dropped_0
         UPDATE replaced SET a = 0; DROP TABLE replaced_0
         CREATE TABLE y PARTITION OF replaced FOR VALUES FROM (0) TO (5); INSERT INTO replaced VALUES (1, 7)
         ALTER TABLE returned DETACH PARTITION returned_0; DELETE FROM returned_0 WHERE id = 1
         ALTER TABLE returned ATTACH PARTITION returned_0 FOR VALUES FROM (0) TO (10)
         TRUNCATE truncated_0
         BEGIN; CREATE TABLE z PARTITION OF dropped DEFAULT; INSERT INTO z VALUES (1); TRUNCATE z; INSERT INTO z VALUES (2); COMMIT
         ALTER TABLE unlogged_0 SET UNLOGGED; INSERT INTO unlogged VALUES (5); ALTER TABLE unlogged_0 SET LOGGED",
    );
    assert_eq!(copied(&run), "detached_1");
    let read = [
        "attached; rows: 2",
        "returned; rows: 1",
        "truncated; rows: 0",
        "unlogged; rows: 3",
    ];
    assert_eq!(refilled(&run), read);
    pair.assert_same(all);
    let run =
        pair.change("UPDATE attached SET a = 2; UPDATE returned SET a = 2; DROP TABLE truncated_1");
    assert_eq!((copied(&run), refilled(&run)), (String::new(), vec![]));
    pair.assert_same(all);

    // `verify` follows a partition that left while the mirror was stopped.
    pair.run("DROP TABLE x");
    pair.replica.verify(&[]).succeeds(&[]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_partition_that_comes_or_goes_costs_only_its_own_rows_on_18() {
    costs_only_the_partition(18);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_partition_that_comes_or_goes_costs_only_its_own_rows_on_15() {
    costs_only_the_partition(15);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_rows_of_every_kind_of_bound_are_found_or_else_the_table_is_copied() {
    // Its name, type, partition key, the bound of the partition that is dropped, and values.
    let cases = [
        ("bool_", "bool", "LIST (k)", "IN (true)", "true|false"),
        (
            "bytes",
            "bytea",
            "RANGE (k)",
            r"FROM ('\x01') TO ('\xf0')",
            r"\x|\x01|\x80|\xf0",
        ),
        (
            "c_text",
            "text COLLATE \"C\"",
            "RANGE (k)",
            "FROM ('B') TO ('a')",
            "A|B|Z|a|é",
        ),
        (
            "dates",
            "date",
            "RANGE (k)",
            "FROM ('-infinity') TO ('2024-02-01')",
            "0001-01-01|2024-01-31|2024-02-01",
        ),
        (
            "decimals",
            "numeric(6,2)",
            "RANGE (k)",
            "FROM (-1.5) TO (2)",
            "-1.51|-1.5|1.99|2",
        ),
        ("enums", "mood", "LIST (k)", "IN ('z')", "z|a"),
        (
            "ids",
            "uuid",
            "RANGE (k)",
            "FROM ('90000000000000000000000000000000') TO (MAXVALUE)",
            "8fffffffffffffffffffffffffffffff|a0000000000000000000000000000000",
        ),
        (
            "lists",
            "text",
            "LIST (k)",
            "IN ('a''b', NULL, 'NULL')",
            "a''b|NULL|a",
        ),
        (
            "pairs",
            "int",
            "RANGE (k, n)",
            "FROM (1, 1) TO (3, MINVALUE)",
            "0|1|2|3",
        ),
        (
            "times",
            "timestamptz",
            "RANGE (k)",
            "FROM ('2024-01-01 00:00+09') TO ('2024-01-02')",
            "2023-12-31 14:59:59.9|2023-12-31 15:00|2024-01-02",
        ),
        ("x_computed", "int", "LIST ((k % 2))", "IN (0)", "1|2"),
        (
            "x_floats",
            "float8",
            "RANGE (k)",
            "FROM (0) TO (1)",
            "-0|NaN|0.5",
        ),
        (
            "x_words",
            "text COLLATE \"und-x-icu\"",
            "RANGE (k)",
            "FROM ('a') TO ('c')",
            "a|B|c|D",
        ),
    ];
    let mut sql = "CREATE TYPE mood AS ENUM ('z', 'a');".to_owned();
    let (mut names, mut drops) = (Vec::new(), String::new());
    for (name, kind, key, bound, values) in cases {
        // One loses that partition, and the other its default partition.
        for (table, dropped) in [(format!("{name}_a"), "some"), (format!("{name}_b"), "rest")] {
            sql += &format!(
                "CREATE TABLE {table} (n int, k {kind}) PARTITION BY {key};
                 CREATE TABLE {table}_some PARTITION OF {table} FOR VALUES {bound};
                 CREATE TABLE {table}_rest PARTITION OF {table} DEFAULT;
                 ALTER TABLE {table}_some REPLICA IDENTITY FULL; ALTER TABLE {table}_rest REPLICA IDENTITY FULL;
                 INSERT INTO {table} SELECT n, k::{} FROM unnest(ARRAY[0, 1, NULL]) n,
                     unnest(string_to_array('{values}', '|') || NULL::text) k;",
                kind.split(' ').next().unwrap()
            );
            drops += &format!("DROP TABLE {table}_{dropped};");
            names.push(table);
        }
    }
    let by_hash = |table: &str, parent: &str| {
        let part = |n| {
            format!(
                "CREATE TABLE {table}_{n} PARTITION OF {parent} FOR VALUES WITH (MODULUS 2, REMAINDER {n});"
            )
        };
        part(0) + &part(1)
    };
    for table in ["nested", "x_hashed"] {
        sql += &format!(
            "CREATE TABLE {table} (id int PRIMARY KEY) PARTITION BY RANGE (id);
             CREATE TABLE {table}_low PARTITION OF {table} FOR VALUES FROM (0) TO (10) PARTITION BY HASH (id);
             CREATE TABLE {table}_rest PARTITION OF {table} DEFAULT; {}
             INSERT INTO {table} SELECT generate_series(-2, 12);",
            by_hash(table, &format!("{table}_low"))
        );
        names.push(table.into());
    }
    let pair = Pair::mirrored(&sql);
    let run = pair.change(&(drops + "DROP TABLE nested_low, x_hashed_0"));
    names.retain(|name| name.starts_with("x_"));
    assert_eq!(copied(&run), sorted(names).join(" "));
    pair.replica.verify(&[]).succeeds(&[]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_mirror_that_is_behind_never_shows_a_partition_gone_before_its_time() {
    let pair = Pair::mirrored(&partitioned("t"));
    pair.run(
        "INSERT INTO t VALUES (12)
         CREATE TABLE brief PARTITION OF t DEFAULT; INSERT INTO t SELECT generate_series(100, 199)
         INSERT INTO t VALUES (13), (14)
         DROP TABLE brief, t_0
         INSERT INTO t SELECT generate_series(15, 19)",
    );
    let run = pair.replica.mirror(&["--batch-size", "1"]).succeeds(&[]);
    assert_eq!(copied(&run), "");
    pair.assert_same("t");
    let counts = pair.rows("SELECT row_count FROM fuse_snapshot('public', 't')");
    let true_counts = ["3", "4", "104", "106", "9"];
    assert!(
        counts.iter().all(|count| true_counts.contains(&&**count)),
        "{counts:?}"
    );
}

/// The table has no key, so that a row given twice shows.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_partition_that_is_written_while_it_is_read_gets_each_change_once() {
    let pair = Pair::mirrored(
        "CREATE TABLE t (k int, n serial) PARTITION BY LIST (k);
         CREATE TABLE t_0 PARTITION OF t FOR VALUES IN (0); ALTER TABLE t_0 REPLICA IDENTITY FULL",
    );
    let mut mirror = pair.replica.start(&[]);
    mirror.says("Following the log");
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let mut writer = pair.source.session();
        let is_done = &is_done;
        scope.spawn(move || {
            let start = std::time::Instant::now();
            while !is_done.load(Relaxed) && start.elapsed() < crate::mirror::servers::TIMEOUT {
                let _ = writer.try_run(
                    "INSERT INTO t VALUES (0), (1); SELECT pg_sleep(0.002);
                     UPDATE t SET n = -n WHERE n = currval('t_n_seq') - 2",
                );
            }
        });
        let changes = [
            "CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1); ALTER TABLE t_1 REPLICA IDENTITY FULL",
            "VACUUM FULL t_1",
            "ALTER TABLE t DETACH PARTITION t_1; ALTER TABLE t ATTACH PARTITION t_1 FOR VALUES IN (1)",
        ];
        for (before, change) in changes.into_iter().enumerate() {
            pair.run(change);
            wait_until("the partition is read", || {
                mirror.assert_alive();
                mirror.errors().matches("Copied partitions").count() > before
            });
            pair.run("SELECT pg_sleep(0.1)");
        }
        is_done.store(true, Relaxed);
    });
    pair.wait_for_same(&mut mirror, "t");
    assert_eq!(copied(&mirror.stop()), "");
}
