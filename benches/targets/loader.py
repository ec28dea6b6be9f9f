"""Whether `--new-only` costs the listing and the new files, however many are recorded."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from harness import disk
from harness.failure import Failure
from harness.process import run_process
from harness.report import Check
from harness.upfuse import Database, csv_rows
from targets.benchmark import Benchmark

FILES = 100_000
FILES_PER_FOLDER = 1000
RUNS = 5
COMMITS = 500


def add_file(folder: Path, number: int) -> None:
    path = folder / f"{number // FILES_PER_FOLDER:04}" / f"{number:07}.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"id,n\n{number},1\n")


class Loader(Benchmark):
    """A table with 100,000 loaded files against one with 10,000"""

    def generate(self) -> None:
        self.files = self.scaled(FILES, 100)

    def measure(self, folder: Path) -> Iterator[Check]:
        few, many = (self.figures(folder, files) for files in (self.files // 10, self.files))
        self.details |= {"few": few, "many": many}
        yield Check.ratio("first run", many["first_s"], few["first_s"], "s", 12)
        yield Check.ratio("one new file", many["next_ms"], few["next_ms"], "ms", 12)
        yield Check.ratio("the same, against `find`", many["next_ms"], many["find_ms"], "ms", 3)
        yield Check.ratio("one new file, listed alone", many["alone_ms"], few["alone_ms"], "ms", 2)
        yield Check.ratio("a one-row commit", many["commit_bytes"], few["commit_bytes"], "B", 1.2)

    def figures(self, folder: Path, files: int) -> dict[str, float]:
        database, source = self.bench.database(folder / f"db{files}"), folder / f"in{files}"
        for number in range(files):
            add_file(source, number)
        figures = {"first_s": self.load(database, source)}
        times: dict[str, list[float]] = {"next_ms": [], "alone_ms": [], "find_ms": []}
        for run in range(RUNS):
            add_file(source, files + run)
            times["next_ms"].append(self.load(database, source))
            alone = folder / f"alone{files}"
            add_file(alone, files + RUNS + run)
            times["alone_ms"].append(self.load(database, alone))
            listing = run_process("find", ["find", source, "-size", "0"], database.timeout_s)
            times["find_ms"].append(listing.seconds)
        figures |= {name: 1000 * statistics.median(each) for name, each in times.items()}

        counts = "SELECT (SELECT sum(n) FROM t), count(*) FROM system.loaded_files"
        if csv_rows(database.run("counts", [counts])) != [[str(files + 2 * RUNS)] * 2]:
            raise Failure(f"{database.folder.name} lacks rows or records")
        before = disk.size_bytes(database.folder)
        database.run("commits", (f"REPLACE INTO t VALUES (-1, {n})" for n in range(COMMITS)))
        figures["commit_bytes"] = (disk.size_bytes(database.folder) - before) / COMMITS
        return figures

    def load(self, database: Database, source: Path) -> float:
        command: list[str | Path] = [database.binary, "replace", database.folder, "t", source]
        command += ["--on", "id", "--new-only"]
        return run_process("upfuse replace", command, database.timeout_s).seconds
