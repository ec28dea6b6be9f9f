"""Times small reads of a mirror that is 20 ms from its source: fresh, stale, and unmirrored."""

import random
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pymysql

from harness.bench import Bench, make_parser, positive
from harness.failure import Failure
from harness.report import Check, number, print_checks, progress, save_json
from mirror.servers import MySql, Postgres, Server, free_port

SERVERS: dict[str, type[Server]] = {"mysql": MySql, "postgres": Postgres}
DATABASE = "shop"
TIMEOUT_S = 120
ROWS = 10_000
ONE_WAY_SECONDS = 0.010
COLUMNS = "(id BIGINT PRIMARY KEY, cents BIGINT)"
MIRRORED = "SELECT cents FROM items {} WHERE id = %s"


@dataclass(frozen=True)
class Form:
    query: str
    setup: str = "SELECT 1"


FRESH = Form(MIRRORED.format(""))
ORDINARY = Form("SELECT cents FROM default.items WHERE id = %s")
STALE = {
    "tidb_read_staleness": Form(MIRRORED.format(""), "SET @@tidb_read_staleness = -5"),
    "AS OF": Form(MIRRORED.format("AS OF TIMESTAMP now() - INTERVAL 3 SECOND")),
    "TIDB_BOUNDED_STALENESS": Form(
        MIRRORED.format("AS OF TIMESTAMP TIDB_BOUNDED_STALENESS(now() - INTERVAL 5 SECOND, now())")
    ),
    "external time": Form(MIRRORED.format(""), "SET tidb_enable_external_ts_read = ON"),
}


class Client:
    def __init__(self, port: int, database: str) -> None:
        self.connection = pymysql.connect(
            host="127.0.0.1", port=port, user="root", database=database, autocommit=True
        )

    def run(self, sql: str, *values: int) -> list[tuple[object, ...]]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, values or None)
            return list(cursor.fetchall())


def wait_for(port: int, database: str, form: Form) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        try:
            Client(port, database).run(form.query, 0)
            return
        except pymysql.MySQLError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)


@contextmanager
def background(command: Sequence[str | Path], log: Path) -> Iterator["subprocess.Popen[bytes]"]:
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output) as child,
    ):
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def trickle(source: Server, log: Path) -> Iterator[None]:
    """Writes another mirrored table ten times a second, so that the past is not the present."""
    is_over = threading.Event()
    with background(source.client(DATABASE), log) as client:

        def write() -> None:
            while client.stdin and not is_over.wait(0.1):
                client.stdin.write(b"UPDATE busy SET cents = cents + 1;\n")
                client.stdin.flush()

        writer = threading.Thread(target=write)
        writer.start()
        try:
            yield
        finally:
            is_over.set()
            writer.join()


def medians_ms(
    port: int, database: str, forms: Mapping[str, Form], reads: int, seed: int
) -> dict[str, float]:
    """The forms take turns in a random order, each on its own connection."""
    chance = random.Random(seed)
    clients = {name: Client(port, database) for name in forms}
    times: dict[str, list[float]] = {name: [] for name in forms}
    for name, form in forms.items():
        clients[name].run(form.setup)
    for _ in range(reads):
        for name in chance.sample(list(forms), len(forms)):
            key = chance.randrange(ROWS)
            start = time.perf_counter()
            rows = clients[name].run(forms[name].query, key)
            times[name].append((time.perf_counter() - start) * 1000)
            if rows != [(key * 7,)]:
                raise Failure(f"{name} gave {rows} for key {key}")
    return {name: statistics.median(samples) for name, samples in times.items()}


def measure(bench: Bench, kind: str, reads: int) -> dict[str, float]:
    values = ", ".join(f"({key}, {key * 7})" for key in range(ROWS))
    items = [f"CREATE TABLE items {COLUMNS}", f"INSERT INTO items VALUES {values}"]
    with ExitStack() as stack:
        folder = stack.enter_context(bench.scratch(f"reads-{kind}"))
        source = SERVERS[kind](folder / "source")
        stack.enter_context(source.running())
        mirrored = source.mirrored_name(DATABASE)
        busy = [f"CREATE TABLE busy {COLUMNS}", "INSERT INTO busy VALUES (0, 0)"]
        source.recreate(DATABASE, ";".join(items + busy))
        far_port, port = free_port(), free_port()
        proxy = [Path(__file__).with_name("proxy.py"), far_port, source.port, ONE_WAY_SECONDS]
        stack.enter_context(background([sys.executable, *map(str, proxy)], folder / "proxy.log"))
        time.sleep(1)
        serve: list[str | Path] = [bench.binary, "serve", folder / "db", "--http", "127.0.0.1:0"]
        serve += ["--mysql", f"127.0.0.1:{port}", "--mirror", source.url(DATABASE, far_port)]
        stack.enter_context(background(serve, folder / "serve.log"))
        wait_for(port, mirrored, FRESH)
        client = Client(port, "default")
        for sql in [*items, "SET GLOBAL tidb_external_ts = @@tidb_current_ts"]:
            client.run(sql)
        stack.enter_context(trickle(source, folder / "trickle.log"))
        wait_for(port, mirrored, STALE["AS OF"])
        fresh = medians_ms(port, mirrored, {"fresh": FRESH}, reads // 10 + 1, bench.seed)
        others = {"ordinary": ORDINARY, **STALE}
        return fresh | medians_ms(port, mirrored, others, reads, bench.seed)


def checks_of(times: Mapping[str, float]) -> Iterator[Check]:
    for name in STALE:
        detail = f"{number(times['fresh'])} against {number(times[name])} ms"
        yield Check(f"fresh over {name}", times["fresh"] / times[name], 10, detail, at_least=True)
        yield Check.ratio(f"{name} over ordinary", times[name], times["ordinary"], "ms", 1.2)


def main() -> int:
    parser = make_parser("benches/reads/run", __doc__)
    parser.add_argument("--source", choices=SERVERS, help="only this one (default: both)")
    parser.add_argument(
        "--reads", type=positive, default=2000, metavar="N", help="per stale form (default: 2000)"
    )
    flags = parser.parse_args()
    bench = Bench.from_flags(flags)
    results: dict[str, object] = {}
    for kind in [] if flags.generate_only else [flags.source] if flags.source else SERVERS:
        progress(f"measuring reads of a mirror of {kind}")
        try:
            times = measure(bench, kind, flags.reads)
        except (Failure, pymysql.MySQLError) as failure:
            print(f"error: {kind}: {failure}", file=sys.stderr)
            return 1
        checks = list(checks_of(times))
        print_checks(f"reads: {kind}, median times", checks)
        results[kind] = {"median_ms": times, "checks": [check.as_json() for check in checks]}
    save_json(bench.results / "reads.json", results)
    return 0


if __name__ == "__main__":
    sys.exit(main())
