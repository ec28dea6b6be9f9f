//! Folders, globs and `name=value` folders on a disk.

use std::fs;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;
use upfuse_storage::ColumnType;
use upfuse_storage::error::Detail;

use super::{Files, gzip, rows_of};
use crate::input::{Input, InputOptions, list_files, natural_order, partition_values};

/// These files, of which `pattern` is read.
pub(super) fn tree(pattern: &str, files: &[(&str, &[u8])]) -> Files {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    let files = Files {
        folder,
        paths: Vec::new(),
        options: InputOptions::default(),
        target: None,
    };
    files.reading(pattern)
}

/// Files that each hold the column `n` with their number.
fn numbered(pattern: &str, names: &[&str]) -> Files {
    let contents: Vec<_> = (0..names.len()).map(|n| format!("n\n{n}\n")).collect();
    let files = names
        .iter()
        .copied()
        .zip(contents.iter().map(String::as_bytes));
    tree(pattern, &files.collect::<Vec<_>>())
}

impl Files {
    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.path().display())
    }

    fn reading(mut self, pattern: &str) -> Self {
        self.paths = vec![self.path(pattern)];
        self
    }

    fn listed(&self, pattern: &str) -> Vec<String> {
        let files = list_files(&[self.path(pattern)], &self.options).unwrap();
        let names = files
            .iter()
            .map(|file| file.name.replace(&self.path(""), ""));
        names.collect()
    }

    fn listing_notes(&mut self, pattern: &str) -> String {
        let notes = Arc::new(Mutex::new(String::new()));
        let sink = notes.clone();
        self.options.notes = Some(Arc::new(move |note, _| *sink.lock().unwrap() += note));
        self.listed(pattern);
        notes.lock().unwrap().clone()
    }
}

pub(super) fn batch_of(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    let columns = columns.into_iter().map(|(name, array)| (name, array, true));
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

pub(super) fn parquet_of(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = batch_of(columns);
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn numbers_in_names_sort_by_value_and_paths_folder_by_folder() {
    let ordered = [
        "2024/9/a",
        "2024/10/a",
        "a/z",
        "a-1",
        "a.csv",
        "a01",
        "a1",
        "a1b",
        "a2",
        "a10",
        "a99999999999999999999999",
        "a100000000000000000000000",
        "ab",
        "é",
    ];
    for (i, a) in ordered.iter().enumerate() {
        for (j, b) in ordered.iter().enumerate() {
            assert_eq!(natural_order(a, b), i.cmp(&j), "{a} {b}");
        }
    }
}

#[test]
fn a_folder_gives_its_data_files_at_any_depth_and_nothing_else() {
    let data = [
        "out/2024/2/part-2.csv",
        "out/2024/2/part-10.csv",
        "out/2024/10/a.csv",
        "out/_day=1/a.csv",
    ];
    let clutter = [
        "_SUCCESS",
        "_committed_123",
        "_common_metadata",
        ".part-2.csv.crc",
        "_temporary/0/a.csv",
        ".spark-staging/a.csv",
        "a.csv.tmp",
        "a.csv._COPYING_",
        "~$a.xlsx",
        "README.md",
        "day=1_$folder$",
        "_schema.json",
    ];
    let clutter = clutter.map(|name| format!("out/{name}"));
    let names: Vec<_> = data
        .into_iter()
        .chain(clutter.iter().map(String::as_str))
        .collect();
    let mut files = numbered("out", &names);
    fs::write(files.path("out/empty.csv"), "").unwrap();
    assert_eq!(files.listed("out"), data);
    assert_eq!(files.listed("out//"), data);
    assert!(
        files
            .listing_notes("out")
            .contains("_schema.json: passed over")
    );
    assert_eq!(files.listed("out/**/*.csv"), data);
    assert_eq!(files.listed("out/_temporary"), ["out/_temporary/0/a.csv"]);
}

#[test]
fn a_glob_enters_only_partitions_and_folders_that_it_asks_for() {
    let names = [
        "in/_a.csv",
        "in/a.csv",
        "in/archive/b.csv",
        "in/day=1/c.csv",
        "in/_SUCCESS",
        "in/[x].csv",
        "in/d.part",
    ];
    let files = numbered("in", &names);
    assert_eq!(
        files.listed("in/*"),
        [names[5], names[0], names[1], names[3]]
    );
    assert_eq!(files.listed("in/*/"), [names[2], names[3]]);
    assert_eq!(files.listed("in/a*/../?.csv"), ["in/archive/../a.csv"]);
    assert_eq!(files.listed("in/[x].csv"), [names[5]]);
    assert_eq!(files.listed("in/*.part"), [names[6]]);
    assert_eq!(files.listed("none/*.csv"), [""; 0]);
    files
        .reading("in/*.json")
        .assert_refused(&["no file matches"]);
}

#[test]
fn parts_without_rows_are_passed_over_and_a_folder_without_parts_is_an_error() {
    let empty = gzip(b"");
    let parts: [(&str, &[u8]); 4] = [
        ("out/0.csv", b""),
        ("out/1.csv.gz", &empty),
        ("out/2.csv", b"n\n2\n"),
        ("done/_SUCCESS", b""),
    ];
    let mut files = tree("out", &parts);
    assert_eq!(files.read(), ["n BIGINT", "2"]);
    // As a shell expands `*/*`.
    files.paths = parts.iter().map(|(name, _)| files.path(name)).collect();
    assert_eq!(files.read(), ["n BIGINT", "2"]);
    assert_eq!(files.listed("done"), [""; 0]);
    files
        .reading("done")
        .assert_refused(&["has no files to read"]);
}

#[test]
fn a_stray_file_among_data_files_is_refused_unless_the_format_is_given() {
    let files = numbered("out", &["out/a.csv", "out/notes.docx"]);
    files.assert_refused(&["notes.docx is not named like", "out/**'"]);
    assert_eq!(files.listed("out/**").len(), 2);
    assert_eq!(files.with("format", "csv").read(), ["n BIGINT", "0", "1"]);
    assert_eq!(
        numbered("out", &["out/000000_0", "out/000001_0"]).read(),
        ["n BIGINT", "0", "1"]
    );
}

#[test]
fn the_files_of_a_table_are_not_read_as_loose_parts() {
    let id = "tables/0000000000000001";
    let tables = [
        ("a Delta table", "_delta_log/0.json", "day=1"),
        ("a Hudi table", ".hoodie/hoodie.properties", "day=1"),
        (
            "an Iceberg table",
            "metadata/v1.metadata.json",
            "data/day=1",
        ),
        ("an upfuse database", "commits/00000000000000000001", id),
    ];
    for (kind, log, data) in tables {
        let mut files = numbered(
            "",
            &[&format!("lake/t/{log}"), &format!("lake/t/{data}/a.csv")],
        );
        for folder in ["lake", "lake/t", &format!("lake/t/{data}")] {
            files = files.reading(folder);
            files.assert_refused(&[kind, "deleted or replaced"]);
        }
        for glob in ["lake/t/**/*.csv", &format!("lake/t/{data}/*.csv")] {
            assert_eq!(files.listed(glob).len(), 1);
            assert!(files.listing_notes(glob).contains(kind), "{glob}");
        }
    }
    assert_eq!(
        numbered("", &["metadata/a.csv", "commits/b.csv"])
            .read()
            .len(),
        3
    );
}

#[cfg(unix)]
#[test]
fn links_change_neither_a_files_identity_nor_how_often_it_is_read() {
    let files = numbered("out", &["out/v1/a.csv"]);
    for (link, target) in [
        ("out/latest", "v1"),
        ("out/v1/up", ".."),
        ("out/gone.csv", "none"),
        ("alias", "out"),
    ] {
        std::os::unix::fs::symlink(target, files.path(link)).unwrap();
    }
    assert_eq!(files.listed("out"), ["out/v1/a.csv"]);
    let identity = fs::canonicalize(files.path("out/v1/a.csv")).unwrap();
    for pattern in ["out", "alias/", "out/./v1/../latest/a.csv", "a*/l*/*.csv"] {
        let listed = list_files(&[files.path(pattern)], &files.options).unwrap();
        assert_eq!(listed[0].identity, identity.to_str().unwrap(), "{pattern}");
    }
}

#[test]
fn a_file_that_is_no_longer_as_it_was_listed_is_refused() {
    let files = numbered("", &["a.csv"]);
    let listed = list_files(&files.paths, &files.options).unwrap();
    let detail = || {
        Input::open_listed(&listed, &files.options, None)
            .unwrap_err()
            .detail()
    };
    fs::write(files.path("a.csv"), "n\n0\n1\n").unwrap();
    assert_eq!(detail(), Some(Detail::InputChanged));
    fs::remove_file(files.path("a.csv")).unwrap();
    assert_eq!(detail(), Some(Detail::InputFile));
}

#[test]
fn folders_are_columns_whose_types_fit_all_their_values() {
    let files = numbered(
        "out",
        &[
            "out/day=2024-01-31/code=7/Place=S%C3%A3o%20Paulo%2Fa+b/a.csv",
            "out/day=2024-02-01/code=007/place=100%/a.csv",
            "out/day=2024-02-02/code=8/place=/a.csv",
            "out/day=__HIVE_DEFAULT_PARTITION__/code=9/place=__HIVE_DEFAULT_PARTITION__/a.csv",
        ],
    );
    assert_eq!(
        files.read(),
        [
            "n BIGINT, day DATE, code STRING, Place STRING",
            "0|2024-01-31|7|São Paulo/a+b",
            "1|2024-02-01|007|100%",
            "2|2024-02-02|8|",
            "3|∅|9|∅",
        ]
    );
    assert_eq!(files.open().unwrap().gaps().count(), 0);
    let files = files.into_table(&[("CODE", ColumnType::Int16), ("day", ColumnType::String)]);
    let files = files.with("ignore_columns", "place");
    assert_eq!(
        files.read()[..3],
        [
            "n BIGINT, day STRING, code SMALLINT",
            "0|2024-01-31|7",
            "1|2024-02-01|7"
        ]
    );
    assert_eq!(files.with("partitions", "no").read()[0], "n BIGINT");
}

#[test]
fn folders_count_up_to_where_the_data_set_starts() {
    let mut files = numbered(
        "",
        &[
            "run=7/out/region=eu/2024/01/hour=3/raw/a.csv",
            "run=7/out/region=us/2024/01/b.csv",
        ],
    );
    for (pattern, columns) in [
        ("run=7/out/region=us/2024/01/b.csv", "region STRING"),
        ("run=7/out/region=eu/../region=us/2024", "region STRING"),
        ("run=7/out/region=eu", "region STRING, hour BIGINT"),
        ("run=7/out/region=eu/**/a.csv", "region STRING, hour BIGINT"),
        ("run=7/out", "region STRING, hour BIGINT"),
        ("run=*/out/region=us/*/*/*", "run BIGINT, region STRING"),
    ] {
        files = files.reading(pattern);
        assert_eq!(files.read()[0], format!("n BIGINT, {columns}"), "{pattern}");
    }
    assert_eq!(numbered("a=1.csv", &["a=1.csv"]).read(), ["n BIGINT", "0"]);
    numbered("", &["a=1/a=2/x.csv"]).assert_refused(&["two values for a", "partitions"]);
}

#[test]
fn a_file_outside_the_folders_lacks_their_column() {
    let files = numbered("", &["a.csv", "day=1/b.csv"]);
    assert_eq!(files.read(), ["n BIGINT, day BIGINT", "0|∅", "1|1"]);
    let input = files.open().unwrap();
    let gaps: Vec<_> = input.gaps().map(|(_, number)| number).collect();
    let gaps: Vec<_> = input
        .read_columns(Some(&gaps))
        .map(Result::unwrap)
        .collect();
    assert_eq!(rows_of(&gaps), ["1", "0"]);
    let listed = list_files(&files.paths, &files.options).unwrap();
    assert_eq!(
        partition_values(&listed, &files.options)
            .unwrap()
            .num_columns(),
        0
    );
}

#[test]
fn a_column_in_both_path_and_file_has_to_agree() {
    let part =
        |values: Vec<Option<i32>>| parquet_of(vec![("day", Arc::new(Int32Array::from(values)))]);
    let files = tree(
        "",
        &[
            ("day=1/a.parquet", &part(vec![Some(1), None])),
            ("day=02/b.csv", b"n\n5\n"),
        ],
    );
    assert_eq!(files.read(), ["day INT, n BIGINT", "1|∅", "1|∅", "2|5"]);
    let files = tree("", &[("day=1/a.parquet", &part(vec![Some(1), Some(2)]))]);
    files.assert_refused(&[
        "day is '2' in the file and '1' in its path",
        "partitions = 'no'",
    ]);
    assert_eq!(files.with("partitions", "no").read(), ["day INT", "1", "2"]);
    tree("", &[("day=x/a.parquet", &part(vec![Some(1)]))])
        .assert_refused(&["'x' in the path does not fit"]);
    let blank = parquet_of(vec![("tag", Arc::new(StringArray::from(vec![""])))]);
    assert_eq!(
        tree("", &[("tag=__HIVE_DEFAULT_PARTITION__/a.parquet", &blank)]).read()[1],
        "∅"
    );
}

#[test]
fn a_loader_leaves_out_the_folders_that_its_table_has_no_column_for() {
    let mut files =
        numbered("", &["dt=1/region=eu/op=D/a.csv"]).into_table(&[("region", ColumnType::String)]);
    files.options.skips_unused_partitions = true;
    files.options.extra_columns = vec!["op".into()];
    assert_eq!(
        files.read(),
        ["n BIGINT, region STRING, op STRING", "0|eu|D"]
    );
}

#[test]
fn each_row_can_tell_its_file() {
    let files = numbered("", &["a.csv", "b/c.csv"]);
    let batches = files
        .open()
        .unwrap()
        .read_columns(Some(&[Input::FILE_NAME, 0]));
    let rows = rows_of(&batches.map(Result::unwrap).collect::<Vec<_>>());
    assert_eq!(rows, [files.path("a.csv|0"), files.path("b/c.csv|1")]);
}

#[test]
fn other_compression_is_named() {
    tree("a.csv.bz2", &[("a.csv.bz2", b"BZh91AY&SY....")]).assert_refused(&["bzip2; unpack it"]);
    tree("a.csv", &[("a.csv", b"\xfd7zXZ\0....")]).assert_refused(&["xz; unpack it"]);
}
