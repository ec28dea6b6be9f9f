"""A server on a folder, and its connections."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pymysql

from harness.bench import Bench
from harness.failure import Failure
from mirror.servers import START_TIMEOUT_S, free_port
from soak.load import Run, connect
from soak.places import running


@contextmanager
def serving(bench: Bench, folder: Path, *flags: str | Path) -> Iterator[int]:
    """Gives the port, once the server answers."""
    port = free_port()
    log = folder.with_name(f"serve-{port}.log")
    serve: list[str | Path] = [bench.binary, "serve", folder, *flags]
    serve += ["--mysql", f"127.0.0.1:{port}", "--http", "127.0.0.1:0"]
    with running(serve, log, {}):
        deadline = time.monotonic() + START_TIMEOUT_S
        while True:
            try:
                connect(port)
                break
            except pymysql.MySQLError:
                if time.monotonic() > deadline:
                    raise Failure(f"the server does not start: {log.read_text()[-1000:]}") from None
            time.sleep(0.05)
        yield port


def load(run: Run, rows: int) -> None:
    """Makes the table `t`. Every block has a masked row, so that a rewrite takes them all."""
    run("CREATE OR REPLACE TABLE t (id BIGINT PRIMARY KEY, n BIGINT, code TEXT, note TEXT)")
    select = "SELECT number, 0, CAST(number % 1000 AS CHAR), md5(CAST(number AS CHAR))"
    run(f"INSERT INTO t {select} FROM numbers({rows})")
    run(f"REPLACE INTO t {select} FROM numbers({rows}) WHERE number % 10000 = 0")


def expect(run: Run, query: str, expected: int) -> None:
    found = int(str(run(query)[0][0]))
    if found != expected:
        raise Failure(f"wrong answer from upfuse: {query} gave {found}, expected {expected}")
