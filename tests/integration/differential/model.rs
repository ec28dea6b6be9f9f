//! The expected results. SQLite has no MERGE and checks keys row by row, so a write is given as
//! queries for the rows to remove and to add, and keys are checked at its end.

use rusqlite::Connection;
use rusqlite::types::Value;

/// Rows added, changed and deleted.
pub type Counts = [u64; 3];

/// A write on table `t`. All of its queries read the rows from before it.
#[derive(Default)]
pub struct Write {
    /// The write is an error if one of these gives a row.
    pub refusals: Vec<String>,
    /// Each gives `rowid`s.
    pub removed: Vec<String>,
    /// Each gives rows of the table, after a flag for those that take the place of a removed one.
    pub added: Vec<String>,
}

pub struct Model {
    sqlite: Connection,
    primary_key: &'static [&'static str],
}

impl Model {
    pub fn new(primary_key: &'static [&'static str]) -> Self {
        let sqlite = Connection::open_in_memory().unwrap();
        Self {
            sqlite,
            primary_key,
        }
    }

    pub fn run(&self, statements: &str) {
        let result = self.sqlite.execute_batch(statements);
        result.unwrap_or_else(|error| panic!("{statements}: {error}"));
    }

    fn rows(&self, query: &str) -> Vec<Vec<Value>> {
        let prepared = self.sqlite.prepare(query);
        let mut prepared = prepared.unwrap_or_else(|error| panic!("{query}: {error}"));
        let width = prepared.column_count();
        let rows = prepared.query_map([], |row| (0..width).map(|column| row.get(column)).collect());
        rows.unwrap().map(Result::unwrap).collect()
    }

    pub fn sorted_rows(&self, query: &str) -> Vec<String> {
        let text = |value: &Value| match value {
            Value::Null => "NULL".to_owned(),
            Value::Integer(number) => number.to_string(),
            Value::Text(text) => text.clone(),
            other => panic!("{query} gave {other:?}"),
        };
        let line = |row: &Vec<Value>| row.iter().map(text).collect::<Vec<_>>().join(" ");
        let mut rows: Vec<_> = self.rows(query).iter().map(line).collect();
        rows.sort();
        rows
    }

    /// `None` if the write must fail; it then changes nothing.
    pub fn write(&self, write: &Write) -> Option<Counts> {
        let all = |queries: &[String]| -> Vec<_> {
            queries.iter().flat_map(|query| self.rows(query)).collect()
        };
        if !all(&write.refusals).is_empty() {
            return None;
        }
        let (removed, added) = (all(&write.removed), all(&write.added));
        self.run("SAVEPOINT write");
        let remove = |row: &Vec<Value>| {
            self.sqlite
                .execute("DELETE FROM t WHERE rowid = ?", [&row[0]])
        };
        let removed: usize = removed.iter().map(|row| remove(row).unwrap()).sum();
        for row in &added {
            let insert = format!(
                "INSERT INTO t VALUES ({})",
                vec!["?"; row.len() - 1].join(", ")
            );
            self.sqlite
                .execute(&insert, rusqlite::params_from_iter(&row[1..]))
                .unwrap();
        }
        if self.breaks_primary_key() {
            self.run("ROLLBACK TO write; RELEASE write");
            return None;
        }
        self.run("RELEASE write");
        let changed = added
            .iter()
            .filter(|row| row[0] == Value::Integer(1))
            .count();
        Some([added.len() - changed, changed, removed - changed].map(|count| count as u64))
    }

    fn breaks_primary_key(&self) -> bool {
        let (key, nulls) = (
            self.primary_key.join(", "),
            self.primary_key.join(" IS NULL OR "),
        );
        let query =
            format!("SELECT 1 FROM t GROUP BY {key} HAVING count(*) > 1 OR {nulls} IS NULL");
        !self.primary_key.is_empty() && !self.rows(&query).is_empty()
    }
}
