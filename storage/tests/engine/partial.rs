//! Rows that leave values out, against a model that applies them one by one.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt8Array};
use arrow::datatypes::Int64Type;
use upfuse_storage::replace::{Change, Completion, PartialChange, WriteMode, WriteRequest};
use upfuse_storage::testing::seeds;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::*;

use crate::setup::Fixture;

/// The columns are `id`, the version `n`, `a` and `b`.
#[derive(Clone, Copy, Debug)]
struct Row {
    id: i64,
    version: i64,
    is_delete: bool,
    /// `None` is a gap.
    values: [Option<Option<i64>>; 2],
}

type Rows = BTreeMap<i64, [Option<i64>; 2]>;

fn row(id: i64, values: [Option<Option<i64>>; 2]) -> Row {
    Row {
        id,
        version: 0,
        is_delete: false,
        values,
    }
}

fn fixture(has_versions: bool, options: Options) -> Fixture {
    Fixture::with_options(ColumnType::Int64, options, |definition| {
        let columns = ["a", "b"].map(|name| ColumnDefinition::new(name, ColumnType::Int64));
        definition.columns.extend(columns);
        definition.version_column = has_versions.then(|| "n".into());
    })
}

fn request(missing: MissingValues, duplicates: DuplicateKeys) -> WriteRequest {
    let mut request = WriteRequest {
        mode: WriteMode::Replace { keys: Vec::new() },
        depends_on_rows: true,
        ..WriteRequest::default()
    };
    request.settings.missing_values = missing;
    request.settings.duplicate_keys = duplicates;
    request
}

fn partial(rows: &[Row]) -> Result<PartialChange> {
    let column = |value: &dyn Fn(&Row) -> Option<i64>| {
        Arc::new(rows.iter().map(value).collect::<Int64Array>()) as ArrayRef
    };
    let gaps = |at: usize| {
        let gap = |row: &Row| row.values[at].map_or(Gap::Missing as u8, |_| 0);
        Arc::new(UInt8Array::from_iter_values(rows.iter().map(gap))) as ArrayRef
    };
    let batch = RecordBatch::try_from_iter([
        ("id", column(&|row| Some(row.id))),
        ("n", column(&|row| Some(row.version))),
        ("a", column(&|row| row.values[0].flatten())),
        ("b", column(&|row| row.values[1].flatten())),
    ])?;
    let deletes = BooleanArray::from_iter(rows.iter().map(|row| Some(row.is_delete)));
    Ok(PartialChange {
        change: Change {
            delete_when: Some(deletes),
            ..batch.into()
        },
        gaps: vec![gaps(0), gaps(1)],
        order: None,
    })
}

fn completed<T>(
    transaction: &Transaction,
    request: &WriteRequest,
    rows: &[Row],
    write: impl FnOnce(&mut dyn Iterator<Item = Result<Change>>) -> Result<T>,
) -> Result<T> {
    let completion = Completion {
        columns: vec![2, 3],
        ages: None,
    };
    let input = &mut rows.chunks(500).map(partial);
    let rows = transaction.complete(&"t".into(), request, &completion, input)?;
    write(&mut rows.changes()).map_err(|error| rows.with_input_positions(error))
}

fn written(fixture: &Fixture, request: &WriteRequest, rows: &[Row]) -> Result<Transaction> {
    let transaction = fixture.database.begin()?;
    completed(&transaction, request, rows, |changes| {
        transaction.write(&"t".into(), request, changes)
    })?;
    Ok(transaction)
}

fn apply(fixture: &Fixture, missing: MissingValues, rows: &[Row]) -> Result<()> {
    let request = request(missing, DuplicateKeys::Last);
    written(fixture, &request, rows)?.commit().map(drop)
}

fn stored(fixture: &Fixture) -> Rows {
    let mut rows = Rows::new();
    for batch in fixture.table.scan_columns(&["id", "a", "b"]).unwrap() {
        let batch = batch.unwrap();
        let [ids, a, b] = [0, 1, 2].map(|at| batch.column(at).as_primitive::<Int64Type>());
        let values = a.iter().zip(b).map(|(a, b)| [a, b]);
        rows.extend(ids.values().iter().copied().zip(values));
    }
    rows
}

/// The last event of each key, with all of its values.
type Model = BTreeMap<i64, Row>;

/// `None` if the input is refused.
fn modelled(before: &Model, missing: MissingValues, input: &[Row]) -> Option<Model> {
    let mut events: Vec<_> = before.values().map(|row| (true, *row)).collect();
    events.extend(input.iter().map(|row| (false, *row)));
    events.sort_by_key(|(_, row)| (row.version, row.version > 0 && row.is_delete));
    let (mut after, mut at_risk, mut lost) = (Model::new(), Model::new(), BTreeMap::new());
    // The last value of each key and column, if the input gives it.
    let mut given = BTreeMap::<i64, [Option<i64>; 2]>::new();
    for (is_stored, mut row) in events {
        let given = given.entry(row.id).or_default();
        for (given, value) in given.iter_mut().zip(row.values) {
            *given = value
                .unwrap_or(*given)
                .filter(|_| !is_stored && !row.is_delete);
        }
        if row.is_delete {
            at_risk.remove(&row.id);
        } else if is_stored {
            at_risk.insert(row.id, row);
        }
        let value = |rows: &Model, at: usize| {
            let earlier = rows.get(&row.id).filter(|row| !row.is_delete);
            earlier.and_then(|earlier| earlier.values[at].flatten())
        };
        let loses =
            |at: usize| row.values[at].is_none() && value(&at_risk, at).or(given[at]).is_some();
        lost.insert(row.id, loses(0) || loses(1));
        let kept = [0, 1].map(|at| value(&after, at).filter(|_| missing == MissingValues::Keep));
        row.values = [0, 1].map(|at| row.values[at].or(Some(kept[at])));
        after.insert(row.id, row);
    }
    (missing != MissingValues::Error || !lost.into_values().any(|it| it)).then_some(after)
}

#[test]
fn partial_rows_fold_in_order_in_memory_and_when_they_spill() {
    let (mut refused, mut spilled) = (0, 0);
    for seed in seeds(0..24) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (has_versions, is_large) = (seed % 2 == 0, seed % 24 < 2);
        let fixture = fixture(has_versions, Options::default().with_memory_limit(1 << 20));
        let (keys, rows) = if is_large { (900, 6_000) } else { (6, 8) };
        let mut model = Model::new();
        for round in 0..if is_large { 3 } else { 12 } {
            let mut one = |_| Row {
                // One key is far more frequent than the others.
                id: random.i64(-keys / 2..keys).max(0),
                version: i64::from(has_versions) * random.i64(1..round * 2 + 6),
                is_delete: random.u8(..6) == 0,
                values: [(); 2].map(|()| {
                    random
                        .choice([None, None, Some(None), Some(Some(round)), Some(Some(-1))])
                        .unwrap()
                }),
            };
            let input: Vec<_> = (0..rows).map(&mut one).collect();
            let policies = [
                MissingValues::Keep,
                MissingValues::Error,
                MissingValues::Keep,
                MissingValues::Reset,
            ];
            let missing = policies[round as usize % 4];
            let expected = modelled(&model, missing, &input);
            let result = apply(&fixture, missing, &input);
            assert_eq!(
                result.is_ok(),
                expected.is_some(),
                "seed {seed}, round {round}: {result:?}"
            );
            refused += u64::from(result.is_err());
            model = expected.unwrap_or(model);
            let live = model.values().filter(|row| !row.is_delete);
            let live: Rows = live
                .map(|row| (row.id, row.values.map(Option::flatten)))
                .collect();
            assert_eq!(stored(&fixture), live, "seed {seed}, round {round}");
        }
        spilled += fixture.metric("fuse_storage_bytes_spilled");
    }
    assert!(seeds(0..24) != (0..24) || refused > 10 && spilled > 0);
}

#[test]
fn errors_name_input_rows_after_a_spill_has_sorted_them() {
    let fixture = fixture(false, Options::default().with_memory_limit(1 << 20));
    let mut rows: Vec<_> = (0..9_000)
        .rev()
        .map(|id| row(id, [Some(Some(1)), None]))
        .collect();
    apply(&fixture, MissingValues::Error, &rows).unwrap();
    rows[7_000].values[0] = None;
    let error = apply(&fixture, MissingValues::Error, &rows).unwrap_err();
    assert_eq!(error.input_row(), Some(7_000), "{error}");
    rows[8_500].id = rows[20].id;
    let request = request(MissingValues::Keep, DuplicateKeys::Error);
    let error = written(&fixture, &request, &rows).err().unwrap();
    assert_eq!(error.duplicate_rows(), Some((20, 8_500)), "{error}");
}

#[test]
fn a_value_that_a_racing_writer_stores_is_not_lost() {
    let fixture = fixture(false, Options::default());
    let request = request(MissingValues::Error, DuplicateKeys::Error);
    let transaction = written(&fixture, &request, &[row(1, [Some(Some(1)), None])]).unwrap();
    apply(
        &fixture,
        MissingValues::Error,
        &[row(1, [None, Some(Some(2))])],
    )
    .unwrap();
    assert_eq!(
        transaction.commit().unwrap_err().kind(),
        ErrorKind::Conflict
    );
    assert_eq!(stored(&fixture), Rows::from([(1, [None, Some(2)])]));
}

#[test]
fn a_prepared_write_is_refused_only_if_its_own_rows_have_changed() {
    let fixture = fixture(false, Options::default());
    let request = request(MissingValues::Keep, DuplicateKeys::Error);
    let prepare = |id| {
        let transaction = fixture.database.begin().unwrap();
        let rows = [row(id, [Some(Some(1)), None])];
        let prepare = |changes: &mut dyn Iterator<Item = Result<Change>>| {
            transaction.prepare_write(&"t".into(), &request, changes)
        };
        [completed(&transaction, &request, &rows, prepare).unwrap()]
    };
    let set_b = |id| {
        apply(
            &fixture,
            MissingValues::Keep,
            &[row(id, [None, Some(Some(2))])],
        )
    };
    set_b(1).unwrap();
    let (untouched, overtaken) = (prepare(1), prepare(2));
    set_b(2).unwrap();
    fixture.database.commit_prepared(&untouched).unwrap();
    let error = fixture.database.commit_prepared(&overtaken).unwrap_err();
    assert!(error.to_string().contains("prepare it again"), "{error}");
    let expected = [(1, [Some(1), Some(2)]), (2, [None, Some(2)])];
    assert_eq!(stored(&fixture), Rows::from(expected));
}
