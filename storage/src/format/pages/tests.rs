//! Our pages against the library's reader, and their statistics against its writer's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Decimal128Array, Int64Array, RecordBatch, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use bytes::Bytes;
use fastrand::Rng;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::Encoding;
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::sorted_text::SortedText;
use super::values::Values;
use crate::format::ZONE_ROWS;
use crate::format::encodings::Profile;
use crate::keys::Value;
use crate::pool::Pool;
use crate::util::value_bytes;

/// Numbers of any width, in runs, from few values or many, with NULLs scattered or in stretches.
fn numbers(random: &mut Rng) -> Vec<Option<i64>> {
    let rows = [1, 2, 33, 257, 4096, 4097, 9000][random.usize(0..7)];
    let (shift, run) = (random.u32(0..64), [1, 1, 7, 100][random.usize(0..4)]);
    let distinct = [1, 6, 700, rows][random.usize(0..4)];
    let mut pool: Vec<_> = (0..distinct).map(|_| random.i64(..) >> shift).collect();
    if random.u8(0..8) == 0 {
        pool.extend([i64::MIN, i64::MAX, i32::MIN.into(), i32::MAX.into()]);
    }
    let mut values = Vec::new();
    while values.len() < rows {
        let value = Some(pool[random.usize(0..pool.len())]);
        values.extend(std::iter::repeat_n(value, random.usize(1..=run)));
    }
    values.truncate(rows);
    if random.u8(0..3) == 0 {
        values.sort_unstable();
    }
    match random.u8(0..4) {
        0 => values
            .iter_mut()
            .for_each(|it| *it = it.filter(|_| random.bool())),
        1 => values[..random.usize(0..=rows)].fill(None),
        _ => {}
    }
    values
}

fn column(random: &mut Rng) -> ArrayRef {
    let numbers = numbers(random).into_iter();
    let within =
        |bits: u32| Int64Array::from_iter(numbers.clone().map(|it| Some(it? << bits >> bits)));
    let decimals = |digits: u8| {
        let values = numbers
            .clone()
            .map(|it| Some(i128::from(it?) % 10i128.pow(digits.into())));
        Arc::new(
            Decimal128Array::from_iter(values)
                .with_precision_and_scale(digits, 0)
                .unwrap(),
        )
    };
    let array: ArrayRef = match random.u8(0..10) {
        0 => cast(&within(56), &DataType::Int8).unwrap(),
        1 => cast(&within(32), &DataType::Int32).unwrap(),
        2 => cast(&within(48), &DataType::UInt16).unwrap(),
        3 => cast(
            &within(0),
            &DataType::Timestamp(TimeUnit::Microsecond, None),
        )
        .unwrap(),
        4 => decimals(random.u8(1..=18)),
        5 => Arc::new(within(0)),
        6 | 7 => {
            let text = |row: usize, it: i64| format!("é{:06}{it}", row * 3 / 2);
            let text = numbers.enumerate().map(|(row, it)| Some(text(row, it?)));
            Arc::new(StringViewArray::from_iter(text))
        }
        _ => {
            let text = |it: i64| it.to_string().repeat(it.unsigned_abs() as usize % 3);
            Arc::new(StringViewArray::from_iter(numbers.map(|it| it.map(text))))
        }
    };
    array.slice(array.len() / 100, array.len() - array.len() / 100)
}

/// The values, then the bounds and NULL counts of the column, then those of its pages if any.
fn read(file: Vec<u8>, schema: &Arc<Schema>) -> Vec<ArrayRef> {
    let options = ArrowReaderOptions::new()
        .with_schema(schema.clone())
        .with_page_index_policy(PageIndexPolicy::Optional);
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(Bytes::from(file), options);
    let reader = reader.unwrap().with_batch_size(1 << 20);
    let metadata = reader.metadata().clone();
    let values = reader.build().unwrap().next().unwrap().unwrap();
    let descriptor = metadata.file_metadata().schema_descr();
    let converter = StatisticsConverter::try_new("c", schema, descriptor).unwrap();
    let groups = || metadata.row_groups().iter();
    let mut found = vec![
        values.column(0).clone(),
        converter.row_group_mins(groups()).unwrap(),
        converter.row_group_maxes(groups()).unwrap(),
        Arc::new(converter.row_group_null_counts(groups()).unwrap()),
    ];
    if metadata
        .row_group(0)
        .column(0)
        .column_index_offset()
        .is_some()
    {
        let index = metadata.page_index().unwrap().as_ref();
        found.push(converter.data_page_mins(index, [&0]).unwrap());
        found.push(converter.data_page_maxes(index, [&0]).unwrap());
        found.push(Arc::new(
            converter.data_page_null_counts(index, [&0]).unwrap(),
        ));
    }
    found
}

#[test]
fn pages_read_back_with_the_values_and_statistics_of_the_library() {
    let mut encodings = Vec::new();
    let seeds = crate::testing::seeds(0..250);
    let is_broad = seeds.clone().count() >= 250;
    for seed in seeds {
        let mut random = Rng::with_seed(seed);
        let array = column(&mut random);
        let is_nullable = array.null_count() > 0 || random.bool();
        let field = Field::new("c", array.data_type().clone(), is_nullable);
        let schema = Arc::new(Schema::new(vec![field]));
        let descriptor = ArrowSchemaConverter::new().convert(&schema).unwrap();

        let profile = Profile::of(&array, value_bytes(&array)).unwrap();
        let chunk = super::encode(&array, &descriptor.column(0), profile, &Pool::Shared);
        let chunk = chunk.unwrap().unwrap();
        assert_eq!(chunk.range, Value::range(&array), "seed {seed}");
        encodings.extend(chunk.closed.metadata.encodings());
        let root = descriptor.root_schema_ptr();
        let mut ours = SerializedFileWriter::new(Vec::new(), root, Arc::default()).unwrap();
        let mut group = ours.next_row_group().unwrap();
        group.append_column(&chunk.bytes, chunk.closed).unwrap();
        group.close().unwrap();

        let properties = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_data_page_row_count_limit(ZONE_ROWS as usize)
            .set_write_batch_size(ZONE_ROWS as usize);
        let theirs = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build()));
        let mut theirs = theirs.unwrap();
        let batch = RecordBatch::try_new(schema.clone(), vec![array]).unwrap();
        theirs.write(&batch).unwrap();

        let ours = read(ours.into_inner().unwrap(), &schema);
        let theirs = read(theirs.into_inner().unwrap(), &schema);
        assert!(ours == theirs[..ours.len()], "seed {seed}");
    }
    for encoding in [
        Encoding::RLE_DICTIONARY,
        Encoding::DELTA_BINARY_PACKED,
        Encoding::DELTA_BYTE_ARRAY,
        Encoding::DELTA_LENGTH_BYTE_ARRAY,
    ] {
        assert!(!is_broad || encodings.contains(&encoding), "{encoding}");
    }
}

#[test]
fn a_column_with_more_values_than_its_sample_showed_gets_no_dictionary() {
    let text = |value: fn(usize) -> usize| -> ArrayRef {
        let values = (0..5000).map(|row| format!("value number {}", value(row)));
        Arc::new(StringViewArray::from_iter_values(values))
    };
    let (few, many) = (text(|row| row * 7 % 5), text(|row| row * 7 % 5000));
    let schema = Schema::new(vec![Field::new("c", DataType::Utf8View, false)]);
    let column = ArrowSchemaConverter::new()
        .convert(&schema)
        .unwrap()
        .column(0);
    let profile = Profile::of(&few, value_bytes(&few)).unwrap();
    let has_dictionary = |array| {
        let chunk = super::encode(array, &column, profile, &Pool::Inline);
        let metadata = chunk.unwrap().unwrap().closed.metadata;
        metadata.dictionary_page_offset().is_some()
    };
    assert!(has_dictionary(&few));
    assert!(!has_dictionary(&many));
}

#[test]
fn a_page_of_sorted_text_reads_back_and_a_damaged_one_does_not_panic() {
    for seed in crate::testing::seeds(0..200) {
        let mut random = Rng::with_seed(seed);
        let (stem, longest) = ("s".repeat(random.usize(0..50)), random.usize(1..80));
        let longest = [longest, 400][usize::from(seed % 10 == 0)];
        let shortest = [0, longest - 1][random.usize(0..2)];
        let mut text: Vec<String> = (0..random.usize(1..300))
            .map(|_| {
                let tail = (0..random.usize(shortest..longest)).map(|_| random.char('a'..='c'));
                stem.chars().chain(tail).collect()
            })
            .collect();
        text.sort();
        let expected = StringViewArray::from_iter_values(&text).to_binary_view();
        let mut page = Vec::new();
        Values::Bytes(expected).put(0..text.len(), Encoding::DELTA_BYTE_ARRAY, &mut page);
        let decoded = |page: &[u8]| {
            let values = SortedText::decode(page, text.len(), false)?;
            let value = |row| String::from_utf8_lossy(values.value(row)).into_owned();
            Some((0..text.len()).map(value).collect::<Vec<_>>())
        };
        assert_eq!(decoded(&page).as_ref(), Some(&text), "seed {seed}");

        assert_eq!(decoded(&page[..random.usize(0..page.len())]), None);
        let position = random.usize(0..page.len().min(100));
        page[position] = random.u8(..);
        decoded(&page);
    }
}
