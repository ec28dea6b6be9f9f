//! Seeded random transactions and DDL, during the copy and after, while the mirror is killed and
//! the source restarted.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use upfuse::Database;

use super::harness::Replica;
use super::servers::mysql::Brand;
use super::servers::mysql_database::MySql;
use super::servers::postgres::Postgres;
use super::servers::{Server, wait_until};
use crate::support::{Client, seeded_random};

const ACCOUNTS: u32 = 600;
const TOTAL_CENTS: i64 = 2 * 1000 * ACCOUNTS as i64;
const KILLS: u32 = 8;

#[test]
#[ignore = "needs MySQL"]
fn mysql_stays_exact_through_kills_restarts_and_ddl() {
    survive(&MySql::private(Brand::MySql), 1);
}

#[test]
#[ignore = "needs MariaDB"]
fn mariadb_stays_exact_through_kills_restarts_and_ddl() {
    survive(&MySql::private(Brand::MariaDb), 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_stays_exact_through_kills_restarts_and_ddl() {
    survive(&Postgres::private(), 3);
}

fn survive(server: &dyn Server, default_seed: u64) {
    let mut random = seeded_random(default_seed);
    let workload = Workload {
        random: random.fork(),
        is_postgres: server.url().starts_with("postgres"),
    };
    workload.create_tables(server);
    let replica = Replica::of(server);
    let (is_over, written) = (AtomicBool::new(false), AtomicU32::new(0));
    std::thread::scope(|scope| {
        scope.spawn(|| workload.run(server, &written, &is_over));
        let _end = SetOnDrop(&is_over);
        let let_write = |count| {
            let target = written.load(SeqCst) + count;
            wait_until("more is written", || written.load(SeqCst) >= target);
        };
        let restarts = [random.u32(1..KILLS / 2), random.u32(KILLS / 2..KILLS)];
        for kill_number in 0..KILLS {
            let size = random.choice(["1", "20", "100000"]).unwrap();
            let flags = ["--chunks-per-table", "6", "--batch-size", size];
            let mut mirror = replica.start(&flags);
            // The first kills fall into the copy, and the later ones anywhere.
            wait_until("the mirror is under way", || {
                mirror.assert_alive();
                let errors = mirror.errors();
                errors.contains("Following") || (kill_number < 2 && errors.contains("Copying at"))
            });
            if restarts.contains(&kill_number) {
                server.restart();
            }
            let_write(random.u32(..if kill_number < 2 { 8 } else { 60 }));
            if kill_number == KILLS - 1 {
                let commits = replica.commits();
                wait_until("the mirror commits", || replica.commits() > commits + 3);
            }
            mirror.kill();
            let_write(random.u32(..20));
        }
    });
    replica.catch_up();
    replica.verify(&[]).succeeds(&[]);
    assert_same_rows(server, &replica);
    assert_transfers_add_up(&replica);
}

/// A check that does not rest on `verify`.
fn assert_same_rows(server: &dyn Server, replica: &Replica) {
    let database = server.database();
    let mut tables = server.run(&format!(
        "SELECT table_name FROM information_schema.tables WHERE table_schema = '{database}'"
    ));
    tables.sort();
    let mut mirror = Client::of(&Database::open(&replica.location()).unwrap());
    mirror.run(&format!("USE {database}"));
    assert_eq!(mirror.run("SHOW TABLES"), tables);
    for table in tables {
        let query = format!("SELECT * FROM {table}");
        let (mut theirs, mut ours) = (server.run(&query), mirror.run(&query));
        theirs.sort();
        ours.sort();
        assert_eq!(ours, theirs, "{table}");
    }
}

fn assert_transfers_add_up(replica: &Replica) {
    let mut mirror = Client::of(&Database::open(&replica.location()).unwrap());
    mirror.run(&format!("USE {}", replica.database));
    let mut commits = BTreeMap::<u64, Vec<(usize, i64)>>::new();
    for (side, table) in ["checking", "savings"].into_iter().enumerate() {
        let history = format!("SELECT commit_number, snapshot_id FROM fuse_snapshot('{table}')");
        for row in mirror.run(&history) {
            let (commit, id) = row.split_once(' ').unwrap();
            let sum = format!("SELECT sum(cents) FROM {table} AT (SNAPSHOT => '{id}')");
            let changes = commits.entry(commit.parse().unwrap()).or_default();
            changes.push((side, mirror.run(&sum)[0].parse().unwrap()));
        }
    }
    assert!(commits.len() > 1, "no transfer came by the log");
    let mut sums = [None, None];
    for (commit, changes) in commits {
        for (side, sum) in changes {
            sums[side] = Some(sum);
        }
        if let [Some(checking), Some(savings)] = sums {
            assert_eq!(checking + savings, TOTAL_CENTS, "in commit {commit}");
        }
    }
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

struct Workload {
    random: Rng,
    is_postgres: bool,
}

impl Workload {
    fn create_tables(&self, server: &dyn Server) {
        let numbers = format!(
            "WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < {ACCOUNTS} - 1)"
        );
        server.run(&format!(
            "CREATE TABLE checking (id INT PRIMARY KEY, cents BIGINT NOT NULL);
             CREATE TABLE savings (id INT PRIMARY KEY, cents BIGINT NOT NULL);
             CREATE TABLE stock (shelf VARCHAR(9), id INT, n INT, PRIMARY KEY (shelf, id));
             CREATE TABLE parts (id INT PRIMARY KEY, n INT);
             CREATE TABLE pieces (id INT PRIMARY KEY, part INT,
                 FOREIGN KEY (part) REFERENCES parts (id) ON DELETE CASCADE ON UPDATE CASCADE);
             CREATE TABLE notes (a INT, b VARCHAR(9));
             CREATE TABLE t0 (id INT PRIMARY KEY, n INT);
             INSERT INTO checking {numbers} SELECT i, 1000 FROM n;
             INSERT INTO savings SELECT * FROM checking;
             INSERT INTO stock SELECT concat('s', id % 5), id, 0 FROM checking;
             INSERT INTO parts SELECT id, 0 FROM checking WHERE id < 100;
             INSERT INTO pieces SELECT id, id % 100 FROM checking;
             INSERT INTO t0 SELECT id, id FROM checking"
        ));
        if self.is_postgres {
            server.run("ALTER TABLE notes REPLICA IDENTITY FULL");
        }
    }

    /// Many statements fail, on a key that is taken or a table that is gone. That is part of it.
    fn run(mut self, server: &dyn Server, written: &AtomicU32, is_over: &AtomicBool) {
        let mut session = None;
        while !is_over.load(SeqCst) {
            // Leaves the cores to the mirror, and bounds the work that a slow one falls behind on.
            std::thread::sleep(Duration::from_millis(15));
            let Some(open) = session.as_mut() else {
                session = server.try_session().ok();
                continue;
            };
            let sql = match self.random.u8(..12) {
                0 => self.definition(),
                1..6 => format!("BEGIN; {}; COMMIT", self.transfer()),
                _ => {
                    let changes: Vec<_> =
                        (0..self.random.u8(1..4)).map(|_| self.change()).collect();
                    let end = self
                        .random
                        .choice(["COMMIT", "COMMIT", "ROLLBACK"])
                        .unwrap();
                    format!("BEGIN; {}; {end}", changes.join("; "))
                }
            };
            match open.try_run(&sql) {
                Ok(_) => drop(written.fetch_add(1, SeqCst)),
                Err(_) if open.try_run("ROLLBACK").is_err() => session = None,
                Err(_) => {}
            }
        }
    }

    fn transfer(&mut self) -> String {
        let (from, to) = (self.random.u32(..ACCOUNTS), self.random.u32(..ACCOUNTS));
        let cents = self.random.i32(-99..100);
        format!(
            "UPDATE checking SET cents = cents - ({cents}) WHERE id = {from};
             UPDATE savings SET cents = cents + ({cents}) WHERE id = {to}"
        )
    }

    fn change(&mut self) -> String {
        let random = &mut self.random;
        let (id, other, few) = (random.u32(..900), random.u32(..900), random.u32(..3));
        let (table, part) = (random.u8(..3), random.u32(..120));
        match random.u8(..14) {
            0 => format!("INSERT INTO stock VALUES ('s{few}', {id}, {other})"),
            1 => format!("UPDATE stock SET n = n + 1 WHERE id % 50 = {}", id % 50),
            2 => format!("UPDATE stock SET shelf = 'm{few}', id = {other} WHERE id = {id}"),
            3 => format!("DELETE FROM stock WHERE id BETWEEN {id} AND {id} + {few}"),
            4 => format!("INSERT INTO notes VALUES ({few}, NULL), ({few}, NULL), ({id}, 'x')"),
            5 => format!("UPDATE notes SET a = a + 1 WHERE a = {few}"),
            6 => format!("DELETE FROM notes WHERE a = {few} + 1"),
            7 => format!("DELETE FROM parts WHERE id = {part}"),
            8 => format!("UPDATE parts SET id = {} WHERE id = {part}", other % 120),
            9 => format!("INSERT INTO pieces VALUES ({id}, {part})"),
            10 | 11 => format!("INSERT INTO t{table} (id, n) VALUES ({id}, {other})"),
            12 => format!("UPDATE t{table} SET n = {other} WHERE id % 9 = {few}"),
            _ => format!("DELETE FROM t{table} WHERE id % 97 = {}", id % 97),
        }
    }

    fn definition(&mut self) -> String {
        let random = &mut self.random;
        let (table, other) = (random.u8(..3), random.u8(..3));
        let (column, name) = (random.u8(..3), random.u8(..3));
        let retype = match self.is_postgres {
            true => "ALTER COLUMN n TYPE",
            false => "MODIFY n",
        };
        match random.u8(..12) {
            0..3 => format!("CREATE TABLE t{table} (id INT PRIMARY KEY, n INT)"),
            3 => format!("DROP TABLE t{table}"),
            4 => format!("ALTER TABLE t{table} RENAME TO t{other}"),
            5 => format!("TRUNCATE TABLE t{table}"),
            6 | 7 => format!("ALTER TABLE t{table} ADD COLUMN c{column} INT DEFAULT {other}"),
            8 => format!("ALTER TABLE t{table} DROP COLUMN c{column}"),
            9 => format!("ALTER TABLE t{table} RENAME COLUMN c{column} TO c{name}"),
            10 => format!("ALTER TABLE t{table} {retype} BIGINT"),
            _ => format!("ALTER TABLE t{table} {retype} SMALLINT"),
        }
    }
}
