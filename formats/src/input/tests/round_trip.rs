//! What the output module writes reads back as the same values.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryViewArray, BooleanArray, Decimal128Array, Float32Array, Float64Array,
    Int64Array, ListArray, MapArray, RecordBatch, StringViewArray, StructArray, UInt64Array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::DataType;
use fastrand::Rng;
use upfuse_storage::ColumnType;
use upfuse_storage::testing::seeds;
use upfuse_storage::util::MICROS_PER_DAY;

use super::{file, rows_of, schema_of};
use crate::output::{OutputOptions, write_file};

const PIECES: [&str; 24] = [
    "", " ", ",", ";", "\t", "|", "\"", "\n", "\r", "\r\n", "\\N", "NA", "NULL", "\\", "007",
    "1,5", "é", "東", "\u{1a}", "\0", "=1", "a", "\u{feff}", "\u{a0}",
];

fn random_type(random: &mut Rng, depth: usize) -> ColumnType {
    use ColumnType::*;
    let decimal = Decimal {
        precision: 38,
        scale: random.u8(..=38),
    };
    let scalars = [
        Boolean, Int8, Int64, UInt64, Float32, Float64, decimal, String, String, String, Binary,
        Date, Timestamp, Time,
    ];
    match random.u8(..if depth < 2 { 12 } else { 8 }) {
        8 if depth == 0 => Json,
        9 => Array(Box::new(random_type(random, depth + 1))),
        10 => Map(
            Box::new(if random.bool() { String } else { Int64 }),
            Box::new(random_type(random, depth + 1)),
        ),
        11 => Tuple(
            ["a", "b"]
                .map(|name| (name.to_owned(), random_type(random, depth + 1)))
                .to_vec(),
        ),
        _ => random.choice(scalars).unwrap(),
    }
}

fn random_array(
    random: &mut Rng,
    column_type: &ColumnType,
    rows: usize,
    nullable: bool,
) -> ArrayRef {
    let valid: Vec<bool> = (0..rows).map(|_| !nullable || random.u8(..4) > 0).collect();
    let data_type = column_type.to_arrow();
    macro_rules! array {
        ($array:ty, $value:expr) => {
            valid
                .iter()
                .map(|valid| valid.then(|| $value))
                .collect::<$array>()
        };
    }
    let text = |random: &mut Rng| {
        (0..random.u8(..4))
            .map(|_| random.choice(PIECES).unwrap())
            .collect::<String>()
    };
    let offsets = OffsetBuffer::<i32>::from_lengths(
        valid
            .iter()
            .map(|&valid| if valid { random.usize(..3) } else { 0 }),
    );
    let (items, nulls) = (
        offsets[rows] as usize,
        Some(NullBuffer::from(valid.clone())),
    );
    let special = [0.0, -0.0, 1.234, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    let float = |random: &mut Rng, any: f64| {
        if random.bool() && any.is_finite() {
            any
        } else {
            random.choice(special).unwrap()
        }
    };
    let array: ArrayRef = match (column_type, data_type.clone()) {
        (ColumnType::Boolean, _) => Arc::new(array!(BooleanArray, random.bool())),
        (ColumnType::Int8, _) => Arc::new(array!(Int64Array, random.i8(..).into())),
        (ColumnType::UInt64, _) => Arc::new(array!(UInt64Array, random.u64(..))),
        (ColumnType::Float32, _) => Arc::new(array!(Float32Array, {
            let any = f32::from_bits(random.u32(..));
            float(random, any.into()) as f32
        })),
        (ColumnType::Float64, _) => Arc::new(array!(Float64Array, {
            let any = f64::from_bits(random.u64(..));
            float(random, any)
        })),
        (ColumnType::Decimal { .. }, _) => Arc::new(
            array!(
                Decimal128Array,
                random.i128(..) % 10i128.pow(random.u32(..=38))
            )
            .with_data_type(data_type.clone()),
        ),
        (ColumnType::String, _) => Arc::new(array!(StringViewArray, text(random))),
        (ColumnType::Json, _) => Arc::new(array!(
            StringViewArray,
            serde_json::json!([text(random), { "a": 1 }])[random.usize(..2)].to_string()
        )),
        (ColumnType::Binary, _) => Arc::new(array!(BinaryViewArray, text(random).into_bytes())),
        (ColumnType::Date, _) => cast(
            &array!(Int64Array, random.i64(-719_162..=2_932_896)),
            &DataType::Int32,
        )
        .unwrap(),
        (ColumnType::Timestamp, _) => Arc::new(array!(
            Int64Array,
            random.i64(-62_135_596_800_000_000..253_402_300_800_000_000)
        )),
        (ColumnType::Time, _) => Arc::new(array!(Int64Array, random.i64(0..MICROS_PER_DAY))),
        (ColumnType::Array(item), DataType::List(field)) => Arc::new(ListArray::new(
            field,
            offsets,
            random_array(random, item, items, true),
            nulls,
        )),
        (ColumnType::Map(key, value), DataType::Map(field, _)) => {
            let DataType::Struct(pair) = field.data_type().clone() else {
                unreachable!()
            };
            let entries = StructArray::new(
                pair,
                vec![
                    random_array(random, key, items, false),
                    random_array(random, value, items, true),
                ],
                None,
            );
            Arc::new(MapArray::new(field, offsets, entries, nulls, false))
        }
        (ColumnType::Tuple(types), DataType::Struct(fields)) => Arc::new(StructArray::new(
            fields,
            types
                .iter()
                .map(|(_, field)| random_array(random, field, rows, true))
                .collect(),
            nulls,
        )),
        _ => Arc::new(array!(Int64Array, random.i64(..) >> random.u32(..64))),
    };
    if *array.data_type() == data_type {
        array
    } else {
        cast(&array, &data_type).unwrap()
    }
}

#[test]
fn every_value_survives_every_format() {
    for seed in seeds(0..400) {
        let mut random = Rng::with_seed(seed);
        let names = ["id", "a,b", "Größe \"x\"", "d;e"];
        let columns: Vec<_> = names[..random.usize(1..=4)]
            .iter()
            .map(|&name| (name, random_type(&mut random, 0)))
            .collect();
        let rows = random.usize(..12);
        let arrays = columns
            .iter()
            .map(|(_, column_type)| random_array(&mut random, column_type, rows, true))
            .collect();
        let written = RecordBatch::try_new(Arc::new(schema_of(&columns)), arrays).unwrap();
        let name = random
            .choice([
                "a.csv",
                "a.csv",
                "a.csv",
                "a.tsv",
                "a.csv.gz",
                "a.jsonl",
                "a.json.zst",
                "a.parquet",
            ])
            .unwrap();

        let files = file(name, "").into_table(&columns);
        let mut options = OutputOptions::default();
        if name.contains("sv") {
            options.set("spreadsheet_safe", "false").unwrap();
        }
        let count = write_file(
            &files.paths[0],
            &options,
            written.schema(),
            &mut [Ok(written.clone())].into_iter(),
        );
        assert_eq!(count.unwrap(), rows as u64);
        let excerpt =
            String::from_utf8_lossy(&std::fs::read(&files.paths[0]).unwrap()).into_owned();
        let batches = files
            .batches()
            .unwrap_or_else(|error| panic!("seed {seed}: {error}\n{excerpt:?}"));
        assert_eq!(
            rows_of(&batches),
            rows_of(std::slice::from_ref(&written)),
            "seed {seed}: {excerpt:?}"
        );
        // Equal text is not enough: printing could lose the same digits both times.
        let read = concat_batches(&files.open().unwrap().schema(), &batches).unwrap();
        assert_eq!(read.columns(), written.columns(), "seed {seed}");
    }
}
