//! Scripts with their answers, which hold for upfuse and for MySQL alike.

use futures::StreamExt;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value};

/// The rows of a statement, with `|` between values and `; ` between rows. Without rows it gives
/// `ok` and the affected rows, and after a failure the error's code and message.
pub async fn answer(connection: &mut Conn, sql: &str) -> String {
    let text = |value| match value {
        Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        _ => "null".to_owned(),
    };
    let line = |row: Row| Vec::from_iter(row.unwrap().into_iter().map(text)).join("|");
    match connection.query::<Row, _>(sql).await {
        Ok(rows) if rows.is_empty() => format!("ok {}", connection.affected_rows()),
        Ok(rows) => Vec::from_iter(rows.into_iter().map(line)).join("; "),
        Err(mysql_async::Error::Server(error)) => format!("{} {}", error.code, error.message),
        Err(error) => panic!("{sql}: {error}"),
    }
}

/// Each line of `script` is a statement, and perhaps ` => ` and its [`answer`]. An answer that ends
/// in `…` gives only its start, and a statement without one must succeed.
pub async fn check(connection: &mut Conn, script: &str) {
    let mut faults = Vec::new();
    for line in script.lines().map(str::trim).filter(|it| !it.is_empty()) {
        let (sql, expected) = line.split_once(" => ").unwrap_or((line, "ok …"));
        let found = answer(connection, sql).await;
        let is_right = match expected.strip_suffix('…') {
            Some(start) => found.starts_with(start),
            None => found == expected,
        };
        faults.extend((!is_right).then(|| format!("{line}\n    gave {found:.300}")));
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// Makes `file` the answer to the server's next request for one.
pub fn offer(connection: &mut Conn, file: impl Into<bytes::Bytes>) {
    let file = file.into();
    connection.set_infile_handler(async move {
        let starts = (0..file.len()).step_by(50_000);
        let packets =
            starts.map(move |start| Ok(file.slice(start..file.len().min(start + 50_000))));
        Ok(futures::stream::iter(packets).boxed())
    });
}

/// A connection to the real MySQL, in a new database.
#[cfg(feature = "mirror")]
pub async fn real_mysql(database: &str) -> Conn {
    use crate::mirror::servers::mysql::{Brand, MySqlServer};
    let starting = tokio::task::spawn_blocking(|| MySqlServer::shared(Brand::MySql).port);
    let url = format!(
        "mysql://root@127.0.0.1:{}?prefer_socket=false",
        starting.await.unwrap()
    );
    let mut connection = Conn::from_url(url).await.unwrap();
    let script = format!(
        "SET GLOBAL local_infile = 1
        SET NAMES utf8mb4
        CREATE DATABASE {database} COLLATE utf8mb4_bin
        USE {database}"
    );
    check(&mut connection, &script).await;
    connection
}
