//! Generated columns whose values depend on the session that computes them.

use super::{Brand, Pair, on_all};

on_all!(a_column_that_depends_on_the_session_is_never_mirrored_wrongly);

const COLUMNS: &str = "id INT KEY, ts TIMESTAMP NULL, at DATETIME(3), n INT UNSIGNED, f DOUBLE,
    c CHAR(4), v VARCHAR(9), j JSON";
const ROW: &str = "'2020-01-05 20:00:00', '2020-01-05 20:00:00.7', 7, 7, 'ab', 'ab', '{\"a\": 1}'";
const OTHER_SESSION: &str =
    "SET time_zone = '+09:00', lc_time_names = 'de_DE', default_week_format = 1,
    div_precision_increment = 0, sql_mode = 'PAD_CHAR_TO_FULL_LENGTH,NO_UNSIGNED_SUBTRACTION'";

fn a_column_that_depends_on_the_session_is_never_mirrored_wrongly(brand: Brand) {
    let mut varying = vec![
        "DATE AS (date(ts))",
        "DATETIME AS (ts)",
        "DATETIME AS (from_unixtime(n))",
        "VARCHAR(20) AS (dayname(at))",
        "VARCHAR(20) AS (date_format(at, '%M'))",
        "DOUBLE AS (n / 3)",
        "VARCHAR(20) AS (concat(c, '.'))",
        "BIGINT AS (n - 1)",
        "DATETIME AS (at)",
        "INT AS (year(g0))",
    ];
    if brand == Brand::MariaDb {
        // MySQL writes the mode of WEEK into the definition.
        varying.extend([
            "INT AS (week(at))",
            "DOUBLE AS (rand())",
            "DATETIME AS (current_timestamp)",
            "INT AS (unix_timestamp(at))",
        ]);
    }
    let steady = [
        "INT AS (if(ts IS NULL, 1, NULL))",
        "DATE AS (date(at))",
        "VARCHAR(20) AS (date_format(at, '%Y-%m'))",
        "INT AS (week(at, 3))",
        "DOUBLE AS (f / 3)",
        "VARCHAR(20) AS (concat(rtrim(c), upper(v)))",
        "VARCHAR(20) AS (json_unquote(json_extract(j, '$.a')))",
        "BIGINT AS (CASE WHEN n IN (1, 7) THEN n * 2 ELSE cast(v AS SIGNED) END)",
    ];
    let define = |prefix: &str, all: &[&str]| -> String {
        all.iter()
            .enumerate()
            .map(|(at, it)| format!(", {prefix}{at} {it} VIRTUAL"))
            .collect()
    };
    let mut pair = Pair::shared(brand);
    pair.run(&format!(
        "CREATE TABLE t ({COLUMNS}{}{}); INSERT INTO t (id, ts, at, n, f, c, v, j) VALUES (1, {ROW})",
        define("g", &varying),
        define("s", &steady)
    ));
    let refusal = pair
        .replica
        .mirror(&[])
        .fails(&["virtual column t.g0", "time_zone"])
        .err;
    let paths: Vec<_> = (0..varying.len()).map(|at| format!("t.g{at}")).collect();
    for path in &paths {
        assert!(
            refusal.contains(&format!("--exclude {path}")),
            "{path}: {refusal}"
        );
    }
    pair.replica
        .mirror(&["--exclude", &paths.join(",")])
        .succeeds(&[]);
    pair.run(&format!(
        "{OTHER_SESSION}; INSERT INTO t (id, ts, at, n, f, c, v, j) VALUES (2, {ROW})"
    ));
    assert_eq!(super::recopied(&pair.replica.catch_up()), [""; 0]);
    pair.replica.verify(&[]).succeeds(&[]);

    // One that the log brings blocks only its table. A stored one has one value, until a rebuild.
    pair.run(
        "SET sql_mode = DEFAULT; CREATE TABLE late (ts TIMESTAMP NULL, day DATE AS (date(ts)) VIRTUAL);
         CREATE TABLE kept (id INT KEY, n INT, third DOUBLE AS (n / 3) STORED);
         INSERT INTO kept (id, n) VALUES (1, 1)",
    );
    pair.replica.mirror(&[]).fails(&["--exclude late.day"]);
    pair.run("DROP TABLE late; SET div_precision_increment = 12; ALTER TABLE kept FORCE, ALGORITHM = COPY");
    assert_eq!(super::recopied(&pair.replica.catch_up()), ["kept"]);
    pair.replica.verify(&[]).succeeds(&[]);
}
