"""The parameters of a statement, as the native module takes them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any

from upfuse._errors import DataError, ProgrammingError
from upfuse._rows import MICROSECOND
from upfuse._values import Converter, without_zone

#: Values for each `?` in turn, or for `$name` by name.
Parameters = Sequence[Any] | Mapping[str, Any]
#: A kind of value, and the value.
Literal = tuple[str, object]

_converter = Converter(needs_types=False)
# Beyond this, the digits of a decimal would be mostly zeros, and fit no type.
_MAX_EXPONENT = 100


def literals(parameters: Parameters | None) -> list[Literal] | dict[str, Literal]:
    """A list for positional parameters, and a dictionary for named ones."""
    if parameters is None:
        return []
    if isinstance(parameters, Mapping):
        return _named(parameters, True)
    if isinstance(parameters, str | bytes) or not hasattr(parameters, "__getitem__"):
        raise ProgrammingError(
            f"parameters are a list, a tuple or a dictionary, not a {type(parameters).__name__}"
        )
    return [_literal(value, True) for value in parameters]


def _named(values: Mapping[Any, object], is_whole: bool) -> dict[str, Literal]:
    if not all(isinstance(name, str) for name in values):
        raise ProgrammingError("the names of parameters must be strings")
    return {name: _literal(value, is_whole) for name, value in values.items()}


def _literal(given: object, is_whole: bool) -> Literal:
    value = _converter.plain(given)
    if is_whole and isinstance(value, list | dict):
        # SQL would make text of the 1 in [1, "a"], so such a value goes as JSON.
        column = _converter.column("", [value])
        value = column.values[0] if column.marks else value
    match value:
        case None:
            return "null", None
        case bool() | str() | bytes():
            return type(value).__name__, value
        case int():
            return "number", str(value)
        case float() if math.isfinite(value):
            # Without an exponent, SQL would read it as a decimal.
            return "number", str(value) if "e" in str(value) else f"{value}e0"
        case float():
            return "DOUBLE", str(value)
        case Decimal() if value.is_finite() and abs(value.adjusted()) < _MAX_EXPONENT:
            return "number", f"{value:f}"
        case datetime():
            # A zone's offset may have seconds, which SQL does not read.
            instant = value.astimezone(timezone.utc) if value.tzinfo else value
            return "TIMESTAMP", instant.isoformat(" ")
        case date():
            return "DATE", value.isoformat()
        case time():
            return "TIME", without_zone(value).isoformat()
        case timedelta():
            return "microseconds", value // MICROSECOND
        case list():
            return "list", [_literal(item, False) for item in value]
        case dict():
            return "dict", _named(value, False)
    raise DataError(f"no type can hold the parameter {value!r:.60}")
