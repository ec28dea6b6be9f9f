//! A real replica that takes the source's place.

use super::super::harness::Replica;
use super::{Brand, GTIDS, MySqlClient, MySqlServer, Pair, on_both, recopied};

on_both!(a_promoted_replica_takes_over_only_with_all_that_the_mirror_has);

const INSERT: &str = "INSERT INTO shop.t VALUES ()";

/// Lets the replica get all that `source` has, and then stops it.
fn replicate(brand: Brand, source: &mut MySqlClient, replica: &mut MySqlClient) {
    let (position, wait) = match brand {
        Brand::MariaDb => ("gtid_binlog_pos", "MASTER_GTID_WAIT"),
        _ => ("gtid_executed", "WAIT_FOR_EXECUTED_GTID_SET"),
    };
    let position = source.run(&format!("SELECT @@{position}")).remove(0);
    let waited = replica.run(&format!(
        "START REPLICA; SELECT {wait}('{position}', 120); STOP REPLICA"
    ));
    assert_eq!(waited, ["0"]);
}

fn a_promoted_replica_takes_over_only_with_all_that_the_mirror_has(brand: Brand) {
    let (options, own): (&[&str], &[&str]) = match brand {
        Brand::MariaDb => (&[], &["--log-slave-updates", "--gtid-domain-id=2"]),
        _ => (&GTIDS, &[]),
    };
    let first = MySqlServer::start(brand, options);
    let mut second = MySqlServer::start(
        brand,
        &[options, own, &["--server-id=2", "--skip-slave-start"]].concat(),
    );
    let (mut pair, mut standby) = (Pair::on(&first), second.connect());
    let port = first.port;
    standby.run(&match brand {
        Brand::MariaDb => format!(
            "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root',
                 MASTER_USE_GTID = slave_pos"
        ),
        _ => format!(
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port},
                 SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1"
        ),
    });
    // Its files have other numbers than the source's.
    pair.run(&"FLUSH BINARY LOGS;".repeat(5));
    pair.step(
        "CREATE TABLE t (id INT KEY AUTO_INCREMENT); CREATE TABLE u LIKE t",
        &[],
    );
    if brand == Brand::MySql {
        let mut mirror = pair.replica.start(&[]);
        mirror.says("Following the log");
        let unlogged = "SET GLOBAL gtid_purged = '+11111111-1111-1111-1111-111111111111:1-50'";
        standby.run(unlogged);
        pair.run(&format!(
            "{unlogged}; SET gtid_next = 'AUTOMATIC:tagged'; {INSERT}; SET gtid_next = AUTOMATIC"
        ));
        (pair.replica).wait_for(&mut mirror, "SELECT count(*) FROM t", &["1"]);
        drop(mirror);
        pair.expect(&[]);
    }
    let mut prepared = first.connect();
    prepared.run("XA START 'x'; INSERT INTO shop.u VALUES (7); XA END 'x'; XA PREPARE 'x'");
    replicate(brand, &mut pair.source, &mut standby);

    // The replica lacks the last transaction, however many of its own it has.
    pair.step(INSERT, &[]);
    standby.run("INSERT INTO shop.u VALUES (1); INSERT INTO shop.u VALUES (2)");
    pair.replica.url = second.url("shop");
    pair.replica.mirror(&[]).fails(&["lacks transactions"]);
    pair.replica.url = first.url("shop");
    prepared.run("XA ROLLBACK 'x'; XA START 'y'; INSERT INTO shop.u VALUES (8); XA END 'y'");
    let (ahead, idle) = (
        Replica::new(&pair.replica.url, "shop"),
        Replica::new(&pair.replica.url, "shop"),
    );
    ahead.catch_up();
    idle.catch_up();
    prepared.run("XA PREPARE 'y'");
    pair.step(INSERT, &[]);
    replicate(brand, &mut pair.source, &mut standby);

    // It gets the GTID of a transaction that it never saw.
    let stopped = std::mem::replace(&mut pair.replica, idle);
    pair.run(INSERT);
    ahead.catch_up();
    standby.run(&match brand {
        Brand::MariaDb => {
            let last = pair.run("SELECT SUBSTRING_INDEX(@@last_gtid, '-', -1)").remove(0);
            format!("SET gtid_domain_id = 0, server_id = 1, gtid_seq_no = {last}, timestamp = 1000; INSERT INTO shop.u VALUES (3)")
        }
        _ => {
            let own = "SUBSTRING_INDEX(SUBSTRING_INDEX(@@gtid_executed, CONCAT(@@server_uuid, ':1-'), -1), ':', 1)";
            let last = pair.run(&format!("SELECT CONCAT(@@server_uuid, ':', {own})")).remove(0);
            format!("SET gtid_next = '{last}'; BEGIN; COMMIT; SET gtid_next = AUTOMATIC")
        }
    });
    second.stop();
    first.kill();
    let mut running = pair.replica.start(&[]);
    second.take_over(first);
    pair.source = second.connect();
    pair.run("USE shop; XA COMMIT 'y'; INSERT INTO t VALUES (50)");
    ahead.mirror(&[]).fails(&["has another transaction"]);
    (pair.replica).wait_for(&mut running, "SELECT max(id) FROM t", &["50"]);
    assert_eq!(recopied(&running.stop()), [""; 0]);
    pair.assert_equal();
    pair.replica = stopped;
    pair.replica.verify(&[]).succeeds(&[]);
    pair.expect(&[]);
    // A table that is copied there joins the others.
    pair.step(
        "ALTER TABLE t ADD at DATETIME DEFAULT NOW(); INSERT INTO u VALUES (9)",
        &["t"],
    );
}
