"""The four engines behind one interface: a statement goes in, and an answer comes out."""

import os
import pty
import re
import select
import socket
import subprocess
import tempfile
import time
import tty
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import duckdb
import pymysql
from pymysql.constants import FIELD_TYPE

from .domains import SUMMER_TIME, UTC
from .values import Answer, Kind, Row, Value

PATIENCE_S = 120
CRASHED = "panicked, crashed or hung"
BINARY_CHARSET = 63
MYSQL_KINDS: dict[int, Kind] = {
    **dict.fromkeys([FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24], "exact"),
    **dict.fromkeys([FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG, FIELD_TYPE.NEWDECIMAL], "exact"),
    **dict.fromkeys([FIELD_TYPE.DATE, FIELD_TYPE.TIME], "time"),
    **dict.fromkeys([FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP], "time"),
    FIELD_TYPE.YEAR: "exact",
    FIELD_TYPE.FLOAT: "float",
    FIELD_TYPE.DOUBLE: "double",
    FIELD_TYPE.JSON: "json",
}
# Syntax, not supported, no such function, and its number of arguments.
MYSQL_LACKS = {1064, 1235, 1305, 1582, 1630}
# These warn of a spelling, not of a value.
MYSQL_DEPRECATIONS = {1287, 1681}
CSV_FIELD = re.compile(r'(?:"((?:[^"]|"")*)"|([^,\n]*))([,\n])')


class Engine(ABC):
    name: str
    zone = UTC

    @abstractmethod
    def run(self, sql: str) -> Answer: ...

    @abstractmethod
    def reset(self, zone: str) -> None:
        """Gives the session an empty database and a time zone."""

    @abstractmethod
    def enter(self) -> None:
        """Makes the session use that database and zone."""

    @abstractmethod
    def close(self) -> None: ...

    def use_zone(self, zone: str) -> None:
        if zone != self.zone:
            self.zone = zone
            self.enter()

    def require(self, sql: str) -> Answer:
        answer = self.run(sql)
        if answer.error:
            raise RuntimeError(f"{self.name}: {sql[:500]}: {answer.error}")
        return answer


class DuckDb(Engine):
    name = "duckdb"

    def __init__(self) -> None:
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "threads": 1,
                "memory_limit": "1GB",
                # Some random queries meet a bug of DuckDB's, which must not end the run.
                "disable_database_invalidation": True,
            }
        )

    def reset(self, zone: str) -> None:
        self.zone = zone
        self.run("ROLLBACK")
        self.require("USE main; DROP SCHEMA IF EXISTS answers CASCADE; CREATE SCHEMA answers")
        self.enter()

    def enter(self) -> None:
        self.require(f"USE answers; SET TimeZone = '{self.zone}'")

    def run(self, sql: str) -> Answer:
        try:
            relation = self.connection.sql(sql)
            if relation is None:
                return Answer()
            kinds = [self.kind(str(each)) for each in relation.types]
            printers = {"json": "to_json(#{})::VARCHAR", "bytes": "lower(hex(#{}))"}
            columns = (printers.get(k, "#{}::VARCHAR").format(i + 1) for i, k in enumerate(kinds))
            rows = relation.project(", ".join(columns)).fetchall()
        except (duckdb.CatalogException, duckdb.ParserException, duckdb.InternalException) as error:
            return Answer(error=str(error), lacks=True, by_type=True)
        except duckdb.Error as error:
            by_type = isinstance(error, duckdb.BinderException)
            return Answer(error=str(error).partition("\n")[0], by_type=by_type)
        return Answer(
            tuple(
                tuple(None if v is None else Value(k, v) for k, v in zip(kinds, row, strict=True))
                for row in rows
            )
        )

    @staticmethod
    def kind(name: str) -> Kind:
        if name.endswith("]") or name.startswith(("STRUCT", "TUPLE", "MAP", "JSON")):
            return "json"
        if name.startswith(("DATE", "TIME")):
            return "time"
        if name.endswith(("INT", "INTEGER")) or name.startswith(("DECIMAL", "BOOLEAN", "BIGNUM")):
            return "exact"
        others: dict[str, Kind] = {"DOUBLE": "double", "FLOAT": "float", "BLOB": "bytes"}
        return others.get(name, "text")

    def close(self) -> None:
        self.connection.close()


class Client(Engine):
    """A connection in MySQL's protocol."""

    def __init__(self, address: str, database: str) -> None:
        self.address, self.database = address, database
        self.connection = self.connect()

    def connect(self) -> Any:  # noqa: ANN401
        place: dict[str, Any] = {"unix_socket": self.address}
        if self.address.isdigit():
            place = {"host": "127.0.0.1", "port": int(self.address)}
        return pymysql.connect(
            user="root",
            autocommit=True,
            conv={},
            use_unicode=False,
            read_timeout=PATIENCE_S,
            ssl_disabled=True,
            **place,
        )

    def reset(self, zone: str) -> None:
        self.connection.close()
        self.connection = self.connect()
        self.zone = zone
        self.require(f"DROP DATABASE IF EXISTS {self.database}")
        self.require(f"CREATE DATABASE {self.database}")
        self.enter()

    def enter(self) -> None:
        self.require(f"USE {self.database}")
        self.require(f"SET time_zone = '{self.zone}'")

    def run(self, sql: str) -> Answer:
        cursor = self.connection.cursor()
        try:
            cursor.execute(sql)
        except pymysql.Error as error:
            if not self.connection.open:
                self.recover()
                return Answer(error=CRASHED)
            lacks = self.name == "mysql" and error.args[0] in MYSQL_LACKS
            return Answer(error=str(error.args[-1]), lacks=lacks, by_type=lacks)
        kinds: list[Kind] = [
            MYSQL_KINDS.get(f.type_code, "bytes" if f.charsetnr == BINARY_CHARSET else "text")
            for f in (cursor._result.fields if cursor.description else [])
        ]
        rows = tuple(tuple(map(self.value, kinds, row)) for row in cursor.fetchall())
        warnings = self.connection.show_warnings() if cursor.warning_count else []
        return Answer(rows, warned=any(int(w[1]) not in MYSQL_DEPRECATIONS for w in warnings))

    @staticmethod
    def value(kind: Kind, data: bytes | None) -> Value | None:
        if data is None:
            return None
        return Value(kind, data.hex() if kind == "bytes" else data.decode(errors="replace"))

    def recover(self) -> None:
        self.connection = self.connect()
        self.enter()


class MySql(Client):
    name = "mysql"

    def enter(self) -> None:
        super().enter()
        # Text compares by bytes in upfuse and in DuckDB.
        self.require("ALTER DATABASE COLLATE utf8mb4_bin")
        self.require("SET NAMES utf8mb4 COLLATE utf8mb4_bin")

    def install_zone(self, name: str) -> None:
        """A new server knows no zone by name."""
        if self.require(f"SELECT 1 FROM mysql.time_zone_name WHERE name = '{name}'").rows:
            return
        zone, offsets, changes = ZoneInfo(name), list[int](), list[str]()
        previous = None
        for second in range(0, 2**31, 3600) if name != UTC else [0]:
            offset = datetime.fromtimestamp(second, zone).utcoffset()
            if offset is not None and offset != previous:
                if offset.seconds not in offsets:
                    offsets.append(offset.seconds)
                changes.append(f"(@zone, {second}, {offsets.index(offset.seconds)})")
            previous = offset
        types = (f"(@zone, {i}, {offset}, {i > 0}, '')" for i, offset in enumerate(offsets))
        self.require("INSERT INTO mysql.time_zone VALUES (NULL, 'N')")
        self.require("SET @zone = last_insert_id()")
        self.require(f"INSERT INTO mysql.time_zone_transition_type VALUES {', '.join(types)}")
        self.require(f"INSERT INTO mysql.time_zone_transition VALUES {', '.join(changes)}")
        self.require(f"INSERT INTO mysql.time_zone_name VALUES ('{name}', @zone)")

    def close(self) -> None:
        self.run(f"DROP DATABASE IF EXISTS {self.database}")
        self.connection.close()


class Wire(Client):
    name = "wire"

    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary, folder
        self.start()

    def start(self) -> None:
        # Another process may take a port before the server does.
        for _ in range(5):
            with socket.socket() as first, socket.socket() as second:
                first.bind(("127.0.0.1", 0))
                second.bind(("127.0.0.1", 0))
                port, http = first.getsockname()[1], second.getsockname()[1]
            addresses = ["--mysql", f"127.0.0.1:{port}", "--http", f"127.0.0.1:{http}"]
            self.server = subprocess.Popen(
                [str(self.binary), "serve", str(self.folder), *addresses],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            deadline = time.monotonic() + PATIENCE_S
            while self.server.poll() is None and time.monotonic() < deadline:
                with suppress(pymysql.Error):
                    return super().__init__(str(port), "answers")
                time.sleep(0.05)
            self.close()
        raise RuntimeError(f"{self.binary} does not serve")

    def recover(self) -> None:
        self.close()
        self.start()
        self.enter()

    def close(self) -> None:
        self.server.kill()
        self.server.wait()


class Embedded(Engine):
    """The shell of `upfuse sql`, which unlike a script goes on after an error."""

    name = "embedded"
    PROMPTS = (b"\nupfuse> ", b"\nupfuse*> ")

    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary, folder
        self.start()

    def start(self) -> None:
        self.keyboard, terminal = pty.openpty()
        # A terminal that edits lines would limit their length.
        tty.setraw(terminal)
        self.screen, output = os.pipe()
        self.shell = subprocess.Popen(
            [
                str(self.binary),
                "sql",
                str(self.folder),
                "--format",
                "csv",
                "--spreadsheet-safe",
                "false",
            ],
            stdin=terminal,
            stdout=output,
            stderr=output,
            env={**os.environ, "TERM": "dumb", "UPFUSE_HISTORY": "", "RUST_BACKTRACE": "0"},
            start_new_session=True,
        )
        os.close(terminal)
        os.close(output)
        if self.read() is None:
            raise RuntimeError(f"{self.binary} opens no shell")

    def read(self) -> str | None:
        """What comes before the next prompt, if one comes."""
        output = b""
        while not output.endswith(self.PROMPTS):
            ready = select.select([self.screen], [], [], PATIENCE_S)[0]
            if not ready or not (piece := os.read(self.screen, 1 << 16)):
                return None
            output += piece
        return output.decode(errors="replace").rpartition("\n")[0]

    def reset(self, zone: str) -> None:
        self.zone = zone
        self.run("ROLLBACK")
        self.require("DROP DATABASE IF EXISTS answers")
        self.require("CREATE DATABASE answers")
        self.enter()

    def enter(self) -> None:
        self.require("USE answers")
        self.require(f"SET time_zone = '{self.zone}'")

    def run(self, sql: str) -> Answer:
        line = f"{sql};\n".encode()
        while line:
            line = line[os.write(self.keyboard, line) :]
        output = self.read()
        if output is None:
            self.close()
            self.start()
            self.enter()
            return Answer(error=CRASHED)
        if failure := re.search(r"^error: |panicked at", output, re.MULTILINE):
            return Answer(error=output[failure.start() :].removeprefix("error: "))
        rows: list[Row] = []
        row: list[Value | None] = []
        # The last line is a summary, and has no line break here.
        for field in CSV_FIELD.finditer(output[: output.rfind("\n") + 1]):
            text = field[2] or None if field[1] is None else field[1].replace('""', '"')
            row.append(None if text is None else Value("untyped", text))
            if field[3] == "\n":
                rows.append(tuple(row))
                row = []
        return Answer(tuple(rows[1:]))

    def close(self) -> None:
        self.shell.kill()
        self.shell.wait()
        os.close(self.keyboard)
        os.close(self.screen)


class Engines(NamedTuple):
    mysql: Engine
    duckdb: Engine
    embedded: Engine
    wire: Engine


@contextmanager
def started(binary: Path, mysql_address: str) -> Iterator[Engines]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        mysql = stack.enter_context(closing(MySql(mysql_address, f"answers_{os.getpid()}")))
        # Processes that share the server must not install a zone twice.
        mysql.require(f"SELECT get_lock('zones', {PATIENCE_S})")
        mysql.install_zone(UTC)
        mysql.install_zone(SUMMER_TIME)
        mysql.require("SELECT release_lock('zones')")
        yield Engines(
            mysql,
            stack.enter_context(closing(DuckDb())),
            stack.enter_context(closing(Embedded(binary, folder / "embedded"))),
            stack.enter_context(closing(Wire(binary, folder / "wire"))),
        )
