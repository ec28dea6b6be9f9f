"""Races upfuse against DuckDB, Lance, delta-rs and Databend, and checks every answer."""

import argparse
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib import metadata

from harness.bench import Bench, make_parser, positive
from harness.report import progress, save_json
from peers.bucket import delayed_bucket
from peers.charts import svg_chart, text_chart
from peers.engines import ENGINES
from peers.race import Standings, race
from peers.runners import STATEMENTS, UPFUSE, can_launch
from peers.summary import as_json, print_summary
from peers.workloads import ROWS_STEP, all_workloads

ALL_ENGINES = [*STATEMENTS, *ENGINES]
MINIO_ENGINES = [UPFUSE, *(name for name, engine in ENGINES.items() if engine.uses_buckets)]
FRAME_ENGINES = [UPFUSE, *(name for name, engine in ENGINES.items() if not engine.launcher)]
ALL_WORKLOADS = [workload.name for workload in all_workloads(ROWS_STEP)]


def some_of(known: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return [name for name in known if name in names]

    return parse


def parse_flags() -> argparse.Namespace:
    parser = make_parser("benches/peers/run", __doc__)
    parser.add_argument(
        "--rows", type=positive, default=10_000_000, metavar="N", help="(default: 10000000)"
    )
    for flag, known in (("--workloads", ALL_WORKLOADS), ("--engines", ALL_ENGINES)):
        text = f"some of {', '.join(known)}"
        parser.add_argument(flag, type=some_of(known), metavar="A,B", help=text)
    way = parser.add_mutually_exclusive_group()
    way.add_argument("--minio", action="store_true", help="on MinIO, behind a delay of 20 ms")
    way.add_argument("--frames", choices=["arrow", "pandas"], help="from frames, in one process")
    flags = parser.parse_args()
    possible = MINIO_ENGINES if flags.minio else FRAME_ENGINES if flags.frames else ALL_ENGINES
    flags.workloads, flags.engines = flags.workloads or ALL_WORKLOADS, flags.engines or possible
    if not set(flags.engines) <= set(possible):
        parser.error(f"this race takes only the engines {', '.join(possible)}")
    if flags.rows % ROWS_STEP:
        parser.error(f"--rows must be a multiple of {ROWS_STEP}")
    for engine in flags.engines:
        if engine in ENGINES and not flags.generate_only and not can_launch(engine):
            launcher = " ".join(ENGINES[engine].launcher)
            parser.error(
                f"{engine} needs `{launcher}`, which fails here; leave it out of --engines"
            )
    return flags


def report(bench: Bench, results: Sequence[Standings], flags: argparse.Namespace) -> None:
    engines, way = flags.engines, "minio" if flags.minio else flags.frames
    print_summary(results, engines, flags.minio)
    print(text_chart(results), end="\n\n", flush=True)
    versions = {
        name: metadata.version(ENGINES[name].package) for name in engines if name in ENGINES
    }
    workloads = [as_json(standings) for standings in results]
    chart = bench.results / (f"race-{way}.svg" if way else "race.svg")
    figures = {"seed": bench.seed, "peers": versions, "workloads": workloads}
    save_json(chart.with_suffix(".json"), figures)
    chart.write_text(svg_chart(results))
    progress(f"wrote {chart}")


def main() -> int:
    flags = parse_flags()
    bench = Bench.from_flags(flags)
    workloads = [each for each in all_workloads(flags.rows) if each.name in flags.workloads]
    for workload in workloads:
        workload.files(bench.inputs)
    if flags.generate_only:
        return 0
    if flags.minio:
        # Every engine waits for the same round trips, so the target is only to lead.
        workloads = [replace(workload, target=1) for workload in workloads]

    if flags.frames:
        sys.path.insert(0, str(bench.package))

    results: list[Standings] = []
    try:
        with ExitStack() as stack:
            bucket = None
            if flags.minio:
                scratch = stack.enter_context(bench.scratch("race-minio"))
                bucket = stack.enter_context(delayed_bucket(scratch))
            for standings in race(bench, workloads, flags.engines, bucket, flags.frames):
                results.append(standings)
    finally:
        # An interrupted race still shows the workloads that it finished.
        if results:
            report(bench, results, flags)

    for standings in results:
        for engine, failure in standings.failures.items():
            print(f"error: {standings.workload.name}, {engine}: {failure}", file=sys.stderr)
    return int(any(standings.failures for standings in results))


if __name__ == "__main__":
    sys.exit(main())
