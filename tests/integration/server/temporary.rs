//! Temporary tables, and the errors that clients know by their words.

use mysql_async::Conn;

use super::Server;
use super::scripts::{answer, check};

const AS_IN_MYSQL: &str = "
    CREATE TABLE t (id INT PRIMARY KEY, note VARCHAR(9) NOT NULL)
    CREATE TABLE kept (id INT PRIMARY KEY)
    INSERT INTO t VALUES (1, 'stored')
    CREATE VIEW v AS SELECT note FROM t

    CREATE TEMPORARY TABLE twin LIKE t
    CREATE TEMPORARY TABLE t AS SELECT id + 1 AS id, 'mine' AS note FROM t => ok 1
    CREATE TEMPORARY TABLE t (n INT) => 1050 Table 't' already exists
    CREATE TEMPORARY TABLE IF NOT EXISTS t (n INT)
    CREATE TEMPORARY TABLE nowhere.t (n INT) => 1049 Unknown database 'nowhere'
    SELECT t.*, v.* FROM temporaries.t, v => 2|mine|stored
    CREATE VIEW w AS SELECT * FROM t => 1352 …
    SHOW TABLES => kept; t; v
    SHOW CREATE TABLE twin => twin|CREATE TEMPORARY TABLE `twin` (…
    SHOW COLUMNS FROM twin => id|int|NO|PRI…
    INSERT INTO twin SELECT * FROM t => ok 1
    INSERT INTO twin VALUES (3, 'new'), (2, 'again') => 1062 Duplicate entry '2' for key 'twin.PRIMARY'
    INSERT INTO twin VALUES (2, 'b') ON DUPLICATE KEY UPDATE note = 'c' => ok 2
    UPDATE twin JOIN t ON t.id = twin.id SET twin.note = concat(twin.note, t.note) => ok 1
    CREATE TABLE copied LIKE twin
    INSERT INTO copied SELECT * FROM twin => ok 1
    SELECT * FROM copied => 2|cmine
    DROP TABLE t
    SELECT * FROM t => 1|stored
    DROP TEMPORARY TABLE t => 1051 Unknown table 'temporaries.t'
    DROP TEMPORARY TABLE IF EXISTS t, kept

    BEGIN
    INSERT INTO kept VALUES (1)
    INSERT INTO twin VALUES (5, 'undone')
    CREATE TEMPORARY TABLE late AS SELECT * FROM kept => ok 1
    CREATE TEMPORARY TABLE gone (n INT)
    INSERT INTO gone VALUES (1)
    DROP TEMPORARY TABLE gone
    ROLLBACK
    SELECT (SELECT count(*) FROM kept), (SELECT count(*) FROM twin), count(*) FROM late => 0|1|0
    SELECT * FROM gone => 1146 Table 'temporaries.gone' doesn't exist

    SET autocommit = 0
    INSERT INTO late VALUES (7)
    INSERT INTO twin VALUES (6, 'a'), (7, NULL) => 1048 Column 'note' cannot be null…
    INSERT INTO kept SELECT * FROM late
    SAVEPOINT a
    INSERT INTO late VALUES (8)
    DELETE FROM twin
    ROLLBACK TO SAVEPOINT a
    COMMIT
    ROLLBACK
    SET autocommit = 1
    SELECT kept.id, late.id, twin.id FROM kept, late, twin => 7|7|2

    START TRANSACTION READ ONLY
    INSERT INTO late SELECT id FROM t => ok 1
    INSERT INTO kept VALUES (2) => 1792 …
    COMMIT
    ALTER TABLE late ADD COLUMN n INT DEFAULT 4
    ALTER TABLE late RENAME TO twin => 1050 Table 'twin' already exists
    ALTER TABLE late RENAME TO kept
    SELECT * FROM kept ORDER BY id => 1|4; 7|4
    TRUNCATE TABLE kept
    DROP TABLE kept, copied CASCADE
    SELECT * FROM kept => 7
    CREATE TEMPORARY TABLE counted (id INT AUTO_INCREMENT PRIMARY KEY)
    INSERT INTO counted VALUES (NULL), (NULL)
    SELECT max(id), last_insert_id() FROM counted => 2|1
    LOCK TABLES t READ
    DELETE FROM counted
    ROLLBACK
    UNLOCK TABLES
    SELECT count(*) FROM counted => 0

    DROP VIEW v RESTRICT
    DROP VIEW v => 1051 Unknown table 'temporaries.v'
    DROP TABLE nowhere.t => 1051 Unknown table 'nowhere.t'
    DROP DATABASE nowhere => 1008 Can't drop database 'nowhere'; database doesn't exist
    CREATE DATABASE temporaries => 1007 Can't create database 'temporaries'; database exists
    USE nowhere => 1049 Unknown database 'nowhere'
    CREATE TABLE t (n INT) => 1050 Table 't' already exists
    ALTER TABLE t ADD note INT => 1060 Duplicate column name 'note'
    SELECT nothing FROM t => 1054 Unknown column 'nothing' in 'field list'…
    CREATE TABLE pairs (a INT, b VARCHAR(5), PRIMARY KEY (a, b))
    INSERT INTO pairs VALUES (1, 'x'), (1, 'x') => 1062 Duplicate entry '1-x' for key 'pairs.PRIMARY'…
";

#[tokio::test]
async fn temporary_tables_and_errors_are_as_in_mysql() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    check(connection, "CREATE DATABASE temporaries \n USE temporaries").await;
    check(connection, AS_IN_MYSQL).await;
}

#[cfg(feature = "mirror")]
#[tokio::test]
#[ignore = "needs MySQL"]
async fn mysql_gives_the_same_answers() {
    let connection = &mut super::scripts::real_mysql("temporaries").await;
    check(connection, AS_IN_MYSQL).await;
}

#[tokio::test]
async fn a_temporary_table_is_in_no_file_and_goes_with_its_session() {
    let server = Server::start(&[]);
    let (mine, other) = (&mut server.connect().await, &mut server.connect().await);
    let files = || {
        let all = glob::glob(server.path("db/**/*").to_str().unwrap()).unwrap();
        all.map(Result::unwrap).collect::<Vec<_>>()
    };
    let before = files();
    let script =
        "CREATE TEMPORARY TABLE t PRIMARY KEY (id) AS SELECT number AS id FROM numbers(200000)
        DELETE FROM t WHERE id % 2 = 1 => ok 100000
        OPTIMIZE TABLE t
        CHECK TABLE t => …
        SELECT count(*), max(id) FROM t => 100000|199998";
    check(mine, script).await;
    assert_eq!(files(), before);
    let unseen = "SELECT * FROM t => 1146 …
        SELECT count(*) FROM information_schema.columns WHERE table_name = 't' => 0";
    check(other, unseen).await;
    assert!(mine.reset().await.unwrap());
    check(mine, unseen).await;
}

#[tokio::test]
async fn a_commit_that_conflicts_takes_the_temporary_rows_with_it() {
    let server = Server::start(&[]);
    let (mine, other) = (&mut server.connect().await, &mut server.connect().await);
    let script = "CREATE TABLE t PRIMARY KEY (id) AS SELECT 1 AS id, 1 AS n
        CREATE TEMPORARY TABLE log LIKE t
        BEGIN
        INSERT INTO log SELECT * FROM t
        UPDATE t SET n = n + 1";
    check(mine, script).await;
    check(other, "UPDATE t SET n = 5").await;
    check(mine, "COMMIT => 1213 … \n SELECT count(*) FROM log => 0").await;
}

#[tokio::test]
async fn a_reader_may_have_temporary_tables_and_gains_no_right_by_them() {
    let server = Server::start(&[]);
    let root = &mut server.connect().await;
    let script = "CREATE DATABASE shop
        CREATE DATABASE vault
        CREATE TABLE shop.open AS SELECT 1 AS n
        CREATE TABLE shop.secret AS SELECT 2 AS n
        CREATE USER reader IDENTIFIED BY 'a password'
        GRANT SELECT ON shop.open TO reader";
    check(root, script).await;
    let options = server.options().user(Some("reader"));
    let reader = &mut Conn::new(options.pass(Some("a password"))).await.unwrap();
    let script = "USE shop
        CREATE TEMPORARY TABLE mine AS SELECT * FROM open
        UPDATE mine SET n = n + 10
        SELECT * FROM mine => 11
        CREATE TEMPORARY TABLE stolen AS SELECT * FROM secret => 1142 …
        CREATE TEMPORARY TABLE stolen LIKE secret => 1142 …
        INSERT INTO mine SELECT * FROM secret => 1142 …
        CREATE TEMPORARY TABLE vault.t (n INT) => 1044 …
        CREATE TEMPORARY TABLE default.t (n INT) => 1044 …
        ALTER TABLE mine RENAME TO vault.t => 1044 …
        ALTER TABLE mine RENAME TO secret
        SELECT * FROM secret => 11
        SELECT * FROM fuse_block('shop', 'secret') => 1142 …
        VACUUM TABLE secret => 1142 …
        RENAME TABLE secret TO other => 1142 …
        CREATE OR REPLACE TABLE secret (n INT) => 1142 …
        DROP TABLE secret, open => 1142 …
        DROP TABLE secret
        DROP TABLE secret => 1142 …";
    check(reader, script).await;
    assert_eq!(answer(root, "SELECT * FROM shop.secret").await, "2");
}
