//! What is particular to mirroring PostgreSQL.

use super::servers::Server;
use super::servers::postgres::Postgres;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_test_server_keeps_its_rows_over_a_restart() {
    for server in [Postgres::private(), Postgres::private_with(15, "")] {
        server.run("CREATE TABLE t AS SELECT 1 a, NULL::text b");
        server.freeze();
        server.thaw();
        server.restart();
        assert_eq!(server.run("TABLE t"), ["1 NULL"]);
    }
    assert_eq!(Postgres::shared().run("SELECT 1"), ["1"]);
}
