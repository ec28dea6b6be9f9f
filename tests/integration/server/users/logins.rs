//! How stored users log in, on both ports.

use std::io::{Read, Write};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use mysql_async::{ChangeUserOpts, Conn, SslOpts};
use mysql_common::scramble::{scramble_native, scramble_sha256};

use super::super::access::make_certificate;
use super::super::raw::{Raw, error_code};
use super::super::{Server, code_of, rows, tool};
use super::{PASSWORD, ROOT_PASSWORD, code, log_in, options, run, shop, start_in};

const NATIVE: &str = "mysql_native_password";
const SHA2: &str = "caching_sha2_password";
const EXPOSED: [&str; 3] = ["--mysql", "0.0.0.0:0", "--allow-plaintext"];

fn proof(method: &str, password: &str, salt: &[u8]) -> Vec<u8> {
    match method {
        NATIVE => scramble_native(salt, password.as_bytes()).unwrap().to_vec(),
        _ => scramble_sha256(salt, password.as_bytes()).unwrap().to_vec(),
    }
}

/// Logs in with whatever `answer` gives for each salt. Returns the salts, and the error's code.
fn converse(
    server: &Server,
    (user, method, answers_at_once): (&str, &str, bool),
    mut answer: impl FnMut(&[u8]) -> Vec<u8>,
) -> (Vec<Vec<u8>>, Option<u16>) {
    let mut raw = Raw::connect(server);
    let mut salts = Vec::from_iter(answers_at_once.then(|| raw.salt.clone()));
    let first = salts.first().map(|salt| answer(salt)).unwrap_or_default();
    let mut packet = raw.greet_as(user, method, &first, 45);
    while packet[0] == 0xfe {
        let salt = packet[packet.len() - 21..][..20].to_vec();
        raw.send(&answer(&salt));
        salts.push(salt);
        packet = raw.receive().unwrap();
    }
    (salts, error_code(&packet))
}

#[tokio::test]
async fn an_unknown_user_looks_like_a_wrong_password() {
    let (server, _root) = shop(&[]).await;
    for method in [NATIVE, SHA2] {
        let attempt = |user, password| {
            converse(&server, (user, method, true), |salt| {
                proof(method, password, salt)
            })
        };
        // Only the first login asks the second question, and takes the slow hash.
        for questions in [2, 1] {
            for user in ["bi", "nobody", "BI"] {
                let [(first, code), (second, _)] = [(); 2].map(|()| attempt(user, "wrong"));
                assert_eq!((first.len(), code), (2, Some(1045)));
                assert!(first[0] != second[0] && first[1] == second[1]);
            }
            let (salts, code) = attempt("bi", PASSWORD);
            assert_eq!((salts.len(), code), (questions, None));
        }
    }
    for password in [None, Some("wrong"), Some(ROOT_PASSWORD)] {
        let mut errors = Vec::new();
        for user in ["bi", "xy"] {
            let login = Conn::new(options(&server, user).pass(password)).await;
            let (code, state, message) = code_of(login.unwrap_err());
            errors.push((code, state, message.replace(user, "")));
        }
        assert!(errors[0] == errors[1] && errors[0].0 == 1045, "{errors:?}");
    }
    for database in ["vault", "nowhere"] {
        let login = Conn::new(options(&server, "bi").db_name(Some(database))).await;
        assert_eq!(code_of(login.unwrap_err()).0, 1044);
    }
}

#[tokio::test]
async fn a_login_that_was_recorded_on_the_network_does_not_work_again() {
    let (server, _root) = shop(&EXPOSED).await;
    let mut recorded = Vec::new();
    for client in [("bi", NATIVE, true), ("bi", SHA2, false)] {
        let mut answers = Vec::new();
        let (_, code) = converse(&server, client, |salt| {
            answers.push(proof(client.1, PASSWORD, salt));
            answers.last().unwrap().clone()
        });
        assert_eq!((answers.len(), code), (2, None));
        recorded.push((client, answers));
    }
    let restarted = start_in(server.folder(), &EXPOSED);
    for server in [&server, &restarted] {
        for (client, answers) in &recorded {
            let mut answers_in_order = answers.iter().cloned();
            let in_order = converse(server, *client, |_| answers_in_order.next().unwrap());
            let only_fixed = converse(server, *client, |_| answers[1].clone());
            assert_eq!((in_order.1, only_fixed.1), (Some(1045), Some(1045)));
        }
    }
}

#[tokio::test]
async fn a_change_of_user_takes_that_users_rights() {
    let (_server, mut connection) = shop(&[]).await;
    let connection = &mut connection;
    let to = |user: &str, password: &str| {
        let change = ChangeUserOpts::new().with_user(Some(user.into()));
        change.with_pass(Some(password.into()))
    };
    connection.change_user(to("bi", PASSWORD)).await.unwrap();
    assert_eq!(code(connection, "SELECT * FROM vault.gold").await, 1142);
    let listed = "SELECT user, current_user() FROM information_schema.processlist";
    assert_eq!(rows(connection, listed).await, ["bi bi@%"]);
    let back = connection.change_user(to("root", PASSWORD)).await;
    assert_eq!(code_of(back.unwrap_err()).0, 1045);
}

fn status(server: &Server, path: &str, login: Option<(&str, &str)>) -> u16 {
    let mut socket = std::net::TcpStream::connect(("127.0.0.1", server.http_port)).unwrap();
    let header = login.map(|(user, password)| {
        let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
        format!("Authorization: Basic {pair}\r\n")
    });
    let header = header.unwrap_or_default();
    write!(
        socket,
        "GET {path} HTTP/1.0\r\nHost: localhost\r\n{header}\r\n"
    )
    .unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response.split(' ').nth(1).unwrap().parse().unwrap()
}

#[tokio::test]
async fn http_takes_the_same_logins_and_metrics_need_process_once_there_are_users() {
    let (server, mut root) = shop(&[]).await;
    let statuses = |login| ["/", "/metrics", "/health"].map(|path| status(&server, path, login));
    let bi = Some(("bi", PASSWORD));
    assert_eq!(statuses(Some(("root", ROOT_PASSWORD))), [200, 200, 200]);
    assert_eq!(statuses(bi), [200, 403, 200]);
    for wrong in [
        ("bi", "wrong"),
        ("bi", ""),
        ("xy", PASSWORD),
        ("root", PASSWORD),
    ] {
        assert_eq!(statuses(Some(wrong)), [401, 401, 200]);
    }
    assert_eq!(statuses(None), [401, 401, 200]);
    run(&mut root, "GRANT PROCESS ON *.* TO bi").await;
    assert_eq!(statuses(bi), [200, 200, 200]);
    run(&mut root, "DROP USER bi").await;
    assert_eq!(statuses(bi), [401, 200, 200]);
}

const PYMYSQL: &str = "import pymysql, sys
tls = {'ssl_ca': 'cert.pem'} if sys.argv[2] == 'true' else {}
cursor = pymysql.connect(host='127.0.0.1', port=int(sys.argv[1]), user='bi', password='hunter2', **tls).cursor()
cursor.execute('SELECT current_user()')
print(cursor.fetchone()[0])";

const MYSQL2: &str = "const [, port, tls, library] = process.argv;
const ssl = tls == 'true' ? { ca: require('fs').readFileSync('cert.pem') } : undefined;
const db = require(library).createConnection({ host: '127.0.0.1', port, user: 'bi', password: 'hunter2', ssl });
db.query('SELECT current_user() u', (error, rows) => { console.log(error ?? rows[0].u); db.end() });";

/// Commands that log in as `bi`, and print `current_user()`.
fn clients(server: &Server, has_tls: bool, is_exposed: bool) -> Vec<Command> {
    let (port, tls) = (server.mysql_port.to_string(), has_tls.to_string());
    let shell = |name: &str, arguments: &[&str]| {
        let mut command = Command::new(tool(name));
        command.args([
            "--no-defaults",
            "-h127.0.0.1",
            "-ubi",
            "-phunter2",
            "-N",
            "-P",
            &port,
        ]);
        command
            .args(["-e", "SELECT current_user()"])
            .args(arguments);
        command
    };
    let mut python = Command::new(tool("python/bin/python"));
    python.args(["-c", PYMYSQL, &port, &tls]);
    let mut node = Command::new("node");
    node.args(["-e", MYSQL2, &port, &tls])
        .arg(tool("node/node_modules/mysql2"));
    let mut clients = vec![
        shell("mysql/bin/mysql", &[]),
        shell("mariadb/bin/mariadb", &[]),
        python,
        node,
    ];
    let prefers_sha2 = shell("mysql/bin/mysql", &["--default-auth=caching_sha2_password"]);
    clients.extend((!is_exposed).then_some(prefers_sha2));
    clients
}

#[tokio::test]
#[ignore = "needs the mysql and mariadb clients, PyMySQL, Node with mysql2, and openssl"]
async fn real_clients_log_in_with_their_defaults() {
    let (plain, mut root) = shop(&[]).await;
    make_certificate(plain.folder().path());
    let tls = [
        "--mysql",
        "0.0.0.0:0",
        "--tls-cert",
        "cert.pem",
        "--tls-key",
        "key.pem",
    ];
    let (encrypted, exposed) = (
        start_in(plain.folder(), &tls),
        start_in(plain.folder(), &EXPOSED),
    );
    for (server, has_tls, is_exposed) in [
        (&plain, false, false),
        (&encrypted, true, false),
        (&exposed, false, true),
    ] {
        for mut client in clients(server, has_tls, is_exposed) {
            // A new hash, so that each client makes a first login and then a later one.
            run(
                &mut root,
                "DROP USER bi; CREATE USER bi IDENTIFIED BY 'hunter2'",
            )
            .await;
            for _ in 0..2 {
                let output = client.current_dir(plain.folder().path()).output().unwrap();
                assert_eq!(output.stdout, b"bi@%\n", "{client:?}: {output:?}");
            }
        }
    }
    run(
        &mut root,
        "DROP USER bi; CREATE USER bi IDENTIFIED BY 'hunter2'",
    )
    .await;
    let plain_login = Conn::new(options(&encrypted, "bi")).await;
    assert_eq!(code_of(plain_login.unwrap_err()).0, 3159);
    let roots = SslOpts::default().with_root_certs(vec![plain.path("cert.pem").into()]);
    Conn::new(options(&encrypted, "bi").ssl_opts(roots))
        .await
        .unwrap();
    log_in(&exposed, "bi").await;
}
