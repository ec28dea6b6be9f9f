"""Whether the time of a VALUES list is in step with its length."""

import statistics
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

from harness import disk, patterns
from harness.inputs import Batches, InputFile
from harness.report import Check
from harness.shapes import SERIAL
from harness.upfuse import Database, quote
from targets.benchmark import Benchmark

SHORT_ROWS = 10_000
# Ten times the rows should take about ten times as long. Sorting and noise get a fifth on top.
TARGET = 12


class Values(Benchmark):
    """A VALUES list of 100,000 rows against one of 10,000, less the time of a one-row list"""

    def generate(self) -> None:
        inputs, rows = self.bench.inputs, self.scaled(SHORT_ROWS, at_least=100)
        self.lists = [
            inputs.batches(SERIAL, size, Batches(patterns.everything, 1, size), loaded=False)[0]
            for size in (1, rows, 10 * rows)
        ]

    def measure(self, folder: Path) -> Iterator[Check]:
        empty = self.bench.database(folder / "empty")
        empty.run("create", [SERIAL.create_table(primary_key=True)])
        for verb in ("INSERT", "REPLACE"):
            fixed_ms, short_ms, long_ms = (self.write_ms(empty, verb, rows) for rows in self.lists)
            self.details[f"{verb.lower()}_one_row_ms"] = fixed_ms
            # With the cost of starting left in, worse than linear growth would pass.
            yield Check.ratio(verb, long_ms - fixed_ms, max(short_ms - fixed_ms, 1), "ms", TARGET)

    def write_ms(self, empty: Database, verb: str, rows: InputFile) -> float:
        statement = f"{verb} INTO t VALUES\n{values_list(rows.path)}"
        times_s = []
        for _ in range(self.bench.repeat):
            database = empty.copy(f"{verb.lower()}-{rows.own.rows}")
            disk.settle([])
            times_s.append(database.run("values", [statement]).seconds)
            database.check(rows.after)
        return 1000 * statistics.median(times_s)


def values_list(path: Path) -> str:
    def literal(value: object) -> str:
        return str(value) if isinstance(value, int) else quote(str(value))

    rows = pq.read_table(path).to_pylist()
    return ",\n".join(f"({', '.join(map(literal, row.values()))})" for row in rows)
