//! What readers see of a table while it is copied again, and afterwards.

use super::harness::Replica;
use super::servers::mysql::{Brand, MySqlClient};
use super::servers::mysql_database::MySql;
use super::servers::postgres::Postgres;
use super::servers::{Server, wait_until};

const BOTH: &str = "SELECT t.v, u.v FROM t, u";

/// Each with a statement that keeps `t` from being copied, and one that undoes it.
fn sources() -> [(Box<dyn Server>, [&'static str; 2]); 2] {
    let sources: [(Box<dyn Server>, _); 2] = [
        (
            Box::new(MySql::shared(Brand::MySql)),
            [
                "ALTER TABLE t ENGINE = MyISAM",
                "ALTER TABLE t ENGINE = InnoDB",
            ],
        ),
        (
            Box::new(Postgres::shared()),
            [
                "ALTER TABLE t DROP CONSTRAINT t_pkey",
                "ALTER TABLE t ADD PRIMARY KEY (id)",
            ],
        ),
    ];
    for (server, _) in &sources {
        server.run(
            "CREATE TABLE t (id INT PRIMARY KEY, v INT); CREATE TABLE u (id INT PRIMARY KEY, v INT);
             INSERT INTO t VALUES (1, 1); INSERT INTO u VALUES (1, 1)",
        );
    }
    sources
}

#[test]
#[ignore = "needs MySQL and PostgreSQL"]
fn a_stored_read_gets_the_last_exact_state_and_the_history_goes_on() {
    for (server, [block, unblock]) in sources() {
        let replica = Replica::of(&*server);
        replica.catch_up();
        server.run("UPDATE t SET v = 2; UPDATE u SET v = 2");
        replica.catch_up();
        server.run(block);
        server.run("UPDATE u SET v = 3");
        replica.mirror(&[]).fails(&[]);
        assert_eq!(replica.rows("SELECT v FROM u"), ["3"]);
        assert_eq!(replica.sql(BOTH).succeeds(&["seconds old"]).rows(), ["2,2"]);

        server.run(unblock);
        server.run("UPDATE t SET v = 4");
        replica.catch_up();
        server.run("UPDATE t SET v = 5");
        replica.mirror(&["--resync", "t"]).succeeds(&[]);
        assert_eq!(replica.rows(BOTH), ["5,3"]);
        let snapshots = replica.rows("SELECT snapshot_id FROM fuse_snapshot('t')");
        let at = |id| replica.rows(&format!("SELECT v FROM t AT (SNAPSHOT => '{id}')"));
        let mut history: Vec<_> = snapshots.iter().flat_map(at).collect();
        history.dedup();
        assert_eq!(history, ["5", "4", "2", "1"]);

        replica.start(&["--detach"]).wait().succeeds(&[]);
        let first = snapshots.last().unwrap();
        let flashback = format!("ALTER TABLE t FLASHBACK TO (SNAPSHOT => '{first}')");
        replica.sql(&flashback).fails(&["copied anew"]);
        let erase = "ALTER TABLE t RENAME TO w; VACUUM TABLE w RETAIN 0 HOURS";
        replica.sql(erase).succeeds(&[]);
        assert_eq!(
            replica.rows("SELECT count(*) FROM fuse_snapshot('w')"),
            ["1"]
        );
    }
}

#[cfg(feature = "server")]
#[test]
#[ignore = "needs MySQL and PostgreSQL"]
fn a_stale_read_gets_it_within_its_bound_and_a_fresh_read_never() {
    for (server, [block, _]) in sources() {
        let served = crate::server::Server::start(&["--mirror", &server.url()]);
        let mut client = MySqlClient::connect(served.mysql_port).unwrap();
        client.run(&format!(
            "USE {}; SET fresh_read_timeout = 120",
            server.database()
        ));
        wait_until("it is copied", || client.try_run(BOTH).is_ok());
        server.run(block);
        let refusal = client.try_run(BOTH).unwrap_err();
        assert!(refusal.contains("last exact state"), "{refusal}");
        server.run("UPDATE u SET v = 2");
        assert_eq!(client.run("SELECT v FROM u"), ["2"]);

        let recent = "SELECT v FROM t AS OF TIMESTAMP TIDB_BOUNDED_STALENESS(now(6), now(6))";
        assert!(client.try_run(recent).unwrap_err().contains("copying it"));
        let any = "TIDB_BOUNDED_STALENESS(now() - INTERVAL 1 HOUR, now(6))";
        let begin = format!("START TRANSACTION READ ONLY AS OF TIMESTAMP {any}");
        assert_eq!(client.run(&format!("{begin}; {BOTH}; COMMIT")), ["1 1"]);
        client.run("SET @@tidb_read_staleness = -600");
        assert_eq!(client.run(BOTH), ["1 1"]);
        assert_eq!(client.run("SELECT v FROM u"), ["2"]);
    }
}
