//! Emulators of Google's and Azure's stores, each on a loopback port of its own.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const AZURE_KEY: &str = "dGhyb3dhd2F5IGtleSBvZiB0aGUgdGVzdHM=";

/// OpenDAL cannot create a container, and Azurite takes only signed requests.
const CREATE_CONTAINER: &str = r#"
const [endpoint, key] = process.argv.slice(1);
const headers = { "x-ms-date": new Date().toUTCString(), "x-ms-version": "2022-11-02" };
const lines = Object.entries(headers).map(([name, value]) => `${name}:${value}\n`).join("");
const text = "PUT" + "\n".repeat(12) + lines + "/upfuse/upfuse/files\nrestype:container";
const signer = require("crypto").createHmac("sha256", Buffer.from(key, "base64"));
headers.authorization = "SharedKey upfuse:" + signer.update(text).digest("base64");
fetch(endpoint + "/files?restype=container", { method: "PUT", headers })
    .then(answer => process.exit(answer.ok ? 0 : 1));
"#;

/// A running store that has the bucket `files`.
pub struct Emulator {
    process: Child,
    /// What leads a client to it, and nowhere else.
    pub variables: Vec<(&'static str, String)>,
    _folder: tempfile::TempDir,
}

fn tools() -> String {
    std::env::var("UPFUSE_TEST_TOOLS").expect("UPFUSE_TEST_TOOLS is not set: run scripts/test")
}

impl Emulator {
    /// `command` is given its port last.
    fn start(command: &mut Command) -> (Self, String) {
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let folder = tempfile::tempdir().unwrap();
        let command = command.arg(address.port().to_string());
        let process = command.current_dir(&folder).stdout(Stdio::null()).spawn();
        let mut emulator = Self {
            process: process.expect("the emulator is not installed: run scripts/test"),
            variables: Vec::new(),
            _folder: folder,
        };
        for _ in 0..1200 {
            assert!(
                emulator.process.try_wait().unwrap().is_none(),
                "the emulator stopped"
            );
            if TcpStream::connect(address).is_ok() {
                return (emulator, format!("http://{address}"));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        panic!("the emulator did not start");
    }

    pub fn google() -> Self {
        let mut command = Command::new(format!("{}/gcs/bin/python", tools()));
        command.args([
            "-m",
            "gcp_storage_emulator",
            "start",
            "--quiet",
            "--in-memory",
        ]);
        command.args(["--default-bucket", "files", "--host", "127.0.0.1", "--port"]);
        let (mut emulator, endpoint) = Self::start(command.env_clear());
        emulator.variables = vec![
            ("STORAGE_EMULATOR_HOST", endpoint),
            ("NO_GCE_CHECK", "true".into()),
        ];
        emulator
    }

    pub fn azure() -> Self {
        let mut command = Command::new("node");
        command.arg(format!(
            "{}/azurite/node_modules/azurite/dist/src/blob/main.js",
            tools()
        ));
        command.args(["--disableTelemetry", "--inMemoryPersistence", "--silent"]);
        command.args(["--blobHost", "127.0.0.1", "--blobPort"]);
        command.env("AZURITE_ACCOUNTS", format!("upfuse:{AZURE_KEY}"));
        let (mut emulator, endpoint) = Self::start(&mut command);
        let endpoint = format!("{endpoint}/upfuse");
        let mut create = Command::new("node");
        create.args(["-e", CREATE_CONTAINER, &endpoint, AZURE_KEY]);
        assert!(create.status().unwrap().success());
        let connection =
            format!("AccountName=upfuse;AccountKey={AZURE_KEY};BlobEndpoint={endpoint}");
        emulator.variables = vec![("AZURE_STORAGE_CONNECTION_STRING", connection)];
        emulator
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
