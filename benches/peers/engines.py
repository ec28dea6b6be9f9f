"""How each peer loads, upserts and queries the table `t`.

A peer's library is imported only in the process that runs that peer.
"""

import fcntl
import socket
import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq

from harness.shapes import TOTALS_QUERY, Shape
from harness.upfuse import insert_from, quote, update_from_relation

Rows = Sequence[Sequence[Any]]
Source = Any
"""The path of a Parquet file, or its rows as a frame."""


class Engine(ABC):
    package: ClassVar[str]
    """Its name on PyPI."""
    syncs: ClassVar[bool] = True
    """Whether a commit is on disk when it returns. If not, the race syncs its new files."""
    reopens: ClassVar[bool] = True
    """Whether another process can open a copy of a loaded table."""
    launcher: ClassVar[tuple[str, ...]] = ()
    """What its process is started through."""
    sorts: ClassVar[bool] = False
    """Whether it stores the same rows in another order under another key."""
    uses_buckets: ClassVar[bool] = False

    def __init__(self, folder: Path, shape: Shape, url: str | None = None) -> None:
        self.data = folder / "data"
        self.location = url or str(self.data)
        self.shape = shape
        self.start(folder)

    @abstractmethod
    def start(self, folder: Path) -> None:
        """Imports the library and connects. Not timed."""

    @abstractmethod
    def load(self, path: Path) -> None: ...

    def warm_up(self) -> None:
        """Opens the loaded table and fills caches, as in a long-lived process. Not timed."""
        self.query(TOTALS_QUERY)

    @abstractmethod
    def upsert(self, source: Source) -> None: ...

    @abstractmethod
    def update(self, source: Source, columns: Sequence[str]) -> None:
        """Sets `columns` in the rows that have the source's keys."""

    @abstractmethod
    def query(self, sql: str) -> Rows: ...

    def close(self) -> None:  # noqa: B027
        """Lets go of the table's files, if it holds them. Not timed."""


class DuckDb(Engine):
    """MERGE into a table without a primary key, whose index would only slow it down."""

    package = "duckdb"

    def start(self, folder: Path) -> None:
        import duckdb

        self.data.mkdir(exist_ok=True)
        settings: dict[str, Any] = {"autoinstall_known_extensions": False}
        self.connection = duckdb.connect(self.data / "race.duckdb", config=settings)

    def load(self, path: Path) -> None:
        self.connection.execute(f"CREATE TABLE t AS FROM {quote(path)}; CHECKPOINT")

    def warm_up(self) -> None:
        self.query("SELECT bit_xor(hash(COLUMNS(*))) FROM t")

    def relation(self, source: Source) -> str:
        if isinstance(source, Path):
            return f"read_parquet({quote(source)})"
        self.connection.register("frame", source)
        return "frame"

    def upsert(self, source: Source) -> None:
        values = [name for name, _ in self.shape.columns if name not in self.shape.key]
        self.connection.execute(
            f"MERGE INTO t USING {self.relation(source)} AS s ON {self.shape.key_match}"
            f" WHEN MATCHED THEN UPDATE SET {', '.join(f'{name} = s.{name}' for name in values)}"
            " WHEN NOT MATCHED THEN INSERT"
        )

    def update(self, source: Source, columns: Sequence[str]) -> None:
        self.connection.execute(update_from_relation(self.shape, self.relation(source), columns))

    def query(self, sql: str) -> Rows:
        return self.connection.execute(sql).fetchall()

    def close(self) -> None:
        self.connection.close()


class DuckDbDeleteInsert(DuckDb):
    """DELETE and INSERT in one transaction, which does not update rows in place."""

    def upsert(self, source: Source) -> None:
        rows = self.relation(source)
        self.connection.execute(
            f"BEGIN; DELETE FROM t USING {rows} AS s WHERE {self.shape.key_match};"
            f" INSERT INTO t FROM {rows}; COMMIT"
        )


class Lance(Engine):
    """`merge_insert` without an index, which would slow down all but the smallest batches."""

    package = "pylance"
    uses_buckets = True
    syncs = False

    def start(self, folder: Path) -> None:
        import lance

        self.lance = lance

    def load(self, path: Path) -> None:
        self.lance.write_dataset(pq.read_table(path), self.data)

    def warm_up(self) -> None:
        self.dataset = self.lance.dataset(self.location)
        self.dataset.to_table(columns=list(self.shape.key))

    def upsert(self, source: Source) -> None:
        merge = self.dataset.merge_insert(list(self.shape.key))
        merge.when_matched_update_all().when_not_matched_insert_all().execute(table_of(source))

    def update(self, source: Source, columns: Sequence[str]) -> None:
        merge = self.dataset.merge_insert(list(self.shape.key))
        merge.when_matched_update_all().execute(table_of(source))

    def query(self, sql: str) -> Rows:
        batches = self.dataset.sql(sql).table_name("t").build().to_batch_records()
        return rows_of(pa.Table.from_batches(batches))


class Delta(Engine):
    """`merge` from a source in memory, whose bounds let it skip files."""

    package = "deltalake"
    uses_buckets = True
    syncs = False

    def start(self, folder: Path) -> None:
        import deltalake

        self.deltalake = deltalake

    def load(self, path: Path) -> None:
        self.deltalake.write_deltalake(self.data, pq.read_table(path))

    def warm_up(self) -> None:
        self.table = self.deltalake.DeltaTable(self.location)
        super().warm_up()

    def upsert(self, source: Source) -> None:
        merge = self.table.merge(
            table_of(source), self.shape.key_match, "s", "t", streamed_exec=False
        )
        merge.when_matched_update_all().when_not_matched_insert_all().execute()

    def update(self, source: Source, columns: Sequence[str]) -> None:
        merge = self.table.merge(
            table_of(source), self.shape.key_match, "s", "t", streamed_exec=False
        )
        merge.when_matched_update({name: f"s.{name}" for name in columns}).execute()

    def query(self, sql: str) -> Rows:
        reader = self.deltalake.QueryBuilder().register("t", self.table).execute(sql)
        return rows_of(pa.table(reader.read_all()))


class Databend(Engine):
    """REPLACE INTO a table clustered like upfuse's."""

    package = "databend"
    # Embedded Databend starts each process with an empty catalog.
    reopens = False
    # It also has a telemetry client and looks up a host name at start, so it gets a network of
    # its own, with nothing but loopback.
    launcher = ("unshare", "--net", "--map-root-user")

    def start(self, folder: Path) -> None:
        import databend

        enable_loopback()
        self.connection = databend.connect(str(folder))

    def load(self, path: Path) -> None:
        self.connection.execute(self.shape.create_table(primary_key=False))
        self.connection.execute(f"INSERT INTO t SELECT * FROM {quote(f'fs://{path}')}")

    def upsert(self, source: Source) -> None:
        file = quote(f"fs://{source}")
        self.connection.execute(f"REPLACE INTO t ON ({self.shape.key_list}) SELECT * FROM {file}")

    def update(self, source: Source, columns: Sequence[str]) -> None:
        values = ", ".join(f"t.{name} = s.{name}" for name in columns)
        self.connection.execute(
            f"MERGE INTO t USING (SELECT * FROM {quote(f'fs://{source}')}) AS s"
            f" ON {self.shape.key_match} WHEN MATCHED THEN UPDATE SET {values}"
        )

    def query(self, sql: str) -> Rows:
        return rows_of(self.connection.sql(sql).arrow())


class Package(Engine):
    """upfuse's Python package, which races only from frames."""

    package = "upfuse"
    sorts = True

    def start(self, folder: Path) -> None:
        import upfuse

        self.connection = upfuse.connect(self.data)

    def load(self, path: Path) -> None:
        self.connection.sql(self.shape.create_table(primary_key=True))
        self.connection.sql(insert_from(self.shape, path))

    def upsert(self, source: Source) -> None:
        self.connection.upsert("t", source)

    def update(self, source: Source, columns: Sequence[str]) -> None:
        self.connection.register("frame", source)
        self.connection.sql(update_from_relation(self.shape, "frame", columns))

    def query(self, sql: str) -> Rows:
        return self.connection.sql(sql).fetchall()

    def close(self) -> None:
        self.connection.close()


def table_of(source: Source) -> pa.Table:
    return pq.read_table(source) if isinstance(source, Path) else pa.table(source)


def rows_of(table: pa.Table) -> Rows:
    return [list(row.values()) for row in table.to_pylist()]


def enable_loopback() -> None:
    """A new network namespace starts with its loopback interface down."""
    set_interface_flags, up = 0x8914, 0x1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_interface_flags, struct.pack("16sH22x", b"lo", up))


# In running order. Lance is never far behind, so it sets a pace that lets slower peers stop early.
ENGINES: dict[str, type[Engine]] = {
    "lance": Lance,
    "duckdb-delete-insert": DuckDbDeleteInsert,
    "duckdb": DuckDb,
    "delta-rs": Delta,
    "databend": Databend,
}


def engine_class(name: str) -> type[Engine]:
    return Package if name == Package.package else ENGINES[name]
