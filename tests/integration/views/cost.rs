//! A read costs what the change costs. Work is counted, not timed.

use super::{assert_equals_query, counted};
use crate::support::{Client, temporary_database};

const REVENUE: &str = "SELECT c.region, count(*) AS n, sum(o.total) AS total, max(o.total) AS top
    FROM orders o LEFT JOIN customers c ON o.customer = c.id GROUP BY 1";
const EFFORT: [&str; 4] = [
    "view_rows_folded",
    "view_rows_joined",
    "view_groups_rescanned",
    "view_recomputed",
];

fn shop(client: &mut Client, orders: u32) {
    for sql in [
        "CREATE OR REPLACE TABLE customers (id BIGINT PRIMARY KEY, region BIGINT, phone STRING)",
        "INSERT INTO customers SELECT number, number % 4, '' FROM numbers(1000)",
        "CREATE OR REPLACE TABLE orders (id BIGINT PRIMARY KEY, customer INT, total BIGINT, note STRING)
         row_per_block = 8192",
        &format!("INSERT INTO orders SELECT number, number % 1000, number, '' FROM numbers({orders})"),
        &format!("CREATE OR REPLACE MATERIALIZED VIEW revenue AS {REVENUE}"),
        "SET enable_auto_upkeep = 0",
    ] {
        client.run(sql);
    }
}

fn effort_after(client: &mut Client, view: &str, write: &str) -> [u64; 4] {
    client.run(write);
    counted(client, EFFORT, |it| {
        drop(it.run(&format!("SELECT * FROM {view}")))
    })
}

#[test]
fn a_read_follows_the_change_and_not_the_table() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    let [small, large] = [10_000, 80_000].map(|orders| {
        shop(&mut client, orders);
        client.run("REPLACE INTO orders VALUES (5, 1, 7, ''), (9000, 2, 8, '')");
        let names = [
            "view_rows_folded",
            "storage_bytes_read",
            "scan_rows_decoded",
        ];
        counted(&mut client, names, |it| {
            drop(it.run("SELECT * FROM revenue"))
        })
    });
    assert_eq!((small[0], large[0]), (4, 4));
    assert!(
        large[1] < 2 * small[1] && large[2] < 5000,
        "{small:?} and {large:?}"
    );

    for (write, expected) in [
        // Each read folds in only what the last one has not.
        ("SELECT 1", [0, 0, 0, 0]),
        ("UPDATE orders SET total = 0 WHERE id = 70", [2, 1, 0, 0]),
        ("OPTIMIZE TABLE orders COMPACT", [0, 0, 0, 0]),
        ("UPDATE orders SET note = 'x' WHERE id < 500", [0, 0, 0, 0]),
        ("UPDATE customers SET phone = '1'", [0, 0, 0, 0]),
        (
            "UPDATE customers SET region = 9 WHERE id = 500",
            [2, 80, 0, 0],
        ),
        // The next greatest values are at hand, until all of them have left.
        ("DELETE FROM orders WHERE id >= 79960", [40, 40, 0, 0]),
        (
            "DELETE FROM orders WHERE id >= 79800 AND id % 4 = 1",
            [40, 40, 1, 0],
        ),
        ("UPDATE orders SET total = total + 1", [0, 0, 0, 1]),
    ] {
        assert_eq!(
            effort_after(&mut client, "revenue", write),
            expected,
            "{write}"
        );
    }
    assert_equals_query(&mut client, "revenue", REVENUE);
}

#[test]
fn a_large_view_reads_and_stores_only_the_groups_that_changed() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    shop(&mut client, 12_000);
    let pairs = "SELECT id DIV 2 AS pair, sum(total) AS total FROM orders GROUP BY 1";
    let rows = "SELECT total % 5000 AS rest, note FROM orders";
    for (view, query) in [("pairs", pairs), ("listed", rows)] {
        client.run(&format!("CREATE MATERIALIZED VIEW {view} AS {query}"));
    }
    client.run("DELETE FROM orders WHERE id IN (10, 11, 12, 4999, 9999)");
    client.run("REPLACE INTO orders VALUES (20, 1, 1, 'new'), (50000, 1, 1, '')");
    for (view, query) in [("pairs", pairs), ("listed", rows)] {
        let plan = client
            .run(&format!("EXPLAIN SELECT * FROM {view}"))
            .concat();
        assert!(
            plan.contains("groups in memory=") && plan.contains("blocks=1"),
            "{plan}"
        );
        assert_equals_query(&mut client, view, query);
        let [recomputed] = counted(&mut client, ["view_recomputed"], |it| {
            it.run(&format!("OPTIMIZE TABLE {view} COMPACT"));
        });
        assert_eq!(recomputed, 0);
        assert_equals_query(&mut client, view, query);
    }
    client.run("DELETE FROM orders WHERE id = 13");
    assert_eq!(client.run("SELECT count(*) FROM listed"), ["11995"]);
    assert_eq!(
        client.run("SELECT pair FROM pairs WHERE pair BETWEEN 5 AND 7"),
        ["7"]
    );
    let plan = client
        .run("EXPLAIN SELECT * FROM pairs WHERE pair > 30000")
        .concat();
    assert!(plan.contains("blocks=0"), "{plan}");
}

#[test]
fn a_write_does_no_work_for_a_view_in_its_commit() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    shop(&mut client, 10_000);
    let names = ["view_rows_folded", "commit_published"];
    let write = |it: &mut Client| drop(it.run("REPLACE INTO orders VALUES (5, 1, 7, '')"));
    assert_eq!(counted(&mut client, names, write), [0, 1]);
}

/// Such rows are picked from the middle of their pages, in whatever encoding those have.
#[test]
fn scattered_rows_of_every_type_are_folded_in() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    client.run(
        "CREATE TABLE t AS SELECT number AS id, (number * number * 2654435761 % 4294967291)::BIGINT AS mixed,
             lpad(number::STRING, 9, '0') AS sorted, md5(number::STRING) AS text,
             nullif('kind ' || number % 5, 'kind 0') AS kind, number % 3 = 0 AS flag, number / 7e0 AS ratio,
             nullif(number % 11, 0)::DECIMAL(30, 2) AS wide, to_timestamp(number * 999) AS ts,
             [number, NULL] AS list, {'k': number} AS pair
         FROM numbers(9000)",
    );
    client.run("CREATE MATERIALIZED VIEW v AS SELECT * FROM t");
    let delete = "DELETE FROM t WHERE id IN (0, 129, 130, 2048, 4095, 4096, 7777, 8999)";
    assert_eq!(effort_after(&mut client, "v", delete), [8, 0, 0, 0]);
    let left =
        "SELECT count(*), sum(mixed), max(sorted), count(kind), sum(wide), sum(list[1]) FROM";
    assert_eq!(
        client.run(&format!("{left} v")),
        client.run(&format!("{left} t"))
    );
}
