"""Runs under spark-submit: times the example's job, and then what of that is Spark's own."""

import json
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
from pyspark.sql import SparkSession
from upsert import Target, upsert


class Nowhere(Target):
    def prepare(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for _ in batches:
            pass
        yield from ()


def main() -> None:
    first, second, changes, partitions, out = sys.argv[1:]
    spark = SparkSession.builder.getOrCreate()
    rows = spark.read.parquet(changes)
    seconds = {}
    for name, target in (
        ("first", Target(first, "t", ["id"])),
        ("second", Target(second, "t", ["id"])),
        ("without upfuse", Nowhere("", "t", ["id"])),
    ):
        started = time.monotonic()
        upsert(rows, target, int(partitions))
        seconds[name] = time.monotonic() - started
    spark.stop()
    Path(out).write_text(json.dumps(seconds))


if __name__ == "__main__":
    main()
