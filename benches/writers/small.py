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


def drive(
    port: int, rows: int, connections: int, seconds: float, work: Work
) -> tuple[float, float]:
    """Repeats `work`, each connection on keys of its own. Gives commits and conflicts a second."""
    load(connect(port), rows)
    runs = [connect(port) for _ in range(connections)]
    started = time.monotonic()

    def one(connection: int) -> tuple[int, int]:
        run, done, refused = runs[connection], 0, 0
        while time.monotonic() < started + seconds:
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
    took_s = time.monotonic() - started
    expect(connect(port), "SELECT sum(n) FROM t", done)
    return done / took_s, refused / took_s


def update(run: Run, key: int) -> None:
    run(f"UPDATE t SET n = n + 1 WHERE id = {key}")


def read_and_update(run: Run, key: int) -> None:
    run("BEGIN")
    [(n,)] = run(f"SELECT n FROM t WHERE id = {key}")
    run(f"UPDATE t SET n = {n} + 1 WHERE id = {key}")
    run("COMMIT")


def transactions(port: int, rows: int, seconds: float) -> Iterator[Check]:
    done, refused = drive(port, rows, 8, seconds, read_and_update)
    detail = f"{number(done)} commits a second, and {number(refused)} refused"
    share = 100 * refused / (done + refused)
    yield Check("8 connections, different rows", share, 0, detail, unit="%")


def updates(port: int, rows: int, seconds: float) -> Iterator[Check]:
    cases: list[tuple[str, Work, float]] = [
        ("different rows", update, 1),
        ("one row", lambda run, _: update(run, 0), 0.5),
    ]
    for name, work, target in cases:
        alone = drive(port, rows, 1, seconds, work)[0]
        for connections in (4, 16, 64):
            rate = drive(port, rows, connections, seconds, work)[0]
            detail = f"{number(rate)} a second against {number(alone)} from one"
            title = f"{connections} connections, {name}"
            yield Check(title, rate / alone, target, detail, at_least=True)
