"""Frames as people have them: each value arrives exactly, or the upsert says why not."""

import ctypes
import enum
import math
import uuid
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import upfuse
from upfuse import _pandas

MOMENT = datetime(2024, 1, 31, 15, 5, 0, 123456)
BERLIN = pd.Timestamp("2024-01-31 16:05:00.123456", tz="Europe/Berlin")


class Color(enum.Enum):
    RED = "red"


@pytest.fixture(params=["with PyArrow", "without"])
def pandas_way(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setattr(_pandas, "pyarrow", lambda: None)


def objects(*values):
    return pd.Series(values, dtype=object)


@pytest.mark.usefixtures("pandas_way")
def test_pandas_types_and_missing_values(db, rows, types):
    cases = {
        "small": (pd.Series([1, 2], dtype="int16"), "SMALLINT", [1, 2]),
        "nullable": (pd.array([2**62 + 1, None], dtype="Int64"), "BIGINT", [2**62 + 1, None]),
        "unsigned": (pd.Series([2**64 - 1, 0], dtype="uint64"), "BIGINT UNSIGNED", [2**64 - 1, 0]),
        "float": ([1.5, np.nan], "DOUBLE", [1.5, None]),
        "single": (pd.Series([np.inf, np.nan], dtype="float32"), "FLOAT", [math.inf, None]),
        "flag": (pd.array([True, None], dtype="boolean"), "BOOLEAN", [True, None]),
        "flags": (objects(np.True_, np.nan), "BOOLEAN", [True, None]),
        "text": (["nan", None], "STRING", ["nan", None]),
        "texts": (objects("a", pd.NA), "STRING", ["a", None]),
        "category": (pd.Categorical(["x", None]), "STRING", ["x", None]),
        "codes": (pd.Categorical([7, None]), "BIGINT", [7, None]),
        "sparse": (pd.arrays.SparseArray([1.5, np.nan]), "DOUBLE", [1.5, None]),
        "moment": (pd.Series([MOMENT, pd.NaT], dtype="M8[ns]"), "TIMESTAMP", [MOMENT, None]),
        "zoned": ([BERLIN, pd.NaT], "TIMESTAMP", [MOMENT, None]),
        "zones": (objects(BERLIN, BERLIN.tz_convert("Asia/Tokyo")), "TIMESTAMP", [MOMENT] * 2),
        "day": (objects(date(1, 1, 1), pd.NaT), "DATE", [date(1, 1, 1), None]),
        "clock": (objects(time(23, 59, 1, 5), None), "TIME", [time(23, 59, 1, 5), None]),
        "span": (pd.to_timedelta(["1.5s", None]), "BIGINT", [1_500_000, None]),
        "money": (objects(Decimal("1.25"), 3), "DECIMAL(38, 2)", [Decimal("1.25"), 3]),
        "huge": (objects(-(10**30), np.nan), "DECIMAL(38, 0)", [-(10**30), None]),
        "bytes": (objects(b"\0\xff", None), "BINARY", [b"\0\xff", None]),
        "id4": (objects(uuid.UUID(int=1), Color.RED), "STRING", [str(uuid.UUID(int=1)), "red"]),
        "list": (objects(np.array([1, 2]), np.nan), "ARRAY(BIGINT)", [[1, 2], None]),
        "gappy": (objects([1.5, np.nan], []), "ARRAY(DOUBLE)", [[1.5, None], []]),
        "point": (objects({"x": [1]}, None), "TUPLE(x ARRAY(BIGINT))", [{"x": [1]}, None]),
        "ragged": (objects({"a": 1}, [2, "b"]), "VARIANT", ['{"a":1}', '[2,"b"]']),
    }
    frame = pd.DataFrame({"id": [1, 2]} | {name: case[0] for name, case in cases.items()})
    db.upsert("t", frame, on="id")
    stored = dict(zip(types(), zip(*rows(), strict=True), strict=True))
    for name, (_, sql, values) in cases.items():
        assert (types()[name], list(stored[name])) == (sql, values), name
    # What comes back is the same again.
    before = rows()
    for way in ("df", "pl", "arrow"):
        assert db.upsert("t", getattr(db.sql("SELECT * FROM t"), way)()).replaced == 2
        assert rows() == before, way


@pytest.mark.usefixtures("pandas_way")
def test_an_index_with_a_name_is_a_column(db, rows, types):
    frame = pd.DataFrame({"a": [2, 1], "b": ["x", "y"], "v": [5, 6]})
    db.upsert("t", frame.set_index(["a", "b"]), on="a, b")
    assert db.upsert("t", frame.set_index("a", drop=False)).replaced == 2
    assert db.upsert("t", frame[frame.v > 5]).replaced == 1
    assert rows() == [(1, "y", 6), (2, "x", 5)]
    db.upsert("u", frame[["v"]].rename_axis("id"), on="id")
    db.upsert("u", frame[["v"]].set_axis([7, 8]), index_column="id")
    assert db.upsert("u", frame.v.rename_axis("id")).replaced == 2
    assert rows("u") == [(0, 5), (1, 6), (7, 5), (8, 6)]
    with pytest.raises(upfuse.ProgrammingError, match='index_column="id"'):
        db.upsert("u", frame[["v"]])
    with pytest.raises(upfuse.ProgrammingError, match="an index and a column named v"):
        db.upsert("u", frame.rename_axis("v"))
    with pytest.warns(upfuse.Warning, match="left out the pandas index") as caught:
        db.upsert("t", frame.set_axis(["p", "q"]))
    assert caught[0].filename == __file__


def test_names_that_are_no_strings_or_repeat(db, types):
    db.upsert("t", pd.DataFrame([[1, 2]]), on=0)
    assert list(types()) == ["0", "1"]
    totals = pd.DataFrame({"k": [1], "v": [2]}).groupby("k").agg({"v": ["min", "max"]})
    db.upsert("u", totals, on="k")
    assert list(types("u")) == ["k", "v_min", "v_max"]
    with pytest.warns(upfuse.Warning, match="repeats the name 'A', and is read as A_1"):
        db.upsert("v", pd.DataFrame([[1, 2]], columns=["a", "A"]), on="a")


@pytest.mark.usefixtures("pandas_way")
def test_integers_that_became_floats_fit_only_if_they_are_certain(db, rows):
    db.sql("CREATE TABLE t (id BIGINT PRIMARY KEY, n INT, code STRING)")
    db.upsert("t", pd.DataFrame({"id": [1.0, 2.0**53 - 1], "n": [3, np.nan], "code": np.nan}))
    assert rows() == [(1, 3, None), (2**53 - 1, None, None)]
    rounded = pd.Series([2**53 + 1, None]).dropna()
    for column, values, message in [
        ("id", rounded, "may have been rounded"),
        ("id", pd.Categorical(rounded), "may have been rounded"),
        ("n", pd.Series([2**24 + 1], dtype="float32"), "may have been rounded"),
        ("n", [1.5], "1.5 does not fit column n"),
        ("code", [10115.0], "with or without .0"),
    ]:
        with pytest.raises(upfuse.DataError, match=f"the frame, row 1: .*{message}"):
            db.upsert("t", pd.DataFrame({"id": 1, "n": 1, "code": "x", column: values}))


def test_nan_is_null_only_in_pandas(db):
    data = {"id": [1, 2], "v": [math.nan, None]}
    nans = "SELECT count(v) FROM t"
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v DOUBLE)")
    for make, count in [(pd.DataFrame, 0), (pl.DataFrame, 1), (pa.table, 1), (dict, 1)]:
        db.upsert("t", make(data))
        assert db.sql(nans).fetchone() == (count,), make
    db.upsert("u", pd.DataFrame({"id": [1, 2], "s": ["a", None]}).to_dict("records"), on="id")
    assert db.sql("SELECT count(s) FROM u").fetchone() == (1,)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_a_column_without_values_gets_the_type_of_its_first_ones(db, rows, types, make):
    db.upsert("t", make({"id": [1], "v": [np.nan if make is pd.DataFrame else None]}), on="id")
    db.upsert("t", make({"id": [2], "v": [date(2024, 1, 1)]}))
    assert (types()["v"], rows()) == ("DATE", [(1, None), (2, date(2024, 1, 1))])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, dict])
def test_nanoseconds_are_refused_unless_they_are_dropped(db, rows, make):
    data = make({"id": [1], "at": np.array(["2024-01-31T15:05:00.123456789"], dtype="M8[ns]")})
    with pytest.raises(upfuse.DataError, match='nanoseconds="drop"'):
        db.upsert("t", data, on="id")
    db.upsert("t", data, on="id", nanoseconds="drop")
    assert rows() == [(1, MOMENT)]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ((1, "a"), r"int \(1\) and str \('a'\)"),
        ((True, 2), "bool .* and int"),
        (("a", b"a"), "bytes .* and str"),
        ((2**53 + 1, 0.5), "too large for a float"),
        ((MOMENT, BERLIN), "times with a zone, and times without"),
        ((10**40, 1), "more than 38 digits"),
        ((Decimal("inf"), 1), "cannot hold Infinity"),
        ((time(1, tzinfo=timezone.utc), None), "has a zone"),
        ((1j, None), "which is a complex"),
        (({1, 2}, None), "which is a set"),
    ],
)
def test_objects_that_no_one_type_holds_are_refused(db, values, message):
    with pytest.raises(upfuse.DataError, match=f"column v: .*{message}"):
        db.upsert("t", pd.DataFrame({"id": [1, 2], "v": objects(*values)}), on="id")


def test_types_that_no_table_holds_are_refused_by_name(db):
    cycle = []
    cycle.append(cycle)
    for data in [
        pd.DataFrame({"id": [1], "v": [1j]}),
        pd.DataFrame({"id": [1], "v": pd.period_range("2024", periods=1, freq="M")}),
        pl.DataFrame({"id": [1], "v": pl.Series([object()], dtype=pl.Object)}),
        pa.table({"id": [1], "v": pa.array([(1, 2, 3)], pa.month_day_nano_interval())}),
        [{"id": 1, "v": cycle}],
    ]:
        with pytest.raises(upfuse.DatabaseError, match="column v"):
            db.upsert("t", data, on="id")
        db.upsert("other", data, on="id", ignore_columns="v")


def test_polars_types(db, rows):
    values = {
        "id": pl.Series([2**100], dtype=pl.Int128),
        "kind": pl.Series(["a"], dtype=pl.Categorical),
        "level": pl.Series(["low"], dtype=pl.Enum(["high", "low"])),
        "at": pl.Series([MOMENT]).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
        "clock": [time(1, 2)],
        "span": [timedelta(seconds=1)],
        "money": [Decimal("1.50")],
        "pair": pl.Series([[1, 2]], dtype=pl.Array(pl.Int8, 2)),
        "deep": [[{"s": "text of some length", "n": None}]],
    }
    db.upsert("t", pl.DataFrame(values), on="id")
    deep = [{"s": "text of some length", "n": None}]
    assert rows() == [(2**100, "a", "low", MOMENT, time(1, 2), 10**6, 1.5, [1, 2], deep)]


def test_nested_values_fit_by_name_whatever_their_own_type(db, rows):
    db.sql("""CREATE TABLE t (
        id INT PRIMARY KEY, p TUPLE(a INT, b INT), m MAP(STRING, INT), j VARIANT, l ARRAY(DATE))""")
    first = {"id": 1, "p": {"b": 2, "a": 1}, "m": {"k": 1}, "j": {"x": [1]}, "l": []}
    second = {"id": 2, "p": {"b": 3}, "m": {}, "j": {"y": Decimal("0.10")}, "l": [date(2024, 1, 2)]}
    expected = [
        (1, {"a": 1, "b": 2}, {"k": 1}, '{"x":[1]}', []),
        (2, {"a": None, "b": 3}, {}, '{"y":0.10}', [date(2024, 1, 2)]),
    ]
    for batches in ([[first], [second]], [[first, second]]):
        db.sql("DELETE FROM t")
        for batch in batches:
            db.upsert("t", batch)
        assert rows() == expected
    with pytest.raises(upfuse.DataError, match="has no field 'c'"):
        db.upsert("t", pa.Table.from_pylist([{**first, "p": {"b": 1, "c": 2}}]))


def test_large_and_sliced_frames_keep_their_rows_and_errors_name_them(db):
    count = 150_000
    keys = pa.array(range(count))
    lists = pa.ListArray.from_arrays(pa.array(range(count + 1), pa.int32()), keys)
    table = pa.table({"id": keys, "s": keys.cast("string"), "l": lists})
    db.upsert("t", table.slice(7), on="id")
    check = "SELECT count(*), min(id) FROM t WHERE CAST(s AS BIGINT) = id AND l[1] = id"
    assert db.sql(check).fetchone() == (count - 7, 7)
    bad = pa.table({"id": ["1", "x"], "s": ["", ""], "l": [[1], [2]]})
    with pytest.raises(upfuse.DataError, match=f"the frame, row {count + 2}: the value 'x'"):
        db.upsert("t", [table, bad], dry_run=True)


def test_chunks_whose_types_differ_unite(db, rows, types, tmp_path):
    (tmp_path / "a.csv").write_text("id,n,s\n1,1,\n2,2,\n3,,x\n4,4.5,y\n")
    db.upsert("t", pd.read_csv(tmp_path / "a.csv", chunksize=2), on="id")
    assert types() == {"id": "BIGINT", "n": "DOUBLE", "s": "STRING"}
    assert rows() == [(1, 1, None), (2, 2, None), (3, None, "x"), (4, 4.5, "y")]


def test_invalid_arrow_data_is_refused(db):
    def texts(offsets, data):
        offsets = np.array(offsets, dtype="int32")
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
        return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)

    codes = pa.DictionaryArray.from_arrays([0, 99], ["a"], safe=False)
    for column in (texts([0, 1, 2], b"a\xff"), texts([0, 1 << 30, 2], b"ab"), codes):
        with pytest.raises(upfuse.DataError, match="the column v is not valid Arrow data"):
            db.upsert("t", pa.table({"id": [1, 2], "v": column}), on="id")


def test_a_panic_is_an_exception(db, capfd):
    """A stream that claims more rows than its columns have makes Arrow panic."""
    pointer = ctypes.pythonapi.PyCapsule_GetPointer
    pointer.restype, pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
    capsule = pa.table({"id": [1]}).__arrow_c_stream__()
    callbacks = (ctypes.c_void_p * 2).from_address(pointer(capsule, b"arrow_array_stream"))
    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64))
    honest = signature(callbacks[1])

    @signature
    def get_next(stream, array):
        status = honest(stream, array)
        array[0] = 1000
        return status

    callbacks[1] = ctypes.cast(get_next, ctypes.c_void_p)
    lying = type("Lying", (), {"__arrow_c_stream__": lambda _: capsule})()
    with pytest.raises(upfuse.InternalError, match="internal error"):
        db.upsert("t", lying, on="id")
    assert "panicked" in capfd.readouterr().err
    assert db.sql("SELECT 1").fetchall() == [(1,)]


def test_nan_is_missing_where_a_column_cannot_hold_it_and_stays_inside_values(db, rows):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, s STRING, n INT, m MAP(STRING, DOUBLE), j VARIANT)")
    row = {"id": 1, "s": math.nan, "n": math.nan, "m": {"a": math.inf}, "j": [math.nan, 1.5]}
    for make in (list, pl.DataFrame):
        db.upsert("t", make([row]))
        assert rows() == [(1, None, None, {"a": math.inf}, '["NaN",1.5]')]


@pytest.mark.parametrize(
    ("sql", "values", "message"),
    [
        ("DECIMAL(38, 2)", [1.0, 2.0**53], "the frame, row 2: the float .* rounded"),
        ("ARRAY(BIGINT)", [[1.0], [2.0**53]], "the frame, row 2: the float .* rounded"),
        ("MAP(STRING, STRING)", [{"a": 1.5}, {"a": 1.0}], "the frame, row 2: .* without .0"),
        ("DECIMAL(9, 2)", [1.5, 1.005], "the frame, row 2: the value 1.005 does not fit"),
        ("VARIANT", ["1", "hello"], "the frame, row 2: 'hello' in column v is not JSON"),
        ("STRING", ["abc", {"a": 1}], "column v: it has nested values, and text"),
        ("STRING", ["a", "\ud800"], "column v: .* is not valid Unicode"),
    ],
)
def test_a_value_that_would_change_is_refused_with_its_place(db, sql, values, message):
    db.sql(f"CREATE TABLE t (id INT PRIMARY KEY, v {sql})")
    with pytest.raises(upfuse.DataError, match=f"^{message}"):
        db.upsert("t", {"id": [1, 2], "v": values})


def test_columns_of_a_library_follow_its_rules(db, rows):
    keys, values = pd.Series([1, 2], index=[7, 8]), pd.Series(["b", "a"], index=[8, 7])
    db.upsert("t", {"id": keys, "v": values}, on="id")
    db.upsert("t", {"id": pa.array([3]), "v": ["c"]})
    assert rows() == [(1, "a"), (2, "b"), (3, "c")]
    for columns in ({"id": keys, "v": pl.Series(["a", "b"])}, {"id": keys.to_frame()}):
        with pytest.raises(upfuse.ProgrammingError):
            db.upsert("t", columns)


def test_no_key_is_made_up_from_what_a_table_remembers_of_pandas(db):
    table = pa.Table.from_pandas(pd.DataFrame({"v": [2, 1]}).rename_axis("id"))
    with pytest.raises(upfuse.ProgrammingError, match="the key column id is missing"):
        db.upsert("t", table.sort_by("v"), on="id")


def test_a_column_that_is_nested_too_deeply_is_refused(db):
    kind = pa.int8()
    for _ in range(200):
        kind = pa.list_(kind)
    with pytest.raises(upfuse.Error, match="nested too deeply"):
        db.upsert("t", pa.table({"k": [1], "v": pa.nulls(1, kind)}), on="k")
