//! A real object store, which `scripts/test` starts.

use std::sync::Arc;
use std::time::Duration;

use upfuse_storage::arrow::array::{ArrayRef, AsArray, BinaryViewArray, RecordBatch};
use upfuse_storage::maintain::VacuumRequest;
use upfuse_storage::{ColumnDefinition, ColumnType, Database, TableDefinition};

use super::REQUESTS;
use crate::support::{Rows, TEXT_KEYED, counter, create, read, rows, upsert};

/// Unlike the requests that are sent, these do not depend on timing: MinIO hangs up after refusing
/// a conditional PUT, and a request that meets the closing connection is sent again.
const CALLS: &str = "fuse_storage_requests_total";

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run scripts/test"))
}

fn new_location() -> String {
    let bucket = variable("UPFUSE_TEST_S3_BUCKET");
    format!("s3://{bucket}/a prefix+ü/{:016x}", fastrand::u64(..))
}

fn open_with_secret(location: &str, secret: &str) -> Database {
    let keys = [
        ("AWS_ACCESS_KEY_ID", &*variable("AWS_ACCESS_KEY_ID")),
        ("AWS_SECRET_ACCESS_KEY", secret),
    ];
    super::open(location, &variable("UPFUSE_TEST_S3_ENDPOINT"), &keys).unwrap()
}

fn open(location: &str) -> Database {
    open_with_secret(location, &variable("AWS_SECRET_ACCESS_KEY"))
}

#[test]
#[ignore = "needs MinIO"]
fn an_upsert_makes_a_few_requests_for_each_block_and_a_constant() {
    const BLOCK_ROWS: i64 = 10_000;
    for table in ["numbers", TEXT_KEYED] {
        let (location, mut random) = (new_location(), fastrand::Rng::with_seed(1));
        let loader = open(&location);
        create(&loader, table, BLOCK_ROWS as u32);
        // Keys of one length sort alike as numbers and as text.
        let keys = 1_000_000..1_000_000 + 20 * BLOCK_ROWS;
        let stored: Rows = keys.clone().map(|key| (key, random.i64(..))).collect();
        upsert(&loader, table, &stored).unwrap();
        let mut blocks = keys.step_by(BLOCK_ROWS as usize);
        for touched in [1, 4, 12] {
            let firsts: Vec<_> = blocks.by_ref().take(touched).collect();
            let change = |offset| rows(firsts.iter().map(|first| first + offset), 0);
            let requests = |database: &Database, offset| {
                let counts = || [CALLS, REQUESTS].map(|name| counter(database, name));
                let before = counts();
                let report = upsert(database, table, &change(offset)).unwrap();
                assert_eq!(report.block_number_masked, touched as u64);
                let after = counts();
                let (calls, sent) = (after[0] - before[0], after[1] - before[1]);
                assert!(
                    (calls..2 * calls).contains(&sent),
                    "{calls} calls, {sent} sent"
                );
                calls
            };
            let database = open(&location);
            let (cold, warm) = (requests(&database, 0), requests(&database, 1));
            let masked = requests(&open(&location), 2);
            eprintln!(
                "{table}, {touched} of 20 blocks: {cold} requests in a new process, {warm} in the \
                 same again, {masked} in a new one once they have masks"
            );
            assert!(cold.max(masked) <= 15 + 4 * touched as u64 && warm <= 12);
        }
    }
}

#[test]
#[ignore = "needs MinIO"]
fn a_large_block_goes_up_in_parts_and_comes_back() {
    let location = new_location();
    let database = open(&location);
    let columns = vec![ColumnDefinition::new("noise", ColumnType::Binary)];
    let table = database
        .create_table("t", &TableDefinition::new(columns))
        .unwrap();
    let mut noise = vec![0; 20 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let values: ArrayRef = Arc::new(BinaryViewArray::from_iter_values(noise.chunks(1 << 16)));
    table
        .insert([RecordBatch::try_from_iter([("noise", values)])])
        .unwrap();

    let families = database.registry().gather();
    let requests = families.iter().find(|family| family.name() == REQUESTS);
    let mut methods = requests.unwrap().get_metric().iter();
    assert!(methods.any(|method| method.get_label()[0].value() == "POST"));
    let mut read = Vec::new();
    for batch in open(&location).table("t").unwrap().scan().unwrap() {
        let batch = batch.unwrap();
        let values = batch.column(0).as_binary_view().iter().flatten();
        values.for_each(|value| read.extend_from_slice(value));
    }
    assert!(read == noise);
}

#[test]
#[ignore = "needs MinIO"]
fn vacuum_sees_past_the_first_page_of_a_listing() {
    let location = new_location();
    let database = open(&location);
    create(&database, "t", 1);
    upsert(&database, "t", &rows(0..1050, 0)).unwrap();
    create(&database, "kept", 100);
    upsert(&database, "kept", &rows([0], 0)).unwrap();
    database.drop_table("t").unwrap();
    let request = VacuumRequest {
        retain: Some(Duration::ZERO),
        ..VacuumRequest::default()
    };
    let removed = database.vacuum(&request).unwrap().files;
    let is_block = |(path, bytes): &&(String, u64)| path.ends_with(".parquet") && *bytes > 0;
    assert_eq!(removed.iter().filter(is_block).count(), 1050);
    assert_eq!(read(&open(&location), "kept").unwrap(), rows([0], 0));
}

#[test]
#[ignore = "needs MinIO"]
fn a_wrong_key_or_bucket_is_named_and_is_no_empty_database() {
    let error = open_with_secret(&new_location(), "not-the-secret").begin();
    let message = error.unwrap_err().to_string();
    assert!(message.contains("AWS_SECRET_ACCESS_KEY") && !message.contains("not-the-secret"));
    let message = open("s3://no-such-bucket/db")
        .begin()
        .unwrap_err()
        .to_string();
    assert!(message.contains("create the bucket"), "{message}");
}

#[test]
#[ignore = "needs MinIO"]
fn a_backup_goes_between_folders_and_buckets() {
    let folder = tempfile::TempDir::new().unwrap();
    let local = |name: &str| crate::support::open(&folder.path().join(name));
    let chain = [
        local("db"),
        open(&new_location()),
        open(&new_location()),
        local("restored"),
    ];
    create(&chain[0], "t", 10);
    for (change, files) in [(rows(0..200, 0), 21), (rows([5], 1), 2)] {
        upsert(&chain[0], "t", &change).unwrap();
        for pair in chain.windows(2) {
            let report = pair[0].backup_into(&pair[1], &Default::default()).unwrap();
            assert_eq!(report.files_copied, files);
        }
        assert_eq!(
            read(&local("restored"), "t").unwrap(),
            read(&chain[0], "t").unwrap()
        );
    }
    let taken = new_location();
    create(&open(&format!("{taken}/inner")), "t", 10);
    let refusal = chain[0].backup_into(&open(&taken), &Default::default());
    assert!(refusal.unwrap_err().to_string().contains("it holds inner"));
}
