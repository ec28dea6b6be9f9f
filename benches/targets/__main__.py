"""Measures upfuse against its targets for growth, history and memory, and checks every answer."""

import sys

from harness.bench import Bench, fraction, make_parser
from harness.failure import Failure
from harness.report import Check, print_checks, progress, save_json
from targets.benchmark import Benchmark
from targets.busy import Busy
from targets.commits import LongTransaction, ManyTables, SmallCommits
from targets.history import History
from targets.job import Job
from targets.load_data import LoadData
from targets.loader import Loader
from targets.memory import Memory
from targets.package import Package
from targets.queries import Queries
from targets.scale import Scale
from targets.spark import Spark
from targets.statements import Columns, Lists, NullSafe
from targets.steady import Steady
from targets.values import Values

# The first two run while this process is small: Linux counts its peak in those of its children.
BENCHMARKS: dict[str, type[Benchmark]] = {
    "memory": Memory,
    "queries": Queries,
    "many-tables": ManyTables,
    "long-transaction": LongTransaction,
    "small-commits": SmallCommits,
    "steady": Steady,
    "job": Job,
    "scale": Scale,
    "history": History,
    "loader": Loader,
    "load-data": LoadData,
    "values": Values,
    "lists": Lists,
    "columns": Columns,
    "null-safe": NullSafe,
    "busy": Busy,
    "python": Package,
    "spark": Spark,
}


def run(name: str, benchmark: Benchmark) -> bool:
    """Prints and saves what was measured, also up to a failure. Returns whether there was none."""
    progress(f"measuring {name}")
    checks: list[Check] = []
    fault = None
    with benchmark.bench.scratch(name) as folder:
        try:
            for check in benchmark.measure(folder):
                checks.append(check)
        except Failure as failure:
            fault = str(failure)

    size = "" if benchmark.scale == 1 else f" (at scale {benchmark.scale:g})"
    print_checks(f"{name}: {benchmark.__doc__}{size}", checks)
    print(flush=True)
    if fault:
        print(f"error: {name}: {fault}", file=sys.stderr)
    results = {
        "seed": benchmark.bench.seed,
        "scale": benchmark.scale,
        "checks": [check.as_json() for check in checks],
        "details": benchmark.details,
        "failure": fault,
    }
    save_json(benchmark.bench.results / f"{name}.json", results)
    return fault is None


def main() -> int:
    parser = make_parser("benches/run", __doc__)
    parser.add_argument("benchmarks", nargs="+", choices=[*BENCHMARKS, "all"])
    parser.add_argument(
        "--scale", type=fraction, default=1.0, metavar="F", help="multiplies sizes (default: 1)"
    )
    flags = parser.parse_args()
    bench = Bench.from_flags(flags)
    chosen = {
        name: kind(bench, flags.scale)
        for name, kind in BENCHMARKS.items()
        if name in flags.benchmarks or "all" in flags.benchmarks
    }
    if flags.generate_only:
        return 0
    passed = [run(name, benchmark) for name, benchmark in chosen.items()]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
