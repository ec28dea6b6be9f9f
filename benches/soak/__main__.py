"""Runs a server through three days of a clock that is moved, and measures what expiry costs."""

import subprocess
import sys

import pymysql

from harness.bench import Bench, fraction, make_parser, positive
from harness.failure import Failure
from harness.report import save_json
from soak import days, expiry

NAMES = [*days.PLACES, "expiry"]


def main() -> int:
    parser = make_parser("benches/soak/run", __doc__)
    add = parser.add_argument
    add(
        "names", nargs="+", choices=[*NAMES, "all"], metavar="NAME", help=f"{', '.join(NAMES)}, all"
    )
    add("--seconds", type=positive, default=180, metavar="S", help="for three days (default: 180)")
    add("--scale", type=fraction, default=1.0, metavar="F", help="multiplies sizes (default: 1)")
    flags = parser.parse_args()
    bench = Bench.from_flags(flags)
    for name in [] if flags.generate_only else NAMES if "all" in flags.names else flags.names:
        try:
            if name == "expiry":
                results = expiry.run(bench, flags.scale)
            else:
                results = days.run(bench, name, flags.seconds, flags.scale)
        except (Failure, pymysql.MySQLError, subprocess.TimeoutExpired) as failure:
            print(f"error: {name}: {failure}", file=sys.stderr)
            return 1
        save_json(bench.results / f"soak-{name}.json", results)
    return 0


if __name__ == "__main__":
    sys.exit(main())
