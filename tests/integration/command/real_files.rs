//! Files that other people and other programs wrote. `scripts/test` provides them.

use std::process::Command;

use super::{Run, Workspace};

fn setting(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set; run this test with scripts/test"))
}

fn flights_file(name: &str) -> String {
    format!("{}/{name}", setting("UPFUSE_FLIGHTS_DIR"))
}

/// Runs a function of `peer_files.py` in the workspace's folder.
fn python(workspace: &Workspace, function: &str) {
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/integration/command/peer_files.py"
    );
    let output = Command::new(setting("UPFUSE_TEST_PYTHON"))
        .args([script, function])
        .current_dir(workspace.path("."))
        .output();
    Run::from(output.unwrap()).succeeds(&[]);
}

#[test]
#[ignore = "needs the nycflights13 files"]
fn the_flights_load_with_their_totals_and_loading_twice_changes_nothing() {
    let (workspace, file) = (Workspace::new(), flights_file("flights.csv"));
    let load = [&file, "--on", "time_hour,carrier,flight"];
    workspace
        .replace(&load)
        .succeeds(&["336,776 rows added, 0 replaced"]);
    let totals = "SELECT count(*), count(arr_delay), sum(arr_delay), min(time_hour) FROM t";
    assert_eq!(
        workspace.rows(totals),
        ["336776,327346,2257174,2013-01-01 10:00:00"]
    );
    let everything = "SELECT * FROM t ORDER BY time_hour, carrier, flight";
    let before = workspace.rows(everything);
    workspace
        .replace(&load)
        .succeeds(&["0 rows added, 336,776 replaced"]);
    assert!(workspace.rows(everything) == before);
}

#[test]
#[ignore = "needs the nycflights13 files"]
fn the_weather_is_refused_on_the_key_that_repeats_when_summer_time_ends() {
    let (workspace, file) = (Workspace::new(), flights_file("weather.csv"));
    workspace
        .replace(&[&file, "--on", "origin,year,month,day,hour"])
        .fails(&["2013", "11", "weather.csv, line"]);
    assert!(workspace.rows("SHOW TABLES").is_empty());
    for counts in [
        "26,115 rows added, 0 replaced",
        "0 rows added, 26,115 replaced",
    ] {
        workspace
            .replace(&[&file, "--on", "origin,time_hour"])
            .succeeds(&[counts]);
        assert_eq!(
            workspace.rows("SELECT count(*), max(temp) FROM t"),
            ["26115,100.04"]
        );
    }
}

#[test]
#[ignore = "needs Python with pandas, pyarrow, DuckDB and openpyxl"]
fn the_same_rows_come_from_pandas_pyarrow_duckdb_and_a_workbook() {
    let workspace = Workspace::new();
    python(&workspace, "write");
    let rows = [
        "1,Zoë,1.5,true,2024-01-31 15:05:00.250",
        "2,,,false,1969-12-31 23:59:59",
    ];
    let mut files: Vec<_> = std::fs::read_dir(workspace.path("same"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert_eq!(files.len(), 13);
    files.sort();
    for file in files {
        assert_eq!(
            workspace.rows(&format!("SELECT * FROM '{}' ORDER BY id", file.display())),
            rows,
            "{file:?}"
        );
    }
    workspace
        .sql("SELECT * FROM 'nanoseconds.parquet'")
        .fails(&["row 1", "input_nanoseconds"]);
    assert_eq!(
        workspace.rows("SELECT id, paid FROM 'indexed.parquet'"),
        ["1,true", "2,false"]
    );
    assert_eq!(workspace.rows("FROM 'hour-*.parquet'"), ["3600000000"; 4]);
    assert_eq!(
        workspace.rows("FROM 'merged.xlsx'"),
        ["FR,Lyon,1", "FR,Nice,2"]
    );
    workspace
        .sql("FROM 'formula.xlsx'")
        .fails(&["row 2, column 2", "no saved result"]);
}

#[test]
#[ignore = "needs Python with pandas, pyarrow, DuckDB and openpyxl"]
fn duckdb_types_survive_a_table_and_come_back_in_files_that_it_reads() {
    let workspace = Workspace::new();
    python(&workspace, "write_types");
    workspace
        .replace(&["types.parquet", "--on", "id"])
        .succeeds(&["2 rows added"]);
    workspace
        .sql(
            "COPY (SELECT * FROM t) TO 'back.parquet'; COPY (SELECT id, note FROM t) TO 'back.csv'",
        )
        .succeeds(&[]);
    workspace
        .sql("COPY t TO 'back.arrow'; COPY t TO 'back.arrows'")
        .succeeds(&[]);
    python(&workspace, "check_types");
}
