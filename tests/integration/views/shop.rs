//! Three tables, views of every shape over them, and random writes.

use fastrand::Rng;

use super::sorted;
use crate::support::Client;

const ORDERS: u32 = 400;
const CUSTOMERS: u32 = 14;

/// `tags` has no key, so its rows repeat. Floats are quarters, whose sums are exact in any order.
const TABLES: [&str; 5] = [
    "CREATE TABLE orders (id INT PRIMARY KEY, customer INT, parent INT, status STRING,
         total DECIMAL(9, 2), weight DOUBLE, ts TIMESTAMP) row_per_block = 40",
    "CREATE TABLE customers (id BIGINT PRIMARY KEY, region STRING, credit INT)",
    "CREATE TABLE tags (region STRING, tag STRING)",
    "CREATE TABLE copy LIKE orders",
    "CREATE STREAM changes ON TABLE orders",
];

pub const CONSUME: &str = "REPLACE INTO copy DELETE WHEN gone
    SELECT id, customer, parent, status, total, weight, ts, change$action = 'DELETE' AS gone
    FROM changes WHERE change$action = 'INSERT' OR NOT change$is_update";

pub const VIEWS: [&str; 9] = [
    "SELECT c.region, to_yyyymm(o.ts) AS month, count(*) AS n, sum(o.total) AS total, max(o.total) AS top
     FROM orders o LEFT JOIN customers c ON o.customer = c.id WHERE o.status <> 'cancelled' GROUP BY 1, 2",
    "SELECT count(*), count(total), avg(total), min(id), max(ts), min(status), avg(customer) FROM orders",
    "SELECT status, sum(weight), avg(weight), max(weight), sum(id) FILTER (WHERE total > 50) AS large
     FROM orders GROUP BY status HAVING count(*) > 3",
    "SELECT weight, count(*) FROM orders GROUP BY weight",
    "SELECT upper(status) AS status, weight, [customer] AS list FROM orders WHERE id % 3 = 0",
    "SELECT c.id, count(o.id) AS n, min(o.total) AS least
     FROM customers c LEFT JOIN orders o ON o.customer = c.id AND o.total > c.credit GROUP BY c.id",
    "SELECT a.id, b.status, a.total - b.total AS more FROM orders a JOIN orders b ON a.parent = b.id",
    "SELECT t.tag, count(*) AS n, sum(o.total) AS total FROM orders o JOIN customers c ON c.id = o.customer
     LEFT JOIN tags t ON t.region = c.region GROUP BY t.tag",
    "SELECT DISTINCT c.region, t.tag FROM customers c, tags t WHERE lower(t.region) = c.region",
];

pub fn create(client: &mut Client, random: &mut Rng) {
    TABLES.iter().for_each(|sql| drop(client.run(sql)));
    client.run(&orders(random, 300));
    client.run(&customers(random, 12));
    for (number, query) in VIEWS.iter().enumerate() {
        client.run(&format!("CREATE MATERIALIZED VIEW v{number} AS {query}"));
    }
}

/// Names the first view that differs from its query. Call it inside a transaction if others write.
pub fn compare_views(client: &mut Client) -> Result<(), String> {
    for (number, query) in VIEWS.iter().enumerate() {
        compare(client, &format!("v{number}"), query)?;
    }
    Ok(())
}

/// Call it while nobody writes.
pub fn compare_copy(client: &mut Client) -> Result<(), String> {
    client.run(CONSUME);
    let columns = "id, customer, parent, status, total, weight, ts";
    compare(client, "copy", &format!("SELECT {columns} FROM orders"))
}

fn compare(client: &mut Client, name: &str, query: &str) -> Result<(), String> {
    let found = sorted(client, &format!("SELECT * FROM {name}"));
    let expected = sorted(client, query);
    match found == expected {
        true => Ok(()),
        false => Err(format!("{name} has {found:?}\nand not {expected:?}")),
    }
}

fn one_of<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn nullable(random: &mut Rng, value: impl FnOnce(&mut Rng) -> String) -> String {
    match random.u8(..8) {
        0 => "NULL".to_owned(),
        _ => value(random),
    }
}

fn region(random: &mut Rng) -> &'static str {
    one_of(random, &["'north'", "'North'", "'south'", "'west'", "NULL"])
}

fn replace(
    table: &str,
    ids: u32,
    count: u32,
    random: &mut Rng,
    rest: fn(&mut Rng) -> String,
) -> String {
    let ids = random.choose_multiple(0..ids, count as usize);
    let rows = ids.iter().map(|id| format!("({id}, {})", rest(random)));
    format!(
        "REPLACE INTO {table} VALUES {}",
        Vec::from_iter(rows).join(", ")
    )
}

fn orders(random: &mut Rng, count: u32) -> String {
    let table = "orders (id, customer, parent, status, total, weight, ts)";
    replace(table, ORDERS, count, random, |random| {
        let weight = match random.u8(..150) {
            0 => one_of(random, &["'NaN'", "'inf'", "'-inf'"]).to_owned(),
            1..10 => one_of(random, &["'-0.0'", "'0.0'"]).to_owned(),
            _ => nullable(random, |it| {
                format!("'{}'", f64::from(it.i8(-20..20)) / 4.0)
            }),
        };
        [
            nullable(random, |it| it.u32(..CUSTOMERS + 2).to_string()),
            nullable(random, |it| it.u32(..ORDERS).to_string()),
            one_of(
                random,
                &["'paid'", "'Paid'", "'sent'", "'cancelled'", "NULL"],
            )
            .to_owned(),
            nullable(random, |it| format!("{}.{:02}", it.u8(..100), it.u8(..100))),
            weight,
            nullable(random, |it| {
                format!("'2024-0{}-1{}'", it.u8(1..4), it.u8(..10))
            }),
        ]
        .join(", ")
    })
}

fn customers(random: &mut Rng, count: u32) -> String {
    replace("customers", CUSTOMERS, count, random, |random| {
        format!("{}, {}", region(random), random.u8(80..100))
    })
}

pub fn write(random: &mut Rng) -> String {
    let (id, customer) = (random.u32(..ORDERS), random.u32(..CUSTOMERS));
    let count = 1 + random.u32(..60).min(random.u32(..60));
    match random.u8(..16) {
        0..5 => orders(random, count),
        5 => format!("DELETE FROM orders WHERE id BETWEEN {id} AND {id} + {count}"),
        // These take more of the extremes than a group keeps.
        6 => format!("DELETE FROM orders WHERE id < 60 + {count}"),
        7 => "UPDATE orders SET total = 1 WHERE total > 70".to_owned(),
        8 => format!(
            "UPDATE orders SET customer = {customer}, weight = -weight WHERE id % 9 = {id} % 9"
        ),
        9..12 => customers(random, 1 + count % 4),
        12 => format!("DELETE FROM customers WHERE id = {customer}"),
        13 => format!("DELETE FROM tags WHERE region = {}", region(random)),
        _ => {
            let (region, tag) = (region(random), one_of(random, &["'a'", "'b'", "NULL"]));
            format!("INSERT INTO tags VALUES ({region}, {tag}), ({region}, 'a')")
        }
    }
}

/// Erasure waits for the stream, so that is consumed first.
pub const ERASE: [&str; 2] = [CONSUME, "VACUUM RETAIN 0 HOURS"];

/// A statement that changes no row.
pub fn upkeep(random: &mut Rng) -> String {
    let (table, view) = (
        one_of(random, &["orders", "customers"]),
        random.usize(..VIEWS.len()),
    );
    match random.u8(..4) {
        0 => format!("OPTIMIZE TABLE {table} COMPACT"),
        1 => format!("ALTER TABLE {table} RECLUSTER"),
        _ => format!("OPTIMIZE TABLE v{view} COMPACT"),
    }
}
