//! Foreign keys whose actions do more, or less, than their columns' mirrored values suggest.

use super::{Brand, Pair, on_both, recopied};

on_both!(
    an_action_that_updates_a_row_with_generated_columns_copies_it_again,
    unnamed_keys_are_numbered_as_the_server_does,
    keys_between_unlike_columns_copy_the_child_again,
    a_table_that_is_renamed_and_rebuilt_at_once_has_the_sources_keys,
);

fn an_action_that_updates_a_row_with_generated_columns_copies_it_again(brand: Brand) {
    let mut pair = Pair::shared(brand);
    pair.step(
        "CREATE TABLE p (id INT KEY, n INT); INSERT INTO p (id) VALUES (1), (2), (3), (4);
         CREATE TABLE c (id INT KEY, p INT, v INT AS (p * 10) VIRTUAL,
             FOREIGN KEY (p) REFERENCES p (id) ON DELETE SET NULL ON UPDATE CASCADE);
         CREATE TABLE d (id INT KEY, p INT, v INT AS (p * 10) VIRTUAL,
             FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
         INSERT INTO c (id, p) VALUES (1, 1), (2, 2); INSERT INTO d (id, p) VALUES (3, 3)",
        &[],
    );
    pair.step("UPDATE p SET n = 1; DELETE FROM p WHERE id > 2", &[]);
    pair.step("DELETE FROM p WHERE id = 1", &["c"]);
    pair.step("UPDATE p SET id = 7", &["c"]);
}

fn unnamed_keys_are_numbered_as_the_server_does(brand: Brand) {
    let mut pair = Pair::shared(brand);
    pair.step(
        "CREATE TABLE p (id INT KEY); CREATE TABLE q LIKE p;
         INSERT INTO p VALUES (1), (2); INSERT INTO q VALUES (1), (2);
         CREATE TABLE c (id INT KEY, a INT, b INT, FOREIGN KEY (a) REFERENCES p (id));
         INSERT INTO c VALUES (1, 1, 2), (2, 2, 1)",
        &[],
    );
    let [to_p, to_q] = [("a", "p"), ("b", "q")]
        .map(|(own, to)| format!("FOREIGN KEY ({own}) REFERENCES {to} (id) ON DELETE CASCADE"));
    pair.step(
        &format!(
            "ALTER TABLE c DROP FOREIGN KEY c_ibfk_1, ADD {to_p}; ALTER TABLE c ADD {to_q};
             ALTER TABLE c DROP FOREIGN KEY c_ibfk_2;
             CREATE TABLE d (id INT KEY, a INT, b INT, CONSTRAINT d_ibfk_05 {to_q}, {to_p});
             ALTER TABLE d ADD CONSTRAINT d_ibfk_7 {to_q}, ADD {to_p};
             ALTER TABLE d DROP FOREIGN KEY d_ibfk_1, DROP FOREIGN KEY d_ibfk_2;
             INSERT INTO d SELECT * FROM c; DELETE FROM p WHERE id = 1; DELETE FROM q WHERE id = 1"
        ),
        &[],
    );
}

fn keys_between_unlike_columns_copy_the_child_again(brand: Brand) {
    let cases = [
        ("CHAR(6)", "VARCHAR(6)", "'abcdef'", "UPDATE p SET k = 'cd'"),
        (
            "VARCHAR(6)",
            "CHAR(6)",
            "'abcdef'",
            "UPDATE p SET k = 'cd    '",
        ),
        (
            "ENUM('a', 'b')",
            "ENUM('b', 'a')",
            "1",
            "UPDATE p SET k = 2",
        ),
        ("DATE", "DATE", "'0000-00-00'", "DELETE FROM p"),
        (
            "CHAR(1) COLLATE cp932_bin",
            "CHAR(1) COLLATE cp932_bin",
            "X'8754'",
            "INSERT INTO p VALUES (2, X'FA4A'); DELETE FROM p WHERE id = 2",
        ),
        // These are alike.
        ("VARCHAR(6)", "VARCHAR(9)", "'ab'", "UPDATE p SET k = 'cd '"),
        ("DATE", "DATE", "'2020-01-01'", "DELETE FROM p"),
    ];
    let mut pair = Pair::shared(brand);
    for (at, (parent, child, value, _)) in cases.iter().enumerate() {
        pair.run(&format!(
            "SET sql_mode = ''; CREATE TABLE p{at} (id INT KEY, k {parent} UNIQUE) CHARSET latin1;
             CREATE TABLE c{at} (id INT KEY, k {child}, FOREIGN KEY (k) REFERENCES p{at} (k)
                 ON DELETE CASCADE ON UPDATE CASCADE) CHARSET latin1;
             INSERT INTO p{at} VALUES (1, {value}); INSERT INTO c{at} VALUES (1, {value})"
        ));
    }
    pair.replica.catch_up();
    for (at, (.., change)) in cases.iter().enumerate() {
        pair.run(&change.replace(" p", &format!(" p{at}")));
    }
    pair.expect(&["c0", "c1", "c2", "c3", "c4"]);
}

fn a_table_that_is_renamed_and_rebuilt_at_once_has_the_sources_keys(brand: Brand) {
    let mut pair = Pair::shared(brand);
    let key = |parent| format!("FOREIGN KEY (p) REFERENCES {parent} (id) ON DELETE CASCADE");
    pair.step(
        &format!(
            "CREATE TABLE p (id INT KEY); INSERT INTO p VALUES (1), (2), (3), (4);
             CREATE TABLE spare LIKE p; INSERT INTO spare SELECT * FROM p;
             CREATE TABLE c (p INT, {0}); INSERT INTO c SELECT * FROM p;
             CREATE TABLE d (p INT, {0}); INSERT INTO d SELECT * FROM p",
            key("p")
        ),
        &[],
    );
    pair.run("ALTER TABLE d RENAME TO e, ALGORITHM = COPY");
    pair.replica.catch_up();
    pair.step("DELETE FROM p WHERE id = 4; DROP TABLE e", &[]);
    pair.run(
        "SET foreign_key_checks = 0; ALTER TABLE p RENAME TO old, ALGORITHM = COPY;
         RENAME TABLE spare TO p; SET foreign_key_checks = 1",
    );
    if brand == Brand::MySql {
        pair.replica.mirror(&[]).fails(&["table p", "--resync c"]);
        pair.run(&format!(
            "ALTER TABLE c DROP FOREIGN KEY c_ibfk_1; ALTER TABLE c ADD {}",
            key("old")
        ));
        pair.replica.mirror(&["--resync", "c"]).succeeds(&[]);
    } else {
        assert_eq!(recopied(&pair.replica.catch_up()), ["c"]);
    }
    pair.step(
        "DELETE FROM old WHERE id = 1; DELETE FROM p WHERE id = 2",
        &[],
    );
    assert_eq!(pair.run("SELECT count(*) FROM c"), ["2"]);
}
