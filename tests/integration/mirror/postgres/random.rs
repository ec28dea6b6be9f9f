//! Random schema changes between writes, with the mirror stopped or running.
//!
//! Names and types repeat, so that different histories give the same Relation messages. Statements
//! that do not fit a table as it is fail, and change nothing.

use fastrand::Rng;
use upfuse_storage::testing::seeds;

use super::*;

const TABLES: usize = 18;
const ROUNDS: usize = 4;
const STEPS_PER_TABLE: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Keyed,
    Keyless,
    Ranges,
    KeylessLists,
}

struct Table {
    name: String,
    shape: Shape,
    /// Gets only changes that the mirror must follow without a copy.
    is_calm: bool,
}

struct Generator {
    random: Rng,
    version: u32,
    publication: String,
    next_name: u32,
}

impl Table {
    fn new(number: usize) -> Self {
        let shapes = [
            Shape::Keyed,
            Shape::Ranges,
            Shape::Keyless,
            Shape::KeylessLists,
        ];
        Self {
            name: format!("t{number}"),
            shape: shapes[number % 4],
            is_calm: number < 6,
        }
    }

    fn create(&self) -> String {
        let t = &self.name;
        let full = |table: &str| format!("ALTER TABLE {table} REPLICA IDENTITY FULL;");
        let definition = match self.shape {
            Shape::Keyed => "(id int PRIMARY KEY, a int, b int);".into(),
            Shape::Keyless => format!("(id int, a int, b int); {}", full(t)),
            Shape::Ranges => format!(
                "(id int PRIMARY KEY, a int, b int) PARTITION BY RANGE (id);
                 CREATE TABLE {t}_p0 PARTITION OF {t} FOR VALUES FROM (0) TO (4);
                 CREATE TABLE {t}_p1 (b int, a int, id int NOT NULL);
                 ALTER TABLE {t} ATTACH PARTITION {t}_p1 FOR VALUES FROM (4) TO (8);
                 CREATE TABLE {t}_p3 PARTITION OF {t} DEFAULT;"
            ),
            Shape::KeylessLists => format!(
                "(id int, a int, b int) PARTITION BY LIST (id);
                 CREATE TABLE {t}_p0 PARTITION OF {t} FOR VALUES IN (0, 1, 2, 3);
                 CREATE TABLE {t}_p3 PARTITION OF {t} DEFAULT; {} {}",
                full(&format!("{t}_p0")),
                full(&format!("{t}_p3")),
            ),
        };
        format!(
            "CREATE TABLE {t} {definition} INSERT INTO {t} SELECT n, n, n FROM generate_series(0, 14, 2) n;"
        )
    }

    fn is_partitioned(&self) -> bool {
        matches!(self.shape, Shape::Ranges | Shape::KeylessLists)
    }
}

impl Generator {
    /// Each line is a transaction.
    fn step(&mut self, table: &Table) -> String {
        match self.random.u8(..12) {
            0..2 if table.is_partitioned() => self.repartition(table),
            2..4 if table.is_calm => self.followed_change(table),
            2..4 => self.column_change(table),
            4 if !table.is_calm && self.random.u8(..3) == 0 => self.rare_change(table),
            _ => self.write(&table.name),
        }
    }

    fn write(&mut self, t: &str) -> String {
        let (id, other) = (self.random.u8(..16), self.random.u8(..16));
        let (column, value) = (self.random.char('a'..='c'), self.random.u8(..100));
        match self.random.u8(..9) {
            0..3 => format!("INSERT INTO {t} (id) VALUES ({id})"),
            3 => format!("DELETE FROM {t} WHERE id = {id}"),
            4 => format!("UPDATE {t} SET id = {other} WHERE id = {id}"),
            // Large enough to be stored apart, if the column is text.
            5 => format!(
                "UPDATE {t} SET {column} = (SELECT string_agg(md5(n::text), '') \
                 FROM generate_series({value}, 300) n) WHERE id <= {id}"
            ),
            _ => format!("UPDATE {t} SET {column} = '{value}' WHERE id % 3 = {id} % 3"),
        }
    }

    fn followed_change(&mut self, table: &Table) -> String {
        let (t, value) = (&table.name, self.random.u16(..));
        self.next_name += 1;
        let [a, b] = [(); 2].map(|()| self.random.char('a'..='c'));
        match self.random.u8(..4) {
            0 => format!(
                "ALTER TABLE {t} ADD c{} int DEFAULT {value}",
                self.next_name
            ),
            1 => format!("ALTER TABLE {t} ADD c text DEFAULT 'x'"),
            2 => format!("ALTER TABLE {t} RENAME {a} TO {b}"),
            _ => format!("CREATE INDEX ON {t} (id)\nANALYZE {t}"),
        }
    }

    fn column_change(&mut self, table: &Table) -> String {
        let (t, value) = (&table.name, self.random.u8(..100));
        let [a, b] = [(); 2].map(|()| self.random.char('a'..='c'));
        let kinds = [
            "int",
            "int",
            "text",
            "varchar(9)",
            "numeric(5,1)",
            "numeric(9,1)",
            "mood",
        ];
        let kind = self.random.choice(kinds).unwrap();
        let change = match self.random.u8(..10) {
            0..2 => format!("ADD {a} {kind} DEFAULT '{value}'"),
            2 => format!("ADD {a} {kind}"),
            3..5 => format!("DROP {a}"),
            5..8 => format!("RENAME {a} TO {b}"),
            8 => format!("ALTER {a} TYPE {kind}"),
            _ => format!("ALTER {a} SET DEFAULT '{value}'"),
        };
        match self.random.u8(..4) {
            0 => format!(
                "{}; ALTER TABLE {t} {change}; {}",
                self.write(t),
                self.write(t)
            ),
            _ => format!("ALTER TABLE {t} {change}"),
        }
    }

    fn rare_change(&mut self, table: &Table) -> String {
        let (t, a, value) = (
            &table.name,
            self.random.char('a'..='c'),
            self.random.u8(..100),
        );
        let (write, alter) = (
            self.write(t),
            format!("ALTER PUBLICATION {}", self.publication),
        );
        let other = self.random.u8(..100);
        match self.random.u8(..12) {
            0 => format!("ALTER TABLE {t} ALTER {a} TYPE int USING {a}::int + 1"),
            1 => format!("ALTER TABLE {t} ADD {a} int DEFAULT random() * 9"),
            2 => format!("TRUNCATE {t}\n{write}"),
            3 => format!("VACUUM FULL {t}"),
            4 => format!("{alter} DROP TABLE {t}\n{write}\n{alter} ADD TABLE {t}"),
            5 => format!(
                "ALTER TABLE {t} RENAME TO aside\n{}\nALTER TABLE aside RENAME TO {t}",
                self.write("aside")
            ),
            6 => format!(
                "ALTER TABLE {t} SET SCHEMA other\n{}\nALTER TABLE other.{t} SET SCHEMA public",
                self.write(&format!("other.{t}"))
            ),
            7 => format!(
                "ALTER TYPE mood RENAME VALUE '{value}' TO 'x'; ALTER TYPE mood RENAME VALUE '{other}' TO '{value}'; \
                 ALTER TYPE mood RENAME VALUE 'x' TO '{other}'"
            ),
            8 if table.shape == Shape::Keyed => format!(
                "ALTER TABLE {t} REPLICA IDENTITY FULL, DROP CONSTRAINT {t}_pkey; UPDATE {t} SET id = 15 - id; \
                 ALTER TABLE {t} ADD PRIMARY KEY (id), REPLICA IDENTITY DEFAULT"
            ),
            9 if self.version >= 18 => {
                format!("ALTER TABLE {t} ADD {a} int GENERATED ALWAYS AS (id + {value}) STORED")
            }
            10 if self.version >= 18 => {
                format!("ALTER TABLE {t} ALTER {a} SET EXPRESSION AS (id - {value})")
            }
            _ => format!(
                "DROP TABLE {t}; DROP TABLE IF EXISTS {t}_p0, {t}_p1, {t}_p2, {t}_p3; {}",
                table.create().replace('\n', " ")
            ),
        }
    }

    /// A calm table keeps its first partition, so that some rows always stay.
    fn repartition(&mut self, table: &Table) -> String {
        let (t, number) = (&table.name, self.random.u8(u8::from(table.is_calm)..4));
        let (p, low) = (format!("{t}_p{number}"), number * 4);
        let bound = match table.shape {
            _ if number == 3 => "DEFAULT".into(),
            Shape::Ranges => format!("FOR VALUES FROM ({low}) TO ({})", low + 4),
            _ => format!(
                "FOR VALUES IN ({low}, {}, {}, {})",
                low + 1,
                low + 2,
                low + 3
            ),
        };
        let identity = match table.shape {
            Shape::Ranges => String::new(),
            _ => format!("ALTER TABLE {p} REPLICA IDENTITY FULL;"),
        };
        let (attach, write) = (
            format!("ALTER TABLE {t} ATTACH PARTITION {p} {bound}"),
            self.write(&p),
        );
        let make_room =
            format!("DROP TABLE IF EXISTS {p}; DELETE FROM {t} WHERE id / 4 = {number};");
        match self.random.u8(..8) {
            0 => format!("DROP TABLE {p}"),
            1 => format!("ALTER TABLE {t} DETACH PARTITION {p}\n{write}"),
            2 => format!("ALTER TABLE {t} DETACH PARTITION {p}\n{write}\n{attach}"),
            3 => format!(
                "{make_room} CREATE TABLE {p} PARTITION OF {t} {bound}; {identity}\n{write}"
            ),
            4 | 5 => format!(
                "{make_room} CREATE TABLE {p} (LIKE {t} INCLUDING ALL); {identity} \
                 INSERT INTO {p} (id) VALUES ({low}), ({low} + 1)\n{attach}\n{write}"
            ),
            6 => format!("TRUNCATE {p}\n{write}"),
            _ => format!("ALTER TABLE {p} SET UNLOGGED; {write}; ALTER TABLE {p} SET LOGGED"),
        }
    }
}

fn stays_exact(version: u32, seed: u64) {
    eprintln!("UPFUSE_TEST_SEED={seed}");
    let tables: Vec<_> = (0..TABLES).map(Table::new).collect();
    let labels: Vec<_> = (0..100).map(|n| format!("'{n}'")).collect();
    let mut sql = format!(
        "CREATE SCHEMA other; CREATE TYPE mood AS ENUM ({});",
        labels.join(", ")
    );
    sql.extend(tables.iter().map(Table::create));
    let pair = Pair::on(Postgres::shared_with(version), &sql);
    pair.replica.catch_up();
    let mut generator = Generator {
        random: Rng::with_seed(seed),
        version,
        publication: pair.slot(),
        next_name: 0,
    };
    let mut session = pair.source.session();
    let (mut altered, mut followed) = (0, 0);
    for round in 0..ROUNDS {
        let mut running = (round % 2 == 1).then(|| pair.replica.start(&["--batch-age", "0.01"]));
        running
            .iter_mut()
            .for_each(|it| it.says("Following the log"));
        let mut history = vec![Vec::new(); TABLES];
        for step in 0..TABLES * STEPS_PER_TABLE {
            for line in generator.step(&tables[step % TABLES]).lines() {
                if session.try_run(line).is_ok() {
                    history[step % TABLES].push(line.to_owned());
                }
            }
        }
        let earlier = running.map(|it| it.stop().succeeds(&[]));
        let runs: Vec<_> = earlier
            .into_iter()
            .chain([pair.replica.catch_up()])
            .collect();
        let said: String = runs.iter().map(|run| &*run.err).collect();
        let verified = pair.replica.verify(&[]);
        assert_eq!(
            verified.status,
            Some(0),
            "{verified:?}\n{said}\n{history:#?}"
        );
        for (table, history) in tables.iter().zip(&history) {
            let is_copied = said.contains(&format!("Copied table {};", table.name));
            // The copy of another table may end just where a partition cannot be read.
            let must_follow = table.is_calm && !(table.is_partitioned() && round % 2 == 1);
            assert!(
                !(is_copied && must_follow),
                "{}: {said}\n{history:#?}",
                table.name
            );
            if history.iter().any(|line| line.contains("TABLE")) {
                altered += 1;
                followed += usize::from(!is_copied);
            }
        }
    }
    assert!(altered > TABLES * ROUNDS / 2, "{altered}");
    assert!(followed > altered / 2, "{followed} of {altered}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn random_ddl_and_writes_end_exact_and_mostly_without_a_copy_on_18() {
    seeds(1..2).for_each(|seed| stays_exact(18, seed));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn random_ddl_and_writes_end_exact_and_mostly_without_a_copy_on_15() {
    seeds(2..3).for_each(|seed| stays_exact(15, seed));
}
