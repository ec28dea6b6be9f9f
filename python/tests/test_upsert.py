"""The options and safe defaults of an upsert, and its kinds of input."""

import io
import os
import pickle
import random

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import upfuse

RECORDS = [{"id": 1, "name": "a"}, {"id": 2, "name": None}]


def arrow_reader(records):
    return pa.Table.from_pylist(records).to_reader(max_chunksize=1)


def from_duckdb(records):
    return duckdb.connect().from_arrow(pa.Table.from_pylist(records))


SOURCES = {
    "records": list,
    "generator of records": iter,
    "columns": lambda records: {key: [row[key] for row in records] for key in records[0]},
    "named tuples": lambda records: pd.DataFrame(records).itertuples(index=False),
    "pandas": pd.DataFrame,
    "pandas of objects": lambda records: pd.DataFrame(records, dtype=object),
    "pandas of Arrow": lambda records: pd.DataFrame(records).convert_dtypes(
        dtype_backend="pyarrow"
    ),
    "generator of frames": lambda records: (pd.DataFrame([row]) for row in records),
    "list of frames": lambda records: [pl.DataFrame(records[:1]), pd.DataFrame(records[1:])],
    "polars": pl.DataFrame,
    "lazy polars": pl.LazyFrame,
    "table": pa.Table.from_pylist,
    "batch": pa.RecordBatch.from_pylist,
    "reader": arrow_reader,
    "duckdb": from_duckdb,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_each_kind_of_input_creates_a_table_and_replaces_rows(db, rows, kind):
    done = db.upsert("t", SOURCES[kind](RECORDS), on="id")
    assert (done.added, done.replaced, done.deleted) == (2, 0, 0)
    assert "PRIMARY KEY (id)" in done.created
    done = db.upsert("t", SOURCES[kind]([{"id": 2, "name": "b"}, {"id": 3, "name": "c"}]))
    assert (done.added, done.replaced, done.created) == (1, 1, None)
    assert rows() == [(1, "a"), (2, "b"), (3, "c")]


def test_delta_tables_and_datasets_are_read(db, rows, tmp_path):
    import deltalake

    deltalake.write_deltalake(tmp_path / "lake", pa.Table.from_pylist(RECORDS))
    lake = deltalake.DeltaTable(tmp_path / "lake")
    db.upsert("t", deltalake.QueryBuilder().register("l", lake).execute("SELECT * FROM l"), "id")
    assert db.upsert("t", lake.to_pyarrow_dataset()).replaced == 2
    assert rows() == [(1, "a"), (2, None)]


def test_paths_take_the_options_for_reading(db, rows, tmp_path):
    (tmp_path / "1.csv").write_text("id;day;junk\n1;01/02/2024;x\n")
    (tmp_path / "2.csv").write_text("id;day;junk\n2;03/02/2024;x\n")
    with pytest.raises(upfuse.DatabaseError, match='date_order="dmy" or date_order="mdy"'):
        db.upsert("t", tmp_path / "1.csv", on="id")
    options = {"date_order": "dmy", "ignore_columns": ["junk"], "header": True, "new_only": True}
    assert db.upsert("t", str(tmp_path / "1.csv"), on="id", **options).new_files == 1
    assert db.upsert("t", tmp_path.glob("*.csv"), **options).new_files == 1
    assert [(key, str(day)) for key, day in rows()] == [(1, "2024-02-01"), (2, "2024-02-03")]


def test_a_repeated_key_is_refused_with_its_rows_unless_the_last_wins(db, rows):
    frame = pd.DataFrame({"id": [1, 2, 1], "v": [1, 2, 3]})
    with pytest.raises(upfuse.IntegrityError, match=r"row 1 and the frame, row 3.*last_wins=True"):
        db.upsert("t", frame, on="id")
    assert db.sql("SHOW TABLES").fetchall() == []
    assert db.upsert("t", frame, on="id", last_wins=True).superseded == 1
    assert rows() == [(1, 3), (2, 2)]


@pytest.mark.parametrize(
    "partial",
    [
        [{"id": 1, "a": 5}, {"id": 2, "b": None}],
        [pd.DataFrame({"id": [1], "a": [5]}), pd.DataFrame({"id": [2], "b": [None]})],
    ],
)
def test_a_value_that_is_left_out_is_not_lost(db, rows, partial):
    db.upsert("t", {"id": [1, 2], "a": [1, 2], "b": [3, 4]}, on="id")
    with pytest.raises(upfuse.DatabaseError, match=r"update_only_given=True.*reset_missing=True"):
        db.upsert("t", partial)
    db.upsert("t", partial, update_only_given=True)
    assert rows() == [(1, 5, 3), (2, 2, None)]
    db.upsert("t", partial, reset_missing=True)
    assert rows() == [(1, 5, None), (2, None, None)]


def test_a_new_column_needs_an_option(db, rows):
    db.upsert("t", [{"id": 1}], on="id")
    with pytest.raises(upfuse.ProgrammingError, match=r'add_columns=True.*ignore_columns="v"'):
        db.upsert("t", [{"id": 2, "v": 7}])
    db.upsert("t", [{"id": 2, "v": object()}], ignore_columns="v")
    assert db.upsert("t", [{"id": 3, "v": 7}], add_columns=True).added_columns == ["v"]
    assert rows() == [(1, None), (2, None), (3, 7)]


def test_versions_deletes_and_cluster_keys(db, rows):
    options = {"on": ["id"], "version_column": "v", "cluster_by": ["v", "id"]}
    assert "CLUSTER BY (v, id)" in db.upsert("t", {"id": [1, 2], "v": [5, 5]}, **options).created
    changes = {"id": [1, 2], "v": [4, 6], "op": ["put", "delete"]}
    done = db.upsert("t", changes, delete_when="op = 'delete'")
    assert (done.superseded, done.deleted, rows()) == (1, 1, [(1, 5)])


@pytest.mark.parametrize("autocommit", [True, False])
def test_a_dry_run_changes_nothing(db, rows, autocommit):
    db.upsert("t", [{"id": 1}], on="id")
    db.autocommit = autocommit
    done = db.upsert("t", {"id": [1, 2], "v": [1, 2]}, add_columns=True, dry_run=True)
    assert (done.added, done.replaced) == (1, 1)
    assert "Would create" in str(db.upsert("new", RECORDS, on="id", dry_run=True))
    db.commit()
    assert (rows(), db.sql("SHOW TABLES").fetchall()) == ([(1,)], [("t",)])


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        (RECORDS, {}, upfuse.ProgrammingError, "name the key columns with on="),
        (RECORDS, {"on": "nope"}, upfuse.ProgrammingError, "the key column nope is missing"),
        (RECORDS, {"on": "name"}, upfuse.IntegrityError, "row 2"),
        (RECORDS, {"key": "id"}, TypeError, "unexpected keyword argument 'key'"),
        (RECORDS, {"new_only": True}, upfuse.ProgrammingError, "is for files"),
        (
            RECORDS,
            {"reset_missing": 1, "update_only_given": 1},
            upfuse.ProgrammingError,
            "together",
        ),
        (RECORDS[0], {"on": "id"}, upfuse.ProgrammingError, "put a single row in a list"),
        ({"id": [1], "v": [1, 2]}, {"on": "id"}, upfuse.ProgrammingError, "differ in length"),
        ([(1, 2)], {"on": "id"}, upfuse.ProgrammingError, "an iterable of tuple"),
        (None, {"on": "id"}, upfuse.ProgrammingError, "cannot read NoneType"),
        (pl.Series([1]), {"on": "id"}, upfuse.DataError, "cannot be read as a table"),
        (pl.Series([{"id": 1}, None]), {"on": "id"}, upfuse.DataError, "NULL as a whole"),
        ([{"id": 1}, {"ID": 2}], {"on": "id"}, upfuse.ProgrammingError, "some keys are one"),
        (io.StringIO("id\n1"), {"on": "id"}, upfuse.ProgrammingError, "give its path"),
        ({"id": {1, 2}}, {"on": "id"}, upfuse.ProgrammingError, "has no list of values"),
        ([], {"on": "id"}, upfuse.ProgrammingError, "it has no columns"),
        ("nowhere.csv", {"on": "id"}, upfuse.ProgrammingError, "no file nowhere.csv"),
    ],
)
def test_a_wrong_call_says_why(db, data, options, error, message):
    with pytest.raises(error, match=message):
        db.upsert("t", data, **options)


def test_empty_input_changes_nothing_but_may_create_a_table(db, rows, types):
    db.upsert("t", pa.schema({"id": pa.int32(), "v": pa.date32()}).empty_table(), on="id")
    assert types() == {"id": "INT", "v": "DATE"}
    db.upsert("t", [{"id": 1, "v": "2024-01-01"}])
    lazy = pl.LazyFrame({"id": [1]}).filter(pl.col("id") > 1)
    for empty in ([], iter(()), pd.DataFrame(), pd.DataFrame(columns=["id", "v"]), lazy):
        assert db.upsert("t", empty).added == 0
    assert len(rows()) == 1


def test_the_report_prints_and_draws_its_funnel(db):
    db.upsert("<t>", RECORDS, on="id")
    done = db.upsert("<t>", RECORDS)
    assert str(done).startswith("<t>: 0 rows added, 2 replaced")
    assert "\n  blocks   1 stored" in repr(done)
    assert done.counters["original_row_number"] == 2
    html = done._repr_html_()
    assert "&lt;t&gt;" in html and "<t>" not in html and "width:100.0%" in html


class Boom(Exception):
    pass


@pytest.mark.parametrize("kind", ["records", "frames", "reader"])
def test_a_source_that_raises_writes_nothing_and_its_exception_comes_through(db, rows, kind):
    db.upsert("t", RECORDS[:1], on="id")
    batch = pa.RecordBatch.from_pylist([{"id": 1, "name": "z"}])

    def items():
        yield batch.to_pylist()[0] if kind == "records" else batch
        raise Boom

    source = (
        pa.RecordBatchReader.from_batches(batch.schema, items()) if kind == "reader" else items()
    )
    with pytest.raises(Boom):
        db.upsert("t", source)
    assert rows() == [(1, "a")]


def test_a_foreign_stream_that_fails_writes_nothing(db):
    failing = "SELECT range AS id, if(range < 2e6, 1, error('halfway')) AS v FROM range(3000000)"
    with pytest.raises(upfuse.OperationalError, match="halfway"):
        db.upsert("t", duckdb.connect(config={"threads": 1}).sql(failing), on="id")
    assert db.sql("SHOW TABLES").fetchall() == []


def test_a_generator_may_reuse_what_it_yields_and_may_use_the_connection(db, rows):
    def items():
        record, frame = {}, pd.DataFrame({"id": [0]})
        for key in (1, 2):
            record["id"] = db.sql("SELECT ?", [key]).fetchone()[0]
            yield record
        for key in (3, 4):
            frame.loc[0, "id"] = key
            yield frame
        buffer = np.zeros(1, dtype="int64")
        for key, make in enumerate([pa.table, pl.DataFrame, pa.table], start=5):
            buffer[0] = key
            yield make({"id": buffer})

    def lists():
        shared = [0]
        for shared[0] in (1, 2):
            yield {"id": shared[0], "l": shared}

    db.upsert("t", items(), on="id")
    db.upsert("u", lists(), on="id")
    assert (rows(), rows("u")) == ([(key,) for key in range(1, 8)], [(1, [1]), (2, [2])])


def test_a_result_feeds_an_upsert_of_its_own_table(db):
    db.upsert("t", db.sql("SELECT number AS id, 1 AS v FROM numbers(100000)"), on="id")
    assert db.upsert("t", db.sql("SELECT id, v + 1 AS v FROM t")).replaced == 100_000
    assert db.upsert("t", pa.RecordBatchReader.from_stream(db.sql("SELECT * FROM t"))).added == 0
    assert db.sql("SELECT sum(v) FROM t").fetchone() == (200_000,)


def test_a_stream_beyond_the_memory_limit_goes_to_disk(tmp_path):
    held = []

    def batches():
        before = pa.total_allocated_bytes()
        for start in range(0, 200_000, 10_000):
            keys = range(start, start + 10_000)
            kinds = pa.array([f"kind {start}"] * len(keys)).dictionary_encode()
            yield pa.record_batch({"id": keys, "v": [f"{key:0100}" for key in keys], "k": kinds})
            held.append(pa.total_allocated_bytes() - before)

    with upfuse.connect(tmp_path, memory_limit="16MB") as db:
        assert db.upsert("t", batches(), on="id").added == 200_000
        check = "SELECT count(*), count(DISTINCT k) FROM t WHERE CAST(v AS BIGINT) = id"
        assert db.sql(check).fetchone() == (200_000, 20)
    assert max(held) < 5 << 20


def test_prepared_writes_pickle_and_commit_once(db, rows):
    db.upsert("t", RECORDS, on="id")
    parts = [db.prepare("t", [{"id": key, "name": "new"}]) for key in (2, 3)]
    assert (parts[0].table, parts[0].rows, rows()) == ("t", 1, [(1, "a"), (2, None)])
    sent = [pickle.loads(pickle.dumps(parts[0])), parts[1].to_json(), parts[1]]
    done = db.commit_prepared(sent)["t"]
    assert (done.added, done.replaced, rows()) == (1, 1, [(1, "a"), (2, "new"), (3, "new")])
    assert db.commit_prepared(parts) == {}
    with pytest.raises(upfuse.ProgrammingError, match="no prepared write"):
        upfuse.PreparedWrite("{}")
    with db.transaction(), pytest.raises(upfuse.ProgrammingError, match="part of a transaction"):
        db.commit_prepared(parts)


def seeds():
    first, _, end = os.environ.get("UPFUSE_TEST_SEED", "0..2").partition("..")
    return range(int(first), int(end or int(first) + 1))


@pytest.mark.parametrize("seed", seeds())
def test_random_upserts_of_every_kind_agree_with_a_dictionary(db, rows, seed):
    chance, model = random.Random(seed), {}
    db.sql("CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT, s STRING)")
    for kind in chance.sample(list(SOURCES), len(SOURCES)):
        records = [
            {
                "id": chance.randrange(40),
                "n": chance.choice([None, chance.randrange(-(2**52), 2**52)]),
                "s": chance.choice([None, "", "nan", "é" * chance.randrange(20)]),
                "gone": chance.random() < 0.2,
            }
            for _ in range(chance.randrange(2, 30))
        ]
        if kind == "named tuples":
            # Outside a frame, NaN among floats is a value.
            records = [{**row, "n": row["n"] or 0} for row in records]
        db.upsert("t", SOURCES[kind](records), last_wins=True, delete_when="gone")
        for row in records:
            model[row["id"]] = None if row["gone"] else (row["id"], row["n"], row["s"])
        assert rows() == sorted(filter(None, model.values())), kind
