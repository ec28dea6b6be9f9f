//! Statements on partitions, whose rows the log does not hold.

use super::{Brand, Pair, numbers, on_all, recopied};

on_all!(
    an_emptied_partition_loses_exactly_its_rows,
    an_exchanged_partition_is_read_alone,
);

fn an_emptied_partition_loses_exactly_its_rows(brand: Brand) {
    let range = |by: &str, limits: [&str; 3]| {
        let part = |at: usize| format!("PARTITION p{at} VALUES LESS THAN ({})", limits[at]);
        format!("RANGE {by} ({}, {}, {})", part(0), part(1), part(2))
    };
    let list = |by: &str, lists: [&str; 3]| {
        range(by, lists)
            .replace("LESS THAN", "IN")
            .replacen("RANGE", "LIST", 1)
    };
    let day = "'2020-01-01' + INTERVAL n * 9 DAY";
    let hour = "'2020-01-01' + INTERVAL n HOUR";
    let days = [
        "TO_DAYS('2020-01-02')",
        "TO_DAYS('2020-01-04 12:00:00')",
        "MAXVALUE",
    ];
    let stamps = [
        "UNIX_TIMESTAMP('2020-01-02 03:00:00')",
        "1578000000",
        "MAXVALUE",
    ];
    // Each column's type, values and partitions, and whether it is in a key.
    let cases = [
        (
            "TINYINT",
            "n - 50",
            range("(k)", ["-10", "20", "1000"]),
            true,
        ),
        (
            "BIGINT UNSIGNED",
            "18446744073709551615 - n",
            range("(k)", ["5", "18446744073709551600", "MAXVALUE"]),
            true,
        ),
        (
            "INT",
            "NULLIF(n, 50)",
            range("(k)", ["10", "60", "MAXVALUE"]),
            false,
        ),
        (
            "INT",
            "NULLIF(n % 5, 4)",
            list("(k)", ["0, 1", "NULL, 2", "3"]),
            false,
        ),
        (
            "DATE",
            day,
            range("(YEAR(k))", ["2021", "2022", "MAXVALUE"]),
            true,
        ),
        (
            "DATE",
            day,
            list("(YEAR(k))", ["2020", "2021", "2022, 2023"]),
            true,
        ),
        (
            "DATE",
            day,
            range("COLUMNS (k)", ["'2020-03-01'", "'2021-01-05'", "MAXVALUE"]),
            true,
        ),
        ("DATETIME", hour, range("(TO_DAYS(k))", days), true),
        (
            "TIMESTAMP NULL",
            hour,
            range("(UNIX_TIMESTAMP(k))", stamps),
            false,
        ),
        (
            "INT",
            "n % 3",
            range(
                "COLUMNS (k, n)",
                ["0, 50", "1, MAXVALUE", "MAXVALUE, MAXVALUE"],
            ),
            true,
        ),
        (
            "INT",
            "n",
            range(
                "(k) SUBPARTITION BY HASH (n) SUBPARTITIONS 2",
                ["9", "70", "MAXVALUE"],
            ),
            true,
        ),
    ];
    let mut pair = Pair::shared(brand);
    let create = |name: &str, (kind, value, partitions, has_key): &(&str, &str, String, bool)| {
        let key = if *has_key { ", PRIMARY KEY (k, n)" } else { "" };
        format!(
            "CREATE TABLE {name} (k {kind}, n INT{key}) PARTITION BY {partitions};
             INSERT INTO {name} SELECT {value}, n FROM {}",
            numbers(2)
        )
    };
    // The server prints bounds in other forms than a client writes them.
    for prefix in ["copied", "logged"] {
        for (at, case) in cases.iter().enumerate() {
            pair.run(&create(&format!("{prefix}{at}"), case));
        }
        pair.expect(&[]);
    }
    for change in ["TRUNCATE PARTITION P1", "DROP PARTITION p0"] {
        for at in 0..cases.len() {
            pair.run(&format!(
                "ALTER TABLE copied{at} {change}; ALTER TABLE logged{at} {change}"
            ));
        }
        pair.expect(&[]);
    }
    pair.step(
        "INSERT INTO copied0 VALUES (-99, 0), (15, 0); ALTER TABLE copied0 REORGANIZE PARTITION p1, p2 INTO
             (PARTITION a VALUES LESS THAN (0), PARTITION b VALUES LESS THAN (30), PARTITION c VALUES LESS THAN (1000));
         ALTER TABLE copied0 ADD PARTITION (PARTITION d VALUES LESS THAN (2000));
         ALTER TABLE copied0 DROP PARTITION b, d; ALTER TABLE copied2 TRUNCATE PARTITION ALL;
         ALTER TABLE logged0 PARTITION BY RANGE (n) (PARTITION p1 VALUES LESS THAN (80), PARTITION p2 VALUES LESS THAN (100));
         ALTER TABLE logged0 DROP PARTITION p2",
        &[],
    );
    // Mirrored values do not tell the rows of these.
    let unknown = [
        (
            "CHAR(1)",
            "ELT(1 + n % 3, 'a', 'B', 'c')",
            list("COLUMNS (k)", ["'A'", "'b'", "'c'"]),
            true,
        ),
        (
            "DATE",
            "IF(n = 0, '2021-00-00', '2020-01-01')",
            range("(YEAR(k))", ["2021", "2022", "2023"]),
            false,
        ),
        ("INT", "n", "HASH (k) PARTITIONS 3".into(), true),
    ];
    for (at, case) in unknown.iter().enumerate() {
        pair.run(&format!(
            "SET sql_mode = ''; {}; ALTER TABLE u{at} TRUNCATE PARTITION p1",
            create(&format!("u{at}"), case)
        ));
    }
    pair.step(
        "ALTER TABLE logged3 REORGANIZE PARTITION p2 INTO (PARTITION p2 VALUES IN (3, 9))",
        &["logged3", "u0", "u1", "u2"],
    );
}

fn an_exchanged_partition_is_read_alone(brand: Brand) {
    let mut pair = Pair::shared(brand);
    let away = format!("{}_away", pair.replica.database);
    let fill = |table: &str, first: u32| {
        format!(
            "INSERT INTO {table} SELECT n + {first}, n / 8, CONCAT('é', n), '2020-01-01', 18446744073709551615,
                 n + 0.5, NULL FROM {}",
            numbers(1)
        )
    };
    pair.step(
        &format!(
            "CREATE TABLE old (id INT KEY, d DECIMAL(9, 3), v TEXT, day DATE, u BIGINT UNSIGNED, f FLOAT, at DATETIME);
             CREATE DATABASE {away}; CREATE TABLE {away}.fresh LIKE old; CREATE TABLE t LIKE old;
             ALTER TABLE t PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (100),
                 PARTITION p1 VALUES LESS THAN (200), PARTITION p2 VALUES LESS THAN (300));
             {}; {}; {}; {}; UPDATE {away}.fresh SET at = '2021-02-03 04:05:06'",
            fill("t", 0),
            fill("t", 100),
            fill("t", 200),
            fill(&format!("{away}.fresh"), 105)
        ),
        &[],
    );
    pair.step(
        &format!(
            "ALTER TABLE t EXCHANGE PARTITION p1 WITH TABLE {away}.fresh; UPDATE t SET v = 'new' WHERE id % 2 = 0;
             DELETE FROM t WHERE id = 114; ALTER TABLE t ADD z INT DEFAULT 3; ALTER TABLE t DROP z, FORCE;
             RENAME TABLE t TO renamed; INSERT INTO renamed (id) VALUES (150)"
        ),
        &[],
    );
    // This is how a partition is archived.
    pair.step(
        "ALTER TABLE renamed EXCHANGE PARTITION p0 WITH TABLE old; ALTER TABLE renamed DROP PARTITION p0",
        &["old"],
    );
    if brand == Brand::MariaDb {
        pair.step(
            "ALTER TABLE renamed CONVERT PARTITION p2 TO TABLE detached;
             ALTER TABLE renamed CONVERT TABLE detached TO PARTITION p3 VALUES LESS THAN (400)",
            &[],
        );
    } else {
        pair.run("ALTER TABLE renamed EXCHANGE PARTITION p2 WITH TABLE old WITHOUT VALIDATION");
        assert_eq!(recopied(&pair.replica.catch_up()), ["old", "renamed"]);
        pair.replica.verify(&[]).succeeds(&[]);
    }
}
