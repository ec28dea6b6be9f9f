//! Conditions, CASE, `substr`, decimal arithmetic, sums and the parts of times.

use fastrand::Rng;

use super::Pair;
use crate::support::seeded_random;

fn pick<'a>(rng: &mut Rng, all: &[&'a str]) -> &'a str {
    all[rng.usize(..all.len())]
}

fn constant(rng: &mut Rng, column: &str) -> String {
    match column {
        "few" => pick(rng, &["-2", "0", "3", "6", "2147483647", "-2147483648"]).into(),
        "many" if rng.u8(..8) == 0 => {
            pick(rng, &["9223372036854775807", "-9223372036854775808"]).into()
        }
        "many" => rng.i32(-3000..3000).to_string(),
        "price" => format!("{}.{:02}", rng.i32(-50..50), rng.u8(..100)),
        "day" => format!(
            "DATE '{}-{:02}'",
            pick(rng, &["1969-12", "1970-01"]),
            rng.u8(1..32)
        ),
        "ts" => format!("TIMESTAMP '1970-01-{:02} 10:00:00'", rng.u8(1..32)),
        _ => {
            let texts = [
                "",
                "new",
                "Über",
                "paid",
                "waiting for the parcel",
                "waiting for the parcek",
            ];
            format!("'{}'", pick(rng, &texts))
        }
    }
}

fn condition(rng: &mut Rng, depth: u32) -> String {
    let column = pick(rng, &["few", "many", "price", "day", "ts", "tag"]);
    let (not, op) = (
        pick(rng, &["", "", "NOT"]),
        pick(rng, &["=", "<>", "<", "<=", ">", ">="]),
    );
    let [a, b, c, d] = [(); 4].map(|()| constant(rng, column));
    match rng.u8(..if depth == 0 { 5 } else { 9 }) {
        0 => format!("{column} {op} {a}"),
        1 => format!("{a} {op} {column}"),
        2 => format!("{column} {not} BETWEEN {a} AND {b}"),
        3 => format!(
            "{column} {not} IN ({a}, {b}, {c}, {d}{})",
            pick(rng, &["", "", ", NULL"])
        ),
        4 => {
            let parts = [
                "%",
                "%",
                "%",
                "a",
                "0",
                "1f",
                "e",
                "Ü",
                "waiting",
                "for the pa",
                "_",
                "\\%",
            ];
            let pattern: String = (0..rng.u8(1..6)).map(|_| pick(rng, &parts)).collect();
            format!("{} {not} LIKE '{pattern}'", pick(rng, &["tag", "note"]))
        }
        _ => {
            let (left, right) = (condition(rng, depth - 1), condition(rng, depth - 1));
            format!("{not} ({left} {} {right})", pick(rng, &["AND", "OR"]))
        }
    }
}

/// Differs if any row has another value.
fn digest(value: &str) -> String {
    format!("sum(id * crc32(({value})::STRING)), count({value})")
}

#[test]
fn conditions_and_choices_are_the_same() {
    let (mut pair, mut rng) = (Pair::new(), seeded_random(1));
    pair.add_table("t", 3000, &mut rng);
    for _ in 0..30 {
        let [a, b] = [0, 2].map(|depth| condition(&mut rng, depth));
        let values: &[_] = match rng.u8(..4) {
            0 => &["few", "late", "7", "NULL"],
            1 => &["many", "id * 2", "0", "NULL"],
            2 => &["price", "price * few", "1.5", "NULL"],
            _ => &["ratio", "'NaN'::DOUBLE", "-ratio"],
        };
        let [x, y, z] = [(); 3].map(|()| pick(&mut rng, values));
        let choice = format!("CASE WHEN {a} THEN {x} WHEN {b} THEN {y} ELSE {z} END");
        let part = format!(
            "substr({}, {}, {})",
            pick(&mut rng, &["tag", "note"]),
            rng.u8(1..9),
            rng.u8(1..20)
        );
        pair.same(&format!("SELECT id, {a}, {b}, {choice}, {part} FROM t"));
        pair.same(&format!(
            "SELECT {}, count({choice}) FROM t WHERE {b}",
            digest(&choice)
        ));
    }
}

#[test]
fn like_finds_its_part_at_every_place_and_not_across_values() {
    let mut pair = Pair::new();
    pair.on.run("CREATE TABLE t AS SELECT number AS id, left(md5(number::STRING), 5 + number % 27) AS s FROM numbers(9000)");
    for pattern in [
        "%a%", "%ab%", "%abc%", "%1%23%4", "%00%0%", "c4ca4%", "%f", "a%a",
    ] {
        assert!(
            !pair
                .same(&format!("SELECT id FROM t WHERE s LIKE '{pattern}'"))
                .is_empty()
        );
    }
}

#[test]
fn a_branch_fails_only_on_the_rows_that_reach_it() {
    let mut pair = Pair::new();
    let sum = |limit| {
        format!(
            "SELECT sum(CASE WHEN n < {limit} THEN n * 4611686018427387904 ELSE 0 END) FROM (SELECT number::BIGINT AS n FROM numbers(9))"
        )
    };
    assert_eq!(pair.same(&sum(2)), ["4611686018427387904"]);
    assert_eq!(
        pair.on.error(&sum(3)).to_string(),
        pair.off.error(&sum(3)).to_string()
    );
}

fn decimal(units: i128, scale: usize) -> String {
    let digits = format!("{:01$}", units.unsigned_abs(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!("{}{whole}.{fraction}", if units < 0 { "-" } else { "" })
}

#[test]
fn decimals_and_sums_are_exact_on_both_sides_of_64_bits() {
    let (mut client, mut rng) = (Pair::new(), seeded_random(2));
    let client = &mut client.on;
    for beyond in [0, 1] {
        let (low, high) = (i128::from(i64::MIN) - beyond, i128::from(i64::MAX) + beyond);
        let mut any = || [low, high, rng.i128(low..high), rng.i128(-999..999)][rng.usize(..4)];
        let rows: Vec<_> = (0..200).map(|_| (any(), any())).collect();
        let integer = |a: i128| a.clamp(i64::MIN.into(), i64::MAX.into());
        let values = rows.iter().enumerate().map(|(id, &(a, b))| {
            format!(
                "({id}, {}, {}, {})",
                decimal(a, 2),
                decimal(b, 5),
                integer(a)
            )
        });
        client.run(
            "CREATE OR REPLACE TABLE t (id INT, a DECIMAL(22, 2), b DECIMAL(22, 5), n BIGINT)",
        );
        client.run(&format!(
            "INSERT INTO t VALUES {}",
            values.collect::<Vec<_>>().join(", ")
        ));
        let total: i128 = rows.iter().map(|(a, _)| integer(*a)).sum();
        let mean = client.run("SELECT avg(n) FROM t")[0]
            .parse::<f64>()
            .unwrap();
        assert!((mean * 200.0 / total as f64 - 1.0).abs() < 1e-15);

        client.run("INSERT INTO t VALUES (200, NULL, 1, 1)");
        let expected = rows.iter().map(|&(a, b)| {
            let results = [
                (a * 1000 + b, 5),
                (b - a * 1000, 5),
                (a * b, 7),
                (100 - a, 2),
                (a * integer(a), 2),
            ];
            results
                .map(|(units, scale)| decimal(units, scale))
                .join(" ")
        });
        let expected: Vec<_> = expected.chain([["NULL"; 5].join(" ")]).collect();
        assert_eq!(
            client.run("SELECT a + b, b - a, a * b, 1 - a, a * n FROM t ORDER BY id"),
            expected
        );
    }
}

/// With a row from a century later between any two, there are no runs and no common offset.
#[test]
fn runs_of_times_have_the_parts_that_each_time_has_alone() {
    let (mut pair, mut rng) = (Pair::new(), seeded_random(3));
    let parts = ["year", "month", "week", "day", "hour", "minute"]
        .map(|unit| format!("date_trunc('{unit}', ts), extract({unit} FROM ts)"));
    let parts = format!(
        "ts, {}, last_day(ts), isodow(ts), ts::DATE",
        parts.join(", ")
    );
    for (zone, start) in [
        ("UTC", "1969-12-30"),
        ("-03:30", "1899-12-30"),
        ("Europe/Berlin", "2024-03-29"),
        ("Europe/Berlin", "2024-06-29"),
        ("Asia/Kathmandu", "2021-12-30"),
        ("America/Havana", "2023-11-03"),
        ("Australia/Lord_Howe", "2024-04-05"),
    ] {
        pair.on.run(&format!("SET time_zone = '{zone}'"));
        let seconds = [20, 600, rng.u32(1..600)][rng.usize(..3)];
        let query = |far: u32| {
            format!(
                "SELECT {parts} FROM (SELECT CASE WHEN number // {far} % 50 <> 7 THEN TIMESTAMP '{start} 23:00:00'
                 + INTERVAL (number // {far} * {seconds} + number % {far} * 3000000000) SECOND END AS ts
                 FROM numbers(600 * {far}))"
            )
        };
        let alone = pair.on.run(&query(2)).into_iter().step_by(2);
        assert_eq!(pair.on.run(&query(1)), alone.collect::<Vec<_>>(), "{zone}");
    }
}
