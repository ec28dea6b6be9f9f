//! `upfuse sql` and `upfuse demo`.

use std::io::{BufRead, BufReader};

use super::{Run, Workspace};

const ENDLESS: &str = "SELECT number FROM numbers(1000000000000)";

#[test]
fn rows_go_to_standard_output_and_counts_to_standard_error() {
    let script = "CREATE TABLE t (id INT, c STRING);\nINSERT INTO t VALUES (1, 'a;b'), (2, ''), (3, NULL);\n-- done;\nSELECT * FROM t ORDER BY id";
    let ways: [&[&str]; 3] = [&["-c", script], &["-f", "script.sql"], &[]];
    for way in ways {
        let workspace = Workspace::new();
        workspace.write(
            "script.sql",
            format!("\u{feff}{}", script.replace('\n', "\r\n")),
        );
        let input = if way.is_empty() { script } else { "" };
        let run = workspace.pipe(input, &[&["sql", "db", "--format", "csv"], way].concat());
        assert_eq!(
            run.succeeds(&["3 rows added"]).out,
            "id,c\n1,a;b\n2,\"\"\n3,\n"
        );
    }
}

#[test]
fn each_format_keeps_text_from_acting_on_a_terminal_or_a_parser() {
    let query = "SELECT 10 AS n, '東' || chr(27) || '[2J\"' || chr(10) AS t, NULL AS n";
    let printed = |format| {
        Workspace::new()
            .run(&["sql", "db", "--format", format, "-c", query])
            .succeeds(&[])
            .out
    };
    let table = [
        "┌────┬────────────────┬──────┐",
        "│  n │ t              │ n    │",
        "├────┼────────────────┼──────┤",
        r#"│ 10 │ 東\u{1b}[2J"\n │ NULL │"#,
        "└────┴────────────────┴──────┘",
    ];
    assert_eq!(printed("table").lines().collect::<Vec<_>>(), table);
    assert_eq!(
        printed("json"),
        "{\"n\":10,\"t\":\"東\\u001b[2J\\\"\\n\",\"n_1\":null}\n"
    );
    assert_eq!(printed("csv"), "n,t,n\n10,\"東\x1b[2J\"\"\n\",\n");
}

#[test]
fn a_script_stops_at_its_first_failure_and_names_the_line() {
    let workspace = Workspace::new();
    workspace.write("a.sql", "CREATE TABLE t (id INT);\nINSERT INTO t VALUES (1);\n\n-- next\nSELECT *\nFROM missing;\nINSERT INTO t VALUES (2);");
    assert_eq!(
        workspace
            .run(&["sql", "db", "-f", "a.sql"])
            .fails(&["a.sql, line 5", "missing"])
            .out,
        ""
    );
    workspace
        .sql("BEGIN; INSERT INTO t VALUES (3)")
        .fails(&["inside a transaction", "rolled back"]);
    assert_eq!(workspace.rows("SELECT * FROM t"), ["1"]);
    workspace
        .pipe(b"SELECT 1;\nSELECT '\xe9';", &["sql", "db"])
        .fails(&["line 2", "UTF-8"]);
    workspace
        .run(&["sql", "db", "-f", "absent.sql"])
        .fails(&["absent.sql"]);
}

#[test]
fn wrong_usage_has_status_2_and_creates_nothing() {
    let workspace = Workspace::new();
    let usages: [&[&str]; 6] = [
        &[],
        &["sql", "db", "-c", "SELECT 1", "-f", "a.sql"],
        &["sql", "db", "--format", "xml"],
        &["sql", "db", "--memory-limit", "lots"],
        &["replace", "db", "t"],
        &["replace", "db", "t", "a.csv", "--date-order", "soon"],
    ];
    for usage in usages {
        workspace.run(usage).ends(2, &["--help"]);
    }
    assert!(!workspace.path("db").exists());
}

/// Starts a script, waits for its first line of output, and then lets `disturb` act on it.
fn disturbed(
    workspace: &Workspace,
    script: &str,
    disturb: impl FnOnce(u32, &mut dyn BufRead),
) -> Run {
    let mut child = workspace
        .command(&["sql", "db", "--format", "csv", "-c", script])
        .spawn()
        .unwrap();
    let mut out = BufReader::new(child.stdout.take().unwrap());
    out.read_line(&mut String::new()).unwrap();
    disturb(child.id(), &mut out);
    drop(out);
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_closed_pipe_ends_a_query_quietly_but_fails_statements_still_to_come() {
    let workspace = Workspace::new();
    assert_eq!(
        disturbed(&workspace, ENDLESS, |_, _| {}).succeeds(&[]).err,
        ""
    );
    disturbed(
        &workspace,
        &format!("{ENDLESS}; CREATE TABLE t (id INT)"),
        |_, _| {},
    )
    .fails(&["standard output was closed"]);
    assert!(workspace.rows("SHOW TABLES").is_empty());
}

#[cfg(unix)]
#[test]
fn ctrl_c_cancels_the_statement_and_the_rest_of_the_script() {
    let workspace = Workspace::new();
    let run = disturbed(
        &workspace,
        &format!("{ENDLESS}; CREATE TABLE t (id INT)"),
        |id, out| {
            // SAFETY: `kill` takes no pointers, and the child has not been waited for.
            assert_eq!(unsafe { libc::kill(id as i32, libc::SIGINT) }, 0);
            std::io::copy(out, &mut std::io::sink()).unwrap();
        },
    );
    run.fails(&["cancelled"]);
    assert!(workspace.rows("SHOW TABLES").is_empty());
}

#[test]
fn a_failed_copy_leaves_the_earlier_file_and_nothing_else() {
    let workspace = Workspace::new();
    workspace.write("out.csv", "earlier");
    workspace
        .sql("COPY (SELECT 1 % (number - 50000) AS n FROM numbers(60000)) TO 'out.csv'")
        .fails(&["zero"]);
    assert_eq!(
        std::fs::read_to_string(workspace.path("out.csv")).unwrap(),
        "earlier"
    );
    let mut names = std::fs::read_dir(workspace.path("."))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    assert!(names.all(|name| name == "db" || name == "out.csv"));
}

#[test]
fn spreadsheet_safe_csv_disarms_text_and_leaves_numbers() {
    let workspace = Workspace::new();
    workspace.sql(r#"COPY (SELECT -1 AS "=n", '=1+1' AS a, ' @x()' AS b, 'x;=1' AS c) TO 'out.csv' (SPREADSHEET_SAFE true)"#).succeeds(&[]);
    assert_eq!(
        std::fs::read_to_string(workspace.path("out.csv")).unwrap(),
        "'=n,a,b,c\n-1,'=1+1,' @x(),\"x;=1\"\n"
    );
}

#[test]
fn the_demo_upserts_its_files_and_can_run_again() {
    let workspace = Workspace::new();
    for _ in 0..2 {
        let counts = [
            "6,000 rows added",
            "100 rows added, 100 replaced",
            "0 rows added, 100 replaced",
            "40 deleted",
        ];
        assert!(
            workspace
                .run(&["demo", "db", "--rows", "6000"])
                .succeeds(&counts)
                .out
                .contains("refunded")
        );
    }
    assert_eq!(
        workspace.rows("SELECT count(*), count(DISTINCT order_id) FROM demo_orders"),
        ["6060,6060"]
    );
    assert_eq!(
        workspace.rows("SELECT sum(orders) FROM demo_revenue"),
        workspace.rows("SELECT count(*) FROM demo_orders WHERE status = 'delivered'")
    );
}

#[test]
fn completions_offer_a_flags_choices_and_files_only_for_paths() {
    let workspace = Workspace::new();
    workspace.run(&["completions", "PowerShell"]).succeeds(&[]);
    let script = workspace.run(&["completions", "zsh"]).succeeds(&[]).out;
    for (flag, offer) in [
        ("--date-order=", "(dmy mdy)"),
        ("--header=", "(yes no)"),
        ("--input-format=", "(arrow csv json parquet xlsx)"),
        ("--skip-rows=", ":N:'"),
        ("--prepare=", "_files"),
    ] {
        let line = script.lines().find(|line| line.contains(flag)).unwrap();
        assert!(line.contains(offer), "{line}");
    }
}
