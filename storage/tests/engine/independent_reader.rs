//! Blocks as `parquet2` reads them. It shares no code with the `parquet` crate, which wrote them.

use std::collections::HashSet;
use std::fs::File;
use std::sync::Arc;

use arrow::array::*;
use parquet2::encoding::hybrid_rle::HybridRleDecoder;
use parquet2::encoding::{Encoding, delta_bitpacked};
use parquet2::metadata::ColumnChunkMetaData;
use parquet2::page::{DataPage, Page, split_buffer};
use parquet2::read::{decompress, get_page_iterator, read_metadata};
use parquet2::schema::types::PhysicalType;
use parquet2::statistics::serialize_statistics;
use upfuse_storage::{ColumnDefinition, ColumnType, Database, Error, TableDefinition};

/// A value in Parquet's physical types, ordered as its column's statistics are.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
enum Cell {
    Integer(i128),
    Float(f64),
    Bytes(Vec<u8>),
}

fn from_plain(kind: PhysicalType, bytes: &[u8]) -> Cell {
    match kind {
        PhysicalType::Boolean => Cell::Integer(bytes[0].into()),
        PhysicalType::Int32 => Cell::Integer(i32::from_le_bytes(bytes.try_into().unwrap()).into()),
        PhysicalType::Int64 => Cell::Integer(i64::from_le_bytes(bytes.try_into().unwrap()).into()),
        PhysicalType::Double => Cell::Float(f64::from_le_bytes(bytes.try_into().unwrap())),
        PhysicalType::FixedLenByteArray(_) => {
            let sign = i128::from(bytes[0] as i8 >> 7);
            Cell::Integer(
                bytes
                    .iter()
                    .fold(sign, |sum, &byte| sum << 8 | i128::from(byte)),
            )
        }
        _ => Cell::Bytes(bytes.to_vec()),
    }
}

fn plain(kind: PhysicalType, mut bytes: &[u8], count: usize) -> Vec<Cell> {
    let cell = |row: usize| {
        let width = match kind {
            PhysicalType::Boolean => {
                return Cell::Integer((bytes[row / 8] >> (row % 8) & 1).into());
            }
            PhysicalType::Int32 => 4,
            PhysicalType::Int64 | PhysicalType::Double => 8,
            PhysicalType::FixedLenByteArray(width) => width,
            _ => u32::from_le_bytes(bytes.split_off(..4).unwrap().try_into().unwrap()) as usize,
        };
        from_plain(kind, bytes.split_off(..width).unwrap())
    };
    (0..count).map(cell).collect()
}

/// Takes a run of delta-packed integers off the front of `bytes`.
fn deltas(bytes: &mut &[u8]) -> Vec<i64> {
    let mut decoder = delta_bitpacked::Decoder::try_new(bytes).unwrap();
    let values = decoder.by_ref().map(Result::unwrap).collect();
    *bytes = &bytes[decoder.consumed_bytes()..];
    values
}

fn page_cells(page: &DataPage, dictionary: &[Cell]) -> Vec<Option<Cell>> {
    let kind = page.descriptor.primitive_type.physical_type;
    let (_, levels, mut bytes) = split_buffer(page).unwrap();
    let run_lengths = |bytes, bits, count| {
        let decoder = HybridRleDecoder::try_new(bytes, bits, count).unwrap();
        decoder.map(|value| value.unwrap() as usize)
    };
    let is_set: Vec<_> = match page.descriptor.max_def_level {
        0 => vec![1; page.num_values()],
        _ => run_lengths(levels, 1, page.num_values()).collect(),
    };
    let count = is_set.iter().sum();
    let values: Vec<_> = match page.encoding() {
        Encoding::Plain => plain(kind, bytes, count),
        Encoding::RleDictionary => run_lengths(&bytes[1..], bytes[0].into(), count)
            .map(|entry| dictionary[entry].clone())
            .collect(),
        Encoding::DeltaBinaryPacked => {
            let wrapped = |value: i64| match kind {
                PhysicalType::Int32 => Cell::Integer((value as i32).into()),
                _ => Cell::Integer(value.into()),
            };
            deltas(&mut bytes).into_iter().map(wrapped).collect()
        }
        encoding => {
            let shared = match encoding {
                Encoding::DeltaByteArray => deltas(&mut bytes),
                Encoding::DeltaLengthByteArray => vec![0; count],
                other => panic!("the encoding {other:?} is new"),
            };
            let (lengths, mut value) = (deltas(&mut bytes), Vec::new());
            let next = |(shared, length): (i64, i64)| {
                value.truncate(shared as usize);
                value.extend(bytes.split_off(..length as usize).unwrap());
                Cell::Bytes(value.clone())
            };
            shared.into_iter().zip(lengths).map(next).collect()
        }
    };
    let mut values = values.into_iter();
    let cell = |&level| (level == 1).then(|| values.next().unwrap());
    is_set.iter().map(cell).collect()
}

fn column_cells(
    file: &mut File,
    chunk: &ColumnChunkMetaData,
    encodings: &mut HashSet<Encoding>,
) -> Vec<Option<Cell>> {
    let (mut cells, mut dictionary) = (Vec::new(), Vec::new());
    for page in get_page_iterator(chunk, file, None, Vec::new(), 1 << 30).unwrap() {
        match decompress(page.unwrap(), &mut Vec::new()).unwrap() {
            Page::Dict(page) => {
                dictionary = plain(chunk.physical_type(), &page.buffer, page.num_values)
            }
            Page::Data(page) => {
                encodings.insert(page.encoding());
                cells.extend(page_cells(&page, &dictionary));
            }
        }
    }
    cells
}

/// Columns that between them take every encoding, as arrays and as the cells to expect.
fn sample(rows: usize) -> Vec<(ArrayRef, Vec<Option<Cell>>)> {
    let mut random = fastrand::Rng::with_seed(9);
    let mut numbers = |value: &dyn Fn(i64, i64) -> i64| -> Vec<Option<i64>> {
        let cell = |row| (random.u8(..9) > 0).then(|| value(row, random.i64(-99_999..99_999)));
        (0..rows as i64).map(cell).collect()
    };
    fn column<T: Clone, A: Array + FromIterator<Option<T>> + 'static>(
        numbers: Vec<Option<i64>>,
        value: impl Fn(i64) -> T,
        cell: impl Fn(T) -> Cell,
        typed: impl Fn(A) -> A,
    ) -> (ArrayRef, Vec<Option<Cell>>) {
        let values: Vec<_> = numbers
            .into_iter()
            .map(|number| number.map(&value))
            .collect();
        let array = Arc::new(typed(values.iter().cloned().collect()));
        (
            array,
            values.into_iter().map(|value| value.map(&cell)).collect(),
        )
    }
    fn integer(value: impl Into<i128>) -> Cell {
        Cell::Integer(value.into())
    }
    let text = |value: String| Cell::Bytes(value.into());
    let decimal = |array: Decimal128Array| array.with_precision_and_scale(30, 2).unwrap();
    let any = |_, random| random;
    use std::convert::identity as same;
    vec![
        column(
            (0..rows as i64).map(Some).collect(),
            same,
            integer,
            same::<Int64Array>,
        ),
        column(numbers(&any), |n| n as i32, integer, same::<Int32Array>),
        column(numbers(&any), |n| n > 0, integer, same::<BooleanArray>),
        column(
            numbers(&any),
            |n| n as f64 / 7.0,
            Cell::Float,
            same::<Float64Array>,
        ),
        column(numbers(&any), |n| i128::from(n) << 70, integer, decimal),
        column(numbers(&any), |n| n as i32, integer, same::<Date32Array>),
        column(
            numbers(&|row, _| row * 59_999_999),
            same,
            integer,
            same::<TimestampMicrosecondArray>,
        ),
        column(
            numbers(&any),
            |n| format!("ü{}", n % 3),
            text,
            same::<StringArray>,
        ),
        column(
            numbers(&any),
            |n| format!("{n:x}{n}"),
            text,
            same::<StringArray>,
        ),
        column(
            numbers(&|row, _| row),
            |n| format!("{n:09}{}", "é".repeat(70)),
            text,
            same::<StringArray>,
        ),
    ]
}

#[test]
fn parquet2_reads_the_same_values_and_sound_statistics() {
    let mut encodings = HashSet::new();
    for rows in [3, 10_000] {
        let (arrays, expected): (Vec<_>, Vec<_>) = sample(rows).into_iter().unzip();
        let named = (0..)
            .zip(arrays)
            .map(|(number, array)| (format!("c{number}"), array));
        let batch = RecordBatch::try_from_iter(named).unwrap();
        let columns = batch.schema_ref().fields().iter().map(|field| {
            ColumnDefinition::new(
                field.name(),
                ColumnType::from_arrow(field.data_type()).unwrap(),
            )
        });
        let mut definition = TableDefinition::new(columns.collect()).with_primary_key(&["c0"]);
        // So that even a tiny block gets a file.
        definition.row_per_block = Some(rows as u32);
        let folder = tempfile::tempdir().unwrap();
        let database = Database::open(folder.path().to_str().unwrap()).unwrap();
        let table = database.create_table("t", &definition).unwrap();
        table.insert([Ok::<_, Error>(batch)]).unwrap();
        let blocks = database
            .begin()
            .unwrap()
            .table(table.name())
            .unwrap()
            .blocks()
            .unwrap();
        let mut file = File::open(folder.path().join(&blocks[0].name)).unwrap();

        let metadata = read_metadata(&mut file).unwrap();
        assert_eq!((metadata.num_rows, metadata.row_groups.len()), (rows, 1));
        let chunks = metadata.row_groups[0].columns();
        assert_eq!(chunks.len(), expected.len());
        for (number, (chunk, expected)) in chunks.iter().zip(expected).enumerate() {
            assert!(
                column_cells(&mut file, chunk, &mut encodings) == expected,
                "column {number}"
            );
            let Some(statistics) = chunk.statistics() else {
                assert_eq!(
                    (rows, number),
                    (3, 9),
                    "only long text in a tiny block has none"
                );
                continue;
            };
            let statistics = serialize_statistics(&*statistics.unwrap());
            let mut values: Vec<_> = expected.into_iter().flatten().collect();
            assert_eq!(statistics.null_count, Some((rows - values.len()) as i64));
            values.sort_by(|left, right| left.partial_cmp(right).unwrap());
            let [low, high] = [statistics.min_value, statistics.max_value]
                .map(|bytes| from_plain(chunk.physical_type(), &bytes.unwrap()));
            let (least, greatest) = (&values[0], &values[values.len() - 1]);
            match least {
                // Long text is cut short, so its bounds may only be wider.
                Cell::Bytes(text) if text.len() > 64 => assert!(low <= *least && *greatest <= high),
                _ => assert_eq!((&low, &high), (least, greatest), "column {number}"),
            }
        }
    }
    assert_eq!(encodings.len(), 5, "{encodings:?}");
}
