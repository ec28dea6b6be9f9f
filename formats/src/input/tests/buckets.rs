//! Files in a bucket, which here is a map that counts what is asked of it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use upfuse_storage::error::Detail;
use upfuse_storage::objects::{self, Depth, Object, ObjectUrl, Objects};
use upfuse_storage::testing::seeds;
use upfuse_storage::{Cancel, Error, ErrorKind, Result};

use super::folders::tree;
use super::{gzip, rows_of};
use crate::input::{Input, InputOptions, list_files};
use crate::output::write_atomically;

#[derive(Debug, Default)]
struct Bucket {
    root: String,
    /// Each with its version.
    objects: Mutex<BTreeMap<String, (Bytes, u64)>>,
    cost: Mutex<Cost>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Cost {
    /// Requests that are made at once count as one.
    waits: usize,
    requests: usize,
    listed: usize,
    bytes: u64,
}

impl Bucket {
    fn new() -> Arc<Self> {
        let root = format!("s3://b{:x}/", fastrand::u64(..));
        let url = ObjectUrl::parse(&root).unwrap().unwrap();
        let bucket = Arc::new(Self {
            root,
            ..Self::default()
        });
        objects::substitute(&url, bucket.clone());
        bucket
    }

    fn put(&self, key: &str, bytes: impl Into<Bytes>) {
        let mut objects = self.objects.lock().unwrap();
        objects.insert(key.into(), (bytes.into(), fastrand::u64(..)));
    }

    fn open(&self, pattern: &str) -> Result<Arc<Input>> {
        let patterns = [format!("{}{pattern}", self.root)];
        Input::open(&patterns, &InputOptions::default(), None).map(Arc::new)
    }

    fn listed(&self, pattern: &str) -> Result<Vec<String>> {
        let files = list_files(
            &[format!("{}{pattern}", self.root)],
            &InputOptions::default(),
        )?;
        Ok(files
            .iter()
            .map(|file| file.name.replace(&self.root, ""))
            .collect())
    }

    fn take_cost(&self) -> Cost {
        std::mem::take(&mut self.cost.lock().unwrap())
    }

    fn count(&self, requests: usize, listed: usize, bytes: u64) {
        let mut cost = self.cost.lock().unwrap();
        cost.waits += 1;
        cost.requests += requests;
        cost.listed += listed;
        cost.bytes += bytes;
    }
}

fn object(key: &str, (bytes, version): &(Bytes, u64)) -> Object {
    Object {
        key: key.into(),
        bytes: bytes.len() as u64,
        etag: Some(version.to_string()),
        ..Object::default()
    }
}

impl Objects for Bucket {
    fn find(&self, key: &str, _: &Cancel) -> Result<Option<Object>> {
        self.count(1, 0, 0);
        Ok(self
            .objects
            .lock()
            .unwrap()
            .get(key)
            .map(|it| object(key, it)))
    }

    fn list(&self, prefix: &str, depth: Depth, _: &Cancel) -> Result<Vec<Object>> {
        let objects = self.objects.lock().unwrap();
        let under = objects
            .range(prefix.to_owned()..)
            .take_while(|it| it.0.starts_with(prefix));
        let listed = under.map(|(key, stored)| match key[prefix.len()..].find('/') {
            Some(slash) if depth == Depth::Folder => {
                object(&key[..=prefix.len() + slash], &Default::default())
            }
            _ => object(key, stored),
        });
        let most = if depth == Depth::First { 1 } else { usize::MAX };
        let mut listed: Vec<_> = listed.take(most).collect();
        listed.dedup();
        self.count(1, listed.len(), 0);
        Ok(listed)
    }

    fn read(&self, wanted: &Object, ranges: &[Range<u64>], _: &Cancel) -> Result<Vec<Bytes>> {
        let stored = self.objects.lock().unwrap()[&wanted.key].clone();
        if object(&wanted.key, &stored) != *wanted {
            return Err(Error::new(ErrorKind::Io, "changed").with_detail(Detail::InputChanged));
        }
        self.count(
            ranges.len(),
            0,
            ranges.iter().map(|it| it.end - it.start).sum(),
        );
        let piece = |range: &Range<u64>| stored.0.slice(range.start as usize..range.end as usize);
        Ok(ranges.iter().map(piece).collect())
    }

    fn write(&self, key: &str, mut file: File, _: &Cancel) -> Result<()> {
        let mut bytes = Vec::new();
        file.rewind()
            .and_then(|()| file.read_to_end(&mut bytes))
            .unwrap();
        self.put(key, bytes);
        Ok(())
    }
}

/// Row `r` of column `c` is `r * columns + c`, stored in 8 bytes.
fn counting(rows: i64, columns: i64, group_rows: usize) -> Vec<u8> {
    let column = |c| {
        let values = Int64Array::from_iter_values((0..rows).map(|r| r * columns + c));
        (format!("c{c}"), Arc::new(values) as ArrayRef)
    };
    let batch = RecordBatch::try_from_iter((0..columns).map(column)).unwrap();
    let properties = WriterProperties::builder().set_dictionary_enabled(false);
    let properties = properties
        .set_max_row_group_row_count(Some(group_rows))
        .build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn values(input: &Arc<Input>, column: usize) -> Result<Vec<i64>> {
    let mut values = Vec::new();
    for batch in input.read_columns(Some(&[column])) {
        values.extend(batch?.column(0).as_primitive::<Int64Type>().values());
    }
    Ok(values)
}

#[test]
fn a_bucket_lists_as_a_disk_does() {
    let folders = [
        "", "a/", "a/b/", "ab/", "d=1/", "d=1/e=2/", "d=10/", "_tmp/", ".git/",
    ];
    let names = [
        "1.csv", "10.csv", "2.json", "_SUCCESS", ".x.crc", "a.csv", "[1].csv",
    ];
    let parts = [
        "*", "**", "a", "a*", "d=?", "d=1", "*.csv", "[12].*", "1.csv", "[1].csv", "",
    ];
    for seed in seeds(0..20) {
        let (mut random, bucket) = (fastrand::Rng::with_seed(seed), Bucket::new());
        let key = |_| {
            format!(
                "top/{}{}",
                random.choice(folders).unwrap(),
                random.choice(names).unwrap()
            )
        };
        let keys: Vec<_> = (0..20).map(key).collect();
        let files: Vec<(&str, &[u8])> = keys
            .iter()
            .map(|key| (key.as_str(), &b"n\n1\n"[..]))
            .collect();
        keys.iter().for_each(|key| bucket.put(key, "n\n1\n"));
        let disk = tree("", &files);
        for _ in 0..30 {
            let length = random.usize(1..4);
            let pattern: Vec<_> = (0..length).map(|_| random.choice(parts).unwrap()).collect();
            let pattern = format!("top/{}", pattern.join("/"))
                .replace("//", "/")
                .replace("//", "/");
            let on_disk = list_files(&[format!("{}{pattern}", disk.paths[0])], &disk.options);
            let on_disk = on_disk.unwrap_or_default().into_iter();
            let on_disk: Vec<_> = on_disk
                .map(|file| file.name.replace(&disk.paths[0], ""))
                .collect();
            assert_eq!(
                bucket.listed(&pattern).unwrap(),
                on_disk,
                "seed {seed}: {pattern}"
            );
        }
    }
}

#[test]
fn a_listing_costs_a_few_requests_and_each_key_once_however_many_folders_there_are() {
    for files in [300, 3000] {
        let bucket = Bucket::new();
        bucket.put("other/a.csv", "n\n1\n");
        for n in 0..files {
            bucket.put(&format!("in/day={}/part-{n}.csv", n / 3), "n\n1\n");
        }
        for pattern in ["in", "in/**/*.csv", "in/day=*/part-*.csv", "in/*"] {
            assert_eq!(bucket.listed(pattern).unwrap().len(), files);
            let cost = bucket.take_cost();
            assert!(
                cost.requests <= 4 && cost.listed <= files * 4 / 3 + 1,
                "{pattern}: {cost:?}"
            );
        }
        assert_eq!(bucket.listed("in/day=7/part-2*").unwrap().len(), 3);
        assert!(bucket.take_cost().listed <= 4);
    }
}

#[test]
fn markers_of_folders_and_keys_that_cannot_be_asked_for_do_not_mislead() {
    let bucket = Bucket::new();
    for marker in ["in", "in/", "in/day=1/", "in/day=1_$folder$"] {
        bucket.put(marker, "");
    }
    bucket.put("in/day=1/a.csv.gz", gzip(b"n\n1\n"));
    let batches: Result<Vec<_>> = bucket.open("in").unwrap().read_all().collect();
    assert_eq!(rows_of(&batches.unwrap()), ["1|1"]);
    assert_eq!(
        bucket.open("absent").unwrap_err().detail(),
        Some(Detail::InputFile)
    );
    bucket.put("in//b.csv", "n\n2\n");
    assert!(
        bucket
            .listed("in")
            .unwrap_err()
            .to_string()
            .contains("in//b.csv")
    );
    bucket.put("t/_delta_log/0.json", "{}");
    bucket.put("t/day=1/a.parquet", "x");
    for folder in ["t", "t/day=1"] {
        assert!(
            bucket
                .listed(folder)
                .unwrap_err()
                .to_string()
                .contains("Delta")
        );
    }
}

#[test]
fn parquet_is_read_by_the_ranges_of_the_columns_that_are_wanted() {
    const ROWS: i64 = 140_000;
    let (bucket, bytes) = (Bucket::new(), counting(ROWS, 10, 70_000));
    let size = bytes.len() as u64;
    bucket.put("a.parquet", bytes);
    let input = bucket.open("a.parquet").unwrap();
    let cost = bucket.take_cost();
    assert!(cost.waits == 2 && cost.bytes < 100_000, "{cost:?}");
    assert!(
        values(&input, 3)
            .unwrap()
            .into_iter()
            .eq((0..ROWS).map(|r| r * 10 + 3))
    );
    let cost = bucket.take_cost();
    assert!(cost.requests == 2 && cost.bytes < size / 9, "{cost:?}");
    let batches: Vec<_> = input.read_all().map(Result::unwrap).collect();
    let columns = batches.iter().flat_map(RecordBatch::columns);
    let sum: i64 = columns
        .flat_map(|it| it.as_primitive::<Int64Type>().values())
        .sum();
    assert_eq!(sum, (0..ROWS * 10).sum::<i64>());
    let cost = bucket.take_cost();
    assert!(
        (cost.waits, cost.requests) == (2, 4) && cost.bytes < size,
        "{cost:?}"
    );

    bucket.put("a.parquet", counting(ROWS, 10, 70_000));
    assert_eq!(
        values(&input, 0).unwrap_err().detail(),
        Some(Detail::InputChanged)
    );
}

#[test]
fn a_long_footer_and_a_row_group_larger_than_memory_allows_are_read() {
    let bucket = Bucket::new();
    bucket.put("groups", counting(150_000, 1, 100));
    assert!(
        values(&bucket.open("groups").unwrap(), 0)
            .unwrap()
            .into_iter()
            .eq(0..150_000)
    );
    // Its size, its ends, the rest of its footer, and three parts.
    assert_eq!(bucket.take_cost().waits, 6);
    bucket.put("large", counting(4_500_000, 1, usize::MAX));
    assert!(
        values(&bucket.open("large").unwrap(), 0)
            .unwrap()
            .into_iter()
            .eq(0..4_500_000)
    );
}

#[test]
fn text_is_fetched_once_and_a_small_file_in_one_request() {
    let bucket = Bucket::new();
    let padding = "x".repeat(10_000);
    let rows: String = (0..500).map(|n| format!("{n},{padding}\n")).collect();
    bucket.put("in/0.csv", format!("n,text\n{rows}"));
    for n in 1..40 {
        bucket.put(&format!("in/{n}.csv"), format!("n,text\n{},\n", 499 + n));
    }
    assert!(
        values(&bucket.open("in/*.csv").unwrap(), 0)
            .unwrap()
            .into_iter()
            .eq(0..539)
    );
    let cost = bucket.take_cost();
    assert!(
        cost.requests == 2 + 2 + 39 && cost.bytes < rows.len() as u64 + 1000,
        "{cost:?}"
    );
}

#[test]
fn a_write_that_fails_leaves_the_object_as_it_was() {
    let bucket = Bucket::new();
    let url = format!("{}a.csv", bucket.root);
    let write = |text: &str, outcome: Result<()>| {
        write_atomically(&url, |file| {
            std::io::Write::write_all(file, text.as_bytes()).unwrap();
            outcome
        })
    };
    write("n\n1\n", Ok(())).unwrap();
    write("n\n2\n", Err(Error::new(ErrorKind::Invalid, "no"))).unwrap_err();
    assert_eq!(values(&bucket.open("a.csv").unwrap(), 0).unwrap(), [1]);
    write_atomically(&bucket.root, |_| Ok(())).unwrap_err();
}
