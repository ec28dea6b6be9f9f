//! Seeded writes, upkeep, crashes and racing writers. After each step every view must equal its
//! query, and a stream's copy its table.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use fastrand::Rng;
use futures::executor::block_on;
use upfuse::{Database, ErrorKind};
use upfuse_sql::frontend::storage;
use upfuse_storage::Cancel;

use super::shop::{self, CONSUME, ERASE, compare_copy, compare_views};
use super::{counted, counter};
use crate::support::{Client, open_inline, seeded_random, temporary_database};

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    /// A catch-up notes that it has folded in the changes, and stores none.
    LostCatchUp,
    /// A consumer moves the stream on without applying its deletes.
    LostDeletes,
}

fn plant(bug: Bug, database: &Database, client: &mut Client) {
    if bug == Bug::LostDeletes {
        client.run(&CONSUME.replace("OR NOT change$is_update", ""));
        return;
    }
    let (transaction, name) = (storage(database).begin().unwrap(), "v1".into());
    let mut reflects = transaction.stored_view(&name).unwrap().reflects.unwrap();
    for (table, position) in &mut reflects.tables {
        *position = transaction.table(table).unwrap().position();
    }
    let (none, cancel) = (&mut std::iter::empty(), Cancel::default());
    (transaction.store_view(&name, None, none, &reflects, &cancel)).unwrap();
    transaction.commit().unwrap();
}

/// Runs writes in a process that is killed in their midst. Each may be followed by a catch-up.
fn crash(location: &str, random: &mut Rng) {
    let round = |_| {
        let (write, upkeep) = (shop::write(random), shop::upkeep(random));
        let last = ERASE[..random.usize(1..=2)].join("; ");
        format!("{write}; SELECT 'next' AS step; {upkeep}; {last};")
    };
    let script: String = (0..8).map(round).collect();
    let mut writer = Command::new(env!("CARGO_BIN_EXE_upfuse"));
    writer.args(["sql", location, "--format", "csv", "-c", &script]);
    let mut writer = (writer.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()).unwrap();
    let lines = BufReader::new(writer.stdout.as_mut().unwrap()).lines();
    let mut steps = lines.filter(|line| line.as_ref().unwrap() == "next");
    assert!(steps.nth(random.usize(..3)).is_some());
    std::thread::sleep(std::time::Duration::from_micros(random.u64(..40_000)));
    writer.kill().unwrap();
    writer.wait().unwrap();
}

fn simulate(random: &mut Rng, steps: u32, bug: Option<Bug>) -> Result<u64, String> {
    let (mut database, folder) = temporary_database();
    let (location, mut client) = (folder.path().to_str().unwrap(), Client::of(&database));
    shop::create(&mut client, random);
    let mut folded = 0;
    for step in 0..steps {
        client.run(&shop::write(random));
        match step % 8 {
            _ if bug.is_some() => bug
                .into_iter()
                .for_each(|it| plant(it, &database, &mut client)),
            5 if step % 16 == 5 => ERASE.iter().for_each(|sql| drop(client.run(sql))),
            1 | 5 => drop(client.run(&shop::upkeep(random))),
            2 => {
                client.run("BEGIN");
                (0..3).for_each(|_| drop(client.run(&shop::write(random))));
                compare_views(&mut client)?;
                client.run(if random.bool() { "COMMIT" } else { "ROLLBACK" });
            }
            3 => {
                crash(location, random);
                database = open_inline(location);
                client = Client::of(&database);
            }
            4 => drop(Client::of(&open_inline(location)).run(&shop::write(random))),
            6 => {
                let snapshots =
                    client.run("SELECT snapshot_id FROM fuse_snapshot('orders') LIMIT 4");
                let id = &snapshots[random.usize(..snapshots.len())];
                client.run(&format!(
                    "ALTER TABLE orders FLASHBACK TO (SNAPSHOT => '{id}')"
                ));
            }
            7 if random.bool() => drop(client.run("TRUNCATE TABLE tags")),
            7 => drop(client.run(&format!("ALTER TABLE orders ADD COLUMN c{step} INT FIRST"))),
            _ => {}
        }
        let mut outcome = Ok(());
        let names = ["view_rows_folded", "view_recomputed"];
        let [rows, recomputed] = counted(&mut client, names, |it| outcome = compare_views(it));
        outcome?;
        // The query is always right, so falling back to it would hide any fault. Only a VACUUM that
        // was killed may have taken a view's rows or its history.
        assert!(
            recomputed == 0 || step % 8 == 3,
            "step {step} ran {recomputed} queries"
        );
        folded += rows;
        compare_copy(&mut client)?;
    }
    Ok(folded)
}

#[test]
fn views_and_a_copy_equal_their_queries_after_every_step() {
    let folded = simulate(&mut seeded_random(1), 24, None);
    assert!(folded.unwrap_or_else(|fault| panic!("{fault}")) > 1000);
}

#[test]
fn planted_bugs_are_found() {
    for (bug, name) in [(Bug::LostCatchUp, "v1 has"), (Bug::LostDeletes, "copy has")] {
        let fault = simulate(&mut Rng::with_seed(2), 24, Some(bug)).unwrap_err();
        assert!(fault.starts_with(name), "{fault}");
    }
}

/// Two handles of one folder race as two processes do, each with its own background upkeep.
#[test]
fn views_equal_their_queries_while_writers_and_catch_ups_race() {
    let (mut random, folder) = (seeded_random(1), tempfile::tempdir().unwrap());
    let databases = [(); 2].map(|()| Database::open(folder.path().to_str().unwrap()).unwrap());
    let mut reader = Client::of(&databases[0]);
    shop::create(&mut reader, &mut random);
    let is_done = [(); 2].map(|()| AtomicBool::new(false));
    std::thread::scope(|scope| {
        for (database, is_done) in databases.iter().zip(&is_done) {
            let (mut session, mut random) = (database.session(), random.fork());
            scope.spawn(move || {
                let statements = (0..60).map(|step| match step % 6 {
                    1 | 4 => format!("OPTIMIZE TABLE v{} COMPACT", step % 4),
                    5 => CONSUME.to_owned(),
                    _ => shop::write(&mut random),
                });
                let failure = statements
                    .map(|sql| block_on(session.query(&sql)))
                    .find_map(Result::err);
                is_done.store(true, SeqCst);
                assert_eq!(failure.map(|error| error.to_string()), None);
            });
        }
        loop {
            reader.run("BEGIN");
            compare_views(&mut reader).unwrap_or_else(|fault| panic!("{fault}"));
            reader.run("ROLLBACK");
            if is_done.iter().all(|it| it.load(SeqCst)) {
                break;
            }
        }
    });
    databases.iter().for_each(Database::finish_upkeep);
    assert!(counter(&mut reader, "view_rows_folded") > 0);
    let mut client = Client::of(&databases[1]);
    (compare_views(&mut client).and(compare_copy(&mut client))).unwrap_or_else(|it| panic!("{it}"));
}

#[test]
fn a_transaction_depends_on_the_tables_of_a_view_and_not_on_its_catch_ups() {
    let (database, _folder) = temporary_database();
    let [mut client, mut other] = [(); 2].map(|()| Client::of(&database));
    client.run("CREATE TABLE t (id INT PRIMARY KEY)");
    client.run("CREATE TABLE log (n BIGINT)");
    client.run("CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n FROM t");
    client.run("INSERT INTO t VALUES (1)");
    for meanwhile in ["OPTIMIZE TABLE v COMPACT", "INSERT INTO t VALUES (2)"] {
        client.run("BEGIN");
        client.run("INSERT INTO log SELECT n FROM v");
        other.run(meanwhile);
        let outcome = block_on(client.0.query("COMMIT")).err().map(|it| it.kind());
        assert_eq!(
            outcome,
            meanwhile.contains("INSERT").then_some(ErrorKind::Conflict)
        );
    }
    assert_eq!(client.run("SELECT * FROM log"), ["1"]);
}
