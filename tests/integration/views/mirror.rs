//! A view in a mirror's database.

use crate::mirror::harness::Replica;
use crate::mirror::servers::Server;
use crate::mirror::servers::mysql::Brand;
use crate::mirror::servers::mysql_database::MySql;

#[test]
#[ignore = "needs MySQL"]
fn a_view_follows_a_mirror_through_new_copies_and_schema_changes() {
    let server = MySql::shared(Brand::MySql);
    server.run("CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1), (2, 5)");
    let replica = Replica::of(&server);
    replica.catch_up();
    let create = "CREATE MATERIALIZED VIEW totals AS SELECT sum(v) AS total, max(v) AS top FROM t";
    replica.sql(create).succeeds(&[]);
    let follow = |change: &str, flags: &[&str]| {
        server.run(change);
        replica.mirror(flags).succeeds(&[]);
        replica.sql("SELECT * FROM totals")
    };
    assert_eq!(follow("DELETE FROM t WHERE id = 2", &[]).rows(), ["1,1"]);
    assert_eq!(
        follow("INSERT INTO t VALUES (3, 3)", &["--resync", "t"]).rows(),
        ["4,3"]
    );
    assert_eq!(
        follow("ALTER TABLE t ADD w INT FIRST; UPDATE t SET v = 2", &[]).rows(),
        ["4,2"]
    );
    follow("ALTER TABLE t DROP v", &[]).fails(&["materialized view", "unknown column v"]);
    assert_eq!(
        follow("ALTER TABLE t ADD v INT DEFAULT 7", &[]).rows(),
        ["14,7"]
    );

    follow("CREATE TABLE totals (id INT PRIMARY KEY)", &[]).succeeds(&[]);
    assert_eq!(replica.rows("SELECT * FROM totals_view"), ["14,7"]);
    replica.verify(&[]).succeeds(&[]);
}
