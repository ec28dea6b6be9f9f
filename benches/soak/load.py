"""The clients of the soak. Each keeps a fixed pace, so that every period holds the same work."""

import random
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pymysql

from harness.failure import Failure

SMALL_ROWS = 10_000
MIRRORED_ROWS = 10_000
SOURCE = "shop"
Run = Callable[[str], list[tuple[object, ...]]]


def connect(port: int) -> Run:
    connection = pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True)

    def run(sql: str) -> list[tuple[object, ...]]:
        with connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall())

    return run


@dataclass
class Load:
    """`small` takes one-row upserts, `large` a file of 1% of its keys, and the source updates."""

    port: int
    files: Path
    source: "subprocess.Popen[bytes]"
    large_rows: int
    seed: int
    small: dict[int, int] = field(default_factory=dict)
    source_updates: int = 0
    times_ms: dict[str, list[float]] = field(default_factory=dict)
    failures: list[Exception] = field(default_factory=list)
    is_over: threading.Event = field(default_factory=threading.Event)

    def create(self) -> None:
        run = connect(self.port)
        self.large = np.zeros(self.large_rows, dtype=np.int64)
        self.write_file(np.arange(self.large_rows))
        for table in ("small", "large"):
            run(f"CREATE TABLE {table} (id BIGINT PRIMARY KEY, n BIGINT, noise BIGINT)")
        run("INSERT INTO large SELECT * FROM 'batch.parquet'")
        self.small = dict.fromkeys(range(SMALL_ROWS), 0)
        run("INSERT INTO small VALUES " + ", ".join(f"({key}, 0, 0)" for key in self.small))

    def write_file(self, keys: "np.typing.NDArray[np.int64]") -> None:
        columns = {"id": keys, "n": self.large[keys], "noise": keys * 2654435761 % 2**32}
        pq.write_table(pa.table(columns), self.files / "batch.parquet")

    def timed(self, name: str, run: Run, sql: str) -> list[tuple[object, ...]]:
        start = time.perf_counter()
        rows = run(sql)
        self.times_ms.setdefault(name, []).append((time.perf_counter() - start) * 1000)
        return rows

    def small_write(self, run: Run, chance: random.Random) -> None:
        key = chance.randrange(SMALL_ROWS)
        self.small[key] += 1
        self.timed("small write", run, f"REPLACE INTO small VALUES ({key}, {self.small[key]}, 0)")
        rows = self.timed("read", run, f"SELECT n FROM small WHERE id = {key}")
        if rows != [(self.small[key],)]:
            raise Failure(f"key {key} was set to {self.small[key]}, and reads as {rows}")

    def large_write(self, run: Run, chance: random.Random) -> None:
        keys = np.array(chance.sample(range(self.large_rows), self.large_rows // 100))
        self.large[keys] += 1
        self.write_file(keys)
        self.timed("large write", run, "REPLACE INTO large SELECT * FROM 'batch.parquet'")
        self.check_totals(run, "large", self.large_rows, int(self.large.sum()), "scan")

    def source_write(self, _: Run, chance: random.Random) -> None:
        update = f"UPDATE t SET n = n + 1 WHERE id = {chance.randrange(MIRRORED_ROWS)};\n"
        if self.source.stdin:
            self.source.stdin.write(update.encode())
            self.source.stdin.flush()
            self.source_updates += 1

    def check_totals(self, run: Run, table: str, rows: int, total: int, name: str) -> None:
        found = self.timed(name, run, f"SELECT count(*), sum(n) FROM {table}")
        if found != [(rows, total)]:
            raise Failure(f"{table} has the totals {found}, not {(rows, total)}")

    def start(self, small_per_second: float, large_per_second: float) -> list[threading.Thread]:
        paces = [
            (self.small_write, small_per_second),
            (self.large_write, large_per_second),
            (self.source_write, small_per_second),
        ]
        threads = [threading.Thread(target=self.repeat, args=pace) for pace in paces]
        for thread in threads:
            thread.start()
        return threads

    def repeat(self, step: Callable[[Run, random.Random], None], per_second: float) -> None:
        try:
            run, chance, due = connect(self.port), random.Random(self.seed), time.monotonic()
            while not self.is_over.wait(due - time.monotonic()):
                step(run, chance)
                due = max(due + 1 / per_second, time.monotonic() - 1)
        except (Failure, pymysql.MySQLError, OSError) as failure:
            self.failures.append(failure)
            self.is_over.set()

    def check(self) -> None:
        """After the clients have ended."""
        if self.failures:
            raise Failure(str(self.failures[0]))
        if self.source.stdin:
            self.source.stdin.close()
        self.source.wait()
        run = connect(self.port)
        self.check_totals(run, "small", SMALL_ROWS, sum(self.small.values()), "last")
        self.check_totals(run, f"{SOURCE}.t", MIRRORED_ROWS, self.source_updates, "last")
        for table in ("small", "large", f"{SOURCE}.t"):
            run(f"CHECK TABLE {table}")
