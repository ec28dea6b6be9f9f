"""Gives a list of Python's values the one type that holds them all exactly."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from upfuse._engine import native
from upfuse._errors import DataError
from upfuse._rows import EPOCH, FIRST_DAY, MICROSECOND, UTC_EPOCH

if TYPE_CHECKING:
    from upfuse._native import Rows

_MAX_NESTING = 64
_MAX_DIGITS = 38
_NONE = type(None)
SCALARS = {_NONE, bool, int, float, str, bytes, Decimal, date, time, datetime, timedelta}
_PLAIN = SCALARS | {list, dict}
_JSON = {"ARROW:extension:name": "arrow.json"}


class Column(NamedTuple):
    """What the native module makes an Arrow array of."""

    name: str
    #: The name of the values' type. Lists are given as their lengths, and dictionaries as flags.
    kind: str
    values: list[Any]
    #: The type in SQL that the values stand for, if it is another.
    cast_to: str | None = None
    children: tuple[Column, ...] = ()
    marks: Mapping[str, str] = {}


def batch(columns: list[Column], rows: int) -> Rows:
    """The columns as Arrow arrays."""
    try:
        made: Rows = native().batch(columns, rows)
    except UnicodeEncodeError as error:
        name = next((it.name for it in columns if _holds(it, error.object)), "?")
        raise DataError(f"column {name}: {error.object!a:.60} is not valid Unicode") from None
    return made


def _holds(column: Column, text: str) -> bool:
    return text in column.values or any(_holds(child, text) for child in column.children)


class _NoOneType(Exception):
    """Nested values can then still be JSON."""


class Converter(NamedTuple):
    """Turns values into columns."""

    #: Whether NaN is a missing value among floats too, as it is in pandas.
    nan_is_null: bool = False
    drops_nanoseconds: bool = False
    #: Whether nested values are JSON if a part of them, such as an empty list, shows no type.
    needs_types: bool = True

    def column(self, name: str, values: list[Any]) -> Column:
        """Values that no type holds are a `DataError`."""
        try:
            try:
                return self._typed(name, values, 0)
            except _NoOneType as why:
                values = [self.plain(value) for value in values]
                if not any(isinstance(value, list | dict) for value in values):
                    raise DataError(f"{why}; convert them to one type") from None
                if str in map(type, values):
                    raise DataError(
                        "it has nested values, and text that may or may not be JSON"
                    ) from None
            texts = [None if _is_missing(value) else self._json(value, 0) for value in values]
            return Column(name, "str", texts, marks=_JSON)
        except DataError as error:
            raise DataError(f"column {name}: {error}" if name else error) from None

    def plain(self, value: Any) -> Any:  # noqa: ANN401
        """The same value in a type of Python's own. The parts of a nested one stay as they are."""
        if type(value) in _PLAIN:
            return value
        if isinstance(value, Enum):
            return self.plain(value.value)
        pandas, numpy, uuid = map(sys.modules.get, ("pandas", "numpy", "uuid"))
        if pandas and (value is pandas.NA or value is pandas.NaT):
            return None
        if pandas and isinstance(value, pandas.Timestamp | pandas.Timedelta):
            value = value.to_numpy() if getattr(value, "tzinfo", None) is None else value
        if numpy and isinstance(value, numpy.datetime64 | numpy.timedelta64):
            return self._numpy_time(value)
        if numpy and isinstance(value, numpy.ndarray | numpy.generic):
            made = list(value) if value.ndim and value.dtype.kind in "mM" else value.tolist()
            if type(made) is not type(value):
                return self.plain(made)
        if isinstance(value, datetime):
            self._check_nanoseconds(value, getattr(value, "nanosecond", 0) != 0)
            return datetime.combine(value.date(), value.timetz())
        if uuid and isinstance(value, uuid.UUID):
            return str(value)
        for given, made in _BASES:
            if isinstance(value, given):
                return made(value)
        raise DataError(f"no column can hold {value!r:.60}, which is a {type(value).__name__}")

    def _numpy_time(self, value: Any) -> object:  # noqa: ANN401
        if value.dtype.str.endswith(("[ns]", "[ps]", "[fs]", "[as]")):
            given, value = value, value.astype(f"{value.dtype.kind}8[us]")
            self._check_nanoseconds(given, value.item() is not None and value != given)
        if isinstance(made := value.item(), int):
            raise DataError(f"{value!r} is outside the years 1 to 9999, or has no fixed length")
        return made

    def _check_nanoseconds(self, value: object, has_some: bool) -> None:
        if has_some and not self.drops_nanoseconds:
            raise DataError(
                f"{value} has nanoseconds, and tables keep microseconds; round it, or give up the "
                'last digits of an upsert with nanoseconds="drop"'
            )

    def _typed(self, name: str, values: list[Any], depth: int) -> Column:
        _check_depth(depth)
        types = set(map(type, values))
        if not types <= _PLAIN:
            values = list(map(self.plain, values))
            types = set(map(type, values))
        # NaN among other values can only stand for a missing one.
        if float in types or Decimal in types:
            others = (value for value in values if type(value) is float and value == value)
            if self.nan_is_null or (types - {float, _NONE} and next(others, None) is None):
                values = [None if _is_missing(value) else value for value in values]
                types = set(map(type, values))
        types.discard(_NONE)
        if not types and depth > 0 and self.needs_types:
            raise _NoOneType
        if not types:
            return Column(name, "null", values)
        if types == {list}:
            items = self._typed("item", list(chain.from_iterable(filter(None, values))), depth + 1)
            lengths = [None if value is None else len(value) for value in values]
            return Column(name, "list", lengths, children=(items,))
        if types == {dict}:
            return self._records(name, values, depth)
        return _scalars(name, values, types)

    def _records(self, name: str, values: list[Any], depth: int) -> Column:
        given = [value for value in values if value is not None]
        keys = given[0].keys()
        names = {key.lower() for key in keys if type(key) is str and key}
        if not keys or len(names) < len(keys) or any(value.keys() != keys for value in given):
            raise _NoOneType
        fields = [self._typed(key, [row and row[key] for row in values], depth + 1) for key in keys]
        return Column(name, "dict", [row is not None for row in values], children=tuple(fields))

    def _json(self, value: object, depth: int) -> str:
        import json

        _check_depth(depth)
        value = self.plain(value)
        if isinstance(value, list):
            return "[" + ",".join(self._json(item, depth + 1) for item in value) + "]"
        if isinstance(value, dict):
            members = (
                f"{self._json(str(key), depth)}:{self._json(item, depth + 1)}"
                for key, item in value.items()
            )
            return "{" + ",".join(members) + "}"
        if isinstance(value, float | Decimal):
            if Decimal(value).is_finite():
                return str(value)
            # JSON has no such numbers. Files that upfuse writes have them as strings too.
            value = None if self.nan_is_null and _is_missing(value) else str(value)
        elif isinstance(value, bytes):
            value = value.hex().upper()
        elif isinstance(value, timedelta):
            value //= MICROSECOND
        return json.dumps(value, default=str, ensure_ascii=False)


# How a value of a derived type becomes one of its base. `str(value)` could be anything.
_BASES: list[tuple[Any, Any]] = [
    (str, str.__str__),
    (int, int),
    (float, float),
    (Decimal, Decimal),
    (bytes | bytearray | memoryview, bytes),
    (list | tuple, list),
    (Mapping, dict),
    (date, lambda value: date.fromordinal(value.toordinal())),
    (time, lambda value: datetime.combine(EPOCH, value).timetz()),
    (timedelta, lambda value: timedelta(value.days, value.seconds, value.microseconds)),
]


def _is_missing(value: object) -> bool:
    if isinstance(value, Decimal):
        return value.is_nan()
    return value is None or (isinstance(value, float) and value != value)


def _check_depth(depth: int) -> None:
    if depth > _MAX_NESTING:
        raise DataError(f"a value is nested more than {_MAX_NESTING} levels deep")


def _scalars(name: str, values: list[Any], types: set[type]) -> Column:
    def counted(count: Any, cast_to: str | None) -> Column:  # noqa: ANN401
        return _integers(
            name, [None if value is None else count(value) for value in values], cast_to
        )

    if types in ({bool}, {float}, {str}, {bytes}):
        return Column(name, types.pop().__name__, values)
    if types == {int}:
        return _integers(name, values, None)
    if types == {int, float}:
        if all(abs(value) <= 2**53 for value in values if type(value) is int):
            return Column(name, "float", values)
        raise _NoOneType("it has floats, and integers that are too large for a float")
    if types <= {int, Decimal}:
        return _decimals(name, [None if value is None else Decimal(value) for value in values])
    if types == {date}:
        return counted(lambda day: day.toordinal() - FIRST_DAY, "DATE")
    if types == {timedelta}:
        return counted(lambda span: span // MICROSECOND, None)
    if types == {time}:
        return counted(lambda it: _micros(datetime.combine(EPOCH, without_zone(it))), "TIME")
    if types <= {date, datetime}:
        zones = {getattr(value, "tzinfo", None) is None for value in values if value is not None}
        if len(zones) > 1:
            raise _NoOneType("it has times with a zone, and times without")
        return counted(_micros, "TIMESTAMP")
    examples = {type(value): value for value in reversed(values) if value is not None}
    shown = sorted(f"{kind.__name__} ({value!r:.40})" for kind, value in examples.items())
    raise _NoOneType(f"it has values of the types {' and '.join(shown)}")


def without_zone(value: time) -> time:
    """A time of day, which must have no zone."""
    if value.tzinfo is not None:
        raise DataError(f"the time of day {value} has a zone, which TIME cannot keep")
    return value


def _micros(moment: date) -> int:
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    return (moment - (EPOCH if moment.tzinfo is None else UTC_EPOCH)) // MICROSECOND


def _integers(name: str, values: list[Any], cast_to: str | None) -> Column:
    least, most = min(filter(None, values), default=0), max(filter(None, values), default=0)
    if least >= -(2**63) and most < 2**63:
        return Column(name, "int", values, cast_to)
    column = _decimals(name, [None if value is None else Decimal(value) for value in values])
    return column._replace(cast_to="BIGINT UNSIGNED") if least >= 0 and most < 2**64 else column


def _decimals(name: str, values: list[Decimal | None]) -> Column:
    places = whole = 0
    for value in values:
        if value is not None:
            exponent = value.as_tuple().exponent
            if not isinstance(exponent, int):
                raise DataError(f"DECIMAL cannot hold {value}")
            places = max(places, -exponent)
            whole = max(whole, value.adjusted() + 1 if value else 0)
            if whole + places > _MAX_DIGITS:
                raise DataError(f"with {value!s:.60}, it needs more than {_MAX_DIGITS} digits")
    texts = [None if value is None else f"{value:f}" for value in values]
    return Column(name, "str", texts, f"DECIMAL({_MAX_DIGITS}, {places})")
