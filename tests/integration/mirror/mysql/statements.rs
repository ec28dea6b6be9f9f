//! Clients that log statements in place of rows. These can concern every mirror of a server, so
//! the server is not shared.

use super::{Brand, MySqlServer, Pair, on_both, recopied};

on_both!(a_logged_statement_copies_only_what_it_may_have_written);

/// As pt-table-checksum writes them.
const CHECKSUM: &str = "USE shop; DELETE FROM `percona`.`checksums` WHERE db = 'shop' AND tbl = 't';
    REPLACE INTO `percona`.`checksums` (db, tbl, this_cnt, this_crc) SELECT 'shop', 't', COUNT(*) AS cnt,
        COALESCE(LOWER(CONV(BIT_XOR(CAST(CRC32(CONCAT_WS('#', `id`, convert(`a` using utf8mb4),
        CONCAT(ISNULL(`a`)))) AS UNSIGNED)), 10, 16)), 0) AS crc FROM `shop`.`t` FORCE INDEX(`PRIMARY`)
        WHERE ((`id` >= '1')) AND ((`id` <= '9')) /*checksum chunk*/;
    UPDATE `percona`.`checksums` SET this_cnt = '1' WHERE db = 'shop' AND tbl = 't'";

fn a_logged_statement_copies_only_what_it_may_have_written(brand: Brand) {
    let server = MySqlServer::start(brand, &["--log-bin-trust-function-creators"]);
    let mut pair = Pair::on(&server);
    pair.step(
        "CREATE TABLE t (id INT KEY, a INT); CREATE TABLE u LIKE t; INSERT INTO t VALUES (1, 1);
         CREATE DATABASE percona; CREATE TABLE percona.checksums (db CHAR(9), tbl CHAR(9), this_cnt INT,
             this_crc CHAR(40), PRIMARY KEY (db, tbl));
         CREATE DATABASE other; CREATE TABLE other.plain LIKE t; CREATE TABLE other.hooked LIKE t;
         CREATE TRIGGER other.hook AFTER INSERT ON other.hooked FOR EACH ROW UPDATE shop.t SET a = a + 1;
         CREATE VIEW other.seen AS SELECT * FROM shop.t;
         CREATE FUNCTION other.bump() RETURNS INT BEGIN UPDATE shop.t SET a = a + 1; RETURN 1; END;
         CREATE VIEW other.bumping AS SELECT other.bump() b; SET binlog_format = STATEMENT",
        &[],
    );
    let harmless = "REPLACE INTO other.plain SELECT * FROM shop.t";
    pair.step(
        &format!("{CHECKSUM}; {harmless}; ALTER TABLE other.plain ADD KEY (a)"),
        &[],
    );
    pair.step("INSERT INTO u SELECT * FROM t", &["u"]);
    for indirect in [
        "INSERT INTO hooked VALUES (1, 1)",
        "UPDATE seen SET a = a + 1",
        "UPDATE plain SET a = bump()",
        "REPLACE INTO plain SELECT b, b FROM bumping",
        match brand {
            Brand::MariaDb => "CREATE TABLE made AS SELECT bump() b",
            _ => "DO bump()",
        },
        // The catalog no longer shows these when the mirror asks.
        "INSERT INTO hooked VALUES (2, 2); DROP TRIGGER hook",
        "UPDATE seen SET a = a + 1; DROP VIEW seen",
    ] {
        let before = pair.run("SELECT a FROM t");
        pair.run(&format!("USE other; {indirect}; USE shop"));
        assert_ne!(pair.run("SELECT a FROM t"), before);
        assert!(
            recopied(&pair.replica.catch_up()).contains(&"t".into()),
            "{indirect}"
        );
        pair.assert_equal();
    }

    pair.use_least_privileges();
    pair.step(CHECKSUM, &[]);
    pair.run(harmless);
    (pair.replica.mirror(&[])).succeeds(&["GRANT SELECT, TRIGGER ON `other`.*"]);
    pair.step(
        &format!("GRANT SELECT, TRIGGER ON other.* TO shop@localhost; {harmless}"),
        &[],
    );
}
