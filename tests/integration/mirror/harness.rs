//! A mirror's folder, and the `upfuse` binary run on it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use super::servers::{Server, signal, wait_until};

/// A database folder that mirrors one source.
pub struct Replica {
    folder: TempDir,
    pub url: String,
    /// The mirrored database, in which `rows` looks for plain table names.
    pub database: String,
    /// A location in MinIO to use instead of the folder, and the port that leads there.
    pub bucket: Option<(String, u16)>,
    processes: AtomicU32,
}

/// A command that runs until it is waited for, and is killed when dropped.
pub struct Running {
    child: Child,
    output: PathBuf,
    errors: PathBuf,
}

/// What a finished command left behind.
#[derive(Debug)]
pub struct Finished {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Replica {
    pub fn of(server: &dyn Server) -> Self {
        Self::new(&server.url(), server.database())
    }

    pub fn new(url: &str, database: &str) -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            url: url.into(),
            database: database.into(),
            bucket: None,
            processes: AtomicU32::new(0),
        }
    }

    /// The `DB` argument.
    pub fn location(&self) -> String {
        match &self.bucket {
            Some((location, _)) => location.clone(),
            None => self.folder.path().join("db").to_str().unwrap().into(),
        }
    }

    /// How many commits the folder holds.
    pub fn commits(&self) -> usize {
        let files = fs::read_dir(self.folder.path().join("db/commits")).unwrap();
        let names = files.flatten().map(|file| file.file_name());
        let is_commit = |name: &OsString| name.to_string_lossy().parse::<u64>().is_ok();
        names.filter(is_commit).count()
    }

    /// `upfuse VERB DB ARGUMENTS…`, not yet started.
    pub fn command(&self, verb: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_upfuse"));
        command.arg(verb).arg(self.location()).args(arguments);
        command.env_remove("UPFUSE_SOURCE_PASSWORD");
        if let Some((_, port)) = self.bucket {
            crate::minio::confine(&mut command, port);
        }
        command
    }

    pub fn spawn(&self, command: &mut Command) -> Running {
        let number = self.processes.fetch_add(1, Ordering::Relaxed);
        let [output, errors] =
            ["out", "err"].map(|kind| self.folder.path().join(format!("{number}.{kind}")));
        command.stdin(Stdio::null());
        command.stdout(File::create(&output).unwrap());
        command.stderr(File::create(&errors).unwrap());
        Running {
            child: command.spawn().unwrap(),
            output,
            errors,
        }
    }

    /// `upfuse mirror DB URL FLAGS…` in the background.
    pub fn start(&self, flags: &[&str]) -> Running {
        self.spawn(self.command("mirror", &[&self.url]).args(flags))
    }

    /// `upfuse mirror DB URL --until-caught-up FLAGS…`, however it ends.
    #[track_caller]
    pub fn mirror(&self, flags: &[&str]) -> Finished {
        self.start(&[&["--until-caught-up"], flags].concat()).wait()
    }

    /// Mirrors all that the source has now.
    #[track_caller]
    pub fn catch_up(&self) -> Finished {
        self.mirror(&[]).succeeds(&[])
    }

    /// `upfuse verify DB URL FLAGS…`, however it ends.
    #[track_caller]
    pub fn verify(&self, flags: &[&str]) -> Finished {
        let mut command = self.command("verify", &[&self.url]);
        self.spawn(command.args(flags)).wait()
    }

    /// Statements in the mirrored database, however they end. Rows are printed as CSV.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Finished {
        let sql = format!("USE `{}`; {sql}", self.database);
        let mut command = self.command("sql", &["--format", "csv", "-c", &sql]);
        self.spawn(&mut command).wait()
    }

    /// A query's rows as CSV, without the header. NULL is an empty field.
    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<String> {
        self.sql(query).succeeds(&[]).rows()
    }

    /// Waits until a background mirror makes `query` give `rows`.
    #[track_caller]
    pub fn wait_for(&self, mirror: &mut Running, query: &str, rows: &[&str]) {
        wait_until(&format!("{query} gives {rows:?}"), || {
            mirror.assert_alive();
            let finished = self.sql(query);
            finished.status == Some(0) && finished.rows() == rows
        });
    }
}

impl Running {
    /// Its standard error so far.
    pub fn errors(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.errors).unwrap()).into()
    }

    #[track_caller]
    pub fn assert_alive(&mut self) {
        let status = self.child.try_wait().unwrap();
        assert_eq!(status, None, "{}", self.errors());
    }

    /// Waits until its standard error holds `words`.
    #[track_caller]
    pub fn says(&mut self, words: &str) {
        wait_until(&format!("the mirror says {words:?}"), || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let errors = self.errors();
            assert!(errors.contains(words) || !has_ended, "{errors}");
            errors.contains(words)
        });
    }

    pub fn signal(&self, number: i32) {
        signal(self.child.id(), number);
    }

    /// As `kill -9` does.
    #[track_caller]
    pub fn kill(mut self) -> Finished {
        self.assert_alive();
        self.signal(libc::SIGKILL);
        self.wait()
    }

    /// As `kill` does.
    #[track_caller]
    pub fn stop(mut self) -> Finished {
        self.assert_alive();
        self.signal(libc::SIGTERM);
        self.wait()
    }

    #[track_caller]
    pub fn wait(mut self) -> Finished {
        wait_until("upfuse ends", || self.child.try_wait().unwrap().is_some());
        Finished {
            status: self.child.wait().unwrap().code(),
            out: String::from_utf8_lossy(&fs::read(&self.output).unwrap()).into(),
            err: self.errors(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("upfuse said:\n{}", self.errors());
        }
    }
}

impl Finished {
    pub fn rows(&self) -> Vec<String> {
        self.out.lines().skip(1).map(str::to_owned).collect()
    }

    /// Exit status 0, with each of `words` on standard error.
    #[track_caller]
    pub fn succeeds(self, words: &[&str]) -> Self {
        self.ends(0, words)
    }

    /// Exit status 1, with each of `words` on standard error.
    #[track_caller]
    pub fn fails(self, words: &[&str]) -> Self {
        self.ends(1, words)
    }

    #[track_caller]
    pub fn ends(self, status: i32, words: &[&str]) -> Self {
        let Self { out, err, .. } = &self;
        assert_eq!(self.status, Some(status), "{err}{out:.2000}");
        assert!(!err.contains("panicked"), "{err}");
        for word in words {
            assert!(err.contains(word), "{word:?} is missing from: {err}");
        }
        self
    }
}
