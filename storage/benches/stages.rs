//! Each stage of a REPLACE, for several shapes of key, on a table of two million rows.
//!
//! Every iteration runs a whole write on the same snapshot and rolls it back; the time of one stage
//! is taken from the write's own report. `commit` does commit.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use criterion::Criterion;
use upfuse_storage::replace::{WriteMode, WriteRequest};
use upfuse_storage::{ColumnDefinition, ColumnType, Database, Result, TableDefinition};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TABLE_ROWS: i64 = 2_000_000;

#[derive(Clone, Copy, Debug)]
enum Key {
    Consecutive,
    WithGaps,
    Text,
}

fn noise(number: i64) -> u64 {
    fastrand::Rng::with_seed(number as u64).u64(..)
}

fn rows(key: Key, numbers: &[i64]) -> Result<RecordBatch> {
    let integers = |value: fn(i64) -> i64| {
        Arc::new(Int64Array::from_iter_values(
            numbers.iter().map(|&number| value(number)),
        )) as ArrayRef
    };
    let texts = |value: fn(i64) -> String| {
        Arc::new(StringViewArray::from_iter_values(
            numbers.iter().map(|&number| value(number)),
        )) as ArrayRef
    };
    let id = match key {
        Key::Consecutive => integers(|number| number),
        Key::WithGaps => integers(|number| number * 8 + (noise(number) % 8) as i64),
        Key::Text => texts(|number| format!("{:016x}{:016x}", noise(number), noise(!number))),
    };
    let cents = integers(|number| (noise(number) % 1_000_000) as i64);
    let note = texts(|number| format!("{:016x}", noise(number ^ 1 << 40)));
    Ok(RecordBatch::try_from_iter([
        ("id", id),
        ("cents", cents),
        ("note", note),
    ])?)
}

fn load(folder: &tempfile::TempDir, key: Key) -> Result<Database> {
    let all = rows(key, &(0..TABLE_ROWS).collect::<Vec<_>>())?;
    let columns = all.schema_ref().fields().iter().filter_map(|field| {
        Some(ColumnDefinition::new(
            field.name(),
            ColumnType::from_arrow(field.data_type())?,
        ))
    });
    let database = Database::open(&folder.path().to_string_lossy())?;
    let definition = TableDefinition::new(columns.collect()).with_primary_key(&["id"]);
    database
        .create_table("t", &definition)?
        .insert([Result::<_>::Ok(all)])?;
    Ok(database)
}

fn stage_time(database: &Database, input: &RecordBatch, stage: &str) -> Result<Duration> {
    let request = WriteRequest {
        mode: WriteMode::Replace { keys: Vec::new() },
        ..WriteRequest::default()
    };
    let transaction = database.begin()?;
    let mut report = transaction.write(
        &"t".into(),
        &request,
        &mut [Ok(input.clone().into())].into_iter(),
    )?;
    if stage == "commit" {
        report = transaction.commit()?.remove(0);
    }
    let stages = report.times.stages().into_iter();
    Ok(stages
        .filter(|(name, _)| *name == stage)
        .map(|(_, time)| time)
        .sum())
}

fn stages(criterion: &mut Criterion) {
    for key in [Key::Consecutive, Key::WithGaps, Key::Text] {
        for input_rows in [100, 100_000] {
            let folder = tempfile::tempdir().expect("a temporary folder");
            let database = load(&folder, key).expect("the table loads");
            let mut random = fastrand::Rng::with_seed(1);
            let mut numbers = random.choose_multiple(0..TABLE_ROWS, input_rows);
            random.shuffle(&mut numbers);
            let input = rows(key, &numbers).expect("the input builds");
            let mut group = criterion.benchmark_group(format!("{key:?}/{input_rows}"));
            for stage in ["sort", "prune", "probe", "apply", "append", "commit"] {
                group.bench_function(stage, |bencher| {
                    bencher.iter_custom(|iterations| {
                        let time =
                            |_| stage_time(&database, &input, stage).expect("the write succeeds");
                        (0..iterations).map(time).sum()
                    });
                });
            }
        }
    }
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(500))
        .configure_from_args();
    stages(&mut criterion);
    criterion.final_summary();
}
