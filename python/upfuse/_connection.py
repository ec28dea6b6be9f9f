"""A connection to a database."""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any

from upfuse import _errors, _options
from upfuse._changes import Changes
from upfuse._cursor import Cursor
from upfuse._engine import native, refuse_if_inherited
from upfuse._errors import InterfaceError, ProgrammingError
from upfuse._mirror import Mirror
from upfuse._options import Names, Reading, Request
from upfuse._parameters import Parameters, literals
from upfuse._report import PreparedWrite, Report
from upfuse._result import Result
from upfuse._sources import Source, paths_or_data
from upfuse._waits import Waits

if TYPE_CHECKING:
    from upfuse._native import Frames, Rows, Session, StreamBatch

_FRAME = "the frame"
_open: weakref.WeakSet[Connection] = weakref.WeakSet()


def connect(
    location: str | os.PathLike[str],
    *,
    autocommit: bool = True,
    memory_limit: int | str | None = None,
) -> Connection:
    """Opens the database in a folder, which is created on first use, or at `s3://bucket/prefix`.

    Args:
        location: The folder or URL.
        autocommit: With False, the first statement opens a transaction, which `commit` ends.
        memory_limit: Bytes, or a size such as "512MB". Larger work spills to disk. The default is
            half of the machine's memory.
    """
    limit = None if memory_limit is None else str(memory_limit)
    return Connection(native().Session(os.fsdecode(location), limit), autocommit)


class Connection:
    """A session with its own settings and transaction. `connect` makes one.

    Threads may share it: statements start one after another, and queries then run side by side.
    As a context manager, it commits unless there is an exception, and closes.
    """

    Warning = _errors.Warning
    Error = _errors.Error
    InterfaceError = _errors.InterfaceError
    DatabaseError = _errors.DatabaseError
    DataError = _errors.DataError
    OperationalError = _errors.OperationalError
    IntegrityError = _errors.IntegrityError
    InternalError = _errors.InternalError
    ProgrammingError = _errors.ProgrammingError
    NotSupportedError = _errors.NotSupportedError

    def __init__(self, session: Session, autocommit: bool) -> None:
        #: The folder as an absolute path, or the URL.
        self.location = session.location()
        self._session = session
        self._autocommit = autocommit
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._is_closed = False
        self._waits = Waits()
        self._registered: dict[str, object] = {}
        self._mirrors: list[Mirror] = []
        _open.add(self)

    def _check(self) -> None:
        refuse_if_inherited("connection", self._process)
        if self._is_closed:
            raise InterfaceError("the connection is closed")

    @contextmanager
    def _turn(self, *, begins: bool = False) -> Iterator[Session]:
        """The session, for this thread alone. It `begins` a transaction if autocommit is off."""
        # After a fork the lock may be held for good, so this comes first too.
        self._check()
        with self._lock:
            self._check()
            if begins and not self._autocommit and not self._session.in_transaction():
                self._session.execute("BEGIN", [])
            yield self._session

    def upsert(
        self,
        table: str,
        data: object,
        on: Names | None = None,
        *,
        cluster_by: Names | None = None,
        version_column: str | None = None,
        delete_when: str | None = None,
        last_wins: bool = False,
        add_columns: bool = False,
        update_only_given: bool = False,
        reset_missing: bool = False,
        dry_run: bool = False,
        new_only: bool = False,
        allow_changed: bool = False,
        allow_late: bool = False,
        **reading: Reading,
    ) -> Report:
        """Adds the rows whose key is new and replaces the others, all at once or not at all.

        Columns match by name. A table that is missing is created from the data.

        Args:
            table: `name` or `database.name`. It is not SQL, and needs no quotes.
            data: A frame of pandas, Polars or PyArrow, any object with `__arrow_c_stream__`, a
                dictionary of columns, an iterable of dictionaries or of frames, or paths: files,
                globs, folders and URLs.
            on: The key columns, and the primary key of a new table. The default is the table's.
            cluster_by: The SQL expressions that a new table is sorted by.
            version_column: The column of a new table whose highest value wins for each key.
            delete_when: An SQL condition. Rows that meet it only delete their key.
            last_wins: Of rows with the same key, keep the last instead of failing.
            add_columns: Add columns that the table lacks, instead of failing.
            update_only_given: Keep stored values that the data leaves out, instead of failing.
            reset_missing: Set those values to their default, instead of failing.
            dry_run: Report what would change, but write nothing.
            new_only: Apply only the files that the table has no record of, and record them.
            allow_changed: Apply a recorded file again if it has changed, instead of failing.
            allow_late: Apply a file that is out of order, instead of failing.
            **reading: The options of `upfuse replace` for reading, such as `ignore_columns`,
                `index_column`, `nanoseconds`, `delimiter` or `changes`.
        """
        if cluster_by is not None and not isinstance(cluster_by, str):
            cluster_by = ", ".join(cluster_by)
        request = Request(
            table,
            _options.names(on),
            [],
            _options.reading("upsert", reading),
            cluster_by=cluster_by,
            version_column=version_column,
            delete_when=delete_when,
            last_wins=bool(last_wins),
            add_columns=bool(add_columns),
            update_only_given=bool(update_only_given),
            reset_missing=bool(reset_missing),
            dry_run=bool(dry_run),
            new_only=bool(new_only),
            allow_changed=bool(allow_changed),
            allow_late=bool(allow_late),
        )
        return Report(**self._upsert(request, data)[0])

    def prepare(
        self,
        table: str,
        data: object,
        on: Names | None = None,
        *,
        delete_when: str | None = None,
        last_wins: bool = False,
        update_only_given: bool = False,
        reset_missing: bool = False,
        **reading: Reading,
    ) -> PreparedWrite:
        """Does an `upsert` into a table that exists, except for the commit.

        Any number of processes can each prepare a part of a change, for one `commit_prepared`.
        """
        request = Request(
            table,
            _options.names(on),
            [],
            _options.reading("prepare", reading),
            prepare=True,
            delete_when=delete_when,
            last_wins=bool(last_wins),
            update_only_given=bool(update_only_given),
            reset_missing=bool(reset_missing),
        )
        return PreparedWrite(self._upsert(request, data)[1] or "")

    def _upsert(self, request: Request, data: object) -> tuple[dict[str, Any], str | None]:
        self._check()
        files, data = paths_or_data(data)
        request = request._replace(files=files)
        request.check()
        with self._frames(_FRAME) as frames:
            source = Source(frames, dict(request.reading), self._waits, is_upsert=True)
            if not files:
                source.read(data)
                # Where warnings are errors, this stops the write.
                _errors.warn(source.notes)
                request = request._replace(files=[_FRAME])
            with self._turn(begins=not request.prepare) as session:
                if request.prepare:
                    self._refuse_transaction("prepare")
                fields, prepared = session.upsert(request, None if files else frames)
        _errors.warn(fields["notes"])
        fields["notes"] = source.notes + fields["notes"]
        return fields, prepared

    @contextmanager
    def _frames(self, name: str) -> Iterator[Frames]:
        """Closed at once, since a traceback would keep their memory and the database."""
        frames = self._session.frames(name)
        try:
            yield frames
        finally:
            frames.close()

    def commit_prepared(self, writes: Iterable[PreparedWrite | str]) -> dict[str, Report]:
        """Publishes prepared writes, or their JSON, in one commit. Returns a report for each table.

        A write that is given twice, or was committed before, is applied once.
        """
        texts = [write if isinstance(write, str) else write.to_json() for write in writes]
        with self._turn() as session:
            self._refuse_transaction("commit_prepared")
            return {table: Report(**fields) for table, fields in session.commit_prepared(texts)}

    def _refuse_transaction(self, method: str) -> None:
        if self._session.in_transaction():
            raise ProgrammingError(f"{method}() cannot be part of a transaction; end that first")

    def sql(self, statement: str, parameters: Parameters | None = None) -> Result:
        """Runs one statement at once. For a query, that is up to its first rows.

        Args:
            statement: The SQL.
            parameters: A list for `?`, or for `$1` and so on; or a dictionary for `$name`. They are
                values, and never read as SQL.
        """
        return Result(self._run(statement, parameters), self._waits)

    def _run(self, statement: str, parameters: Parameters | None) -> Rows | Report | None:
        values = literals(parameters)
        with self._turn(begins=not self._autocommit and not _is_begin(statement)) as session:
            outcome, notes = session.execute(statement, values)
        _errors.warn(notes)
        if isinstance(outcome, dict):
            return Report(**outcome, notes=notes)
        if outcome is not None:
            with self._waits.of(outcome):
                outcome.start()
        return outcome

    def register(self, name: str, data: object) -> None:
        """Lets this connection's SQL read a frame as the table `name`, any number of times.

        It takes what `upsert` does, other than paths. A frame's memory is shared. A stream is read
        to its end now, and goes to disk if it is large.
        """
        self._check()
        with self._frames(name) as frames:
            source = Source(frames, {}, self._waits, is_upsert=False)
            source.read(data)
            with self._turn() as session:
                session.register(name, frames)
                self._registered[name.lower()] = source.kept
        _errors.warn(source.notes)

    def unregister(self, name: str) -> None:
        """Forgets a registered frame, if there is one of that name."""
        with self._turn() as session:
            session.register(name, None)
            self._registered.pop(name.lower(), None)

    def changes(self, stream: str) -> Changes:
        """The changes that a stream has now. It gives them again until they are acknowledged.

        `stream` is `name` or `database.name`, as CREATE STREAM made it.
        """
        with self._turn() as session:
            return Changes(*session.read_stream(stream), self._acknowledge, self._waits)

    def _acknowledge(self, batch: StreamBatch) -> None:
        with self._turn(begins=True) as session:
            session.acknowledge(batch)

    def cursor(self) -> Cursor:
        """A cursor, as PEP 249 has them. It shares the connection's transaction."""
        self._check()
        return Cursor(self)

    def execute(self, statement: str, parameters: Parameters | None = None) -> Cursor:
        """`Cursor.execute` on a new cursor."""
        return self.cursor().execute(statement, parameters)

    def executemany(self, statement: str, rows: Iterable[Parameters]) -> Cursor:
        """`Cursor.executemany` on a new cursor."""
        return self.cursor().executemany(statement, rows)

    @property
    def autocommit(self) -> bool:
        """Whether each statement outside an explicit transaction commits. Turning it on commits."""
        return self._autocommit

    @autocommit.setter
    def autocommit(self, is_on: bool) -> None:
        with self._turn():
            if is_on and not self._autocommit:
                self.commit()
            self._autocommit = is_on

    @property
    def in_transaction(self) -> bool:
        """Whether a transaction is open."""
        with self._turn() as session:
            return session.in_transaction()

    def begin(self) -> None:
        """Opens a transaction, which all threads that use the connection are then part of."""
        self._run("BEGIN", None)

    def commit(self) -> None:
        """Commits the open transaction, if any. After a `ConflictError`, run it again."""
        self._end("COMMIT")

    def rollback(self) -> None:
        """Undoes the open transaction, if any."""
        self._end("ROLLBACK")

    def _end(self, statement: str) -> None:
        with self._turn() as session:
            if session.in_transaction():
                session.execute(statement, [])

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """A block that commits at its end, or rolls back after an exception.

        Other threads that use this connection wait until then.
        """
        with self._turn():
            if self.in_transaction:
                raise ProgrammingError(
                    "a transaction is already open; commit or roll it back first"
                )
            try:
                self.begin()
                yield self
                self.commit()
            except BaseException:
                with suppress(InterfaceError):
                    self.rollback()
                raise

    def _in_a_transaction(self) -> AbstractContextManager[object]:
        """The open one, or else one that ends with the block."""
        if self._autocommit and not self.in_transaction:
            return self.transaction()
        return self._turn(begins=True)

    def interrupt(self) -> None:
        """From another thread, cancels what others are waiting for, with `OperationalError`."""
        refuse_if_inherited("connection", self._process)
        self._waits.interrupt()
        # Queries may outlive the session.
        with suppress(ProgrammingError):
            self._session.cancel()

    def duplicate(self) -> Connection:
        """Another connection, which shares this one's cache, memory limit and running mirrors.

        It has its own settings and transaction, so threads with one each can write at once.
        """
        self._check()
        return Connection(self._session.duplicate(), self._autocommit)

    def mirror(
        self,
        url: str,
        *,
        until_caught_up: bool = False,
        tables: Names | None = None,
        exclude: Names | None = None,
        include: Names | None = None,
        as_text: Names | None = None,
        resync: Names | None = None,
        workers: int | None = None,
        chunks_per_table: int | None = None,
        batch_size: int | None = None,
        batch_age: float | None = None,
        check_rate: int | None = None,
    ) -> Mirror:
        """Starts to copy a MySQL database or a PostgreSQL schema, and then to follow its log.

        It returns once the source has been checked, or with `until_caught_up` once all that the
        source had is applied. The options and the URL are those of `upfuse mirror`.
        """
        self._check()
        lists = {"tables": tables, "exclude": exclude, "include": include, "as_text": as_text}
        request = {
            **{key: None if it is None else _options.names(it) for key, it in lists.items()},
            "resync": _options.names(resync),
            "workers": workers,
            "chunks_per_table": chunks_per_table,
            "batch_size": batch_size,
            "batch_age": batch_age,
            "check_rate": check_rate,
            "until_caught_up": bool(until_caught_up),
        }
        running = native().Mirror(self._session, url, request)
        try:
            running.start(self._session)
            mirror = Mirror(running)
            if until_caught_up:
                mirror.wait()
                mirror.stop()
        except BaseException:
            running.close()
            raise
        with self._turn():
            self._mirrors = [*(other for other in self._mirrors if other._running), mirror]
        return mirror

    def detach_mirror(self, url: str, *, source_is_gone: bool = False) -> None:
        """Removes what a mirror made on its source, and keeps its tables as ordinary ones."""
        self._check()
        mirror = native().Mirror(self._session, url, None)
        try:
            mirror.detach(source_is_gone)
        finally:
            mirror.close()

    def close(self) -> None:
        """Rolls back, stops this connection's mirrors, and finishes the upkeep that is owed."""
        if self._process == os.getpid():
            with self._lock:
                self._is_closed = True
                while self._mirrors:
                    self._mirrors.pop()._close()
                self._session.close()
                self._registered.clear()

    def __enter__(self) -> Connection:
        self._check()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            if kind is None and not self._is_closed and self._process == os.getpid():
                self.commit()
        finally:
            self.close()

    def __reduce__(self) -> str:
        raise TypeError("a connection cannot be pickled; pass its location, and connect again")

    def __repr__(self) -> str:
        return f"<upfuse.Connection {self.location!r}{', closed' if self._is_closed else ''}>"


def _is_begin(statement: str) -> bool:
    import re

    return bool(re.match(r"(?i)(?:\s|--.*\n|/\*(?:[^*]|\*(?!/))*\*/)*(?:BEGIN|START)\b", statement))


@atexit.register
def _close_all() -> None:
    """Ends the engine's work while Python can still free what the engine holds of it."""
    for connection in list(_open):
        with suppress(_errors.Error):
            connection.interrupt()
            # A daemon thread may be inside a transaction that it will never leave.
            if connection._lock.acquire(timeout=1):
                connection.close()
                connection._lock.release()
