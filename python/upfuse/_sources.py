"""Hands any kind of frame to the engine. No library is imported that the caller has not."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from upfuse import _pandas
from upfuse._engine import native
from upfuse._errors import NotSupportedError, ProgrammingError
from upfuse._result import Result
from upfuse._values import SCALARS, Column, Converter, batch
from upfuse._waits import Waits

if TYPE_CHECKING:
    from upfuse._native import Frames

# Dictionaries are turned into columns so many at a time.
_BATCH_ROWS = 64 * 1024
_MAKERS = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "table"}
_KINDS = (
    "a frame of pandas, Polars or PyArrow, an object with __arrow_c_stream__, a dictionary of "
    "columns, or an iterable of dictionaries or of frames"
)


def paths_or_data(data: Any) -> tuple[list[str], Any]:  # noqa: ANN401
    """The paths that `data` names. If it names none, also `data`, or what now stands for it."""
    if isinstance(data, str | os.PathLike):
        return [os.fsdecode(data)], None
    if isinstance(data, io.IOBase):
        raise ProgrammingError("an open file cannot be read as rows; give its path")
    first = list(data[:1]) if isinstance(data, list | tuple) else []
    if isinstance(data, Iterator) and not hasattr(data, "__arrow_c_stream__"):
        first = list(islice(data, 1))
        data = chain(first, data)
    if first and isinstance(first[0], str | os.PathLike):
        return list(map(os.fsdecode, data)), None
    return [], data


def _is(value: object, library: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


class Source:
    """Reads data to its end, into `frames`."""

    def __init__(
        self, frames: Frames, reading: Mapping[str, str], waits: Waits, *, is_upsert: bool
    ) -> None:
        self._waits = waits
        self._check_interrupt = waits.checker()
        self._frames = frames
        self._is_upsert = is_upsert
        self._index_column = reading.get("index_column")
        ignored = reading.get("ignore_columns", "").lower().split(",")
        self._ignored = {name.strip() for name in ignored} - {""}
        self._converter = Converter(drops_nanoseconds=reading.get("nanoseconds") == "drop")
        #: What was decided about the data.
        self.notes: list[str] = []
        #: Must live as long as the frames do.
        self.kept: list[object] = []

    def read(self, data: Any) -> None:  # noqa: ANN401
        """Whatever `data` raises comes through."""
        if isinstance(data, Mapping):
            self._columns(data)
        elif not self._frame(data, streamed=False):
            if isinstance(data, str | bytes) or not isinstance(data, Iterable):
                raise _unknown(data)
            self._items(data, streamed=not isinstance(data, Sequence))
        self._check_interrupt()

    def _items(self, items: Iterable[Any], streamed: bool) -> None:
        records: list[Mapping[Any, Any]] = []
        for item in items:
            self._check_interrupt()
            if type(item) is dict or isinstance(item, Mapping):
                records.append(_snapshot(item) if streamed else item)
            elif isinstance(item, tuple) and hasattr(item, "_asdict"):
                records.append(_snapshot(item._asdict()))
            else:
                self._records(records, streamed)
                if not self._frame(item, streamed):
                    raise _unknown(item, "an iterable of ")
            if streamed and len(records) == _BATCH_ROWS:
                self._records(records, streamed)
        self._records(records, streamed)

    def _frame(self, data: Any, streamed: bool) -> bool:  # noqa: ANN401
        """Reads `data` if it is a frame, and says whether it is."""
        if isinstance(data, Result):
            with self._waits.of(data._require_rows()) as rows:
                self._frames.push_rows(rows, True)
        elif _is(data, "pandas", "DataFrame"):
            self._pandas(data, streamed)
        elif _is(data, "pandas", "Series"):
            self._pandas(data.to_frame(), streamed)
        elif _is(data, "polars", "DataFrame"):
            self._stream(self._polars(data), streamed)
        elif _is(data, "polars", "LazyFrame"):
            self._frame(data.clear().collect(), True)
            parts = data.collect_batches() if hasattr(data, "collect_batches") else [data.collect()]
            self._items(parts, True)
        elif _is(data, "pyarrow", "Table") or _is(data, "pyarrow", "RecordBatch"):
            self._stream(data, streamed)
        elif _is(data, "pyarrow", "RecordBatchReader"):
            # Through the C interface, an exception of its source would arrive as text.
            self._stream(data.schema.empty_table(), True)
            self._items(data, True)
        elif _is(data, "pyarrow.dataset", "Dataset"):
            self._frame(data.scanner().to_reader(), True)
        elif hasattr(data, "__arrow_c_stream__"):
            self._stream(data, True)
        else:
            return False
        return True

    def _stream(self, data: Any, streamed: bool) -> None:  # noqa: ANN401
        self._frames.push_stream(data.__arrow_c_stream__(), streamed)

    def _is_wanted(self, name: str) -> bool:
        return name.strip().lower() not in self._ignored

    def _pandas(self, frame: Any, streamed: bool) -> None:  # noqa: ANN401
        # The engine shares the frame's memory, which the caller may go on to change.
        if not streamed and not self._is_upsert:
            self.kept.append(frame := _pandas.snapshot(frame))
        columns = _pandas.columns(frame, self._index_column, self.notes)
        columns = [(name, values) for name, values in columns if self._is_wanted(name)]
        converter = self._converter._replace(nan_is_null=True)
        self._stream(_pandas.arrow(columns, len(frame), converter, self._is_upsert), streamed)

    def _polars(self, frame: Any) -> Any:  # noqa: ANN401
        polars = sys.modules["polars"]
        for name, dtype in frame.schema.items():
            if not self._is_wanted(name):
                frame = frame.drop(polars.selectors.by_name(name))
            elif dtype == polars.Object:
                # Polars would export the objects' addresses.
                raise NotSupportedError(
                    f"column {name} holds Python objects; give it a Polars type"
                )
            elif str(dtype) in ("Int128", "UInt128"):
                frame = frame.with_columns(frame[name].cast(polars.Decimal(38, 0)))
        return frame

    def _records(self, records: list[Mapping[Any, Any]], streamed: bool) -> None:
        """Takes the records out of the list. A key that one leaves out is a missing value."""
        if not records:
            return
        keys = dict.fromkeys(chain.from_iterable(records))
        if len({str(key).strip().lower() for key in keys}) < len(keys):
            raise ProgrammingError(
                f"names ignore letter case, so some keys are one: {[*keys]!s:.600}"
            )
        has_gaps = min(map(len, records)) < len(keys)
        columns = []
        for key in filter(lambda key: self._is_wanted(str(key)), keys):
            columns.append(self._converter.column(str(key), [row.get(key) for row in records]))
            if has_gaps and any(gaps := [key not in row for row in records]):
                columns.append(Column("", "bool", gaps, marks={native().GAPS_KEY: str(key)}))
        self._frames.push_rows(batch(columns, len(records)), streamed)
        records.clear()

    def _columns(self, given: Mapping[Any, Any]) -> None:
        for name, values in given.items():
            is_column = isinstance(values, Iterable) and not hasattr(values, "columns")
            if not is_column or isinstance(values, str | bytes | Mapping | Set):
                raise ProgrammingError(
                    f"a dictionary is read as columns, but {name!r} has no list of values; "
                    "put a single row in a list"
                )
        # Only their own library knows how such columns line up, and all digits of their values.
        kinds = {type(values).__module__.partition(".")[0] for values in given.values()}
        libraries = sorted(kinds & _MAKERS.keys())
        if len(libraries) > 1:
            raise ProgrammingError(f"the columns are of {' and '.join(libraries)}; make a frame")
        if libraries:
            self._frame(getattr(sys.modules[libraries[0]], _MAKERS[libraries[0]])(given), False)
            return
        wanted = [name for name in given if self._is_wanted(str(name))]
        columns = [self._converter.column(str(name), list(given[name])) for name in wanted]
        lengths = {column.name: len(column.values) for column in columns}
        if len(set(lengths.values())) > 1:
            raise ProgrammingError(f"the columns differ in length: {lengths}")
        self._frames.push_rows(batch(columns, max(lengths.values(), default=0)), False)


def _snapshot(record: Mapping[Any, Any]) -> dict[Any, Any]:
    """A generator may fill the same dictionary again, or the same list in it."""
    if SCALARS.issuperset(map(type, record.values())):
        return dict(record)
    return {key: _copied(value) for key, value in record.items()}


def _copied(value: object) -> object:
    from copy import deepcopy

    if isinstance(value, memoryview):
        return bytes(value)
    return deepcopy(value) if isinstance(value, Collection) else value


def _unknown(value: object, prefix: str = "") -> ProgrammingError:
    return ProgrammingError(f"cannot read {prefix}{type(value).__name__} as rows; give {_KINDS}")
