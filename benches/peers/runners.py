"""Runs one engine once on one workload, from a freshly loaded table, and checks its answer."""

import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from harness import disk, upfuse
from harness.bench import Bench
from harness.inputs import Totals
from harness.process import run_process
from harness.shapes import TOTALS_QUERY
from harness.upfuse import Database
from peers.engines import ENGINES, rows_of
from peers.jobs import Job, Load, Outcome, Upserts
from peers.workloads import Files, Workload

UPFUSE, MERGE, APPEND, DELTA = "upfuse", "upfuse-merge", "upfuse-append", "upfuse-delta"
VARIANTS = (MERGE, APPEND, DELTA)
STATEMENTS = {
    UPFUSE: upfuse.replace_from,
    DELTA: upfuse.replace_from,
    MERGE: upfuse.merge_from,
    APPEND: upfuse.insert_from,
}


def can_launch(engine: str) -> bool:
    command = [*ENGINES[engine].launcher, "true"]
    try:
        return subprocess.run(command, capture_output=True, check=False).returncode == 0
    except FileNotFoundError:
        return False


def check_published(database: Database, expected: Totals) -> None:
    """Reads the table through its Delta log, so that a lagging log cannot pass as quick."""
    import deltalake

    [log] = database.folder.glob("tables/*/_delta_log")
    query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(log.parent))
    rows = rows_of(pa.table(query.execute(TOTALS_QUERY).read_all()))
    expected.check(upfuse.totals_of(rows), f"the Delta log of {database.folder.name}")


class UpfuseRunner:
    """Loads each shape once, and times a process that writes all batches to a copy of it."""

    def __init__(self, bench: Bench, folder: Path) -> None:
        self.bench = bench
        self.folder = folder
        self.loaded: dict[str, tuple[Database, Load]] = {}

    def run(self, engine: str, workload: Workload, files: Files) -> tuple[Load, Upserts]:
        loaded, load = self._load(workload, files, primary_key=engine != APPEND)
        database = loaded.copy(f"{workload.name}-{engine}")
        if engine == DELTA:
            database.run("publish", ["ALTER TABLE t SET OPTIONS (publish = 'delta')"])
        paths = [batch.path for batch in files.batches]
        statements = [STATEMENTS[engine](workload.shape, path) for path in paths]
        disk.settle(paths)
        seconds = database.run("batches", statements).seconds

        expected = files.batches[-1].after
        if engine == APPEND:
            expected = sum((batch.own for batch in files.batches), files.table.own)
        # First, since any later run of upfuse would bring the log up to date.
        if engine == DELTA:
            check_published(database, expected)
        database.check(expected)
        scan_s = database.scan_seconds(expected) if engine == UPFUSE else None
        return load, Upserts(seconds, len(paths), scan_s)

    def _load(self, workload: Workload, files: Files, primary_key: bool) -> tuple[Database, Load]:
        shape = workload.shape if primary_key else workload.shape.with_explicit_clustering()
        name = f"loaded-{shape.name}" if primary_key else f"loaded-{shape.name}-no-key"
        if name not in self.loaded:
            database = self.bench.database(self.folder / name)
            seconds = database.load(shape, files.table, primary_key=primary_key).seconds
            self.loaded[name] = database, Load(seconds, disk.size_bytes(database.folder))
        return self.loaded[name]


class PeerRunner:
    """Runs peers on the workloads of one source, each run in a process of its own."""

    def __init__(self, bench: Bench, folder: Path) -> None:
        self.bench = bench
        self.folder = folder
        self.loads: dict[str, Load] = {}

    def run(
        self, engine: str, workload: Workload, files: Files, pace_s: float | None
    ) -> tuple[Load, Upserts]:
        folder = disk.empty_folder(self.folder / "running")
        paths = tuple(batch.path for batch in files.batches)
        job = Job(engine, folder, workload.shape, files.table.path, paths, pace_s)
        if ENGINES[engine].reopens:
            load = self._load_copy(job)
            upserts = self._work(replace(job, table=None)).upserts
        else:
            outcome = self._work(job)
            load, upserts = outcome.load, outcome.upserts
        disk.remove(folder)

        assert load and upserts
        for answer in upserts.answers:
            files.batches[upserts.batches - 1].after.check(answer, engine)
        return load, upserts

    def _load_copy(self, job: Job) -> Load | None:
        """Fills the job's folder. These peers store a source the same way whatever its key."""
        package = ENGINES[job.engine].package
        original = self.folder / package
        if package not in self.loads:
            load = self._work(replace(job, folder=disk.empty_folder(original), batches=())).load
            assert load
            self.loads[package] = load
        disk.copy_table(original, job.folder)
        return self.loads[package]

    def _work(self, job: Job) -> Outcome:
        mailbox = self.folder / "job.pickle"
        mailbox.write_bytes(pickle.dumps(job))
        command = [*ENGINES[job.engine].launcher, sys.executable, "-P", "-m", "peers.worker"]
        run_process(job.engine, [*command, mailbox], self.bench.timeout_s)
        outcome: Outcome = pickle.loads(mailbox.read_bytes())
        return outcome
