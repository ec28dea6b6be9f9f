//! The HTTP port: what it refuses, the metrics, and the dashboard.

mod browser;
mod grants;
mod map;
mod metrics;
#[cfg(feature = "mirror")]
mod mirror;
mod prometheus;
mod refusals;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

/// Markup, and all that a label, a URL or JSON must escape.
const HOSTILE_NAME: &str = "<img src=x onerror=alert(1)>\"\\ &#%{é}\n</script>";

#[derive(Debug)]
struct Response {
    /// 0 if the server hung up without one.
    status: u16,
    /// In lower case.
    head: String,
    body: String,
}

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    stream
}

/// Sends bytes, and reads until the server hangs up.
fn exchange(mut stream: impl Read + Write, request: &str) -> Response {
    // A server that refuses early may reset the connection under either call.
    let _ = stream.write_all(request.as_bytes());
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_ne!(
            error.kind(),
            std::io::ErrorKind::WouldBlock,
            "the server never hung up"
        );
    }
    let text = String::from_utf8_lossy(&bytes);
    let (head, body) = text.split_once("\r\n\r\n").unwrap_or_default();
    Response {
        status: head
            .split(' ')
            .nth(1)
            .map_or(0, |status| status.parse().unwrap()),
        head: head.to_lowercase(),
        body: body.into(),
    }
}

/// HTTP/1.0, so that a response is never chunked, and ends its connection.
fn request(method_and_path: &str, headers: &[&str]) -> String {
    let headers: String = headers
        .iter()
        .map(|header| format!("{header}\r\n"))
        .collect();
    format!("{method_and_path} HTTP/1.0\r\n{headers}\r\n")
}

fn get(port: u16, path: &str) -> Response {
    exchange(
        connect(port),
        &request(&format!("GET {path}"), &["Host: localhost"]),
    )
}

#[track_caller]
fn get_json(port: u16, path: &str) -> Value {
    let response = get(port, path);
    assert_eq!(response.status, 200, "{path}: {}", response.body);
    serde_json::from_str(&response.body).unwrap()
}

fn percent_encoded(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

/// The value of one series, named with its labels, in the text of `/metrics`.
#[track_caller]
fn sample(metrics: &str, series: &str) -> f64 {
    let value = metrics
        .lines()
        .find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value
        .unwrap_or_else(|| panic!("no {series} in {metrics}"))
        .parse()
        .unwrap()
}
