//! Fresh and stale reads through `upfuse serve --mirror`.

mod setup;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use self::setup::{Served, Source, TABLES};
use super::harness::Replica;
use super::servers::mysql::{Brand, MySqlClient};
use super::servers::postgres::Postgres;
use super::servers::{Server, Session, wait_until};
use crate::support::seeded_random;

fn status(client: &mut MySqlClient, column: &str) -> f64 {
    client.run(&format!("SELECT {column} FROM system.mirror"))[0]
        .parse()
        .unwrap()
}

/// Writes `count` times, and after each write reads at once on three connections.
fn read_back(source: &Source, served: &Served, count: u32) {
    let (mut writer, mut readers) = (source.server.session(), [(); 3].map(|()| served.client()));
    readers[1].run("SET autocommit = 0");
    let first: u32 = writer.run("SELECT serial FROM debits")[0].parse().unwrap();
    for serial in first + 1..=first + count {
        writer.run(&format!("UPDATE debits SET serial = {serial}"));
        std::thread::scope(|scope| {
            for reader in &mut readers {
                scope.spawn(move || {
                    assert_eq!(
                        reader.run("SELECT serial FROM debits"),
                        [serial.to_string()]
                    )
                });
            }
        });
    }
}

fn no_write_is_missed(source: &Source) {
    read_back(source, &Served::start(source, None), 1000);
}

fn no_write_is_missed_in_bad_conditions(source: &Source, skew: &str, offset_seconds: f64) {
    let served = Served::start(source, Some(skew));
    let mut client = served.client();
    let measured = status(&mut client, "clock_offset_seconds");
    assert!((measured - offset_seconds).abs() < 120.0, "{measured}");
    let mut open = source.server.session();
    open.run("BEGIN; INSERT INTO other VALUES (1)");
    read_back(source, &served, 40);
    served.link.delay(Duration::from_millis(25));
    read_back(source, &served, 20);
    assert_eq!(client.run("SELECT count(*) FROM other"), ["0"]);

    // Times are the source's, whatever our clock says.
    let before = source.now();
    open.run("COMMIT");
    assert_eq!(client.run("SELECT count(*) FROM other"), ["1"]);
    let at = |time: &str| format!("SELECT count(*) FROM other AS OF TIMESTAMP {time}");
    assert_eq!(client.run(&at(&format!("'{before}'"))), ["0"]);
    wait_until("now() is past the commit", || {
        client.run(&at("now()")) == ["1"]
    });
    let error = client
        .try_run(&at("now() + INTERVAL 10 MINUTE"))
        .unwrap_err();
    assert!(error.contains("in the future"), "{error}");

    // The position also moves by changes that the mirror never gets.
    source
        .server
        .run("CREATE SCHEMA elsewhere; CREATE TABLE elsewhere.t (id INT)");
    source.server.run("INSERT INTO elsewhere.t VALUES (1)");
    assert_eq!(client.run("SELECT count(*) FROM other"), ["1"]);

    // A new table is never missing or half there.
    source
        .server
        .run("CREATE TABLE newcomer (id INT PRIMARY KEY); INSERT INTO newcomer VALUES (7)");
    wait_until("the new table can be read", || {
        match client.try_run("FROM newcomer") {
            Ok(rows) => {
                assert_eq!(rows, ["7"]);
                true
            }
            Err(error) => {
                assert!(error.contains("copying"), "{error}");
                false
            }
        }
    });
}

/// Runs `work`, and gives how often the mirror asked the source meanwhile. The source must agree.
fn requests_during(source: &Source, client: &mut MySqlClient, work: impl FnOnce()) -> i64 {
    let mut counts = || {
        let before = (source.position_requests)();
        let ours = status(client, "position_requests") as i64;
        (before, ours, (source.position_requests)())
    };
    let first = counts();
    work();
    let last = counts();
    // The timer goes on asking, and one request may be on its way.
    let (ours, theirs) = (
        last.1 - first.1,
        last.0 - first.2 - 1..=last.2 - first.0 + 1,
    );
    assert!(theirs.contains(&ours), "{ours} is not in {theirs:?}");
    ours
}

fn stale_reads_need_no_source(source: &Source) {
    let served = Served::start(source, None);
    let (mut client, mut observer) = (served.client(), served.client());
    let query = "SELECT cents FROM debits";
    let read_often =
        |client: &mut MySqlClient| (0..60).for_each(|_| assert_eq!(client.run(query), ["1000000"]));
    assert!(requests_during(source, &mut observer, || read_often(&mut client)) >= 60);

    let time = source.now();
    client.run(query);
    client.run(&format!("SET GLOBAL tidb_external_ts = '{time}'"));
    client.run("SET @@tidb_read_staleness = -3600");
    let (started, skipped) = (
        Instant::now(),
        status(&mut observer, "position_requests_skipped"),
    );
    let requests = requests_during(source, &mut observer, || read_often(&mut client));
    let by_timer = (started.elapsed().as_secs_f64() * 2.0) as i64 + 2;
    assert!(requests <= by_timer, "{requests} requests");
    assert_eq!(
        status(&mut observer, "position_requests_skipped"),
        skipped + 60.0
    );
    client.run("SET @@tidb_read_staleness = 0");

    source.server.freeze();
    // A signal takes a moment to stop every thread, and no answer may slip out meanwhile.
    served.link.freeze();
    std::thread::scope(|scope| {
        // More fresh reads wait than may run at once.
        let waits = [(); 4].map(|()| scope.spawn(|| served.client().try_run(query)));
        let waiting = "SELECT query_id FROM information_schema.processlist \
            WHERE state = 'waiting for source'";
        wait_until("four reads wait", || observer.run(waiting).len() == 4);
        for form in [
            format!("{query} AS OF TIMESTAMP '{time}'"),
            format!("{query} AS OF TIMESTAMP TIDB_BOUNDED_STALENESS('{time}', now())"),
            format!("START TRANSACTION READ ONLY AS OF TIMESTAMP '{time}'; {query}; COMMIT"),
            format!("SET TRANSACTION READ ONLY AS OF TIMESTAMP '{time}'; {query}"),
            format!("SET @@tidb_read_staleness = -3600; {query}"),
            format!("SET tidb_enable_external_ts_read = ON; {query}"),
        ] {
            assert_eq!(served.client().run(&form), ["1000000"], "{form}");
        }
        client.run("SET fresh_read_timeout = 0.2");
        let error = client.try_run(query).unwrap_err();
        for words in [
            "3024",
            "did not answer",
            "AS OF TIMESTAMP",
            "tidb_read_staleness",
        ] {
            assert!(error.contains(words), "{error}");
        }
        let killed = observer.run(waiting).remove(0);
        observer.run(&format!("KILL QUERY '{killed}'"));
        wait_until("one read ends", || observer.run(waiting).len() == 3);
        source.server.thaw();
        served.link.thaw();
        let outcomes = waits.map(|wait| wait.join().unwrap());
        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 3);
    });
}

fn every_form_sees_whole_transfers(source: &Source) {
    let served = Served::start(source, None);
    let (mut client, is_over) = (served.client(), AtomicBool::new(false));
    // Transfer n commits between the source's times n - 1 and n.
    let times = Mutex::new(vec![source.now()]);
    let transfer = |writer: &mut dyn Session| {
        writer.run(
            "BEGIN; UPDATE debits SET cents = cents - 7, serial = serial + 1; \
             UPDATE credits SET cents = cents + 7; COMMIT",
        );
        let time = writer.run(source.clock).remove(0);
        times.lock().unwrap().push(time);
    };
    let read = |clause: &str| {
        format!("SELECT d.cents + c.cents, serial FROM debits d {clause}, credits c")
    };
    let mut serial_of = |sql: &str| -> usize {
        let rows = client.run(sql);
        let (total, serial) = rows[0].split_once(' ').unwrap();
        assert_eq!(total, "1000000", "{sql}");
        serial.parse().unwrap()
    };
    let mut check_rounds = || {
        let mut random = seeded_random(8);
        let plain = read("");
        for _ in 0..25 {
            let seen = times.lock().unwrap().len();
            wait_until("a transfer commits", || times.lock().unwrap().len() > seen);
            let (done, time) = (seen, times.lock().unwrap()[seen].clone());
            assert!(serial_of(&plain) >= done);
            assert!(serial_of(&format!("BEGIN; {plain}; COMMIT")) >= done);
            serial_of(&format!(
                "SET @@tidb_read_staleness = -5; {plain}; SET @@tidb_read_staleness = 0"
            ));
            serial_of(&read(
                "AS OF TIMESTAMP TIDB_BOUNDED_STALENESS(now() - INTERVAL 5 SECOND, now())",
            ));
            let external = format!(
                "SET GLOBAL tidb_external_ts = '{time}'; SET tidb_enable_external_ts_read = ON; \
                 {plain}; SET tidb_enable_external_ts_read = OFF"
            );
            assert!(serial_of(&external) <= done);

            let done = random.usize(..=seen);
            let clause = format!("AS OF TIMESTAMP '{}'", times.lock().unwrap()[done]);
            let serial = serial_of(&read(&clause));
            assert!(
                serial <= done,
                "{clause} shows transfer {serial}, after {done}"
            );
            for start in ["START TRANSACTION READ ONLY", "SET TRANSACTION READ ONLY"] {
                assert_eq!(
                    serial_of(&format!("{start} {clause}; {plain}; COMMIT")),
                    serial
                );
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut writer = source.server.session();
            while !is_over.load(SeqCst) {
                transfer(writer.as_mut());
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(&mut check_rounds));
        is_over.store(true, SeqCst);
        checked.unwrap();
    });

    // A read also holds everything up to the time that it reports.
    let times = times.into_inner().unwrap();
    for time in times.iter().step_by(times.len() / 20) {
        let serial = client.run(&format!(
            "SELECT serial FROM debits AS OF TIMESTAMP '{time}'"
        ));
        let used = "SELECT to_char(read_time, '%Y-%m-%d %H:%M:%S%.6f') FROM system.last_read";
        let used = client.run(used).remove(0);
        let done = times.iter().skip(1).filter(|time| **time <= used).count();
        assert!(
            serial[0].parse::<usize>().unwrap() >= done,
            "at {time}, complete to {used}"
        );
    }
}

macro_rules! on_both_sources {
    ($($name:ident: $test:expr;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            #[ignore = "needs MySQL"]
            fn on_mysql() {
                $test(&Source::mysql(Brand::MySql));
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn on_postgres() {
                $test(&Source::postgres());
            }
        }
    )*};
}

on_both_sources! {
    a_thousand_writes_are_read_back_at_once: no_write_is_missed;
    reads_stay_fresh_with_a_slow_link_a_late_clock_and_an_open_transaction:
        |source| no_write_is_missed_in_bad_conditions(source, "+2h", -7200.0);
    reads_stay_fresh_with_an_early_clock:
        |source| no_write_is_missed_in_bad_conditions(source, "-2h", 7200.0);
    a_frozen_source_stops_only_fresh_reads: stale_reads_need_no_source;
    transfers_add_up_in_every_form: every_form_sees_whole_transfers;
}

/// Its log has no commit times, so the polls alone date its batches.
#[test]
#[ignore = "needs MariaDB"]
fn transfers_add_up_in_every_form_on_mariadb() {
    every_form_sees_whole_transfers(&Source::mysql(Brand::MariaDb));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_command_line_reads_what_is_stored_and_notes_its_age() {
    let source = Postgres::shared();
    source.run(TABLES);
    let replica = Replica::of(&source);
    replica.catch_up();
    source.run("UPDATE debits SET cents = 5");
    let finished = replica.sql("SELECT cents FROM debits; SELECT count(*) FROM credits");
    let finished = finished.succeeds(&["read as stored", "seconds old"]);
    assert_eq!(finished.rows()[0], "1000000");
    assert_eq!(finished.err.lines().count(), 1, "{}", finished.err);
    assert_eq!(replica.sql("SELECT 1").succeeds(&[]).err, "");
}
