"""Whether LOAD DATA LOCAL keeps up with loading the same file by the command."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import pymysql

from harness import disk
from harness.process import run_process
from harness.report import Check
from harness.shapes import SERIAL
from harness.upfuse import Database, quote
from targets.benchmark import TABLE_ROWS, Benchmark
from targets.busy import check, serving

# The client's sending takes some of the same cores.
TARGET = 1.5


class LoadData(Benchmark):
    """A CSV file of 10 million rows into an empty table, from PyMySQL and by `upfuse replace`"""

    def generate(self) -> None:
        self.table = self.bench.inputs.table(SERIAL, self.scaled(TABLE_ROWS))

    def measure(self, folder: Path) -> Iterator[Check]:
        file, empty = folder / "rows.csv", self.bench.database(folder / "empty")
        export = f"COPY (SELECT * FROM {quote(self.table.path)} ORDER BY id) TO {quote(file)}"
        empty.run("create", [SERIAL.create_table(primary_key=True), export])
        times: list[list[float]] = [[], []]
        for _ in range(self.bench.repeat):
            for each, load in zip(times, (from_client, by_command), strict=True):
                database = empty.copy("loaded")
                disk.settle([file])
                each.append(load(database, file))
                database.check(self.table.after)
                disk.remove(database.folder)
        client_s, command_s = map(statistics.median, times)
        self.details["file_bytes"] = file.stat().st_size
        yield Check.ratio("LOAD DATA LOCAL", client_s, command_s, "s", TARGET)


def from_client(database: Database, file: Path) -> float:
    statement = (
        f"LOAD DATA LOCAL INFILE {quote(file)} REPLACE INTO TABLE t"
        " FIELDS TERMINATED BY ',' ENCLOSED BY '\"' ESCAPED BY '' IGNORE 1 LINES"
    )
    with (
        serving(database, ()) as (_, port),
        pymysql.connect(
            host="127.0.0.1", port=port, user="root", autocommit=True, local_infile=True
        ) as connection,
    ):
        start = time.perf_counter()
        check(connection.cursor(), statement, None)
        return time.perf_counter() - start


def by_command(database: Database, file: Path) -> float:
    command: list[str | Path] = [database.binary, "replace", database.folder, "t", file]
    return run_process("upfuse replace", command, database.timeout_s).seconds
