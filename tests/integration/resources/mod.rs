//! What statements take: memory, work as they grow, and work after they are cancelled.

mod allocations;
mod cancelling;
mod growth;
mod lists;
mod memory;
mod windows;

use tempfile::TempDir;
use upfuse::{Database, Options};

use crate::support::Client;

fn database_with_memory(mebibytes: u64) -> (Database, TempDir) {
    let folder = TempDir::new().unwrap();
    let mut options = Options::default();
    options.memory_limit = Some(mebibytes << 20);
    let database = Database::open_with(folder.path().to_str().unwrap(), options).unwrap();
    (database, folder)
}

/// Each thread of a query has batches in flight, so their number must not depend on the machine.
fn client_with_two_threads(database: &Database) -> Client {
    let mut client = Client::of(database);
    client.run("SET max_threads = 2");
    client
}

fn chain(count: usize, separator: &str, term: impl FnMut(usize) -> String) -> String {
    (0..count).map(term).collect::<Vec<_>>().join(separator)
}

/// The same table in upfuse and in SQLite.
struct Twins {
    ours: Client,
    theirs: rusqlite::Connection,
}

impl Twins {
    fn new(ours: Client, statements: &[&str]) -> Self {
        let theirs = rusqlite::Connection::open_in_memory().unwrap();
        let mut twins = Self { ours, theirs };
        for sql in statements {
            twins.ours.run(sql);
            twins.theirs.execute(sql, []).unwrap();
        }
        twins
    }

    /// For a query of integers.
    #[track_caller]
    fn compare(&mut self, sql: &str) {
        let mut query = self.theirs.prepare(sql).unwrap();
        let width = query.column_count();
        let rows = query.query_map([], |row| {
            let value = |at| row.get_unwrap::<_, Option<i64>>(at);
            let text = |at| value(at).map_or("NULL".to_owned(), |value| value.to_string());
            Ok(chain(width, " ", text))
        });
        let expected: Vec<_> = rows.unwrap().map(Result::unwrap).collect();
        let found = self.ours.run(sql);
        assert_eq!(found.len(), expected.len(), "{sql:.2000}");
        for (found, expected) in found.iter().zip(&expected) {
            assert_eq!(found, expected, "{sql:.2000}");
        }
    }
}
