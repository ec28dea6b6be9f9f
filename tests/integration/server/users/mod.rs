//! Users and their grants.

mod accounts;
mod logins;
mod reader;
mod revoking;
mod streams;
mod views;

use std::sync::Arc;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder};
use tempfile::TempDir;

use super::{Server, code_of, refusal, rows};

const ROOT_PASSWORD: &str = "of root";
/// Of every stored user.
const PASSWORD: &str = "hunter2";
/// The codes of a missing privilege: on a database, on a table, and on the server.
const DENIED: [u16; 3] = [1044, 1142, 1227];

/// `bi` reads `shop`, and must learn nothing of `vault`.
const SETUP: &str = "
    CREATE DATABASE shop;
    CREATE TABLE shop.orders (id INT PRIMARY KEY, note TEXT);
    INSERT INTO shop.orders VALUES (1, 'one'), (2, 'two');
    CREATE DATABASE vault;
    CREATE TABLE vault.gold (id INT PRIMARY KEY, karat TEXT);
    INSERT INTO vault.gold VALUES (1, '24'), (2, 'swordfish');
    CREATE USER bi IDENTIFIED BY 'hunter2';
    GRANT SELECT ON shop.* TO bi";
const SECRETS: [&str; 4] = ["vault", "gold", "karat", "swordfish"];

fn start_in(folder: Arc<TempDir>, arguments: &[&str]) -> Server {
    Server::start_in(folder, arguments, &[("UPFUSE_PASSWORD", ROOT_PASSWORD)])
}

/// A server that has run [`SETUP`], and a connection of root to it.
async fn shop(arguments: &[&str]) -> (Server, Conn) {
    let server = start_in(Arc::new(TempDir::new().unwrap()), arguments);
    let mut root = log_in(&server, "root").await;
    run(&mut root, SETUP).await;
    (server, root)
}

fn options(server: &Server, user: &str) -> OptsBuilder {
    let password = match user {
        "root" => ROOT_PASSWORD,
        _ => PASSWORD,
    };
    server.options().user(Some(user)).pass(Some(password))
}

async fn log_in(server: &Server, user: &str) -> Conn {
    Conn::new(options(server, user)).await.unwrap()
}

/// Runs statements that must succeed.
async fn run(connection: &mut Conn, script: &str) {
    for statement in script.split(';') {
        rows(connection, statement).await;
    }
}

async fn code(connection: &mut Conn, sql: &str) -> u16 {
    refusal(connection, sql).await.0
}

/// The error's code, if there is one.
async fn outcome(connection: &mut Conn, sql: &str) -> Option<u16> {
    let error = connection.query_drop(sql).await.err();
    error.map(|error| code_of(error).0)
}

#[track_caller]
fn assert_keeps_secrets(sql: &str, answer: &str) {
    for secret in SECRETS.iter().filter(|secret| !sql.contains(*secret)) {
        assert!(
            !answer.contains(secret),
            "{sql} tells of {secret}: {answer}"
        );
    }
}

#[tokio::test]
async fn a_user_of_format_2_logs_in_with_the_same_rights() {
    let folder = TempDir::new().unwrap();
    crate::migration::copy_fixture(2, &folder.path().join("db"));
    let server = start_in(Arc::new(folder), &[]);
    let bi = &mut log_in(&server, "bi").await;
    let granted = [
        "GRANT USAGE ON *.* TO `bi`@`%`",
        "GRANT INSERT, DROP, CREATE VIEW ON `other`.* TO `bi`@`%` WITH GRANT OPTION",
        "GRANT SELECT ON `shop`.`totals` TO `bi`@`%`",
    ];
    assert_eq!(rows(bi, "SHOW GRANTS").await, granted);
    assert_eq!(rows(bi, "SELECT sum(orders) FROM shop.totals").await, ["3"]);
    assert_eq!(code(bi, "SELECT * FROM shop.orders").await, 1142);
}
