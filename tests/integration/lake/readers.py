"""The engines that read Delta tables, and upfuse, each giving its rows in one form."""

import json
import operator
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import deltalake
import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pysail.spark import SparkConnectServer
from pyspark.sql import SparkSession

STORAGE_OPTIONS = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
OPERATORS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Filter:
    column: str
    comparison: str
    """One of `OPERATORS`, `IS NULL` or `IS NOT NULL`."""
    value: Any = None

    def __str__(self) -> str:
        return (
            f"{self.column} {self.comparison} {'' if self.value is None else literal(self.value)}"
        )


def literal(value: object) -> str:
    """SQL that all of the engines read alike."""
    if value is None:
        return "NULL"
    if isinstance(value, float):
        return f"CAST('{value}' AS DOUBLE)"
    if isinstance(value, Decimal):
        return f"CAST('{value:f}' AS DECIMAL(38, {-int(value.as_tuple().exponent)}))"
    if isinstance(value, datetime):
        return f"TIMESTAMP '{value.replace(tzinfo=None)}'"
    if isinstance(value, date):
        return f"DATE '{value}'"
    return f"'{value}'" if isinstance(value, str) else str(value)


def select(table: str, where: Filter | None) -> str:
    return f"SELECT * FROM {table}" + (f" WHERE {where}" if where else "")


def rows_of(table: pa.Table) -> list[str]:
    """Sorted, and as text, in which NaN equals NaN and 1 equals the decimal 1."""

    def exact(value: object) -> object:
        if isinstance(value, dict):
            return {name: exact(inner) for name, inner in value.items()}
        if isinstance(value, list | tuple):
            return [exact(inner) for inner in value]
        if isinstance(value, datetime):
            value = value.replace(tzinfo=None)
        return None if value is None else str(value)

    return sorted(json.dumps(exact(row), ensure_ascii=False) for row in table.to_pylist())


class Upfuse:
    def __init__(self, binary: str, database: str) -> None:
        self.command = [binary, "sql", database, "--format", "csv"]

    def run(self, sql: str) -> str:
        done = subprocess.run(self.command, input=sql, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"{sql[:300]}: {done.stderr[-1000:]}"
        return done.stdout

    def location(self, table: str) -> str:
        lines = self.run(f"SELECT location FROM system.tables WHERE name = '{table}'").split("\n")
        return lines[1].strip('"')

    def read(self, table: str, filters: Sequence[Filter | None]) -> list[pa.Table]:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{index}.parquet") for index in range(len(filters))]
            pairs = zip(filters, paths, strict=True)
            self.run(
                ";".join(f"COPY ({select(table, where)}) TO '{path}'" for where, path in pairs)
            )
            return [pq.read_table(path) for path in paths]


def open_table(location: str, version: int | None = None) -> deltalake.DeltaTable:
    return deltalake.DeltaTable(location, version=version, storage_options=STORAGE_OPTIONS)


def read_deltalake(location: str, where: Filter | None, version: int | None = None) -> pa.Table:
    query = deltalake.QueryBuilder().register("t", open_table(location, version))
    return pa.table(query.execute(select("t", where)).read_all())


def read_polars(location: str, where: Filter | None) -> pa.Table:
    options = STORAGE_OPTIONS if location.startswith("s3://") else None
    frame = pl.scan_delta(location, storage_options=options, credential_provider=None)
    if where and where.value is None:
        is_null = pl.col(where.column).is_null()
        frame = frame.filter(is_null if where.comparison == "IS NULL" else ~is_null)
    elif where:
        value = (
            where.value.replace(tzinfo=UTC) if isinstance(where.value, datetime) else where.value
        )
        frame = frame.filter(OPERATORS[where.comparison](pl.col(where.column), value))
    return frame.collect().to_arrow()


class DuckDb:
    def __init__(self) -> None:
        """The packages only carry the extensions' files, whose signatures DuckDB checks."""
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        self.connection = duckdb.connect(config={**offline})
        for name in ("httpfs", "delta"):
            package = f"duckdb_extension_{name}"
            file = f"{package}/extensions/v{duckdb.__version__}/{name}.duckdb_extension"
            self.connection.load_extension(str(distribution(package).locate_file(file)))
        self.connection.execute(
            "CREATE SECRET (TYPE s3, URL_STYLE 'path', USE_SSL false, "
            "KEY_ID ?, SECRET ?, REGION ?, ENDPOINT ?)",
            [
                *(os.environ[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")),
                os.environ["AWS_REGION"],
                os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"),
            ],
        )

    def read(self, location: str, where: Filter | None) -> pa.Table:
        query = select("delta_scan(?)", where)
        return self.connection.execute(query, [location]).to_arrow_table()


class Sail:
    def __init__(self) -> None:
        self.server = SparkConnectServer(ip="127.0.0.1", port=0)
        self.server.start(background=True)
        _, port = self.server.listening_address
        self.spark = SparkSession.builder.remote(f"sc://127.0.0.1:{port}").getOrCreate()
        self.spark.conf.set("spark.sql.session.timeZone", "UTC")

    def read(self, location: str, where: Filter | None) -> pa.Table:
        frame = self.spark.read.format("delta").load(location)
        return (frame.where(str(where)) if where else frame).toArrow()

    def stop(self) -> None:
        self.spark.stop()
        self.server.stop()
