//! Writers that are killed, interrupted, or out of disk leave whole commits and nothing else.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use upfuse::Database;

use super::{Run, Workspace};
use crate::support::{Client, seeded_random};

/// Round `r` gives its number to the rows whose id is `r` modulo this.
const STRIDE: u64 = 7;
const ROWS: u64 = 700;
const ENDLESS: &str = "numbers(1000000000000)";

impl Workspace {
    fn script(&self, script: &str) -> Command {
        self.command(&["sql", "db", "--format", "csv", "-c", script])
    }

    /// The files below `db` that match `pattern`.
    fn stored(&self, pattern: &str) -> BTreeSet<PathBuf> {
        let root = glob::Pattern::escape(self.path("db").to_str().unwrap());
        let paths = glob::glob(&format!("{root}/{pattern}")).unwrap();
        paths.flatten().filter(|path| path.is_file()).collect()
    }

    fn client(&self) -> Client {
        Client::of(&Database::open(self.path("db").to_str().unwrap()).unwrap())
    }

    /// Has `disturb` run a write against a small table, which must fail and leave no trace.
    fn assert_unchanged_by(disturb: impl FnOnce(&Self) -> Run, words: &[&str]) {
        let workspace = Self::new();
        workspace
            .client()
            .run("CREATE TABLE t (id BIGINT, s STRING) row_per_block = 5000");
        workspace.client().run("INSERT INTO t VALUES (1, 'kept')");
        let before = workspace.stored("**/*");
        disturb(&workspace).fails(words);
        assert_eq!(workspace.stored("**/*"), before);
        workspace
            .client()
            .run("REPLACE INTO t ON (id) VALUES (2, 'new')");
        assert_eq!(
            workspace.client().run("SELECT s FROM t ORDER BY id"),
            ["kept", "new"]
        );
    }
}

fn wait_until(child: &mut Child, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert_eq!(child.try_wait().unwrap(), None, "it ended early");
        if started.elapsed() > Duration::from_secs(120) {
            child.kill().unwrap();
            panic!("waited in vain");
        }
        std::thread::sleep(Duration::from_micros(50));
    }
}

/// Each round is one commit to two tables, and prints its number once that is acknowledged.
fn rounds(first: u64, random: &mut fastrand::Rng) -> String {
    let round = |round: u64| {
        let keys = (round % STRIDE..ROWS).step_by(STRIDE as usize);
        let rows: Vec<_> = keys.map(|id| format!("({id}, {round})")).collect();
        let upkeep = [
            "VACUUM RETAIN 0 HOURS;",
            "OPTIMIZE TABLE t COMPACT;",
            "",
            "",
        ];
        format!(
            "BEGIN; REPLACE INTO t VALUES {}; INSERT INTO log VALUES ({round}); COMMIT;
             SELECT {round} AS done; {}",
            rows.join(","),
            upkeep[random.usize(..upkeep.len())]
        )
    };
    (first..first + 60).map(round).collect()
}

/// The number of rounds that the database holds, each of which must be whole.
fn whole_rounds(client: &mut Client) -> u64 {
    let log = client.run("SELECT * FROM log").into_iter();
    let mut log: Vec<u64> = log.map(|round| round.parse().unwrap()).collect();
    log.sort_unstable();
    let last = log.len() as u64;
    assert!(log.into_iter().eq(1..=last));
    let newest = |id: u64| (1..=last).rfind(|round| round % STRIDE == id % STRIDE);
    let expected = (0..ROWS).map(|id| format!("{id} {}", newest(id).unwrap_or(0)));
    let (mut rows, mut expected): (_, Vec<_>) = (client.run("SELECT * FROM t"), expected.collect());
    rows.sort_unstable();
    expected.sort_unstable();
    assert!(rows == expected, "round {last} or the next is half there");
    last
}

fn kill_writers(kills: u32) {
    let (workspace, mut random) = (Workspace::new(), seeded_random(1));
    workspace
        .sql(&format!(
            "CREATE TABLE t (id BIGINT, round BIGINT, PRIMARY KEY (id)) row_per_block = 50;
         CREATE TABLE log (round BIGINT);
         INSERT INTO t SELECT number, 0 FROM numbers({ROWS})"
        ))
        .succeeds(&[]);
    let (mut done, mut unacknowledged, mut while_staged) = (0, 0, 0);
    for kill in 0..kills {
        let staged = workspace.stored("commits/*.tmp");
        let is_staging = || !workspace.stored("commits/*.tmp").is_subset(&staged);
        let mut child = workspace
            .script(&rounds(done + 1, &mut random))
            .spawn()
            .unwrap();
        let (mut out, mut printed) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        // A third die in their first commit, a third in a later one, and a third at any time.
        if kill % 3 > 0 {
            out.read_line(&mut printed).unwrap();
        }
        let most_us = match kill % 3 {
            2 => 150_000,
            _ => {
                wait_until(&mut child, is_staging);
                3_000
            }
        };
        std::thread::sleep(Duration::from_micros(random.u64(..most_us)));
        child.kill().unwrap();
        let ended = Run::from(child.wait_with_output().unwrap());
        assert_ne!(ended.status, Some(1), "{}", ended.err);
        out.read_to_string(&mut printed).unwrap();
        let lines = printed.split_inclusive('\n');
        let numbers = lines.filter_map(|line| line.strip_suffix('\n')?.parse().ok());
        let acknowledged = numbers.max().unwrap_or(done);
        done = whole_rounds(&mut workspace.client());
        assert!((acknowledged..=acknowledged + 1).contains(&done));
        unacknowledged += done - acknowledged;
        while_staged += u32::from(is_staging());
    }
    eprintln!(
        "{kills} kills in {done} rounds: {while_staged} with a commit staged, {unacknowledged} \
         between a commit and its acknowledgement"
    );
    assert!(kills < 100 || (while_staged > 0 && unacknowledged > 0));
    let findings = workspace.client().run("CHECK TABLE t");
    assert!(
        findings.iter().all(|row| row.contains(" ok ")),
        "{findings:?}"
    );
}

#[test]
fn a_few_killed_writers_leave_only_whole_commits() {
    kill_writers(6);
}

#[test]
#[ignore = "starts and kills 200 processes"]
fn two_hundred_killed_writers_leave_only_whole_commits() {
    kill_writers(200);
}

#[test]
fn a_damaged_block_fails_a_query_and_check_table_by_name() {
    let workspace = Workspace::new();
    workspace
        .client()
        .run("CREATE TABLE t AS SELECT md5(number::STRING) AS s FROM numbers(500)");
    let block = workspace.stored("**/*.parquet").pop_first().unwrap();
    let mut bytes = std::fs::read(&block).unwrap();
    bytes[30] ^= 1;
    std::fs::write(&block, bytes).unwrap();
    let name = block.file_name().unwrap().to_str().unwrap();
    for statement in ["SELECT s FROM t", "CHECK TABLE t"] {
        workspace.sql(statement).fails(&[name, "checksum"]);
    }
}

#[test]
fn a_killed_write_or_query_leaves_no_spill_file() {
    let workspace = Workspace::new();
    workspace
        .client()
        .run("CREATE TABLE t (id BIGINT, PRIMARY KEY (id))");
    let spills = workspace.path("spills");
    std::fs::create_dir(&spills).unwrap();
    for statement in [
        format!("REPLACE INTO t SELECT number FROM {ENDLESS}"),
        format!("SELECT number FROM {ENDLESS} ORDER BY number % 1000"),
    ] {
        let mut command = workspace.script(&statement);
        command
            .args(["--memory-limit", "64MB"])
            .env("TMPDIR", &spills);
        let mut child = command.spawn().unwrap();
        let descriptors = format!("/proc/{}/fd", child.id());
        wait_until(&mut child, || {
            std::thread::sleep(Duration::from_millis(5));
            let open = std::fs::read_dir(&descriptors).into_iter().flatten();
            let mut open = open.flatten().flat_map(|it| it.path().read_link());
            open.any(|file| file.starts_with(&spills))
        });
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(std::fs::read_dir(&spills).unwrap().count(), 0);
    }
}

/// Runs `command` once `restrict`, which may only make system calls, has run in its process.
fn restricted(mut command: Command, restrict: impl Fn() + Send + Sync + 'static) -> Run {
    let restrict = move || {
        restrict();
        Ok(())
    };
    // SAFETY: `restrict` neither allocates nor locks.
    unsafe { command.pre_exec(restrict) }
        .output()
        .unwrap()
        .into()
}

#[test]
fn a_disk_that_takes_no_more_leaves_the_table_as_it_was() {
    let large = "REPLACE INTO t ON (id) SELECT number, md5(number::STRING) FROM numbers(12000)";
    // The first limit stops a block, and the second, with no file before it, the commit.
    for (statement, bytes, file) in [
        (large, 60_000, ".parquet"),
        ("TRUNCATE TABLE t", 50, ".tmp"),
    ] {
        let limit = libc::rlimit {
            rlim_cur: bytes,
            rlim_max: bytes,
        };
        // SAFETY: the pointer is to a live `rlimit`.
        let limit = move || _ = unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) };
        let write = |workspace: &Workspace| restricted(workspace.script(statement), limit);
        Workspace::assert_unchanged_by(write, &["cannot write", file, "too large"]);
    }
}

#[test]
fn a_read_only_folder_is_read_and_refuses_writes() {
    const CAP_DAC_OVERRIDE: libc::c_ulong = 1;
    // SAFETY: the call takes no pointers. It makes root heed permissions, and fails for others.
    let heed = || _ = unsafe { libc::prctl(libc::PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0) };
    let write = |workspace: &Workspace| {
        let chmod = |mode| {
            Command::new("chmod")
                .args(["-R", mode])
                .arg(workspace.path("db"))
                .status()
        };
        assert!(chmod("a-w").unwrap().success());
        let script = "SELECT s FROM t; REPLACE INTO t ON (id) VALUES (1, 'lost')";
        let run = restricted(workspace.script(script), heed);
        assert!(chmod("u+w").unwrap().success());
        assert_eq!(run.out, "s\nkept\n");
        run
    };
    Workspace::assert_unchanged_by(write, &["cannot write", "read-only"]);
}

#[test]
fn ctrl_c_during_a_write_removes_the_blocks_written_so_far() {
    let write = |workspace: &Workspace| {
        let statement = format!("INSERT INTO t SELECT number, 'lost' FROM {ENDLESS}");
        let mut child = workspace.script(&statement).spawn().unwrap();
        wait_until(&mut child, || workspace.stored("**/*.parquet").len() > 2);
        // SAFETY: `kill` takes no pointers, and the child has not been waited for.
        assert_eq!(unsafe { libc::kill(child.id() as i32, libc::SIGINT) }, 0);
        child.wait_with_output().unwrap().into()
    };
    Workspace::assert_unchanged_by(write, &["cancelled"]);
}

#[test]
fn a_closed_pipe_rolls_an_open_transaction_back() {
    let write = |workspace: &Workspace| {
        let script = format!(
            "BEGIN; REPLACE INTO t ON (id) VALUES (1, 'lost'); SELECT * FROM {ENDLESS}; COMMIT"
        );
        let mut child = workspace.script(&script).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        child.wait_with_output().unwrap().into()
    };
    Workspace::assert_unchanged_by(write, &["standard output was closed"]);
}
