"""Decides who runs when, and keeps the standings."""

import statistics
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from harness import disk
from harness.bench import Bench
from harness.failure import Failure
from harness.report import number, progress
from peers.bucket import Bucket
from peers.engines import ENGINES
from peers.jobs import Load, Upserts
from peers.runners import FrameRunner, PeerRunner, Runner, UpfuseRunner, takes_part
from peers.workloads import Workload

# A peer whose first run is within this factor of the fastest gets as many runs as upfuse.
CONTENTION = 2.0


@dataclass
class Entry:
    """One engine's runs on one workload."""

    load: Load
    runs: list[Upserts] = field(default_factory=list)

    @property
    def batch_ms(self) -> float:
        return statistics.median(1000 * run.seconds / run.batches for run in self.runs)

    @property
    def scan_ms(self) -> float | None:
        scans_s = [run.scan_s for run in self.runs if run.scan_s is not None]
        return 1000 * statistics.median(scans_s) if scans_s else None

    @property
    def requests_per_batch(self) -> float | None:
        counts = [run.requests / run.batches for run in self.runs if run.requests is not None]
        return statistics.median(counts) if counts else None


@dataclass
class Standings:
    workload: Workload
    entries: dict[str, Entry] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def peers(self) -> dict[str, Entry]:
        return {name: entry for name, entry in self.entries.items() if name in ENGINES}

    @property
    def fastest_peer(self) -> str | None:
        return min(self.peers, key=lambda name: self.entries[name].batch_ms, default=None)

    @property
    def pace_s(self) -> float | None:
        return self.entries[self.fastest_peer].batch_ms / 1000 if self.fastest_peer else None

    def stopped_early(self, engine: str) -> bool:
        return self.entries[engine].runs[0].batches < self.workload.plan.files

    def contenders(self) -> list[str]:
        limit_ms = CONTENTION * 1000 * (self.pace_s or 0)
        return [
            name
            for name, entry in self.entries.items()
            if name not in ENGINES or entry.batch_ms <= limit_ms
        ]


def race(
    bench: Bench,
    workloads: Sequence[Workload],
    engines: Sequence[str],
    bucket: Bucket | None,
    frames: str | None,
) -> Iterator[Standings]:
    for source, group in groupby(workloads, lambda workload: workload.shape.source):
        with bench.scratch(f"race-{source}") as folder:
            peers = PeerRunner(bench, disk.empty_folder(folder / "peers"), bucket)
            ours: Runner = UpfuseRunner(bench, folder, bucket)
            if frames:
                ours = peers = FrameRunner(bench, peers.folder, frames)
            for workload in group:
                standings = Standings(workload)
                run_round(standings, engines, ours, peers, may_stop=True)
                contenders = deque(standings.contenders())
                for _ in range(bench.repeat - 1):
                    # Whoever runs first is slower, by up to a third, so another does each time.
                    contenders.rotate(-1)
                    run_round(standings, contenders, ours, peers, may_stop=False)
                yield standings
            disk.remove(peers.folder)


def run_round(
    standings: Standings,
    engines: Sequence[str],
    ours: Runner,
    peers: PeerRunner,
    may_stop: bool,
) -> None:
    """Runs each engine once. One that fails is out of this workload, and the others go on."""
    workload = standings.workload
    files = workload.files(ours.bench.inputs)
    for engine in engines:
        if engine in standings.failures or not takes_part(engine, workload):
            continue
        try:
            if engine in ENGINES:
                pace_s = standings.pace_s if may_stop else None
                load, upserts = peers.run(engine, workload, files, pace_s)
            else:
                load, upserts = ours.run(engine, workload, files)
        except Failure as failure:
            standings.entries.pop(engine, None)
            standings.failures[engine] = str(failure)
            progress(f"{workload.name}, {engine}: FAILED: {failure}")
        else:
            standings.entries.setdefault(engine, Entry(load)).runs.append(upserts)
            batch_ms = number(1000 * upserts.seconds / upserts.batches)
            progress(f"{workload.name}, {engine}: {upserts.batches} x {batch_ms} ms")
