//! The checks before a start, logging in, and TLS.

use std::process::Command;

use super::super::harness::{Finished, Replica};
use super::{Brand, MySqlServer, Pair, on_both};

on_both!(
    all_problems_are_reported_with_the_commands_that_fix_them,
    a_server_that_does_not_log_the_database_is_refused,
    listed_tables_need_only_grants_of_their_own,
    tls_is_checked_as_far_as_the_url_asks,
);

fn mirror_with_password(pair: &Pair, password: &str, flags: &[&str]) -> Finished {
    let mut command = pair
        .replica
        .command("mirror", &[&pair.replica.url, "--until-caught-up"]);
    command.args(flags).env("UPFUSE_SOURCE_PASSWORD", password);
    let finished = pair.replica.spawn(&mut command).wait();
    assert!(!finished.err.contains(password), "{}", finished.err);
    finished
}

fn all_problems_are_reported_with_the_commands_that_fix_them(brand: Brand) {
    let options = ["--binlog-format=MIXED", "--binlog-expire-logs-seconds=600"];
    let server = MySqlServer::start(brand, &options);
    let mut pair = Pair::on(&server);
    pair.run(
        "CREATE USER reader@localhost IDENTIFIED BY 'pass wörd'; CREATE DATABASE other;
         CREATE TABLE other.parent (id INT KEY); CREATE TABLE t (id INT KEY, odd TEXT CHARSET swe7);
         CREATE TABLE plain (id INT) ENGINE = MyISAM; INSERT INTO t VALUES (1, 'a');
         CREATE TABLE child (p INT, FOREIGN KEY (p) REFERENCES other.parent (id) ON DELETE CASCADE)",
    );
    pair.replica.mirror(&[]).fails(&[
        "binlog_format is MIXED",
        "--exclude t.odd",
        "ALTER TABLE `shop`.`plain` ENGINE = InnoDB",
        "--exclude child",
    ]);
    pair.replica.url = server.url("absent");
    pair.replica.mirror(&[]).fails(&["no database absent"]);

    // Without TLS, MySQL takes a password that it has not seen before only under its RSA key.
    pair.replica.url = server
        .url("shop?sslmode=disable")
        .replace("root@", "reader@");
    mirror_with_password(&pair, "not it", &[]).fails(&["Access denied", "UPFUSE_SOURCE_PASSWORD"]);
    let refusal = mirror_with_password(&pair, "pass wörd", &[]).fails(&["REPLICATION SLAVE"]);
    let mut fixes = 0;
    for line in refusal.err.lines() {
        if let Some(start) = line.find("GRANT ").or(line.find("SET ")) {
            pair.run(line[start..].split(';').next().unwrap());
            fixes += 1;
        }
    }
    assert_eq!(fixes, 4, "{}", refusal.err);
    pair.run("SET binlog_format = ROW; DROP TABLE plain, child");
    mirror_with_password(&pair, "pass wörd", &["--exclude", "t.odd"])
        .succeeds(&["kept for 600 seconds"]);
    pair.run("INSERT INTO t VALUES (2, 'b')");
    mirror_with_password(&pair, "pass wörd", &[]).succeeds(&[]);
    assert_eq!(
        pair.mirrored().run("SELECT * FROM t ORDER BY id"),
        ["1", "2"]
    );
    assert!(!refusal.err.contains("LOCK TABLES"), "{}", refusal.err);
    if brand == Brand::MySql {
        the_retention_of_rds_is_checked(&server, &mut pair);
    }
}

fn the_retention_of_rds_is_checked(server: &MySqlServer, pair: &mut Pair) {
    pair.run(
        "CREATE TABLE mysql.rds_configuration (name TEXT, value INT, description TEXT);
         INSERT INTO mysql.rds_configuration VALUES ('source delay', 0, ''), ('binlog retention hours', NULL, '');
         CREATE PROCEDURE mysql.rds_show_configuration() SELECT * FROM mysql.rds_configuration;
         CREATE PROCEDURE mysql.rds_set_configuration(setting TEXT, hours INT)
             UPDATE mysql.rds_configuration SET value = hours WHERE name = setting",
    );
    let fix = "CALL mysql.rds_set_configuration('binlog retention hours', 168)";
    let (fresh, flags) = (
        Replica::new(&server.url("shop"), "shop"),
        ["--exclude", "t.odd"],
    );
    fresh.mirror(&flags).fails(&["RDS purges its log", fix]);
    // One that runs already still has its log, and must not wait.
    pair.replica.url = server.url("shop");
    pair.replica
        .mirror(&[])
        .succeeds(&["warning: RDS purges its log", fix]);
    pair.run(&fix.replace("168", "2"));
    fresh
        .mirror(&flags)
        .succeeds(&["keeps its log for 2 hours"]);
    pair.run(fix);
    assert!(!fresh.catch_up().err.contains("RDS"));
}

fn listed_tables_need_only_grants_of_their_own(brand: Brand) {
    let mut pair = Pair::shared(brand);
    pair.run("CREATE TABLE t (id INT KEY); CREATE TABLE secret LIKE t; INSERT INTO t VALUES (1)");
    pair.use_least_privileges();
    let name = pair.replica.database.clone();
    pair.run(&format!("REVOKE SELECT ON {name}.* FROM {name}@localhost"));
    let grant = format!("GRANT SELECT ON `{name}`.`t` TO `{name}`@`localhost`");
    pair.replica.mirror(&["--tables", "t"]).fails(&[&grant]);
    pair.run(&grant);
    pair.replica.mirror(&["--tables", "t"]).succeeds(&[]);
    pair.run("INSERT INTO t VALUES (2)");
    pair.replica.verify(&[]).succeeds(&["2 rows"]);
    (pair.replica.mirror(&["--tables", "*"])).fails(&[&format!("GRANT SELECT ON `{name}`.* TO")]);
}

#[test]
#[ignore = "needs MariaDB"]
fn a_version_that_is_newer_than_those_tested_is_refused() {
    let server = MySqlServer::start(Brand::MariaDb, &["--version=19.1.0-MariaDB"]);
    let mut pair = Pair::on(&server);
    pair.replica
        .mirror(&[])
        .fails(&["MariaDB 19.1", "untested=allow"]);
    pair.replica.url += "?untested=allow";
    pair.step("CREATE TABLE t (id INT KEY); INSERT INTO t VALUES (1)", &[]);
}

fn a_server_that_does_not_log_the_database_is_refused(brand: Brand) {
    let cases = [
        ("--skip-log-bin", "log_bin is OFF"),
        ("--binlog-do-db=other", "does not log database shop"),
    ];
    for (option, words) in cases {
        let server = MySqlServer::start(brand, &[option]);
        Pair::on(&server).replica.mirror(&[]).fails(&[words]);
    }
}

fn tls_is_checked_as_far_as_the_url_asks(brand: Brand) {
    let folder = tempfile::TempDir::new().unwrap();
    let make = |name: &str, arguments: &str| {
        let all = format!(
            "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -keyout {name}.key \
             -out {name}.pem {arguments}"
        );
        let mut command = Command::new("openssl");
        let output = command
            .args(all.split_whitespace())
            .current_dir(&folder)
            .output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    };
    make("authority", "");
    make("stranger", "");
    make(
        "server",
        "-CA authority.pem -CAkey authority.key -addext subjectAltName=DNS:localhost \
         -addext basicConstraints=CA:FALSE",
    );
    let path = folder.path().display();
    let options = [
        format!("--ssl-cert={path}/server.pem"),
        format!("--ssl-key={path}/server.key"),
    ];
    let server = MySqlServer::start(brand, &[&options[0], &options[1]]);
    let mut pair = Pair::on(&server);
    pair.run(
        "CREATE USER reader@localhost IDENTIFIED BY 'secret' REQUIRE SSL;
         GRANT ALL ON *.* TO reader@localhost; CREATE TABLE t (id SERIAL, v TEXT)",
    );
    let trusting = |name| format!("sslrootcert={path}/{name}.pem");
    let cases = [
        ("127.0.0.1", "sslmode=disable".into(), Some("Access denied")),
        ("127.0.0.1", trusting("stranger"), Some("TLS")),
        (
            "127.0.0.1",
            trusting("authority") + "&sslmode=verify-full",
            Some("TLS"),
        ),
        ("127.0.0.1", "sslmode=prefer".into(), None),
        ("127.0.0.1", trusting("authority"), None),
        (
            "localhost",
            trusting("authority") + "&sslmode=verify-full",
            None,
        ),
    ];
    for (host, parameters, refusal) in cases {
        pair.run("INSERT INTO t (v) VALUES (REPEAT('x', 60000))");
        pair.replica.url = format!("mysql://reader@{host}:{}/shop?{parameters}", server.port);
        let finished = mirror_with_password(&pair, "secret", &[]);
        match refusal {
            Some(words) => drop(finished.fails(&[words])),
            None => {
                finished.succeeds(&[]);
                pair.assert_equal();
            }
        }
    }
}

#[test]
#[ignore = "needs MariaDB"]
fn a_server_without_tls_is_refused_if_the_url_requires_it() {
    let mut pair = Pair::shared(Brand::MariaDb);
    pair.replica.url += "?sslmode=require";
    pair.replica.mirror(&[]).fails(&["offers no TLS"]);
}
