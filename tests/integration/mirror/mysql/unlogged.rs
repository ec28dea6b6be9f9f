//! Schema changes that look harmless, and yet give values that the log does not hold.

use super::{Brand, MySqlServer, Pair, on_both};

on_both!(
    clipped_and_reinterpreted_values_are_copied_again,
    a_table_rebuilt_in_a_zone_with_summer_time_has_the_sources_timestamps,
);

fn clipped_and_reinterpreted_values_are_copied_again(brand: Brand) {
    let changes = [
        "MODIFY d DECIMAL(6, 2) UNSIGNED",
        "MODIFY f DOUBLE UNSIGNED",
        "MODIFY r FLOAT(4, 2)",
        "MODIFY e ENUM('A', 'a', 'b')",
        "ADD c YEAR DEFAULT 0069",
        "ADD c YEAR DEFAULT '0069'",
        "ADD c ENUM('a', 'A') DEFAULT 'A'",
        "ADD c SET('e', 'é') DEFAULT 'é'",
    ];
    let mut pair = Pair::shared(brand);
    let names: Vec<_> = (0..changes.len()).map(|at| format!("t{at}")).collect();
    for name in names.iter().map(String::as_str).chain(["kept"]) {
        pair.run(&format!(
            "CREATE TABLE {name} (id INT KEY, d DECIMAL(6, 2), f DOUBLE, r FLOAT(7, 2),
                 e ENUM('a', 'b'), u DECIMAL(3) UNSIGNED);
             INSERT INTO {name} VALUES (1, -1.5, -2.5, 12345.25, 'a', 1)"
        ));
    }
    pair.replica.catch_up();
    pair.run(
        "SET sql_mode = ''; ALTER TABLE kept MODIFY u DECIMAL(5) UNSIGNED, MODIFY e ENUM('c', 'a', 'b'),
             ADD c ENUM('a', 'b') DEFAULT 'b', ADD y YEAR DEFAULT '2069'",
    );
    for (name, change) in names.iter().zip(changes) {
        pair.run(&format!("ALTER TABLE {name} {change}"));
    }
    assert_eq!(super::recopied(&pair.replica.catch_up()), names);
    pair.replica.verify(&[]).succeeds(&[]);
    assert_eq!(pair.replica.rows("SELECT c FROM t4"), ["2069"]);
}

fn a_table_rebuilt_in_a_zone_with_summer_time_has_the_sources_timestamps(brand: Brand) {
    let server = MySqlServer::start(brand, &[]);
    let mut pair = Pair::on(&server);
    pair.run(
        "INSERT INTO mysql.time_zone VALUES (1, 'N'); INSERT INTO mysql.time_zone_name VALUES ('East', 1);
         INSERT INTO mysql.time_zone_transition_type VALUES (1, 0, -14400, 1, 'EDT'), (1, 1, -18000, 0, 'EST');
         INSERT INTO mysql.time_zone_transition VALUES (1, 1583650800, 0), (1, 1604210400, 1)",
    );
    for name in ["fixed", "instant", "optimized", "other", "widened"] {
        pair.run(&format!(
            "CREATE TABLE {name} (id INT KEY, at TIMESTAMP NULL, x TEXT);
             INSERT INTO {name} VALUES (1, '2020-11-01 05:30:00', ''), (2, '2020-11-01 06:30:00', '')"
        ));
    }
    pair.step("CREATE FULLTEXT INDEX i ON optimized (x)", &[]);
    pair.run(
        "SET time_zone = 'East'; ALTER TABLE widened MODIFY at TIMESTAMP(6) NULL;
         ALTER TABLE other MODIFY id BIGINT; OPTIMIZE TABLE optimized; ALTER TABLE instant ADD c INT;
         SET time_zone = '-05:00'; ALTER TABLE fixed MODIFY at TIMESTAMP(6) NULL",
    );
    let expected: &[&str] = match brand {
        Brand::MySql | Brand::MySql9 => &["optimized", "other", "widened"],
        Brand::MariaDb => &[],
    };
    assert_eq!(super::recopied(&pair.replica.catch_up()), expected);
    pair.replica.verify(&[]).succeeds(&[]);
}
