"""Makes Python's values out of the numbers and text of a column. The native module calls these."""

from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from itertools import pairwise

EPOCH = datetime(1970, 1, 1)
UTC_EPOCH = EPOCH.replace(tzinfo=timezone.utc)
FIRST_DAY = EPOCH.toordinal()
MICROSECOND = timedelta(microseconds=1)


def decimals(texts: list[str | None]) -> list[Decimal | None]:
    return [None if text is None else Decimal(text) for text in texts]


def dates(days: list[int | None]) -> list[date | None]:
    return [None if day is None else date.fromordinal(FIRST_DAY + day) for day in days]


def durations(micros: list[int | None]) -> list[timedelta | None]:
    return [None if count is None else count * MICROSECOND for count in micros]


def times(micros: list[int | None]) -> list[time | None]:
    return [None if span is None else (EPOCH + span).time() for span in durations(micros)]


def timestamps(micros: list[int | None], zone: str | None) -> list[datetime | None]:
    spans = durations(micros)
    if zone is None:
        return [None if span is None else EPOCH + span for span in spans]
    shown = _zone(zone)
    return [None if span is None else (UTC_EPOCH + span).astimezone(shown) for span in spans]


def _zone(name: str) -> tzinfo | None:
    if name.startswith(("+", "-")):
        return datetime.strptime(name.replace(":", "").ljust(5, "0"), "%z").tzinfo
    from zoneinfo import ZoneInfo

    return ZoneInfo(name)


def lists(valid: list[bool], offsets: list[int], items: list[object]) -> list[list[object] | None]:
    first = offsets[0]
    return [
        items[start - first : end - first] if is_valid else None
        for is_valid, (start, end) in zip(valid, pairwise(offsets), strict=True)
    ]


def maps(
    valid: list[bool], offsets: list[int], keys: list[object], values: list[object]
) -> list[dict[object, object] | None]:
    pairs = zip(lists(valid, offsets, keys), lists(valid, offsets, values), strict=True)
    return [None if k is None else dict(zip(k, v or (), strict=True)) for k, v in pairs]


def records(valid: list[bool], names: list[str], fields: list[list[object]]) -> list[object]:
    """A dictionary for each row, or a tuple if the fields have no names."""
    is_unnamed = names == [str(number + 1) for number in range(len(names))]
    rows = zip(*fields, strict=True) if fields else [()] * len(valid)
    return [
        (row if is_unnamed else dict(zip(names, row, strict=True))) if is_valid else None
        for is_valid, row in zip(valid, rows, strict=True)
    ]
