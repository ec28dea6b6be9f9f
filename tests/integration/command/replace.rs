//! `upfuse replace`.

use super::Workspace;

const ALL: &str = "SELECT * FROM t ORDER BY id";
const STORED: [&str; 2] = ["1,01234,Ann,1.5", "2,99999,NA,"];

/// A workspace with the table `t`, made from a file.
fn loaded() -> Workspace {
    let workspace = Workspace::new();
    workspace.write(
        "first.csv",
        "id,zip,name,price\n1,01234,Ann,1.5\n2,99999,NA,NA\n",
    );
    let run = workspace
        .replace(&["first.csv", "--on", "id"])
        .succeeds(&["Created", "2 rows added"]);
    assert_eq!(run.out, "");
    workspace
}

#[test]
fn a_second_file_is_upserted_by_name_with_a_funnel() {
    let workspace = loaded();
    assert_eq!(workspace.rows(ALL), STORED);
    workspace.write(
        "next.csv",
        "Price list\n\n PRICE ;Name;ID;zip\r\n2,5;Bob;2;7\r\n1.000,5;Cy;3;\r\n",
    );
    workspace.replace(&["next.csv"]).succeeds(&[
        "note: next.csv, line 3",
        "1 row added, 1 replaced",
        "0 skipped by bounds",
    ]);
    assert_eq!(
        workspace.rows(ALL),
        [STORED[0], "2,7,Bob,2.5", "3,,Cy,1000.5"]
    );
}

#[test]
fn standard_input_and_globs_are_files_too() {
    let workspace = loaded();
    workspace
        .pipe(
            r#"[{"id": 1, "name": "Al"}]"#,
            &["replace", "db", "t", "-", "--reset-missing"],
        )
        .succeeds(&["1 replaced"]);
    workspace
        .write("part1.csv", "id\n3\n")
        .write("part2.csv", "id\n4\n");
    workspace
        .replace(&["part*.csv"])
        .succeeds(&["2 rows added"]);
    assert_eq!(workspace.rows(ALL), ["1,,Al,", STORED[1], "3,,,", "4,,,"]);
    assert_eq!(
        workspace
            .pipe(
                "a\n1\n2\n",
                &[
                    "sql",
                    "db",
                    "--format",
                    "csv",
                    "-c",
                    "SELECT sum(a) AS s FROM '-'"
                ]
            )
            .out,
        "s\n3\n"
    );
}

#[test]
fn a_bad_file_is_named_and_nothing_is_written() {
    let workspace = loaded();
    workspace.write("good.csv", "id,price\n1,9\n");
    let cases: [(&str, &[&str]); 5] = [
        (
            "id,price\n7,1\n8,cheap\n",
            &["bad.csv, line 3", "'cheap'", "price"],
        ),
        (
            "id,price\n7,1\n\n7,2\n",
            &["bad.csv, line 2", "line 4", "7"],
        ),
        ("id,price\n7,1\nNA,2\n", &["bad.csv, line 3", "id", "NULL"]),
        (
            "id,price\n7,\"1,234\"\n",
            &["bad.csv, line 2", "--decimal-mark"],
        ),
        ("id,price\n7,\x1b[2J\n", &["'\\u{1b}[2J'"]),
    ];
    for (contents, words) in cases {
        workspace
            .write("bad.csv", contents)
            .replace(&["good.csv", "bad.csv", "--update-only-given"])
            .fails(words);
    }
    workspace
        .write("bad.csv", "id,colour\n7,red\n")
        .replace(&["bad.csv"])
        .fails(&["bad.csv", "colour", "--add-columns"]);
    workspace
        .write("bad.parquet", "PAR1 cut short")
        .replace(&["bad.parquet"])
        .fails(&["bad.parquet is damaged"]);
    workspace
        .replace(&["absent.csv"])
        .fails(&["no file absent.csv"]);
    assert_eq!(workspace.rows(ALL), STORED);
}

#[test]
fn a_failed_or_dry_first_load_leaves_no_table() {
    let workspace = Workspace::new();
    workspace.write("a.csv", "id,c\n1,a\n1,b\n");
    workspace.replace(&["a.csv", "--on", "id"]).fails(&[
        "line 2",
        "line 3",
        "twice: remove",
        "--last-wins",
    ]);
    workspace.replace(&["a.csv", "--on", "key"]).fails(&["key"]);
    workspace.replace(&["a.csv"]).fails(&["--on"]);
    workspace
        .replace(&["a.csv", "--on", "id,c", "--dry-run"])
        .succeeds(&["Would create", "2 rows added"]);
    assert!(workspace.rows("SHOW TABLES").is_empty());
    workspace
        .replace(&["a.csv", "--on", "id", "--last-wins"])
        .succeeds(&["1 superseded"]);
    assert_eq!(workspace.rows(ALL), ["1,b"]);
}

#[test]
fn flags_delete_rows_add_columns_and_keep_stored_values() {
    let workspace = loaded();
    workspace.write("log.csv", "op,id,price\nD,2,\nU,1,3\n");
    let from_log = [
        "log.csv",
        "--delete-when",
        "op = 'D'",
        "--update-only-given",
    ];
    workspace
        .replace(&[&from_log[..], &["--dry-run"]].concat())
        .succeeds(&["nothing written", "1 replaced, 1 deleted"]);
    assert_eq!(workspace.rows(ALL), STORED);
    workspace
        .replace(&from_log)
        .succeeds(&["1 replaced, 1 deleted"]);
    assert_eq!(workspace.rows(ALL), ["1,01234,Ann,3.0"]);
    workspace.write("more.csv", "id,born\n5,01/02/2024\n");
    workspace
        .replace(&["more.csv", "--add-columns", "--date-order", "dmy"])
        .succeeds(&["born"]);
    assert_eq!(workspace.rows(ALL), ["1,01234,Ann,3.0,", "5,,,,2024-02-01"]);
}

#[test]
fn sql_settles_an_ambiguous_file_with_the_setting_that_the_error_names() {
    let workspace = Workspace::new();
    workspace.write("a.csv", "day\n01/02/2024\n");
    workspace
        .sql("SELECT * FROM 'a.csv'")
        .fails(&["SET input_date_order = 'dmy'"]);
    assert_eq!(
        workspace.rows("SET input_date_order = 'dmy'; SELECT * FROM 'a.csv'"),
        ["2024-02-01"]
    );
}

#[test]
fn json_values_stay_json_through_a_table_and_back() {
    let workspace = Workspace::new();
    let lines =
        "{\"id\":1,\"v\":{\"a\":[1,\"x\"]}}\n{\"id\":2,\"v\":\"text\"}\n{\"id\":3,\"v\":null}\n";
    workspace.write("a.jsonl", lines);
    for _ in 0..2 {
        workspace.replace(&["a.jsonl", "--on", "id"]).succeeds(&[]);
        assert_eq!(
            workspace
                .run(&["sql", "db", "--format", "json", "-c", ALL])
                .out,
            lines
        );
    }
}
