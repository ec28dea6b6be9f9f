"""Turns the standings into tables, checks against the targets, and JSON."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace

from harness.report import Check, number, print_checks, print_table
from peers.race import Entry, Standings
from peers.runners import APPEND, DELTA, MERGE, UPFUSE, VARIANTS

Figure = Callable[[Entry], float | None]


def load_s(entry: Entry) -> float:
    return entry.load.seconds


def size_mb(entry: Entry) -> float:
    return entry.load.size_bytes / 1e6


def peak_mb(entry: Entry) -> float | None:
    return entry.load.peak_bytes and entry.load.peak_bytes / 1e6


def speedup(standings: Standings) -> Check | None:
    ours, peer = standings.entries.get(UPFUSE), standings.fastest_peer
    if not ours or not peer:
        return None
    peer_ms = standings.entries[peer].batch_ms
    detail = f"{number(ours.batch_ms)} against {number(peer_ms)} ms, {peer}"
    workload = standings.workload
    return Check(workload.name, peer_ms / ours.batch_ms, workload.target, detail, at_least=True)


def checks_of(standings: Standings) -> Iterator[tuple[str, Check]]:
    """Each check that the engines which ran allow, with the title of its table."""
    entries, name = standings.entries, standings.workload.name
    if not (ours := entries.get(UPFUSE)):
        return
    if check := speedup(standings):
        yield "Upsert speed over that of the fastest peer", check
    if append := entries.get(APPEND):
        check = Check.ratio(name, ours.batch_ms, append.batch_ms, "ms", 2)
        yield "REPLACE against a plain append", check
    if merge := entries.get(MERGE):
        yield "MERGE against REPLACE", Check.ratio(name, merge.batch_ms, ours.batch_ms, "ms", 2)
    if delta := entries.get(DELTA):
        check = Check.ratio(name, delta.batch_ms, ours.batch_ms, "ms", 1.2)
        yield "REPLACE with a Delta log against without", check
    if ours.requests_per_batch is not None:
        return
    if peak := peak_mb(ours):
        yield "Peak memory of the load", Check(name, peak, 1000, "resident", unit=" MB")
    for title, figure, unit, target in (
        ("Load time", load_s, "s", 1.5),
        ("Table size", size_mb, "MB", 1),
    ):
        if figures := [(figure(entry), peer) for peer, entry in standings.peers.items()]:
            best, peer = min(figures)
            check = Check.ratio(name, figure(ours), best, unit, target)
            yield f"{title} against the best peer", replace(check, detail=f"{check.detail}, {peer}")
    # A table that lacks some of the batches is quicker to scan.
    ducks = [peer for peer in entries if "duckdb" in peer and not standings.stopped_early(peer)]
    if (
        duckdb_ms := min((entries[peer].scan_ms or 0 for peer in ducks), default=0)
    ) and ours.scan_ms:
        yield "Scan against DuckDB", Check.ratio(name, ours.scan_ms, duckdb_ms, "ms", 1.75)


def grouped_checks(results: Sequence[Standings]) -> dict[str, list[Check]]:
    groups: dict[str, list[Check]] = {}
    for standings in results:
        for title, check in checks_of(standings):
            groups.setdefault(title, []).append(check)
    return groups


def print_figures(
    title: str, results: Sequence[Standings], engines: Sequence[str], figure: Figure, mark: bool
) -> None:
    def cell(standings: Standings, engine: str) -> str:
        if not (entry := standings.entries.get(engine)):
            return "FAILED" if engine in standings.failures else ""
        text = "" if (value := figure(entry)) is None else number(value)
        if mark and standings.stopped_early(engine):
            return f"({entry.runs[0].batches}/{standings.workload.plan.files}) {text}"
        return text

    rows = [[each.workload.name, *(cell(each, engine) for engine in engines)] for each in results]
    if engines:
        print_table(title, [["Workload", *engines], *rows])


def print_summary(results: Sequence[Standings], engines: Sequence[str], on_minio: bool) -> None:
    title = "Milliseconds per batch; (1/5) marks a peer that was stopped after 1 of 5 batches"
    print_figures(title, results, engines, lambda entry: entry.batch_ms, mark=True)
    engines = [engine for engine in engines if engine not in VARIANTS]
    if on_minio:
        title = "Requests per commit"
        print_figures(title, results, engines, lambda entry: entry.requests_per_batch, mark=True)
    else:
        print_figures("Seconds to load", results, engines, load_s, mark=False)
        print_figures("Megabytes after the load", results, engines, size_mb, mark=False)
        title = "Milliseconds to scan"
        print_figures(title, results, engines, lambda entry: entry.scan_ms, mark=True)
    for title, checks in grouped_checks(results).items():
        print_checks(title, checks)


def as_json(standings: Standings) -> dict[str, object]:
    workload = standings.workload
    engines = {
        name: {
            "batch_ms": entry.batch_ms,
            "scan_ms": entry.scan_ms,
            "requests_per_batch": entry.requests_per_batch,
            "stopped_early": standings.stopped_early(name),
            **asdict(entry),
        }
        for name, entry in standings.entries.items()
    }
    return {
        "name": workload.name,
        "rows": workload.rows,
        "batches": workload.plan.files,
        "batch_rows": workload.plan.rows,
        "engines": engines,
        "failures": standings.failures,
        "checks": {title: check.as_json() for title, check in checks_of(standings)},
    }
