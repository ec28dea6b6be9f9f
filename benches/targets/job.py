"""The whole job of keeping a table current and querying it, against DuckDB."""

import time
from collections.abc import Iterator
from pathlib import Path

from harness import disk, upfuse
from harness.failure import Failure
from harness.report import Check, number, print_table, progress
from harness.shapes import SERIAL, TOTALS_QUERY
from peers.engines import DuckDbDeleteInsert, Rows
from queries.answers import difference
from queries.client import Client
from queries.everyday import QUERIES
from queries.suites import is_ordered
from targets.benchmark import Benchmark
from targets.steady import scattered_updates
from writers.server import serving

ROUNDS = 100
ROUND_QUERIES = ("group-text", "filter", "top-number")
STEPS = ("upsert", *ROUND_QUERIES)

Times = dict[str, float]
"""The seconds that each step takes in all rounds together."""


class Job(Benchmark):
    """100 rounds of an upsert of 1% and three everyday queries, against DuckDB"""

    def generate(self) -> None:
        self.table, batches = scattered_updates(self)
        self.batches = batches[:ROUNDS]

    def measure(self, folder: Path) -> Iterator[Check]:
        theirs, answers = self.run_duckdb(disk.empty_folder(folder / "duckdb"))
        progress(f"DuckDB took {number(sum(theirs.values()))} s")
        ours = self.run_upfuse(folder / "upfuse", answers)
        self.details.update(upfuse_s=ours, duckdb_s=theirs)
        rows = [
            [step, *(number(1000 * times[step] / ROUNDS) for times in (ours, theirs))]
            for step in STEPS
        ]
        print_table("Mean milliseconds", [["Step", "upfuse", "DuckDB"], *rows])
        ours_s, theirs_s = sum(ours.values()), sum(theirs.values())
        detail = f"{number(ours_s)} against {number(theirs_s)} s"
        yield Check("Speed over DuckDB's", theirs_s / ours_s, 2, detail, at_least=True)

    def run_duckdb(self, folder: Path) -> tuple[Times, list[Rows]]:
        engine = DuckDbDeleteInsert(folder, SERIAL)
        engine.load(self.table.path)
        for name in ROUND_QUERIES:
            engine.query(QUERIES[name])
        disk.settle(batch.path for batch in self.batches)
        times, answers = dict.fromkeys(STEPS, 0.0), []
        for batch in self.batches:
            for step in STEPS:
                start = time.perf_counter()
                if step in ROUND_QUERIES:
                    answers.append(engine.query(QUERIES[step]))
                else:
                    engine.upsert(batch.path)
                times[step] += time.perf_counter() - start
        self.batches[-1].after.check(upfuse.totals_of(engine.query(TOTALS_QUERY)), "DuckDB")
        engine.connection.close()
        return times, answers

    def run_upfuse(self, folder: Path, answers: list[Rows]) -> Times:
        database = self.bench.database(folder)
        database.load(SERIAL, self.table)
        times, found = dict.fromkeys(STEPS, 0.0), []
        with serving(self.bench, folder, "--files", self.batches[0].path.parent) as port:
            client = Client(port)
            for name in ROUND_QUERIES:
                client.ask(QUERIES[name])
            disk.settle(batch.path for batch in self.batches)
            # The answers are compared afterwards, since upkeep would go on in any pause.
            for batch in self.batches:
                times["upsert"] += client.ask(upfuse.replace_from(SERIAL, batch.path))[0] / 1000
                for name in ROUND_QUERIES:
                    milliseconds, rows = client.ask(QUERIES[name])
                    times[name] += milliseconds / 1000
                    found.append((name, rows))
        for index, ((name, rows), expected) in enumerate(zip(found, answers, strict=True)):
            if fault := difference(rows, expected, ordered=is_ordered(QUERIES[name])):
                place = f"{name} in round {index // len(ROUND_QUERIES) + 1}"
                raise Failure(f"wrong answer from upfuse to {place}: {fault}")
        database.check(self.batches[-1].after)
        return times
