//! After a VACUUM that retains nothing, no file holds a value that the tables no longer have.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tempfile::TempDir;
use upfuse_storage::arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use upfuse_storage::arrow::json::LineDelimitedWriter;
use upfuse_storage::maintain::VacuumRequest;
use upfuse_storage::replace::{Change, WriteMode, WriteRequest};
use upfuse_storage::testing::{seeds, unpacked_metadata};
use upfuse_storage::transaction::{Alteration, At, Transaction};
use upfuse_storage::{
    Cancel, ClusterTerm, ColumnDefinition, ColumnType, Database, ErrorKind, Result, Strategy,
    TableDefinition, WriteSettings,
};

use crate::support::{ManualClock, files, write};

type Values = BTreeSet<u32>;

/// Its start varies, so that no encoding shares the marked number with a neighbour.
fn text(value: u32) -> String {
    format!("{:08x}~{value}~", value.wrapping_mul(2_654_435_761))
}

fn marked(bytes: &[u8]) -> Values {
    let parts: Vec<_> = bytes.split(|byte| *byte == b'~').collect();
    let number = |pair: &[&[u8]]| {
        let value: u32 = std::str::from_utf8(pair[1]).ok()?.parse().ok()?;
        // Bytes that look alike by chance lack the rest.
        pair[0]
            .ends_with(&text(value).as_bytes()[5..8])
            .then_some(value)
    };
    parts.windows(2).filter_map(number).collect()
}

fn json(batches: impl Iterator<Item = RecordBatch>) -> Vec<u8> {
    let mut writer = LineDelimitedWriter::new(Vec::new());
    batches.for_each(|batch| writer.write(&batch).unwrap());
    writer.into_inner()
}

/// The values in any file, as it lies there and once it is decoded.
pub fn stored_values(folder: &Path) -> BTreeMap<u32, String> {
    let mut found = BTreeMap::new();
    for file in files(folder) {
        let mut bytes = std::fs::read(&file).unwrap();
        if file.extension().is_some_and(|it| it == "parquet") {
            let reader =
                ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(bytes.clone()));
            bytes.extend(json(reader.unwrap().build().unwrap().map(Result::unwrap)));
        }
        bytes.extend(unpacked_metadata(folder, &file));
        let name = file.display().to_string();
        found.extend(
            marked(&bytes)
                .into_iter()
                .map(|value| (value, name.clone())),
        );
    }
    found
}

struct Bench {
    folder: TempDir,
    clock: Arc<ManualClock>,
    database: Database,
    last_value: u32,
}

impl Bench {
    fn new() -> Self {
        let (folder, clock) = (TempDir::new().unwrap(), ManualClock::new());
        Self {
            database: clock.open(folder.path()),
            folder,
            clock,
            last_value: 0,
        }
    }

    fn commit(&self, change: impl FnOnce(&Transaction) -> Result<()>) {
        let transaction = self.database.begin().unwrap();
        change(&transaction).unwrap();
        transaction.commit().unwrap();
    }

    fn create(&self, name: &str, adjust: impl FnOnce(&mut TableDefinition)) {
        let columns = ["id", "a"].map(|name| ColumnDefinition::new(name, ColumnType::String));
        let mut definition = TableDefinition::new(columns.into()).with_primary_key(&["id"]);
        adjust(&mut definition);
        self.database.create_table(name, &definition).unwrap();
    }

    fn fresh(&mut self) -> u32 {
        self.last_value += 1;
        self.last_value
    }

    /// A row for each key, with values that nothing has had.
    fn rows(&mut self, table: &str, keys: &[u32]) -> RecordBatch {
        let definition = self.database.table(table).unwrap().definition().unwrap();
        let columns = definition.columns.iter().map(|column| {
            let values = keys.iter().map(|&key| match &*column.name {
                "id" => key,
                _ => self.fresh(),
            });
            let array: ArrayRef = match column.column_type {
                ColumnType::Int64 => Arc::new(Int64Array::from_iter_values(values.map(i64::from))),
                ColumnType::Json => Arc::new(StringArray::from_iter_values(
                    values.map(|it| format!("{:?}", text(it))),
                )),
                _ => Arc::new(StringArray::from_iter_values(values.map(text))),
            };
            (column.name.clone(), array)
        });
        RecordBatch::try_from_iter(columns.collect::<Vec<_>>()).unwrap()
    }

    fn change(&mut self, table: &str, keys: &[u32], deletes: bool) -> Change {
        Change {
            delete_when: Some(BooleanArray::from(vec![deletes; keys.len()])),
            ..self.rows(table, keys).into()
        }
    }

    fn replace(&mut self, table: &str, keys: &[u32], deletes: bool) {
        let change = self.change(table, keys, deletes);
        self.commit(|it| replace(it, table, Strategy::Mask, change));
    }

    fn add(&mut self, table: &str, count: usize) -> Vec<u32> {
        let keys: Vec<_> = (0..count).map(|_| self.fresh()).collect();
        self.replace(table, &keys, false);
        keys
    }

    /// What a table shows now.
    fn shown(&self, table: &str) -> Values {
        let table = self.database.table(table).unwrap();
        let mut values = marked(&json(table.scan().unwrap().map(Result::unwrap)));
        let defaults = table.definition().unwrap().columns.into_iter();
        values.extend(
            defaults
                .filter_map(|it| it.default_sql)
                .flat_map(|it| marked(it.as_bytes())),
        );
        values
    }

    fn erase(&self, table: Option<&str>, force: bool) -> Result<()> {
        let request = VacuumRequest {
            table: table.map(Into::into),
            force,
            ..VacuumRequest::retaining(Duration::ZERO)
        };
        self.database.vacuum(&request).map(drop)
    }

    fn stored(&self) -> Values {
        stored_values(self.folder.path()).into_keys().collect()
    }
}

fn replace(
    transaction: &Transaction,
    table: &str,
    strategy: Strategy,
    change: Change,
) -> Result<()> {
    let mut settings = WriteSettings::default();
    settings.strategy = strategy;
    let mode = WriteMode::Replace { keys: Vec::new() };
    write(transaction, table, mode, &settings, change).map(drop)
}

fn with_default(name: &str, column_type: ColumnType, value: Option<u32>) -> ColumnDefinition {
    let mut column = ColumnDefinition::new(name, column_type);
    column.default_sql = value.map(text);
    column.default_value = value.map(|it| Arc::new(StringArray::from(vec![text(it)])) as ArrayRef);
    column
}

fn create_any(bench: &Bench, name: &str, random: &mut Rng) {
    bench.create(name, |table| {
        table.row_per_block = [Some(3), Some(3), None][random.usize(..3)];
        if random.bool() {
            table.cluster_by = vec![ClusterTerm::Column("a".into())];
        }
        if random.u8(..3) == 0 {
            table.options.insert("publish".into(), "delta".into());
            table
                .options
                .insert("publish_any_path".into(), "true".into());
        }
    });
}

/// One statement on `t`. Writes share their commits with `other`.
fn any_statement(bench: &mut Bench, keys: &mut Vec<u32>, random: &mut Rng) {
    let t = &"t".into();
    let columns = bench
        .database
        .table("t")
        .unwrap()
        .definition()
        .unwrap()
        .columns;
    let added = columns.get(2).cloned();
    let alter = |bench: &Bench, change| bench.commit(|it| it.alter_table(t, &change));
    match (random.u8(..20), added) {
        (0, None) => {
            let default = random.bool().then(|| bench.fresh());
            let kind = default.map_or(ColumnType::Json, |_| ColumnType::String);
            let (column, position) = (with_default("b", kind, default), None);
            alter(bench, Alteration::AddColumn { column, position });
        }
        (0, Some(_)) => alter(bench, Alteration::DropColumn("b".into())),
        (1, Some(column)) => {
            alter(
                bench,
                Alteration::ModifyColumn(with_default("b", column.column_type, None)),
            );
            bench.replace("t", keys, false);
        }
        (2, _) if random.bool() => bench.commit(|it| it.truncate_table(t)),
        (2, _) => {
            bench.database.drop_table("t").unwrap();
            create_any(bench, "t", random);
        }
        (3, _) => bench.commit(|it| {
            let history = it.history(t)?;
            it.flashback(
                t,
                &At::Snapshot(history[random.usize(..history.len())].info().id),
            )
        }),
        (4..7, _) => keys.extend(bench.add("t", random.usize(1..40))),
        (kind, _) => {
            let count = random.usize(1..6);
            let change = bench.change(
                "t",
                &random.choose_multiple(keys.iter().copied(), count),
                kind % 2 == 0,
            );
            let key = bench.fresh();
            let other = bench.change("other", &[key], false);
            let strategy = [Strategy::Mask, Strategy::Auto][random.usize(..2)];
            bench.commit(|it| {
                replace(it, "t", strategy, change)?;
                replace(it, "other", strategy, other)
            });
        }
    }
}

#[test]
fn whatever_was_done_to_a_table_its_files_hold_only_what_it_shows() {
    let mut erased = 0;
    for seed in seeds(0..8) {
        let (mut bench, random) = (Bench::new(), &mut Rng::with_seed(seed));
        create_any(&bench, "t", random);
        // With one table named, the other keeps its history, and so every commit.
        let only = (seed % 2 == 1).then_some("t");
        bench.create("other", |_| {});
        let mut keys = bench.add("t", 30);
        for _ in 0..2 {
            (0..25).for_each(|_| any_statement(&mut bench, &mut keys, random));
            let history = || {
                bench
                    .database
                    .begin()
                    .unwrap()
                    .history(&"other".into())
                    .unwrap()
                    .len()
            };
            let (shown, states) = (&bench.shown("t") | &bench.shown("other"), history());
            erased += bench.stored().difference(&shown).count();
            bench.erase(only, false).unwrap();

            bench.database = bench.clock.open(bench.folder.path());
            assert_eq!(
                &bench.shown("t") | &bench.shown("other"),
                shown,
                "seed {seed}"
            );
            let mut stored = stored_values(bench.folder.path());
            assert!(
                shown.iter().all(|value| stored.remove(value).is_some()),
                "seed {seed}"
            );
            assert_eq!(stored, BTreeMap::new(), "seed {seed}");
            let transaction = bench.database.begin().unwrap();
            let mut kept = transaction.history(&"other".into()).unwrap();
            assert_eq!(kept.len(), only.map_or(1, |_| states), "seed {seed}");
            kept.push(transaction.table(&"t".into()).unwrap());
            for state in [&kept[0], &kept[kept.len() / 2], &kept[kept.len() - 1]] {
                let findings = state.check(&Cancel::default()).unwrap();
                assert!(findings.iter().all(|it| it.ok), "seed {seed}: {findings:?}");
            }
        }
    }
    assert!(erased > 50, "only {erased} values were there to erase");
}

#[test]
fn views_that_are_gone_leave_no_text() {
    let mut bench = Bench::new();
    let (kept, gone) = (bench.fresh(), bench.fresh());
    let create =
        |name: &str, query: String| bench.commit(|it| it.create_view(&name.into(), &query));
    create("gone", text(gone));
    bench.create("early", |_| {});
    // Enough for the catalog to move into layers.
    (0..12).for_each(|view| create(&format!("v{view}"), "x".repeat(1000)));
    create("kept", text(kept));
    assert!(bench.folder.path().join("catalog").exists());
    bench.commit(|it| it.drop_view(&"gone".into()));
    bench.erase(None, false).unwrap();
    assert_eq!(bench.stored(), [kept].into());
    let database = bench.clock.open(bench.folder.path());
    assert_eq!(
        database.begin().unwrap().entries("default").unwrap().len(),
        14
    );
    assert_eq!(database.table("early").unwrap().row_count().unwrap(), 0);
}

#[test]
fn a_tombstone_keeps_its_key_until_it_is_purged_or_overruled() {
    let mut bench = Bench::new();
    bench.create("t", |table| {
        table
            .columns
            .push(ColumnDefinition::new("v", ColumnType::Int64));
        table.version_column = Some("v".into());
    });
    let keys = bench.add("t", 3);
    bench.replace("t", &keys[..2], true);
    bench.replace("t", &keys[..1], false);
    bench.erase(None, false).unwrap();
    assert_eq!(&bench.stored() - &bench.shown("t"), [keys[1]].into());
    bench.commit(|it| it.purge_tombstones(&"t".into(), None, &Cancel::default()));
    bench.erase(None, false).unwrap();
    assert_eq!(bench.stored(), bench.shown("t"));
}

#[test]
fn a_prepared_write_leaves_no_keys_once_committed_and_force_takes_one_that_never_was() {
    let mut bench = Bench::new();
    bench.create("t", |_| {});
    let keys = bench.add("t", 3);
    let prepare = |bench: &mut Bench, keys: &[u32], deletes| {
        let request = WriteRequest {
            mode: WriteMode::Replace { keys: Vec::new() },
            ..WriteRequest::default()
        };
        let mut input = [Ok(bench.change("t", keys, deletes))].into_iter();
        let transaction = bench.database.begin().unwrap();
        transaction
            .prepare_write(&"t".into(), &request, &mut input)
            .unwrap()
    };
    let delete = [prepare(&mut bench, &keys[..1], true)];
    bench.database.commit_prepared(&delete).unwrap();
    assert_eq!(bench.database.commit_prepared(&delete).unwrap().repeated, 1);
    bench.erase(None, false).unwrap();
    assert_eq!(bench.stored(), bench.shown("t"));

    let abandoned = [prepare(&mut bench, &keys[..1], false)];
    bench.clock.pass_hours(1);
    bench.erase(None, false).unwrap();
    assert!(bench.stored().contains(&keys[0]));
    bench.erase(None, true).unwrap();
    assert_eq!(bench.stored(), bench.shown("t"));
    let refusal = bench.database.commit_prepared(&abandoned).unwrap_err();
    assert!(
        refusal.to_string().contains("prepare it again"),
        "{refusal}"
    );
    bench.add("t", 1);
}

#[test]
fn a_write_whose_files_force_has_taken_is_refused() {
    let mut bench = Bench::new();
    bench.create("t", |table| table.row_per_block = Some(3));
    let key = bench.fresh();
    let writer = bench.clock.open(bench.folder.path()).begin().unwrap();
    replace(
        &writer,
        "t",
        Strategy::Mask,
        bench.change("t", &[key], false),
    )
    .unwrap();
    bench.clock.pass_hours(1);
    bench.erase(None, true).unwrap();
    assert_eq!(writer.commit().unwrap_err().kind(), ErrorKind::Expired);
    assert_eq!((bench.stored(), bench.shown("t")), Default::default());
}

#[test]
fn erasure_that_a_reader_holds_up_says_so() {
    let mut bench = Bench::new();
    bench.create("t", |_| {});
    let keys = bench.add("t", 3);
    let reader = bench.database.begin().unwrap();
    bench.replace("t", &keys[..1], true);
    let error = bench.erase(None, false).unwrap_err().to_string();
    assert!(
        error.contains("old values of table") && error.contains("transaction"),
        "{error}"
    );
    assert_eq!(reader.table(&"t".into()).unwrap().row_count(), 3);
    drop(reader);
    bench.erase(None, false).unwrap();
    assert_eq!(bench.stored(), bench.shown("t"));
}

#[test]
fn a_backup_keeps_erased_values_only_until_its_next_run() {
    let (mut bench, copy) = (Bench::new(), TempDir::new().unwrap());
    bench.create("t", |table| table.row_per_block = Some(3));
    bench.create("idle", |_| {});
    let keys = bench.add("t", 40);
    let back_up = |bench: &Bench| {
        let target = bench.clock.open(copy.path());
        bench
            .database
            .backup_into(&target, &Cancel::default())
            .unwrap();
        stored_values(copy.path()).into_keys().collect::<Values>()
    };
    assert_eq!(back_up(&bench), bench.shown("t"));
    bench.replace("t", &keys[..20], true);
    bench.erase(None, false).unwrap();
    assert_eq!(back_up(&bench), bench.shown("t"));
}
