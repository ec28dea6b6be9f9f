"""Measures writers that get in each other's way, at two sizes, and checks every answer."""

import sys

import pymysql

from harness.bench import Bench, fraction, make_parser, positive
from harness.failure import Failure
from harness.report import Check, print_checks, progress, save_json
from writers import large, small
from writers.server import serving

NAMES = ["transactions", "updates", "starvation"]
SIZES = (500_000, 5_000_000)


def measure(bench: Bench, name: str, rows: int, seconds: float) -> list[Check]:
    with bench.scratch(f"writers-{name}") as scratch, serving(bench, scratch / "db") as port:
        if name == "transactions":
            return list(small.transactions(port, rows, seconds))
        if name == "updates":
            return list(small.updates(port, rows, seconds))
        with serving(bench, scratch / "db") as second_port:
            return list(large.starvation(bench, port, second_port, rows))


def main() -> int:
    parser = make_parser("benches/writers/run", __doc__)
    add = parser.add_argument
    add("names", nargs="+", choices=[*NAMES, "all"], metavar="NAME", help=", ".join(NAMES))
    add("--seconds", type=positive, default=5, metavar="S", help="for each rate (default: 5)")
    add("--scale", type=fraction, default=1.0, metavar="F", help="multiplies sizes (default: 1)")
    flags = parser.parse_args()
    bench = Bench.from_flags(flags)
    for name in [] if flags.generate_only else NAMES if "all" in flags.names else flags.names:
        results = {}
        for rows in (max(1000, round(size * flags.scale)) for size in SIZES):
            progress(f"measuring {name} on {rows:,} rows")
            try:
                checks = measure(bench, name, rows, flags.seconds)
            except (Failure, pymysql.MySQLError) as failure:
                print(f"error: {name}: {failure}", file=sys.stderr)
                return 1
            print_checks(f"{name}, {rows:,} rows", checks)
            results[str(rows)] = [check.as_json() for check in checks]
        save_json(bench.results / f"writers-{name}.json", {"checks_by_rows": results})
    return 0


if __name__ == "__main__":
    sys.exit(main())
