//! Databases that nobody else sees, and that go with their handle.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::Database;
use crate::Result;
use crate::maintain::vacuum::VacuumRequest;
use crate::store::ScratchFiles;
use crate::transaction::Transaction;

/// Less history than this is not worth a VACUUM.
const SLACK_BYTES: u64 = 256 << 10;

/// A database for temporary tables. It syncs nothing, keeps no history, and frees its space once
/// it and its transactions are dropped.
pub struct Scratch {
    database: Database,
    files: Arc<ScratchFiles>,
    /// What the last VACUUM left.
    live_bytes: AtomicU64,
}

impl Database {
    /// An empty scratch database, which shares this one's cache and memory limit.
    pub fn scratch(&self) -> Result<Scratch> {
        let (store, files) = self.store.scratch()?;
        Ok(Scratch {
            database: Self::on(store),
            files,
            live_bytes: AtomicU64::new(0),
        })
    }

    /// An empty file that has no name, and so goes with the process, however that ends.
    pub fn unnamed_file(&self) -> Result<File> {
        self.store.unnamed_file()
    }
}

impl Scratch {
    /// Begins a transaction at the newest commit.
    pub fn begin(&self) -> Result<Transaction> {
        self.database.begin_at_known_commit()
    }

    /// Commits, and frees the history whenever the files have grown by half.
    pub fn commit(&self, transaction: Transaction) -> Result<()> {
        transaction.commit()?;
        // It holds its snapshot against VACUUM.
        drop(transaction);
        if self.bytes() > self.live_bytes.load(Relaxed) * 3 / 2 + SLACK_BYTES {
            let request = VacuumRequest {
                force: true,
                // A retention of zero would also rewrite blocks, to erase their dead rows.
                ..VacuumRequest::retaining(Duration::from_micros(1))
            };
            // The commit stands without it.
            let _ = self.database.vacuum(&request);
            self.live_bytes.store(self.bytes(), Relaxed);
        }
        Ok(())
    }

    /// The space that its files take.
    pub fn bytes(&self) -> u64 {
        self.files.bytes()
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
    use arrow::datatypes::Int64Type;

    use super::*;
    use crate::replace::{WriteMode, WriteRequest};
    use crate::scan::{ScanColumn, ScanRequest};
    use crate::transaction::TableState;
    use crate::{ColumnDefinition, ColumnType, TableDefinition};

    const ROWS: i64 = 20_000;

    fn with_table(database: &Database) -> Scratch {
        let scratch = database.scratch().unwrap();
        let columns = ["id", "n"].map(|name| ColumnDefinition::new(name, ColumnType::Int64));
        let definition = TableDefinition::new(columns.into()).with_primary_key(&["id"]);
        let transaction = scratch.begin().unwrap();
        transaction.create_table(&"t".into(), &definition).unwrap();
        scratch.commit(transaction).unwrap();
        scratch
    }

    /// Gives every row a value that does not compress, and returns the values.
    fn overwrite(scratch: &Scratch, seed: u64) -> Vec<i64> {
        let mut random = fastrand::Rng::with_seed(seed);
        let values: Vec<_> = (0..ROWS).map(|_| random.i64(..)).collect();
        let column = |values: Vec<_>| Arc::new(Int64Array::from(values)) as ArrayRef;
        let columns = [("id", (0..ROWS).collect()), ("n", values.clone())];
        let batch = RecordBatch::try_from_iter(columns.map(|(name, it)| (name, column(it))));
        let request = WriteRequest {
            mode: WriteMode::Replace { keys: Vec::new() },
            ..WriteRequest::default()
        };
        let (transaction, mut input) = (
            scratch.begin().unwrap(),
            [Ok(batch.unwrap().into())].into_iter(),
        );
        transaction
            .write(&"t".into(), &request, &mut input)
            .unwrap();
        scratch.commit(transaction).unwrap();
        values
    }

    fn table(scratch: &Scratch) -> TableState {
        scratch.begin().unwrap().table(&"t".into()).unwrap()
    }

    fn values(table: &TableState) -> Vec<i64> {
        let request = ScanRequest {
            columns: vec![ScanColumn::Column(1)],
            keys: None,
            predicate: None,
        };
        let (plan, mut values) = (table.plan_scan(&request).unwrap(), Vec::new());
        for batch in (0..plan.parts()).flat_map(|part| plan.read(part).unwrap()) {
            values.extend(
                batch
                    .unwrap()
                    .column(0)
                    .as_primitive::<Int64Type>()
                    .values(),
            );
        }
        values
    }

    #[test]
    fn history_is_freed_unless_it_is_being_read_and_the_folder_stays_empty() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::open(folder.path().to_str().unwrap()).unwrap();
        let (scratch, other) = (with_table(&database), with_table(&database));
        let (first, others) = (overwrite(&scratch, 0), overwrite(&other, 100));
        let (one_copy, reader) = (scratch.bytes(), table(&scratch));
        (1..8).for_each(|seed| drop(overwrite(&scratch, seed)));
        assert_eq!(values(&reader), first);

        drop(reader);
        let last = (8..32).map(|seed| overwrite(&scratch, seed)).last();
        assert!(scratch.bytes() < 6 * one_copy, "{}", scratch.bytes());
        assert_eq!(Some(values(&table(&scratch))), last);
        assert_eq!(values(&table(&other)), others);
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
