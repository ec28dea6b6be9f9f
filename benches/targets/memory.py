"""Whether input larger than the memory limit stays within it, at a cost in step with its size."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness import patterns
from harness.inputs import Batches
from harness.process import Finished
from harness.report import Check, number, progress
from harness.shapes import SERIAL
from targets.benchmark import Benchmark

SMALL_ROWS = 5_000_000
LIMIT_FLAGS = ("--memory-limit", "512MB")


class Memory(Benchmark):
    """50 million shuffled rows replaced twice under --memory-limit 512MB, against 5 million"""

    def generate(self) -> None:
        inputs, rows = self.bench.inputs, self.scaled(SMALL_ROWS)
        self.batches = {
            name: inputs.batches(SERIAL, size, Batches(patterns.everything, 2, size), loaded=False)
            for name, size in (("small", rows), ("large", 10 * rows))
        }

    def measure(self, folder: Path) -> Iterator[Check]:
        small, large = (self.replace_twice(folder / name) for name in ("small", "large"))
        detail = f"{number(small.peak_bytes / 1e6)} MB for the small input"
        yield Check("Peak resident memory", large.peak_bytes / 1e6, 768, detail, unit=" MB")
        yield Check.ratio("Time", large.seconds, small.seconds, "s", 15)

    def replace_twice(self, folder: Path) -> Finished:
        """The first file fills an empty table, and the second replaces every row."""
        batches = self.batches[folder.name]
        database = replace(self.bench.database(folder), flags=LIMIT_FLAGS)
        database.run("create", [SERIAL.create_table(primary_key=True)])
        finished = database.upsert("batches", SERIAL, batches)
        database.check(batches[-1].after)
        progress(f"replaced {batches[0].own.rows:,} rows twice in {number(finished.seconds)} s")
        return finished
