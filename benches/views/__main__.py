"""Times a 100-row upsert plus a read of a roll-up: a materialized view against DuckDB's query."""

import argparse
import random
import statistics
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from harness import disk
from harness.bench import Bench, make_parser, positive
from harness.failure import Failure
from harness.report import Check, number, print_checks, print_table, progress, save_json
from queries.answers import Row, difference
from queries.client import Client, TextRow
from views.shop import BATCH_ROWS, DUCKDB, ROLL_UPS, UPFUSE, Order, batches, replace_statement
from writers.server import serving

TARGETS = {10_000_000: 10, 100_000_000: 100}
READ = "SELECT * FROM revenue"
PLAIN_ROUNDS = 100
MERGE = (
    "MERGE INTO orders USING batch AS s ON orders.id = s.id WHEN MATCHED THEN UPDATE SET"
    " ts = s.ts, customer = s.customer, status = s.status, total = s.total"
    " WHEN NOT MATCHED THEN INSERT"
)


@dataclass(frozen=True)
class Figures:
    """In milliseconds. upfuse's rounds are means, upkeep included, and DuckDB's are medians."""

    create: float
    upsert_without_view: float
    upsert: float
    read: float
    slowest_round: float
    read_after_losing_extremes: float
    duckdb_upsert: float
    duckdb_query: float

    @property
    def speedup(self) -> float:
        return (self.duckdb_upsert + self.duckdb_query) / (self.upsert + self.read)


class Duckdb:
    """Has no primary key, whose index would take minutes to build."""

    def __init__(self, folder: Path, rows: int) -> None:
        self.connection = duckdb.connect(folder / "shop.duckdb")
        self.connection.execute(";".join([*DUCKDB.load(rows), "CHECKPOINT"]))

    def upsert(self, orders: list[Order]) -> float:
        names = ["id", "ts", "customer", "status", "total"]
        self.connection.register("batch", pa.table(list(zip(*orders, strict=True)), names=names))
        return self.ask(MERGE)[0]

    def ask(self, sql: str) -> tuple[float, list[Row]]:
        start = time.perf_counter()
        rows = self.connection.execute(sql).fetchall()
        return 1000 * (time.perf_counter() - start), list(rows)


def require_same(found: list[TextRow], expected: list[Row]) -> None:
    if fault := difference(found, expected, ordered=False):
        raise Failure(f"wrong answer from the view: {fault}")


def measure(
    client: Client, peer: Duckdb, name: str, upserts: list[list[Order]], peer_rounds: int
) -> Figures:
    """Both engines take the same upserts. DuckDB is timed on the last few."""
    query, texts = DUCKDB.roll_up(name), [replace_statement(batch) for batch in upserts]
    plain = [client.ask(text)[0] for text in texts[:PLAIN_ROUNDS]]
    create, _ = client.ask(f"CREATE MATERIALIZED VIEW revenue AS {UPFUSE.roll_up(name)}")
    writes, reads = [], []
    answers: list[list[TextRow]] = []
    for text in texts[PLAIN_ROUNDS:]:
        writes.append(client.ask(text)[0])
        milliseconds, rows = client.ask(READ)
        reads.append(milliseconds)
        answers = [*answers, rows][-peer_rounds:]

    peer.upsert([order for batch in upserts[:-peer_rounds] for order in batch])
    peer.ask(query)
    theirs = []
    for batch, rows in zip(upserts[-peer_rounds:], answers, strict=True):
        upsert_ms, (query_ms, expected) = peer.upsert(batch), peer.ask(query)
        theirs.append((upsert_ms, query_ms))
        require_same(rows, expected)

    # Random upserts do not get past the runners-up. This takes them all from one month's groups.
    month = 1 + list(ROLL_UPS).index(name)
    within = f"ts >= '2024-0{month}-01' AND ts < '2024-0{month + 1}-01'"
    delete = f"DELETE FROM orders WHERE {within} AND total > 9950"
    client.ask(delete)
    lost, rows = client.ask(READ)
    peer.ask(delete)
    require_same(rows, peer.ask(query)[1])
    client.ask("DROP MATERIALIZED VIEW revenue")
    return Figures(
        create=create,
        upsert_without_view=statistics.mean(plain),
        upsert=statistics.mean(writes),
        read=statistics.mean(reads),
        slowest_round=max(map(sum, zip(writes, reads, strict=True))),
        read_after_losing_extremes=lost,
        duckdb_upsert=statistics.median(upsert for upsert, _ in theirs),
        duckdb_query=statistics.median(query for _, query in theirs),
    )


def run(bench: Bench, rows: int, rounds: int) -> dict[str, Figures]:
    generator, figures = random.Random(bench.seed), {}
    with bench.scratch("views") as folder:
        progress(f"loading {rows:,} orders into upfuse")
        bench.database(folder / "upfuse").run("load", UPFUSE.load(rows))
        progress("and into DuckDB")
        peer = Duckdb(folder, rows)
        disk.settle([])
        with serving(bench, folder / "upfuse") as port:
            client = Client(port)
            for name in ROLL_UPS:
                progress(f"measuring: {name}")
                upserts = batches(rows, PLAIN_ROUNDS + rounds, generator)
                figures[name] = measure(client, peer, name, upserts, min(bench.repeat, rounds))
        peer.connection.close()
    return figures


def parse_flags() -> argparse.Namespace:
    parser = make_parser("benches/views/run", __doc__)
    add = parser.add_argument
    add("--rows", type=positive, nargs="+", default=list(TARGETS), metavar="N", help="of orders")
    add("--rounds", type=positive, default=500, metavar="N", help="of upfuse (default: 500)")
    flags = parser.parse_args()
    if min(flags.rows) < (least := (PLAIN_ROUNDS + flags.rounds) * BATCH_ROWS):
        parser.error(f"--rows must be at least {least} for that many rounds")
    return flags


def main() -> int:
    flags = parse_flags()
    bench, results, checks = Bench.from_flags(flags), {}, []
    for rows in [] if flags.generate_only else flags.rows:
        try:
            figures = run(bench, rows, flags.rounds)
        except (Failure, duckdb.Error) as failure:
            print(f"error: {failure}", file=sys.stderr)
            return 1
        columns = results[str(rows)] = {name: asdict(own) for name, own in figures.items()}
        lines = [
            [field.replace("_", " "), *(number(column[field]) for column in columns.values())]
            for field in Figures.__annotations__
        ]
        lines.append(["times DuckDB's speed", *(number(own.speedup) for own in figures.values())])
        print_table(f"{rows:,} orders, milliseconds", [["", *figures], *lines])
        for name, own in figures.items() if rows in TARGETS else []:
            ours, theirs = own.upsert + own.read, own.duckdb_upsert + own.duckdb_query
            detail = f"{number(ours)} against {number(theirs)} ms"
            checks.append(Check(f"{rows:,}, {name}", own.speedup, TARGETS[rows], detail, True))
    print_checks("An upsert and a read, against DuckDB", checks)
    save_json(bench.results / "views.json", {**results, "checks": [c.as_json() for c in checks]})
    return 0


if __name__ == "__main__":
    sys.exit(main())
