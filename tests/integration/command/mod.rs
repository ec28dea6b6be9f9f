//! The `upfuse` binary, run as a user would.

mod backup;
mod changes;
#[cfg(target_os = "linux")]
mod crashes;
mod exports;
mod folders;
mod new_files;
mod only_given;
mod prepared;
mod publishing;
mod racing;
mod reading;
mod real_files;
mod replace;
mod sql;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

/// A working folder, with the database in `db`.
struct Workspace(tempfile::TempDir);

/// What a finished command left behind.
struct Run {
    status: Option<i32>,
    out: String,
    err: String,
}

impl Workspace {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_upfuse"));
        command.args(arguments).current_dir(self.0.path());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    fn run(&self, arguments: &[&str]) -> Run {
        self.pipe("", arguments)
    }

    fn pipe(&self, input: impl AsRef<[u8]>, arguments: &[&str]) -> Run {
        let mut child = self.command(arguments).spawn().unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_ref())
            .unwrap();
        child.wait_with_output().unwrap().into()
    }

    fn sql(&self, statements: &str) -> Run {
        self.run(&["sql", "db", "--format", "csv", "-c", statements])
    }

    /// The rows of a query as CSV, without the header.
    #[track_caller]
    fn rows(&self, query: &str) -> Vec<String> {
        self.sql(query)
            .succeeds(&[])
            .out
            .lines()
            .skip(1)
            .map(str::to_owned)
            .collect()
    }

    /// Runs `upfuse replace db t` with further arguments.
    fn replace(&self, arguments: &[&str]) -> Run {
        self.run(&[&["replace", "db", "t"], arguments].concat())
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }
}

impl Run {
    #[track_caller]
    fn ends(self, status: i32, words: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.err);
        assert!(!self.err.contains("panicked"), "{}", self.err);
        for word in words {
            assert!(
                self.err.contains(word),
                "{word:?} is missing from: {}",
                self.err
            );
        }
        self
    }

    #[track_caller]
    fn succeeds(self, words: &[&str]) -> Self {
        self.ends(0, words)
    }

    #[track_caller]
    fn fails(self, words: &[&str]) -> Self {
        self.ends(1, words)
    }
}
