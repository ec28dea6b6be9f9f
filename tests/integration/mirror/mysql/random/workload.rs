//! Makes up statements from what the catalog holds. The server refuses some, which is fine.

use fastrand::Rng;

use super::super::{Brand, MySqlClient};

/// Types in families, each of which holds all values of those before it, and values for them.
const FAMILIES: &[(&[&str], &[&str])] = &[
    (
        &["tinyint", "smallint", "int", "bigint"],
        &["0", "1", "-7", "100", "70000"],
    ),
    (
        &["tinyint unsigned", "int unsigned", "bigint unsigned"],
        &["0", "3", "200"],
    ),
    (
        &["decimal(5,2)", "decimal(20,2)", "decimal(38,2)"],
        &["0", "1.25", "-99.5"],
    ),
    (&["float", "double"], &["0", "0.1", "-1e10"]),
    (
        &["char(4)", "varchar(9)", "varchar(300)", "mediumtext"],
        &["''", "'a'", "'A '", "'é'", "'12'"],
    ),
    (&["varbinary(4)", "blob"], &["''", "X'00FF'", "'a'"]),
    (
        &[
            "enum('a','b')",
            "enum('c','b','a')",
            "enum('c','b','a','d')",
        ],
        &["'a'", "'b'"],
    ),
    (
        &["set('a','b')", "set('a','x','b')"],
        &["''", "'a,b'", "'b'"],
    ),
    (&["bit(3)", "bit(40)"], &["b'101'", "0"]),
    (
        &["datetime", "datetime(3)", "datetime(6)"],
        &["'2020-02-29 01:02:03'", "'1999-12-31 23:59:59.678'"],
    ),
    (
        &["timestamp", "timestamp(6)"],
        &["'2020-11-01 05:30:00'", "'2001-01-01 00:00:00.5'"],
    ),
    (&["date"], &["'2020-02-29'", "'1000-01-01'"]),
    (&["time(2)"], &["'-30:00:00.5'", "'01:02:03'"]),
    (&["json"], &["'[1, 2.5]'", "'{\"b\": null, \"a\": \"é\"}'"]),
];
/// The families before this one can be in a key whatever a lax `sql_mode` puts into them.
const FIRST_DATE_FAMILY: usize = 9;
const ACTIONS: [&str; 4] = ["CASCADE", "CASCADE", "SET NULL", "RESTRICT"];
const PARTITIONS: &str = "PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (10),
    PARTITION p1 VALUES LESS THAN (20), PARTITION p2 VALUES LESS THAN MAXVALUE)";
const MAX_TABLES: usize = 8;

pub struct Workload {
    client: MySqlClient,
    brand: Brand,
    /// A database that is not mirrored.
    away: String,
    random: Rng,
    names: u32,
}

struct Column {
    name: String,
    /// Its family, and its place in it.
    kind: (usize, usize),
    is_indexed: bool,
}

impl Workload {
    pub fn new(mut client: MySqlClient, brand: Brand, database: &str, seed: u64) -> Self {
        let away = format!("{database}_away");
        client.run(&format!(
            "CREATE DATABASE {away}; ALTER DATABASE {database} CHARSET utf8mb4"
        ));
        let mut workload = Self {
            client,
            brand,
            away,
            random: Rng::with_seed(seed),
            names: 0,
        };
        while workload.tables().len() < MAX_TABLES - 2 {
            let sql = workload.create();
            workload.run(&sql);
        }
        workload
    }

    pub fn tables(&mut self) -> Vec<String> {
        self.client.run("SHOW TABLES")
    }

    pub fn end(mut self) {
        let database = self.client.run("SELECT DATABASE()").remove(0);
        self.client.run(&format!(
            "SET foreign_key_checks = 0; DROP DATABASE {database}; DROP DATABASE {}",
            self.away
        ));
    }

    /// Returns whether the server took the statement.
    pub fn step(&mut self) -> bool {
        let tables = self.tables();
        let table = self.pick(&tables).clone();
        let sql = match self.random.u8(..100) {
            0..55 => self.write(&table),
            55..62 => {
                let other = self.pick(&tables).clone();
                let [a, b, c] = [&table, &other, &table].map(|table| self.write(table));
                format!(
                    "BEGIN; {a}; SAVEPOINT s; {b}; {} s; {c}; COMMIT",
                    self.pick(&["ROLLBACK TO", "RELEASE SAVEPOINT"])
                )
            }
            62..80 => {
                let clauses: Vec<_> = (0..self.random.u8(1..3))
                    .map(|_| self.clause(&table))
                    .collect();
                format!("ALTER TABLE {table} {}", clauses.join(", "))
            }
            80..84 => format!("ALTER TABLE {table} {}", self.rewriting_clause(&table)),
            84..92 => self.table_statement(&table, &tables),
            92..95 => self.foreign_key(&table, &tables),
            _ => self.setting(&table),
        };
        self.run(&sql)
    }

    fn run(&mut self, sql: &str) -> bool {
        let outcome = self.client.try_run(sql);
        println!(
            "{sql}; -- {}",
            outcome.as_ref().err().map_or("", |error| error)
        );
        if outcome.is_err() {
            self.client.run(
                "COMMIT; SET binlog_row_image = FULL, binlog_format = ROW, foreign_key_checks = 1",
            );
        }
        outcome.is_ok()
    }

    fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.random.usize(..choices.len())]
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    /// Those that can be written, but for the first `id` and the reference `p`.
    fn columns(&mut self, table: &str) -> Vec<Column> {
        let rows = self.client.run(&format!(
            "SELECT column_name, column_key <> '', column_type FROM information_schema.columns
             WHERE table_schema = DATABASE() AND table_name = '{table}' AND column_name LIKE 'c%'
             ORDER BY ordinal_position"
        ));
        let parse = |row: String| {
            let [name, is_indexed, printed] = row.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                panic!("{row}");
            };
            // MariaDB prints an integer's width, and JSON as LONGTEXT.
            let printed = match printed.split_once("int(") {
                Some((size, rest)) => format!("{size}int{}", rest.split_once(')').unwrap().1),
                None => printed.replace("longtext", "json"),
            };
            let place = |(family, (types, _)): (usize, &(&[&str], _))| {
                Some((family, types.iter().position(|it| *it == printed)?))
            };
            let kind = FAMILIES
                .iter()
                .enumerate()
                .find_map(place)
                .unwrap_or((4, 3));
            Column {
                name: name.into(),
                kind,
                is_indexed: is_indexed == "1",
            }
        };
        rows.into_iter().map(parse).collect()
    }

    fn column(&mut self, table: &str) -> Column {
        let mut columns = self.columns(table);
        self.random.shuffle(&mut columns);
        columns.pop().unwrap_or(Column {
            name: "c0".into(),
            kind: (0, 0),
            is_indexed: false,
        })
    }

    fn new_column(&mut self) -> String {
        let (types, values) = self.pick(FAMILIES);
        let (name, kind) = (self.name("c"), self.pick(types));
        match self.random.u8(..4) {
            0 if !kind.contains(['j', 'x']) && *kind != "blob" => {
                format!("{name} {kind} NULL DEFAULT {}", values[0])
            }
            1 if kind.contains("char") => format!("{name} {kind} CHARSET latin1"),
            _ => format!("{name} {kind} NULL"),
        }
    }

    fn create(&mut self) -> String {
        let name = self.name("t");
        let columns: Vec<_> = (0..self.random.u8(1..4))
            .map(|_| self.new_column())
            .collect();
        let (key, options) = *self.pick(&[
            ("PRIMARY KEY", ""),
            ("PRIMARY KEY", ""),
            ("PRIMARY KEY", "CHARSET latin1"),
            ("PRIMARY KEY", PARTITIONS),
            ("NOT NULL UNIQUE", ""),
            ("", ""),
            ("", ""),
        ]);
        let setting = match self.brand {
            Brand::MariaDb => String::new(),
            _ => format!(
                "SET sql_generate_invisible_primary_key = {};",
                self.random.u8(..2)
            ),
        };
        let generated = self.pick(&[
            "",
            "",
            "",
            ", g INT AS (p + 1) VIRTUAL",
            ", g BIGINT AS (id * 2) STORED",
        ]);
        format!(
            "{setting} CREATE TABLE {name} (id INT {key}, p INT, {}{generated}) {options};
             INSERT INTO {name} (id, p) VALUES (1, 1), (2, 1), (3, 2), (12, 3), (25, 12)",
            columns.join(", ")
        )
    }

    fn write(&mut self, table: &str) -> String {
        let (id, other) = (
            self.random.u8(..30),
            *self.pick(&["1", "2", "3", "12", "NULL"]),
        );
        let mut assignments = format!("p = {other}");
        for column in self.columns(table) {
            if self.random.bool() {
                let value = if self.random.u8(..6) == 0 {
                    &"NULL"
                } else {
                    self.pick(FAMILIES[column.kind.0].1)
                };
                assignments += &format!(", {} = {value}", column.name);
            }
        }
        match self.random.u8(..10) {
            0..3 => format!(
                "INSERT INTO {table} SET id = {id}, {assignments} ON DUPLICATE KEY UPDATE {assignments}"
            ),
            3..5 => format!("REPLACE INTO {table} SET id = {id}, {assignments}"),
            5..7 => format!("UPDATE {table} SET {assignments} WHERE id % 3 = {id} % 3"),
            7 => format!("UPDATE IGNORE {table} SET id = {id} WHERE id = {other}"),
            8 => format!("DELETE FROM {table} WHERE id % 7 = {id} % 7"),
            _ => format!("DELETE FROM {table} WHERE id >= {other} ORDER BY id LIMIT 1"),
        }
    }

    fn place(&mut self, table: &str) -> String {
        match self.random.u8(..4) {
            0 => "FIRST".into(),
            1 => format!("AFTER {}", self.column(table).name),
            _ => String::new(),
        }
    }

    /// One that mostly keeps the table's values.
    fn clause(&mut self, table: &str) -> String {
        let Column {
            name,
            kind: (family, at),
            ..
        } = self.column(table);
        let types = FAMILIES[family].0;
        let wider = self.pick(&types[at..]);
        match self.random.u8(..12) {
            0..3 => format!("ADD {} {}", self.new_column(), self.place(table)),
            3..5 => format!("DROP {name}"),
            5 => format!("RENAME COLUMN {name} TO {}", self.name("c")),
            6 => format!(
                "CHANGE {name} {} {wider} NULL {}",
                self.name("c"),
                self.place(table)
            ),
            7 => format!("MODIFY {name} {wider} NULL {}", self.place(table)),
            8 => format!("ALTER {name} SET DEFAULT {}", self.pick(FAMILIES[family].1)),
            9 => format!("ADD INDEX ({name})"),
            10 => format!("MODIFY p INT {}", self.place(table)),
            _ => self
                .pick(&[
                    "FORCE",
                    "ALGORITHM = COPY",
                    "CHARSET latin1",
                    "CONVERT TO CHARACTER SET utf8mb4",
                ])
                .to_string(),
        }
    }

    fn rewriting_clause(&mut self, table: &str) -> String {
        let Column {
            name,
            kind: (family, at),
            is_indexed,
        } = self.column(table);
        let can_be_key = family < FIRST_DATE_FAMILY;
        match self.random.u8(..9) {
            0 | 1 => {
                let families = if is_indexed {
                    &FAMILIES[..FIRST_DATE_FAMILY]
                } else {
                    FAMILIES
                };
                let types = self.pick(families).0;
                format!("MODIFY {name} {} NULL", self.pick(types))
            }
            2 => format!("MODIFY {name} {} NOT NULL", FAMILIES[family].0[at]),
            3 => format!("ADD {} DATETIME DEFAULT NOW()", self.name("c")),
            4 => "DROP PRIMARY KEY".into(),
            5 if can_be_key => format!("DROP PRIMARY KEY, ADD PRIMARY KEY (id, {name})"),
            6 if can_be_key => format!("ADD UNIQUE ({name})"),
            7 => format!("RENAME TO {}, {}", self.name("t"), self.clause(table)),
            _ => "ADD PRIMARY KEY (id)".into(),
        }
    }

    fn table_statement(&mut self, table: &str, tables: &[String]) -> String {
        let (other, new, away) = (self.pick(tables), self.name("t"), self.away.clone());
        let partition = self.random.u8(..3);
        match self.random.u8(..14) {
            0..3 if tables.len() >= MAX_TABLES => format!("DROP TABLE {table}"),
            0 => self.create(),
            1 => format!("CREATE TABLE {new} LIKE {table}; INSERT INTO {new} (id) SELECT id FROM {table}"),
            2 => format!("CREATE TABLE {new} AS SELECT id, p, {} FROM {table}", self.column(table).name),
            3 => format!("RENAME TABLE {table} TO {new}"),
            4 => format!("RENAME TABLE {table} TO {new}, {other} TO {table}, {new} TO {other}"),
            5 => format!("RENAME TABLE {table} TO {away}.{new}, {away}.{new} TO {new}"),
            6 => format!("TRUNCATE {table}"),
            7 => format!("OPTIMIZE TABLE {table}"),
            8 | 9 => format!("ALTER TABLE {table} {PARTITIONS}"),
            10 => format!("ALTER TABLE {table} {PARTITIONS}; ALTER TABLE {table} TRUNCATE PARTITION p{partition}"),
            11 => format!("ALTER TABLE {table} DROP PARTITION p{}", partition % 2),
            _ => format!(
                "ALTER TABLE {table} {PARTITIONS}; CREATE TABLE {away}.{new} LIKE {table};
                 ALTER TABLE {away}.{new} REMOVE PARTITIONING; INSERT INTO {away}.{new} (id) VALUES ({partition}5);
                 ALTER TABLE {table} EXCHANGE PARTITION p{partition} WITH TABLE {away}.{new}"
            ),
        }
    }

    fn foreign_key(&mut self, table: &str, tables: &[String]) -> String {
        let keys = self.client.run(&format!(
            "SELECT constraint_name FROM information_schema.referential_constraints
             WHERE constraint_schema = DATABASE() AND table_name = '{table}' ORDER BY 1"
        ));
        if let Some(key) = keys.first() {
            return format!("ALTER TABLE {table} DROP FOREIGN KEY `{key}`");
        }
        let parent = self.pick(tables);
        format!(
            "UPDATE {table} SET p = NULL WHERE p NOT IN (SELECT id FROM (SELECT DISTINCT id FROM {parent}) ids);
             ALTER TABLE {table} ADD FOREIGN KEY (p) REFERENCES {parent} (id) ON DELETE {} ON UPDATE {}",
            self.pick(&ACTIONS),
            self.pick(&ACTIONS)
        )
    }

    fn setting(&mut self, table: &str) -> String {
        let during = |name: &str, value: &str, write: String| {
            format!("SET {name} = {value}; {write}; SET {name} = DEFAULT")
        };
        match self.random.u8(..10) {
            0..3 => during("binlog_row_image", "MINIMAL", self.write(table)),
            3 => during("binlog_row_image", "NOBLOB", self.write(table)),
            4 => during("binlog_format", "STATEMENT", self.write(table)),
            5 => format!(
                "SET foreign_key_checks = 0; {}; SET foreign_key_checks = 1",
                self.write(table)
            ),
            6 => format!(
                "SET time_zone = '{}'",
                self.pick(&["+00:00", "+09:00", "-03:30"])
            ),
            7 => "FLUSH BINARY LOGS".into(),
            _ => format!("SET sql_mode = {}", self.pick(&["''", "DEFAULT"])),
        }
    }
}
