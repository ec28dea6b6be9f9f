"""The cursor of PEP 249."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING

from upfuse._errors import IntegrityError, ProgrammingError
from upfuse._parameters import Parameters
from upfuse._result import Result

if TYPE_CHECKING:
    from upfuse._connection import Connection

# A write of one row of parameters, with nothing in it that could hide a placeholder.
_PLAIN_WRITE = r"""(?isx)
    ( \s* (?:INSERT|REPLACE) \s+ INTO \s+ [\w."`]+ (?: \s* (?:ON\s*)? \([\w\s,"`]+\) ){0,2}
      \s* \bVALUES \s* )
    ( \( \s*\? (?:\s*,\s*\?)* \s*\) ) [\s;]*
"""
_VALUES_AT_ONCE = 20_000


class Cursor(Result):
    """Runs statements on a connection, and is the `Result` of the last one."""

    #: upfuse has no row ids.
    lastrowid = None

    def __init__(self, connection: Connection) -> None:
        super().__init__(None, connection._waits)
        self.connection = connection

    def _check(self) -> None:
        super()._check()
        self.connection._check()

    def execute(self, statement: str, parameters: Parameters | None = None) -> Cursor:
        """Runs one statement, as `Connection.sql` does."""
        self._check()
        self._show(None)
        self._show(self.connection._run(statement, parameters))
        return self

    def executemany(self, statement: str, rows: Iterable[Parameters]) -> Cursor:
        """Runs a statement with each list of parameters, all in one transaction.

        `Connection.upsert` is much quicker for many rows.
        """
        self._check()
        self._show(None)
        with self.connection._in_a_transaction():
            self.rowcount = sum(self._counts(statement, iter(rows)))
        return self

    def _counts(self, statement: str, rows: Iterator[Parameters]) -> Iterator[int]:
        import re

        plain = re.fullmatch(_PLAIN_WRITE, statement)
        if not plain:
            yield from (self._count(statement, row) for row in rows)
            return
        # Many rows go into one statement, which costs little more than one row does.
        start, marks = plain.groups()
        width = marks.count("?")
        listed = (_listed(row, width) for row in rows)
        while some := list(islice(listed, _VALUES_AT_ONCE // width + 1)):
            values = [value for row in some for value in row]
            try:
                yield self._count(start + ",".join([marks] * len(some)), values)
            except IntegrityError:
                # One after another, rows may replace each other.
                yield from (self._count(statement, row) for row in some)

    def _count(self, statement: str, parameters: Parameters) -> int:
        return max(self.connection.sql(statement, parameters).rowcount, 0)

    def setinputsizes(self, sizes: object) -> None:
        """Does nothing, as PEP 249 allows."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Does nothing, as PEP 249 allows."""


def _listed(row: Parameters, width: int) -> list[object]:
    if isinstance(row, str | bytes | Mapping) or not hasattr(row, "__len__") or len(row) != width:
        raise ProgrammingError(f"each row must be a list of {width} parameters, not {row!r:.60}")
    return list(row)
