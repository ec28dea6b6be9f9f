"""examples/spark/upsert.py on a local cluster of two executor processes."""

import os
import subprocess
import sys
from pathlib import Path

import upfuse

EXAMPLE = Path(__file__).parents[2] / "examples/spark/upsert.py"

# The first task to have prepared its write is killed, and so runs again.
KILLS_A_TASK = """
import os, signal, upsert

class Target(upsert.Target):
    def prepare(self, batches):
        parts = list(super().prepare(batches))
        try:
            os.mkdir(self.database + "-killed")
        except FileExistsError:
            yield from parts
        else:
            os.kill(os.getpid(), signal.SIGKILL)

upsert.Target = Target
upsert.main()
"""


def test_the_job_gives_what_one_replace_does_though_a_task_is_killed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with upfuse.connect("db") as db:
        for statement in (
            """CREATE TABLE t (day INT, id STRING, ts DATETIME, cents DECIMAL(20, 2),
                   PRIMARY KEY (day, id)) row_per_block = 500""",
            """INSERT INTO t
               SELECT number % 7, number::STRING, to_timestamp(number), 0 FROM numbers(9000)""",
            "CREATE TABLE expected LIKE t",
            "INSERT INTO expected SELECT * FROM t",
            """COPY (SELECT (number % 7)::INT AS day, number::STRING AS id,
                            to_timestamp(number * 9) AS ts, number::DECIMAL(20, 2) AS cents
                     FROM numbers(12000) WHERE number % 3 = 0) TO 'changes.parquet'""",
            "REPLACE INTO expected DELETE WHEN cents < 30 SELECT * FROM 'changes.parquet'",
        ):
            db.sql(statement)
    Path("job.py").write_text(KILLS_A_TASK)

    job = subprocess.run(
        [
            Path(sys.executable).with_name("spark-submit"),
            *("--master", "local-cluster[2,1,1024]", "--conf", "spark.ui.enabled=false"),
            *("--py-files", EXAMPLE, "job.py", "db", "t", "changes.parquet"),
            *("--on", "day,id", "--partitions", "4", "--delete-when", "cents < 30"),
        ],
        env=os.environ
        | {
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_HOSTNAME": "localhost",
            "PYSPARK_PYTHON": sys.executable,
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )

    assert job.returncode == 0, job.stdout
    assert "1,000 rows added, 2,990 replaced, 10 deleted" in job.stdout
    assert Path("db-killed").exists()
    with upfuse.connect("db") as db:
        found, expected = (
            db.sql(f"SELECT * FROM {table} ORDER BY day, id").fetchall()
            for table in ("t", "expected")
        )
        assert found == expected
        sizes = "SELECT DISTINCT row_count FROM fuse_snapshot('default', 't') ORDER BY 1"
        assert db.sql(sizes).fetchall() == [(9000,), (9990,)]
