"""What a statement returns."""

from __future__ import annotations

import os
from collections.abc import Iterator
from importlib import import_module
from itertools import islice
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from upfuse import _pandas
from upfuse._engine import refuse_if_inherited
from upfuse._errors import DataError, Error, InterfaceError, OperationalError, ProgrammingError
from upfuse._report import Report
from upfuse._waits import Waits

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

    from upfuse._native import Reader, Rows

Row = tuple[Any, ...]
#: Name, type, display size, internal size, precision, scale, and whether it may hold NULL.
ColumnDescription = tuple[str, str, None, None, int | None, int | None, bool]
_Self = TypeVar("_Self", bound="Result")

_SHOWN_ROWS = 10
_SHOWN_CHARACTERS = 40


class Result:
    """The rows of a query, or the report of a write.

    The query runs as its rows are read. `df`, `pl` and `arrow` keep the rows, so they can be read
    again in any way. The `fetch` methods, iteration and `__arrow_c_stream__` read them only once.
    """

    def __init__(self, outcome: Rows | Report | None, waits: Waits) -> None:
        #: How many rows `fetchmany` returns unless it is told.
        self.arraysize = 1
        self._is_closed = False
        self._waits = waits
        self._process = os.getpid()
        self._show(outcome)

    def _show(self, outcome: Rows | Report | None) -> None:
        #: What the statement wrote, if it is a write.
        self.report = outcome if isinstance(outcome, Report) else None
        #: The rows that a write added, replaced or deleted. It is -1 for other statements.
        self.rowcount = -1
        if self.report:
            self.rowcount = self.report.added + self.report.replaced + self.report.deleted
        self._rows = None if isinstance(outcome, Report) else outcome
        self._reader: Reader | None = None
        self._batch: Iterator[Row] = iter(())
        self._failure: Error | None = None

    def _check(self) -> None:
        if self._is_closed:
            raise InterfaceError(f"the {type(self).__name__.lower()} is closed")

    def _require_rows(self) -> Rows:
        self._check()
        refuse_if_inherited("result", self._process)
        if self._rows is None:
            raise ProgrammingError("there are no rows to read, as the last statement was no query")
        return self._rows

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return [column[0] for column in self.description or ()]

    @property
    def description(self) -> list[ColumnDescription] | None:
        """The columns as PEP 249 describes them, with types as SQL names them. None if no query."""
        if self._rows is None:
            return None
        described: list[ColumnDescription] = []
        for name, sql, is_nullable in self._rows.columns():
            precision = scale = None
            if sql.startswith("DECIMAL("):
                precision, scale = map(int, sql.strip("DECIMAL()").split(","))
            described.append((name, sql, None, None, precision, scale, is_nullable))
        return described

    def _collect(self, texts: Literal["view", "plain", "large"], marks_json: bool) -> Rows:
        with self._waits.of(self._require_rows()) as rows:
            return rows.collect(texts, marks_json)

    def df(self) -> pandas.DataFrame:
        """All rows as a pandas frame. Integers and booleans with NULL get a nullable type."""
        _require("pandas", "df")
        rows = self._require_rows()
        if pa := _pandas.pyarrow():
            return _pandas.from_arrow(pa.table(self._collect("large", False)))
        reader = self._collect("view", False).reader()
        values: list[list[object]] = [[] for _ in rows.columns()]
        while (batch := reader.next_columns()) is not None:
            for column, part in zip(values, batch, strict=True):
                column += part
        return _pandas.from_values(rows.columns(), values)

    def pl(self) -> polars.DataFrame:
        """All rows as a Polars frame, which shares their memory."""
        library = _require("polars", "pl")
        if [int(part) for part in library.__version__.split(".")[:2]] < [1, 10]:
            # It would read only the first batch, and say nothing.
            raise ImportError("pl() needs Polars 1.10 or later: pip install --upgrade polars")
        if len(set(self.columns)) < len(self.columns):
            raise ProgrammingError("Polars needs columns with different names; rename one with AS")
        return library.DataFrame(self._collect("view", False))

    def arrow(self) -> pyarrow.Table:
        """All rows as a PyArrow table, with text as plain `string` arrays."""
        return _require("pyarrow", "arrow").table(self._collect("plain", True))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The rows for any library that reads Arrow, a batch at a time and without a copy."""
        return self._require_rows().__arrow_c_stream__(requested_schema)

    def _fetch(self, size: int | None) -> list[Row]:
        """Any exception may have cost rows, so every later call fails too."""
        source = self._require_rows()
        if self._failure:
            raise self._failure
        try:
            rows = list(islice(self._batch, size))
            while size is None or len(rows) < size:
                self._reader = self._reader or source.reader()
                with self._waits.of(source):
                    columns = self._reader.next_columns()
                if columns is None:
                    break
                self._batch = zip(*columns, strict=True)
                rows += islice(self._batch, None if size is None else size - len(rows))
        except BaseException as error:
            lost = f"rows of this result were lost to {error!r}; run the query again"
            self._failure = error if isinstance(error, Error) else OperationalError(lost)
            self._batch = iter(())
            if isinstance(error, OverflowError):
                raise DataError(f"a value is beyond what Python can hold: {error}") from error
            raise
        return rows

    def fetchone(self) -> Row | None:
        """The next row, or None after the last."""
        self._check()
        return next(self._batch, None) or next(iter(self._fetch(1)), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        """The next `size` rows, or as many as are left."""
        return self._fetch(max(self.arraysize if size is None else size, 0))

    def fetchall(self) -> list[Row]:
        """All rows that are left, as tuples."""
        return self._fetch(None)

    def __iter__(self: _Self) -> _Self:
        return self

    def __next__(self) -> Row:
        if (row := self.fetchone()) is None:
            raise StopIteration
        return row

    def close(self) -> None:
        """Stops the query, and frees its rows."""
        if self._rows is not None:
            self._rows.close()
        self._show(None)
        self._is_closed = True

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def _preview(self, rows: Rows) -> list[list[str]]:
        """The names and the first rows, which stay to be read."""
        first = zip(*rows.peek(_SHOWN_ROWS), strict=True)
        return [list(map(_shown, row)) for row in (self.columns, *first)]

    def __repr__(self) -> str:
        if self._rows is None:
            return repr(self.report) if self.report else f"<upfuse.{type(self).__name__}>"
        lines = self._preview(self._rows)
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join([*table, "(first rows)"])

    def _repr_html_(self) -> str | None:
        from html import escape

        if self._rows is None:
            return self.report._repr_html_() if self.report else None
        rows = (
            "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in line)
            for number, line in enumerate(self._preview(self._rows))
            for tag in ["td" if number else "th"]
        )
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table><caption>First rows</caption>{body}</table>"


def _shown(value: object) -> str:
    text = "NULL" if value is None else str(value)
    if len(text) > _SHOWN_CHARACTERS:
        text = text[: _SHOWN_CHARACTERS - 1] + "…"
    return text if text.isprintable() else repr(text)[1:-1]


def _require(library: str, method: str) -> Any:  # noqa: ANN401
    try:
        return import_module(library)
    except ImportError as error:
        raise ImportError(f"{method}() needs {library}: pip install {library}") from error
