"""Drives the `upfuse` binary as a user does: one process for each file of SQL."""

import csv
import io
import json
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness import disk
from harness.failure import Failure
from harness.inputs import InputFile, Totals
from harness.process import Finished, run_process
from harness.report import progress
from harness.shapes import SCAN_QUERY, TOTALS_QUERY, Shape

REPOSITORY = Path(__file__).resolve().parents[2]
SCAN_RUNS = 3


def build_release() -> Path:
    progress("building upfuse in release mode")
    command = ["cargo", "build", "--release", "--bin", "upfuse"]
    build = subprocess.run(
        [*command, "--message-format=json-render-diagnostics"],
        cwd=REPOSITORY,
        stdout=subprocess.PIPE,
        check=False,
    )
    if build.returncode != 0:
        raise SystemExit(f"error: `{' '.join(command)}` failed")
    messages = map(json.loads, build.stdout.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def build_package(folder: Path) -> Path:
    """Installs the Python package into `folder`, as a release build."""
    progress("building the Python package in release mode")
    disk.remove(folder)
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(folder), "."]
    if subprocess.run(command, cwd=REPOSITORY, check=False).returncode != 0:
        raise SystemExit(f"error: `{' '.join(command)}` failed")
    return folder


def quote(text: str | Path) -> str:
    """A SQL string literal."""
    return "'" + str(text).replace("'", "''") + "'"


def insert_from(shape: Shape, path: Path) -> str:
    return f"INSERT INTO t SELECT * FROM {quote(path)}"


def replace_from(shape: Shape, path: Path) -> str:
    return f"REPLACE INTO t ON ({shape.key_list}) SELECT * FROM {quote(path)}"


def merge_from(shape: Shape, path: Path) -> str:
    return (
        f"MERGE INTO t USING (SELECT * FROM {quote(path)}) AS s ON {shape.key_match}"
        " WHEN MATCHED THEN UPDATE * WHEN NOT MATCHED THEN INSERT *"
    )


def update_from(shape: Shape, path: Path, columns: Sequence[str]) -> str:
    return update_from_relation(shape, quote(path), columns)


def update_from_relation(shape: Shape, relation: str, columns: Sequence[str]) -> str:
    """DuckDB takes the same."""
    values = ", ".join(f"{name} = s.{name}" for name in columns)
    return f"UPDATE t SET {values} FROM {relation} AS s WHERE {shape.key_match}"


def totals_of(rows: Iterable[Sequence[str | int]]) -> Totals:
    """Adds up the answer to `TOTALS_QUERY` or `SCAN_QUERY`."""
    return sum((Totals(int(row[-2]), int(row[-1])) for row in rows), Totals(0, 0))


def csv_rows(finished: Finished) -> list[list[str]]:
    return list(csv.reader(io.StringIO(finished.output)))[1:]


@dataclass(frozen=True)
class Database:
    """An upfuse database. The SQL that runs on it is left in files beside its folder."""

    binary: Path
    folder: Path
    timeout_s: float
    flags: tuple[str, ...] = ()
    url: str | None = None
    """Where it lies, if not in its folder."""

    def run(self, name: str, statements: Iterable[str]) -> Finished:
        script = self.folder.with_name(f"{self.folder.name}.{name}.sql")
        script.write_text("".join(f"{statement};\n" for statement in statements))
        location = self.url or self.folder
        command = [self.binary, "sql", location, "--format", "csv", *self.flags, "-f", script]
        return run_process(f"upfuse on {script.name}", list(map(str, command)), self.timeout_s)

    def copy(self, name: str) -> "Database":
        copy = replace(self, folder=self.folder.with_name(name))
        disk.copy_table(self.folder, copy.folder)
        return copy

    def load(self, shape: Shape, table: InputFile, *, primary_key: bool = True) -> Finished:
        disk.settle([table.path])
        create = shape.create_table(primary_key=primary_key)
        finished = self.run("load", [create, insert_from(shape, table.path)])
        self.check(table.after)
        return finished

    def upsert(self, name: str, shape: Shape, batches: Sequence[InputFile]) -> Finished:
        """Runs one REPLACE for each batch, all in one process. The caller checks the result."""
        disk.settle(batch.path for batch in batches)
        return self.run(name, (replace_from(shape, batch.path) for batch in batches))

    def check(self, expected: Totals) -> None:
        self._check_query("totals", TOTALS_QUERY, expected)

    def scan_seconds(self, expected: Totals) -> float:
        return min(self._check_query("scan", SCAN_QUERY, expected) for _ in range(SCAN_RUNS))

    def _check_query(self, name: str, query: str, expected: Totals) -> float:
        finished = self.run(name, [query])
        what = f"upfuse on {self.folder.name}"
        try:
            found = totals_of(csv_rows(finished))
        except (ValueError, IndexError):
            raise Failure(f"wrong answer from {what}: {finished.output[:200]!r}") from None
        expected.check(found, what)
        return finished.seconds
