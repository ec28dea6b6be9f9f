//! How a source's changes become writes: in bulk, with foreign-key actions, and beyond memory.

use upfuse_storage::{Database, TableName, WriteReport};

use super::harness::Replica;
use super::servers::Server;
use super::servers::mysql::Brand;
use super::servers::mysql_database::MySql;
use super::servers::postgres::Postgres;
use crate::support::seeded_random;

/// A query for the numbers `n` from 0 up to 100,000 that MySQL, MariaDB and PostgreSQL all run.
pub fn numbers(count: usize) -> String {
    let digits: Vec<_> = (0..10)
        .map(|digit| format!("SELECT {digit} AS d"))
        .collect();
    let places = 0..count.saturating_sub(1).max(1).ilog10() + 1;
    let terms = places
        .clone()
        .map(|place| format!("p{place}.d * {}", 10u32.pow(place)));
    let tables = places.map(|place| format!("({}) p{place}", digits.join(" UNION ALL ")));
    format!(
        "(SELECT n FROM (SELECT {} AS n FROM {}) every WHERE n < {count}) numbers",
        terms.collect::<Vec<_>>().join(" + "),
        tables.collect::<Vec<_>>().join(", ")
    )
}

/// For each commit in which the log changed a table, its writes.
fn logged_writes(replica: &Replica, table: &str) -> Vec<Vec<WriteReport>> {
    let transaction = Database::open(&replica.location())
        .unwrap()
        .begin()
        .unwrap();
    let history = transaction.history(&TableName::new(&replica.database, table));
    let commits = history.unwrap().into_iter().map(|state| {
        let writes = state.info().writes.into_iter();
        let logged = writes.filter(|(statement, _)| statement == "MIRROR");
        logged.map(|(_, report)| report).collect::<Vec<_>>()
    });
    commits.filter(|writes| !writes.is_empty()).collect()
}

#[track_caller]
fn catch_up_without_copying(replica: &Replica, flags: &[&str]) {
    let finished = replica.mirror(flags).succeeds(&[]);
    assert!(!finished.err.contains("Copying"), "{}", finished.err);
    replica.verify(&[]).succeeds(&["equals"]);
}

#[test]
#[ignore = "needs MySQL"]
fn one_transaction_of_9737_cascading_deletes_is_one_write_for_each_table() {
    let source = MySql::shared(Brand::MySql);
    source.run(&format!(
        "CREATE TABLE orders (id INT PRIMARY KEY);
         CREATE TABLE items (id INT PRIMARY KEY, order_id INT,
             FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE);
         INSERT INTO orders SELECT n FROM {};
         INSERT INTO items SELECT n, n % 10000 FROM {}",
        numbers(10_000),
        numbers(20_000)
    ));
    let replica = Replica::of(&source);
    replica.catch_up();
    source.run("DELETE FROM orders WHERE id < 9737");
    catch_up_without_copying(&replica, &[]);
    for (table, rows) in [("orders", 9_737), ("items", 2 * 9_737)] {
        let writes = logged_writes(&replica, table).concat();
        let deleted: Vec<_> = writes.iter().map(|write| write.rows_deleted).collect();
        assert_eq!(deleted, [rows]);
    }
}

fn foreign_key_actions_match_the_sources(source: &MySql) {
    source.run(
        "CREATE TABLE users (id INT PRIMARY KEY, code VARCHAR(9) UNIQUE, boss INT,
             FOREIGN KEY (boss) REFERENCES users (id) ON DELETE SET NULL);
         CREATE TABLE orders (id INT PRIMARY KEY, user_id INT,
             FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE items (order_id INT, n INT, PRIMARY KEY (order_id, n),
             FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE reviews (id INT PRIMARY KEY, user_id INT, order_id INT, n INT,
             FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE SET NULL ON UPDATE SET NULL,
             FOREIGN KEY (order_id, n) REFERENCES items (order_id, n)
                 ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE visits (code VARCHAR(9),
             FOREIGN KEY (code) REFERENCES users (code) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE folders (id INT PRIMARY KEY, parent INT,
             FOREIGN KEY (parent) REFERENCES folders (id) ON DELETE CASCADE)",
    );
    let replica = Replica::of(source);
    replica.catch_up();
    let (mut session, mut random) = (source.session(), seeded_random(7));
    let mut accepted = 0;
    for round in 0..4 {
        let image = ["FULL", "MINIMAL"][round % 2];
        session.run(&format!("SET binlog_row_image = {image}; BEGIN"));
        for _ in 0..700 {
            let [a, b, c] = [(); 3].map(|()| random.u32(0..8));
            let statement = match random.u32(0..24) {
                0 | 1 => format!("INSERT INTO users VALUES ({a}, 'u{b}', NULLIF({c}, 0))"),
                2 => format!("INSERT INTO users VALUES ({a}, 'u{b}', NULL)"),
                3..=5 => format!("INSERT INTO orders VALUES ({a}, {b})"),
                6..=8 => format!("INSERT INTO items VALUES ({a}, {b} % 2)"),
                9..=11 => format!("INSERT INTO reviews VALUES ({a}, {b}, {c}, {a} % 2)"),
                12 | 13 => format!("INSERT INTO visits VALUES ('u{a}')"),
                14 | 15 => format!("INSERT INTO folders VALUES ({a}, NULLIF({b}, 0))"),
                16 => format!("DELETE FROM users WHERE id = {a}"),
                17 => format!("DELETE FROM folders WHERE id BETWEEN {a} AND {b}"),
                18 => format!("DELETE FROM orders WHERE id = {a}"),
                19 => format!("UPDATE users SET id = {a} WHERE id = {b}"),
                20 => format!("UPDATE users SET code = 'u{a}' WHERE id = {b}"),
                21 => format!("UPDATE orders SET id = {a} WHERE id = {b}"),
                22 => format!("UPDATE orders SET user_id = {a} WHERE id = {b}"),
                _ => format!(
                    "SET foreign_key_checks = 0; DELETE FROM orders WHERE id = {a};
                     SET foreign_key_checks = 1"
                ),
            };
            // The source's constraints refuse many.
            accepted += usize::from(session.try_run(&statement).is_ok());
        }
        session.run("COMMIT");
        catch_up_without_copying(&replica, &[]);
    }
    assert!(accepted > 1_000, "{accepted}");
}

#[test]
#[ignore = "needs MySQL"]
fn foreign_key_actions_match_mysqls() {
    foreign_key_actions_match_the_sources(&MySql::shared(Brand::MySql));
}

#[test]
#[ignore = "needs MariaDB"]
fn foreign_key_actions_match_mariadbs() {
    foreign_key_actions_match_the_sources(&MySql::shared(Brand::MariaDb));
}

#[test]
#[ignore = "needs MySQL"]
fn a_child_that_only_the_collation_matches_is_copied_again() {
    let source = MySql::shared(Brand::MySql);
    source.run(
        "CREATE TABLE tags (tag VARCHAR(9) PRIMARY KEY);
         CREATE TABLE uses (id INT PRIMARY KEY, tag VARCHAR(9),
             FOREIGN KEY (tag) REFERENCES tags (tag) ON DELETE CASCADE);
         INSERT INTO tags VALUES ('café'), ('tea'), ('茶');
         INSERT INTO uses VALUES (1, 'café'), (2, 'tea'), (3, '茶')",
    );
    let replica = Replica::of(&source);
    replica.catch_up();
    source.run("DELETE FROM tags WHERE tag = '茶'");
    catch_up_without_copying(&replica, &[]);
    source.run("INSERT INTO uses VALUES (4, 'CAFE'); DELETE FROM tags WHERE tag = 'café'");
    replica
        .mirror(&[])
        .succeeds(&["uses again", "spelt differently"]);
    assert_eq!(replica.rows("SELECT * FROM uses"), ["2,tea"]);
}

#[test]
#[ignore = "needs MySQL and PostgreSQL"]
fn a_table_with_no_key_keeps_its_duplicates() {
    let (mysql, postgres) = (MySql::shared(Brand::MySql), Postgres::shared());
    let sources: [(&dyn Server, _, _); 2] = [
        (&mysql, "SELECT 1", "WHERE # LIMIT 1"),
        (
            &postgres,
            "ALTER TABLE t REPLICA IDENTITY FULL",
            "WHERE ctid = (SELECT min(ctid) FROM t WHERE #)",
        ),
    ];
    for (source, setup, one_row) in sources {
        source.run(&format!(
            "CREATE TABLE t (a INT, b TEXT); {setup};
             INSERT INTO t VALUES (1, 'x'), (1, 'x'), (1, 'x'), (NULL, NULL), (NULL, NULL), (2, NULL)"
        ));
        let replica = Replica::of(source);
        replica.catch_up();
        let [one, null] = ["a = 1", "a IS NULL"].map(|test| one_row.replace('#', test));
        source.run(&format!(
            "DELETE FROM t {one}; UPDATE t SET b = 'y' {one}; DELETE FROM t {null};
             INSERT INTO t VALUES (2, NULL), (2, NULL)"
        ));
        catch_up_without_copying(&replica, &[]);
        let rows = replica.rows("SELECT a, b, count(*) FROM t GROUP BY a, b ORDER BY a, b");
        assert_eq!(rows, ["1,x,1", "1,y,1", "2,,3", ",,1"]);
    }
}

#[test]
#[ignore = "needs MySQL and PostgreSQL"]
fn a_transaction_larger_than_the_memory_limit_is_one_commit() {
    let (mysql, postgres) = (MySql::shared(Brand::MySql), Postgres::shared());
    for source in [&mysql as &dyn Server, &postgres] {
        source.run("CREATE TABLE t (id INT PRIMARY KEY, n INT, body TEXT)");
        let replica = Replica::of(source);
        replica.catch_up();
        source.run(&format!(
            "BEGIN; INSERT INTO t SELECT n, 0, repeat(concat(n, ' '), 250) FROM {};
             UPDATE t SET n = 1 WHERE id % 10 = 0; DELETE FROM t WHERE id % 10 = 1; COMMIT",
            numbers(30_000)
        ));
        let limit = ["--memory-limit", "32MB"];
        replica.verify(&limit).succeeds(&["27,000 rows"]);
        catch_up_without_copying(&replica, &limit);
        assert_eq!(
            replica.rows("SELECT count(*), sum(n) FROM t"),
            ["27000,3000"]
        );
        let commits = logged_writes(&replica, "t");
        assert!(commits.len() == 1 && commits[0].len() > 1, "{commits:?}");
    }
}
