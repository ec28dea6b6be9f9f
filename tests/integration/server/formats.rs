//! Times in MySQL's formats. The expected values are what MySQL 8.4 gives.

use mysql_async::prelude::Queryable;

use super::{Server, refusal, rows};

#[tokio::test]
async fn date_format_has_each_of_mysqls_letters() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    let weeks = "%U %u %V %v %X %x %w";
    for (time, format, text) in [
        ("2024-01-31 09:00:00", "%c/%e %H:%i", "1/31 09:00"),
        ("2024-01-31", "%M %d, %Y", "January 31, 2024"),
        (
            "2024-01-31",
            "%a %W %b %D %j %m %y",
            "Wed Wednesday Jan 31st 031 01 24",
        ),
        ("2024-03-12", "%D", "12th"),
        (
            "2024-01-31 00:04:05.25",
            "%f %h %I %k %l %p %S %s",
            "250000 12 12 0 12 AM 05 05",
        ),
        ("2024-01-31 13:04:05", "%r, %T", "01:04:05 PM, 13:04:05"),
        ("2024-01-31", "%%i %F é%", "%i F é%"),
        ("2024-01-31", "", "NULL"),
        ("2024-01-01", weeks, "00 01 53 01 2023 2024 1"),
        ("2021-01-03", weeks, "01 00 01 53 2021 2020 0"),
        ("2024-12-31", weeks, "52 53 52 01 2024 2025 2"),
    ] {
        let sql = format!("SELECT DATE_FORMAT('{time}', '{format}')");
        assert_eq!(rows(connection, &sql).await, [text], "{sql}");
    }
    let others = "SELECT from_unixtime(86400, '%M %e'), date_format(TIME '13:04:05', '%l:%i'),
                         date_format('2024-01-31', f) FROM (SELECT '%c' AS f)";
    assert_eq!(rows(connection, others).await, ["January 2 1:04 1"]);
    let sql = "SELECT date_format('2024-01-31', ?)";
    let given: Option<String> = connection.exec_first(sql, ("%M",)).await.unwrap();
    assert_eq!(given.unwrap(), "January");
    let named = connection
        .query_iter("SELECT date_format(now(), '%M')")
        .await
        .unwrap();
    assert_eq!(
        named.columns_ref()[0].name_str(),
        "date_format(now(), '%M')"
    );
}

#[tokio::test]
async fn str_to_date_reads_mysqls_letters_or_says_why_not() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    for (text, format, time) in [
        ("May 1st, 2024 9", "%M %D, %Y %H", "2024-05-01 09:00:00"),
        (
            "jan 1 2024 1:02:03 pm",
            "%M %e %Y %r",
            "2024-01-01 13:02:03",
        ),
        ("01/2/69", "%d/%c/%y", "2069-02-01 00:00:00"),
        ("01/02/70", "%d/%m/%Y", "1970-02-01 00:00:00"),
        ("20240102", "%Y%m%d %H:%i", "2024-01-02 00:00:00"),
        ("2024 060 12:30", "%Y %j %h:%i", "2024-02-29 00:30:00"),
        (
            "2024-01-01 1:2:3.25",
            "%Y-%m-%d %T.%f",
            "2024-01-01 01:02:03.25",
        ),
    ] {
        let sql = format!("SELECT str_to_date('{text}', '{format}') = TIMESTAMP '{time}'");
        assert_eq!(rows(connection, &sql).await, ["1"], "{sql}");
    }
    for (call, words) in [
        ("str_to_date('2024 05 1', '%X %v %w')", "does not match"),
        ("str_to_date('2024-02-30', '%Y-%m-%d')", "does not match"),
        ("str_to_date('Ju 1 2024', '%M %d %Y')", "does not match"),
        ("str_to_date('1éé', '%D')", "does not match"),
        ("date_format(TIME '13:04:05', '%Y')", "%Y needs a date"),
    ] {
        let (.., message) = refusal(connection, &format!("SELECT {call}")).await;
        assert!(message.contains(words), "{call}: {message}");
    }
}

#[tokio::test]
async fn a_view_keeps_the_letters_of_the_session_that_made_it() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    let view = |name| {
        format!(
            "CREATE VIEW {name} AS SELECT date_format(TIMESTAMP '2024-01-31 09:07:00', '%M') AS m"
        )
    };
    rows(connection, &view("theirs")).await;
    let both = "SELECT theirs.m AS a, ours.m AS b FROM theirs, ours";
    let embedded = std::process::Command::new(env!("CARGO_BIN_EXE_upfuse"))
        .arg("sql")
        .arg(server.path("db"))
        .args([
            "--format",
            "csv",
            "-c",
            &format!("{}; {both}", view("ours")),
        ])
        .output();
    assert_eq!(embedded.unwrap().stdout, b"a,b\nJanuary,07\n");
    assert_eq!(rows(connection, both).await, ["January 07"]);
}
