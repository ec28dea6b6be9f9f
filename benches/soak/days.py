"""A server under small and large writes, reads and a mirror, through three days."""

import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pymysql

from harness.bench import Bench
from harness.failure import Failure
from harness.report import Check, number, print_checks, print_table, progress
from mirror.servers import START_TIMEOUT_S, MySql, free_port
from soak.load import MIRRORED_ROWS, SOURCE, Load, Run, connect
from soak.places import Place, in_folder, on_minio, running

PERIODS = 12
PERIOD_HOURS = 6
PERIODS_A_DAY = 24 // PERIOD_HOURS
PLACES = {"folder": (in_folder, 50.0, 1.0), "minio": (on_minio, 8.0, 0.4)}
"""With the small and the large writes of each second."""
LEVEL = ["small write p50 ms", "large write p50 ms", "read p50 ms", "scan p50 ms"]
LEVEL += ["requests a commit", "memory MB", "files", "disk MB"]
Figures = dict[str, float]


def metric(run: Run, name: str) -> float:
    query = f"SELECT coalesce(sum(value), 0) FROM system.metrics WHERE metric = 'fuse_{name}'"
    return float(str(run(query)[0][0]))


def wait_for_mirror(port: int, log: Path) -> Run:
    deadline = time.monotonic() + START_TIMEOUT_S
    while True:
        try:
            run = connect(port)
            run(f"SELECT count(*) FROM {SOURCE}.t")
            return run
        except pymysql.MySQLError:
            if time.monotonic() > deadline:
                raise Failure(f"the server does not start: {log.read_text()[-1000:]}") from None
        time.sleep(0.2)


def resident_mb(process: int) -> float:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith("VmRSS"))


def periods(load: Load, run: Run, place: Place, server: int, seconds: float) -> Iterator[Figures]:
    """Moves the clock on smoothly, and gives the figures of each period."""
    requests = "storage_s3_requests" if place.settings else "storage_requests"
    counters = [requests, "commit_published"]
    start, before = time.monotonic(), [metric(run, name) for name in counters]
    for period in range(1, PERIODS + 1):
        memory = [resident_mb(server)]
        while (share := (time.monotonic() - start) / seconds) < period / PERIODS:
            place.set_clock(share * PERIODS * PERIOD_HOURS * 3600)
            memory.append(resident_mb(server))
            if load.is_over.wait(0.25):
                return
        times, load.times_ms = load.times_ms, {}
        now = [metric(run, name) for name in counters]
        calls, commits = (new - old for new, old in zip(now, before, strict=True))
        before, (files, size) = now, place.size()
        figures: Figures = {"hours": period * PERIOD_HOURS, "commits": commits}
        for name in ("small write", "large write", "read", "scan"):
            samples = sorted(times.get(name, [float("nan")]))
            figures[f"{name} p50 ms"] = statistics.median(samples)
            if name in ("small write", "read"):
                figures[f"{name} p99 ms"] = samples[len(samples) * 99 // 100]
        figures |= {"requests a commit": calls / max(commits, 1)}
        figures |= {"memory MB": statistics.mean(memory), "files": files, "disk MB": size / 1e6}
        yield figures


def measure(bench: Bench, kind: str, seconds: float, scale: float) -> list[Figures]:
    make_place, small_pace, large_pace = PLACES[kind]
    with ExitStack() as stack:
        scratch = stack.enter_context(bench.scratch(f"soak-{kind}"))
        place, source = stack.enter_context(make_place(scratch)), MySql(scratch / "source")
        stack.enter_context(source.running())
        rows = ", ".join(f"({key}, 0)" for key in range(MIRRORED_ROWS))
        table = "CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT)"
        source.recreate(SOURCE, f"{table}; INSERT INTO t VALUES {rows}")
        port, files, log = free_port(), scratch / "files", scratch / "serve.log"
        files.mkdir()
        serve: list[str | Path] = [bench.binary, "serve", place.location, "--files", files]
        serve += ["--mysql", f"127.0.0.1:{port}", "--http", "127.0.0.1:0"]
        serve += ["--mirror", source.url(SOURCE), "--memory-limit", "1GB"]
        server = stack.enter_context(running(serve, log, place.variables()))
        run = wait_for_mirror(port, log)
        updater = stack.enter_context(running(source.client(SOURCE), scratch / "client.log", {}))
        load = Load(port, files, updater, max(100, round(1_000_000 * scale)), bench.seed)
        load.create()
        clients = load.start(small_pace, large_pace)
        try:
            figures = list(periods(load, run, place, server.pid, seconds))
        finally:
            load.is_over.set()
            for client in clients:
                client.join()
        load.check()
        return figures


def run(bench: Bench, kind: str, seconds: float, scale: float) -> dict[str, object]:
    progress(f"three days in {seconds:g} s: {kind}")
    figures = measure(bench, kind, seconds, scale)
    rows = [[number(value) for value in period.values()] for period in figures]
    print_table(f"soak: {kind}", [list(figures[0]), *rows])
    # History gathers for the first day, so only the other two can be level.
    second, third = figures[PERIODS_A_DAY:-PERIODS_A_DAY], figures[-PERIODS_A_DAY:]
    checks = []
    for name in LEVEL:
        late, early = (statistics.mean(period[name] for period in day) for day in (third, second))
        checks.append(Check.ratio(name, late, early, "", 1.25))
    print_checks(f"soak: {kind}, the third day against the second", checks)
    return {"periods": figures, "checks": [check.as_json() for check in checks]}
