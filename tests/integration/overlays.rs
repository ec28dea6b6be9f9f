//! Updates of a few columns of a wide table, against the same updates of whole rows.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;

use crate::support::{Client, seeded_random, temporary_database};

const ROWS: u32 = 17_000;

/// Sixteen columns, of which most only take up room.
fn create(client: &mut Client, name: &str) {
    let ballast: Vec<_> = (0..9).map(|number| format!("b{number} BIGINT")).collect();
    client.run(&format!(
        "CREATE TABLE {name} (id BIGINT PRIMARY KEY, n INT NOT NULL, m BIGINT, tag STRING,
         ratio DOUBLE, gone INT, note STRING, {}) row_per_block = 6000",
        ballast.join(", ")
    ));
    client.run(&format!(
        "INSERT INTO {name} SELECT number, 0, number, 'a', NULL, 1, repeat('x', 200), {}
         FROM numbers({ROWS})",
        ["number"; 9].join(", ")
    ));
}

fn random_update(random: &mut Rng) -> String {
    let (every, value) = ([1, 2, 3, 7, 5000][random.usize(..5)], random.u32(1..1000));
    let set = match random.u8(..4) {
        0 => format!("n = n + {value}"),
        1 => format!("m = nullif(id % 4, 0) * {value}, tag = concat(tag, 'b')"),
        2 => format!("ratio = id / {value}, late = n"),
        _ => format!("late = {value}"),
    };
    let source = format!("(SELECT number * {every} AS k FROM numbers({ROWS})) AS s");
    match random.u8(..3) {
        0 => format!("UPDATE TABLE SET {set} WHERE id % {every} = 0"),
        1 => format!("UPDATE TABLE SET {set} FROM {source} WHERE id = k"),
        _ => format!(
            "MERGE INTO TABLE USING {source} ON id = k
             WHEN MATCHED AND id < {value} THEN UPDATE SET m = -1
             WHEN MATCHED THEN UPDATE SET {set}"
        ),
    }
}

#[test]
fn a_table_with_overlays_answers_as_one_whose_rows_were_moved() {
    let ((database, _folder), mut random) = (temporary_database(), seeded_random(1));
    let client = &mut Client::of(&database);
    for name in ["t", "model"] {
        create(client, name);
        client.run(&format!("ALTER TABLE {name} ADD COLUMN late INT DEFAULT 3"));
    }
    let others = [
        "UPDATE TABLE SET gone = id",
        "DELETE FROM TABLE WHERE id % 101 = 0",
        "ALTER TABLE TABLE DROP COLUMN gone",
        "REPLACE INTO TABLE (id, n) VALUES (6, 6), (12, 12), (20000, 0)",
        "ALTER TABLE TABLE MODIFY COLUMN n BIGINT NOT NULL",
        "OPTIMIZE TABLE TABLE COMPACT",
        "ALTER TABLE TABLE SET OPTIONS (publish = 'delta')",
    ];
    let on = |sql: &str, name| match sql.rsplit_once("TABLE") {
        Some((before, after)) => format!("{before}{name}{after}"),
        None => panic!("{sql} names no table"),
    };
    let mut overlaid = 0;
    for other in others {
        let update = random_update(&mut random);
        let ours = client.write(&on(&update, "t"));
        // Inside a transaction, an update always moves whole rows.
        client.run("BEGIN");
        let theirs = client.write(&on(&update, "model"));
        client.run("COMMIT");
        assert_eq!(ours.rows_replaced, theirs.rows_replaced, "{update}");
        overlaid += u32::from(ours.rows_replaced > 0 && ours.blocks_appended == 0);
        for name in ["t", "model"] {
            client.run(&on(other, name));
        }
        // The filters prune by the bounds of updated columns, and repeats meet the cache.
        for query in [
            "SELECT count(*), sum(n * id), sum(m * id), count(m), sum(length(tag) * id),
             max(ratio), sum(late * id), sum(b8), max(note) FROM TABLE",
            "SELECT count(*), sum(id) FROM TABLE WHERE n > 0 AND late <> 3",
            "SELECT count(*), sum(id) FROM TABLE WHERE m IS NULL OR m < 0",
            "SELECT id, tag, n, m, ratio FROM TABLE ORDER BY tag DESC, id LIMIT 3",
        ] {
            let expected = client.run(&on(query, "model"));
            assert_eq!(client.run(&on(query, "t")), expected, "{update}; {other}");
        }
    }
    assert!(overlaid > 0);
    let findings = client.run("CHECK TABLE t");
    assert!(
        findings.iter().all(|row| row.contains(" ok ")),
        "{findings:?}"
    );
}

#[test]
fn an_update_by_column_writes_little_and_refuses_what_one_of_rows_does() {
    let (database, _folder) = temporary_database();
    let client = &mut Client::of(&database);
    create(client, "t");
    let report = client.write("UPDATE t SET n = 1 WHERE id % 2 = 0");
    assert_eq!((report.rows_replaced, report.blocks_appended), (8500, 0));
    assert!(report.bytes_written < u64::from(ROWS), "{report:?}");

    let error = client
        .error("UPDATE t SET n = nullif(id, 9000)")
        .to_string();
    assert!(error.contains("column n of table t is NOT NULL"), "{error}");
    assert_eq!(client.run("SELECT sum(n) FROM t"), ["8500"]);
}

#[test]
fn long_values_get_blocks_of_the_usual_size() {
    let (database, _folder) = temporary_database();
    let client = &mut Client::of(&database);
    create(client, "t");
    // Those of one block would take 72 MB.
    let report = client.write("UPDATE t SET tag = repeat('y', 12000) WHERE id < 6000");
    assert_eq!(report.rows_replaced, 6000);
    assert!(report.blocks_appended > 1, "{report:?}");
}

#[test]
fn no_update_is_lost_between_overlays_and_single_rows() {
    let (database, _folder) = temporary_database();
    let (client, is_done) = (&mut Client::of(&database), AtomicBool::new(false));
    create(client, "t");
    let singles = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let (mut client, mut count) = (Client::of(&database), 0);
            while !is_done.load(Relaxed) && count < 2000 {
                let id = count * 4099 % ROWS;
                client.run(&format!(
                    "UPDATE t SET n = n + 1, b0 = b0 + 1 WHERE id = {id}"
                ));
                count += 1;
            }
            count
        });
        for condition in ["true", "id % 2 = 0", "id % 2 = 1"] {
            client.run(&format!("UPDATE t SET n = n + 1 WHERE {condition}"));
        }
        is_done.store(true, Relaxed);
        writer.join().unwrap()
    });
    let expected = format!("{ROWS} {} {singles}", 2 * ROWS + singles);
    assert_eq!(
        client.run("SELECT count(*), sum(n), sum(b0 - id) FROM t"),
        [expected]
    );
}
