"""The kinds of difference that are allowed, each with the rule that allows it.

1. Where MySQL and DuckDB agree, upfuse gives their answer, embedded and over the wire.
2. Where they differ, embedded SQL has its documented meaning, and the wire gives MySQL's answer or
   an error.
3. These stay ours: text compares by bytes; an error where MySQL gives NULL, a warning or a cut
   value; more digits than MySQL; `date + 1` and `date - date` count days; `||` joins text.
4. No implicit conversion rounds, cuts or reinterprets a value. It widens, or is refused.
5. Whatever is parsed is honoured or refused.
"""

import operator
import re
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from .judge import Difference, Fault, agree
from .values import Answer, Value, number, same, same_or_longer, same_value

Test = Callable[[Difference], bool]
VALUE = (Fault.WRONG, Fault.UNFOUNDED)
REFUSAL = (Fault.REFUSED,)

EXACTLY: dict[str, Callable[[Fraction, Fraction], Fraction | int]] = {
    "$number + $number": operator.add,
    "$number - $number": operator.sub,
    "$number * $number": operator.mul,
    "$number DIV $number": lambda a, b: int(a / b),
    "$integer << $integer": lambda a, b: a * 2 ** min(int(b), 64),
    "-$number": lambda a, _: -a,
    "$number IN ($number, 2)": lambda a, b: a in (b, 2),
    "$number NOT IN ($number, 2)": lambda a, b: a not in (b, 2),
    "CASE $number WHEN $number THEN 1 ELSE 0 END": operator.eq,
}


class Allowed(NamedTuple):
    rule: int
    kind: str
    faults: tuple[Fault, ...]
    # A regex for the expression as it stands under `forms`, or for the name of the script.
    title: str
    matches: Test


def gives_null(d: Difference) -> bool:
    """A filter shows NULL only by leaving the row out."""
    is_left_out = d.case.topic == "filters" and not d.case.mysql.rows and None in d.case.arguments
    return d.case.mysql.is_null or is_left_out


def names_an_argument(d: Difference) -> bool:
    return any(f"'{value}'" in d.answer.error for value in d.case.arguments)


def passes_its_type(d: Difference) -> bool:
    results = (number(row[0]) for row in d.case.mysql.rows)
    limit = 10**24 if "wide" in d.case.types else 2**63
    return "overflows" in d.answer.error and any(each and abs(each) >= limit for each in results)


def as_mysql(d: Difference) -> bool:
    return same(d.answer, d.case.mysql)


def is_about_a_value(d: Difference) -> bool:
    """An error that a NULL argument did not cause."""
    arguments = d.case.arguments
    named = (value for value in arguments if value and value in d.answer.error)
    return d.answer.by_type or None not in arguments or any(named)


def is_exact(d: Difference) -> bool:
    values = d.case.arguments
    if d.case.title not in EXACTLY or not all(re.fullmatch(r"-?[\d.]+", v or "") for v in values):
        return False
    first, last = (Fraction(Decimal(values[i] or 0)) for i in (0, -1))
    found = number(d.answer.value)
    return found is not None and Fraction(found) == EXACTLY[d.case.title](first, last)


def is_as_converted(d: Difference) -> bool:
    if agree(d.case) or (d.case.binds_to_mysql(d.mode) and d.case.mysql.clean):
        return False
    converted = d.case.converted.get(d.mode, Answer(error="not asked"))
    return same(d.answer, converted, same_or_bytes if "binary" in d.case.types else same_value)


def same_or_bytes(found: Value | None, text: Value | None) -> bool:
    as_bytes = text and Value("bytes", text.text.encode().hex())
    return same_value(found, text) or same_value(found, as_bytes)


def same_time(found: Value | None, text: Value | None) -> bool:
    return same_value(found, text and Value("time", text.text))


def as_duckdb(d: Difference) -> bool:
    return same(d.answer, d.case.duckdb)


def has_argument(pattern: str) -> Test:
    return lambda d: (
        not agree(d.case)
        and not d.case.binds_to_mysql(d.mode)
        and any(re.search(pattern, value or "") for value in d.case.arguments)
    )


def is_near_duckdb(d: Difference) -> bool:
    """DuckDB interpolates decimals through a double, and cuts the result to their scale."""
    found, theirs = number(d.answer.value), number(d.case.duckdb.value)
    if found is None or theirs is None or not {"decimal", "wide"} & set(d.case.types):
        return False
    return abs(found - theirs) < max(Decimal("0.01"), abs(theirs) / 10**15)


def counts_its_range(d: Difference) -> bool:
    frame = re.search(r"(DESC)? RANGE BETWEEN (\S+) PRECEDING AND 2 F", d.case.title)
    if not frame or not (d.case.mysql.error and d.case.duckdb.error):
        return False
    sign = -1 if frame[1] else 1
    keys = [None if value is None else sign * Fraction(value) for value in d.case.arguments]
    counts = (
        keys.count(None)
        if key is None
        else sum(k is not None and -Fraction(frame[2]) <= k - key <= 2 for k in keys)
        for key in keys
    )
    return same(d.answer, Answer(tuple((Value("exact", str(count)),) for count in counts)))


def counts_seconds(d: Difference) -> bool:
    seconds, found = d.case.arguments[0], d.answer.value
    if not (found and seconds and re.fullmatch(r"-?\d+", seconds)):
        return False
    instant = datetime.fromisoformat(found.text)
    return instant.replace(tzinfo=instant.tzinfo or UTC).timestamp() == int(seconds)


def lacks_only_spaces(d: Difference) -> bool:
    found, theirs = d.answer.value, d.case.mysql.value or d.case.duckdb.value
    is_free = not d.case.binds_to_mysql(d.mode)
    return bool(
        is_free
        and found
        and theirs
        and found.text == re.sub("([,:]) ", r"\1", theirs.text).replace("NULL", "null")
    )


ALLOWED = [
    Allowed(
        3,
        "a quotient with more digits than MySQL's",
        VALUE,
        r"/ |avg|mean|Division|divide|Guards|Subqueries",
        lambda d: d.case.mysql.clean and same(d.answer, d.case.mysql, same_or_longer),
    ),
    Allowed(
        3,
        "an error where MySQL gives NULL",
        REFUSAL,
        "",
        lambda d: gives_null(d) and is_about_a_value(d),
    ),
    Allowed(
        3,
        "`date + 1` and `date - date` count days",
        VALUE,
        r"^\$\S+ [+-] \$\S+$",
        lambda d: "date" in d.case.types and as_duckdb(d),
    ),
    Allowed(3, "`||` joins text", VALUE, r"^\$text \|\| ", as_duckdb),
    Allowed(
        4,
        "the exact result, where an engine overflows or rounds",
        VALUE,
        r"\$(number|integer)",
        is_exact,
    ),
    Allowed(4, "an argument of a foreign type is converted exactly", VALUE, "", is_as_converted),
    Allowed(4, "a RANGE frame's bounds do not overflow", VALUE, "RANGE BETWEEN", counts_its_range),
    Allowed(
        4,
        "decimals are interpolated exactly",
        VALUE,
        "^(median|quantile_cont|percentile_cont)",
        is_near_duckdb,
    ),
    Allowed(
        4,
        "JSON is not compared with text that it could be taken for",
        REFUSAL,
        "",
        lambda d: "JSON" in d.answer.error and "->>" in d.answer.error,
    ),
    Allowed(
        2,
        "a correlation or slope without variance is NULL, as in the standard",
        VALUE,
        r"\((corr|regr_slope)\(",
        lambda d: d.answer.is_null and "nan" in str(d.case.duckdb),
    ),
    Allowed(
        2,
        "JSON and arrays are printed without spaces",
        VALUE,
        r"^json_(unquote|extract_)|AS (STRING|CHAR)\)",
        lacks_only_spaces,
    ),
    Allowed(
        2,
        "JSON arrays and objects are sorted, where MySQL warns that it cannot",
        VALUE,
        "ORDER BY",
        lambda d: d.case.types == ("json",) and as_mysql(d),
    ),
    Allowed(
        4,
        "a time that a clock change skips is no instant",
        REFUSAL,
        "",
        lambda d: "2024-03-31 02:" in d.answer.error and "2024-03-31 02:" in str(d.case.mysql),
    ),
    Allowed(
        4,
        "a fraction of a unit of time is added, not rounded",
        VALUE,
        r"(?i)(add|sub|interval).*\$count",
        lambda d: (
            "HOUR" in d.case.title.upper()
            and not d.case.binds_to_mysql(d.mode)
            and any(re.fullmatch(r"-?\d+\.\d*[1-9].*", v or "") for v in d.case.arguments)
        ),
    ),
    Allowed(
        2,
        "text plus an interval is a TIMESTAMP, where MySQL gives text",
        VALUE,
        "INTERVAL",
        lambda d: "datetext" in d.case.types and same(d.answer, d.case.mysql, same_time),
    ),
    Allowed(
        2,
        "embedded `convert_tz` converts outside the years that MySQL's does",
        VALUE,
        "^convert_tz",
        has_argument("^(1969|9999)-"),
    ),
    Allowed(
        4,
        "text is refused if the other side's type cannot hold it, though the result is plain",
        REFUSAL,
        r"BETWEEN|IN \(|^\(.*\) = |= \$numeral",
        names_an_argument,
    ),
    Allowed(
        4,
        "types that cannot be compared are refused for NULL too",
        REFUSAL,
        "<=>|DISTINCT FROM",
        lambda d: d.answer.by_type and None in d.case.arguments and "compared" in d.answer.error,
    ),
    Allowed(
        4,
        "text with a time of day is not cut to a date",
        VALUE,
        r"^\$moment \S+ \$datetext",
        lambda d: (
            d.case.types == ("date", "datetext")
            and d.case.arguments == ["2024-01-31", "2024-01-31 10:00:00"]
            and number(d.answer.value) == ("<" in d.case.title)
        ),
    ),
    Allowed(
        4,
        "JSON's null is NULL, where MySQL warns and takes 0",
        VALUE,
        "",
        lambda d: d.answer.is_null and d.case.mysql.warned and "null" in d.case.arguments,
    ),
    Allowed(
        2,
        "MySQL's answer, with a warning about a value that does not decide it",
        VALUE,
        "",
        lambda d: (
            as_mysql(d)
            and (gives_null(d) or bool(re.search("BETWEEN|^least|^greatest", d.case.title)))
        ),
    ),
    Allowed(
        1,
        "a DOUBLE meets an exact number as a DOUBLE, as in both engines' `=` on columns",
        VALUE,
        r"IN \(SELECT|^\$number/\S+ \S+ \$int/",
        lambda d: {"double"} < set(d.case.types) <= {"double", "bigint", "wide"} and as_duckdb(d),
    ),
    Allowed(
        2,
        "a time as text has the digits that it needs; MySQL's has those of its column",
        VALUE,
        r"^coalesce|AS CHAR\)",
        lambda d: (
            bool({"time", "timestamp"} & set(d.case.types))
            and same(d.answer, d.case.mysql, same_time)
        ),
    ),
    Allowed(
        2,
        "embedded `least` and `greatest` pass over NULL for any types",
        VALUE,
        "^(least|greatest)",
        lambda d: (
            d.mode == "embedded"
            and None in d.case.arguments
            and d.answer.value is not None
            and d.answer.value.text in d.case.arguments
        ),
    ),
    Allowed(
        4,
        "a sum past 64 bits, or a quotient past 38 digits, is refused",
        REFUSAL,
        r"^(sum|avg)\(|^\$number / ",
        passes_its_type,
    ),
    Allowed(
        2,
        "embedded SQL refuses a name to which the engines give different meanings",
        REFUSAL,
        r"^(microsecond|yearweek|dayofweek|weekday)\(",
        lambda d: d.mode == "embedded" and "engines disagree" in d.answer.error,
    ),
    Allowed(
        3,
        "a trailing space counts when text is compared",
        VALUE,
        r"^field\(",
        lambda d: d.case.arguments[0] in ("", " ") and {"", " "} <= set(d.case.arguments),
    ),
    Allowed(
        3,
        "a float as text has all its digits, in a form that DuckDB's differs from",
        VALUE,
        r"AS CHAR\)",
        lambda d: (
            (d.mode == "wire" or d.case.arguments == ["NaN"])
            and d.case.types in [("float",), ("nonfinite",)]
            and same_value(d.answer.value, Value("exact", str(d.case.arguments[0])))
        ),
    ),
    Allowed(
        4,
        "a number beside text in an array becomes text",
        VALUE,
        r"^make_(array|list)\(",
        lambda d: str(d.answer).endswith(',"2"]') and not d.case.duckdb.clean,
    ),
    Allowed(
        3,
        "embedded, a cast to TIME keeps the microseconds",
        VALUE,
        r"AS TIME\)",
        lambda d: (
            d.mode == "embedded"
            and not agree(d.case)
            and "." in str(d.answer)
            and str(d.answer) in str(d.case.arguments[0])
        ),
    ),
    Allowed(
        2,
        "`$1` is a group in a replacement, as in MySQL",
        VALUE,
        "^regexp_replace",
        has_argument(r"\$1"),
    ),
    Allowed(
        2,
        "a BOOLEAN is true or false in JSON; MySQL has no such column type",
        VALUE,
        r"AS JSON\)",
        lambda d: d.case.types == ("boolean",) and as_duckdb(d),
    ),
    Allowed(
        2,
        "embedded, a number cast to a timestamp counts seconds since 1970",
        VALUE,
        r"AS (DATETIME|TIMESTAMP)",
        lambda d: d.mode == "embedded" and not agree(d.case) and counts_seconds(d),
    ),
    Allowed(2, "a backslash escapes in ILIKE, as in LIKE", VALUE, "ILIKE", has_argument(r"\\")),
    Allowed(2, "SIMILAR TO is the standard's", VALUE, "SIMILAR TO", has_argument(r"[\\^.]")),
    Allowed(2, r"`\w` covers Unicode, as in MySQL", VALUE, "^regexp_", has_argument(r"^\\w")),
    Allowed(2, "`overlay` with a negative length", VALUE, "^overlay", has_argument("^-1$")),
    Allowed(
        2,
        "a function of arrays gives NULL for a NULL argument",
        VALUE,
        r"_(cat|concat|contains|has|resize|intersect)\(|= ANY",
        lambda d: d.answer.is_null and None in d.case.arguments,
    ),
    Allowed(
        2,
        "over the wire, a function of numbers gives NULL outside its domain",
        VALUE,
        r"^(acosh|atanh|ln|sqrt)\(",
        lambda d: d.mode == "wire" and d.answer.is_null and "n" in str(d.case.duckdb).lower(),
    ),
]


def allowance(difference: Difference) -> Allowed | None:
    for entry in ALLOWED:
        fits = difference.fault in entry.faults and re.search(entry.title, difference.case.title)
        if fits and entry.matches(difference):
            return entry
    return None
