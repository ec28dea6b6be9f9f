"""Compares upfuse with MySQL and DuckDB, and prints the differences."""

import argparse
import os
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from . import batches, forms, queries, scripts
from .allowed import ALLOWED
from .domains import SUMMER_TIME, UTC
from .engines import DuckDb, Embedded, Engines, MySql, Wire
from .forms import Effort, Probe, Table
from .report import Report
from .scripts import Script

EFFORTS = {
    "quick": Effort(foreign=0, literals=0.3, failing=1),
    "default": Effort(foreign=0.03, literals=0.5, failing=2),
    "more": Effort(foreign=0.3, literals=3, failing=6),
    "all": Effort(foreign=1, literals=8, failing=forms.MOST_ROWS),
}
DEFAULT_SEEDS = "10"

Job = list[Probe] | Script


def parse_arguments() -> argparse.Namespace:
    topics = [*forms.topics(), "queries", "statements"]
    parser = argparse.ArgumentParser(prog="answers", description=__doc__)
    add = parser.add_argument
    add("--binary", type=Path, required=True, help="the upfuse command to test")
    add("--mysql", required=True, help="port or socket of a scratch server, open to root")
    add("--topic", nargs="+", choices=topics, default=topics, metavar="TOPIC", help=str(topics))
    add("--match", default="", help="a regex for the expressions, statements or script names")
    add("--effort", choices=EFFORTS, default="default", help="how many types and literals to try")
    seeds = os.environ.get("UPFUSE_TEST_SEEDS", DEFAULT_SEEDS)
    add("--seeds", default=seeds, help="of random queries: a count, or a range such as 17..18")
    add("--examples", type=int, default=2, help="how many to print for each group")
    add("--jobs", type=int, default=2, help="how many processes to run")
    arguments = parser.parse_args()
    is_selection = arguments.topic != topics or arguments.match or arguments.effort == "quick"
    arguments.is_whole = not is_selection
    return arguments


def jobs(arguments: argparse.Namespace) -> Iterator[Job]:
    wanted = re.compile(arguments.match, re.IGNORECASE).search
    tables: dict[Table, list[Probe]] = defaultdict(list)
    for topic in sorted(set(arguments.topic) & set(forms.topics())):
        for form in forms.forms(topic):
            if wanted(form.sql):
                for probe in forms.probes(topic, form, EFFORTS[arguments.effort]):
                    tables[probe.table].append(probe)
    yield from sorted(tables.values(), key=len, reverse=True)
    start, _, end = arguments.seeds.rpartition("..")
    for script in [*scripts.scripts(), *map(queries.script, range(int(start or 0), int(end)))]:
        steps = tuple(
            step
            for step in script.steps
            if wanted(script.title) or wanted(step.sql) or not scripts.QUERY.match(step.sql)
        )
        if script.topic in arguments.topic and any(scripts.QUERY.match(s.sql) for s in steps):
            yield replace(script, steps=steps)


def work(arguments: argparse.Namespace, share: int) -> Report:
    """Runs every `arguments.jobs`-th job, on engines of its own."""
    report = Report()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        engines = Engines(
            stack.enter_context(closing(MySql(arguments.mysql, f"answers_{os.getpid()}"))),
            stack.enter_context(closing(DuckDb())),
            stack.enter_context(closing(Embedded(arguments.binary, folder / "embedded"))),
            stack.enter_context(closing(Wire(arguments.binary, folder / "wire"))),
        )
        for engine in engines:
            engine.reset(UTC)
        for job in list(jobs(arguments))[share :: arguments.jobs]:
            for case in (
                scripts.cases(engines, job)
                if isinstance(job, Script)
                else batches.cases(engines, job, EFFORTS[arguments.effort])
            ):
                report.add(case)
    return report


def gaps(arguments: argparse.Namespace, report: Report) -> Iterator[str]:
    """What would let a fault escape the comparison."""
    for title, answered in sorted(report.answered.items()):
        if not answered:
            yield f"upfuse never answers {title}"
    if not arguments.is_whole:
        return
    with tempfile.TemporaryDirectory() as folder:
        with closing(Embedded(arguments.binary, Path(folder))) as shell:
            names = [row[0].text for row in shell.require("SHOW FUNCTIONS").rows if row[0]]
    if missing := forms.unaccounted(names):
        yield f"no expression under forms/ calls {', '.join(missing)}"
    for entry in ALLOWED:
        if not report.allowed[entry.kind]:
            yield f"allowed.py lists a kind that no longer occurs: {entry.kind}"


def main() -> int:
    arguments = parse_arguments()
    with closing(MySql(arguments.mysql, f"answers_{os.getpid()}")) as mysql:
        mysql.install_zone(UTC)
        mysql.install_zone(SUMMER_TIME)
    report = Report()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for part in pool.map(work, [arguments] * arguments.jobs, range(arguments.jobs)):
            report.merge(part)
    report.print(arguments.examples)
    found = list(gaps(arguments, report))
    print(*found, sep="\n")
    return 1 if report.groups or found or not report.compared else 0


if __name__ == "__main__":
    sys.exit(main())
