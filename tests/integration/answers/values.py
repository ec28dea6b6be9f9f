"""Answers, and when two of them are the same although each engine prints its own way."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, NamedTuple

# Embedded answers come as CSV, which has no types.
Kind = Literal["exact", "double", "float", "text", "bytes", "time", "json", "untyped"]
# The least number of decimals that MySQL gives a quotient.
QUOTIENT_SCALE = 4
TOLERANCES = {"double": 1e-12, "float": 1e-5}
TIME = re.compile(r"(\d{4}-\d\d-\d\d)?[ T]?(-?\d+:\d\d:\d\d)?(\.\d+)?(?:Z|[+-]\d\d(?::\d\d)*)?")
TRUTHS = {"true": "1", "false": "0"}


class Value(NamedTuple):
    kind: Kind
    text: str  # Hexadecimal for bytes.


Row = tuple[Value | None, ...]


@dataclass(frozen=True, slots=True)
class Answer:
    rows: tuple[Row, ...] = ()
    error: str = ""
    # The engine has no such syntax, function or type.
    lacks: bool = False
    # The error comes whatever the values are.
    by_type: bool = False
    warned: bool = False

    @property
    def clean(self) -> bool:
        return not self.error and not self.warned

    @property
    def is_null(self) -> bool:
        return self.rows == ((None,),)

    @property
    def value(self) -> Value | None:
        """The one value, if that is all there is."""
        return self.rows[0][0] if len(self.rows) == 1 and len(self.rows[0]) == 1 else None

    def __str__(self) -> str:
        if self.error:
            return "-" if self.lacks else "ERROR " + " ".join(self.error.split())
        rows = (", ".join(shown(value) for value in row) for row in self.rows)
        return (" | ".join(rows) or "(no rows)") + (" (warning)" if self.warned else "")


LACKING = Answer(error="not asked", lacks=True, by_type=True)


def shown(value: Value | None) -> str:
    if value is None:
        return "NULL"
    if value.kind == "bytes":
        return f"x'{value.text}'"
    return f"'{value.text}'" if value.kind == "text" or not value.text else value.text


def number(value: Value | None) -> Decimal | None:
    if value is None or value.text != value.text.strip():
        return None
    try:
        return Decimal(TRUTHS.get(value.text, value.text))
    except InvalidOperation:
        return None


def moment(text: str) -> str:
    """A date is its midnight. An offset is dropped, as all engines print in one zone."""
    match = TIME.fullmatch(text)
    if not match or not (match[1] or match[2]):
        return text
    return f"{match[1]} {match[2] or '00:00:00'}{(match[3] or '').rstrip('.0')}"


def same_number(found: Decimal | None, expected: Decimal | None, kind: Kind) -> bool:
    if found is None or expected is None:
        return False
    if found.is_nan() or expected.is_nan():
        return found.is_nan() and expected.is_nan()
    if kind not in TOLERANCES:
        return found == expected
    return math.isclose(found, expected, rel_tol=TOLERANCES[kind])


def same_json(found: object, expected: object) -> bool:
    if isinstance(found, list) and isinstance(expected, list):
        return len(found) == len(expected) and all(map(same_json, found, expected))
    if isinstance(found, dict) and isinstance(expected, dict):
        return found.keys() == expected.keys() and all(
            same_json(found[key], expected[key]) for key in found
        )
    if isinstance(found, str) and isinstance(expected, str):
        # Bytes in an array are printed in hexadecimal here, and as they are by DuckDB.
        return moment(found) == moment(expected) or found.lower() == expected.encode().hex()
    if type(expected) is float and type(found) in (int, float, str):
        return same_number(number(Value("text", str(found))), Decimal(expected), "double")
    return found == expected and isinstance(found, bool) == isinstance(expected, bool)


def parsed(text: str) -> Any:  # noqa: ANN401
    try:
        return json.loads(text)
    except ValueError:
        return Value("text", text)


def same_value(found: Value | None, expected: Value | None) -> bool:
    """The type of `expected` says how strictly to compare."""
    if found is None or expected is None:
        return found is expected
    if "bytes" in (found.kind, expected.kind):
        spellings = {found.text.encode().hex(), found.text.lower()}
        if expected.kind != "bytes":
            return found.text == expected.text.encode().hex()
        return expected.text in ({found.text} if found.kind == "bytes" else spellings)
    if found.text == expected.text:
        return True
    if "json" in (found.kind, expected.kind):
        return same_json(parsed(found.text), parsed(expected.text))
    if "time" in (found.kind, expected.kind):
        return moment(found.text) == moment(expected.text)
    if expected.kind == "text":
        return False
    return same_number(number(found), number(expected), expected.kind)


def rounds_to(found: Value | None, expected: Value | None) -> bool:
    """Whether `expected` is a quotient of MySQL's, and `found` the same with more digits."""
    long, short = number(found), number(expected)
    if long is None or short is None or not long.is_finite() or not expected:
        return False
    scale = len(expected.text.partition(".")[2])
    if expected.kind != "exact" or scale < QUOTIENT_SCALE:
        return False
    return abs(long - short) <= Decimal(5).scaleb(-scale - 1)


def same_or_longer(found: Value | None, expected: Value | None) -> bool:
    return same_value(found, expected) or rounds_to(found, expected)


def same(
    found: Answer,
    expected: Answer,
    equal: Callable[[Value | None, Value | None], bool] = same_value,
) -> bool:
    if found.error or expected.error or len(found.rows) != len(expected.rows):
        return False
    return all(
        len(ours) == len(theirs) and all(map(equal, ours, theirs))
        for ours, theirs in zip(found.rows, expected.rows, strict=True)
    )


def in_any_order(rows: tuple[Row, ...]) -> tuple[Row, ...]:
    """Sorts rows so that those of different engines line up."""

    def key(row: Row) -> tuple[list[tuple[int, float, str]], list[Decimal]]:
        # The last digits differ between engines, so they only break ties.
        amounts = [each for each in map(number, row) if each is not None and each.is_finite()]
        return list(map(rough, row)), amounts

    def rough(value: Value | None) -> tuple[int, float, str]:
        if value is None:
            return 0, 0, ""
        amount = number(value)
        if amount is not None and amount.is_finite():
            return 1, round(float(amount), QUOTIENT_SCALE - 1), ""
        return 2, 0, moment(value.text).lower().replace(" ", "")

    return tuple(sorted(rows, key=key))
