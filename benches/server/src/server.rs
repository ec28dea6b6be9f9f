//! The server under test, as a process of its own.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use mysql_async::{Conn, OptsBuilder};

use super::Result;

/// Dropping it kills the process without warning, as a crash would.
pub struct Server {
    child: Child,
    port: u16,
}

impl Server {
    pub fn start(binary: &Path, database: &Path) -> Result<Self> {
        let child = Command::new(binary)
            .arg("serve")
            .arg(database)
            .args(["--mysql", "127.0.0.1:0", "--http", "127.0.0.1:0"])
            .env_remove("UPFUSE_PASSWORD")
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| format!("{}: {error}", binary.display()))?;
        let mut server = Self { child, port: 0 };
        let mut lines = BufReader::new(server.child.stderr.take().ok_or("no pipe")?).lines();
        let line = lines.next().transpose()?.unwrap_or_default();
        let port = line.strip_prefix("MySQL protocol: 127.0.0.1:");
        server.port = port
            .ok_or_else(|| format!("the server did not start: {line}"))?
            .parse()?;
        std::thread::spawn(|| {
            for line in lines.map_while(std::io::Result::ok).skip(1) {
                eprintln!("server: {line}");
            }
        });
        Ok(server)
    }

    pub async fn connect(&self) -> Result<Conn> {
        let options = OptsBuilder::default()
            .ip_or_hostname("127.0.0.1")
            .tcp_port(self.port)
            .user(Some("root"));
        Ok(Conn::new(options).await?)
    }

    pub fn resident_megabytes(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let kibibytes = line.ok_or("the server has ended")?.trim_end_matches("kB");
        Ok(kibibytes.trim().parse::<f64>()? * 1024.0 / 1e6)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
