//! Reads on mirrors whose sources and clocks are scripted.

mod scripted;

use std::sync::atomic::Ordering::SeqCst;

use futures::executor::block_on;
use tempfile::TempDir;
use upfuse_storage::testing::seeds;
use upfuse_storage::util::now_us;

use self::scripted::{HOUR, SECOND, Scripted};
use super::time::shown;
use crate::{Database, Session};

fn open() -> (Database, Session, TempDir) {
    let folder = TempDir::new().unwrap();
    let database = Database::open(folder.path().to_str().unwrap()).unwrap();
    (database.clone(), database.session(), folder)
}

/// All values, with spaces between them.
#[track_caller]
fn rows(session: &mut Session, sql: &str) -> String {
    let batches = block_on(session.query(sql)).unwrap_or_else(|error| panic!("{sql}: {error}"));
    let mut values = Vec::new();
    for batch in &batches {
        for row in 0..batch.num_rows() {
            let texts = batch
                .columns()
                .iter()
                .map(|column| upfuse_formats::output::value_text(column, row));
            values.extend(texts.map(|text| text.unwrap_or("NULL".into())));
        }
    }
    values.join(" ")
}

#[track_caller]
fn refuses(session: &mut Session, sql: &str, words: &str) {
    let error = block_on(session.query(sql)).expect_err(sql).to_string();
    assert!(error.contains(words), "{sql}: {error}");
}

fn as_of(time_us: i64) -> String {
    format!(
        "AS OF TIMESTAMP '{}'",
        shown(time_us).trim_end_matches(" UTC")
    )
}

#[test]
fn every_way_to_read_a_mirror_asks_its_source_once() {
    let (database, mut session, _folder) = open();
    let shop = Scripted::start(&database, "shop", 0);
    rows(
        &mut session,
        "CREATE VIEW counted AS SELECT count(*) AS n FROM shop.t",
    );
    rows(&mut session, "CREATE TABLE seen (n BIGINT)");
    assert_eq!(shop.take_requests(), 0);
    let ways = [
        (
            "SELECT count(*) FROM shop.t a JOIN Shop.T b USING (n)",
            None,
        ),
        ("SELECT n FROM counted", None),
        (
            "WITH t AS (SELECT * FROM shop.t) SELECT (SELECT count(*) FROM t)",
            None,
        ),
        ("SET @n = (SELECT n FROM counted)", Some("SELECT @n")),
        ("INSERT INTO seen SELECT n FROM counted", Some("FROM seen")),
        (
            "UPDATE seen SET n = (SELECT count(*) FROM shop.t)",
            Some("FROM seen"),
        ),
        (
            "MERGE INTO seen USING counted c ON true WHEN MATCHED THEN UPDATE SET n = c.n",
            Some("FROM seen"),
        ),
        (
            "CREATE TABLE made AS SELECT n FROM counted",
            Some("FROM made"),
        ),
    ];
    for (count, (read, check)) in (1..).zip(ways) {
        shop.acknowledge(count);
        let direct = rows(&mut session, read);
        let found = check.map_or(direct, |check| rows(&mut session, check));
        assert_eq!(
            (found, shop.take_requests()),
            (count.to_string(), 1),
            "{read}"
        );
    }
}

#[test]
fn statements_that_read_no_mirrored_rows_leave_the_source_alone() {
    let (database, mut session, _folder) = open();
    let shop = Scripted::start(&database, "shop", 0);
    shop.is_frozen.store(true, SeqCst);
    for sql in [
        "CREATE VIEW v AS SELECT * FROM shop.t",
        "CREATE TABLE plain (n INT)",
        "BEGIN",
        "INSERT INTO plain SELECT 1",
        "COMMIT",
        "DESCRIBE v",
        "USE shop",
        "SHOW TABLES",
        "SELECT * FROM information_schema.columns, system.mirror, default.plain, numbers(1)",
        "WITH t AS (SELECT 1 FROM dual) SELECT * FROM t",
        "SELECT * FROM t AT (OFFSET => 0)",
        "SET tidb_read_staleness = -1",
        "SELECT * FROM default.plain",
        "SET tidb_read_staleness = 0",
    ] {
        rows(&mut session, sql);
        assert_eq!(shop.take_requests(), 0, "{sql}");
    }
    refuses(&mut session, "FROM t", "did not answer within 10s");
    refuses(&mut session, "FROM t", "tidb_read_staleness");
}

#[test]
fn a_transaction_keeps_its_first_fresh_read_and_never_conflicts_with_the_mirror() {
    let (database, mut session, _folder) = open();
    let shop = Scripted::start(&database, "shop", 0);
    rows(&mut session, "CREATE TABLE seen (n BIGINT)");
    rows(&mut session, "BEGIN");
    shop.acknowledge(1);
    rows(&mut session, "INSERT INTO seen SELECT n FROM shop.t");
    shop.apply(vec![2], shop.now_us(), shop.now_us());
    assert_eq!(rows(&mut session, "SELECT * FROM shop.t, seen"), "1 1");
    assert_eq!(shop.take_requests(), 1);
    rows(&mut session, "COMMIT");
    assert_eq!(rows(&mut session, "SELECT sum(n) FROM shop.t"), "3");
}

#[test]
fn a_time_finds_the_newest_commit_that_holds_nothing_later() {
    seeds(8..9).for_each(read_at_random_times);
}

fn read_at_random_times(seed: u64) {
    println!("seed {seed}");
    let (database, mut session, _folder) = open();
    let shop = Scripted::start(&database, "shop", 5 * HOUR);
    let mut random = fastrand::Rng::with_seed(seed);
    let start_us = shop.now_us() - HOUR / 2;
    let (mut batches, mut time_us) = (Vec::new(), start_us);
    for value in 0..40 {
        let first_us = time_us + random.i64(1..20 * SECOND);
        time_us = first_us + random.i64(0..9 * SECOND);
        shop.apply(vec![value], first_us, time_us);
        batches.push((first_us, time_us));
    }
    let edges = batches
        .iter()
        .flat_map(|&(first_us, last_us)| [first_us, last_us - 1, last_us]);
    let times: Vec<_> = edges
        .chain((0..100).map(|_| random.i64(start_us..time_us)))
        .collect();
    for time_us in times {
        let whole = batches
            .iter()
            .filter(|(_, last_us)| *last_us <= time_us)
            .count();
        let complete_us = batches
            .get(whole)
            .map_or(time_us, |(first_us, _)| time_us.min(first_us - 1));
        let sql = format!("SELECT count(*) FROM shop.t {}", as_of(time_us));
        if time_us - complete_us > 5 * SECOND {
            refuses(&mut session, &sql, "grain of 5s");
            continue;
        }
        assert_eq!(rows(&mut session, &sql), whole.to_string(), "{sql}");
        let [used] = &session.last_read()[..] else {
            panic!("one database was read");
        };
        assert_eq!(
            (used.requested_us, used.complete_us),
            (Some(time_us), complete_us)
        );
    }
    assert_eq!(shop.take_requests(), 0);
    let too_early = format!("FROM shop.t {}", as_of(start_us - HOUR));
    refuses(
        &mut session,
        &too_early,
        "before the retained history of mirror shop, which begins",
    );
}

#[test]
fn only_a_time_after_the_safe_time_asks_the_source() {
    let (database, mut session, _folder) = open();
    let shop = Scripted::start(&database, "shop", -3 * HOUR);
    let safe_us = shop.now_us() - 600 * SECOND;
    shop.apply(vec![1], safe_us, safe_us);
    shop.is_frozen.store(true, SeqCst);
    let within = |minutes| {
        let range = format!("now() - INTERVAL {minutes} MINUTE, now()");
        format!("SELECT count(*) FROM shop.t AS OF TIMESTAMP TIDB_BOUNDED_STALENESS({range})")
    };
    assert_eq!(rows(&mut session, &within(30)), "1");
    assert_eq!(session.last_read()[0].complete_us, safe_us);
    let earlier = "SELECT count(*) FROM shop.t AS OF TIMESTAMP now() - INTERVAL '30 minutes'";
    assert_eq!(rows(&mut session, earlier), "0");
    rows(&mut session, "SET tidb_read_staleness = -1800");
    assert_eq!(rows(&mut session, "SELECT count(*) FROM shop.t"), "1");
    let counts = "SELECT position_requests_skipped, coalescing_ratio::INT FROM system.mirror";
    assert_eq!(
        (rows(&mut session, counts).as_str(), shop.take_requests()),
        ("3 3", 0)
    );

    refuses(&mut session, &within(5), "did not answer");
    refuses(
        &mut session,
        &format!("FROM shop.t {}", as_of(safe_us + 1)),
        "did not answer",
    );
    refuses(
        &mut session,
        &format!("FROM shop.t {}", as_of(now_us())),
        "in the future",
    );
    shop.is_frozen.store(false, SeqCst);
    shop.acknowledge(2);
    rows(&mut session, "SET tidb_read_staleness = -300");
    assert_eq!(rows(&mut session, "SELECT count(*) FROM shop.t"), "2");
    assert_eq!(shop.take_requests(), 3);
}

#[test]
fn mirrors_with_other_clocks_are_read_at_the_least_safe_time() {
    let (database, mut session, _folder) = open();
    let (ahead, behind) = (
        Scripted::start(&database, "a", 2 * HOUR),
        Scripted::start(&database, "b", -HOUR),
    );
    for (mirror, minutes) in [(&ahead, 20), (&ahead, 5), (&behind, 30), (&behind, 10)] {
        let time_us = mirror.now_us() - minutes * 60 * SECOND;
        mirror.apply(vec![minutes], time_us, time_us);
    }
    rows(&mut session, "SET tidb_read_staleness = -3000");
    let both = "SELECT (SELECT min(n) FROM a.t), (SELECT min(n) FROM b.t)";
    assert_eq!(rows(&mut session, both), "20 10");
    assert_eq!(rows(&mut session, "SELECT min(n) FROM a.t"), "5");
    assert_eq!(ahead.take_requests() + behind.take_requests(), 0);

    rows(&mut session, "SET tidb_read_staleness = 0");
    ahead.acknowledge(1);
    behind.acknowledge(2);
    assert_eq!(rows(&mut session, both), "1 2");
    let commits = "SELECT count(*), count(DISTINCT commit_number) FROM system.last_read";
    assert_eq!(rows(&mut session, commits), "2 1");
}

#[test]
fn a_table_that_is_being_copied_cannot_be_read() {
    let (database, mut session, _folder) = open();
    let shop = Scripted::start(&database, "shop", 0);
    shop.edit_record(|record| record.copying = vec![("T".into(), "its key changed".into())]);
    refuses(&mut session, "FROM shop.t", "copying it (its key changed)");
    refuses(
        &mut session,
        "FROM shop.t AS OF TIMESTAMP now()",
        "copying it",
    );
    shop.edit_record(|record| record.position.clear());
    refuses(&mut session, "FROM shop.t", "first copy");
    database.state.storage.live_mirrors().unregister("shop");
    refuses(&mut session, "FROM shop.t", "first copy");
}

#[test]
fn a_mirror_that_runs_elsewhere_is_read_as_stored_and_says_its_age() {
    let (database, mut session, _folder) = open();
    let shop = Scripted::start(&database, "shop", HOUR);
    let safe_us = shop.now_us() - 600 * SECOND;
    shop.apply(vec![1], safe_us, safe_us);
    database.state.storage.live_mirrors().unregister("shop");
    assert_eq!(rows(&mut session, "FROM shop.t"), "1");
    let note = session.last_read()[0].staleness().unwrap();
    assert!(note.contains("its data is 6"), "{note}");
    assert_eq!(
        rows(&mut session, &format!("FROM shop.t {}", as_of(safe_us))),
        "1"
    );
    refuses(
        &mut session,
        "FROM shop.t AS OF TIMESTAMP now()",
        "does not run in this process",
    );
    let status = "SELECT phase, lag_seconds BETWEEN 600 AND 900, batches FROM system.mirror";
    assert_eq!(rows(&mut session, status), "stored true NULL");
}
