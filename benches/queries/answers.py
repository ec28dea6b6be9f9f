"""Compares upfuse's rows, which are text, with DuckDB's."""

import math
from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal

from queries.client import TextRow

Row = Sequence[object]


def difference(found: Sequence[TextRow], expected: Sequence[Row], *, ordered: bool) -> str | None:
    if len(found) != len(expected):
        return f"{len(found)} rows, expected {len(expected)}"
    if not ordered:
        found, expected = sorted(found, key=_as_text), sorted(expected, key=_as_text)
    for line, (fields, values) in enumerate(zip(found, expected, strict=True), start=1):
        if len(fields) != len(values) or not all(map(_is_same, fields, values)):
            return f"row {line} is {fields}, expected {_as_text(values)}"
    return None


def _as_text(row: Row) -> list[str]:
    return [str(value) for value in row]


def _is_same(text: str | None, value: object) -> bool:
    if text is None or value is None:
        return text is value
    try:
        if isinstance(value, float):
            # DuckDB divides as floats; upfuse rounds to a decimal of four places or more.
            places = max(4, min(6, len(text.partition(".")[2])))
            return math.isclose(float(text), value, rel_tol=1e-12, abs_tol=2 * 10**-places)
        if isinstance(value, int | Decimal):
            return Decimal(text) == value
        if isinstance(value, date):
            return datetime.fromisoformat(text) == datetime.fromisoformat(value.isoformat())
    except (ValueError, ArithmeticError):
        return False
    return text == str(value)
