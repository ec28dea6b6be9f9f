//! A mirror that is stored in S3.

use super::harness::Replica;
use super::servers::Server;
use super::servers::postgres::Postgres;
use super::servers::proxy::Proxy;
use super::servers::wait_until;
use crate::minio;

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn a_mirror_waits_for_its_bucket_and_stores_each_row_once() {
    let (source, proxy) = (Postgres::shared(), Proxy::to(minio::port()));
    source.run("CREATE TABLE t AS SELECT 1 AS n; ALTER TABLE t REPLICA IDENTITY FULL");
    let mut replica = Replica::of(&source);
    replica.bucket = Some((minio::new_location(), proxy.port()));
    let mut mirror = replica.start(&[]);
    replica.wait_for(&mut mirror, "SELECT n FROM t", &["1"]);
    proxy.outage(|| {
        source.run("INSERT INTO t VALUES (2)");
        wait_until("the mirror notices the outage", || {
            proxy.cut();
            mirror.assert_alive();
            mirror.errors().contains("Reconnecting")
        });
    });
    source.run("INSERT INTO t VALUES (3)");
    replica.wait_for(&mut mirror, "SELECT n FROM t ORDER BY n", &["1", "2", "3"]);
    replica.verify(&[]).succeeds(&["equals its source"]);
}
