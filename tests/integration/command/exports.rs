//! Rows on standard output, in every format.

use super::Workspace;

const ROWS: &str = "SELECT number AS id, concat('row ', number) AS note, [number, NULL] AS list, \
                    parse_json('{\"a\":1}') AS document FROM numbers(20000)";

#[test]
fn parquet_and_arrow_on_standard_output_read_back() {
    let workspace = Workspace::new();
    let all = |source: &str| workspace.rows(&format!("SELECT * FROM {source} ORDER BY id"));
    let expected = all(&format!("({ROWS})"));
    for format in ["parquet", "arrow", "arrows"] {
        let copy = format!("COPY ({ROWS}) TO '-' (FORMAT {format})");
        for arguments in [&["--format", format, "-c", ROWS][..], &["-c", &copy]] {
            let mut command = workspace.command(&[&["sql", "db"], arguments].concat());
            let output = command.output().unwrap();
            assert!(output.status.success(), "{output:?}");
            workspace.write("out", output.stdout);
            assert!(all("'./out'") == expected, "{arguments:?}");
        }
        workspace
            .sql(&format!("COPY ({ROWS}) TO 'file.{format}'"))
            .succeeds(&[]);
        assert!(all(&format!("'./file.{format}'")) == expected, "{format}");
    }
    assert!(!workspace.path("-").exists());
}

#[test]
fn a_second_result_does_not_spoil_a_binary_one() {
    let workspace = Workspace::new();
    let arguments = [
        "sql",
        "db",
        "--format",
        "parquet",
        "-c",
        "SELECT 1 AS n; SELECT 2",
    ];
    let output = workspace.command(&arguments).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("the rows of one statement"));
    workspace.write("out.parquet", output.stdout);
    assert_eq!(workspace.rows("FROM 'out.parquet'"), ["1"]);
}

#[test]
fn copy_to_a_dash_is_csv_unless_told_otherwise() {
    let workspace = Workspace::new();
    let copied = |options: &str| {
        let copy = format!("COPY (SELECT 1 AS a, 'x' AS b) TO '-' {options}");
        workspace.run(&["sql", "db", "-c", &copy]).succeeds(&[]).out
    };
    assert_eq!(copied(""), "a,b\n1,x\n");
    assert_eq!(copied("(FORMAT tsv, HEADER false)"), "1\tx\n");
}

#[test]
fn a_formula_stops_csv_and_the_error_names_the_choice_that_applies() {
    let workspace = Workspace::new();
    let query = "SELECT '+49 30 123456' AS phone, '=cmd(1)' AS note";
    let stopped = workspace
        .sql(query)
        .fails(&["row 1, column note", "--spreadsheet-safe true"]);
    assert_eq!(stopped.out, "");
    for (choice, note) in [("true", "'=cmd(1)"), ("false", "=cmd(1)")] {
        let run = workspace.run(&[
            "sql",
            "db",
            "--format",
            "csv",
            "--spreadsheet-safe",
            choice,
            "-c",
            query,
        ]);
        assert_eq!(
            run.succeeds(&[]).out,
            format!("phone,note\n+49 30 123456,{note}\n")
        );
    }
    workspace
        .sql(&format!("COPY ({query}) TO 'out.tsv'"))
        .fails(&["SPREADSHEET_SAFE true"]);
    assert!(!workspace.path("out.tsv").exists());
}
