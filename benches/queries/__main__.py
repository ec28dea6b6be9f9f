"""Times suites of queries through the server against DuckDB, and checks every answer."""

import argparse
import statistics
import sys
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

from harness.bench import Bench, make_parser, positive
from harness.failure import Failure
from harness.report import Check, number, print_checks, print_table, progress, save_json
from harness.upfuse import REPOSITORY
from queries.engines import Duckdb, load, measure_upfuse, upfuse_client
from queries.suites import NAMES, Suite, make_suite


@dataclass(frozen=True)
class Timing:
    upfuse_ms: float
    duckdb_ms: float

    @property
    def ratio(self) -> float:
        return self.upfuse_ms / self.duckdb_ms


def parse_flags() -> argparse.Namespace:
    parser = make_parser("benches/queries/run", __doc__)
    add = parser.add_argument
    add("suites", nargs="+", choices=[*NAMES, "all"], metavar="SUITE", help=", ".join(NAMES))
    add("--only", type=lambda text: text.split(","), metavar="A,B", help="run only these queries")
    add("--skip", type=lambda text: text.split(","), default=[], metavar="A,B", help="leave out")
    add("--limit", type=positive, default=20, metavar="S", help="per query (default: 20)")
    add("--databases", type=Path, metavar="DIR", help="load once into DIR, and use that again")
    add("--stored", action="store_true", help="use DuckDB's answers and times of an earlier run")
    add(
        "--tpcds",
        type=Path,
        default=REPOSITORY.parent / "shared/tpcds",
        metavar="DIR",
        help="holds the TPC-DS queries as qN.sql (default: ../shared/tpcds)",
    )
    flags = parser.parse_args()
    if flags.stored and not flags.databases:
        parser.error("--stored needs --databases")
    return flags


def measure(bench: Bench, suite: Suite, folder: Path, flags: argparse.Namespace) -> bool:
    """Prints and saves the figures. Returns whether every query gave the right answer in time."""
    if unknown := set(flags.only or []) - set(suite.queries):
        raise Failure(f"no query {min(unknown)}; there are {', '.join(suite.queries)}")
    load(bench, suite, folder)
    progress(f"measuring {suite.name}")
    duckdb = Duckdb(folder, bench.repeat, flags.limit)
    timings, faults = {}, {}
    with upfuse_client(bench, folder, flags.limit) as client:
        for name in (name for name in flags.only or suite.queries if name not in flags.skip):
            sql = suite.queries[name]
            try:
                expected = (flags.stored and duckdb.stored.get(sql)) or duckdb.measure(sql)
                upfuse_ms = measure_upfuse(client, sql, expected, bench.repeat)
                timings[name] = Timing(upfuse_ms, expected.milliseconds)
            except Failure as failure:
                faults[name] = str(failure)

    title = f"{suite.name}, milliseconds"
    if flags.stored:
        title += ". DuckDB's times are from an earlier run: do not publish these figures"
    checks = report(title, suite, timings, list(faults))
    for name, fault in faults.items():
        print(f"error: {suite.name} {name}: {fault}", file=sys.stderr)
    results = {
        "queries": {name: asdict(timing) for name, timing in timings.items()},
        "checks": [check.as_json() for check in checks],
        "failures": faults,
        "stored_duckdb_times": flags.stored,
    }
    save_json(bench.results / f"queries-{suite.name}.json", results)
    return not faults


def report(title: str, suite: Suite, timings: dict[str, Timing], failed: list[str]) -> list[Check]:
    def row(name: str, timing: Timing) -> list[str]:
        return [name, *map(number, (timing.upfuse_ms, timing.duckdb_ms, timing.ratio))]

    rows = [row(name, timing) for name, timing in timings.items()]
    rows += [[name, "FAILED", "", ""] for name in failed]
    checks = []
    if timings:
        ours, theirs = zip(*((t.upfuse_ms, t.duckdb_ms) for t in timings.values()), strict=True)
        mean = statistics.geometric_mean
        summary = {
            "Total": Timing(sum(ours), sum(theirs)),
            "Geometric mean": Timing(mean(ours), mean(theirs)),
        }
        worst = max(timings, key=lambda name: timings[name].ratio)
        rows += [row(name, timing) for name, timing in summary.items()]
        rows.append(row(f"Worst: {worst}", timings[worst]))
        summary["Worst"] = timings[worst]
        # A target is for the whole suite.
        if len(timings) == len(suite.queries):
            checks = [
                Check.ratio(name, summary[name].upfuse_ms, summary[name].duckdb_ms, "ms", target)
                for name, target in suite.targets.items()
            ]
    print_table(title, [["Query", "upfuse", "DuckDB", "Ratio"], *rows])
    print_checks(f"{suite.name} against its targets", checks)
    return checks


def main() -> int:
    flags = parse_flags()
    bench = Bench.from_flags(flags)
    passed = True
    for name in NAMES if "all" in flags.suites else flags.suites:
        try:
            suite = make_suite(name, bench.inputs, flags.tpcds)
            if flags.generate_only:
                continue
            kept = flags.databases and nullcontext(flags.databases / name)
            with kept or bench.scratch(f"queries-{name}") as folder:
                passed &= measure(bench, suite, folder, flags)
        except Failure as failure:
            print(f"error: {name}: {failure}", file=sys.stderr)
            passed = False
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
