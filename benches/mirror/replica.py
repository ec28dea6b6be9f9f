"""A folder that mirrors one database of a source."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.bench import Bench
from harness.failure import Failure
from harness.process import Finished, run_process
from mirror.servers import Server


@dataclass(frozen=True)
class Replica:
    bench: Bench
    server: Server
    database: str
    folder: Path
    port: int | None

    @property
    def name(self) -> str:
        return self.server.mirrored_name(self.database)

    def mirror(self, *flags: str) -> list[str | Path]:
        url = self.server.url(self.database, self.port)
        return [self.bench.binary, "mirror", self.folder, url, *flags]

    def sql(self, *flags: str) -> list[str | Path]:
        return [self.bench.binary, "sql", self.folder, "--format", "csv", *flags]

    def catch_up(self, *flags: str) -> Finished:
        command = self.mirror("--until-caught-up", *flags)
        return run_process("upfuse mirror", command, self.bench.timeout_s)

    def check(self, expected: str | None = None) -> None:
        expected = expected or self.server.totals(self.database)
        query = self.sql("-c", f"SELECT count(*), sum(cents) FROM {self.name}.t")
        found = run_process("upfuse sql", query, self.bench.timeout_s).output.split()[-1]
        if found != expected:
            raise Failure(f"the mirror of {self.database} has the totals {found}, not {expected}")


@contextmanager
def replica(
    bench: Bench, server: Server, database: str, port: int | None = None
) -> Iterator[Replica]:
    """An empty one, which is detached from the source afterwards."""
    with bench.scratch("mirror") as scratch:
        made = Replica(bench, server, database, scratch / "db", port)
        try:
            yield made
        finally:
            subprocess.run(made.mirror("--detach"), capture_output=True, check=False)
