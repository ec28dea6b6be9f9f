//! Who gets in, and the bounds on those who do.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use mysql_async::prelude::Queryable;
use mysql_async::{ChangeUserOpts, Conn, OptsBuilder, SslOpts};
use mysql_common::scramble::{scramble_native, scramble_sha256};
use tempfile::TempDir;

use super::raw::{QUERY, Raw, error_code};
use super::{Server, code_of, refusal, rows, wait_until};

const PASSWORD: &str = "pä$$ w'rd";

fn guarded(arguments: &[&str]) -> Server {
    let folder = Arc::new(TempDir::new().unwrap());
    Server::start_in(folder, arguments, &[("UPFUSE_PASSWORD", PASSWORD)])
}

async fn login_code(options: OptsBuilder) -> u16 {
    code_of(Conn::new(options).await.unwrap_err()).0
}

/// The message of a server that does not start.
fn start_failure(folder: &Path, arguments: &[&str]) -> String {
    let output = Server::command(folder).args(arguments).output().unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)));
    String::from_utf8(output.stderr).unwrap()
}

/// Writes `cert.pem` and `key.pem`, for localhost.
pub fn make_certificate(folder: &Path) {
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
        -subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1 \
        -addext basicConstraints=CA:FALSE -keyout key.pem -out cert.pem";
    let mut openssl = Command::new("openssl");
    openssl.args(arguments.split(' ')).current_dir(folder);
    assert!(openssl.output().unwrap().status.success());
}

#[test]
fn without_a_password_only_loopback_is_served() {
    let folder = TempDir::new().unwrap();
    for (open, other) in [("--mysql", "--http"), ("--http", "--mysql")] {
        for address in ["0.0.0.0:0", "[::]:0"] {
            let message = start_failure(folder.path(), &[open, address, other, "127.0.0.1:0"]);
            assert!(
                message.contains(&format!("{open} {address}: with no password")),
                "{message}"
            );
            assert!(message.contains("UPFUSE_PASSWORD"));
        }
    }
}

#[test]
fn without_tls_only_loopback_is_served_unless_plain_text_is_allowed() {
    let folder = Arc::new(TempDir::new().unwrap());
    std::fs::write(folder.path().join("secret"), PASSWORD).unwrap();
    for (open, other) in [("--mysql", "--http"), ("--http", "--mysql")] {
        let ports = [open, "0.0.0.0:0", other, "127.0.0.1:0"];
        let with = |more: &[&'static str]| [&ports, more].concat();
        let message = start_failure(folder.path(), &with(&["--password-file", "secret"]));
        for words in [open, "without TLS", "--tls-cert", "--allow-plaintext"] {
            assert!(message.contains(words), "{message}");
        }
        let message = start_failure(folder.path(), &with(&["--allow-plaintext"]));
        assert!(message.contains("with no password"), "{message}");
        let allowed = with(&["--password-file", "secret", "--allow-plaintext"]);
        Server::start_in(folder.clone(), &allowed, &[]);
    }
}

#[test]
fn bad_options_stop_the_start_and_say_why() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("empty"), "\n").unwrap();
    std::fs::create_dir_all(folder.path().join("db/inside")).unwrap();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let cases: &[(&[&str], &str)] = &[
        (
            &["--password", "secret"],
            "unexpected argument '--password'",
        ),
        (&["--password-file", "empty"], "is empty"),
        (
            &["--password-file", "missing"],
            "cannot read the password file",
        ),
        (&["--tls-cert", "empty"], "--tls-key"),
        (
            &["--tls-cert", "empty", "--tls-key", "empty"],
            "no certificate",
        ),
        (&["--files", "missing"], "cannot use --files"),
        (&["--files", "db/inside"], "the database's own folder"),
        (&["--max-packet", "2GB"], "1GB"),
        (&["--mysql", "3307"], "a host and a port"),
        (&["--mysql", &taken], "in use"),
    ];
    for (arguments, words) in cases {
        let message = start_failure(folder.path(), arguments);
        assert!(message.contains(words), "{arguments:?}: {message}");
    }
}

#[tokio::test]
async fn only_root_with_the_password_gets_in() {
    let server = guarded(&[]);
    let with = |password: &str| server.options().pass(Some(password));
    assert_eq!(login_code(server.options()).await, 1045);
    assert_eq!(login_code(with("wrong")).await, 1045);
    assert_eq!(login_code(with(PASSWORD).user(Some("admin"))).await, 1045);
    assert_eq!(
        login_code(with(PASSWORD).db_name(Some("nowhere"))).await,
        1049
    );
    assert_eq!(
        login_code(with("wrong").db_name(Some("nowhere"))).await,
        1045
    );
    let mut connection = Conn::new(with(PASSWORD)).await.unwrap();
    rows(&mut connection, "SET @kept = 1").await;
    connection.change_user(ChangeUserOpts::new()).await.unwrap();
    assert!(connection.query_drop("SELECT @kept").await.is_err());
    let wrong = ChangeUserOpts::new().with_pass(Some("wrong".into()));
    assert_eq!(
        code_of(connection.change_user(wrong).await.unwrap_err()).0,
        1045
    );
    assert!(connection.query_drop("SELECT 1").await.is_err());
    assert!(!server.log().contains(PASSWORD));
}

#[tokio::test]
async fn a_password_file_wins_over_the_variable_and_an_open_server_takes_no_password() {
    let folder = Arc::new(TempDir::new().unwrap());
    std::fs::write(folder.path().join("secret"), "from the file\r\n").unwrap();
    let variable = [("UPFUSE_PASSWORD", PASSWORD)];
    let server = Server::start_in(folder, &["--password-file", "secret"], &variable);
    assert_eq!(
        login_code(server.options().pass(Some(PASSWORD))).await,
        1045
    );
    Conn::new(server.options().pass(Some("from the file")))
        .await
        .unwrap();
    let open = Server::start(&[]);
    assert_eq!(login_code(open.options().pass(Some(PASSWORD))).await, 1045);
}

#[test]
fn both_methods_work_and_no_proof_works_twice() {
    let server = guarded(&[]);
    let native = |salt: &[u8]| scramble_native(salt, PASSWORD.as_bytes()).unwrap().to_vec();
    let sha2 = |salt: &[u8]| scramble_sha256(salt, PASSWORD.as_bytes()).unwrap().to_vec();
    type Prove<'a> = &'a dyn Fn(&[u8]) -> Vec<u8>;
    let methods: [(&str, Prove, &[u8]); 2] = [
        ("mysql_native_password", &native, &[0, 0]),
        ("caching_sha2_password", &sha2, &[1, 3]),
    ];
    for (method, prove, success) in methods {
        let mut first = Raw::connect(&server);
        let proof = prove(&first.salt);
        assert_eq!(&first.greet(method, &proof, 45)[..2], success);
        let replayed = Raw::connect(&server).greet(method, &proof, 45);
        assert_eq!(error_code(&replayed), Some(1045));
    }
    let (given, prove, success) = methods[1];
    for asked in [given, "mysql_clear_password"] {
        let mut raw = Raw::connect(&server);
        let switch = raw.greet(asked, &[], 45);
        let salt = switch.strip_prefix(&[b"\xfe", given.as_bytes(), b"\0"].concat()[..]);
        let salt = &salt.unwrap()[..20];
        assert_ne!(salt, raw.salt);
        raw.send(&prove(salt));
        assert_eq!(&raw.receive().unwrap()[..2], success);
    }
    let mut hasty = Raw::connect(&server);
    hasty.send(b"\x03SELECT 1 -- a query in place of a login");
    assert!(error_code(&hasty.receive().unwrap()).is_some());
    assert_eq!(hasty.receive(), None);
}

#[tokio::test]
async fn character_sets_that_would_break_escaping_are_refused() {
    const GBK: u8 = 28;
    let server = Server::start(&[]);
    let answer = Raw::connect(&server).greet("mysql_native_password", &[], GBK);
    assert_eq!(error_code(&answer), Some(1115));
    assert_eq!(
        refusal(&mut server.connect().await, "SET NAMES gbk")
            .await
            .0,
        1115
    );
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_certificate_makes_tls_required() {
    let folder = Arc::new(TempDir::new().unwrap());
    make_certificate(folder.path());
    let arguments = [
        "--tls-cert",
        "cert.pem",
        "--tls-key",
        "key.pem",
        "--files",
        ".",
    ];
    let server = Server::start_in(folder, &arguments, &[("UPFUSE_PASSWORD", PASSWORD)]);
    let options = server.options().pass(Some(PASSWORD));
    assert_eq!(login_code(options.clone()).await, 3159);
    let tls = SslOpts::default().with_root_certs(vec![server.path("cert.pem").into()]);
    let options = options.ssl_opts(tls);
    assert_eq!(login_code(options.clone().pass(Some("wrong"))).await, 1045);
    let mut connection = Conn::new(options).await.unwrap();
    assert_eq!(
        rows(&mut connection, "SELECT * FROM numbers(100000)")
            .await
            .len(),
        100_000
    );
    assert_eq!(
        refusal(&mut connection, "SELECT * FROM read_csv('key.pem')")
            .await
            .0,
        1290
    );

    let other = TempDir::new().unwrap();
    make_certificate(other.path());
    let foreign = server.path("cert.pem");
    let mismatch = [
        "--tls-cert",
        foreign.to_str().unwrap(),
        "--tls-key",
        "key.pem",
    ];
    assert!(start_failure(other.path(), &mismatch).contains("must be the key of"));
}

#[tokio::test]
async fn connections_are_limited_and_silent_ones_keep_nobody_out() {
    let server = Server::start(&["--max-connections", "2", "--login-timeout", "3000"]);
    let mut silent: Vec<_> = (0..80).map(|_| Raw::connect(&server)).collect();
    assert_eq!(silent[0].receive(), None);
    let (first, _second) = (server.connect().await, server.connect().await);
    assert_eq!(login_code(server.options()).await, 1040);
    first.disconnect().await.unwrap();
    wait_until("a place is free", async || {
        Conn::new(server.options()).await.is_ok()
    })
    .await;
}

#[test]
fn a_client_that_stalls_is_dropped() {
    let server = Server::start(&["--login-timeout", "0.05"]);
    let mut silent = std::net::TcpStream::connect(("127.0.0.1", server.mysql_port)).unwrap();
    silent
        .set_read_timeout(Some(std::time::Duration::from_secs(50)))
        .unwrap();
    std::io::copy(&mut silent, &mut std::io::sink()).unwrap();

    let server = Server::start(&["--network-timeout", "3"]);
    let (mut halting, mut idle) = (Raw::logged_in(&server), Raw::logged_in(&server));
    halting.socket.write_all(b"\x20\0\0\0\x03SEL").unwrap();
    assert_eq!(idle.ask(QUERY, "SET wait_timeout = 1")[0], 0);
    assert_eq!((halting.receive(), idle.receive()), (None, None));
}

#[tokio::test]
async fn packets_statements_and_variables_have_bounds() {
    let server = Server::start(&["--max-packet", "1MB", "--memory-limit", "64MB"]);
    let mut raw = Raw::logged_in(&server);
    let large = format!("SELECT '{}'", "x".repeat(2 << 20));
    assert_eq!(error_code(&raw.ask(QUERY, large)), Some(1153));
    assert_eq!(raw.receive(), None);

    let connection = &mut server.connect().await;
    assert_eq!(
        rows(connection, "SELECT @@max_allowed_packet").await,
        ["1048576"]
    );
    let wordy = format!("SELECT 1 IN ({}1)", "1,".repeat(100_000));
    assert_eq!(refusal(connection, &wordy).await.0, 1038);
    let hoard = "SET @hoard = repeat('x', 5000000)";
    assert!(refusal(connection, hoard).await.2.contains("4 MiB"));
    let marks = format!("SELECT 1 IN ({}?)", "?,".repeat(65_535));
    assert_eq!(code_of(connection.prep(marks).await.unwrap_err()).0, 1390);

    let mut hoarder = Raw::logged_in(&server);
    assert_eq!(hoarder.ask(0x16, "SET @a = ?")[0], 0);
    hoarder.receive_list();
    let piece = [&[1, 0, 0, 0, 0, 0][..], &[0; 1_000_000]].concat();
    let refused = (1..200).find(|&id| {
        hoarder.command(0x18, [&[id], &piece[1..]].concat());
        let text = format!("SET @a = ? -- {}", "x".repeat(60_000));
        let code = error_code(&hoarder.ask(0x16, text));
        if code.is_none() {
            hoarder.receive_list();
        }
        code == Some(1461)
    });
    assert!(refused.is_some());
    assert_eq!(
        connection.exec_first("SELECT ?", (7,)).await.unwrap(),
        Some(7)
    );
}
