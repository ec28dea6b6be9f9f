//! Several databases in one mirror, and excluded values that move between tables.

use super::{Brand, Pair, on_both};

on_both!(
    two_databases_are_followed_as_one,
    an_excluded_column_stays_out_however_its_table_is_replaced,
);

fn two_databases_are_followed_as_one(brand: Brand) {
    let mut pair = Pair::shared(brand);
    let first = pair.replica.database.clone();
    let second = format!("{first}_crm");
    pair.replica.url += &format!(",{second}");
    pair.step(
        &format!(
            "CREATE DATABASE {second} CHARSET latin1; CREATE TABLE {second}.t (id INT KEY);
             CREATE TABLE t (id INT KEY, FOREIGN KEY (id) REFERENCES {second}.t (id) ON DELETE CASCADE);
             INSERT INTO {second}.t VALUES (1), (2), (3); INSERT INTO t VALUES (1), (2), (3)"
        ),
        &[],
    );
    pair.step(
        &format!(
            "DELETE FROM {second}.t WHERE id = 1; CREATE TABLE {second}.names (v TEXT);
             CREATE TABLE names (v TEXT); INSERT INTO {second}.names VALUES ('é'); INSERT INTO names VALUES ('😀');
             RENAME TABLE {second}.t TO parent, names TO {second}.moved; DELETE FROM parent WHERE id = 2;
             INSERT INTO {second}.moved VALUES ('ü')"
        ),
        &[],
    );
    let both =
        format!("SELECT v FROM {second}.names UNION ALL SELECT v FROM {second}.moved ORDER BY v");
    assert_eq!(pair.replica.rows(&both), ["é", "ü", "😀"]);
    pair.replica.verify(&[]).succeeds(&["4 tables"]);
    pair.step(
        &format!("DROP DATABASE {second}; CREATE DATABASE {second}; DELETE FROM parent"),
        &[],
    );
    pair.replica.verify(&[]).succeeds(&["2 tables"]);
}

fn an_excluded_column_stays_out_however_its_table_is_replaced(brand: Brand) {
    let mut pair = Pair::shared(brand);
    let away = format!("{}_away", pair.replica.database);
    pair.run(&format!(
        "CREATE DATABASE {away}; CREATE TABLE users (id INT KEY, ssn VARCHAR(20));
         INSERT INTO users VALUES (1, 'secret')"
    ));
    pair.replica
        .mirror(&["--exclude", "users.ssn"])
        .succeeds(&[]);
    let migrations = [
        "CREATE TABLE _users_gho LIKE users; ALTER TABLE _users_gho CHANGE ssn tax_id VARCHAR(30)".into(),
        "INSERT INTO _users_gho SELECT * FROM users".into(),
        "RENAME TABLE users TO _users_del, _users_gho TO users".into(),
        "CREATE TABLE archive LIKE users; ALTER TABLE users PARTITION BY RANGE (id)
             (PARTITION p0 VALUES LESS THAN (9)); ALTER TABLE users EXCHANGE PARTITION p0 WITH TABLE archive"
            .into(),
        format!(
            "RENAME TABLE archive TO {away}.a; ALTER TABLE {away}.a RENAME COLUMN tax_id TO code;
             RENAME TABLE {away}.a TO back"
        ),
    ];
    for migration in migrations {
        pair.run(&migration);
        pair.replica.catch_up();
        let mut mirrored = pair.mirrored();
        for table in mirrored.run("SHOW TABLES") {
            let rows = mirrored.run(&format!("SELECT * FROM `{table}`"));
            assert!(
                rows.iter().all(|row| row == "1"),
                "{migration}: {table} has {rows:?}"
            );
        }
    }
    assert_eq!(pair.replica.rows("SELECT * FROM back"), ["1"]);
}
