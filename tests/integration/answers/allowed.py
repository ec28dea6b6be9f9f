"""The kinds of difference that are allowed, each with the rule that allows it.

1. Where MySQL and DuckDB agree, upfuse gives their answer, embedded and over the wire.
2. Where they differ, embedded SQL has its documented meaning, and the wire gives MySQL's answer or
   an error.
3. These stay ours: text compares by bytes; an error where MySQL gives NULL, a warning or a cut
   value; more digits than MySQL; `date + 1` and `date - date` count days; `||` joins text.
4. No implicit conversion rounds, cuts or reinterprets a value. It widens, or is refused.
5. Whatever is parsed is honoured or refused.
"""

from collections.abc import Callable
from typing import NamedTuple

from .judge import Difference, Fault
from .values import same, same_or_longer


class Allowed(NamedTuple):
    rule: int
    kind: str
    fault: Fault
    matches: Callable[[Difference], bool]


def is_about_a_value(d: Difference) -> bool:
    """An error that a NULL argument did not cause."""
    arguments = d.case.arguments
    named = (value for value in arguments if value and value in d.answer.error)
    return d.answer.by_type or None not in arguments or any(named)


ALLOWED = [
    Allowed(
        3,
        "a quotient with more digits than MySQL's",
        Fault.WRONG,
        lambda d: d.case.mysql.clean and same(d.answer, d.case.mysql, same_or_longer),
    ),
    Allowed(
        3,
        "an error where MySQL gives NULL",
        Fault.REFUSED,
        lambda d: d.case.mysql.is_null and is_about_a_value(d),
    ),
    Allowed(
        3,
        "`date + 1` and `date - date` count days",
        Fault.WRONG,
        lambda d: (
            d.case.title in ("$date + $count", "$date - $count", "$date - $date")
            and same(d.answer, d.case.duckdb)
        ),
    ),
    Allowed(
        3,
        "`||` joins text",
        Fault.WRONG,
        lambda d: " || " in d.case.title and same(d.answer, d.case.duckdb),
    ),
]


def allowance(difference: Difference) -> Allowed | None:
    fitting = (entry for entry in ALLOWED if entry.fault == difference.fault)
    return next((entry for entry in fitting if entry.matches(difference)), None)
