//! upfuse's answers, embedded and over the wire, against those of MySQL and DuckDB.
//!
//! The suite is the Python package in this folder. `UPFUSE_TEST_ANSWERS` gives it options, such as
//! `--effort all` or `--topic text --match trim`, and `UPFUSE_TEST_SEED` selects the random queries.

use std::process::Command;

use crate::minio::variable;
use crate::mirror::servers::mysql::{Brand, MySqlServer};

fn run(module: &str, options: &str) {
    let mysql = MySqlServer::start(Brand::MySql, &["--skip-log-bin"]);
    let status = Command::new(variable("UPFUSE_TEST_PYTHON"))
        .args(["-B", "-m", module])
        .args(["--binary", env!("CARGO_BIN_EXE_upfuse")])
        .args(["--mysql", &mysql.port.to_string()])
        .args(options.split_whitespace())
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/integration"))
        .status()
        .expect("Python is missing: run scripts/test");
    assert!(status.success(), "the output above says what differs");
}

#[test]
#[ignore = "needs MySQL and DuckDB"]
fn answers_differ_only_where_a_rule_allows_it() {
    let options = std::env::var("UPFUSE_TEST_ANSWERS").unwrap_or_default();
    run("answers", &options);
}

#[test]
#[ignore = "needs MySQL and DuckDB"]
fn planted_faults_are_found() {
    run("answers.planted", "");
}
