"""PEP 249: cursors, parameters, transactions and exceptions."""

import math
import pickle
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import upfuse


@pytest.fixture(autouse=True)
def table(db):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v STRING)")


def test_a_cursor_fetches_in_every_way(db):
    cursor = db.cursor()
    assert (cursor.description, cursor.rowcount, cursor.connection) == (None, -1, db)
    with pytest.raises(upfuse.Error, match="no query"):
        cursor.fetchone()
    assert cursor.execute("INSERT INTO t SELECT number, 'a' FROM numbers(20000)").rowcount == 20_000
    assert cursor.report.added == 20_000
    cursor.execute("SELECT id FROM t ORDER BY id")
    assert (cursor.fetchone(), cursor.fetchmany(), next(cursor)) == ((0,), [(1,)], (2,))
    assert cursor.fetchmany(10_000)[-1] == (10_002,)
    assert cursor.fetchall() == [(key,) for key in range(10_003, 20_000)]
    assert (cursor.fetchone(), cursor.fetchmany(5), cursor.fetchall()) == (None, [], [])
    with pytest.raises(upfuse.ProgrammingError):
        cursor.execute("SELECT nope")
    assert cursor.description is None
    cursor.execute("SELECT 1")
    db.close()
    for call in (cursor.fetchall, db.cursor, db.commit, lambda: db.upsert("t", [])):
        with pytest.raises(upfuse.InterfaceError, match="the connection is closed"):
            call()


def test_columns_are_described(db):
    query = "SELECT v, CAST(id AS DECIMAL(9, 2)), CAST(id AS UINT8), now(), x'00', id FROM t"
    described = db.execute(query).description
    kinds = [upfuse.STRING, upfuse.NUMBER, upfuse.NUMBER, upfuse.DATETIME, upfuse.BINARY]
    assert [column[1] for column in described[:5]] == kinds
    assert described[0][1] != upfuse.NUMBER
    assert described[1][4:6] == (9, 2) and {len(column) for column in described} == {7}
    assert (upfuse.apilevel, upfuse.threadsafety, upfuse.paramstyle) == ("2.0", 2, "qmark")


VALUES = {
    "BIGINT": [-(2**63), 2**63 - 1, None],
    "DOUBLE": [0.1, -1e-300, 1e22, -math.inf],
    "DECIMAL(38, 3)": [Decimal("-" + "9" * 35 + ".125"), Decimal("1E+3")],
    "BOOLEAN": [True, False],
    "STRING": ["'); DROP TABLE t; --", "\\'?$1\0", ""],
    "BINARY": [b"\0\xff", b""],
    "DATE": [date(1, 1, 1)],
    "TIME": [time(1, 2, 3, 4)],
    "TIMESTAMP": [datetime(9999, 12, 31, 23, 59, 59, 999999)],
    "ARRAY(INT)": [[1, None, -2], []],
    "TUPLE(a INT, b STRING)": [{"a": 1, "b": "'"}],
}


@pytest.mark.parametrize("sql", VALUES)
def test_a_parameter_comes_back_as_it_went_in(db, sql):
    db.sql(f"CREATE TABLE p (n INT, v {sql})")
    db.executemany("INSERT INTO p VALUES (?, ?)", enumerate(VALUES[sql]))
    assert db.sql("SELECT n, v FROM p ORDER BY n").fetchall() == list(enumerate(VALUES[sql]))
    for number, value in enumerate(VALUES[sql]):
        assert db.sql("SELECT ?", [value]).fetchall() == [(value,)]
        if value is not None and "(" not in sql:
            assert db.sql("SELECT n FROM p WHERE v = ?", [value]).fetchall() == [(number,)]


def test_a_nested_parameter_of_no_one_type_is_json(db):
    db.sql("CREATE TABLE p (v VARIANT)")
    db.sql("INSERT INTO p VALUES (?)", [{"a": [[1], ["x"]], "b": {}}])
    assert db.sql("SELECT v FROM p").fetchall() == [('{"a":[[1],["x"]],"b":{}}',)]


def test_times_are_written_as_a_query_would_cast_them(db):
    db.sql("SET time_zone = 'Europe/Berlin'")
    db.sql("CREATE TABLE p (v TIMESTAMP)")
    with pytest.raises(upfuse.DatabaseError, match="skipped by a clock change"):
        db.sql("INSERT INTO p VALUES (?)", [datetime(2024, 3, 31, 2, 30)])
    twice = datetime(2024, 10, 27, 2, 30)
    for value in (twice, twice.replace(tzinfo=timezone.utc), twice.date()):
        db.sql("INSERT OVERWRITE p VALUES (?)", [value])
        assert db.sql("SELECT v = CAST(? AS TIMESTAMP) FROM p", [value]).fetchall() == [(True,)]


def test_parameters_go_by_position_number_or_name(db):
    assert db.sql("SELECT '?', ? /* ? */, 1-? LIMIT ?", ("a", -1, 1)).fetchone() == ("?", "a", 2)
    assert db.sql("SELECT $2, ?1, $2", [1, 2]).fetchone() == (2, 1, 2)
    ordered = "SELECT -?, ? FROM numbers(2) ORDER BY ? * number, pow(number, ?) LIMIT ? OFFSET ?"
    assert db.sql(ordered, [-1, 2, 3, 4, 5, 1]).fetchall() == [(1, 2)]
    db.sql("SET time_zone = ?", ["UTC"])
    db.sql("SET VARIABLE own = ?", [5])
    assert db.sql("SELECT $a + $a, $own", {"a": 1, "unused": 2}).fetchone() == (2, 5)
    db.sql("CREATE VIEW w AS SELECT 1-? AS n, ? AS s", [-1, "it's"])
    assert db.sql("SELECT * FROM w").fetchone() == (2, "it's")
    noon = datetime(2024, 1, 1, 13, tzinfo=timezone(timedelta(hours=1)))
    later = db.sql("SELECT ? + ?", [noon, timedelta(days=1, microseconds=1)]).fetchone()
    assert later == (datetime(2024, 1, 2, 12, 0, 0, 1),)
    others = [np.int8(1), pd.NA, pd.NaT, pd.Timestamp(2024, 1, 1), np.float32(0.5)]
    assert db.sql("SELECT ?, ?, ?, ?, ?", others).fetchone() == (1, None, None, others[3], 0.5)


@pytest.mark.parametrize(
    ("statement", "parameters", "error", "message"),
    [
        ("SELECT ?", None, upfuse.ProgrammingError, "is 0, but the statement takes 1"),
        ("SELECT ?", [1, 2], upfuse.ProgrammingError, "is 2, but the statement takes 1"),
        ("SELECT ?", "a", upfuse.ProgrammingError, "not a str"),
        ("SELECT ?", {1}, upfuse.ProgrammingError, "not a set"),
        ("SELECT ?", {"a": 1}, upfuse.ProgrammingError, r"write \$name"),
        ("SELECT ?, $1", [1], upfuse.ProgrammingError, "both"),
        ("SELECT * FROM t ORDER BY ?", [2], upfuse.ProgrammingError, "only be a value"),
        ("SELECT id FROM t GROUP BY id, $n", {"n": 1}, upfuse.ProgrammingError, "only be a value"),
        ("SELECT * FROM ?", ["t"], upfuse.ProgrammingError, "only be a value"),
        ("SELECT id ? FROM t", ["alias"], upfuse.ProgrammingError, "only be a value"),
        ("SELECT $0", [], upfuse.ProgrammingError, "numbered from 1"),
        ("SELECT $b", {"a": 1}, upfuse.ProgrammingError, "b"),
        ("SELECT ?", [object()], upfuse.DataError, "which is a object"),
        ("SELECT ?", [Decimal("nan")], upfuse.DataError, "NaN"),
        ("SELEC 1", None, upfuse.ProgrammingError, "syntax error"),
        ("SELECT * FROM nope", None, upfuse.ProgrammingError, "nope"),
        ("INSERT INTO t VALUES (1, 'a'), (1, 'b')", None, upfuse.IntegrityError, "key"),
        ("INSERT INTO t VALUES (?, 'a')", [None], upfuse.IntegrityError, "NULL"),
        ("INSERT INTO t VALUES (?, 'a')", [1.5], upfuse.DataError, "does not fit"),
    ],
)
def test_each_failure_has_its_class(db, statement, parameters, error, message):
    with pytest.raises(error, match=message) as caught:
        db.sql(statement, parameters)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.kind) == (error, caught.value.kind)


def test_executemany_is_like_one_row_after_another_in_a_transaction(db, rows):
    many = ((key, "a") for key in range(12_000))
    assert db.executemany("INSERT INTO t VALUES (?, ?)", many).rowcount == 12_000
    db.sql("DELETE FROM t WHERE id > 1")
    assert (
        db.executemany("REPLACE INTO t (id, v) VALUES (?,?);", [(1, "b"), (1, "c")]).rowcount == 2
    )
    db.executemany("UPDATE t SET v = v || $s WHERE id = 0", [{"s": "x"}, {"s": "y"}])
    for bad, error in [((0, "z"), upfuse.IntegrityError), ((6,), upfuse.ProgrammingError)]:
        with pytest.raises(error):
            db.executemany("INSERT INTO t VALUES (?, ?)", [(5, "z"), bad])
    assert (rows(), db.in_transaction) == ([(0, "axy"), (1, "c")], False)
    db.sql("CREATE TABLE u (n INT)")
    assert db.executemany("INSERT INTO u SELECT 0 UNION ALL VALUES (?)", [[1], [2]]).rowcount == 4


def test_a_transaction_commits_or_rolls_back_upserts_and_statements(db, rows):
    other = upfuse.connect(db.location)
    with db.transaction():
        db.upsert("t", [{"id": 1, "v": "a"}])
        db.upsert("u", [{"id": 1}], on="id")
        with pytest.raises(upfuse.IntegrityError):
            db.sql("INSERT INTO t VALUES (1, 'again')")
        assert other.sql("SELECT * FROM t").fetchall() == []
    with pytest.raises(ZeroDivisionError), db.transaction():
        db.sql("DELETE FROM t")
        raise ZeroDivisionError
    db.begin()
    db.sql("DELETE FROM u")
    db.rollback()
    assert other.sql("SELECT * FROM t, u").fetchall() == [(1, "a", 1)]


def test_without_autocommit_only_commit_and_a_clean_exit_write(db, rows):
    def connect(key):
        other = upfuse.connect(db.location, autocommit=False)
        other.upsert("t", [{"id": key, "v": None}])
        return other

    connect(1).close()
    connect(2).commit()
    with connect(3):
        assert rows() == [(2, None)]
    with pytest.raises(ZeroDivisionError), connect(4):
        raise ZeroDivisionError
    connect(5).autocommit = True
    assert [row[0] for row in rows()] == [2, 3, 5]


def test_a_lost_race_is_a_conflict(db):
    db.sql("INSERT INTO t VALUES (1, 'a')")
    with pytest.raises(upfuse.ConflictError, match="run it again"), db.transaction():
        db.sql("UPDATE t SET v = v || 'b'")
        db.duplicate().sql("UPDATE t SET v = 'c'")
    assert not db.in_transaction


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_pandas_reads_through_the_connection(db):
    db.sql("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    query = "SELECT * FROM t WHERE id > ? ORDER BY id"
    assert pd.read_sql(query, db, params=[1], index_col="id").v.to_dict() == {2: "b", 3: "c"}
    assert [len(part) for part in pd.read_sql(query, db, params=[0], chunksize=2)] == [2, 1]


def test_connecting_fails_clearly(tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(upfuse.DatabaseError, match="file"):
        upfuse.connect(tmp_path / "file")
    with pytest.raises(upfuse.ProgrammingError, match="memory_limit: give a number and a unit"):
        upfuse.connect(tmp_path / "new", memory_limit="lots")
