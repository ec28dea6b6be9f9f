"""How fast the first copy is: against the source's own client, when large, and on a slow link."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

from harness.bench import Bench
from harness.process import Finished, run_process
from harness.report import Check, number, progress
from mirror.proxy import capped_link
from mirror.replica import replica
from mirror.servers import MySql, Server

ROWS = 4_000_000
LARGE_COPIES = 10
LARGE_FLAGS = ("--workers", "16", "--memory-limit", "1GB")
LIMIT_BYTES = 1 << 30
LINK_ROWS = 400_000
LINK_BYTES_PER_SECOND = 2_000_000
# The skewed key has nine rows in ten close together, and the others up to a million times further.
KEYS = {
    "integer": ("BIGINT", "id"),
    "text": ("VARCHAR(16)", "note"),
    "skewed": ("BIGINT", "if(id % 10, id, id * 1000003 + 1000000000)"),
}


@dataclass
class Copying:
    bench: Bench
    scale: float
    seconds: dict[str, float] = field(default_factory=dict)
    """The median time of the ordinary copy, by source."""

    @property
    def rows(self) -> int:
        return max(1000, round(ROWS * self.scale))

    def orders(self, server: Server) -> str:
        return server.keep("orders", server.orders(self.rows))

    def large_orders(self, server: MySql) -> str:
        self.orders(server)
        keys = [f"id + {copy * self.rows}" for copy in range(LARGE_COPIES)]
        return server.keep("large", server.reshaped("orders.t", "BIGINT", *keys))

    def keyed_orders(self, server: MySql, key: str) -> str:
        self.orders(server)
        source = f"orders.t WHERE id < {self.rows * LINK_ROWS // ROWS}"
        return server.keep(f"{key}_key", server.reshaped(source, *KEYS[key]))

    def copy(
        self, server: Server, database: str, totals: str, *flags: str, port: int | None = None
    ) -> Finished:
        with replica(self.bench, server, database, port) as made:
            finished = made.catch_up(*flags)
            made.check(totals)
        progress(f"{server.name} {database} {' '.join(flags)}: {number(finished.seconds)} s")
        return finished

    def print_all(self, server: Server) -> float:
        command = ["sh", "-c", 'exec "$@" >/dev/null', "sh", *server.print_all("orders")]
        return run_process(server.printer, command, self.bench.timeout_s).seconds

    def ordinary(self, server: Server) -> Iterator[Check]:
        totals = self.orders(server)
        self.print_all(server)
        turns = [
            (self.print_all(server), self.copy(server, "orders", totals).seconds)
            for _ in range(self.bench.repeat)
        ]
        theirs, ours = (median(times) for times in zip(*turns, strict=True))
        self.seconds[server.name] = ours
        name = f"{server.name}: copy of {self.rows:,} rows, against {server.printer}"
        yield speedup(name, ours, theirs, 1)

    def large(self, server: MySql) -> Iterator[Check]:
        totals, rows = self.large_orders(server), LARGE_COPIES * self.rows
        if server.name not in self.seconds:
            yield from self.ordinary(server)
        # The server reads the table into memory, where the smaller one is too.
        server.run("large", "SELECT count(*) FROM t")
        finished = self.copy(server, "large", totals, *LARGE_FLAGS)
        rate = rows / finished.seconds
        share = rate / (self.rows / self.seconds[server.name])
        detail = f"{number(rate)} rows a second; 400 million in {number(400e6 / rate / 60)} min"
        name = f"{server.name}: copy of {rows:,} rows, {' '.join(LARGE_FLAGS)}"
        yield Check(name, 100 * share, 80, detail, at_least=True, unit="%")
        limit_mb = round(LIMIT_BYTES / 1e6)
        yield Check("  its peak memory", finished.peak_bytes / 1e6, limit_mb, "", unit=" MB")

    def parallel(self, server: MySql) -> Iterator[Check]:
        with capped_link(server.port, LINK_BYTES_PER_SECOND) as port:
            for key in KEYS:
                totals = self.keyed_orders(server, key)
                one, eight = (
                    self.copy(server, f"{key}_key", totals, "--workers", workers, port=port).seconds
                    for workers in ("1", "8")
                )
                yield speedup(f"{server.name}: 8 workers against 1, {key} key", eight, one, 6)


def speedup(name: str, seconds: float, baseline_s: float, target: float) -> Check:
    detail = f"{number(seconds)} against {number(baseline_s)} s"
    return Check(name, baseline_s / seconds, target, detail, at_least=True)
