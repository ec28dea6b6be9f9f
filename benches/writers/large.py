"""Large statements, alone and under ten one-row writes a second."""

import random
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from harness.bench import Bench
from harness.report import Check, number
from soak.load import connect
from writers.server import expect, load

PAUSE_S = 0.1
TARGET = 3
UPSERT = "WHEN MATCHED THEN UPDATE SET n = t.n + 1 WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)"


def statements(rows: int) -> dict[str, tuple[str, int]]:
    """Each with the sum of `n` that it leaves in the lower half of the table."""
    half = rows // 2
    source = f"(SELECT number AS id FROM numbers({rows})) s"
    return {
        "OPTIMIZE": ("OPTIMIZE TABLE t COMPACT", 0),
        "RECLUSTER": ("ALTER TABLE t RECLUSTER", 0),
        "ALTER MODIFY": ("ALTER TABLE t MODIFY code BIGINT", 0),
        "UPDATE of other rows": (f"UPDATE t SET n = n + 1 WHERE id < {half}", half),
        "UPDATE of all rows": ("UPDATE t SET n = n + 1", half),
        "DELETE": ("DELETE FROM t WHERE id % 2 = 1", 0),
        "MERGE": (f"MERGE INTO t USING {source} ON t.id = s.id {UPSERT}", half),
    }


def write_until(is_over: threading.Event, port: int, rows: int, seed: int) -> float:
    """Replaces even keys in the upper half. Gives the longest wait for one, in seconds."""
    run, chance, longest_s, written = connect(port), random.Random(seed), 0.0, set()
    while True:
        key, started = 2 * chance.randrange(rows // 4 + 1, rows // 2), time.monotonic()
        run(f"REPLACE INTO t VALUES ({key}, 0, '1', 'small')")
        written.add(key)
        took_s = time.monotonic() - started
        longest_s = max(longest_s, took_s)
        if is_over.wait(max(0, PAUSE_S - took_s)):
            expect(run, "SELECT count(*) FROM t WHERE note = 'small'", len(written))
            return longest_s


def once(port: int, other: int | None, rows: int, name: str, seed: int) -> tuple[float, float]:
    """Gives the seconds of the statement, and of the slowest small write through port `other`."""
    run, is_over, (statement, total) = connect(port), threading.Event(), statements(rows)[name]
    load(run, rows)
    with ThreadPoolExecutor(1) as pool:
        small = pool.submit(write_until, is_over, other, rows, seed) if other else None
        time.sleep(PAUSE_S / 2)
        started = time.monotonic()
        try:
            run(statement)
        finally:
            is_over.set()
        seconds = time.monotonic() - started
        longest_s = small.result() if small else 0
    expect(run, f"SELECT sum(n) FROM t WHERE id < {rows // 2}", total)
    return seconds, longest_s


def starvation(bench: Bench, port: int, second_port: int, rows: int) -> Iterator[Check]:
    def median(name: str, other: int | None) -> tuple[float, float]:
        runs = [once(port, other, rows, name, bench.seed + run) for run in range(bench.repeat)]
        return statistics.median(run[0] for run in runs), max(run[1] for run in runs)

    for name in statements(rows):
        alone_s, _ = median(name, None)
        for place, other in (("one process", port), ("two", second_port)):
            seconds, longest_s = median(name, other)
            detail = f"{number(1000 * seconds)} against {number(1000 * alone_s)} ms"
            detail += f"; slowest small write {number(1000 * longest_s)} ms"
            yield Check(f"{name}, {place}", seconds / alone_s, TARGET, detail)
