//! Debezium's events and DMS's files as rows.

use serde_json::{Value, json};
use upfuse_storage::ColumnType::{self, *};

use super::{Files, file};

fn debezium(events: &[Value]) -> Files {
    let lines: Vec<_> = events.iter().map(Value::to_string).collect();
    let mut files = file("a.json", lines.join("\n")).with("changes", "debezium");
    files.options.key = vec!["id".into()];
    files
}

fn created(row: Value) -> Value {
    json!({"before": null, "after": row, "op": "c"})
}

/// One value in a column `v`, with the schema of its field if there is one.
fn one(field: Option<Value>, value: Value) -> Files {
    let payload = created(json!({"v": value}));
    debezium(&[match field {
        None => payload,
        Some(mut field) => {
            field["field"] = "v".into();
            let image = json!({"field": "after", "type": "struct", "fields": [field]});
            json!({"schema": {"type": "struct", "fields": [image]}, "payload": payload})
        }
    }])
}

fn logical(kind: &str, name: &str) -> Value {
    json!({"type": kind, "name": format!("io.debezium.{name}")})
}

fn decimal(scale: &str) -> Value {
    let parameters = json!({"scale": scale, "connect.decimal.precision": "9"});
    json!({"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters})
}

fn array(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

/// The column's type and its value.
#[track_caller]
fn first(files: &Files) -> std::string::String {
    let rows = files.read();
    let column = rows[0].strip_suffix(", _op STRING").unwrap();
    format!("{} {}", &column[2..], rows[1].strip_suffix("|c").unwrap())
}

#[test]
#[rustfmt::skip]
fn a_schema_says_how_each_value_is_written() {
    let connect = |name| json!({"type": "int64", "name": format!("org.apache.kafka.connect.data.{name}")});
    for (field, value, expected) in [
        (decimal("2"), json!("MDk="), "DECIMAL(9, 2) 123.45"),
        (decimal("3"), json!("+w=="), "DECIMAL(9, 3) -0.005"),
        (decimal("0"), json!("AIA="), "DECIMAL(9, 0) 128"),
        (decimal("-2"), json!("DA=="), "DECIMAL(11, 0) 1200"),
        (decimal("2"), json!(1.5), "DECIMAL(9, 2) 1.50"),
        (logical("struct", "data.VariableScaleDecimal"), json!({"scale": 1, "value": "/w=="}), "DECIMAL(38, 9) -0.100000000"),
        (logical("int32", "time.Date"), json!(-1), "DATE 1969-12-31"),
        (logical("string", "time.IsoDate"), json!("2024-01-31Z"), "DATE 2024-01-31"),
        (logical("int32", "time.Time"), json!(3_600_500), "TIME 01:00:00.500"),
        (logical("int64", "time.MicroTime"), json!(1), "TIME 00:00:00.000001"),
        (logical("int64", "time.NanoTime"), json!(60_000_000_000i64), "TIME 00:01:00"),
        (logical("string", "time.ZonedTime"), json!("01:15:30+02:00"), "TIME 23:15:30"),
        (logical("int64", "time.Timestamp"), json!(-1), "TIMESTAMP 1969-12-31 23:59:59.999"),
        (connect("Timestamp"), json!(1_706_713_500_000i64), "TIMESTAMP 2024-01-31 15:05:00"),
        (logical("int64", "time.MicroTimestamp"), json!(1_706_713_500_000_001i64), "TIMESTAMP 2024-01-31 15:05:00.000001"),
        (logical("int64", "time.NanoTimestamp"), json!(1_706_713_500_000_001_000i64), "TIMESTAMP 2024-01-31 15:05:00.000001"),
        (logical("string", "time.ZonedTimestamp"), json!("2024-01-31T15:05:00+01:00"), "TIMESTAMP 2024-01-31 14:05:00"),
        (json!({"type": "bytes"}), json!("yv4="), "BINARY CAFE"),
        (logical("string", "data.Json"), json!("{\"a\":1}"), "VARIANT {\"a\":1}"),
        (logical("string", "data.Uuid"), json!("00000000-0000-0000-0000-000000000001"), "STRING 00000000-0000-0000-0000-000000000001"),
        (json!({"type": "string"}), json!("2024-01-31"), "STRING 2024-01-31"),
        (json!({"type": "int16"}), json!(null), "SMALLINT ∅"),
        (array(logical("int32", "time.Date")), json!([1, null]), "ARRAY(DATE) [\"1970-01-02\",null]"),
    ] {
        assert_eq!(first(&one(Some(field), value)), expected);
    }
    let nanos = one(Some(logical("int64", "time.NanoTimestamp")), json!(1));
    nanos.assert_refused(&["line 1", "nanoseconds"]);
    let infinity = one(Some(logical("int64", "time.MicroTimestamp")), json!(9_223_372_036_825_200_000i64));
    infinity.assert_refused(&["line 1", "years 1 to 9999"]);
    one(Some(logical("int64", "time.MicroTime")), json!(-1)).assert_refused(&["time of day"]);
}

#[test]
#[rustfmt::skip]
fn without_a_schema_the_table_decides_only_what_is_certain() {
    let price = Decimal { precision: 9, scale: 2 };
    let into = |column_type: &ColumnType, value| one(None, value).into_table(&[("v", column_type.clone())]);
    for (column_type, value, expected) in [
        (&Date, json!(19_753), "DATE 2024-01-31"),
        (&Timestamp, json!(1_706_713_500_000_000_000i64), "TIMESTAMP 2024-01-31 15:05:00"),
        (&Timestamp, json!("2024-01-31T15:05:00Z"), "TIMESTAMP 2024-01-31 15:05:00"),
        (&price, json!("12.50"), "DECIMAL(9, 2) 12.50"),
        (&price, json!(12.5), "DECIMAL(9, 2) 12.50"),
        (&price, json!({"scale": 1, "value": "fQ=="}), "DECIMAL(9, 2) 12.50"),
        (&Binary, json!("yv4="), "BINARY CAFE"),
        (&Binary, json!("cafe01"), "BINARY CAFE01"),
        (&Json, json!("[1]"), "VARIANT [1]"),
    ] {
        assert_eq!(first(&into(column_type, value)), expected);
    }
    for (column_type, value, encoded, expected) in [
        (&Timestamp, json!(1_706_713_500_000i64), "v=millis", "TIMESTAMP 2024-01-31 15:05:00"),
        (&Timestamp, json!(1_706_713_500_000i64), "v=micros", "TIMESTAMP 1970-01-20 18:05:13.500"),
        (&Time, json!(1_000_000), "v=micros", "TIME 00:00:01"),
        (&price, json!("MDk="), "v=decimal:2", "DECIMAL(9, 2) 123.45"),
        (&price, json!("1234"), "v=plain", "DECIMAL(9, 2) 1234.00"),
        (&Binary, json!("cafe"), "v=hex", "BINARY CAFE"),
        (&Binary, json!("cafe"), "v=base64", "BINARY 71A7DE"),
    ] {
        let files = into(column_type, value);
        files.assert_refused(&["line 1", &format!("encoded = '{encoded}'")]);
        assert_eq!(first(&files.with("encoded", encoded)), expected);
    }
}

#[test]
fn the_placeholder_of_each_type_is_a_gap() {
    const TEXT: &str = "__debezium_unavailable_value";
    let in_base64 = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
    let (text, bytes) = (json!({"type": "string"}), json!({"type": "bytes"}));
    for (field, value) in [
        (text.clone(), json!(TEXT)),
        (logical("string", "data.Json"), json!(TEXT)),
        (bytes.clone(), json!(in_base64)),
        (array(text.clone()), json!([TEXT])),
        (array(bytes), json!([in_base64])),
        (array(json!({"type": "int64"})), json!(TEXT.as_bytes())),
        (array(logical("int32", "time.Date")), json!(TEXT.as_bytes())),
        (
            array(text.clone()),
            json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]),
        ),
        (json!({"type": "map"}), json!({TEXT: TEXT})),
    ] {
        for field in [Some(field), None] {
            let files = one(field, value.clone());
            assert!(
                files.open().unwrap().changes().unwrap().has_unchanged,
                "{value}"
            );
            assert_eq!(files.read()[1], "∅|c");
        }
    }
    let other = one(Some(text.clone()), json!("?")).with("placeholder", "?");
    assert_eq!(other.read()[1], "∅|c");
    let complete = one(Some(text), json!("?")).open().unwrap();
    assert_eq!(complete.gaps().count(), 0);
}

#[test]
fn each_form_of_record_gives_its_rows() {
    let files = debezium(&[
        json!({"after": {"id": 1, "v": "a"}, "op": "r"}),
        json!({"schema": null, "payload": {"before": {"id": 1, "v": "a"}, "after": {"id": 2, "v": "a"}, "op": "u"}}),
        json!({"before": {"id": 2, "v": ""}, "after": null, "op": "d"}),
        json!(null),
        json!({"schema": null, "payload": null}),
        json!({"op": "m", "source": {}, "message": {}}),
        json!({"ts_ms": 1}),
        json!({"op": "t", "source": {}}),
        json!({"id": 3, "v": "b", "__op": "c", "__deleted": "false", "__source_ts_ms": 1}),
        json!({"id": 3, "v": "b", "__deleted": "true"}),
    ]);
    let rows = ["1|a|r", "1|a|d", "2|a|c", "2|∅|d", "3|b|c", "3|b|d"];
    assert_eq!(files.read()[1..], rows);
    let input = files.open().unwrap();
    let truncation = input.changes().unwrap().truncation.as_ref();
    assert_eq!(truncation.map(|it| it.rows_before), Some(4));
    assert_eq!(input.gaps().count(), 0);
}

#[test]
fn events_that_cannot_be_applied_are_refused() {
    let of = |source| json!({"after": {"id": 1}, "op": "c", "source": source});
    let tables = [of(json!({"table": "a"})), of(json!({"table": "b"}))];
    debezium(&tables).assert_refused(&["source_table = 'a' or source_table = 'b'"]);
    assert_eq!(debezium(&tables).with("source_table", "B").read().len(), 2);
    debezium(&[of(json!({"lsn": 1})), of(json!({}))]).assert_refused(&["order is unknown"]);
    debezium(&[json!({"id": 1}), json!(null)]).assert_refused(&["does not tell the key"]);
    debezium(&[json!({"id": 1}), of(json!({}))]).assert_refused(&["no change event"]);
    debezium(&[json!({"op": "x", "source": {}})]).assert_refused(&["line 1", "'x'"]);
    debezium(&[json!({"op": "d", "source": {}})]).assert_refused(&["key is unknown"]);
    debezium(&[json!({"op": "c", "after": "{}", "source": {}})])
        .assert_refused(&["row is unknown"]);
    file("a.json", "{\"a\":1}\nnul")
        .with("changes", "debezium")
        .assert_refused(&["cut short"]);
}

#[test]
#[rustfmt::skip]
fn positions_sort_as_each_source_made_its_changes() {
    let logs = [
        vec![
            ("r", json!({"lsn": 900, "sequence": "[null,\"900\"]", "snapshot": "last"})),
            ("u", json!({"lsn": 99, "sequence": "[null,\"99\"]"})),
            ("r", json!({"lsn": null, "sequence": "[\"950\",\"1000\"]", "snapshot": "incremental"})),
            ("d", json!({"lsn": 990, "sequence": "[\"1010\",\"990\"]"})),
            ("c", json!({"lsn": 990, "sequence": "[\"1010\",\"990\"]"})),
        ],
        vec![
            ("r", json!({"file": "", "pos": 0, "row": 0})),
            ("r", json!({"file": "bin.999999", "pos": 99, "row": 0})),
            ("u", json!({"file": "bin.999999", "pos": 99, "row": 0})),
            ("u", json!({"file": "bin.999999", "pos": 100, "row": 9})),
            ("u", json!({"file": "bin.999999", "pos": 100, "row": 10})),
            ("u", json!({"file": "bin.1000000", "pos": 4, "row": 0})),
        ],
        vec![
            ("r", json!({"commit_lsn": "0000002b:00000559:0003", "change_lsn": null})),
            ("c", json!({"commit_lsn": "0000002b:0000055a:0003", "change_lsn": "0000002b:00000001:0002", "event_serial_no": 1})),
            ("d", json!({"commit_lsn": "0000002b:0000055a:0003", "change_lsn": "0000002b:00000001:0002", "event_serial_no": 2})),
        ],
        vec![
            ("r", json!({"scn": "100", "commit_scn": null})),
            ("c", json!({"scn": "99", "commit_scn": "101"})),
            ("d", json!({"scn": "99", "commit_scn": "101"})),
            ("c", json!({"scn": "1000", "commit_scn": "1001", "rs_id": "0x0034b1.00143517.0010", "ssn": 0})),
        ],
    ];
    for log in logs {
        let event = |(op, source): &(&str, Value)| json!({"op": op, "before": {"id": 1}, "after": {"id": 1}, "source": source});
        let rows = debezium(&log.iter().map(event).collect::<Vec<_>>()).read();
        let positions: Vec<_> = rows[1..].iter().map(|row| row.rsplit('|').next()).collect();
        assert!(positions.len() == log.len() && positions.is_sorted_by(|a, b| a < b), "{rows:#?}");
    }
}

fn dms(files: Files) -> Files {
    let table = [("id", Int32), ("name", String)];
    let mut files = files.with("changes", "dms").into_table(&table);
    files.options.key = vec!["id".into()];
    files
}

#[test]
fn dms_files_match_the_table_by_position_and_the_full_load_comes_first() {
    let plain = file("20240131-2.csv", "D,1,\n")
        .and("20240131-1.csv", "U,1, b\nI,2,NULL\n")
        .and("LOAD00000001.csv", "1,a\n");
    let rows = [
        "id INT, name STRING, _op STRING",
        "1|a|r",
        "1| b|u",
        "2|∅|c",
        "1|∅|d",
    ];
    assert_eq!(dms(plain).read(), rows);

    let timed = file("2.csv", "U,2024-01-31 09:00:00.000000,1,b\n")
        .and("LOAD1.csv", "I,2024-01-31 10:00:00.000000,1,a\n")
        .and("10.csv", "Op,at,id,name\nD,2024-01-31 09:00:00.000000,1,\n");
    let rows = [
        "id INT, name STRING, _op STRING, _position STRING",
        "1|a|r|0 001706695200000000 LOAD1 000000000000",
        "1|b|u|1 001706691600000000 0000000002 000000000000",
        "1|∅|d|1 001706691600000000 0000000010 000000000000",
    ];
    assert_eq!(dms(timed).read(), rows);
}

#[test]
fn dms_files_that_do_not_fit_are_refused() {
    dms(file("a.csv", "1,a\n")).assert_refused(&["I, U or D", "LOAD"]);
    dms(file("a.csv", "I,1,a\nX,2,b\n")).assert_refused(&["a.csv, row 2", "'X'"]);
    dms(file("a.csv", "I,1,a,b\n")).assert_refused(&["3 fields", "2 columns"]);
    let mixed = file("a.csv", "I,1,a\n").and("b.csv", "I,2024-01-31 09:00:00.000000,1,a\n");
    dms(mixed).assert_refused(&["b.csv has a time column"]);
    let mut no_table = dms(file("a.csv", "I,1,a\n"));
    no_table.target = None;
    no_table.assert_refused(&["create the table first"]);
}
