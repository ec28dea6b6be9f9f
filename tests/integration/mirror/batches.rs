//! How the log is cut into commits.

use super::harness::Replica;
use super::servers::Server;
use super::servers::mysql::Brand;
use super::servers::mysql_database::MySql;
use super::servers::postgres::Postgres;

/// The commits in which rows of `t` were added or removed, as its row count after each.
fn row_counts(replica: &Replica) -> Vec<String> {
    let mut counts =
        replica.rows("SELECT row_count FROM fuse_snapshot('t') ORDER BY commit_number");
    counts.dedup();
    counts
}

#[test]
#[ignore = "needs MySQL and PostgreSQL"]
fn a_batch_size_of_one_commits_each_source_transaction_whole() {
    let servers: [&dyn Server; 2] = [&MySql::shared(Brand::MySql), &Postgres::shared()];
    for server in servers {
        server.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
        let replica = Replica::of(server);
        replica.catch_up();
        server.run("INSERT INTO t VALUES (2)");
        server.run("BEGIN; INSERT INTO t VALUES (3); INSERT INTO t VALUES (4), (5); COMMIT");
        server.run("DELETE FROM t WHERE id < 3");
        replica.mirror(&["--batch-size", "1"]).succeeds(&[]);
        assert_eq!(row_counts(&replica), ["1", "2", "5", "3"]);

        for id in 10..30 {
            server.run(&format!("INSERT INTO t VALUES ({id})"));
        }
        replica.mirror(&["--batch-age", "3600"]).succeeds(&[]);
        assert_eq!(row_counts(&replica), ["1", "2", "5", "3", "23"]);
    }
}

#[test]
#[ignore = "needs MySQL and PostgreSQL"]
fn a_transaction_larger_than_memory_is_one_commit() {
    let servers: [&dyn Server; 2] = [&MySql::shared(Brand::MySql), &Postgres::shared()];
    for server in servers {
        server.run(
            "CREATE TABLE t (id INT PRIMARY KEY, body TEXT); INSERT INTO t VALUES (0, 'first')",
        );
        let replica = Replica::of(server);
        replica.catch_up();
        // 12 MB of inserts, then changes to rows of every earlier piece.
        server.run(
            "BEGIN;
             INSERT INTO t WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 600)
                 SELECT i, repeat(md5(concat(i)), 640) FROM n;
             DELETE FROM t WHERE id % 3 = 1;
             UPDATE t SET id = -id WHERE id % 3 = 2;
             COMMIT",
        );
        replica.mirror(&["--memory-limit", "8MB"]).succeeds(&[]);
        assert_eq!(row_counts(&replica), ["1", "401"]);
        let totals = "SELECT concat(sum(id), ' ', sum(length(body))) FROM t";
        assert_eq!(replica.rows(totals), server.run(totals));
    }
}

#[test]
#[ignore = "needs MySQL"]
fn a_batch_that_cannot_be_applied_stops_the_mirror_and_is_not_skipped() {
    let server = MySql::shared(Brand::MySql);
    // Enough rows for a file of their own, with gaps so that an update has to read it.
    let rows = Vec::from_iter((1..1000).map(|id| format!("({}, 0)", id * id))).join(",");
    server.run("CREATE TABLE t (id INT PRIMARY KEY, n INT)");
    server.run(&format!("INSERT INTO t VALUES {rows}"));
    let replica = Replica::of(&server);
    replica.catch_up();
    server.run("UPDATE t SET n = 1 WHERE id = 4");
    let [tables, aside] = ["tables", "aside"].map(|name| format!("{}/{name}", replica.location()));
    std::fs::rename(&tables, &aside).unwrap();
    replica.start(&[]).wait().fails(&[".parquet"]);
    std::fs::remove_dir_all(&tables).ok();
    std::fs::rename(&aside, &tables).unwrap();
    replica.catch_up();
    assert_eq!(replica.rows("SELECT * FROM t WHERE n > 0"), ["4,1"]);
}
