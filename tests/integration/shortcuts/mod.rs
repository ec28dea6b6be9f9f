//! Each query gives the same rows with the shortcuts on and off, on tables whose blocks are masked,
//! overlap, and are older than some columns.

use fastrand::Rng;
use futures::executor::block_on;
use tempfile::TempDir;

use crate::support::{Client, temporary_database, text_rows};

mod groupings;
mod joins;
mod kernels;
mod scans;

/// The columns of a table that [`Pair::add_table`] makes. All but `id` have NULLs.
const COLUMNS: [&str; 11] = [
    "id", "few", "many", "price", "ratio", "tag", "note", "day", "ts", "flag", "late",
];

/// Two sessions of one database.
struct Pair {
    on: Client,
    off: Client,
    _folder: TempDir,
}

impl Pair {
    fn new() -> Self {
        let (database, _folder) = temporary_database();
        let (mut on, mut off) = (Client::of(&database), Client::of(&database));
        on.run("SET enable_auto_upkeep = 0");
        on.run("SET replace_strategy = 'mask'");
        off.run("SET enable_shortcuts = 0");
        Self { on, off, _folder }
    }

    /// Makes a table of about `rows` rows with [`COLUMNS`], whose keys lie between 0 and `rows`.
    /// The rows with the lowest and highest values are dead, so bounds say more than is so.
    fn add_table(&mut self, name: &str, rows: u32, rng: &mut Rng) {
        let cluster = ["", "", "CLUSTER BY (day)", "CLUSTER BY (tag, many)"][rng.usize(..4)];
        let block_rows = (rows / rng.u32(2..6)).max(2);
        self.on.run(&format!(
            "CREATE TABLE {name} (id BIGINT PRIMARY KEY, few SMALLINT, gone INT, many BIGINT,
             price DECIMAL(9, 2), ratio DOUBLE, tag STRING, note STRING, day DATE, ts TIMESTAMP,
             flag BOOLEAN) {cluster} row_per_block = {block_rows}"
        ));
        self.upsert(name, rows, 1, rng);
        self.upsert(name, rows, rng.u32(5..20), rng);
        for change in [
            "DROP COLUMN gone",
            "MODIFY COLUMN few INT",
            "MODIFY COLUMN price DECIMAL(12, 2)",
            "ADD COLUMN late INT DEFAULT 3",
        ] {
            self.on.run(&format!("ALTER TABLE {name} {change}"));
        }
        self.upsert(name, rows, rng.u32(5..20), rng);
        let some = rng.u32(..11);
        self.on.run(&format!(
            "UPDATE {name} SET late = nullif(id % 6, 5) WHERE id % 11 = {some}"
        ));
        let (from, edge) = (rng.u32(..rows), rows / 50);
        self.on.run(&format!(
            "DELETE FROM {name} WHERE id < {edge} OR id >= {rows} - {edge} OR many < 1 - {rows}
             OR price > 480 OR id BETWEEN {from} AND {from} + {rows} // 10"
        ));
    }

    /// Writes every `step`th key.
    fn upsert(&mut self, name: &str, rows: u32, step: u32, rng: &mut Rng) {
        let mut any = |count: u32| {
            let (factor, shift) = (rng.u32(1000..1_000_000), rng.u32(..1000));
            format!("((n + {shift}) * (n + 7) * {factor} % 1000003 % {count})")
        };
        let values = [
            format!("{} - 2", any(9)),
            format!("{} - {rows}", any(2 * rows)),
            format!("({} - 50000) * 0.01", any(100_000)),
            format!(
                "CASE {} WHEN 0 THEN 'NaN'::DOUBLE WHEN 1 THEN '-0.0'::DOUBLE \
                 WHEN 2 THEN '-inf'::DOUBLE ELSE ({} - 40)::DOUBLE / 4 END",
                any(40),
                any(80)
            ),
            format!(
                "CASE {} WHEN 0 THEN '' WHEN 1 THEN 'new' WHEN 2 THEN 'Über' \
                 WHEN 3 THEN 'waiting for the payment' WHEN 4 THEN 'waiting for the parcel' \
                 ELSE 'paid' END",
                any(7)
            ),
            format!("left(md5({}::STRING), 2 + {})", any(rows), any(30)),
            format!("DATE '1969-11-01' + {}::INT", any(200)),
            format!("to_timestamp((n - {rows} // 4) * 4000 + {})", any(5000)),
            format!("{} = 0", any(3)),
        ];
        let values = values.map(|value| format!("CASE WHEN {} > 0 THEN {value} END", any(13)));
        let (columns, first) = (COLUMNS[..10].join(", "), rng.u32(..step));
        self.on.run(&format!(
            "REPLACE INTO {name} ({columns}) SELECT n, {} FROM
             (SELECT number::BIGINT * {step} + {first} AS n FROM numbers({}))",
            values.join(", "),
            rows / step
        ));
    }

    /// For a query whose ORDER BY leaves no ties. Returns its rows.
    #[track_caller]
    fn same_in_order(&mut self, sql: &str) -> Vec<String> {
        self.compare(sql, |_| {})
    }

    /// Returns the rows, sorted as text.
    #[track_caller]
    fn same(&mut self, sql: &str) -> Vec<String> {
        self.compare(sql, |rows| rows.sort_unstable())
    }

    /// A query that fails without the shortcuts fails the test: generators write none.
    #[track_caller]
    fn compare(&mut self, sql: &str, order: impl Fn(&mut Vec<String>)) -> Vec<String> {
        let mut expected = self.off.run(sql);
        let found = block_on(self.on.0.query(sql));
        let found = found.unwrap_or_else(|error| panic!("only with shortcuts: {sql}: {error}"));
        let mut found: Vec<_> = text_rows(&found).iter().map(|row| row.join(" ")).collect();
        order(&mut expected);
        order(&mut found);
        let rows = 0..found.len().max(expected.len());
        if let Some(row) = rows
            .into_iter()
            .find(|&row| found.get(row) != expected.get(row))
        {
            panic!(
                "{sql}\ngives {} rows, and {} without shortcuts; row {row} is {:?} and {:?}",
                found.len(),
                expected.len(),
                found.get(row),
                expected.get(row)
            );
        }
        found
    }
}
