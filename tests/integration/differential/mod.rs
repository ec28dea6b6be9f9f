//! Random writes, ALTERs and queries, run on upfuse and on SQLite, must give the same rows.

mod expressions;
mod merge;
mod model;
mod statements;

use std::ops::Range;

use futures::executor::block_on;
use upfuse::Outcome;
use upfuse_storage::testing::seeds;

use self::model::{Counts, Model};
use self::statements::{Generator, Step};
use crate::support::{Client, temporary_database, text_rows};

/// One for each kind of primary key.
const DEFAULT_SEEDS: Range<u64> = 0..3;
const STEPS: usize = 40;

struct Trial {
    seed: u64,
    client: Client,
    model: Model,
    log: Vec<String>,
}

impl Trial {
    fn execute(&mut self, sql: &str) -> upfuse::Result<Option<Counts>> {
        self.log.push(format!("{sql};"));
        Ok(match block_on(self.client.0.execute(sql))? {
            Outcome::Written(report) => {
                Some([report.rows_added, report.rows_replaced, report.rows_deleted])
            }
            _ => None,
        })
    }

    fn require(&self, holds: bool, what: std::fmt::Arguments) {
        assert!(holds, "{}\nseed {}: {what}", self.log.join("\n"), self.seed);
    }

    fn compare(&mut self, query: &str) {
        let found = block_on(self.client.0.query(query)).map(|batches| {
            let mut rows: Vec<_> = text_rows(&batches)
                .iter()
                .map(|row| row.join(" "))
                .collect();
            rows.sort();
            rows
        });
        let expected = self.model.sorted_rows(query);
        let agrees = found.as_ref().is_ok_and(|found| *found == expected);
        self.require(
            agrees,
            format_args!("{query}\ngave {found:?}\nand not {expected:?}"),
        );
    }

    /// Says whether it was a write that changed rows.
    fn take(&mut self, step: Step) -> bool {
        match step {
            Step::Query(query) => self.compare(&query),
            Step::Plain { ours, theirs } => {
                let result = self.execute(&ours);
                self.require(result.is_ok(), format_args!("{result:?}"));
                self.model.run(&theirs);
            }
            Step::Write { ours, theirs } => {
                let (found, expected) = (self.execute(&ours), self.model.write(&theirs));
                let agrees = match (&found, expected) {
                    (Ok(found), Some(_)) => *found == expected,
                    (Err(error), None) => {
                        error.kind() == upfuse::ErrorKind::DuplicateKey
                            || error.to_string().contains("NOT NULL")
                    }
                    _ => false,
                };
                self.require(agrees, format_args!("gave {found:?}, and not {expected:?}"));
                self.compare("SELECT * FROM t");
                return expected.is_some_and(|counts| counts != [0; 3]);
            }
        }
        false
    }
}

#[test]
fn random_statements_give_the_rows_that_sqlite_gives() {
    let mut effective_writes = 0;
    for seed in seeds(DEFAULT_SEEDS) {
        let (database, _folder) = temporary_database();
        let mut generator = Generator::new(seed);
        let mut trial = Trial {
            seed,
            client: Client::of(&database),
            model: Model::new(generator.primary_key()),
            log: Vec::new(),
        };
        let mut steps = generator.beginning();
        steps.extend((0..STEPS).flat_map(|_| generator.steps()));
        for step in steps {
            effective_writes += usize::from(trial.take(step));
        }
        trial.compare("SELECT * FROM t");
        trial.client.run("CHECK TABLE t");
    }
    assert!(
        effective_writes > 3 * seeds(DEFAULT_SEEDS).count(),
        "the statements change too little to test much"
    );
}
