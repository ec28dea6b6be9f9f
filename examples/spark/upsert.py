"""Upserts a change set into an upfuse table from Spark, in one commit.

    spark-submit examples/spark/upsert.py s3://bucket/shop orders changes/ --on id

The rows are range-partitioned by key. Each task prepares its range from Spark's Arrow batches, and
the driver commits them all. Every machine needs `upfuse`, `pyarrow`, and access to the database.
"""

import argparse
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

import upfuse


@dataclass(frozen=True)
class Target:
    database: str
    table: str
    key: list[str]
    memory_limit: str | None = None
    # Passed on to `Connection.prepare`, such as delete_when.
    options: dict[str, Any] = field(default_factory=dict)

    def connect(self) -> upfuse.Connection:
        return upfuse.connect(self.database, memory_limit=self.memory_limit)

    def prepare(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Runs on an executor. A task that fails or is repeated leaves only files for VACUUM."""
        batches = iter(batches)
        if (first := next(batches, None)) is None:
            return
        with self.connect() as database:
            part = database.prepare(self.table, chain([first], batches), self.key, **self.options)
        yield pa.record_batch({"prepared": [part.to_json()]})


def upsert(changes: DataFrame, target: Target, partitions: int) -> upfuse.Report | None:
    """Upserts `changes`. Returns the report, or None if there are no rows."""
    # Equal keys land in one partition, so no two prepared writes have a key in common.
    key = ["`" + column.replace("`", "``") + "`" for column in target.key]
    ranges = changes.repartitionByRange(partitions, *key)
    parts = ranges.mapInArrow(target.prepare, "prepared string").collect()
    if not parts:
        return None
    with target.connect() as database:
        (report,) = database.commit_prepared(part.prepared for part in parts).values()
    return report


def parse_arguments() -> dict[str, Any]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("database", help="s3://bucket/prefix, or a folder that all machines share")
    add("table")
    add("changes", help="Parquet files, as Spark names them")
    add("--on", required=True, help="the key columns, separated by commas")
    add("--partitions", type=int, help="default: one for each executor core")
    add = parser.add_argument_group("as for `upfuse replace`").add_argument
    add("--memory-limit")
    for flag in ("--delete-when", "--ignore-columns"):
        add(flag, default=argparse.SUPPRESS)
    for flag in ("--last-wins", "--update-only-given", "--reset-missing"):
        add(flag, action="store_true")
    return vars(parser.parse_args())


def main() -> None:
    given = parse_arguments()
    database, changes, partitions = map(given.pop, ("database", "changes", "partitions"))
    target = Target(
        # Executors have working folders of their own.
        database if "://" in database else str(Path(database).resolve()),
        given.pop("table"),
        [column.strip() for column in given.pop("on").split(",")],
        given.pop("memory_limit"),
        given,
    )
    spark = SparkSession.builder.appName(f"upfuse upsert into {target.table}").getOrCreate()
    try:
        rows = spark.read.parquet(changes)
        started = time.monotonic()
        report = upsert(rows, target, partitions or spark.sparkContext.defaultParallelism)
        print(report or "There are no rows, so nothing was committed.", file=sys.stderr)
        print(f"The job took {time.monotonic() - started:.1f} s", file=sys.stderr)
    finally:
        spark.stop()


if __name__ == "__main__":
    main()
