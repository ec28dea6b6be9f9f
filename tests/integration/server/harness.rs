//! Starts the real binary on free loopback ports.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Row, Value};
use tempfile::TempDir;

const DEADLINE: Duration = Duration::from_secs(120);

/// A running `upfuse serve db`, which ends when this is dropped.
pub struct Server {
    child: Child,
    log: Arc<Mutex<String>>,
    /// The working folder. The database is in `db`.
    folder: Arc<TempDir>,
    pub mysql_port: u16,
    pub http_port: u16,
}

impl Server {
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_in(Arc::new(TempDir::new().unwrap()), arguments, &[])
    }

    /// Starts in a folder that may hold files, or the `db` of an earlier server.
    pub fn start_in(folder: Arc<TempDir>, arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        let ports = ["--mysql", "--http"].into_iter();
        let ports = ports.filter(|flag| !arguments.contains(flag));
        let mut child = Self::command(folder.path())
            .args(ports.flat_map(|flag| [flag, "127.0.0.1:0"]))
            .args(arguments)
            .envs(variables.iter().copied())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let (log, (sender, ports)) = (Arc::<Mutex<String>>::default(), std::sync::mpsc::channel());
        let written = log.clone();
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                *written.lock().unwrap() += &format!("{line}\n");
                if line.starts_with("MySQL protocol: ") || line.starts_with("Dashboard: ") {
                    let _ = sender.send(line.rsplit(':').next().unwrap().parse().unwrap());
                }
            }
        });
        let mut server = Self {
            child,
            log,
            folder,
            mysql_port: 0,
            http_port: 0,
        };
        let port = || {
            let port = ports.recv_timeout(DEADLINE);
            port.unwrap_or_else(|_| panic!("the server did not start: {}", server.log()))
        };
        (server.mysql_port, server.http_port) = (port(), port());
        server
    }

    /// `upfuse serve db` in `folder`, with no further arguments.
    pub fn command(folder: &Path) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_upfuse"));
        command
            .args(["serve", "db"])
            .current_dir(folder)
            .env_remove("UPFUSE_PASSWORD")
            .stdin(Stdio::null())
            .stderr(Stdio::piped());
        command
    }

    pub fn folder(&self) -> Arc<TempDir> {
        self.folder.clone()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Standard error so far.
    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// How to connect as root, with no password.
    pub fn options(&self) -> OptsBuilder {
        OptsBuilder::default()
            .ip_or_hostname("127.0.0.1")
            .tcp_port(self.mysql_port)
            .prefer_socket(false)
            .user(Some("root"))
    }

    pub async fn connect(&self) -> Conn {
        Conn::new(self.options()).await.unwrap()
    }

    #[cfg(unix)]
    pub fn send_sigterm(&self) {
        // SAFETY: the id is of our own child, which has not been waited for.
        assert_eq!(
            unsafe { libc::kill(self.child.id() as i32, libc::SIGTERM) },
            0
        );
    }

    /// The processor time that the server has used, in ticks of 10 ms.
    #[cfg(target_os = "linux")]
    pub fn busy_ticks(&self) -> u64 {
        let facts = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        let times = facts.rsplit(") ").next().unwrap().split(' ').skip(11);
        times.take(2).map(|time| time.parse::<u64>().unwrap()).sum()
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        wait_until("the server exits", async || {
            self.child.try_wait().unwrap().is_some()
        })
        .await;
        self.child.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("The server said:\n{log}");
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}

/// Each row of a statement, with spaces between its values.
pub async fn rows(connection: &mut Conn, sql: &str) -> Vec<String> {
    let rows: Vec<Row> = match connection.query(sql).await {
        Ok(rows) => rows,
        Err(error) => panic!("{sql:.300}: {error}"),
    };
    let text = |value| match value {
        Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        _ => "NULL".to_owned(),
    };
    let line = |row: Row| row.unwrap().into_iter().map(text).collect::<Vec<_>>();
    rows.into_iter().map(|row| line(row).join(" ")).collect()
}

/// The code, SQLSTATE and message of an error that the server sent.
#[track_caller]
pub fn code_of(error: mysql_async::Error) -> (u16, String, String) {
    match error {
        mysql_async::Error::Server(error) => (error.code, error.state, error.message),
        other => panic!("not the server's error: {other}"),
    }
}

/// The error of a statement that must fail.
pub async fn refusal(connection: &mut Conn, sql: &str) -> (u16, String, String) {
    code_of(connection.query_drop(sql).await.expect_err(sql))
}

pub async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < DEADLINE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// A program or folder that `scripts/test` installs, such as `mysql/bin/mysql`.
pub fn tool(name: &str) -> PathBuf {
    let tools = std::env::var_os("UPFUSE_TEST_TOOLS");
    Path::new(&tools.expect("UPFUSE_TEST_TOOLS is not set; run this test with scripts/test"))
        .join(name)
}
