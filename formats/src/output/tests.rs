use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray};
use arrow::ipc::reader::{FileReader, StreamReader};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use upfuse_storage::Result;

use super::{OutputOptions, RowFormat, RowStyle, RowWriter, value_text, write_file};

fn texts(name: &str, values: &[&str]) -> RecordBatch {
    let numbers: ArrayRef = Arc::new(Int64Array::from(vec![-1; values.len()]));
    let values: ArrayRef = Arc::new(StringViewArray::from(values.to_vec()));
    RecordBatch::try_from_iter([("n", numbers), (name, values)]).unwrap()
}

fn exported(name: &str, batch: &RecordBatch, safe: Option<&str>) -> Result<String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name).display().to_string();
    let mut options = OutputOptions::default();
    safe.map_or(Ok(()), |safe| options.set("spreadsheet_safe", safe))?;
    let batches = &mut [Ok(batch.clone())].into_iter();
    let written = write_file(&path, &options, batch.schema(), batches);
    assert_eq!(
        folder.path().read_dir().unwrap().count(),
        usize::from(written.is_ok())
    );
    written.map(|_| std::fs::read_to_string(path).unwrap())
}

#[test]
fn a_formula_stops_the_export_until_the_user_chooses() {
    for formula in [
        "=cmd(1)",
        " =1+1",
        "\t=A1",
        "＝A1",
        "+1+1",
        "+A1",
        "-2+3",
        "-2-3",
        "-A1",
        "--1",
        "@SUM(A1)",
        "+1234567+cmd|' /C calc'!A0",
        "+123456 x1+A1",
    ] {
        let mut values = vec!["plain"; 1500];
        values.push(formula);
        for name in ["a.csv", "a.tsv"] {
            let message = exported(name, &texts("note", &values), None)
                .unwrap_err()
                .to_string();
            assert!(message.contains("row 1501, column note"), "{message}");
            assert!(
                message.contains("SPREADSHEET_SAFE true or SPREADSHEET_SAFE false"),
                "{message}"
            );
        }
        let batch = texts("note", &[formula]);
        let cell = |safe| {
            exported("a.csv", &batch, Some(safe))
                .unwrap()
                .replace('"', "")
        };
        assert_eq!(cell("true"), format!("n,note\n-1,'{formula}\n"));
        assert_eq!(cell("false"), format!("n,note\n-1,{formula}\n"));
        assert!(exported("a.jsonl", &batch, None).is_ok());
    }
    let named = texts("=A1", &[]);
    assert!(
        exported("a.csv", &named, None)
            .unwrap_err()
            .to_string()
            .contains("the header")
    );
    assert_eq!(exported("a.csv", &named, Some("true")).unwrap(), "n,'=A1\n");
}

#[test]
fn numbers_phone_numbers_and_handles_pass_unchanged() {
    for text in [
        "-5",
        "+5",
        "-1.5e-3",
        "-1 234.50",
        "-5%",
        "-$5",
        "-inf",
        "+4930123456",
        "+1 (555) 010-4477",
        "+1.555.010.4477 x12",
        "@ann",
        "@ann_b@example.org",
        "@ann thanks!",
        "-",
        "---",
        "=",
        "a=b",
    ] {
        for safe in [None, Some("true")] {
            let written = exported("a.csv", &texts("note", &[text]), safe).unwrap();
            assert_eq!(written, format!("n,note\n-1,{text}\n"));
        }
    }
}

fn encoded(format: RowFormat, batches: &[RecordBatch]) -> Vec<u8> {
    let (mut bytes, style) = (Vec::new(), RowStyle::new(format, false, None));
    let mut writer = RowWriter::new(&mut bytes, style, &batches[0].schema()).unwrap();
    batches
        .iter()
        .for_each(|batch| writer.write(batch).unwrap());
    writer.finish().unwrap();
    bytes
}

#[test]
fn binary_formats_hold_every_batch_under_distinct_names() {
    let words: Vec<String> = (0..100_000)
        .map(|number| format!("word {number}"))
        .collect();
    let batch = texts("n", &Vec::from_iter(words.iter().map(String::as_str)));
    let batches = [
        batch.clone(),
        batch.slice(0, 0),
        batch.clone(),
        batch.slice(7, 1),
    ];
    let bytes = |format| Bytes::from(encoded(format, &batches));
    let files: [Vec<RecordBatch>; 3] = [
        ParquetRecordBatchReader::try_new(bytes(RowFormat::Parquet), 8192)
            .unwrap()
            .map(Result::unwrap)
            .collect(),
        FileReader::try_new(Cursor::new(bytes(RowFormat::Arrow)), None)
            .unwrap()
            .map(Result::unwrap)
            .collect(),
        StreamReader::try_new(Cursor::new(bytes(RowFormat::ArrowStream)), None)
            .unwrap()
            .map(Result::unwrap)
            .collect(),
    ];
    for read in files {
        assert_eq!(read[0].schema().field(1).name(), "n_1");
        let values = read.iter().flat_map(|batch| {
            (0..batch.num_rows()).map(|row| value_text(batch.column(1), row).unwrap())
        });
        assert!(values.eq(words.iter().chain(&words).chain([&words[7]]).cloned()));
    }
}

#[test]
fn arrow_output_holds_no_text_of_rows_that_were_left_out() {
    let batch = texts(
        "note",
        &["a secret that is long", "a greeting that is long"],
    )
    .slice(1, 1);
    assert!(!batch.column(1).as_string_view().data_buffers().is_empty());
    let bytes = encoded(RowFormat::Arrow, &[batch]);
    let holds = |word: &str| memchr::memmem::find(&bytes, word.as_bytes()).is_some();
    assert!(holds("greeting") && !holds("secret"));
}
