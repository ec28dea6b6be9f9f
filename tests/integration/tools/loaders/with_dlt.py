"""dlt's SQLAlchemy destination, with each of its ways to write."""

import datetime as dt
from decimal import Decimal

import dlt
from common import PORT, rows, same

URL = f"mysql+pymysql://root@127.0.0.1:{PORT}/landing"


def pipeline(folder: str = "state") -> dlt.Pipeline:
    destination = dlt.destinations.sqlalchemy(URL)
    return dlt.pipeline("shop", folder, destination=destination, dataset_name="loaded")


def load(table: str, data: object, **hints: object) -> None:
    pipeline().run(data, table_name=table, **hints).raise_on_failed_jobs()


def stored(sql: str) -> object:
    return rows(sql, "loaded")


def appends_and_adds_a_column() -> None:
    at = dt.datetime(2024, 2, 29, 12, 30, 1, 250000)
    first = {
        "id": 1,
        "note": "it's é",
        "price": Decimal("1.10"),
        "ratio": 0.1,
        "paid": True,
        "at": at.replace(tzinfo=dt.UTC),
        "day": at.date(),
        "clock": at.time(),
        "raw": b"\x00\xff",
        "doc": {"a": [1, None]},
    }
    load("events", [first], columns={"doc": {"data_type": "json"}})
    load("events", [{"id": 2, "city": "Oslo"}])
    clock = dt.timedelta(hours=12, minutes=30, seconds=1, milliseconds=250)
    same(
        stored("SELECT note, price, ratio, paid, at, day, clock, raw FROM events WHERE id = 1"),
        [("it's é", Decimal("1.10"), 0.1, 1, at, at.date(), clock, b"\x00\xff")],
    )
    same(
        stored("SELECT id, city, doc FROM events ORDER BY id"),
        [(1, None, '{"a": [1, null]}'), (2, "Oslo", None)],
    )


def replaces() -> None:
    load("rates", [{"code": "a"}, {"code": "b"}], write_disposition="replace")
    load("rates", [{"code": "c"}], write_disposition="replace")
    same(stored("SELECT code FROM rates"), [("c",)])


def merges_nested_tables() -> None:
    hints = {
        "write_disposition": "merge",
        "primary_key": "id",
        "columns": {"gone": {"hard_delete": True}, "seen": {"dedup_sort": "desc"}},
    }

    def order(key: int, seen: int, *items: str, gone: bool = False) -> object:
        return {"id": key, "seen": seen, "gone": gone, "items": [{"sku": sku} for sku in items]}

    load("orders", [order(1, 1, "a", "b"), order(2, 1, "c"), order(3, 1, "d")], **hints)
    changes = [order(1, 3, "x"), order(1, 2, "y"), order(2, 2, gone=True), order(4, 2, "z")]
    load("orders", changes, **hints)
    same(
        stored(
            "SELECT o.id, o.seen, i.sku FROM orders o"
            " LEFT JOIN orders__items i ON i._dlt_parent_id = o._dlt_id ORDER BY o.id"
        ),
        [(1, 3, "x"), (3, 1, "d"), (4, 2, "z")],
    )
    same(stored("SELECT count(*) FROM orders__items"), [(3,)])


def keeps_history() -> None:
    def on(day: int) -> dict[str, object]:
        scd2 = {"disposition": "merge", "strategy": "scd2"}
        return {"write_disposition": scd2 | {"boundary_timestamp": f"2024-01-0{day}T00:00:00Z"}}

    load("people", [{"id": 1, "city": "Oslo"}, {"id": 2, "city": "Rome"}], **on(1))
    load("people", [{"id": 1, "city": "Bern"}, {"id": 2, "city": "Rome"}], **on(2))
    same(
        stored(
            "SELECT id, city, day(_dlt_valid_from), day(_dlt_valid_to) FROM people ORDER BY 1, 3"
        ),
        [(1, "Oslo", 1, 2), (1, "Bern", 2, None), (2, "Rome", 1, None)],
    )


def restores_its_state() -> None:
    def ticks(last: int) -> object:
        resource = dlt.resource([{"n": n} for n in range(last + 1)], name="ticks")
        return resource.apply_hints(incremental=dlt.sources.incremental("n"))

    pipeline().run(ticks(2))
    # Another machine knows the cursor only from the server.
    pipeline("elsewhere").run(ticks(4))
    same(stored("SELECT n FROM ticks ORDER BY n"), [(n,) for n in range(5)])


rows("CREATE DATABASE landing")
appends_and_adds_a_column()
replaces()
merges_nested_tables()
keeps_history()
restores_its_state()
print("done")
