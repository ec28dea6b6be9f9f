"""What a one-row REPLACE of a new process costs on S3 once all history has expired."""

import subprocess
from pathlib import Path

from harness.bench import Bench
from harness.failure import Failure
from harness.report import Check, print_checks, print_table, progress
from soak.places import Place, clean_environment, on_minio

KEYS = 1000
REQUESTS = "SELECT sum(value) FROM system.metrics WHERE metric = 'fuse_storage_s3_requests'"
DELETES = (
    "SELECT coalesce(sum(value), 0) FROM system.metrics"
    " WHERE metric = 'fuse_storage_requests' AND labels LIKE '%delete%'"
)


def sql(bench: Bench, place: Place, statements: list[str]) -> list[float]:
    """Runs them in one process, and gives the one number of each query."""
    command: list[str | Path] = [bench.binary, "sql", place.location, "--format", "csv"]
    done = subprocess.run(
        command,
        input=";\n".join(statements),
        env=clean_environment() | place.variables(),
        capture_output=True,
        text=True,
        timeout=bench.timeout_s,
        check=False,
    )
    if done.returncode != 0:
        raise Failure(f"upfuse ended with status {done.returncode}: {done.stderr[-1000:]}")
    return [float(line) for line in done.stdout.splitlines() if line[:1].isdigit()]


def measure(bench: Bench, writes: int) -> dict[str, float]:
    progress(f"expiry after {writes} writes")
    with bench.scratch("expiry") as scratch, on_minio(scratch) as place:
        history = [f"REPLACE INTO t VALUES ({write % KEYS}, 1)" for write in range(writes)]
        sql(bench, place, ["CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT)", *history])
        upsert = ["REPLACE INTO t VALUES (0, 1)", REQUESTS, DELETES]
        same_day, _ = sql(bench, place, upsert)
        place.set_clock(26 * 3600)
        later, deleted = sql(bench, place, upsert)
        if sql(bench, place, ["SELECT sum(n) FROM t"]) != [min(writes, KEYS)]:
            raise Failure("the table lost rows")
    return {"writes": writes, "same_day": same_day, "a_day_later": later, "deleted": deleted}


def run(bench: Bench, scale: float) -> dict[str, object]:
    small, large = (measure(bench, max(1, round(writes * scale))) for writes in (1000, 10_000))
    header = ["Writes", "Requests on the same day", "A day later", "Files that it deleted"]
    rows = [[f"{value:,.0f}" for value in size.values()] for size in (small, large)]
    print_table("expiry: a one-row REPLACE by a new process, on MinIO", [header, *rows])
    name = "Requests a day later, at ten times the history"
    check = Check.ratio(name, large["a_day_later"], small["a_day_later"], "requests", 1.2)
    print_checks("expiry", [check])
    return {"sizes": [small, large], "checks": [check.as_json()]}
