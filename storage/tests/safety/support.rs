//! Tables of a key and a number, and their rows as a map.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use upfuse_storage::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray};
use upfuse_storage::arrow::datatypes::Int64Type;
use upfuse_storage::replace::{Change, WriteMode, WriteRequest};
use upfuse_storage::scan::{ScanColumn, ScanRequest};
use upfuse_storage::testing::Clock;
use upfuse_storage::transaction::{TableState, Transaction};
use upfuse_storage::{
    ColumnDefinition, ColumnType, Database, Error, ErrorKind, Options, Result, Strategy,
    TableDefinition, WriteReport, WriteSettings,
};

pub type Rows = BTreeMap<i64, i64>;

/// The table whose keys are stored as text. All others have integer keys.
pub const TEXT_KEYED: &str = "words";
pub const HOUR_US: i64 = 3_600_000_000;

pub fn definition(table: &str, row_per_block: u32) -> TableDefinition {
    let key = match table {
        TEXT_KEYED => ColumnType::String,
        _ => ColumnType::Int64,
    };
    let columns = vec![
        ColumnDefinition::new("id", key),
        ColumnDefinition::new("n", ColumnType::Int64),
    ];
    let mut definition = TableDefinition::new(columns).with_primary_key(&["id"]);
    definition.row_per_block = Some(row_per_block);
    definition
}

pub fn batch(table: &str, rows: &Rows) -> RecordBatch {
    let keys: ArrayRef = match table {
        TEXT_KEYED => Arc::new(StringViewArray::from_iter_values(
            rows.keys().map(i64::to_string),
        )),
        _ => Arc::new(Int64Array::from_iter_values(rows.keys().copied())),
    };
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(rows.values().copied()));
    RecordBatch::try_from_iter([("id", keys), ("n", numbers)]).unwrap()
}

pub fn write(
    transaction: &Transaction,
    table: &str,
    mode: WriteMode,
    settings: &WriteSettings,
    change: Change,
) -> Result<WriteReport> {
    let request = WriteRequest {
        mode,
        settings: settings.clone(),
        ..WriteRequest::default()
    };
    transaction.write(&table.into(), &request, &mut [Ok(change)].into_iter())
}

pub fn replace(
    transaction: &Transaction,
    table: &str,
    settings: &WriteSettings,
    rows: &Rows,
) -> Result<WriteReport> {
    let mode = WriteMode::Replace { keys: Vec::new() };
    write(
        transaction,
        table,
        mode,
        settings,
        batch(table, rows).into(),
    )
}

/// All rows. A key that comes twice is an internal error, which no test accepts.
pub fn rows_of(state: &TableState) -> Result<Rows> {
    scan(state, ScanColumn::Column(1), None)
}

/// Maps each key, or each of `keys`, to its value in `column`.
pub fn scan(state: &TableState, column: ScanColumn, keys: Option<&Rows>) -> Result<Rows> {
    let request = ScanRequest {
        columns: vec![ScanColumn::Column(0), column],
        keys: keys.map(|keys| batch(&state.name().table, keys).project(&[0]).unwrap()),
        ..ScanRequest::default()
    };
    run_scan(state, &request)
}

/// Maps the first of two columns to the second.
pub fn run_scan(state: &TableState, request: &ScanRequest) -> Result<Rows> {
    let plan = state.plan_scan(request)?;
    let mut rows = Rows::new();
    for part in 0..plan.parts() {
        for batch in plan.read(part)? {
            let batch = batch?;
            let [keys, values] = [0, 1].map(|column| integers(batch.column(column)));
            for (key, value) in keys.into_iter().zip(values) {
                if rows.insert(key, value).is_some() {
                    let message = format!("the key {key} has two rows");
                    return Err(Error::new(ErrorKind::Internal, message));
                }
            }
        }
    }
    Ok(rows)
}

fn integers(array: &ArrayRef) -> Vec<i64> {
    let array = upfuse_storage::arrow::compute::cast(array, &ColumnType::Int64.to_arrow());
    array.unwrap().as_primitive::<Int64Type>().values().to_vec()
}

/// Each key of `keys` with the same value.
pub fn rows(keys: impl IntoIterator<Item = i64>, value: i64) -> Rows {
    keys.into_iter().map(|key| (key, value)).collect()
}

pub fn create(database: &Database, table: &str, row_per_block: u32) {
    let definition = definition(table, row_per_block);
    database.create_table(table, &definition).unwrap();
}

/// One commit that masks what it replaces, with no upkeep after it.
pub fn upsert(database: &Database, table: &str, rows: &Rows) -> Result<WriteReport> {
    let mut settings = WriteSettings::default();
    (settings.strategy, settings.auto_upkeep) = (Strategy::Mask, false);
    let transaction = database.begin()?;
    replace(&transaction, table, &settings, rows)?;
    Ok(transaction.commit()?.remove(0))
}

pub fn state(database: &Database, table: &str) -> Result<TableState> {
    database.begin()?.table(&table.into())
}

pub fn read(database: &Database, table: &str) -> Result<Rows> {
    rows_of(&state(database, table)?)
}

/// The sum of a counter over its labels.
pub fn counter(database: &Database, name: &str) -> u64 {
    let families = database.registry().gather();
    let named = families.iter().filter(|family| family.name() == name);
    let metrics = named.flat_map(|family| family.get_metric());
    metrics
        .map(|metric| metric.get_counter().get_value() as u64)
        .sum()
}

/// All files below `folder`, sorted.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        match entry.unwrap().path() {
            path if path.is_dir() => found.extend(files(&path)),
            path => found.push(path),
        }
    }
    found.sort();
    found
}

/// With caches of its own, as another process would have.
pub fn open(folder: &Path) -> Database {
    let options = Options::default().with_memory_limit(64 << 20);
    Database::open_with(folder.to_str().unwrap(), options.with_inline_upkeep()).unwrap()
}

/// A clock that starts in 2024 and moves only when told to.
pub struct ManualClock(AtomicI64);

impl ManualClock {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(AtomicI64::new(1_704_067_200_000_000)))
    }

    pub fn pass_hours(&self, hours: i64) {
        self.0.fetch_add(hours * HOUR_US, Relaxed);
    }

    pub fn open(self: &Arc<Self>, folder: &Path) -> Database {
        let mut options = Options::default().with_inline_upkeep();
        options.clock = Some(self.clone());
        Database::open_with(folder.to_str().unwrap(), options).unwrap()
    }
}

impl Clock for ManualClock {
    fn now_us(&self) -> i64 {
        self.0.load(Relaxed)
    }

    fn sleep(&self, _: Duration) {}
}
