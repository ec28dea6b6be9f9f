//! Partitioned tables, inheritance and generated columns.

use super::*;

fn follows_partitions(source: Postgres) {
    let pair = Pair::on(source, &partitioned("t emptied crossed"));
    assert_eq!(copied(&pair.replica.catch_up()), "crossed emptied t");
    let run = pair.change(
        "UPDATE t SET id = 12 WHERE id = 1; UPDATE t SET a = 0 WHERE id = 11
         CREATE TABLE t_2 PARTITION OF t FOR VALUES FROM (20) TO (40) PARTITION BY HASH (id)
         CREATE TABLE t_2_0 PARTITION OF t_2 FOR VALUES WITH (MODULUS 1, REMAINDER 0)
         INSERT INTO t VALUES (21, 400, 'w')
         ALTER TABLE t ADD c int DEFAULT 11; INSERT INTO t_1 (id, c) VALUES (13, 5)
         ALTER TABLE crossed RENAME a TO c; ALTER TABLE crossed RENAME id TO a; ALTER TABLE crossed RENAME c TO id
         INSERT INTO crossed VALUES (15, 16, 'v')
         ALTER TABLE crossed RENAME a TO c; ALTER TABLE crossed RENAME id TO a; ALTER TABLE crossed RENAME c TO id
         INSERT INTO emptied VALUES (3); TRUNCATE emptied; INSERT INTO emptied VALUES (14, 1, 'after')",
    );
    assert_eq!(copied(&run), "emptied");
    let rows = pair.rows("SELECT id, c FROM t ORDER BY id");
    assert_eq!(rows, ["2 11", "11 11", "12 11", "13 5", "21 11"]);
    pair.assert_same("t emptied crossed");
    assert_eq!(pair.try_table("t_0"), None);
    pair.replica.verify(&[]).succeeds(&[]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn partitions_are_one_table_and_new_ones_need_no_copy_on_18() {
    follows_partitions(Postgres::shared());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn partitions_are_one_table_and_new_ones_need_no_copy_on_15() {
    follows_partitions(Postgres::shared_with(15));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_new_partition_of_a_table_without_a_key_stays_writable() {
    let pair = Pair::mirrored(
        "CREATE TABLE t (a int, b int) PARTITION BY LIST (a);
         CREATE TABLE t_0 PARTITION OF t FOR VALUES IN (0); ALTER TABLE t_0 REPLICA IDENTITY FULL;
         INSERT INTO t VALUES (0, 1), (0, 1)",
    );
    assert_eq!(copied(&pair.change("UPDATE t SET b = 2")), "");
    pair.assert_same("t");
    pair.run(
        "CREATE TABLE t_1 PARTITION OF t DEFAULT; INSERT INTO t VALUES (1); UPDATE t SET b = 3",
    );
    let fix = "ALTER TABLE public.t_1 REPLICA IDENTITY FULL;";
    pair.replica.mirror(&[]).fails(&[fix]);
    pair.change(fix);
    pair.assert_same("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_has_none_of_the_rows_of_those_that_inherit_from_it() {
    let pair = Pair::mirrored(
        "CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1);
         CREATE TABLE child (v int, PRIMARY KEY (id)) INHERITS (parent); INSERT INTO child VALUES (1, 5)",
    );
    let run = pair.change("UPDATE parent SET id = 2; INSERT INTO child VALUES (3, 6)");
    run.succeeds(&["table \"parent\" is mirrored without the rows"]);
    assert_eq!(pair.rows("SELECT * FROM parent"), ["2"]);
    pair.assert_same("child");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_parent_whose_rows_are_in_another_schema_is_refused_by_mirror_and_verify() {
    let mut pair = Pair::mirrored(&tables("metrics other"));
    pair.run(
        "CREATE SCHEMA chunks; CREATE TABLE chunks.one (PRIMARY KEY (id)) INHERITS (metrics)
         INSERT INTO chunks.one VALUES (7); UPDATE other SET a = 0",
    );
    let words = ["inherit from it in schema chunks", "--exclude metrics"];
    let verified = pair.replica.verify(&[]).fails(&[]);
    assert!(verified.out.contains(words[0]), "{}", verified.out);
    Replica::of(&pair.source).mirror(&[]).fails(&words);
    pair.replica.mirror(&[]).fails(&words);
    pair.assert_blocked("metrics", words[0]);
    pair.assert_same("other");

    pair.replica.url += "?schema=public,chunks";
    pair.replica.catch_up();
    let all = "SELECT id FROM metrics UNION ALL SELECT id FROM chunks.one ORDER BY id";
    assert_eq!(pair.rows(all), ["1", "2", "7"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_generated_column_that_appears_or_changes_later_never_gives_a_stale_value() {
    let pair = Pair::mirrored(&format!(
        "{} ALTER TABLE redefined ADD g int GENERATED ALWAYS AS (a + 1) STORED",
        tables("redefined late")
    ));
    pair.run(
        "ALTER TABLE redefined ALTER g SET EXPRESSION AS (a + 2)
         ALTER TABLE late ADD g int GENERATED ALWAYS AS (a + 1) VIRTUAL; UPDATE late SET a = 0",
    );
    pair.replica.mirror(&[]).fails(&["--exclude late.g"]);
    pair.assert_same("redefined");
    pair.assert_blocked("late", "late.g is generated");

    let pair = Pair::on(
        Postgres::shared_with(15),
        "CREATE TABLE t (id int PRIMARY KEY, g int) PARTITION BY LIST (id);
         CREATE TABLE t_0 (id int NOT NULL, g int GENERATED ALWAYS AS (id + 1) STORED)",
    );
    // Later minor versions may refuse this, as version 16 does.
    if (pair
        .source
        .session()
        .try_run("ALTER TABLE t ATTACH PARTITION t_0 DEFAULT"))
    .is_ok()
    {
        pair.replica
            .mirror(&[])
            .fails(&["public.t_0 generates its column g"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn generated_columns_are_mirrored_where_the_log_has_them_and_else_refused_by_name() {
    let stored =
        "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED, v int);
                  INSERT INTO t (id) VALUES (1); ALTER TABLE t REPLICA IDENTITY FULL;";
    let changes = "INSERT INTO t (id, v) VALUES (2, 7); UPDATE t SET id = 3 WHERE id = 1";

    let pair = Pair::on(Postgres::shared(), stored);
    pair.run(
        "CREATE TABLE u (id int PRIMARY KEY, half int GENERATED ALWAYS AS (id / 2) VIRTUAL, v int)",
    );
    pair.replica.mirror(&[]).fails(&["--exclude u.half"]);
    let flags = ["--exclude", "u.half"];
    pair.replica.mirror(&flags).succeeds(&[]);
    pair.run(&format!("{changes}; INSERT INTO u (id, v) VALUES (4, 5)"));
    assert_eq!(copied(&pair.replica.mirror(&flags).succeeds(&[])), "");
    assert_eq!(
        pair.rows("SELECT * FROM t ORDER BY id"),
        ["2 4 7", "3 6 NULL"]
    );
    assert_eq!(pair.rows("SELECT * FROM u"), ["4 5"]);

    let pair = Pair::on(Postgres::shared_with(15), stored);
    pair.replica.mirror(&[]).fails(&["--exclude t.twice"]);
    let flags = ["--exclude", "t.twice"];
    pair.replica.mirror(&flags).succeeds(&[]);
    pair.run(changes);
    assert_eq!(copied(&pair.replica.mirror(&flags).succeeds(&[])), "");
    assert_eq!(pair.rows("SELECT * FROM t ORDER BY id"), ["2 7", "3 NULL"]);
}
