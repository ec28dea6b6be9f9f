//! The interface for programs without SQL, and the files that it leaves.

use std::sync::Arc;

use arrow::array::*;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use upfuse_storage::types::conform;
use upfuse_storage::*;

use crate::setup::{Fixture, batch};

#[test]
fn columns_match_by_name_and_those_left_out_get_their_default() {
    let fixture = Fixture::new(ColumnType::Int64, |table| {
        table.columns[1].default_value = Some(Arc::new(Int8Array::from(vec![7])))
    });
    let only = |name, id: i32| {
        RecordBatch::try_from_iter([(name, Arc::new(Int32Array::from(vec![id])) as ArrayRef)])
    };
    fixture.table.replace(&[], [only("ID", 1)]).unwrap();
    assert_eq!(fixture.sum_of_n(), 7);
    let unknown = fixture.table.replace(&[], [only("other", 1)]).unwrap_err();
    assert_eq!(unknown.to_string(), "table t has no column other");
    let no_key = fixture.table.replace(&[], [only("n", 1)]).unwrap_err();
    assert_eq!(
        no_key.to_string(),
        "column id of table t is NOT NULL, but has NULL in input row 1"
    );
}

#[test]
fn an_empty_or_failing_input_commits_nothing() {
    let fixture = Fixture::new(ColumnType::Int64, |_| {});
    fixture.upsert(0..10, 1);
    let commit = fixture.state().info().commit;
    fixture.upsert([], 1);
    let failing = [
        batch(0..5, 2),
        Err(Error::new(ErrorKind::Io, "the source broke")),
    ];
    assert_eq!(
        fixture.table.replace(&[], failing).unwrap_err().to_string(),
        "the source broke"
    );
    assert_eq!(
        (fixture.state().info().commit, fixture.sum_of_n()),
        (commit, 10)
    );
}

#[test]
fn a_scan_keeps_its_snapshot_through_writes_and_vacuum() {
    let fixture = Fixture::new(ColumnType::Int64, |table| table.row_per_block = Some(10));
    fixture.upsert(0..30, 1);
    let scan = fixture.table.scan_columns(&["n"]).unwrap();
    fixture.upsert(0..30, 2);
    fixture
        .database
        .remove_history(std::time::Duration::from_micros(1))
        .unwrap();
    let ones = Int64Array::from_value(1, 10);
    assert_eq!(
        scan.filter(|batch| batch.as_ref().unwrap().column(0).as_ref() == &ones)
            .count(),
        3
    );
    assert!(
        fixture
            .database
            .remove_history(std::time::Duration::ZERO)
            .unwrap()
            > 0
    );
}

#[test]
fn a_block_is_plain_parquet_with_field_ids() {
    let fixture = Fixture::new(ColumnType::String, |table| table.row_per_block = Some(10));
    fixture.upsert([3, 1, 2], 5);
    let file = std::fs::File::open(
        fixture
            .folder
            .path()
            .join(&fixture.state().blocks().unwrap()[0].name),
    );
    let read = ParquetRecordBatchReaderBuilder::try_new(file.unwrap())
        .unwrap()
        .build()
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    assert_eq!(
        read.column(0).as_ref(),
        &StringArray::from(vec!["1", "2", "3"])
    );
    assert_eq!(read.schema().field(1).metadata()["PARQUET:field_id"], "2");
}

#[test]
fn values_are_converted_exactly_or_refused_by_name() {
    let text = |value: &str| Arc::new(StringArray::from(vec![value])) as ArrayRef;
    let money = ColumnType::Decimal {
        precision: 5,
        scale: 2,
    };
    let cases: [(ArrayRef, ColumnType, Option<&str>); 19] = [
        (text("9007199254740993"), ColumnType::Float64, None),
        (text("16777217"), ColumnType::Float32, None),
        (text("0.1"), ColumnType::Float32, Some("0.1")),
        (text("1.50"), money.clone(), Some("1.50")),
        (text("1.505"), money.clone(), None),
        (text("1000"), money.clone(), None),
        (Arc::new(Float64Array::from(vec![1.1])), money, Some("1.10")),
        (
            Arc::new(Float64Array::from(vec![-0.0])),
            ColumnType::Int8,
            Some("0"),
        ),
        (
            Arc::new(Float64Array::from(vec![1.5])),
            ColumnType::Int8,
            None,
        ),
        (
            Arc::new(Float64Array::from(vec![1e300])),
            ColumnType::Float32,
            None,
        ),
        (
            Arc::new(Int64Array::from(vec![300])),
            ColumnType::UInt8,
            None,
        ),
        (
            Arc::new(Int64Array::from(vec![(1 << 53) + 1])),
            ColumnType::Float64,
            None,
        ),
        (
            text("2024-01-31 00:00:00"),
            ColumnType::Date,
            Some("2024-01-31"),
        ),
        (text("2024-01-31 10:00:00"), ColumnType::Date, None),
        (
            text("9999-12-31 23:59:59.999999"),
            ColumnType::Timestamp,
            Some("9999-12-31T23:59:59.999999"),
        ),
        (
            text("2024-01-31 10:00:00.1234567"),
            ColumnType::Timestamp,
            None,
        ),
        (
            Arc::new(TimestampNanosecondArray::from(vec![1001])),
            ColumnType::Timestamp,
            None,
        ),
        (
            Arc::new(TimestampSecondArray::from(vec![60]).with_timezone("+02:00")),
            ColumnType::Timestamp,
            Some("1970-01-01T00:01:00"),
        ),
        (
            Arc::new(TimestampMicrosecondArray::from(vec![i64::MAX])),
            ColumnType::Timestamp,
            None,
        ),
    ];
    for (given, column_type, expected) in cases {
        match (conform(&given, "c", &column_type), expected) {
            (Ok(value), Some(expected)) => assert_eq!(
                arrow::util::display::array_value_to_string(&value, 0).unwrap(),
                expected
            ),
            (Err(error), None) => assert!(
                error.to_string().contains("does not fit column c"),
                "{error}"
            ),
            (result, _) => panic!("{given:?} as {column_type} gave {result:?}"),
        }
    }
}

#[test]
fn a_cluster_expression_in_sql_refuses_writes_without_a_compiler() {
    struct FirstColumn;
    impl options::ExpressionCompiler for FirstColumn {
        fn compile(&self, _: &str, _: &arrow::datatypes::SchemaRef) -> Result<options::Expression> {
            Ok(Arc::new(|rows| Ok(rows.column(0).clone())))
        }
    }
    let mut options = Options::default();
    options.compiler = Some(Arc::new(FirstColumn));
    let mut fixture = Fixture::with_options(ColumnType::Int64, options, |table| {
        table.cluster_by = vec![ClusterTerm::Sql {
            text: "n + 0".into(),
            columns: vec!["n".into()],
            result: ColumnType::Int64,
        }];
    });
    fixture.upsert(0..3, 1);
    fixture.upsert(3..6, 1);

    fixture.reopen();
    let table = &fixture.table;
    for refused in [
        table.insert([batch(6..9, 1)]).map(drop),
        table.replace(&[], [batch(0..3, 2)]).map(drop),
        table.prepare_replace(&[], [batch(0..3, 2)]).map(drop),
        table.compact(),
    ] {
        let error = refused.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("clustered by n + 0"), "{error}");
    }
    assert_eq!(fixture.sum_of_n(), 6);
    crate::setup::assert_checks_pass(&fixture.database);
}
