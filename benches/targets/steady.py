"""Whether upserts, scans and disk use stay level as masks and small blocks pile up."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from harness import disk, patterns
from harness.inputs import Batches, InputFile
from harness.report import Check, number, progress
from harness.shapes import SERIAL
from harness.upfuse import Database
from targets.benchmark import TABLE_ROWS, Benchmark

BATCHES = 200
# Every group of batches gets a new process, so that late ones have no warmer caches than the first.
GROUP = 5


def scattered_updates(benchmark: Benchmark) -> tuple[InputFile, list[InputFile]]:
    """The table's file, and the batches."""
    inputs, rows = benchmark.bench.inputs, benchmark.scaled(TABLE_ROWS)
    plan = Batches(patterns.scatter, BATCHES, rows // 100)
    return inputs.table(SERIAL, rows), inputs.batches(SERIAL, rows, plan)


class Steady(Benchmark):
    """200 batches of 1% scattered updates, with no manual upkeep"""

    def generate(self) -> None:
        self.table, self.batches = scattered_updates(self)

    def measure(self, folder: Path) -> Iterator[Check]:
        fresh = self.bench.database(folder / "fresh")
        fresh.load(SERIAL, self.table)
        fresh_mb = vacuumed_mb(fresh)
        fresh_scan_ms = 1000 * fresh.scan_seconds(self.table.after)
        first_ms = statistics.median(
            self.group_ms(fresh.copy("first"), 0) for _ in range(self.bench.repeat)
        )

        aged = fresh.copy("aged")
        groups_ms = [self.group_ms(aged, start) for start in range(0, BATCHES, GROUP)]
        self.details["batch_ms_by_group"] = groups_ms
        progress(f"ms per batch, by groups of {GROUP}: {' '.join(map(number, groups_ms))}")
        mean_ms = statistics.mean(groups_ms)
        yield Check.ratio("Mean upsert against the first five", mean_ms, first_ms, "ms", 2)

        expected = self.batches[-1].after
        scan_ms = 1000 * aged.scan_seconds(expected)
        yield Check.ratio("Scan against the fresh table", scan_ms, fresh_scan_ms, "ms", 1.5)

        self.details["bytes_before_vacuum"] = disk.size_bytes(aged.folder)
        aged_mb = vacuumed_mb(aged)
        aged.check(expected)
        yield Check.ratio("Disk after VACUUM against the fresh table", aged_mb, fresh_mb, "MB", 1.5)

    def group_ms(self, database: Database, start: int) -> float:
        group = self.batches[start : start + GROUP]
        seconds = database.upsert("batches", SERIAL, group).seconds
        database.check(group[-1].after)
        return 1000 * seconds / GROUP


def vacuumed_mb(database: Database) -> float:
    # With no retention at all, VACUUM would also rewrite the masked blocks.
    time.sleep(1)
    database.run("vacuum", ["VACUUM RETAIN 1 SECOND"])
    return disk.size_bytes(database.folder) / 1e6
