"""Polars, which reads through connectorx."""

import datetime as dt
import json
from decimal import Decimal

import polars as pl
from common import PORT, rows, same

URI = f"mysql://root@127.0.0.1:{PORT}/typed"
AT = dt.datetime(2024, 2, 29, 12, 30, 1, 250000)
# The declared type, a literal of it, and the value that Polars must have.
COLUMNS = [
    ("BOOLEAN", "TRUE", 1),
    ("TINYINT", "-128", -128),
    ("SMALLINT", "-32768", -32768),
    ("INT", "-2147483648", -(2**31)),
    ("BIGINT", "-9223372036854775808", -(2**63)),
    ("TINYINT UNSIGNED", "255", 255),
    ("SMALLINT UNSIGNED", "65535", 65535),
    ("INT UNSIGNED", "4294967295", 2**32 - 1),
    ("BIGINT UNSIGNED", "9223372036854775808", 2**63),
    ("FLOAT", "1.5", 1.5),
    ("DOUBLE", "0.1", 0.1),
    ("DECIMAL(12, 2)", "-1234567890.25", Decimal("-1234567890.25")),
    ("VARCHAR(10)", "'it''s é'", "it's é"),
    ("TEXT", "''", ""),
    ("BLOB", "X'00FF'", b"\x00\xff"),
    ("DATE", "'2024-02-29'", AT.date()),
    ("DATETIME(6)", f"'{AT}'", AT),
    ("TIME(6)", f"'{AT.time()}'", AT.time()),
    ("JSON", """'{"a": [1]}'""", {"a": [1]}),
    ("ARRAY(INT)", "[1, 2]", [1, 2]),
    ("MAP(STRING, INT)", "{'k': 1}", {"k": 1}),
    ("TUPLE(a INT, b STRING)", "(1, 'x')", {"a": 1, "b": "x"}),
]

rows("CREATE DATABASE typed")
declared = ", ".join(f"c{n} {column[0]}" for n, column in enumerate(COLUMNS))
rows(f"CREATE TABLE typed.t (id INT PRIMARY KEY, {declared})")
rows(f"INSERT INTO typed.t VALUES (1, {', '.join(column[1] for column in COLUMNS)})")
rows("INSERT INTO typed.t (id) VALUES (2), (3), (4)")

WAYS: list[dict[str, object]] = [{"protocol": "text"}, {"partition_on": "id", "partition_num": 2}]
for options in [{}, *WAYS]:
    frame = pl.read_database_uri("SELECT * FROM t", URI, **options).sort("id")
    same(frame["id"].to_list(), [1, 2, 3, 4])
    for n, (name, _, expected) in enumerate(COLUMNS):
        value, *nulls = frame[f"c{n}"].to_list()
        value = json.loads(value) if isinstance(expected, dict | list) else value
        same((name, value, nulls), (name, expected, [None] * 3))

totals = pl.read_database_uri("SELECT count(*) AS n, sum(id) AS s, avg(id) AS a FROM t", URI)
same(totals.rows(), [(4, 10, 2.5)])
same(pl.read_database_uri("SELECT id, c12 FROM t WHERE id < 0", URI).shape, (0, 2))
print("done")
