"""Loads a suite into both engines, and times a query on each."""

import pickle
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from harness import disk
from harness.bench import Bench
from harness.failure import Failure
from harness.report import number, progress
from queries.answers import Row, difference
from queries.client import Client
from queries.suites import Suite, is_ordered
from writers.server import serving

SQL_MODE = "SET sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT'"


@dataclass(frozen=True)
class Answer:
    milliseconds: float
    rows: list[Row]


def load(bench: Bench, suite: Suite, folder: Path) -> None:
    """Fills `folder` with the databases that it lacks, and with a file for each query."""
    (folder / "sql").mkdir(parents=True, exist_ok=True)
    for name, sql in suite.queries.items():
        (folder / "sql" / f"{name}.sql").write_text(f"{SQL_MODE};\n{sql};\n")
    if not (folder / "upfuse").exists():
        seconds = bench.database(folder / "draft").run("load", suite.upfuse_load).seconds
        (folder / "draft").rename(folder / "upfuse")
        progress(f"upfuse loaded {suite.name} in {number(seconds)} s")
    if not (folder / "duckdb").exists():
        draft, start = disk.empty_folder(folder / "draft"), time.perf_counter()
        with duckdb.connect(draft / "tables.duckdb") as connection:
            connection.execute(";".join([*suite.duckdb_load, "CHECKPOINT"]))
        draft.rename(folder / "duckdb")
        progress(f"DuckDB loaded {suite.name} in {number(time.perf_counter() - start)} s")


class Duckdb:
    """Answers from DuckDB, which are also stored beside its tables."""

    def __init__(self, folder: Path, repeat: int, limit_s: float) -> None:
        self.folder, self.repeat, self.limit_s = folder / "duckdb", repeat, limit_s
        self.store = self.folder / "answers.pickle"
        self.stored: dict[str, Answer] = {}
        if self.store.exists():
            self.stored = pickle.loads(self.store.read_bytes())

    @cached_property
    def connection(self) -> duckdb.DuckDBPyConnection:
        connection = duckdb.connect(self.folder / "tables.duckdb", read_only=True)
        # As in MySQL, whose rules the server follows.
        return connection.execute("SET default_null_order = 'nulls_first_on_asc_last_on_desc'")

    def measure(self, sql: str) -> Answer:
        rows = self._ask(sql).rows
        times = [self._ask(sql).milliseconds for _ in range(self.repeat)]
        self.stored[sql] = Answer(statistics.median(times), rows)
        self.store.write_bytes(pickle.dumps(self.stored))
        return self.stored[sql]

    def _ask(self, sql: str) -> Answer:
        watchdog = threading.Timer(self.limit_s, self.connection.interrupt)
        watchdog.start()
        try:
            start = time.perf_counter()
            table = self.connection.sql(sql).to_arrow_table()
            milliseconds = 1000 * (time.perf_counter() - start)
        except duckdb.Error as error:
            raise Failure(f"DuckDB: {error}") from None
        finally:
            watchdog.cancel()
        columns = (column.to_pylist() for column in table.columns)
        return Answer(milliseconds, list(zip(*columns, strict=True)))


@contextmanager
def upfuse_client(bench: Bench, folder: Path, limit_s: float) -> Iterator[Client]:
    """Serves a copy, so that every run finds the same blocks."""
    with TemporaryDirectory(dir=folder, prefix="served-") as scratch:
        disk.copy_table(folder / "upfuse", Path(scratch, "db"))
        with serving(bench, Path(scratch, "db")) as port:
            client = Client(port)
            client.ask(SQL_MODE)
            client.ask(f"SET max_execution_time = {round(1000 * limit_s)}")
            yield client


def measure_upfuse(client: Client, sql: str, expected: Answer, repeat: int) -> float:
    """The median milliseconds after one run that warms up. Every run's answer is checked."""
    times = []
    for _ in range(1 + repeat):
        milliseconds, rows = client.ask(sql)
        if fault := difference(rows, expected.rows, ordered=is_ordered(sql)):
            raise Failure(f"wrong answer: {fault}")
        times.append(milliseconds)
    return statistics.median(times[1:])
