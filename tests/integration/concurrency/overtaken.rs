//! Large statements, while another process commits a small write whenever they look at the clock.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use upfuse::{Database, Options, Outcome};
use upfuse_storage::testing::Clock;

use super::commits;
use crate::support::{Client, seeded_random, temporary_database};

const ROWS: u32 = 3000;
const UPSERT: &str = "WHEN MATCHED THEN UPDATE SET n = t.n + s.n WHEN NOT MATCHED THEN INSERT *";

struct Rival {
    client: Client,
    random: Rng,
    folder: PathBuf,
    /// The commits that it knows of. One more is the large statement's.
    commits: usize,
    statements: Vec<String>,
}

fn files_in(folder: &Path, is_counted: impl Fn(&str) -> bool) -> usize {
    let files = std::fs::read_dir(folder).into_iter().flatten();
    files
        .filter(|file| is_counted(file.as_ref().unwrap().file_name().to_str().unwrap()))
        .count()
}

impl Rival {
    fn count_commits(&self) -> usize {
        files_in(&self.folder.join("commits"), |name| {
            name.parse::<u64>().is_ok()
        })
    }

    fn write(&mut self) {
        let must_wait = files_in(&self.folder.join("floors"), |name| {
            name.starts_with("turn.")
        }) > 0;
        if must_wait || self.count_commits() != self.commits {
            return;
        }
        assert!(self.statements.len() < 400, "the statement does not finish");
        // A few keys recur, so that rows change again that were redone once.
        let keys = if self.random.bool() { 6 } else { ROWS + 500 };
        let (id, n) = (self.random.u32(..keys), self.statements.len());
        let statement = match self.random.u8(..5) {
            0 => format!("DELETE FROM t WHERE id = {id}"),
            _ => format!("REPLACE INTO t (id, n, s) ON (id) VALUES ({id}, {n}, '{n}')"),
        };
        self.client.run(&statement);
        self.statements.push(statement);
        self.commits = self.count_commits();
    }
}

#[derive(Default)]
struct RacingClock(Mutex<Option<Rival>>);

impl Clock for RacingClock {
    fn now_us(&self) -> i64 {
        if let Some(rival) = &mut *self.0.lock().unwrap() {
            rival.write();
        }
        upfuse_storage::util::now_us()
    }

    fn sleep(&self, _: Duration) {}
}

fn counts(client: &mut Client, statement: &str) -> Option<[u64; 3]> {
    match futures::executor::block_on(client.0.execute(statement)) {
        Ok(Outcome::Written(it)) => Some([it.rows_added, it.rows_replaced, it.rows_deleted]),
        Ok(_) => None,
        Err(error) => panic!("{statement}: {error}"),
    }
}

/// Checks the result against a serial run, and gives how often the statement ran as a whole.
fn runs_of(key: &str, statement: &str) -> u64 {
    let [(other, folder), (serial, _serial_folder)] = [(); 2].map(|()| temporary_database());
    let (mut client, mut alone) = (Client::of(&other), Client::of(&serial));
    for client in [&mut client, &mut alone] {
        client.run("SET enable_auto_upkeep = 0");
        client.run(&format!(
            "CREATE TABLE t (id INT {key}, n INT, s STRING) row_per_block = 1000"
        ));
        client.run(&format!(
            "INSERT INTO t SELECT number, number % 7, '1' FROM numbers({ROWS})"
        ));
        client.run("REPLACE INTO t ON (id) VALUES (1, 1, '1'), (1500, 1, '1'), (2500, 1, '1')");
        client
            .run("CREATE TABLE s AS SELECT number * 2 AS id, 1 AS n, '2' AS s FROM numbers(1700)");
    }
    let (clock, mut options) = (Arc::new(RacingClock::default()), Options::default());
    // With a seed, storage works on the statement's thread alone.
    options.clock = Some(clock.clone());
    options.seed = Some(1);
    let database = Database::open_with(folder.path().to_str().unwrap(), options).unwrap();
    let mut own = Client::of(&database);
    own.run("SET enable_auto_upkeep = 0");
    let mut rival = Rival {
        client,
        random: seeded_random(1),
        folder: folder.path().into(),
        commits: 0,
        statements: Vec::new(),
    };
    rival.commits = rival.count_commits();
    *clock.0.lock().unwrap() = Some(rival);
    let told = counts(&mut own, statement);
    let rival = clock.0.lock().unwrap().take().unwrap();

    assert!(rival.statements.len() > 3, "{statement}");
    for small in &rival.statements {
        alone.run(small);
    }
    assert_eq!(told, counts(&mut alone, statement), "{key} {statement}");
    let all = "SELECT id, n, s FROM t ORDER BY id, n";
    assert!(own.run(all) == alone.run(all), "{key} {statement}");
    own.run("CHECK TABLE t");
    1 + commits(&mut own, "retries")
}

fn assert_runs(runs: u64, keys: &[&str], statements: &[&str]) {
    for key in keys {
        for statement in statements {
            assert_eq!(runs_of(key, statement), runs, "{key} {statement}");
        }
    }
}

#[test]
fn a_rewrite_runs_once() {
    let statements = [
        "OPTIMIZE TABLE t COMPACT",
        "ALTER TABLE t MODIFY COLUMN s BIGINT",
        "ALTER TABLE t ADD COLUMN token STRING DEFAULT uuid()",
    ];
    assert_runs(1, &["", "PRIMARY KEY"], &statements);
    assert_runs(1, &["PRIMARY KEY"], &["ALTER TABLE t RECLUSTER"]);
    assert_runs(1, &[""], &["ALTER TABLE t ADD PRIMARY KEY (id)"]);
}

#[test]
fn a_statement_that_treats_each_row_apart_runs_once() {
    let statements = [
        "UPDATE t SET n = n + 1",
        "UPDATE t SET n = n + id WHERE n % 3 > 0",
        "DELETE FROM t WHERE id % 2 = 0",
        "UPDATE t SET n = t.n + s.n FROM s WHERE t.id = s.id",
        "MERGE INTO t USING s ON t.id = s.id WHEN NOT MATCHED BY SOURCE THEN DELETE",
    ];
    assert_runs(1, &["", "PRIMARY KEY"], &statements);
    let merge = format!("MERGE INTO t USING s ON t.id = s.id {UPSERT}");
    assert_runs(1, &["PRIMARY KEY"], &[&merge]);
}

#[test]
fn any_other_statement_runs_again_while_the_others_wait() {
    let merge = format!("MERGE INTO t USING s ON t.id = s.id {UPSERT}");
    for (key, statement) in [
        ("PRIMARY KEY", "UPDATE t SET n = (SELECT max(n) FROM t)"),
        ("PRIMARY KEY", "UPDATE t SET id = id + 3400"),
        ("", "INSERT INTO t SELECT * FROM t"),
        ("", &merge),
    ] {
        // The second, unless the first was so short that a few more cost little.
        assert!((2..=7).contains(&runs_of(key, statement)), "{statement}");
    }
}
