//! Statements at and past the stated limits: an answer or a clear refusal, never a crash.

use std::time::Instant;

use crate::support::{Client, seeded_random, temporary_database};

fn chain(term: impl Fn(usize) -> String, separator: &str, count: usize) -> String {
    (0..count).map(term).collect::<Vec<_>>().join(separator)
}

fn nest(before: &str, inside: &str, after: &str, depth: usize) -> String {
    format!("{}{inside}{}", before.repeat(depth), after.repeat(depth))
}

#[test]
fn statements_past_a_limit_are_refused_by_naming_it() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    let doubling = chain(
        |n| {
            format!(
                "t{} AS (SELECT * FROM t{n} UNION ALL SELECT * FROM t{n})",
                n + 1
            )
        },
        ", ",
        60,
    );
    for sql in [
        format!("SELECT '{}'", "x".repeat(65 << 20)),
        "CREATE TABLE t AS SELECT repeat('x', 70000000) AS s".to_owned(),
        format!("SELECT {}", nest("(", "1", ")", 50_000)),
        format!("SELECT {}", nest("[", "1", "]", 50_000)),
        format!("SELECT {}", nest("CASE WHEN true THEN ", "1", " END", 5000)),
        format!("SELECT {}", nest("NOT ", "true", "", 5000)),
        format!("SELECT {}", nest("- ", "1", "", 5000)),
        format!("SELECT {}", nest("", "1", "::INT", 5000)),
        format!("SELECT {}", nest("", "[1]", "[1]", 5000)),
        format!("SELECT {}", nest("", "1", " IS NULL", 50_000)),
        nest("SELECT * FROM (", "SELECT 1", ")", 5000),
        format!(
            "SELECT {} OR",
            chain(|_| "true".into(), " XOR true AND ", 50_000)
        ),
        format!("SELECT {}", chain(|_| "1".into(), " + ", 502)),
        format!("SELECT {}", chain(|_| "1".into(), " + ", 5000)),
        format!("SELECT {}", chain(|_| "1".into(), " + ", 50_000)),
        format!("SELECT {}", chain(|_| "true".into(), " AND ", 50_000)),
        format!(
            "SELECT {}",
            chain(|_| "CASE WHEN true THEN 1 END".into(), " + ", 30_000)
        ),
        chain(|n| format!("SELECT {n}, 1"), " UNION ALL ", 5000),
        format!(
            "SELECT 1 FROM {}",
            chain(|n| format!("numbers(1) t{n}"), ", ", 500)
        ),
        format!("WITH t0 AS (SELECT 1), {doubling} SELECT * FROM t60"),
        format!("CREATE TABLE t (a {})", nest("ARRAY(", "INT", ")", 60)),
        format!("CREATE TABLE t (a INT{})", "[]".repeat(5000)),
        format!(
            "CREATE TABLE t ({})",
            chain(|n| format!("c{n} INT"), ", ", 20_000)
        ),
        format!("SELECT {}", chain(|n| n.to_string(), ", ", 20_000)),
    ] {
        let error = client.error(&sql).to_string();
        assert!(
            error.contains("limit") || error.contains("at most"),
            "{sql:.60}: {error:.300}"
        );
    }
}

#[test]
fn large_statements_inside_the_limits_run() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    let ors = chain(|n| format!("number = {}", n * 2), " OR ", 12_000);
    let list = chain(|n| (n * 2).to_string(), ", ", 2000);
    let unions = chain(|n| format!("SELECT {n} AS n"), " UNION ALL ", 200);
    for (sql, expected) in [
        (format!("SELECT {}", nest("(", "1", ")", 64)), "1"),
        (nest("SELECT * FROM (", "SELECT 1", ")", 64), "1"),
        (
            format!("SELECT {}", chain(|_| "1".into(), " + ", 501)),
            "501",
        ),
        (
            format!(
                "SELECT {} FROM (SELECT 1 AS n) t",
                chain(|_| "t.n".into(), " + ", 501)
            ),
            "501",
        ),
        (format!("SELECT count() FROM numbers(10) WHERE {ors}"), "5"),
        (
            format!("SELECT count() FROM numbers(10) WHERE number IN ({list})"),
            "5",
        ),
        (format!("SELECT sum(n) FROM ({unions})"), "19900"),
    ] {
        assert_eq!(client.run(&sql), [expected], "{sql:.60}");
    }
}

#[test]
fn values_take_time_in_proportion_to_their_number() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    let mut seconds_for = |rows: usize| {
        client.run(
            "CREATE OR REPLACE TABLE t (id INT PRIMARY KEY, name STRING, amount DECIMAL(9, 2))",
        );
        let sql = format!(
            "REPLACE INTO t VALUES {}",
            chain(|n| format!("({n}, 'n{n}', -{n}.25)"), ", ", rows)
        );
        let start = Instant::now();
        assert_eq!(client.write(&sql).rows_added, rows as u64);
        start.elapsed().as_secs_f64()
    };
    let (small, large) = (seconds_for(10_000), seconds_for(100_000));
    // Quadratic work would give 100; the slack is for a busy machine.
    assert!(large < 40.0 * small, "{small} s, then {large} s");
}

#[test]
fn damaged_statements_are_parsed_or_refused_without_a_panic() {
    let scripts = [
        include_str!("../../sqllogictests/schema/alter.slt"),
        include_str!("../../sqllogictests/schema/nested_types.slt"),
        include_str!("../../sqllogictests/replace/rules.slt"),
    ];
    let lines: Vec<Vec<&str>> = scripts
        .iter()
        .flat_map(|script| script.lines())
        .filter(|line| upfuse_syntax::statement(line).is_ok())
        .map(|line| line.split_inclusive([' ', '(', ')', ',']).collect())
        .collect();
    assert!(lines.len() > 100);
    let mut rng = seeded_random(1);
    let mut refused = 0;
    for _ in 0..5000 {
        let (mut words, other) = (
            rng.choice(&lines).unwrap().clone(),
            rng.choice(&lines).unwrap(),
        );
        let place = rng.usize(..words.len());
        match rng.u8(..3) {
            0 => words.truncate(place),
            1 => _ = words.remove(place),
            _ => words[place] = rng.choice(other).unwrap(),
        }
        refused += usize::from(upfuse_syntax::statement(&words.concat()).is_err());
    }
    assert!(refused > 2500, "{refused}");
}
