"""Upserts a change set into an upfuse table from Spark, in one commit.

    spark-submit examples/spark/upsert.py s3://bucket/shop orders changes/ --on id

The rows are range-partitioned by key. Each task prepares its range, and the driver commits them
all. Every machine needs the `upfuse` command, `pyarrow`, and access to the database.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet
from pyspark.sql import DataFrame, SparkSession


@dataclass(frozen=True)
class Target:
    database: str
    table: str
    key: list[str]
    command: str = "upfuse"
    # Passed on to `upfuse replace`, such as --delete-when or --memory-limit.
    replace_flags: tuple[str, ...] = ()

    def run(self, *arguments: str) -> str:
        done = subprocess.run(
            [self.command, *arguments], capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            raise RuntimeError(f"upfuse {arguments[0]} ended with {done.returncode}: {done.stderr}")
        return done.stderr

    def prepare(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Runs on an executor. A task that fails or is repeated leaves only files for VACUUM."""
        batches = iter(batches)
        first = next(batches, None)
        if first is None:
            return
        with tempfile.TemporaryDirectory() as folder:
            rows, out = Path(folder, "rows.parquet"), Path(folder, "out.json")
            with parquet.ParquetWriter(rows, first.schema, compression="none") as writer:
                writer.write_batch(first)
                for batch in batches:
                    writer.write_batch(batch)
            flags = ["--on", ",".join(self.key), "--prepare", str(out), *self.replace_flags]
            self.run("replace", *flags, "--", self.database, self.table, str(rows))
            yield pa.record_batch({"prepared": [out.read_text()]})

    def commit(self, prepared: list[str]) -> str:
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, f"{number}.json") for number in range(len(prepared))]
            for file, text in zip(files, prepared, strict=True):
                file.write_text(text)
            return self.run("commit", "--", self.database, *map(str, files))


def upsert(changes: DataFrame, target: Target, partitions: int) -> str:
    """Upserts `changes`, and returns upfuse's report."""
    # Equal keys land in one partition, so no two prepared writes have a key in common.
    key = ["`" + column.replace("`", "``") + "`" for column in target.key]
    ranges = changes.repartitionByRange(partitions, *key)
    results = ranges.mapInArrow(target.prepare, "prepared string").collect()
    if not results:
        return "There are no rows, so nothing was committed.\n"
    return target.commit([result.prepared for result in results])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Any other flag goes to `upfuse replace`.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("database", help="s3://bucket/prefix, or a folder that all machines share")
    parser.add_argument("table")
    parser.add_argument("changes", help="Parquet files, as Spark names them")
    parser.add_argument("--on", required=True, help="the key columns, separated by commas")
    parser.add_argument("--partitions", type=int, help="default: one for each executor core")
    parser.add_argument("--upfuse", default="upfuse", help="the command, on every machine")
    arguments, replace_flags = parser.parse_known_args()
    database = arguments.database
    target = Target(
        # Executors have working folders of their own.
        database if "://" in database else str(Path(database).resolve()),
        arguments.table,
        [column.strip() for column in arguments.on.split(",")],
        arguments.upfuse,
        tuple(replace_flags),
    )
    spark = SparkSession.builder.appName(f"upfuse upsert into {target.table}").getOrCreate()
    try:
        changes = spark.read.parquet(arguments.changes)
        started = time.monotonic()
        report = upsert(
            changes, target, arguments.partitions or spark.sparkContext.defaultParallelism
        )
        print(f"{report}The job took {time.monotonic() - started:.1f} s", file=sys.stderr)
    finally:
        spark.stop()


if __name__ == "__main__":
    main()
