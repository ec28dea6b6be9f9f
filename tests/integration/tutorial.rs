//! Runs the `sh` blocks of `docs/tutorial.md`. Each must print the `text` block that follows it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};

const PAGE: &str = include_str!("../../docs/tutorial.md");
/// The flag, the address that the page shows, and the words that the server prints before it.
const PORTS: [(&str, &str, &str); 2] = [
    ("--mysql", "127.0.0.1:3307", "MySQL protocol: "),
    ("--http", "127.0.0.1:8000", "Dashboard: http://"),
];

struct Server {
    child: Child,
    http_address: String,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Server {
    /// Runs `script` on free ports. Also gives its first lines, with the page's addresses in them.
    fn start(script: &str, folder: &Path) -> (Self, String) {
        let flags = PORTS.map(|(flag, ..)| format!(" {flag} 127.0.0.1:0"));
        let script = format!("exec {}{}", script.trim(), flags.concat());
        let mut server = Self {
            child: shell(&script, folder).spawn().unwrap(),
            http_address: String::new(),
        };
        let lines = BufReader::new(server.child.stdout.as_mut().unwrap()).lines();
        let mut output = String::new();
        for ((_, shown, words), line) in PORTS.into_iter().zip(lines) {
            let line = line.unwrap();
            server.http_address = line.strip_prefix(words).expect(&line).into();
            output += &format!("{words}{shown}\n");
        }
        (server, output)
    }

    fn get(&self, path: &str) -> String {
        let mut socket = TcpStream::connect(&self.http_address).unwrap();
        write!(socket, "GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        assert!(head.contains(" 200 OK"), "{response}");
        body.into()
    }
}

/// Both output streams go to one pipe, as they go to one terminal.
fn shell(script: &str, folder: &Path) -> Command {
    let programs = Path::new(env!("CARGO_BIN_EXE_upfuse")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let mut command = Command::new("sh");
    command.args(["-ec", &format!("exec 2>&1\n{script}")]);
    command.current_dir(folder).env("PATH", path);
    command.env_remove("UPFUSE_PASSWORD");
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    command
}

/// Times and sizes vary, so they are left out with their units.
fn without_measurements(output: &str) -> String {
    let mut kept = Vec::new();
    for word in output.split_inclusive([' ', '\n']) {
        match word.trim_end().trim_end_matches(',') {
            "ms)" | "s)" | "byte" | "bytes" | "KB" | "MB" => {
                kept.pop();
                kept.extend(["…", word.trim_start_matches(char::is_alphabetic)]);
            }
            _ => kept.push(word),
        }
    }
    kept.concat()
}

#[test]
fn the_tutorial_prints_what_it_shows() {
    let folder = tempfile::tempdir().unwrap();
    let mut blocks = PAGE.split("```").skip(1).step_by(2);
    let mut server = None;
    while let Some(block) = blocks.next() {
        let script = block.strip_prefix("sh\n").expect(block);
        let shown = blocks.next().and_then(|next| next.strip_prefix("text\n"));
        let shown = shown.expect(script);
        let output = if script.starts_with("upfuse serve") {
            let (started, output) = Server::start(script, folder.path());
            server = Some(started);
            output
        } else {
            let ran = shell(script, folder.path()).output().unwrap();
            let output = String::from_utf8(ran.stdout).unwrap();
            let should_fail = shown.starts_with("error: ");
            assert_eq!(ran.status.success(), !should_fail, "{script}\n{output}");
            output
        };
        let is_same = without_measurements(&output) == without_measurements(shown);
        assert!(is_same, "{script}\nprints\n{output}\nand not\n{shown}");
    }

    let server = server.expect("the tutorial starts a server");
    assert!(server.get("/").contains("<title>"));
    let overview: serde_json::Value = serde_json::from_str(&server.get("/api/overview")).unwrap();
    let newest = &overview["writes"][0];
    assert_eq!(newest["table"], "pages");
    assert_eq!(newest["counts"]["block_number_masked"], 16);
}
