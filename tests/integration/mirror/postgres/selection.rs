//! Several schemas, and excluded values that move to other tables.

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn several_schemas_share_one_slot_and_one_position() {
    let mut pair = Pair::on(
        Postgres::shared(),
        &format!(
            "{0} CREATE SCHEMA \"Sales, 'x'\"; SET search_path = \"Sales, 'x'\"; {0} {1}",
            tables("t"),
            tables("moving")
        ),
    );
    pair.replica.url += "?schema=public,Sales%2C%20'x'&into=public,sales";
    pair.replica.catch_up();
    let run = pair.change(
        "UPDATE t SET a = a - 1; UPDATE \"Sales, 'x'\".t SET a = a + 1
         ALTER TABLE \"Sales, 'x'\".moving SET SCHEMA public; DELETE FROM moving WHERE id = 1",
    );
    assert_eq!(copied(&run), "");
    let sums = "SELECT (SELECT sum(a) FROM public.t), (SELECT sum(a) FROM sales.t)";
    assert_eq!(pair.rows(sums), ["28 32"]);
    pair.assert_same("moving");
    pair.replica.verify(&[]).succeeds(&["3 tables"]);
    pair.wait_for_source(
        "count(*) = 1 FROM pg_replication_slots WHERE database = current_database()",
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_excluded_column_stays_out_of_detached_partitions_and_of_copies_of_its_table() {
    let pair = Pair::on(
        Postgres::shared(),
        "CREATE TABLE users (id int PRIMARY KEY, name text, ssn text) PARTITION BY LIST (id)",
    );
    pair.run(
        "CREATE TABLE old PARTITION OF users FOR VALUES IN (1); CREATE TABLE rest PARTITION OF users DEFAULT
         INSERT INTO users VALUES (1, 'a', 'secret'), (2, 'b', 'secret')",
    );
    pair.replica
        .mirror(&["--exclude", "users.ssn"])
        .succeeds(&[]);
    let assert_withheld = |tables: &str| {
        for table in tables.split(' ') {
            let rows = pair.try_table(table).unwrap_or_default();
            assert!(!rows.concat().contains("secret"), "{table}: {rows:?}");
        }
    };
    pair.change(
        "ALTER TABLE users DETACH PARTITION old; ALTER TABLE old RENAME TO archive
         CREATE TABLE unseen PARTITION OF users FOR VALUES IN (3); INSERT INTO users VALUES (3, 'c', 'secret')
         ALTER TABLE users DETACH PARTITION unseen
         CREATE TABLE users_new (LIKE users INCLUDING ALL); INSERT INTO users_new TABLE users",
    );
    assert_withheld("users archive unseen users_new");
    pair.change(
        "ALTER TABLE users RENAME TO users_old; ALTER TABLE users_new RENAME TO users
         ALTER TABLE users RENAME ssn TO tax_id; INSERT INTO users VALUES (4, 'd', 'secret')",
    );
    assert_withheld("users users_old");
    assert_eq!(pair.rows("SELECT * FROM users ORDER BY id"), ["2 b", "4 d"]);
}
