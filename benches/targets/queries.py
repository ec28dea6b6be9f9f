"""Whether queries over more than the memory limit stay within it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness.failure import Failure
from harness.report import Check, number
from harness.upfuse import Database, csv_rows
from targets.benchmark import Benchmark

SMALL_ROWS = 300_000
LIMIT_FLAGS = ("--memory-limit", "256MB")
TARGET_MB = 1.5 * 256 * 2**20 / 1e6
GROUPS = 1000


def load(database: Database, rows: int) -> None:
    """Each row has a text of 60 bytes that no other has."""
    text = "left(md5(number::STRING) || md5((-number)::STRING), 60)"
    create = "CREATE TABLE t (id BIGINT PRIMARY KEY, g INT, h INT, s STRING)"
    values = f"number, number % {GROUPS}, number * 7919 % {rows // 2}, {text}"
    database.run("load", [create, f"INSERT INTO t SELECT {values} FROM numbers({rows})"])


def over(window: str) -> str:
    """Counts the rows only if their text has come through the window too."""
    return f"SELECT least(count(w), count(s)) FROM (SELECT s, {window} AS w FROM t)"


# Each gives the number of rows in the table.
QUERIES = {
    "ORDER BY": "SELECT count(s) + 1 FROM (SELECT s FROM t ORDER BY s OFFSET 1)",
    "ORDER BY, large LIMIT": "SELECT count(s) FROM (SELECT s FROM t ORDER BY s LIMIT 100000000)",
    "row_number": over("row_number() OVER (ORDER BY s)"),
    "count over groups": over("count(*) OVER (PARTITION BY g)"),
    "sum over all": over("sum(h) OVER ()"),
    "sum up to peers": over("sum(h) OVER (ORDER BY g % 2)"),
    "ntile": over("ntile(4) OVER (ORDER BY s)"),
    "percent_rank": over("percent_rank() OVER (PARTITION BY g % 2 ORDER BY h)"),
    "lag": over("lag(s, 1, '') OVER (ORDER BY h)"),
    "Two count(DISTINCT)": "SELECT least(count(DISTINCT s), count(DISTINCT id)) FROM t",
    "The same in groups": "SELECT sum(least(a, b)) FROM"
    " (SELECT count(DISTINCT s) AS a, count(DISTINCT id) AS b FROM t GROUP BY g)",
    "string_agg in groups": "SELECT sum(length(a)) // 60 FROM"
    " (SELECT string_agg(s, '') AS a FROM t GROUP BY g)",
    "GROUP BY": "SELECT sum(n) FROM (SELECT count(*) AS n, max(s) AS m FROM t GROUP BY h)"
    " WHERE m > ''",
    "UNION": "SELECT count(*) FROM (SELECT s FROM t UNION SELECT lower(s) FROM t)",
    "Join": "SELECT count(*) FROM t AS a JOIN t AS b ON a.s = b.s",
}


class Queries(Benchmark):
    """Sorts, windows, groups and joins of 3 million rows under --memory-limit 256MB"""

    def generate(self) -> None:
        rows = self.scaled(SMALL_ROWS)
        self.sizes = (rows, 10 * rows)

    def measure(self, folder: Path) -> Iterator[Check]:
        tables = {rows: self.bench.database(folder / str(rows)) for rows in self.sizes}
        for rows, database in tables.items():
            load(database, rows)
        for name, query in QUERIES.items():
            runs = []
            for rows, database in tables.items():
                runs.append(replace(database, flags=LIMIT_FLAGS).run("query", [query]))
                if csv_rows(runs[-1]) != [[str(rows)]]:
                    raise Failure(f"wrong answer to {query}: {runs[-1].output[:200]!r}")
            small, large = runs
            detail = (
                f"{number(large.seconds)} s; a tenth of the rows take"
                f" {number(small.peak_bytes / 1e6)} MB and {number(small.seconds)} s"
            )
            yield Check(name, large.peak_bytes / 1e6, TARGET_MB, detail, unit=" MB")
