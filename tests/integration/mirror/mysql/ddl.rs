//! Schema changes: those that are followed in the log, and those that copy a table again.

use super::{Brand, Pair, on_both};
use crate::support::seeded_random;

on_both!(
    a_mirror_many_schema_changes_behind_copies_nothing_again,
    older_rows_read_the_default_of_an_added_column,
    what_the_log_does_not_spell_out_copies_the_table_again,
    tables_are_swapped_in_by_rename,
    random_column_changes_are_followed,
    foreign_key_actions_follow_their_definitions,
    statements_are_read_as_their_session_meant_them,
    a_dropped_database_comes_back_with_its_own_character_set,
    excluded_columns_may_change_freely,
    a_key_whose_labels_print_alike_keeps_every_row,
);

fn a_mirror_many_schema_changes_behind_copies_nothing_again(brand: Brand) {
    let mut pair = Pair::shared(brand);
    pair.step(
        "CREATE TABLE t (id INT PRIMARY KEY, a TINYINT, b TINYINT, e ENUM('x', 'y'), s SET('p', 'q'),
             v CHAR(4) CHARSET latin1, d DECIMAL(5, 2) NOT NULL, u SMALLINT UNSIGNED);
         INSERT INTO t VALUES (1, 10, 20, 'x', 'q', 'é', 1.5, 65535)",
        &[],
    );
    // Neither of the first two changes shows in the table map.
    pair.step(
        "ALTER TABLE t MODIFY b TINYINT AFTER id; INSERT INTO t (id, a, b, d) VALUES (2, 11, 21, 0);
         ALTER TABLE t MODIFY e ENUM('y', 'z', 'x'), MODIFY s SET('o', 'p', 'q');
         INSERT INTO t (id, e, s, d) VALUES (3, 'x', 'o,q', 0), (4, 'z', 'p', 0);
         ALTER TABLE t CHANGE a b TINYINT, CHANGE b a TINYINT; UPDATE t SET a = 99 WHERE id = 1;
         ALTER TABLE t MODIFY id BIGINT, MODIFY u INT, MODIFY d DECIMAL(20, 2), MODIFY v VARCHAR(300);
         INSERT INTO t (id, u, v) VALUES (5000000000, -1, '😀 ');
         ALTER TABLE t DROP b, ADD COLUMN (c INT DEFAULT 11, f TEXT), ADD INDEX (a), ADD UNIQUE (u);
         ALTER TABLE t RENAME COLUMN c TO b, ALGORITHM = COPY, COMMENT 'ADD x INT';
         ALTER TABLE t ALTER b SET DEFAULT 3; CREATE INDEX i ON t (b DESC); DROP INDEX u ON t;
         ALTER TABLE t ENGINE = InnoDB; OPTIMIZE TABLE t; ANALYZE TABLE t; FLUSH TABLES t;
         ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
         ALTER TABLE t ADD CONSTRAINT positive CHECK (id > 0); ALTER TABLE t DROP CONSTRAINT positive;
         INSERT INTO t (id, f) VALUES (6, 'ü');
         CREATE TABLE twin LIKE t; INSERT INTO twin SELECT * FROM t;
         CREATE TABLE made AS SELECT id, v FROM t; TRUNCATE twin; INSERT INTO twin (id) VALUES (7);
         CREATE TABLE gone (id INT); INSERT INTO gone VALUES (1); DROP TABLE IF EXISTS gone, never;
         CREATE TEMPORARY TABLE made (x INT); ALTER TABLE made ADD y INT; DROP TABLE made;
         CREATE VIEW seen AS SELECT 1; DROP VIEW seen; CREATE PROCEDURE p() DROP TABLE t;
         CREATE TRIGGER doubles BEFORE INSERT ON t FOR EACH ROW SET NEW.a = NEW.id * 2;
         CREATE TABLE parts (id INT KEY, g INT AS (id + 1) VIRTUAL, h INT AS (id * 2) STORED,
             i INT INVISIBLE DEFAULT 4) PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (9));
         ALTER TABLE parts ADD PARTITION (PARTITION p1 VALUES LESS THAN (99));
         INSERT INTO parts (id) VALUES (1), (10); UPDATE parts SET id = 20 WHERE id = 1;
         ALTER TABLE t RENAME TO renamed, ADD z INT FIRST; INSERT INTO renamed (id) VALUES (8)",
        &[],
    );
    // Each of these indexes logs a hidden column.
    let hiding = match brand {
        Brand::MySql | Brand::MySql9 => "j JSON, KEY ((id + 1)), KEY ((CAST(j AS CHAR(9) ARRAY)))",
        Brand::MariaDb => "j TEXT, UNIQUE (j)",
    };
    pair.step(
        &format!(
            r#"CREATE TABLE h (id INT KEY, {hiding}); INSERT INTO h VALUES (1, '["a"]');
               ALTER TABLE h ADD c INT; INSERT INTO h VALUES (2, '["b"]', 5); UPDATE h SET c = 6"#
        ),
        &[],
    );
}

fn older_rows_read_the_default_of_an_added_column(brand: Brand) {
    let columns = [
        "INT",
        "INT NOT NULL",
        "INT DEFAULT 11",
        "BIGINT DEFAULT '-5'",
        "BOOL DEFAULT TRUE",
        "BIGINT UNSIGNED DEFAULT 18446744073709551615",
        "FLOAT DEFAULT 0.1",
        "DOUBLE DEFAULT -1e-3",
        "DOUBLE NOT NULL",
        "DECIMAL(6, 3) DEFAULT -1.5",
        "DECIMAL(6, 3) NOT NULL",
        "BIT(9) NOT NULL",
        "BIT(9) DEFAULT b'100000001'",
        "BIT(8) DEFAULT 7",
        "BIT(8) DEFAULT '7'",
        "YEAR DEFAULT 2020",
        "YEAR NOT NULL",
        "DATE DEFAULT '2020-02-29'",
        "DATE NOT NULL",
        "TIMESTAMP NULL",
        "DATETIME(3) DEFAULT '2020-01-02 03:04:05.6'",
        "DATETIME DEFAULT '2020-01-02'",
        "TIME(2) DEFAULT '-30:00:00.5'",
        "TIME NOT NULL",
        "CHAR(4) DEFAULT 'é  '",
        "TEXT NOT NULL",
        r"VARCHAR(9) DEFAULT 'it''s\n\\ '",
        "VARCHAR(9) DEFAULT 12",
        "BINARY(3) DEFAULT 'a'",
        "BINARY(2) NOT NULL",
        "VARBINARY(3) DEFAULT 0xFF00",
        "ENUM('a', 'b') NOT NULL",
        "ENUM('a', 'b') DEFAULT 'b'",
        "SET('a', 'b') DEFAULT 'b,a'",
        "SET('a') NOT NULL",
        "JSON",
    ];
    let added = columns
        .iter()
        .enumerate()
        .map(|(at, it)| format!("ADD c{at} {it}"));
    let added = added.collect::<Vec<_>>().join(", ");
    let mut pair = Pair::shared(brand);
    pair.step("CREATE TABLE t (id INT KEY); INSERT INTO t VALUES (1)", &[]);
    // The second row gets its defaults in the mirror, and the third from the server.
    pair.run(&format!(
        "SET sql_mode = ''; ALTER TABLE t {added};
         SET binlog_row_image = MINIMAL; INSERT INTO t (id) VALUES (2);
         SET binlog_row_image = FULL; INSERT INTO t (id) VALUES (3)"
    ));
    assert_eq!(super::recopied(&pair.replica.catch_up()), [""; 0]);
    let followed = pair.mirrored().run("SELECT * FROM t ORDER BY id");
    assert!(followed[0].starts_with("1 NULL 0 11 -5 1 18446744073709551615 0.1 -0.001"));
    pair.replica.mirror(&["--resync", "t"]).succeeds(&[]);
    assert_eq!(followed, pair.mirrored().run("SELECT * FROM t ORDER BY id"));
}

fn what_the_log_does_not_spell_out_copies_the_table_again(brand: Brand) {
    let changes = [
        "ADD at DATETIME DEFAULT CURRENT_TIMESTAMP",
        "ADD r CHAR(36) DEFAULT (CONCAT('a', 'b'))",
        "ADD g INT AS (n + 1) STORED",
        "ADD rounded DECIMAL(3, 1) DEFAULT 1.26",
        "MODIFY n TINYINT",
        "MODIFY n INT UNSIGNED",
        "MODIFY n INT NOT NULL",
        "MODIFY n VARCHAR(9)",
        "MODIFY v VARCHAR(2)",
        "MODIFY v CHAR(9)",
        "MODIFY v VARCHAR(9) CHARSET ascii",
        "MODIFY d DECIMAL(5, 1)",
        "MODIFY e ENUM('A', 'b')",
        "MODIFY s SET('b', 'a')",
        "MODIFY id INT AUTO_INCREMENT",
        "DROP PRIMARY KEY",
        "DROP PRIMARY KEY, ADD PRIMARY KEY (d, id)",
    ];
    let mut pair = Pair::shared(brand);
    let mut names = Vec::new();
    for at in 0..changes.len() {
        pair.run(&format!(
            "CREATE TABLE t{at} (id INT KEY, n INT, v VARCHAR(9), d DECIMAL(5, 2), e ENUM('a', 'b'),
                 s SET('a', 'b')) PARTITION BY RANGE (id)
                 (PARTITION p0 VALUES LESS THAN (5), PARTITION p1 VALUES LESS THAN MAXVALUE);
             INSERT INTO t{at} VALUES (0, -300, 'déjà ', 1.26, 'a', 'a,b'), (7, NULL, '', 0, 'b', '')"
        ));
        names.push(format!("t{at}"));
    }
    pair.step(
        "CREATE TABLE other LIKE t0; ALTER TABLE other REMOVE PARTITIONING;
         CREATE TABLE untouched LIKE other; SET sql_mode = ''",
        &[],
    );
    for (at, change) in changes.iter().enumerate() {
        pair.run(&format!(
            "ALTER TABLE t{at} {change}; UPDATE t{at} SET n = 1 WHERE id = 7"
        ));
    }
    names.sort();
    pair.expect(&names.iter().map(String::as_str).collect::<Vec<_>>());
    pair.step(
        "SET sql_log_bin = 0; ALTER TABLE other ADD x INT FIRST; SET sql_log_bin = 1;
         INSERT INTO other (id, x) VALUES (1, 2)",
        &["other"],
    );
}

fn tables_are_swapped_in_by_rename(brand: Brand) {
    let mut pair = Pair::shared(brand);
    let away = format!("{}_away", pair.replica.database);
    pair.step(
        &format!(
            "CREATE TABLE t (id INT KEY, a INT); INSERT INTO t VALUES (1, 1); CREATE DATABASE {away};
             CREATE TABLE {away}.t (k CHAR(2) KEY); INSERT INTO {away}.t VALUES ('x')"
        ),
        &[],
    );
    pair.step(
        "CREATE TABLE _t_new LIKE t; ALTER TABLE _t_new ADD b INT FIRST;
         INSERT INTO _t_new SELECT 5, t.* FROM t; RENAME TABLE t TO _t_old, _t_new TO t;
         INSERT INTO t VALUES (6, 2, 2); INSERT INTO _t_old VALUES (3, 3);
         RENAME TABLE t TO spare, _t_old TO t, spare TO _t_old; UPDATE t SET a = a + 1",
        &[],
    );
    pair.run(&format!(
        "ALTER TABLE {away}.t ADD n INT; RENAME TABLE t TO {away}.old, {away}.t TO t;
         INSERT INTO t VALUES ('y', 1); INSERT INTO {away}.old VALUES (9, 9);
         CREATE TABLE like_foreign LIKE {away}.old; CREATE TABLE IF NOT EXISTS t (z INT);
         CREATE TABLE IF NOT EXISTS fresh (z INT); INSERT INTO fresh VALUES (1), (1)"
    ));
    pair.replica.catch_up();
    pair.assert_equal();
}

fn random_column_changes_are_followed(brand: Brand) {
    let mut pair = Pair::shared(brand);
    pair.step(
        "CREATE TABLE t (id INT KEY, c0 INT); INSERT INTO t VALUES (0, 0)",
        &[],
    );
    let mut random = seeded_random(3);
    let mut next = 0;
    for round in 1..=40 {
        let mut columns = pair.run(
            "SELECT column_name FROM information_schema.columns WHERE table_schema = DATABASE() \
             AND table_name = 't' AND column_name <> 'id' ORDER BY ordinal_position",
        );
        random.shuffle(&mut columns);
        let (mut clauses, mut anchors) = (Vec::new(), vec!["id".to_string()]);
        for _ in 0..random.usize(1..5) {
            next += 1;
            let spot = match random.u8(..3) {
                0 => String::new(),
                1 => "FIRST".into(),
                _ => format!("AFTER {}", random.choice(&anchors).unwrap()),
            };
            let (clause, keeps_one) = match (columns.pop(), random.u8(..5)) {
                (Some(old), 0) => (format!("DROP {old}"), false),
                (Some(old), 1) => (format!("RENAME COLUMN {old} TO c{next}"), true),
                (Some(old), 2) => (format!("CHANGE {old} c{next} INT {spot}"), true),
                _ => (format!("ADD c{next} INT DEFAULT {next} {spot}"), true),
            };
            clauses.push(clause);
            anchors.extend(keeps_one.then(|| format!("c{next}")));
        }
        pair.run(&format!("ALTER TABLE t {}", clauses.join(", ")));
        let last = anchors.last().unwrap();
        pair.run(&format!(
            "INSERT INTO t SET id = {round}; UPDATE t SET {last} = -id WHERE id = {round}"
        ));
        if round % 10 == 0 {
            pair.expect(&[]);
        }
    }
}

fn foreign_key_actions_follow_their_definitions(brand: Brand) {
    let mut pair = Pair::shared(brand);
    pair.step(
        &format!(
            "CREATE TABLE parent (id INT KEY); INSERT INTO parent SELECT n FROM {};
             CREATE TABLE child (id INT KEY, p INT,
                 FOREIGN KEY (p) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
             INSERT INTO child SELECT id, id FROM parent",
            super::numbers(1)
        ),
        &[],
    );
    pair.step(
        "CREATE TABLE grandchild (id INT KEY, c INT, FOREIGN KEY (C) REFERENCES child (ID) ON DELETE SET NULL);
         INSERT INTO grandchild SELECT id, id FROM child;
         DELETE FROM parent WHERE id = 0; UPDATE parent SET id = 11 WHERE id = 1;
         SET foreign_key_checks = 0; DELETE FROM parent WHERE id = 2; SET foreign_key_checks = 1;
         RENAME TABLE parent TO elder, child TO kid; ALTER TABLE elder RENAME COLUMN id TO k;
         DELETE FROM elder WHERE k = 3;
         ALTER TABLE kid DROP FOREIGN KEY kid_ibfk_1; DELETE FROM elder WHERE k = 4;
         DELETE FROM kid WHERE id IN (2, 4);
         ALTER TABLE kid ADD CONSTRAINT nulls FOREIGN KEY (p) REFERENCES elder (k) ON DELETE SET NULL;
         DELETE FROM elder WHERE k = 5",
        &[],
    );
    // Only MariaDB heeds a reference that is written with its column.
    pair.step(
        "CREATE TABLE inline (id INT KEY, p INT REFERENCES elder (k) ON DELETE CASCADE);
         INSERT INTO inline VALUES (1, 6); DELETE FROM elder WHERE k = 6; DROP TABLE inline",
        &[],
    );
    pair.step(
        "ALTER TABLE elder ADD at DATETIME DEFAULT NOW(); DELETE FROM elder WHERE k = 7",
        &["elder", "grandchild", "kid"],
    );
}

fn statements_are_read_as_their_session_meant_them(brand: Brand) {
    let mut pair = Pair::shared(brand);
    pair.step("CREATE TABLE t (id INT KEY); INSERT INTO t VALUES (1)", &[]);
    let name = pair.replica.database.clone();
    pair.step(
        &format!(
            r#"/* ALTER TABLE t DROP id */ alter -- DROP id
               table `t` # DROP id
               /*!50100 ADD `a b` INT DEFAULT 1, */ /*!99999 ADD never INT, */ ADD 1st INT DEFAULT 2;
               SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,REAL_AS_FLOAT';
               ALTER TABLE "t" ADD "select" CHAR(3) DEFAULT 'a\', ADD r REAL DEFAULT 1.5;
               SET sql_mode = DEFAULT; USE mysql;
               ALTER TABLE {name} . t ADD größe ENUM("x", 'ß') DEFAULT 'ß'; USE {name};
               SET NAMES latin1; ALTER TABLE t ADD l VARCHAR(4) DEFAULT 'é'; SET NAMES utf8mb4;
               CREATE TABLE 2e (period INT, `key` SERIAL, text LONG VARCHAR, n NUMERIC(3));
               INSERT INTO {name}.2e VALUES (1, 2, 'x', 4); INSERT INTO t (id) VALUES (2)"#
        ),
        &[],
    );
}

fn a_dropped_database_comes_back_with_its_own_character_set(brand: Brand) {
    let mut pair = Pair::shared(brand);
    pair.step(
        "CREATE TABLE old (id INT KEY); INSERT INTO old VALUES (1)",
        &[],
    );
    let name = pair.replica.database.clone();
    pair.step(
        &format!(
            "DROP DATABASE {name}; CREATE DATABASE IF NOT EXISTS {name} CHARSET cp1251; USE {name}"
        ),
        &[],
    );
    pair.step(
        &format!(
            "CREATE DATABASE IF NOT EXISTS {name} CHARSET utf8mb4;
             CREATE TABLE a (v TEXT); INSERT INTO a VALUES ('Жук');
             ALTER DATABASE COLLATE latin1_bin; CREATE TABLE b (v TEXT); INSERT INTO b VALUES ('é');
             ALTER TABLE a ADD w TEXT; ALTER TABLE b DEFAULT CHARSET greek, ADD w TEXT;
             UPDATE a SET w = 'Щи'; UPDATE b SET w = 'Ω'"
        ),
        &[],
    );
}

fn excluded_columns_may_change_freely(brand: Brand) {
    let mut pair = Pair::shared(brand);
    pair.run(
        "CREATE TABLE t (secret TEXT CHARSET cp850, id INT KEY, a INT); CREATE TABLE hidden (id INT);
         INSERT INTO t VALUES ('s', 1, 1)",
    );
    let flags = ["--exclude", "t.secret,t.later*,hidden"];
    pair.replica.mirror(&flags).succeeds(&[]);
    pair.run(
        "INSERT INTO t VALUES ('s', 2, 2); ALTER TABLE t MODIFY secret BLOB AFTER id,
             ADD later DATETIME DEFAULT NOW() FIRST;
         INSERT INTO t (id, secret, a) VALUES (3, 's', 3); INSERT INTO hidden VALUES (1)",
    );
    assert_eq!(super::recopied(&pair.replica.catch_up()), [""; 0]);
    let mut mirrored = pair.mirrored();
    assert_eq!(mirrored.run("SHOW TABLES"), ["t"]);
    assert_eq!(
        mirrored.run("SELECT * FROM t ORDER BY id"),
        ["1 1", "2 2", "3 3"]
    );
}

fn a_key_whose_labels_print_alike_keeps_every_row(brand: Brand) {
    let mut pair = Pair::shared(brand);
    let tables = |suffix| {
        format!(
            "SET sql_mode = ''; CREATE TABLE twice{suffix} (e ENUM('a', 'a', 'b') KEY, v INT);
             CREATE TABLE blank{suffix} (e ENUM('', 'a') KEY, v INT);
             CREATE TABLE bits{suffix} (s SET('a', 'a') KEY, v INT);
             INSERT INTO twice{suffix} VALUES (1, 1), (2, 2), (3, 3);
             INSERT INTO blank{suffix} VALUES (0, 1), (1, 2); INSERT INTO bits{suffix} VALUES (1, 1), (2, 2)"
        )
    };
    pair.step(&tables("_copied"), &[]);
    pair.step(&tables("_logged"), &[]);
    pair.step(
        "DELETE FROM twice_copied WHERE v = 1; UPDATE twice_logged SET v = 7 WHERE v = 2;
         DELETE FROM blank_logged WHERE v = 2; UPDATE bits_copied SET v = 5 WHERE v = 1",
        &[],
    );
}

#[test]
#[ignore = "needs MySQL"]
fn a_generated_invisible_key_stays_the_first_column() {
    let mut pair = Pair::shared(Brand::MySql);
    pair.step(
        "SET sql_generate_invisible_primary_key = ON; CREATE TABLE copied (a BIGINT);
         INSERT INTO copied VALUES (10), (20)",
        &[],
    );
    pair.run(
        "CREATE TABLE logged AS SELECT a FROM copied; CREATE TABLE shown (a BIGINT);
         CREATE TABLE both_at_once (a BIGINT); ALTER TABLE shown ALTER my_row_id SET VISIBLE;
         SET sql_generate_invisible_primary_key = OFF;
         ALTER TABLE both_at_once ALTER my_row_id SET VISIBLE, ADD y BIGINT FIRST",
    );
    for table in ["copied", "logged", "shown", "both_at_once"] {
        pair.run(&format!(
            "ALTER TABLE {table} ADD z BIGINT FIRST; INSERT INTO {table} (z, a) VALUES (7, 30), (7, 40);
             ALTER TABLE {table} MODIFY a BIGINT FIRST; INSERT INTO {table} (z, a) VALUES (7, 50)"
        ));
    }
    pair.expect(&["both_at_once"]);
    assert_eq!(
        pair.replica.rows("SELECT * FROM copied WHERE a = 40"),
        ["4,40,7"]
    );
}
