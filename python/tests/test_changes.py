"""Consuming a stream."""

import pytest

import upfuse


@pytest.fixture(autouse=True)
def stream(db):
    db.upsert("t", {"Id": [1, 2], "v": ["a", "b"]}, on="id")
    db.sql("CREATE STREAM news ON TABLE t")
    db.upsert("t", {"id": [1, 2, 3], "v": ["x", None, "c"]}, delete_when="v IS NULL")


def test_changes_are_those_of_sql_and_come_until_they_are_acknowledged(db):
    in_sql = db.sql("SELECT * FROM news").arrow()
    with pytest.raises(ZeroDivisionError), db.changes("news") as changes:
        assert changes.arrow().schema == in_sql.schema
        raise ZeroDivisionError
    with db.changes("default.news") as changes:
        db.upsert("t", [{"id": 4, "v": "later"}])
        assert changes.fetchall() == [
            (1, "a", "DELETE", True),
            (2, "b", "DELETE", False),
            (1, "x", "INSERT", True),
            (3, "c", "INSERT", False),
        ]
    assert changes.rowcount == 4
    assert db.changes("news").fetchall() == [(4, "later", "INSERT", False)]
    with pytest.raises(upfuse.ProgrammingError, match="nope"):
        db.changes("nope")


def test_an_acknowledgement_commits_with_its_transaction(db, rows):
    def consume():
        with db.changes("news") as changes:
            db.upsert("log", changes, on=["id", "change$action"])

    db.begin()
    consume()
    db.rollback()
    assert db.changes("news").rowcount == 4
    with db.transaction():
        consume()
    assert (len(rows("log")), db.changes("news").df().shape) == (4, (0, 4))


def test_only_one_consumer_acknowledges(db):
    first, second = db.changes("news"), db.duplicate().changes("news")
    first.acknowledge()
    with pytest.raises(upfuse.ConflictError, match="another consumer"):
        second.acknowledge()
