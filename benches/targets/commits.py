"""Whether many small writes, and many tables, cost in step with their number."""

import random
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from harness.failure import Failure
from harness.inputs import Totals
from harness.report import Check, number
from harness.upfuse import Database, csv_rows
from targets.benchmark import Benchmark

COLUMNS = "(id BIGINT PRIMARY KEY, tenant INT, cents BIGINT, status VARCHAR, note VARCHAR)"
STORED_ROWS = 1_000_000
LIMIT_MB = 256
# Ten times the work should take about ten times as long. Noise gets a fifth on top.
LINEAR = 12
LEVEL = 1.5


def values(key: int, cents: int) -> str:
    return f"VALUES ({key}, {key % 100}, {cents}, 'paid', '{key * 2654435761 % 2**64:x}')"


def loaded(benchmark: Benchmark, folder: Path) -> tuple[Database, int]:
    """A table whose keys count from 0 and whose cents are 0, and its number of rows."""
    database, rows = benchmark.bench.database(folder), benchmark.scaled(STORED_ROWS)
    select = f"SELECT number, number % 100, 0, 'new', md5(number::VARCHAR) FROM numbers({rows})"
    database.run("load", [f"CREATE TABLE t {COLUMNS}", f"INSERT INTO t {select}"])
    return database, rows


def writes(verb: str, count: int, rows: int, seed: int) -> tuple[Iterable[str], Totals]:
    """One-row statements, each on a key of its own, and the table's totals after them."""
    if verb == "INSERT":
        statements = (f"INSERT INTO t {values(rows + key, 1)}" for key in range(count))
        return statements, Totals(rows + count, count)
    keys = random.Random(seed).sample(range(rows), count)
    if verb == "REPLACE":
        return (f"REPLACE INTO t {values(key, 1)}" for key in keys), Totals(rows, count)
    return (f"UPDATE t SET cents = 1 WHERE id = {key}" for key in keys), Totals(rows, count)


def file_sizes(database: Database) -> list[int]:
    return [path.stat().st_size for path in database.folder.rglob("*") if path.is_file()]


class LongTransaction(Benchmark):
    """One transaction of 100,000 one-row writes against one of 10,000, under a limit of 256MB"""

    def generate(self) -> None:
        self.few = self.scaled(10_000, at_least=50)

    def measure(self, folder: Path) -> Iterator[Check]:
        fresh, rows = loaded(self, folder / "fresh")
        for verb in ("INSERT", "REPLACE", "UPDATE"):
            runs = []
            for count in (self.few, 10 * self.few):
                database = replace(fresh.copy("copy"), flags=("--memory-limit", f"{LIMIT_MB}MB"))
                statements, expected = writes(verb, count, rows, self.bench.seed)
                runs.append(database.run("writes", chain(["BEGIN"], statements, ["COMMIT"])))
                database.check(expected)
            short, long = runs
            yield Check.ratio(f"{verb}: time", long.seconds, short.seconds, "s", LINEAR)
            yield Check.ratio(f"{verb}: peak memory", long.peak_bytes / 1e6, LIMIT_MB, "MB", 1)


class SmallCommits(Benchmark):
    """What each of 2,000 and of 20,000 one-row commits leaves on the disk, upkeep included"""

    def generate(self) -> None:
        self.few = self.scaled(2000, at_least=50)

    def measure(self, folder: Path) -> Iterator[Check]:
        fresh, rows = loaded(self, folder / "fresh")
        before = file_sizes(fresh)
        for verb in ("INSERT", "REPLACE"):
            for count in (self.few, 10 * self.few):
                database, name = fresh.copy("copy"), f"{count:,} of {verb}"
                statements, expected = writes(verb, count, rows, self.bench.seed)
                seconds = database.run("writes", statements).seconds
                database.check(expected)
                self.details[f"{verb.lower()}_{count}_ms_each"] = 1000 * seconds / count
                after = file_sizes(database)
                added_kb, files = (sum(after) - sum(before)) / 1000, len(after) - len(before)
                detail = f"{number(added_kb / 1000)} MB"
                yield Check(f"{name}: bytes", added_kb / count, 6, detail, unit=" KB")
                yield Check(f"{name}: files", files / count, 1.25, f"{files:,} files", unit="")


class ManyTables(Benchmark):
    """Work on one table among 10,000 against the same among 1,000"""

    UPSERTS = 500

    def generate(self) -> None:
        self.few = self.scaled(1000, at_least=10)

    def measure(self, folder: Path) -> Iterator[Check]:
        few, many = (self.costs(folder, tables) for tables in (self.few, 10 * self.few))
        for (name, unit), cost in many.items():
            yield Check.ratio(name, cost, few[name, unit], unit, LEVEL)

    def costs(self, folder: Path, tables: int) -> dict[tuple[str, str], float]:
        database = self.bench.database(folder / f"tables-{tables}")
        names = chain(["t"], (f"table_{table}" for table in range(1, tables)))
        created = database.run("create", (f"CREATE TABLE {name} {COLUMNS}" for name in names))

        count, before = self.scaled(self.UPSERTS, at_least=20), sum(file_sizes(database))
        upserts = database.run("upserts", [f"REPLACE INTO t {values(0, 1)}"] * count)
        written = sum(file_sizes(database)) - before
        runs = range(3 * self.bench.repeat)
        alone = [database.run("upsert", [f"REPLACE INTO t {values(0, 2)}"]) for _ in runs]
        database.check(Totals(1, 2))

        query = (
            "SELECT column_name FROM information_schema.columns"
            " WHERE table_schema = DATABASE() AND table_name = 't'"
        )
        listings = [database.run("columns", [query]) for _ in runs]
        if csv_rows(listings[0]) != [["id"], ["tenant"], ["cents"], ["status"], ["note"]]:
            raise Failure(f"wrong columns among {tables} tables: {listings[0].output[:200]!r}")
        return {
            ("CREATE TABLE", "ms"): 1000 * created.seconds / tables,
            ("Upsert: written", "KB"): written / 1000 / count,
            ("Upsert: time", "ms"): 1000 * upserts.seconds / count,
            ("Upsert in a new process", "ms"): median_ms(run.seconds for run in alone),
            ("information_schema.columns", "ms"): median_ms(run.seconds for run in listings),
            ("Its peak memory", "MB"): listings[0].peak_bytes / 1e6,
        }


def median_ms(seconds: Iterable[float]) -> float:
    return 1000 * statistics.median(seconds)
