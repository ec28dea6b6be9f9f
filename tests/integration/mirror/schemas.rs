//! Several databases or schemas in one mirror, patterns, and target names.

use super::harness::Replica;
use super::servers::mysql::{Brand, MySqlClient};
use super::servers::mysql_database::MySql;
use super::servers::postgres::Postgres;
use super::servers::{Server, wait_until};

/// A source with the table `t` in its own schema and in a second one.
struct Two {
    server: Box<dyn Server>,
    second: String,
    /// Of both, which become `shop` and `crm`.
    url: String,
}

fn sources() -> [Two; 2] {
    let (mysql, postgres) = (MySql::shared(Brand::MySql), Postgres::shared());
    let second = format!("{}_more", mysql.database());
    let urls = [
        format!("{},{second}?into=shop,crm", mysql.url()),
        format!("{}?schema=public,{second}&into=shop,crm", postgres.url()),
    ];
    let (servers, mut urls): ([Box<dyn Server>; 2], _) =
        ([Box::new(mysql), Box::new(postgres)], urls.into_iter());
    servers.map(|server| {
        server.run(&format!(
            "CREATE SCHEMA {second}; CREATE TABLE t (id INT PRIMARY KEY, v INT);
             CREATE TABLE {second}.t (id INT PRIMARY KEY, v INT);
             INSERT INTO t VALUES (1, 100); INSERT INTO {second}.t VALUES (1, 0)"
        ));
        let (second, url) = (second.clone(), urls.next().unwrap());
        Two {
            server,
            second,
            url,
        }
    })
}

#[test]
#[ignore = "needs MySQL and PostgreSQL"]
fn a_schema_is_added_verified_chosen_from_by_patterns_and_removed() {
    for Two {
        server,
        second,
        url,
    } in sources()
    {
        let alone = format!("{}?into=shop", server.url());
        let mut replica = Replica::new(&alone, "shop");
        replica.catch_up();
        replica.url = url;
        let added = replica.catch_up();
        assert!(!added.err.contains("Copied table t;"), "{}", added.err);
        let both = "SELECT a.v, b.v FROM shop.t a JOIN crm.t b USING (id)";
        assert_eq!(replica.rows(both), ["100,0"]);
        replica.sql("DELETE FROM crm.t").fails(&["read-only"]);

        let flags = [
            "--tables",
            &format!("t,{second}.day_*"),
            "--exclude",
            "*_tmp,day_*.note",
        ];
        replica.mirror(&flags).succeeds(&[]);
        for table in ["day_1", "day_tmp", "other"].map(|it| format!("{second}.{it}")) {
            server.run(&format!(
                "CREATE TABLE {table} (k INT PRIMARY KEY, note INT)"
            ));
            server.run(&format!("INSERT INTO {table} VALUES (1, 2)"));
        }
        server.run(&format!(
            "CREATE TABLE day_2 (k INT PRIMARY KEY); UPDATE {second}.t SET v = 5"
        ));
        replica.catch_up();
        assert_eq!(replica.rows("SHOW TABLES"), ["t"]);
        assert_eq!(replica.rows("SHOW TABLES FROM crm"), ["day_1", "t"]);
        assert_eq!(replica.rows("FROM crm.day_1"), ["1"]);
        replica.verify(&[]).succeeds(&["3 tables"]);
        let again = replica
            .mirror(&["--resync", &format!("{second}.t")])
            .succeeds(&[]);
        assert!(!again.err.contains("Copied table t;"), "{}", again.err);
        assert_eq!(replica.rows(both), ["100,5"]);
        let history = "SELECT count(*) > 1 FROM fuse_snapshot('crm', 't')";
        assert_eq!(replica.rows(history), ["true"]);

        replica.url = format!("{}?into=crm", server.url());
        replica.mirror(&[]).fails(&["belongs to the mirror of"]);
        replica.url = alone;
        replica
            .mirror(&["--tables", "t"])
            .succeeds(&["Dropped table"]);
        replica.sql("CREATE TABLE crm.t (mine INT)").succeeds(&[]);
        replica.verify(&[]).succeeds(&["1 table"]);
    }
}

#[cfg(feature = "server")]
#[test]
#[ignore = "needs MySQL and PostgreSQL"]
fn fresh_and_stale_reads_see_both_schemas_at_one_position() {
    for Two {
        server,
        second,
        url,
    } in sources()
    {
        let served = crate::server::Server::start(&["--mirror", &url]);
        let mut client = MySqlClient::connect(served.mysql_port).unwrap();
        client.run("SET fresh_read_timeout = 120");
        wait_until("it is copied", || client.try_run("FROM crm.t").is_ok());
        let mut session = server.session();
        let mut transfer = || {
            session.run(&format!(
                "BEGIN; UPDATE t SET v = v - 1; UPDATE {second}.t SET v = v + 1; COMMIT"
            ))
        };
        for moved in 1..=3 {
            transfer();
            assert_eq!(client.run("SELECT v FROM crm.t"), [moved.to_string()]);
        }
        assert_eq!(client.run("BEGIN; SELECT v FROM shop.t"), ["97"]);
        transfer();
        assert_eq!(client.run("SELECT v FROM crm.t; COMMIT"), ["3"]);
        client.run("SET @@tidb_read_staleness = -600");
        transfer();
        assert_eq!(
            client.run("SELECT a.v + b.v FROM crm.t a, shop.t b"),
            ["100"]
        );
        let listed = "SELECT `database`, other_databases FROM system.mirror";
        assert_eq!(client.run(listed), ["shop crm"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn two_public_schemas_fit_in_one_folder_and_detach_apart() {
    let servers = [Postgres::shared(), Postgres::shared()];
    let mut replica = Replica::of(&servers[0]);
    for (server, name) in servers.iter().zip(["eu", "us"]) {
        server.run(&format!(
            "CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('{name}')"
        ));
        (replica.url, replica.database) = (format!("{}?into={name}", server.url()), name.into());
        replica.catch_up();
        replica.verify(&[]).succeeds(&[]);
    }
    assert_eq!(replica.rows("FROM eu.t, us.t"), ["eu,us"]);
    replica.start(&["--detach"]).wait().succeeds(&[]);
    replica.sql("DELETE FROM us.t").succeeds(&[]);
    replica.sql("DELETE FROM eu.t").fails(&["read-only"]);
    for (parameters, words) in [
        ("into=eu", "already mirrors"),
        ("into=us", "already holds"),
        ("into=system", "reserved"),
        ("into=a,b", "one name after into="),
    ] {
        replica.url = format!("{}?{parameters}", servers[1].url());
        replica.mirror(&[]).fails(&[words]);
    }
}
