//! LOAD DATA LOCAL.

use std::fmt::Write;

use futures::StreamExt;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::raw::{QUERY, Raw, error_code};
use super::scripts::{answer, check, offer};
use super::{Server, code_of, wait_until};

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9) DEFAULT 'none')";
const TYPED: &str = "CREATE TABLE typed (id INT AUTO_INCREMENT PRIMARY KEY, price DECIMAL(6, 2), \
    ratio DOUBLE, day DATE, at DATETIME, raw BLOB, doc JSON, paid BOOLEAN)";

/// What follows the file's name, the file, and the rows of `t`, which had the row `9|old`.
const CASES: &[(&str, &[u8], &str)] = &[
    ("INTO TABLE t", b"", "9|old"),
    ("INTO TABLE t", b"1\ta b\n2\t\n3\t\\N\n4\tNULL", "1|a b; 2|; 3|null; 4|NULL; 9|old"),
    ("INTO TABLE t", b"1\t\\t\\n\\0\\\\\\x\n2\ta\\\tb\\\nc\n3\t\\Nx\n", "1|\t\n\0\\x; 2|a\tb\nc; 3|Nx; 9|old"),
    ("INTO TABLE t FIELDS ESCAPED BY ''", b"1\t\\N\n2\ta\\\n", "1|\\N; 2|a\\; 9|old"),
    ("INTO TABLE t FIELDS TERMINATED BY '|'", b"1|a|\n2|\"b\"|\n", "1|a; 2|\"b\"; 9|old"),
    (
        "INTO TABLE t FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"' LINES TERMINATED BY '\\r\\n' IGNORE 1 LINES",
        b"id,s\r\n\"1\",\"a,\"\"\\\"\r\n\"\r\n2,NULL\r\n3,\"NULL\"\r\n4,a\"\"b\r\n5,\"a\"b\"\r\n6,\"\\N\"\r\n7,\"\"",
        "1|a,\"\"\r\n; 2|null; 3|NULL; 4|a\"\"b; 5|a\"b; 6|null; 7|; 9|old",
    ),
    (
        "INTO TABLE t COLUMNS ESCAPED BY '\"' ENCLOSED BY '\"' TERMINATED BY ';'",
        b"1;\"a\"\"\\n\"\n2;\"\"\n3;\"N\"\n4;a\"\"b\n",
        "1|a\"\\n; 2|; 3|N; 4|a\"b; 9|old",
    ),
    (
        "INTO TABLE t FIELDS TERMINATED BY '::' LINES STARTING BY '>>' TERMINATED BY X'1e'",
        b">>1::a:b\x1enothing\x1ejunk>>2::\n\x1etail",
        "1|a:b; 2|\n; 9|old",
    ),
    ("INTO TABLE t LINES TERMINATED BY '\\n'", b"1\ta\r\n", "1|a\r; 9|old"),
    ("INTO TABLE t IGNORE 2 ROWS", b"a\\\nb\nc\n1\ta\n", "1|a; 9|old"),
    ("INTO TABLE t", "1\té€😀\n".as_bytes(), "1|é€😀; 9|old"),
    ("INTO TABLE t CHARACTER SET latin1", b"1\t\xe9\x80\n", "1|é€; 9|old"),
    ("INTO TABLE t CHARACTER SET cp1251", b"1\t\xc4\xe0\n", "1|Да; 9|old"),
    ("REPLACE INTO TABLE t", b"9\tnew\n1\tfirst\n1\tlast\n", "1|last; 9|new"),
    ("IGNORE INTO TABLE t", b"9\tnew\n1\tfirst\n1\tlast\n", "1|first; 9|old"),
    ("INTO TABLE t (s, id)", b"a\t1\n", "1|a; 9|old"),
    ("INTO TABLE t (@skip, id, @skip)", b"x\t1\ty\n", "1|none; 9|old"),
    ("INTO TABLE t (id, @s) SET s = NULLIF(upper(@s), '')", b"1\ta\n2\t\n", "1|A; 2|null; 9|old"),
    ("INTO TABLE t (@a, s) SET id = @a * 2, s = concat(s, id, @own)", b"1\ta\n", "2|a2!; 9|old"),
    ("INTO TABLE t (id, s) SET s = DEFAULT", b"1\ta\n", "1|none; 9|old"),
    ("INTO TABLE t (id) SET s = 'same'", b"1\n2\n", "1|same; 2|same; 9|old"),
];

async fn load(connection: &mut Conn, clauses: &str, file: impl Into<bytes::Bytes>) -> String {
    offer(connection, file);
    answer(
        connection,
        &format!("LOAD DATA LOCAL INFILE 'a.txt' {clauses}"),
    )
    .await
}

async fn check_cases(connection: &mut Conn) {
    check(connection, &[TABLE, TYPED, "SET @own = '!'"].join("\n")).await;
    for (clauses, file, rows) in CASES {
        check(
            connection,
            "DELETE FROM t \n INSERT INTO t VALUES (9, 'old')",
        )
        .await;
        let loaded = load(connection, clauses, *file).await;
        let found = answer(connection, "SELECT * FROM t ORDER BY id").await;
        assert_eq!(found, *rows, "{clauses}: {loaded}");
    }
    let file = b"\\N\t-1.5\t1e-3\t2024-02-29\t2024-02-29 12:30:01\t\xff\\0\t{\"a\":[1]}\t1\n\
        0\t\\N\t\\N\t\\N\t\\N\t\\N\t\\N\t0\n";
    assert_eq!(
        load(connection, "INTO TABLE typed CHARSET latin1", &file[..]).await,
        "ok 2"
    );
    let script = r#"SELECT id, price, ratio, day, second(at), hex(raw), doc, paid FROM typed ORDER BY id => 1|-1.50|0.001|2024-02-29|1|FF00|{"a": [1]}|1; 2|null|null|null|null|null|null|0
        SELECT last_insert_id() => 1
        CREATE TEMPORARY TABLE keyless (n INT)
        BEGIN"#;
    check(connection, script).await;
    for verb in ["", "REPLACE", "IGNORE"] {
        let clauses = format!("{verb} INTO TABLE keyless");
        assert_eq!(load(connection, &clauses, "1\n1\n").await, "ok 2");
    }
    assert_eq!(
        load(connection, "REPLACE INTO TABLE t", "9\ta\n8\tb\n").await,
        "ok 3"
    );
    let script =
        "ROLLBACK \n SELECT s, (SELECT count(*) FROM keyless) FROM t WHERE id > 7 => old|0";
    check(connection, script).await;
}

#[tokio::test]
async fn each_clause_means_what_it_does_in_mysql() {
    let server = Server::start(&[]);
    check_cases(&mut server.connect().await).await;
}

#[cfg(feature = "mirror")]
#[tokio::test]
#[ignore = "needs MySQL"]
async fn mysql_loads_the_same_rows() {
    check_cases(&mut super::scripts::real_mysql("loading").await).await;
}

/// The ids from 0, each with `note`.
fn numbered(rows: usize, note: &str) -> String {
    (0..rows).fold(String::new(), |mut file, id| {
        writeln!(file, "{id}\t{note}").unwrap();
        file
    })
}

#[tokio::test]
async fn where_mysql_warns_nothing_is_loaded_and_the_error_has_the_line() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    check(
        connection,
        &[TABLE, TYPED, "INSERT INTO t VALUES (-1, 'old')"].join("\n"),
    )
    .await;
    // The error comes in the first of several chunks, and in the last.
    let many = numbered(250_000, "abcdefgh");
    let (early, late) = (format!("x\ta\n{many}"), format!("{many}x\ta\n"));
    let cases: &[(&str, &[u8], &str)] = &[
        (
            "INTO TABLE t",
            early.as_bytes(),
            "1366 a.txt: line 1: the value 'x' does not fit column id",
        ),
        (
            "INTO TABLE t",
            late.as_bytes(),
            "1366 a.txt: line 250001: the value 'x'",
        ),
        (
            "INTO TABLE t",
            b"1\ta\\\nb\n2\t0123456789\nx\ta\n",
            "1406 a.txt: line 3: the value '0123456789'",
        ),
        (
            "IGNORE INTO TABLE t",
            b"1\ta\n\\N\tb\n",
            "1048 a.txt: line 2: Column 'id' cannot be null",
        ),
        (
            "INTO TABLE t IGNORE 1 LINES",
            b"x\n1\ta\n2\n",
            "1136 a.txt: line 3: expected 2 fields, found 1",
        ),
        (
            "INTO TABLE t",
            b"1\ta\tb\n",
            "1136 a.txt: line 1: expected 2 fields, found 3",
        ),
        (
            "INTO TABLE t",
            b"1\ta\n2\t\xe9\n",
            "1366 a.txt: line 2: field 2 is not valid text",
        ),
        (
            "INTO TABLE t",
            b"1\ta\r\n",
            "1105 a.txt: line 1: the line ends in \\r\\n",
        ),
        (
            "INTO TABLE t IGNORE 1 LINES",
            b"x\n1\ta\n2\tb\n1\tc\n",
            "1062 a.txt: lines 2 and 4: Duplicate entry '1'",
        ),
        (
            "INTO TABLE t",
            b"1\ta\n-1\tb\n",
            "1062 a.txt: Duplicate entry '-1' for key 't.PRIMARY'",
        ),
        (
            "INTO TABLE t (@n) SET id = 6 DIV @n",
            b"1\n0\n",
            "1365 a.txt: line 2: SET id: ",
        ),
        (
            "INTO TABLE typed (price)",
            b"1.005\n",
            "1366 a.txt: line 1: the value '1.005'",
        ),
        (
            "INTO TABLE typed (price)",
            b"10000\n",
            "1366 a.txt: line 1: the value '10000'",
        ),
        (
            "INTO TABLE typed (day)",
            b"0000-00-00\n",
            "1366 a.txt: line 1: the value '0000-00-00'",
        ),
        (
            "INTO TABLE typed (id, day)",
            b"1\t\n",
            "1366 a.txt: line 1: the value '' does not fit column day, which is DATE; to load it as NULL",
        ),
        ("INTO TABLE t CHARACTER SET sjis", b"", "1115 "),
        ("INTO TABLE t (id, nothing)", b"", "1054 "),
        ("INTO TABLE t FIELDS TERMINATED BY ''", b"", "1235 "),
        ("INTO TABLE nowhere", b"", "1146 "),
    ];
    for (clauses, file, start) in cases {
        let error = load(connection, clauses, file.to_vec()).await;
        assert!(error.starts_with(start), "{clauses}: {error}");
        let rows = "SELECT *, (SELECT count(*) FROM typed) FROM t";
        assert_eq!(answer(connection, rows).await, "-1|old|0");
    }
    let prepared = connection
        .prep("LOAD DATA LOCAL INFILE 'a' INTO TABLE t")
        .await;
    assert_eq!(code_of(prepared.unwrap_err()).0, 1235);
    // This client has not said that it sends files.
    let refusal = Raw::logged_in(&server).ask(QUERY, "LOAD DATA LOCAL INFILE 'a' INTO TABLE t");
    assert_eq!(error_code(&refusal), Some(3948));
}

#[tokio::test]
async fn a_file_may_be_larger_than_memory() {
    let server = Server::start(&["--memory-limit", "32MB"]);
    let connection = &mut server.connect().await;
    check(connection, "CREATE TABLE t (id INT PRIMARY KEY, s TEXT)").await;
    let file = |rows, letter: &str| numbered(rows, &letter.repeat(1000));
    assert_eq!(
        load(connection, "INTO TABLE t", file(1000, "a")).await,
        "ok 1000"
    );
    let twice = file(20_000, "b") + &file(20_000, "c");
    assert_eq!(
        load(connection, "IGNORE INTO TABLE t", twice.clone()).await,
        "ok 19000"
    );
    let letters = "SELECT left(s, 1) AS l, count(*) FROM t GROUP BY l ORDER BY l";
    assert_eq!(answer(connection, letters).await, "a|1000; b|19000");
    assert_eq!(
        load(connection, "REPLACE INTO TABLE t", twice).await,
        "ok 40000"
    );
    assert_eq!(answer(connection, letters).await, "c|20000");
}

/// Starts a load whose file has `start`, and then what is sent to the channel.
async fn load_slowly(
    mut connection: Conn,
    start: String,
) -> (
    futures::channel::mpsc::UnboundedSender<String>,
    tokio::task::JoinHandle<(Conn, String)>,
) {
    let (sender, rest) = futures::channel::mpsc::unbounded();
    sender.unbounded_send(start).unwrap();
    let (asked, is_asked) = futures::channel::oneshot::channel();
    connection.set_infile_handler(async move {
        asked.send(()).unwrap();
        Ok(rest.map(|text: String| Ok(text.into())).boxed())
    });
    let loading = tokio::spawn(async move {
        let answer = answer(
            &mut connection,
            "LOAD DATA LOCAL INFILE 'a' INTO TABLE t (id, s)",
        )
        .await;
        (connection, answer)
    });
    is_asked.await.unwrap();
    (sender, loading)
}

#[tokio::test]
async fn a_load_that_is_stopped_leaves_nothing_and_one_that_is_overtaken_runs_again() {
    let server = Server::start(&[]);
    let (loader, other) = (server.connect().await, &mut server.connect().await);
    check(other, TABLE).await;

    let kill = format!("KILL QUERY {}", loader.id());
    let (rest, loading) = load_slowly(loader, numbered(150_000, "abc")).await;
    check(other, &kill).await;
    rest.unbounded_send("-1\tlate\n".into()).unwrap();
    drop(rest);
    let (mut loader, error) = loading.await.unwrap();
    assert!(error.starts_with("1317 "), "{error}");
    check(&mut loader, "SELECT count(*) FROM t => 0").await;

    // The client has no second file to send.
    let (rest, loading) = load_slowly(loader, numbered(3, "abc")).await;
    check(other, "ALTER TABLE t ADD COLUMN n INT DEFAULT 5").await;
    drop(rest);
    assert_eq!(loading.await.unwrap().1, "ok 3");
    check(other, "SELECT sum(n) FROM t => 15").await;
}

#[tokio::test]
async fn the_server_asks_for_the_named_file_and_loads_none_of_it_if_the_client_leaves() {
    let server = Server::start(&[]);
    let other = &mut server.connect().await;
    check(other, TABLE).await;
    let mut raw = Raw::connect(&server);
    raw.sends_files = true;
    assert_eq!(raw.greet("mysql_native_password", &[], 45)[0], 0);
    let request = raw.ask(
        QUERY,
        r"LOAD DATA LOCAL INFILE '../it\'s *.txt' INTO TABLE t",
    );
    assert_eq!(request, b"\xfb../it's *.txt");
    raw.send(numbered(150_000, "abc").as_bytes());
    let is_gone = format!(
        "SELECT count(*) FROM information_schema.processlist WHERE id = {}",
        raw.id
    );
    drop(raw);
    wait_until("the connection ends", async || {
        answer(other, &is_gone).await == "0"
    })
    .await;
    check(other, "SELECT count(*) FROM t => 0").await;
}
