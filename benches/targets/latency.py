"""Times opening a database and small upserts into it, to compare two databases."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness import disk, patterns
from harness.failure import Failure
from harness.inputs import Batches, InputFile, Totals
from harness.report import Check
from harness.shapes import SERIAL
from harness.upfuse import Database, csv_rows

# One batch for a process of its own, then twenty for one process.
SMALL_BATCHES = Batches(patterns.scatter, 21, 100)
OPENINGS_PER_RUN = 3


@dataclass(frozen=True)
class Timings:
    open_ms: float
    single_ms: float
    series_ms: float


def measure_latency(
    database: Database, holds: Totals, batches: Sequence[InputFile], repeat: int
) -> Timings:
    """Leaves `database`, whose table has the totals `holds`, as it is."""
    singles_s, series_s = [], []
    # No copy is deleted between runs: ext4 creates files slowly just after thousands have gone.
    copies = [database.copy(f"{database.folder.name}-timed-{run}") for run in range(repeat)]
    for copy in copies:
        singles_s.append(copy.upsert("single", SERIAL, batches[:1]).seconds)
        series_s.append(copy.upsert("series", SERIAL, batches[1:]).seconds / len(batches[1:]))
        copy.check(batches[-1].after)
    disk.settle([])
    opens_s = [open_seconds(database, holds) for _ in range(repeat * OPENINGS_PER_RUN)]
    return Timings(*(1000 * statistics.median(each) for each in (opens_s, singles_s, series_s)))


def open_seconds(database: Database, holds: Totals) -> float:
    finished = database.run("open", ["SELECT count(*) FROM t"])
    if csv_rows(finished) != [[str(holds.rows)]]:
        raise Failure(f"wrong count from upfuse: {finished.output!r}, expected {holds.rows}")
    return finished.seconds


def compare(large: Timings, small: Timings) -> Iterator[Check]:
    yield Check.ratio("Open and count(*)", large.open_ms, small.open_ms, "ms", 2)
    yield Check.ratio("100-row upsert, in a new process", large.single_ms, small.single_ms, "ms", 2)
    yield Check.ratio("100-row upsert, 20 in a process", large.series_ms, small.series_ms, "ms", 2)
