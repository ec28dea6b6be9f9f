//! Every ordinary type at its edges, through the copy and through the log.

use super::*;

/// Each type, the mirror's type, and `|`-separated values. A value is written as the mirror prints
/// it, or as `what the source is given => what the mirror prints`.
const TYPES: &[(&str, &str, &str)] = &[
    ("boolean", "BOOLEAN", "true|false"),
    ("smallint", "SMALLINT", "-32768|32767|0"),
    ("integer", "INT", "-2147483648|2147483647"),
    (
        "bigint",
        "BIGINT",
        "-9223372036854775808|9223372036854775807",
    ),
    ("oid", "INT UNSIGNED", "0|4294967295"),
    (
        "real",
        "FLOAT",
        "3.4028235e38|1e-45|0.1|NaN|-Infinity => -inf|1.0000001",
    ),
    (
        "float8",
        "DOUBLE",
        "1.7976931348623157e308|5e-324|0.30000000000000004|NaN|inf",
    ),
    ("numeric(5,2)", "DECIMAL(5, 2)", "-999.99|0.01|7 => 7.00"),
    (
        "numeric(38)",
        "DECIMAL(38, 0)",
        "-99999999999999999999999999999999999999|0",
    ),
    (
        "numeric(38,38)",
        "DECIMAL(38, 38)",
        "0.99999999999999999999999999999999999999",
    ),
    ("numeric(2,-3)", "DECIMAL(5, 0)", "99000|-1000"),
    ("numeric(2,4)", "DECIMAL(4, 4)", "0.0099"),
    (
        "numeric(39)",
        "STRING",
        "999999999999999999999999999999999999999|NaN",
    ),
    (
        "numeric",
        "STRING",
        "1.0|1.00|NaN|-Infinity|1e-40 => 0.0000000000000000000000000000000000000001",
    ),
    (
        "money",
        "DECIMAL(19, 2)",
        "-92233720368547758.08|92233720368547758.07|-0.01",
    ),
    ("text", "STRING", "|tab\there\nline \\N 'é' \"ü\"|NULL "),
    ("varchar(3)", "STRING", "äöü|a  "),
    ("char(4)", "STRING", "a => a   |abcd"),
    ("\"char\"", "STRING", "x"),
    ("name", "STRING", "Name"),
    ("bytea", "BINARY", "\\x => |\\x00ff5c => 00ff5c"),
    (
        "date",
        "DATE",
        "0001-01-01|9999-12-31|1999-12-31|2024-02-29",
    ),
    (
        "time",
        "TIME",
        "00:00:00|23:59:59.999999|01:02:03.5 => 01:02:03.500",
    ),
    ("timetz", "STRING", "24:00:00-15:59|01:02:03.000004+05:30"),
    (
        "timestamp",
        "TIMESTAMP",
        "0001-01-01 00:00:00|9999-12-31 23:59:59.999999|1969-12-31 23:59:59.000001",
    ),
    (
        "timestamptz",
        "TIMESTAMP",
        "2021-11-07 01:30:00-04 => 2021-11-07 05:30:00|0001-01-01 00:00:00+00 => 0001-01-01 00:00:00",
    ),
    (
        "interval",
        "STRING",
        "1 year 2 mons -3 days +04:05:06.000007|24:00:00|1 day|-178000000 years",
    ),
    (
        "uuid",
        "STRING",
        "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF => ffffffff-ffff-ffff-ffff-ffffffffffff",
    ),
    ("json", "VARIANT", "{\"b\":1,  \"a\":2,\"a\":1e999}|null"),
    (
        "jsonb",
        "VARIANT",
        "{\"b\":1.10,\"a\":[null]} => {\"a\": [null], \"b\": 1.10}",
    ),
    ("bit(3)", "STRING", "001"),
    (
        "varbit",
        "STRING",
        "|0|00|10000000000000000000000000000000000000000000000000000000000000001",
    ),
    ("inet", "STRING", "192.0.2.1|192.0.2.1/24|2001:db8::1"),
    ("cidr", "STRING", "192.0.2.1/32"),
    ("macaddr", "STRING", "08:00:2b:01:02:03"),
    ("macaddr8", "STRING", "08:00:2b:01:02:03:04:05"),
    ("point", "STRING", "(0.30000000000000004,-1e+300)"),
    ("line", "STRING", "{1,-1,0}"),
    ("lseg", "STRING", "[(0,0),(1,1)]"),
    ("box", "STRING", "(1,1),(0,0)"),
    ("path", "STRING", "[(0,0),(1,1)]"),
    ("polygon", "STRING", "((0,0),(1,1),(1,0))"),
    ("circle", "STRING", "<(0,0),1.5>"),
    ("tsvector", "STRING", "'a':1 'b':2A"),
    ("pg_lsn", "STRING", "FFFFFFFF/FFFFFFFF"),
    ("int[]", "STRING", "{}|{1,NULL}|{{1,2},{3,4}}|[0:1]={5,6}"),
    ("text[]", "STRING", "{\"a,b\",\"\",\"NULL\",NULL}"),
    ("bytea[]", "STRING", "{\"\\\\x00ff\"}"),
    (
        "timestamptz[]",
        "STRING",
        "{\"2020-01-02 03:04:05+00\",infinity}",
    ),
    ("int4range", "STRING", "empty|[1,3] => [1,4)|(,)"),
    ("daterange", "STRING", "[2020-01-02,infinity)"),
    ("int8multirange", "STRING", "{[1,2),[5,7)}"),
    ("mood", "STRING", "glad|sehr müde"),
    ("mood[]", "STRING", "{glad}"),
    ("price", "DECIMAL(6, 1)", "12345.6"),
    ("pair", "STRING", "(1,\"a b\")|(,)"),
];

/// What the usual types lack.
const BEYOND: &[(&str, &str, &str)] = &[
    (
        "date",
        "STRING",
        "infinity|0044-03-15 BC|10000-01-01|2020-01-02",
    ),
    (
        "timestamp",
        "STRING",
        "-infinity|0001-12-31 23:59:59 BC|294276-12-31 23:59:59.999999",
    ),
    ("timestamptz", "STRING", "infinity|10000-01-01 00:00:00+00"),
    ("time", "STRING", "24:00:00"),
    ("numeric(5,2)", "STRING", "NaN|1.50"),
];

const MAX_VALUES: usize = 6;

/// Settings under which the server would print other text.
const ODD_DEFAULTS: &str = "
    CREATE DATABASE odd ENCODING 'LATIN1' TEMPLATE template0
    ALTER ROLE postgres IN DATABASE odd SET DateStyle = 'German, DMY'
    ALTER DATABASE odd SET IntervalStyle = 'sql_standard'
    ALTER DATABASE odd SET TimeZone = 'America/New_York'
    ALTER DATABASE odd SET extra_float_digits = -3
    ALTER DATABASE odd SET bytea_output = 'escape'
    ALTER DATABASE odd SET client_encoding = 'SQL_ASCII'
    ALTER DATABASE odd SET default_transaction_isolation = 'serializable'";

/// A value as it is given, and as it is printed.
fn value(values: &str, row: usize) -> Option<(&str, &str)> {
    let value = values.split('|').nth(row)?;
    Some(value.split_once(" => ").unwrap_or((value, value)))
}

/// Table `keyed` has a key, and `bare` has none, so that its old rows are decoded too.
fn check(pair: &Pair, types: &[(&str, &str, &str)], flags: &[&str]) {
    let columns = types.iter().enumerate();
    let columns: String = columns.map(|(n, t)| format!(", c{n} {}", t.0)).collect();
    let insert = |first_id: usize| {
        for row in 0..=MAX_VALUES {
            let literal = |t: &(_, _, &str)| match value(t.2, row) {
                Some((given, _)) => format!(", $${given}$$"),
                None => ", NULL".into(),
            };
            let (id, values) = (
                first_id + row,
                types.iter().map(literal).collect::<String>(),
            );
            pair.source.run(&format!(
                "SET IntervalStyle = postgres;
                 INSERT INTO keyed VALUES ({id}{values}); INSERT INTO bare VALUES ({id}{values})"
            ));
        }
    };
    pair.source.run(&format!(
        "CREATE TYPE mood AS ENUM ('glad', 'sehr müde'); CREATE TYPE pair AS (a int, b text);
         CREATE DOMAIN amount AS numeric(6,1); CREATE DOMAIN price AS amount;
         CREATE TABLE keyed (id int PRIMARY KEY{columns}); CREATE TABLE bare (id int{columns});
         ALTER TABLE bare REPLICA IDENTITY FULL"
    ));
    insert(0);
    insert(10);
    pair.replica.mirror(flags).succeeds(&[]);
    insert(20);
    pair.run("UPDATE keyed SET id = id + 20 WHERE id / 10 = 1");
    pair.run("UPDATE bare SET id = id + 20 WHERE id / 10 = 1");
    assert_eq!(copied(&pair.replica.mirror(flags).succeeds(&[])), "");

    let mut client = pair.client();
    for table in ["keyed", "bare"] {
        let described = client.run(&format!("DESCRIBE {table}"));
        let query = format!("SELECT * FROM {table} ORDER BY id");
        let batches = futures::executor::block_on(client.0.query(&query)).unwrap();
        let rows = crate::support::text_rows(&batches);
        assert_eq!(rows.len(), 3 * (MAX_VALUES + 1));
        for (n, (name, mirrored, values)) in types.iter().enumerate() {
            let line = &described[n + 1];
            assert!(
                line.starts_with(&format!("c{n} {mirrored} ")),
                "{name}: {line}"
            );
            for row in &rows {
                let id: usize = row[0].parse().unwrap();
                let expected = value(values, id % 10).map_or("NULL", |value| value.1);
                assert_eq!(row[n + 1], expected, "{name} in row {id} of {table}");
            }
        }
    }
    pair.replica.verify(&[]).succeeds(&[]);
}

fn check_under_odd_defaults(version: u32) {
    let mut pair = Pair::on(Postgres::private_with(version, ""), "");
    pair.run(ODD_DEFAULTS);
    pair.source = pair.source.into_database("odd");
    pair.replica = Replica::of(&pair.source);
    check(&pair, TYPES, &[]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_type_is_the_same_from_copy_and_log_whatever_the_settings_on_18() {
    check_under_odd_defaults(18);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_type_is_the_same_from_copy_and_log_whatever_the_settings_on_15() {
    check_under_odd_defaults(15);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn values_beyond_the_usual_types_are_mirrored_as_text_on_request() {
    let paths = (0..BEYOND.len()).map(|n| format!("keyed.c{n},bare.c{n}"));
    let paths = paths.collect::<Vec<_>>().join(",");
    check(
        &Pair::on(Postgres::shared(), ""),
        BEYOND,
        &["--as-text", &paths],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_value_that_its_type_lacks_blocks_only_its_table_and_names_the_fix() {
    let cases = [
        ("date", "infinity"),
        ("date", "0001-12-31 BC"),
        ("timestamp", "10000-01-01 00:00:00"),
        ("timestamptz", "0001-12-31 23:59:59.5+00 BC"),
        ("time", "24:00:00"),
        ("numeric(5,2)", "NaN"),
    ];
    let table = |(n, (name, _))| format!("CREATE TABLE t{n} (id int PRIMARY KEY, v {name});");
    let all: String = cases.into_iter().enumerate().map(table).collect();
    let pair = Pair::mirrored(&(all + &tables("other")));
    let mut mirror = pair.replica.start(&[]);
    let (mut words, mut paths) = (Vec::new(), Vec::new());
    for (n, (_, value)) in cases.iter().enumerate() {
        pair.run(&format!(
            "INSERT INTO t{n} VALUES (0, NULL), (1, '{value}'); UPDATE other SET a = a + 1"
        ));
        words.extend([format!("column t{n}.v holds"), format!("--as-text t{n}.v")]);
        paths.push(format!("t{n}.v"));
    }
    pair.wait_for_same(&mut mirror, "other");
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    words.iter().for_each(|word| mirror.says(word));
    pair.assert_blocked("t0", words[0]);
    // The source can free its log meanwhile.
    let inside = pair
        .source
        .run("UPDATE other SET a = 0; SELECT pg_current_wal_insert_lsn()");
    pair.wait_for_source(&format!(
        "bool_and(confirmed_flush_lsn > '{}') FROM pg_replication_slots
         WHERE database = current_database()",
        inside[0]
    ));
    mirror.stop();

    let copy = Replica::of(&pair.source);
    copy.mirror(&[]).fails(&words);
    assert_eq!(copy.rows("SELECT sum(a) FROM other"), ["0"]);
    pair.run("DELETE FROM t0 WHERE id = 1");
    let flags = ["--as-text", &paths[1..].join(",")];
    pair.replica.mirror(&flags).succeeds(&[]);
    pair.assert_same("t0 t1 t2 t3 t4 t5");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn names_of_objects_are_mirrored_only_on_request() {
    let pair = Pair::on(
        Postgres::shared(),
        "CREATE TYPE place AS (r regrole[]); CREATE TABLE t (id int PRIMARY KEY, a regclass, b place);
         INSERT INTO t VALUES (1, 't')",
    );
    pair.replica
        .mirror(&[])
        .fails(&["--as-text t.a", "--as-text t.b"]);
    pair.replica.mirror(&["--as-text", "t.a,t.b"]).succeeds(&[]);
    assert_eq!(pair.rows("SELECT a FROM t"), ["public.t"]);
}
