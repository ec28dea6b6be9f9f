//! `mysqldump` and `mariadb-dump`: of upfuse in this file, and of MySQL in [`from_mysql`].

mod from_mysql;
mod statements;

use std::io::{Seek, Write};
use std::process::{Command, Output};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mysql_async::prelude::Queryable;
use tempfile::TempDir;
use upfuse::Database;
use upfuse_syntax::{StatementSplitter, quote_always};

use crate::server::{Server, rows, tool, wait_until};
use crate::support::Client;

/// A program that makes dumps, and the client that loads them.
#[derive(Clone, Copy, Debug)]
struct Programs(&'static str, &'static str);

const MYSQL: Programs = Programs("mysql/bin/mysqldump", "mysql/bin/mysql");
const MARIADB: Programs = Programs("mariadb-clients/bin/mariadb-dump", "mariadb/bin/mariadb");

fn command(program: &str, port: u16, arguments: &str) -> Command {
    let mut command = Command::new(tool(program));
    command
        .args(["--no-defaults", "--host=127.0.0.1", "--user=root"])
        .arg(format!("--port={port}"))
        .args(arguments.split_whitespace());
    command
}

#[track_caller]
fn without_complaint(output: Output) -> Vec<u8> {
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && !errors.contains("rror"),
        "{errors:.2000}"
    );
    output.stdout
}

impl Programs {
    #[track_caller]
    fn dump(self, port: u16, arguments: &str) -> Vec<u8> {
        without_complaint(command(self.0, port, arguments).output().unwrap())
    }

    fn try_load(self, port: u16, database: &str, dump: &[u8]) -> Output {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(dump).unwrap();
        file.rewind().unwrap();
        command(self.1, port, database)
            .stdin(file)
            .output()
            .unwrap()
    }

    #[track_caller]
    fn load(self, port: u16, database: &str, dump: &[u8]) {
        without_complaint(self.try_load(port, database, dump));
    }
}

fn embedded(folder: &TempDir) -> Client {
    Client::of(&Database::open(folder.path().join("db").to_str().unwrap()).unwrap())
}

/// The definitions and the rows of the database `shop`, as embedded SQL prints them.
fn contents(server: &Server) -> Vec<String> {
    let mut client = embedded(&server.folder());
    client.run("USE shop");
    let mut lines = Vec::new();
    for name in client.run("SHOW TABLES") {
        let quoted = quote_always(&name);
        lines.extend(client.run(&format!("SHOW CREATE TABLE {quoted}")));
        if name != "endless" {
            let mut rows = client.run(&format!("SELECT * FROM {quoted}"));
            rows.sort();
            lines.extend(rows);
        }
    }
    // A default comes back in parentheses, and a name in quotes.
    let bare = |line: String| match line.contains("CREATE ") {
        true => line.replace(['(', ')', '"'], ""),
        false => line,
    };
    lines.into_iter().map(bare).collect()
}

#[track_caller]
fn assert_same(found: &[String], expected: &[String], case: &str) {
    for (found, expected) in found.iter().zip(expected) {
        assert!(found == expected, "{case}:\n{found:.900}\n{expected:.900}");
    }
    assert_eq!(found.len(), expected.len(), "{case}");
}

#[test]
#[ignore = "needs mysqldump and mariadb-dump"]
fn a_dump_loads_back_equal() {
    let folder = Arc::new(TempDir::new().unwrap());
    let (mut client, mut script) = (embedded(&folder), StatementSplitter::new());
    script.push(include_str!("extremes.sql"));
    while let Some(statement) = script.next_statement() {
        client.run(&statement);
    }
    drop(client);
    let source = Server::start_in(folder, &[], &[]);
    let expected = contents(&source);
    assert!(expected.len() > 330);

    for programs in [MYSQL, MARIADB] {
        // Each load but the first meets the tables and views of the one before.
        let copy = Server::start(&[]);
        for options in [
            "--all-databases --lock-all-tables",
            "--user=bi --password=word shop",
            "--user=bi --password=word --single-transaction --routines --events --hex-blob --complete-insert --databases shop",
        ] {
            let dump = programs.dump(source.mysql_port, options);
            let database = if options.ends_with("word shop") {
                "shop"
            } else {
                ""
            };
            programs.load(copy.mysql_port, database, &dump);
            assert_same(
                &contents(&copy),
                &expected,
                &format!("{programs:?} {options}"),
            );
        }
        let mut client = embedded(&copy.folder());
        assert_eq!(client.run("SELECT * FROM other"), ["1"]);
        assert!(client.run("SHOW DATABASES LIKE 'mysql'").is_empty());
        assert!(client.run("SHOW CREATE DATABASE shop")[0].ends_with("retention = '3 days'"));

        let options = "--user=bi --password=word --single-transaction --all-databases --no-data";
        let seen = String::from_utf8(programs.dump(source.mysql_port, options)).unwrap();
        assert!(
            seen.contains("CREATE TABLE `numbers`") && !seen.contains("`other`"),
            "{seen}"
        );

        let tables = programs.dump(source.mysql_port, "--no-data shop");
        programs.load(copy.mysql_port, "shop", &tables);
        assert_eq!(client.run("SELECT count(*) FROM shop.numbers"), ["0"]);
        let values = programs.dump(
            source.mysql_port,
            "--no-create-info --insert-ignore --no-autocommit shop numbers texts nested times",
        );
        programs.load(copy.mysql_port, "shop", &values);
        let mut of_versions = expected.clone();
        of_versions.retain(|line| line != "1 x 7");
        assert_same(
            &contents(&copy),
            &of_versions,
            &format!("{programs:?} in two parts"),
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs mysqldump and mariadb-dump"]
async fn a_dump_is_of_one_moment_while_others_write() {
    let (source, copy) = (Server::start(&[]), Server::start(&[]));
    let (mut writer, reader) = (source.connect().await, &mut source.connect().await);
    let setup = "CREATE TABLE a AS SELECT 0 AS n; CREATE TABLE m AS SELECT * FROM numbers(20000);
        CREATE TABLE z AS SELECT 0 AS n";
    writer.query_drop(setup).await.unwrap();
    let is_done = Arc::new(AtomicBool::new(false));
    let stops = is_done.clone();
    let writing = tokio::spawn(async move {
        while !stops.load(Ordering::Relaxed) {
            let both = "BEGIN; UPDATE a SET n = n + 1; UPDATE z SET n = n + 1; COMMIT";
            writer.query_drop(both).await.unwrap();
        }
    });
    wait_until("it writes", async || rows(reader, "FROM a").await != ["0"]).await;
    let dumps = [MYSQL, MARIADB].map(|programs| {
        ["default a m z", "--single-transaction default"]
            .map(|options| programs.dump(source.mysql_port, options))
    });
    is_done.store(true, Ordering::Relaxed);
    writing.await.unwrap();
    for dump in dumps.concat() {
        MARIADB.load(copy.mysql_port, "default", &dump);
        let check = "SELECT a.n = z.n, a.n > 0, (SELECT count(*) FROM m) FROM a, z";
        assert_eq!(rows(&mut copy.connect().await, check).await, ["1 1 20000"]);
    }
}
