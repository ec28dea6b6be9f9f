//! Arrow's file and stream formats.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, DictionaryArray, DurationMillisecondArray, FixedSizeBinaryArray, Int64Array,
    LargeStringArray, ListArray, NullArray, RecordBatch, StringArray, TimestampNanosecondArray,
};
use arrow::datatypes::{Field, Int8Type, Int32Type, Schema};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use upfuse_storage::ColumnType;
use upfuse_storage::testing::seeds;

use super::folders::{batch_of, parquet_of};
use super::{file, gzip};

const METHODS: [Option<CompressionType>; 3] = [
    None,
    Some(CompressionType::LZ4_FRAME),
    Some(CompressionType::ZSTD),
];

fn options(method: Option<CompressionType>) -> IpcWriteOptions {
    IpcWriteOptions::default()
        .try_with_compression(method)
        .unwrap()
}

fn as_file(batches: &[RecordBatch], method: Option<CompressionType>) -> Vec<u8> {
    let mut writer =
        FileWriter::try_new_with_options(Vec::new(), &batches[0].schema(), options(method))
            .unwrap();
    batches
        .iter()
        .for_each(|batch| writer.write(batch).unwrap());
    writer.into_inner().unwrap()
}

fn as_stream(batches: &[RecordBatch], method: Option<CompressionType>) -> Vec<u8> {
    let mut writer =
        StreamWriter::try_new_with_options(Vec::new(), &batches[0].schema(), options(method))
            .unwrap();
    batches
        .iter()
        .for_each(|batch| writer.write(batch).unwrap());
    writer.into_inner().unwrap()
}

fn batch(name: &str, values: impl arrow::array::Array + 'static) -> RecordBatch {
    batch_of(vec![(name, Arc::new(values))])
}

fn mixed() -> Vec<(&'static str, ArrayRef)> {
    let lists = [Some(vec![Some(1), None]), None];
    vec![
        ("id", Arc::new(Int64Array::from(vec![1, 2]))),
        (
            "text",
            Arc::new(LargeStringArray::from(vec![Some("é"), None])),
        ),
        (
            "tag",
            Arc::new(DictionaryArray::<Int8Type>::from_iter([None, Some("b")])),
        ),
        (
            "at",
            Arc::new(TimestampNanosecondArray::from(vec![0, 1000]).with_timezone("Europe/Berlin")),
        ),
        ("took", Arc::new(DurationMillisecondArray::from(vec![1, 2]))),
        (
            "list",
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)),
        ),
        ("nothing", Arc::new(NullArray::new(2))),
    ]
}

#[test]
fn every_form_reads_as_the_same_rows_in_parquet_do() {
    let expected = file("a.parquet", parquet_of(mixed())).read();
    assert_eq!(expected[1], "1|é|∅|1970-01-01 00:00:00|1000|[1,null]|∅");
    let whole = batch_of(mixed());
    let batches = [whole.slice(0, 1), whole.slice(0, 0), whole.slice(1, 1)];
    for method in METHODS {
        for bytes in [as_file(&batches, method), as_stream(&batches, method)] {
            assert_eq!(file("a.feather", &bytes).read(), expected);
            assert_eq!(file("nameless", gzip(&bytes)).read(), expected);
        }
    }
}

#[test]
fn extension_types_and_a_pandas_index_mean_what_they_do_in_parquet() {
    let uuids = FixedSizeBinaryArray::try_from_iter([[0xab; 16]].into_iter()).unwrap();
    let columns: [ArrayRef; 2] = [Arc::new(uuids), Arc::new(StringArray::from(vec!["[1]"]))];
    let fields = ["uuid", "json"].iter().zip(&columns).map(|(name, column)| {
        let mark = [("ARROW:extension:name".to_owned(), format!("arrow.{name}"))];
        Field::new(*name, column.data_type().clone(), true)
            .with_metadata(std::collections::HashMap::from(mark))
    });
    let index = r#"{"index_columns":[{"kind":"range","name":"id","start":5,"stop":6,"step":1}]}"#;
    let pandas = std::collections::HashMap::from([("pandas".to_owned(), index.to_owned())]);
    let schema = Schema::new_with_metadata(fields.collect::<Vec<_>>(), pandas);
    let batch = RecordBatch::try_new(Arc::new(schema), columns.into()).unwrap();
    assert_eq!(
        file("a.arrow", as_file(&[batch], None)).read(),
        [
            "uuid STRING, json VARIANT, id BIGINT",
            "abababab-abab-abab-abab-abababababab|[1]|5"
        ]
    );
}

#[test]
fn a_stream_may_replace_its_dictionary() {
    let tags = |tag| {
        batch(
            "tag",
            DictionaryArray::<Int8Type>::from_iter(vec![tag; 70_000]),
        )
    };
    let rows = file("a.arrows", as_stream(&[tags("a"), tags("b")], None)).read();
    assert_eq!([&rows[70_000], &rows[70_001]], ["a", "b"]);
}

#[test]
fn a_value_that_does_not_fit_is_reported_with_its_row() {
    let zeros = batch("n", Int64Array::from(vec![0; 70_000]));
    let batches = [
        zeros.clone(),
        zeros,
        batch("n", Int64Array::from(vec![0, 300])),
    ];
    let files = file("a.arrow", as_file(&batches, None));
    assert_eq!(files.open().unwrap().parts(), 3);
    files
        .into_table(&[("n", ColumnType::Int8)])
        .assert_refused(&["a.arrow, row 140002", "300"]);
}

#[test]
fn what_is_cut_short_joined_or_too_large_to_be_true_is_refused() {
    let numbers = [batch("n", Int64Array::from(vec![7; 1000]))];
    let (whole, stream) = (as_file(&numbers, None), as_stream(&numbers, None));
    file("a", &whole[..whole.len() - 1]).assert_refused(&["cut short"]);
    file("a", &stream[..stream.len() - 9]).assert_refused(&["cut short"]);
    file("a", stream.repeat(2)).assert_refused(&["more follows"]);
    file("a.feather", b"FEA1\0\0\0\0").assert_refused(&["version 1"]);
    let nulls = [batch("n", NullArray::new(1 << 30))];
    file("a", as_stream(&nulls, None)).assert_refused(&["more values than it holds"]);
    let mut packed = as_stream(&numbers, Some(CompressionType::ZSTD));
    let size = packed
        .windows(8)
        .rposition(|it| it == 8000i64.to_le_bytes())
        .unwrap();
    packed[size + 4] = 1;
    file("a", packed).assert_refused(&["unpacks to more than"]);
}

#[test]
fn damage_gives_an_error_that_names_the_file_or_the_promised_rows() {
    let batches = [batch_of(mixed())];
    let forms = METHODS.map(|method| [as_file(&batches, method), as_stream(&batches, method)]);
    for seed in seeds(0..1500) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = random.choice(forms.as_flattened()).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = [0, 0x7f, 0xff, random.u8(..)][random.usize(..4)];
        }
        let files = file("a.arrow", bytes).with("format", "arrow");
        match files.batches() {
            Ok(batches) => {
                let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum();
                assert_eq!(files.open().unwrap().row_count(), Some(rows), "seed {seed}");
            }
            Err(error) => assert!(
                error.to_string().contains("a.arrow"),
                "seed {seed}: {error}"
            ),
        }
    }
}
