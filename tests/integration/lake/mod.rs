//! Other engines read published tables in place. The scenarios are in `scenarios.py`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::minio::{confine, port, variable};

/// The engines are slow to start, so one process serves all tests. It ends with its input.
static READERS: LazyLock<Mutex<Child>> = LazyLock::new(|| {
    let mut python = Command::new(variable("UPFUSE_TEST_TOOLS") + "/lake/bin/python");
    let child = confine(&mut python, port())
        .args(["-B", "scenarios.py", env!("CARGO_BIN_EXE_upfuse")])
        .current_dir(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/integration/lake"
        ))
        .env("AWS_REGION", "us-east-1")
        .env("AWS_ALLOW_HTTP", "true")
        .env("TZ", "UTC")
        .env("RUST_LOG", "error")
        .env("PYTHONWARNINGS", "ignore::FutureWarning")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn();
    Mutex::new(child.expect("the Delta readers are missing: run scripts/test"))
});

fn run(scenario: &str, database: &str) {
    let mut readers = READERS.lock().unwrap_or_else(PoisonError::into_inner);
    writeln!(readers.stdin.as_mut().unwrap(), "{scenario} {database}").unwrap();
    let mut answer = String::new();
    let mut output = BufReader::new(readers.stdout.as_mut().unwrap());
    output.read_line(&mut answer).unwrap();
    assert!(answer == "passed\n", "{}", answer.replace('\r', "\n"));
}

fn in_a_folder(scenario: &str) {
    let folder = tempfile::tempdir().unwrap();
    run(scenario, folder.path().to_str().unwrap());
}

#[test]
#[ignore = "needs the Delta readers"]
fn readers_follow_every_kind_of_write() {
    in_a_folder("writes");
}

#[test]
#[ignore = "needs the Delta readers"]
fn readers_of_a_replaced_table_get_the_new_rows_or_an_error() {
    in_a_folder("replaced");
}

#[test]
#[ignore = "needs the Delta readers"]
fn readers_never_see_tombstones() {
    in_a_folder("tombstones");
}

#[test]
#[ignore = "needs the Delta readers"]
fn readers_follow_changes_of_columns() {
    in_a_folder("columns");
}

#[test]
#[ignore = "needs the Delta readers"]
fn readers_get_every_type_without_loss() {
    in_a_folder("types");
}

#[test]
#[ignore = "needs the Delta readers"]
fn filters_are_right_at_the_edges_of_bounds() {
    in_a_folder("edges");
}

#[test]
#[ignore = "needs the Delta readers"]
fn a_foreign_writer_is_refused() {
    in_a_folder("foreign_writer");
}

#[test]
#[ignore = "needs the Delta readers"]
fn readers_are_right_under_every_character_that_a_path_may_hold() {
    let folder = tempfile::tempdir().unwrap();
    let database = folder.path().join("a!$&'()+,-.:;=@_b");
    run("masks", database.to_str().unwrap());
}

#[cfg(feature = "s3")]
#[test]
#[ignore = "needs the Delta readers and MinIO"]
fn readers_follow_writes_and_columns_on_minio() {
    let bucket = variable("UPFUSE_TEST_S3_BUCKET");
    for scenario in ["writes", "columns"] {
        run(
            scenario,
            &format!("s3://{bucket}/{:016x}", fastrand::u64(..)),
        );
    }
}
