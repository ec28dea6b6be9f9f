//! What the scan does itself: filters, top-k, LIMIT, the keys of joins, and the cache of columns.

use fastrand::Rng;

use super::{COLUMNS, Pair};
use crate::support::{Client, seeded_random};

const ROWS: u32 = 24_000;

fn any<T: Copy>(choices: &[T], rng: &mut Rng) -> T {
    choices[rng.usize(..choices.len())]
}

/// Near the values that the column has, and sometimes beyond them.
fn constant(column: &str, rng: &mut Rng) -> String {
    let rows = ROWS as i32;
    match column {
        "id" => rng.i32(-100..rows + 100).to_string(),
        "few" | "late" => rng.i32(-3..8).to_string(),
        "many" => rng.i32(-rows - 100..rows + 100).to_string(),
        "price" => format!("{}.{}", rng.i32(-510..510), rng.u32(..1000)),
        "ratio" => format!(
            "'{}'::DOUBLE",
            any(&["0", "-0.0", "NaN", "-inf", "2.25", "-9"], rng)
        ),
        "tag" => any(
            &["''", "'new'", "'Über'", "'waiting for the parcel'", "'q'"],
            rng,
        )
        .into(),
        "note" => format!("'{:x}'", rng.u8(..)),
        "day" => format!("DATE '1969-10-25' + {}", rng.i32(0..220)),
        "ts" => format!("to_timestamp({})", rng.i32(-rows / 3..rows) * 4000),
        _ => rng.bool().to_string(),
    }
}

fn condition(depth: u32, rng: &mut Rng) -> String {
    let column = any(&COLUMNS, rng);
    let [a, b, c] = [(); 3].map(|()| constant(column, rng));
    let (op, not) = (
        any(&["=", "<>", "<", "<=", ">", ">="], rng),
        any(&["", "NOT"], rng),
    );
    match rng.u8(..if depth == 0 { 9 } else { 14 }) {
        0..4 => format!("{column} {op} {a}"),
        4 => format!("{column} {not} BETWEEN {a} AND {b}"),
        5 => format!(
            "{column} {not} IN ({a}, {b}, {c}, {})",
            any(&[&a[..], "NULL"], rng)
        ),
        6 => format!("{column} IS {not} NULL"),
        7 => format!("coalesce({column}, {a}) {op} {b}"),
        8 => any(
            &[
                "tag LIKE 'wait%'",
                "note LIKE '%a1%'",
                "length(tag) > few",
                "id % 7 = late",
                "month(day) = 12",
                "hour(ts) < 3",
                "id > (SELECT max(id) - 300 FROM t)",
                // These fail on rows that their other term rules out.
                "(100 // few > 20 AND few <> 0)",
                "(id = -1 OR few <> 0) AND 100 // few < 0",
            ],
            rng,
        )
        .into(),
        9..12 => format!(
            "({} AND {})",
            condition(depth - 1, rng),
            condition(depth - 1, rng)
        ),
        _ => format!(
            "{not} ({} OR {})",
            condition(depth - 1, rng),
            condition(depth - 1, rng)
        ),
    }
}

fn compare_random_query(pair: &mut Pair, rng: &mut Rng) -> usize {
    let [a, b, c] = [(); 3].map(|()| any(&COLUMNS, rng));
    let (filter, limit) = (condition(2, rng), any(&[1, 3, 20, 5000], rng));
    let filter = any(&["true", &filter, &filter], rng).to_owned();
    let mut order = || any(&["", "DESC", "NULLS FIRST", "DESC NULLS LAST"], rng);
    let order = format!("{a} {}, {b} {}, id {}", order(), order(), order());
    let keys = format!(
        "SELECT {a} FROM t WHERE id % 997 < {}",
        any(&[0, 1, 30], rng)
    );
    let rows = match rng.u8(..7) {
        0 => pair.same(&format!(
            "SELECT id, {a}, {b}, _row_id FROM t WHERE {filter} AND id % 64 < 3"
        )),
        1 => pair.same(&format!(
            "SELECT count(*), sum(id), count({a}), sum(length({b}::STRING)) FROM t WHERE {filter}"
        )),
        2 | 3 => pair.same_in_order(&format!(
            "SELECT id, {c} FROM t WHERE {filter} ORDER BY {order} LIMIT {limit}"
        )),
        5 if a != "ratio" => pair.same(&format!(
            "SELECT count(*), min(tag), max(tag), sum(n * length(tag)), sum(n * s % 1009), count(other) FROM
             (SELECT tag, {a} AS other, count(*) AS n, sum(id) AS s FROM t WHERE {filter} GROUP BY 1, 2) AS g"
        )),
        // Which of the two zeros is the least is left open.
        4 if ![a, b].contains(&"ratio") => {
            pair.same(&format!("SELECT min({a}), max({b}) FROM t WHERE {filter}"))
        }
        _ => pair.same(&format!(
            "SELECT count(*), sum(id), count({c}) FROM t WHERE {a} IN ({keys}) AND {filter}"
        )),
    };
    rows.len()
}

#[test]
fn random_queries_give_the_same_rows() {
    let mut rng = seeded_random(1);
    for zone in ["UTC", "Asia/Kolkata"] {
        let mut pair = Pair::new();
        pair.add_table("t", ROWS, &mut rng);
        pair.on.run(&format!("SET time_zone = '{zone}'"));
        pair.off.run(&format!("SET time_zone = '{zone}'"));
        // The first queries read pages, and later ones find more and more in the cache.
        let mut rows = 0;
        for round in 0..3 {
            rows += (0..16)
                .map(|_| compare_random_query(&mut pair, &mut rng))
                .sum::<usize>();
            match round {
                0 => pair.upsert("t", ROWS, 23, &mut rng),
                _ => _ = pair.on.run("ALTER TABLE t MODIFY COLUMN few BIGINT"),
            }
        }
        assert!(rows > 1000, "the queries gave only {rows} rows");
        assert!(pair.same("SELECT * FROM t").len() > 5000);
    }
}

#[test]
fn the_cache_keeps_every_value_of_every_type() {
    let mut pair = Pair::new();
    let columns = [
        ("TINYINT", "-128", "127"),
        ("SMALLINT UNSIGNED", "0", "65535"),
        ("INT", "-2147483648", "2147483647"),
        ("BIGINT", "-9223372036854775807 - 1", "9223372036854775807"),
        (
            "BIGINT UNSIGNED",
            "18446744073709551000",
            "18446744073709551615",
        ),
        (
            "DECIMAL(38, 0)",
            "-99999999999999999999999999999999999999",
            "9999999999999999999999",
        ),
        (
            "DECIMAL(30, 2)",
            "-1000000000000000000000000.01",
            "-1000000000000000000000000.00",
        ),
        ("DATE", "DATE '0001-01-01'", "DATE '9999-12-31'"),
        ("TIME", "TIME '00:00:00'", "TIME '23:59:59.999999'"),
        ("STRING", "''", "repeat('long ', 9)"),
        ("BINARY", "''::BINARY", "repeat('long ', 9)::BINARY"),
        ("ARRAY(INT)", "[1]", "[2, NULL]"),
        ("INT", "NULL", "NULL"),
    ];
    for (at, (kind, low, high)) in columns.into_iter().enumerate() {
        pair.on.run(&format!(
            "CREATE TABLE t{at} (id INT PRIMARY KEY, v {kind})"
        ));
        pair.on.run(&format!(
            "INSERT INTO t{at} SELECT number, CASE number % 3 WHEN 0 THEN {low} WHEN 1 THEN {high} END
             FROM numbers(4200)"
        ));
        for _ in 0..2 {
            pair.same(&format!("SELECT * FROM t{at}"));
        }
        for test in [
            format!("= {low}"),
            format!("> {low}"),
            format!("<= {high}"),
            "IS NULL".into(),
        ] {
            pair.same(&format!(
                "SELECT * FROM t{at} WHERE v {test} AND id % 100 < 3"
            ));
        }
    }
}

fn metric(client: &mut Client, name: &str) -> u64 {
    let found = client.run(&format!(
        "SELECT value FROM system.metrics WHERE metric = 'fuse_scan_{name}'"
    ));
    found
        .first()
        .map_or(0, |value| value.parse::<f64>().unwrap() as u64)
}

/// Ten blocks of four zones, with the greatest keys dead and some others moved.
fn large_table() -> Pair {
    let mut pair = Pair::new();
    for sql in [
        "CREATE TABLE t (id BIGINT PRIMARY KEY, v INT, s STRING) row_per_block = 16384",
        "INSERT INTO t SELECT number, number * 7919 % 100003, 'x' || number FROM numbers(163840)",
        "REPLACE INTO t SELECT number * 1001, 5, 'moved' FROM numbers(100)",
        "DELETE FROM t WHERE id > 163800",
        "CREATE TABLE k AS SELECT (number * 50021)::INT AS id FROM numbers(3)",
        "SET max_threads = 2",
    ] {
        pair.on.run(sql);
    }
    pair
}

#[test]
fn few_rows_take_few_pages() {
    let mut pair = large_table();
    for (sql, rows) in [
        ("SELECT * FROM t ORDER BY id DESC LIMIT 20", 20),
        ("SELECT s FROM t WHERE v > 10 ORDER BY id LIMIT 5", 5),
        ("SELECT s FROM t WHERE id > (SELECT 163790)", 10),
        ("SELECT t.s FROM t JOIN k USING (id)", 3),
        ("SELECT s FROM t WHERE v > 10 LIMIT 5", 5),
        ("SELECT max(id) FROM t", 1),
    ] {
        let before = metric(&mut pair.on, "rows_decoded");
        assert_eq!(pair.on.run(sql).len(), rows, "{sql}");
        let decoded = metric(&mut pair.on, "rows_decoded") - before;
        assert!(decoded <= 3 * 16384, "{sql} decoded {decoded} rows");
    }
}

#[test]
fn a_column_is_kept_by_its_second_reading() {
    let mut pair = large_table();
    let decoded = [(); 3].map(|()| {
        let before = metric(&mut pair.on, "rows_decoded");
        pair.on.run("SELECT sum(v), count(s) FROM t");
        metric(&mut pair.on, "rows_decoded") - before
    });
    assert!(decoded[0] > 163_000 && decoded[1] > 163_000, "{decoded:?}");
    assert_eq!(decoded[2], 0);
}

#[test]
fn only_a_row_that_is_left_can_fail_a_query() {
    let mut pair = Pair::new();
    for sql in [
        "CREATE TABLE t (id INT PRIMARY KEY, d INT, s STRING)",
        "INSERT INTO t SELECT number, number % 2 * 2 - 1, '7' FROM numbers(9000)",
        "INSERT INTO t VALUES (9000, 1, 'deleted'), (9001, 1, '1'), (9002, 1, '1'), (9003, 1, '1')",
        "DELETE FROM t WHERE id = 9000",
    ] {
        pair.on.run(sql);
    }
    // No row has the zero that lies between the values of `d`.
    let sql = "SELECT count(*) FROM t WHERE 1 // d > 0 AND s::INT > 0";
    for _ in 0..3 {
        assert_eq!(pair.same(sql), ["4503"]);
    }
    pair.on.run("INSERT INTO t VALUES (9004, 1, 'alive')");
    let error = pair.on.error(sql).to_string();
    assert!(error.contains("alive"), "{error}");
}

#[test]
fn a_random_condition_is_drawn_for_each_row() {
    let mut pair = large_table();
    for _ in 0..3 {
        let sql = "SELECT count(*) FROM t WHERE v = 5 AND random() * v < 2.5";
        let count: u32 = pair.on.run(sql)[0].parse().unwrap();
        assert!((15..90).contains(&count), "{count}");
    }
}
