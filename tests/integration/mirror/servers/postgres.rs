//! PostgreSQL servers, each a copy of one freshly initialised data folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::{Server, Session, free_port, is_root, signal, tool, wait_until};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
wal_level = logical
max_replication_slots = 40
max_wal_senders = 40
shared_buffers = 32MB
dynamic_shared_memory_type = mmap
fsync = off
autovacuum = off
timezone = 'UTC'
";

/// Waits for the test process to end, however it ends, and then stops what it left running.
const REAPER: &str = r#"
read -r _
for file in "$0"/*/postmaster.pid; do
    read -r pid <"$file" && kill -CONT "$pid" && kill -QUIT "$pid"
    for _ in 1 2 3 4 5 6 7 8 9 10; do [ -e "$file" ] && sleep 1; done
done
rm -rf "$0"
"#;

/// A database whose schema `public` is mirrored.
pub struct Postgres {
    instance: Arc<Instance>,
    name: String,
}

struct Instance {
    programs: PathBuf,
    data: PathBuf,
    port: u16,
    process: Mutex<Option<Child>>,
}

impl Postgres {
    /// A new database on a PostgreSQL 18 that other tests use too. A test that restarts or freezes
    /// the server, leaves a write transaction open (which holds up every new slot) or counts what
    /// the server does needs a `private` one.
    pub fn shared() -> Self {
        Self::shared_with(18)
    }

    /// The same on version 15 or 18.
    pub fn shared_with(version: u32) -> Self {
        static SHARED: [OnceLock<Arc<Instance>>; 2] = [const { OnceLock::new() }; 2];
        let shared = &SHARED[usize::from(version == 18)];
        let instance = shared.get_or_init(|| Instance::start(version, "")).clone();
        let name = format!("test{}", next_number());
        let mut session = connect(instance.port, "postgres").unwrap();
        session.run(&format!("CREATE DATABASE {name}"));
        Self { instance, name }
    }

    /// A PostgreSQL 18 of the test's own.
    pub fn private() -> Self {
        Self::private_with(18, "")
    }

    /// Version 15 or 18, with further lines for `postgresql.conf`.
    pub fn private_with(version: u32, settings: &str) -> Self {
        Self {
            instance: Instance::start(version, settings),
            name: "postgres".into(),
        }
    }

    /// The name of the PostgreSQL database.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Another database of a private server.
    pub fn into_database(self, name: &str) -> Self {
        Self {
            instance: self.instance.clone(),
            name: name.into(),
        }
    }

    /// As `pg_ctl restart` does, which waits for the readers of the log.
    pub fn restart_in_order(&self) {
        let mut process = self.instance.process();
        let child = process.as_mut().unwrap();
        signal(child.id(), libc::SIGINT);
        wait_until("PostgreSQL stops", || child.try_wait().unwrap().is_some());
        *process = None;
        drop(process);
        self.restart();
    }

    /// Copies the data folder of a private server at one instant, as a disk snapshot does.
    pub fn save_disk(&self) -> PathBuf {
        let copy = workspace().join(format!("disk{}", next_number()));
        self.freeze();
        copy_folder(&self.instance.data, &copy);
        self.thaw();
        fs::remove_file(copy.join("postmaster.pid")).unwrap();
        copy
    }

    /// Starts again from what `save_disk` gave.
    pub fn restore_disk(&self, disk: PathBuf) {
        self.instance.stop();
        fs::remove_dir_all(&self.instance.data).unwrap();
        fs::rename(disk, &self.instance.data).unwrap();
        self.restart();
    }

    /// A standby of a private PostgreSQL 18, which keeps copies of its failover slots. `name`
    /// is that of its own slot.
    pub fn standby(&self, name: &str) -> Self {
        let Instance { programs, port, .. } = &*self.instance;
        let data = workspace().join(format!("data{}", next_number()));
        let primary = format!("host=127.0.0.1 port={port} user=postgres dbname=postgres");
        let mut backup = as_server(&programs.join("pg_basebackup"));
        backup.args(["-d", &primary, "-RC", "-S", name, "-c", "fast", "--no-sync"]);
        succeed(backup.arg("-D").arg(&data));
        let settings = "hot_standby_feedback = on\nsync_replication_slots = on";
        Self {
            instance: Instance::start_in(programs, data, settings),
            name: self.name.clone(),
        }
    }

    /// Puts a file into the data folder, for the next start.
    pub fn write_file(&self, name: &str, contents: &[u8]) {
        let path = self.instance.data.join(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        give_to_server(&path);
    }

    /// What the server has logged.
    pub fn log(&self) -> String {
        self.instance.log()
    }
}

impl Server for Postgres {
    fn port(&self) -> u16 {
        self.instance.port
    }

    fn url_at(&self, port: u16) -> String {
        format!("postgres://postgres@127.0.0.1:{port}/{}", self.name)
    }

    fn database(&self) -> &str {
        "public"
    }

    fn try_session(&self) -> Result<Box<dyn Session>, String> {
        connect(self.instance.port, &self.name)
    }

    /// As after a crash.
    fn restart(&self) {
        self.instance.stop();
        wait_until("PostgreSQL starts again", || self.instance.launch());
    }

    fn freeze(&self) {
        self.instance.signal_all(libc::SIGSTOP);
    }

    fn thaw(&self) {
        self.instance.signal_all(libc::SIGCONT);
    }
}

impl Drop for Postgres {
    /// Frees the shared server's slots for other tests.
    fn drop(&mut self) {
        if self.name != "postgres"
            && let Ok(mut session) = connect(self.instance.port, "postgres")
        {
            let name = &self.name;
            let _ = session.try_run(&format!(
                "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity \
                 WHERE datname = '{name}'"
            ));
            let _ = session.try_run(&format!("DROP DATABASE {name} WITH (FORCE)"));
        }
    }
}

impl Instance {
    fn start(version: u32, settings: &str) -> Arc<Self> {
        let (programs, template) = installation(version);
        let data = workspace().join(format!("data{}", next_number()));
        copy_folder(template, &data);
        Self::start_in(programs, data, settings)
    }

    fn start_in(programs: &Path, data: PathBuf, settings: &str) -> Arc<Self> {
        let file = data.join("postgresql.conf");
        fs::write(file, format!("{SETTINGS}{settings}\n")).unwrap();
        let mut instance = Self {
            programs: programs.to_owned(),
            data,
            port: 0,
            process: Mutex::new(None),
        };
        for _ in 0..5 {
            instance.port = free_port();
            if instance.launch() {
                return Arc::new(instance);
            }
        }
        panic!("PostgreSQL does not start: {}", instance.log());
    }

    /// False if the server gave up, as it does when its port is taken.
    fn launch(&self) -> bool {
        let mut log = fs::File::options();
        let log = log.create(true).append(true).open(self.data.join("log"));
        let mut command = as_server(&self.programs.join("postgres"));
        command.arg("-D").arg(&self.data);
        command.args(["-p", &self.port.to_string()]);
        let mut child = command.stderr(log.unwrap()).spawn().unwrap();
        let (id, mut has_ended) = (child.id().to_string(), false);
        wait_until("PostgreSQL is ready", || {
            has_ended = child.try_wait().unwrap().is_some();
            let state = fs::read_to_string(self.data.join("postmaster.pid")).unwrap_or_default();
            has_ended || (state.lines().next() == Some(&id) && state.contains("\nready"))
        });
        *self.process() = (!has_ended).then_some(child);
        !has_ended
    }

    fn process(&self) -> MutexGuard<'_, Option<Child>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stop(&self) {
        self.signal_all(libc::SIGCONT);
        if let Some(mut child) = self.process().take() {
            signal(child.id(), libc::SIGQUIT);
            child.wait().unwrap();
        }
    }

    /// Each of the server's children has a process group of its own, so they are looked up.
    fn signal_all(&self, number: i32) {
        let Some(parent) = self.process().as_ref().map(Child::id) else {
            return;
        };
        signal(parent, number);
        for entry in fs::read_dir("/proc").unwrap().flatten() {
            let status = fs::read_to_string(entry.path().join("status")).unwrap_or_default();
            if status.contains(&format!("\nPPid:\t{parent}\n"))
                && let Ok(child) = entry.file_name().to_string_lossy().parse()
            {
                signal(child, number);
            }
        }
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.data.join("log")).unwrap()).into()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.stop();
        let _ = fs::remove_dir_all(&self.data);
    }
}

/// The folder of a version's programs, and a data folder to copy.
fn installation(version: u32) -> &'static (PathBuf, PathBuf) {
    static INSTALLATIONS: [OnceLock<(PathBuf, PathBuf)>; 2] = [const { OnceLock::new() }; 2];
    let (index, name) = match version {
        15 => (0, "postgres15"),
        18 => (1, "postgres"),
        _ => panic!("PostgreSQL {version} is not installed"),
    };
    INSTALLATIONS[index].get_or_init(|| {
        let mut root = tool(name);
        let mut trial = as_server(&root.join("bin/postgres"));
        if trial.arg("--version").output().is_err() {
            root = relocate(&root, workspace().join(version.to_string()));
        }
        let (programs, template) = (root.join("bin"), workspace().join(name));
        let mut initdb = as_server(&programs.join("initdb"));
        initdb.args(["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]);
        succeed(
            initdb
                .args(["--locale=C", "--wal-segsize=1"])
                .arg(&template),
        );
        (programs, template)
    })
}

/// Copies an installation out of a folder that `nobody` cannot enter, such as root's home.
fn relocate(root: &Path, copy: PathBuf) -> PathBuf {
    copy_folder(&root.join("."), &copy);
    // The programs find everything relative to themselves, except the time zones.
    let zones = |root: &Path| format!("{}/share/zoneinfo\0", root.display()).into_bytes();
    let (old, new) = (zones(&root.canonicalize().unwrap()), zones(&copy));
    assert!(new.len() <= old.len(), "set TMPDIR to a shorter path");
    for program in ["bin/postgres", "bin/initdb"] {
        let mut bytes = fs::read(copy.join(program)).unwrap();
        for start in memchr::memmem::find_iter(&bytes, &old).collect::<Vec<_>>() {
            bytes[start..start + new.len()].copy_from_slice(&new);
        }
        // Written by another process, because one that is forked meanwhile would keep the file busy.
        let patched = copy.join("patched");
        fs::write(&patched, bytes).unwrap();
        succeed(Command::new("cp").arg(patched).arg(copy.join(program)));
    }
    copy
}

/// A temporary folder that goes, with all servers in it, when the test process ends.
fn workspace() -> &'static Path {
    static WORKSPACE: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
        let folder = tempfile::TempDir::with_prefix("pg").unwrap().keep();
        give_to_server(&folder);
        let mut reaper = Command::new("sh");
        reaper.args(["-c", REAPER]).arg(&folder).process_group(0);
        reaper.stdout(Stdio::null()).stderr(Stdio::null());
        (folder, reaper.stdin(Stdio::piped()).spawn().unwrap())
    });
    &WORKSPACE.0
}

fn as_server(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(workspace()).env("LC_ALL", "C");
    command.stdin(Stdio::null()).stdout(Stdio::null());
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn copy_folder(from: &Path, to: &Path) {
    succeed(Command::new("cp").arg("-a").arg(from).arg(to));
}

fn give_to_server(path: &Path) {
    if is_root() {
        std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {errors}");
}

fn next_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

struct Connection {
    client: Client,
    runtime: Runtime,
}

fn connect(port: u16, database: &str) -> Result<Box<dyn Session>, String> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().unwrap();
    let settings = format!("host=127.0.0.1 port={port} user=postgres dbname={database}");
    let connecting = tokio_postgres::connect(&settings, NoTls);
    let (client, connection) = runtime.block_on(connecting).map_err(describe)?;
    runtime.spawn(connection);
    Ok(Box::new(Connection { client, runtime }))
}

impl Session for Connection {
    /// The statements of one call form one transaction, unless they say otherwise.
    fn try_run(&mut self, sql: &str) -> Result<Vec<String>, String> {
        let messages = self.runtime.block_on(self.client.simple_query(sql));
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => {
                let value = |column| row.get(column).unwrap_or("NULL");
                Some((0..row.len()).map(value).collect::<Vec<_>>().join(" "))
            }
            _ => None,
        };
        let messages = messages.map_err(describe)?;
        Ok(messages.into_iter().filter_map(row).collect())
    }
}

fn describe(error: tokio_postgres::Error) -> String {
    match error.as_db_error() {
        Some(error) => error.to_string(),
        None => format!("{error:?}"),
    }
}
