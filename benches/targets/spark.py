"""The Spark job with one executor and with two, against one REPLACE."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import patterns
from harness.failure import Failure
from harness.inputs import Batches
from harness.report import Check
from harness.shapes import SERIAL
from harness.upfuse import REPOSITORY, Database
from targets.benchmark import TABLE_ROWS, Benchmark

CHANGED_ROWS = 2_000_000
PARTITIONS = 4
# Two executors must not be slower than one.
TARGET = 1


class Spark(Benchmark):
    """The Spark job upserts 2 million scattered rows: two executors against one"""

    def generate(self) -> None:
        inputs, rows = self.bench.inputs, self.scaled(TABLE_ROWS)
        self.table = inputs.table(SERIAL, rows)
        plan = Batches(patterns.scatter, 1, self.scaled(CHANGED_ROWS, at_least=100))
        (self.changes,) = inputs.batches(SERIAL, rows, plan)

    def measure(self, folder: Path) -> Iterator[Check]:
        loaded = self.bench.database(folder / "loaded")
        loaded.load(SERIAL, self.table)
        alone = loaded.copy("alone")
        self.details["one_replace_s"] = alone.upsert("replace", SERIAL, [self.changes]).seconds
        alone.check(self.changes.after)
        programs = spark_programs()
        one_s, two_s = (self.job_s(programs, loaded.copy(f"spark-{n}"), n) for n in (1, 2))
        yield Check.ratio("two executors", two_s, one_s, "s", TARGET)

    def job_s(self, programs: Path, database: Database, executors: int) -> float:
        """From the first task to the commit, without the start of Spark."""
        command = [
            *(programs / "spark-submit", "--master", f"local-cluster[{executors},1,2048]"),
            *("--conf", "spark.ui.enabled=false", REPOSITORY / "examples/spark/upsert.py"),
            *(database.folder, "t", self.changes.path, "--on", "id"),
            *("--partitions", PARTITIONS, "--upfuse", database.binary),
        ]
        variables = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": str(programs / "python")}
        job = subprocess.run(
            list(map(str, command)),
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=database.timeout_s,
            check=False,
        )
        took = re.search(r"The job took ([\d.]+) s", job.stdout)
        if job.returncode != 0 or not took:
            raise Failure(f"the Spark job failed: {job.stdout[-2000:]}")
        database.check(self.changes.after)
        return float(took[1])


def spark_programs() -> Path:
    """Spark is among the tools of the tests."""
    install = 'source scripts/test-tools.sh && install_test_tools && echo "$tools/lake/bin"'
    found = subprocess.run(
        ["bash", "-c", install], cwd=REPOSITORY, stdout=subprocess.PIPE, text=True, check=True
    )
    return Path(found.stdout.strip())
