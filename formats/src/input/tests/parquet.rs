//! Parquet as other programs write it.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, DictionaryArray, Int32Array, Int64Array, LargeStringArray, NullArray,
    RecordBatch, TimestampNanosecondArray,
};
use arrow::datatypes::{Int8Type, Int64Type};
use parquet::arrow::ArrowWriter;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use upfuse_storage::ColumnType;

use super::{Files, file, rows_of};

pub(super) fn encoded(columns: Vec<(&str, ArrayRef)>, group_rows: usize) -> Vec<u8> {
    let columns = columns.into_iter().map(|(name, array)| (name, array, true));
    let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
    let properties = WriterProperties::builder()
        .set_max_row_group_row_count(Some(group_rows))
        .build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

pub(super) fn sample() -> Vec<u8> {
    let colours: DictionaryArray<Int8Type> = [Some("red"), None, Some("red")].into_iter().collect();
    let columns: Vec<(&str, ArrayRef)> = vec![
        ("id", Arc::new(Int32Array::from(vec![1, 2, 300]))),
        ("colour", Arc::new(colours)),
        (
            "note",
            Arc::new(LargeStringArray::from(vec![
                "a",
                "",
                "more than twelve bytes",
            ])),
        ),
        (
            "at",
            Arc::new(TimestampNanosecondArray::from(vec![0, 1000, -1000]).with_timezone("+02:00")),
        ),
        ("nothing", Arc::new(NullArray::new(3))),
        (
            "__index_level_0__",
            Arc::new(Int64Array::from(vec![7, 8, 9])),
        ),
    ];
    encoded(columns, 2)
}

#[test]
fn writers_types_become_column_types() {
    let files = file("a.parquet", sample());
    let rows = [
        "id INT, colour STRING, note STRING, at TIMESTAMP, nothing STRING",
        "1|red|a|1970-01-01 00:00:00|∅",
        "2|∅||1970-01-01 00:00:00.000001|∅",
        "300|red|more than twelve bytes|1969-12-31 23:59:59.999999|∅",
    ];
    assert_eq!(files.read(), rows);
    let read = |projection| {
        files
            .open()
            .unwrap()
            .read(0, Some(projection))
            .unwrap()
            .map(Result::unwrap)
            .collect::<Vec<_>>()
    };
    assert_eq!(rows_of(&read(&[1, 0])), ["red|1", "∅|2", "red|300"]);
    assert_eq!(read(&[])[0].num_rows(), 3);
    files
        .into_table(&[("ID", ColumnType::Int8)])
        .assert_refused(&["a.parquet, row 3", "300", "column id"]);
}

#[test]
fn row_groups_decoded_in_parallel_arrive_in_order() {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..300_000));
    for group_rows in [10_000, 300_000] {
        let files = file(
            "a.parquet",
            encoded(
                vec![("a", Arc::clone(&ids)), ("b", Arc::clone(&ids))],
                group_rows,
            ),
        );
        let batches = files.batches().unwrap();
        assert!(batches.len() > 2 && batches[0].num_rows() >= 65_536);
        for column in 0..2 {
            let values = batches
                .iter()
                .flat_map(|batch| batch.column(column).as_primitive::<Int64Type>().values());
            assert!(values.copied().eq(0..300_000));
        }
        assert!(
            files
                .open()
                .unwrap()
                .locate(299_999)
                .ends_with("a.parquet, row 300000")
        );
    }
}

#[test]
fn files_that_store_a_column_differently_get_the_wider_type() {
    let narrow = encoded(vec![("id", Arc::new(Int32Array::from(vec![1])))], 1);
    let wide = encoded(vec![("ID", Arc::new(Int64Array::from(vec![1 << 40])))], 1);
    assert_eq!(
        file("a.parquet", narrow)
            .and("b.parquet", wide)
            .and("c.csv", "id\n3\n")
            .read(),
        ["id BIGINT", "1", "1099511627776", "3"]
    );
}

/// Spark's timestamps: a Julian day, and nanoseconds within it.
fn spark_file(moments: &[(u32, u32)]) -> Files {
    let schema =
        Arc::new(parse_message_type("message spark_schema { required int96 at; }").unwrap());
    let values: Vec<Int96> = moments
        .iter()
        .map(|&(day, nanos)| Int96::from(vec![nanos, 0, day]))
        .collect();
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column
        .typed::<Int96Type>()
        .write_batch(&values, None, None)
        .unwrap();
    column.close().unwrap();
    group.close().unwrap();
    file("part-0.snappy.parquet", writer.into_inner().unwrap())
}

#[test]
fn int96_reaches_the_years_1_and_9999() {
    assert_eq!(
        spark_file(&[(1_721_426, 0), (5_373_484, 1000)]).read()[1..],
        ["0001-01-01 00:00:00", "9999-12-31 00:00:00.000001"]
    );
}

#[test]
fn nanoseconds_are_dropped_only_on_request() {
    let plain = file(
        "a.parquet",
        encoded(
            vec![(
                "at",
                Arc::new(TimestampNanosecondArray::from(vec![0, 1500])),
            )],
            9,
        ),
    );
    for files in [plain, spark_file(&[(2_440_588, 0), (2_440_588, 1500)])] {
        files.assert_refused(&["row 2", "column at", "nanoseconds = 'drop'"]);
        assert_eq!(
            files.with("nanoseconds", "drop").read()[2],
            "1970-01-01 00:00:00.000001"
        );
    }
}

#[test]
fn files_unite_by_name_and_an_empty_column_takes_its_type_from_the_others() {
    let ids: ArrayRef = Arc::new(Int32Array::from(vec![1]));
    let with_n = |n: ArrayRef| encoded(vec![("id", ids.clone()), ("n", n)], 10);
    let text = |value: Option<&str>| with_n(Arc::new(LargeStringArray::from(vec![value])));
    let number = with_n(Arc::new(Int64Array::from(vec![9])));
    let files = file("a.parquet", encoded(vec![("id", ids.clone())], 10))
        .and("b.parquet", text(None))
        .and("c.parquet", &number);
    assert_eq!(files.read(), ["id INT, n BIGINT", "1|∅", "1|∅", "1|9"]);
    let input = files.open().unwrap();
    let (columns, gaps): (Vec<_>, Vec<_>) = input.gaps().unzip();
    let gaps: Vec<_> = input
        .read_columns(Some(&gaps))
        .map(Result::unwrap)
        .collect();
    assert_eq!(columns, [1]);
    assert_eq!(rows_of(&gaps), ["1", "0", "0"]);

    let with_csv = file("a.parquet", text(None)).and("b.csv", "n,id\n10,2\n");
    assert_eq!(with_csv.read(), ["id INT, n BIGINT", "1|∅", "2|10"]);
    let unclear = file("a.parquet", text(Some("9"))).and("b.parquet", &number);
    unclear.assert_refused(&["STRING in", "BIGINT in", "text_columns"]);
}
