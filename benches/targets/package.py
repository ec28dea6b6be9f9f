"""What the Python package costs besides its upserts, against DuckDB's."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb

from harness.failure import Failure
from harness.report import Check
from harness.shapes import SERIAL
from harness.upfuse import insert_from, quote
from targets.benchmark import Benchmark

RESULT_ROWS = 1_000_000
RUNS_PER_REPEAT = 3

START = """
import time
began = time.perf_counter()
import {package}
{package}.connect({location!r})
print(time.perf_counter() - began)
"""


class Package(Benchmark):
    """The Python package against DuckDB's: a million rows to pandas, and the start"""

    def generate(self) -> None:
        self.table = self.bench.inputs.table(SERIAL, self.scaled(RESULT_ROWS))

    def measure(self, folder: Path) -> Iterator[Check]:
        sys.path.insert(0, str(self.bench.package))
        import upfuse

        ours, theirs = folder / "upfuse", folder / "peer.duckdb"
        with upfuse.connect(ours) as database, duckdb.connect(theirs) as peer:
            database.sql(SERIAL.create_table(primary_key=True))
            database.sql(insert_from(SERIAL, self.table.path))
            peer.execute(f"CREATE TABLE t AS FROM {quote(self.table.path)}; CHECKPOINT")
            require_equal(*(engine.sql("SELECT * FROM t").df() for engine in (database, peer)))
            times = self.medians(lambda: to_pandas_ms(database), lambda: to_pandas_ms(peer))
        yield Check.ratio("rows to pandas", *times, "ms", 1.5)
        times = self.medians(
            lambda: self.start_ms("upfuse", ours), lambda: self.start_ms("duckdb", theirs)
        )
        yield Check.ratio("import and connect", *times, "ms", 2)

    def medians(
        self, ours: Callable[[], float], theirs: Callable[[], float]
    ) -> tuple[float, float]:
        runs = [(ours(), theirs()) for _ in range(RUNS_PER_REPEAT * self.bench.repeat)]
        return statistics.median(run[0] for run in runs), statistics.median(run[1] for run in runs)

    def start_ms(self, package: str, location: Path) -> float:
        command = [sys.executable, "-c", START.format(package=package, location=str(location))]
        variables = os.environ | {"PYTHONPATH": str(self.bench.package)}
        return 1000 * float(subprocess.check_output(command, env=variables))


def to_pandas_ms(connection: Any) -> float:  # noqa: ANN401
    began = time.perf_counter()
    connection.sql("SELECT * FROM t").df()
    return 1000 * (time.perf_counter() - began)


def require_equal(ours: Any, theirs: Any) -> None:  # noqa: ANN401
    ours, theirs = ours.sort_values("id"), theirs.sort_values("id")
    for name in theirs.columns:
        if ours[name].tolist() != theirs[name].tolist():
            raise Failure(f"the column {name} differs from DuckDB's")
