//! What is particular to mirroring PostgreSQL.

mod backlog;
mod copying;
mod harm;
mod history;
mod log;
mod partitions;
mod publications;
mod random;
mod repartitioning;
mod schema;
mod selection;
mod setup;
mod slots;
mod types;

use super::harness::{Finished, Replica, Running};
use super::servers::postgres::Postgres;
use super::servers::{Server, wait_until};
use crate::support::Client;

/// A source and its mirror.
struct Pair {
    source: Postgres,
    replica: Replica,
}

impl Pair {
    /// On the shared server, with the tables that `sql` makes already mirrored.
    #[track_caller]
    fn mirrored(sql: &str) -> Self {
        let pair = Self::on(Postgres::shared(), sql);
        pair.replica.catch_up();
        pair
    }

    #[track_caller]
    fn on(source: Postgres, sql: &str) -> Self {
        source.run(sql);
        let replica = Replica::of(&source);
        Self { source, replica }
    }

    /// Runs each line as a transaction of its own.
    #[track_caller]
    fn run(&self, lines: &str) {
        let mut session = self.source.session();
        for line in lines.lines() {
            session.run(line);
        }
    }

    /// Runs `lines` while the mirror is stopped, and then catches up.
    #[track_caller]
    fn change(&self, lines: &str) -> Finished {
        self.run(lines);
        self.replica.catch_up()
    }

    fn client(&self) -> Client {
        let mut client = Client::of(&upfuse::Database::open(&self.replica.location()).unwrap());
        client.run("USE public");
        client
    }

    /// The mirror's rows, in the form in which the source gives them.
    #[track_caller]
    fn rows(&self, query: &str) -> Vec<String> {
        self.client().run(query)
    }

    /// The table's sorted rows, if the mirror has it.
    fn try_table(&self, table: &str) -> Option<Vec<String>> {
        let query = format!("SELECT * FROM public.{table}");
        let database = upfuse::Database::open(&self.replica.location()).ok()?;
        let batches = futures::executor::block_on(database.session().query(&query)).ok()?;
        let rows = crate::support::text_rows(&batches);
        Some(sorted(rows.iter().map(|row| row.join(" ")).collect()))
    }

    fn source_table(&self, table: &str) -> Vec<String> {
        sorted(self.source.run(&format!("TABLE {table}")))
    }

    /// Each of these tables has the source's rows and column names.
    #[track_caller]
    fn assert_same(&self, tables: &str) {
        for table in tables.split(' ') {
            let expected = Some(self.source_table(table));
            assert_eq!(self.try_table(table), expected, "table {table}");
            let names = self.source.run(&format!(
                "SELECT attname FROM pg_attribute WHERE attrelid = '{table}'::regclass
                 AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
            ));
            let described = self.rows(&format!("DESCRIBE {table}"));
            let mirrored = described.iter().filter_map(|line| line.split(' ').next());
            assert_eq!(mirrored.collect::<Vec<_>>(), names, "table {table}");
        }
    }

    #[track_caller]
    fn wait_for_same(&self, mirror: &mut Running, table: &str) {
        let expected = Some(self.source_table(table));
        wait_until(&format!("table {table} is mirrored"), || {
            mirror.assert_alive();
            self.try_table(table) == expected
        });
    }

    #[track_caller]
    fn wait_for_source(&self, condition: &str) {
        let (mut session, query) = (self.source.session(), format!("SELECT {condition}"));
        wait_until(condition, || session.run(&query) == ["t"]);
    }

    /// The table is out of view, and the reason has these words.
    #[track_caller]
    fn assert_blocked(&self, table: &str, words: &str) {
        let read = self.replica.sql(&format!("BEGIN; SELECT * FROM {table}"));
        read.fails(&[words]);
    }

    /// Runs the SQL that a refusal prints, as its reader would. Gives the statements.
    #[track_caller]
    fn apply_fixes(&self, refused: &Finished) -> Vec<String> {
        let fixes = refused
            .err
            .lines()
            .filter_map(|line| line.trim().strip_prefix("fix: "));
        let statements = fixes
            .flat_map(|fix| fix.split_inclusive(';'))
            .map(str::trim);
        let is_sql = |text: &&str| text.ends_with(';') && text.starts_with(char::is_uppercase);
        // A problem may be named in a warning as well.
        let mut seen = std::collections::HashSet::new();
        let statements = statements.filter(|text| is_sql(text) && seen.insert(*text));
        let statements: Vec<_> = statements.map(String::from).collect();
        self.run(&statements.join("\n"));
        statements
    }

    /// The name of the mirror's slot and publication.
    fn slot(&self) -> String {
        self.source
            .run("SELECT pubname FROM pg_publication")
            .remove(0)
    }
}

/// The tables that a run of the mirror copied.
fn copied(run: &Finished) -> String {
    let names = run.err.split("Copied table ").skip(1);
    let mut names = sorted(names.filter_map(|rest| rest.split(';').next()).collect());
    names.dedup();
    names.join(" ")
}

/// Tables of one shape, with the rows 1 and 2.
fn tables(names: &str) -> String {
    let table = |name| {
        format!(
            "CREATE TABLE {name} (id int PRIMARY KEY, a int, b varchar(5), c numeric(4,1));
             INSERT INTO {name} VALUES (1, 10, 'x', 1.5), (2, 20, 'y', 2.5);"
        )
    };
    names.split(' ').map(table).collect()
}

/// Each has two partitions, one with its columns in another order.
fn partitioned(names: &str) -> String {
    let table = |name| {
        format!(
            "CREATE TABLE {name} (id int PRIMARY KEY, a int, b text) PARTITION BY RANGE (id);
             CREATE TABLE {name}_0 PARTITION OF {name} FOR VALUES FROM (0) TO (10);
             CREATE TABLE {name}_1 (b text, a int, id int NOT NULL);
             ALTER TABLE {name} ATTACH PARTITION {name}_1 FOR VALUES FROM (10) TO (20);
             INSERT INTO {name} VALUES (1, 100, 'x'), (2, 200, 'y'), (11, 300, 'z');"
        )
    };
    names.split(' ').map(table).collect()
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}
