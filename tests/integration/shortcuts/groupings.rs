//! GROUP BY and DISTINCT, sorts and windows.

use fastrand::Rng;
use tempfile::TempDir;
use upfuse::{Database, Options};

use super::Pair;
use crate::support::{Client, seeded_random};

/// Dense and sparse, sorted and not, of every width, and near the ends of their types.
const KEYS: &[&str] = &[
    "few",
    "many",
    "price",
    "tag",
    "note",
    "day",
    "flag",
    "late",
    "ratio",
    "ratio::FLOAT",
    "id // 50",
    "few::TINYINT",
    "(few + 2)::UINT64",
    "many * 1000000007",
    "tag::BINARY",
    "left(note, 1)",
    "concat(tag, ' and more than a view holds')",
    "date_trunc('month', ts)",
    "CASE WHEN flag THEN 9223372036854775805 - few ELSE -9223372036854775806 + few END",
    "few::DECIMAL(38, 0) * 18446744073709551616",
    "CASE WHEN id > 9000 THEN nullif(few, 0) + id // 4000 * 100 ELSE 1 END",
];

const AGGREGATES: &[&str] = &[
    "count(*)",
    "count(note)",
    "sum(many)",
    "sum(price * few)",
    "avg(price)",
    "avg(many)",
    "sum(many * 7000000000)",
    "sum(few::DECIMAL(25, 0) * 18446744073709551616)",
    "min(note)",
    "max(day)",
    "count(DISTINCT few)",
    "count(DISTINCT note)",
    "sum(DISTINCT few)",
    "count(DISTINCT tag) FILTER (WHERE flag)",
    "sum(100 // few) FILTER (WHERE few <> 0)",
    "count(*) FILTER (WHERE few > 100)",
    "sum(CASE WHEN tag = 'paid' THEN price END)",
    "median(many)",
];

fn some(rng: &mut Rng, all: &[&'static str], count: std::ops::Range<usize>) -> Vec<&'static str> {
    let count = rng.usize(count);
    let mut chosen = rng.choose_multiple(all.iter().copied(), count);
    rng.shuffle(&mut chosen);
    chosen
}

fn with_table(seed: u64) -> (Pair, Rng) {
    let (mut pair, mut rng) = (Pair::new(), seeded_random(seed));
    pair.add_table("t", 20_000, &mut rng);
    (pair, rng)
}

/// One thread groups in one stage, and several in two.
fn vary_threads(pair: &mut Pair, rng: &mut Rng) {
    (pair.on).run(&format!("SET max_threads = {}", rng.u32(1..4)));
}

#[test]
fn groups_are_the_same() {
    let (mut pair, mut rng) = with_table(1);
    for round in 0..30 {
        vary_threads(&mut pair, &mut rng);
        let keys = match KEYS.get(round) {
            Some(key) => key.to_string(),
            None => some(&mut rng, KEYS, 2..5).join(", "),
        };
        let values = [vec![keys.as_str()], some(&mut rng, AGGREGATES, 0..4)].concat();
        let values = values.join(", ");
        assert!(
            pair.same(&format!("SELECT {values} FROM t GROUP BY {keys}"))
                .len()
                > 1
        );
    }
    let few = pair.same("SELECT count(*) FROM (SELECT DISTINCT many FROM t LIMIT 70)");
    assert_eq!(few, ["70"]);
}

#[test]
fn grouping_sets_are_the_same() {
    let (mut pair, mut rng) = with_table(2);
    for round in 0..10 {
        vary_threads(&mut pair, &mut rng);
        let keys = some(&mut rng, &["few", "tag", "flag", "late", "day"], 3..4);
        let (all, [a, b, c]) = (keys.join(", "), [keys[0], keys[1], keys[2]]);
        let sets = match round % 3 {
            0 => format!("ROLLUP ({all})"),
            1 => format!("{a}, CUBE ({b}, {c})"),
            _ => format!("GROUPING SETS (({a}, {b}), ({c}), (), ({c}))"),
        };
        let values = some(&mut rng, AGGREGATES, 1..4).join(", ");
        let rows = if round < 4 {
            "few + many = 0.5"
        } else {
            "true"
        };
        pair.same(&format!(
            "SELECT {all}, grouping({a}, {c}), {values} FROM t WHERE {rows} GROUP BY {sets}"
        ));
    }
}

/// So many keys that some share the 32 bits of a hash that a slot has, and that the first stage
/// stops grouping. Under the small limit, the last stage spills.
#[test]
fn each_of_many_keys_is_one_group_with_and_without_spilling() {
    const KEYS: u64 = 250_000;
    let query = format!(
        "SELECT count(*), min(n), max(n), sum(odd), sum(sides) FROM (
           SELECT count(*) AS n, sum(number % 2) FILTER (WHERE number >= {KEYS}) AS odd, max(number // {KEYS}) AS sides
           FROM numbers({}) GROUP BY md5((number % {KEYS})::STRING), number % 5)",
        2 * KEYS
    );
    for (mebibytes, threads) in [(2048, 2), (32, 1), (48, 2)] {
        let (folder, mut options) = (TempDir::new().unwrap(), Options::default());
        options.memory_limit = Some(mebibytes << 20);
        let database = Database::open_with(folder.path().to_str().unwrap(), options).unwrap();
        let mut client = Client::of(&database);
        client.run(&format!("SET max_threads = {threads}"));
        assert_eq!(
            client.run(&query),
            [format!("{KEYS} 2 2 {} {KEYS}", KEYS / 2)]
        );
    }
}

#[test]
fn distinct_counts_survive_a_first_stage_that_stops_grouping() {
    let mut pair = Pair::new();
    pair.on.run("SET max_threads = 2");
    let counts =
        "SELECT count(DISTINCT nullif(number % 3, 0)) FILTER (WHERE number % 7 > 0) AS n, count(*)
                  FROM numbers(150000) GROUP BY number % 140001";
    let expected =
        (0..140_001).filter(|key| key % 3 > 0 && (key % 7 > 0 || key + 140_001 < 150_000));
    let found = pair.on.run(&format!("SELECT sum(n) FROM ({counts})"));
    assert_eq!(found, [expected.count().to_string()]);
}

fn order(rng: &mut Rng, count: std::ops::Range<usize>) -> String {
    let ways = ["", " DESC", " NULLS FIRST", " DESC NULLS FIRST"];
    let keys = some(rng, KEYS, count).into_iter();
    let keys = keys.map(|key| format!("{key}{}", ways[rng.usize(..4)]));
    keys.collect::<Vec<_>>().join(", ")
}

#[test]
fn sorted_rows_are_the_same() {
    let (mut pair, mut rng) = with_table(3);
    for _ in 0..10 {
        vary_threads(&mut pair, &mut rng);
        let keys = order(&mut rng, 1..5);
        pair.same_in_order(&format!("SELECT id, note FROM t ORDER BY {keys}, id DESC"));
    }
}

#[test]
fn ranks_and_totals_of_windows_are_the_same() {
    let (mut pair, mut rng) = with_table(4);
    let totals = [
        "sum(many)",
        "sum(price)",
        "avg(price)",
        "avg(few)",
        "count(tag)",
        "min(day)",
        "max(price)",
        "max(ts)",
        "sum((few + 2)::UINT64)",
        "count(*)",
    ];
    let bounds = [
        "UNBOUNDED PRECEDING",
        "9 PRECEDING",
        "2 PRECEDING",
        "CURRENT ROW",
        "1 FOLLOWING",
        "5 FOLLOWING",
        "UNBOUNDED FOLLOWING",
    ];
    for round in 0..4 {
        vary_threads(&mut pair, &mut rng);
        let parts = [
            "",
            "PARTITION BY flag",
            "PARTITION BY day",
            "PARTITION BY many",
        ][round % 4];
        let (keys, start) = (order(&mut rng, 1..3), rng.usize(..6));
        let (start, end) = (bounds[start], bounds[rng.usize(start.max(1)..7)]);
        let [a, b, c, d] = [(); 4].map(|()| totals[rng.usize(..totals.len())]);
        let (peers, rows) = (
            format!("{parts} ORDER BY {keys}"),
            format!("{parts} ORDER BY {keys}, id"),
        );
        pair.same(&format!(
            "SELECT id, row_number() OVER ({rows}), rank() OVER ({peers}), dense_rank() OVER ({peers}),
             {a} OVER ({peers}), {b} OVER ({parts}), {c} OVER ({rows} ROWS BETWEEN {start} AND {end}),
             {d} OVER ({peers} RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) FROM t"
        ));
    }
    let too_large =
        "SELECT sum(9223372036854775807 - number) OVER (ORDER BY -number) FROM numbers(3)";
    assert_eq!(
        pair.on.error(too_large).to_string(),
        pair.off.error(too_large).to_string()
    );
}
