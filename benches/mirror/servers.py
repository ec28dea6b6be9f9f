"""Source servers on loopback, driven by their own command-line clients."""

import os
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from signal import SIGINT, SIGTERM

from harness import disk
from harness.failure import Failure

START_TIMEOUT_S = 120
MAX_CHECKPOINTS = 10
SETTLED_LOG_BYTES = 100_000
STATUSES = "'new', 'paid', 'packed', 'shipped', 'delivered', 'returned'"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Server(ABC):
    """Its data folder is kept between runs. It does not sync, so it writes as fast as it can."""

    name: str
    tool: str
    printer: str
    """The client's quickest way to print a table, in words."""
    stop_signal: int

    def __init__(self, folder: Path) -> None:
        self.programs = Path(os.environ["UPFUSE_TEST_TOOLS"]) / self.tool
        self.folder = folder
        self.port = free_port()

    @abstractmethod
    def initialize(self) -> list[str | Path]: ...

    @abstractmethod
    def serve(self) -> list[str | Path]: ...

    @abstractmethod
    def client(self, database: str | None) -> list[str | Path]:
        """Runs the statements on its standard input, and prints rows without headers."""

    @abstractmethod
    def print_all(self, database: str) -> list[str | Path]:
        """Prints the table `t`."""

    @abstractmethod
    def url(self, database: str, port: int | None = None) -> str: ...

    @abstractmethod
    def mirrored_name(self, database: str) -> str: ...

    @abstractmethod
    def orders(self, rows: int) -> str:
        """Statements that make the table `t`."""

    @abstractmethod
    def updater(self) -> str:
        """Creates `scatter(first, count, size)`: single-row updates, committed by the hundred."""

    @abstractmethod
    def forget_applied_log(self, database: str, catch_up: Callable[[], float]) -> None:
        """Sees to it that the mirror's next start does not have an earlier load read again."""

    def run(self, database: str | None, sql: str) -> str:
        done = subprocess.run(
            self.client(database), input=sql, capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            raise Failure(f"{self.name} refused {sql[:200]}: {done.stderr.strip()}")
        return done.stdout.strip()

    def totals(self, database: str) -> str:
        return self.run(database, "SELECT concat(count(*), ',', sum(cents)) FROM t")

    def recreate(self, database: str, sql: str) -> None:
        self.run(None, f"DROP DATABASE IF EXISTS {database}; CREATE DATABASE {database};")
        self.run(database, sql)

    def keep(self, database: str, sql: str) -> str:
        """Makes a database unless an earlier run did, and gives the totals of its table."""
        made = self.folder / f"{database}.totals"
        if not made.exists():
            self.recreate(database, sql)
            made.write_text(self.totals(database))
        return made.read_text()

    @contextmanager
    def running(self) -> Iterator[None]:
        if not (self.folder / "ready").exists():
            disk.empty_folder(self.folder)
            subprocess.run(self.initialize(), check=True, capture_output=True)
            (self.folder / "ready").touch()
        with (self.folder / "log").open("w") as log:
            process = subprocess.Popen(self.serve(), stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not self.answers():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise Failure(f"{self.name} does not start; see {self.folder / 'log'}")
                time.sleep(0.1)
            yield
        finally:
            process.send_signal(self.stop_signal)
            process.wait()

    def answers(self) -> bool:
        try:
            self.run(None, "SELECT 1")
        except Failure:
            return False
        return True


class MySql(Server):
    name = "MySQL"
    tool = "mysql"
    printer = "mysql --quick"
    stop_signal = SIGTERM

    def mysqld(self) -> list[str | Path]:
        user = ["--user=root"] if os.geteuid() == 0 else []
        data = f"--datadir={self.folder / 'data'}"
        return [self.programs / "bin/mysqld", "--no-defaults", *user, data]

    def initialize(self) -> list[str | Path]:
        return [*self.mysqld(), "--initialize-insecure"]

    def serve(self) -> list[str | Path]:
        return [
            *self.mysqld(),
            *("--bind-address=127.0.0.1", f"--port={self.port}", "--socket=socket"),
            *("--mysqlx=OFF", "--innodb-buffer-pool-size=4G", "--innodb-redo-log-capacity=1G"),
            *("--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=OFF"),
            *("--innodb-flush-method=fsync", "--innodb-buffer-pool-load-at-startup=OFF"),
            *("--innodb-log-writer-threads=OFF", "--binlog-expire-logs-seconds=86400"),
        ]

    def client(self, database: str | None) -> list[str | Path]:
        return [
            *(self.programs / "bin/mysql", "--no-defaults", "--host=127.0.0.1", "--user=root"),
            *(f"--port={self.port}", "--ssl-mode=DISABLED", "--batch", "--skip-column-names"),
            *([database] if database else []),
        ]

    def print_all(self, database: str) -> list[str | Path]:
        return [*self.client(database), "--quick", "--execute=SELECT * FROM t"]

    def url(self, database: str, port: int | None = None) -> str:
        return f"mysql://root@127.0.0.1:{port or self.port}/{database}?sslmode=disable"

    def mirrored_name(self, database: str) -> str:
        return database

    def orders(self, rows: int) -> str:
        return f"""
            SET sql_log_bin = 0, cte_max_recursion_depth = 1000000;
            CREATE TABLE t (id BIGINT PRIMARY KEY, ts DATETIME, tenant INT, cents BIGINT,
                status VARCHAR(10), note VARCHAR(16));
            INSERT INTO t
            WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 1999),
                m (i) AS (SELECT 0 UNION ALL SELECT i + 2000 FROM m WHERE i + 2000 < {rows}),
                ids (id) AS (SELECT STRAIGHT_JOIN m.i + n.i FROM m, n WHERE m.i + n.i < {rows})
            SELECT id, TIMESTAMP '2020-01-01 00:00:00' + INTERVAL 20 * id SECOND,
                crc32(id) % 1000, crc32(-id) % 1000000, elt(1 + crc32(3 * id) % 6, {STATUSES}),
                left(md5(id), 16)
            FROM ids ORDER BY id;
            ANALYZE TABLE t;"""

    def forget_applied_log(self, database: str, catch_up: Callable[[], float]) -> None:
        catch_up()

    def reshaped(self, source: str, key_type: str, *keys: str) -> str:
        """Statements that make `t` of the rows of another, once under each of `keys`."""
        columns = "ts, tenant, cents, status, note"
        inserts = "".join(f"INSERT INTO t SELECT {key}, {columns} FROM {source};" for key in keys)
        return f"""
            SET sql_log_bin = 0, transaction_isolation = 'READ-COMMITTED';
            CREATE TABLE t LIKE {source.split()[0]}; ALTER TABLE t MODIFY id {key_type};
            {inserts} ANALYZE TABLE t;"""

    def updater(self) -> str:
        return """
            DELIMITER //
            CREATE PROCEDURE scatter(i BIGINT, n BIGINT, size BIGINT) BEGIN
                START TRANSACTION;
                WHILE n > 0 DO
                    UPDATE t SET cents = cents + 1 WHERE id = i * 2654435761 % 4294967296 % size;
                    SET i = i + 1, n = n - 1;
                    IF n % 100 = 0 THEN COMMIT; START TRANSACTION; END IF;
                END WHILE;
                COMMIT;
            END//"""


class Postgres(Server):
    name = "PostgreSQL"
    tool = "postgres"
    printer = "psql's COPY"
    stop_signal = SIGINT

    def program(self, name: str) -> list[str | Path]:
        """PostgreSQL refuses to run as root, so root gets another id in a namespace of its own."""
        disguise = ["unshare", "--map-user=1", "--map-group=1"] if os.geteuid() == 0 else []
        return [*disguise, self.programs / "bin" / name, "-D", self.folder / "data"]

    def initialize(self) -> list[str | Path]:
        options = ("-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        return [*self.program("initdb"), *options]

    def serve(self) -> list[str | Path]:
        return [
            *self.program("postgres"),
            *("--listen_addresses=127.0.0.1", f"--port={self.port}", "--unix_socket_directories="),
            *("--wal_level=logical", "--shared_buffers=1GB", "--max_wal_size=4GB", "--fsync=off"),
        ]

    def client(self, database: str | None) -> list[str | Path]:
        target = f"postgres://postgres@127.0.0.1:{self.port}/{database or 'postgres'}"
        return [self.programs / "bin/psql", "-XqAt", "--set=ON_ERROR_STOP=1", target]

    def print_all(self, database: str) -> list[str | Path]:
        return [*self.client(database), "--command=COPY t TO STDOUT"]

    def url(self, database: str, port: int | None = None) -> str:
        return f"postgres://postgres@127.0.0.1:{port or self.port}/{database}?sslmode=disable"

    def mirrored_name(self, database: str) -> str:
        return "public"

    def orders(self, rows: int) -> str:
        return f"""
            CREATE TABLE t AS SELECT id, TIMESTAMP '2020-01-01' + id * INTERVAL '20 s' AS ts,
                abs(hashint8(id) % 1000) AS tenant, abs(hashint8(-id) % 1000000)::bigint AS cents,
                (ARRAY[{STATUSES}])[1 + abs(hashint8(3 * id) % 6)] AS status,
                left(md5(id::text), 16) AS note
            FROM generate_series(0, {rows}::bigint - 1) AS id;
            ALTER TABLE t ADD PRIMARY KEY (id);
            VACUUM FREEZE ANALYZE t;"""

    def forget_applied_log(self, database: str, catch_up: Callable[[], float]) -> None:
        """A slot restarts at a list of running transactions, which a checkpoint logs."""
        self.run(database, "VACUUM ANALYZE t")
        lag = "SELECT max(pg_current_wal_lsn() - restart_lsn) FROM pg_replication_slots"
        for _ in range(MAX_CHECKPOINTS):
            self.run(database, "CHECKPOINT")
            catch_up()
            if int(self.run(database, lag)) < SETTLED_LOG_BYTES:
                return
        raise Failure("the replication slot does not move on")

    def updater(self) -> str:
        return """
            CREATE PROCEDURE scatter(i bigint, n bigint, size bigint) LANGUAGE plpgsql AS $$ BEGIN
                WHILE n > 0 LOOP
                    UPDATE t SET cents = cents + 1 WHERE id = i * 2654435761 % 4294967296 % size;
                    i := i + 1; n := n - 1;
                    IF n % 100 = 0 THEN COMMIT; END IF;
                END LOOP;
            END $$;"""
