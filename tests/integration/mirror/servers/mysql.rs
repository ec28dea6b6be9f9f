//! Private MySQL and MariaDB servers on loopback, and a client for them.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Row, Value};
use tempfile::TempDir;
use tokio::runtime::Runtime;

const TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Brand {
    MySql,
    MariaDb,
    /// The newest release, for what has changed since 8.4.
    MySql9,
}

/// A server with stock replication settings, where `root` has no password. It ends when it is
/// dropped, or with the test process.
pub struct MySqlServer {
    pub brand: Brand,
    pub port: u16,
    options: Vec<String>,
    process: Mutex<Option<Process>>,
    folder: TempDir,
}

struct Process {
    server: Child,
    /// Ends the server once its input closes, which it does however the test process ends.
    watcher: Child,
}

impl Brand {
    fn program(self, name: &str) -> Command {
        let mut command = Command::new(self.home().join("bin").join(name));
        command.arg("--no-defaults");
        if self == Self::MariaDb {
            command.arg(option("basedir", &self.home().join("root/usr")));
        }
        // SAFETY: the call has no arguments and cannot fail.
        if unsafe { libc::geteuid() } == 0 {
            command.arg("--user=root");
        }
        command
    }

    fn home(self) -> PathBuf {
        let tools = std::env::var_os("UPFUSE_TEST_TOOLS").expect("run this with scripts/test");
        Path::new(&tools).join(match self {
            Self::MySql => "mysql",
            Self::MariaDb => "mariadb",
            Self::MySql9 => "mysql9",
        })
    }

    /// Options that keep a server small, and quick to start.
    fn options(self) -> &'static [&'static str] {
        match self {
            Self::MySql | Self::MySql9 => &[
                "--innodb-redo-log-capacity=16M",
                "--innodb-log-buffer-size=4M",
                "--innodb-log-writer-threads=OFF",
                "--innodb-doublewrite=OFF",
                "--innodb-flush-method=nosync",
                "--mysqlx=OFF",
            ],
            Self::MariaDb => &[
                "--innodb-log-file-size=16M",
                "--innodb-doublewrite=OFF",
                "--log-bin=binlog",
                "--binlog-format=ROW",
                "--server-id=1",
                "--character-set-server=utf8mb4",
            ],
        }
    }

    /// An empty data folder, which takes seconds to make and so is kept with the server's programs.
    fn template(self) -> PathBuf {
        static MAKING: Mutex<()> = Mutex::new(());
        let _making = MAKING.lock();
        let template = self.home().join("empty-data");
        if template.exists() {
            return template;
        }
        let scratch = TempDir::new_in(self.home()).unwrap();
        let data = scratch.path().join("data");
        let (program, arguments) = match self {
            Self::MySql | Self::MySql9 => ("mysqld", ["--initialize-insecure", "--skip-log-bin"]),
            Self::MariaDb => (
                "mariadb-install-db",
                ["--auth-root-authentication-method=normal", "--skip-test-db"],
            ),
        };
        let mut command = self.program(program);
        command.args(arguments).arg(option("datadir", &data));
        let small = self.options().iter();
        command.args(small.filter(|option| option.starts_with("--innodb")));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        // Without this file each copy becomes a server of its own identity.
        fs::remove_file(data.join("auto.cnf")).ok();
        // Another test process may have been quicker.
        fs::rename(data, &template).ok();
        template
    }
}

impl MySqlServer {
    pub fn start(brand: Brand, options: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        copy_folder(&brand.template(), &folder.path().join("data"));
        let mut server = Self {
            brand,
            port: 0,
            options: options.iter().map(|option| option.to_string()).collect(),
            process: Mutex::new(None),
            folder,
        };
        // Another test may take the port before the server does.
        for _ in 0..5 {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            server.port = listener.local_addr().unwrap().port();
            drop(listener);
            if server.launch() {
                return server;
            }
        }
        panic!("{brand:?} does not start: {}", server.error_log());
    }

    /// For tests that need only a database of their own, and change nothing else on the server.
    pub fn shared(brand: Brand) -> &'static Self {
        static SERVERS: [OnceLock<MySqlServer>; 3] = [const { OnceLock::new() }; 3];
        SERVERS[brand as usize].get_or_init(|| Self::start(brand, &[]))
    }

    pub fn url(&self, database: &str) -> String {
        format!("mysql://root@127.0.0.1:{}/{database}", self.port)
    }

    pub fn data_folder(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// A connection in UTF-8 and UTC, with no database chosen.
    pub fn connect(&self) -> MySqlClient {
        self.try_connect().unwrap()
    }

    /// Creates a database, and returns a connection that uses it.
    pub fn create_database(&self, name: &str) -> MySqlClient {
        let mut client = self.connect();
        client.run(&format!("CREATE DATABASE `{name}`; USE `{name}`"));
        client
    }

    pub fn try_connect(&self) -> Result<MySqlClient, String> {
        MySqlClient::connect(self.port)
    }

    /// Shuts the server down in order, and starts it again on the same port.
    pub fn restart(&self) {
        self.stop();
        self.start_again();
    }

    pub fn stop(&self) {
        self.end(libc::SIGTERM);
    }

    /// Ends the server as a crash would. What it had acknowledged survives.
    pub fn kill(&self) {
        self.end(libc::SIGKILL);
    }

    pub fn start_again(&self) {
        let deadline = Instant::now() + TIMEOUT;
        while !self.launch() {
            assert!(Instant::now() < deadline, "{}", self.error_log());
        }
    }

    /// Copies the data folder while the server runs, as a snapshot of its disk would.
    pub fn snapshot_disk(&self) {
        self.freeze();
        copy_folder(&self.data_folder(), &self.folder.path().join("snapshot"));
        self.thaw();
    }

    /// Starts again from that snapshot.
    pub fn restore_disk(&self) {
        self.kill();
        fs::remove_dir_all(self.data_folder()).unwrap();
        fs::rename(self.folder.path().join("snapshot"), self.data_folder()).unwrap();
        self.start_again();
    }

    /// Ends `old`, and starts again at its address.
    pub fn take_over(&mut self, old: Self) {
        self.kill();
        self.port = old.port;
        drop(old);
        self.start_again();
    }

    /// Keeps the connections open, and answers nothing until `thaw`.
    pub fn freeze(&self) {
        self.signal(libc::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal(libc::SIGCONT);
    }

    fn signal(&self, signal: i32) {
        if let Some(process) = &*self.process.lock().unwrap() {
            // SAFETY: the id is that of a child which has not been waited for.
            unsafe { libc::kill(process.server.id() as i32, signal) };
        }
    }

    fn end(&self, signal: i32) {
        self.signal(signal);
        let process = self.process.lock().unwrap().take();
        if let Some(process) = process {
            process.reap();
        }
    }

    /// Whether the server came up.
    fn launch(&self) -> bool {
        let folder = self.folder.path();
        let log = File::create(folder.join("errors")).unwrap();
        let mut command = self.brand.program("mysqld");
        command
            .args(self.brand.options())
            .args(["--bind-address=127.0.0.1", "--innodb-buffer-pool-size=64M"])
            .args(["--performance-schema=OFF", "--innodb-use-native-aio=OFF"])
            .args(["--sync-binlog=0", "--max-allowed-packet=256M"])
            .arg("--max-connections=500")
            .arg(format!("--port={}", self.port))
            .arg(option("datadir", &self.data_folder()))
            .arg(option("socket", &folder.join("socket")))
            .arg(option("tmpdir", folder))
            .args(&self.options);
        command.stdin(Stdio::null()).stdout(Stdio::null());
        let server = command.stderr(log).spawn().unwrap();
        let mut watcher = Command::new("sh");
        watcher.args([
            "-c",
            r#"trap '' INT TERM; read _; kill -9 "$0"; sleep 1; rm -rf "$1""#,
        ]);
        watcher.arg(server.id().to_string()).arg(folder);
        watcher.stdout(Stdio::null()).stderr(Stdio::null());
        let watcher = watcher.stdin(Stdio::piped()).spawn().unwrap();
        let mut process = Process { server, watcher };
        let deadline = Instant::now() + TIMEOUT;
        // The log tells this server from another test's on the same port.
        while !self.error_log().contains("ready for connections") || self.try_connect().is_err() {
            if process.server.try_wait().unwrap().is_some() || Instant::now() > deadline {
                process.server.kill().ok();
                process.reap();
                return false;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        *self.process.lock().unwrap() = Some(process);
        true
    }

    fn error_log(&self) -> String {
        let bytes = fs::read(self.folder.path().join("errors")).unwrap();
        String::from_utf8_lossy(&bytes).into()
    }
}

impl Drop for MySqlServer {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Process {
    fn reap(mut self) {
        self.watcher.kill().ok();
        self.watcher.wait().ok();
        self.server.wait().ok();
    }
}

fn copy_folder(from: &Path, to: &Path) {
    let copied = Command::new("cp").arg("-R").args([from, to]).status();
    assert!(copied.unwrap().success());
}

fn option(name: &str, path: &Path) -> String {
    format!("--{name}={}", path.display())
}

/// One connection, whose calls block.
pub struct MySqlClient {
    connection: Option<Conn>,
    runtime: Runtime,
}

impl MySqlClient {
    /// To anything on loopback that lets root in without a password.
    pub fn connect(port: u16) -> Result<Self, String> {
        let options = OptsBuilder::default()
            .ip_or_hostname("127.0.0.1")
            .tcp_port(port)
            .user(Some("root"))
            .prefer_socket(false)
            .max_allowed_packet(Some(1 << 30))
            .init(vec!["SET NAMES utf8mb4, time_zone = '+00:00'"]);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().unwrap();
        let connecting = async { tokio::time::timeout(TIMEOUT, Conn::new(options)).await };
        let connection = runtime.block_on(connecting).unwrap();
        Ok(Self {
            connection: Some(connection.map_err(|error| error.to_string())?),
            runtime,
        })
    }

    /// Runs one or more statements. Gives each row, with spaces between its values.
    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Vec<String> {
        match self.try_run(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql:.300}: {error}"),
        }
    }

    pub fn try_run(&mut self, sql: &str) -> Result<Vec<String>, String> {
        let connection = self.connection.as_mut().unwrap();
        let rows = self.runtime.block_on(async {
            let mut result = connection.query_iter(sql).await?;
            let mut rows = Vec::new();
            while !result.is_empty() {
                rows.extend(result.collect::<Row>().await?);
            }
            result.drop_result().await.map(|()| rows)
        });
        let text = |value: Value| match value {
            Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            other => other.as_sql(true),
        };
        let line = |row: Row| {
            row.unwrap()
                .into_iter()
                .map(text)
                .collect::<Vec<_>>()
                .join(" ")
        };
        match rows {
            Ok(rows) => Ok(rows.into_iter().map(line).collect()),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl Drop for MySqlClient {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            let leaving = async { tokio::time::timeout(TIMEOUT, connection.disconnect()).await };
            self.runtime.block_on(leaving).ok();
        }
    }
}
