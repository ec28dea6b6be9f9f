"""Reading results, and frames as tables."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import upfuse

MANY = "SELECT number AS n, CAST(number AS STRING) AS s FROM numbers(100000) ORDER BY n"


def test_a_frame_has_exact_types_and_can_be_changed(db):
    db.sql("CREATE TABLE t (id INT, big BIGINT, b BOOL, d DECIMAL(38, 2), day DATE, s STRING)")
    values = [1, 2**62 + 1, True, Decimal("1" * 30 + ".25"), date(2024, 1, 2), "a"]
    db.sql("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?), (2, NULL, NULL, NULL, NULL, NULL)", values)
    frame = db.sql("SELECT *, id FROM t ORDER BY 1").df()
    assert list(frame.columns) == ["id", "big", "b", "d", "day", "s", "id"]
    assert [str(it) for it in frame.dtypes[:3]] == ["int32", "Int64", "boolean"]
    assert frame.iloc[0].tolist() == [*values[:4], pd.Timestamp(2024, 1, 2), "a", 1]
    assert frame.iloc[1].isna().tolist() == [False, *[True] * 5, False]
    frame.iloc[0, 0] = frame.iloc[0, 1] = 7
    assert db.sql("SELECT d FROM t").df().shape == (2, 1)
    empty = db.sql("SELECT * FROM t WHERE id > 5")
    assert (empty.df().shape, empty.pl().shape, empty.arrow().shape) == ((0, 6),) * 3


def test_values_of_a_query_are_pythons(db):
    db.sql("SET time_zone = 'Asia/Tokyo'")
    query = "SELECT TIMESTAMP '2024-01-01 09:00:00', [[1], NULL], NULL, {'a': 1}, MAP {'k': 1.5}"
    moment, *rest = db.sql(query).fetchone()
    assert (moment.isoformat(), str(moment.tzinfo)) == ("2024-01-01T09:00:00+09:00", "Asia/Tokyo")
    assert rest == [[[1], None], None, {"a": 1}, {"k": Decimal("1.5")}]
    span = db.sql("SELECT INTERVAL '1 day' AS v")
    assert span.pl().item() == span.df().v[0] == span.fetchone()[0] == "1 days"
    db.sql("SET time_zone = '-03:30'")
    moment = db.sql("SELECT ?", [datetime(2024, 1, 1)]).fetchone()[0]
    assert (moment.hour, moment.utcoffset()) == (0, -timedelta(hours=3.5))


def test_other_libraries_stream_a_result(db):
    assert pl.DataFrame(db.sql(MANY)).shape == (100_000, 2)
    assert pa.table(db.sql(MANY)).column("s")[-1].as_py() == "99999"
    result = db.sql(MANY)  # noqa: F841
    assert duckdb.sql("SELECT sum(n), max(s) FROM result").fetchall() == [(4_999_950_000, "99999")]


def test_a_polars_that_would_lose_rows_is_refused(db, monkeypatch):
    monkeypatch.setattr(pl, "__version__", "1.6.0")
    with pytest.raises(ImportError, match=r"Polars 1\.10 or later"):
        db.sql(MANY).pl()


def test_a_result_streams(db):
    with db.sql("SELECT number FROM numbers(1000000000000000)") as endless:
        assert len(endless.fetchmany(20_000)) == 20_000
    with pytest.raises(upfuse.InterfaceError, match="closed"):
        endless.fetchone()


def test_rows_that_are_kept_can_be_read_again(db):
    result = db.sql(MANY)
    assert len(result.df()) == len(result.pl()) == len(pa.table(result)) == 100_000
    assert result.arrow().schema.field("s").type == pa.string()
    assert result.fetchall()[-1] == (99_999, "99999")


@pytest.mark.parametrize("first", [upfuse.Result.fetchone, upfuse.Result.fetchall, pa.table])
def test_a_second_reading_fails_and_never_gives_a_part(db, first):
    result = db.sql(MANY)
    first(result)
    for second in (upfuse.Result.df, pa.table, lambda it: db.upsert("t", it, on="n")):
        with pytest.raises((upfuse.ProgrammingError, pa.ArrowInvalid), match="read already"):
            second(result)


def test_a_failure_comes_at_once_or_with_its_rows_and_stays(db):
    with pytest.raises(upfuse.DataError, match="zero"):
        db.sql("SELECT 1 / (number - 5) FROM numbers(10)")
    db.sql("SET max_threads = 1")
    late = "SELECT 1 / (CAST(number AS BIGINT) - 300000) AS v FROM numbers(400000)"
    result = db.sql(late)
    for _ in range(2):
        with pytest.raises(upfuse.DataError, match="zero"):
            result.arrow()
    with pytest.raises(pa.ArrowInvalid, match="zero"):
        pa.table(db.sql(late))


def test_a_result_outlives_later_statements_and_its_connection(tmp_path):
    with upfuse.connect(tmp_path) as db:
        db.upsert("t", db.sql(MANY), on="n")
        result = db.sql("SELECT * FROM t")
        assert db.sql("DELETE FROM t").rowcount == 100_000
    assert len(result.fetchall()) == 100_000


def test_showing_a_result_leaves_its_rows(db):
    result = db.sql("SELECT '<b>' AS \"<a>\", NULL AS other")
    assert repr(result).splitlines()[:2] == ["<a>  other", "<b>  NULL"]
    assert "<th>&lt;a&gt;</th>" in result._repr_html_() and "<b>" not in result._repr_html_()
    assert result.fetchall() == [("<b>", None)]


def test_a_registered_frame_is_read_many_times_as_it_was(db, rows):
    frame = pd.DataFrame({"Id": [1, 2], "v": [1.5, None]})
    db.register("Today", frame)
    frame.loc[0, "Id"] = 9
    assert rows("today") == rows("TODAY") == [(1, 1.5), (2, None)]
    assert db.sql("SELECT * FROM today a JOIN today b USING (id)").columns == ["Id", "v", "v"]
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v DOUBLE)")
    db.sql("REPLACE INTO t SELECT * FROM today")
    db.sql("MERGE INTO t USING today s ON t.id = s.id WHEN MATCHED THEN UPDATE SET v = s.id")
    db.sql("DELETE FROM t WHERE id IN (SELECT id FROM today WHERE v IS NULL)")
    assert rows() == [(1, 1.0)]
    db.register("today", [{"other": True}])
    assert rows("today") == [(True,)]
    for connection in (db.duplicate(), db):
        connection.unregister("today")
        with pytest.raises(upfuse.ProgrammingError, match="today"):
            connection.sql("SELECT * FROM today")


def test_a_registered_stream_is_read_once_and_kept(db, rows):
    db.register("once", ({"n": n} for n in range(3)))
    assert rows("once") == rows("once") == [(0,), (1,), (2,)]


def test_a_frame_is_never_taken_for_a_table(db, rows):
    db.register("f", [{"n": 1}])
    with pytest.raises(upfuse.ProgrammingError, match="a view cannot read the frame f"):
        db.sql("CREATE VIEW v AS SELECT * FROM f")
    db.sql("CREATE TABLE f AS SELECT n + 1 AS n FROM f")
    db.sql("CREATE VIEW v AS SELECT * FROM f")
    assert rows("v") == rows("default.f") == [(2,)]
    for statement in (
        "SELECT * FROM f",
        "SELECT count(*) FROM f",
        "INSERT INTO f SELECT * FROM f",
        "MERGE INTO default.f t USING f s ON t.n = s.n WHEN MATCHED THEN DELETE",
    ):
        with pytest.raises(upfuse.ProgrammingError, match="both a table and a registered frame"):
            db.sql(statement)


def test_sql_does_not_blank_values_that_a_frame_leaves_out(db):
    db.upsert("t", [{"id": 1, "v": 1}], on="id")
    db.register("uneven", [pd.DataFrame({"id": [1]}), pd.DataFrame({"id": [2], "v": [2]})])
    with pytest.raises(upfuse.ProgrammingError, match="has no column v"):
        db.sql("REPLACE INTO t SELECT * FROM uneven")


def test_a_materialized_view_follows_upserts_and_takes_none(db, rows):
    db.upsert("t", {"id": [1, 2], "v": [10, 20]}, on="id")
    db.sql("CREATE MATERIALIZED VIEW total AS SELECT sum(v) AS v FROM t")
    db.upsert("t", [{"id": 2, "v": 5}])
    assert rows("total") == [(15,)]
    with pytest.raises(upfuse.DatabaseError, match="view"):
        db.upsert("total", [{"v": 1}], on="v")
    db.register("f", [{"n": 1}])
    with pytest.raises(upfuse.DatabaseError, match=r"\bf\b"):
        db.sql("CREATE MATERIALIZED VIEW other AS SELECT count(*) AS n FROM f")


def test_a_temporary_table_takes_upserts(db, rows):
    db.upsert("t", [{"id": 0}], on="id")
    db.sql("CREATE TEMPORARY TABLE t (id INT PRIMARY KEY)")
    assert db.upsert("t", [{"id": 1}]).added == 1
    db.register("f", [{"id": 2}])
    db.sql("INSERT INTO t SELECT * FROM f")
    assert (rows(), db.duplicate().sql("SELECT * FROM t").fetchall()) == ([(1,), (2,)], [(0,)])
    with pytest.raises(upfuse.DatabaseError, match="temporary"):
        db.prepare("t", [{"id": 3}])
    db.sql("CREATE TEMPORARY TABLE f (id INT)")
    with pytest.raises(upfuse.ProgrammingError, match="both a table and a registered frame"):
        rows("f")


def test_no_rows_follow_a_fetch_that_failed(db):
    db.sql("SET time_zone = 'Asia/Tokyo'")
    db.register("f", [pa.table({"at": [datetime(year, 12, 31, 23)]}) for year in (9999, 2000)])
    result = db.sql("SELECT * FROM f")
    with pytest.raises(upfuse.DataError, match="beyond what Python can hold"):
        result.fetchall()
    for fetch in (result.fetchone, result.fetchall):
        with pytest.raises(upfuse.OperationalError, match="were lost"):
            fetch()
