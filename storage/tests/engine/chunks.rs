//! Rows in and out as `arrow2` chunks.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use upfuse_storage::chunks::arrow2::array::*;
use upfuse_storage::chunks::arrow2::datatypes::{DataType, Field, Schema, TimeUnit};
use upfuse_storage::chunks::{Chunk, from_batch, to_batch};
use upfuse_storage::{ColumnDefinition, ColumnType, Database, TableDefinition};

fn named(arrays: Vec<Box<dyn Array>>) -> (Schema, Chunk) {
    let field = |(position, array): (usize, &Box<dyn Array>)| {
        Field::new(format!("c{position}"), array.data_type().clone(), true)
    };
    let fields: Vec<_> = arrays.iter().enumerate().map(field).collect();
    (fields.into(), Chunk::new(arrays))
}

#[test]
fn values_are_shared_and_not_copied() {
    let (numbers, words) = (
        Int64Array::from_slice([1, 2, 3]),
        Utf8Array::<i32>::from_slice(["a", "b", "c"]),
    );
    let addresses = (numbers.values().as_ptr(), words.values().as_ptr());
    let (schema, chunk) = named(vec![numbers.boxed(), words.boxed()]);
    let batch = to_batch(&schema, &chunk).unwrap();
    drop(chunk);
    let numbers = batch.column(0).as_primitive::<Int64Type>().values();
    let words = batch.column(1).as_string::<i32>().values();
    assert_eq!((numbers.as_ptr(), words.as_ptr()), addresses);

    let (_, back) = from_batch(&batch).unwrap();
    drop(batch);
    let numbers: &Int64Array = back[0].as_any().downcast_ref().unwrap();
    assert_eq!(numbers.values().as_ptr(), addresses.0);
    assert_eq!(numbers.values().as_slice(), [1, 2, 3]);
}

#[test]
fn slices_of_every_kind_of_column_come_back_as_they_went_in() {
    let mut lists = MutableListArray::<i32, MutableUtf8Array<i64>>::new();
    let items = [
        Some(vec![Some("x")]),
        None,
        Some(vec![]),
        Some(vec![Some("y"), None]),
    ];
    lists.try_extend(items).unwrap();
    let long = "a text that is too long to lie inside a view";
    let (decimal, micros) = (
        DataType::Decimal(30, 2),
        DataType::Timestamp(TimeUnit::Microsecond, None),
    );
    let columns = [
        (
            ColumnType::Int32,
            Int32Array::from_slice([0, 1, 2, 3]).boxed(),
        ),
        (
            ColumnType::Boolean,
            BooleanArray::from([None, Some(true), None, Some(false)]).boxed(),
        ),
        (
            ColumnType::UInt64,
            UInt64Array::from([None, Some(u64::MAX), Some(0), None]).boxed(),
        ),
        (
            ColumnType::Float64,
            Float64Array::from([None, None, Some(-1.5), Some(1e300)]).boxed(),
        ),
        (
            ColumnType::String,
            Utf8Array::<i64>::from([Some("-"), Some(long), None, Some("")]).boxed(),
        ),
        (
            ColumnType::Binary,
            BinaryArray::<i64>::from([None, Some([255]), None, Some([0])]).boxed(),
        ),
        (
            ColumnType::Date,
            Int32Array::from_slice([0, -1, 20_000, 7])
                .to(DataType::Date32)
                .boxed(),
        ),
        (
            ColumnType::Timestamp,
            Int64Array::from_slice([0, -1, 59_999_999, 7])
                .to(micros)
                .boxed(),
        ),
        (
            ColumnType::Decimal {
                precision: 30,
                scale: 2,
            },
            Int128Array::from([Some(1), Some(-(10i128.pow(29))), None, Some(5)])
                .to(decimal)
                .boxed(),
        ),
        (
            ColumnType::Array(Box::new(ColumnType::String)),
            ListArray::from(lists).boxed(),
        ),
    ];
    let (types, arrays): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let (schema, chunk) = named(arrays.iter().map(|array| array.sliced(1, 3)).collect());
    let columns = schema.fields.iter().zip(types);
    let columns =
        columns.map(|(field, column_type)| ColumnDefinition::new(&field.name, column_type));
    let definition = TableDefinition::new(columns.collect()).with_primary_key(&["c0"]);
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open(folder.path().to_str().unwrap()).unwrap();
    let table = database.create_table("t", &definition).unwrap();

    table.replace(&[], [to_batch(&schema, &chunk)]).unwrap();
    let again = table.replace(&[], [to_batch(&schema, &chunk)]).unwrap();
    assert_eq!((again.rows_replaced, again.rows_added), (3, 0));
    let batch = table.scan().unwrap().next().unwrap().unwrap();
    assert_eq!(from_batch(&batch).unwrap().1, chunk);
    let tail = chunk.iter().map(|array| array.sliced(1, 2)).collect();
    assert_eq!(from_batch(&batch.slice(1, 2)).unwrap().1, Chunk::new(tail));
}

#[test]
fn a_schema_of_another_width_is_refused() {
    let (_, chunk) = named(vec![Int64Array::from_slice([1]).boxed()]);
    let error = to_batch(&Schema::default(), &chunk).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the schema has 0 columns, and the chunk has 1"
    );
}
