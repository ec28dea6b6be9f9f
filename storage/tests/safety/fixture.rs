//! Stored databases, one for each format version, that every later upfuse must read and write.
//!
//! A fixture is never made again once its version is released. For a new version, run these tests
//! with `UPFUSE_WRITE_FIXTURE=1`, and commit the folder that appears under `tests/fixtures`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use upfuse_storage::arrow::array::{
    ArrayRef, Int32Array, Int32Builder, ListArray, MapBuilder, RecordBatch, StringBuilder,
    StringViewArray, StructArray,
};
use upfuse_storage::arrow::datatypes::Int32Type;
use upfuse_storage::format::{FORMAT_1_MARKER, FORMAT_VERSION};
use upfuse_storage::replace::{Change, WriteMode};
use upfuse_storage::scan::ScanColumn;
use upfuse_storage::transaction::{Alteration, LoadedFile};
use upfuse_storage::types::conform;
use upfuse_storage::{
    Cancel, ClusterTerm, ColumnDefinition, ColumnType, Database, Error, Limit, TableDefinition,
    TableName,
};

use crate::support::{
    ManualClock, Rows, TEXT_KEYED, batch, create, definition, files, open, read, rows, rows_of,
    scan, state, upsert, write,
};

pub const NUMBERS: &str = "numbers";
const VIEW_SQL: &str = "SELECT count(*) FROM numbers";

/// The upserts that follow the load. The last of each table is the only one after the VACUUM.
fn changes(table: &str) -> [Rows; 3] {
    match table {
        NUMBERS => [
            rows(0..1800, 1),
            rows([3, 250], 2),
            rows([4, 251, 1799, 5000], 3),
        ],
        _ => [rows(0..300, 1), rows([7], 2), rows([8, 299, 900], 3)],
    }
}

pub fn expected(table: &str) -> Rows {
    changes(table).into_iter().flatten().collect()
}

/// One row with a column of each type.
fn every_type() -> Vec<(ColumnDefinition, ArrayRef)> {
    use ColumnType::*;
    let text = |text: &str| Arc::new(StringViewArray::from(vec![text])) as ArrayRef;
    let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None])]);
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    map.keys().append_value("k");
    map.values().append_value(2);
    map.append(true).unwrap();
    let field: ArrayRef = Arc::new(Int32Array::from(vec![3]));
    let tuple = StructArray::try_from(vec![("a", field)]).unwrap();
    let (precision, scale) = (20, 2);
    let values: Vec<(_, ArrayRef)> = vec![
        (Timestamp, text("2024-02-29 23:59:59.999999")),
        (Boolean, text("true")),
        (Int8, text("-128")),
        (Int16, text("-32768")),
        (Int32, text("-2147483648")),
        (Int64, text("-9223372036854775808")),
        (UInt8, text("255")),
        (UInt16, text("65535")),
        (UInt32, text("4294967295")),
        (UInt64, text("18446744073709551615")),
        (Float32, text("1.5")),
        (Float64, text("-2.25")),
        (Decimal { precision, scale }, text("123456789012345678.90")),
        (
            String,
            text("longer than a view's twelve bytes, and ünïcödé"),
        ),
        (Binary, text("bytes")),
        (Date, text("0001-01-01")),
        (Time, text("12:34:56.789")),
        (Json, text(r#"{"a":[1,null]}"#)),
        (Array(Int32.into()), Arc::new(list)),
        (Map(String.into(), Int32.into()), Arc::new(map.finish())),
        (Tuple(vec![("a".into(), Int32)]), Arc::new(tuple)),
        (Int64, text("42")),
    ];
    let column = |(position, (column_type, value))| {
        let value = conform(&value, "value", &column_type).unwrap();
        let name = format!("c{position}");
        (ColumnDefinition::new(name, column_type), value)
    };
    values.into_iter().enumerate().map(column).collect()
}

/// The last column is added after the row, which reads its default.
fn create_every_type(database: &Database) {
    let mut columns = every_type();
    let (mut added, default) = columns.pop().unwrap();
    (added.default_sql, added.default_value) = (Some("42".into()), Some(default));
    let mut definition = TableDefinition::new(columns.iter().map(|one| one.0.clone()).collect());
    definition.cluster_by = vec![ClusterTerm::YearMonthDay("c0".into())];
    let table = database.create_table("types", &definition).unwrap();
    let named = columns
        .into_iter()
        .map(|(column, value)| (column.name, value));
    table
        .insert([RecordBatch::try_from_iter(named).map_err(Error::from)])
        .unwrap();
    let transaction = database.begin().unwrap();
    let change = Alteration::AddColumn {
        column: added,
        position: None,
    };
    transaction.alter_table(table.name(), &change).unwrap();
    transaction.commit().unwrap();
}

fn add_ticket(database: &Database, code: &str) -> Result<(), Error> {
    let codes = Arc::new(StringViewArray::from(vec![code])) as ArrayRef;
    let batch = RecordBatch::try_from_iter([("code", codes)]);
    database.table("tickets")?.insert([batch]).map(drop)
}

/// What format 2 adds: a limit, an AUTO_INCREMENT column and its counter.
fn create_tickets(database: &Database) {
    let mut id = ColumnDefinition::new("id", ColumnType::Int32);
    let mut code = ColumnDefinition::new("code", ColumnType::String);
    (id.auto_increment, code.limit) = (true, Some(Limit::Chars(2)));
    let definition = TableDefinition::new(vec![id, code]).with_primary_key(&["id"]);
    database.create_table("tickets", &definition).unwrap();
    add_ticket(database, "äö").unwrap();
}

fn verify_tickets(database: &Database) {
    let refusal = add_ticket(database, "abc").unwrap_err().to_string();
    assert!(refusal.contains("VARCHAR(2)"), "{refusal}");
    assert_eq!(state(database, "tickets").unwrap().last_auto_increment(), 1);
    add_ticket(database, "ab").unwrap();
    assert_eq!(database.table("tickets").unwrap().row_count().unwrap(), 2);
}

/// Writes a small database with blocks, masks, segments, and both forms of key index.
pub fn generate(folder: &Path) {
    let database = ManualClock::new().open(folder);
    create_every_type(&database);
    create_tickets(&database);
    for table in [NUMBERS, TEXT_KEYED] {
        create(&database, table, 200);
        for rows in &changes(table)[..2] {
            upsert(&database, table, rows).unwrap();
        }
    }
    database.remove_history(Duration::ZERO).unwrap();
    create(&database, "dropped", 200);
    let transaction = database.begin().unwrap();
    transaction.drop_table(&"dropped".into()).unwrap();
    transaction.create_database("other").unwrap();
    let view = TableName::new("other", "total");
    transaction.create_view(&view, VIEW_SQL).unwrap();
    transaction.commit().unwrap();
    for table in [TEXT_KEYED, NUMBERS] {
        upsert(&database, table, &changes(table)[2]).unwrap();
    }
}

const VERSIONED: &str = "versioned";
/// Enough for their names to need a layer of the catalog, and their commits a base.
const TINY_COMMITS: i64 = 40;

fn loaded_file() -> LoadedFile {
    LoadedFile {
        name: "/in/1.csv".into(),
        bytes: 9,
        modified_us: Some(1),
        checksum: Some("abc".into()),
        rows: 2,
        loaded_us: 3,
    }
}

/// The rest of format 2: inline blocks and masks, bases, layers, nested tables and retentions.
fn generate_all(folder: &Path) {
    generate(folder);
    let database = ManualClock::new().open(folder);
    let mut versioned = definition(VERSIONED, 8192);
    versioned.version_column = Some("n".into());
    database.create_table(VERSIONED, &versioned).unwrap();
    upsert(&database, VERSIONED, &rows(0..1000, 1)).unwrap();
    for key in 0..TINY_COMMITS {
        let transaction = database.begin().unwrap();
        let name = TableName::new("other", format!("view_{key}"));
        transaction.create_view(&name, VIEW_SQL).unwrap();
        let change = Change {
            delete_when: Some(vec![key % 2 == 1].into()),
            ..batch(VERSIONED, &rows([key], 5)).into()
        };
        let mode = WriteMode::Replace { keys: Vec::new() };
        write(&transaction, VERSIONED, mode, &Default::default(), change).unwrap();
        transaction.commit().unwrap();
    }
    let transaction = database.begin().unwrap();
    let seen = transaction.table(&VERSIONED.into()).unwrap();
    (transaction.record_loaded_files(&seen, vec![loaded_file()])).unwrap();
    (transaction.set_database_retention("other", "30 days".parse().ok())).unwrap();
    transaction.commit().unwrap();
}

fn verify_versioned(database: &Database) {
    let transaction = database.begin().unwrap();
    let retention = transaction.database_retention("other").unwrap();
    assert_eq!(retention.duration(), Duration::from_secs(30 * 86_400));
    let views = transaction.entries("other").unwrap().len();
    assert_eq!(views as i64, TINY_COMMITS + 1);
    let stored = transaction.table(&VERSIONED.into()).unwrap();
    assert_eq!(stored.loaded_files().unwrap(), [loaded_file()]);
    assert_eq!(stored.tombstone_count() as i64, TINY_COMMITS / 2);
    let mut expected = rows((0..TINY_COMMITS).step_by(2), 5);
    expected.extend(rows(TINY_COMMITS..1000, 1));
    assert_eq!(rows_of(&stored).unwrap(), expected);
    let late = upsert(database, VERSIONED, &rows(0..TINY_COMMITS, 4)).unwrap();
    assert_eq!(late.rows_ignored as i64, TINY_COMMITS);
}

fn verify_and_write(folder: &Path, version: u16) {
    let names: Vec<_> = files(folder)
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    let mut kinds = vec![
        "/latest",
        "/commits/",
        "/floors/",
        ".segment",
        ".parquet",
        ".bin",
    ];
    if version > 1 {
        kinds.extend(["/catalog/", ".base"]);
    }
    for kind in kinds {
        assert!(names.iter().any(|name| name.contains(kind)), "no {kind}");
    }
    let database = open(folder);
    if version > 1 {
        verify_versioned(&database);
    }
    let transaction = database.begin().unwrap();
    let view = transaction.entry(&TableName::new("other", "total"));
    let marker = if version == 1 { FORMAT_1_MARKER } else { "" };
    assert_eq!(view.unwrap().view.unwrap(), marker.to_owned() + VIEW_SQL);
    transaction.undrop_table(&"dropped".into()).unwrap();
    let mut batches = database.table("types").unwrap().scan().unwrap();
    let values: Vec<_> = every_type().into_iter().map(|(_, value)| value).collect();
    assert_eq!(batches.next().unwrap().unwrap().columns(), values);

    for table in [NUMBERS, TEXT_KEYED] {
        let history = transaction.history(&table.into()).unwrap();
        let earlier: Rows = changes(table).into_iter().take(2).flatten().collect();
        assert_eq!(rows_of(&history[1]).unwrap(), earlier);
        let stored = state(&database, table).unwrap();
        assert_eq!(rows_of(&stored).unwrap(), expected(table));
        let found = scan(&stored, ScanColumn::Column(1), Some(&rows([100, -1], 0)));
        assert_eq!(found.unwrap(), rows([100], 1));
        let findings = stored.check(&Cancel::default()).unwrap();
        assert!(findings.iter().all(|finding| finding.ok), "{findings:?}");
        // A sparse index takes 16 bytes for a block of this size, and fingerprints some for each row.
        let index_bytes = stored.blocks().unwrap()[0].index_bytes;
        assert_eq!(index_bytes == 16, table == NUMBERS, "{index_bytes}");
    }
    drop((transaction, batches));

    for table in [NUMBERS, TEXT_KEYED] {
        let change = rows([3, 100, 7777], 9);
        let report = upsert(&database, table, &change).unwrap();
        assert_eq!((report.rows_replaced, report.rows_added), (2, 1));
        database.table(table).unwrap().compact().unwrap();
        assert!(database.remove_history(Duration::ZERO).unwrap() > 0);
        let after: Rows = expected(table).into_iter().chain(change).collect();
        assert_eq!(read(&open(folder), table).unwrap(), after);
    }
    if version > 1 {
        verify_tickets(&database);
    }
}

fn stored(version: u16) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{version}"))
}

#[test]
fn the_generator_makes_what_the_fixtures_are_checked_for() {
    let folder = TempDir::new().unwrap();
    generate_all(folder.path());
    verify_and_write(folder.path(), FORMAT_VERSION);
}

#[test]
fn the_fixture_of_each_format_version_is_read_and_written() {
    if std::env::var_os("UPFUSE_WRITE_FIXTURE").is_some() && !stored(FORMAT_VERSION).exists() {
        generate_all(&stored(FORMAT_VERSION));
    }
    for version in 1..=FORMAT_VERSION {
        let copy = TempDir::new().unwrap();
        for file in files(&stored(version)) {
            let to = copy
                .path()
                .join(file.strip_prefix(stored(version)).unwrap());
            std::fs::create_dir_all(to.parent().unwrap()).unwrap();
            std::fs::copy(file, to).unwrap();
        }
        verify_and_write(copy.path(), version);
    }
}
