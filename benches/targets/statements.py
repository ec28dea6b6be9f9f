"""Whether the time of a statement is in step with its conditions and its table's columns."""

import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.failure import Failure
from harness.report import Check
from harness.upfuse import Database, csv_rows
from targets.benchmark import Benchmark

# Ten times the size should take about ten times as long. Sorting and noise get half on top.
TARGET = 15


def joined(count: int, term: Callable[[int], str], separator: str = ", ") -> str:
    return separator.join(map(term, range(count)))


class Timed(Benchmark):
    def time_ms(self, database: Database, statement: str, query: str, answer: int) -> float:
        """Runs `statement` and rolls it back. Until then, `query` must give `answer`."""
        found = csv_rows(database.run("check", ["BEGIN", statement, query, "ROLLBACK"]))
        if found[-1] != [str(answer)]:
            raise Failure(f"wrong answer after {statement[:200]}: {found[-1]}, not {answer}")

        def median_s(statement: str) -> float:
            runs = range(self.bench.repeat)
            script = ["SELECT 1", "BEGIN", statement, "ROLLBACK"]
            return statistics.median(database.run("timed", script).seconds for _ in runs)

        # With the cost of starting left in, worse than linear growth would pass.
        return max(1, 1000 * (median_s(statement) - median_s("SELECT 1")))


# Each holds for the rows whose id is a multiple of 3 below three times its length.
CONDITIONS: dict[str, Callable[[int], str]] = {
    "IN": lambda count: f"id IN ({joined(count, lambda n: str(3 * n))})",
    "IN of text": lambda count: f"s IN ({joined(count, lambda n: repr(f'n{3 * n}'))})",
    "NOT IN": lambda count: f"id NOT IN ({joined(3 * count, lambda n: str(n if n % 3 else -1))})",
    "IN of rows": lambda count: f"(a, b) IN ({joined(count, lambda n: str(divmod(3 * n, 1000)))})",
    "OR of ANDs": lambda count: joined(
        count, lambda n: "(a = {} AND b = {})".format(*divmod(3 * n, 1000)), " OR "
    ),
}


class Lists(Timed):
    """Conditions of 100,000 values on 300,000 rows, against a tenth of both"""

    def generate(self) -> None:
        count = self.scaled(10_000, at_least=200)
        self.counts = (count, 10 * count)

    def measure(self, folder: Path) -> Iterator[Check]:
        tables = {count: self.bench.database(folder / str(count)) for count in self.counts}
        for count, database in tables.items():
            create = "CREATE TABLE t (id BIGINT PRIMARY KEY, a INT, b INT, s STRING, v INT)"
            values = "number, number // 1000, number % 1000, 'n' || number, 0"
            database.run(
                "load", [create, f"INSERT INTO t SELECT {values} FROM numbers({3 * count})"]
            )
        for name, condition in CONDITIONS.items():
            for verb, query in (
                ("SELECT count(*) FROM t", "SELECT count(*) FROM t WHERE {}"),
                ("UPDATE t SET v = 1", "SELECT sum(v) FROM t"),
                ("DELETE FROM t", "SELECT count(*) // 2 FROM t"),
            ):
                short_ms, long_ms = (
                    self.time_ms(
                        database,
                        f"{verb} WHERE {condition(count)}",
                        query.format(condition(count)),
                        count,
                    )
                    for count, database in tables.items()
                )
                yield Check.ratio(f"{verb.split()[0]}, {name}", long_ms, short_ms, "ms", TARGET)


# Each leaves 7 in the column c7.
WIDE_STATEMENTS: dict[str, Callable[[int], str]] = {
    "UPDATE of one column": lambda _: "UPDATE t SET c7 = 7 WHERE id = 1",
    "UPDATE of all": lambda count: (
        f"UPDATE t SET {joined(count, 'c{0} = {0}'.format)} WHERE id = 1"
    ),
    "INSERT": lambda count: f"INSERT INTO t VALUES (2, {joined(count, str)})",
    "REPLACE with names": lambda count: (
        f"REPLACE INTO t (id, {joined(count, 'c{}'.format)}) VALUES (1, {joined(count, str)})"
    ),
    "SELECT *": lambda _: "SELECT * FROM t WHERE id = 1",
}


class Columns(Timed):
    """Statements on one row of 4,000 columns, against 400"""

    def generate(self) -> None:
        count = min(400, self.scaled(400, at_least=20))
        self.counts = (count, 10 * count)

    def measure(self, folder: Path) -> Iterator[Check]:
        tables = {count: self.bench.database(folder / str(count)) for count in self.counts}
        for count, database in tables.items():
            create = f"CREATE TABLE t (id INT PRIMARY KEY, {joined(count, 'c{} INT'.format)})"
            database.run("load", [create, "INSERT INTO t (id, c7) VALUES (1, 0)"])
        for name, statement in WIDE_STATEMENTS.items():
            answer = 0 if name.startswith("SELECT") else 7
            narrow_ms, wide_ms = (
                self.time_ms(database, statement(count), "SELECT max(c7) FROM t", answer)
                for count, database in tables.items()
            )
            yield Check.ratio(name, wide_ms, narrow_ms, "ms", TARGET)


class NullSafe(Timed):
    """MERGE on two terms `a = b OR (a IS NULL AND b IS NULL)`, against IS NOT DISTINCT FROM"""

    def generate(self) -> None:
        rows = self.scaled(100_000)
        self.sizes = (rows, 10 * rows)

    def measure(self, folder: Path) -> Iterator[Check]:
        for rows in self.sizes:
            database = self.bench.database(folder / str(rows))
            values = "nullif(number // 100, 0) AS a, nullif(number % 100, 0) AS b, 0 AS v"
            database.run(
                "load",
                [
                    f"CREATE TABLE t AS SELECT {values} FROM numbers({rows})",
                    f"CREATE TABLE s AS SELECT {values} FROM numbers({rows // 10})",
                ],
            )
            long_ms, short_ms = (
                self.time_ms(
                    database,
                    f"MERGE INTO t USING s ON {term.format('a')} AND {term.format('b')}"
                    " WHEN MATCHED THEN UPDATE SET v = 1",
                    "SELECT sum(v) FROM t",
                    rows // 10,
                )
                for term in (
                    "(t.{0} = s.{0} OR (t.{0} IS NULL AND s.{0} IS NULL))",
                    "t.{0} IS NOT DISTINCT FROM s.{0}",
                )
            )
            yield Check.ratio(f"{rows:,} rows", long_ms, short_ms, "ms", 1.5)
