"""Does a `Job`. As a process, it reads one from a file and leaves the `Outcome` there."""

import os
import pickle
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from harness import disk
from harness.rows import RowMaker
from harness.shapes import SCAN_QUERY, TOTALS_QUERY
from harness.upfuse import SCAN_RUNS, totals_of
from peers.engines import Engine, Source, engine_class
from peers.jobs import Job, Load, Outcome, Upserts


def warm_up_library(job: Job) -> None:
    """Loads and upserts a tiny table, so that no timing pays for lazy imports or thread pools."""
    folder = disk.empty_folder(job.folder / "rehearsal")
    path = folder / "rows.parquet"
    rows = RowMaker(job.shape, 100, seed=1).table(np.arange(100), version=0)
    pq.write_table(rows, path)
    engine = engine_class(job.engine)(folder, job.shape)
    engine.load(path)
    engine.warm_up()
    if job.only:
        pq.write_table(rows.select([*job.shape.key, *job.only]), path)
    writer(engine, job)(source_of(job, path))
    engine.close()


def source_of(job: Job, path: Path) -> Source:
    if not job.frames:
        return path
    table = pq.read_table(path)
    return table.to_pandas() if job.frames == "pandas" else table


def writer(engine: Engine, job: Job) -> Callable[[Source], None]:
    return partial(engine.update, columns=job.only) if job.only else engine.upsert


def entries(folder: Path) -> set[Path]:
    return {folder, *folder.rglob("*")} if folder.exists() else set()


def timed_commit(
    engine: Engine, write: Callable[[Source], None], source: Source
) -> tuple[float, float]:
    """The seconds until a write is on disk, and the part spent on syncs done for the peer."""
    before = entries(engine.data)
    start = time.perf_counter()
    write(source)
    write_s = time.perf_counter() - start
    if engine.syncs:
        return write_s, 0.0

    created = entries(engine.data) - before
    start = time.perf_counter()
    for entry in created | {entry.parent for entry in created}:
        descriptor = os.open(entry, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
    sync_s = time.perf_counter() - start
    return write_s + sync_s, sync_s


def run_load(engine: Engine, path: Path) -> Load:
    disk.settle([path])
    seconds, sync_s = timed_commit(engine, engine.load, path)
    return Load(seconds, disk.size_bytes(engine.data), sync_s)


def run_upserts(engine: Engine, job: Job) -> Upserts:
    engine.warm_up()
    disk.settle(job.batches)
    total_s = total_sync_s = 0.0
    done, earlier_requests = 0, job.bucket.requests() if job.bucket else 0
    # All frames are read first, so that no engine gets a pause for its work in the background.
    for source in [source_of(job, path) for path in job.batches]:
        seconds, sync_s = timed_commit(engine, writer(engine, job), source)
        total_s += seconds
        total_sync_s += sync_s
        done += 1
        if job.is_hopeless(total_s, done):
            break

    if job.bucket:
        requests = job.bucket.requests() - earlier_requests
        answer = totals_of(engine.query(TOTALS_QUERY))
        return Upserts(total_s, done, None, answers=(answer,), requests=requests)
    scans_s = []
    for _ in range(SCAN_RUNS):
        start = time.perf_counter()
        groups = engine.query(SCAN_QUERY)
        scans_s.append(time.perf_counter() - start)
    answers = (totals_of(engine.query(TOTALS_QUERY)), totals_of(groups))
    return Upserts(total_s, done, min(scans_s), total_sync_s, answers)


def work(job: Job) -> tuple[Engine, Outcome]:
    """Leaves the engine open."""
    kind = engine_class(job.engine)
    # A peer that cannot reopen a table is warmed by its load.
    if kind.reopens:
        warm_up_library(job)
    engine = kind(job.folder, job.shape, job.url)
    load = run_load(engine, job.table) if job.table else None
    return engine, Outcome(load, run_upserts(engine, job) if job.batches else None)


def main() -> None:
    mailbox = Path(sys.argv[1])
    job: Job = pickle.loads(mailbox.read_bytes())
    os.chdir(job.folder)
    _engine, outcome = work(job)
    mailbox.write_bytes(pickle.dumps(outcome))
    # The table is checked and about to be deleted, so a peer's checkpoint at exit is wasted time.
    os._exit(0)


if __name__ == "__main__":
    main()
