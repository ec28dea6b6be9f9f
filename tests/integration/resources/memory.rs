//! Queries over several times the memory limit finish within it, or fail before they pass it.

use futures::StreamExt;
use futures::executor::block_on;
use upfuse::Outcome;
use upfuse_storage::error::Detail;

use super::allocations::{alone, await_rest, peak_of};
use super::{client_with_two_threads, database_with_memory};
use crate::support::{Client, text_rows};

const LIMIT_MIB: u64 = 24;
/// 48 MB of text that ascends with `n`, in an order that does not.
const ROWS: &str = "(SELECT n, n % 100 AS g, lpad(n::STRING, 6, '0') || repeat('x', 394) AS s \
                    FROM (SELECT number * 7919 % 120000 AS n FROM numbers(120000)))";

/// Each query is of a table `t`. `None` is for one that must fail.
fn check(cases: &[(&str, Option<&str>)]) {
    alone(|| {
        let (database, _folder) = database_with_memory(LIMIT_MIB);
        let mut client = client_with_two_threads(&database);
        client.run("SELECT 1");
        let mut too_large = Vec::<&&str>::new();
        for (query, expected) in cases {
            let sql = format!("WITH t AS {ROWS} {query}");
            let (result, peak) = peak_of(|| block_on(client.0.query(&sql)));
            println!("{} MiB: {query}", peak >> 20);
            match (result, expected) {
                (Ok(rows), Some(row)) => assert_eq!(text_rows(&rows).concat().join(" "), *row),
                (Err(error), None) => assert_eq!(error.detail(), Some(Detail::OutOfMemory)),
                (other, _) => panic!("{:?}", other.map(drop)),
            }
            too_large.extend((peak as u64 > (LIMIT_MIB << 20) * 3 / 2).then_some(query));
        }
        assert!(too_large.is_empty(), "{too_large:#?}");
    });
}

#[test]
fn sorts_spill() {
    check(&[
        (
            "SELECT count(s) FROM (SELECT *, row_number() OVER (ORDER BY s) AS r FROM t) WHERE r = n + 1",
            Some("120000"),
        ),
        (
            "SELECT sum(n), count(s) FROM (SELECT * FROM t ORDER BY s DESC LIMIT 100000 OFFSET 1)",
            Some("6999850000 100000"),
        ),
    ]);
}

#[test]
fn windows_spill() {
    check(&[
        (
            "SELECT min(c), max(c), count(s) FROM (SELECT s, count(*) OVER (PARTITION BY g) AS c FROM t)",
            Some("1200 1200 120000"),
        ),
        (
            "SELECT min(c), count(s) FROM (SELECT s, sum(n) FILTER (WHERE n < 5) OVER () AS c FROM t)",
            Some("10 120000"),
        ),
        (
            "SELECT sum(tile), max(part), count(*) FILTER (WHERE before < s) FROM (SELECT s, \
             ntile(3) OVER w AS tile, percent_rank() OVER w AS part, lag(s) OVER w AS before \
             FROM t WINDOW w AS (ORDER BY n))",
            Some("240000 1.0 119999"),
        ),
        (
            "SELECT sum(c), count(s) FROM (SELECT s, count(*) OVER (ORDER BY g % 2) AS c FROM t)",
            Some("10800000000 120000"),
        ),
        (
            "SELECT count(*) FROM (SELECT s, lead(s) OVER (ORDER BY n) AS after FROM t) WHERE after > s",
            Some("119999"),
        ),
    ]);
}

#[test]
fn distinct_aggregates_spill() {
    check(&[
        (
            "SELECT count(DISTINCT s), sum(DISTINCT g), count(DISTINCT n) FILTER (WHERE g = 1), \
             avg(g), count(*) FILTER (WHERE g < 0) FROM t",
            Some("120000 4950 1200 49.5 0"),
        ),
        (
            "SELECT g % 2, count(DISTINCT s), count(DISTINCT nullif(g, 0)), min(n) FROM t GROUP BY 1 ORDER BY 1",
            Some("0 60000 49 0 1 60000 50 1"),
        ),
    ]);
}

#[test]
fn groupings_and_joins_spill() {
    check(&[
        (
            "SELECT count(*) FROM (SELECT s FROM t UNION SELECT s FROM t WHERE g < 10)",
            Some("120000"),
        ),
        (
            "SELECT sum(length(texts)) FROM (SELECT string_agg(s, '') AS texts FROM t GROUP BY n % 1000)",
            Some("48000000"),
        ),
        (
            "SELECT count(*), sum(a.n - b.n) FROM t AS a JOIN t AS b ON a.s = b.s",
            Some("120000 0"),
        ),
    ]);
}

#[test]
fn what_cannot_spill_fails_within_the_limit() {
    check(&[
        ("SELECT length(string_agg(s, '')) FROM t", None),
        (
            "SELECT max(m) FROM (SELECT max(s) OVER (ORDER BY n RANGE BETWEEN 100000 PRECEDING AND 100000 FOLLOWING) AS m FROM t)",
            None,
        ),
    ]);
}

#[test]
fn many_slow_readers_hold_little_each() {
    alone(|| {
        let (database, _folder) = database_with_memory(32);
        let mut client = Client::of(&database);
        client.run("CREATE TABLE t (s STRING) row_per_block = 8192");
        client.run(
            "INSERT INTO t SELECT md5(number::STRING) || repeat('x', 50) FROM numbers(100000)",
        );
        let start = |_| {
            let mut session = database.session();
            let Ok(Outcome::Rows(mut rows)) = block_on(session.execute("SELECT * FROM t")) else {
                panic!("no rows");
            };
            block_on(rows.next()).unwrap().unwrap();
            (session, rows)
        };
        let (_readers, peak) = peak_of(|| {
            let readers: Vec<_> = (0..16).map(start).collect();
            await_rest(usize::MAX);
            readers
        });
        assert!(peak < 48 << 20, "{} MiB", peak >> 20);
    });
}
