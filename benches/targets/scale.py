"""Whether the cost of a small upsert follows the size of the table."""

from collections.abc import Iterator
from pathlib import Path

from harness.report import Check, number, progress
from harness.shapes import SERIAL
from targets.benchmark import TABLE_ROWS, Benchmark
from targets.latency import SMALL_BATCHES, compare, measure_latency


class Scale(Benchmark):
    """A table of 100 million rows against one of 10 million"""

    def generate(self) -> None:
        inputs, rows = self.bench.inputs, self.scaled(TABLE_ROWS)
        self.files = {
            name: (inputs.table(SERIAL, size), inputs.batches(SERIAL, size, SMALL_BATCHES))
            for name, size in (("small", rows), ("large", 10 * rows))
        }

    def measure(self, folder: Path) -> Iterator[Check]:
        timings = {}
        for name, (table, batches) in self.files.items():
            database = self.bench.database(folder / name)
            load_s = self.details[f"{name}_load_s"] = database.load(SERIAL, table).seconds
            progress(f"loaded {table.own.rows:,} rows in {number(load_s)} s")
            timings[name] = measure_latency(database, table.after, batches, self.bench.repeat)
        yield from compare(timings["large"], timings["small"])
