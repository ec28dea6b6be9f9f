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
    let children: &[&str] = if brand == Brand::MariaDb { &["c"] } else { &[] };
    assert_eq!(recopied(&pair.replica.catch_up()), children);
    pair.run("DELETE FROM old WHERE id = 1; DELETE FROM p WHERE id = 2");
    pair.replica.catch_up();
    pair.assert_equal();
}

#[test]
#[ignore = "needs MySQL"]
fn a_key_that_has_ceased_to_act_leaves_its_rows_in_the_mirror_too() {
    let mut pair = Pair::shared(Brand::MySql);
    let family = |name: &str| {
        format!(
            "CREATE TABLE {name} (id VARCHAR(9) KEY); INSERT INTO {name} VALUES ('a'), ('b'), ('c');
             CREATE TABLE {name}_child (p VARCHAR(9), FOREIGN KEY (p) REFERENCES {name} (id)
                 ON DELETE CASCADE ON UPDATE CASCADE); INSERT INTO {name}_child SELECT * FROM {name}"
        )
    };
    pair.run(&["early", "late", "sound"].map(family).join(";"));
    pair.step("ALTER TABLE early RENAME TO early2, ALGORITHM = COPY", &[]);
    pair.step(
        "ALTER TABLE late RENAME TO late2, ALGORITHM = COPY; ALTER TABLE sound RENAME TO sound2, ADD x INT",
        &[],
    );
    pair.step(
        "DELETE FROM early2 WHERE id = 'a'; UPDATE late2 SET id = 'z' WHERE id = 'a';
         DELETE FROM sound2 WHERE id = 'a'; RENAME TABLE early2 TO early3",
        &["early_child", "late_child"],
    );
    assert_eq!(pair.replica.rows("SELECT count(*) FROM early_child"), ["3"]);
    assert_eq!(pair.replica.rows("SELECT count(*) FROM sound_child"), ["2"]);
}

#[test]
#[ignore = "needs MySQL 9"]
fn actions_that_the_server_logs_are_not_carried_out_again() {
    let mut pair = Pair::shared(Brand::MySql9);
    pair.step(
        "CREATE TABLE p (id INT KEY, v INT); INSERT INTO p VALUES (1, 1), (2, 2), (3, 3);
         CREATE TABLE c (id INT KEY, p INT, g INT AS (p * 10) VIRTUAL,
             FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE bare (p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE SET NULL ON UPDATE CASCADE);
         INSERT INTO c (id, p) SELECT id, id FROM p; INSERT INTO bare SELECT id FROM p",
        &[],
    );
    pair.step(
        "REPLACE INTO p VALUES (1, 5); DELETE FROM p WHERE id = 2; UPDATE p SET id = 7 WHERE id = 3",
        &[],
    );
    assert_eq!(
        pair.replica.rows("SELECT * FROM c ORDER BY id"),
        ["1,1,10", "3,7,70"]
    );
}
