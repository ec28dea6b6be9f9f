"""Measures the mirror against its targets, on real servers, and checks every result."""

import sys
from collections.abc import Iterator

from harness.bench import Bench, fraction, make_parser
from harness.failure import Failure
from harness.report import Check, number, print_checks, progress, save_json
from mirror.copying import KEYS, Copying
from mirror.following import following
from mirror.servers import MySql, Postgres, Server

BENCHMARKS = ["copy", "large", "parallel", "lag", "backlog", "coalescing"]
SERVERS: dict[str, type[Server]] = {"mysql": MySql, "postgres": Postgres}


def generate(copying: Copying, server: Server, chosen: list[str]) -> None:
    progress(f"{server.name}: generating what is not there yet")
    if "copy" in chosen:
        copying.orders(server)
    if isinstance(server, MySql) and "large" in chosen:
        copying.large_orders(server)
    if isinstance(server, MySql) and "parallel" in chosen:
        for key in KEYS:
            copying.keyed_orders(server, key)


def measure(copying: Copying, server: Server, chosen: list[str]) -> Iterator[Check]:
    if "copy" in chosen:
        yield from copying.ordinary(server)
    if isinstance(server, MySql) and "large" in chosen:
        yield from copying.large(server)
    if isinstance(server, MySql) and "parallel" in chosen:
        yield from copying.parallel(server)
    if {"lag", "backlog", "coalescing"}.isdisjoint(chosen):
        return
    with following(copying.bench, copying.scale, server) as log:
        runs = {"lag": log.lag, "backlog": log.backlog, "coalescing": log.coalescing}
        for name, run in runs.items():
            if name in chosen:
                yield from run()


def main() -> int:
    parser = make_parser("benches/mirror/run", __doc__)
    add = parser.add_argument
    add("benchmarks", nargs="+", choices=[*BENCHMARKS, "all"])
    add("--scale", type=fraction, default=1.0, metavar="F", help="multiplies sizes (default: 1)")
    add("--source", choices=SERVERS, help="measure only this one (default: both)")
    flags = parser.parse_args()
    chosen = BENCHMARKS if "all" in flags.benchmarks else flags.benchmarks
    bench = Bench.from_flags(flags)
    copying = Copying(bench, flags.scale)
    checks: list[Check] = []
    fault = None
    try:
        for name in [flags.source] if flags.source else SERVERS:
            server = SERVERS[name](bench.work / "inputs" / f"{name}-{copying.rows}")
            with server.running():
                generate(copying, server, chosen)
                for check in () if flags.generate_only else measure(copying, server, chosen):
                    progress(f"{check.name}: {number(check.figure)}{check.unit} ({check.detail})")
                    checks.append(check)
    except Failure as failure:
        fault = str(failure)
        print(f"error: {fault}", file=sys.stderr)
    if not flags.generate_only:
        print_checks("The mirror" + f" (at scale {flags.scale:g})" * (flags.scale != 1), checks)
        results = {"scale": flags.scale, "checks": [check.as_json() for check in checks]}
        save_json(bench.results / "mirror.json", {**results, "failure": fault})
    return 0 if fault is None else 1


if __name__ == "__main__":
    sys.exit(main())
