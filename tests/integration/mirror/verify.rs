//! `upfuse verify`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::applying::numbers;
use super::harness::Replica;
use super::servers::Server;
use super::servers::mysql::Brand;
use super::servers::mysql_database::MySql;
use super::servers::postgres::Postgres;
use crate::support::seeded_random;

fn files_in(folder: &Path) -> BTreeSet<PathBuf> {
    let paths = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| match path.is_dir() {
        true => files_in(&path),
        false => [path].into(),
    });
    files.collect()
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn passes_under_writes(source: &dyn Server) {
    source.run(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t SELECT n, 0 FROM {}",
        numbers(25_000)
    ));
    let replica = Replica::of(source);
    replica.catch_up();
    source.run("DELETE FROM t WHERE id < 10; ALTER TABLE t ADD COLUMN c INT DEFAULT 11");
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _done = SetOnDrop(&is_done);
        scope.spawn(|| {
            let (mut session, mut random) = (source.session(), seeded_random(1));
            while !is_done.load(Relaxed) {
                let id = random.u32(0..25_000);
                session.run(&format!(
                    "UPDATE t SET n = n + 1 WHERE id BETWEEN {id} AND {id} + 3"
                ));
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        });
        let folder = PathBuf::from(replica.location());
        let before = files_in(&folder);
        let finished = replica
            .verify(&[])
            .succeeds(&["24,990 rows in 1 table", "equals"]);
        assert_eq!(finished.out, "");
        assert_eq!(files_in(&folder), before);
        assert_eq!(replica.rows("SELECT count(*), sum(n) FROM t"), ["25000,0"]);

        let mut mirror = replica.start(&[]);
        replica.wait_for(&mut mirror, "SELECT count(c) FROM t", &["24990"]);
        for _ in 0..2 {
            replica.verify(&[]).succeeds(&["24,990 rows", "equals"]);
        }
        mirror.kill();
    });
    replica.catch_up();
    let total = "SELECT sum(n) FROM t";
    assert_eq!(replica.rows(total), source.run(total));
}

#[test]
#[ignore = "needs MySQL"]
fn mysql_is_verified_under_writes_with_the_mirror_behind_or_running() {
    passes_under_writes(&MySql::shared(Brand::MySql));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_is_verified_under_writes_with_the_mirror_behind_or_running() {
    passes_under_writes(&Postgres::shared());
}

#[test]
#[ignore = "needs MySQL"]
fn rows_changed_without_being_logged_are_listed_by_key() {
    let source = MySql::shared(Brand::MySql);
    source.run(
        "CREATE TABLE keyed (name VARCHAR(9), n INT, x DOUBLE, note TEXT, PRIMARY KEY (name, n));
         CREATE TABLE plain (a INT, b TEXT);
         INSERT INTO keyed VALUES ('a', 1, 0, ''), ('B', 2, 0, ''), ('it''s', 3, 0, ''), ('z', 4, 0, '');
         INSERT INTO plain VALUES (1, NULL), (1, NULL), (1, NULL), (2, 'x')",
    );
    let replica = Replica::of(&source);
    replica.catch_up();
    source.run(
        "SET sql_log_bin = 0;
         UPDATE keyed SET x = 0.5, note = NULL WHERE n = 1; DELETE FROM keyed WHERE n = 3;
         UPDATE keyed SET name = 'b' WHERE n = 2;
         DELETE FROM plain WHERE a = 1 LIMIT 2; INSERT INTO plain VALUES (2, 'x')",
    );
    let finished = replica.verify(&[]).fails(&["6 differences", "--resync"]);
    let expected = [
        "table,key,difference",
        "keyed,name='B' n=2,only in the mirror",
        "keyed,name='a' n=1,\"differs in x, note\"",
        "keyed,name='b' n=2,missing from the mirror",
        "keyed,name='it''s' n=3,only in the mirror",
        "plain,a=1 b=NULL,2 more in the mirror",
        "plain,a=2 b='x',1 fewer in the mirror",
    ];
    assert_eq!(finished.out.lines().collect::<Vec<_>>(), expected);
    replica
        .mirror(&["--resync", "keyed", "--resync", "plain"])
        .succeeds(&[]);
    replica.verify(&[]).succeeds(&["equals"]);
}

#[test]
#[ignore = "needs MySQL"]
fn more_differences_than_fit_in_memory_are_each_listed_once() {
    let source = MySql::shared(Brand::MySql);
    source.run(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t SELECT n, 0 FROM {}",
        numbers(40_000)
    ));
    let replica = Replica::of(&source);
    replica.catch_up();
    source.run("SET sql_log_bin = 0; UPDATE t SET n = 1 WHERE id % 2 = 0");
    let finished = replica
        .verify(&["--memory-limit", "16MB"])
        .fails(&["20,000 differences"]);
    let expected = (0..20_000).map(|half| format!("t,id={},differs in n", 2 * half));
    assert!(BTreeSet::from_iter(finished.rows()) == expected.collect());
}

#[test]
#[ignore = "needs MySQL"]
fn tables_and_columns_that_differ_are_named() {
    let source = MySql::shared(Brand::MySql);
    source.run(
        "CREATE TABLE altered (id INT PRIMARY KEY, a INT, b INT); CREATE TABLE dropped (id INT);
         CREATE TABLE rebuilt (id INT PRIMARY KEY); INSERT INTO altered VALUES (1, 1, 1)",
    );
    let replica = Replica::of(&source);
    replica.verify(&[]).fails(&["there is no database at"]);
    replica.catch_up();
    source.run("ALTER TABLE rebuilt ADD COLUMN made TIMESTAMP DEFAULT CURRENT_TIMESTAMP");
    let finished = replica
        .verify(&[])
        .fails(&["1 table could not be compared"]);
    assert!(finished.out.contains("rebuilt,,"), "{}", finished.out);
    replica.catch_up();
    source.run(
        "SET sql_log_bin = 0; DROP TABLE dropped; CREATE TABLE created (id INT);
         ALTER TABLE altered DROP COLUMN a, MODIFY b BIGINT, ADD COLUMN c INT",
    );
    let expected = [
        "altered,,\"column b is INT in the mirror, not BIGINT\"",
        "altered,,column a is only in the mirror",
        "altered,,column c is missing from the mirror",
        "created,,the table is missing from the mirror",
        "dropped,,the table is only in the mirror",
    ];
    let mut rows = replica.verify(&[]).fails(&["5 differences"]).rows();
    rows.sort();
    assert_eq!(rows, expected);
}

#[test]
fn a_database_without_a_mirror_is_refused_before_the_source_is_asked() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("mysql://root@{}/shop", silent.local_addr().unwrap());
    let replica = Replica::new(&url, "default");
    replica.sql("CREATE TABLE t (id INT)").succeeds(&[]);
    replica
        .verify(&[])
        .fails(&["has no mirror of shop", "upfuse mirror"]);
}
