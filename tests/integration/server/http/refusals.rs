//! What the HTTP port refuses, and the bounds on its connections.

use std::io::Write;
use std::process::Command;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use super::{connect, exchange, get, request};
use crate::server::{Server, rows, wait_until};

const HOST: &str = "Host: localhost";
const OPEN: [&str; 2] = ["/metrics", "/health"];
const GUARDED: [&str; 7] = [
    "/",
    "/app.js",
    "/api/overview",
    "/api/query?id=1",
    "/api/write?database=default&table=t",
    "/api/map?database=default&table=t",
    "/nothing",
];

#[test]
fn only_get_and_head_are_served() {
    let server = Server::start(&[]);
    let send = |line: &str| exchange(connect(server.http_port), &request(line, &[HOST]));
    for path in OPEN.iter().chain(&GUARDED) {
        for method in ["POST", "PUT", "DELETE", "PATCH", "OPTIONS", "TRACE"] {
            let response = send(&format!("{method} {path}"));
            assert_eq!(response.status, 405, "{method} {path}");
            assert!(response.head.contains("allow: get, head"));
        }
    }
    let head = send("HEAD /");
    assert_eq!((head.status, &*head.body), (200, ""));
}

#[test]
fn a_foreign_host_name_is_refused_unless_it_was_given() {
    let server = Server::start(&["--http-host", "db.example,Other.example"]);
    let send = |path: &str, headers: &[&str]| {
        exchange(
            connect(server.http_port),
            &request(&format!("GET {path}"), headers),
        )
    };
    let ours = [
        "localhost:80",
        "LOCALHOST.",
        "127.0.0.1:1",
        "[::1]",
        "[::1]:8000",
        "192.0.2.7",
        "db.example:8000",
        "other.example",
    ];
    for host in ours {
        assert_eq!(send("/", &[&format!("Host: {host}")]).status, 200, "{host}");
    }
    let foreign = [
        "rebound.example",
        "localhost.rebound.example",
        "127.0.0.1.rebound.example:80",
        "x.db.example",
        "localhost:80@rebound.example",
        "[rebound.example]",
        "é",
        "",
    ];
    for path in OPEN.iter().chain(&GUARDED) {
        for host in foreign {
            let response = send(path, &[&format!("Host: {host}")]);
            assert_eq!(response.status, 403, "{host} {path}");
            assert!(response.body.contains("--http-host"));
        }
    }
    assert_eq!(send("http://rebound.example/", &[HOST]).status, 403);
    assert_eq!(send("/", &[]).status, 400);
    assert_eq!(send("/", &[HOST, "Host: rebound.example"]).status, 400);

    let mut command = Server::command(server.folder().path());
    let refused = command
        .args(["--http-host", "db.example:80"])
        .output()
        .unwrap();
    assert_eq!(refused.status.code(), Some(2));
}

#[test]
fn a_password_guards_all_but_metrics_and_health() {
    let folder = Arc::new(TempDir::new().unwrap());
    let server = Server::start_in(folder, &[], &[("UPFUSE_PASSWORD", "sé:same")]);
    let send = |path: &str, authorization: &str| {
        let headers = [HOST, &format!("Authorization: {authorization}")];
        exchange(
            connect(server.http_port),
            &request(&format!("GET {path}"), &headers),
        )
    };
    let basic = |pair: &str| format!("Basic {}", BASE64_STANDARD.encode(pair));
    let right = basic("root:sé:same");
    let wrong = [
        "root:",
        "root:sé",
        "root:sé:same ",
        "admin:sé:same",
        "rootx:sé:same",
        "sé:same",
    ]
    .map(basic);
    let malformed = [
        right.replace("Basic", "Bearer"),
        "Basic".into(),
        "Basic !".into(),
    ];
    for path in GUARDED {
        let response = get(server.http_port, path);
        assert_eq!(response.status, 401, "{path}");
        assert!(response.head.contains("www-authenticate: basic"));
        for authorization in wrong.iter().chain(&malformed) {
            assert_eq!(
                send(path, authorization).status,
                401,
                "{path} {authorization}"
            );
        }
    }
    let statuses = GUARDED.map(|path| send(path, &right).status);
    assert_eq!(statuses, [200, 200, 200, 404, 404, 404, 404]);
    assert_eq!(
        OPEN.map(|path| get(server.http_port, path).status),
        [200; 2]
    );
    assert_eq!(
        get(server.http_port, "/metrics/../api/overview").status,
        401
    );
    assert!(!server.log().contains("same"));
}

#[test]
fn every_response_forbids_foreign_content_and_sniffing() {
    let server = Server::start(&[]);
    let refused = exchange(connect(server.http_port), &request("GET /", &[]));
    let responses = OPEN
        .iter()
        .chain(&GUARDED)
        .map(|path| get(server.http_port, path));
    for response in responses.chain([refused]) {
        let head = response.head;
        assert!(
            head.contains("content-security-policy: default-src 'none';"),
            "{head}"
        );
        assert!(head.contains("x-content-type-options: nosniff"), "{head}");
        assert!(
            !head.contains("unsafe") && !head.contains("access-control"),
            "{head}"
        );
    }
}

#[tokio::test]
async fn a_bad_request_is_told_what_is_wrong() {
    let server = Server::start(&[]);
    let mut connection = server.connect().await;
    rows(&mut connection, "CREATE TABLE t (a INT)").await;
    rows(&mut connection, "CREATE VIEW v AS SELECT 1").await;
    for (path, status, words) in [
        ("/api/map", 400, "database"),
        ("/api/map?database=default&table=t&commit=-1", 400, "commit"),
        (
            "/api/map?database=default&table=t&commit=0",
            404,
            "no snapshot",
        ),
        (
            "/api/map?database=default&table=t&commit=18446744073709551615",
            404,
            "no snapshot",
        ),
        ("/api/map?database=default&table=v", 400, "is a view"),
        ("/api/map?database=default&table=%FF%00", 404, "no table"),
        (
            "/api/write?database=default&table=t&position=9",
            404,
            "no such write",
        ),
        ("/api/overview?seconds=soon", 400, "seconds"),
        (
            "/api/overview?seconds=18446744073709551615",
            200,
            "activity",
        ),
        ("/../db/latest", 404, "/metrics"),
    ] {
        let response = get(server.http_port, path);
        assert_eq!(response.status, status, "{path}");
        assert!(response.body.contains(words), "{path}: {}", response.body);
    }
    assert_eq!(
        exchange(connect(server.http_port), "\x01 no HTTP\r\n\r\n").status,
        400
    );
}

#[test]
fn a_request_is_bounded_in_size_and_time() {
    let server = Server::start(&[]);
    let with_cookie = |bytes| {
        let cookie = format!("Cookie: {}", "c".repeat(bytes));
        exchange(
            connect(server.http_port),
            &request("GET /health", &[HOST, &cookie]),
        )
        .status
    };
    assert_eq!(with_cookie(32 << 10), 200);
    // The server may reset the connection before its answer has been read.
    assert!([431, 0].contains(&with_cookie(65 << 10)));

    let hasty = Server::start(&["--login-timeout", "0.2"]);
    for unfinished in ["", "GET /health HTTP/1.1\r\nHost: loc"] {
        assert_eq!(exchange(connect(hasty.http_port), unfinished).status, 0);
    }
}

#[test]
fn a_client_that_holds_every_connection_locks_nobody_out() {
    let server = Server::start(&["--max-connections", "3", "--login-timeout", "1000"]);
    let mut held: Vec<_> = (0..3).map(|_| connect(server.http_port)).collect();
    held[0].write_all(b"GET /").unwrap();
    assert_eq!(get(server.http_port, "/metrics").status, 200);
    assert_eq!(exchange(&held[0], "").status, 0);
    assert_eq!(
        exchange(&held[2], &request("GET /health", &[HOST])).status,
        200
    );
}

#[cfg(unix)]
#[tokio::test]
async fn health_fails_during_the_drain_while_metrics_go_on() {
    let mut server = Server::start(&["--drain-timeout", "1000", "--login-timeout", "1000"]);
    let (mut connection, _idle) = (server.connect().await, connect(server.http_port));
    for sql in [
        "CREATE TABLE t (a INT)",
        "BEGIN",
        "INSERT INTO t VALUES (1)",
    ] {
        rows(&mut connection, sql).await;
    }
    assert_eq!(get(server.http_port, "/health").body, "ok\n");
    server.send_sigterm();
    wait_until("health fails", async || {
        get(server.http_port, "/health").status == 503
    })
    .await;
    assert_eq!(get(server.http_port, "/metrics").status, 200);
    rows(&mut connection, "COMMIT").await;
    assert!(server.exit_status().await.success());
}

#[test]
#[ignore = "needs openssl"]
fn with_a_certificate_only_tls_is_served() {
    let folder = Arc::new(TempDir::new().unwrap());
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE -keyout key.pem -out cert.pem";
    let made = Command::new("openssl")
        .args(arguments.split_whitespace())
        .current_dir(folder.path())
        .output();
    assert!(made.as_ref().unwrap().status.success(), "{made:?}");
    let server = Server::start_in(
        folder,
        &["--tls-cert", "cert.pem", "--tls-key", "key.pem"],
        &[],
    );

    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(server.path("cert.pem")).unwrap())
        .unwrap();
    #[allow(deprecated, reason = "the other provider needs a large C library")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let client = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    let stream = StreamOwned::new(client, connect(server.http_port));
    assert_eq!(
        exchange(stream, &request("GET /health", &[HOST])).body,
        "ok\n"
    );
    assert_eq!(get(server.http_port, "/health").status, 0);
}
