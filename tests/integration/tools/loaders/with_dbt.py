"""dbt-mysql, on `dbt_project`. One process runs all commands, because dbt starts slowly."""

import datetime as dt
import json
import os
import shutil
import sys
from decimal import Decimal
from pathlib import Path

import mysql.connector
from dbt.cli.main import dbtRunner

os.environ["PORT"] = sys.argv[1]
shutil.copytree(Path(__file__).parent / "dbt_project", "project")
os.chdir("project")
connection = mysql.connector.connect(
    host="127.0.0.1", port=int(sys.argv[1]), user="root", autocommit=True, ssl_disabled=True
)


def rows(sql: str) -> object:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchall()


def expect(sql: str, expected: object) -> None:
    actual = rows(sql)
    assert actual == expected, f"{sql}: {actual}"


def dbt(*arguments: str, fails: tuple[str, ...] = ()) -> None:
    """`fails` has the starts of the names of the tests that must find rows."""
    ran = dbtRunner().invoke([*arguments, "--log-level", "none"])
    assert ran.exception is None, ran.exception
    results = getattr(ran.result, "results", [])
    bad = [it for it in results if getattr(it, "status", "pass") not in ("success", "pass")]
    found = [(it.node.name.split("_")[0], str(it.status)) for it in bad]
    assert found == [(name, "fail") for name in fails], [it.message for it in bad]


rows("CREATE DATABASE raw_orders")
rows(
    "CREATE TABLE raw_orders.orders"
    " (id INT PRIMARY KEY, city VARCHAR(20), amount DECIMAL(9, 2), changed_at DATETIME)"
)
rows(
    "INSERT INTO raw_orders.orders VALUES"
    " (1, 'Oslo', 1.50, '2024-01-01'), (2, 'Rome', 2, '2024-01-01'), (3, 'Oslo', 0.5, '2024-01-01')"
)
dbt("build")
expect(
    "SELECT * FROM models.lands WHERE city <> 'Rome' ORDER BY city",
    [
        ("L'Aquila, é", "IT", None, None, 0, None),
        ("Oslo", "NO", 0.25, dt.date(1814, 5, 17), 1, dt.datetime(2024, 2, 29, 12, 30, 1)),
    ],
)
expect("SELECT * FROM models.totals ORDER BY land", [("IT", 2), ("NO", Decimal("1.5"))])

rows(
    "REPLACE INTO raw_orders.orders VALUES"
    " (1, 'Oslo', 5, '2024-01-02'), (4, 'Rome', 7, '2024-01-02')"
)
rows("DELETE FROM raw_orders.orders WHERE id = 3")
# The incremental model keeps the order that its source has lost, and one test finds that.
dbt("build", fails=("relationships",))
expect("SELECT * FROM models.totals ORDER BY land", [("IT", 9), ("NO", 5)])
expect("SELECT id, amount FROM models.latest ORDER BY id", [(1, 5), (2, 2), (3, 0.5), (4, 7)])
versions = [(1, 1.5, 0), (1, 5, 1), (2, 2, 1), (3, 0.5, 1), (4, 7, 1)]
history = "SELECT id, amount, dbt_valid_to IS NULL FROM models.{} ORDER BY id, amount"
expect(history.format("by_time"), versions)
expect(history.format("by_value"), versions)

dbt("run", "--full-refresh", "--select", "latest")
expect("SELECT id FROM models.latest ORDER BY id", [(1,), (2,), (4,)])
expect(
    "SHOW TABLES FROM models",
    [(name,) for name in ["by_time", "by_value", "lands", "latest", "placed", "totals"]],
)
dbt("source", "freshness")

dbt("docs", "generate", "--no-compile")
catalog = json.loads(Path("target/catalog.json").read_text())
assert not catalog["errors"], catalog["errors"]
placed = catalog["nodes"]["model.shop.placed"]
assert placed["metadata"]["type"] == "view", placed
assert list(placed["columns"]) == ["id", "amount", "changed_at", "land"], placed
assert catalog["sources"]["source.shop.raw.orders"]["columns"]["amount"]["type"] == "decimal(9,2)"
print("done")
