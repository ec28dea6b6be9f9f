//! What Spark, pandas, Python and BigQuery write.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Decimal256Array, DurationMillisecondArray, DurationNanosecondArray,
    DurationSecondArray, Int64Array, IntervalYearMonthArray, ListArray, RecordBatch,
};
use arrow::datatypes::{DurationSecondType, i256};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::{
    KeyValue, ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter,
};
use parquet::file::properties::WriterProperties;
use upfuse_storage::ColumnType;
use upfuse_storage::testing::seeds;

use super::parquet::encoded;
use super::{Files, csv, file};

const PEOPLE: [(&str, ColumnType); 2] = [("id", ColumnType::Int32), ("name", ColumnType::String)];

fn parquet(columns: Vec<(&str, ArrayRef)>) -> Files {
    file("a.parquet", encoded(columns, 2))
}

fn numbers(values: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

#[test]
fn backslashes_escape_on_request_and_the_error_says_so() {
    for (field, value) in [
        (r#""a \"b\"""#, r#"a "b""#),
        (r#""x\",\"y""#, r#"x","y"#),
        (r#""5\"""#, r#"5""#),
        ("\"two\nlines \\\"é\\\" c:\\\\\"", "two\nlines \"é\" c:\\"),
    ] {
        let files = csv(format!("id,note\n1,{field}\n2,c:\\\n3,\"\"\n"));
        files.assert_refused(&["line 2", "escape = 'backslash'"]);
        assert_eq!(
            files.with("escape", "backslash").read()[1..],
            [&format!("1|{value}"), "2|c:\\", "3|"]
        );
    }
    let python = csv("id,note\n1,a\\,b\n2,\\\"c\\\\\n");
    python.assert_refused(&["line 2", "escape = 'backslash-anywhere'"]);
    assert_eq!(
        python.with("escape", "backslash-anywhere").read()[1..],
        ["1|a,b", "2|\"c\\"]
    );
}

#[test]
fn escaped_text_reads_back_past_the_sample() {
    for seed in seeds(0..6) {
        let mut random = fastrand::Rng::with_seed(seed);
        let style = ["backslash", "backslash-anywhere"][seed as usize % 2];
        let (mut text, mut rows) = (String::from("id,note\n"), Vec::new());
        for id in 0..8000 {
            let letter = |_| ['a', 'é', '"', '\\', ',', '\n'][random.usize(..6)];
            let value = "v".to_owned() + &String::from_iter((0..6).map(letter));
            let escaped = value.replace('\\', "\\\\").replace('"', "\\\"");
            text += &match style == "backslash" || random.bool() {
                true => format!("{id},\"{escaped}\"\n"),
                false => format!(
                    "{id},{}\n",
                    escaped.replace(',', "\\,").replace('\n', "\\\n")
                ),
            };
            rows.push(format!("{id}|{value}"));
        }
        assert!(
            csv(text).with("escape", style).read()[1..] == rows,
            "seed {seed}"
        );
    }
}

#[test]
fn columns_are_ignored_in_every_format() {
    for files in [
        csv("ID,day\n1,1/2/24\n"),
        file("a.json", r#"{"day": "1/2/24", "ID": 1}"#),
        parquet(vec![("day", numbers(&[5])), ("ID", numbers(&[1]))]),
    ] {
        assert_eq!(
            files.with("ignore_columns", "other, Day").read(),
            ["ID BIGINT", "1"]
        );
    }
}

#[test]
fn a_position_that_is_wanted_otherwise_takes_no_name_of_the_table() {
    let files = || csv("D,2,b\n").with("header", "no").into_table(&PEOPLE);
    assert_eq!(
        files().with("ignore_columns", "column1").read(),
        ["id INT, name STRING", "2|b"]
    );
    let mut marked = files();
    marked.options.extra_columns = vec!["column1".into()];
    assert_eq!(
        marked.read(),
        ["column1 STRING, id INT, name STRING", "D|2|b"]
    );
}

#[test]
fn a_repeated_name_is_numbered() {
    let files = csv("id,ID,id_1\n1,2,3\n");
    assert_eq!(
        files.read(),
        ["id BIGINT, ID_2 BIGINT, id_1 BIGINT", "1|2|3"]
    );
    assert!(files.notes().contains("column 2 repeats the name 'ID'"));
    let stored = parquet(vec![("a", numbers(&[1])), ("A", numbers(&[2]))]);
    assert_eq!(stored.read(), ["a BIGINT, A_1 BIGINT", "1|2"]);
}

#[test]
fn amounts_of_one_currency_fit_a_column_of_numbers() {
    let amounts = |values: &str| {
        let column = ColumnType::Decimal {
            precision: 10,
            scale: 2,
        };
        csv(format!("id;sum\n1;{}\n", values.replace('|', "\n1;"))).into_table(&[("sum", column)])
    };
    assert_eq!(
        amounts("$1,234.50|-$5|$-6|($7.25)|$ (8.00)|9").read_only(&[1]),
        ["1234.50", "-5.00", "-6.00", "-7.25", "-8.00", "9.00"]
    );
    assert_eq!(
        amounts("1.234,50 €|-2 €").read_only(&[1]),
        ["1234.50", "-2.00"]
    );
    amounts("$5|€5").assert_refused(&["line 3", "earlier amounts are in $"]);
    amounts("$1,234").assert_refused(&["decimal_mark = "]);
    amounts("$$5").assert_refused(&["not a number"]);
    assert!(
        csv("sum\n4\n$5\n")
            .notes()
            .contains("read as text because of '$5'")
    );
    assert_eq!(csv("sum\n$5.50\n").read(), ["sum STRING", "$5.50"]);
}

#[test]
fn a_column_in_doubt_fails_only_those_who_read_it() {
    for (values, option) in [
        (["1/31/24", "2/1/24"], "base_year"),
        (["01/02/2024", "03/04/2024"], "date_order"),
        (["31/01/2024", "01/31/2024"], "text_columns"),
        (["\"1,234\"", "5"], "decimal_mark"),
    ] {
        let files = csv(format!("id,v\n1,{}\n2,{}\n", values[0], values[1]));
        assert_eq!(files.read_only(&[0]), ["1", "2"]);
        files.assert_refused(&["a.csv, line 2", option]);
    }
    let months = Arc::new(IntervalYearMonthArray::from(vec![3]));
    let files = parquet(vec![("id", numbers(&[1])), ("wait", months)]);
    assert_eq!(files.read_only(&[0]), ["1"]);
    files.assert_refused(&["no table can hold", "ignore_columns = 'wait'"]);
}

#[test]
fn a_column_without_values_is_known_to_have_no_type() {
    let input = csv("a,b,c,d\n1,,NA,x\n").open().unwrap();
    assert_eq!(Vec::from_iter(input.untyped_columns()), ["b", "c"]);
    let later = csv("a,b\n1,\n").and("b.csv", "a,b\n2,10\n");
    assert_eq!(later.read()[0], "a BIGINT, b BIGINT");
}

fn frame(index: &str) -> Files {
    let batch = RecordBatch::try_from_iter([("n", numbers(&[7, 8, 9]))]).unwrap();
    let about = KeyValue::new(
        "pandas".into(),
        format!(r#"{{"index_columns": [{index}]}}"#),
    );
    let properties = WriterProperties::builder().set_key_value_metadata(Some(vec![about]));
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    file("a.parquet", writer.into_inner().unwrap())
}

#[test]
fn a_pandas_index_is_a_column_if_it_has_or_gets_a_name() {
    let range = |name: &str, stop: i64| {
        frame(&format!(
            r#"{{"kind": "range", "name": {name}, "start": 10, "stop": {stop}, "step": -2}}"#
        ))
    };
    let labelled = ["n BIGINT, id BIGINT", "7|10", "8|8", "9|6"];
    assert_eq!(range("\"id\"", 5).read(), labelled);
    assert_eq!(range("null", 4).with("index_column", "id").read(), labelled);
    assert_eq!(range("null", 4).read()[0], "n BIGINT");
    assert_eq!(range("\"id\"", 0).read()[0], "n BIGINT");
    assert!(
        range("\"id\"", 0)
            .notes()
            .contains("left out the pandas index id")
    );
    let stored = parquet(vec![
        ("n", numbers(&[7, 8, 9])),
        ("__index_level_0__", numbers(&[10, 8, 6])),
    ]);
    assert_eq!(stored.with("index_column", "id").read(), labelled);
    assert_eq!(
        csv(",n\n10,7\n").with("index_column", "id").read(),
        ["id BIGINT, n BIGINT", "10|7"]
    );
}

#[test]
fn a_duration_is_its_microseconds_in_any_unit() {
    let list =
        ListArray::from_iter_primitive::<DurationSecondType, _, _>([Some([Some(3600), None])]);
    let files = parquet(vec![
        ("s", Arc::new(DurationSecondArray::from(vec![3600]))),
        (
            "ms",
            Arc::new(DurationMillisecondArray::from(vec![3_600_000])),
        ),
        (
            "ns",
            Arc::new(DurationNanosecondArray::from(vec![3_600_000_000_000])),
        ),
        ("list", Arc::new(list)),
    ]);
    assert_eq!(
        files.read()[1],
        "3600000000|3600000000|3600000000|[3600000000,null]"
    );
    let fine = parquet(vec![(
        "d",
        Arc::new(DurationNanosecondArray::from(vec![0, 1500])),
    )]);
    fine.assert_refused(&["row 2", "nanoseconds = 'drop'"]);
    assert_eq!(
        fine.with("nanoseconds", "drop").read(),
        ["d BIGINT", "0", "1"]
    );
    parquet(vec![(
        "d",
        Arc::new(DurationSecondArray::from(vec![1, i64::MAX])),
    )])
    .assert_refused(&["row 2", "duration"]);
}

#[test]
fn bigquerys_widest_decimal_keeps_room_before_the_point() {
    let value = i256::from_i128(12345) * i256::from_i128(10i128.pow(37));
    let array = Decimal256Array::from(vec![value]).with_precision_and_scale(76, 38);
    assert_eq!(
        parquet(vec![("n", Arc::new(array.unwrap()))]).read(),
        ["n DECIMAL(38, 18)", "1234.500000000000000000"]
    );
}

fn footer_of(bytes: &[u8]) -> ParquetMetaData {
    let bytes = Bytes::copy_from_slice(bytes);
    ParquetMetaDataReader::new()
        .parse_and_finish(&bytes)
        .unwrap()
}

#[test]
fn a_total_of_no_rows_is_mended_and_any_other_wrong_total_is_damage() {
    let with_total = |total: u8| {
        let mut bytes = encoded(vec![("n", numbers(&[1, 2, 3]))], 2);
        // The total is an i64 field, which the list of two row groups follows.
        let at = memchr::memmem::find(&bytes, &[0x16, 3 * 2, 0x19, 0x2c]).unwrap();
        bytes[at + 1] = total * 2;
        file("a.parquet", bytes)
    };
    assert_eq!(with_total(0).read()[1..], ["1", "2", "3"]);
    with_total(2).assert_refused(&["row counts do not add up"]);
}

#[test]
fn a_dictionary_at_offset_zero_is_none() {
    let batch = RecordBatch::try_from_iter([("n", numbers(&[1, 2]))]).unwrap();
    let plain = WriterProperties::builder().set_dictionary_enabled(false);
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(plain.build())).unwrap();
    writer.write(&batch).unwrap();
    let mut bytes = writer.into_inner().unwrap();
    let footer = footer_of(&bytes);
    let chunk = footer.row_group(0).column(0).clone().into_builder();
    let chunk = chunk.set_dictionary_page_offset(Some(0)).build().unwrap();
    let group = footer.row_group(0).clone().into_builder();
    let group = group.set_column_metadata(vec![chunk]).build().unwrap();
    let footer = ParquetMetaData::new(footer.file_metadata().clone(), vec![group]);
    ParquetMetaDataWriter::new(&mut bytes, &footer)
        .finish()
        .unwrap();
    assert_eq!(
        footer_of(&bytes)
            .row_group(0)
            .column(0)
            .dictionary_page_offset(),
        Some(0)
    );
    assert_eq!(file("a.parquet", bytes).read()[1..], ["1", "2"]);
}

/// The file is from pyarrow's `write_table`, with `write_page_checksum`, no compression, and a
/// dictionary for `word` alone. The parquet crate writes no checksums.
#[test]
fn a_flipped_bit_in_a_page_with_a_checksum_is_refused() {
    let bytes = include_bytes!("checksums.parquet");
    assert_eq!(
        file("a.parquet", bytes).read()[1..],
        ["1000|red", "2000|green", "3000|red"]
    );
    let footer = footer_of(bytes);
    let [plain, worded] = footer.row_group(0).columns() else {
        panic!("the file has two columns");
    };
    let end = |(start, length): (u64, u64)| (start + length) as usize;
    let (plain_values, indices) = (end(plain.byte_range()), end(worded.byte_range()));
    let dictionary = worded.data_page_offset() as usize;
    for page_end in [plain_values, dictionary, indices] {
        let mut damaged = bytes.to_vec();
        damaged[page_end - 1] ^= 1;
        file("a.parquet", damaged).assert_refused(&["a.parquet is damaged", "checksum"]);
    }
}
