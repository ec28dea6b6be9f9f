"""Whether the cost of a small upsert follows the number of commits before it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import patterns
from harness.inputs import Batches, InputFile
from harness.report import Check, number, progress
from harness.shapes import SERIAL
from harness.upfuse import Database
from targets.benchmark import TABLE_ROWS, Benchmark
from targets.latency import SMALL_BATCHES, Timings, compare, measure_latency

FEW_COMMITS, MANY_COMMITS = 10, 10_000
COMMIT_ROWS = 10


class History(Benchmark):
    """A table after 10,000 commits against the same after 10"""

    def generate(self) -> None:
        inputs, rows = self.bench.inputs, self.scaled(TABLE_ROWS)
        self.table = inputs.table(SERIAL, rows)
        self.histories = {
            name: inputs.batches(
                SERIAL, rows, Batches(patterns.scatter, size, COMMIT_ROWS), SMALL_BATCHES
            )
            for name, size in (("short", FEW_COMMITS), ("long", self.scaled(MANY_COMMITS, 20)))
        }

    def measure(self, folder: Path) -> Iterator[Check]:
        fresh = self.bench.database(folder / "fresh")
        fresh.load(SERIAL, self.table)
        timings = {name: self.age(fresh.copy(name), each) for name, each in self.histories.items()}
        yield from compare(timings["long"], timings["short"])

    def age(self, database: Database, batches: Sequence[InputFile]) -> Timings:
        commits, small = batches[: -SMALL_BATCHES.files], batches[-SMALL_BATCHES.files :]
        seconds = database.upsert("history", SERIAL, commits).seconds
        self.details[f"{database.folder.name}_history_s"] = seconds
        progress(f"made {len(commits):,} commits in {number(seconds)} s")
        return measure_latency(database, commits[-1].after, small, self.bench.repeat)
