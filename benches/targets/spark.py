"""The Spark job, against the same job with tasks that only read their rows."""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import patterns
from harness.failure import Failure
from harness.inputs import Batches
from harness.report import Check, number, progress
from harness.shapes import SERIAL
from harness.upfuse import REPOSITORY, Database
from targets.benchmark import TABLE_ROWS, Benchmark

CHANGED_ROWS = 2_000_000
PARTITIONS = 4
TARGET = 2


class Spark(Benchmark):
    """The Spark job upserts 2 million scattered rows: upfuse's share of a warm job"""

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
        seconds = self.jobs_s(loaded.copy("first"), loaded.copy("second"))
        self.details["first_job_s"] = seconds["first"]
        progress(f"the first job took {number(seconds['first'])} s")
        yield Check.ratio("second job", seconds["second"], seconds["without upfuse"], "s", TARGET)

    def jobs_s(self, first: Database, second: Database) -> dict[str, float]:
        """From the first task to the commit, without the start of Spark."""
        programs, out = spark_programs(), first.folder.with_name("seconds.json")
        command = [
            *(programs / "spark-submit", "--master", "local-cluster[1,1,2048]"),
            *("--conf", "spark.ui.enabled=false"),
            *("--py-files", REPOSITORY / "examples/spark/upsert.py"),
            Path(__file__).with_name("spark_job.py"),
            *(first.folder, second.folder, self.changes.path, PARTITIONS, out),
        ]
        variables = {
            "SPARK_LOCAL_IP": "127.0.0.1",
            "PYSPARK_PYTHON": str(programs / "python"),
            "PYTHONPATH": str(self.bench.package),
        }
        job = subprocess.run(
            list(map(str, command)),
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=self.bench.timeout_s,
            check=False,
        )
        if job.returncode != 0:
            raise Failure(f"the Spark job failed: {job.stdout[-2000:]}")
        first.check(self.changes.after)
        second.check(self.changes.after)
        return dict(json.loads(out.read_text()))


def spark_programs() -> Path:
    """Spark is among the tools of the tests."""
    install = 'source scripts/test-tools.sh && install_test_tools && echo "$tools/lake/bin"'
    found = subprocess.run(
        ["bash", "-c", install], cwd=REPOSITORY, stdout=subprocess.PIPE, text=True, check=True
    )
    return Path(found.stdout.strip())
