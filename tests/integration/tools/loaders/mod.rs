//! Tools that load, model and read tables. Each script checks the rows for itself.

use std::process::Command;

use crate::server::{Server, tool};

const HERE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/integration/tools/loaders"
);

/// Runs `script` with the Python of `environment`, against a new server.
fn run(environment: &str, script: &str) {
    let server = Server::start(&[]);
    let output = Command::new(tool(environment).join("bin/python"))
        .arg(format!("{HERE}/{script}"))
        .arg(server.mysql_port.to_string())
        .current_dir(server.folder().path())
        .env_clear()
        .env("HOME", server.folder().path())
        .env("PYTHONPYCACHEPREFIX", tool("bytecode"))
        .env("DO_NOT_TRACK", "1")
        .env("DBT_SEND_ANONYMOUS_USAGE_STATS", "false")
        .env("RUNTIME__DLTHUB_TELEMETRY", "false")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && output.stdout.ends_with(b"done\n"),
        "{said}"
    );
}

#[test]
#[ignore = "needs Python with dlt"]
fn dlt_appends_replaces_merges_and_keeps_history() {
    run("python", "with_dlt.py");
}

#[test]
#[ignore = "needs dbt-mysql"]
fn dbt_builds_tests_and_documents_each_kind_of_model() {
    run("dbt", "with_dbt.py");
}

#[test]
#[ignore = "needs Python with ibis"]
fn ibis_makes_tables_of_frames_and_computes_on_them() {
    run("python", "with_ibis.py");
}

#[test]
#[ignore = "needs Python with Polars and connectorx"]
fn polars_reads_every_type_through_connectorx() {
    run("python", "with_polars.py");
}
