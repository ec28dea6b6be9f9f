//! Runs records through a server and a MySQL client.

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn, OptsBuilder, Row, Value};

use super::{Answer, Runner};

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn connect(folder: &Path) -> Result<Runner, Box<dyn Error>> {
    // Cargo puts examples in a folder beside the command.
    let command = std::env::current_exe()?.with_file_name("../upfuse");
    let child = Command::new(command)
        .arg("serve")
        .arg(folder)
        .args(["--mysql", "127.0.0.1:0", "--http", "127.0.0.1:0"])
        .env_remove("UPFUSE_PASSWORD")
        .stderr(Stdio::piped())
        .spawn()?;
    let mut server = Server(child);
    let mut line = String::new();
    BufReader::new(server.0.stderr.as_mut().ok_or("no pipe")?).read_line(&mut line)?;
    let port = line.trim().strip_prefix("MySQL protocol: 127.0.0.1:");
    let port = port.ok_or_else(|| format!("the server did not start: {line}"))?;
    let options = OptsBuilder::default()
        .ip_or_hostname("127.0.0.1")
        .tcp_port(port.parse()?)
        .user(Some("root"));
    let runtime = tokio::runtime::Runtime::new()?;
    let mut connection = runtime.block_on(Conn::new(options))?;
    Ok(Box::new(move |sql| {
        let _lives_as_long = &server;
        runtime.block_on(rows_of(&mut connection, sql))
    }))
}

async fn rows_of(connection: &mut Conn, sql: &str) -> Answer {
    let result = connection.query_iter(sql).await?;
    let has_rows = !result.columns_ref().is_empty();
    let rows: Vec<Row> = result.collect_and_drop().await?;
    let line = |row: Row| {
        let columns = row.columns();
        let values = columns.iter().zip(row.unwrap()).map(text);
        values.collect::<Vec<_>>().join(" ")
    };
    Ok(has_rows.then(|| rows.into_iter().map(line).collect()))
}

fn text((column, value): (&Column, Value)) -> String {
    match value {
        Value::Bytes(bytes) if bytes.is_empty() => "(empty)".to_owned(),
        Value::Bytes(bytes) if column.column_type() == ColumnType::MYSQL_TYPE_BLOB => {
            hex::encode_upper(bytes)
        }
        // The files expect JSON without the spaces that MySQL's clients get.
        Value::Bytes(bytes) if column.column_type() == ColumnType::MYSQL_TYPE_JSON => {
            serde_json::from_slice::<serde_json::Value>(&bytes)
                .map_or_else(|error| error.to_string(), |json| json.to_string())
        }
        Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        _ => "NULL".to_owned(),
    }
}
