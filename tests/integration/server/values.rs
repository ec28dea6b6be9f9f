//! Values on their way in and out, in both protocols.

use mysql_async::consts::ColumnFlags;
use mysql_async::consts::ColumnType::*;
use mysql_async::prelude::Queryable;
use mysql_async::{Row, Value};

use super::{Server, code_of, rows};
use crate::support::seeded_random;

#[tokio::test]
async fn every_type_has_its_mysql_type_and_comes_back_exactly() {
    let bytes = |text: &str| Value::Bytes(text.into());
    let moment = Value::Date(9999, 12, 31, 23, 59, 59, 999_999);
    let decimal = "-9999999999999999999999999999.0000000001";
    #[rustfmt::skip]
    let cases = [
        ("BOOLEAN", MYSQL_TYPE_TINY, Value::Int(1), "1"),
        ("TINYINT", MYSQL_TYPE_TINY, Value::Int(-128), "-128"),
        ("TINYINT UNSIGNED", MYSQL_TYPE_TINY, Value::Int(255), "255"),
        ("SMALLINT", MYSQL_TYPE_SHORT, Value::Int(0), "0"),
        ("INT UNSIGNED", MYSQL_TYPE_LONG, Value::Int(4_294_967_295), "4294967295"),
        ("BIGINT", MYSQL_TYPE_LONGLONG, Value::Int(i64::MIN), "-9223372036854775808"),
        ("BIGINT UNSIGNED", MYSQL_TYPE_LONGLONG, Value::UInt(u64::MAX), "18446744073709551615"),
        ("FLOAT", MYSQL_TYPE_FLOAT, Value::Float(0.1), "0.1"),
        ("DOUBLE", MYSQL_TYPE_DOUBLE, Value::Double(-1.5e300), "-1.5e300"),
        ("DECIMAL(38, 10)", MYSQL_TYPE_NEWDECIMAL, bytes(decimal), decimal),
        ("STRING", MYSQL_TYPE_VAR_STRING, bytes("Zoë 🦀"), "Zoë 🦀"),
        ("BINARY", MYSQL_TYPE_BLOB, bytes("ab\0"), "ab\0"),
        ("DATE", MYSQL_TYPE_DATE, Value::Date(1, 1, 1, 0, 0, 0, 0), "0001-01-01"),
        ("TIMESTAMP", MYSQL_TYPE_DATETIME, moment, "9999-12-31 23:59:59.999999"),
        ("TIMESTAMP", MYSQL_TYPE_DATETIME, Value::Date(1969, 12, 31, 1, 2, 3, 4), "1969-12-31 01:02:03.000004"),
        ("TIME", MYSQL_TYPE_TIME, Value::Time(false, 0, 23, 0, 1, 500), "23:00:01.000500"),
        ("JSON", MYSQL_TYPE_JSON, bytes(r#"{"a": [1, "\n"]}"#), r#"{"a": [1, "\n"]}"#),
    ];
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    let columns = cases.iter().enumerate();
    let columns: Vec<_> = columns
        .map(|(n, case)| format!("c{n} {}", case.0))
        .collect();
    rows(
        connection,
        &format!("CREATE TABLE t (id INT, {})", columns.join(", ")),
    )
    .await;
    let insert = format!("INSERT INTO t VALUES (?{})", ", ?".repeat(cases.len()));
    let values: Vec<_> = cases.iter().map(|case| case.2.clone()).collect();
    let both = [values, vec![Value::NULL; cases.len()]];
    for (id, values) in (0..).zip(&both) {
        let row = [&[Value::Int(id)], &values[..]].concat();
        connection.exec_drop(&insert, row).await.unwrap();
    }

    let select = "SELECT * EXCEPT (id) FROM t WHERE id >= ? ORDER BY id";
    let prepared = connection.prep(select).await.unwrap();
    let found: Vec<Row> = connection.exec(&prepared, (0,)).await.unwrap();
    assert_eq!(prepared.columns()[..], found[0].columns()[..]);
    for (column, (name, kind, ..)) in found[0].columns().iter().zip(&cases) {
        assert_eq!(column.column_type(), *kind, "{name}");
        let is_unsigned = column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
        assert_eq!(is_unsigned, name.ends_with("UNSIGNED"));
    }
    assert_eq!(found.into_iter().map(Row::unwrap).collect::<Vec<_>>(), both);
    let texts: Vec<_> = cases.iter().map(|case| case.3).collect();
    let expected = [texts.join(" "), vec!["NULL"; cases.len()].join(" ")];
    assert_eq!(rows(connection, &select.replace('?', "0")).await, expected);

    for (n, (name, _, value, _)) in cases.iter().enumerate() {
        // Text that meets JSON is a string.
        let given = if *name == "JSON" {
            "CAST(? AS JSON)"
        } else {
            "?"
        };
        let matching = format!("SELECT count(*) FROM t WHERE c{n} = {given}");
        let count = connection.exec_first(matching, (value,)).await;
        assert_eq!(count.unwrap(), Some(1), "{name}");
    }
}

#[tokio::test]
async fn nested_values_are_json_and_times_are_those_of_the_sessions_zone() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    let nested = "SELECT [1, NULL], {'a': 'b'}, NULL, 1 = 2";
    assert_eq!(
        rows(connection, nested).await,
        [r#"[1,null] {"a":"b"} NULL 0"#]
    );
    rows(
        connection,
        "CREATE TABLE t AS SELECT TIMESTAMP '2024-07-01 12:00:00' AS at",
    )
    .await;
    rows(connection, "SET time_zone = 'Europe/Berlin'").await;
    assert_eq!(
        rows(connection, "FROM t").await,
        ["2024-07-01 14:00:00.000000"]
    );
    assert_eq!(
        rows(&mut server.connect().await, "FROM t").await,
        ["2024-07-01 12:00:00.000000"]
    );
}

#[tokio::test]
async fn any_string_arrives_unchanged_as_a_parameter_or_escaped() {
    const PARTS: &[&str] = &[
        "\\",
        "'",
        "\"",
        "`",
        "\0",
        "\n",
        "\r",
        "\x1a",
        "%",
        "_",
        "?",
        ";",
        "--",
        "-- ",
        "/*",
        "*/",
        "/*!",
        "#",
        "$$",
        "é",
        "🦀",
        "n",
        "0",
        " ",
        "' OR '1'='1",
        "'); DROP TABLE t; --",
    ];
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    let mut random = seeded_random(1);
    let mut string = || -> String {
        let count = random.usize(..8);
        (0..count).map(|_| *random.choice(PARTS).unwrap()).collect()
    };
    let strings: Vec<String> = (0..300).map(|_| string()).collect();
    let values: Vec<Value> = strings.iter().map(Value::from).collect();
    for (mode, is_plain) in [("", false), ("NO_BACKSLASH_ESCAPES", true)] {
        rows(connection, &format!("SET sql_mode = '{mode}'")).await;
        rows(
            connection,
            "CREATE OR REPLACE TABLE t (n INT, escaped STRING, bound STRING)",
        )
        .await;
        let row = |(n, value): (usize, &Value)| format!("({n}, {}, ?)", value.as_sql(is_plain));
        let list: Vec<_> = values.iter().enumerate().map(row).collect();
        let insert = connection
            .prep(format!("INSERT INTO t VALUES {}", list.join(", ")))
            .await;
        connection
            .exec_drop(insert.unwrap(), values.clone())
            .await
            .unwrap();
        let select = "SELECT escaped, bound FROM t ORDER BY n";
        let found: Vec<(String, String)> = connection.query(select).await.unwrap();
        assert_eq!(
            found.into_iter().unzip(),
            (strings.clone(), strings.clone())
        );
    }
    rows(connection, "SET sql_mode = DEFAULT").await;
    for string in &strings[..20] {
        let view = "CREATE OR REPLACE VIEW v AS SELECT ? AS s, 1-? AS n";
        connection.exec_drop(view, (string, -1)).await.unwrap();
        let shown: Option<(String, String, String, String)> =
            connection.query_first("SHOW CREATE VIEW v").await.unwrap();
        rows(connection, &format!("DROP VIEW v; {}", shown.unwrap().1)).await;
        assert_eq!(
            connection.query_first("FROM v").await.unwrap(),
            Some((string.clone(), 2))
        );
    }
}

#[tokio::test]
async fn literals_and_comments_follow_mysqls_rules() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    for (sql, expected) in [
        (r#"SELECT "a""b'c", 'a\tb\qc\%'"#, "a\"b'c a\tbqc\\%"),
        (r"SELECT 'a_' LIKE 'a\_', 'ab' LIKE 'a\_'", "1 0"),
        ("SELECT 1--1, 2 # ; '\n, 3 -- ; '\n", "2 2 3"),
        (
            "SELECT SQL_NO_CACHE 'a' \"b\", convert('c' USING utf8mb4)",
            "ab c",
        ),
        (
            "SELECT 1 /*!40101 + 1 */ /*!99999 + 5 */ /*+ hint */ /* /* */",
            "2",
        ),
        (
            "SELECT _utf8mb4'é', N'é', _binary 'ab', x'6162', 0x6162, _binary X'6162'",
            "é é ab ab ab ab",
        ),
        ("SELECT `a?'b` FROM (SELECT 1 AS `a?'b`) t", "1"),
        (
            "SELECT user, t.user, user() FROM (SELECT 'me' AS user) t",
            "me me root@%",
        ),
    ] {
        assert_eq!(rows(connection, sql).await, [expected], "{sql}");
    }
    rows(connection, "CREATE TABLE t (b BINARY)").await;
    let all: Vec<u8> = (0..=255).collect();
    let escaped = all.iter().flat_map(|&byte| match byte {
        b'\\' | b'\'' => vec![b'\\', byte],
        _ => vec![byte],
    });
    let escaped: Vec<u8> = escaped.collect();
    let insert = [
        b"INSERT INTO t VALUES (_binary'",
        &escaped[..],
        b"'), ('",
        &escaped,
        b"')",
    ];
    connection.query_drop(insert.concat()).await.unwrap();
    connection
        .exec_drop("INSERT INTO t VALUES (?)", (&all,))
        .await
        .unwrap();
    let found: Vec<Vec<u8>> = connection
        .exec("SELECT b FROM t WHERE b = ?", (&all,))
        .await
        .unwrap();
    assert_eq!(found, vec![all; 3]);
    rows(
        connection,
        "SET sql_mode = concat(@@sql_mode, ',ANSI_QUOTES')",
    )
    .await;
    assert_eq!(
        rows(connection, r#"SELECT "n" FROM (SELECT 1 AS n) t"#).await,
        ["1"]
    );
}

#[tokio::test]
async fn parameters_fit_wherever_a_literal_does() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    let page = "SELECT number FROM numbers(?) WHERE number - ? IN (?, ?, 9) LIMIT ? OFFSET ?";
    let found: Vec<i64> = connection.exec(page, (20, -1, 3, 5.0, 2, 1)).await.unwrap();
    assert_eq!(found, [4, 8]);
    let shown: Vec<String> = connection
        .exec("SHOW DATABASES LIKE ?", ("def%",))
        .await
        .unwrap();
    assert_eq!(shown, ["default"]);
    for (sql, code) in [
        ("SELECT * FROM nowhere WHERE a = ?", 1146),
        ("SELECT nothing, ?", 1054),
        ("SELEC ?", 1064),
        ("SELECT ?; SELECT 2", 1064),
    ] {
        assert_eq!(
            code_of(connection.prep(sql).await.unwrap_err()).0,
            code,
            "{sql}"
        );
    }
}

#[tokio::test]
async fn packets_of_16_mib_and_more_go_both_ways() {
    const FRAME: usize = 0xff_ffff;
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    // The query fills one frame exactly, and then the row does.
    for length in [FRAME - "\x03SELECT '' AS s".len(), FRAME - 4] {
        let text = "x".repeat(length);
        let found = rows(connection, &format!("SELECT '{text}' AS s")).await;
        assert!(found == [text]);
    }
    let text = "é".repeat(9 << 20);
    let found: Option<String> = connection
        .exec_first("SELECT ? AS s", (&text,))
        .await
        .unwrap();
    assert!(found == Some(text));
}
