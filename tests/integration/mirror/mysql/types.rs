//! Every type at its edges, through the copy and through the log.

use super::{Brand, Pair, on_both, recopied, sorted};
use crate::support::seeded_random;

on_both!(
    every_type_is_the_same_from_copy_and_log,
    text_is_what_the_server_converts_it_to,
    labels_that_the_catalog_cannot_print_are_learned_from_rows,
    a_zero_date_in_a_key_is_refused_or_kept_as_text,
    values_longer_than_a_packet_arrive_whole,
    keys_that_are_the_same_in_unicode_stop_the_mirror,
);

/// A column's type, and then each value as `literal => mirrored`, or once if those are the same.
const COMMON: &str = r"
TINYINT | -128 | 127 | 0
TINYINT UNSIGNED | 255
BOOLEAN | TRUE => 1 | 5
SMALLINT | -32768 | 32767
SMALLINT UNSIGNED | 65535
MEDIUMINT | -8388608 | 8388607 | -1
MEDIUMINT UNSIGNED | 16777215
INT | -2147483648 | 2147483647
INT(12) ZEROFILL | 4294967295 | 7
BIGINT | -9223372036854775808 | 9223372036854775807
BIGINT UNSIGNED | 18446744073709551615 | 9223372036854775808
FLOAT | 1.2345678 | 16777216.0 | -3.4028234e38 => -3.4028235e38 | 1e-45
FLOAT(7, 2) | 1.239 => 1.24
FLOAT(30) | 0.1234567890123
DOUBLE | 0.30000000000000004 | -1.7976931348623157e308 | 5e-324
DECIMAL | 9999999999 | -1
DECIMAL(4, 4) | -0.9999 | 0.0001 | 0 => 0.0000
DECIMAL(18, 9) | -999999999.999999999 | 1 => 1.000000000
DECIMAL(6, 2) ZEROFILL | 1.5 => 1.50
DECIMAL(38, 0) | 99999999999999999999999999999999999999 | -99999999999999999999999999999999999999
DECIMAL(65, 30) | -99999999999999999999999999999999999.999999999999999999999999999999 | 0 => 0.000000000000000000000000000000 | -0.5 => -0.500000000000000000000000000000
DECIMAL(40, 0) ZEROFILL | 120 | 0
BIT | 1 | 0
BIT(9) | b'100000001' => 257
BIT(64) | 18446744073709551615
YEAR | 1901 | 2155 | 0
DATE | '9999-12-31' | '0001-01-01' | '1582-10-10' | '2024-02-29' | '0000-00-00' => NULL | '2020-00-15' => NULL | '2021-02-31' => NULL | '0000-01-01' => NULL
DATETIME | '9999-12-31 23:59:59' | '1000-01-01 00:00:00' | '0000-00-00 00:00:00' => NULL | '2020-05-00 10:00:00' => NULL
DATETIME(1) | '1969-12-31 23:59:59.9' => 1969-12-31 23:59:59.900
DATETIME(3) | '2001-02-03 04:05:06.007'
DATETIME(6) | '9999-12-31 23:59:59.999999'
TIMESTAMP NULL | '1970-01-01 00:00:01' | '2038-01-19 03:14:07' | '0000-00-00 00:00:00' => NULL
TIMESTAMP(4) NULL | '2020-11-01 05:30:00.1234' => 2020-11-01 05:30:00.123400
TIMESTAMP(6) NULL | '2038-01-19 03:14:07.999999'
TIME | '838:59:59' | '-838:59:59' | '00:00:00' | '24:00:01' | '-00:00:01'
TIME(1) | '-00:00:00.1' | '-01:02:03.9' | '100:00:00.5'
TIME(4) | '-00:00:00.0001' | '-12:00:00.0000' | '01:02:03.9999'
TIME(6) | '-837:59:59.999999' | '00:00:00.000001'
CHAR(5) | 'a  ' => a | '' | ' é😀'
CHAR(255) | 'long'
CHAR(0) | ''
CHAR(3) CHARSET utf16 | 'é😀 ' => é😀
CHAR(3) CHARSET utf32 | 'a😀'
VARCHAR(5) | 'a  ' | '😀😀😀😀😀'
VARCHAR(300) CHARSET latin1 | 'café €'
NATIONAL VARCHAR(4) | 'ßü'
TINYTEXT | 'a'
TEXT CHARSET ucs2 | 'Ω'
MEDIUMTEXT | 'longer than twelve bytes'
LONGTEXT | ''
BINARY(4) | X'6100' => 61000000 | '' => 00000000 | X'20202020' => 20202020
VARBINARY(4) | X'ff00' => ff00
CHAR(2) CHARSET binary | 'a' => 6100
TINYBLOB | X'00' => 00
LONGBLOB | X'fffefdfcfbfaf9f8f7f6f5f4f3' => fffefdfcfbfaf9f8f7f6f5f4f3
ENUM('b', 'it''s', 'a,b', 'c\\d', '1', 'é ') | 'b' | 2 => it's | 'a,b' | 4 => c\d | '1' | 'é' | 'none' =>
ENUM('ü', 'x') CHARSET latin1 | 'ü'
SET('z', 'y', 'c', 'd', 'e', 'f', 'g', 'h', 'ï') | 'ï,z' => z,ï | '' | 'y'
POINT | POINT(1, 2) => 000000000101000000000000000000f03f0000000000000040
";
const MYSQL: &str = r#"
JSON | '{"b":1,"aa":[true,null],"a":"x"}' => {"a": "x", "b": 1, "aa": [true, null]} | 'null' | '18446744073709551615'
"#;
const MARIADB: &str = r#"
JSON | '{"b":1,  "a":2}'
UUID | '123e4567-e89b-12d3-a456-426655440000' | '00112233-4455-6677-8899-aabbccddeeff' | '01890a5d-ac96-774b-bcce-b302099a8000' | '00000000-0000-0000-0000-000000000000'
INET4 | '10.0.0.0' | '255.255.255.255'
INET6 | '::' | '2001:db8::' | '::ffff:1.2.3.4' | '::1.2.3.4' | '::1' | '1::3:4:5:6:7:8' | '1::4:5:0:0:8' | '1:2:3:4:5:6:7:8'
TEXT COMPRESSED | '' | 'short' | CONCAT(REPEAT(' ', 0), REPEAT('ab', 60)) => abababababababababababababababababababababababababababababababababababababababababababababababababababababababababababab
VARCHAR(255) CHARSET latin1 COMPRESSED | 'é'
"#;
const ROWS: usize = 9;

fn every_type_is_the_same_from_copy_and_log(brand: Brand) {
    let own = if brand == Brand::MySql {
        MYSQL
    } else {
        MARIADB
    };
    let lines = COMMON
        .lines()
        .chain(own.lines())
        .filter(|it| !it.is_empty());
    let cases: Vec<Vec<_>> = lines.map(|line| line.split(" | ").collect()).collect();
    let value = |case: &[&'static str], row: usize| {
        let value = case.get(row + 1).copied().unwrap_or("NULL");
        let pair = value.split_once(" =>").map(|(a, b)| (a, b.trim_start()));
        pair.unwrap_or((value, value.trim_matches('\'')))
    };
    let columns = cases
        .iter()
        .enumerate()
        .map(|(at, it)| format!("c{at} {}", it[0]));
    let columns = columns.collect::<Vec<_>>().join(", ");
    let row = |row| {
        let literals: Vec<_> = cases.iter().map(|case| value(case, row).0).collect();
        format!("({row}, {})", literals.join(", "))
    };
    let rows = (0..ROWS).map(row).collect::<Vec<_>>().join(", ");

    let mut pair = Pair::shared(brand);
    pair.run(&format!(
        "SET sql_mode = 'ALLOW_INVALID_DATES';
         CREATE TABLE copied (id INT PRIMARY KEY, {columns}); INSERT INTO copied VALUES {rows};
         CREATE TABLE logged LIKE copied;
         CREATE TABLE keyless (id INT, {columns}); INSERT INTO keyless VALUES {rows}, {rows}"
    ));
    pair.replica.catch_up();
    // A row without a key goes only if the log gives each of its values as the copy did.
    pair.run(&format!(
        "INSERT INTO logged VALUES {rows}; UPDATE logged SET id = id + 100;
         CREATE TABLE created (id INT PRIMARY KEY, {columns}); INSERT INTO created VALUES {rows};
         DELETE FROM keyless LIMIT {ROWS}"
    ));
    assert_eq!(recopied(&pair.replica.catch_up()), [""; 0]);
    let (mut mirrored, mut wrong) = (pair.mirrored(), Vec::new());
    for table in ["copied", "logged", "created", "keyless"] {
        let query = format!("SELECT * FROM {table} ORDER BY id");
        let batches = futures::executor::block_on(mirrored.0.query(&query)).unwrap();
        let found = crate::support::text_rows(&batches);
        assert_eq!(found.len(), ROWS, "{table}");
        for (row, found) in found.iter().enumerate() {
            for (case, found) in cases.iter().zip(&found[1..]) {
                if value(case, row).1 != found {
                    wrong.push(format!(
                        "{table}, {}: {:?} is {found}",
                        case[0],
                        value(case, row)
                    ));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn text_is_what_the_server_converts_it_to(brand: Brand) {
    let samples = [
        ("ascii", "az"),
        ("latin2", "Łódź"),
        ("latin5", "İşğ"),
        ("latin7", "ąčē"),
        ("cp1250", "Řž"),
        ("cp1251", "Жук"),
        ("cp1256", "سلام"),
        ("cp1257", "ūų"),
        ("cp866", "Ёж"),
        ("greek", "Ωμέγα"),
        ("hebrew", "שלום"),
        ("koi8r", "Щи"),
        ("koi8u", "Їжак"),
        ("macroman", "Åß"),
        ("tis620", "ไทย"),
        ("big5", "繁體"),
        ("gb2312", "简体"),
        ("gbk", "汉語"),
        ("sjis", "日本ｶﾅ"),
        ("cp932", "表示"),
        ("ujis", "かな"),
        ("eucjpms", "漢字"),
        ("euckr", "한글"),
        ("utf16le", "😀"),
    ];
    let columns = samples.map(|(name, _)| format!("c_{name} VARCHAR(9) CHARSET {name}"));
    let values = samples.map(|(_, text)| text).join("', '");
    let all_bytes = hex::encode(Vec::from_iter(1..=255u8));
    let insert = |id| format!("INSERT INTO t VALUES ({id}, X'{all_bytes}', '{values}')");
    let mut pair = Pair::shared(brand);
    let columns = columns.join(", ");
    pair.run(&format!(
        "CREATE TABLE t (id INT KEY, every TEXT CHARSET latin1, {columns})"
    ));
    pair.step(&insert(1), &[]);
    pair.step(&insert(2), &[]);
}

fn labels_that_the_catalog_cannot_print_are_learned_from_rows(brand: Brand) {
    let mut pair = Pair::shared(brand);
    pair.step(
        "CREATE TABLE t (id INT KEY, e ENUM('😀', 'why?', 'a😎'), s SET('a', '😀', 'b😎'))
         COLLATE utf8mb4_bin; INSERT INTO t VALUES (1, 1, 7), (2, 2, 0)",
        &[],
    );
    pair.step(
        "INSERT INTO t VALUES (3, 1, 4), (4, 2, 3); ALTER TABLE t ADD c INT",
        &[],
    );
    pair.step("INSERT INTO t VALUES (5, 3, 1, 0)", &["t"]);
    pair.step("INSERT INTO t VALUES (6, 3, 1, 0)", &[]);
}

fn a_zero_date_in_a_key_is_refused_or_kept_as_text(brand: Brand) {
    let mut pair = Pair::shared(brand);
    let rows = |day| {
        format!(
            "INSERT INTO t VALUES ('0000-00-0{day}', '2020-00-00 01:02:03.45', 0),
             ('2020-01-0{day}', 0, '2001-02-03 04:05:06.7')"
        )
    };
    pair.run(
        "SET sql_mode = '';
         CREATE TABLE t (day DATE PRIMARY KEY, at DATETIME(2), stamp TIMESTAMP(1) NULL);
         CREATE TABLE u (id INT KEY, day DATE NOT NULL); INSERT INTO u VALUES (1, 0)",
    );
    pair.replica.catch_up();
    pair.run(&format!("INSERT INTO u VALUES (2, 0); {}", rows(0)));
    let words = ["column t.day", "zero", "--as-text t.day"];
    pair.replica.mirror(&[]).fails(&words);
    pair.replica.mirror(&["--resync", "t"]).fails(&words);
    let as_text = ["--as-text", "t.day,t.at,t.stamp"];
    pair.replica.mirror(&as_text).succeeds(&[]);
    pair.run(&rows(1));
    pair.replica.catch_up();
    let mut mirrored = pair.mirrored();
    let all = "SELECT * FROM t";
    assert_eq!(sorted(mirrored.run(all)), sorted(pair.run(all)));
    assert_eq!(
        mirrored.run("SELECT * FROM u ORDER BY id"),
        ["1 NULL", "2 NULL"]
    );
}

fn values_longer_than_a_packet_arrive_whole(brand: Brand) {
    let mut pair = Pair::shared(brand);
    let insert =
        |id| format!("INSERT INTO t VALUES ({id}, CONCAT(REPEAT('abcdefgh', 2100000), {id}))");
    pair.run(&format!(
        "CREATE TABLE t (id INT KEY, v LONGTEXT); {}",
        insert(1)
    ));
    pair.replica.catch_up();
    pair.run(&insert(2));
    pair.replica.catch_up();
    let digest = "SELECT id, md5(v) FROM t ORDER BY id";
    assert_eq!(pair.mirrored().run(digest), pair.run(digest));
}

fn random_json(random: &mut fastrand::Rng, depth: usize) -> String {
    let items = |random: &mut fastrand::Rng, has_keys: bool| {
        let item = |_| {
            let key = format!("'k{}', ", random.u32(..1000));
            (if has_keys { key } else { String::new() }) + &random_json(random, depth + 1)
        };
        (0..4 - depth).map(item).collect::<Vec<_>>().join(", ")
    };
    let others = [
        "NULL",
        "TRUE",
        "FALSE",
        "0e0",
        "-0e0",
        "1e15",
        "1e14",
        "1e-15",
        "1e-16",
        "-12.50",
        "0.001",
        "1234567890123456.7e0",
        "123456789012345678e0",
        "18446744073709551615",
        "JSON_ARRAY()",
        "JSON_OBJECT()",
        "DATE '2020-02-03'",
        "TIME '-100:02:03.5'",
        "b'101'",
        "X'00ff'",
        "TIMESTAMP '2020-02-03 04:05:06.789'",
        "CAST(REPEAT('x', 130) AS BINARY)",
        r#"'é😀"\\/\n\t\r\b\0\Z'"#,
        "CONVERT(X'0c7f' USING utf8mb4)",
    ];
    match random.u8(if depth < 3 { 0..9 } else { 2..9 }) {
        0 => format!("JSON_ARRAY({})", items(random, false)),
        1 => format!("JSON_OBJECT({})", items(random, true)),
        2 => (random.i64(..) >> random.u32(..64)).to_string(),
        3 => format!("{:e}", f64::from_bits(random.u64(..0x7FF << 52))),
        4 => format!(
            "{}e{}",
            random.i64(..) >> random.u32(..64),
            random.i32(-35..20)
        ),
        _ => random.choice(others).unwrap().into(),
    }
}

#[test]
#[ignore = "needs MySQL"]
fn json_from_the_log_is_printed_as_the_server_prints_it() {
    let mut pair = Pair::shared(Brand::MySql);
    pair.step("CREATE TABLE t (id SERIAL, j JSON NOT NULL)", &[]);
    let mut random = seeded_random(1);
    let document = |_| format!("(JSON_ARRAY({}))", random_json(&mut random, 0));
    let documents = (0..1500).map(document).collect::<Vec<_>>().join(", ");
    pair.run(&format!(
        "INSERT INTO t (j) VALUES {documents},
         (JSON_OBJECT('long', JSON_ARRAY(REPEAT('x', 70000), 70000, -1, 4000000000, TRUE), 'n', -70000));
         INSERT IGNORE INTO t () VALUES ()"
    ));
    assert_eq!(recopied(&pair.replica.catch_up()), [""; 0]);
    let all = "SELECT * FROM t ORDER BY id";
    let (found, expected) = (pair.mirrored().run(all), pair.run(all));
    found
        .iter()
        .zip(&expected)
        .for_each(|(found, expected)| assert_eq!(found, expected));
    assert_eq!(found.len(), 1502);
}

fn keys_that_are_the_same_in_unicode_stop_the_mirror(brand: Brand) {
    let mut pair = Pair::shared(brand);
    pair.step(
        "CREATE TABLE t (k VARCHAR(4) KEY, v VARCHAR(4)) COLLATE cp932_bin;
         INSERT INTO t VALUES (X'8754', X'FA4A'), ('a髙ｶ', ''), (X'F040', '');
         CREATE TABLE u (k VARCHAR(9) KEY) COLLATE ujis_bin; INSERT INTO u VALUES ('纊丂漢aｶ')",
        &[],
    );
    pair.run("INSERT INTO t VALUES (X'FA4A', '')");
    let words = ["column t.k", "two codes"];
    pair.replica.mirror(&[]).fails(&words);
    pair.replica.mirror(&["--resync", "t"]).fails(&words);
}
