"""Many connections that update one row at a time."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pymysql

from harness.report import Check, number
from soak.load import Run, connect
from writers.server import expect, load

CONFLICT = 1213
Work = Callable[[Run, int], None]


def drive(port: int, rows: int, connections: int, seconds: float, work: Work) -> tuple[int, int]:
    """Repeats `work`, each connection on keys of its own. Gives the commits and the conflicts."""
    load(connect(port), rows)
    deadline = time.monotonic() + seconds

    def one(connection: int) -> tuple[int, int]:
        run, done, refused = connect(port), 0, 0
        while time.monotonic() < deadline:
            key = (done + refused) * 7919 % (rows // connections) * connections + connection
            try:
                work(run, key)
                done += 1
            except pymysql.MySQLError as error:
                if error.args[0] != CONFLICT:
                    raise
                refused += 1
        return done, refused

    with ThreadPoolExecutor(connections) as pool:
        done, refused = map(sum, zip(*pool.map(one, range(connections)), strict=True))
    expect(connect(port), "SELECT sum(n) FROM t", done)
    return done, refused


def update(run: Run, key: int) -> None:
    run(f"UPDATE t SET n = n + 1 WHERE id = {key}")


def read_and_update(run: Run, key: int) -> None:
    run("BEGIN")
    [(n,)] = run(f"SELECT n FROM t WHERE id = {key}")
    run(f"UPDATE t SET n = {n} + 1 WHERE id = {key}")
    run("COMMIT")


def transactions(port: int, rows: int, seconds: float) -> Iterator[Check]:
    done, refused = drive(port, rows, 8, seconds, read_and_update)
    detail = f"{number(done / seconds)} commits a second, {refused} refused"
    share = 100 * refused / (done + refused)
    yield Check("8 connections, different rows", share, 0, detail, unit="%")


def updates(port: int, rows: int, seconds: float) -> Iterator[Check]:
    cases: list[tuple[str, Work, float]] = [
        ("different rows", update, 1),
        ("one row", lambda run, _: update(run, 0), 0.5),
    ]
    for name, work, target in cases:
        alone = drive(port, rows, 1, seconds, work)[0] / seconds
        for connections in (4, 16, 64):
            rate = drive(port, rows, connections, seconds, work)[0] / seconds
            detail = f"{number(rate)} a second against {number(alone)} from one"
            title = f"{connections} connections, {name}"
            yield Check(title, rate / alone, target, detail, at_least=True)
