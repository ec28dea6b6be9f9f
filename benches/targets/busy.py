"""Whether a server stays within its memory limit while many connections keep it busy."""

import random
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pymysql

from harness.failure import Failure
from harness.report import Check, number
from harness.upfuse import Database
from targets.benchmark import Benchmark
from targets.queries import GROUPS, LIMIT_FLAGS, QUERIES, SMALL_ROWS, TARGET_MB, load

CONNECTIONS = 32
SECONDS = 60
# In the second run, so many connections send nothing but queries that spill.
HEAVY_CONNECTIONS = 8
RANGE_ROWS = 1000


class Busy(Benchmark):
    """A server with 32 busy connections under --memory-limit 256MB, on 3 million rows"""

    def generate(self) -> None:
        rows = self.scaled(SMALL_ROWS, at_least=2 * RANGE_ROWS)
        self.sizes = (rows, 10 * rows)
        self.seconds = self.scaled(SECONDS, at_least=2)

    def measure(self, folder: Path) -> Iterator[Check]:
        tables = {rows: self.bench.database(folder / str(rows)) for rows in self.sizes}
        for rows, database in tables.items():
            load(database, rows)
        for name, heavy in (("Small statements", 0), ("With large queries", HEAVY_CONNECTIONS)):
            (small_mb, _), (large_mb, count) = (
                self.run(database, rows, heavy) for rows, database in tables.items()
            )
            detail = f"{count:,} statements; {number(small_mb)} MB on a tenth of the rows"
            yield Check(name, large_mb, TARGET_MB, detail, unit=" MB")

    def run(self, database: Database, rows: int, heavy: int) -> tuple[float, int]:
        """Returns the server's peak in MB, and the number of statements."""
        with serving(database) as (process, port), ThreadPoolExecutor(CONNECTIONS) as threads:
            end = time.monotonic() + self.seconds

            def work(connection: int) -> int:
                choices, count = random.Random(self.bench.seed * CONNECTIONS + connection), 0
                with pymysql.connect(
                    host="127.0.0.1", port=port, user="root", autocommit=True
                ) as client:
                    while time.monotonic() < end:
                        draw = large_query if connection < heavy else small_statement
                        check(client.cursor(), *draw(choices, rows))
                        count += 1
                return count

            count = sum(threads.map(work, range(CONNECTIONS)))
            status = Path(f"/proc/{process}/status").read_text()
            return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6, count


def large_query(choices: random.Random, rows: int) -> tuple[str, int | None]:
    return choices.choice(list(QUERIES.values())).replace("//", "DIV"), rows


def small_statement(choices: random.Random, rows: int) -> tuple[str, int | None]:
    """A statement, and its answer if it has one. Writes keep each row's text apart from others."""
    kind, key = choices.randrange(20), choices.randrange(rows - RANGE_ROWS)
    if kind < 10:
        keys = choices.sample(range(rows), 100 if kind == 0 else 1)
        values = ", ".join(f"({key}, {key % GROUPS}, {key // 2}, '{key:060}')" for key in keys)
        return f"REPLACE INTO t VALUES {values}", None
    if kind < 19:
        return f"SELECT length(s) FROM t WHERE id = {key}", 60
    return f"SELECT count(s) FROM t WHERE id >= {key} AND id < {key + RANGE_ROWS}", RANGE_ROWS


def check(cursor: pymysql.cursors.Cursor, statement: str, answer: int | None) -> None:
    try:
        cursor.execute(statement)
    except pymysql.Error as error:
        raise Failure(f"{statement[:200]} failed: {error}") from None
    if answer is not None and (found := cursor.fetchall()) != ((answer,),):
        raise Failure(f"wrong answer to {statement}: {found}")


@contextmanager
def serving(database: Database, flags: Sequence[str] = LIMIT_FLAGS) -> Iterator[tuple[int, int]]:
    """Gives the process id and the port of a server."""
    addresses = ["--mysql", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    command = [str(database.binary), "serve", str(database.folder), *addresses, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline() if server.stderr else ""
            if not line.startswith("MySQL protocol:"):
                raise Failure(f"the server did not start: {line}")
            yield server.pid, int(line.rsplit(":", 1)[1])
        finally:
            server.kill()
