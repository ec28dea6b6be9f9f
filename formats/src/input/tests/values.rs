//! Types and notations.

use upfuse_storage::ColumnType;
use upfuse_storage::error::Mention;

use super::{Files, file};

/// A file whose column `v` holds `values`.
fn column(values: &[&str]) -> Files {
    let rows: String = values.iter().map(|value| format!("x\t{value}\n")).collect();
    file("a.tsv", format!("k\tv\n{rows}"))
}

/// The type of `v`, then its values.
#[track_caller]
fn read(files: &Files) -> Vec<String> {
    files
        .read()
        .iter()
        .map(|line| {
            line.trim_start_matches("k STRING, v ")
                .trim_start_matches("x|")
                .to_owned()
        })
        .collect()
}

#[track_caller]
fn infers(values: &[&str], expected: &[&str]) {
    assert_eq!(read(&column(values)), expected);
}

#[test]
fn numbers_take_the_plainest_type_that_keeps_every_digit() {
    infers(
        &["1", " -2 ", "+3", "NA", "NULL", "\\N", ""],
        &["BIGINT", "1", "-2", "3", "∅", "∅", "∅", "∅"],
    );
    infers(
        &["-9223372036854775808"],
        &["BIGINT", "-9223372036854775808"],
    );
    infers(
        &["1", "18446744073709551615"],
        &["BIGINT UNSIGNED", "1", "18446744073709551615"],
    );
    infers(
        &["-1", "18446744073709551615"],
        &["DECIMAL(38, 0)", "-1", "18446744073709551615"],
    );
    infers(
        &["1", ".5", "1E+3", "NaN", "-inf"],
        &["DOUBLE", "1.0", "0.5", "1000.0", "NaN", "-inf"],
    );
    infers(
        &[
            "0.30000000000000004",
            "0.10000000000000001",
            "1.000000000000000056e-01",
        ],
        &["DOUBLE", "0.30000000000000004", "0.1", "0.1"],
    );
    infers(
        &["0.5", "9007199254740993"],
        &["DECIMAL(38, 1)", "0.5", "9007199254740993.0"],
    );
    infers(&["1.234", "2.500"], &["DOUBLE", "1.234", "2.5"]);
}

#[test]
fn codes_and_words_stay_text() {
    let huge = "9".repeat(39);
    for values in [
        ["1", "007"],
        ["1", "+4930123456"],
        ["10.100.200.250", "192.168.100.200"],
        ["1", &huge],
        ["1", "1e999"],
        ["NO", "NO"],
        ["NA", "inf"],
        ["1.2.10", "3.4.11"],
        ["10:30", "2:15"],
        ["2024-02-30", "2024-01-01"],
    ] {
        infers(&values, &["STRING", values[0], values[1]]);
    }
    assert_eq!(
        read(&column(&["1,234"]).with("text_columns", "V")),
        ["STRING", "1,234"]
    );
}

#[test]
fn one_value_settles_the_decimal_mark_for_its_column() {
    infers(&["1,234", "2,5"], &["DOUBLE", "1.234", "2.5"]);
    infers(&["1,234", "2.5"], &["DOUBLE", "1234.0", "2.5"]);
    infers(&["1.234", "1.000,5"], &["DOUBLE", "1234.0", "1000.5"]);
    infers(
        &["1,234", "1,234,567", "12,34,567"],
        &["BIGINT", "1234", "1234567", "1234567"],
    );
    infers(&["1\u{a0}234,5", "−0,125"], &["DOUBLE", "1234.5", "-0.125"]);
    infers(
        &["1'234.50", "(2.50)", "3.50-"],
        &["DOUBLE", "1234.5", "-2.5", "-3.5"],
    );
}

#[test]
fn an_ambiguous_number_names_the_option_that_settles_it() {
    let unsure = column(&["12", "1,234"]);
    unsure.assert_refused(&[
        "a.tsv, line 3",
        "'1,234'",
        "column v",
        "decimal_mark = 'point'",
    ]);
    let sure = unsure.with("decimal_mark", "point");
    assert_eq!(read(&sure), ["BIGINT", "12", "1234"]);
    assert_eq!(
        read(&sure.with("decimal_mark", "comma")),
        ["DOUBLE", "12.0", "1.234"]
    );
    file("a.csv", "a;b\nx;1.234\n").assert_refused(&["decimal_mark = "]);
    file("a.tsv", "a\tb\n2,5\t1.234\n").assert_refused(&["column b", "decimal_mark = "]);
    column(&["1.5", "2,5"]).assert_refused(&["mixes two decimal marks", "line 2", "line 3"]);
}

#[test]
fn an_option_stays_typed_in_the_error_of_a_nested_value() {
    let dates = ColumnType::Array(Box::new(ColumnType::Date));
    let files = column(&[r#"["01/02/2024"]"#]).into_table(&[("v", dates)]);
    let order = Mention::option("date_order", &["dmy", "mdy"]);
    let error = files.batches().unwrap_err();
    let error = error.reworded(|mention, _| (*mention == order).then(|| "THE OPTION".into()));
    assert!(
        error.to_string().ends_with("first with THE OPTION"),
        "{error}"
    );
}

#[test]
fn dates_come_in_many_forms() {
    for date in [
        "2024-01-31",
        "2024/1/31",
        "31.01.2024",
        "31/1/2024",
        "1/31/2024",
        "01-31-2024",
        "31 Jan 2024",
        "31-JAN-2024",
        "January 31, 2024",
        "Wed, 31st Jan. 2024",
    ] {
        infers(&[date], &["DATE", "2024-01-31"]);
    }
    for moment in [
        "2024-01-31 15:05",
        "2024-01-31T15:05:00Z",
        "2024-01-31T16:05:00+01:00",
        "2024-02-01 00:35:00+0930",
        "2024-01-31 10:05:00-05",
        "1/31/2024 3:05 PM",
        "31.01.2024, 15:05:00.000000000 UTC",
    ] {
        infers(&[moment], &["TIMESTAMP", "2024-01-31 15:05:00"]);
    }
    infers(
        &[
            "0001-01-01",
            "9999-12-31 23:59:59.999999",
            "1/1/2024 12:00 am",
        ],
        &[
            "TIMESTAMP",
            "0001-01-01 00:00:00",
            "9999-12-31 23:59:59.999999",
            "2024-01-01 00:00:00",
        ],
    );
    infers(
        &["9:05:00", "23:59:59.5"],
        &["TIME", "09:05:00", "23:59:59.500"],
    );
    infers(
        &["Yes", "NO", "true", "NA"],
        &["BOOLEAN", "true", "false", "true", "∅"],
    );
}

#[test]
fn one_date_settles_the_order_for_its_column() {
    infers(
        &["01/02/2024", "13/02/2024"],
        &["DATE", "2024-02-01", "2024-02-13"],
    );
    infers(
        &["01/02/2024", "02/13/2024"],
        &["DATE", "2024-01-02", "2024-02-13"],
    );
    let unsure = column(&["01/01/2024", "01/02/2024"]);
    unsure.assert_refused(&["line 3", "'01/02/2024'", "column v", "date_order = 'dmy'"]);
    assert_eq!(read(&unsure.with("date_order", "mdy"))[2], "2024-01-02");
    column(&["13/01/2024", "01/13/2024"]).assert_refused(&["mixes two orders"]);
    column(&["13/01/2024"])
        .with("date_order", "mdy")
        .assert_refused(&["line 2", "month first"]);
    let short = column(&["1/31/49", "1/31/50"]);
    short.assert_refused(&["base_year = "]);
    assert_eq!(
        read(&short.with("base_year", "1950")),
        ["DATE", "2049-01-31", "1950-01-31"]
    );
}

#[test]
fn a_value_is_never_cut_or_rounded_to_fit() {
    let money = ColumnType::Decimal {
        precision: 5,
        scale: 2,
    };
    let numbers = ColumnType::Array(Box::new(ColumnType::Int8));
    let cases = [
        (ColumnType::Int8, "-128", "-128", "128", "out of range"),
        (ColumnType::UInt64, "007", "7", "-1", "out of range"),
        (ColumnType::Int32, "2.00", "2", "2.5", "whole number"),
        (ColumnType::Int64, "1e3", "1000", "ten", "not a number"),
        (money.clone(), "1.5000", "1.50", "1.505", "rounded"),
        (money, "-999.99", "-999.99", "1000", "out of range"),
        (ColumnType::Float32, "0.1", "0.1", "16777217", "rounded"),
        (ColumnType::Float64, "5e-324", "5e-324", "1e-400", "rounded"),
        (
            ColumnType::Date,
            "2024-01-31 00:00",
            "2024-01-31",
            "2024-01-31 00:01",
            "time of day",
        ),
        (
            ColumnType::Date,
            "20240229",
            "2024-02-29",
            "2023-02-29",
            "real date",
        ),
        (
            ColumnType::Timestamp,
            "2024-01-31",
            "2024-01-31 00:00:00",
            "2024-01-31 00:00:00.0000001",
            "nanoseconds = 'drop'",
        ),
        (
            ColumnType::Timestamp,
            "0001-01-01T01:00+01",
            "0001-01-01 00:00:00",
            "0001-01-01T00:00+01",
            "out of range",
        ),
        (ColumnType::Boolean, "0", "false", "2", "true, false"),
        (ColumnType::Binary, "\\xcafe", "CAFE", "caf", "hexadecimal"),
        (
            ColumnType::Json,
            "{\"a\": 1}",
            "{\"a\": 1}",
            "{a}",
            "not valid JSON",
        ),
        (numbers, "[1, null]", "[1,null]", "[1, 200]", "'200'"),
    ];
    for (column_type, good, stored, bad, reason) in cases {
        let table = [("V", column_type)];
        assert_eq!(
            read(&column(&[good, "NA"]).into_table(&table))[1..],
            [stored, "∅"]
        );
        column(&[good, bad]).into_table(&table).assert_refused(&[
            "a.tsv, line 3",
            "column v",
            bad,
            reason,
        ]);
    }
}

#[test]
fn null_words_are_text_in_text_columns() {
    infers(
        &["Paris", "NA", "NULL", "\\N", "", "\"\""],
        &["STRING", "Paris", "NA", "NULL", "\\N", "∅", ""],
    );
}

#[test]
fn a_stray_word_that_makes_a_column_text_gets_a_note() {
    let notes = |values: &[&str]| {
        let (sender, heard) = std::sync::mpsc::channel();
        let mut files = column(values);
        files.options.notes = Some(std::sync::Arc::new(move |note, _| {
            sender.send(note.to_owned()).unwrap()
        }));
        assert_eq!(read(&files)[0], "STRING");
        heard.try_iter().collect::<String>()
    };
    assert!(
        notes(&["1", "2", "Total"])
            .ends_with("line 4: the column v is read as text because of 'Total'")
    );
    assert!(
        notes(&["kg", "1.5", "2"])
            .ends_with("line 2: the column v is read as text because of 'kg'")
    );
    assert_eq!(notes(&["Ann", "Bob", "7"]), "");
}
