//! Tables with a long record of loaded files, and loaders that race.

use std::ops::Range;

use upfuse_storage::transaction::{LoadedFile, Transaction};
use upfuse_storage::{Database, ErrorKind};

use super::bucket::{Bucket, Cost};
use crate::support::{create, rows, upsert};

const COMMITS: usize = 40;

fn file(number: u64) -> LoadedFile {
    LoadedFile {
        name: format!("s3://changes/orders/part-{number:08}.parquet"),
        bytes: number,
        modified_us: number.is_multiple_of(2).then_some(number as i64),
        checksum: (!number.is_multiple_of(3)).then(|| format!("{number:x}")),
        rows: 1,
        loaded_us: 7,
    }
}

fn recording(database: &Database, numbers: Range<u64>) -> Transaction {
    let transaction = database.begin().unwrap();
    let (seen, files) = (transaction.table(&"t".into()), numbers.map(file).collect());
    transaction
        .record_loaded_files(&seen.unwrap(), files)
        .unwrap();
    transaction
}

/// The cost of plain upserts, and of new processes that each look up a file and record it.
fn costs(recorded: u64) -> [Cost; 2] {
    let bucket = Bucket::new();
    let database = bucket.open();
    create(&database, "t", 131_072);
    recording(&database, 0..recorded).commit().unwrap();
    let plain = bucket.cost_of(|| {
        for value in 0..COMMITS as i64 {
            upsert(&database, "t", &rows([1], value)).unwrap();
        }
    });
    let end = recorded + COMMITS as u64;
    let loads = bucket.cost_of(|| {
        for number in recorded..end {
            recording(&bucket.open(), number..number + 1)
                .commit()
                .unwrap();
        }
    });
    let table = bucket.open().begin().unwrap().table(&"t".into()).unwrap();
    let mut stored = table.loaded_files().unwrap();
    stored.sort_by_key(|file| file.bytes);
    assert!(stored.into_iter().eq((0..end).map(file)));
    [plain, loads]
}

#[test]
fn a_long_record_makes_no_commit_dearer() {
    let (none, many) = (costs(0), costs(30_000));
    for (none, many) in none.iter().zip(&many) {
        assert!(
            many.bytes_written < none.bytes_written + 500 * COMMITS,
            "{none:?} {many:?}"
        );
        assert!(
            many.requests <= none.requests + 2 * COMMITS,
            "{none:?} {many:?}"
        );
    }
}

#[test]
fn loaders_conflict_only_over_the_same_file() {
    let database = Bucket::new().open();
    create(&database, "t", 8192);
    let [first, other, same] = [0..2, 2..4, 1..5].map(|numbers| recording(&database, numbers));
    first.commit().unwrap();
    other.commit().unwrap();
    assert_eq!(same.commit().unwrap_err().kind(), ErrorKind::Conflict);

    // This loader has passed over files that the table no longer holds.
    let (loader, emptying) = (recording(&database, 9..10), database.begin().unwrap());
    emptying.truncate_table(&"t".into()).unwrap();
    emptying.commit().unwrap();
    assert_eq!(loader.commit().unwrap_err().kind(), ErrorKind::Conflict);
}
