//! Processes that write one database at once, in a folder and on MinIO.

use std::process::Command;

use super::{Run, Workspace};

const WRITERS: usize = 4;
const KEYS: usize = 60;

/// Each round adds 1 to a counter that all share, and replaces a third of the keys. One writer
/// also compacts. `sql` makes the command that runs a script.
fn race(rounds: usize, sql: impl Fn(&str) -> Command) {
    let run = |script: &str| Run::from(sql(script).output().unwrap()).succeeds(&[]).out;
    run(
        "CREATE TABLE c (id INT, n BIGINT, PRIMARY KEY (id)); INSERT INTO c VALUES (1, 0);
         CREATE TABLE t (id BIGINT, writer INT, round INT) CLUSTER BY (id) row_per_block = 3",
    );
    let script = |writer: usize| -> String {
        let round = |round: usize| {
            let keys = (round % 3..KEYS).step_by(3);
            let rows: Vec<_> = keys
                .map(|id| format!("({id}, {writer}, {round})"))
                .collect();
            let compacts = writer == 0 && round % 5 == 4;
            format!(
                "REPLACE INTO c SELECT id, n + 1 FROM c; REPLACE INTO t ON (id) VALUES {}; {}",
                rows.join(","),
                if compacts {
                    "OPTIMIZE TABLE t COMPACT;"
                } else {
                    ""
                }
            )
        };
        (0..rounds).map(round).collect()
    };
    let start = |writer| sql(&script(writer)).spawn().unwrap();
    let writers: Vec<_> = (0..WRITERS).map(start).collect();
    let ended = writers.into_iter().map(|writer| writer.wait_with_output());
    for output in ended.collect::<Vec<_>>() {
        Run::from(output.unwrap()).succeeds(&[]);
    }
    let totals = run(
        "SELECT n, (SELECT count(*) FROM t) AS r, (SELECT count(DISTINCT id) FROM t) AS k,
                (SELECT count(*) FROM (SELECT DISTINCT id % 3, writer, round FROM t)) AS writes,
                (SELECT min(round) FROM t) AS oldest
         FROM c",
    );
    // Each third of the keys comes from one statement, and that is some writer's last for them.
    let expected = format!("{},{KEYS},{KEYS},3,{}", WRITERS * rounds, rounds - 3);
    assert_eq!(totals.lines().nth(1), Some(&*expected));
}

fn race_in_a_folder(rounds: usize) {
    let workspace = Workspace::new();
    race(rounds, |script| {
        workspace.command(&["sql", "db", "--format", "csv", "-c", script])
    });
}

#[test]
fn four_writers_leave_one_row_per_key_and_an_exact_counter() {
    race_in_a_folder(6);
}

#[test]
#[ignore = "makes 800 racing commits"]
fn four_writers_that_hammer_one_row_all_finish() {
    race_in_a_folder(100);
}

#[cfg(feature = "s3")]
mod minio {
    use super::*;
    use crate::minio::{confine, new_location, port};

    fn on_minio(mut command: Command) -> Command {
        confine(&mut command, port());
        command
    }

    #[test]
    #[ignore = "needs MinIO"]
    fn four_writers_leave_one_row_per_key_and_an_exact_counter() {
        let (workspace, location) = (Workspace::new(), new_location());
        race(15, |script| {
            on_minio(workspace.command(&["sql", &location, "--format", "csv", "-c", script]))
        });
    }

    /// In a process of its own, since the endpoint comes from the environment.
    #[test]
    #[ignore = "needs MinIO"]
    fn every_sqllogictest_passes() {
        let mut command = on_minio(Command::new(std::env::current_exe().unwrap()));
        command.args(["--exact", "slt::every_sqllogictest_passes"]);
        let output = command.env("UPFUSE_TEST_LOCATION", new_location()).output();
        let run = Run::from(output.unwrap());
        assert!(run.out.contains("ok. 1 passed"), "{}{}", run.out, run.err);
    }
}
