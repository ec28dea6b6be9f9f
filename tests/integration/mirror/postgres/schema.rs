//! DDL, of which the log says nothing.

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_mirror_several_explained_changes_behind_copies_nothing() {
    let pair = Pair::mirrored(&tables("added dropped renamed wider quiet moved old gone"));
    let run = pair.change(
        "INSERT INTO added VALUES (3, 30)
         ALTER TABLE added ADD d int DEFAULT 11
         INSERT INTO added (id, d) VALUES (4, NULL)
         ALTER TABLE added ALTER d SET DEFAULT 12, ADD e text, ADD f int[] DEFAULT '{1,2}'
         ALTER TABLE added ADD g text NOT NULL DEFAULT 'a \"b\", c'; INSERT INTO added VALUES (5)
         UPDATE dropped SET a = 11
         ALTER TABLE dropped DROP a
         INSERT INTO dropped VALUES (3, 'z')
         ALTER TABLE renamed RENAME a TO passing; INSERT INTO renamed VALUES (3, 30, 'z')
         ALTER TABLE renamed RENAME b TO a; ALTER TABLE renamed RENAME passing TO b
         INSERT INTO renamed VALUES (4, 40, 'w')
         INSERT INTO wider VALUES (3, 30, 'z', 3.5)
         ALTER TABLE wider ALTER b TYPE text, ALTER c TYPE numeric(9,1)
         INSERT INTO wider VALUES (4, 40, 'much longer', 12345678.9)
         ALTER TABLE quiet DROP a; ALTER TABLE quiet ADD a int DEFAULT 7
         ALTER TABLE moved ADD d int; UPDATE moved SET d = a; ALTER TABLE moved DROP a
         INSERT INTO old VALUES (3); ALTER TABLE old RENAME TO new; INSERT INTO new VALUES (4)
         INSERT INTO gone VALUES (3); DROP TABLE gone",
    );
    assert_eq!(copied(&run), "");
    let added = pair.rows("SELECT id, d FROM added ORDER BY id");
    assert_eq!(added, ["1 11", "2 11", "3 11", "4 NULL", "5 12"]);
    pair.assert_same("added dropped renamed wider quiet moved new");
    assert_eq!(
        (pair.try_table("old"), pair.try_table("gone")),
        (None, None)
    );
    pair.replica.verify(&[]).succeeds(&[]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_the_catalog_does_not_explain_is_copied_again() {
    let all = "computed again fleeting masked random rekeyed relisted retyped unlisted";
    let pair = Pair::mirrored(&tables(&format!("{all} untouched")));
    let run = pair.change(&format!(
        "ALTER TABLE computed ALTER a TYPE int USING a * 2
         ALTER TABLE again DROP c; ALTER TABLE again ADD c numeric(4,1); UPDATE again SET c = 9 WHERE id = 1
         ALTER TABLE fleeting ADD d int; UPDATE fleeting SET d = 1; ALTER TABLE fleeting DROP d, ADD d int
         ALTER TABLE masked RENAME c TO d; UPDATE masked SET d = 9; ALTER TABLE masked DROP d, ADD d numeric(4,1)
         ALTER TABLE random ADD d int DEFAULT (random() * 1000)::int
         ALTER TABLE rekeyed DROP CONSTRAINT rekeyed_pkey, ADD PRIMARY KEY (a); UPDATE rekeyed SET id = 1
         ALTER TABLE retyped ALTER id TYPE bigint; INSERT INTO retyped VALUES (5000000000)
         ALTER PUBLICATION {0} DROP TABLE unlisted; DELETE FROM unlisted WHERE id = 1
         ALTER PUBLICATION {0} DROP TABLE relisted; DELETE FROM relisted WHERE id = 1
         ALTER PUBLICATION {0} ADD TABLE relisted
         CREATE TABLE fresh AS SELECT 1 AS id; ALTER TABLE fresh ADD PRIMARY KEY (id)",
        pair.slot()
    ));
    let expected = "again computed fleeting fresh masked random rekeyed relisted retyped unlisted";
    assert_eq!(copied(&run), expected);
    assert_eq!(pair.rows("SELECT a FROM computed ORDER BY a"), ["20", "40"]);
    pair.assert_same(expected);
    assert_eq!(
        copied(&pair.change("INSERT INTO fresh VALUES (2); DELETE FROM unlisted")),
        ""
    );
    pair.assert_same("fresh unlisted untouched");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_swapped_in_by_rename_replaces_the_old_one() {
    let pair = Pair::mirrored(&tables("t u next_u left_ right_"));
    pair.change(
        "CREATE TABLE next_t (id int PRIMARY KEY, other text); INSERT INTO next_t VALUES (7, 'new')
         INSERT INTO t VALUES (3); ALTER TABLE t RENAME TO old_t; ALTER TABLE next_t RENAME TO t
         INSERT INTO t VALUES (8, 'newer'); INSERT INTO old_t VALUES (4)
         DELETE FROM next_u WHERE id = 1; DROP TABLE u; ALTER TABLE next_u RENAME TO u
         DELETE FROM left_ WHERE id = 1; ALTER TABLE left_ RENAME TO aside
         ALTER TABLE right_ RENAME TO left_; ALTER TABLE aside RENAME TO right_
         INSERT INTO left_ VALUES (5)",
    );
    assert_eq!(
        pair.rows("SELECT * FROM t ORDER BY id"),
        ["7 new", "8 newer"]
    );
    pair.assert_same("old_t u left_ right_");
    assert_eq!(pair.try_table("next_u"), None);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_new_enum_label_is_followed_and_a_renamed_one_is_copied_again() {
    let table = |name| {
        format!(
            "CREATE TYPE {name}_type AS ENUM ('a');
             CREATE TABLE {name} (id int PRIMARY KEY, v {name}_type); INSERT INTO {name} VALUES (1, 'a');"
        )
    };
    let nested = "CREATE TYPE pair AS (a int); CREATE TABLE nested (id int PRIMARY KEY, v pair[]);
                  INSERT INTO nested VALUES (1, '{(1)}');";
    let pair = Pair::mirrored(&(["added", "renamed", "both_"].map(table).concat() + nested));
    let run = pair.change(
        "ALTER TYPE added_type ADD VALUE 'b'; ALTER TYPE both__type ADD VALUE 'b'
         INSERT INTO added VALUES (2, 'b'); INSERT INTO both_ VALUES (2, 'b')
         ALTER TYPE renamed_type RENAME VALUE 'a' TO 'z'; ALTER TYPE both__type RENAME VALUE 'b' TO 'z'
         ALTER TYPE pair ADD ATTRIBUTE b int",
    );
    assert_eq!(copied(&run), "both_ nested renamed");
    pair.assert_same("added both_ nested renamed");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_without_a_replica_identity_is_named_and_stays_writable() {
    let pair = Pair::mirrored(&tables("t keyless"));
    let mut mirror = pair.replica.start(&[]);
    mirror.says("Following the log");
    pair.run(
        "CREATE TABLE late AS SELECT 1 AS a
         ALTER TABLE keyless DROP CONSTRAINT keyless_pkey",
    );
    mirror.says("ALTER TABLE public.late REPLICA IDENTITY FULL;");
    mirror.says("ALTER TABLE public.keyless REPLICA IDENTITY FULL;");
    pair.wait_for_source("count(*) = 1 FROM pg_publication_tables");
    pair.run("UPDATE late SET a = 2; UPDATE keyless SET id = 1; UPDATE t SET a = 0");
    pair.wait_for_same(&mut mirror, "t");
    pair.run("ALTER TABLE late REPLICA IDENTITY FULL; ALTER TABLE keyless REPLICA IDENTITY FULL");
    pair.wait_for_same(&mut mirror, "late");
    pair.wait_for_same(&mut mirror, "keyless");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tables_that_cannot_be_mirrored_stop_no_restart_and_fail_verify() {
    let pair = Pair::mirrored(&tables("t u keyless"));
    pair.run(
        r#"ALTER TABLE keyless DROP CONSTRAINT keyless_pkey
           CREATE TABLE "U" (id int PRIMARY KEY); UPDATE t SET a = 5"#,
    );
    let problems = [
        "keyless REPLICA IDENTITY FULL",
        "U and u differ only by case",
    ];
    let run = pair.replica.mirror(&[]).fails(&problems);
    assert!(!run.err.contains("Copying at"), "{}", run.err);
    pair.assert_same("t");

    let mut mirror = pair.replica.start(&[]);
    pair.wait_for_source("count(*) = 2 FROM pg_publication_tables");
    pair.run("UPDATE keyless SET a = 0; UPDATE t SET a = 6");
    pair.wait_for_same(&mut mirror, "t");
    let verified = pair.replica.verify(&[]).fails(&["2 tables could not"]);
    assert!(verified.out.contains("keyless,,\"not compared, because"));
    assert!(!mirror.errors().contains("Copying at"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn text_that_is_not_utf8_blocks_only_a_table_that_mirrors_it() {
    let source = Postgres::shared();
    let name = format!("{}_bytes", source.name());
    source.run(&format!(
        "CREATE DATABASE {name} ENCODING 'SQL_ASCII' TEMPLATE template0"
    ));
    let pair = Pair::on(source.into_database(&name), &tables("t"));
    pair.run("CREATE TABLE u (a int PRIMARY KEY, note text); INSERT INTO u VALUES (1)");
    pair.replica
        .mirror(&["--exclude", "u.note"])
        .succeeds(&["SQL_ASCII"]);
    pair.run(r"UPDATE t SET b = E'\xe9'; UPDATE u SET note = E'\xe9', a = 0");
    for _in_the_log_and_then_in_the_copy in 0..2 {
        pair.replica
            .mirror(&[])
            .fails(&["column t.b holds text that is not UTF-8"]);
        assert_eq!(pair.rows("SELECT sum(a) FROM u"), ["0"]);
    }
    assert_eq!(copied(&pair.change("UPDATE t SET b = 'é'")), "t");
    pair.assert_same("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_new_column_whose_type_changed_after_its_first_rows_is_copied_again() {
    let types = "CREATE TYPE pair AS (a int); CREATE TYPE mood AS ENUM ('a', 'b');
                 CREATE TYPE fixed AS (a int); CREATE TYPE reused AS ENUM ('a');";
    let pair = Pair::mirrored(&format!(
        "{types} {} ALTER TABLE relabelled ADD v reused",
        tables("grown swapped steady relabelled")
    ));
    let run = pair.change(
        "ALTER TABLE grown ADD v pair; UPDATE grown SET v = ROW(1)
         ALTER TYPE pair ADD ATTRIBUTE b int
         ALTER TABLE swapped ADD v mood; UPDATE swapped SET v = 'a'
         ALTER TYPE mood RENAME VALUE 'a' TO 'z'; ALTER TYPE mood RENAME VALUE 'b' TO 'a'
         ALTER TABLE steady ADD v fixed; UPDATE steady SET v = ROW(1)
         ALTER TYPE reused ADD VALUE 'b'
         UPDATE relabelled SET v = 'b'
         ALTER TYPE reused RENAME VALUE 'b' TO 'z'; ALTER TYPE reused ADD VALUE 'b'",
    );
    assert_eq!(copied(&run), "grown relabelled swapped");
    pair.assert_same("grown swapped steady relabelled");
}
