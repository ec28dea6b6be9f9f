//! `--files`: clients read and write in one folder, and learn nothing of the rest.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;

use tempfile::TempDir;

use super::{Server, refusal, rows};

const REFUSED: u16 = 1290;

/// Every statement that reads `path`.
fn reads(path: &str) -> Vec<String> {
    [
        "SELECT * FROM 'PATH'",
        "SELECT * FROM `PATH` x JOIN t USING (n)",
        "SELECT * FROM read_csv('PATH')",
        "SELECT * FROM read_file(['in.csv', concat('PATH', '')])",
        "DESCRIBE 'PATH'",
        "EXPLAIN SELECT * FROM 'PATH'",
        "SET @n = (SELECT max(n) FROM 'PATH')",
        "COPY t FROM 'PATH'",
        "INSERT INTO t SELECT * FROM 'PATH'",
        "REPLACE INTO t SELECT n + 1 FROM 'PATH'",
        "MERGE INTO t USING 'PATH' s ON t.n = s.n WHEN NOT MATCHED THEN INSERT *",
        "DELETE FROM t WHERE n IN (SELECT n FROM 'PATH')",
        "CREATE TABLE copied AS SELECT * FROM 'PATH'",
        "CREATE VIEW seen AS SELECT * FROM 'PATH'",
    ]
    .map(|sql| sql.replace("PATH", path))
    .into()
}

/// A working folder with `secret.csv`, and `files` beside it.
fn workspace() -> Arc<TempDir> {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    for name in ["files/sub/deep", "files/trap", "files-too"] {
        fs::create_dir_all(path(name)).unwrap();
    }
    for (name, number) in [
        ("secret.csv", 666),
        ("files-too/secret.csv", 666),
        ("files/in.csv", 1),
        ("files/sub/a.csv", 2),
        ("files/sub/deep/b.csv", 3),
    ] {
        fs::write(path(name), format!("n\n{number}\n")).unwrap();
    }
    for (link, target) in [
        ("files/sub/near.csv", "../in.csv".into()),
        ("files/trap/out.csv", "../../secret.csv".into()),
        ("files/trap/absolute.csv", path("secret.csv")),
        ("files/trap/dangling.csv", "../../absent.csv".into()),
        ("files/trap/up", "../..".into()),
        ("files/trap/loop.csv", "loop.csv".into()),
    ] {
        symlink(target, path(link)).unwrap();
    }
    Arc::new(folder)
}

#[tokio::test]
async fn without_the_flag_no_statement_touches_a_file() {
    let folder = workspace();
    let mut embedded = std::process::Command::new(env!("CARGO_BIN_EXE_upfuse"));
    let view = "CREATE VIEW v AS SELECT * FROM 'secret.csv'";
    embedded
        .args(["sql", "db", "-c", view])
        .current_dir(folder.path());
    assert!(embedded.status().unwrap().success());
    let server = Server::start_in(folder, &[], &[]);
    let connection = &mut server.connect().await;
    // Neither way to reset settings may lose the guard.
    rows(
        connection,
        "CREATE TABLE t (n INT PRIMARY KEY); UNSET time_zone",
    )
    .await;
    connection.reset().await.unwrap();
    let others = ["SELECT * FROM v", "DESCRIBE v", "COPY t TO 'out.csv'"].map(str::to_owned);
    for sql in reads("secret.csv").iter().chain(&others) {
        let (code, _, message) = refusal(connection, sql).await;
        assert!(
            code == REFUSED && message.contains("without --files"),
            "{sql}: {message}"
        );
    }
    for sql in [
        "LOAD DATA INFILE 'secret.csv' INTO TABLE t",
        "SELECT 1 INTO OUTFILE 'out.csv'",
    ] {
        refusal(connection, sql).await;
    }
    assert!(!server.path("out.csv").exists());
}

#[tokio::test]
async fn files_under_the_folder_are_read_and_written() {
    let server = Server::start_in(workspace(), &["--files", "files"], &[]);
    let connection = &mut server.connect().await;
    let absolute = server.path("files/sub/a.csv").display().to_string();
    for (path, numbers) in [
        ("in.csv", "1"),
        ("./sub/../in.csv", "1"),
        (&absolute, "2"),
        ("sub/near.csv", "1"),
        ("sub/*.csv", "2 1"),
        ("s?b/*/[ab].csv", "3"),
        ("**/[ab].csv", "2 3"),
    ] {
        let found = rows(connection, &format!("SELECT * FROM '{path}'")).await;
        assert_eq!(found.join(" "), numbers, "{path}");
    }
    rows(connection, "COPY (SELECT 9 AS n) TO 'sub/new.parquet'").await;
    assert!(server.path("files/sub/new.parquet").is_file());
    assert_eq!(
        rows(connection, "SELECT * FROM 'sub/new.parquet'").await,
        ["9"]
    );
    let (code, _, message) = refusal(connection, "COPY (SELECT 1) TO 'new/x.csv'").await;
    let expected = "cannot write new/x.csv: its folder does not exist";
    assert_eq!((code, &message[..]), (1004, expected));
    fs::write(server.path("files/cut.parquet"), "PAR1 and no more").unwrap();
    for sql in ["FROM 'cut.parquet'", "COPY (SELECT 1) TO 'cut.what'"] {
        let (.., message) = refusal(connection, sql).await;
        assert!(
            message.contains("cut.") && !message.contains("files/"),
            "{message}"
        );
    }
    for missing in ["absent.csv", "sub/*.json"] {
        assert_eq!(
            refusal(connection, &format!("FROM '{missing}'")).await.0,
            1017
        );
    }
}

#[tokio::test]
async fn no_path_glob_link_or_url_leads_out() {
    let server = Server::start_in(workspace(), &["--files", "files"], &[]);
    let connection = &mut server.connect().await;
    rows(connection, "CREATE TABLE t (n INT PRIMARY KEY)").await;
    for sql in reads("../secret.csv") {
        assert_eq!(refusal(connection, &sql).await.0, REFUSED, "{sql}");
    }
    let pipe = std::ffi::CString::new(server.path("files/pipe.csv").to_str().unwrap()).unwrap();
    // SAFETY: the path is a valid C string.
    assert_eq!(unsafe { libc::mkfifo(pipe.as_ptr(), 0o600) }, 0);
    let top = server.folder().path().display().to_string();
    for path in [
        "sub/../../secret.csv",
        "../files/in.csv",
        "absent/../../secret.csv",
        "TOP/secret.csv",
        "TOP/files-too/secret.csv",
        "TOP/files/../secret.csv",
        "TOP/*.csv",
        "../*.csv",
        "trap/out.csv",
        "trap/absolute.csv",
        "trap/dangling.csv",
        "trap/loop.csv",
        "trap/up/secret.csv",
        "pipe.csv",
        "-",
        "file://TOP/secret.csv",
        "s3://bucket/secret.csv",
    ] {
        let path = path.replace("TOP", &top);
        for sql in [
            format!("FROM '{path}'"),
            format!("COPY t TO '{path}' (FORMAT csv)"),
        ] {
            assert_eq!(refusal(connection, &sql).await.0, REFUSED, "{sql}");
        }
    }
    for glob in [
        "*/../../secret.csv",
        "trap/o*.csv",
        "*/u*/secret.csv",
        "**/out.csv",
        "p*.csv",
    ] {
        assert_eq!(
            refusal(connection, &format!("FROM '{glob}'")).await.0,
            REFUSED,
            "{glob}"
        );
    }
    assert_eq!(
        fs::read_to_string(server.path("secret.csv")).unwrap(),
        "n\n666\n"
    );
    assert!(!server.path("absent.csv").exists());

    for pattern in [
        "../NAME.csv",
        "TOP/NAME.csv",
        "trap/up/NAME.csv",
        "../NAME*",
    ] {
        let mut messages = Vec::new();
        for name in ["secret", "absent"] {
            let path = pattern.replace("TOP", &top).replace("NAME", name);
            let message = refusal(connection, &format!("FROM '{path}'")).await.2;
            messages.push(message.replace(&path, ""));
        }
        assert_eq!(messages[0], messages[1]);
    }
}

#[tokio::test]
async fn the_database_and_the_password_are_out_of_reach_inside_the_folder() {
    let folder = workspace();
    fs::write(folder.path().join("password.txt"), "sesame").unwrap();
    symlink("db", folder.path().join("alias")).unwrap();
    let server = Server::start_in(
        folder,
        &["--files", ".", "--password-file", "password.txt"],
        &[],
    );
    let options = server.options().pass(Some("sesame"));
    let connection = &mut mysql_async::Conn::new(options).await.unwrap();
    rows(
        connection,
        "CREATE TABLE t AS SELECT * FROM numbers(100000)",
    )
    .await;
    for path in [
        "password.txt",
        "db/latest",
        "alias/latest",
        "db/tables/*/*.parquet",
    ] {
        for sql in [
            format!("FROM read_csv('{path}')"),
            format!("COPY t TO '{path}' (FORMAT csv)"),
        ] {
            assert_eq!(refusal(connection, &sql).await.0, REFUSED, "{sql}");
        }
    }
    for glob in ["**/*.parquet", "d*/tables/*/*.parquet", "pass*.txt"] {
        assert_eq!(
            refusal(connection, &format!("FROM '{glob}'")).await.0,
            1017,
            "{glob}"
        );
    }
}

#[tokio::test]
async fn notes_are_counted_and_shown_and_standard_output_is_refused() {
    use mysql_async::prelude::Queryable;

    let server = Server::start_in(workspace(), &["--files", "files"], &[]);
    fs::write(server.path("files/titled.csv"), "Report\n\nid,n\n1,2\n").unwrap();
    let connection = &mut server.connect().await;
    for sql in [
        "SELECT * FROM 'titled.csv'",
        "CREATE TABLE t AS SELECT * FROM 'titled.csv'",
    ] {
        connection.query_drop(sql).await.unwrap();
        assert_eq!(connection.get_warnings(), 1, "{sql}");
        let shown = rows(connection, "SHOW WARNINGS").await;
        assert!(
            matches!(&shown[..], [only] if only.contains("titled.csv, line 3")),
            "{shown:?}"
        );
        assert!(rows(connection, "SHOW ERRORS").await.is_empty());
    }
    connection.query_drop("SELECT * FROM t").await.unwrap();
    assert_eq!(connection.get_warnings(), 0);
    assert!(rows(connection, "SHOW WARNINGS").await.is_empty());

    let (code, _, message) = refusal(connection, "COPY t TO '-'").await;
    assert!(
        code == REFUSED && message.contains("standard output"),
        "{message}"
    );
    assert!(!server.path("files/-").exists());
}

#[tokio::test]
async fn a_folder_is_read_unless_a_link_in_it_leads_out() {
    let server = Server::start_in(workspace(), &["--files", "files"], &[]);
    let connection = &mut server.connect().await;
    let names = rows(connection, "SELECT _file_name FROM 'sub/'").await;
    assert_eq!(names, ["sub/a.csv", "sub/deep/b.csv", "sub/near.csv"]);
    for folder in ["trap/", "./", "../", "trap/up/"] {
        let sql = format!("FROM '{folder}'");
        assert_eq!(refusal(connection, &sql).await.0, REFUSED, "{folder}");
    }
}

#[cfg(feature = "s3")]
#[tokio::test]
#[ignore = "needs MinIO"]
async fn urls_are_allowed_under_their_prefixes_only() {
    use crate::minio;

    let top = minio::new_location();
    let mut other = std::process::Command::new(env!("CARGO_BIN_EXE_upfuse"));
    let (folder, secret) = (
        workspace(),
        format!("COPY (SELECT 666 AS n) TO '{top}/inbox/a.csv'"),
    );
    minio::confine(&mut other, minio::port()).current_dir(folder.path());
    assert!(
        other
            .args(["sql", "db", "-c", &secret])
            .status()
            .unwrap()
            .success()
    );
    let endpoint = minio::variable("UPFUSE_TEST_S3_ENDPOINT");
    let variables = [
        ("AWS_ENDPOINT_URL", &*endpoint),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];
    let (first, second) = (format!("{top}/in"), format!("{top}/out/"));
    let server = Server::start_in(folder, &["--files", &first, "--files", &second], &variables);
    let connection = &mut server.connect().await;
    rows(connection, "CREATE TABLE t (n INT PRIMARY KEY)").await;
    for (key, n) in [("in/day=1/a.csv", 1), ("out/%2e%2e/inbox/a.csv", 2)] {
        rows(
            connection,
            &format!("COPY (SELECT {n} AS n) TO '{top}/{key}'"),
        )
        .await;
    }
    for (key, n) in [
        ("in", "1"),
        ("in/**/*.csv", "1"),
        ("out/", "2"),
        ("out/%2e%2e/inbox/a.csv", "2"),
    ] {
        assert_eq!(
            rows(connection, &format!("SELECT n FROM '{top}/{key}'")).await,
            [n]
        );
    }
    for sql in reads(&format!("{top}/inbox/a.csv")) {
        assert_eq!(refusal(connection, &sql).await.0, REFUSED, "{sql}");
    }
    let keys = [
        "",
        "in*/a.csv",
        "*/a.csv",
        "in/../inbox/a.csv",
        "in/*/../../inbox/a.csv",
        "in/.. ",
        "in%2F../inbox/a.csv",
        "IN/a.csv",
    ];
    let paths = keys.map(|key| format!("{top}/{key}"));
    for path in paths.iter().map(String::as_str).chain(["secret.csv"]) {
        for sql in [
            format!("FROM '{path}'"),
            format!("COPY t TO '{path}' (FORMAT csv)"),
        ] {
            assert_eq!(refusal(connection, &sql).await.0, REFUSED, "{sql}");
        }
    }
}
