//! Random transactions, interleaved, against the same ones run alone in the order of their commits.

use fastrand::Rng;
use futures::TryStreamExt;
use futures::executor::block_on;
use upfuse::{ErrorKind, Outcome};
use upfuse_storage::testing::seeds;

use crate::support::{Client, temporary_database, text_rows};

const KEYS: i32 = 60;

/// `t` has a primary key, and `u` has none and holds equal rows.
fn statement(random: &mut Rng) -> String {
    let (key, other, n) = (random.i32(0..KEYS), random.i32(0..KEYS), random.i32(0..40));
    let table = ["t", "t", "u"][random.usize(..3)];
    let rows = match random.u8(..8) {
        0..4 => format!("id = {key}"),
        4 => format!("id IN ({key}, {other})"),
        5 => format!("id BETWEEN {key} AND {key} + 3"),
        6 => format!("n = {n}"),
        _ => format!("id > {key} AND id < {key} + 9 AND (n + id) % 2 = 0"),
    };
    let source = format!("(SELECT {key} AS id, {n} AS n) s ON {table}.id = s.id");
    match random.u8(..20) {
        0..4 => format!("SELECT * FROM {table} WHERE {rows}"),
        4 => format!("SELECT count(*) FROM {table}"),
        5 => format!("SELECT * FROM (SELECT id FROM t WHERE {rows}) a JOIN u USING (id)"),
        6..11 => format!("UPDATE {table} SET n = n + 1 WHERE {rows}"),
        11 => format!("DELETE FROM {table} WHERE {rows}"),
        12 => format!(
            "UPDATE t SET n = (SELECT count(*) FROM {table} WHERE {rows}) WHERE id = {other}"
        ),
        13 => format!("REPLACE INTO t SELECT {other}, count(*) FROM {table} WHERE {rows}"),
        14 => format!("REPLACE INTO {table} ON (id) VALUES ({key}, {n})"),
        15 => format!("INSERT INTO u VALUES ({key}, {n})"),
        16 => format!("INSERT INTO t VALUES ({key}, {n}) ON CONFLICT (id) DO NOTHING"),
        17 => format!("DELETE FROM u WHERE id IN (SELECT id FROM t WHERE {rows})"),
        _ => format!(
            "MERGE INTO {table} USING {source} WHEN MATCHED THEN UPDATE SET n = {table}.n + s.n \
             WHEN NOT MATCHED THEN INSERT *"
        ),
    }
}

/// What the client is told, and whether a row changed.
fn answer(client: &mut Client, sql: &str) -> (Vec<Vec<String>>, bool) {
    match block_on(client.0.execute(sql)).unwrap_or_else(|error| panic!("{sql}: {error}")) {
        Outcome::Rows(rows) => {
            let mut rows = text_rows(&block_on(rows.try_collect::<Vec<_>>()).unwrap());
            rows.sort();
            (rows, false)
        }
        // A REPLACE reads nothing, so its counts are settled only by the commit.
        Outcome::Written(_) if sql.starts_with("REPLACE") => (Vec::new(), true),
        Outcome::Written(report) => {
            let counts = [report.rows_added, report.rows_replaced, report.rows_deleted];
            (
                vec![counts.map(|count| count.to_string()).into()],
                counts != [0; 3],
            )
        }
        _ => (Vec::new(), false),
    }
}

#[test]
fn interleaved_transactions_equal_a_serial_run() {
    for seed in seeds(0..2) {
        let mut random = Rng::with_seed(seed);
        let [(database, _folder), (serial, _serial_folder)] =
            [(); 2].map(|()| temporary_database());
        let (mut alone, mut tidier) = (Client::of(&serial), Client::of(&database));
        for client in [&mut alone, &mut tidier] {
            client.run("CREATE TABLE t (id INT PRIMARY KEY, n INT) row_per_block = 8");
            client.run("CREATE TABLE u (id INT, n INT) row_per_block = 8");
            client.run("INSERT INTO t SELECT number * 2, number FROM numbers(30)");
            client.run("INSERT INTO u SELECT number % 20 * 3, number % 20 FROM numbers(40)");
        }
        // Each with the statements of its open transaction, and the commits before it began.
        let mut clients = [(); 4].map(|()| (Client::of(&database), Vec::new(), 0));
        let (mut committed, mut overtaken, mut refused) = (0, 0, 0);
        for _ in 0..300 {
            let (client, log, began) = &mut clients[random.usize(..4)];
            if random.u8(..12) == 0 {
                tidier.run(&format!(
                    "OPTIMIZE TABLE {} COMPACT",
                    ["t", "u"][random.usize(..2)]
                ));
            }
            if log.is_empty() {
                client.run("BEGIN");
                *began = committed;
            }
            if log.is_empty() || random.bool() {
                let sql = statement(&mut random);
                log.push((answer(client, &sql), sql));
                continue;
            }
            let log = std::mem::take(log);
            if let Err(error) = block_on(client.0.query("COMMIT")) {
                assert_eq!(error.kind(), ErrorKind::Conflict, "seed {seed}: {error}");
                assert_ne!(
                    *began, committed,
                    "seed {seed}: nothing was changed: {log:?}"
                );
                refused += 1;
            // One that changed nothing has its place where it began.
            } else if log.iter().any(|((_, has_changed), _)| *has_changed) {
                for (told, sql) in &log {
                    assert_eq!(
                        *told,
                        answer(&mut alone, sql),
                        "seed {seed}: {sql} in {log:?}"
                    );
                }
                overtaken += u32::from(*began != committed);
                committed += 1;
            }
        }
        for query in ["SELECT * FROM t", "SELECT * FROM u"] {
            assert_eq!(
                answer(&mut tidier, query),
                answer(&mut alone, query),
                "seed {seed}"
            );
        }
        assert!(
            overtaken > 10 && refused > 0,
            "seed {seed}: {overtaken}, {refused}"
        );
    }
}
