//! `--new-only` and `--watch`: each file is applied once, whatever happens to the loader.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command};
use std::time::{Duration, Instant, SystemTime};

use super::{Run, Workspace};
use crate::support::seeded_random;

const ROWS: &str = "SELECT * FROM t ORDER BY id";
const RECORDED: &str = "SELECT count(*) FROM system.loaded_files";

/// A workspace with the folder `in`, which holds these files of the columns `id` and `v`.
fn with_files(files: &[(&str, &str)]) -> Workspace {
    let workspace = Workspace::new();
    fs::create_dir(workspace.path("in")).unwrap();
    for (name, rows) in files {
        workspace.add(name, rows);
    }
    workspace
}

impl Workspace {
    fn add(&self, name: &str, rows: &str) -> &Self {
        let rows = rows.replace(' ', "\n");
        self.write(&format!("in/{name}"), format!("id,v\n{rows}\n"))
    }

    fn load(&self, more: &[&str]) -> Run {
        self.replace(&[&["in", "--on", "id", "--new-only"], more].concat())
    }
}

#[test]
fn a_file_is_applied_once_however_it_is_named() {
    let workspace = with_files(&[("1.csv", "1,a 2,a"), ("2.csv", "3,b")]);
    workspace.load(&["--dry-run"]).succeeds(&["2 new files"]);
    workspace.load(&[]).succeeds(&["2 new files, 0 applied"]);
    workspace.sql("UPDATE t SET v = 'edited'").succeeds(&[]);
    let commits = "SELECT count(*) FROM fuse_snapshot('default', 't')";
    let before = workspace.rows(commits);
    let absolute = workspace.path("in/../in/*.csv");
    (workspace.replace(&[absolute.to_str().unwrap(), "in/1.csv", "--new-only"]))
        .succeeds(&["0 new files, 2 applied"]);
    assert_eq!(workspace.rows(commits), before);

    workspace.add("3.csv", "3,c 4,c");
    workspace.load(&[]).succeeds(&["1 new file, 2 applied"]);
    assert_eq!(workspace.rows(ROWS), ["1,edited", "2,edited", "3,c", "4,c"]);
    assert_eq!(
        workspace.rows(
            "SELECT \"table\", right(file, 9), bytes, num_rows FROM system.loaded_files ORDER BY 2"
        ),
        ["t,/in/1.csv,13,2", "t,/in/2.csv,9,1", "t,/in/3.csv,13,2"]
    );
    // Another table has a record of its own.
    (workspace.run(&["replace", "db", "u", "in", "--on", "id", "--new-only"]))
        .succeeds(&["3 new files"]);
}

#[test]
fn a_changed_file_is_an_error_and_a_touched_one_is_not() {
    let workspace = with_files(&[("a.csv", "1,a")]);
    workspace.load(&[]).succeeds(&[]);
    let touch = |seconds| {
        let file = File::options()
            .append(true)
            .open(workspace.path("in/a.csv"));
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        file.unwrap().set_modified(time).unwrap();
    };
    touch(1_000);
    workspace.load(&[]).succeeds(&["0 new files"]);

    workspace.add("a.csv", "1,x").add("b.csv", "2,b");
    touch(2_000);
    (workspace.load(&[])).fails(&["a.csv has changed", "contents differ", "--allow-changed"]);
    workspace.add("a.csv", "1,xy");
    workspace.load(&[]).fails(&["it had 9 bytes, and has 10"]);
    assert_eq!(workspace.rows(ROWS), ["1,a"]);

    workspace.load(&["--allow-changed"]).succeeds(&["2 new"]);
    workspace.load(&[]).succeeds(&["0 new files, 2 applied"]);
    assert_eq!(workspace.rows(ROWS), ["1,xy", "2,b"]);
}

#[test]
fn a_failed_run_records_nothing() {
    let workspace = with_files(&[("9.csv", "1,a 2,a"), ("10.csv", "1,b")]);
    workspace.add("11.csv", "5,c 5,d");
    (workspace.load(&[])).fails(&["11.csv, line 2", "--last-wins"]);
    assert_eq!(workspace.rows(RECORDED), ["0"]);
    // A key may come again in a later file, as it could in a later run.
    workspace.add("11.csv", "5,d");
    workspace.load(&[]).succeeds(&["3 new files"]);
    assert_eq!(workspace.rows(ROWS), ["1,b", "2,a", "5,d"]);
    let piped = workspace.replace(&["-", "--new-only"]);
    piped.fails(&["standard input is not a file", "--new-only"]);
}

#[test]
fn the_record_goes_where_the_rows_go() {
    let workspace = with_files(&[("1.csv", "1,10")]);
    let after = |statements: &str, expected: &str| {
        workspace.sql(statements).succeeds(&[]);
        workspace.load(&[]).succeeds(&[expected]);
    };
    workspace.load(&[]).succeeds(&[]);
    let first = &workspace.rows("SELECT snapshot_id FROM fuse_snapshot('default', 't')")[0];
    workspace.add("2.csv", "2,20").load(&[]).succeeds(&[]);
    after(
        &format!("ALTER TABLE t FLASHBACK TO (SNAPSHOT => '{first}')"),
        "1 new file, 1 applied",
    );
    after("TRUNCATE TABLE t", "2 new files");
    for keeps in [
        "DROP TABLE t; UNDROP TABLE t",
        "RENAME TABLE t TO u; RENAME TABLE u TO t",
        "ALTER TABLE t MODIFY v STRING",
        "DELETE FROM t",
        "OPTIMIZE TABLE t ALL; VACUUM RETAIN 0 HOURS; CHECK TABLE t",
    ] {
        after(keeps, "0 new files, 2 applied");
    }
    after("DROP TABLE t", "2 new files");
}

#[test]
fn a_late_file_never_undoes_one_that_follows_it() {
    let workspace = with_files(&[("c-1.csv", "1,a 2,a"), ("c-5.csv", "2,e")]);
    workspace.load(&[]).succeeds(&[]);
    workspace.add("c-2.csv", "1,b").load(&[]).succeeds(&[]);
    // Names that differ in more than their digits say nothing of order.
    workspace.add("b.csv", "1,x").load(&[]).succeeds(&[]);
    workspace.add("c-3.csv", "2,c");
    (workspace.load(&[])).fails(&["c-3.csv would undo changes of in/c-5.csv", "--allow-late"]);
    assert_eq!(workspace.rows(ROWS), ["1,x", "2,e"]);
    workspace.load(&["--allow-late"]).succeeds(&[]);
    assert_eq!(workspace.rows(ROWS), ["1,x", "2,c"]);
}

#[test]
fn a_late_day_never_undoes_a_later_one_whatever_its_files_are_called() {
    let workspace = with_files(&[]);
    let add = |day: u32, name: &str, rows: &str| {
        let folder = format!("day=2024-01-0{day}");
        fs::create_dir_all(workspace.path(&format!("in/{folder}"))).unwrap();
        let file = format!("{folder}/part-0-{name}.csv");
        workspace.add(&file, rows).load(&[])
    };
    add(2, "ff", "1,a").succeeds(&[]);
    add(2, "cc", "1,b").succeeds(&[]);
    add(1, "dd", "2,c").succeeds(&[]);
    add(1, "ee", "1,old").fails(&["part-0-ee.csv would undo changes of in/day=2024-01-02/"]);
    assert_eq!(workspace.rows("SELECT v FROM t ORDER BY id"), ["b", "c"]);
}

#[test]
fn with_versions_files_may_arrive_in_any_order() {
    let workspace = with_files(&[("2.csv", "1,2")]);
    workspace.load(&["--version-column", "v"]).succeeds(&[]);
    workspace.add("1.csv", "1,1 2,1").load(&[]).succeeds(&[]);
    assert_eq!(workspace.rows(ROWS), ["1,2", "2,1"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_is_open_for_writing_waits_with_those_after_it() {
    let workspace = with_files(&[("1.csv", "1,a"), ("3.csv", "2,c")]);
    let mut open = File::create(workspace.path("in/2.csv")).unwrap();
    open.write_all(b"id,v\n2,b\n3,cut").unwrap();
    (workspace.load(&[])).succeeds(&["1 new file", "2.csv is still being written"]);
    assert_eq!(workspace.rows(ROWS), ["1,a"]);
    open.write_all(b" no more\n").unwrap();
    drop(open);
    // Another test may be between fork and exec, with a copy of the descriptor.
    wait_until(|| workspace.load(&[]).err.contains("2 new files"));
    assert_eq!(workspace.rows(ROWS), ["1,a", "2,c", "3,cut no more"]);
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "in vain");
        std::thread::sleep(Duration::from_millis(30));
    }
}

/// Ends its process if a test fails.
struct Watcher(Child);

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_watcher_waits_for_files_to_be_complete_and_stops_at_ctrl_c() {
    let workspace = with_files(&[]);
    let mut command = workspace.command(&["replace", "db", "t", "in", "--on", "id", "--watch"]);
    let log = File::create(workspace.path("log")).unwrap();
    let mut watcher = Watcher(
        command
            .args(["--poll", "0.05"])
            .stderr(log)
            .spawn()
            .unwrap(),
    );
    let says = |words: &str| {
        wait_until(|| {
            fs::read_to_string(workspace.path("log")).is_ok_and(|log| log.contains(words))
        })
    };
    says("Watching");
    workspace.add("1.csv", "1,a");
    says("1 new file, 0 applied");

    let mut open = File::create(workspace.path("in/2.csv")).unwrap();
    open.write_all(b"id,v\n2,b").unwrap();
    says("waiting for in/2.csv");
    open.write_all(b"b\n").unwrap();
    drop(open);
    says("1 new file, 1 applied");

    // A writer that closes its file between pieces.
    let (first, second) = (r#"{"id":3,"#, r#""v":"c"}"#);
    workspace.write("in/3.json", first);
    says("tried again");
    workspace.write("in/3.json", [first, second].concat());
    says("1 new file, 2 applied");
    assert_eq!(workspace.rows(ROWS), ["1,a", "2,bb", "3,c"]);

    // SAFETY: the process is this test's child, and has not been waited for.
    unsafe { libc::kill(watcher.0.id() as i32, libc::SIGINT) };
    assert_eq!(watcher.0.wait().unwrap().code(), Some(0));
}

/// In each round, files arrive and two loaders start at once. Most are killed at a random moment.
///
/// File `n` has a key of its own, and sets key 0 to `n`. So the rows say which files are applied,
/// and in which order; the log of writes says whether one was applied twice.
fn load_under_kills(
    rounds: u64,
    (database, folder): (&str, &str),
    command: impl Fn(&[&str]) -> Command,
) {
    const FILES: u64 = 3;
    let mut random = seeded_random(1);
    let sql = |script: &str| {
        let mut command = command(&["sql", database, "--format", "csv", "-c", script]);
        let out = Run::from(command.output().unwrap()).succeeds(&[]).out;
        out.lines().nth(1).unwrap_or_default().to_owned()
    };
    let load = || (command(&["replace", database, "t", folder, "--new-only"]).spawn()).unwrap();
    let state = || {
        sql("SELECT (SELECT count(*) FROM system.loaded_files) AS files,
                    (SELECT count(*) FROM t WHERE id > 0) AS own,
                    (SELECT v FROM t WHERE id = 0) AS newest,
                    (SELECT sum(rows_added) - 1 FROM system.replace_log) AS added,
                    (SELECT sum(rows_replaced) - count(*) + 1 FROM system.replace_log
                     WHERE rows_added + rows_replaced > 0) AS again")
    };
    sql("CREATE TABLE t (id BIGINT PRIMARY KEY, v BIGINT); INSERT INTO t VALUES (0, 0)");
    let mut whole_run = Duration::ZERO;
    for round in 0..rounds {
        let file = |n| {
            format!(
                "COPY (SELECT 0 AS id, {n} AS v UNION ALL SELECT {n}, {n}) TO '{folder}/{n}.parquet';"
            )
        };
        sql(&(1..=FILES)
            .map(|n| file(round * FILES + n))
            .collect::<String>());
        let (started, mut loaders) = (Instant::now(), [load(), load()]);
        let kills = round % 4 != 0 && round + 1 != rounds;
        if kills {
            std::thread::sleep(whole_run.mul_f64(random.f64()));
            for loader in &mut loaders[..random.usize(1..=2)] {
                loader.kill().unwrap();
            }
        }
        for run in loaders.map(|loader| Run::from(loader.wait_with_output().unwrap())) {
            assert!(
                run.status == Some(0) || kills && run.status.is_none(),
                "{}",
                run.err
            );
        }
        if !kills {
            whole_run = started.elapsed();
        }
        let state = state();
        let files: u64 = state.split(',').next().unwrap().parse().unwrap();
        assert_eq!(state, format!("{files},{files},{files},{files},0"));
        assert!(kills || files == (round + 1) * FILES, "{state}");
    }
}

fn load_a_folder_under_kills(rounds: u64) {
    let workspace = with_files(&[]);
    load_under_kills(rounds, ("db", "in"), |words| workspace.command(words));
}

#[test]
fn two_loaders_that_are_killed_apply_each_file_once() {
    load_a_folder_under_kills(6);
}

#[test]
#[ignore = "starts 120 loaders"]
fn two_loaders_that_are_killed_again_and_again_apply_each_file_once() {
    load_a_folder_under_kills(60);
}

#[cfg(feature = "s3")]
mod minio {
    use super::*;
    use crate::minio::{confine, new_location, port};

    fn on_minio(workspace: &Workspace, words: &[&str]) -> Command {
        let mut command = workspace.command(words);
        confine(&mut command, port());
        command
    }

    #[test]
    #[ignore = "needs MinIO"]
    fn two_loaders_that_are_killed_apply_each_object_once() {
        let (workspace, places) = (Workspace::new(), (new_location(), new_location()));
        load_under_kills(24, (&places.0, &places.1), |words| {
            on_minio(&workspace, words)
        });
    }

    #[test]
    #[ignore = "needs MinIO"]
    fn an_object_has_changed_only_if_its_contents_have() {
        let (workspace, folder) = (Workspace::new(), new_location());
        let run = |words: &[&str]| Run::from(on_minio(&workspace, words).output().unwrap());
        let load_with = |value: u8| {
            let copy = format!("COPY (SELECT 1 AS id, {value} AS v) TO '{folder}/a.csv'");
            run(&["sql", "db", "-c", &copy]).succeeds(&[]);
            run(&["replace", "db", "t", &folder, "--on", "id", "--new-only"])
        };
        load_with(1).succeeds(&["1 new file"]);
        load_with(1).succeeds(&["0 new files"]);
        load_with(2).fails(&["a.csv has changed"]);
    }
}
