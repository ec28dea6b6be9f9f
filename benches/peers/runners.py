"""Runs one engine once on one workload, from a freshly loaded table, and checks its answer."""

import pickle
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from harness import disk, upfuse
from harness.bench import Bench
from harness.inputs import Totals
from harness.process import run_process
from harness.shapes import TOTALS_QUERY
from harness.upfuse import Database
from peers.bucket import Bucket
from peers.engines import ENGINES, engine_class, rows_of
from peers.jobs import Job, Load, Outcome, Upserts
from peers.worker import work
from peers.workloads import Files, Workload

UPFUSE, MERGE, APPEND, DELTA = "upfuse", "upfuse-merge", "upfuse-append", "upfuse-delta"
VARIANTS = (MERGE, APPEND, DELTA)
STATEMENTS = {
    UPFUSE: upfuse.replace_from,
    DELTA: upfuse.replace_from,
    MERGE: upfuse.merge_from,
    APPEND: upfuse.insert_from,
}


def takes_part(engine: str, workload: Workload) -> bool:
    """An engine has one way to update some columns, and several to upsert."""
    return not workload.plan.only or engine not in (*VARIANTS, "duckdb-delete-insert")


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

    def __init__(self, bench: Bench, folder: Path, bucket: Bucket | None) -> None:
        self.bench = bench
        self.folder = folder
        self.bucket = bucket
        self.loaded: dict[str, tuple[Database, Load]] = {}

    def run(self, engine: str, workload: Workload, files: Files) -> tuple[Load, Upserts]:
        loaded, load = self._load(workload, files, primary_key=engine != APPEND)
        if self.bucket:
            database = replace(loaded, url=self.bucket.restore(loaded.folder))
        else:
            database = loaded.copy(f"{workload.name}-{engine}")
        if engine == DELTA:
            database.run("publish", ["ALTER TABLE t SET OPTIONS (publish = 'delta')"])
        paths, only = [batch.path for batch in files.batches], workload.plan.only
        statement = partial(upfuse.update_from, columns=only) if only else STATEMENTS[engine]
        statements = [statement(workload.shape, path) for path in paths]
        disk.settle(paths)
        earlier_requests = self.bucket.requests() if self.bucket else 0
        seconds = database.run("batches", statements).seconds
        requests = self.bucket.requests() - earlier_requests if self.bucket else None

        expected = files.batches[-1].after
        if engine == APPEND:
            expected = sum((batch.own for batch in files.batches), files.table.own)
        # First, since any later run of upfuse would bring the log up to date.
        if engine == DELTA:
            check_published(database, expected)
        database.check(expected)
        scan_s = database.scan_seconds(expected) if engine == UPFUSE and not self.bucket else None
        return load, Upserts(seconds, len(paths), scan_s, requests=requests)

    def _load(self, workload: Workload, files: Files, primary_key: bool) -> tuple[Database, Load]:
        shape = workload.shape if primary_key else workload.shape.with_explicit_clustering()
        name = f"loaded-{shape.name}" if primary_key else f"loaded-{shape.name}-no-key"
        if name not in self.loaded:
            database = self.bench.database(self.folder / name)
            finished = database.load(shape, files.table, primary_key=primary_key)
            size = disk.size_bytes(database.folder)
            self.loaded[name] = database, Load(finished.seconds, size, 0, finished.peak_bytes)
        return self.loaded[name]


class PeerRunner:
    """Runs peers on the workloads of one source, each run in a process of its own."""

    def __init__(self, bench: Bench, folder: Path, bucket: Bucket | None) -> None:
        self.bench = bench
        self.folder = folder
        self.bucket = bucket
        self.loads: dict[str, Load] = {}

    def run(
        self, engine: str, workload: Workload, files: Files, pace_s: float | None = None
    ) -> tuple[Load, Upserts]:
        folder = disk.empty_folder(self.folder / "running")
        paths = tuple(batch.path for batch in files.batches)
        job = Job(
            engine, folder, workload.shape, files.table.path, paths, pace_s, workload.plan.only
        )
        if engine_class(engine).reopens:
            load, job = self._load_copy(job)
            upserts = self._work(job).upserts
        else:
            outcome = self._work(job)
            load, upserts = outcome.load, outcome.upserts
        disk.remove(folder)

        assert load and upserts
        for answer in upserts.answers:
            files.batches[upserts.batches - 1].after.check(answer, engine)
        return load, upserts

    def _load_copy(self, job: Job) -> tuple[Load | None, Job]:
        """Gives the job on a loaded table."""
        kind = engine_class(job.engine)
        name = f"{kind.package}-{job.shape.name}" if kind.sorts else kind.package
        original = self.folder / name
        if name not in self.loads:
            load = self._work(replace(job, folder=disk.empty_folder(original), batches=())).load
            assert load
            self.loads[name] = load
        if self.bucket:
            job = replace(job, url=self.bucket.restore(original / "data"), bucket=self.bucket)
        else:
            disk.copy_table(original, job.folder)
        return self.loads[name], replace(job, table=None)

    def _work(self, job: Job) -> Outcome:
        mailbox = self.folder / "job.pickle"
        mailbox.write_bytes(pickle.dumps(job))
        command = [*ENGINES[job.engine].launcher, sys.executable, "-P", "-m", "peers.worker"]
        run_process(job.engine, [*command, mailbox], self.bench.timeout_s)
        outcome: Outcome = pickle.loads(mailbox.read_bytes())
        return outcome


class FrameRunner(PeerRunner):
    """Runs upfuse's package and the peers in this process, on frames of the library `frames`."""

    def __init__(self, bench: Bench, folder: Path, frames: str) -> None:
        super().__init__(bench, folder, None)
        self.frames = frames

    def _work(self, job: Job) -> Outcome:
        engine, outcome = work(replace(job, frames=self.frames))
        engine.close()
        return outcome


Runner = UpfuseRunner | PeerRunner
