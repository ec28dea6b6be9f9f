//! Random tables, writes, settings and upkeep always give the rows of the model.
//!
//! `UPFUSE_TEST_SEED` runs other seeds.

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::row::{RowConverter, SortField};
use fastrand::Rng;
use upfuse_storage::replace::*;
use upfuse_storage::scan::*;
use upfuse_storage::transaction::*;
use upfuse_storage::types::conform;
use upfuse_storage::*;

use crate::model::{Counts, Model, Row};
use crate::setup::{assert_checks_pass, assert_counters_add_up, scan};
use crate::values::{KEY_TYPES, Values};

struct Case {
    random: Rng,
    folder: tempfile::TempDir,
    database: Database,
    model: Model,
    definition: TableDefinition,
    primary_key: Vec<usize>,
    usual_key: Vec<usize>,
    input_rows: usize,
}

fn name(column: usize) -> String {
    format!("c{column}")
}

fn some_columns(random: &mut Rng, width: usize) -> Vec<usize> {
    let mut columns: Vec<_> = (0..width).collect();
    random.shuffle(&mut columns);
    columns.truncate(random.usize(1..=width.min(3)));
    columns
}

impl Case {
    fn new(seed: u64, is_large: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let width = random.usize(1..=5);
        let types: Vec<_> = (0..width)
            .map(|_| random.choice(KEY_TYPES).unwrap())
            .collect();
        let values = types.iter().map(|column_type| {
            let count = if is_large {
                [3, 12_000, 20_000]
            } else {
                [3, 12, 200]
            }[random.usize(0..3)];
            Values::new(column_type, count, &mut random)
        });
        let values = values.collect();
        let usual_key = some_columns(&mut random, width);
        let primary_key = if random.bool() {
            usual_key.clone()
        } else {
            Vec::new()
        };
        let version =
            (0..width).find(|column| !primary_key.is_empty() && !primary_key.contains(column));
        let version = version.filter(|_| random.bool());

        let columns = types.iter().enumerate().map(|(column, column_type)| {
            let mut column = ColumnDefinition::new(name(column), column_type.clone());
            column.nullable = random.bool();
            column
        });
        let mut definition = TableDefinition::new(columns.collect());
        definition.primary_key = primary_key.iter().map(|&column| name(column)).collect();
        definition.version_column = version.map(name);
        definition.row_per_block = Some(
            if is_large {
                [700, 9000, 50_000]
            } else {
                [2, 7, 1000]
            }[random.usize(0..3)],
        );
        definition.cluster_by = cluster_key(&mut random, &definition);

        let folder = tempfile::tempdir().unwrap();
        let database = open(&folder, &mut random);
        let definition = database
            .create_table("t", &definition)
            .unwrap()
            .definition()
            .unwrap();
        let model = Model {
            values,
            version,
            rows: Vec::new(),
            tombstones: Default::default(),
        };
        let input_rows = if is_large { 14_000 } else { 40 };
        Self {
            random,
            folder,
            database,
            model,
            definition,
            primary_key,
            usual_key,
            input_rows,
        }
    }

    fn rows(&mut self, distinct_in: Option<&[usize]>) -> Vec<Row> {
        let count = if self.random.u8(0..4) == 0 {
            self.random.usize(0..4)
        } else {
            self.random.usize(..self.input_rows)
        };
        // A narrow window makes runs of neighbouring keys, which fill and drop whole blocks.
        let windows: Vec<_> = self
            .model
            .values
            .iter()
            .map(|values| {
                let start = if self.random.bool() {
                    0
                } else {
                    self.random.u32(..values.len())
                };
                start..if start == 0 {
                    values.len()
                } else {
                    (start + count as u32 / 4 + 1).min(values.len())
                }
            })
            .collect();
        let mut rows: Vec<Row> = (0..count)
            .map(|_| {
                let columns = windows.iter().zip(&self.definition.columns);
                columns
                    .map(|(window, column)| {
                        (!column.nullable || self.random.u8(0..10) > 0)
                            .then(|| self.random.u32(window.clone()))
                    })
                    .collect()
            })
            .collect();
        if let Some(key) = distinct_in {
            let mut seen = std::collections::HashSet::new();
            rows.retain(|row| self.model.key(row, key).is_none_or(|key| seen.insert(key)));
        }
        rows
    }

    fn batch(&self, rows: &[&Row], columns: &[usize]) -> RecordBatch {
        let column = |&column: &usize| {
            (
                name(column),
                self.model.values[column].pick(rows.iter().map(|row| row[column])),
            )
        };
        RecordBatch::try_from_iter(columns.iter().map(column)).unwrap()
    }

    fn all_columns(&self) -> Vec<usize> {
        (0..self.definition.columns.len()).collect()
    }

    fn request(&mut self, mode: WriteMode) -> WriteRequest {
        let mut settings = WriteSettings::default();
        settings.strategy = self
            .random
            .choice([Strategy::Auto, Strategy::Mask, Strategy::Rewrite])
            .unwrap();
        settings.partitioning = self.random.u8(0..4) > 0;
        settings.auto_upkeep = self.random.bool();
        settings.duplicate_keys = self
            .random
            .choice([DuplicateKeys::Error, DuplicateKeys::Last])
            .unwrap();
        WriteRequest {
            mode,
            settings,
            ..WriteRequest::default()
        }
    }

    fn write(
        &mut self,
        transaction: &Transaction,
        request: &WriteRequest,
        input: &[(Row, bool)],
    ) -> Result<WriteReport> {
        let batch_rows = self.random.usize(1..=self.input_rows / 4);
        let change = |part: &[(Row, bool)]| Change {
            rows: Some(self.batch(
                &part.iter().map(|(row, _)| row).collect::<Vec<_>>(),
                &self.all_columns(),
            )),
            delete_when: part
                .iter()
                .any(|(_, deletes)| *deletes)
                .then(|| BooleanArray::from_iter(part.iter().map(|(_, deletes)| *deletes))),
            remove: None,
        };
        let changes: Vec<_> = input.chunks(batch_rows).map(change).collect();
        transaction.write(&"t".into(), request, &mut changes.into_iter().map(Ok))
    }

    /// Other statements may commit between the write and its commit.
    fn replace(&mut self, races: usize) {
        let keeps_key = !self.primary_key.is_empty() || self.random.u8(0..4) > 0;
        let mut key = if keeps_key {
            self.usual_key.clone()
        } else {
            some_columns(&mut self.random, self.definition.columns.len())
        };
        self.random.shuffle(&mut key);
        let (is_distinct, deletes) = (self.random.u8(0..3) > 0, self.random.u8(0..3) == 0);
        let rows = self.rows(is_distinct.then_some(&key));
        let input: Vec<_> = rows
            .into_iter()
            .map(|row| (row, deletes && self.random.bool()))
            .collect();
        let request = self.request(WriteMode::Replace {
            keys: key.iter().map(|&column| name(column)).collect(),
        });
        let transaction = self.database.begin().unwrap();
        let written = self.write(&transaction, &request, &input);
        // A write that changes nothing takes its place in the order at once.
        let has_effect = written.as_ref().is_ok_and(|report| {
            let has_winners = report.rows_ignored < report.original_row_number;
            counts(report) != [0; 3] || (self.model.version.is_some() && has_winners)
        });
        for _ in 0..if has_effect { races } else { 0 } {
            self.step(0);
        }
        let report = written.and_then(|_| Ok(transaction.commit()?.remove(0)));
        let expected = self.model.replace(
            &key,
            &input,
            request.settings.duplicate_keys == DuplicateKeys::Last,
        );
        compare(report, expected, input.len());
    }

    fn insert(&mut self) {
        let primary_key = self.primary_key.clone();
        let mut rows = self.rows(
            Some(&primary_key)
                .filter(|key| !key.is_empty())
                .map(|key| &key[..]),
        );
        if !primary_key.is_empty() && self.random.bool() {
            let stored: std::collections::HashSet<_> = self
                .model
                .rows
                .iter()
                .map(|row| self.model.key(row, &primary_key))
                .collect();
            rows.retain(|row| !stored.contains(&self.model.key(row, &primary_key)));
        }
        let (transaction, request) = (
            self.database.begin().unwrap(),
            self.request(WriteMode::Insert),
        );
        let late = rows.extract_if(.., |row| self.model.is_late(&primary_key, row));
        let late: Vec<_> = late.map(|row| (row, false)).collect();
        if !late.is_empty() {
            let refused = self.write(&transaction, &request, &late).unwrap_err();
            assert_eq!(refused.kind(), ErrorKind::Invalid, "{refused}");
        }
        let input: Vec<_> = rows.iter().map(|row| (row.clone(), false)).collect();
        let report = self
            .write(&transaction, &request, &input)
            .and_then(|_| Ok(transaction.commit()?.remove(0)));
        compare(report, self.model.insert(&primary_key, &rows), rows.len());
    }

    /// Finds rows by key, as MERGE does, and removes them by address.
    fn delete(&mut self) {
        let (key, wanted) = (self.usual_key.clone(), self.rows(None));
        let transaction = self.database.begin().unwrap();
        let request = ScanRequest {
            columns: vec![ScanColumn::RowAddress],
            keys: Some(self.batch(&wanted.iter().collect::<Vec<_>>(), &key)),
            predicate: None,
        };
        let found = scan(&transaction.table(&"t".into()).unwrap(), &request);
        let mut changes = found.iter().map(|batch| {
            Ok(Change {
                remove: Some(batch.column(0).as_primitive().clone()),
                ..Change::default()
            })
        });
        transaction
            .write(&"t".into(), &self.request(WriteMode::Insert), &mut changes)
            .unwrap();
        let wanted: std::collections::HashSet<_> = wanted
            .iter()
            .filter_map(|row| self.model.key(row, &key))
            .collect();
        let mut rows = std::mem::take(&mut self.model.rows);
        let deleted = rows
            .extract_if(.., |row| {
                self.model
                    .key(row, &key)
                    .is_some_and(|key| wanted.contains(&key))
            })
            .count();
        self.model.rows = rows;
        compare(
            transaction.commit().map(|mut reports| reports.remove(0)),
            Some([0, 0, deleted as u64]),
            0,
        );
    }

    fn step(&mut self, races: usize) {
        let table = self.database.table("t").unwrap();
        match self.random.u8(0..20) {
            0..=10 => self.replace(races),
            11..=13 => self.insert(),
            14 | 15 => self.delete(),
            16 => table.compact().unwrap(),
            17 if !self.definition.cluster_by.is_empty() => self.recluster(&table),
            18 => drop(
                self.database
                    .remove_history(std::time::Duration::from_micros(1))
                    .unwrap(),
            ),
            _ => self.database = open(&self.folder, &mut self.random),
        }
    }

    fn recluster(&self, table: &Table) {
        table.recluster().unwrap();
        let state = self.database.begin().unwrap().table(&"t".into()).unwrap();
        let full = u64::from(self.definition.row_per_block.unwrap());
        assert_eq!(state.info().blocks, state.row_count().div_ceil(full));
        assert_eq!(
            (
                state.info().masked_rows,
                state.clustering().unwrap().average_overlaps
            ),
            (0, 0.0)
        );
    }

    /// A pruned scan may give rows that fail its predicate, but only live ones, and all that pass.
    fn verify(&mut self) {
        let state = self.database.begin().unwrap().table(&"t".into()).unwrap();
        let columns = self.all_columns();
        let mut request = ScanRequest {
            columns: columns
                .iter()
                .map(|&column| ScanColumn::Column(column))
                .collect(),
            ..ScanRequest::default()
        };
        let all = self.expected(|_| true);
        assert!(
            encoded(&scan(&state, &request)) == all,
            "the table differs from the model"
        );
        assert_eq!(state.row_count(), all.len() as u64);
        assert_eq!(state.tombstone_count(), self.model.tombstones.len() as u64);

        let column = self.random.usize(..columns.len());
        let values = &self.model.values[column];
        let number = self.random.u32(..values.len());
        let (op, orders) = self
            .random
            .choice([
                (Comparison::Eq, [false, true, false]),
                (Comparison::NotEq, [true, false, true]),
                (Comparison::Lt, [true, false, false]),
                (Comparison::LtEq, [true, true, false]),
                (Comparison::Gt, [false, false, true]),
                (Comparison::GtEq, [false, true, true]),
            ])
            .unwrap();
        let compare = Predicate::Compare {
            column,
            op,
            value: values.pick([Some(number)].into_iter()),
        };
        let or_null = self.random.u8(0..4) == 0;
        request.predicate = Some(if or_null {
            Predicate::Or(vec![compare, Predicate::IsNull(column)])
        } else {
            compare
        });
        let passes = |row: &Row| {
            row[column].map_or(or_null, |held| {
                orders[(values.rank(held).cmp(&values.rank(number)) as i8 + 1) as usize]
            })
        };
        let pruned = encoded(&scan(&state, &request));
        assert!(
            is_within(&self.expected(passes), &pruned),
            "{:?} lost a row",
            request.predicate
        );
        assert!(
            is_within(&pruned, &all),
            "{:?} gave a dead row",
            request.predicate
        );
    }

    fn expected(&self, passes: impl Fn(&Row) -> bool) -> Vec<Vec<u8>> {
        let rows: Vec<_> = self.model.rows.iter().filter(|row| passes(row)).collect();
        let batch = self.batch(&rows, &self.all_columns());
        // Of the two NaNs that go in, one comes out.
        let stored =
            batch
                .columns()
                .iter()
                .zip(&self.definition.columns)
                .map(|(values, column)| {
                    (
                        &column.name,
                        conform(values, &column.name, &column.column_type).unwrap(),
                    )
                });
        encoded(&[RecordBatch::try_from_iter(stored).unwrap()])
    }
}

fn cluster_key(random: &mut Rng, definition: &TableDefinition) -> Vec<ClusterTerm> {
    let columns = some_columns(random, definition.columns.len());
    let terms = columns
        .into_iter()
        .map(|column| match definition.columns[column].column_type {
            ColumnType::Date | ColumnType::Timestamp if random.bool() => {
                ClusterTerm::YearMonthDay(name(column))
            }
            ColumnType::Date | ColumnType::Timestamp if random.bool() => {
                ClusterTerm::YearMonth(name(column))
            }
            _ => ClusterTerm::Column(name(column)),
        });
    let terms: Vec<_> = terms.collect();
    if random.u8(0..3) == 0 {
        Vec::new()
    } else {
        terms
    }
}

fn open(folder: &tempfile::TempDir, random: &mut Rng) -> Database {
    let limit = if random.bool() { 1 << 20 } else { 1 << 30 };
    Database::open_with(
        folder.path().to_str().unwrap(),
        Options::default()
            .with_memory_limit(limit)
            .with_inline_upkeep(),
    )
    .unwrap()
}

fn counts(report: &WriteReport) -> Counts {
    [report.rows_added, report.rows_replaced, report.rows_deleted]
}

fn compare(report: Result<WriteReport>, expected: Option<Counts>, input_rows: usize) {
    match (report, expected) {
        (Ok(report), Some(expected)) => {
            assert_eq!(counts(&report), expected, "{report:?}");
            assert_eq!(report.original_row_number, input_rows as u64);
            assert_counters_add_up(&report);
        }
        (Err(error), None) => assert_eq!(error.kind(), ErrorKind::DuplicateKey, "{error}"),
        (report, expected) => panic!("got {report:?}, and the model {expected:?}"),
    }
}

/// Rows as sorted bytes, which tell even the two zeros apart.
fn encoded(batches: &[RecordBatch]) -> Vec<Vec<u8>> {
    let encode = |columns: &[ArrayRef]| {
        let fields = columns
            .iter()
            .map(|column| SortField::new(column.data_type().clone()));
        let rows = RowConverter::new(fields.collect())
            .unwrap()
            .convert_columns(columns)
            .unwrap();
        rows.iter()
            .map(|row| row.data().to_vec())
            .collect::<Vec<_>>()
    };
    let mut rows: Vec<_> = batches
        .iter()
        .flat_map(|batch| encode(batch.columns()))
        .collect();
    rows.sort_unstable();
    rows
}

fn is_within(inner: &[Vec<u8>], outer: &[Vec<u8>]) -> bool {
    let mut outer = outer.iter();
    inner.iter().all(|row| outer.any(|other| other == row))
}

fn run(default_seeds: std::ops::Range<u64>, is_large: bool, steps: usize) {
    for seed in upfuse_storage::testing::seeds(default_seeds) {
        let mut case = Case::new(seed, is_large);
        println!("seed {seed}: {:?}", case.definition);
        for _ in 0..steps {
            let races = case.random.usize(0..6).saturating_sub(3);
            case.step(races);
            case.verify();
        }
        assert_checks_pass(&case.database);
    }
}

#[test]
fn small_tables_of_any_shape_follow_the_model() {
    run(0..20, false, 14);
}

#[test]
fn tables_of_many_pages_that_spill_follow_the_model() {
    run(0..2, true, 6);
}

#[test]
#[ignore = "takes a minute in a debug build"]
fn more_seeds_follow_the_model() {
    run(20..100, false, 14);
    run(2..8, true, 6);
}
