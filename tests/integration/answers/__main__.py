"""Compares upfuse with MySQL and DuckDB, and prints the differences."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from . import forms
from .allowed import ALLOWED
from .engines import Embedded, started
from .report import Report
from .selection import EFFORTS, Selection, compare

TOPICS = [*forms.topics(), "queries", "statements"]
DEFAULT_SEEDS = "0..3"


def seed_range(text: str) -> range:
    start, _, end = text.partition("..")
    return range(int(start), int(end or int(start) + 1))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="answers", description=__doc__)
    add = parser.add_argument
    add("--binary", type=Path, required=True, help="the upfuse command to test")
    add("--mysql", required=True, help="port or socket of a scratch server, open to root")
    add("--topic", nargs="+", choices=TOPICS, default=TOPICS, metavar="T", help=", ".join(TOPICS))
    add("--match", default="", help="a regex for the expressions, queries or names of scripts")
    add("--effort", choices=EFFORTS, default="default", help="how many types and literals to try")
    seeds = os.environ.get("UPFUSE_TEST_SEED", DEFAULT_SEEDS)
    add("--seeds", type=seed_range, default=seeds, help="of random queries, as 17 or 0..500")
    add("--examples", type=int, default=2, help="how many to print for each group")
    add("--jobs", type=int, default=2, help="how many processes to run")
    return parser.parse_args()


def work(arguments: argparse.Namespace, share: int) -> Report:
    """Runs one process's share of the jobs, on engines of its own."""
    selection = Selection(
        arguments.topic, arguments.match, EFFORTS[arguments.effort], arguments.seeds
    )
    with started(arguments.binary, arguments.mysql) as engines:
        return compare(engines, selection.jobs()[share :: arguments.jobs], selection.effort)


def gaps(arguments: argparse.Namespace, report: Report) -> Iterator[str]:
    """What would let a fault escape the comparison."""
    if not report.compared:
        yield "nothing was selected"
    for title, answered in sorted(report.answered.items()):
        if not answered:
            yield f"upfuse never answers {title}"
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Embedded(arguments.binary, Path(folder))) as shell,
    ):
        names = [row[0].text for row in shell.require("SHOW FUNCTIONS").rows if row[0]]
    if missing := forms.unaccounted(names):
        yield f"no expression under forms/ calls {', '.join(missing)}"
    if arguments.topic == TOPICS and not arguments.match and arguments.effort != "quick":
        for entry in ALLOWED:
            if not report.allowed[entry.kind]:
                yield f"allowed.py lists a kind that no longer occurs: {entry.kind}"


def main() -> int:
    arguments = parse_arguments()
    report = Report()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for part in pool.map(partial(work, arguments), range(arguments.jobs)):
            report.merge(part)
    report.print(arguments.examples)
    found = list(gaps(arguments, report))
    for gap in found:
        print(gap)
    return 1 if report.groups or found else 0


if __name__ == "__main__":
    sys.exit(main())
