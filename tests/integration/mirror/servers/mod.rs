//! The source servers that tests start, each on a free loopback port.

pub mod mysql;
pub mod mysql_database;
pub mod postgres;
pub mod proxy;

use std::net::TcpListener;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// How long a test waits for anything, on the slowest machine.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// One database to mirror, and the server that holds it.
pub trait Server: Send + Sync {
    fn port(&self) -> u16;

    /// The source's URL for a client that connects to `port`, such as a proxy's.
    fn url_at(&self, port: u16) -> String;

    /// The name that the mirrored database gets.
    fn database(&self) -> &str;

    /// A new connection, with all privileges.
    fn try_session(&self) -> Result<Box<dyn Session>, String>;

    /// Stops the server and starts it again on the same port.
    fn restart(&self);

    /// Suspends every process of the server. Its connections stay open and silent.
    fn freeze(&self);

    fn thaw(&self);

    fn url(&self) -> String {
        self.url_at(self.port())
    }

    #[track_caller]
    fn session(&self) -> Box<dyn Session> {
        self.try_session().unwrap()
    }

    /// [`Session::run`] on a new connection.
    #[track_caller]
    fn run(&self, sql: &str) -> Vec<String> {
        self.session().run(sql)
    }
}

/// One connection to a [`Server`].
pub trait Session: Send {
    /// Runs `;`-separated statements. Gives each row, with spaces between its values and `NULL`
    /// for NULL.
    fn try_run(&mut self, sql: &str) -> Result<Vec<String>, String>;

    #[track_caller]
    fn run(&mut self, sql: &str) -> Vec<String> {
        match self.try_run(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql:.300}: {error}"),
        }
    }
}

/// The folder of one installed tool, such as `postgres`.
pub fn tool(name: &str) -> PathBuf {
    let tools = std::env::var_os("UPFUSE_TEST_TOOLS");
    let folder = PathBuf::from(tools.expect("UPFUSE_TEST_TOOLS is not set: run scripts/test"));
    let folder = folder.join(name);
    assert!(folder.exists(), "{folder:?} is missing: run scripts/test");
    folder
}

/// A port that was free a moment ago. Whoever loses it to another process tries again.
pub fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(5), TIMEOUT / 500));
    }
}

/// Sends a signal to a process that the test started.
pub fn signal(process: u32, signal: i32) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::kill(process as i32, signal) };
}

pub fn is_root() -> bool {
    // SAFETY: the call takes no arguments and cannot fail.
    unsafe { libc::geteuid() == 0 }
}
