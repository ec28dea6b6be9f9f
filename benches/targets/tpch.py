"""Whether upfuse gives DuckDB's answers to TPC-H, before and after upserts, and how quickly."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path

import duckdb

from harness import disk
from harness.failure import Failure
from harness.report import Check, number, print_table, progress
from harness.upfuse import csv_rows, quote
from targets.benchmark import Benchmark
from targets.tpch_data import CHANGES, PRIMARY_KEYS, create_table, write_tables
from targets.tpch_queries import PARAMETERS, write_queries

# Below this scale factor, TPC-H repeats keys of `partsupp`.
SMALLEST_FACTOR = 0.01


@dataclass(frozen=True)
class Step:
    """The load, the upserts, or a query, on both engines."""

    upfuse_ms: float
    duckdb_ms: float
    fault: str | None = None


class Tpch(Benchmark):
    """TPC-H, before and after upserting 1% of orders and lineitem"""

    def generate(self) -> None:
        inputs, factor = self.bench.inputs, max(self.scale, SMALLEST_FACTOR)
        self.data = inputs.folder(f"tpch-{factor:g}", partial(write_tables, factor, inputs.seed))
        self.queries = inputs.folder(f"tpch-{factor:g}-queries", partial(write_queries, factor))

    def measure(self, folder: Path) -> Iterator[Check]:
        self.ours = self.bench.database(folder / "upfuse")
        with duckdb.connect(folder / "reference.duckdb") as self.reference:
            before = {"Load, upsert": self.load(), **self.run_queries("before")}
            after = {"Load, upsert": self.upsert(), **self.run_queries("after")}
        print_times(before, after)

        faults = []
        for name, steps in (("before", before), ("after", after)):
            self.details[name] = {label: asdict(step) for label, step in steps.items()}
            wrong = [f"{label} {name}: {step.fault}" for label, step in steps.items() if step.fault]
            faults += wrong
            right, total = len(PARAMETERS) - len(wrong), len(PARAMETERS)
            title, detail = f"Answers equal to DuckDB's, {name}", f"{right} of {total}"
            yield Check(title, 100 * right / total, 100, detail, at_least=True, unit="%")
        if faults:
            raise Failure("\n".join(faults))

    def load(self) -> Step:
        paths = {table: self.data / f"{table}.parquet" for table in PRIMARY_KEYS}
        ours, theirs = [], []
        for table, path in paths.items():
            ours += [create_table(table, path), f"INSERT INTO {table} SELECT * FROM {quote(path)}"]
            theirs.append(f"CREATE TABLE {table} AS FROM {quote(path)}")
        disk.settle(paths.values())
        return self.write("load", ours, [*theirs, "CHECKPOINT"])

    def upsert(self) -> Step:
        paths = {table: self.data / f"{table}-changes.parquet" for table in CHANGES}
        ours, theirs = [], []
        for table, path in paths.items():
            key = ", ".join(PRIMARY_KEYS[table])
            ours.append(f"REPLACE INTO {table} ON ({key}) SELECT * FROM {quote(path)}")
            theirs.append(
                f"MERGE INTO {table} USING read_parquet({quote(path)}) USING ({key})"
                " WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT"
            )
        disk.settle(paths.values())
        return self.write("upsert", ours, theirs)

    def write(self, name: str, ours: Sequence[str], theirs: Sequence[str]) -> Step:
        return Step(1000 * self.ours.run(name, ours).seconds, self.ask_duckdb(";".join(theirs))[0])

    def ask_duckdb(self, sql: str) -> tuple[float, Sequence[Sequence[object]]]:
        start = time.perf_counter()
        rows = self.reference.execute(sql).fetchall()
        return 1000 * (time.perf_counter() - start), rows

    def run_queries(self, when: str) -> dict[str, Step]:
        progress(f"running the queries {when} the upserts")
        disk.settle([])
        return {f"Q{query}": self.run_query(query) for query in PARAMETERS}

    def run_query(self, query: int) -> Step:
        sql = (self.queries / f"{query}.sql").read_text()
        duckdb_ms, expected = self.ask_duckdb(sql)
        try:
            finished = self.ours.run(f"q{query}", [sql])
        except Failure as failure:
            return Step(0, duckdb_ms, str(failure))
        return Step(1000 * finished.seconds, duckdb_ms, difference(csv_rows(finished), expected))


def difference(found: Sequence[Sequence[str]], expected: Sequence[Sequence[object]]) -> str | None:
    if len(found) != len(expected):
        return f"{len(found)} rows, expected {len(expected)}"
    for line, (fields, values) in enumerate(zip(found, expected, strict=True), start=1):
        # A CSV reader sees no field in a row that is one NULL.
        fields = fields or [""]
        if len(fields) != len(values) or not all(map(is_same, fields, values)):
            return f"row {line} is {fields}, expected {list(map(str, values))}"
    return None


def is_same(text: str, value: object) -> bool:
    try:
        if isinstance(value, float):
            # DuckDB divides decimals as floats; upfuse keeps a decimal of six places or more.
            return math.isclose(float(text), value, rel_tol=1e-12, abs_tol=2e-6)
        if isinstance(value, int | Decimal):
            return Decimal(text) == value
    except (ValueError, ArithmeticError):
        return False
    return text == ("" if value is None else str(value))


def print_times(before: dict[str, Step], after: dict[str, Step]) -> None:
    def cells(step: Step) -> list[str]:
        return ["FAILED" if step.fault else number(step.upfuse_ms), number(step.duckdb_ms)]

    def total(steps: dict[str, Step]) -> Step:
        queries = [steps[f"Q{query}"] for query in PARAMETERS]
        return Step(
            sum(step.upfuse_ms for step in queries),
            sum(step.duckdb_ms for step in queries),
            next((step.fault for step in queries if step.fault), None),
        )

    header = ["Step", "upfuse, before", "DuckDB, before", "upfuse, after", "DuckDB, after"]
    rows = [[label, *cells(before[label]), *cells(after[label])] for label in before]
    totals = ["All queries", *cells(total(before)), *cells(total(after))]
    print_table("Milliseconds", [header, *rows, totals])
