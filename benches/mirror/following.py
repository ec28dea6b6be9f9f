"""How fast the log is applied: a backlog, coalesced against row by row, and under a steady load."""

import random
import subprocess
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import quantiles
from threading import Thread

from harness.bench import Bench
from harness.failure import Failure
from harness.report import Check, number, progress
from mirror.copying import speedup
from mirror.replica import Replica, replica
from mirror.servers import Server

TABLE_ROWS = 1_000_000
UPDATES = 1_000_000
CHANGES = 9_737
# Row by row takes minutes, so this share of the changes is timed.
SAMPLED = 1_000
LOAD_SECONDS = 20
CHANGES_PER_SECOND = 5_000
CHANGES_PER_TRANSACTION = 10
IDLE_RUNS = 3
POLL_S = 0.02


@dataclass
class Following:
    """Its benchmarks take turns on one mirror, so the later ones meet a table with masks."""

    bench: Bench
    scale: float
    made: Replica

    def scaled(self, full_size: int) -> int:
        return max(100, round(full_size * self.scale))

    def write(self, sql: str) -> float:
        start = time.perf_counter()
        self.made.server.run(self.made.database, sql)
        return time.perf_counter() - start

    def apply(self, *flags: str) -> float:
        seconds = self.made.catch_up(*flags).seconds
        self.made.check()
        return seconds

    def backlog(self) -> Iterator[Check]:
        updates = self.scaled(UPDATES)
        written_s = self.write(f"CALL scatter(0, {updates}, {self.scaled(TABLE_ROWS)})")
        name = f"{self.made.server.name}: catching up on {updates:,} updates, against writing them"
        yield speedup(name, self.apply(), written_s, 5)

    def coalescing(self) -> Iterator[Check]:
        changes, sampled = self.scaled(CHANGES), self.scaled(SAMPLED)
        seeded = random.Random(self.bench.seed)
        keys = iter(seeded.sample(range(self.scaled(TABLE_ROWS)), 2 * (changes + sampled)))

        def deletes(count: int) -> list[str]:
            return [f"DELETE FROM t WHERE id = {next(keys)};" for _ in range(count)]

        def mix(count: int) -> list[str]:
            """Each key is updated, deleted, inserted and updated, between the changes of others."""
            chosen = [next(keys) for _ in range(count // 4 + 1)]
            update = "UPDATE t SET cents = cents + 1 WHERE id = {};"
            insert = "INSERT INTO t (id, cents) VALUES ({}, 1);"
            steps = {
                key: [update, insert, "DELETE FROM t WHERE id = {};", update] for key in chosen
            }
            order = seeded.sample(4 * chosen, count)
            return [steps[key].pop().format(key) for key in order]

        self.made.server.forget_applied_log(self.made.database, self.apply)
        idle_s = min(self.apply() for _ in range(IDLE_RUNS))
        for kind, statements in (("deletes", deletes), ("interleaved changes", mix)):
            self.write("\n".join(["BEGIN;", *statements(changes), "COMMIT;"]))
            coalesced_s = self.apply()
            self.write("\n".join(statements(sampled)))
            single_s = (self.apply("--batch-size", "1") - idle_s) * changes / sampled
            name = f"{self.made.server.name}: {changes:,} {kind}, coalesced against row by row"
            yield speedup(name, coalesced_s, single_s, 100)

    def lag(self) -> Iterator[Check]:
        """From just before a transaction is sent until another process has read it."""
        made, sent = self.made, list[float]()
        beats, seen = list[int](), list[float]()
        count = self.scaled(LOAD_SECONDS * CHANGES_PER_SECOND // CHANGES_PER_TRANSACTION)
        with background(made.mirror()) as mirror, background(made.sql()) as reader:
            assert reader.stdin and reader.stdout
            load = Thread(target=self.write_steadily, args=(count, sent))
            deadline = time.monotonic() + self.bench.timeout_s
            self.write("UPDATE beat SET n = 0")
            while not beats or beats[-1] < count:
                if mirror.poll() is not None or time.monotonic() > deadline:
                    raise Failure("the mirror stopped under the steady load")
                print(f"SELECT n FROM {made.name}.beat;", file=reader.stdin, flush=True)
                reader.stdout.readline()
                beats.append(int(reader.stdout.readline()))
                seen.append(time.perf_counter())
                if beats[-1] == 0 and load.ident is None:
                    load.start()
                time.sleep(POLL_S)
            load.join()
        made.check()
        lags = [seen[bisect_left(beats, beat)] - at for beat, at in enumerate(sent, start=1)]
        rate = CHANGES_PER_TRANSACTION * count / (sent[-1] - sent[0])
        percentiles = quantiles(lags, n=100, method="inclusive")
        detail = f"median {number(percentiles[49])} s, worst {number(max(lags))} s"
        name = f"{made.server.name}: p99 of the lag at {number(round(rate, -1))} changes a second"
        yield Check(name, percentiles[98], 1, detail, unit=" s")

    def write_steadily(self, count: int, sent: list[float]) -> None:
        seeded, rows = random.Random(self.bench.seed), self.scaled(TABLE_ROWS)
        with background(self.made.server.client(self.made.database)) as writer:
            assert writer.stdin
            start = time.perf_counter()
            for beat in range(1, count + 1):
                due = start + beat * CHANGES_PER_TRANSACTION / CHANGES_PER_SECOND
                time.sleep(max(0, due - time.perf_counter()))
                keys = ", ".join(map(str, seeded.sample(range(rows), CHANGES_PER_TRANSACTION - 1)))
                sent.append(time.perf_counter())
                print(
                    f"BEGIN; UPDATE t SET cents = cents + 1 WHERE id IN ({keys});",
                    f"UPDATE beat SET n = {beat}; COMMIT;",
                    file=writer.stdin,
                    flush=True,
                )
            writer.stdin.close()
            writer.wait()


@contextmanager
def following(bench: Bench, scale: float, server: Server) -> Iterator[Following]:
    progress(f"{server.name}: making a table to change")
    server.recreate("busy", server.orders(max(100, round(TABLE_ROWS * scale))))
    server.run("busy", "CREATE TABLE beat (id INT PRIMARY KEY, n INT);")
    server.run("busy", "INSERT INTO beat VALUES (1, -1);")
    server.run("busy", server.updater())
    with replica(bench, server, "busy") as made:
        made.catch_up()
        yield Following(bench, scale, made)


@contextmanager
def background(command: list[str | Path]) -> Iterator[subprocess.Popen[str]]:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
