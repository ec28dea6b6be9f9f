"""What each suite loads and asks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import duckdb

from harness import patterns
from harness.inputs import Batches, Inputs
from harness.shapes import SERIAL
from harness.upfuse import quote
from queries import everyday, tpcds, tpch_data, tpch_queries

NAMES = ("everyday", "tpch", "tpch-upserted", "tpcds")
EVERYDAY_ROWS = 10_000_000


@dataclass
class Suite:
    name: str
    queries: Mapping[str, str]
    targets: Mapping[str, float]
    """The most that the total, the geometric mean or the worst query may take of DuckDB's time."""
    upfuse_load: list[str] = field(default_factory=list)
    duckdb_load: list[str] = field(default_factory=list)

    def add_table(self, table: str, path: Path, key: Sequence[str], *, nulls: bool) -> None:
        described = duckdb.execute(f"DESCRIBE FROM {quote(path)}").fetchall()
        columns = ", ".join(
            f"{name} {kind}{'' if nulls and name not in key else ' NOT NULL'}"
            for name, kind, *_ in described
        )
        create = f"CREATE TABLE {table} ({columns}, PRIMARY KEY ({', '.join(key)}))"
        self.load_table(table, path, create)

    def load_table(self, table: str, path: Path, create: str) -> None:
        self.upfuse_load += [create, f"INSERT INTO {table} SELECT * FROM {quote(path)}"]
        self.duckdb_load += [f"CREATE TABLE {table} AS FROM {quote(path)}", "CHECKPOINT"]

    def add_upsert(self, table: str, path: Path, key: Sequence[str]) -> None:
        names = ", ".join(key)
        self.upfuse_load.append(f"REPLACE INTO {table} ON ({names}) SELECT * FROM {quote(path)}")
        self.duckdb_load.append(
            f"MERGE INTO {table} USING read_parquet({quote(path)}) USING ({names})"
            " WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT"
        )


def is_ordered(sql: str) -> bool:
    """Whether the outermost query has an ORDER BY."""
    nested = 1
    while nested:
        sql, nested = re.subn(r"\([^()]*\)", "", sql)
    return re.search(r"order\s+by", sql, re.IGNORECASE) is not None


def make_suite(name: str, inputs: Inputs, tpcds_queries: Path) -> Suite:
    """Generates the inputs that are missing."""
    if name == "everyday":
        return _everyday(inputs)
    if name == "tpcds":
        return _tpcds(inputs, tpcds_queries)
    return _tpch(name, inputs)


def _everyday(inputs: Inputs) -> Suite:
    suite = Suite("everyday", everyday.QUERIES, {"Geometric mean": 1, "Worst": 3})
    table = inputs.table(SERIAL, EVERYDAY_ROWS)
    suite.load_table("t", table.path, SERIAL.create_table(primary_key=True))
    scatter = Batches(patterns.scatter, 5, EVERYDAY_ROWS // 100)
    for batch in inputs.batches(SERIAL, EVERYDAY_ROWS, scatter):
        suite.add_upsert("t", batch.path, SERIAL.key)
    suite.upfuse_load += everyday.SMALL_TABLES
    suite.duckdb_load += everyday.SMALL_TABLES
    return suite


def _tpch(name: str, inputs: Inputs) -> Suite:
    data = inputs.folder("tpch-1", partial(tpch_data.write_tables, 1, inputs.seed))
    texts = inputs.folder("tpch-1-queries", partial(tpch_queries.write_queries, 1))
    queries = {f"q{n}": (texts / f"{n}.sql").read_text() for n in tpch_queries.PARAMETERS}
    suite = Suite(name, queries, {"Total": 1.5, "Worst": 3})
    for table, key in tpch_data.PRIMARY_KEYS.items():
        suite.add_table(table, data / f"{table}.parquet", key, nulls=False)
        if name == "tpch-upserted" and table in tpch_data.CHANGES:
            suite.add_upsert(table, data / f"{table}-changes.parquet", key)
    return suite


def _tpcds(inputs: Inputs, queries: Path) -> Suite:
    suite = Suite("tpcds", tpcds.read_queries(queries), {"Total": 2.5, "Worst": 10})
    for path in sorted(inputs.folder("tpcds-1", tpcds.write_tables).glob("*.parquet")):
        suite.add_table(path.stem, path, tpcds.primary_key(path), nulls=True)
    return suite
